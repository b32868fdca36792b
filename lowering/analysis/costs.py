"""Estimates how long instructions take, for the choices that scheduling makes."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from xdsl.ir import Operation

from ...tile_dialect.hardware.gm_copies import expected_time
from ...tile_dialect.hardware.units import Pipe, Space
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.shaped import Shape, Shaped
from ...transforms.analysis.loops import Loop, loops_around
from ...transforms.analysis.subgraphs import blocks_of
from .. import npu
from .sites import Site, Sites

_MOST_ITERATIONS = 64


class Cost(NamedTuple):
    cycles: float
    """How long it holds its pipe, with its windows at their largest."""
    latency: float = 0
    """How much later its result arrives."""


def _tensor_bytes(call: CallOp) -> tuple[int, int]:
    """Of the tensors of known size that a call reads parts of, and of those that it writes."""
    totals = [0, 0]
    for number, writes in {window[:2] for window in call.windows}:
        if (shaped := Shaped.of(storage_of(call.arguments[number]))).is_static:
            totals[writes] += shaped.storage_bytes
    return totals[0], totals[1]


class Costs:
    def __init__(self, sites: Sites) -> None:
        self._sites, self._chip = sites, sites.leaf.chip
        self._known: dict[object, Cost] = {}
        trip_count = sites.bounds.trip_count
        self._tasks = sum(
            prod(max(trip_count(loop).high, 1) for loop in loops_around(call))
            for call in sites.leaf.calls
        )
        self._streaming_rate = self._chip.streaming_rate(*_tensor_bytes(sites.leaf.calls[0]))

    def of(self, site: Site) -> Cost:
        op = site.op
        operands = (*site.ins, *site.outs)
        shapes = tuple(Shaped.of(operand.memref) for operand in operands)
        tile = next((shaped for shaped in reversed(shapes) if shaped.on_chip), None)
        if not isinstance(op, npu.Instruction) or site.pipe is Pipe.S or tile is None:
            return Cost(1)
        # Options are left out, since they seldom change the time and are slow to read.
        sizes = [self._largest(x, shaped, tile) for x, shaped in zip(operands, shapes)]
        key = op.opcode, shapes, *sizes
        if key not in self._known:
            self._known[key] = self._cost(op, tile, sizes[: len(site.ins)], sizes[len(site.ins)])
        return self._known[key]

    def per_iteration(self, owner: Operation, times: float = 1) -> Iterator[tuple[Site, float]]:
        """The sites in a loop, and how often an iteration runs each. Two arms count half each."""
        for op in [op for block in blocks_of(owner) for op in block.ops]:
            if (site := self._sites.of(op)) is not None:
                yield site, times
            elif isinstance(op, Loop):
                trip_count = min(self._sites.bounds.trip_count(op).high, _MOST_ITERATIONS)
                yield from self.per_iteration(op, times * trip_count)
            elif op.regions:
                yield from self.per_iteration(op, times / sum(bool(r.blocks) for r in op.regions))

    def _largest(self, operand: npu.Operand, shaped: Shaped, tile: Shaped) -> Shape:
        limits = shaped.shape
        if not shaped.on_chip:
            limits = ((1,) * shaped.rank + tile.shape)[-shaped.rank :]
        return tuple(max(x, 1) for x in map(self._sites.bounds.at_most, operand.sizes, limits))

    def _cost(self, op: npu.Instruction, tile: Shaped, reads: list[Shape], write: Shape) -> Cost:
        chip, sig, opcode = self._chip, op.signature, op.opcode
        cycles = opcode.cycles(sig, chip, reads, write)
        if not issubclass(opcode, TransferOp) or Space.GM not in (ends := opcode.path(sig)):
            return Cost(cycles)
        core = opcode.core(sig)
        sharers = min(self._tasks, chip.cores[core]) if core else 1
        moved = tile.dtype.bytes_of(prod(write)) * sharers
        rows = prod(write[:-1])
        return Cost(*expected_time(chip, ends, cycles, rows, moved, self._streaming_rate))
