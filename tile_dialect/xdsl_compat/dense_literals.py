"""Keeps the bits of a dense constant of floats, where xDSL's text would lose them."""

from __future__ import annotations

from xdsl.dialects.builtin import (
    AnyFloat,
    ArrayAttr,
    ComplexType,
    DenseIntOrFPElementsAttr,
    IndexType,
    IntegerType,
    TensorType,
)
from xdsl.ir import Attribute
from xdsl.parser import AttrParser
from xdsl.utils.hints import isa


class HexElement(AttrParser._TensorLiteralElement):  # pyright: ignore[reportPrivateUsage]
    """Of a float, hex gives the bits. xDSL prints an infinity so, and reads it as a number."""

    def to_type(
        self, parser: AttrParser, type: AnyFloat | IntegerType | IndexType | ComplexType
    ) -> float | tuple[float, float] | tuple[int, int]:
        if not isinstance(type, AnyFloat):
            return super().to_type(parser, type)
        if self.is_negative or (bits := self.to_int(parser)).bit_length() > type.bitwidth:
            parser.raise_error(f"these are not the bits of an {type}", self.span)
        return next(type.iter_unpack(bits.to_bytes(type.compile_time_size, "little")))


def with_signs_of_zeros(constants: Attribute) -> Attribute:
    """xDSL prints zeros of both signs as one zero, so such an entry is given as bits instead."""
    return ArrayAttr(map(_printable, constants.data)) if isa(constants, ArrayAttr) else constants


def _printable(entry: Attribute) -> Attribute:
    if not isa(entry, DenseIntOrFPElementsAttr[AnyFloat]):
        return entry
    data, size = entry.data.data, entry.get_element_type().compile_time_size
    if data == data[:size] * len(entry) or not entry.is_splat():
        return entry
    bits = TensorType(IntegerType(8 * size), entry.get_shape())
    return DenseIntOrFPElementsAttr(bits, entry.data)
