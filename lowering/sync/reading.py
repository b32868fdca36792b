"""Reads a planned leaf into a `Schedule`: its sites, and which of them conflict."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Pipe, Space
from ...tile_dialect.ops.matmul import result_fractals
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.boxes import overlapping_pairs
from ...transforms.analysis.loops import Loop
from ...transforms.analysis.overlap import (
    AffineWindow,
    advances,
    bounding_boxes,
    overlap_across_iterations,
    overlap_in_iteration,
    shared_loops,
)
from ...transforms.analysis.subgraphs import blocks_of
from .. import npu
from ..analysis.sites import Site, Sites
from ..leaves import Leaf
from .locks import LockUse, offer_locks
from .schedule import Body, Node, Schedule, SiteSet, between, set_of


class _Bytes(NamedTuple):
    space: Space
    start: int
    end: int


class _SiteAccess(NamedTuple):
    site: int
    operand: npu.Operand
    writes: bool


class _WindowUse(NamedTuple):
    """The sites that do the same to one window, inside the same loops."""

    window: AffineWindow
    writes: bool
    sites: SiteSet


class LeafReader:
    def __init__(self, leaf: Leaf) -> None:
        self._chip, self._sites = leaf.chip, Sites(leaf)
        self._bounds = self._sites.bounds
        self.ops: dict[Node, Operation] = {}
        self.flags: set[npu.Flag] = set()
        """Those that were written by hand."""
        self.schedule = Schedule(Body(None))
        self._nodes: dict[Operation, Node] = {}
        self._loops: list[tuple[Loop, ...]] = []
        """Around each site."""
        self._bytes: dict[SSAValue, _Bytes] = {}
        self._touches: dict[SSAValue, list[_SiteAccess]] = {}
        self._on: dict[Pipe, list[int]] = {}
        self._overlapping: list[int] = []
        self._read_block(leaf.function.body.block, self.schedule.top, ())
        self.schedule.sites_on = {pipe: set_of(sites) for pipe, sites in self._on.items()}
        self.schedule.overlapping = set_of(self._overlapping)
        self._find_buffer_conflicts()
        self._find_global_conflicts()
        if any(node.arms for node in self.schedule.top.nodes):
            sites = self.schedule.sites
            self.schedule.offers = offer_locks(
                (self._bytes[buffer], [LockUse(sites[x.site], x.writes) for x in touches])
                for buffer, touches in self._touches.items()
                if buffer in self._bytes
            )

    def _read_block(self, block: Block, body: Body, loops: tuple[Loop, ...]) -> None:
        sites = self.schedule.sites
        for op in block.ops:
            if isinstance(op, npu.BufferOp):
                self._read_buffer(op)
            elif isinstance(op, npu.FlagOp):
                self.flags.add(op.flag)
            elif (site := self._sites.of(op)) is not None or op.regions:
                node = Node(body, len(sites), len(sites))
                if site is None:
                    self._read_arms(op, node, loops)
                else:
                    self._read_site(site, node, loops)
                node.end = len(sites)
                if node.end > node.first:
                    body.nodes.append(node)
                    self.ops[node] = op

    def _read_buffer(self, op: npu.BufferOp) -> None:
        shaped, address = Shaped.of(op.result), op.address
        if address is None or shaped.space is None:
            raise CompileError.at(op, "this buffer has no address")
        self._bytes[op.result] = _Bytes(shaped.space, address, address + shaped.storage_bytes)

    def _read_arms(self, op: Operation, node: Node, loops: tuple[Loop, ...]) -> None:
        if isinstance(op, Loop):
            trip_count = self._bounds.trip_count(op)
            node.repeats, node.skippable = trip_count.high > 1, trip_count.low < 1
            self._nodes[op], loops = node, (*loops, op)
        elif isinstance(op, scf.IfOp):
            node.skippable = not op.false_region.blocks
        else:
            raise CompileError.at(op, f"{op.name} cannot be synchronised inside a leaf")
        blocks = blocks_of(op)
        if isinstance(op, scf.WhileOp) and any(map(self._sites.of, blocks.pop(0).walk())):
            raise CompileError.at(op, "the test of this loop may hold only scalar arithmetic")
        for block in blocks:
            node.arms.append(Body(node))
            self._read_block(block, node.arms[-1], loops)

    def _read_site(self, site: Site, node: Node, loops: tuple[Loop, ...]) -> None:
        node.pipe, writes = site.pipe, site.writes
        for operands, written in ((site.ins, False), (writes, True)):
            for operand in operands:
                touch = _SiteAccess(node.first, operand, written)
                self._touches.setdefault(operand.memref, []).append(touch)
        schedule = self.schedule
        self._loops.append(loops)
        schedule.sites.append(node)
        schedule.conflicts.append([])
        memories = (self._bytes.get(operand.memref) for operand in (*writes, *site.ins))
        schedule.memories.append(next(memories, None))
        self._on.setdefault(site.pipe, []).append(node.first)
        if self._may_overlap_next(site):
            self._overlapping.append(node.first)

    def _may_overlap_next(self, site: Site) -> bool:
        if site.pipe is Pipe.M:
            least = tuple(int(max(self._bounds.range(size).low, 1)) for size in site.outs[0].sizes)
            return result_fractals(least) < self._chip.overlapping_matmul_fractals
        return site.pipe not in self._chip.ordered_pipes

    def _find_buffer_conflicts(self) -> None:
        """Two sites conflict if their buffers overlap anywhere and one of them writes."""
        alike: dict[_Bytes, list[_SiteAccess]] = {}
        on_chip = [
            (self._bytes[m], touches) for m, touches in self._touches.items() if m in self._bytes
        ]
        for stretch, touches in on_chip:
            alike.setdefault(stretch, []).extend(touches)
        users = {stretch: _set_of(touches) for stretch, touches in alike.items()}
        writers = {key: _set_of([x for x in xs if x.writes]) for key, xs in alike.items()}
        near_users, near_writers = dict(users), dict(writers)
        ordered = sorted(users)
        for n, a in enumerate(ordered):
            for b in (ordered[m] for m in range(n + 1, len(ordered))):
                if b.space is not a.space or b.start >= a.end:
                    break
                for near, own in ((near_users, users), (near_writers, writers)):
                    near[a] |= own[b]
                    near[b] |= own[a]
        for stretch, touches in on_chip:
            near = near_writers[stretch], near_users[stretch]
            by_windows = self._compared_by_windows(touches)
            if pieces := [touch for touch in touches if touch.site in by_windows]:
                self._find_piece_conflicts(pieces)
            others = [sites & ~_set_of(pieces) for sites in near] if pieces else near
            for site, _, writes in touches:
                self.schedule.conflicts[site].append(
                    (others if site in by_windows else near)[writes]
                )

    def _compared_by_windows(self, touches: Sequence[_SiteAccess]) -> set[int]:
        """The sites that fill a buffer piece by piece, and those that read it in the same loop."""
        placed = [x.site for x in touches if x.writes and any(x.operand.offsets)]
        if not placed:
            return set()
        nests = {loop for site in placed for loop in self._loops[site][:1]}
        return {x.site for x in touches if x.writes or nests.intersection(self._loops[x.site][:1])}

    def _find_piece_conflicts(self, pieces: Sequence[_SiteAccess]) -> None:
        sites, block = self.schedule.sites, Shaped.of(pieces[0].operand.memref).dtype.c0
        for a, b in self._nearby_pairs(pieces, block):
            shared = [x for x in shared_loops(a.window, b.window) if self._nodes[x].repeats]
            if not (shared and advances(a.window, b.window, shared[-1], self._bounds)):
                self._relate(a, b, always=self._meet_across_iterations(a, b))
                continue
            # Those of different iterations meet only when the loop is entered anew.
            self._relate(a, b, always=False)
            on_entry = self._nodes[shared[-1]].on_entry
            for ours, theirs in ((a, b), (b, a)):
                for site in _members(ours.sites):
                    on_entry.append((sites[site], theirs.sites))

    def _find_global_conflicts(self) -> None:
        """The flags between cores order all that happens in a ring."""
        rings = self._sites.leaf.rings
        storages: dict[SSAValue, list[list[_SiteAccess]]] = {}
        for memref, touches in self._touches.items():
            if memref not in self._bytes and memref not in rings:
                storages.setdefault(self._sites.storage(memref), []).append(touches)
        for names in storages.values():
            writers = [_set_of([x for x in touches if x.writes]) for touches in names]
            if len(names) > 1:
                self._relate_names(names, writers)
            for touches in (touches for touches, written in zip(names, writers) if written):
                packing = Shaped.of(touches[0].operand.memref).dtype.packing
                for a, b in self._nearby_pairs(touches, packing):
                    self._relate(a, b, always=self._meet_across_iterations(a, b))

    def _relate_names(
        self, names: Sequence[Sequence[_SiteAccess]], writers: Sequence[SiteSet]
    ) -> None:
        """Windows under different names for one storage cannot be compared."""
        all_users = _set_of([touch for touches in names for touch in touches])
        all_writers = _set_of([touch for touches in names for touch in touches if touch.writes])
        for touches, written in zip(names, writers):
            other_users, other_writers = all_users & ~_set_of(touches), all_writers & ~written
            for site, _, writes in touches:
                self.schedule.conflicts[site].append(other_users if writes else other_writers)

    def _nearby_pairs(
        self, touches: Sequence[_SiteAccess], unit: int
    ) -> Iterator[tuple[_WindowUse, _WindowUse]]:
        """The pairs that may meet, one of them writing. A use is also paired with itself."""
        alike: dict[tuple[AffineWindow, bool], list[int]] = {}
        for site, (_, offsets, sizes), writes in touches:
            window = AffineWindow.of(offsets, sizes, self._loops[site], self._bounds, unit)
            alike.setdefault((window, writes), []).append(site)
        uses = [_WindowUse(*key, set_of(sites)) for key, sites in alike.items()]
        for n, m in overlapping_pairs(bounding_boxes([x.window for x in uses], self._bounds)):
            if uses[n].writes or uses[m].writes:
                yield uses[n], uses[m]

    def _meet_across_iterations(self, a: _WindowUse, b: _WindowUse) -> bool:
        return overlap_across_iterations(a.window, b.window, self._bounds)

    def _relate(self, a: _WindowUse, b: _WindowUse, *, always: bool) -> None:
        """Unless they `always` conflict, the later one follows the earlier where they overlap."""
        if (
            always
            or (a is b and a.sites.bit_count() > 1)
            or (a is not b and overlap_in_iteration(a.window, b.window, self._bounds))
        ):
            for ours, theirs in ((a, b), (b, a)):
                for site in _members(ours.sites):
                    earlier = theirs.sites
                    if ours.window.loops and not always:
                        earlier &= between(0, site)
                    self.schedule.conflicts[site].append(earlier)


def _set_of(touches: Sequence[_SiteAccess]) -> SiteSet:
    return set_of([touch.site for touch in touches])


def _members(sites: SiteSet) -> Iterator[int]:
    while sites:
        yield (site := sites.bit_length() - 1)
        sites ^= 1 << site
