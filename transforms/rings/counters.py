"""An index variable in SSA form: loops and branches carry it wherever it changes inside them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from xdsl.dialects import scf
from xdsl.ir import Block, Operation

from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index
from ..analysis.carries import channels, send
from ..analysis.loops import ancestors
from ..analysis.subgraphs import blocks_of

Update = Callable[[Index], Index]
"""Emits at the builder's point, and gives the counter's next value."""


class Counter:
    def __init__(self, builder: TileBuilder, name: str) -> None:
        self._builder, self._name = builder, name
        self._updates: dict[Operation, list[Update]] = defaultdict(list)
        self._holders: set[Operation] = set()

    def before(self, op: Operation, update: Update) -> None:
        self._updates[op].append(update)
        self._holders.update(ancestors(op.parent_op()))

    def emit(self, ops: Iterable[Operation], value: Index = 0) -> Index:
        """Emits the updates among some ops of one block. Gives the value after them."""
        for op in list(ops):
            for update in self._updates.get(op, ()):
                self._builder.move_before(op)
                value = update(value)
            if op in self._holders:
                value = self._carry_through(op, value)
        return value

    def _carry_through(self, op: Operation, value: Index) -> Index:
        builder = self._builder
        if isinstance(op, scf.IfOp) and not op.false_region.blocks:
            op.false_region.add_block(Block([end := scf.YieldOp()]))
            end.location = op.location
        (channel,) = channels(op)
        *inside, result = targets = channel.extend(INDEX)
        for target in targets:
            target.name_hint = self._name
        if inside:
            send(op, builder.value(value))
        for block in blocks_of(op):
            assert block.last_op is not None
            send(block.last_op, builder.value(self.emit(block.ops, inside[0] if inside else value)))
        return result
