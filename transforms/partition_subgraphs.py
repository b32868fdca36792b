"""`partition-subgraphs`: gives a subgraph id to each op that needs one and has none.

    %g = tile.copy_in %gamma[0, 0] : (!gm) -> !ub
    %top = tile.mul %x0, %g : (!ub, !ub) -> !ub
    %bottom = tile.mul %x1, %g : (!ub, !ub) -> !ub

becomes

    %g = tile.copy_in %gamma[0, 0] {subgraph = 0} : (!gm) -> !ub
    %top = tile.mul %x0, %g {subgraph = 0} : (!ub, !ub) -> !ub
    %g_1 = tile.copy_in %gamma[0, 0] {subgraph = 1} : (!gm) -> !ub
    %bottom = tile.mul %x1, %g_1 {subgraph = 1} : (!ub, !ub) -> !ub

It needs spaces. It guarantees that the subgraphs form no cycle, and that each new one runs on one
kind of core and fits on the chip unless a single op does not. Given ids stay, and new ones follow
them. Where it adds ids, the ops of each subgraph end up next to one another. Tiles still cross
between subgraphs until `adapt-subgraph-boundaries` has run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.hardware.units import Core, Space
from ..tile_dialect.ops.control import GetDataOp
from ..tile_dialect.program import roots
from ..tile_dialect.types.shaped import Shaped, is_tensor
from .analysis.capacity import Capacity
from .analysis.dag import quotient, topological_order
from .analysis.footprints import Footprints
from .analysis.subgraphs import blocks_of, core_of, needs_subgraph, outer_operands, outermost_ops
from .partitioning.block_graph import BlockGraph
from .partitioning.clustering import cluster, cut
from .partitioning.editing import SubgraphIds, require_spaces, set_subgraph
from .partitioning.roles import given_subgraph, only_root_can_run
from .ranks.phases import Phases
from .rings.pairs import whole_tasks


@dataclass(frozen=True)
class PartitionSubgraphs(ModulePass):
    """Cuts a tile graph into tasks."""

    name = "partition-subgraphs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with whole_tasks(op):
            for function in roots(op):
                if any(n is None and _is_work(nested) for nested, n in outermost_ops(function)):
                    require_spaces(function)
                    partitioner = _Partitioner(function, chip_of(op))
                    for block in function.body.blocks:
                        partitioner.partition(block)


def _is_work(op: Operation) -> bool:
    """A cube core cannot pass a scalar on, so the root reads its tiles' elements, through gm."""
    return needs_subgraph(op) or (isinstance(op, GetDataOp) and core_of(op) is Core.AIV)


class _Partitioner:
    def __init__(self, function: func.FuncOp, chip: Chip) -> None:
        self._chip = chip
        self._capacity = Capacity(chip)
        self._ids = SubgraphIds(function)
        self._footprints = Footprints.of(function)

    def partition(self, block: Block) -> None:
        free = [op for op in block.ops if given_subgraph(op) is None]
        cores = {op: core for op in free if (core := self._core_for(op))}
        if not cores:
            self._partition_bodies(free)
            return
        graph = BlockGraph(block, cores, self._footprints, self._chip)
        repeated, terminator = graph.repeated, graph.ops[-1]
        copied = set(repeated)
        for task in self._tasks(graph):
            ops = [op for op in graph.ops_of(task) if op is not terminator]
            subgraph = next((n for n in map(given_subgraph, ops) if n is not None), None)
            if subgraph is None and any(op in cores for op in ops):
                subgraph = self._ids.new()
            copies: dict[SSAValue, SSAValue] = {}
            for op in ops:
                if op in copied:
                    op = op.clone(copies)
                else:
                    op.detach()
                    _use(copies, op)
                block.insert_op_before(op, terminator)
                if subgraph is not None:
                    set_subgraph(op, subgraph)
            if subgraph is None:
                self._partition_bodies(ops)
        for op in repeated:
            Rewriter.erase_op(op)

    def _partition_bodies(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            for block in blocks_of(op):
                self.partition(block)

    def _tasks(self, graph: BlockGraph) -> list[Sequence[int]]:
        """The nodes of each subgraph and root op, in an order that is close to the program's."""

        def fits(nodes: Sequence[int]) -> bool:
            return self._capacity.fits(graph.ops_of(nodes))

        clusters = cluster(graph.nodes, graph.successors)
        starts = [min(graph.groups[node][0] for node in members) for members in clusters]
        phases = Phases(([graph.ops[n] for n in group] for group in graph.groups), graph.successors)
        tasks: list[Sequence[int]] = []
        for number in topological_order(quotient(graph.successors, clusters), starts):
            members = clusters[number]
            is_given = any(graph.nodes[node].is_given for node in members)
            for phase in [members] if is_given else phases.split(members):
                tasks += [phase] if is_given else cut(phase, graph.nodes, fits)
        return tasks

    def _core_for(self, op: Operation) -> Core | None:
        """The core that runs all of `op`, or None if it stays in the root."""
        if not op.regions:
            return core_of(op) or Core.AIV if _is_work(op) else None
        crossing = (*op.results, *(value for _, value in outer_operands(op)))
        spaces = [Shaped.of(value).space for value in crossing if is_tensor(value)]
        inner = list(op.walk())
        if not spaces or any(only_root_can_run(o) or given_subgraph(o) is not None for o in inner):
            return None
        cores = {core_of(o) or Core.AIV for o in inner if _is_work(o)}
        cores.update(
            space.core
            for value in (*op.operands, *op.results)
            if is_tensor(value) and (space := Shaped.of(value).space) and space.core
        )
        if len(cores) != 1:
            return None
        # A loop that is too large is taken apart, but an accumulator cannot leave l0c and return.
        return cores.pop() if Space.L0C in spaces or self._capacity.fits([op]) else None


def _use(copies: dict[SSAValue, SSAValue], op: Operation) -> None:
    for user in op.walk():
        if any(value in copies for value in user.operands):
            user.operands = [copies.get(value, value) for value in user.operands]
