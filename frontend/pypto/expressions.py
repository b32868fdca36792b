"""PyPTO's index expressions, which it writes in prefix order into flat lists."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.types.indices import Index, IndexMath
from .records import as_list, checked

_INTEGER, _NAME, _OPERATOR = range(3)
_UNARY = {0: "plus", 1: "negate", 2: "not"}
_BINARY = dict(
    enumerate(("+", "-", "*", "/", "%", "==", "!=", "<", "<=", ">", ">=", "min", "max"), start=3)
)
_CALL = 16
_COUNTED = {17: "min", 18: "max"}
_INLINE, _ARGUMENT = 1, 2


@dataclass(frozen=True)
class Argument:
    """One of the numbers that a call passes to its leaf, counted from 1."""

    number: int


@dataclass(frozen=True)
class Application:
    function: str
    operands: tuple[Expression, ...]


Variable: TypeAlias = str | Argument
Expression: TypeAlias = int | Variable | Application
Expressions: TypeAlias = tuple[Expression, ...]


class Reader:
    """Takes the items of a positional list in turn."""

    def __init__(self, items: Sequence[object]) -> None:
        self._items = iter(items)

    def _next(self) -> object:
        if (item := next(self._items, None)) is None:
            raise OpError("a list of attributes ends too early")
        return item

    def integer(self) -> int:
        """Negative numbers are written as unsigned 64-bit ones."""
        value = checked(self._next(), int, "this attribute")
        return (value + 2**63) % 2**64 - 2**63

    def counted(self, read: Callable[[], Expression]) -> Expressions:
        return tuple(read() for _ in range(self.integer()))

    def expression(self) -> Expression:
        return parse_expression(self._next())

    def immediate(self) -> Expression:
        tag = self.integer()
        if tag not in (_INLINE, _ARGUMENT):
            raise OpError(f"an immediate with tag {tag} is not supported")
        return self.expression() if tag == _INLINE else Argument(self.integer())

    def term(self) -> Expression:
        """Reads the items themselves as one expression."""
        tag = self.integer()
        if tag == _INTEGER:
            return self.integer()
        if tag == _NAME:
            return checked(self._next(), str, "a name")
        if tag != _OPERATOR:
            raise OpError(f"an expression with tag {tag} is not supported")
        code = self.integer()
        if code in _UNARY:
            return Application(_UNARY[code], (self.term(),))
        if code in _BINARY:
            return Application(_BINARY[code], (self.term(), self.term()))
        if code in _COUNTED:
            return Application(_COUNTED[code], self.counted(self.term))
        if code == _CALL:
            return _call(self.counted(self.term))
        raise OpError(f"the operator {code} is not supported")


def parse_expression(items: object) -> Expression:
    return Reader(as_list(items, "an expression")).term()


def _call(parts: Expressions) -> Expression:
    # A call's numbers come in a group for each operand: one to skip, then `rank` each of offsets,
    # tile sizes, tensor sizes and valid sizes.
    match parts:
        case ("RUNTIME_COA_GET_PARAM_OFFSET", int(), int(base), int(axis)):
            return Argument(base + 1 + axis)
        case ("RUNTIME_COA_GET_PARAM_VALID_SHAPE", int(rank), int(base), int(axis)):
            return Argument(base + 1 + 3 * rank + axis)
        case (str(name), *operands):
            return Application(name, tuple(operands))
        case _:
            raise OpError("a call in an expression has no name")


def evaluate(
    expression: Expression, math: IndexMath, look_up: Callable[[Variable], Index]
) -> Index:
    if isinstance(expression, int):
        return expression
    if not isinstance(expression, Application):
        return look_up(expression)
    operands = [evaluate(operand, math, look_up) for operand in expression.operands]
    folds: Mapping[str, Callable[[Index, Index], Index]] = {
        "+": math.add,
        "-": math.sub,
        "*": math.mul,
        "/": math.div,
        "min": math.min,
        "max": math.max,
    }
    match expression.function, operands:
        case name, [_, *_] if name in folds:
            return reduce(folds[name], operands)
        case "plus", [a]:
            return a
        case "negate", [a]:
            return math.sub(0, a)
        case "%", [a, b]:
            return math.sub(a, math.mul(math.div(a, b), b))
        case "RUNTIME_GetViewValidShapeDim", [valid, offset, size]:
            return math.min(math.max(math.sub(valid, offset), 0), size)
        case _:
            raise OpError(f"'{expression.function}' is not supported in an expression")
