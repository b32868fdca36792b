"""The times for which ranks wait for signals. The control processor waits, so no core is held."""

from __future__ import annotations

from typing import NamedTuple

from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.shmem import ShmemWaitUntilOp
from ..task_graph import Node
from ..timeline import TaskSpan, Timeline


class SignalWait(NamedTuple):
    task: TaskSpan
    name: str
    start: float
    """When only signals held it back, or when its rank's previous wait ended if that is later."""


def signal_waits(timeline: Timeline) -> list[SignalWait]:
    """In the order in which they end. Those of one rank do not overlap."""
    waits: list[SignalWait] = []
    busy_until: dict[int, float] = {}
    for task in sorted((x for x in timeline if not x.cores), key=lambda task: task.end):
        node = task.node
        if isinstance(node.op, CallOp) and node.delay:
            start = max(_ready_but_for_signals(node, timeline), busy_until.get(node.rank, 0.0))
            waits.append(SignalWait(task, node.op.callee, start))
            busy_until[node.rank] = task.end
    return waits


def _ready_but_for_signals(node: Node, timeline: Timeline) -> float:
    ready, pending = 0.0, list(node.after)
    while pending:
        earlier = pending.pop()
        if isinstance(earlier.op, ShmemWaitUntilOp):
            pending += earlier.after
        elif earlier.op is not None or not earlier.delay:
            ready = max(ready, timeline[earlier.number].end)
    return ready
