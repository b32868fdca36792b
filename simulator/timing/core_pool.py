"""Hands the free cores of one chip to the tasks that are ready for them."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core
from .timeline import CoreId


class CorePool:
    """The earliest task goes first, to the lowest free core of its kind."""

    def __init__(self, rank: int, chip: Chip) -> None:
        self._rank = rank
        self._free = {kind: set(range(chip.cores[kind])) for kind in Core}
        self._group = chip.cores[Core.AIV] // chip.cores[Core.AIC]
        self._ready: dict[Core | None, list[int]] = {kind: [] for kind in (*Core, None)}

    def request(self, task: int, kind: Core | None) -> None:
        """A `kind` of None asks for a cube core together with its vector cores."""
        heappush(self._ready[kind], task)

    def release(self, core: CoreId) -> None:
        self._free[core.kind].add(core.number)

    def grants(self) -> Iterator[tuple[int, list[CoreId]]]:
        """The tasks that can start now, each with its cores."""
        kinds = [kind for kind, ready in self._ready.items() if ready]
        while kinds:
            kind = min(kinds, key=lambda kind: self._ready[kind][0])
            if cores := self._lowest_free(kind):
                for core in cores:
                    self._free[core.kind].remove(core.number)
                yield heappop(self._ready[kind]), cores
            if not cores or not self._ready[kind]:
                kinds.remove(kind)

    def _lowest_free(self, kind: Core | None) -> list[CoreId]:
        if kind is not None:
            free = self._free[kind]
            return [CoreId(self._rank, kind, min(free))] if free else []
        for cube in sorted(self._free[Core.AIC]):
            vectors = range(cube * self._group, (cube + 1) * self._group)
            if self._free[Core.AIV].issuperset(vectors):
                partners = (CoreId(self._rank, Core.AIV, number) for number in vectors)
                return [CoreId(self._rank, Core.AIC, cube), *partners]
        return []
