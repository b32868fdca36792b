"""NumPy's casts and type promotion, and the way from constants and scalars to arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...tile_dialect.dtypes import FLOATS, DType
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.generate import RangeOp
from ...tile_dialect.types.shaped import spliced
from .graph import Graph
from .layout import broadcast_to, joined, laid_out
from .narrow import Element, bounds_in, compare, conjunction, filled, negation, select, wrapped
from .sizes import I32_BOUNDS, I64_BOUNDS, Bounds, Dynamic, Size, Sizes, bounds_of
from .storage import held, holds, mapped
from .tensor import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    GraphArray,
    Number,
    NumpyType,
    Operand,
    Refusal,
    is_float,
    range_of,
    stored_type,
)


def promotion_type(operand: Operand) -> NumpyType | type:
    """The type of an array, or `int` or `float` for a weak scalar."""
    if isinstance(operand, GraphArray | np.ndarray):
        return float if isinstance(operand, GraphArray) and operand.weak else operand.dtype
    return BOOL if isinstance(operand, bool) else float if isinstance(operand, float) else int


def sample(operand: Operand) -> Any:
    """A zero that promotes as the operand does, for asking NumPy the type of a result."""
    kind = promotion_type(operand)
    return kind() if isinstance(kind, type) else np.zeros(1, kind)


def result_type(*operands: Operand) -> NumpyType:
    return np.result_type(*map(sample, operands))


def permit_rounding(graph: Graph, dtype: NumpyType) -> None:
    """To be called before an operation whose result in `dtype` is rounded."""
    if dtype == FLOAT64:
        graph.on_float64()


def as_tensor(graph: Graph, x: Operand, dtype: NumpyType | None = None) -> GraphArray:
    """Any operand as an array of `dtype`; by default, of the type that NumPy would give it."""
    if isinstance(x, GraphArray):
        return x if dtype is None else astype(graph, x, dtype)
    if isinstance(x, Dynamic):
        return full(graph, (), INT64 if dtype is None else dtype, x)
    return constant(graph, _converted(x, dtype))


def as_element(graph: Graph, x: Operand, dtype: NumpyType) -> Element:
    """As `as_tensor`, but a constant without axes stays a number."""
    if isinstance(x, GraphArray | Dynamic) or np.ndim(x):
        return as_tensor(graph, x, dtype)
    return _number(_storable(graph, _converted(x, dtype)))


def _converted(x: NDArray[Any] | Number, dtype: NumpyType | None) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        try:
            return np.asarray(x, dtype)
        except (OverflowError, ValueError) as error:
            raise Refusal(str(error)) from None


def _number(element: NDArray[Any]) -> Number:
    return float(element) if is_float(element.dtype) else int(element)


def _storable(graph: Graph, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == np.uint64 and (array > I64_BOUNDS.high).any():
        raise Refusal("the chip has no integers beyond int64")
    if array.dtype != FLOAT64:
        return array
    narrowed = DType.F32.nearest(array)
    if not np.array_equal(narrowed, array, equal_nan=True):
        permit_rounding(graph, FLOAT64)
    return narrowed


def constant(graph: Graph, array: NDArray[Any]) -> GraphArray:
    """Fills, ranges and band masks are made on the chip. Any other is one more argument."""
    dtype = array.dtype.newbyteorder("=")
    stored = stored_type(dtype)
    flat, known = _storable(graph, array.astype(dtype, copy=False)).reshape(-1), None
    if not stored.is_float:
        known = Bounds(int(flat.min()), int(flat.max())) if flat.size else Bounds(0, 0)
        if stored.size > 4 and known.within(I32_BOUNDS):
            stored = DType.I32
    flat = np.ascontiguousarray(flat, stored.numpy)
    bits = flat.view(f"u{flat.itemsize}")
    if (bits == bits[:1]).all():
        x = filled(graph, array.shape, stored, _number(flat[0]) if flat.size else 0)
    elif (line := _progression(flat, stored)) is not None:
        x = progression(graph, *line, flat.size, stored).shaped(array.shape)
    elif (band := _band(bits.reshape(array.shape))) is not None and _is_mask(flat):
        x = _banded(graph, flat.reshape(array.shape), *band)
    else:
        x = GraphArray.of(graph.constant(flat.reshape(array.shape), stored), array.shape)
    return x.typed(dtype, known)


def _progression(flat: NDArray[Any], stored: DType) -> tuple[int, int] | None:
    """The start and the step, if these are small integers at equal distances."""
    if stored not in RangeOp.types or not (np.abs(flat[:2].astype(float)) < 2**23).all():
        return None
    start, step = int(flat[0]), int(flat[1]) - int(flat[0])
    line = start + step * np.arange(flat.size)
    exact = abs(line[-1]) < 2**23 and line.astype(flat.dtype).tobytes() == flat.tobytes()
    return (start, step) if exact else None


def _band(bits: NDArray[Any]) -> tuple[int, int] | None:
    """The first and the last diagonal of a matrix that has one value on them, and another off."""
    if bits.ndim < 2 or min(bits.shape[-2:]) < 2 or bits.size != prod(bits.shape[-2:]):
        return None
    matrix = bits.reshape(bits.shape[-2:])
    if not np.array_equal(matrix[1:, 1:], matrix[:-1, :-1]):
        return None
    diagonals = np.concatenate((matrix[:0:-1, 0], matrix[0]))
    inside = np.flatnonzero(diagonals != diagonals[-1])
    if inside[-1] - inside[0] >= inside.size or np.unique(diagonals).size > 2:
        return None
    return int(inside[0]) + 1 - len(matrix), int(inside[-1]) + 1 - len(matrix)


def _is_mask(flat: NDArray[Any]) -> bool:
    """Whether it may be one. Any other matrix is read faster than it is made."""
    if flat.dtype == BOOL or flat.dtype.kind in "iu":
        return bool(((flat == 0) | (flat == 1)).all())
    return stored_type(flat.dtype) in FLOATS and bool((flat == 0).any())


def _banded(graph: Graph, array: NDArray[Any], first: int, last: int) -> GraphArray:
    """A comparison of indices, by which a kernel can bound its loops."""
    rows, columns = array.shape[-2:]
    column = progression(graph, 0, 1, columns)

    def diagonal(number: int) -> GraphArray:
        return progression(graph, number, 1, rows).shaped((rows, 1))

    mask = compare(graph, "le", column, diagonal(last))
    if first > 1 - rows:
        mask = conjunction(graph, mask, compare(graph, "ge", column, diagonal(first)))
    matrix = array.reshape(rows, columns)
    inside, outside = _number(matrix.diagonal(last)[0]), _number(matrix[0, -1])
    if array.dtype == BOOL:
        return (mask if inside else negation(graph, mask)).shaped(array.shape)
    return select(graph, array.dtype, mask, inside, outside).shaped(array.shape)


def progression(
    graph: Graph, start: int, step: int, count: Size, stored: DType = DType.I32
) -> GraphArray:
    value = graph.op(RangeOp, [], (count,), stored, {"start": start, "step": step}, sized=True)
    known = Bounds.around(start, start + step * max(bounds_of(count).high - 1, 0))
    return GraphArray.of(value, (count,)).typed(stored.numpy, known)


def full(graph: Graph, shape: Sizes, dtype: NumpyType, fill: Number | Dynamic) -> GraphArray:
    if isinstance(fill, Dynamic):
        known = bounds_of(fill)
        x = filled(graph, shape, DType.I32 if known.within(I32_BOUNDS) else DType.I64, fill)
        return astype(graph, x.typed(INT64, known), dtype)
    number = _number(_storable(graph, _converted(fill, dtype)))
    if is_float(dtype):
        return filled(graph, shape, stored_type(dtype), number).typed(dtype)
    known = bounds_in(number)
    narrows = dtype.itemsize > 4 and known.within(I32_BOUNDS)
    x = filled(graph, shape, DType.I32 if narrows else stored_type(dtype), number)
    return x.typed(dtype, known)


def astype(graph: Graph, x: GraphArray, dtype: NumpyType) -> GraphArray:
    stored = stored_type(dtype)
    if dtype == x.dtype:
        return replace(x, weak=False)
    if dtype == BOOL:
        return held(graph, x, stored).typed(dtype)
    if stored.is_float:
        if not is_float(x.dtype) and not holds(stored, x.bounds):
            permit_rounding(graph, dtype)
        widens = x.stored.is_float and stored is DType.F32
        return (x if widens else held(graph, x, stored)).typed(dtype)
    if is_float(x.dtype):
        near = INT64 if range_of(dtype).high > I32_BOUNDS.high else INT32
        x = held(graph, x, stored_type(near)).typed(near)
    if x.bounds.within(range_of(dtype)) or dtype == INT64:
        return x.typed(dtype, x.bounds)
    return wrapped(graph, held(graph, x, DType.I32), dtype, x.bounds)


def saturated(graph: Graph, x: GraphArray) -> GraphArray:
    """Integers clamped to i32, for use as indices."""
    if not x.is_wide:
        return held(graph, x, DType.I32).typed(INT32, x.bounds)
    y = mapped(graph, CastOp, [held(graph, x, DType.I64)], DType.I32, {"saturate": True})
    return y.typed(INT32, x.bounds.clamped(I32_BOUNDS))


def in_one_storage(graph: Graph, operands: Sequence[Operand], dtype: NumpyType) -> list[GraphArray]:
    """Arrays of `dtype` that are described alike, so that their elements can be mixed."""
    arrays = [as_tensor(graph, x, dtype) for x in operands]
    known = None if is_float(dtype) else Bounds.around(*(n for x in arrays for n in x.bounds))
    stored = arrays[0].stored
    if any(x.stored is not stored for x in arrays):
        narrows = known is not None and dtype != BOOL and known.within(I32_BOUNDS)
        stored = DType.I32 if narrows else stored_type(dtype)
    return [held(graph, x, stored).typed(dtype, known) for x in arrays]


def bordered(
    graph: Graph, x: GraphArray, axis: int, before: Size, after: Size, fill: Operand
) -> GraphArray:
    """`x` with that many more elements at the two ends of an axis, all of one value."""
    first, last = (
        full(graph, shape, x.dtype, fill)
        if isinstance(fill, Number | Dynamic)
        else broadcast_to(graph, as_tensor(graph, fill, x.dtype), shape)
        for shape in (spliced(x.shape, axis, width) for width in (before, after))
    )
    return joined(graph, in_one_storage(graph, [first, x, last], x.dtype), axis)


def plain(graph: Graph, x: GraphArray) -> GraphArray:
    """`x` in the shape and type that follow from its descriptor, as at the end of a region."""
    return laid_out(graph, held(graph, x, stored_type(x.dtype)))


def as_size(graph: Graph, x: Operand) -> Size:
    """An integer or a bool without axes, as a scalar of the program."""
    if isinstance(x, Dynamic):
        return x
    dtype = x.dtype if isinstance(x, GraphArray) else np.asarray(x).dtype
    if is_float(dtype):
        raise Refusal(f"expected an integer, not {dtype.name}")
    if (x.size if isinstance(x, GraphArray) else np.size(x)) != 1:
        raise Refusal("expected a single integer, not an array")
    if not isinstance(x, GraphArray):
        return int(np.asarray(x).item())
    stored = DType.I64 if x.is_wide else DType.I32
    return graph.read(held(graph, x, stored).value, len(x.layout), x.bounds)
