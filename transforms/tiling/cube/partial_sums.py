"""The vector kernel that ends a matmul whose K was split between tasks.

The parts are added in one instruction, not by atomic stores, so that the order in which their
tasks ran has no bearing on the result.
"""

from __future__ import annotations

from math import prod

from xdsl.ir import SSAValue

from ....tile_dialect.hardware.units import REPEAT_BYTES, Core, Space
from ....tile_dialect.ops.binary_scalar import MaximumScalarOp
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.ops.reduce import RowSumLineOp
from ....tile_dialect.types.shaped import Shaped, ceil_div, round_up
from ..emission import Emission
from ..grid import Grid, balanced, valid_in

_LOADS_IN_UB = 5
"""Two that are loaded, as much again for what is made of them, and a margin."""


def add_up(emission: Emission, parts: SSAValue, result: SSAValue, *, relu: bool) -> None:
    """Sums the first axis of `parts` into `result`. Both are contiguous memrefs."""
    builder, chip = emission.builder, emission.chip
    (count, *shape), wide, _ = Shaped.of(parts)
    length, narrow = prod(shape), Shaped.of(result).dtype
    source = emission.reshaped(parts, (count, length))
    target = emission.reshaped(result, (1, length))

    unit = max(chip.gm_burst, REPEAT_BYTES) // wide.size
    block = min(length, round_up(ceil_div(length, chip.cores[Core.AIV]), unit))
    room = chip.memories[Space.UB].free // (_LOADS_IN_UB * count * wide.size)
    width = balanced(block, max(unit, room // unit * unit), unit)
    loaded, total = (Shaped((rows, width), wide, Space.UB) for rows in (count, 1))

    with emission.tiles(Grid((length,), (block,), (width,))) as (at,):
        place, valid = (0, at.offset), valid_in(loaded, (count, at.size))
        op = builder.op(CopyInOp, [source], loaded, offsets=[place], valid=valid, name="parts")
        op = builder.op(RowSumLineOp, op.results, total, attributes={"axis": 0}, name="sum")
        if relu:
            op = builder.op(MaximumScalarOp, op.results, total, attributes={"scalar": 0})
        if narrow is not wide:
            op = builder.op(CastOp, op.results, total._replace(dtype=narrow))
        valid = valid_in(total, (1, at.size))
        builder.op(CopyOutOp, [op.result, target], offsets=[(), place], valid=valid)
