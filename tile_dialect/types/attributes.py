"""The dialect's own attribute and types, and a quick test for xDSL's commonest."""

from __future__ import annotations

from typing import TypeGuard

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Attribute, Data, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ..hardware.units import Space


@irdl_attr_definition
class SpaceAttr(Data[Space]):
    """The memory that a tensor or memref lives in: `#tile.space<ub>`."""

    name = "tile.space"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Space:
        with parser.in_angle_brackets():
            start = parser.pos
            name = parser.parse_identifier()
            if name not in tuple(Space):
                parser.raise_error(f"unknown space '{name}'; one of {', '.join(Space)}", start)
            return Space(name)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class TokenType(ParametrizedAttribute, TypeAttribute):
    """Orders ops that share no data. It has no value."""

    name = "tile.token"


@irdl_attr_definition
class HiFloat8Type(ParametrizedAttribute, TypeAttribute):
    """hifloat8, an 8-bit float whose precision is greatest near 1."""

    name = "tile.hif8"


@irdl_attr_definition
class Float4E1M2Type(ParametrizedAttribute, TypeAttribute):
    """A 4-bit float: a sign, and quarters from 0 to 1.75."""

    name = "tile.f4e1m2"


def is_integer(attribute: Attribute | None) -> TypeGuard[IntegerAttr]:
    """As `isa(attribute, IntegerAttr)`, which is slow."""
    return type(attribute) is IntegerAttr
