"""Whether a read of global memory may be done again, later and in another subgraph."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects import func
from xdsl.ir import Block, Operation

from ..analysis.dependences import memory_successors
from ..analysis.footprints import Footprints
from ..analysis.subgraphs import outermost_ops
from .roles import given_subgraph


class UseSite(NamedTuple):
    """Where a value is needed."""

    op: Operation
    """An op of the root, or an outermost op of a subgraph, that the program had from the start."""
    subgraph: int | None


class _BlockOrder:
    def __init__(self, block: Block, footprints: Footprints) -> None:
        self.ops = list(block.ops)
        self.position = {op: n for n, op in enumerate(self.ops)}
        self.successors = memory_successors(self.ops, footprints)
        ids = list(map(given_subgraph, self.ops))
        last = {subgraph: n for n, subgraph in enumerate(ids)}
        self.stretch: list[int] = []
        """For each op, the start of the shortest run of whole subgraphs that holds it."""
        start = end = 0
        for n, subgraph in enumerate(ids):
            start = n if n > end else start
            end = max(end, n if subgraph is None else last[subgraph])
            self.stretch.append(start)


class Rereads:
    def __init__(self, function: func.FuncOp, always: Collection[Operation] = ()) -> None:
        self._function, self._always = function, frozenset(always)

    @cached_property
    def _blocks(self) -> dict[Block, _BlockOrder]:
        footprints = Footprints.of(self._function)
        blocks = {op.parent for op, _ in outermost_ops(self._function)}
        return {block: _BlockOrder(block, footprints) for block in blocks if block is not None}

    def allows(self, read: Operation, site: UseSite) -> bool:
        """It must see the same data, and its subgraph must not wait for one that overwrites it."""
        if read in self._always:
            return True
        block = read.parent
        assert block is not None
        order = self._blocks[block]
        user = block.find_ancestor_op_in_block(site.op)
        assert user is not None
        at = order.position[user]
        for writer in order.successors[order.position[read]]:
            own = site.subgraph is not None and given_subgraph(order.ops[writer]) == site.subgraph
            follows = writer > at or (writer == at and not user.regions)
            if not (own and follows) and order.stretch[writer] <= at:
                return False
        return True
