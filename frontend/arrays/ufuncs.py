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
from . import integers, narrow, wide
from .conversion import as_element, as_tensor, permit_rounding, promotion_type, result_type
from .graph import Graph
from .integers import Rule
from .narrow import Element, bounds_in, in_floats
from .sizes import Bounds, Dynamic
from .storage import rounded
from .tensor import BOOL, FLOAT32, INT64, GraphArray, Number, NumpyType, Operand, Refusal, is_float


@dataclass(frozen=True)
class _Ufunc:
    floats: Rule | None = None
    integers: Rule | None = None
    bools: Rule | None = None
    exact: bool = False
    """Whether a float result is never rounded, so that f32 can stand in for float64."""


def apply(
    graph: Graph, ufunc: np.ufunc, *operands: Operand, dtype: NumpyType | None = None
) -> GraphArray:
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
    if not any(isinstance(x, GraphArray) for x in elements):
        elements[0] = as_tensor(graph, operands[0], dtype)
    return elements


def _compare(graph: Graph, predicate: str, common: NumpyType, *operands: Operand) -> GraphArray:
    arrays = [x for x in operands if not isinstance(x, Number)]
    types = [INT64 if isinstance(x, Dynamic) else x.dtype for x in arrays]
    if not any(map(is_float, types)):
        # Integers compare by value, so they need no common type, which may be float64.
        a, b = (x if isinstance(x, Number) else as_tensor(graph, x) for x in operands)
        if narrow.orders_in_f32(a, b):
            return narrow.compare(graph, predicate, a, b)
        if not is_float(common):
            return integers.compare(graph, predicate, a, b)
    return narrow.compare(graph, predicate, *_elements(graph, operands, common))


def where(graph: Graph, condition: Operand, a: Operand, b: Operand) -> GraphArray:
    dtype = result_type(a, b)
    arms = [as_element(graph, x, dtype) for x in (a, b)]
    return _select(graph, dtype, as_tensor(graph, condition, BOOL), *arms)


def _select(graph: Graph, dtype: NumpyType, mask: GraphArray, a: Element, b: Element) -> GraphArray:
    if is_float(dtype) or not wide.is_wide(a, b):
        return narrow.select(graph, dtype, mask, a, b)
    return wide.select(graph, mask, a, b).typed(dtype, Bounds.around(*bounds_in(a), *bounds_in(b)))


def _floats(opcode: type[VectorOp]) -> Rule:
    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> GraphArray:
        return in_floats(graph, opcode, dtype, *operands)

    return rule


def _in_f32(formula: Callable[..., GraphArray]) -> Rule:
    """For a formula of several ops, which rounds once at its end as a ufunc does."""

    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> GraphArray:
        def f(opcode: type[VectorOp], *inputs: Element) -> GraphArray:
            return in_floats(graph, opcode, FLOAT32, *inputs)

        return rounded(graph, formula(graph, f, *operands), dtype)

    return rule


def _scaled(opcode: type[VectorOp] | None, factor: float) -> Rule:
    def formula(graph: Graph, f: Callable[..., GraphArray], x: GraphArray) -> GraphArray:
        return f(binary.MulOp, f(opcode, x) if opcode else x, factor)

    return _in_f32(formula)


def _sigmoid(graph: Graph, f: Callable[..., GraphArray], x: GraphArray) -> GraphArray:
    return f(unary.ReciprocalOp, f(binary.AddOp, f(unary.ExpOp, f(unary.NegOp, x)), 1.0))


def _log_add_exp(graph: Graph, f: Callable[..., GraphArray], a: Element, b: Element) -> GraphArray:
    top, bottom = f(binary.MaximumOp, a, b), f(binary.MinimumOp, a, b)
    # Equal infinities have no difference.
    same = narrow.compare(graph, "eq", top, bottom)
    gap = narrow.select(graph, FLOAT32, same, 0.0, f(binary.SubOp, bottom, top))
    return f(binary.AddOp, top, f(unary.Log1pOp, f(unary.ExpOp, gap)))


def _float_floor_divide(
    graph: Graph, f: Callable[..., GraphArray], a: Element, b: Element
) -> GraphArray:
    # Rounding `a / b` down would be one too high where the quotient rounds up to a whole number.
    multiple = f(unary.RoundOp, f(binary.DivOp, f(binary.SubOp, a, f(binary.ModOp, a, b)), b))
    differs = narrow.compare(graph, "ne", f(binary.ModOp, a, b), f(binary.RemOp, a, b))
    quotient = f(binary.SubOp, multiple, differs)
    by_zero = narrow.compare(graph, "eq", as_tensor(graph, b, FLOAT32), 0.0)
    return narrow.select(graph, FLOAT32, by_zero, f(binary.DivOp, a, b), quotient)


def _float_power(graph: Graph, dtype: NumpyType, a: Element, b: Element) -> GraphArray:
    """The shortcuts are those of NumPy."""
    if b == 2:
        return in_floats(graph, binary.MulOp, dtype, a, a)
    if b in (0.5, -1):
        return in_floats(graph, unary.SqrtOp if b == 0.5 else unary.ReciprocalOp, dtype, a)
    return in_floats(graph, binary.PowOp, dtype, a, b)


def _ignoring_nan(opcode: type[VectorOp]) -> Rule:
    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> GraphArray:
        a, b = (as_tensor(graph, x, dtype) for x in operands)
        both = narrow.select(graph, dtype, _isnan(graph, dtype, a), b, a)
        other = narrow.select(graph, dtype, _isnan(graph, dtype, b), a, b)
        return in_floats(graph, opcode, dtype, both, other)

    return rule


def _isnan(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    return narrow.compare(graph, "ne", x, x) if is_float(dtype) else _always(False, graph, dtype, x)


def _isinf(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    return narrow.compare(graph, "eq", in_floats(graph, unary.AbsOp, dtype, x), math.inf)


def _always(answer: bool, graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    return narrow.filled(graph, x.shape, DType.BOOL, answer)


def _same(graph: Graph, dtype: NumpyType, x: GraphArray) -> GraphArray:
    return x


def _logical(operation: Callable[..., GraphArray]) -> Rule:
    def rule(graph: Graph, dtype: NumpyType, *operands: Element) -> GraphArray:
        return operation(graph, *operands)

    return rule


def _differ(graph: Graph, a: Element, b: Element) -> GraphArray:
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
    "add": _Ufunc(_floats(binary.AddOp), integers.add, _or),
    "subtract": _Ufunc(_floats(binary.SubOp), integers.subtract),
    "multiply": _Ufunc(_floats(binary.MulOp), integers.multiply, _and),
    "floor_divide": _Ufunc(_in_f32(_float_floor_divide), integers.floor_divide),
    "remainder": _Ufunc(_floats(binary.RemOp), integers.remainder),
    "fmod": _Ufunc(_floats(binary.ModOp), exact=True),
    "power": _Ufunc(_float_power, integers.power),
    "square": _Ufunc(partial(_float_power, b=2), integers.square),
    "gcd": _Ufunc(integers=integers.gcd),
    "maximum": _Ufunc(_floats(binary.MaximumOp), integers.maximum, _or, exact=True),
    "minimum": _Ufunc(_floats(binary.MinimumOp), integers.minimum, _and, exact=True),
    "fmax": _Ufunc(_ignoring_nan(binary.MaximumOp), integers.maximum, _or, exact=True),
    "fmin": _Ufunc(_ignoring_nan(binary.MinimumOp), integers.minimum, _and, exact=True),
    "copysign": _Ufunc(_floats(binary.CopysignOp), exact=True),
    "negative": _Ufunc(_floats(unary.NegOp), integers.negative, exact=True),
    "positive": _Ufunc(_same, _same, exact=True),
    "conjugate": _Ufunc(_same, _same, exact=True),
    "absolute": _Ufunc(_floats(unary.AbsOp), integers.absolute, exact=True),
    "fabs": _Ufunc(_floats(unary.AbsOp), exact=True),
    "sign": _Ufunc(_floats(unary.SignOp), integers.sign, exact=True),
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
    "bitwise_and": _Ufunc(None, partial(integers.bitwise, binary.BitwiseAndOp), _and),
    "bitwise_or": _Ufunc(None, partial(integers.bitwise, binary.BitwiseOrOp), _or),
    "bitwise_xor": _Ufunc(None, partial(integers.bitwise, binary.BitwiseXorOp), _xor),
    "invert": _Ufunc(None, integers.invert, _not),
    "left_shift": _Ufunc(integers=partial(integers.shift, integers.multiply)),
    "right_shift": _Ufunc(integers=partial(integers.shift, integers.floor_divide)),
}
SUPPORTED = frozenset({*PREDICATES, *_UFUNCS})
