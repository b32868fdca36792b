"""How many sets of buffers a loop needs to keep its busiest pipe busy.

A buffer is taken from the start of its first instruction to the end of its last. Two sets cover
that unless the latency of global memory is long beside the work of one trip.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import ceil, prod

from xdsl.dialects import scf

from ..tile_dialect.hardware import Pipe, Space
from ..tile_dialect.ops.transfer import TransferOp
from ..tile_dialect.shaped import Shape, Shaped
from . import npu
from .leaves import Leaf
from .loops import Loop
from .positions import loops_around
from .ranges import Ranges

_MOST_SLOTS = 6
"""Each takes an event id for good, and one of the seven must stay free."""
_MOST_OPS = 200
_LEAST_ROUNDS = 3
_TOLERATED_IDLING = 1.1


def slots_that_pay(
    leaf: Leaf, ranges: Ranges, loop: scf.ForOp, buffers: Sequence[npu.BufferOp]
) -> int:
    body = list(loop.body.walk())
    most = min(_MOST_SLOTS, _MOST_OPS // len(body), ranges.trips(loop).high / _LEAST_ROUNDS)
    if most < 3 or any(isinstance(op, Loop) for op in body):
        return 2
    instructions = [op for op in body if isinstance(op, npu.Instruction) and op.parts.outs]
    tasks = sum(prod(ranges.trips(outer).high for outer in loops_around(c)) for c in leaf.calls)
    costs = [_cost(leaf, ranges, op, tasks) for op in instructions]
    busy: dict[Pipe, float] = defaultdict(float)
    for op, (cycles, _) in zip(instructions, costs):
        busy[op.pipe] += cycles
    longest = 0.0
    for buffer in buffers:
        uses = [n for n, op in enumerate(instructions) if buffer.result in op.operands]
        span = costs[uses[0] : uses[-1] + 1] if uses else []
        latency = sum(costs[n][1] for n in uses)
        longest = max(longest, sum(cycles for cycles, _ in span) + latency)
    period = max(busy.values(), default=0) * _TOLERATED_IDLING
    return max(2, min(int(most), ceil(longest / period))) if period else 2


def _cost(leaf: Leaf, ranges: Ranges, op: npu.Instruction, tasks: float) -> tuple[float, float]:
    """How long it holds its pipe at its largest, and how much later its result arrives."""
    chip, sig, parts = leaf.chip, op.signature, op.parts
    tile = next(x for x in (*sig.results, *sig.inputs) if x.on_chip)

    def largest(operand: npu.Operand) -> Shape:
        shaped = Shaped.of(operand.memref)
        limits = (
            shaped.shape if shaped.on_chip else ((1,) * shaped.rank + tile.shape)[-shaped.rank :]
        )
        return tuple(int(min(ranges.of(size).high, n)) for size, n in zip(operand.sizes, limits))

    write = largest(parts.outs[0])
    cycles = op.opcode.cycles(sig, chip, [largest(operand) for operand in parts.ins], write)
    if not issubclass(op.opcode, TransferOp) or Space.GM not in (ends := op.opcode.path(sig)):
        return cycles, 0
    sharers = min(tasks, chip.cores[op.core]) if op.core else 1
    rate = chip.hbm_rate if ends[0] is Space.GM else chip.l2_rate
    return max(cycles, tile.dtype.bytes_of(prod(write)) * sharers / rate), chip.paths[ends].latency
