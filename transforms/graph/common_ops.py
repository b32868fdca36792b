"""Merges tile ops that compute the same thing.

xDSL's own pass would also compare loops and branches, where it overlooks types, and it knows
nothing of how much fits on the chip.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Hashable

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware import Space
from ...tile_dialect.ops.alloc import AllocOp
from ...tile_dialect.ops.base import TileOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import LABEL
from ...tile_dialect.program import storage_of, subgraph_of
from ...tile_dialect.shaped import Shaped, is_memref, is_tensor
from ...tile_dialect.walking import nested_ops
from ..subgraphs import blocks_of, defined_by
from .editing import replace
from .memory_order import effects_around


def merge_common_ops(function: func.FuncOp, chip: Chip) -> bool:
    """Whether any were merged."""
    merger = _Merger(function, chip)
    for block in function.body.blocks:
        merger.visit(block, ChainMap())
    return merger.changed


class _Merger:
    def __init__(self, function: func.FuncOp, chip: Chip) -> None:
        self.changed = False
        self._function, self._chip = function, chip
        effects, ops = effects_around(function), nested_ops(function)
        self._accesses = {op: found for op in ops if (found := list(effects.of_op(op)))}
        self._writes: Counter[SSAValue] = Counter()
        """For each storage, a count that rises whenever its contents may have changed."""
        self._bytes: Counter[tuple[int | None, Space | None]] | None = None
        self._position = {op: n for n, op in enumerate(ops)}

    def visit(self, block: Block, known: ChainMap[Hashable, Operation]) -> None:
        for op in list(block.ops):
            if op.regions:
                # A later trip sees what an earlier one wrote.
                for nested in (op, *nested_ops(op)):
                    self._note_writes(nested)
                for inner in blocks_of(op):
                    self.visit(inner, known.new_child())
            elif not self._note_writes(op) and _is_mergeable(op):
                key = self._key(op)
                if key in known and self._has_room(known[key], op):
                    replace(op, known[key].results)
                    self.changed = True
                else:
                    known[key] = op

    def _note_writes(self, op: Operation) -> bool:
        if op not in self._accesses:
            return False
        written = [storage_of(value) for value, writes in self._accesses[op] if writes]
        for storage in written:
            self._writes[storage] += 1
        return bool(written)

    def _key(self, op: Operation) -> Hashable:
        attributes = sorted(item for item in op.attributes.items() if item[0] != LABEL.name)
        versions = tuple(self._writes[storage_of(value)] for value, _ in self._accesses.get(op, ()))
        operands = tuple(op.operands)
        return type(op), operands, tuple(attributes), op.result_types, subgraph_of(op), versions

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
