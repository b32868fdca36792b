"""What a well-formed program can still do wrong on the hardware."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from xdsl.ir import Operation

from ..tile_dialect.diagnostics import Diagnostic

MAX_HAZARDS = 50


class HazardKind(StrEnum):
    RACE = "race"
    TASK_RACE = "race between tasks"
    DEADLOCK = "deadlock"
    FLAG_SET_TWICE = "flag set twice"
    FLAG_LEFT_SET = "flag left set"
    MISSING_PIPE = "missing pipe"
    UNWRITTEN_READ = "read of unwritten bytes"
    OUT_OF_BOUNDS = "out of bounds"
    MISALIGNED = "misaligned"


@dataclass(frozen=True)
class Hazard:
    kind: HazardKind
    diagnostic: Diagnostic


class HazardLog:
    """Keeps one hazard for each kind and set of ops, however often a loop repeats it."""

    def __init__(self) -> None:
        self._found: dict[tuple[HazardKind, frozenset[Operation]], Hazard] = {}

    def add(self, kind: HazardKind, describe: Callable[[], Diagnostic], *ops: Operation) -> None:
        key = kind, frozenset(ops)
        if key not in self._found and len(self._found) < MAX_HAZARDS:
            self._found[key] = Hazard(kind, describe())

    @property
    def hazards(self) -> list[Hazard]:
        return list(self._found.values())
