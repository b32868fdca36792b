"""The time that the chips take: ready tasks go to free cores, whose global copies compete."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.gm_copies import CopyCost, copy_cost
from ..state.memory import READ, Storage
from ..state.regions import Strides
from ..state.steps import GlobalAccess, Work
from ..state.task_graph import Node
from .bandwidth import Bandwidth
from .core_pool import CorePool
from .core_timing import Decoder, PipeTiming, TaskTiming
from .l2 import L2Cache
from .timeline import CoreId, CoreSpan, TaskSpan, Timeline


@dataclass(slots=True)
class _AddressQueue:
    """The loads of one window. They are served line by line in turn, and so all end together."""

    end: float = 0.0


_Flows = Bandwidth[tuple[PipeTiming, float, _AddressQueue | None]]
"""A copy, and the two things that it must outlast: its least time, and its queue."""


def schedule(nodes: Sequence[Node], chip: Chip, *, record: bool = False) -> Timeline:
    """With `record`, the timeline has each task's steps too."""
    return _Scheduler(nodes, chip, record).run()


class _Rank:
    """One chip."""

    def __init__(self, number: int, nodes: Sequence[Node], chip: Chip) -> None:
        self.number = number
        self.cores = CorePool(number, chip)
        accesses = (x for node in nodes for x in (*node.samples, *node.cached))
        self.l2 = L2Cache(chip, (x for x in accesses if x.work.path and self.holds(x)))
        self.memory = _Flows(chip.l2_rate, chip.hbm_rate, chip.l2_store_cost)
        self.link = _Flows(chip.link_rate, chip.link_rate)
        self.queues: dict[tuple[Storage, int], _AddressQueue] = {}

    def holds(self, access: GlobalAccess) -> bool:
        return access.storage.rank in (None, self.number)


@dataclass(eq=False, slots=True)
class _Running:
    span: TaskSpan
    rank: _Rank
    parts_left: int


class _Scheduler:
    def __init__(self, nodes: Sequence[Node], chip: Chip, record: bool) -> None:
        self._chip, self._record = chip, record
        self._now = 0.0
        self._events: list[tuple[float, int, Callable[[Any], None], Any]] = []
        self._turns = count()
        self._spans = [TaskSpan(node, 0, None, 0, 0, 0) for node in nodes]
        self._unmet = [len(node.after) for node in nodes]
        self._successors: list[list[TaskSpan]] = [[] for _ in nodes]
        by_rank: dict[int, list[Node]] = defaultdict(list)
        for node, span in zip(nodes, self._spans):
            by_rank[node.rank].append(node)
            for earlier in node.after:
                self._successors[earlier.number].append(span)
        self._ranks = {rank: _Rank(rank, own, chip) for rank, own in by_rank.items()}
        self._flowing: dict[_Flows, None] = {}
        self._running: dict[TaskTiming, _Running] = {}
        self._decoder = Decoder()
        self._costs: dict[tuple[Work, Strides], tuple[CopyCost, bool]] = {}
        """Of a copy, and whether it bypasses L2."""
        self._last_on: dict[CoreId, TaskSpan] = {}

    def run(self) -> Timeline:
        events, flowing = self._events, self._flowing
        self._make_ready([span for span in self._spans if not span.node.after])
        while events or flowing:
            flows = None
            for other in flowing:
                if flows is None or other.next_change < flows.next_change:
                    flows = other
            if flows is None or (events and events[0][0] < flows.next_change):
                self._now, _, handle, subject = heappop(events)
                handle(subject)
                continue
            self._now = flows.next_change
            moved = flows.advance()
            if flows.next_change == inf:
                del flowing[flows]
            if moved is not None:
                copy, earliest, queue = moved
                if queue is not None and queue.end > earliest:
                    earliest = queue.end
                if earliest > self._now:
                    self._at(earliest, self._end_copy, copy)
                else:
                    self._end_copy(copy)
        return self._spans

    def _at(self, time: float, handle: Callable[[Any], None], subject: Any) -> None:
        heappush(self._events, (time, next(self._turns), handle, subject))

    # Tasks

    def _make_ready(self, spans: list[TaskSpan], freed: _Rank | None = None) -> None:
        ranks = {freed: None} if freed else {}
        while spans:
            span = spans.pop()
            node = span.node
            span.ready = span.picked = span.start = self._now
            if node.core is not None:
                ranks[rank := self._ranks[node.rank]] = None
                rank.cores.request(node.number, None if node.partners else node.core)
            elif node.delay:
                self._at(self._now + node.delay, self._end_delay, span)
            else:
                for access in node.cached:
                    self._ranks[node.rank].l2.touch(access)
                spans += self._end(span)
        for rank in ranks:
            for number, cores in rank.cores.grants():
                self._start_task(self._spans[number], rank, cores)

    def _end(self, span: TaskSpan) -> list[TaskSpan]:
        """Gives the nodes that this one was the last to hold back."""
        span.end = self._now
        successors = self._successors[span.node.number]
        for later in successors:
            self._unmet[later.node.number] -= 1
            later.freed_by = span
        return [later for later in successors if not self._unmet[later.node.number]]

    def _end_delay(self, span: TaskSpan) -> None:
        self._make_ready(self._end(span))

    def _start_task(self, span: TaskSpan, rank: _Rank, cores: Sequence[CoreId]) -> None:
        chip = self._chip
        span.picked, span.start = self._now, self._now + chip.cycles(chip.task_pickup_us)
        for core in cores:
            span.cores.append(CoreSpan(core, self._last_on.get(core)))
            self._last_on[core] = span

        def end_core(time: float, part: CoreSpan) -> None:
            self._at(time, self._end_part, (task, part))

        task = TaskTiming(chip, self._decoder, self._queue_copy, end_core, record=self._record)
        self._running[task] = _Running(span, rank, len(cores))
        for part, (trace, accesses) in zip(span.cores, span.node.parts, strict=True):
            task.start(span.start, part, trace, accesses)

    def _end_part(self, ended: tuple[TaskTiming, CoreSpan]) -> None:
        task, part = ended
        running = self._running[task]
        running.rank.cores.release(part.core)
        running.parts_left -= 1
        if not running.parts_left:
            del self._running[task]
        self._make_ready([] if running.parts_left else self._end(running.span), running.rank)

    # Global copies

    def _queue_copy(self, start: float, copy: PipeTiming) -> None:
        heappush(self._events, (start, next(self._turns), self._start_copy, copy))

    def _start_copy(self, copy: PipeTiming) -> None:
        chip, now, running = self._chip, self._now, self._running[copy.task]
        rank = running.rank
        storage, region, mode, work = access = copy.access
        costs = self._costs.get((work, region.strides)) or self._learn_costs(copy)
        (least, l2_weight, hbm_weight, turn), bypasses_l2 = costs
        flows, hit, queue = rank.memory, 0, None
        if not rank.holds(access):
            flows, miss, turn = rank.link, region.size * l2_weight, 0
            copy.latency += chip.link_latency
        elif bypasses_l2:
            miss = region.size * hbm_weight
        else:
            hit, fetched, evicted = rank.l2.touch(access, running.span.cores[0].core.number)
            miss = fetched * hbm_weight + evicted * chip.write_back_cost
            if not fetched and mode == READ:
                copy.latency = chip.l2_latency
        if turn:
            if (queue := rank.queues.get(address := (storage, region.start))) is None:
                queue = rank.queues[address] = _AddressQueue()
            queue.end = (queue.end if queue.end > now else now) + turn
        owner = copy, now + least, queue
        flows.start(now, owner, copy.path.rate, hit * l2_weight, miss, mode != READ)
        self._flowing[flows] = None

    def _learn_costs(self, copy: PipeTiming) -> tuple[CopyCost, bool]:
        _, region, _, work = copy.access
        pitch, bypasses_l2 = region.strides[0][1] if region.strides else 0, work.bypasses_l2
        shape = region.rows, region.run, pitch
        cost = copy_cost(self._chip, copy.path, *shape, bypasses_l2=bypasses_l2)
        cost = cost._replace(least=max(cost.least, work.cycles * cost.l2_weight))
        self._costs[work, region.strides] = cost, bypasses_l2
        return cost, bypasses_l2

    def _end_copy(self, copy: PipeTiming) -> None:
        copy.end = self._now
        copy.task.resume(copy)
