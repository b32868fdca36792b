"""What both reports show of a run, and what they leave out to stay small."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...frontend.driver.compile_and_run import Run
from ...simulator.analysis.critical_path import Cause, Segment, critical_path, folded
from ...simulator.analysis.links import Executed, instructions
from ...simulator.analysis.run_size import step_count
from ...simulator.analysis.signal_waits import signal_waits
from ...simulator.analysis.stalls import stalls
from ...simulator.analysis.task_groups import leaf_of
from ...simulator.analysis.throughput import throughput
from ...simulator.state.memory import verb
from ...simulator.state.steps import Work
from ...simulator.timing.timeline import CoreId, TaskSpan
from ...tile_dialect.diagnostics import Position, format_bytes
from .attribution import Attribution

MAX_INSTRUCTIONS = 100_000
MAX_TASKS = 30_000
MAX_SEGMENTS = 20_000
_TRAFFIC_INTERVALS = 1_000


class Digest:
    """Figures cover the whole run. Only the tasks, instructions and segments are a selection."""

    def __init__(self, run: Run) -> None:
        self.run, self.chip = run, run.compiled.chip
        self.title = f"@{run.compiled.name} on a simulated {self.chip}"
        self.launch = run.report.launch_cycles
        self.attribution = Attribution(run)
        self.timeline = run.timeline or []
        self.path = critical_path(self.timeline)
        self.stalls = stalls(self.timeline)
        self.traffic = throughput(self.timeline, _TRAFFIC_INTERVALS)

        tasks = [task for task in self.timeline if task.cores]
        self.ranks = run.report.ranks
        self.critical = dict.fromkeys(x.task for x in self.path if x.task.cores)
        self.leaves: dict[str, list[TaskSpan]] = defaultdict(list)
        for task in tasks:
            self.leaves[leaf_of(task)].append(task)
        self.samples = {name: max(own, key=self._interest) for name, own in self.leaves.items()}
        """For each leaf its longest task on the critical path, else its longest."""

        waits = signal_waits(self.timeline)
        self.waits = waits[:MAX_TASKS]
        self._signals = {signal.flight: signal for wait in waits for signal in wait.signals}
        senders = [wait.signals[-1].sender for wait in self.waits if wait.signals]

        # Cores go by number first, so that every rank and kind has some that are shown in full.
        by_core = sorted(tasks, key=lambda task: (task.cores[0].core.number, task.cores[0].core))
        in_order = [*self.samples.values(), *self.critical, *senders, *by_core]
        wanted = list(dict.fromkeys(in_order))[:MAX_TASKS]
        self.tasks = sorted(wanted, key=lambda task: (task.picked, task.node.number))
        self.segments = folded(self.path, MAX_SEGMENTS)
        self.instructions: dict[TaskSpan, list[Executed]] = {}
        """A task that is not here is folded: only the busy share of each pipe is shown."""
        self.cut_at: dict[TaskSpan, float] = {}
        """When the first instruction starts that is left out of a task."""
        self._choose_instructions(wanted)
        self.omissions = self._omissions(len(tasks), len(waits))

    def core_name(self, core: CoreId, *, padded: bool = False) -> str:
        """Padded names sort as their numbers do."""
        return self.in_rank(core.rank, f"{core.kind} {core.number:0{2 * padded}}", padded=padded)

    def in_rank(self, rank: int, name: str, *, padded: bool = False) -> str:
        return f"rank {rank:0{len(str(self.ranks - 1)) * padded}} " * (self.ranks > 1) + name

    def origin(self, segment: Segment) -> tuple[str, Position | None]:
        """What a segment of the critical path belongs to, and the source that it counts for."""
        step, task = segment.step, segment.task
        if signal := self._signals.get(task):
            sender = signal.sender.node
            return f"rank {sender.rank}", self.attribution.position(sender.op, signal.op)
        name = step.name if isinstance(step, Work) else leaf_of(task)
        return name, self.attribution.position(task.node.op, step.op if step else None)

    def _interest(self, task: TaskSpan) -> tuple[bool, float]:
        return task in self.critical, round(task.end - task.start, 3)

    def _choose_instructions(self, wanted: Sequence[TaskSpan]) -> None:
        room = MAX_INSTRUCTIONS
        # Short samples go first, so that the long ones share whatever is left.
        samples = [(task, instructions(task)) for task in wanted[: len(self.samples)]]
        for number, (task, found) in enumerate(sorted(samples, key=lambda pair: len(pair[1]))):
            share = room // (len(samples) - number)
            if len(found) > share:
                self.cut_at[task] = found[share].span.start
            self.instructions[task] = found[:share]
            room -= min(len(found), share)
        for task in wanted[len(samples) :]:
            if len(found := instructions(task)) > room:
                break
            self.instructions[task] = found
            room -= len(found)

    def _omissions(self, tasks: int, waits: int) -> list[str]:
        notes: list[str] = []
        if self.run.timeline is None:
            notes.append(
                "The timeline, the critical path, stalls, the roofline, buffers and the task graph "
                f"need a record of all {step_count(self.run.op_groups):,} steps. For those, time a "
                "smaller part, or add --trace, which records any run that fits in memory."
            )
        if len(self.tasks) < tasks:
            notes.append(
                f"Only {len(self.tasks):,} of the {tasks:,} tasks are drawn: those on the critical "
                "path or with a wait's last signal, then those of the lowest cores."
            )
        if len(self.instructions) < len(self.tasks):
            notes.append(
                f"Instructions are drawn for {len(self.instructions):,} of the {tasks:,} tasks: "
                "one of each leaf, those on the critical path or with a wait's last signal, then "
                "those of the lowest cores. The others are folded to the busy share of each pipe."
            )
        if len(self.waits) < waits:
            notes.append(f"Only the first {len(self.waits):,} of {waits:,} waits are drawn.")
        if self.cut_at:
            notes.append(f"{len(self.cut_at):,} long task(s) show only their first instructions.")
        if len(self.segments) < len(self.path):
            notes.append(
                f"The critical path's {len(self.path):,} segments are drawn as "
                f"{len(self.segments):,}, each named after the longest that it covers."
            )
        return notes


def cause_name(segment: Segment) -> str:
    if not isinstance(step := segment.step, Work):
        return segment.cause.value
    return f"{step.pipe} {'busy' if segment.cause is Cause.WORK else 'latency'}"


def transfer_of(executed: Executed) -> str:
    """What an instruction does in global memory, or nothing."""
    if (access := executed.span.access) is None:
        return ""
    return f"{verb(access.mode)} {format_bytes(access.region.size)} of {access.storage.name}"
