"""Finds the kernels that repeat, as the layers of a model do, so that few of them need be timed.

Of a periodic stretch of the program, only a window of whole periods in its middle is timed, with a
few kernels on either side. Every kernel that is left out takes the time of its twin in the window,
and only leaves its data in L2. Kernels that wait for no earlier period run long before their turn,
so all of those are timed, beside the first periods.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, groupby
from math import ceil, inf, prod
from operator import add, sub
from typing import NamedTuple

from ...tile_dialect.types.shaped import ceil_div
from ..state.memory import READ, Mode, Storage
from ..state.regions import Region
from ..state.steps import GlobalAccess
from ..state.task_graph import Node, host_steps

_CANDIDATES = 4
"""The periods that are tried from each kernel: the distances to its next few repeats."""
_LEAST_WINDOW = 8
"""In kernels. A few in a row run at the same time."""
_LONG_AGO = 4
"""In kernels. Beyond that, it matters little just when an input was last used."""
_MOST_BORROWED = 0.1
"""How much work outside the stretches may take its time from them, as a share of theirs."""
_LEAST_SAVED = 0.2
"""Of the work that is timed. Less is not worth the error of borrowing."""
_MOST_AHEAD = 0.25
"""Of a stretch's work. If more is free to run ahead, it fills the cores and so keeps its order."""
_TURNOVERS = 2
"""Of L2, which settle what it holds and which of that is dirty."""
_LARGEST_PIECE = 2**17
"""In bytes, about those of a large copy."""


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


class _Place(NamedTuple):
    """Of a window. All are in kernels."""

    phase: int
    """Where in a period it starts."""
    warm_up: int
    """How many are timed before it."""
    cool_down: int
    reach: int
    """How much later its length is measured again."""

    @staticmethod
    def anywhere(phase: int, length: int) -> _Place:
        margin = ceil_div(length, 4)
        return _Place(phase, margin, margin, margin // 2)

    @staticmethod
    def at_cuts(first: int, second: int, third: int) -> _Place:
        return _Place(second + 1, second + 1 - first, third - second, third - second)


@dataclass(frozen=True)
class Stretch:
    """Kernels that repeat, by their numbers."""

    kernels: range
    period: int
    ahead: frozenset[int]
    """Those that wait for nothing in the period before."""
    lead: int
    """How many are timed at its start, where L2 is cold and those run ahead."""
    length: int
    """Of the window."""
    place: _Place

    @property
    def window(self) -> range:
        middle = (len(self.kernels) - self.length - self.period) // 2
        least = max(middle, self.lead + self.place.warm_up)
        start = self.kernels.start + least + (self.place.phase - least) % self.period
        return range(start, start + self.length)

    @property
    def timed(self) -> range:
        window = self.window
        return range(window.start - self.place.warm_up, window.stop + self.place.cool_down)

    @property
    def dropped(self) -> list[int]:
        """None if the stretch is too short for its window."""
        timed = self.timed
        later = self.kernels[self.lead :] if timed.stop < self.kernels.stop else ()
        return [n for n in later if n not in timed and n not in self.ahead]

    def twins(self) -> dict[int, int]:
        """What precedes the window keeps its own time, which it may share with other work."""
        window = self.window
        borrowers = {*self.dropped, *range(window.start, self.timed.stop)} - self.ahead
        return {n: window[(n - window.start) % self.length] for n in borrowers}

    def with_longer_lead(self) -> Stretch:
        return replace(self, lead=2 * self.lead)

    def with_longer_window(self) -> Stretch:
        length = 2 * self.length
        return replace(self, length=length, place=_Place.anywhere(self.place.phase, length))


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
        footprint = sum(region.size for x, region, _ in set(accesses) if x.ring is None)
        kernels.append(Kernel(tasks, traces, symbol, footprint, host_steps(tasks)))
    return kernels


def stretches_of(kernels: Sequence[Kernel], l2_size: int) -> Iterator[Stretch]:
    for span, period in _repeats([kernel.symbol for kernel in kernels]):
        own = kernels[span.start : span.stop]
        steps = [0, *accumulate(kernel.host_steps for kernel in own)]
        depths = _depths(own[: 3 * period])
        free = {n for n in range(period) if depths[n + period] == depths[n + 2 * period]}
        share = sum(own[n].host_steps for n in free) / max(steps[period], 1)
        if share > _MOST_AHEAD:
            free, share = set[int](), 0
        ahead = frozenset(number for phase in free for number in span[phase::period])
        # A period that does not fit L2 finds it as cold as the first one does.
        fits = sum(kernel.footprint for kernel in own[:period]) < l2_size
        lead = max(ceil(share * len(span)), period if ahead or fits else 0)
        length = period * ceil_div(_LEAST_WINDOW, period)
        cuts = _cuts(depths, period, free)
        at_cuts = map(_Place.at_cuts, cuts, cuts[1:], cuts[2:])
        for places in (at_cuts, (_Place.anywhere(phase, length) for phase in range(period))):
            choices = (Stretch(span, period, ahead, lead, length, place) for place in places)
            costs = {
                x: steps[x.timed.stop - span.start] - steps[x.timed.start - span.start]
                for x in choices
                if x.timed.stop < span.stop
            }
            if costs:
                yield min(costs, key=costs.__getitem__)
                break


def twins_of(
    kernels: Sequence[Kernel], stretches: Sequence[Stretch]
) -> tuple[dict[int, int], set[int]]:
    """The kernel whose time each takes, if not its own, and those that need not be timed at all.

    A first or last layer seldom repeats exactly, but its costly kernels do. Their neighbours
    differ, and so may their times, so they get twins only while they are a small part of the whole.
    """
    twins = {number: twin for x in stretches for number, twin in x.twins().items()}
    dropped = {number for stretch in stretches for number in stretch.dropped}
    known = {kernels[n].traces: n for x in stretches for n in x.window if n not in x.ahead}
    inside = {number for stretch in stretches for number in stretch.kernels}
    room = _MOST_BORROWED * sum(kernels[number].host_steps for number in twins)
    others = (pair for pair in enumerate(kernels) if pair[0] not in inside)
    borrowed: dict[int, int] = {}
    for number, kernel in sorted(others, key=lambda pair: -pair[1].host_steps):
        if kernel.traces in known and kernel.host_steps <= room:
            borrowed[number], room = known[kernel.traces], room - kernel.host_steps
    timed = sum(x.host_steps for number, x in enumerate(kernels) if number not in dropped)
    if sum(kernels[number].host_steps for number in borrowed) < _LEAST_SAVED * timed:
        return twins, dropped
    return twins | borrowed, dropped | borrowed.keys()


def warm_l2(nodes: Sequence[Node], ahead: Container[Node], l2_size: int) -> None:
    """Lets the nodes that stand for dropped kernels leave in L2 what the next timed ones find."""
    seen: set[tuple[Storage, Region, Mode]] = set()
    sizes: Counter[Storage] = Counter()
    room = 0
    for node in reversed(nodes):
        if node.op is not None:
            if node not in ahead:
                seen.clear()
                sizes.clear()
                room = _TURNOVERS * l2_size
            continue
        cached: list[GlobalAccess] = []
        for access in reversed(node.outline):
            if room <= 0:
                break
            storage, region, mode, work = access
            if (storage, region, mode) not in seen and work.path and not work.bypasses_l2:
                seen.add((storage, region, mode))
                cached += (access._replace(region=x) for x in _pieces(region))
                new = min(region.size, storage.size - sizes[storage])
                sizes[storage], room = sizes[storage] + new, room - new
        node.cached = cached[::-1]


def _pieces(region: Region) -> list[Region]:
    """The last first. What one access brings to L2 leaves it together, so none may be large."""
    if region.size <= _LARGEST_PIECE:
        return [region]
    frame, low, sizes = region.frame, region.low, tuple(map(sub, region.high, region.low))
    axis = next(axis for axis, size in enumerate(sizes) if size > 1)
    first = tuple(size // 2 if n == axis else size for n, size in enumerate(sizes))
    skipped = tuple(size if n == axis else 0 for n, size in enumerate(first))
    second = Region.box(frame, tuple(map(add, low, skipped)), tuple(map(sub, sizes, skipped)))
    return _pieces(second) + _pieces(Region.box(frame, low, first))


def _depths(kernels: Sequence[Kernel]) -> list[int]:
    """The longest chain of kernels that ends in each, if whole tensors ordered them."""
    latest: dict[Storage, dict[tuple[int, int, bool], int]] = defaultdict(dict)
    depths: list[int] = []
    for kernel in kernels:
        frames = {(x, at.frame, mode) for node in kernel.tasks for x, at, mode in node.declared}
        uses = [(x, low, low + prod(shape), mode != READ) for x, (low, shape), mode in frames]
        earlier = (
            depth
            for storage, low, high, writes in uses
            for (start, end, wrote), depth in latest[storage].items()
            if (writes or wrote) and low < end and start < high
        )
        depths.append(depth := 1 + max(earlier, default=0))
        for storage, low, high, writes in uses:
            use = low, high, writes
            latest[storage][use] = max(latest[storage].get(use, 0), depth)
    return depths


def _cuts(depths: Sequence[int], period: int, free: Container[int]) -> list[int]:
    """The kernels of three periods that no other overtakes. There the past matters least."""
    bound = {n: depth for n, depth in enumerate(depths) if n % period not in free}
    before = accumulate(bound.values(), max, initial=0)
    after = [*accumulate(reversed(bound.values()), min, initial=inf)][-2::-1]
    places = zip(bound.items(), before, after)
    cuts = [n - period for (n, depth), low, high in places if low < depth < high]
    cuts = [n for n in cuts if 0 <= n < period]
    return [n + periods * period for periods in range(3) for n in cuts]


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
