"""Elementwise opcodes on broadcast operands, in the types that the chip has them for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from ...tile_dialect.dtypes import UINTS, DType
from ...tile_dialect.ops.binary_scalar import AddScalarOp, MulScalarOp, RemScalarOp
from ...tile_dialect.ops.cast import CAST_PAIRS, CastOp
from ...tile_dialect.ops.compare_select import CmpScalarOp, WhereSsOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import ViewTypeOp
from .graph import Attributes, Graph
from .layout import broadcast_shapes, broadcast_to, joined, laid_out, padded, squeezed
from .sizes import Bounds, Sizes, product
from .tensor import MAX_RANK, GraphArray, NumpyType, Refusal, is_float, range_of, stored_type

_STEPPING_STONES = (DType.F16, DType.F32, DType.I32)


def mapped(
    graph: Graph,
    opcode: type[Opcode],
    operands: Sequence[GraphArray],
    result: DType,
    attributes: Attributes | None = None,
) -> GraphArray:
    """One elementwise op on operands of any ranks, as they are stored."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    layouts = _layouts(operands, shape)
    if len(layouts[0]) > MAX_RANK:
        operands = [broadcast_to(graph, x, shape) for x in operands]
        layouts = _layouts(operands, shape)
    values = [laid_out(graph, x, layout).value for x, layout in zip(operands, layouts)]
    layout = broadcast_shapes(*layouts)
    return GraphArray.of(graph.op(opcode, values, layout, result, attributes), layout, shape)


def _layouts(operands: Sequence[GraphArray], shape: Sizes) -> list[Sizes]:
    """Shapes of one rank, in which the operands broadcast as they should."""
    arrays = [x for x in operands if x.size != 1] or operands
    layout = arrays[0].layout
    alike = all(squeezed(x.shape) == squeezed(shape) and x.layout == layout for x in arrays)
    if alike and len(layout) <= MAX_RANK:
        return [layout if x.size != 1 else (1,) * len(layout) for x in operands]
    shapes = [padded(x.shape, len(shape) or 1) for x in operands]
    if len(shape) <= MAX_RANK:
        return shapes
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    runs = [list(run) for _, run in groupby(axes, lambda n: [own[n] == 1 for own in shapes])]
    return [tuple(product(own[n] for n in run) for run in runs) or (1,) for own in shapes]


def holds(stored: DType, bounds: Bounds) -> bool:
    """Whether a type has each of these integers."""
    if stored.format is None:
        return bounds.within(range_of(stored.numpy))
    return bounds.magnitude <= {DType.F32: 2**24, DType.F16: 2**11, DType.BF16: 2**8}.get(stored, 0)


def held(graph: Graph, x: GraphArray, stored: DType) -> GraphArray:
    """`x` in another stored type: rounded to a float, or cut to an integer, at most once."""
    if x.stored is stored:
        return x
    if x.stored in UINTS:
        y = held(graph, _signed(graph, x, stored), stored)
    elif stored in UINTS:
        y = _unsigned(graph, held(graph, x, DType.I32), stored)
    elif stored is DType.BOOL:
        near = held(graph, x, x.stored if x.stored in CmpScalarOp.types else DType.F32)
        y = mapped(graph, CmpScalarOp, [near], stored, {"predicate": "ne", "scalar": 0.0})
    elif x.stored is DType.BOOL:
        first = stored if supports(graph, WhereSsOp, stored) else DType.F16
        y = mapped(graph, WhereSsOp, [x], first, {"true_value": 1, "false_value": 0})
        y = held(graph, y.typed(x.dtype), stored)
    else:
        y = x
        for step in _route(graph, x, stored):
            y = mapped(graph, CastOp, [y], step)
    return replace(x, value=y.value, layout=y.layout)


def _reinterpreted(graph: Graph, x: GraphArray, stored: DType) -> GraphArray:
    return GraphArray.of(graph.op(ViewTypeOp, [x.value], x.layout, stored), x.layout, x.shape)


def _signed(graph: Graph, x: GraphArray, target: DType) -> GraphArray:
    """u16 or u32 in a signed type, on its way to `target`. The chip has few casts for them."""
    if x.stored is DType.U16:
        y = held(graph, _reinterpreted(graph, x, DType.I16), DType.I32)
        y = mapped(graph, RemScalarOp, [y], DType.I32, {"scalar": 2**16})
    elif target is DType.I32 or not x.is_wide:
        y = _reinterpreted(graph, x, DType.I32)
    else:
        column = (x.size, 1)
        low = _reinterpreted(graph, x, DType.I32).shaped(column)
        pairs = joined(graph, [low, mapped(graph, MulScalarOp, [low], DType.I32, {"scalar": 0})], 1)
        y = GraphArray.of(
            graph.op(ViewTypeOp, [laid_out(graph, pairs).value], column, DType.I64), column
        )
    return replace(x, value=y.value, layout=y.layout)


def _unsigned(graph: Graph, x: GraphArray, stored: DType) -> GraphArray:
    """The low bits of an i32."""
    if stored is DType.U16:
        for opcode, scalar in (AddScalarOp, 2**15), (RemScalarOp, 2**16), (AddScalarOp, -(2**15)):
            x = mapped(graph, opcode, [x], DType.I32, {"scalar": scalar})
        x = held(graph, x, DType.I16)
    return _reinterpreted(graph, x, stored)


def _route(graph: Graph, x: GraphArray, target: DType) -> list[DType]:
    """The fewest casts that lead to `target`, through types that lose nothing that it keeps."""

    def is_safe(step: DType) -> bool:
        if step is DType.F32 and (target.is_float or x.stored.is_float):
            return True
        return not is_float(x.dtype) and holds(step, x.bounds)

    pairs, routes = CAST_PAIRS[graph.chip.arch], [[x.stored]]
    for route in routes:
        if (route[-1], target) in pairs:
            return [*route[1:], target]
        steps = (step for step in _STEPPING_STONES if step not in route and is_safe(step))
        routes += [[*route, step] for step in steps if (route[-1], step) in pairs]
    raise Refusal(f"{graph.chip} has no casts that lead from {x.stored} to {target}")


def supports(graph: Graph, opcode: type[VectorOp], stored: DType) -> bool:
    return stored in opcode.types or (graph.chip.arch == 3510 and stored in opcode.types_3510)


def working_type(graph: Graph, opcode: type[VectorOp], dtype: NumpyType) -> DType:
    """The type in which an opcode computes on elements of `dtype`."""
    if not is_float(dtype):
        return DType.I32
    stored = stored_type(dtype)
    return stored if supports(graph, opcode, stored) else DType.F32


def rounded(graph: Graph, x: GraphArray, dtype: NumpyType) -> GraphArray:
    """A float result that may have been computed in a wider type, as an array of `dtype`."""
    return held(graph, x, stored_type(dtype)).typed(dtype)
