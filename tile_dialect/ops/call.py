"""`tile.call`: one task.

    tile.call @leaf(%x, %y, %row) reads [%x[%row, 0] size [16, 64]] writes [%y] : (...) -> ()

The order of tasks comes from the windows that their calls declare. A window without offsets starts
at 0, one without sizes runs to the end, and one that overshoots is cut to the tensor. A call that
declares none stands for the whole of each memref that its leaf reads or writes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self, cast

from xdsl.dialects.builtin import SymbolRefAttr
from xdsl.ir import Attribute, OpTraits, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer

from ..diagnostics import OpError
from ..types.attributes import TokenType
from ..types.indices import Indices
from ..types.shaped import Shaped, is_memref
from . import index_lists
from .base import PlainOp, parse_tokens, split_tokens
from .facts import Calc, Fact
from .index_lists import STATIC_INDICES


class DeclaredWindow(NamedTuple):
    argument: int
    writes: bool
    offsets: Indices = ()
    sizes: Indices = ()


class CallOp(PlainOp):
    """`memrefs.., scalars.. ->`: runs a leaf as one task. Its only result may be a token."""

    name = "tile.call"
    family = "control"
    calc = Calc.SYS
    facts = Fact.MULTI_PRODUCER
    traits = OpTraits(lambda: ())

    @classmethod
    def get(
        cls,
        callee: str,
        arguments: Sequence[SSAValue],
        windows: Sequence[DeclaredWindow] = (),
        attributes: Mapping[str, Attribute] | None = None,
        *,
        after: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
    ) -> Self:
        stored = {**(attributes or {}), "callee": SymbolRefAttr(callee)}
        stored.pop(STATIC_INDICES, None)
        indices: Sequence[SSAValue] = ()
        if windows:
            stored[STATIC_INDICES], indices = index_lists.pack(
                entries
                for window in sorted(windows, key=lambda window: window.writes)
                for entries in ((window.argument, int(window.writes)), *window[2:])
            )
        return cls.create(
            operands=(*arguments, *indices, *after), result_types=result_types, attributes=stored
        )

    @property
    def callee(self) -> str:
        return cast(SymbolRefAttr, self.attributes["callee"]).root_reference.data

    @property
    def arguments(self) -> Sequence[SSAValue]:
        operands, _ = split_tokens(self)
        return operands[: index_lists.unpack(self, operands)[1]]

    @property
    def windows(self) -> list[DeclaredWindow]:
        lists, _ = index_lists.unpack(self, split_tokens(self)[0])
        return [
            DeclaredWindow(cast(int, head[0]), bool(head[1]), offsets, sizes)
            for head, offsets, sizes in zip(lists[::3], lists[1::3], lists[2::3])
        ]

    @property
    def after(self) -> Sequence[SSAValue]:
        return split_tokens(self)[1]

    def verify_(self) -> None:
        if not isinstance(self.attributes.get("callee"), SymbolRefAttr):
            raise OpError("needs a 'callee'")
        if self.regions or len(self.results) > 1:
            raise OpError("takes no region, and gives at most a token")
        if self.results and not isinstance(self.results[0].type, TokenType):
            raise OpError("gives at most a token; a leaf writes its results to memrefs")
        operands, _ = split_tokens(self)
        index_lists.verify(self, operands)
        lists, count = index_lists.unpack(self, operands)
        if len(lists) % 3 or any(
            len(head) != 2 or head[0] not in range(count) for head in lists[::3]
        ):
            raise OpError(f"{STATIC_INDICES} does not describe windows of the arguments")
        for window in self.windows:
            if not is_memref(operands[window.argument]):
                raise OpError("only a memref can have a window")
            tensor = Shaped.of(operands[window.argument])
            if {len(window.offsets), len(window.sizes)} - {0, tensor.rank}:
                raise OpError(f"a window of {tensor} needs {tensor.rank} offsets and sizes")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        names = parser.parse_op_args_list()
        numbers = {(name.operand_name, name.index): n for n, name in enumerate(names)}

        def parse_windows(keyword: str) -> list[DeclaredWindow]:
            def parse_window() -> DeclaredWindow:
                name = parser.parse_unresolved_operand()
                if (name.operand_name, name.index) not in numbers:
                    parser.raise_error("a window must be of one of the arguments", name.span)
                return DeclaredWindow(
                    numbers[name.operand_name, name.index],
                    keyword == "writes",
                    index_lists.parse_optional(parser),
                    index_lists.parse_after_keyword(parser, "size"),
                )

            if parser.parse_optional_keyword(keyword) is None:
                return []
            return parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse_window)

        windows = parse_windows("reads") + parse_windows("writes")
        after = parse_tokens(parser)
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position = parser.pos
        types = parser.parse_function_type()
        arguments = parser.resolve_operands(names, types.inputs.data, position)
        return cls.get(
            callee, arguments, windows, attributes, after=after, result_types=types.outputs.data
        )

    def print(self, printer: Printer) -> None:
        arguments, windows = self.arguments, self.windows

        def print_window(window: DeclaredWindow) -> None:
            printer.print_operand(arguments[window.argument])
            index_lists.print_list(printer, window.offsets)
            index_lists.print_list(printer, window.sizes, " size ")

        printer.print_string(" ")
        printer.print_symbol_name(self.callee)
        printer.print_operands(arguments)
        for keyword, writes in ((" reads ", False), (" writes ", True)):
            if chosen := [window for window in windows if window.writes == writes]:
                printer.print_string(keyword)
                with printer.in_square_brackets():
                    printer.print_list(chosen, print_window)
        index_lists.print_list(printer, self.after, " after ")
        printer.print_op_attributes(self.attributes, reserved_attr_names=("callee", STATIC_INDICES))
        printer.print_string(" : ")
        printer.print_function_type((value.type for value in arguments), self.result_types)


class BlockCallOp(CallOp):
    """`memrefs.., scalars.. ->`: runs a ready-made leaf, as `tile.call` does."""

    name = "tile.block_call"
    facts = Fact(0)
