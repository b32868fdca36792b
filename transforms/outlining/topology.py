"""The task graph of an outlined function, from the windows that its calls declare."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from xdsl.dialects import func
from xdsl.dialects.builtin import DictionaryAttr, StringAttr
from xdsl.ir import Operation

from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.options import to_attribute
from ...tile_dialect.program import Effects, own_subgraph
from ..analysis.bounds import Bounds
from ..analysis.dag import transitive_reduction
from ..analysis.dependences import memory_edges
from ..analysis.footprints import Footprints
from ..analysis.subgraphs import CoreKind
from .calls import CORE

SUCCESSORS = "successors"
PREDECESSOR_COUNT = "predecessor_count"
READY = "tile.ready"


@dataclass(frozen=True)
class Task:
    call: CallOp
    subgraph: int
    predecessors: list[int]
    successors: list[int]
    """Both are positions in the list of tasks."""

    @property
    def core(self) -> str | None:
        """The kind of core, where the call records it."""
        core = self.call.attributes.get(CORE)
        return core.data if isinstance(core, StringAttr) else None


def is_static(function: func.FuncOp) -> bool:
    """Whether the root has no loop or branch, so that each call is exactly one task."""
    return not any(op.regions for op in function.body.ops)


def task_graph(function: func.FuncOp, effects: Effects) -> list[Task]:
    """One task for each call, in program order, without the edges that others imply.

    Under loops this is the graph of one iteration. A call without an id gets an unused one.
    """
    ops = list(function.body.walk())
    positions = {op: number for number, op in enumerate(ops)}
    footprints = Footprints(function, effects, Bounds())
    sources = [set(_awaited(op, positions)) for op in ops]
    for before, after in memory_edges(ops, footprints, with_nested=False):
        sources[after].add(before)

    # An op of the root that is no task, such as a get_data, forwards its own predecessors.
    calls: list[CallOp] = []
    edges: list[frozenset[int]] = []
    behind: list[frozenset[int]] = []
    for op, direct in zip(ops, sources):
        inherited = [behind[source] for source in direct if behind[source]]
        tasks = inherited[0] if len(inherited) == 1 else frozenset[int]().union(*inherited)
        if isinstance(op, CallOp):
            edges.append(tasks)
            tasks = frozenset([len(calls)])
            calls.append(op)
        behind.append(tasks)

    ids = list(map(own_subgraph, calls))
    unused = count(max((number for number in ids if number is not None), default=-1) + 1)
    graph = [
        Task(call, next(unused) if number is None else number, predecessors, [])
        for call, number, predecessors in zip(calls, ids, transitive_reduction(edges))
    ]
    for position, task in enumerate(graph):
        for predecessor in task.predecessors:
            graph[predecessor].successors.append(position)
    return graph


def _awaited(op: Operation, positions: dict[Operation, int]) -> Iterator[int]:
    for source in (op.parent_op(), *(value.owner for value in op.operands)):
        if isinstance(source, Operation) and source in positions:
            yield positions[source]


def record_topology(function: func.FuncOp, graph: Sequence[Task]) -> None:
    ready: dict[str, list[int]] = {kind.value: [] for kind in CoreKind}
    for task in graph:
        successors = sorted(graph[position].subgraph for position in task.successors)
        task.call.attributes[SUCCESSORS] = to_attribute(tuple(successors))
        task.call.attributes[PREDECESSOR_COUNT] = to_attribute(len(task.predecessors))
        if not task.predecessors:
            ready.setdefault(task.core or CoreKind.AIV.value, []).append(task.subgraph)
    lists = {core: to_attribute(tuple(sorted(ids))) for core, ids in ready.items() if ids}
    function.attributes[READY] = DictionaryAttr(lists)
