"""JSON objects whose fields are checked as they are read, and that know their place in the file."""

from __future__ import annotations

import json
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, StringAttr
from xdsl.utils.exceptions import DiagnosticException

from ...tile_dialect.diagnostics import CompileError, Diagnostic, OpError, Position
from ..io.source import Source

T = TypeVar("T")

_OPCODE_KEY = re.compile(r'"opcode"\s*:')
_KINDS: dict[type, str] = {int: "an integer", str: "a string", list: "a list"}


@dataclass(frozen=True, eq=False)
class Record:
    """Its methods raise `OpError` for a field that is missing or of another kind."""

    fields: Mapping[str, object]
    position: Position
    """Of its `opcode`. What is no op has the start of the file."""

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        value = self.fields.get(key, default)
        if value is None:
            raise OpError(f"'{key}' is missing")
        return checked(value, kind, f"'{key}'")

    def entries(self, key: str) -> list[object]:
        """A list, which may be left out if it is empty."""
        return as_list(self.fields.get(key, []), f"'{key}'")

    def list_of(self, key: str, kind: type[T]) -> tuple[T, ...]:
        return tuple(checked(entry, kind, f"each of '{key}'") for entry in self.entries(key))

    @property
    def location(self) -> FileLineColLoc:
        at = self.position
        return FileLineColLoc(StringAttr(at.file), IntAttr(at.line), IntAttr(at.column))

    @contextmanager
    def blamed(self, subject: str) -> Generator[None]:
        """Reports what goes wrong inside as a fault of this record."""
        try:
            yield
        except CompileError:
            raise
        except DiagnosticException as error:
            raise CompileError(Diagnostic(f"{subject}: {error}", self.position)) from None


def checked(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise OpError(f"{what} must be {_KINDS.get(kind, 'an object')}")
    return cast(T, value)


def as_list(value: object, what: str) -> list[object]:
    return checked(value, cast("type[list[object]]", list), what)


def read_json(source: Source) -> Record:
    """Raises `CompileError`."""
    start = Position(source.name, 1, 1)
    # Ops do not nest, so they are completed in the order in which their keys stand.
    positions = _opcode_positions(source)

    def record(fields: dict[str, object]) -> Record:
        return Record(fields, next(positions, start) if "opcode" in fields else start)

    try:
        document = json.loads(source.text, object_hook=record)
    except ValueError as error:
        message, position = str(error), start
        if isinstance(error, json.JSONDecodeError):
            message, position = error.msg, Position(source.name, error.lineno, error.colno)
        raise CompileError(Diagnostic(f"this is not JSON: {message}", position)) from None
    except RecursionError:
        raise CompileError(Diagnostic("this JSON is nested too deeply", start)) from None
    if not isinstance(document, Record):
        raise CompileError(Diagnostic("a PyPTO dump is a JSON object", start))
    return document


def _opcode_positions(source: Source) -> Iterator[Position]:
    text, line, line_start, seen = source.text, 1, 0, 0
    for match in _OPCODE_KEY.finditer(text):
        line += text.count("\n", seen, match.start())
        line_start = max(line_start, text.rfind("\n", seen, match.start()) + 1)
        seen = match.start()
        yield Position(source.name, line, seen - line_start + 1)
