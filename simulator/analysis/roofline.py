"""Each leaf's arithmetic against its traffic to global memory and the time that it took."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...lowering import npu
from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import FRACTAL_ROWS, Core, Pipe
from ..state.steps import Trace, Work
from ..timing.timeline import TaskSpan


@dataclass(frozen=True)
class RooflinePoint:
    """What one kind of core does in some tasks. Rates are for each cycle of one chip."""

    core: Core
    operations: float
    """Two for each multiply-add of the cube; one for each element of a vector instruction."""
    gm_bytes: int
    cycles: float
    """For how long at least one of the tasks had a core, summed over the ranks."""
    peak: float
    """The rate of all cores of this kind on this mix of instructions, with no fixed costs."""

    @property
    def rate(self) -> float:
        return self.operations / self.cycles


def roofline(tasks: Sequence[TaskSpan], chip: Chip) -> list[RooflinePoint]:
    """A point for each kind of core that computes anything in these tasks."""
    operations: dict[Core, float] = defaultdict(float)
    arithmetic: dict[Core, float] = defaultdict(float)
    for work, count in _executions(tasks).items():
        core = Core.AIC if work.pipe is Pipe.M else Core.AIV
        operations[core] += count * _operations(work, chip)
        arithmetic[core] += count * work.arithmetic
    moved, cycles = gm_bytes(tasks), active_cycles(tasks)
    return [
        RooflinePoint(core, total, moved, cycles, total / arithmetic[core] * chip.cores[core])
        for core, total in operations.items()
        if total
    ]


def gm_bytes(tasks: Iterable[TaskSpan]) -> int:
    parts = (part for task in tasks for part in task.node.parts)
    return sum(access.region.size for part in parts for access in part.accesses)


def active_cycles(tasks: Iterable[TaskSpan]) -> float:
    total = 0.0
    covered: dict[int, float] = defaultdict(float)
    for task in sorted(tasks, key=lambda task: task.picked):
        rank = task.node.rank
        total += max(task.end - max(task.picked, covered[rank]), 0.0)
        covered[rank] = max(covered[rank], task.end)
    return total


def _executions(tasks: Iterable[TaskSpan]) -> Counter[Work]:
    # Most tasks share their trace with others, and hashing one would read all its steps.
    traces: dict[int, list[Trace]] = defaultdict(list)
    for task in tasks:
        for trace, _ in task.node.parts:
            traces[id(trace)].append(trace)
    counts: Counter[Work] = Counter()
    for same in traces.values():
        for step in same[0]:
            if type(step) is Work and step.arithmetic:
                counts[step] += len(same)
    return counts


def _operations(work: Work, chip: Chip) -> float:
    if not isinstance(work.op, npu.Instruction):
        return 0.0
    sig = work.op.signature
    if work.pipe is Pipe.M:
        return work.arithmetic * 2 * FRACTAL_ROWS**2 * chip.matmul_depth[sig.inputs[0].dtype]
    largest = max((access.region.size for access in work.accesses), default=0)
    return largest * 8 / max(shaped.dtype.bits for shaped in (*sig.inputs, *sig.results))
