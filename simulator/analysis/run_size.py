"""How large the record of a run would be, from the tasks of one that kept none."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from ..execution.record_size import record_size
from ..state.steps import Trace
from .op_rows import OpGroup


def step_count(groups: Sequence[OpGroup]) -> int:
    """The instructions, flags and barriers that all the tasks run."""
    return sum(map(len, _traces(groups)))


def record_bytes(groups: Sequence[OpGroup]) -> int:
    traces, size_of = _traces(groups), cache(partial(record_size, has_timeline=True))
    # Tasks that are alike share a trace, which is slow to hash.
    distinct = {id(trace): trace for trace in traces}
    sizes = {key: sum(size_of(step.op) for step in trace) for key, trace in distinct.items()}
    return sum(sizes[id(trace)] for trace in traces)


def _traces(groups: Sequence[OpGroup]) -> list[Trace]:
    return [part.trace for group in groups for node in group.nodes for part in node.parts]
