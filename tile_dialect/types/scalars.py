"""The semantics of the `arith` ops that programs may use, on Python numbers.

The interpreter, the simulator and constant folding all read it from here. An `i1` is 0 or 1, any
other integer is signed, and an `index` does not wrap.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr, IndexType, IntegerAttr, IntegerType
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from ..diagnostics import OpError
from ..dtypes import DType
from ..host.lazy import np

IntegerOp = arith.SignlessIntegerBinaryOperation
ScalarFunction = Callable[..., Any]


def _nonzero(divisor: int) -> int:
    if divisor == 0:
        raise OpError("integer division by zero")
    return divisor


def _divide_toward_zero(a: int, b: int) -> int:
    quotient = abs(a) // abs(_nonzero(b))
    return quotient if (a < 0) == (b < 0) else -quotient


def _shift_count(count: int) -> int:
    if not 0 <= count < 64:
        raise OpError(f"cannot shift by {count} bits")
    return count


INTEGER_FUNCTIONS: dict[type[Operation], Callable[[int, int], int]] = {
    arith.AddiOp: operator.add,
    arith.SubiOp: operator.sub,
    arith.MuliOp: operator.mul,
    arith.MinSIOp: min,
    arith.MaxSIOp: max,
    arith.DivSIOp: _divide_toward_zero,
    arith.RemSIOp: lambda a, b: a - b * _divide_toward_zero(a, b),
    arith.FloorDivSIOp: lambda a, b: a // _nonzero(b),
    arith.CeilDivSIOp: lambda a, b: -(-a // _nonzero(b)),
    arith.AndIOp: int.__and__,
    arith.OrIOp: int.__or__,
    arith.XOrIOp: int.__xor__,
    arith.ShLIOp: lambda a, b: a << _shift_count(b),
    arith.ShRSIOp: lambda a, b: a >> _shift_count(b),
}

_UNSIGNED_FUNCTIONS: dict[type[Operation], Callable[[int, int], int]] = {
    arith.MinUIOp: min,
    arith.MaxUIOp: max,
    arith.DivUIOp: INTEGER_FUNCTIONS[arith.FloorDivSIOp],
    arith.RemUIOp: INTEGER_FUNCTIONS[arith.RemSIOp],
    arith.CeilDivUIOp: INTEGER_FUNCTIONS[arith.CeilDivSIOp],
    arith.ShRUIOp: INTEGER_FUNCTIONS[arith.ShRSIOp],
}

_FLOAT_UFUNCS: dict[type[Operation], str] = {
    arith.AddfOp: "add",
    arith.SubfOp: "subtract",
    arith.MulfOp: "multiply",
    arith.DivfOp: "divide",
    arith.NegfOp: "negative",
    arith.MaximumfOp: "maximum",
    arith.MinimumfOp: "minimum",
}

_CONVERSIONS = (
    arith.IndexCastOp,
    arith.ExtSIOp,
    arith.TruncIOp,
    arith.SIToFPOp,
    arith.FPToSIOp,
    arith.ExtFOp,
    arith.TruncFOp,
)

SCALAR_OPS: tuple[type[Operation], ...] = (
    arith.ConstantOp,
    arith.CmpiOp,
    arith.CmpfOp,
    arith.SelectOp,
    arith.ExtUIOp,
    *INTEGER_FUNCTIONS,
    *_UNSIGNED_FUNCTIONS,
    *_FLOAT_UFUNCS,
    *_CONVERSIONS,
)

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def scalar_function(op: Operation) -> ScalarFunction:
    """The function from the operands of one of `SCALAR_OPS` to its result."""
    kind = type(op)
    result = op.results[0].type
    if kind in INTEGER_FUNCTIONS:
        return _converted(INTEGER_FUNCTIONS[kind], result)
    if kind in _UNSIGNED_FUNCTIONS:
        return _converted(_on_unsigned(_UNSIGNED_FUNCTIONS[kind], result), result)
    if kind in _FLOAT_UFUNCS:
        return _converted(_quiet(_FLOAT_UFUNCS[kind]), result)
    match op:
        case arith.ConstantOp():
            if not isa(op.value, IntegerAttr | FloatAttr):
                raise OpError("only scalar constants are supported; fill with tile.vec_dup")
            value = convert_scalar(op.value.value.data, result)
            return lambda: value
        case arith.CmpiOp():
            predicate = arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]
            compare = _COMPARISONS[predicate[-2:]]
            return _on_unsigned(compare, op.lhs.type) if predicate[0] == "u" else compare
        case arith.CmpfOp():
            return _float_comparison(arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data])
        case arith.SelectOp():
            return _select
        case arith.ExtUIOp():
            return _on_unsigned(int, op.input.type)
        case _:
            return _conversion(op.operands[0].type, result)


def convert_scalar(value: float, type_: Attribute) -> float:
    """`value` rounded or wrapped to a scalar type."""
    if isa(type_, IndexType | IntegerType):
        if value != value or abs(value) == float("inf"):
            raise OpError(f"{value} has no integer value")
        if isinstance(type_, IndexType):
            return int(value)
        bits = _bits(type_)
        half = 0 if bits == 1 else 1 << (bits - 1)
        return (int(value) + half) % (1 << bits) - half
    dtype = DType.of(type_)
    return float(value if dtype is None else dtype.scalar(value))


def _bits(type_: Attribute) -> int:
    return type_.width.data if isa(type_, IntegerType) else 64


def _converted(function: ScalarFunction, type_: Attribute) -> ScalarFunction:
    if isinstance(type_, IndexType):
        return function
    if isa(type_, IntegerType):
        modulus = 1 << (bits := _bits(type_))
        half = 0 if bits == 1 else modulus // 2

        def wrapped(a: int, b: int) -> int:
            return (function(a, b) + half) % modulus - half

        return wrapped

    def converted(*values: float) -> float:
        return convert_scalar(function(*values), type_)

    return converted


def _conversion(source: Attribute, target: Attribute) -> ScalarFunction:
    # These conversions all read their operand as signed, and a set i1 is then -1.
    sign = -1 if _bits(source) == 1 else 1

    def convert(value: float) -> float:
        return convert_scalar(sign * value, target)

    return convert


def _on_unsigned(function: ScalarFunction, type_: Attribute) -> ScalarFunction:
    modulus = 1 << _bits(type_)

    def on_unsigned(*values: int) -> int:
        return function(*(value % modulus for value in values))

    return on_unsigned


def _quiet(ufunc: str) -> ScalarFunction:
    def quiet(*values: float) -> float:
        with np.errstate(all="ignore"):
            return float(getattr(np, ufunc)(*values))

    return quiet


def _float_comparison(predicate: str) -> ScalarFunction:
    def compare(a: float, b: float) -> bool:
        if a != a or b != b:
            return predicate[0] == "u" or predicate == "true"
        if predicate[1:] in _COMPARISONS:
            return _COMPARISONS[predicate[1:]](a, b)
        return predicate in ("ord", "true")

    return compare


def _select(condition: int, a: float, b: float) -> float:
    return a if condition else b
