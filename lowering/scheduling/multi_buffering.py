"""Chooses, for one loop, which instructions run in place and how many slots each buffer gets.

The two go together. Running in place frees memory for more slots, but a buffer that stays from its
load to its store is held for longer, and so needs more of them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import inf, lcm, prod
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import IndexType

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.addresses import Lifetime, packed_size
from ...transforms.analysis.loops import Loop, loops_around
from ..analysis.costs import Costs
from ..analysis.lifetimes import Buffer, Lifetimes
from ..analysis.sites import Sites
from .in_place import Hosts, Reach, find_hosts
from .slot_count import Iteration, Work

_MOST_SLOTS = 6
"""Each takes an event id for good, and one of the seven must stay free."""
_MOST_OPS = 240
"""In a body that is unrolled more than twice."""
_LARGEST_OUTER_BODY = 300
"""In ops. Each unrolled loop of a nest doubles the code, and the outer ones gain the least."""
_MODELLED_ITERATIONS = 24
_LEAST_GAIN = 1.02
"""What more code, or less slack between the pipes, must win."""
_SINGLE_RISK = 1.03
"""A single buffer stalls as soon as a copy takes another time than the model says."""


class Buffering(NamedTuple):
    hosts: Hosts
    slots: Mapping[Buffer, int]
    """For each buffer that is to have memory of its own throughout the loop."""

    @property
    def unrolled(self) -> int:
        return lcm(*self.slots.values())


def choose_buffering(
    loop: Loop, room: Mapping[Space, int], sites: Sites, costs: Costs
) -> Buffering:
    """`room` is what the buffers that are defined inside the loop may take."""
    return _Choice(loop, room, sites, costs).best()


class _Choice:
    def __init__(self, loop: Loop, room: Mapping[Space, int], sites: Sites, costs: Costs) -> None:
        self._loop, self._room, self._sites, self._costs = loop, room, sites, costs
        self._trip_count = sites.bounds.trip_count
        self._lifetimes = Lifetimes(loop, sites)
        self._own = [
            buffer
            for buffer in self._lifetimes.buffers.values()
            if not buffer.op.is_slot
            and all(self._trip_count(inner).high <= 1 for inner in buffer.loops)
        ]

    def best(self) -> Buffering:
        works, run = list(self._works()), self._modelled_iterations()
        iterations = [(hosts, self._iteration(works, hosts)) for hosts in self._ways_in_place()]
        fitting = [(hosts, iteration) for hosts, iteration in iterations if iteration is not None]
        if not fitting:
            return Buffering(iterations[-1][0], {})
        choices: list[tuple[Buffering, Iteration[Buffer]]] = []
        for unrolled in self._unrollings():
            for hosts, iteration in fitting:
                if (
                    choice := (Buffering(hosts, iteration.slots(unrolled)), iteration)
                ) not in choices:
                    choices.append(choice)
        return _fastest(choices, run) if len(choices) > 1 else choices[0][0]

    def _unrollings(self) -> range:
        loop, ops = self._loop, self._lifetimes.ops
        if not isinstance(loop, scf.ForOp) or not isinstance(loop.lb.type, IndexType):
            return range(1, 2)
        if len(ops) > _LARGEST_OUTER_BODY and any(
            op.regions and isinstance(op, Loop) for op in ops
        ):
            return range(1, 2)
        most = min(_MOST_SLOTS, _MOST_OPS // len(ops), self._trip_count(loop).high)
        return range(2, max(int(most), 2) + 1)

    def _modelled_iterations(self) -> list[int]:
        """Their numbers, which start again when a loop around this one goes on."""
        count = int(min(self._trip_count(self._loop).high, _MODELLED_ITERATIONS))
        rounds = prod(max(self._trip_count(outer).high, 1) for outer in loops_around(self._loop))
        return list(range(count)) * int(min(rounds, _MODELLED_ITERATIONS // count))

    def _ways_in_place(self) -> list[Hosts]:
        ways: list[Hosts] = []
        for reach in Reach:
            hosts = find_hosts(self._own, self._lifetimes, self._sites, reach)
            if hosts not in ways:
                ways.append(hosts)
        return ways

    def _works(self) -> Iterator[Work]:
        """An inner loop counts as one long iteration."""
        for site, times in self._costs.per_iteration(self._loop):
            cycles, latency = self._costs.of(site)
            reads, writes = (
                [x.memref for x in group if Shaped.of(x.memref).on_chip]
                for group in (site.ins, site.writes)
            )
            yield Work(site.pipe, cycles * times, latency, reads, writes)

    def _iteration(self, works: Sequence[Work], hosts: Hosts) -> Iteration[Buffer] | None:
        """None if the buffers do not fit even once."""
        spans: dict[Buffer, Lifetime] = {}
        for buffer in self._lifetimes.buffers.values():
            host = hosts.get(buffer, buffer)
            spans[host] = host.lifetime._replace(last=max(buffer.last, spans.get(host, host).last))
        crossing = dict.fromkeys(hosts.get(b, b) for b in self._own if b.crosses_pipes)
        sizes: dict[Buffer, tuple[Space, int]] = {}
        room: dict[Space, int] = {}
        for space in self._lifetimes.by_space:
            inside = {buffer: span for buffer, span in spans.items() if buffer.space is space}
            apart, left = self._apart(space, inside, [b for b in crossing if b.space is space])
            if left < 0 and space is Space.UB:  # running more in place may cure it
                return None
            room[space] = left
            sizes.update((buffer, (space, buffer.size)) for buffer in apart)
        names: dict[object, Buffer] = {
            value: hosts.get(buffer, buffer) for value, buffer in self._lifetimes.buffers.items()
        }
        renamed = [
            Work(*work[:3], *([names.get(x, x) for x in group] for group in work[3:]))
            for work in works
        ]
        return Iteration(renamed, sizes, room)

    def _apart(
        self, space: Space, spans: Mapping[Buffer, Lifetime], crossing: list[Buffer]
    ) -> tuple[list[Buffer], int]:
        """Those that can share their memory with no other, and the bytes that then stay free."""
        count = len(crossing)
        while True:
            apart, others = set(crossing[:count]), crossing[count:]
            shared = [span for buffer, span in spans.items() if buffer not in apart]
            left = self._room[space] - sum(b.size for b in apart) - packed_size(shared, 1)
            # Several that share need room for two at once, to take turns within an iteration.
            turns = max(buffer.size for buffer in others) if count and len(others) > 1 else 0
            if left >= turns or not count:
                return crossing[:count], left - turns
            count = count * 3 // 4  # what is loaded first gains the most


def _fastest(
    choices: Sequence[tuple[Buffering, Iteration[Buffer]]], run: Sequence[int]
) -> Buffering:
    """The simplest choices come first."""
    best, least, ideal = choices[0][0], inf, choices[0][1].least_time(len(run))
    for buffering, iteration in choices:
        singles = list(buffering.slots.values()).count(1)
        time = iteration.time(buffering.slots, run) * _SINGLE_RISK**singles
        if time * _LEAST_GAIN < least:
            best, least = buffering, time
        if least <= ideal * _LEAST_GAIN:
            break
    return best
