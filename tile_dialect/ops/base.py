"""The one format that all opcodes share:

    %r = tile.name %a[offsets], %b, %scalar valid [sizes] after [%tokens] {attributes} : types

In the generic form the operands are the inputs, then the run-time entries of the bracketed lists,
then the tokens.
"""

from __future__ import annotations

from abc import ABCMeta
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..diagnostics import OpError
from ..types.attributes import TokenType
from ..types.indices import Index, Indices
from . import index_lists
from .index_lists import STATIC_INDICES
from .options import OptionValue, to_attribute

TOKEN = TokenType()


class Operands(NamedTuple):
    """The operands of an op, by role."""

    inputs: tuple[SSAValue, ...]
    """Tensors and memrefs, then any run-time scalar."""
    offsets: tuple[Indices, ...]
    """For each input; empty where none are given."""
    valid: Indices
    """Empty where no valid shape is given."""
    after: tuple[SSAValue, ...]


def split_tokens(op: Operation) -> tuple[tuple[SSAValue, ...], tuple[SSAValue, ...]]:
    """The operands of `op` before its tokens, and the tokens."""
    operands = tuple(op.operands)
    end = len(operands)
    while end and type(operands[end - 1].type) is TokenType:
        end -= 1
    return operands[:end], operands[end:]


def parse_tokens(parser: Parser) -> list[SSAValue]:
    if parser.parse_optional_keyword("after") is None:
        return []
    return parser.parse_comma_separated_list(
        parser.Delimiter.SQUARE, lambda: parser.parse_operand(TOKEN)
    )


class _ByInheritance(ABCMeta):
    """`ABCMeta` asks each subclass before it says no, and passes ask all the time."""

    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


class PlainOp(Operation, metaclass=_ByInheritance):
    """An op that parses, prints and verifies itself, with no IRDL definition."""


class TileOp(PlainOp):
    """An op in the shared format. It knows nothing yet of what it computes."""

    internal_attributes: ClassVar[tuple[str, ...]] = (STATIC_INDICES,)
    region_count: ClassVar[int] = 0

    @classmethod
    def get(
        cls,
        inputs: Sequence[SSAValue],
        result_types: Sequence[Attribute] = (),
        attributes: Mapping[str, OptionValue | Attribute] | None = None,
        *,
        offsets: Sequence[Sequence[Index]] = (),
        valid: Sequence[Index] = (),
        after: Sequence[SSAValue] = (),
    ) -> Self:
        """Makes the op. `offsets` has one list for each of the first inputs, empty for none."""
        stored = {name: to_attribute(value) for name, value in (attributes or {}).items()}
        stored.pop(STATIC_INDICES, None)
        lists = [valid, *offsets]
        while lists and not lists[-1]:
            lists.pop()
        indices: Sequence[SSAValue] = ()
        if lists:
            stored[STATIC_INDICES], indices = index_lists.pack(lists)
        return cls.create(
            operands=(*inputs, *indices, *after), result_types=result_types, attributes=stored
        )

    @property
    def parts(self) -> Operands:
        operands, after = split_tokens(self)
        lists, count = index_lists.unpack(self, operands)
        if not lists:
            return Operands(operands, ((),) * count, (), after)
        offsets = (*lists[1:], *[()] * (count + 1 - len(lists)))
        return Operands(operands[:count], offsets, lists[0], after)

    @property
    def inputs(self) -> tuple[SSAValue, ...]:
        return self.parts.inputs

    @property
    def outputs(self) -> tuple[OpResult, ...]:
        """The results, less the token."""
        return tuple([result for result in self.results if type(result.type) is not TokenType])

    @property
    def result(self) -> OpResult:
        return self.results[0]

    def verify_(self) -> None:
        if len(self.regions) != self.region_count or self.successors or self.properties:
            raise OpError(f"takes {self.region_count} region(s), and no successors or properties")
        index_lists.verify(self, split_tokens(self)[0])
        parts = self.parts
        if len(parts.offsets) != len(parts.inputs):
            raise OpError("has offsets for an operand that is not there")
        if any(isinstance(result.type, TokenType) for result in self.results[:-1]):
            raise OpError("only the last result may be a token")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        offsets: list[Indices] = []
        names = [first] if (first := parser.parse_optional_unresolved_operand()) else []
        while names:
            offsets.append(index_lists.parse_optional(parser))
            if parser.parse_optional_punctuation(",") is None:
                break
            names.append(parser.parse_unresolved_operand())
        valid = index_lists.parse_after_keyword(parser, "valid")
        after = parse_tokens(parser)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position = parser.pos
        types = parser.parse_function_type()
        inputs = parser.resolve_operands(names, types.inputs.data, position)
        # The vendor lists an op's predecessors among its operands, so that is accepted too.
        after = [*(value for value in inputs if value.type == TOKEN), *after]
        offsets = [given for value, given in zip(inputs, offsets) if value.type != TOKEN]
        inputs = [value for value in inputs if value.type != TOKEN]
        return cls.get(
            inputs, types.outputs.data, attributes, offsets=offsets, valid=valid, after=after
        )

    def print(self, printer: Printer) -> None:
        parts = self.parts
        for number, (value, offsets) in enumerate(zip(parts.inputs, parts.offsets)):
            printer.print_string(", " if number else " ")
            printer.print_operand(value)
            index_lists.print_list(printer, offsets)
        index_lists.print_list(printer, parts.valid, " valid ")
        index_lists.print_list(printer, parts.after, " after ")
        printer.print_op_attributes(self.attributes, reserved_attr_names=self.internal_attributes)
        printer.print_string(" : ")
        printer.print_function_type((value.type for value in parts.inputs), self.result_types)
