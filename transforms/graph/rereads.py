"""Whether a read of global memory may be done again, later and in another subgraph."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from xdsl.ir import Block, Operation

from .memory_order import memory_order
from .roles import given_subgraph


class Site(NamedTuple):
    """Where a value is needed."""

    op: Operation
    """An op of the root, or an outermost op of a subgraph, that the program had from the start."""
    subgraph: int | None


class _BlockOrder:
    def __init__(self, block: Block) -> None:
        self.ops = list(block.ops)
        self.position = {op: n for n, op in enumerate(self.ops)}
        self.successors = memory_order(self.ops)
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
    def __init__(self, always: Collection[Operation] = ()) -> None:
        self._always = always
        self._blocks: dict[Block, _BlockOrder] = {}

    def allows(self, read: Operation, site: Site) -> bool:
        """It must see the same data, and its subgraph must not wait for one that overwrites it."""
        if read in self._always:
            return True
        block = read.parent
        assert block is not None
        if block not in self._blocks:
            self._blocks[block] = _BlockOrder(block)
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
