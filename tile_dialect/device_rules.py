"""What a chip's instructions demand of their operands: pitches, row counts and alignment."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class DeviceRules:
    copy_rows: int | None
    """The most rows that one copy moves. None if no tile can have too many."""


RULES_2201 = DeviceRules(copy_rows=4095)
RULES_3510 = DeviceRules(copy_rows=None)
