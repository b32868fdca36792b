"""Finds the kernels that repeat, as the layers of a model do, so that few of them need be timed.

Of a periodic stretch of the program, only a warm-up, a window of whole periods and a cool-down are
kept. Each kernel after the window takes the time of its twin inside it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, groupby
from typing import NamedTuple

from ..tile_dialect.shaped import ceil_div
from .memory import READ, Storage
from .task_graph import Node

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
    symbol: int
    """Equal for kernels with the same tasks, whose inputs were last used equally long ago."""
    footprint: int
    """Roughly the distinct bytes that it touches."""


@dataclass(frozen=True)
class Stretch:
    """Kernels that repeat, by their numbers. The window starts and ends inside the kept ones."""

    kernels: range
    period: int
    warm_up: int
    periods: int
    """In the window."""

    @property
    def window(self) -> range:
        start = self.kernels.start + self.warm_up
        return range(start, start + self.periods * self.period)

    @property
    def context(self) -> int:
        """The kernels that are kept on either side of the window, at the least."""
        return ceil_div(len(self.window), 4)

    @property
    def dropped(self) -> range:
        return range(self.window.stop + self.context, self.kernels.stop)

    def twin(self, kernel: int) -> int:
        window = self.window
        return window[(kernel - window.start) % len(window)]

    def doubled(self) -> Stretch:
        return replace(self, warm_up=2 * self.warm_up, periods=2 * self.periods)


def kernels_of(nodes: Sequence[Node]) -> list[Kernel]:
    symbols: dict[Hashable, int] = {}
    last_uses: dict[Storage, int] = {}
    kernels: list[Kernel] = []
    calls = groupby((node for node in nodes if node.op is not None), lambda node: node.op)
    for number, own in enumerate(list(own) for _, own in calls):
        storages: dict[Storage, int] = {}
        tasks = tuple(
            (
                *map(id, (part.trace for part in node.parts)),
                *((storages.setdefault(x[0], len(storages)), x[1], x[2]) for x in node.outline),
            )
            for node in own
        )
        accesses = {x[:3] for node in own for x in node.outline}
        read = {storage for storage, _, mode in accesses if mode == READ}
        ages = tuple(
            x in read and min(number - last_uses.get(x, number), _LONG_AGO) for x in storages
        )
        last_uses.update(dict.fromkeys(storages, number))
        symbol = symbols.setdefault((tasks, ages), len(symbols))
        kernels.append(Kernel(own, symbol, sum(region.size for _, region, _ in accesses)))
    return kernels


def twins_of(
    kernels: Sequence[Kernel], stretches: Sequence[Stretch], costs: Sequence[int]
) -> tuple[dict[int, int], set[int]]:
    """The kernel whose time each takes, if not its own, and those that need not be timed at all.

    A first or last layer seldom repeats exactly, but its costly kernels do. Their neighbours
    differ, and so may their times, so they get twins only while they are a small part of the whole.
    """
    twins = {n: x.twin(n) for x in stretches for n in range(x.window.stop, x.kernels.stop)}
    dropped = {number for stretch in stretches for number in stretch.dropped}
    known = {kernels[number].symbol: number for x in stretches for number in x.window}
    inside = {number for stretch in stretches for number in stretch.kernels}
    room = _MOST_BORROWED * sum(costs[number] for number in inside)
    for number in sorted(set(range(len(kernels))) - inside, key=lambda number: -costs[number]):
        if (symbol := kernels[number].symbol) in known and costs[number] <= room:
            twins[number], room = known[symbol], room - costs[number]
            dropped.add(number)
    return twins, dropped


def stretches_of(kernels: Sequence[Kernel], l2_size: int) -> Iterator[Stretch]:
    """L2 has turned over before each window starts, and does so again inside it."""
    touched = [0, *accumulate(kernel.footprint for kernel in kernels)]
    for span, period in _repeats([kernel.symbol for kernel in kernels]):
        each = max(touched[span.start + period] - touched[span.start], 1)
        periods = max(ceil_div(l2_size, each), ceil_div(_LEAST_WINDOW, period))
        stretch = Stretch(span, period, 0, periods)
        full = next((n for n in span if touched[n] - touched[span.start] >= l2_size), span.stop)
        yield replace(stretch, warm_up=max(stretch.context, full - span.start))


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
