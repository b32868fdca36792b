"""`--verify-diagnostics` on a file whose comments say what to expect, in mlir-opt's syntax.

// expected-error @+1 {{must have shape}}
%y = tile.exp %x : (tensor<4xf32>) -> tensor<8xf32>
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from ...frontend.io.source import Source
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Position

_SEVERITY = r"expected-(?P<severity>error|warning|note|remark)"
_EXPECTATION = re.compile(
    _SEVERITY + r"(?P<is_regex>-re)? *(?:@(?P<place>[+-]\d{1,9}|above|below|unknown))?"
    r" *\{\{(?P<text>.*)\}\}\s*$"
)
_MEANT_AS_ONE = re.compile(r"//+\s*" + _SEVERITY)


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    written: Position
    line: int | None
    """Where the diagnostic is due. None if it has no position."""

    def is_met_by(self, diagnostic: Diagnostic) -> bool:
        at = diagnostic.position
        due = None if self.line is None else (self.written.file, self.line)
        is_there = due == (at and (at.file, at.line))
        is_alike = self.severity == diagnostic.severity and self.pattern.search(diagnostic.message)
        return is_there and bool(is_alike)


def has_expectations(source: Source) -> bool:
    lines = source.text.split("\n")
    return any(_expectation_in(line) or _MEANT_AS_ONE.search(line) for line in lines)


def expects_remarks(source: Source) -> bool:
    return any(x.severity == "remark" for x in _expectations(source))


def unmet_expectations(
    source: Source, produced: Iterable[Diagnostic], *, all_remarks: bool
) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and each comment that none meets.

    Without `all_remarks`, a remark need not be expected.
    """
    expectations = list(_expectations(source))
    unmet, faults = dict.fromkeys(expectations), list[Diagnostic]()
    for diagnostic, must_be_expected in _with_notes(produced):
        meeting = [x for x in expectations if x.is_met_by(diagnostic)]
        if meeting:
            unmet.pop(next((x for x in meeting if x in unmet), meeting[0]), None)
        elif must_be_expected and (all_remarks or diagnostic.severity != "remark"):
            message = f"unexpected {diagnostic.severity}: {diagnostic.message}"
            faults.append(Diagnostic(message, diagnostic.position))
    missing = (
        Diagnostic(f'expected {x.severity} "{x.text}" was not produced', x.written) for x in unmet
    )
    return [*faults, *missing]


def _with_notes(produced: Iterable[Diagnostic]) -> Iterator[tuple[Diagnostic, bool]]:
    """A note with no position is advice. It may be expected at its error's line, or not at all."""
    position = None
    for given in produced:
        notes = (Diagnostic(note.message, note.position, severity="note") for note in given.notes)
        for diagnostic in (given, *notes):
            if diagnostic.severity != "note":
                position = diagnostic.position
            elif diagnostic.position is None:
                yield replace(diagnostic, position=position), False
                continue
            yield diagnostic, True


def _expectation_in(line: str) -> re.Match[str] | None:
    return _EXPECTATION.search(line, line.index("//")) if "//" in line else None


def _expectations(source: Source) -> Iterator[_Expectation]:
    lines = dict(enumerate(source.text.split("\n"), 1))
    found = {n: match for n, line in lines.items() if (match := _expectation_in(line))}
    for number in lines.keys() - found.keys():
        if near := _MEANT_AS_ONE.search(lines[number]):
            message = "this must read as in: // expected-error @+1 {{part of the message}}"
            raise CompileError(Diagnostic(message, Position(source.name, number, near.start() + 1)))
    for number, match in found.items():
        written, place = Position(source.name, number, match.start() + 1), match["place"]
        if place in ("above", "below"):
            line, step = number, 1 if place == "below" else -1
            while line in found:
                line += step
        else:
            line = None if place == "unknown" else number + int(place or 0)
        yield _Expectation(
            match["severity"], match["text"], _pattern(match, written), written, line
        )


def _pattern(match: re.Match[str], written: Position) -> re.Pattern[str]:
    """With `-re`, what stands between further double braces is a regular expression."""
    pieces = re.split(r"\{\{(.*?)\}\}", match["text"]) if match["is_regex"] else [match["text"]]
    try:
        return re.compile(
            "".join(f"({x})" if n % 2 else re.escape(x) for n, x in enumerate(pieces))
        )
    except re.error as error:
        raise CompileError(
            Diagnostic(f"invalid regular expression: {error.msg}", written)
        ) from None
