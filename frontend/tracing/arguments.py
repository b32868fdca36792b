"""Reads the arguments of NumPy's functions: arrays in any spelling, axes, shapes and types."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from ..arrays.conversion import as_size, as_tensor, in_one_storage, result_type
from ..arrays.graph import Graph
from ..arrays.layout import joined
from ..arrays.sizes import Dynamic, Sizes, bounds_of
from ..arrays.tensor import (
    GraphArray,
    Number,
    NumpyType,
    Operand,
    Refusal,
    axis_number,
    stored_type,
)
from .trees import flatten


def operand(graph: Graph, x: object) -> Operand:
    if isinstance(x, GraphArray | Dynamic | Number):
        return x
    if not isinstance(x, np.ndarray | list | tuple | range):
        raise Refusal(f"expected an array or a number, not {type(x).__name__}")
    given = cast(Any, x)
    if any(isinstance(leaf, GraphArray | Dynamic) for leaf in flatten(given)[1]):
        rows = [tensor(graph, item) for item in given]
        return concatenated(graph, [row.shaped((1, *row.shape)) for row in rows], 0)
    try:
        return np.asarray(given)
    except ValueError as error:
        raise Refusal(str(error)) from None


def tensor(graph: Graph, x: object) -> GraphArray:
    return as_tensor(graph, operand(graph, x))


def concatenated(
    graph: Graph, parts: Sequence[GraphArray], axis: int, dtype: NumpyType | None = None
) -> GraphArray:
    if not parts or len({part.rank for part in parts}) > 1:
        raise Refusal("expected one or more arrays with the same number of axes")
    alike = in_one_storage(graph, parts, result_type(*parts) if dtype is None else dtype)
    return joined(graph, alike, axis_number(axis, parts[0].rank))


def items(given: object) -> list[Any]:
    """The entries of a sequence, or anything else by itself."""
    is_sequence = isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0
    return list(cast(Any, given)) if is_sequence else [given]


def integer(given: Any) -> int:
    if isinstance(given, GraphArray | Dynamic):
        raise Refusal("this argument must be known when the function is traced")
    try:
        return operator.index(given)
    except TypeError:
        raise Refusal(f"expected an integer, not {given!r}") from None


def axis_of(given: object, rank: int) -> int:
    return axis_number(integer(given), rank)


def axes_of(given: object, rank: int) -> tuple[int, ...]:
    """None stands for all. As in NumPy, an array without axes accepts axis 0 and -1."""
    if not rank and isinstance(given, int) and given in (0, -1):
        return ()
    axes = range(rank) if given is None else [axis_of(axis, rank) for axis in items(given)]
    if len(set(axes)) < len(axes):
        raise Refusal(f"an axis is repeated in {given}")
    return tuple(axes)


def sizes_of(graph: Graph, given: object) -> Sizes:
    return tuple(as_size(graph, size) for size in items(given))


def shape_from(graph: Graph, given: object) -> Sizes:
    shape = sizes_of(graph, given)
    if any(bounds_of(size).high < 0 for size in shape):
        raise Refusal(f"the shape {shape} has a negative size")
    return shape


def type_named(given: Any) -> NumpyType:
    try:
        dtype: NumpyType = np.dtype(given).newbyteorder("=")
    except TypeError as error:
        raise Refusal(str(error)) from None
    stored_type(dtype)  # refuses a type that the chip lacks
    return dtype


def optional_type(given: object) -> NumpyType | None:
    return None if given is None else type_named(given)


def along(graph: Graph, a: object, axis: object) -> tuple[GraphArray, int]:
    """An array and one of its axes. None stands for the only axis of the flattened array."""
    x = tensor(graph, a)
    if axis is None or not x.rank:
        x = x.shaped((x.size,))
    return x, axis_of(0 if axis is None else axis, x.rank)
