"""Chooses which buffers give up their memory between their uses. All of it is plain data.

A linear scan of the steps evicts the cheapest live buffer wherever too much is live. An evicted
buffer needs memory only at its uses; neighbouring uses then share one live range wherever there is
room again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from heapq import heappop, heappush
from itertools import pairwise
from typing import NamedTuple

from ...transforms.analysis.addresses import Lifetime, fits, live_bytes

_SHARES = (1, 0.9, 0.75, 0.5, 0)
"""Of the memory, to aim for in turn. Buffers of mixed sizes leave gaps between them."""
_LONGEST_GAP = 256
"""In steps, between two uses of one live range. It keeps the search linear."""

LiveRanges = dict[int, list[list[int]]]
"""For the number of each evicted buffer: the steps of its uses, grouped into live ranges."""


class Tenant(NamedTuple):
    lifetime: Lifetime
    uses: Sequence[tuple[int, Hashable]]
    """The step and the block of each."""
    cost: float | None
    """Of evicting it. None if that cannot be done."""


def split_live_ranges(tenants: Sequence[Tenant], free: int) -> LiveRanges:
    """If the buffers cannot be made to fit, all that can be evicted is."""
    live_ranges: LiveRanges = {}
    for share in _SHARES:
        limit = int(free * share)
        live_ranges = _live_ranges(tenants, _evicted(tenants, limit), limit)
        if fits(_lifetimes(tenants, live_ranges), free):
            break
    return live_ranges


def _lifetimes(tenants: Sequence[Tenant], live_ranges: LiveRanges) -> list[Lifetime]:
    return [
        Lifetime(steps[0], steps[-1], size)
        for n, ((first, last, size), _, _) in enumerate(tenants)
        for steps in live_ranges.get(n, [(first, last)])
    ]


def _evicted(tenants: Sequence[Tenant], limit: int) -> list[int]:
    starting: dict[int, list[int]] = defaultdict(list)
    ending: dict[int, list[int]] = defaultdict(list)
    used: dict[int, set[int]] = defaultdict(set)
    for n, (lifetime, uses, _) in enumerate(tenants):
        starting[lifetime.first].append(n)
        ending[lifetime.last].append(n)
        for step, _ in uses:
            used[step].add(n)
    sizes = [tenant.lifetime.size for tenant in tenants]
    evicted: set[int] = set()
    candidates: list[tuple[float, int]] = []
    resident = 0
    for step in sorted({*starting, *ending, *used}):
        for n in starting[step]:
            (first, last, size), _, cost = tenants[n]
            resident += size
            if cost is not None:
                heappush(candidates, (cost / (size * (last - first + 1)), n))
        visiting = sum(sizes[n] for n in used[step] & evicted)
        needed_here: list[tuple[float, int]] = []
        while resident + visiting > limit and candidates:
            _, n = entry = heappop(candidates)
            if n in used[step] and limit:
                needed_here.append(entry)
            elif tenants[n].lifetime.last >= step:
                evicted.add(n)
                resident -= sizes[n]
        for entry in needed_here:
            heappush(candidates, entry)
        resident -= sum(sizes[n] for n in ending[step] if n not in evicted)
    return sorted(evicted)


def _live_ranges(tenants: Sequence[Tenant], evicted: Sequence[int], limit: int) -> LiveRanges:
    live_ranges: LiveRanges = {n: [[step] for step, _ in tenants[n].uses] for n in evicted}
    lifetimes = _lifetimes(tenants, live_ranges)
    live = live_bytes(lifetimes, max(x.last for x in lifetimes) + 1)
    gaps = [
        (end - start, start + 1, end, n)
        for n in evicted
        for (start, block), (end, next_block) in pairwise(tenants[n].uses)
        if block == next_block and end - start <= _LONGEST_GAP
    ]
    bridged: set[tuple[int, int]] = set()
    for _, start, end, n in sorted(gaps):
        raised = [taken + tenants[n].lifetime.size for taken in live[start:end]]
        if limit and max(raised, default=0) <= limit:
            live[start:end] = raised
            bridged.add((n, end))
    for n in evicted:
        live_ranges[n] = []
        for step, _ in tenants[n].uses:
            if (n, step) not in bridged:
                live_ranges[n].append([])
            live_ranges[n][-1].append(step)
    return live_ranges
