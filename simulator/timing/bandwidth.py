"""Shares the bandwidth of L2 and HBM among the copies in flight, as a fluid.

With n copies in flight, each moves its hits at min(its path's rate, L2 / n) and then its misses at
min(its path's rate, HBM / m). n counts each store that L2 is taking in at its cost, and m leaves
those out. m counts a load that hits, since that may be following another core's miss.
"""

from __future__ import annotations

from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Generic, TypeVar

T = TypeVar("T")

_LOADING, _STORING, _MISSING = range(3)


@dataclass(eq=False, slots=True)
class _Lane(Generic[T]):
    """Copies that all move at one speed, so that one running total serves them all."""

    rate: float
    stage: int
    copies: list[tuple[float, int, float, T]]
    """A heap of (the total at which it is through, its turn, its bytes for HBM, its owner)."""
    moved: float = 0.0
    speed: float = 0.0


class Bandwidth(Generic[T]):
    def __init__(self, l2_rate: float, hbm_rate: float, store_cost: float = 1.0) -> None:
        self._l2, self._hbm, self._spared = l2_rate, hbm_rate, 1 - store_cost
        self._lanes: dict[tuple[float, int], _Lane[T]] = {}
        self._active: list[_Lane[T]] = []
        """The lanes that have copies."""
        self._turns = count()
        self._in_flight = self._storing = 0
        self._now = 0.0
        self._first: _Lane[T] | None = None
        self.next_change = inf
        """When `advance` is due, unless another copy starts before."""

    def start(
        self, now: float, owner: T, rate: float, hit: float, miss: float, stores: bool
    ) -> None:
        if (elapsed := now - self._now) > 0:
            self._now = now
            for lane in self._active:
                lane.moved += lane.speed * elapsed
        self._in_flight += 1
        if hit:
            self._storing += stores
            self._enter(rate, _STORING if stores else _LOADING, hit, miss, owner)
        else:
            self._enter(rate, _MISSING, miss, 0, owner)
        self._share()

    def advance(self) -> T | None:
        """Moves on to `next_change`. Gives the owner of the copy that ends then, if one does."""
        if (elapsed := self.next_change - self._now) > 0:
            self._now = self.next_change
            for lane in self._active:
                lane.moved += lane.speed * elapsed
        lane = self._first
        assert lane is not None
        _, _, miss, owner = heappop(lane.copies)
        if not lane.copies:
            self._active.remove(lane)
        if lane.stage == _STORING:
            self._storing -= 1
        if miss:
            self._enter(lane.rate, _MISSING, miss, 0, owner)
        else:
            self._in_flight -= 1
        self._share()
        return None if miss else owner

    def _enter(self, rate: float, stage: int, size: float, then: float, owner: T) -> None:
        if (lane := self._lanes.get((rate, stage))) is None:
            lane = self._lanes[rate, stage] = _Lane[T](rate, stage, [])
        if not lane.copies:
            self._active.append(lane)
        heappush(lane.copies, (lane.moved + size, next(self._turns), then, owner))

    def _share(self) -> None:
        # This runs twice for every copy, and `min` and `max` would double its time.
        soonest = inf
        for lane in self._active:
            if lane.stage == _MISSING:
                speed = self._hbm / (self._in_flight - self._storing)
            else:
                speed = self._l2 / (self._in_flight - self._spared * self._storing)
            if speed > lane.rate:
                speed = lane.rate
            lane.speed = speed
            if (left := (lane.copies[0][0] - lane.moved) / speed) < soonest:
                soonest, self._first = left, lane
        self.next_change = self._now + soonest if soonest > 0 else self._now
