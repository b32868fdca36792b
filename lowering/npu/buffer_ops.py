"""`npu.buffer`: room for a tile in an on-chip memory."""

from __future__ import annotations

from typing import Self, cast

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import OpTraits, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    MemoryAllocEffect,
)

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.ops.base import PlainOp
from ...tile_dialect.ops.options import Kind, Option, check_names, read_options, to_attribute
from ...tile_dialect.types.shaped import Shaped, is_memref

_ADDRESS = Option("address", Kind.INTEGER)
_SLOT = Option("slot", Kind.INTEGER)
_SUB_BLOCK = Option("sub_block", Kind.INTEGER, default=0)


class BufferOp(PlainOp):
    """Room for a tile in an on-chip memory. It has an `address`, in bytes, once it is planned.

    Its contents last while control stays inside the block that defines it. `slot` marks one of
    several buffers that the iterations of a loop take in turn. Of a buffer in ub that the cores of
    a mixed leaf share, `sub_block` says which vector core has it.
    """

    name = "npu.buffer"
    traits = OpTraits(lambda: (MemoryAllocEffect(),))

    @classmethod
    def get(cls, shaped: Shaped, address: int | None = None) -> Self:
        op = cls.create(result_types=[shaped.memref()])
        if address is not None:
            op.set_address(address)
        return op

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    @property
    def address(self) -> int | None:
        attribute = self.attributes.get(_ADDRESS.name)
        return None if attribute is None else cast(IntegerAttr, attribute).value.data

    def set_address(self, address: int) -> None:
        self.attributes[_ADDRESS.name] = to_attribute(address)

    @property
    def is_slot(self) -> bool:
        return _SLOT.name in self.attributes

    def set_slot(self, slot: int) -> None:
        self.attributes[_SLOT.name] = to_attribute(slot)

    @property
    def sub_block(self) -> int:
        return read_options((_SUB_BLOCK,), self.attributes)[_SUB_BLOCK.name]

    def set_sub_block(self, sub_block: int) -> None:
        self.attributes[_SUB_BLOCK.name] = to_attribute(sub_block)

    def verify_(self) -> None:
        check_names((_ADDRESS, _SLOT, _SUB_BLOCK), self.attributes, ())
        read_options((_ADDRESS, _SLOT), self.attributes)
        if self.sub_block not in (0, 1):
            raise OpError(f"'sub_block' must be 0 or 1, not {self.sub_block}")
        if self.operands or self.regions or len(self.results) != 1 or not is_memref(self.result):
            raise OpError("takes nothing and gives one memref")
        shaped = Shaped.of(self.result)
        if not shaped.on_chip or min(shaped.shape, default=0) < 1:
            raise OpError("a buffer is on chip, with a static shape that is not empty")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(result_types=[parser.parse_type()], attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)
