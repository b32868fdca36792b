"""Orders a run of instructions by when their pipes can start them. All of it is plain data.

Of the next few that are ready, the one that can start first goes first. So loads move up, and a
pipe does other work while an operand is on its way. Of two that can start together, one that needs
no barrier goes first. Looking only so far ahead keeps the time linear.
"""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from ...tile_dialect.hardware.units import Pipe, Space

_WINDOW = 32


class Job(NamedTuple):
    pipe: Pipe
    cycles: float
    latency: float
    after: Sequence[int]
    """The numbers of the earlier jobs that it depends on."""
    takes: Mapping[Space, int]
    """The bytes of the buffers that become live at it."""


def schedule(
    jobs: Sequence[Job], spare: Mapping[Space, list[int]], ordered_pipes: Container[Pipe]
) -> list[int]:
    """`spare` has the bytes that are free at each job, as they stand. It is used up."""
    followers: list[list[int]] = [[] for _ in jobs]
    for n, job in enumerate(jobs):
        for earlier in job.after:
            followers[earlier].append(n)
    missing = [len(job.after) for job in jobs]
    ready = [n for n in range(min(_WINDOW, len(jobs))) if not missing[n]]
    pipes, order, head = _Pipes(jobs, ordered_pipes), list[int](), 0

    def has_room(n: int) -> bool:
        return n == head or all(min(spare[s][head:n]) >= size for s, size in jobs[n].takes.items())

    def allowed() -> Iterator[int]:
        """A job that waits for memory is not overtaken by its pipe's later wishes for any."""
        waiting: set[Pipe] = set()
        for n in ready:
            if not jobs[n].takes or (jobs[n].pipe not in waiting and has_room(n)):
                yield n
            else:
                waiting.add(jobs[n].pipe)

    while ready:
        chosen = min(allowed(), key=pipes.urgency)
        for space, size in jobs[chosen].takes.items():
            spare[space][head:chosen] = [left - size for left in spare[space][head:chosen]]
        ready.remove(chosen)
        pipes.start(chosen)
        order.append(chosen)
        missing[chosen] = -1
        for n in followers[chosen]:
            missing[n] -= 1
            if not missing[n] and n < head + _WINDOW:
                insort(ready, n)
        while head < len(jobs) and missing[head] < 0:
            if head + _WINDOW < len(jobs) and not missing[head + _WINDOW]:
                ready.append(head + _WINDOW)
            head += 1
    unchanged = _Pipes(jobs, ordered_pipes)
    for n in range(len(jobs)):
        unchanged.start(n)
    return order if pipes.result() <= unchanged.result() else list(range(len(jobs)))


class _Pipes:
    """In-order pipes that run the jobs which they are given."""

    def __init__(self, jobs: Sequence[Job], ordered: Container[Pipe]) -> None:
        self._jobs, self._ordered = jobs, ordered
        self._free: dict[Pipe, float] = defaultdict(float)
        self._ends = [0.0] * len(jobs)
        self._arrivals: dict[int, float] = {}
        self._running: dict[Pipe, set[int]] = defaultdict(set)
        """The jobs since the pipe's last barrier."""
        self._barriers = 0

    def urgency(self, n: int) -> tuple[float, bool]:
        """When it could start, and whether it would need a barrier."""
        job = self._jobs[n]
        if n not in self._arrivals:
            self._arrivals[n] = max((self._ends[earlier] for earlier in job.after), default=0)
        start = max(self._free[job.pipe], self._arrivals[n])
        return start, not self._running[job.pipe].isdisjoint(job.after)

    def start(self, n: int) -> None:
        job, (start, needs_barrier) = self._jobs[n], self.urgency(n)
        if needs_barrier:
            self._running[job.pipe].clear()
            self._barriers += 1
        if job.pipe not in self._ordered:
            self._running[job.pipe].add(n)
        self._free[job.pipe] = start + job.cycles
        self._ends[n] = start + job.cycles + job.latency

    def result(self) -> tuple[int, int]:
        return round(max(self._ends)), self._barriers
