"""The cast and quantize families."""

import numpy as np

from ..elements import (
    BF16,
    BOOL,
    E2M1,
    E4M3,
    E8M0,
    F16,
    F32,
    I4,
    I8,
    I16,
    I32,
    I64,
    NARROW_FLOATS,
    U8,
    cast_modes,
    cast_targets,
    converted,
    magnitudes,
)
from ..oracle import exact, require, rounded
from . import layout, memory
from .elementwise import with_number


def _narrow_types(d):
    return NARROW_FLOATS if d.arch == 3510 else [I4, I4, I8]


def cast(d, x):
    return d.cast(x, d.pick([F32, F32, F16, F16, BF16, BF16, I32, I16, I8, U8, I64]))


def through_narrow(d, x):
    y = d.cast(d.exactly(x), d.pick(_narrow_types(d)))
    return d.cast(y, d.pick([F32, F16, BF16])) if d.chance(0.3) else y


def moved_narrow(d, x):
    """Windows of elements that take a byte or half of one."""
    x = d.cast(d.exactly(x), d.pick(_narrow_types(d)))
    moves = [layout.view, layout.reshape, layout.assemble, layout.transpose, layout.concat]
    for _ in range(d.integer(1, 2)):
        x = d.pick([*moves, layout.copy, memory.update])(d, x)
    return x


def by_mode(d, x):
    """Any cast of the chip, of numbers that may be ties, too small or too large."""
    x = d.exactly(d.cast(x, F32) if x.dtype == BOOL else x)
    if x.dtype in (F32, F16) and d.chance(0.7):
        scale = d.pick([1.0625, 1 + 2**-9, 1 + 2**-10, 37.25, 120.0, 16376.0, 2.0**-7, 2.0**-14])

        x = with_number(d, "muls", x, np.multiply, scale)
    require(targets := cast_targets(d.arch, x.dtype))
    target = d.pick(targets)
    return d.cast_once(x, target, mode=d.pick(cast_modes(x.dtype, target)), saturate=d.chance(0.4))


def quantize(d, x):
    """To bytes, and mostly back."""
    require(d.unknown is None)
    x = d.exactly(d.cast(d.ranked(x, 2, 4), F32))
    scale = d.given((2.0 ** d.random().integers(0, 7, x.shape[:-1])).astype(F32))
    zero = d.given(d.random().integers(-9, 9, scale.shape).astype(F32))

    def to_signed(x, scale):
        return converted(x * scale[..., None], I8, "rint", saturate=True)

    def to_unsigned(x, scale, zero):
        return converted(x * scale[..., None] + zero[..., None], U8, "rint", saturate=True)

    def to_floats(x, scale, zero):
        return rounded((x.wide - zero.wide[..., None]) * scale.wide[..., None], F32)

    if d.chance(0.25):
        return d.op("quantize_asym", [x, scale, zero], exact(to_unsigned))
    y = d.op("quantize_sym", [x, scale], exact(to_signed))
    return y if d.chance(0.3) else d.op("dequantize", [y, scale, zero], to_floats)


def microscaled(d, x, rows):
    """Numbers of 8 or 4 bits in so many rows, and the power of two that each 32 of them share."""
    require(d.arch == 3510 and d.unknown is None)
    x = d.floating(x)
    x = d.exactly(d.refilled(x, [*rows, d.integer(1, 3) * 256 // x.dtype.itemsize]))
    dtype, mode = d.pick([E4M3, *[E2M1] * (x.dtype != F32)]), d.pick(["round_down", "round_up"])
    top = magnitudes(dtype)[-1]

    def semantics(x):
        groups = x.astype(np.float64).reshape(*rows, -1, 32)
        largest, headroom = abs(groups).max(-1), np.floor(np.log2(top))
        if mode == "round_down":
            power = np.minimum(np.floor(np.log2(largest)), 128) - headroom
        else:
            power = np.ceil(np.log2(largest / top))
        shared = 2.0 ** np.clip(power, -127, 127)
        divisor = np.where(np.isnan(shared), 2.0**128, shared)[..., None]
        numbers = converted((groups / divisor).reshape(x.shape), dtype, "rint", saturate=True)
        return numbers, shared.astype(E8M0)

    return d.op("quant_mx", [x], exact(semantics), mode=mode)


def quantize_mx(d, x):
    d.values += microscaled(d, x, [d.size(size) for size in d.pick([[40], [], [3, 9]])])
    return d.values[-2]


MOVES = [
    *(cast, cast, through_narrow, moved_narrow, moved_narrow, by_mode, by_mode, by_mode),
    *(quantize, quantize_mx),
]
