"""How many of each buffer a loop needs to keep its busiest pipe busy. All of it is plain data.

A buffer is held from the start of its first instruction to the end of its last, so with n slots a
iteration takes at least 1/n of that time. That says where one more slot helps the most. A short run
of the loop on in-order pipes then says which choice is the fastest.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Generic, NamedTuple, TypeVar

from ...tile_dialect.hardware.units import Pipe, Space

B = TypeVar("B", bound=Hashable)

_SLACK = 0.9
"""A buffer gets further slots until it would allow an iteration in this share of the least time."""


class Work(NamedTuple):
    """One instruction of an iteration."""

    pipe: Pipe
    cycles: float
    latency: float
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]


class Iteration(Generic[B]):
    """`sizes` has the buffers that may get slots, and `room` the bytes for further ones."""

    def __init__(
        self, works: Sequence[Work], sizes: Mapping[B, tuple[Space, int]], room: Mapping[Space, int]
    ) -> None:
        self._sizes, self._room = sizes, room
        buffers = [*sizes, *(x for work in works for x in (*work.reads, *work.writes))]
        self._numbers = numbers = {buffer: n for n, buffer in enumerate(dict.fromkeys(buffers))}
        self._numbered = [
            (pipe, cycles, latency, [numbers[x] for x in reads], [numbers[x] for x in writes])
            for pipe, cycles, latency, reads, writes in works
        ]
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
        """For a body of that many iterations. Each count divides it."""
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

    def time(self, slots: Mapping[B, int], iterations: Sequence[int]) -> float:
        """Of the iterations with these numbers, one after another."""
        return max(self._ends(slots, iterations), default=0)

    def least_time(self, iterations: int) -> float:
        """With no limit on memory."""
        return self.time(dict.fromkeys(self._sizes, iterations), range(iterations))

    def _ends(self, slots: Mapping[B, int], iterations: Sequence[int]) -> list[float]:
        counts = [1] * len(self._numbers)
        for buffer, count in slots.items():
            counts[self._numbers[buffer]] = count
        *bases, total = accumulate(counts, initial=0)
        written, read = [0.0] * total, [0.0] * total
        free: dict[Pipe, float] = defaultdict(float)
        ends: list[float] = []
        for iteration in iterations:
            slot = [base + iteration % count for base, count in zip(bases, counts)]
            for pipe, cycles, latency, reads, writes in self._numbered:
                start = free[pipe]
                for n in reads:
                    start = max(start, written[slot[n]])
                for n in writes:
                    start = max(start, read[slot[n]])
                free[pipe] = start + cycles
                ends.append(end := start + cycles + latency)
                for n in reads:
                    read[slot[n]] = max(read[slot[n]], end)
                for n in writes:
                    written[slot[n]] = max(written[slot[n]], end)
        return ends
