"""One use of an ATen op, as the rule that lowers it sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.fx import Node

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.types.shaped import Shape
from ..arrays.conversion import as_tensor, astype
from ..arrays.graph import Graph
from ..arrays.sizes import static_shape
from ..arrays.storage import held, mapped
from ..arrays.tensor import FLOAT32, GraphArray, Number, NumpyType, Operand, axis_number, is_float
from ..arrays.ufuncs import apply

Rule = Callable[..., GraphArray | Sequence[GraphArray | None]]
"""Takes the `Call`, then the op's arguments in the order of its schema, with defaults filled in.

A result may come in a wider type than is due, and in any shape with as many elements. One of
several results is None if it cannot be computed.
"""
Rules = dict[str, Rule]
"""By the name of an op, as `add`, or of one overload, as `max.dim`."""


@dataclass(frozen=True)
class Call:
    graph: Graph
    node: Node
    dtype: NumpyType
    """PyTorch has inferred it, and the shape, for the first result."""
    shape: Shape

    def __call__(self, ufunc: Any, *operands: Operand) -> GraphArray:
        return apply(self.graph, ufunc, *operands)

    def typed(self, x: Operand) -> GraphArray:
        """An array of the result's type."""
        return as_tensor(self.graph, x, self.dtype)

    def converted(self, x: GraphArray) -> GraphArray:
        """As `typed`, but what is too large for float8_e4m3fn saturates, as in PyTorch's casts."""
        if self.dtype != DType.F8E4M3.numpy or x.dtype == self.dtype:
            return self.typed(x)
        wide = held(self.graph, self.wide(x), DType.F32)
        return mapped(self.graph, CastOp, [wide], DType.F8E4M3, {"saturate": True})

    def wide(self, x: GraphArray) -> GraphArray:
        """In f32, in which PyTorch computes formulas and rounds only their result."""
        return astype(self.graph, x, FLOAT32)

    def promoted(self, *operands: GraphArray | Number) -> list[GraphArray | Number]:
        """In the type of the result, or in f32 where rounding to that would change one of them."""
        dtype = self.dtype
        if is_float(dtype) and not all(_survives(x, dtype) for x in operands):
            dtype = FLOAT32
        return [
            astype(self.graph, x, dtype) if isinstance(x, GraphArray) else _number(x, dtype)
            for x in operands
        ]


def _number(x: Number, dtype: NumpyType) -> Number:
    """PyTorch wraps an integer that a type cannot hold, where NumPy objects."""
    return float(x) if is_float(dtype) else np.asarray(x).astype(dtype).item()


def _survives(x: GraphArray | Number, dtype: NumpyType) -> bool:
    if isinstance(x, GraphArray):
        return dtype.itemsize <= 4 and (x.dtype == dtype or not is_float(x.dtype))
    with np.errstate(all="ignore"):
        return float(np.asarray(float(x), dtype)) == x


def sizes(x: GraphArray) -> Shape:
    return static_shape(x.shape)


def along(x: GraphArray, dim: int) -> tuple[GraphArray, int]:
    """PyTorch lets an array without axes count as having one."""
    return x if x.rank else x.shaped((1,)), axis_number(dim, x.rank or 1)


def axes_of(x: GraphArray, dims: Sequence[int] | int | None) -> tuple[int, ...]:
    """To name no axis is to name all."""
    if not x.rank or dims is None or (not isinstance(dims, int) and not dims):
        return tuple(range(x.rank))
    return tuple(axis_number(dim, x.rank) for dim in ([dims] if isinstance(dims, int) else dims))
