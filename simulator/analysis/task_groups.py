"""The task graph folded into groups of like tasks, which are laid out in columns."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from ...tile_dialect.ops.call import CallOp
from ..timing.timeline import TaskSpan, Timeline


@dataclass(eq=False)
class TaskGroup:
    tasks: list[TaskSpan] = field(default_factory=list[TaskSpan])
    after: list[int] = field(default_factory=list[int])
    """The groups with a task that one of these follows, less those that the others imply."""
    column: int = 0
    """Further right than those of them that come earlier in the list of groups."""


def leaf_of(task: TaskSpan) -> str:
    """The name of a task's leaf. Empty for a node that has no core."""
    op = task.node.op
    return op.callee if task.cores and isinstance(op, CallOp) else ""


def depths(timeline: Timeline) -> list[int]:
    """For each node, the most tasks on a chain of edges that ends with it."""
    found: list[int] = []
    for task in timeline:
        found.append(max((found[x.number] for x in task.node.after), default=0) + bool(task.cores))
    return found


def task_groups(timeline: Timeline, key: Callable[[TaskSpan], Hashable]) -> list[TaskGroup]:
    """Tasks with equal keys make one group. Groups are in the order of their least depths."""
    depth = depths(timeline)
    numbers: dict[Hashable, int] = {}
    for task in sorted(timeline, key=lambda task: depth[task.node.number]):
        if task.cores:
            numbers.setdefault(key(task), len(numbers))
    groups = [TaskGroup() for _ in numbers]
    # Sets of groups are bit masks. A node with no core stands for the groups that it follows.
    after, stands_for = [0] * len(groups), [0] * len(timeline)
    for task in timeline:
        mask = 0
        for earlier in task.node.after:
            mask |= stands_for[earlier.number]
        if task.cores:
            number = numbers[key(task)]
            groups[number].tasks.append(task)
            after[number] |= mask
            mask = 1 << number
        stands_for[task.node.number] = mask
    ancestors = [0] * len(groups)
    for number, (group, mask) in enumerate(zip(groups, after)):
        while mask:
            group.after.insert(0, other := mask.bit_length() - 1)
            if other < number:
                ancestors[number] |= ancestors[other] | 1 << other
            mask &= ~(ancestors[number] | 1 << other)
        group.column = max((groups[x].column + 1 for x in group.after if x < number), default=0)
    return groups
