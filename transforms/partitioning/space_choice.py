"""Chooses the space of each tile whose producer leaves it open.

Such tiles come from loads, from ops that only move data, and from loops and branches. They take
their space from the ops that made the data or, failing that, from those that will use it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core, Space
from ...tile_dialect.ops.matmul import MatmulOp, accumulator_type
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.program import subgraph_of
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ..analysis.carries import Carry, carries
from ..analysis.routes import can_store
from ..analysis.subgraphs import blocks_of
from .editing import lacks_space

_Edges = Mapping[SSAValue, list[SSAValue]]


class SpaceChoice:
    """Made before any op is changed, and asked about the values of that time."""

    def __init__(self, function: func.FuncOp, chip: Chip, is_leaf: bool) -> None:
        self._chip, self._is_leaf = chip, is_leaf
        self._cores: dict[int | None, set[Core]] = defaultdict(set)
        """For each subgraph, the cores of its ops that have no choice."""
        self._flows: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        """From a value to those that receive its data unchanged."""
        self._accumulates: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        self._made: dict[Core, list[SSAValue]] = defaultdict(list)
        self._wanted: dict[Core, list[SSAValue]] = defaultdict(list)
        self._not_products: list[SSAValue] = []
        self._needs_copy: set[Operation] = set()
        for op in function.walk():
            if isinstance(op, Opcode):
                self._add_opcode(op)
            for carry in carries(op):
                self._add_carry(carry)
        origins: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        for source, targets in self._flows.items():
            for target in targets:
                origins[target].append(source)
        self._vector_data = _reach(self._made[Core.AIV], self._flows)
        self._for = {core: _reach(self._wanted[core], origins) for core in Core}
        self._outside_l0c = _reach(self._not_products, self._accumulates)

    def may_overwrite_addend(self, op: Operation) -> bool:
        return op not in self._needs_copy

    def of_carry(self, op: Operation, carry: Carry) -> Space:
        """l0c for a sum of products at full width. Anything else is like a moved tile."""
        target = carry.targets[0]
        return self.of_moved(op, target) if target in self._outside_l0c else Space.L0C

    def of_moved(self, op: Operation, value: SSAValue) -> Space:
        """l1 or ub, for a result of `op`."""
        if value in self._vector_data:
            return Space.UB
        subgraph = subgraph_of(op)
        cores = self._cores[subgraph] if subgraph is not None or self._is_leaf else ()
        if value in self._for[Core.AIC]:
            on_cube = Core.AIC in cores if len(cores) == 1 else value not in self._for[Core.AIV]
        else:
            on_cube = cores == {Core.AIC} and can_store(self._chip, Space.L1)
        return Space.L1 if on_cube else Space.UB

    def _add_opcode(self, op: Opcode) -> None:
        inputs, outputs = op.inputs, [value for value in op.outputs if is_tensor(value)]
        moves = isinstance(op, TransferOp)
        for value in outputs:
            if (space := Shaped.of(value).space or op.result_space()) and space.core:
                self._cores[subgraph_of(op)].add(space.core)
                self._made[space.core].append(value)
                self._wanted[space.core] += inputs if moves else ()
        for number, value in enumerate(inputs):
            if is_tensor(value):
                if (space := op.input_space(number)) and space.core:
                    self._wanted[space.core].append(value)
                self._flows[value] += outputs if moves else ()
        if moves and len(inputs) == 2:
            self._may_be_stored(inputs)
        addend = None if op.reuses_input is None else inputs[op.reuses_input]
        is_free = subgraph_of(op) is None and not self._is_leaf
        if addend is not None and is_free and not _is_spent_by(op, addend):
            self._needs_copy.add(op)
        if not isinstance(op, MatmulOp) or not _is_wide(op) or op in self._needs_copy:
            self._not_products += filter(lacks_space, outputs)
        elif addend is not None:
            self._accumulates[addend] += outputs

    def _may_be_stored(self, values: Iterable[SSAValue]) -> None:
        """Where no path leads from l1 to gm, what could not be loaded again must be in ub."""
        if not can_store(self._chip, Space.L1):
            self._wanted[Core.AIV] += values

    def _add_carry(self, carry: Carry) -> None:
        self._may_be_stored(carry.targets)
        # The targets are linked to one another, so that all of them get one answer.
        for source in (*carry.values, *carry.targets):
            self._flows[source] += carry.targets
            self._accumulates[source] += carry.targets


def _is_wide(op: MatmulOp) -> bool:
    return Shaped.of(op.result).dtype is accumulator_type(Shaped.of(op.operands[0]).dtype)


def _is_spent_by(op: Operation, value: SSAValue) -> bool:
    """Whether `op` runs at most once for `value`, and only another arm of a branch also uses it."""
    owner = value.owner
    defining_block = owner if isinstance(owner, Block) else owner.parent
    outer, other_arms = op, set[Block | None]()
    while outer.parent is not defining_block:
        branch = outer.parent_op()
        if not isinstance(branch, scf.IfOp):
            return False
        other_arms.update(arm for arm in blocks_of(branch) if arm is not outer.parent)
        outer = branch
    return all(use.operation is op or use.operation.parent in other_arms for use in value.uses)


def _reach(seeds: Iterable[SSAValue], edges: _Edges) -> set[SSAValue]:
    pending = list(seeds)
    reached = set(pending)
    while pending:
        for value in edges.get(pending.pop(), ()):
            if value not in reached:
                reached.add(value)
                pending.append(value)
    return reached
