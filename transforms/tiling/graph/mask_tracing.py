"""Traces the mask of a `where` or a `triul` back to ranges and run-time integers.

The ops that make a mask need not be in the kernel that applies it. `Tracer` records them as plain
data, and `condition_of` reads that as a condition on the kernel's iterators. Only arithmetic that
can neither round nor wrap is followed; what is left counts as unknown.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from math import ceil, floor, isfinite
from typing import Any, NamedTuple

from xdsl.dialects import arith
from xdsl.ir import OpResult, SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops import binary, binary_scalar, broadcast, unary
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.compare_select import CmpOp, CmpScalarOp, WhereOp, WhereSsOp
from ....tile_dialect.ops.generate import RangeOp, TriulOp, VecDupOp
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.ops.kernel import KernelOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.types.indexing_maps import Indexing
from ....tile_dialect.types.indices import IndexMath
from ....tile_dialect.types.shaped import Shape, Shaped, is_tensor
from ..indexing.conditions import (
    ALWAYS,
    LARGEST_DATUM,
    NEVER,
    UNKNOWN,
    Box,
    Datum,
    Doubt,
    Expr,
    Linear,
    MinMax,
    Variable,
    both,
    data_of,
    either,
    holds,
    linears,
    negated,
    plus,
    times,
    variables,
)
from ..indexing.maps import Iterator, NotAffine, Region, Span, Straddles, composed, coordinates
from .nodes import Node

_MOST_OPS = 96
"""In one mask, with an op counted once for each use."""
_MOST_ARMS = 16
_FLAGS: Mapping[float, Expr] = {0: NEVER, 1: ALWAYS}
_EXACT = {
    DType.I16: 2**15 - 1,
    DType.I32: 2**31 - 1,
    DType.I64: 2**31 - 1,
    DType.BF16: 2**8,
    DType.F16: 2**11,
    DType.F32: 2**24,
}
"""Each type has all the integers up to this magnitude."""

_NAMES: Mapping[type[Opcode], str] = {
    opcode: name
    for name, opcodes in {
        "range": (RangeOp,),
        "same": (CastOp, VecDupOp),
        "add": (binary.AddOp, binary_scalar.AddScalarOp, broadcast.AddBrcOp),
        "sub": (binary.SubOp, binary_scalar.SubScalarOp, broadcast.SubBrcOp),
        "mul": (binary.MulOp, binary_scalar.MulScalarOp, broadcast.MulBrcOp),
        "max": (binary.MaximumOp, binary_scalar.MaximumScalarOp, broadcast.MaxBrcOp),
        "min": (binary.MinimumOp, binary_scalar.MinimumScalarOp, broadcast.MinBrcOp),
        "neg": (unary.NegOp,),
        "abs": (unary.AbsOp,),
        "compare": (CmpOp, CmpScalarOp),
        "and": (binary.LogicalAndOp, binary.BitwiseAndOp),
        "or": (binary.BitwiseOrOp,),
        "not": (unary.LogicalNotOp,),
        "select": (WhereSsOp,),
    }.items()
    for opcode in opcodes
}


class Definition(NamedTuple):
    """A value, with the ops that make it as far back as they are followed."""

    shape: Shape = ()
    dtype: DType = DType.I64
    datum: int | None = None
    """Its number among the run-time integers, if it can be one."""
    name: str = ""
    """Of its op among the `_NAMES`, or "move" or "triul". Empty if it is not followed."""
    indexing: Indexing = Indexing(())
    options: tuple[tuple[str, Any], ...] = ()
    inputs: tuple[Definition, ...] = ()
    """With a run-time scalar last."""

    @property
    def has_indices(self) -> bool:
        return self.name in ("range", "triul") or any(x.has_indices for x in self.inputs)


class Tracer:
    def __init__(self) -> None:
        self.data: dict[SSAValue, int] = {}
        self._budget = 0

    def mask_of(self, node: Node) -> Definition | None:
        """None unless the op applies a mask that depends on indices."""
        self._budget = _MOST_OPS
        if isinstance(node.op, TriulOp):
            return self._applied(node, "triul", Definition(node.sig.results[0].shape), skipped=1)
        mask = self._defined(node.inputs[0]) if isinstance(node.op, WhereOp) else Definition()
        return mask if mask.has_indices else None

    def _defined(self, value: SSAValue) -> Definition:
        self._budget -= 1
        if isinstance(value, OpResult) and isinstance(value.op, KernelOp):
            value = value.op.yielded[value.index]
        if not is_tensor(value):
            is_integer = value.type == INDEX or DType.of(value.type) in (DType.I32, DType.I64)
            if isinstance(value.owner, arith.SIToFPOp) and DType.of(value.type) is DType.F32:
                return self._defined(value.owner.input)
            return Definition(datum=self._number(value) if is_integer else None)
        (shape, dtype, _), op = Shaped.of(value), value.owner
        leaf = Definition(shape, dtype)
        if min(shape, default=1) < 1:
            return leaf
        if dtype in _EXACT and not dtype.is_float:
            leaf = leaf._replace(datum=self._number(value))
        if self._budget < 0 or not isinstance(op, Opcode):
            return leaf
        node = Node.of(op)
        moves = node.only_moves and node.sig.inputs[0].dtype is dtype
        name = "move" if moves else _NAMES.get(type(op))
        if name is None or node.indexing is None or node.is_dynamic:
            return leaf
        return self._applied(node, name, leaf)

    def _number(self, value: SSAValue) -> int:
        return self.data.setdefault(value, len(self.data))

    def _applied(self, node: Node, name: str, leaf: Definition, skipped: int = 0) -> Definition:
        assert node.indexing is not None
        inputs = tuple(map(self._defined, node.op.inputs[skipped:]))
        options = () if name == "move" else tuple(node.sig.options.items())
        return leaf._replace(name=name, indexing=node.indexing, options=options, inputs=inputs)


def condition_of(mask: Definition, region: Region) -> Expr:
    """Where a region of the mask is true, or a `triul` keeps its operand."""
    if any(span.iterator.parent for span in region.moving):
        return UNKNOWN
    try:
        return _condition(mask, region)
    except (NotAffine, Straddles):
        return UNKNOWN


def _operands(x: Definition, region: Region) -> list[tuple[Definition, Region]]:
    regions = [composed(region, x.shape, indexing) for indexing in x.indexing.maps]
    return list(zip(x.inputs, [*regions, Region(())]))


def _condition(x: Definition, region: Region) -> Expr:
    return _flag(x, region) or UNKNOWN


def _flag(x: Definition, region: Region) -> Expr | None:
    """Where it is 1, if it is known to be 0 elsewhere."""
    options, unknown = dict(x.options), UNKNOWN if x.dtype is DType.BOOL else None
    if x.name == "triul":
        return _triangle(x, region)
    if x.name == "compare" and unknown:
        return _comparison(x, region)
    parts = [_flag(*operand) for operand in _operands(x, region)]
    constants = (options.get(name) for name in ("scalar", "true_value", "false_value"))
    parts += (_FLAGS.get(value) for value in constants if value is not None)
    if x.name == "and" and (unknown or any(parts)):  # two numbers may share any bits
        parts = [part or UNKNOWN for part in parts]
    flags = [part for part in parts if part is not None]
    match x.name if len(flags) == len(parts) else "", flags:
        case "move" | "same", [a]:
            return a
        case "not", [a]:
            return negated(a)
        case "and" | "min" | "mul", _:
            return both(*flags)
        case "or" | "max", _:
            return either(*flags)
        case "select", [mask, a, b]:
            return either(both(mask, a), both(negated(mask), b))
        case _:
            return unknown


def _triangle(x: Definition, region: Region) -> Expr:
    options, (starts, terms) = dict(x.options), coordinates(region, x.shape)
    diagonal = _number(x.inputs[0], Region(())) if x.inputs else Linear(options["diagonal"])
    row, column = (_position(starts[axis], terms[axis]) for axis in (-2, -1))
    gap = diagonal and _exact(plus(plus(row, diagonal), times(column, -1)), DType.I64)
    if gap is None:
        return UNKNOWN
    return _guarded(times(gap, -1) if options["upper"] else gap, gap)


def _comparison(x: Definition, region: Region) -> Expr:
    options, dtype = dict(x.options), x.inputs[0].dtype
    numbers = [_exact(_number(*own), dtype) for own in _operands(x, region)]
    limit = float(dtype.scalar(options["scalar"])) if len(numbers) == 1 else 0.0
    a, b = (*numbers, Linear(0))[:2]
    if len(numbers) == 1 and (flag := _flag(*_operands(x, region)[0])):
        false, true = (_FLAGS[getattr(operator, options["predicate"])(n, limit)] for n in (0, 1))
        return either(both(flag, true), both(negated(flag), false))
    if a is None or b is None or not isfinite(limit) or abs(limit) > _EXACT[DType.I64]:
        return UNKNOWN
    gap = plus(a, times(b, -1))
    at_least = holds(plus(gap, Linear(-ceil(limit))))
    at_most = holds(plus(times(gap, -1), Linear(floor(limit))))
    positive = {"ge": at_least, "le": at_most, "eq": both(at_least, at_most)}
    opposite = {"lt": "ge", "gt": "le", "ne": "eq"}.get(predicate := options["predicate"])
    return _guarded(negated(positive[opposite]) if opposite else positive[predicate], gap)


def _guarded(condition: Expr, gap: Expr) -> Expr:
    """No part of a comparison can be trusted if any datum in it is beyond its limit."""
    return plus(condition, Linear(0, tuple((Doubt(datum), 1) for datum in data_of(gap))))


def _position(start: int, spans: Iterable[Span]) -> Linear:
    return Linear(start, tuple((iterator, stride) for iterator, stride in spans))


def _number(x: Definition, region: Region) -> Expr | None:
    """None unless its elements are known to be these integers."""
    if (derived := _derived(x, region)) is not None or x.datum is None:
        return derived
    datum = Datum(x.datum, coordinates(region, x.shape))
    return Linear(0, ((datum, 1), (Doubt(datum), 1)))


def _derived(x: Definition, region: Region) -> Expr | None:
    if not x.name:
        return None
    options, found = dict(x.options), [_number(*own) for own in _operands(x, region)]
    if options.get("scalar") is not None:
        found.append(_constant(options["scalar"], x.dtype))
    if x.name == "range":
        found = [_constant(options[name], x.dtype) for name in ("start", "step")] + (
            found or [Linear(options["tile_offset"])]
        )
    numbers = [number for number in found if number is not None]
    if len(numbers) < len(found):
        return None
    if x.name == "range":
        start, step, offset = numbers
        assert isinstance(step, Linear)
        position = plus(offset, _position(region.start, region.moving))
        return _exact(plus(start, times(position, step.constant)), x.dtype)
    result = _operation(x.name, numbers[::-1] if options.get("reverse") else numbers)
    return result if x.name == "move" else _exact(result, x.dtype)


def _operation(name: str, numbers: list[Expr]) -> Expr | None:
    match name, numbers:
        case "move" | "same", [a]:
            return a
        case "neg", [a]:
            return times(a, -1)
        case "abs", [a]:
            return MinMax(is_max=True, arms=(a, times(a, -1)))
        case "add" | "sub", [a, b]:
            return plus(a, b if name == "add" else times(b, -1))
        case "max" | "min", [a, b]:
            return MinMax(name == "max", (a, b))
        case "mul", [a, Linear(factor, ())] | [Linear(factor, ()), a]:
            return times(a, factor)
        case _:
            return None


def _constant(scalar: float, dtype: DType) -> Expr | None:
    value = float(dtype.scalar(scalar))
    return Linear(int(value)) if value.is_integer() else None


def _exact(number: Expr | None, dtype: DType) -> Expr | None:
    """The number, if the type holds each of its arms wherever the iterators stand."""
    if number is None:
        return None
    ranges: dict[Variable, tuple[int, int]] = {}
    for x in variables(number):
        if isinstance(x, Datum):
            ranges[x] = -LARGEST_DATUM, LARGEST_DATUM
        else:
            ranges[x] = 0, x.extent - 1 if isinstance(x, Iterator) else 0
    box, arms = Box[SSAValue](IndexMath(), ranges), list(linears(number))
    lows = (box.least(times(arm, sign)) for arm in arms for sign in (1, -1))
    fits = all(isinstance(low, int) and -low <= _EXACT.get(dtype, -1) for low in lows)
    return number if fits and len(arms) <= _MOST_ARMS else None
