"""Messages that point at a line of the user's program."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Self
from unicodedata import east_asian_width

from xdsl.dialects.builtin import ArrayAttr, CallSiteLoc, FileLineColLoc, FusedLoc, NameLoc
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.exceptions import DiagnosticException, VerifyException
from xdsl.utils.hints import isa

_SHOWN_COLUMNS = 160


@dataclass(frozen=True, order=True)
class Position:
    file: str
    line: int
    column: int

    @staticmethod
    def of(op: Operation | None) -> Position | None:
        """Where `op` was written, else where the nearest op around it was."""
        while op is not None:
            if (position := position_in(op.location)) is not None:
                return position
            op = op.parent_op()
        return None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def position_in(location: Attribute) -> Position | None:
    match location:
        case FileLineColLoc():
            return Position(location.filename.data, location.line.data, location.column.data)
        case NameLoc():
            return position_in(location.location)
        case CallSiteLoc():
            return position_in(location.callee)
        case FusedLoc() if isa(location.locations, ArrayAttr):
            return next(filter(None, map(position_in, location.locations.data)), None)
        case _:
            return None


@dataclass(frozen=True)
class Note:
    message: str
    position: Position | None = None

    @staticmethod
    def at(op: Operation, message: str) -> Note:
        return Note(message, Position.of(op))


@dataclass(frozen=True)
class Diagnostic:
    message: str
    position: Position | None = None
    notes: tuple[Note, ...] = ()
    severity: str = "error"

    @staticmethod
    def at(op: Operation | None, message: str, *notes: Note | str) -> Diagnostic:
        wrapped = tuple(Note(note) if isinstance(note, str) else note for note in notes)
        return Diagnostic(message, Position.of(op), wrapped)

    def render(self, sources: Mapping[str, str] | None = None) -> str:
        """The message and its notes. `sources` maps file names to their text, for quoting."""
        entries = [(self.severity, self.message, self.position)]
        entries += [("note", note.message, note.position) for note in self.notes]
        lines: list[str] = []
        for severity, message, position in entries:
            lines.append(f"{position}: " * bool(position) + f"{severity}: {message}")
            if position is not None and sources and position.file in sources:
                lines += _quote(sources[position.file], position)
        return "\n".join(lines)


def _quote(text: str, position: Position) -> list[str]:
    lines = text.split("\n")
    if not 1 <= position.line <= len(lines):
        return []
    line = lines[position.line - 1].rstrip()
    start = max(0, position.column - _SHOWN_COLUMNS)
    shown = "".join(x if x.isprintable() else " " for x in line[start : start + 2 * _SHOWN_COLUMNS])
    before = position.column - 1 - start
    wide = sum(east_asian_width(char) in "WF" for char in shown[:before])
    return [shown, " " * (before + wide) + "^"]


class CompileError(DiagnosticException):
    """The program cannot be read, compiled or run. Holds one diagnostic for each fault found."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    @classmethod
    def at(cls, op: Operation | None, message: str, *notes: Note | str) -> Self:
        return cls(Diagnostic.at(op, message, *notes))

    def render(self, sources: Mapping[str, str] | None = None) -> str:
        return "\n".join(diagnostic.render(sources) for diagnostic in self.diagnostics)

    def __str__(self) -> str:
        return self.render()


class OpError(VerifyException):
    """An op cannot do what it is asked to. Whoever knows which op it is adds the location."""


def file_error(verb: str, path: str, error: OSError) -> CompileError:
    return CompileError(Diagnostic(f"cannot {verb} '{path}': {error.strerror or error}"))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A clause to append to a message about an unknown name; empty if nothing is near."""
    near = nearest(name, known)
    return f"; did you mean '{near}'?" if near else ""


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """Case and a missing dialect count for nothing. Of equals, one that it begins wins."""

    def rank(other: str) -> tuple[float, bool]:
        a, b = name.lower(), other.lower() if "." in name else other.lower().rpartition(".")[2]
        return SequenceMatcher(None, a, b).ratio(), b.startswith(a)

    best = max(known if len(name) <= _SHOWN_COLUMNS else (), key=rank, default=None)
    return best if best is not None and rank(best)[0] >= likeness else None


def value_name(value: SSAValue) -> str:
    return f"%{value.name_hint}" if value.name_hint else "an unnamed value"


def format_bytes(count: int) -> str:
    for unit, size in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.2f}".rstrip("0").rstrip(".") + f" {unit}"
    return f"{count} B"


def format_shape(shape: Iterable[int]) -> str:
    return "x".join(str(size) if size >= 0 else "?" for size in shape)


_REMARKS: ContextVar[dict[Diagnostic, None] | None] = ContextVar("remarks", default=None)


@contextmanager
def collecting_remarks(wanted: bool = True) -> Generator[list[Diagnostic]]:
    """Gives a list that, when the block ends, holds what passes said in it of their choices.

    They are in the order of the source, and what is said again of one position stands once.
    """
    said, found = dict[Diagnostic, None](), list[Diagnostic]()
    token = _REMARKS.set(said if wanted else None)
    try:
        yield found
    finally:
        _REMARKS.reset(token)
        found += sorted(said, key=lambda x: (x.position is None, x.position))


def wants_remarks() -> bool:
    return _REMARKS.get() is not None


def remark(op: Operation, message: str) -> None:
    if (found := _REMARKS.get()) is not None:
        found[Diagnostic(message, Position.of(op), severity="remark")] = None
