"""What the shape of its window makes a global copy cost, for the simulator and the compiler."""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from ..chips import Chip, Path
from ..dtypes import BLOCK_BYTES
from ..types.shaped import ceil_div, round_up


class CopyCost(NamedTuple):
    least: float
    """The cycles for which it holds its pipe, however fast its bytes move."""
    l2_weight: float
    """How many bytes of L2's bandwidth a byte that hits takes."""
    hbm_weight: float
    """The same for HBM, and a byte that misses."""
    turn: float
    """The cycles for which it keeps other cores' loads from its addresses."""


def copy_cost(
    chip: Chip, path: Path, rows: int, run: int, pitch: int, *, bypasses_l2: bool = False
) -> CopyCost:
    """Of `rows` runs of `run` bytes, each `pitch` bytes after the last."""
    least, weight, missing = float(chip.gm_issue), 1.0, 1.0
    if rows > 1:
        least = max(least, rows * chip.gm_row_cycles)
        weight += chip.split_row_cost * _extra_bursts(run, pitch, chip.gm_burst)
        missing += path.short_row_bytes * max(1 / max(run, BLOCK_BYTES) - 1 / chip.l2_line, 0)
    if bypasses_l2:
        missing = max(chip.hbm_sector / run, 1)
    turn = rows * ceil_div(run, chip.l2_line) * path.same_address_cycles
    return CopyCost(least * weight, weight, weight * missing / path.hbm_efficiency, turn)


def _extra_bursts(run: int, pitch: int, burst: int) -> float:
    """How many more bursts the mean row touches than an aligned one, as a share of those."""
    step = gcd(pitch, burst)
    touched = 1 + (round_up(run, step) - step) / burst
    return touched / ceil_div(run, burst) - 1
