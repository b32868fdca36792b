"""Reads MLIR text so that every op knows its file, line and column, and every error has them."""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any, cast

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import (
    AnyDenseElement,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    IntegerType,
    LocationAttr,
    MemRefType,
    ModuleOp,
    NoneAttr,
    RankedStructure,
    StringAttr,
    UnknownLoc,
    UnrankedMemRefType,
)
from xdsl.ir import AttributeInvT, Operation, Region, SSAValue, TypeAttribute
from xdsl.parser import ForwardDeclaredValue, Parser, UnresolvedOperand
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRTokenKind, StringLiteral

from ..diagnostics import CompileError, Diagnostic, Position, suggestion
from ..dtypes import ANY_TYPE, list_types
from ..host.collector import collecting_rarely
from ..host.limits import Limit
from ..program import CONSTANTS
from .dense_literals import HexElement, with_signs_of_zeros
from .portable_types import from_portable

_WIDEST_INTEGER = 1024
_BYTES_PER_ELEMENT = 32
"""About what an element of a constant takes in a file, and in xDSL's hands."""

_ALIAS = re.compile(r"[#!][\w$.-]+")
_RESULTS = re.compile(r"%[^=]*=\s*")
_LOCATION_ALIAS = re.compile(r"^[ \t]*(#[\w$.-]+)\s*=\s*(?=loc\b)", re.MULTILINE)
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\\n])*+"?|//.*')
_UNDECODED = "\N{REPLACEMENT CHARACTER}"

_ELSEWHERE = {
    "tile.log": "tile.ln",
    "tile.matmul": "tile.a_mul_b",
    "tile.dot": "tile.a_mul_b",
    "tile.sum": "tile.rowsum_single",
    "tile.where": "tile.where_tt",
    "tile.select": "tile.where_tt",
    "tile.load": "tile.copy_in",
    "tile.store": "tile.copy_out",
}
"""What other tools call an op, where its spelling would suggest a wrong one."""


def parse_module(
    ctx: Context, text: str, file: str = "<input>", *, implicit_module: bool = True
) -> ModuleOp:
    """Parses `text` without verifying it. Raises `CompileError`."""
    lines = _Lines(file, text)
    _require_decoded_strings(text, lines)
    parser: _LocatingParser | None = None
    try:
        parser = _LocatingParser(ctx, text, lines)
        with collecting_rarely():
            module = parser.parse_module(implicit_module)
    except (CompileError, MemoryError):
        raise
    except ParseError as error:
        message = _plainer(error, ctx)
        raise CompileError(Diagnostic(message, lines.position(error.span.start))) from None
    except RecursionError:
        message = "brackets are nested too deeply"
    except (DiagnosticException, ValueError, OverflowError, NotImplementedError) as error:
        # xDSL builds attributes and ops as it parses, and their constructors check them.
        message = "this integer is too long" if "max_str_digits" in str(error) else str(error)
    except Exception as error:  # not all of xDSL's dialects check before they use what they read
        message = f"this is malformed: {type(error).__name__}: {error}"
    else:
        if isinstance(module.location, UnknownLoc):
            module.location = lines.location(0)
        return module
    raise CompileError(Diagnostic(message, lines.position(parser.pos if parser else 0)))


def _require_decoded_strings(text: str, lines: _Lines) -> None:
    """A comment in a legacy code page does no harm, but a name would change."""
    for match in _STRING_OR_COMMENT.finditer(text) if _UNDECODED in text else ():
        if match[0].startswith('"') and _UNDECODED in match[0]:
            message = "this string is in another encoding; save the file as UTF-8"
            raise CompileError(Diagnostic(message, lines.position(match.start())))


def _plainer(error: ParseError, ctx: Context) -> str:
    """Rewords those of xDSL's messages that do not help."""
    if unknown := re.fullmatch(r"'(.*)' is not registered", error.msg):
        known = (kind.name for kind in (*ctx.loaded_attrs, *ctx.loaded_types))
        return f"unknown attribute or type '{unknown[1]}'{suggestion(unknown[1], known)}"
    if error.msg == "Expected shape type.":
        return f"expected an element type, one of {list_types(ANY_TYPE)}"
    # Pasted text brings characters that look like others, or like nothing.
    char = error.span.text[:1]
    if error.msg.startswith("Unexpected character") and char:
        return f"unexpected character U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()
    if error.msg.startswith("Expected suffix identifier"):
        return "expected a name of ASCII letters, digits and '_$.-'"
    return error.msg


class _Lines:
    def __init__(self, file: str, text: str) -> None:
        self.file = StringAttr(file)
        self._starts = [0, *(match.end() for match in re.finditer("\n", text))]

    def position(self, offset: int) -> Position:
        line = bisect_right(self._starts, offset)
        return Position(self.file.data, line, offset - self._starts[line - 1] + 1)

    def location(self, offset: int) -> FileLineColLoc:
        position = self.position(offset)
        return FileLineColLoc(self.file, IntAttr(position.line), IntAttr(position.column))


class _LocatingParser(Parser):
    def __init__(self, ctx: Context, text: str, lines: _Lines) -> None:
        super().__init__(ctx, text, lines.file.data)
        self._text = text
        self._lines = lines
        self._depth = self._ops = self._elements = 0
        self._most_depth, self._most_ops = Limit.NESTING.current, Limit.OPS.current
        self._alias_sizes: dict[str, int] = {}
        self._alias_depths: dict[str, int] = {}
        self._name_offset = 0
        self._later_locations: dict[str, LocationAttr | None] = {}
        self._early_uses: dict[SSAValue, UnresolvedOperand] = {}
        """The first use of each stand-in that xDSL makes for a value not yet defined."""

    def parse_operation(self) -> Operation:
        start = self._current_token.span.start
        results = _RESULTS.match(self._text, start)
        offset = self._name_offset = results.end() if results else start
        self._ops += 1
        if self._depth > self._most_depth:
            fault = f"regions are nested {self._depth} deep"
            raise Limit.NESTING.error(self._lines.position(start), fault)
        if self._ops > self._most_ops:
            raise Limit.OPS.error(self._lines.position(start), f"this is op number {self._ops:,}")
        self._depth += 1
        op = super().parse_operation()
        self._depth -= 1
        if isinstance(op.location, UnknownLoc):
            op.location = self._lines.location(offset)
        if CONSTANTS in op.attributes:
            op.attributes[CONSTANTS] = with_signs_of_zeros(op.attributes[CONSTANTS])
        if self._early_uses:
            self._check_early_uses(op)
        return op

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        value = super().resolve_operand(operand, type)
        if isinstance(value, ForwardDeclaredValue):
            self._early_uses.setdefault(value, operand)
        return value

    def _check_early_uses(self, op: Operation) -> None:
        """No stand-in may outlive the parser. Uses that are merely early are the verifier's."""
        awaited = self.forward_ssa_references
        for value in op.operands:
            # xDSL replaces a stand-in in the ops that exist, and an op is made after its regions.
            early = self._early_uses.get(value)
            if early and awaited.get(early.operand_name, {}).get(early.index) is not value:
                message = f"{early.span.text} is defined inside the {op.name} that takes it"
                self.raise_error(message, early.span)
        if awaited and (self._depth == 0 or isinstance(op, func.FuncOp)):
            first = next(value for uses in awaited.values() for value in uses.values())
            use = self._early_uses[first].span
            self.raise_error(f"{use.text} is not defined here", use)

    def parse_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region:
        # xDSL prints the location of an `scf.while` twice, the first time before its region.
        self.parse_optional_location()
        return super().parse_region(arguments)

    def _parse_alias_def(self) -> None:
        name = self._current_token.span
        super()._parse_alias_def()
        self._measure_alias(name, name.end)

    def _measure_alias(self, name: Span, start: int) -> None:
        """Aliases that each use another twice are quick to read, and endless to print."""
        used = _ALIAS.findall(self._text, start, self._current_token.span.start)
        size = self._alias_sizes[name.text] = 1 + sum(self._alias_sizes.get(x, 0) for x in used)
        depth = 1 + max((self._alias_depths.get(x, 0) for x in used), default=0)
        self._alias_depths[name.text] = depth
        if depth > self._most_depth and name.text not in self._location_aliases:
            fault = f"aliases are nested {depth} deep"
            raise Limit.NESTING.error(self._lines.position(name.start), fault)
        if size > self._most_ops:
            fault = f"{name.text} stands for {size:,} attributes, which count as ops"
            raise Limit.OPS.error(self._lines.position(name.start), fault)

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: bool) -> Any:
        """xDSL would blame the token after an unknown name, which is often on another line."""
        name = ("!" if is_type else "#") + attr_or_dialect_name
        try:
            return super()._parse_extended_type_or_attribute(attr_or_dialect_name, is_type)
        except ParseError as error:
            if error.msg == f"undefined symbol alias '{name}'":
                message = f"{name} is not defined{suggestion(name, self.attribute_aliases)}"
            elif error.msg == f"'{attr_or_dialect_name}' is not registered":
                message = error.msg
            else:
                raise
            start = self._text.rindex(name, 0, error.span.start)
            self.raise_error(message, start, start)

    def _parse_tensor_literal_element(self) -> Parser._TensorLiteralElement:
        element = super()._parse_tensor_literal_element()
        is_hex = "x" in element.span.text.lower() and type(element.value) is int
        return HexElement(element.is_negative, element.value, element.span) if is_hex else element

    def _parse_dense_literal_type(self) -> RankedStructure[AnyDenseElement]:
        """xDSL stores each element of a constant that is written as one."""
        start, type_ = self.pos, super()._parse_dense_literal_type()
        element = type_.get_element_type()
        words = -(-element.bitwidth // 64) if isinstance(element, IntegerType) else 1
        self._elements += prod(type_.get_shape()) * words
        if (self._elements - len(self._text)) * _BYTES_PER_ELEMENT > Limit.FILE_SIZE.current:
            size = Limit.FILE_SIZE.spelled(self._elements * _BYTES_PER_ELEMENT)
            fault = f"with its constants written out, this file would have {size}"
            raise Limit.FILE_SIZE.error(self._lines.position(start), fault)
        return type_

    def _parse_optional_integer_or_float_type(self) -> TypeAttribute | None:
        token, type_ = self._current_token, super()._parse_optional_integer_or_float_type()
        width = type_.bitwidth if isinstance(type_, IntegerType) else 1
        if not 0 < width <= _WIDEST_INTEGER:
            self.raise_error(f"an integer has from 1 to {_WIDEST_INTEGER} bits", token.span)
        return cast(TypeAttribute | None, type_)

    def _parse_memref_attrs(self) -> MemRefType | UnrankedMemRefType:
        parsed = super()._parse_memref_attrs()
        return from_portable(parsed) if isinstance(parsed, MemRefType) else parsed

    def _parse_location(self) -> LocationAttr:
        """Also what `mlir-opt` prints and xDSL lacks: later aliases, ranges, notes on fusions."""
        token = self._current_token
        if token.kind is MLIRTokenKind.HASH_IDENT and token.text not in self.attribute_aliases:
            return self._parse_later_location()
        if self.parse_optional_keyword("fused"):
            if self.parse_optional_punctuation("<"):
                self.parse_attribute()
                self.parse_punctuation(">")
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, self._parse_location)
            return FusedLoc(tuple(parts), NoneAttr())
        location = super()._parse_location()
        if isinstance(location, FileLineColLoc) and self.parse_optional_keyword("to"):
            self.parse_optional_integer()
            self.parse_punctuation(":")
            self.parse_integer()
        return location

    @cached_property
    def _location_aliases(self) -> dict[str, int]:
        return {match[1]: match.end() for match in _LOCATION_ALIAS.finditer(self._text)}

    def _parse_later_location(self) -> LocationAttr:
        use = self._current_token.span
        if use.text not in self._later_locations and use.text in self._location_aliases:
            self._later_locations[use.text] = None  # so that a cycle ends
            self._resume_from(self._location_aliases[use.text])
            self._later_locations[use.text] = self.parse_optional_location()
            self._measure_alias(use, self._location_aliases[use.text])
        if (location := self._later_locations.get(use.text)) is None:
            self.raise_error(f"the location {use.text} is not defined", use)
        self._resume_from(use.end)
        return location

    def _get_op_by_name(self, name: str) -> type[Operation]:
        stack = self._parser_state.dialect_stack
        found = self.ctx.get_optional_op(name, dialect_stack=stack)
        if found is None:
            known = (op.name for op in self.ctx.loaded_ops)
            near = suggestion(name, sorted(known, key=lambda other: not other.startswith("tile.")))
            near = f"; did you mean '{_ELSEWHERE[name]}'?" if name in _ELSEWHERE else near
            self.raise_error(f"unknown op '{name}'{near}", self._name_offset, self._name_offset)
        return found

    def parse_optional_str_literal(self) -> str | None:
        # The printer escapes what is not ASCII, and the lexer then takes the string for bytes.
        token = self._current_token
        if token.kind is MLIRTokenKind.BYTES_LIT:
            try:
                text = StringLiteral.from_span(token.span).bytes_contents.decode()
            except UnicodeDecodeError:
                return None
            self._consume_token()
            return text
        return super().parse_optional_str_literal()
