"""Puts flags between the cores of a mixed leaf, while it is still one sequential program.

Each channel has one turn, which goes round its ring of cores. A set sends it on, and a wait takes
it. So no counter ever exceeds 1, and the sequential order is one in which nothing blocks.

    set  <AIV0, V, AIC, FIX>              // the buffer starts out free
    scf.for ... {
      wait <AIV0, V, AIC, FIX>;  l0c_copy_ub outs(%s);  set <AIC, FIX, AIV0, V>
      wait <AIC, FIX, AIV0, V>;  exp ins(%s);           set <AIV0, V, AIC, FIX>
    }
    wait <AIV0, V, AIC, FIX>

A loop or branch leaves the turn where it found it, so flags balance on every path.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import count

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.hardware.units import Pipe
from ...transforms.analysis.subgraphs import blocks_of
from .. import npu
from ..leaves import Leaf
from ..npu import Unit
from ..npu.sync_ops import CROSS_FLAG_IDS
from .channels import Channel, find_channels
from .placement import Units

_SPARE_PIPE = Pipe.MTE3
"""Both kinds of core have it, and on the cube core nothing else uses it."""

_Place = int
"""Where a turn is: 2n with the n-th core of the ring, and 2n + 1 on its way to the next."""


def insert_cross_flags(
    leaf: Leaf, units: Units, shared: Container[SSAValue]
) -> dict[Operation, Unit]:
    """Gives the core of each barrier that it adds."""
    by_hand = (op.flag.event for op in leaf.function.walk() if isinstance(op, npu.CrossFlagOp))
    taken = max(by_hand, default=-1) + 1
    events = {unit: count(taken) for unit in (Unit.AIV0, Unit.AIV1)}
    order = {op: number for number, op in enumerate(leaf.function.walk())}
    barriers: dict[Operation, Unit] = {}
    for channel in find_channels(leaf, units, shared, (CROSS_FLAG_IDS - taken) // 2):
        kind = _Turn if leaf.chip.joins_cores else _PairedTurn
        kind(channel, order, events, barriers).pass_through_leaf(leaf.function.body.block)
    return barriers


class _Turn:
    def __init__(
        self,
        channel: Channel,
        order: dict[Operation, int],
        events: dict[Unit, count[int]],
        barriers: dict[Operation, Unit],
    ) -> None:
        self._ring, self._events, self._barriers = channel.ring, events, barriers
        self._pipes = [channel.pipes(unit) or frozenset({_SPARE_PIPE}) for unit in channel.ring]
        self._flags: dict[int, npu.CrossFlag] = {}
        self._users: dict[Operation, set[Unit]] = defaultdict(set)
        self._nodes: dict[Block, list[Operation]] = defaultdict(list)
        """The sites of each block, and the loops and branches that hold some, in order."""
        for site in sorted(channel.sites, key=order.__getitem__):
            op: Operation | None = site
            while op in order and op is not None and op.parent is not None:
                if op not in self._users:
                    self._nodes[op.parent].append(op)
                self._users[op].add(channel.sites[site])
                op = op.parent_op()

    def pass_through_leaf(self, block: Block) -> None:
        first, last = self._nodes[block][0], self._nodes[block][-1]
        start = self._place_at(first)
        assert block.first_op is not None
        assert block.last_op is not None
        self._advance(start - start % 2, start, block.first_op, None, first)
        end = self._pass_through(block, start)
        self._advance(end, end + end % 2, block.last_op, None, last)

    def _place_at(self, node: Operation) -> _Place:
        """Where the turn must be before a node, and is again after it."""
        if len(users := self._users[node]) == 1:
            return 2 * self._ring.index(next(iter(users)))
        nodes = next(self._nodes[arm] for arm in blocks_of(node) if arm in self._nodes)
        first, last = self._place_at(nodes[0]), self._place_at(nodes[-1])
        # The last user of one iteration sends the turn off, and the first of the next waits for it.
        return first if first == last or first % 2 else (first - 1) % (2 * len(self._ring))

    def _pass_through(self, block: Block, place: _Place) -> _Place:
        previous = None
        for node in self._nodes[block]:
            due = self._place_at(node)
            self._advance(place, due, node, previous, node)
            for arm in blocks_of(node) if len(self._users[node]) > 1 else ():
                if arm in self._nodes:
                    assert arm.last_op is not None
                    last = self._nodes[arm][-1]
                    self._advance(self._pass_through(arm, due), due, arm.last_op, last, last)
            place, previous = due, node
        return place

    def _advance(
        self,
        start: _Place,
        end: _Place,
        before: Operation,
        after: Operation | None,
        like: Operation,
    ) -> None:
        """Moves the turn on just `before` an op. Its holder sends it off early, `after` another."""
        places = 2 * len(self._ring)
        for place in range(start, start + (end - start) % places):
            ops = list(self._leaving(place % places))
            point, beside = InsertPoint.before(before), like
            if place == start and place % 2 == 0 and after is not None:
                point, beside = InsertPoint.after(after), after
            for op in ops:
                op.location = beside.location
            Rewriter.insert_op(ops, point)

    def _leaving(self, place: _Place) -> Iterator[Operation]:
        sender, is_under_way = divmod(place, 2)
        if is_under_way:
            yield npu.WaitCrossFlagOp.get(self._flag(sender))
            return
        if self._pipes[sender] - {self._flag(sender).source_pipe}:
            self._barriers[barrier := npu.BarrierOp.get(None)] = self._ring[sender]
            yield barrier
        yield npu.SetCrossFlagOp.get(self._flag(sender))

    def _flag(self, sender: int) -> npu.CrossFlag:
        """For a core with several pipes, a wait on S holds them all, and a barrier drains them."""
        if sender not in self._flags:
            receiver = (sender + 1) % len(self._ring)
            source, target = self._ring[sender], self._ring[receiver]
            (sending, *more), (waiting, *others) = self._pipes[sender], self._pipes[receiver]
            self._flags[sender] = npu.CrossFlag(
                source,
                _SPARE_PIPE if more or sending is Pipe.S else sending,
                target,
                Pipe.S if others else waiting,
                next(self._events[target if source is Unit.AIC else source]),
            )
        return self._flags[sender]


class _PairedTurn(_Turn):
    """By 2201's rules: the vector cores set and wait together, and a wait holds the scalar unit.

    Only one turn is under way, so a flag in each direction serves the whole way round.
    """

    def _leaving(self, place: _Place) -> Iterator[Operation]:
        sender, is_under_way = divmod(place, 2)
        source = self._ring[sender]
        if not is_under_way:
            self._barriers[barrier := npu.BarrierOp.get(None)] = source
            yield barrier
        kind = npu.WaitCrossFlagOp if is_under_way else npu.SetCrossFlagOp
        for vector in (Unit.AIV0, Unit.AIV1):
            if source is Unit.AIC:
                yield kind.get(npu.CrossFlag(source, Pipe.FIX, vector, Pipe.S, CROSS_FLAG_IDS - 2))
            else:
                flag = npu.CrossFlag(vector, _SPARE_PIPE, Unit.AIC, Pipe.S, CROSS_FLAG_IDS - 1)
                yield kind.get(flag)
