"""Convolution, pooling and the cube's formats, written place by place from their definitions."""

import numpy as np


def _windows(x, filter_, strides, pads, dilations, fill):
    """The shape of the result's spatial axes, and each place with the window of x that it meets."""
    rank = len(filter_)
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[::2], pads[1::2])], constant_values=fill)
    spans = [(size - 1) * gap + 1 for size, gap in zip(filter_, dilations)]
    steps = [(size - span) // by + 1 for size, span, by in zip(x.shape[2:], spans, strides)]

    def window(place):
        axes = zip(place, strides, spans, dilations)
        return x[:, :, *(slice(at * by, at * by + span, gap) for at, by, span, gap in axes)]

    return steps, ((place, window(place)) for place in np.ndindex(*steps))


def convolve(x, w, bias=None, strides=(), pads=(), dilations=(), groups=1):
    """In float64, on NCHW or NCDHW."""
    steps, windows = _windows(x.astype(float), w.shape[2:], strides, pads, dilations, 0)
    y = np.zeros((len(x), len(w), *steps))
    filters = w.astype(float).reshape(groups, len(w) // groups, -1)
    for place, window in windows:
        sums = np.einsum("ngk,gfk->ngf", window.reshape(len(x), groups, -1), filters)
        y[:, :, *place] = sums.reshape(len(x), -1) + (0 if bias is None else bias.astype(float))
    return y


def max_pool(x, window, strides=(), pads=()):
    """On NC1HWC0."""
    plain = np.moveaxis(x.astype(float), -1, 2).reshape(len(x), -1, *x.shape[2:4])
    steps, windows = _windows(plain, window, strides, pads, (), -np.inf)
    y = np.zeros((*plain.shape[:2], *steps))
    for place, met in windows:
        y[:, :, *place] = met.max((2, 3))
    return in_blocks(y, x.shape[-1]).astype(x.dtype)


def in_blocks(x, c0=None, groups=1):
    """NCHW as NC1HWC0, or NCDHW as NDC1HWC0."""
    c0, own = c0 or 32 // x.itemsize, x.shape[1] // groups
    per_group = -(-own // c0)
    y = np.zeros((len(x), *x.shape[2:-2], groups * per_group, *x.shape[-2:], c0), x.dtype)
    for channel in range(x.shape[1]):
        group, c = divmod(channel, own)
        y[..., group * per_group + c // c0, :, :, c % c0] = x[:, channel]
    return y


def fractal_z(w, groups=1):
    """Weights as Fractal_Z, or as FRACTAL_Z_3D."""
    c0, own = 32 // w.itemsize, len(w) // groups
    depth, (h, width) = w.shape[2:-2], w.shape[-2:]
    z = np.zeros((groups, *depth, -(-w.shape[1] // c0), h, width, -(-own // 16), 16, c0), w.dtype)
    for number, c in np.ndindex(*w.shape[:2]):
        group, n = divmod(number, own)
        z[group, ..., c // c0, :, :, n // 16, n % 16, c % c0] = w[number, c]
    return z.reshape(-1, *z.shape[-3:])


def attributes(**given):
    entries = (f"{k} = {list(v) if isinstance(v, tuple) else v}" for k, v in given.items())
    return f"{{{', '.join(entries)}}}"
