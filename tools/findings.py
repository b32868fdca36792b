"""What a run says of its values, in the words that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from ..frontend.checking.reference import Basis
from ..frontend.driver.compile_and_run import Run

_NAMED_STAND_INS = 3


class Tone(StrEnum):
    PLAIN = ""
    GOOD = "good"
    WEAK = "weak"
    BAD = "bad"


class Finding(NamedTuple):
    label: str
    text: str
    tone: Tone = Tone.PLAIN
    detail: str = ""
    """Follows the text, with no tone."""


def findings(run: Run) -> Iterator[Finding]:
    """The verdict on the values comes first."""
    yield _values(run)
    if run.reference is not None:
        yield Finding("against", run.reference.describe())
    if run.input_sets:
        yield Finding("inputs", "\n".join(run.input_sets))
    if odd := [f"{counts.output}: {counts}" for counts in run.census if str(counts)]:
        yield Finding("outputs", "\n".join(odd), Tone.WEAK)
    elif run.census:
        yield Finding("outputs", "all written and finite")
    if subjects := run.report.stand_ins:
        others = len(subjects) - _NAMED_STAND_INS
        named = ", ".join(subjects[:_NAMED_STAND_INS]) + f" and {others:,} more" * (others > 0)
        yield Finding("stand-ins", f"seeded values steered the run, for {named}", Tone.WEAK)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _values(run: Run) -> Finding:
    comparison = run.comparison
    if comparison is None or run.reference is None:
        return Finding("values", "not checked")
    is_own = run.reference.basis is Basis.SAME_INSTRUCTIONS
    other = "the same instructions in program order" if is_own else "the reference"
    if comparison.mismatches:
        return Finding("values", f"differ from {other}", Tone.BAD)
    if not comparison.elements:
        return Finding("values", "none to compare")
    error = comparison.largest_error
    largest = f"largest difference {error:.2g}" if error else "all equal"
    detail = f" ({counted(comparison.elements, 'element')}, {largest})"
    return Finding("values", f"match {other}", Tone.WEAK if is_own else Tone.GOOD, detail)
