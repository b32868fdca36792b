"""Scalar operators as `arith` ops, with Python's semantics. Constants are folded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.dialects import arith
from xdsl.dialects.builtin import AnyFloat, IndexType, f32, i1, i32, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ..diagnostics import OpError
from ..dtypes import DType
from ..ops.index_lists import INDEX
from ..types.scalars import convert_scalar, scalar_function
from ..types.shaped import is_shaped
from .cursor import FALSE, TRUE, Constant, Cursor, Datum, is_same

Term = Datum | float
"""A Python number has no type of its own, and takes that of the other operand."""

_Make = Callable[[SSAValue, SSAValue], Operation]


@dataclass(frozen=True)
class _Operator:
    on_integers: _Make | None
    on_floats: _Make | None = None
    neutral: int | None = None
    """The integer on the right that changes nothing."""
    commutes: bool = False
    is_idempotent: bool = False


_OPERATORS = {
    "+": _Operator(arith.AddiOp, arith.AddfOp, 0, commutes=True),
    "-": _Operator(arith.SubiOp, arith.SubfOp, 0),
    "*": _Operator(arith.MuliOp, arith.MulfOp, 1, commutes=True),
    "/": _Operator(None, arith.DivfOp),
    "//": _Operator(arith.FloorDivSIOp, None, 1),
    "ceil_div": _Operator(arith.CeilDivSIOp, None, 1),
    "<<": _Operator(arith.ShLIOp, None, 0),
    ">>": _Operator(arith.ShRSIOp, None, 0),
    "&": _Operator(arith.AndIOp, None, -1, commutes=True, is_idempotent=True),
    "|": _Operator(arith.OrIOp, None, 0, commutes=True, is_idempotent=True),
    "^": _Operator(arith.XOrIOp, None, 0, commutes=True),
    "min": _Operator(arith.MinSIOp, arith.MinimumfOp, is_idempotent=True),
    "max": _Operator(arith.MaxSIOp, arith.MaximumfOp, is_idempotent=True),
}
PREDICATES = ("eq", "ne", "lt", "le", "gt", "ge")
_INTEGER_CASTS = (arith.TruncIOp, arith.ExtSIOp)
_LOGICAL = ("&", "|", "^")


def is_float(type_: Attribute) -> bool:
    return isinstance(type_, AnyFloat)


def is_same_kind(a: Attribute, b: Attribute) -> bool:
    """Whether both are floats, both integers, or both flags."""
    return is_float(a) == is_float(b) and (a == i1) == (b == i1)


def typed(term: Term, type_: Attribute | None = None) -> Datum:
    """A number as a constant: of `type_` if that holds its kind, else i1, index or f32."""
    if isinstance(term, Datum):
        return term
    own = i1 if isinstance(term, bool) else INDEX if isinstance(term, int) else f32
    if type_ is None or is_shaped(type_) or (own == f32 and not is_float(type_)):
        type_ = own
    value = convert_scalar(term, type_)
    if value != term and not is_float(type_):
        raise OpError(f"{term} does not fit in {type_}")
    return Constant(value, type_)


def binary(cursor: Cursor, symbol: str, x: Term, y: Term) -> Datum:
    a, b = _alike(cursor, x, y, keeps_flags=symbol in _LOGICAL)
    if symbol == "%":
        return binary(cursor, "-", a, binary(cursor, "*", binary(cursor, "//", a, b), b))
    if symbol == "/" and not is_float(a.type):
        a, b = convert(cursor, a, f32), convert(cursor, b, f32)
    operator = _OPERATORS[symbol]
    make = operator.on_floats if is_float(a.type) else operator.on_integers
    if make is None:
        raise OpError(f"'{symbol}' takes integers, not {a.type}")
    if operator.commutes and isinstance(a, Constant):
        a, b = b, a
    if operator.is_idempotent and is_same(a, b):
        return a
    if not is_float(a.type):
        if symbol in ("-", "^") and is_same(a, b):
            return Constant(0, a.type)
        if isinstance(b, Constant):
            if operator.neutral is not None and b.value == convert_scalar(operator.neutral, b.type):
                return a
            if symbol in ("*", "&") and b.value == 0:
                return b
            if symbol in ("//", "ceil_div") and b.value == 0:
                raise OpError("integer division by zero")
    return _apply(cursor, make, (a, b))


def compare(cursor: Cursor, predicate: str, x: Term, y: Term) -> Datum:
    a, b = _alike(cursor, x, y, keeps_flags=False)
    if is_float(a.type):
        name = "une" if predicate == "ne" else f"o{predicate}"
        return _apply(cursor, partial(arith.CmpfOp, arg=name), (a, b))
    if is_same(a, b):
        return TRUE if predicate in ("eq", "le", "ge") else FALSE
    name = predicate if predicate in ("eq", "ne") else f"s{predicate}"
    return _apply(cursor, partial(arith.CmpiOp, arg=name), (a, b))


def negate(cursor: Cursor, a: Datum) -> Datum:
    return _apply(cursor, arith.NegfOp, (a,)) if is_float(a.type) else binary(cursor, "-", 0, a)


def truth(cursor: Cursor, term: Term) -> Datum:
    datum = typed(term)
    return datum if datum.type == i1 else compare(cursor, "ne", datum, 0)


def select(cursor: Cursor, condition: Term, x: Term, y: Term) -> Datum:
    flag, (a, b) = truth(cursor, condition), _alike(cursor, x, y, keeps_flags=True)
    if isinstance(flag, Constant) or is_same(a, b):
        return b if is_same(flag, FALSE) else a
    if is_same(a, TRUE):
        return binary(cursor, "|", flag, b)
    if is_same(b, FALSE) or b is flag:
        return binary(cursor, "&", flag, a)
    if is_same(a, FALSE):
        return binary(cursor, "&", binary(cursor, "^", flag, TRUE), b)
    return _apply(cursor, arith.SelectOp, (flag, a, b))


def convert(cursor: Cursor, datum: Datum, target: Attribute) -> Datum:
    """Floats go to integers toward zero, and a flag is 0 or 1."""
    source = datum.type
    if source == target:
        return datum
    if target == i1:
        return truth(cursor, datum)
    widens = _bits(source) < _bits(target)
    if source == i1:
        return convert(cursor, _cast(cursor, arith.ExtUIOp, datum, i32), target)
    if is_float(source) == is_float(target):
        if is_float(source) and _bits(source) == _bits(target):
            return convert(cursor, convert(cursor, datum, f32), target)
        kinds = (arith.TruncFOp, arith.ExtFOp) if is_float(source) else _INTEGER_CASTS
        make = arith.IndexCastOp if INDEX in (source, target) else kinds[widens]
    elif INDEX in (source, target):
        return convert(cursor, convert(cursor, datum, i64), target)
    else:
        make = arith.FPToSIOp if is_float(source) else arith.SIToFPOp
    return _cast(cursor, make, datum, target)


def _cast(cursor: Cursor, kind: type[Operation], datum: Datum, target: Attribute) -> Datum:
    def make(value: SSAValue) -> Operation:
        return kind.create(operands=[value], result_types=[target])

    return _apply(cursor, make, (datum,))


def _bits(type_: Attribute) -> int:
    dtype = DType.of(type_)
    return 1 if type_ == i1 else 64 if dtype is None else dtype.bits


def _alike(cursor: Cursor, x: Term, y: Term, keeps_flags: bool) -> tuple[Datum, Datum]:
    """Both in the wider of their types. A float is wider than an index, and that than the rest."""
    own = next((term.type for term in (x, y) if isinstance(term, Datum) and term.type != i1), None)
    a, b = typed(x, own), typed(y, own)
    ranks = [(is_float(t), isinstance(t, IndexType), _bits(t)) for t in (a.type, b.type)]
    wide = a.type if ranks[0] > ranks[1] else b.type
    if ranks[0] == ranks[1] and a.type != b.type:
        wide = f32
    if wide == i1 and not keeps_flags:
        wide = INDEX
    return convert(cursor, a, wide), convert(cursor, b, wide)


def _apply(cursor: Cursor, make: Callable[..., Operation], operands: Sequence[Datum]) -> Datum:
    values = [operand.value for operand in operands if isinstance(operand, Constant)]
    if len(values) < len(operands):
        return cursor.pure(make(*map(cursor.ssa, operands)))
    op = make(*Block(arg_types=[operand.type for operand in operands]).args)
    type_ = op.results[0].type
    return Constant(convert_scalar(scalar_function(op)(*values), type_), type_)
