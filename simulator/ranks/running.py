"""Runs all ranks, and joins their tasks into one graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.program import functions, written_arguments
from ...tile_dialect.ranks.lockstep import DeadlockError
from ...tile_dialect.ranks.windows import shared_arguments
from ..execution.machine import Machine
from ..execution.replay import Shifted
from ..execution.root import Program
from ..hazards.task_races import check_tasks
from ..state.hazard import HazardKind
from ..state.memory import View
from ..state.steps import GlobalAccess
from ..state.task_graph import Node
from .order import check_order
from .program import Group, RankProgram


@dataclass(frozen=True)
class Execution:
    programs: Sequence[Program]
    results: Sequence[Sequence[Any]]
    """For each rank. Empty if a hazard stopped the run."""
    nodes: Sequence[Node]

    @property
    def is_complete(self) -> bool:
        return bool(self.results)

    def shared_accesses(self) -> list[tuple[Node, GlobalAccess]]:
        if not isinstance(self.programs[0], RankProgram):
            return []
        # A task that touches a shared tensor is never replayed.
        sharing = (node for node in self.nodes if not isinstance(node.accesses, Shifted))
        accesses = ((node, access) for node in sharing for access in node.all_accesses)
        return [(node, access) for node, access in accesses if access.storage.copies is not None]


def run_ranks(
    module: ModuleOp,
    function: func.FuncOp,
    arguments: Sequence[Sequence[Any]],
    machine: Machine,
    on_task: Callable[[], object],
    shuffle: int | None,
) -> Execution:
    group = Group(module, len(arguments), machine, shuffle)
    programs = [RankProgram(module, group, rank, on_task) for rank in range(len(arguments))]
    shared = {
        number: _share(group, function, number, [own[number] for own in arguments])
        for number in shared_arguments(function, functions(module))
    }
    results: list[Sequence[Any]] = [() for _ in programs]

    def run_root(rank: int) -> None:
        own = [shared[n][rank] if n in shared else x for n, x in enumerate(arguments[rank])]
        results[rank] = programs[rank].call(function, own)

    failure: CompileError | None = None
    try:
        group.lockstep.run([partial(run_root, program.rank) for program in programs])
    except CompileError as error:
        failure = error
    nodes = _checked_graph(group, programs)
    if isinstance(failure, DeadlockError):
        machine.log.include(HazardKind.DEADLOCK, failure.diagnostics[0])
    elif failure is not None and not machine.log.hazards:
        raise failure  # after a race, an index out of range is only a symptom
    for number in set(shared).intersection(written_arguments(module, function)):
        for own, copy in zip(arguments, shared[number] if machine.values else ()):
            own[number].array[...] = copy.array
    return Execution(programs, [] if failure else results, nodes)


def _share(group: Group, function: func.FuncOp, number: int, views: Sequence[View]) -> list[View]:
    zero = np.zeros((), views[0].dtype.numpy)
    arrays = [np.broadcast_to(zero, x.shape) if x.array is None else x.array for x in views]
    tensor = group.lockstep.windows.share(function, number, cast(list[Array], arrays))
    return group.copies(tensor)


def _checked_graph(group: Group, programs: Sequence[Program]) -> list[Node]:
    for program in programs:
        check_tasks(program.graph.nodes, group.machine.log)
    # Within a round no edge runs between ranks, so this order is the same however they took turns.
    ordered = sorted(group.finished, key=lambda entry: (entry[0], entry[1].number, entry[1].rank))
    nodes = [node for _, node in ordered]
    return _linked(group, nodes, check_order(nodes, group))


def _linked(group: Group, nodes: Sequence[Node], edges: Mapping[Node, list[Node]]) -> list[Node]:
    """Numbers the nodes. On the way from each signal to its wait is one that takes the latency."""
    chip, linked = group.machine.chip, list[Node]()
    arrivals: dict[tuple[Node, bool], Node] = {}

    def arrival(task: Node, is_remote: bool) -> Node:
        if (task, is_remote) not in arrivals:
            delay = chip.paths[Space.UB, Space.GM].latency + chip.link_latency * is_remote
            linked.append(Node(len(linked), [task], rank=task.rank, delay=delay))
            arrivals[task, is_remote] = linked[-1]
        return arrivals[task, is_remote]

    for node in nodes:
        if node in edges:
            node.after = [*node.after, *(arrival(x, x.rank != node.rank) for x in edges[node])]
        node.number = len(linked)
        linked.append(node)
    return linked
