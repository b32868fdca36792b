"""The descriptor of an array, which keeps what NumPy sees apart from what the chip holds."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.types.shaped import Shaped
from .sizes import I32_BOUNDS, Bounds, Dynamic, Size, Sizes, product

NumpyType = np.dtype[Any]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
UINT32 = np.dtype(np.uint32)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

MAX_RANK = 4
"""That of the vector ops. Arrays of more axes are collapsed for each op."""


class Refusal(Exception):
    """An operation is invalid, or the chip cannot do it. The front end adds the call and line."""

    def __init__(self, message: str, *advice: str) -> None:
        super().__init__(message)
        self.advice = advice


@dataclass(frozen=True, eq=False)
class GraphArray:
    """An array. A reshape, or a cast that changes no value, only makes another descriptor."""

    value: SSAValue
    """Holds each element exactly and in row-major order, but maybe in another type than `dtype`."""
    layout: Sizes
    """The shape of `value`, which has at least one axis."""
    shape: Sizes
    dtype: NumpyType
    known: Bounds | None = None
    """For integers, bounds that are tighter than those of their type."""
    weak: bool = False
    """Whether it stands for a Python float, and so takes the type of the array that it meets."""

    @staticmethod
    def of(value: SSAValue, layout: Sizes, shape: Sizes | None = None) -> GraphArray:
        """An array of the type that `value` holds."""
        dtype = Shaped.of(value).dtype.numpy
        return GraphArray(value, layout, layout if shape is None else shape, dtype)

    @property
    def stored(self) -> DType:
        return Shaped.of(self.value).dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def bounds(self) -> Bounds:
        return self.known or range_of(self.dtype)

    @property
    def is_wide(self) -> bool:
        """Whether it holds integers that may not fit i32, the widest type with arithmetic."""
        return not is_float(self.dtype) and not self.bounds.within(I32_BOUNDS)

    def shaped(self, shape: Sizes) -> GraphArray:
        return replace(self, shape=shape)

    def typed(self, dtype: NumpyType, known: Bounds | None = None) -> GraphArray:
        fits = known is not None and not is_float(dtype) and known.within(range_of(dtype))
        return replace(self, dtype=dtype, known=known if fits else None, weak=False)

    def moved(self, value: SSAValue, layout: Sizes) -> GraphArray:
        """An array that holds some of the same elements, elsewhere."""
        return replace(self, value=value, layout=layout, shape=layout)


Number = bool | int | float
Operand = GraphArray | NDArray[Any] | Dynamic | Number
"""An array is a constant. Numbers and `Dynamic`s are weak, as Python's scalars are in NumPy 2."""


@cache
def stored_type(dtype: NumpyType) -> DType:
    """The type in which arrays of `dtype` enter and leave a function."""
    if dtype == FLOAT64:
        return DType.F32
    if dtype == np.uint64:  # only sums of narrower integers have it, so the top bit is clear
        return DType.I64
    for stored in DType:
        if stored.numpy == dtype:
            return stored
    raise Refusal(f"the chip has no {dtype.name}")


def is_float(dtype: NumpyType) -> bool:
    return stored_type(dtype).is_float


@cache
def range_of(dtype: NumpyType) -> Bounds:
    if dtype == BOOL:
        return Bounds(0, 1)
    bits = stored_type(dtype).bits
    return Bounds(0, (1 << bits) - 1) if dtype.kind == "u" else Bounds.signed(bits)


def shape_of(operand: Operand) -> Sizes:
    return operand.shape if isinstance(operand, GraphArray | np.ndarray) else ()


def axis_number(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise Refusal(f"axis {axis} is out of bounds for an array of {rank} axes")
    return axis % rank
