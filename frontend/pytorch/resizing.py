"""Makes `interpolate` compute what PyTorch's CPU kernels do, where its decompositions differ.

Some kernels ignore a scale factor if the size comes out equal or double.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note
from .origins import traced_position

_RESIZE = re.compile(r"upsample_([a-z]+)\dd(?:\.vec)?")
_SMALL_IMAGE = 128
"""Up to this height plus width of the result, an image of any layout counts as channels-last."""


def resizing_mode(name: str) -> str | None:
    """Such as `nearest` or `bilinear`, for the name of an op that resizes."""
    return match[1] if (match := _RESIZE.fullmatch(name)) else None


def resized(op: Callable[..., Tensor], mode: str, args: Sequence[Any]) -> Tensor:
    x, size, *_ = args
    if mode == "nearest":
        return op(*args) if size else op(x, None, _nearest_factors(x, args[-1]))
    if not x.is_floating_point():
        # The kernels round to fixed point between the axes, and the decompositions do not.
        message = f"interpolate: mode '{mode}' is not supported on {x.dtype}"
        raise CompileError(Diagnostic(message, traced_position(), (Note("use .float()"),)))
    like = op(*args)
    if not mode.endswith("linear"):
        return like
    y, aligns = x.float(), args[2]
    for axis in reversed(range(2, x.ndim)):
        y = _blended(y, axis, like.shape[axis], None if size else args[-1][axis - 2], aligns)
    return torch.empty_like(like).copy_(y)


def _nearest_factors(x: Tensor, given: Sequence[float]) -> Sequence[float]:
    """The kernels for channels-last images know two ratios of sizes, and use those instead."""
    sizes = [int(size * factor) for size, factor in zip(x.shape[2:], given)]
    layout = torch.channels_last if len(sizes) == 2 else torch.channels_last_3d
    is_small = len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE
    if not (is_small or (x.is_contiguous(memory_format=layout) and x.shape[1] > 3)):
        return given
    ratios = (size / before for size, before in zip(sizes, x.shape[2:]))
    return [ratio if ratio in (1, 2) else factor for ratio, factor in zip(ratios, given)]


def _blended(x: Tensor, axis: int, size: int, factor: float | None, aligns_corners: bool) -> Tensor:
    """Linear along one axis. It weighs both neighbours, since infinities have no difference."""
    length, steps = x.shape[axis], torch.arange(size, dtype=torch.float32, device=x.device)
    if size == length:
        return x
    if aligns_corners:
        places = steps * ((length - 1) / max(size - 1, 1))
    else:
        places = ((steps + 0.5) * (1 / factor if factor else length / size) - 0.5).clamp(min=0)
    first = places.int().clamp(max=length - 1)
    weights = (places - first).clamp(max=1).reshape(size, *[1] * (x.ndim - 1 - axis))
    before, after = (x.index_select(axis, n) for n in (first, (first + 1).clamp(max=length - 1)))
    return before * (1 - weights) + after * weights
