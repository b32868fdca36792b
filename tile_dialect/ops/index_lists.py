"""Bracketed lists of constants and `index` values: how ops store, parse and print them.

An op keeps its lists in one attribute, with a marker wherever an operand supplies the entry.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import cast

from xdsl.dialects.builtin import (
    I64,
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.hints import isa

from ..diagnostics import OpError
from ..types.indices import Index, Indices
from ..xdsl_compat.attribute_cache import cached_on_attribute

STATIC_INDICES = "static_indices"
INDEX = IndexType()
_FROM_OPERAND = -(2**63)


def pack(lists: Iterable[Sequence[Index]]) -> tuple[Attribute, list[SSAValue]]:
    """The attribute for these lists, and the operands that go with it."""
    static: list[tuple[int, ...]] = []
    operands: list[SSAValue] = []
    for indices in lists:
        static.append(tuple([x if isinstance(x, int) else _FROM_OPERAND for x in indices]))
        operands += [x for x in indices if not isinstance(x, int)]
    return _attribute(tuple(static)), operands


@lru_cache(maxsize=4096)
def _attribute(static: tuple[tuple[int, ...], ...]) -> Attribute:
    return ArrayAttr(map(_array, static))


@lru_cache(maxsize=4096)
def _array(entries: tuple[int, ...]) -> Attribute:
    if any(not _FROM_OPERAND <= entry < 2**63 for entry in entries):
        raise OpError("an offset or size does not fit in 64 bits")
    return DenseArrayBase.from_list(i64, entries)


@cached_on_attribute
def _entries(stored: Attribute) -> tuple[tuple[tuple[int, ...], ...], list[tuple[int, int]]]:
    """The lists with their markers, and the list and the place of each marker."""
    packed = [array.data.data for array in cast("ArrayAttr[DenseArrayBase[I64]]", stored).data]
    # `get_values` is much slower.
    lists = tuple(struct.unpack(f"<{len(data) // 8}q", data) for data in packed)
    markers = [
        (number, place)
        for number, entries in enumerate(lists)
        for place, entry in enumerate(entries)
        if entry == _FROM_OPERAND
    ]
    return lists, markers


def unpack(op: Operation, operands: Sequence[SSAValue]) -> tuple[list[Indices], int]:
    """The lists of `op`, drawing on the end of `operands`, and how many operands precede those."""
    stored = op.attributes.get(STATIC_INDICES)
    if stored is None:
        return [], len(operands)
    static, markers = _entries(stored)
    first = len(operands) - len(markers)
    if first < 0:
        raise OpError(f"{STATIC_INDICES} asks for more operands than there are")
    lists: list[Indices] = list(static)
    for (number, place), operand in zip(markers, operands[first:]):
        entries = lists[number]
        lists[number] = (*entries[:place], operand, *entries[place + 1 :])
    return lists, first


def verify(op: Operation, operands: Sequence[SSAValue]) -> None:
    """Checks what the generic form can get wrong, so that `unpack` is safe afterwards."""
    stored = op.attributes.get(STATIC_INDICES)
    if stored is None:
        return
    if not isa(stored, ArrayAttr) or not all(
        isinstance(array, DenseArrayBase) and array.parameters[0] == i64 for array in stored.data
    ):
        raise OpError(f"{STATIC_INDICES} must be a list of i64 arrays")
    _, first = unpack(op, operands)
    if any(not isinstance(operand.type, IndexType) for operand in operands[first:]):
        raise OpError("offsets and sizes must be of type index")


def parse_optional(parser: Parser) -> Indices:
    def parse_entry() -> Index:
        value = parser.parse_optional_operand(INDEX)
        if value is not None:
            return value
        entry = parser.parse_optional_integer(allow_boolean=False)
        if entry is None or abs(entry) >= 2**63:
            parser.raise_error("expected a 64-bit integer or an index value")
        return entry

    entries = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, parse_entry)
    return tuple(entries or ())


def parse_after_keyword(parser: Parser, keyword: str) -> Indices:
    if parser.parse_optional_keyword(keyword) is None:
        return ()
    return parse_optional(parser) or parser.raise_error(f"expected a list after '{keyword}'")


def print_list(printer: Printer, indices: Sequence[Index], prefix: str = "") -> None:
    """Prints nothing for an empty list."""

    def print_entry(index: Index) -> None:
        if isinstance(index, int):
            printer.print_string(str(index))
        else:
            printer.print_operand(index)

    if indices:
        printer.print_string(prefix)
        with printer.in_square_brackets():
            printer.print_list(indices, print_entry)
