"""Groups messages into streams, each with a count and a pair of flags, and sizes their rings."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.sync import MOST_OUTSTANDING
from ..analysis.carries import carries
from ..analysis.subgraphs import blocks_of
from .messages import Message, Messages, Ring, no_ring

MOST_STREAMS = 4
"""Each takes two of the 11 ids, and two more order what the cores share in other tensors."""
SPARE_SLOTS = 2
"""How many messages a sender may be ahead of the program's own order."""
_SPARE_SLOTS_FOR_OPERANDS = 5
"""Where vector cores only feed the cube. While they wait for a slot, they can issue no load."""

_Ages = dict[SSAValue, int]
"""For each value, at most how many messages have been started since its own."""


class Stream(NamedTuple):
    """Messages in one direction, numbered from 1 in the order in which they are started."""

    messages: list[Message]
    rings: list[Ring]
    live: int
    """When message m starts, those up to m - `live` will not be read again."""
    spare: int = SPARE_SLOTS

    @property
    def sender(self) -> Core:
        return self.messages[0].sender

    @property
    def slots(self) -> int:
        return self.live + self.spare


def find_streams(ops: Sequence[Operation], found: Messages) -> list[Stream]:
    """`ops` are the outermost of the subgraph. Raises `CompileError`."""
    groups: list[list[Message]] = []
    for message in found.messages:
        rings = set(_rings_of([message], found))
        near = [x for x in groups if rings.intersection(_rings_of(x, found))]
        groups = [x for x in groups if x not in near] + [[m for x in near for m in x] + [message]]
    streams = [_stream(ops, group, found) for group in groups]
    while len(streams) > MOST_STREAMS:
        joins: list[tuple[Stream, Stream, Stream]] = []
        for a, b in combinations(streams, 2):
            if a.sender is b.sender:
                try:
                    joins.append((_stream(ops, a.messages + b.messages, found), a, b))
                except CompileError:
                    continue
        if not joins:
            raise no_ring(ops[0], f"they would need more than {MOST_STREAMS} pairs of flags")
        joined, a, b = min(joins, key=lambda x: (_share_a_block(x[1], x[2]), x[0].live))
        streams = [x for x in streams if x is not a and x is not b] + [joined]
    if [(x.sender, x.live) for x in streams] == [(Core.AIV, 1)]:
        return [streams[0]._replace(spare=_SPARE_SLOTS_FOR_OPERANDS)]
    return streams


def _share_a_block(a: Stream, b: Stream) -> bool:
    """Messages of one loop would then use up each other's spare slots."""
    ours, theirs = ({message.first.parent for message in x.messages} for x in (a, b))
    return not ours.isdisjoint(theirs)


def _rings_of(messages: Iterable[Message], found: Messages) -> list[Ring]:
    return list(dict.fromkeys(found.rings[tile] for x in messages for tile in x.tiles))


def _stream(ops: Sequence[Operation], messages: list[Message], found: Messages) -> Stream:
    ageing = _Ageing(messages, found)
    ageing.through(ops, {})
    return Stream(messages, _rings_of(messages, found), ageing.oldest + 1)


class _Ageing:
    """Runs over every path, to find the oldest message that is still read."""

    _TOO_OLD = MOST_OUTSTANDING - SPARE_SLOTS

    def __init__(self, messages: Sequence[Message], found: Messages) -> None:
        self.oldest, self._found = 0, found
        self._starts = {message.first: message for message in messages}
        self._open: Message | None = None
        self._loads: dict[Operation, list[SSAValue]] = defaultdict(list)
        for read in found.reads:
            self._loads[read.use.operation if read.is_strip else read.ready].append(read.tile)

    def through(self, ops: Iterable[Operation], ages: _Ages) -> _Ages:
        for op in ops:
            if (message := self._starts.get(op)) is not None:
                if self._open is not None:
                    raise no_ring(op, "this starts a message while the last is not complete")
                self._open = message
                ages = {value: min(age + 1, self._TOO_OLD) for value, age in ages.items()}
                ages.update(dict.fromkeys(message.tiles, 0))
            self.oldest = max([self.oldest, *(ages.get(x, 0) for x in self._loads.get(op, ()))])
            if self.oldest >= self._TOO_OLD:
                raise no_ring(op, f"this may read a message {self._TOO_OLD} behind the latest")
            if op.regions:
                ages = self._through_control(op, ages)
            if self._open is not None and self._open.last is op:
                self._open = None
        return ages

    def _through_control(self, op: Operation, ages: _Ages) -> _Ages:
        if isinstance(op, scf.IfOp):
            arms = [self.through(arm.ops, ages) for arm in blocks_of(op)]
            ends = [self._passed(op, number, arm) for number, arm in enumerate(arms)]
            return _oldest(*ends, *([ages] if len(ends) < 2 else []))
        if not isinstance(op, scf.ForOp):
            return ages
        state = self._passed(op, 0, ages)
        while True:
            following = _oldest(state, self._passed(op, 1, self.through(op.body.block.ops, state)))
            if following == state:
                return state
            state = following

    def _passed(self, op: Operation, source: int, ages: _Ages) -> _Ages:
        """The ages once each carry has taken the value of one of its sources."""
        after = dict(ages)
        for carry in carries(op):
            for target in (x for x in carry.targets if x in self._found.rings):
                after.pop(target, None)
                if (value := self._found.tile(carry.values[source])) in ages:
                    after[target] = ages[value]
        return after


def _oldest(*states: _Ages) -> _Ages:
    values = dict.fromkeys(value for state in states for value in state)
    return {value: max(state.get(value, 0) for state in states) for value in values}
