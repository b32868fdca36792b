"""Matrix products: `matmul`, and the general contraction behind `dot`, `tensordot` and `einsum`."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from ...tile_dialect.dtypes import FLOATS, FP8, DType
from ...tile_dialect.ops.matmul import AMulBOp
from . import narrow
from .conversion import as_tensor, full, permit_rounding, result_type
from .graph import Graph
from .layout import broadcast_shapes, broadcast_to, common_size, laid_out, padded, transpose
from .reductions import total
from .sizes import I32_BOUNDS, Bounds, Size, bounds_of, product
from .storage import held, holds, rounded
from .tensor import BOOL, MAX_RANK, GraphArray, NumpyType, Operand, Refusal, is_float, stored_type
from .ufuncs import apply

Labels = Sequence[Hashable]


def matmul(graph: Graph, left: Operand, right: Operand) -> GraphArray:
    dtype = result_type(left, right)
    permit_rounding(graph, dtype)
    a, b = as_tensor(graph, left, dtype), as_tensor(graph, right, dtype)
    if not (a.rank and b.rank):
        raise Refusal("both operands need at least one axis", "use * to scale an array")
    what = f"cannot multiply shapes {a.shape} and {b.shape}"
    depth = common_size(a.shape[-1], b.shape[-min(b.rank, 2)], what)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ()))
    if depth == 0:
        return full(graph, shape, dtype, 0)
    a, b = a.shaped(padded(a.shape, 2)), b if b.rank > 1 else b.shaped((*b.shape, 1))
    if len(batch) + 2 > MAX_RANK:
        a, b = (broadcast_to(graph, x, (*batch, *x.shape[-2:])) for x in (a, b))
        a, b = (x.shaped((product(batch), *x.shape[-2:])) for x in (a, b))
    return _product(graph, a, b, dtype, depth).shaped(shape)


def _product(
    graph: Graph, a: GraphArray, b: GraphArray, dtype: NumpyType, depth: Size
) -> GraphArray:
    if is_float(dtype):
        stored = a.stored if a.stored is b.stored and a.stored in FLOATS else DType.F32
        if {
            a.stored,
            b.stored,
        } <= FP8:  # the cube multiplies them as they are, also one by the other
            return rounded(graph, _on_cube(graph, a, b, None, DType.F32), dtype)
        result = stored_type(dtype) if stored_type(dtype) in FLOATS else DType.F32
        return rounded(graph, _on_cube(graph, a, b, stored, result), dtype)
    exact = a.bounds.times(b.bounds).times(Bounds(0, bounds_of(depth).high))
    if all(holds(DType.I8, x.bounds) for x in (a, b)) and exact.within(I32_BOUNDS):
        y = _on_cube(graph, a, b, DType.I8, DType.I32)
        return (
            narrow.compare(graph, "ne", y, 0)
            if dtype == BOOL
            else narrow.wrapped(graph, y, dtype, exact)
        )
    # The cube takes no wider integers, so the vector unit adds up their products.
    a, b = a.shaped((*a.shape, 1)), b.shaped((*b.shape[:-2], 1, *b.shape[-2:]))
    terms = apply(graph, np.multiply, a, b)
    return total(graph, terms, (terms.rank - 2,), dtype)


def linear(graph: Graph, a: GraphArray, b: GraphArray, bias: GraphArray) -> GraphArray:
    """`a @ b + bias`, rounded once, of two float matrices and a row that have one type."""
    stored = stored_type(a.dtype)
    row = laid_out(graph, held(graph, bias, stored), (1, b.shape[1]))
    return _on_cube(graph, a, b, stored, stored, row).typed(a.dtype)


def _on_cube(
    graph: Graph,
    a: GraphArray,
    b: GraphArray,
    stored: DType | None,
    result: DType,
    *bias: GraphArray,
) -> GraphArray:
    layout = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    values = [laid_out(graph, held(graph, x, stored or x.stored)).value for x in (a, b)]
    value = graph.op(AMulBOp, [*values, *(row.value for row in bias)], layout, result)
    return GraphArray.of(value, layout)


def contract(
    graph: Graph, operands: Sequence[tuple[GraphArray, Labels]], result: Labels
) -> GraphArray:
    """The sum of products over each axis whose label the result lacks, from left to right."""
    for x, labels in operands:
        if len(labels) != x.rank:
            raise Refusal(f"{len(labels)} subscripts do not fit an array of shape {x.shape}")
        if len(set(labels)) != len(labels):
            raise Refusal("a subscript that is repeated in one operand is not supported")
    if len(set(result)) != len(result) or not {n for _, own in operands for n in own} >= {*result}:
        raise Refusal("each subscript of the result must be distinct, and belong to an operand")
    dtype = result_type(*(x for x, _ in operands))
    x, labels = operands[0]
    for number, (y, others) in enumerate(operands[1:], 2):
        needed = {*result, *(label for _, own in operands[number:] for label in own)}
        x, labels = _summed(graph, x, labels, {*needed, *others}, dtype)
        y, others = _summed(graph, y, others, {*needed, *labels}, dtype)
        shared = [label for label in labels if label in others]
        batch, inner = [n for n in shared if n in needed], [n for n in shared if n not in needed]
        rows, columns = ([n for n in own if n not in shared] for own in (labels, others))
        x = transpose(graph, x, [labels.index(n) for n in (*batch, *rows, *inner)])
        y = transpose(graph, y, [others.index(n) for n in (*batch, *inner, *columns)])
        x, labels = _batched(graph, x, y, len(batch), len(inner)), [*batch, *rows, *columns]
    x, labels = _summed(graph, x, labels, {*result}, dtype)
    return transpose(graph, x, [labels.index(label) for label in result])


def _summed(
    graph: Graph, x: GraphArray, labels: Labels, kept: set[Hashable], dtype: NumpyType
) -> tuple[GraphArray, Labels]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    shape = tuple(size for size, label in zip(x.shape, labels) if label in kept)
    y = total(graph, x, axes, dtype).shaped(shape) if axes else as_tensor(graph, x, dtype)
    return y, [label for label in labels if label in kept]


def _batched(graph: Graph, x: GraphArray, y: GraphArray, batch: int, inner: int) -> GraphArray:
    """The product of `x[batch, rows, inner]` and `y[batch, inner, columns]`, counted in axes."""
    rows, columns = x.shape[batch : x.rank - inner], y.shape[batch + inner :]
    for a, b in zip(x.shape[x.rank - inner :], y.shape[batch:]):
        common_size(a, b, "axes that are summed together must be equal")
    x = x.shaped((*x.shape[:batch], product(rows), product(x.shape[x.rank - inner :])))
    y = y.shaped((*y.shape[:batch], product(y.shape[batch : batch + inner]), product(columns)))
    z = matmul(graph, x, y) if inner else apply(graph, np.multiply, x, y)
    return z.shaped((*z.shape[:batch], *rows, *columns))
