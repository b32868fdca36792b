"""Integer ufuncs: in i32 where the bounds of the values allow, else on the halves of int64."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops import binary, unary
from ...tile_dialect.ops.binary_scalar import BitwiseLeftShiftScalarOp, BitwiseRightShiftScalarOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import ViewTypeOp
from . import narrow, wide
from .conversion import as_tensor
from .graph import Graph
from .layout import laid_out
from .narrow import Element, bounds_in, in_i32
from .sizes import I32_BOUNDS, I64_BOUNDS, Bounds
from .storage import held, holds, mapped, supports
from .tensor import INT32, INT64, UINT32, GraphArray, NumpyType, Refusal, range_of, stored_type

Rule = Callable[..., GraphArray]
"""Takes the graph, the type of the operation, and `Element`s of that type."""


def compare(graph: Graph, predicate: str, a: Element, b: Element) -> GraphArray:
    if not all(isinstance(x, GraphArray) or bounds_in(x).within(I64_BOUNDS) for x in (a, b)):
        raise Refusal("the number does not fit int64")
    on_halves = wide.is_wide(a, b) and not narrow.orders_in_f32(a, b)
    return (wide.compare if on_halves else narrow.compare)(graph, predicate, a, b)


def _rule(
    opcode: type[VectorOp],
    bounds: Callable[[Bounds, Bounds], Bounds],
    on_halves: Rule | None = None,
) -> Rule:
    """In i32 where the bounds of the values allow it, or the type wraps no later than i32 does."""

    def rule(graph: Graph, dtype: NumpyType, a: Element, b: Element) -> GraphArray:
        exact = bounds(bounds_in(a), bounds_in(b))
        if range_of(dtype).within(I32_BOUNDS) or not wide.is_wide(a, b, *exact):
            return narrow.wrapped(graph, in_i32(graph, opcode, a, b), dtype, exact)
        if on_halves is not None and dtype == UINT32:
            return narrow.wrapped(graph, on_halves(graph, a, b), dtype, exact)
        if on_halves is None or not (dtype == INT64 or exact.within(range_of(dtype))):
            raise _too_wide(dtype)
        return on_halves(graph, a, b).typed(dtype, exact)

    return rule


def _too_wide(dtype: NumpyType) -> Refusal:
    return Refusal(
        f"the chip cannot do this in {dtype.name}, and the values may not fit int32",
        "if they do fit, say so with .astype(np.int32)",
    )


def _wide_min_max(predicate: str, graph: Graph, a: Element, b: Element) -> GraphArray:
    return wide.select(graph, compare(graph, predicate, a, b), a, b)


def _gcd_bounds(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(0, max(a.magnitude, b.magnitude))


add = _rule(binary.AddOp, Bounds.plus, wide.add)
subtract = _rule(binary.SubOp, Bounds.minus, wide.subtract)
multiply = _rule(binary.MulOp, Bounds.times, wide.multiply)
maximum = _rule(binary.MaximumOp, Bounds.greatest, partial(_wide_min_max, "gt"))
minimum = _rule(binary.MinimumOp, Bounds.least, partial(_wide_min_max, "lt"))
floor_divide = _rule(binary.FloorDivOp, Bounds.over, partial(wide.divide, remainder=False))
gcd = _rule(binary.GcdOp, _gcd_bounds)
remainder = _rule(binary.RemOp, Bounds.modulo, partial(wide.divide, remainder=True))


def negative(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    return subtract(graph, dtype, 0, x)


def absolute(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    if x.bounds.low >= 0:
        return x
    y = maximum(graph, dtype, x, negative(graph, dtype, x))
    return y.typed(dtype, Bounds(0, x.bounds.magnitude))


def sign(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    y = narrow.computed(graph, unary.SignOp, DType.F32, x)
    return y.typed(dtype, Bounds(-(x.bounds.low < 0), 1))


def square(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    return multiply(graph, dtype, x, x)


def power(graph: Graph, dtype: NumpyType, a: Element, b: Element) -> GraphArray:
    if isinstance(b, GraphArray):
        base = bounds_in(a).magnitude
        largest = max(base, 1) ** min(max(b.bounds.high, 0), 64)
        return _rule(binary.PowOp, lambda _, __: Bounds(-largest, largest))(graph, dtype, a, b)
    if b < 0:
        raise Refusal("integers to negative integer powers are not allowed")
    assert isinstance(a, GraphArray)
    y = a if b else narrow.filled(graph, a.shape, DType.I32, 1).typed(dtype, Bounds(1, 1))
    for bit in f"{b:b}"[1:]:
        y = square(graph, dtype, y)
        y = multiply(graph, dtype, y, a) if bit == "1" else y
    return y


def invert(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    if x.stored in unary.BitwiseNotOp.types and x.stored is stored_type(dtype):
        return mapped(graph, unary.BitwiseNotOp, [x], x.stored).typed(dtype)
    return subtract(graph, dtype, range_of(dtype).high if dtype.kind == "u" else -1, x)


def shift(scale: Rule, graph: Graph, dtype: NumpyType, a: Element, b: Element) -> GraphArray:
    """Of wide types by multiplying or dividing, since 2201 has no shifts of i32."""
    # As in NumPy, a count that is negative or too large shifts every bit out.
    bits = 8 * dtype.itemsize
    if not isinstance(b, GraphArray):
        count = int(b) if 0 <= b < bits else bits
        if isinstance(a, GraphArray) and _shifts_as_held(
            a, dtype, count, is_left=scale is multiply
        ):
            return _narrow_shift(graph, dtype, a, count, is_left=scale is multiply)
        # A factor of up to 2**15 takes the short way through a division of int64.
        for done in range(0, max(count, 1), 15):
            a = scale(graph, dtype, a, 1 << min(count - done, 15))
        assert isinstance(a, GraphArray)
        return a
    if not b.bounds.within(Bounds(0, bits)):
        inside = narrow.conjunction(
            graph, compare(graph, "ge", b, 0), compare(graph, "lt", b, bits)
        )
        b = narrow.select(graph, INT32, inside, b, bits).typed(INT32, Bounds(0, bits))
    for done in range(0, max(b.bounds.high, 1), 30):
        part = (
            minimum(graph, INT32, maximum(graph, INT32, subtract(graph, INT32, b, done), 0), 30)
            if b.bounds.high > 30
            else b
        )
        factor = in_i32(graph, binary.PowOp, 2, part)
        a = scale(graph, dtype, a, factor.typed(INT64, Bounds(*(1 << n for n in part.bounds))))
    assert isinstance(a, GraphArray)
    return a


def _shifts_as_held(x: GraphArray, dtype: NumpyType, count: int, *, is_left: bool) -> bool:
    """Whether it is held in 8 or 16 bits, in which the shift loses just those that it should."""
    wraps_alike = not is_left or x.stored is stored_type(dtype)
    return x.stored in unary.BIT_TYPES and count < x.stored.bits and wraps_alike


def _narrow_shift(
    graph: Graph, dtype: NumpyType, x: GraphArray, count: int, *, is_left: bool
) -> GraphArray:
    opcode = BitwiseLeftShiftScalarOp if is_left else BitwiseRightShiftScalarOp
    if supports(graph, opcode, x.stored):
        y = mapped(graph, opcode, [x], x.stored, {"scalar": count})
    else:
        # A byte times a power of two is exact in f16, and the cast keeps the low bits.
        y = narrow.computed(
            graph, binary.MulOp, DType.F16, x, 2.0 ** (count if is_left else -count)
        )
        y = mapped(graph, CastOp, [y], x.stored, {"mode": "floor"})
    return y.typed(dtype, Bounds(*(n << count if is_left else n >> count for n in x.bounds)))


def bitwise(opcode: type[VectorOp], graph: Graph, dtype: NumpyType, *pair: Element) -> GraphArray:
    known = Bounds.bitwise(*map(bounds_in, pair))
    masks = [x.high for x in map(bounds_in, pair) if x.low >= 0]
    known = Bounds(0, min(masks)) if masks and opcode is binary.BitwiseAndOp else known
    first = next(x for x in pair if isinstance(x, GraphArray))
    if first.stored in unary.BIT_TYPES and all(
        x.stored is first.stored if isinstance(x, GraphArray) else holds(first.stored, bounds_in(x))
        for x in pair
    ):
        return narrow.computed(graph, opcode, first.stored, *pair).typed(dtype, known)
    if wide.is_wide(*pair):
        parts = zip(*(wide.halves(graph, x) for x in pair))
        y = wide.whole(graph, *(_on_bits(graph, opcode, *part) for part in parts))
        return y.typed(dtype, known)
    y = _on_bits(graph, opcode, *(as_tensor(graph, x, dtype) for x in pair))
    return y.typed(dtype, known)


def _on_bits(graph: Graph, opcode: type[VectorOp], *pair: GraphArray) -> GraphArray:
    if supports(graph, opcode, DType.I32):
        return in_i32(graph, opcode, *pair)

    def retyped(x: GraphArray, before: int, after: int, stored: DType) -> GraphArray:
        rows = x.shape if before == 1 else x.shape[:-1]
        flat = laid_out(graph, x, (x.shaped(rows).size, before))
        layout = (flat.layout[0], after)
        value = graph.op(ViewTypeOp, [flat.value], layout, stored)
        return GraphArray.of(value, layout, (*rows, after) if before == 1 else rows)

    words = [retyped(held(graph, x, DType.I32), 1, 2, DType.I16) for x in pair]
    return retyped(mapped(graph, opcode, words, DType.I16), 2, 1, DType.I32)
