"""PyTorch's tensors and element types as NumPy's, and back."""

from __future__ import annotations

from typing import Any, cast

import numpy as np
import torch

from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ..arrays.tensor import NumpyType, Refusal, stored_type
from ..program.inputs import Absent

_NAMES = "bool uint8 int8 int16 int32 int64 float16 float32 float64"
_TYPES: dict[torch.dtype, NumpyType] = {
    **{getattr(torch, name): np.dtype(name) for name in _NAMES.split()},
    torch.bfloat16: DType.BF16.numpy,
    torch.float8_e4m3fn: DType.F8E4M3.numpy,
    torch.float8_e5m2: DType.F8E5M2.numpy,
}
_AS_BITS = {
    torch.bfloat16: torch.int16,
    torch.float8_e4m3fn: torch.int8,
    torch.float8_e5m2: torch.int8,
}
"""NumPy itself lacks these, so they pass to and from it as integers."""


def numpy_type(dtype: torch.dtype) -> NumpyType:
    if dtype not in _TYPES:
        raise Refusal(f"{dtype} is not supported")
    return _TYPES[dtype]


def torch_type(dtype: NumpyType) -> torch.dtype:
    return getattr(torch, dtype.name)


def has_values(x: torch.Tensor) -> bool:
    """Neither a meta tensor nor a fake one has."""
    return x.untyped_storage().device.type != "meta"


def for_timing(x: torch.Tensor) -> Array | Absent:
    """As `to_array`, but only integers and bools are read: they may steer the run."""
    return to_array(x) if has_values(x) and not x.is_floating_point() else absent(x)


def absent(x: torch.Tensor) -> Absent:
    return Absent(tuple(x.shape) or (1,))


def to_array(x: torch.Tensor) -> Array:
    """As a function takes it: in a type of the chip, and with an axis. It may share memory."""
    dtype, x = numpy_type(x.dtype), x.detach().cpu().contiguous()
    bits = x.view(_AS_BITS[x.dtype]) if x.dtype in _AS_BITS else x
    return np.atleast_1d(stored_type(dtype).nearest(bits.numpy().view(dtype)))


class Results:
    """Makes the tensors that one call gives. They share memory where their examples do."""

    def __init__(self) -> None:
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
        self._tensors: dict[int, torch.Tensor] = {}

    def tensor(self, array: Array, like: torch.Tensor) -> torch.Tensor:
        """It has the type, shape and strides of `like`, which views of it rely on."""
        if id(like) not in self._tensors:
            memory = like.untyped_storage()
            if memory not in self._storages:
                self._storages[memory] = torch.UntypedStorage(memory.nbytes())
            place = int(like.storage_offset()), like.shape, like.stride()
            x = torch.empty(0, dtype=like.dtype).set_(self._storages[memory], *place)
            distinct = tuple(slice(None if stride else 1) for stride in like.stride())
            x[distinct] = to_tensor(array, like)[distinct]
            self._tensors[id(like)] = x
        return self._tensors[id(like)]


def to_tensor(array: Array, like: torch.Tensor) -> torch.Tensor:
    """A new tensor that has the type and shape of `like`."""
    bits = np.array(array.view(f"i{array.itemsize}") if like.dtype in _AS_BITS else array)
    x = cast(torch.Tensor, cast(Any, torch).from_numpy(bits)).reshape(like.shape)
    return x.view(like.dtype) if like.dtype in _AS_BITS else x.to(like.dtype)
