"""The attributes that an opcode accepts, and their values in Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    StringAttr,
    UnitAttr,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute
from xdsl.irdl import irdl_to_attr_constraint
from xdsl.utils.hints import isa

from ..diagnostics import OpError, suggestion
from ..types.attributes import is_integer
from ..xdsl_compat.attribute_cache import cached_on_attribute

OptionValue = bool | int | float | str | tuple[int, ...]

_INTEGER_ARRAY = irdl_to_attr_constraint(DenseArrayBase[IntegerType])
"""Built once, since `isa` would build it anew for every instruction that is read."""


class Kind(Enum):
    FLAG = "true or false"
    INTEGER = "an integer"
    NUMBER = "a number"
    TEXT = "a string"
    INTEGERS = "a list of integers"


@dataclass(frozen=True)
class Option:
    name: str
    kind: Kind
    default: OptionValue | None = None
    required: bool = False
    choices: tuple[str, ...] = ()

    @staticmethod
    def flag(name: str) -> Option:
        return Option(name, Kind.FLAG, default=False)

    @staticmethod
    def choice(name: str, *choices: str) -> Option:
        """One of some strings. The first is the default."""
        return Option(name, Kind.TEXT, default=choices[0], choices=choices)

    def read(self, attribute: Attribute) -> OptionValue:
        value = self._value_of(attribute)
        if value is None:
            raise OpError(f"'{self.name}' must be {self.kind.value}, not {attribute}")
        if self.choices and value not in self.choices:
            listed = ", ".join(f'"{choice}"' for choice in self.choices)
            raise OpError(f"'{self.name}' must be one of {listed}, not {attribute}")
        return value

    def _value_of(self, attribute: Attribute) -> OptionValue | None:
        match self.kind:
            case Kind.FLAG if isinstance(attribute, UnitAttr):
                return True
            case Kind.FLAG if is_integer(attribute) and attribute.type == i1:
                return bool(attribute.value.data)
            case Kind.INTEGER | Kind.NUMBER if is_integer(attribute):
                return abs(attribute.value.data) if attribute.type == i1 else attribute.value.data
            case Kind.NUMBER if isa(attribute, FloatAttr):
                return attribute.value.data
            case Kind.TEXT if isinstance(attribute, StringAttr):
                return attribute.data
            case Kind.INTEGERS:
                return _integers(attribute)
            case _:
                return None


@cached_on_attribute
def _integers(attribute: Attribute) -> tuple[int, ...] | None:
    if _INTEGER_ARRAY.verifies(attribute):
        return attribute.get_values()
    if isa(attribute, ArrayAttr[IntegerAttr]):
        return tuple(entry.value.data for entry in attribute.data)
    return None


class NumberedChoice(Option):
    """A choice that may also be given by its number, from 0. Its value is always the string."""

    def read(self, attribute: Attribute) -> OptionValue:
        if is_integer(attribute) and 0 <= attribute.value.data < len(self.choices):
            return self.choices[attribute.value.data]
        return super().read(attribute)


SCALAR = Option("scalar", Kind.NUMBER)
"""Ops with this option take a run-time scalar operand in its place."""

SUBGRAPH = Option("subgraph", Kind.INTEGER)
LABEL = Option("label", Kind.TEXT)
MERGE_ORDERS = tuple(
    Option(name, Kind.INTEGERS) for name in ("l1_reuse", "cube_merge", "vec_merge")
)
ANNOTATIONS = {option.name: option for option in (SUBGRAPH, LABEL, *MERGE_ORDERS)}
"""What any op may carry. These say how to schedule it, not what it computes."""


def read_options(options: Sequence[Option], attributes: Mapping[str, Attribute]) -> dict[str, Any]:
    """The value of each option, with defaults filled in."""
    values: dict[str, Any] = {}
    for option in options:
        attribute = attributes.get(option.name)
        if attribute is None and option.required:
            raise OpError(f"the attribute '{option.name}' is missing")
        values[option.name] = option.default if attribute is None else option.read(attribute)
    return values


def check_names(
    options: Sequence[Option], attributes: Mapping[str, Attribute], internal: Sequence[str]
) -> None:
    """Checks annotations, and refuses unknown attributes. Names with a dot are anyone's to use."""
    for name, attribute in attributes.items():
        if name in ANNOTATIONS:
            value = ANNOTATIONS[name].read(attribute)
            if isinstance(value, tuple) and len(value) != 2:
                raise OpError(f"'{name}' must be an (order, count) pair")
        elif not ("." in name or name in internal or any(name == o.name for o in options)):
            known = [*(option.name for option in options), *ANNOTATIONS]
            raise OpError(f"unknown attribute '{name}'{suggestion(name, known)}")


def to_attribute(value: OptionValue | Attribute) -> Attribute:
    match value:
        case float():
            return FloatAttr(value, f64)
        case int() | str() | tuple():
            return _shared_attribute(value)
        case _:
            return value


@lru_cache(maxsize=4096, typed=True)
def _shared_attribute(value: int | str | tuple[int, ...]) -> Attribute:
    match value:
        case bool():
            return BoolAttr.from_bool(value)
        case int():
            return IntegerAttr(value, i64)
        case str():
            return StringAttr(value)
        case tuple():
            return DenseArrayBase.from_list(i64, value)
