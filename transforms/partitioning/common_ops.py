"""Merges tile ops that compute the same thing.

xDSL's own pass would also compare loops and branches, where it overlooks types, and it knows
nothing of how much fits on the chip.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.alloc import AllocOp
from ...tile_dialect.ops.base import TileOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import LABEL
from ...tile_dialect.program import storage_of, subgraph_of
from ...tile_dialect.types.shaped import Shaped, is_memref, is_tensor
from ...tile_dialect.xdsl_compat.walking import nested_ops
from ..analysis.footprints import effects_around
from ..analysis.subgraphs import blocks_of, defined_by
from .editing import replace


def merge_common_ops(function: func.FuncOp, chip: Chip) -> bool:
    """Whether any were merged."""
    merger = _Merger(function, chip)
    for block in function.body.blocks:
        merger.visit(block)
    return merger.changed


class _Merger:
    def __init__(self, function: func.FuncOp, chip: Chip) -> None:
        self.changed = False
        self._function, self._chip = function, chip
        effects, ops = effects_around(function), nested_ops(function)
        self._position = {op: n for n, op in enumerate(ops)}
        self._read: dict[Operation, list[SSAValue]] = {}
        self._written: dict[Operation, set[SSAValue]] = {}
        """The storages that an op writes, or any op inside it."""
        for op in ops:
            for value, writes in effects.of_op(op):
                if writes:
                    self._note_write(op, storage_of(value))
                else:
                    self._read.setdefault(op, []).append(storage_of(value))
        self._versions: Counter[SSAValue] = Counter()
        """For each storage, a count that rises whenever its contents may have changed."""
        self._known: dict[Hashable, list[Operation]] = {}
        """By key, the ops that dominate the one at hand, the nearest last."""
        self._bytes: Counter[tuple[int | None, Space | None]] | None = None

    def _note_write(self, op: Operation | None, storage: SSAValue) -> None:
        while op is not None and storage not in self._written.setdefault(op, set()):
            self._written[op].add(storage)
            op = op.parent_op()

    def visit(self, block: Block) -> None:
        scope: list[list[Operation]] = []
        for op in list(block.ops):
            # A loop counts before its body, since a later iteration sees what an earlier one wrote.
            for storage in (written := self._written.get(op, ())):
                self._versions[storage] += 1
            if op.regions:
                for inner in blocks_of(op):
                    self.visit(inner)
            elif not written and _is_mergeable(op):
                equals = self._known.setdefault(self._key(op), [])
                if equals and self._has_room(equals[-1], op):
                    replace(op, equals[-1].results)
                    self.changed = True
                else:
                    equals.append(op)
                    scope.append(equals)
        for equals in scope:
            equals.pop()

    def _key(self, op: Operation) -> Hashable:
        attributes = sorted(item for item in op.attributes.items() if item[0] != LABEL.name)
        versions = [self._versions[storage] for storage in self._read.get(op, ())]
        return type(op), *op.operands, *attributes, op.result_types, subgraph_of(op), *versions

    def _has_room(self, earlier: Operation, later: Operation) -> bool:
        """Whether the earlier results are live at `later` anyway, or there is room to keep them."""
        subgraph = subgraph_of(later)
        for value in filter(is_tensor, earlier.results):
            space = Shaped.of(value).space
            memory = None if space is None else self._chip.memories.get(space)
            if space is None or memory is None:
                continue
            # Half, because a loop's tiles are double-buffered.
            is_tight = 2 * self._total_bytes(subgraph, space) > memory.free
            if is_tight and not self._outlives(value, later):
                return False
        return True

    def _outlives(self, value: SSAValue, op: Operation) -> bool:
        return any(self._position[use.operation] > self._position[op] for use in value.uses)

    def _total_bytes(self, subgraph: int | None, space: Space) -> int:
        """Of all the subgraph's tiles in that space, as if none shared a buffer."""
        if self._bytes is None:
            self._bytes = Counter()
            for op in self._function.walk():
                for shaped in map(Shaped.of, filter(is_tensor, defined_by([op]))):
                    self._bytes[subgraph_of(op), shaped.space] += shaped.storage_bytes
        return self._bytes[subgraph, space]


def _is_mergeable(op: Operation) -> bool:
    """Not a buffer that later ops fill: sharing it would cost a copy, and l0c has none."""
    if not isinstance(op, TileOp) or not op.outputs or isinstance(op, AllocOp):
        return False
    if not isinstance(op, Opcode) or is_memref(op.result):
        return True
    return Shaped.of(op.result).space is not Space.L0C
