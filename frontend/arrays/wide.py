"""int64 arithmetic, which the chip lacks, done exactly on the two i32 halves of each number."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops.binary import AddOp, DivOp, FloorDivOp, MulOp, RemOp, SubOp
from ...tile_dialect.ops.unary import SignOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import ViewTypeOp
from . import narrow
from .graph import Graph
from .layout import broadcast_shapes, broadcast_to, joined, laid_out, window
from .narrow import Element, in_i32
from .sizes import I32_BOUNDS, Bounds
from .storage import held
from .tensor import INT32, INT64, GraphArray

DIGIT = 1 << 16


class Halves(NamedTuple):
    low: GraphArray
    high: GraphArray


def is_wide(*operands: Element) -> bool:
    return not all(narrow.bounds_in(x).within(I32_BOUNDS) for x in operands)


def halves(graph: Graph, x: Element) -> Halves:
    if not isinstance(x, GraphArray):
        parts = ((int(x) >> shift) + 2**31 for shift in (0, 32))
        return Halves(*(narrow.filled(graph, (), DType.I32, n % 2**32 - 2**31) for n in parts))
    if not x.is_wide:
        low = held(graph, x, DType.I32).typed(INT32, x.bounds)
        return Halves(low, narrow.select(graph, INT32, narrow.compare(graph, "lt", low, 0), -1, 0))
    column = laid_out(graph, held(graph, x, DType.I64), (x.size, 1))
    pairs = GraphArray.of(graph.op(ViewTypeOp, [column.value], (x.size, 2), DType.I32), (x.size, 2))
    return Halves(*(window(graph, pairs, 1, n, 1).shaped(x.shape) for n in (0, 1)))


def whole(graph: Graph, low: GraphArray, high: GraphArray) -> GraphArray:
    shape = broadcast_shapes(low.shape, high.shape)
    columns = [broadcast_to(graph, held(graph, x, DType.I32), shape) for x in (low, high)]
    layout = (columns[0].size, 1)
    pairs = joined(graph, [x.shaped(layout) for x in columns], 1)
    value = graph.op(ViewTypeOp, [laid_out(graph, pairs).value], layout, DType.I64)
    return GraphArray.of(value, layout, shape)


def unsigned_order(graph: Graph, x: GraphArray) -> GraphArray:
    """An i32 that orders as `x` does when it is read as unsigned. It is its own inverse."""
    return in_i32(graph, AddOp, x, I32_BOUNDS.low)


def _below(graph: Graph, a: GraphArray, b: GraphArray, predicate: str = "lt") -> GraphArray:
    return narrow.compare(graph, predicate, unsigned_order(graph, a), unsigned_order(graph, b))


def add(graph: Graph, a: Element, b: Element) -> GraphArray:
    x, y = halves(graph, a), halves(graph, b)
    low = in_i32(graph, AddOp, x.low, y.low)
    high = in_i32(graph, AddOp, x.high, y.high)
    return whole(graph, low, in_i32(graph, AddOp, high, _below(graph, low, x.low)))


def subtract(graph: Graph, a: Element, b: Element) -> GraphArray:
    x, y = halves(graph, a), halves(graph, b)
    high = in_i32(graph, SubOp, in_i32(graph, SubOp, x.high, y.high), _below(graph, x.low, y.low))
    return whole(graph, in_i32(graph, SubOp, x.low, y.low), high)


def _lower_digit(graph: Graph, word: GraphArray) -> GraphArray:
    return in_i32(graph, RemOp, word, DIGIT)


def _upper_digit(graph: Graph, word: GraphArray) -> GraphArray:
    return _lower_digit(graph, in_i32(graph, FloorDivOp, word, DIGIT))


def multiply(graph: Graph, a: Element, b: Element) -> GraphArray:
    x, y = halves(graph, a), halves(graph, b)
    plus, times = partial(in_i32, graph, AddOp), partial(in_i32, graph, MulOp)
    lower, upper = partial(_lower_digit, graph), partial(_upper_digit, graph)
    # Long multiplication in digits of 16 bits finds what the low halves carry into the high one.
    first = plus(times(upper(x.low), lower(y.low)), upper(times(lower(x.low), lower(y.low))))
    second = plus(times(lower(x.low), upper(y.low)), lower(first))
    carry = plus(times(upper(x.low), upper(y.low)), plus(upper(first), upper(second)))
    high = plus(carry, plus(times(x.low, y.high), times(x.high, y.low)))
    return whole(graph, times(x.low, y.low), high)


def divide(graph: Graph, a: Element, b: Element, *, remainder: bool) -> GraphArray:
    """The quotient, rounded down, or what is left by it."""
    if isinstance(b, GraphArray) or not 0 < b <= DIGIT // 2:
        return _divide_by_estimates(graph, a, b)[remainder]
    return _divide_by_digit(graph, a, b, remainder=remainder)


def _divide_by_estimates(graph: Graph, a: Element, b: Element) -> tuple[GraphArray, GraphArray]:
    """Takes off multiples of `b` that f32 estimates. They fall short, so nothing overflows."""

    def in_f32(opcode: type[VectorOp], *operands: Element) -> GraphArray:
        return narrow.computed(graph, opcode, DType.F32, *operands)

    def sign(x: GraphArray) -> GraphArray:
        return held(graph, in_f32(SignOp, x), DType.I32).typed(INT32, Bounds(-1, 1))

    rest, divisor = (
        x if isinstance(x, GraphArray) else whole(graph, *halves(graph, x)) for x in (a, b)
    )
    quotient: Element = 0
    # Each round settles 19 bits of the quotient, so that at most 1 is missing after four.
    for _ in range(4):
        estimate = in_f32(MulOp, in_f32(DivOp, rest, divisor), 1 - 2**-20)
        part = held(graph, estimate, DType.I64).typed(INT64)
        quotient = add(graph, quotient, part)
        rest = subtract(graph, rest, multiply(graph, part, divisor))
    # Being a division, this also reports a divisor of zero.
    step = in_i32(graph, FloorDivOp, sign(rest), sign(divisor))
    beyond = subtract(graph, rest, multiply(graph, step, divisor))
    fits = narrow.compare(graph, "ge", in_i32(graph, MulOp, sign(beyond), sign(rest)), 0)
    quotient, rest = (
        add(graph, quotient, in_i32(graph, MulOp, step, fits)),
        select(graph, fits, beyond, rest),
    )
    rounded_up = narrow.compare(graph, "lt", in_i32(graph, MulOp, sign(rest), sign(divisor)), 0)
    return subtract(graph, quotient, rounded_up), add(
        graph, rest, select(graph, rounded_up, divisor, 0)
    )


def _divide_by_digit(graph: Graph, a: Element, b: Element, *, remainder: bool) -> GraphArray:
    """Long division, by a number so small that a remainder and one more digit fit i32."""

    def appended(word: GraphArray, digit: GraphArray) -> GraphArray:
        return in_i32(graph, AddOp, in_i32(graph, MulOp, word, DIGIT), digit)

    low, high = halves(graph, a)
    first = appended(in_i32(graph, RemOp, high, b), _upper_digit(graph, low))
    second = appended(in_i32(graph, RemOp, first, b), _lower_digit(graph, low))
    if remainder:
        return in_i32(graph, RemOp, second, b)
    top, upper, lower = (in_i32(graph, FloorDivOp, part, b) for part in (high, first, second))
    return whole(graph, appended(upper, lower), top)


def compare(graph: Graph, predicate: str, a: Element, b: Element) -> GraphArray:
    x, y = halves(graph, a), halves(graph, b)
    by_low, by_high = _below(graph, x.low, y.low, predicate), (x.high, y.high)
    tied = narrow.compare(graph, "eq", *by_high)
    return narrow.select(
        graph, tied.dtype, tied, by_low, narrow.compare(graph, predicate, *by_high)
    )


def select(graph: Graph, mask: GraphArray, a: Element, b: Element) -> GraphArray:
    pairs = zip(halves(graph, a), halves(graph, b))
    return whole(graph, *(narrow.select(graph, INT32, mask, *pair) for pair in pairs))
