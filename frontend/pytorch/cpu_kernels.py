"""Makes a trace follow PyTorch's CPU kernels, whatever the device.

PyTorch decomposes these ops before it looks at a backend's table, so they are caught as they are
called.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .resizing import resized, resizing_mode

_CALLERS = functional.interpolate, functional.multi_head_attention_forward
"""Python functions that call those ops."""


class CpuKernels(TorchFunctionMode):
    """To be entered while a graph is traced."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if func in _CALLERS:
            with self:
                return cast(Any, torch.overrides).redispatch_function(func, types, args, kwargs)
        if name.startswith("scaled_dot_product_attention"):
            return _attention(func, args, kwargs or {})
        if not kwargs and (mode := resizing_mode(name)):
            return resized(func, mode, args)
        return func(*args, **kwargs or {})


def _attention(op: Callable[..., Tensor], args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    """The meta device has no fused kernel, and would get another graph than real weights do."""
    if not (args[0] if args else kwargs["query"]).is_meta:
        return op(*args, **kwargs)
    moved: Any = map_aggregate((args, kwargs), lambda x: x.cpu() if isinstance(x, Tensor) else x)
    return op(*moved[0], **moved[1]).contiguous().to("meta")
