"""Reads a planned leaf into a `Schedule`: its sites, and which of them conflict."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware import Pipe, Space
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.matmul import result_fractals
from ...tile_dialect.program import storage_of
from ...tile_dialect.shaped import Shaped
from .. import npu
from ..leaves import Leaf
from ..loops import Loop
from ..ranges import Range, Ranges
from .global_overlap import GlobalAccess, overlap_across_trips, overlap_within_trip
from .schedule import Body, Lock, Node, Schedule, Sites, siblings


class _Bytes(NamedTuple):
    space: Space
    start: int
    end: int


class _Touch(NamedTuple):
    site: int
    operand: npu.Operand
    writes: bool


class LeafReader:
    def __init__(self, leaf: Leaf) -> None:
        self._leaf, self._ranges = leaf, Ranges(leaf)
        self.ops: dict[Node, Operation] = {}
        self.schedule = Schedule(Body(None), [], [], 0, [], [])
        self._bytes: dict[SSAValue, _Bytes] = {}
        self._touches: dict[SSAValue, list[_Touch]] = {}
        self._read_block(leaf.function.body.block, self.schedule.top)
        self._find_buffer_conflicts()
        for touches in self._global_touches():
            self._find_global_conflicts(touches)
        self._offer_locks()

    def _read_block(self, block: Block, body: Body) -> None:
        sites = self.schedule.sites
        for op in block.ops:
            node = Node(body, len(sites), len(sites))
            if isinstance(op, npu.BufferOp):
                self._bytes[op.result] = _bytes_of(op)
            elif isinstance(op, npu.Instruction | GetDataOp):
                self._read_site(op, node)
            elif op.regions:
                self._read_arms(op, node)
            node.end = len(sites)
            if node.end > node.first:
                body.nodes.append(node)
                self.ops[node] = op

    def _read_arms(self, op: Operation, node: Node) -> None:
        if isinstance(op, Loop):
            trips = self._ranges.trips(op)
            node.repeats, node.skippable = trips.high > 1, trips.low < 1
        elif isinstance(op, scf.IfOp):
            node.skippable = not op.false_region.blocks
        else:
            raise CompileError.at(op, f"{op.name} cannot be synchronised inside a leaf")
        blocks = [block for region in op.regions for block in region.blocks]
        if isinstance(op, scf.WhileOp):
            test = blocks.pop(0)
            if any(isinstance(inner, npu.Instruction | GetDataOp) for inner in test.walk()):
                raise CompileError.at(op, "the test of this loop may hold only scalar arithmetic")
        for block in blocks:
            node.arms.append(Body(node))
            self._read_block(block, node.arms[-1])

    def _read_site(self, op: npu.Instruction | GetDataOp, node: Node) -> None:
        if isinstance(op, GetDataOp):
            offsets = op.parts.offsets[0]
            node.pipe, writes = Pipe.S, []
            reads: Sequence[npu.Operand] = [
                npu.Operand(op.operands[0], offsets, (1,) * len(offsets))
            ]
        else:
            parts = op.parts
            node.pipe, reads, writes = op.pipe, parts.ins, [*parts.outs, *parts.scratch]
        for operands, written in ((reads, False), (writes, True)):
            for operand in operands:
                touch = _Touch(node.first, operand, written)
                self._touches.setdefault(operand.memref, []).append(touch)
        schedule = self.schedule
        schedule.sites.append(node)
        schedule.conflicts.append(0)
        schedule.memories.append(next((self._bytes.get(x.memref) for x in (*writes, *reads)), None))
        if self._may_overlap_next(node.pipe, writes):
            schedule.overlapping |= 1 << node.first

    def _may_overlap_next(self, pipe: Pipe, writes: Sequence[npu.Operand]) -> bool:
        chip = self._leaf.chip
        if pipe is Pipe.M:
            least = tuple(int(max(self._ranges.of(size).low, 1)) for size in writes[0].sizes)
            return result_fractals(least) < chip.overlapping_matmul_fractals
        return pipe not in chip.ordered_pipes

    def _find_buffer_conflicts(self) -> None:
        """Two sites conflict if their buffers overlap anywhere and one of them writes."""
        writers: dict[_Bytes, Sites] = {}
        users: dict[_Bytes, Sites] = {}
        on_chip = [
            (self._bytes[m], touches) for m, touches in self._touches.items() if m in self._bytes
        ]
        for stretch, touches in on_chip:
            for site, _, writes in touches:
                users[stretch] = users.get(stretch, 0) | 1 << site
                writers[stretch] = writers.get(stretch, 0) | writes << site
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
            for site, _, writes in touches:
                self.schedule.conflicts[site] |= (near_users if writes else near_writers)[stretch]

    def _global_touches(self) -> Iterator[list[_Touch]]:
        """The touches of each group of memrefs that some call may give the same storage."""
        group = {argument: [argument] for argument in self._leaf.function.args}
        for call in self._leaf.calls:
            seen: dict[SSAValue, BlockArgument] = {}
            for parameter, argument in zip(self._leaf.function.args, call.arguments):
                other = seen.setdefault(storage_of(argument), parameter)
                if group[other] is not group[parameter]:
                    merged = group[other] + group[parameter]
                    group.update(dict.fromkeys(merged, merged))
        found: dict[SSAValue, list[_Touch]] = {}
        for memref, touches in self._touches.items():
            if memref not in self._bytes:
                storage = storage_of(memref)
                key = group[storage][0] if isinstance(storage, BlockArgument) else storage
                found.setdefault(key, []).extend(touches)
        return (touches for touches in found.values() if any(touch.writes for touch in touches))

    def _find_global_conflicts(self, touches: Sequence[_Touch]) -> None:
        sites, conflicts = self.schedule.sites, self.schedule.conflicts
        comparable = len({touch.operand.memref for touch in touches}) == 1
        entries: list[tuple[Range, _Touch, GlobalAccess]] = []
        for touch in touches:
            access = GlobalAccess(self.ops[sites[touch.site]], touch.operand, self._ranges)
            entries.append((access.hull() if comparable else Range(-inf, inf), touch, access))
        entries.sort(key=lambda entry: entry[0].low)
        for n, (hull, ours, a) in enumerate(entries):
            for next_hull, theirs, b in (entries[m] for m in range(n, len(entries))):
                if next_hull.low >= hull.high:
                    break
                if not (ours.writes or theirs.writes):
                    continue
                earlier, later = sorted((ours.site, theirs.site))
                if overlap_across_trips(a, b, self._ranges):
                    conflicts[earlier] |= 1 << later
                    conflicts[later] |= 1 << earlier
                elif earlier < later and overlap_within_trip(a, b):
                    conflicts[later] |= 1 << earlier

    def _offer_locks(self) -> None:
        """One lock for the buffers that lie on the same bytes and pass between the same pipes."""
        sites = self.schedule.sites
        offers: dict[Hashable, Lock] = {}
        for buffer, touches in self._touches.items():
            first, last = sites[touches[0].site], sites[touches[-1].site]
            if buffer in self._bytes and first.pipe and last.pipe and first.pipe is not last.pipe:
                key = self._bytes[buffer], last.pipe, first.pipe
                lock = offers.setdefault(key, Lock(last.pipe, first.pipe, []))
                lock.spans.append(siblings(first, last))
                for touch in touches:
                    lock.sites |= 1 << touch.site
        for lock in offers.values():
            lock.spans.sort(key=lambda span: span[0].first)
            apart = all(a[1].end <= b[0].first for a, b in pairwise(lock.spans))
            if apart and any(first.in_loop for first, _ in lock.spans):
                self.schedule.offers.append(lock)


def _bytes_of(buffer: npu.BufferOp) -> _Bytes:
    shaped, address = Shaped.of(buffer.result), buffer.address
    if address is None or shaped.space is None:
        raise CompileError.at(buffer, "this buffer has no address")
    return _Bytes(shaped.space, address, address + shaped.storage_bytes)
