"""Finds the kernels that repeat, as the layers of a model do, so that few of them need be timed.

Of a periodic stretch of the program, only a window of whole periods is timed, with a few kernels on
either side. Every kernel that is left out takes the time of its twin in the window.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, groupby
from typing import NamedTuple

from ...tile_dialect.types.shaped import ceil_div
from ..state.memory import READ, Storage
from ..state.task_graph import Node, host_steps

_CANDIDATES = 4
"""The periods that are tried from each kernel: the distances to its next few repeats."""
_LEAST_WINDOW = 8
"""In kernels. A few in a row run at the same time."""
_LONG_AGO = 4
"""In kernels. Beyond that, it matters little just when an input was last used."""
_MOST_BORROWED = 0.1
"""How much work outside the stretches may take its time from them, as a share of theirs."""


class Kernel(NamedTuple):
    """The tasks that one call makes in a row."""

    tasks: list[Node]
    traces: Hashable
    """Equal for kernels whose tasks take the same steps."""
    symbol: int
    """Equal if they also touch the same regions, and their inputs were last used as recently."""
    footprint: int
    """Roughly the distinct bytes that it touches."""
    host_steps: int


@dataclass(frozen=True)
class Stretch:
    """Kernels that repeat, by their numbers."""

    kernels: range
    window: range
    warm_up: int
    """The kernels that are timed before the window."""
    cool_down: int

    @property
    def timed(self) -> range:
        return range(self.window.start - self.warm_up, self.window.stop + self.cool_down)

    @property
    def dropped(self) -> list[int]:
        """None if the stretch is too short for its window."""
        kernels, timed = self.kernels, self.timed
        return [n for n in kernels if n not in timed] if timed.stop < kernels.stop else []

    def twin(self, kernel: int) -> int:
        return self.window[(kernel - self.window.start) % len(self.window)]

    def doubled(self) -> Stretch:
        start = self.window.start + self.warm_up
        window = range(start, start + 2 * len(self.window))
        return replace(self, window=window, warm_up=2 * self.warm_up, cool_down=2 * self.cool_down)


def kernels_of(nodes: Sequence[Node]) -> list[Kernel]:
    symbols: dict[Hashable, int] = {}
    last_uses: dict[Storage, int] = {}
    kernels: list[Kernel] = []
    calls = groupby((node for node in nodes if node.op is not None), lambda node: node.op)
    for number, tasks in enumerate(list(own) for _, own in calls):
        storages: dict[Storage, int] = {}
        accesses = [x[:3] for node in tasks for x in node.outline]
        places = tuple((storages.setdefault(x, len(storages)), *rest) for x, *rest in accesses)
        read = {storage for storage, _, mode in accesses if mode == READ}
        ages = tuple(
            x in read and min(number - last_uses.get(x, number), _LONG_AGO) for x in storages
        )
        last_uses.update(dict.fromkeys(storages, number))
        traces = tuple(id(node.trace) for node in tasks)
        symbol = symbols.setdefault((traces, places, ages), len(symbols))
        footprint = sum(region.size for _, region, _ in set(accesses))
        kernels.append(Kernel(tasks, traces, symbol, footprint, host_steps(tasks)))
    return kernels


def stretches_of(kernels: Sequence[Kernel], l2_size: int) -> Iterator[Stretch]:
    """L2 turns over during each warm-up, and again inside the window.

    Of the places where a window can start, it takes the one that leaves least to time.
    """
    touched = [0, *accumulate(kernel.footprint for kernel in kernels)]
    steps = [0, *accumulate(kernel.host_steps for kernel in kernels)]
    for span, period in _repeats([kernel.symbol for kernel in kernels]):
        each = max(touched[span.start + period] - touched[span.start], 1)
        length = period * max(ceil_div(l2_size, each), ceil_div(_LEAST_WINDOW, period))
        context, choices = ceil_div(length, 4), list[Stretch]()
        for first in span[:period]:
            start = max(bisect_left(touched, touched[first] + l2_size), first + context)
            choices.append(Stretch(span, range(start, start + length), start - first, context))
        if fitting := [x for x in choices if x.timed.stop < span.stop]:
            yield min(fitting, key=lambda x: steps[x.timed.stop] - steps[x.timed.start])


def twins_of(
    kernels: Sequence[Kernel], stretches: Sequence[Stretch]
) -> tuple[dict[int, int], set[int]]:
    """The kernel whose time each takes, if not its own, and those that need not be timed at all.

    A first or last layer seldom repeats exactly, but its costly kernels do. Their neighbours
    differ, and so may their times, so they get twins only while they are a small part of the whole.
    """
    twins = {number: x.twin(number) for x in stretches for number in x.kernels}
    dropped = {number for stretch in stretches for number in stretch.dropped}
    known = {kernels[number].traces: number for x in stretches for number in x.window}
    room = _MOST_BORROWED * sum(kernels[number].host_steps for number in twins)
    others = (pair for pair in enumerate(kernels) if pair[0] not in twins)
    for number, kernel in sorted(others, key=lambda pair: -pair[1].host_steps):
        if kernel.traces in known and kernel.host_steps <= room:
            twins[number], room = known[kernel.traces], room - kernel.host_steps
            dropped.add(number)
    # A warm-up keeps its own time, which it may share with work from outside the stretch.
    warm = {number for x in stretches for number in range(x.timed.start, x.window.start)}
    return {number: twin for number, twin in twins.items() if number not in warm}, dropped


def _repeats(symbols: Sequence[int]) -> Iterator[tuple[range, int]]:
    """Ranges that do not overlap and hold three periods or more, each with its period."""
    end, following, latest = len(symbols), list[int](), dict[int, int]()
    for position in reversed(range(end)):
        following.append(latest.get(symbols[position], end))
        latest[symbols[position]] = position
    following = [*reversed(following), end]
    start = 0
    while start < end:
        best, again = (range(start, start), 0), start
        for _ in range(_CANDIDATES):
            period = (again := following[again]) - start
            stop = next(n for n in count(again) if n == end or symbols[n] != symbols[n - period])
            if stop - start >= 3 * period and stop - start > len(best[0]) + period:
                best = range(start, stop), period
        if best[1]:
            yield best
        start = max(best[0].stop, start + 1)
