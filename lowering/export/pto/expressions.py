"""C++ types, literals and expressions for scalars."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from xdsl.dialects import arith
from xdsl.dialects.builtin import Float64Type, IndexType, i1
from xdsl.ir import Attribute, Operation

from ....tile_dialect.dtypes import DType
from ....tile_dialect.types.scalars import convert_scalar
from ....tile_dialect.types.shaped import ceil_div
from ..refusals import UnsupportedError

Term = int | str
"""A constant, or an expression that needs no brackets in a sum."""

ELEMENT_TYPES = {
    DType.BOOL: "uint8_t",
    DType.I8: "int8_t",
    DType.I16: "int16_t",
    DType.I32: "int32_t",
    DType.I64: "int64_t",
    DType.U8: "uint8_t",
    DType.U16: "uint16_t",
    DType.U32: "uint32_t",
    DType.U64: "uint64_t",
    DType.F16: "half",
    DType.BF16: "bfloat16_t",
    DType.F32: "float",
    DType.F8E4M3: "float8_e4m3_t",
    DType.F8E5M2: "float8_e5m2_t",
}

_SIGNED: dict[type[Operation], str] = {
    arith.AddiOp: "{0} + {1}",
    arith.SubiOp: "{0} - {1}",
    arith.MuliOp: "{0} * {1}",
    arith.MinSIOp: "{0} < {1} ? {0} : {1}",
    arith.MaxSIOp: "{0} > {1} ? {0} : {1}",
    arith.DivSIOp: "{0} / {1}",
    arith.RemSIOp: "{0} % {1}",
    arith.FloorDivSIOp: "{0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0))",
    arith.CeilDivSIOp: "{0} / {1} + ({0} % {1} != 0 && ({0} < 0) == ({1} < 0))",
    arith.AndIOp: "{0} & {1}",
    arith.OrIOp: "{0} | {1}",
    arith.XOrIOp: "{0} ^ {1}",
    arith.ShLIOp: "int64_t({0}) << {1}",
    arith.ShRSIOp: "int64_t({0}) >> {1}",
}
_UNSIGNED: dict[type[Operation], str] = {
    arith.MinUIOp: _SIGNED[arith.MinSIOp],
    arith.MaxUIOp: _SIGNED[arith.MaxSIOp],
    arith.DivUIOp: _SIGNED[arith.DivSIOp],
    arith.RemUIOp: _SIGNED[arith.RemSIOp],
    arith.CeilDivUIOp: "{0} / {1} + ({0} % {1} != 0)",
    arith.ShRUIOp: "uint64_t({0}) >> {1}",
    arith.ExtUIOp: "{0}",
}
_FLOAT: dict[type[Operation], str] = {
    arith.AddfOp: "{0} + {1}",
    arith.SubfOp: "{0} - {1}",
    arith.MulfOp: "{0} * {1}",
    arith.DivfOp: "{0} / {1}",
    arith.NegfOp: "-({0})",
    arith.MaximumfOp: "{0} > {1} || {0} != {0} ? {0} : {1}",
    arith.MinimumfOp: "{0} < {1} || {0} != {0} ? {0} : {1}",
}
_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ORDERED = "{0} == {0} && {1} == {1}"


def element_type(dtype: DType) -> str:
    if dtype not in ELEMENT_TYPES:
        raise UnsupportedError(f"it has no {dtype}")
    return ELEMENT_TYPES[dtype]


def scalar_type(type_: Attribute) -> str:
    if type_ == i1:
        return "bool"
    if isinstance(type_, IndexType | Float64Type):
        return "int64_t" if isinstance(type_, IndexType) else "double"
    if (dtype := DType.of(type_)) is None:
        raise UnsupportedError(f"it has no scalar of type {type_}")
    return element_type(dtype)


def literal(value: float, type_: Attribute) -> str:
    """A constant with the value that `value` has in this type."""
    name, value = scalar_type(type_), convert_scalar(value, type_)
    if isinstance(value, int):
        text = "INT64_MIN" if value == -(2**63) else str(value)
        return text if isinstance(type_, IndexType) else f"{name}({text})"
    if math.isfinite(value):
        text = repr(value) if name == "double" else _float_literal(value)
    else:
        text = '__builtin_nanf("")' if math.isnan(value) else "-" * (value < 0) + "__builtin_inff()"
    return text if name in ("float", "double") else f"{name}({text})"


def _float_literal(value: float) -> str:
    """The fewest digits that give this f32 back."""
    shortened = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return f"{next(x for x in shortened if convert_scalar(x, DType.F32.mlir) == value)!r}f"


def expression(op: Operation, operands: Sequence[str]) -> str:
    """What one of `SCALAR_OPS` computes, before it is converted to the type of its result."""
    kind, source = type(op), op.operands[0].type

    def unsigned(operand: str) -> str:
        name = scalar_type(source)
        return f"u{name}({operand})" if name.startswith("int") else operand

    def widened(operand: str) -> str:
        return operand if scalar_type(source) in ("float", "double") else f"float({operand})"

    def filled(form: str, convert: Callable[[str], str] = str) -> str:
        return form.format(*map(convert, operands))

    if kind in _SIGNED:
        narrow = not isinstance(source, IndexType)
        # Narrow integers wrap, and C++ promises that only of a conversion.
        text = filled(_SIGNED[kind], "int64_t({})".format if narrow else str)
        return f"({text}) & 1" if source == i1 else text
    if kind in _UNSIGNED:
        return filled(_UNSIGNED[kind], unsigned)
    if kind in _FLOAT:
        return filled(_FLOAT[kind], widened)
    match op:
        case arith.CmpiOp():
            predicate = arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]
            form = f"{{0}} {_RELATIONS[predicate[-2:]]} {{1}}"
            return filled(form, unsigned if predicate[0] == "u" else str)
        case arith.CmpfOp():
            predicate = arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data]
            return filled(_float_comparison(predicate), widened)
        case arith.SelectOp():
            return filled("{0} ? {1} : {2}")
        case _ if source == i1:
            return filled("{0} ? -1 : 0")  # conversions read their operand as signed
        case _:
            return filled("int64_t({0}) & 1" if op.results[0].type == i1 else "{0}")


def _float_comparison(predicate: str) -> str:
    if predicate[1:] not in _RELATIONS:
        return {"ord": _ORDERED, "uno": f"!({_ORDERED})"}.get(predicate, predicate)
    relation = f"{{0}} {_RELATIONS[predicate[1:]]} {{1}}"
    return f"{_ORDERED} && {relation}" if predicate[0] == "o" else f"!({_ORDERED}) || {relation}"


def total(*terms: Term) -> Term:
    constant = sum(term for term in terms if isinstance(term, int))
    variables = [term for term in terms if isinstance(term, str)]
    if not variables:
        return constant
    return " + ".join([str(constant), *variables] if constant else variables)


def product(a: Term, b: Term) -> Term:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    if a == 0 or b == 0:
        return 0
    return b if a == 1 else a if b == 1 else f"{_factor(a)} * {_factor(b)}"


def quotient_up(a: Term, unit: int) -> Term:
    return ceil_div(a, unit) if isinstance(a, int) else f"({a} + {unit - 1}) / {unit}"


def _factor(term: Term) -> str:
    return f"({term})" if any(sign in str(term) for sign in (" + ", " - ", " / ")) else str(term)
