"""The times for which ranks wait for signals. The control processor waits, so no core is held."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import Operation

from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.shmem import ShmemWaitUntilOp
from ..state.task_graph import Node
from ..timing.timeline import TaskSpan, Timeline


class SentSignal(NamedTuple):
    sender: TaskSpan
    op: Operation
    flight: TaskSpan
    """From the end of the sender until the signal arrives."""


class SignalWait(NamedTuple):
    task: TaskSpan
    name: str
    start: float
    """When only signals held it back, or when its rank's previous wait ended if that is later."""
    signals: list[SentSignal]
    """In the order of arrival. Those from tasks that it follows anyway are left out."""


def signal_waits(timeline: Timeline) -> list[SignalWait]:
    """In the order in which they end. Those of one rank do not overlap."""
    waits: list[SignalWait] = []
    busy_until: dict[int, float] = {}
    for task in sorted((x for x in timeline if not x.cores), key=lambda task: task.end):
        node = task.node
        if isinstance(node.op, CallOp) and node.delay:
            ready, signals = _awaited(node, timeline)
            start = max(ready, busy_until.get(node.rank, 0.0))
            waits.append(SignalWait(task, node.op.callee, start, signals))
            busy_until[node.rank] = task.end
    return waits


def _awaited(task: Node, timeline: Timeline) -> tuple[float, list[SentSignal]]:
    """When a task of waits is ready but for signals, and those signals."""
    ready, signals, pending = 0.0, list[SentSignal](), [task]
    while pending:
        wait = pending.pop()
        # Of signals that arrive together, the last is the one that the critical path goes through.
        freed_by = timeline[wait.number].freed_by
        spans = [timeline[x.number] for x in wait.after]
        for earlier in sorted(spans, key=lambda x: x is freed_by):
            node = earlier.node
            if isinstance(node.op, ShmemWaitUntilOp):
                pending.append(node)
            elif node.op is None and node.delay:
                (sender,) = node.after
                op = _signal_op(sender, wait)
                signals.append(SentSignal(timeline[sender.number], op, earlier))
            else:
                ready = max(ready, earlier.end)
    return ready, sorted(signals, key=lambda signal: signal.flight.end)


def _signal_op(sender: Node, wait: Node) -> Operation:
    """The last op of a task that changes the counter of a wait."""
    (counter,) = wait.accesses
    return next(
        access.work.op
        for access in reversed(sender.accesses)
        if access.storage is counter.storage and access.region.start == counter.region.start
    )
