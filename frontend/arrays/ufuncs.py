"""NumPy's ufuncs, by name. NumPy itself says which type each computes in."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops import binary, unary
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import ViewTypeOp
from . import narrow, wide
from .conversion import as_element, as_tensor, permit_rounding, promotion_type, result_type
from .graph import Graph
from .layout import laid_out
from .narrow import Element, bounds_in, in_floats, in_i32
from .sizes import I32_BOUNDS, I64_BOUNDS, Bounds, Dynamic
from .storage import held, mapped, rounded, supports
from .tensor import (
    BOOL,
    FLOAT32,
    INT64,
    Number,
    NumpyType,
    Operand,
    Refusal,
    Tensor,
    is_float,
    range_of,
)

Rule = Callable[..., Tensor]
"""Takes the graph, the type of the operation, and `Element`s of that type."""


@dataclass(frozen=True)
class _Ufunc:
    floats: Rule | None = None
    integers: Rule | None = None
    bools: Rule | None = None
    exact: bool = False
    """Whether a float result is never rounded, so that f32 can stand in for float64."""


def apply(
    graph: Graph, ufunc: np.ufunc, *operands: Operand, dtype: NumpyType | None = None
) -> Tensor:
    """`ufunc(*operands, dtype=dtype)`"""
    name = ufunc.__name__
    if name not in SUPPORTED:
        raise Refusal("this function is not supported")
    given: Any = (*map(promotion_type, operands), None)
    forced: Any = {} if dtype is None else {"signature": (*[None] * len(operands), dtype)}
    try:
        common, *_, result = ufunc.resolve_dtypes(given, **forced)
    except TypeError as error:
        raise Refusal(str(error)) from None
    if name in PREDICATES:
        return _compare(graph, PREDICATES[name], common, *operands)
    common = BOOL if name.startswith("logical_") else common
    entry = _UFUNCS[name]
    rule = entry.floats if is_float(common) else entry.integers
    rule = (entry.bools or rule) if common == BOOL else rule
    if rule is None:
        raise Refusal(f"it is not supported on {common.name}")
    if not entry.exact:
        permit_rounding(graph, common)
    y = rule(graph, common, *_elements(graph, operands, common))
    return y if y.dtype == result else y.typed(result, y.known)


def _elements(graph: Graph, operands: Sequence[Operand], dtype: NumpyType) -> list[Element]:
    elements = [as_element(graph, x, dtype) for x in operands]
    if not any(isinstance(x, Tensor) for x in elements):
        elements[0] = as_tensor(graph, operands[0], dtype)
    return elements


def _compare(graph: Graph, predicate: str, common: NumpyType, *operands: Operand) -> Tensor:
    arrays = [x for x in operands if not isinstance(x, Number)]
    types = [INT64 if isinstance(x, Dynamic) else x.dtype for x in arrays]
    if not any(map(is_float, types)):
        # Integers compare by value, so they need no common type, which may be float64.
        a, b = (x if isinstance(x, Number) else as_tensor(graph, x) for x in operands)
        if narrow.orders_in_f32(a, b):
            return narrow.compare(graph, predicate, a, b)
        if not is_float(common):
            return _order(graph, predicate, a, b)
    return narrow.compare(graph, predicate, *_elements(graph, operands, common))


def _order(graph: Graph, predicate: str, a: Element, b: Element) -> Tensor:
    if not all(isinstance(x, Tensor) or bounds_in(x).within(I64_BOUNDS) for x in (a, b)):
        raise Refusal("the number does not fit int64")
    on_halves = wide.is_wide(a, b) and not narrow.orders_in_f32(a, b)
    return (wide.compare if on_halves else narrow.compare)(graph, predicate, a, b)


def where(graph: Graph, condition: Operand, a: Operand, b: Operand) -> Tensor:
    dtype = result_type(a, b)
    arms = [as_element(graph, x, dtype) for x in (a, b)]
    return _select(graph, dtype, as_tensor(graph, condition, BOOL), *arms)


def _select(graph: Graph, dtype: NumpyType, mask: Tensor, a: Element, b: Element) -> Tensor:
    if is_float(dtype) or not wide.is_wide(a, b):
        return narrow.select(graph, dtype, mask, a, b)
    return wide.select(graph, mask, a, b).typed(dtype, Bounds.around(*bounds_in(a), *bounds_in(b)))


def _floats(opcode: type[VectorOp]) -> Rule:
    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> Tensor:
        return in_floats(graph, opcode, dtype, *operands)

    return rule


def _in_f32(formula: Callable[..., Tensor]) -> Rule:
    """For a formula of several ops, which rounds once at its end as a ufunc does."""

    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> Tensor:
        def f(opcode: type[VectorOp], *inputs: Element) -> Tensor:
            return in_floats(graph, opcode, FLOAT32, *inputs)

        return rounded(graph, formula(graph, f, *operands), dtype)

    return rule


def _scaled(opcode: type[VectorOp] | None, factor: float) -> Rule:
    def formula(graph: Graph, f: Callable[..., Tensor], x: Tensor) -> Tensor:
        return f(binary.MulOp, f(opcode, x) if opcode else x, factor)

    return _in_f32(formula)


def _sigmoid(graph: Graph, f: Callable[..., Tensor], x: Tensor) -> Tensor:
    return f(unary.ReciprocalOp, f(binary.AddOp, f(unary.ExpOp, f(unary.NegOp, x)), 1.0))


def _log_add_exp(graph: Graph, f: Callable[..., Tensor], a: Element, b: Element) -> Tensor:
    top, bottom = f(binary.MaximumOp, a, b), f(binary.MinimumOp, a, b)
    # Equal infinities have no difference.
    same = narrow.compare(graph, "eq", top, bottom)
    gap = narrow.select(graph, FLOAT32, same, 0.0, f(binary.SubOp, bottom, top))
    return f(binary.AddOp, top, f(unary.Log1pOp, f(unary.ExpOp, gap)))


def _float_floor_divide(graph: Graph, f: Callable[..., Tensor], a: Element, b: Element) -> Tensor:
    # Rounding `a / b` down would be one too high where the quotient rounds up to a whole number.
    multiple = f(unary.RoundOp, f(binary.DivOp, f(binary.SubOp, a, f(binary.ModOp, a, b)), b))
    differs = narrow.compare(graph, "ne", f(binary.ModOp, a, b), f(binary.RemOp, a, b))
    quotient = f(binary.SubOp, multiple, differs)
    by_zero = narrow.compare(graph, "eq", as_tensor(graph, b, FLOAT32), 0.0)
    return narrow.select(graph, FLOAT32, by_zero, f(binary.DivOp, a, b), quotient)


def _float_power(graph: Graph, dtype: NumpyType, a: Element, b: Element) -> Tensor:
    """The shortcuts are those of NumPy."""
    if b == 2:
        return in_floats(graph, binary.MulOp, dtype, a, a)
    if b in (0.5, -1):
        return in_floats(graph, unary.SqrtOp if b == 0.5 else unary.ReciprocalOp, dtype, a)
    return in_floats(graph, binary.PowOp, dtype, a, b)


def _ignoring_nan(opcode: type[VectorOp]) -> Rule:
    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> Tensor:
        a, b = (as_tensor(graph, x, dtype) for x in operands)
        both = narrow.select(graph, dtype, _isnan(graph, dtype, a), b, a)
        other = narrow.select(graph, dtype, _isnan(graph, dtype, b), a, b)
        return in_floats(graph, opcode, dtype, both, other)

    return rule


def _isnan(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    return narrow.compare(graph, "ne", x, x) if is_float(dtype) else _always(False, graph, dtype, x)


def _isinf(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    return narrow.compare(graph, "eq", in_floats(graph, unary.AbsOp, dtype, x), math.inf)


def _always(answer: bool, graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    return narrow.filled(graph, x.shape, DType.BOOL, answer)


def _same(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    return x


def _integers(
    opcode: type[VectorOp],
    bounds: Callable[[Bounds, Bounds], Bounds],
    on_halves: Rule | None = None,
) -> Rule:
    """In i32 where the bounds of the values allow it, or the type wraps no later than i32 does."""

    def rule(graph: Graph, dtype: NumpyType, a: Element, b: Element) -> Tensor:
        exact = bounds(bounds_in(a), bounds_in(b))
        if range_of(dtype).within(I32_BOUNDS) or not wide.is_wide(a, b, *exact):
            return narrow.wrapped(graph, in_i32(graph, opcode, a, b), dtype, exact)
        if on_halves is None or not (dtype == INT64 or exact.within(range_of(dtype))):
            raise _too_wide(dtype)
        return on_halves(graph, a, b).typed(dtype, exact)

    return rule


def _too_wide(dtype: NumpyType) -> Refusal:
    return Refusal(
        f"the chip cannot do this in {dtype.name}, and the values may not fit int32",
        "if they do fit, say so with .astype(np.int32)",
    )


def _wide_extreme(predicate: str, graph: Graph, a: Element, b: Element) -> Tensor:
    return wide.select(graph, _order(graph, predicate, a, b), a, b)


def _of_gcd(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(0, max(a.magnitude, b.magnitude))


_add = _integers(binary.AddOp, Bounds.plus, wide.add)
_subtract = _integers(binary.SubOp, Bounds.minus, wide.subtract)
_multiply = _integers(binary.MulOp, Bounds.times, wide.multiply)
_maximum = _integers(binary.MaximumOp, Bounds.greatest, partial(_wide_extreme, "gt"))
_minimum = _integers(binary.MinimumOp, Bounds.least, partial(_wide_extreme, "lt"))
_floor_divide = _integers(binary.FloorDivOp, Bounds.over)


def _negative(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    return _subtract(graph, dtype, 0, x)


def _absolute(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    if x.bounds.low >= 0:
        return x
    y = _maximum(graph, dtype, x, _negative(graph, dtype, x))
    return y.typed(dtype, Bounds(0, x.bounds.magnitude))


def _sign(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    y = narrow.computed(graph, unary.SignOp, DType.F32, x)
    return y.typed(dtype, Bounds(-(x.bounds.low < 0), 1))


def _square(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    return (_floats(binary.MulOp) if is_float(dtype) else _multiply)(graph, dtype, x, x)


def _integer_power(graph: Graph, dtype: NumpyType, a: Element, b: Element) -> Tensor:
    if isinstance(b, Tensor):
        base = bounds_in(a).magnitude
        largest = max(base, 1) ** min(max(b.bounds.high, 0), 64)
        return _integers(binary.PowOp, lambda _, __: Bounds(-largest, largest))(graph, dtype, a, b)
    if b < 0:
        raise Refusal("integers to negative integer powers are not allowed")
    assert isinstance(a, Tensor)
    y = a if b else narrow.filled(graph, a.shape, DType.I32, 1).typed(dtype, Bounds(1, 1))
    for bit in f"{b:b}"[1:]:
        y = _square(graph, dtype, y)
        y = _multiply(graph, dtype, y, a) if bit == "1" else y
    return y


def _invert(graph: Graph, dtype: NumpyType, x: Tensor) -> Tensor:
    return _subtract(graph, dtype, range_of(dtype).high if dtype.kind == "u" else -1, x)


def _shift(scale: Rule, graph: Graph, dtype: NumpyType, a: Element, b: Element) -> Tensor:
    """By multiplying or dividing, since 2201 has no shifts of i32."""
    if not bounds_in(b).within(Bounds(0, 30)):
        raise Refusal("the count must be known to lie in 0 to 30", "np.clip or % can show that")
    if not isinstance(b, Tensor):
        return scale(graph, dtype, a, 1 << int(b))
    factor = in_i32(graph, binary.PowOp, 2, b)
    return scale(graph, dtype, a, factor.typed(INT64, Bounds(*(1 << n for n in b.bounds))))


def _bitwise(opcode: type[VectorOp], graph: Graph, dtype: NumpyType, *pair: Element) -> Tensor:
    known = Bounds.bitwise(*map(bounds_in, pair))
    if wide.is_wide(*pair):
        parts = zip(*(wide.halves(graph, x) for x in pair))
        y = wide.whole(graph, *(_on_bits(graph, opcode, *part) for part in parts))
        return y.typed(dtype, known)
    y = _on_bits(graph, opcode, *(as_tensor(graph, x, dtype) for x in pair))
    return y.typed(dtype, known)


def _on_bits(graph: Graph, opcode: type[VectorOp], *pair: Tensor) -> Tensor:
    if supports(graph, opcode, DType.I32):
        return in_i32(graph, opcode, *pair)

    def retyped(x: Tensor, before: int, after: int, stored: DType) -> Tensor:
        rows = x.shape if before == 1 else x.shape[:-1]
        flat = laid_out(graph, x, (x.shaped(rows).size, before))
        layout = (flat.layout[0], after)
        value = graph.op(ViewTypeOp, [flat.value], layout, stored)
        return Tensor.of(value, layout, (*rows, after) if before == 1 else rows)

    words = [retyped(held(graph, x, DType.I32), 1, 2, DType.I16) for x in pair]
    return retyped(mapped(graph, opcode, words, DType.I16), 2, 1, DType.I32)


def _logical(operation: Callable[..., Tensor]) -> Rule:
    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> Tensor:
        return operation(graph, *operands)

    return rule


def _differ(graph: Graph, a: Element, b: Element) -> Tensor:
    return narrow.compare(graph, "ne", a, b)


_and, _or, _xor, _not = map(
    _logical, (narrow.conjunction, narrow.disjunction, _differ, narrow.negation)
)

PREDICATES = {
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_FLOAT_OPCODES: dict[str, type[VectorOp]] = {
    "divide": binary.DivOp,
    "arctan2": binary.Atan2Op,
    "hypot": binary.HypotOp,
    "exp": unary.ExpOp,
    "exp2": unary.Exp2Op,
    "expm1": unary.Expm1Op,
    "log": unary.LnOp,
    "log1p": unary.Log1pOp,
    "sqrt": unary.SqrtOp,
    "reciprocal": unary.ReciprocalOp,
    "sin": unary.SinOp,
    "cos": unary.CosOp,
    "tan": unary.TanOp,
    "sinh": unary.SinhOp,
    "cosh": unary.CoshOp,
    "tanh": unary.TanhOp,
    "arcsin": unary.AsinOp,
    "arccos": unary.AcosOp,
    "arctan": unary.AtanOp,
    "arcsinh": unary.AsinhOp,
    "arccosh": unary.AcoshOp,
    "arctanh": unary.AtanhOp,
    "erf": unary.ErfOp,
    "erfc": unary.ErfcOp,
}
_UFUNCS: dict[str, _Ufunc] = {
    **{name: _Ufunc(_floats(opcode)) for name, opcode in _FLOAT_OPCODES.items()},
    "add": _Ufunc(_floats(binary.AddOp), _add, _or),
    "subtract": _Ufunc(_floats(binary.SubOp), _subtract),
    "multiply": _Ufunc(_floats(binary.MulOp), _multiply, _and),
    "floor_divide": _Ufunc(_in_f32(_float_floor_divide), _floor_divide),
    "remainder": _Ufunc(_floats(binary.RemOp), _integers(binary.RemOp, Bounds.modulo)),
    "fmod": _Ufunc(_floats(binary.ModOp), exact=True),
    "power": _Ufunc(_float_power, _integer_power),
    "square": _Ufunc(_square, _square),
    "gcd": _Ufunc(integers=_integers(binary.GcdOp, _of_gcd)),
    "maximum": _Ufunc(_floats(binary.MaximumOp), _maximum, _or, exact=True),
    "minimum": _Ufunc(_floats(binary.MinimumOp), _minimum, _and, exact=True),
    "fmax": _Ufunc(_ignoring_nan(binary.MaximumOp), _maximum, _or, exact=True),
    "fmin": _Ufunc(_ignoring_nan(binary.MinimumOp), _minimum, _and, exact=True),
    "copysign": _Ufunc(_floats(binary.CopysignOp), exact=True),
    "negative": _Ufunc(_floats(unary.NegOp), _negative, exact=True),
    "positive": _Ufunc(_same, _same, exact=True),
    "conjugate": _Ufunc(_same, _same, exact=True),
    "absolute": _Ufunc(_floats(unary.AbsOp), _absolute, exact=True),
    "fabs": _Ufunc(_floats(unary.AbsOp), exact=True),
    "sign": _Ufunc(_floats(unary.SignOp), _sign, exact=True),
    "floor": _Ufunc(_floats(unary.FloorOp), _same, exact=True),
    "ceil": _Ufunc(_floats(unary.CeilOp), _same, exact=True),
    "trunc": _Ufunc(_floats(unary.TruncOp), _same, exact=True),
    "rint": _Ufunc(_floats(unary.RoundOp), exact=True),
    "signbit": _Ufunc(_floats(unary.SignbitOp), exact=True),
    "isfinite": _Ufunc(_floats(unary.IsfiniteOp), partial(_always, True), exact=True),
    "isinf": _Ufunc(_isinf, partial(_always, False), exact=True),
    "isnan": _Ufunc(_isnan, _isnan, exact=True),
    "log2": _Ufunc(_scaled(unary.LnOp, 1 / math.log(2))),
    "log10": _Ufunc(_scaled(unary.LnOp, 1 / math.log(10))),
    **dict.fromkeys(("deg2rad", "radians"), _Ufunc(_scaled(None, math.pi / 180))),
    **dict.fromkeys(("rad2deg", "degrees"), _Ufunc(_scaled(None, 180 / math.pi))),
    "logaddexp": _Ufunc(_in_f32(_log_add_exp)),
    "expit": _Ufunc(_in_f32(_sigmoid)),
    "logical_and": _Ufunc(bools=_and),
    "logical_or": _Ufunc(bools=_or),
    "logical_xor": _Ufunc(bools=_xor),
    "logical_not": _Ufunc(bools=_not),
    "bitwise_and": _Ufunc(None, partial(_bitwise, binary.BitwiseAndOp), _and),
    "bitwise_or": _Ufunc(None, partial(_bitwise, binary.BitwiseOrOp), _or),
    "bitwise_xor": _Ufunc(None, partial(_bitwise, binary.BitwiseXorOp), _xor),
    "invert": _Ufunc(None, _invert, _not),
    "left_shift": _Ufunc(integers=partial(_shift, _multiply)),
    "right_shift": _Ufunc(integers=partial(_shift, _floor_divide)),
}
SUPPORTED = frozenset({*PREDICATES, *_UFUNCS})
