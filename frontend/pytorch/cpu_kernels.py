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

from .decompositions import unfused_attention
from .resizing import resized, resizing_mode

_CALLERS = functional.interpolate, functional.multi_head_attention_forward
"""Python functions that call those ops."""
_ATTENTION_PARAMETERS = "query", "key", "value", "attn_mask", "dropout_p", "is_causal"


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


def _lacks_fused_kernel(given: dict[str, Any]) -> bool:
    """PyTorch would then copy shared keys for each head, and multiply all in f32."""
    query, key, value = tensors = [given[name] for name in _ATTENTION_PARAMETERS[:3]]
    if min(x.ndim for x in tensors) < 2 or not all(x.numel() for x in tensors):
        return False
    is_alike = query.shape[-1] == value.shape[-1] and query.shape[0] == key.shape[0]
    mask = given.get("attn_mask")
    is_alike &= mask is None or mask.ndim in (2, 4)
    return not is_alike or any(x.ndim != 4 or x.stride(-1) != 1 for x in tensors)


def _attention(op: Callable[..., Tensor], args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
    """The meta device has no fused kernel, and would get another graph than real weights do."""
    given = dict(zip(_ATTENTION_PARAMETERS, args)) | kwargs
    if not given.get("dropout_p") and _lacks_fused_kernel(given):
        return unfused_attention(**given)
    if not given["query"].is_meta:
        return op(*args, **kwargs)
    moved: Any = map_aggregate((args, kwargs), lambda x: x.cpu() if isinstance(x, Tensor) else x)
    return op(*moved[0], **moved[1]).contiguous().to("meta")
