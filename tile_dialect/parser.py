"""Reads MLIR text so that every op knows its file, line and column, and every error has them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    ModuleOp,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import Operation, Region
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError
from xdsl.utils.mlir_lexer import MLIRTokenKind, StringLiteral

from .diagnostics import CompileError, Diagnostic, Position, suggestion

MAX_NESTING = 48
"""Regions inside regions. Parsing and most walks recurse, and Python's stack is small."""

_RESULTS = re.compile(r"%[^=]*=\s*")


def parse_module(
    ctx: Context, text: str, file: str = "<input>", *, implicit_module: bool = True
) -> ModuleOp:
    """Parses `text` without verifying it. Raises `CompileError`."""
    lines = _Lines(file, text)
    parser: _LocatingParser | None = None
    try:
        parser = _LocatingParser(ctx, text, lines)
        module = parser.parse_module(implicit_module)
    except ParseError as error:
        raise CompileError(Diagnostic(error.msg, lines.position(error.span.start))) from None
    except RecursionError:
        message = "brackets are nested too deeply"
    except (DiagnosticException, ValueError, OverflowError, NotImplementedError) as error:
        # xDSL builds attributes and ops as it parses, and their constructors check them.
        message = str(error)
    else:
        if isinstance(module.location, UnknownLoc):
            module.location = lines.location(0)
        return module
    raise CompileError(Diagnostic(message, lines.position(parser.pos if parser else 0)))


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
        self._depth = 0
        self._name_offset = 0

    def parse_operation(self) -> Operation:
        start = self._current_token.span.start
        results = _RESULTS.match(self._text, start)
        offset = self._name_offset = results.end() if results else start
        if self._depth > MAX_NESTING:
            self.raise_error(f"regions are nested more than {MAX_NESTING} deep", start, start)
        self._depth += 1
        op = super().parse_operation()
        self._depth -= 1
        if isinstance(op.location, UnknownLoc):
            op.location = self._lines.location(offset)
        if self._depth == 0 and self.forward_ssa_references:
            self._report_undefined(start)
        return op

    def parse_region(self, arguments: Sequence[Parser.Argument] | None = None) -> Region:
        # xDSL prints the location of an `scf.while` twice, the first time before its region.
        self.parse_optional_location()
        return super().parse_region(arguments)

    def _report_undefined(self, start: int) -> None:
        name = "%" + next(iter(self.forward_ssa_references))
        use = re.compile(re.escape(name) + r"(?![\w$.-])|//.*")
        uses = (match.start() for match in use.finditer(self._text, start) if match[0] == name)
        offset = next(uses, start)
        self.raise_error(f"{name} is not defined here", offset, offset)

    def _get_op_by_name(self, name: str) -> type[Operation]:
        stack = self._parser_state.dialect_stack
        found = self.ctx.get_optional_op(name, dialect_stack=stack)
        if found is None:
            near = suggestion(name, (op.name for op in self.ctx.loaded_ops))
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
