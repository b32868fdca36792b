"""The time that the chip takes: ready tasks go to free cores, whose global copies compete."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from ..tile_dialect.chips import Chip
from ..tile_dialect.hardware import Core, Pipe
from .bandwidth import Bandwidth
from .core_timing import Copy, TaskTiming
from .l2 import L2Cache
from .task_graph import Node

CoreId = tuple[Core, int]


@dataclass(frozen=True)
class Schedule:
    cycles: float
    """From the end of the launch to the end of the last task."""
    busy: dict[CoreId, dict[Pipe, float]]
    """For each core that ran a task."""


def schedule(nodes: Sequence[Node], chip: Chip) -> Schedule:
    return _Scheduler(nodes, chip).run()


class _Scheduler:
    def __init__(self, nodes: Sequence[Node], chip: Chip) -> None:
        self._nodes, self._chip = nodes, chip
        self._now = 0.0
        self._events: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._turns = count()
        self._l2 = L2Cache(chip, (x for node in nodes for x in node.accesses if x.work.path))
        self._bandwidth = Bandwidth[tuple[Copy, float]](chip)
        self._unmet = [len(node.after) for node in nodes]
        self._successors: list[list[Node]] = [[] for _ in nodes]
        for node in nodes:
            for earlier in node.after:
                self._successors[earlier.number].append(node)
        self._ready: dict[Core, list[int]] = {core: [] for core in Core}
        self._free = {core: list(range(chip.cores[core])) for core in Core}
        self._running: dict[TaskTiming, tuple[Node, CoreId]] = {}
        self._busy: dict[CoreId, dict[Pipe, float]] = defaultdict(lambda: dict.fromkeys(Pipe, 0.0))

    def run(self) -> Schedule:
        events, bandwidth = self._events, self._bandwidth
        self._make_ready([node for node in self._nodes if not node.after])
        while events or bandwidth.next_change < inf:
            if events and events[0][0] < bandwidth.next_change:
                self._now, _, handle, subject = heappop(events)
                handle(subject)
                continue
            self._now = bandwidth.next_change
            if (moved := bandwidth.advance()) is not None:
                copy, earliest = moved
                if earliest > self._now:
                    self._at(earliest, self._end_copy, copy)
                else:
                    self._end_copy(copy)
        return Schedule(self._now, dict(self._busy))

    def _at(self, time: float, handle: Callable[[Any], None], subject: Any) -> None:
        heappush(self._events, (time, next(self._turns), handle, subject))

    # Tasks

    def _make_ready(self, nodes: list[Node]) -> None:
        while nodes:
            node = nodes.pop()
            if node.core is None:
                nodes += self._freed_by(node)
            else:
                heappush(self._ready[node.core], node.number)
        for core, ready in self._ready.items():
            while ready and self._free[core]:
                self._start_task(self._nodes[heappop(ready)], (core, heappop(self._free[core])))

    def _freed_by(self, node: Node) -> list[Node]:
        for later in self._successors[node.number]:
            self._unmet[later.number] -= 1
        return [later for later in self._successors[node.number] if not self._unmet[later.number]]

    def _start_task(self, node: Node, core: CoreId) -> None:
        start = self._now + self._chip.cycles(self._chip.task_pickup_us)
        task = TaskTiming(
            node.trace, node.accesses, start, self._chip.queue_depth, self._queue_copy
        )
        self._running[task] = node, core
        self._advance(task)

    def _advance(self, task: TaskTiming) -> None:
        if (end := task.advance()) is not None:
            self._at(end, self._end_task, task)

    def _end_task(self, task: TaskTiming) -> None:
        node, core = self._running.pop(task)
        for pipe, cycles in task.busy():
            self._busy[core][pipe] += cycles
        heappush(self._free[core[0]], core[1])
        self._make_ready(self._freed_by(node))

    # Global copies

    def _queue_copy(self, copy: Copy) -> None:
        self._at(copy.start, self._start_copy, copy)

    def _start_copy(self, copy: Copy) -> None:
        chip, region = self._chip, copy.access.region
        least, penalty = copy.access.work.cycles, 1.0
        if region.strides:
            least = max(least, region.rows * chip.gm_row_cycles)
            if region.strides[0][1] % chip.gm_burst:
                penalty = copy.path.unaligned_penalty
        hit, miss = self._l2.touch(copy.access)
        owner = copy, self._now + least * penalty
        self._bandwidth.start(self._now, owner, copy.path.rate, hit * penalty, miss * penalty)

    def _end_copy(self, copy: Copy) -> None:
        copy.task.end_copy(copy, self._now)
        self._advance(copy.task)
