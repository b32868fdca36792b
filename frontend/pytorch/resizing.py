"""Makes `interpolate` pick the pixels that PyTorch's CPU kernels pick.

Its decompositions always use the scale factor, where some kernels go by the sizes if those come out
equal or double. PyTorch decomposes these ops before it looks at a backend's table, so the factors
are changed as the ops are called.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note
from .origins import traced_position

_RESIZE = re.compile(r"upsample_([a-z]+)\dd(\.vec)?")
_SMALL_IMAGE = 128
"""Up to this height plus width of the result, an image of any layout counts as channels-last."""


class KernelScales(TorchFunctionMode):
    """To be entered while a graph is traced."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is functional.interpolate:
            with self:
                return cast(Any, torch.overrides).redispatch_function(func, types, args, kwargs)
        resize = _RESIZE.fullmatch(getattr(func, "__name__", ""))
        if resize and resize[1] != "nearest" and not args[0].is_floating_point():
            # The kernels round to fixed point between the axes, and the decompositions do not.
            message = f"interpolate: mode '{resize[1]}' is not supported on {args[0].dtype}"
            raise CompileError(Diagnostic(message, traced_position(), (Note("use .float()"),)))
        if resize and not kwargs and args[1] is None:  # it has no size, and so ends with factors
            args = *args[:-1], _factors(resize[1], args[0], args[-1])
        return func(*args, **kwargs or {})


def _factors(mode: str, x: Tensor, given: Sequence[float]) -> list[float]:
    sizes = [int(size * factor) for size, factor in zip(x.shape[2:], given)]
    ratios = (size / before for size, before in zip(sizes, x.shape[2:]))
    special = _special_ratios(mode, x, sizes)
    return [ratio if ratio in special else factor for ratio, factor in zip(ratios, given)]


def _special_ratios(mode: str, x: Tensor, sizes: Sequence[int]) -> tuple[int, ...]:
    """The ratios of sizes that the kernel uses in place of a factor."""
    if mode != "nearest":
        return () if mode == "bicubic" else (1,)
    if len(sizes) == 1:
        return ()
    layout = torch.channels_last if len(sizes) == 2 else torch.channels_last_3d
    is_small = len(sizes) == 2 and sum(sizes) <= _SMALL_IMAGE
    return (1, 2) if is_small or (x.is_contiguous(memory_format=layout) and x.shape[1] > 3) else ()
