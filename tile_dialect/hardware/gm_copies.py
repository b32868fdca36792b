"""What a copy to or from global memory costs.

`copy_cost` is what the shape of its window adds, for the simulator and the compiler alike.
`expected_time` is the compiler's estimate where it does not know which bytes L2 holds.
"""

from __future__ import annotations

from math import gcd
from typing import NamedTuple

from ..chips import Chip, Path
from ..dtypes import BLOCK_BYTES
from ..types.shaped import ceil_div, round_up
from .units import Space

_MISSING_SHARE = 0.5
"""Of the time that a miss adds to a cube core's load, what is expected of each such load."""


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


def expected_time(
    chip: Chip, ends: tuple[Space, Space], alone: float, rows: int, moved: float, streaming: float
) -> tuple[float, float]:
    """The cycles for which a copy holds its pipe, and how much later its result arrives.

    It takes `alone` with the chip to itself, and all cores together copy `moved` bytes meanwhile.
    `streaming` is the kernel's `Chip.streaming_rate`.
    """
    latency = chip.paths[ends].latency if ends in chip.paths else 0
    hit, miss = (max(alone, moved / rate) for rate in (chip.l2_rate, chip.hbm_rate))
    if ends[0] is not Space.GM:
        return hit, latency
    if ends[1] is Space.UB:
        return max(alone, moved / streaming), latency
    # What a cube core loads, others load too. Only some copies miss L2, and those come late.
    hit = max(hit, rows * chip.gm_row_cycles)
    return hit, latency + max(miss - hit, 0) * _MISSING_SHARE


def _extra_bursts(run: int, pitch: int, burst: int) -> float:
    """How many more bursts the mean row touches than an aligned one, as a share of those."""
    step = gcd(pitch, burst)
    touched = 1 + (round_up(run, step) - step) / burst
    return touched / ceil_div(run, burst) - 1
