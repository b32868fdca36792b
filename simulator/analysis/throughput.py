"""The traffic to and from global memory over time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from ..state.memory import READ
from ..timing.timeline import StepSpan, Timeline


class Throughput(NamedTuple):
    """Bytes per cycle over all ranks, in equal intervals from the end of the launch."""

    interval: float
    read: list[float]
    written: list[float]


def throughput(timeline: Timeline, intervals: int) -> Throughput:
    """A copy counts as moving its bytes evenly while it holds its pipe."""
    interval = max((task.end for task in timeline), default=0.0) / intervals
    reads: list[tuple[StepSpan, int]] = []
    writes: list[tuple[StepSpan, int]] = []
    for task in timeline:
        for part in task.cores:
            for span in part.steps:
                if (access := span.access) is not None and span.end > span.start:
                    (reads if access.mode == READ else writes).append((span, access.region.size))
    return Throughput(interval, *(_rates(x, interval, intervals) for x in (reads, writes)))


def _rates(copies: Sequence[tuple[StepSpan, int]], interval: float, count: int) -> list[float]:
    # A change of rate counts in part for the interval that it falls in, and in full after that.
    changes = [0.0] * (count + 2)
    for span, size in copies:
        rate = size / (span.end - span.start)
        for time, change in ((span.start, rate), (span.end, -rate)):
            number, passed = divmod(time / interval, 1)
            changes[int(number)] += change * (1 - passed)
            changes[int(number) + 1] += change * passed
    return [max(rate, 0.0) for rate in accumulate(changes[:count])]
