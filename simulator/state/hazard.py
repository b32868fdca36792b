"""What a well-formed program can still do wrong on the hardware."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from xdsl.ir import Operation

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note
from ...tile_dialect.origins import in_task

MAX_HAZARDS = 50


class HazardKind(StrEnum):
    RACE = "race"
    TASK_RACE = "race between tasks"
    RANK_RACE = "race between ranks"
    DEADLOCK = "deadlock"
    OVERSHOOT = "overshoot"
    FLAG_SET_TWICE = "flag set twice"
    FLAG_LEFT_SET = "flag left set"
    COUNTER_OVERFLOW = "flag set too often"
    MISSING_PIPE = "missing pipe"
    UNWRITTEN_READ = "read of unwritten bytes"
    OVERWRITTEN = "read of overwritten bytes"
    OUT_OF_BOUNDS = "out of bounds"
    MISALIGNED = "misaligned"
    BEYOND_LIMIT = "beyond a limit"
    PARTIAL_SQUARE = "partial square"
    OVERLAP = "overlapping operands"


@dataclass(frozen=True)
class Hazard:
    kind: HazardKind
    diagnostic: Diagnostic


class HazardLog:
    """Keeps one hazard for each kind and set of ops, however often a loop repeats it."""

    def __init__(self) -> None:
        self._found: dict[tuple[HazardKind, frozenset[Operation]], Hazard] = {}

    def wants(self, kind: HazardKind, ops: Sequence[Operation]) -> bool:
        return len(self._found) < MAX_HAZARDS and (kind, frozenset(ops)) not in self._found

    def add(
        self, kind: HazardKind, ops: Sequence[Operation], message: str, *notes: Note | str
    ) -> None:
        """Records a hazard between some ops, placed at the first of them."""
        if self.wants(kind, ops):
            self._found[kind, frozenset(ops)] = Hazard(kind, Diagnostic.at(ops[0], message, *notes))

    @contextmanager
    def in_task(self, leaf: Operation, call: Operation) -> Generator[None]:
        """Leads the hazards and errors of one task to its call's source, not its shared leaf's."""
        known = len(self._found)
        try:
            yield
        except CompileError as error:
            error.diagnostics = tuple(in_task(x, leaf, call) for x in error.diagnostics)
            raise
        finally:
            for key in list(self._found)[known:]:
                self._found[key] = Hazard(key[0], in_task(self._found[key].diagnostic, leaf, call))

    def include(self, kind: HazardKind, diagnostic: Diagnostic) -> None:
        """Records a hazard of the whole run, however many others there are."""
        self._found[kind, frozenset()] = Hazard(kind, diagnostic)

    @property
    def hazards(self) -> list[Hazard]:
        return list(self._found.values())
