"""How many of each buffer a loop needs to keep its busiest pipe busy. All of it is plain data.

A buffer is held from the start of its first instruction to the end of its last, so with n slots a
trip takes at least 1/n of that time. That says where one more slot helps the most. A short run of
the loop on in-order pipes then says which choice is the fastest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

from ..tile_dialect.hardware import Pipe, Space

B = TypeVar("B", bound=Hashable)

_SLACK = 0.9
"""A buffer gets further slots until it would allow a trip in this share of the least time."""


class Work(NamedTuple):
    """One instruction of a trip."""

    pipe: Pipe
    cycles: float
    latency: float
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]


class Trip(Generic[B]):
    """`sizes` has the buffers that may get slots, and `room` the bytes for further ones."""

    def __init__(
        self, works: Sequence[Work], sizes: Mapping[B, tuple[Space, int]], room: Mapping[Space, int]
    ) -> None:
        self._works, self._sizes, self._room = works, sizes, room
        busy: dict[Pipe, float] = defaultdict(float)
        for work in works:
            busy[work.pipe] += work.cycles
        self.period = max(busy.values(), default=0)
        """The time of its busiest pipe."""
        self._delayed = {x for work in works if work.latency for x in (*work.reads, *work.writes)}
        """For the others, two slots keep both the writer and the reader busy."""
        taken: dict[Hashable, float] = {}
        self._holds: dict[Hashable, float] = {}
        for work, end in zip(works, self._ends({}, [0])):
            for buffer in (*work.reads, *work.writes):
                start = taken.setdefault(buffer, end - work.latency - work.cycles)
                self._holds[buffer] = max(self._holds.get(buffer, 0), end - start)

    def slots(self, unrolled: int) -> dict[B, int]:
        """For a body of that many trips. Each count divides it."""
        counts = [n for n in range(1, unrolled + 1) if unrolled % n == 0]
        slots, room = dict.fromkeys(self._sizes, 1), dict(self._room)
        wishes = [
            (self._holds.get(buffer, 0) / count, buffer, count, more)
            for count, more in pairwise(counts)
            for buffer in self._sizes
        ]
        for period, buffer, count, more in sorted(wishes, key=lambda wish: -wish[0]):
            space, size = self._sizes[buffer]
            pays = count == 1 or (buffer in self._delayed and period > _SLACK * self.period)
            if pays and slots[buffer] == count and (more - count) * size <= room[space]:
                room[space] -= (more - count) * size
                slots[buffer] = more
        return slots

    def time(self, slots: Mapping[B, int], trips: Sequence[int]) -> float:
        """Of the trips with these numbers, one after another."""
        return max(self._ends(slots, trips), default=0)

    def least_time(self, trips: int) -> float:
        """With no limit on memory."""
        return self.time(dict.fromkeys(self._sizes, trips), range(trips))

    def _ends(self, slots: Mapping[B, int], trips: Sequence[int]) -> list[float]:
        free: dict[Pipe, float] = defaultdict(float)
        written: dict[Hashable, float] = {}
        read: dict[Hashable, float] = {}
        ends: list[float] = []
        for trip in trips:
            slot: dict[Hashable, Hashable] = {b: (b, trip % n) for b, n in slots.items()}
            for pipe, cycles, latency, reads, writes in self._works:
                start = free[pipe]
                for buffer in reads:
                    start = max(start, written.get(slot.get(buffer, buffer), 0))
                for buffer in writes:
                    start = max(start, read.get(slot.get(buffer, buffer), 0))
                free[pipe] = start + cycles
                end = start + cycles + latency
                for times, buffers in ((read, reads), (written, writes)):
                    for buffer in buffers:
                        key = slot.get(buffer, buffer)
                        times[key] = max(times.get(key, 0), end)
                ends.append(end)
        return ends
