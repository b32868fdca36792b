"""Finds the memory that the cores of a mixed leaf must take turns at."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.bounds import Bounds
from ...transforms.analysis.loops import loops_around
from ...transforms.analysis.overlap import AffineWindow, may_overlap
from ...transforms.partitioning.vector_cores import core_holding
from .. import npu
from ..analysis.sites import Sites
from ..leaves import Leaf
from ..npu import Unit
from .placement import Units

_RINGS = (
    (Unit.AIC, Unit.AIV0),
    (Unit.AIC, Unit.AIV1),
    (Unit.AIV0, Unit.AIC, Unit.AIV1, Unit.AIC),
)
"""No flag joins the two vector cores, so between them the cube core passes the turn on."""
_MOST_PAIRS = 4096
"""More pairs of windows than this are not compared, and taken to overlap."""


@dataclass(frozen=True)
class Channel:
    """Instructions of two cores, of which only those of the core whose turn it is may run."""

    ring: tuple[Unit, ...]
    """The cores in the order in which the turn goes round."""
    sites: Units

    def pipes(self, unit: Unit) -> frozenset[Pipe]:
        return frozenset(op.pipe for op, own in self.sites.items() if own is unit)


class _OperandUse(NamedTuple):
    op: npu.Instruction
    operand: npu.Operand
    writes: bool

    def window(self, bounds: Bounds) -> AffineWindow:
        memref, offsets, sizes = self.operand
        packing = Shaped.of(memref).dtype.packing
        return AffineWindow.of(offsets, sizes, loops_around(self.op), bounds, packing)


def find_channels(
    leaf: Leaf, units: Units, shared: Container[SSAValue], most: int
) -> list[Channel]:
    """At most `most`, which is 2 or more, pass through each vector core. 2201 has only one."""
    sites = Sites(leaf)
    channels: list[Channel] = []
    for touches in _touches(sites, units, shared):
        for ring in _RINGS:
            ours, theirs = (touches.get(unit, []) for unit in (ring[0], ring[len(ring) // 2]))
            if _conflict(ours, theirs, sites.bounds):
                channels.append(Channel(ring, {x.op: units[x.op] for x in (*ours, *theirs)}))
    if channels and not leaf.chip.joins_cores:
        circuit = max((channel.ring for channel in channels), key=len)
        both = {op: unit for channel in channels for op, unit in channel.sites.items()}
        return [Channel(circuit if len({x.ring for x in channels}) == 1 else _RINGS[-1], both)]
    # One channel for two memories costs overlap; more of it if their pipes differ.
    for by_pipes in (True, False):
        through = Counter(unit for x in channels for unit in x.ring if unit is not Unit.AIC)
        if max(through.values(), default=0) > most:
            channels = _merged(channels, by_pipes)
    return channels


def _merged(channels: Sequence[Channel], by_pipes: bool) -> list[Channel]:
    merged: dict[Hashable, Channel] = {}
    for channel in channels:
        key = channel.ring, *(channel.pipes(unit) for unit in channel.ring if by_pipes)
        merged.setdefault(key, Channel(channel.ring, {})).sites.update(channel.sites)
    return list(merged.values())


def _touches(
    sites: Sites, units: Units, shared: Container[SSAValue]
) -> Iterator[dict[Unit, list[_OperandUse]]]:
    """What each core does to each shared buffer, and to each tensor in gm but the rings."""
    rings = sites.leaf.rings
    found: dict[SSAValue, dict[Unit, list[_OperandUse]]] = defaultdict(dict)
    for op, unit in units.items():
        ins, outs, _, _ = op.parts
        for operand, writes in (*product(ins, [False]), *product(outs, [True])):
            if operand.memref in rings:
                continue
            if operand.memref in shared or core_holding(operand.memref) is None:
                touches = found[sites.storage(operand.memref)].setdefault(unit, [])
                touches.append(_OperandUse(op, operand, writes))
    return iter(found.values())


def _conflict(ours: Sequence[_OperandUse], theirs: Sequence[_OperandUse], bounds: Bounds) -> bool:
    if not (ours and theirs and any(touch.writes for touch in (*ours, *theirs))):
        return False
    if len(ours) * len(theirs) > _MOST_PAIRS:
        return True
    windows = {x: x.window(bounds) for x in (*ours, *theirs)}

    def overlap(a: _OperandUse, b: _OperandUse) -> bool:
        if a.operand.memref is not b.operand.memref:
            return True
        return may_overlap(windows[a], windows[b], bounds)

    return any((a.writes or b.writes) and overlap(a, b) for a, b in product(ours, theirs))
