"""Steps the ranks of a group, for the reference interpreter and the simulator alike.

Each rank's root submits jobs in program order. A job runs once those that it follows are done, so
one that waits holds back nothing else. The run goes in rounds:

1. The ranks, in any order, do all that they can.
2. They do so again in rising order, now also the jobs that must have a fixed order.
3. Each wait whose counter has its value is met.

Waits look at their counters only when nothing else can happen, and so every order of the ranks
meets the same waits with the same signals.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from random import Random
from threading import Semaphore, Thread
from typing import NamedTuple

from xdsl.ir import Operation

from ..diagnostics import CompileError, Diagnostic, Note
from ..host.lazy import Array
from ..interpreter.budget import Budget
from .windows import Windows

_LISTED_WAITS = 2
"""For each rank, in the report of a deadlock."""


class DeadlockError(CompileError):
    """Some waits can never be met."""


class Wait(NamedTuple):
    op: Operation
    counter: Array
    """One element of a shared tensor."""
    expected: int

    @property
    def value(self) -> int:
        return self.counter.item()


@dataclass(eq=False, slots=True)
class Job:
    number: int
    rank: int
    steps: Iterator[Wait] | None
    """Iterating does the work, and stops at each wait. None once it is done."""
    in_rank_order: bool
    unmet: int = 0
    successors: list[Job] = field(default_factory=list["Job"])

    @property
    def is_done(self) -> bool:
        return self.steps is None


class _Stopped(BaseException):
    """Unwinds a root that will not be resumed."""


class _Root:
    """A function that can be suspended. It has a thread, but never runs beside another."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.awaited: Job | None = None
        self.is_finished = self.is_stopped = False
        self._function, self._failure = function, list[BaseException]()
        self._resumed, self._suspended = Semaphore(0), Semaphore(0)
        self._thread = Thread(target=copy_context().run, args=[self._run], daemon=True)

    def _run(self) -> None:
        try:
            self._function()
        except BaseException as error:
            self._failure.append(error)
        self.is_finished = True
        self._suspended.release()

    def resume(self) -> None:
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._resumed.release()
        self._suspended.acquire()
        if self._failure:
            raise self._failure.pop()

    def suspend(self) -> None:
        self._suspended.release()
        self._resumed.acquire()
        if self.is_stopped:
            raise _Stopped

    def stop(self) -> None:
        self.is_stopped = True
        self._resumed.release()


class Lockstep:
    def __init__(self, size: int, budget: Budget, shuffle: int | None = None) -> None:
        """With a seed in `shuffle`, each round takes the ranks in another order."""
        self.windows = Windows(size, budget)
        self.round = 0
        self._random = None if shuffle is None else Random(shuffle)
        self._numbers = count()
        self._roots: list[_Root] = []
        self._ready: list[list[tuple[int, Job]]] = [[] for _ in range(size)]
        self._held: list[list[Job]] = [[] for _ in range(size)]
        self._waiting: dict[Job, Wait] = {}
        self._in_rank_order = False

    def submit(
        self, rank: int, steps: Iterator[Wait], after: Iterable[Job], *, in_rank_order: bool = False
    ) -> Job:
        """For a root. The job runs at once if it can."""
        if self._roots[rank].is_stopped:
            raise _Stopped
        job = Job(next(self._numbers), rank, steps, in_rank_order)
        for earlier in after:
            if not earlier.is_done:
                job.unmet += 1
                earlier.successors.append(job)
        if not job.unmet:
            self._start(job)
        return job

    def finish(self, job: Job) -> None:
        """For a root. It stops until the job is done."""
        if not job.is_done:
            root = self._roots[job.rank]
            root.awaited = job
            root.suspend()

    def run(self, roots: Sequence[Callable[[], None]]) -> None:
        """Runs each rank's root and all of its jobs. Raises `DeadlockError`."""
        self._roots = list(map(_Root, roots))
        try:
            ranks = list(range(len(roots)))
            while ranks:
                self._run_round(ranks)
                self.round += 1
                ranks = self._meet_waits()
        finally:
            for root in self._roots:
                root.stop()
        if self._waiting:
            raise DeadlockError(self._deadlock())

    def _run_round(self, ranks: list[int]) -> None:
        self._in_rank_order = False
        for rank in self._random.sample(ranks, len(ranks)) if self._random else ranks:
            self._advance(rank)
        self._in_rank_order = True
        for rank in ranks:
            while self._held[rank]:
                self._make_ready(self._held[rank].pop())
            self._advance(rank)

    def _advance(self, rank: int) -> None:
        ready, root = self._ready[rank], self._roots[rank]
        try:
            while ready:
                self._start(heappop(ready)[1])
            if not root.is_finished and (root.awaited is None or root.awaited.is_done):
                root.resume()
        except CompileError as error:
            raise self._on_rank(error, rank) from None

    def _on_rank(self, error: CompileError, rank: int) -> CompileError:
        note = Diagnostic(f"this is on rank {rank} of {self.windows.size}", severity="note")
        return type(error)(*error.diagnostics, note)

    def _make_ready(self, job: Job) -> None:
        heappush(self._ready[job.rank], (job.number, job))

    def _start(self, job: Job) -> None:
        if job.in_rank_order and not self._in_rank_order:
            self._held[job.rank].append(job)
        else:
            self._step(job)

    def _step(self, job: Job) -> None:
        assert job.steps is not None
        if (wait := next(job.steps, None)) is not None:
            self._waiting[job] = wait
            return
        job.steps = None
        self._waiting.pop(job, None)
        for later in job.successors:
            later.unmet -= 1
            if not later.unmet:
                self._make_ready(later)
        job.successors.clear()

    def _meet_waits(self) -> list[int]:
        """Gives the ranks that can go on."""
        woken: set[int] = set()
        for job in self._waiting_jobs():
            while (wait := self._waiting.get(job)) is not None and wait.value == wait.expected:
                woken.add(job.rank)
                try:
                    self._step(job)
                except CompileError as error:
                    raise self._on_rank(error, job.rank) from None
        return sorted(woken)

    def _waiting_jobs(self) -> list[Job]:
        return sorted(self._waiting, key=lambda job: (job.rank, job.number))

    def _deadlock(self) -> Diagnostic:
        waits: dict[int, list[Wait]] = {}
        for job in self._waiting_jobs():
            waits.setdefault(job.rank, []).append(self._waiting[job])
        notes: list[Note | str] = []
        for rank, own in waits.items():
            notes += (self._describe(rank, wait) for wait in own[:_LISTED_WAITS])
            if len(own) > _LISTED_WAITS:
                notes.append(f"rank {rank} has {len(own) - _LISTED_WAITS} more such wait(s)")
        if ended := [str(rank) for rank in range(self.windows.size) if rank not in waits]:
            notes.append(f"the ranks that have finished are {', '.join(ended)}")
        message = f"deadlock: {len(waits)} of {self.windows.size} rank(s) wait forever"
        return Diagnostic.at(next(iter(waits.values()))[0].op, message, *notes)

    def _describe(self, rank: int, wait: Wait) -> Note:
        found = wait.value
        overshoots = 0 < wait.expected < found or found < wait.expected < 0
        return Note.at(
            wait.op,
            f"rank {rank} waits here for {self.windows.describe(wait.counter)} to equal "
            f"{wait.expected}, and it {'overshoots to' if overshoots else 'stays at'} {found}",
        )
