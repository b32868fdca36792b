"""PyTorch's tensors and element types as NumPy's, and back."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import torch

from ...tile_dialect.dtypes import DType
from ...tile_dialect.lazy import Array
from ..arrays.tensor import NumpyType, Refusal, stored_type

_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64"
_TYPES: dict[torch.dtype, NumpyType] = {
    **{getattr(torch, name): np.dtype(name) for name in _NAMES.split()},
    torch.bfloat16: DType.BF16.numpy,
}


def numpy_type(dtype: torch.dtype) -> NumpyType:
    if dtype not in _TYPES:
        raise Refusal(f"{dtype} is not supported")
    return _TYPES[dtype]


def torch_type(dtype: NumpyType) -> torch.dtype:
    return getattr(torch, dtype.name)


def to_array(x: torch.Tensor) -> Array:
    """As a function takes it: in a type of the chip, and with an axis. It may share memory."""
    dtype, x = numpy_type(x.dtype), x.detach().cpu().contiguous()
    # NumPy itself has no bf16.
    bits = x.view(torch.int16) if x.dtype == torch.bfloat16 else x
    return np.atleast_1d(stored_type(dtype).nearest(bits.numpy().view(dtype)))


def to_tensor(array: Array, like: torch.Tensor) -> torch.Tensor:
    """A new tensor that has the type, shape and strides of `like`, which views of it rely on."""
    shape, strides, offset = like.shape, like.stride(), int(like.storage_offset())
    bits = np.array(array.view(np.int16) if like.dtype == torch.bfloat16 else array)
    x = cast(torch.Tensor, cast(Any, torch).from_numpy(bits)).reshape(shape)
    x = x.view(like.dtype) if like.dtype == torch.bfloat16 else x.to(like.dtype)
    if not x.numel() or (x.stride() == strides and not offset):
        return x
    length = offset + 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    result = x.new_empty(length).as_strided(shape, strides, offset)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    result[distinct] = x[distinct]
    return result
