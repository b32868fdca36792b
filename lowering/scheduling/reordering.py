"""Reorders the instructions between loops, branches and flags, within the memory that is free."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import cast

from xdsl.dialects import memref
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.hardware.units import Pipe, Space
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.addresses import fits
from ...transforms.analysis.boxes import ordered_pairs
from ...transforms.analysis.subgraphs import blocks_of
from .. import npu
from ..analysis.costs import Costs
from ..analysis.lifetimes import Lifetimes
from ..analysis.sites import Site, Sites
from .list_scheduling import Job, schedule

_KEPT = 0.25
"""The least share of a memory that instructions which go early leave free."""

_PURE_OPS = frozenset([*SCALAR_OPS, memref.DimOp, memref.CastOp])


def reorder(
    root: Operation, room: Mapping[Space, int], settled: set[Operation], sites: Sites, costs: Costs
) -> None:
    """Works on a leaf or a loop, but for the `settled` ops. Its own buffers may take `room`."""
    runs = [run for run in _runs(root, settled, sites) if len(_instructions(run, sites)) > 2]
    if not runs:
        return
    lifetimes = Lifetimes(root, sites)
    live = {space: lifetimes.live_bytes(space) for space in lifetimes.by_space}
    # Memory that has just become free is still being read, so some is kept for pipes to take turns.
    limits = {
        space: room[space] - max(int(room[space] * _KEPT), *(buffer.size for buffer in buffers))
        for space, buffers in lifetimes.by_space.items()
    }
    changed: list[Sequence[Operation]] = []
    for run in runs:
        instructions = _instructions(run, sites)
        steps = [lifetimes.steps[site.op] for site in instructions]
        spare = {s: [limits[s] - live[s][step] for step in steps] for s in live}
        jobs = list(_jobs(instructions, lifetimes, sites, costs))
        order = schedule(jobs, spare, sites.leaf.chip.ordered_pipes)
        if order != sorted(order):
            _rearrange(run, _with_definitions([instructions[n].op for n in order], run))
            changed.append(run)
    if changed and not _fits(Lifetimes(root, sites), room):
        for run in changed:
            _rearrange(run, run)


def is_pure(op: Operation) -> bool:
    """Whether it only computes an index, a scalar or a name for part of a memref."""
    if isinstance(op, Opcode):
        return op.is_alias
    return type(op) in _PURE_OPS


def _runs(owner: Operation, settled: set[Operation], sites: Sites) -> Iterator[list[Operation]]:
    """Each is followed by an op that stays where it is, if only by the terminator."""
    for block in blocks_of(owner):
        run: list[Operation] = []
        for op in block.ops:
            if op not in settled and _may_move(op, sites):
                run.append(op)
                continue
            yield run
            run = []
            if op.regions and op not in settled:
                yield from _runs(op, settled, sites)


def _may_move(op: Operation, sites: Sites) -> bool:
    if isinstance(op, npu.Instruction) and (site := sites.of(op)) is not None:
        return site.pipe is not Pipe.S and not (op.opcode.is_fence or op.opcode.shares_memory)
    return not op.is_slot if isinstance(op, npu.BufferOp) else is_pure(op)


def _instructions(run: Sequence[Operation], sites: Sites) -> list[Site]:
    return list(filter(None, map(sites.of, run)))


def _jobs(run: Sequence[Site], lifetimes: Lifetimes, sites: Sites, costs: Costs) -> Iterator[Job]:
    uses: dict[SSAValue, list[tuple[int, bool]]] = defaultdict(list)
    for n, site in enumerate(run):
        for operands, writes in ((site.ins, False), (site.writes, True)):
            for operand in operands:
                uses[sites.storage(operand.memref)].append((n, writes))
    after: list[set[int]] = [set() for _ in run]
    for earlier, later in chain.from_iterable(map(ordered_pairs, uses.values())):
        after[later].add(earlier)
    for site, earlier in zip(run, after):
        takes: dict[Space, int] = {}
        for buffer in filter(None, {lifetimes.buffers.get(x.memref) for x in site.writes}):
            if buffer.first == lifetimes.steps[site.op]:
                takes[buffer.space] = takes.get(buffer.space, 0) + buffer.size
        # Stores to one tensor keep their order, but are seldom to the same bytes.
        cycles, latency = costs.of(site)
        is_store = not all(Shaped.of(x.memref).on_chip for x in site.outs)
        yield Job(site.pipe, cycles, 0 if is_store else latency, sorted(earlier), takes)


def _with_definitions(order: Sequence[Operation], run: Sequence[Operation]) -> list[Operation]:
    """The scalars come first, and each buffer just before its first use."""
    ops = [op for op in run if not isinstance(op, npu.Instruction | npu.BufferOp)]
    buffers: dict[SSAValue, Operation] = {
        op.result: op for op in run if isinstance(op, npu.BufferOp)
    }
    for op in ops:  # a scalar may ask for the size of a buffer
        if not buffers.keys().isdisjoint(op.operands):
            return [*buffers.values(), *ops, *order]
    for op in order:
        ops += [*(buffers.pop(value) for value in op.operands if value in buffers), op]
    return [*ops, *buffers.values()]


def _rearrange(run: Sequence[Operation], order: Sequence[Operation]) -> None:
    members = set(run)
    end = next(op.next_op for op in run if op.next_op not in members)
    assert end is not None
    block = cast(Block, end.parent)
    for op in order:
        block.insert_op_before(block.detach_op(op), end)


def _fits(lifetimes: Lifetimes, room: Mapping[Space, int]) -> bool:
    return all(
        fits([buffer.lifetime for buffer in buffers], room[space])
        for space, buffers in lifetimes.by_space.items()
    )
