"""Memref types as MLIR itself can carry them, for the generic form.

A tool that lacks our dialect takes none of its attributes as a memory space, and none of its types
as the element of a memref. So these say the same with builtin ones:

    memref<8x64xf32, #tile.space<ub>>    memref<8x64xf32, "ub">
    memref<8x64x!tile.hif8>              memref<8x64xi8, {element = !tile.hif8, space = "gm"}>
"""

from __future__ import annotations

from xdsl.dialects.builtin import DictionaryAttr, MemRefType, NoneAttr, StringAttr, i8
from xdsl.ir import Attribute
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from ..hardware.units import Space
from ..types.attributes import Float4E1M2Type, HiFloat8Type, SpaceAttr

_OWN_ELEMENTS = (HiFloat8Type, Float4E1M2Type)


def to_portable(type_: MemRefType) -> MemRefType:
    element, marker = type_.element_type, type_.memory_space
    if not isinstance(marker, SpaceAttr | NoneAttr):
        return type_
    space = StringAttr(marker.data.value if isinstance(marker, SpaceAttr) else Space.GM.value)
    if isinstance(element, _OWN_ELEMENTS):
        both = DictionaryAttr({"element": element, "space": space})
        return MemRefType(i8, type_.shape, type_.layout, both)
    is_plain = isinstance(marker, NoneAttr)
    return type_ if is_plain else MemRefType(element, type_.shape, type_.layout, space)


def from_portable(type_: MemRefType) -> MemRefType:
    element, name = type_.element_type, type_.memory_space
    if isinstance(name, DictionaryAttr) and isinstance(name.data.get("element"), _OWN_ELEMENTS):
        element, name = name.data["element"], name.data.get("space")
    if not isinstance(name, StringAttr) or name.data not in tuple(Space):
        return type_
    marker = NoneAttr() if name.data == Space.GM else SpaceAttr(Space(name.data))
    return MemRefType(element, type_.shape, type_.layout, marker)


class PortablePrinter(Printer):
    """Its generic form is valid MLIR."""

    def print_attribute(self, attribute: Attribute) -> None:
        if self.print_generic_format and isa(attribute, MemRefType):
            attribute = to_portable(attribute)
        super().print_attribute(attribute)
