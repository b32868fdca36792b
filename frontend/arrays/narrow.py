"""Arithmetic, comparison and choice on floats, and on integers that fit i32.

Operands already have the values of the operation's type. At least one of them is a `GraphArray`.
"""

from __future__ import annotations

from math import floor, isfinite

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops import binary, binary_scalar, compare_select
from ...tile_dialect.ops.generate import VecDupOp
from ...tile_dialect.ops.unary import LogicalNotOp
from ...tile_dialect.ops.vector import VectorOp
from .graph import Graph
from .sizes import I32_BOUNDS, Bounds, Size, Sizes, product
from .storage import held, holds, mapped, rounded, supports, working_type
from .tensor import (
    BOOL,
    FLOAT32,
    INT32,
    MAX_RANK,
    UINT32,
    GraphArray,
    Number,
    NumpyType,
    Refusal,
    is_float,
    range_of,
    stored_type,
)

Element = GraphArray | Number

_WITH_SCALAR: dict[type[VectorOp], type[VectorOp]] = {
    binary.AddOp: binary_scalar.AddScalarOp,
    binary.SubOp: binary_scalar.SubScalarOp,
    binary.MulOp: binary_scalar.MulScalarOp,
    binary.DivOp: binary_scalar.DivScalarOp,
    binary.ModOp: binary_scalar.ModScalarOp,
    binary.RemOp: binary_scalar.RemScalarOp,
    binary.FloorDivOp: binary_scalar.FloorDivScalarOp,
    binary.PowOp: binary_scalar.PowScalarOp,
    binary.MaximumOp: binary_scalar.MaximumScalarOp,
    binary.MinimumOp: binary_scalar.MinimumScalarOp,
    binary.BitwiseAndOp: binary_scalar.BitwiseAndScalarOp,
    binary.BitwiseOrOp: binary_scalar.BitwiseOrScalarOp,
    binary.BitwiseXorOp: binary_scalar.BitwiseXorScalarOp,
}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_ROUNDS_IN_ORDER = 2**23
"""An integer that is rounded to f32 stays on its side of any number below this size."""


def filled(graph: Graph, shape: Sizes, stored: DType, number: Number | Size) -> GraphArray:
    layout = (product(shape),) if len(shape) > MAX_RANK else shape or (1,)
    if isinstance(number, Number):
        attributes = {"scalar": float(number) if stored.is_float else int(number)}
        value = graph.op(VecDupOp, [], layout, stored, attributes, sized=True)
    else:
        value = graph.op(VecDupOp, [graph.value(number)], layout, stored, sized=True)
    return GraphArray.of(value, layout, shape)


def bounds_in(x: Element) -> Bounds:
    return x.bounds if isinstance(x, GraphArray) else Bounds(int(x), int(x))


def computed(graph: Graph, opcode: type[VectorOp], stored: DType, *operands: Element) -> GraphArray:
    """One op in one stored type. A number goes into an attribute, if the opcode has that form."""
    arrays = [held(graph, x, stored) for x in operands if isinstance(x, GraphArray)]
    numbers = [x for x in operands if not isinstance(x, GraphArray)]
    result = opcode.result_type(stored)
    if numbers and opcode in _WITH_SCALAR:
        scalar = float(numbers[0]) if stored.is_float else int(numbers[0])
        reverse = {} if isinstance(operands[0], GraphArray) else {"reverse": True}
        return mapped(graph, _WITH_SCALAR[opcode], arrays, result, {"scalar": scalar, **reverse})
    for place, x in enumerate(operands):
        if not isinstance(x, GraphArray):
            arrays.insert(place, filled(graph, (), stored, x))
    return mapped(graph, opcode, arrays, result)


def in_i32(graph: Graph, opcode: type[VectorOp], *operands: Element) -> GraphArray:
    """The result wraps."""
    return computed(graph, opcode, DType.I32, *operands)


def in_floats(
    graph: Graph, opcode: type[VectorOp], dtype: NumpyType, *operands: Element
) -> GraphArray:
    result = computed(graph, opcode, working_type(graph, opcode, dtype), *operands)
    return result if result.dtype == BOOL else rounded(graph, result, dtype)


def wrapped(graph: Graph, x: GraphArray, dtype: NumpyType, exact: Bounds) -> GraphArray:
    """The low bits of an i32, as a type that is no wider. `exact` bounds the unwrapped values."""
    if exact.within(range_of(dtype)) or dtype == INT32:
        return x.typed(dtype, exact)
    if dtype == UINT32:
        return held(graph, x, DType.U32).typed(dtype)
    if not range_of(dtype).within(I32_BOUNDS):
        raise Refusal(f"the chip cannot wrap values to {dtype.name}", "use a signed type")
    low, high = range_of(dtype)
    x = in_i32(graph, binary.RemOp, in_i32(graph, binary.SubOp, x, low), high - low + 1)
    return in_i32(graph, binary.AddOp, x, low).typed(dtype)


def compare(graph: Graph, predicate: str, a: Element, b: Element) -> GraphArray:
    """Integers of any width may meet a small number. Otherwise both are floats, or both fit i32."""
    if not isinstance(a, GraphArray):
        return compare(graph, _MIRRORED[predicate], b, a)
    if is_float(a.dtype):
        stored = working_type(graph, compare_select.CmpOp, a.dtype)
    elif orders_in_f32(a, b):
        stored = DType.F32
        if isinstance(b, float) and isfinite(b) and not b.is_integer():
            b = floor(b) + 0.5
    elif predicate in ("lt", "le") and isinstance(b, GraphArray):
        return compare(graph, _MIRRORED[predicate], b, a)
    else:
        # The chip compares only floats. A difference may wrap, but is zero only between equals.
        top = a if predicate in ("eq", "ne") else in_i32(graph, binary.MaximumOp, a, b)
        gap = in_i32(graph, binary.SubOp, top, a if predicate in ("ge", "lt") else b)
        return compare(graph, "eq" if predicate in ("eq", "ge", "le") else "ne", gap, 0)
    arrays = [held(graph, x, stored) for x in (a, b) if isinstance(x, GraphArray)]
    if isinstance(b, GraphArray):
        return mapped(graph, compare_select.CmpOp, arrays, DType.BOOL, {"predicate": predicate})
    attributes = {"predicate": predicate, "scalar": float(b)}
    return mapped(graph, compare_select.CmpScalarOp, arrays, DType.BOOL, attributes)


def orders_in_f32(*integers: Element) -> bool:
    """Whether they compare alike once they are rounded to f32."""
    return any(
        x.bounds.magnitude < _ROUNDS_IN_ORDER
        if isinstance(x, GraphArray)
        else abs(x) < _ROUNDS_IN_ORDER or not isfinite(x)
        for x in integers
    )


def select(graph: Graph, dtype: NumpyType, mask: GraphArray, a: Element, b: Element) -> GraphArray:
    known = None if is_float(dtype) else Bounds.around(*bounds_in(a), *bounds_in(b))
    stored = DType.F16 if dtype == BOOL else working_type(graph, compare_select.WhereTtOp, dtype)
    arrays = [held(graph, mask, DType.BOOL)]
    arrays += [held(graph, x, stored) for x in (a, b) if isinstance(x, GraphArray)]
    numbers = [
        float(x) if stored.is_float else int(x) for x in (a, b) if not isinstance(x, GraphArray)
    ]
    if len(numbers) == 2:
        opcode, names = compare_select.WhereSsOp, ("true_value", "false_value")
    elif numbers:
        opcode = compare_select.WhereTsOp if isinstance(a, GraphArray) else compare_select.WhereStOp
        names = ("scalar",)
    else:
        opcode, names = compare_select.WhereTtOp, ()
    return mapped(graph, opcode, arrays, stored, dict(zip(names, numbers))).typed(dtype, known)


def negation(graph: Graph, mask: GraphArray) -> GraphArray:
    return computed(graph, LogicalNotOp, DType.BOOL, mask)


def conjunction(graph: Graph, a: Element, b: Element) -> GraphArray:
    return computed(graph, binary.LogicalAndOp, DType.BOOL, a, b)


def disjunction(graph: Graph, a: Element, b: Element) -> GraphArray:
    return computed(graph, binary.MaximumOp, DType.F16, a, b).typed(BOOL)


def as_floats(graph: Graph, x: GraphArray, opcode: type[VectorOp]) -> GraphArray | None:
    """`x` for an opcode that takes only floats. None if no float has all of its values."""
    if not is_float(x.dtype) and not holds(DType.F32, x.bounds):
        return None
    stored = x.stored if x.stored.is_float else stored_type(FLOAT32)
    return held(graph, x, stored if supports(graph, opcode, stored) else DType.F32)
