"""Whether a run of ops fits into the memories of one core, or of a mixed task's three."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from sys import maxsize
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core, Space
from ...tile_dialect.ops.copy import ConvertOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.types.shaped import Shaped, is_tensor
from .addresses import Lifetime, fits, fullest_step
from .carries import carries
from .routes import landing
from .subgraphs import blocks_of, core_of, outer_operands


class _BufferUse(NamedTuple):
    buffer: Hashable
    space: Space
    size: int


_Step = list[_BufferUse]


class Capacity:
    """A tile takes room from the first op that touches it to the last.

    That also holds for those that cross into or out of the run, since they are loaded just before
    their first use and stored as soon as they are made.
    """

    def __init__(self, chip: Chip, *, mixed: bool = False) -> None:
        self._chip, self._mixed = chip, mixed
        self._steps: dict[Operation, list[_Step]] = {}
        self._shares: dict[Hashable, Hashable] = {}
        """Leads from a tile toward the one whose buffer it has."""

    def fits(self, ops: Iterable[Operation]) -> bool:
        spans = self.lifetimes(ops).items()
        return all(self._holds(space, list(found.values())) for space, found in spans)

    def peak_bytes(self, ops: Iterable[Operation]) -> dict[Space, int]:
        """The most that is live at once in each space that the ops use, with scratch."""
        spans = self.lifetimes(ops).items()
        return {space: fullest_step(list(found.values()))[1] for space, found in spans}

    def fits_mixed(
        self,
        ops: Iterable[Operation],
        shared: Iterable[SSAValue | Operation],
        places: Mapping[SSAValue | Operation, set[int]],
    ) -> bool:
        """`places` has the vector cores that hold each tile in ub, and the scratch of each op.

        The buffers of the `shared` tiles last for the whole task, and tiles of one type take turns.
        """
        spans = self.lifetimes(ops)
        kinds = {self._owner(x): x if isinstance(x, Operation) else x.type for x in shared}
        holders: dict[Hashable, set[int]] = defaultdict(set)
        for tile, own in places.items():
            holders[self._owner(tile)].update(own)
        for space, found in spans.items():
            for sub_block in range(2 if space.core is Core.AIV else 1):
                pools: dict[Hashable, list[Lifetime]] = defaultdict(list)
                for buffer, lifetime in found.items():
                    if sub_block in holders.get(buffer, (sub_block,)):
                        pools[kinds.get(buffer)].append(lifetime)
                own = pools.pop(None, [])
                pinned = [Lifetime(0, maxsize, fullest_step(pool)[1]) for pool in pools.values()]
                if not self._holds(space, own + pinned, must_pack=space is not Space.UB):
                    return False
        return True

    def lifetimes(self, ops: Iterable[Operation]) -> dict[Space, dict[Hashable, Lifetime]]:
        spans: dict[Space, dict[Hashable, Lifetime]] = defaultdict(dict)
        for time, step in enumerate([step for op in ops for step in self.steps_of(op)]):
            for buffer, space, size in step:
                owner = self._owner(buffer)
                first = spans[space].get(owner)
                spans[space][owner] = Lifetime(time if first is None else first.first, time, size)
        return spans

    def _holds(self, space: Space, lifetimes: list[Lifetime], *, must_pack: bool = True) -> bool:
        """Where buffers leave gaps in ub, planning closes them by running ops in place."""
        memory = self._chip.memories.get(space)
        if memory is not None and not must_pack:
            return fullest_step(lifetimes)[1] <= memory.free
        return memory is not None and fits(lifetimes, memory.free, memory.alignment)

    def steps_of(self, op: Operation) -> list[_Step]:
        if op not in self._steps:
            self._steps[op] = self._control_steps(op) if op.regions else [self._step(op)]
        return self._steps[op]

    def _step(self, op: Operation) -> _Step:
        step = _touches((*op.operands, *op.results), self._core_of(op))
        if not isinstance(op, Opcode):
            return step
        sig = op.signature
        if scratch := op.scratch_bytes(sig):
            step.append(_BufferUse(op, Space.UB, scratch))
        if isinstance(op, ConvertOp) and (space := sig.results[0].space):
            staged = sig.results[0]._replace(space=landing(space))
            if staged.space and staged.space not in (space, sig.inputs[0].space):
                step.append(_BufferUse(op, staged.space, staged.storage_bytes))
        kept = op.reuses_input or op.written_input
        if kept is not None and sig.results and op.operands[kept].has_one_use():
            self._share(op.result, op.operands[kept])
        return step

    def _control_steps(self, op: Operation) -> list[_Step]:
        inside = [step for block in blocks_of(op) for o in block.ops for step in self.steps_of(o)]
        throughout: list[SSAValue] = []
        for carry in carries(op):
            target = carry.targets[0]
            if is_tensor(target):
                # Nothing can copy a tile of l0c, so all that a loop carries there is one buffer.
                in_place = Shaped.of(target).space is Space.L0C
                for value in (*carry.targets, *(carry.values if in_place else ())):
                    self._share(value, target)
                if isinstance(op, scf.IfOp):  # a tile that ends in the branch becomes its result
                    for value in [x for x in carry.values if _ends_in(x, op)][:1]:
                        self._share(value, target)
                throughout.append(target)
        ends = _touches(throughout, None)
        for user, value in outer_operands(op):
            ends += _touches([value], self._core_of(user)) if user is not op else ()
        return [ends + _touches(op.operands, None), *inside, ends]

    def _core_of(self, op: Operation) -> Core | None:
        return None if self._mixed else core_of(op)

    def _share(self, a: SSAValue, b: SSAValue) -> None:
        if (first := self._owner(a)) != (second := self._owner(b)):
            self._shares[first] = second

    def _owner(self, buffer: Hashable) -> Hashable:
        shares = self._shares
        while buffer in shares:
            shares[buffer] = shares.get(shares[buffer], shares[buffer])
            buffer = shares[buffer]
        return buffer


def _ends_in(value: SSAValue, branch: Operation) -> bool:
    """Whether it is made beside the branch, and has no use outside."""
    owner = value.owner
    is_beside = isinstance(owner, Operation) and owner.parent is branch.parent
    return is_beside and all(branch.is_ancestor(use.operation) for use in value.uses)


def _touches(values: Iterable[SSAValue], core: Core | None) -> _Step:
    """The tiles among these values, less those that are on another core than the given one."""
    tiles = ((value, Shaped.of(value)) for value in values if is_tensor(value))
    return [
        _BufferUse(value, shaped.space, shaped.storage_bytes)
        for value, shaped in tiles
        if shaped.space is not None and core in (None, shaped.space.core)
    ]
