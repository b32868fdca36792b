"""The tile of a matmul, and the room that it takes in the cube's memories."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.device_rules import in_whole_squares, square
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.matmul import MX_DEPTH, MatmulOp, accumulator_type
from ....tile_dialect.ops.opcode import Signature
from ....tile_dialect.types.shaped import Shaped, ceil_div, round_up
from ...analysis.addresses import overflow_error
from ..graph import Node

_L0_STEP_BYTES = 256
"""Along K. A longer step would save little, and leave more to do after the last load."""


class Panel(NamedTuple):
    """An operand that stays in l1, with all of its K, while the other one streams past."""

    side: int
    """0 for a, 1 for b."""
    depth: int
    is_gradual: bool
    """Whether it arrives `k` at a time during the first tile, and not all before it."""


@dataclass(frozen=True)
class CubeTile:
    """An m x n tile of the result. K arrives in l1 `k` at a time, and in l0 `k0` at a time."""

    m: int
    n: int
    k: int
    k0: int
    dtypes: tuple[DType, DType]
    transposes: tuple[bool, bool]
    has_mx_scales: bool = False
    rows: tuple[tuple[DType, Space], ...] = ()
    """The operands with one element for each column: their type in gm, and where they go."""
    panel: Panel | None = None
    is_stepwise: bool = False
    """Whether an operand whose rows lie across K arrives in l1 only `k0` at a time.

    Its rows are no shorter for that, and the cube has less left to do after the last load.
    """

    def has_k_in_rows(self, side: int) -> bool:
        return self.transposes[side] == bool(side)

    def arrives_by_step(self, side: int) -> bool:
        return self.is_stepwise and not self.has_k_in_rows(side)

    def depth_in_l1(self, side: int) -> int:
        if self.panel and self.panel.side == side:
            return self.panel.depth
        return self.k0 if self.arrives_by_step(side) else self.k

    @property
    def buffers(self) -> tuple[Shaped, Shaped, Shaped, Shaped, Shaped]:
        """a and b in l1, as they lie in global memory; a and b in l0; and the accumulator."""
        a, b = (self.m, self.depth_in_l1(0)), (self.depth_in_l1(1), self.n)
        return (
            Shaped(a[::-1] if self.transposes[0] else a, self.dtypes[0], Space.L1),
            Shaped(b[::-1] if self.transposes[1] else b, self.dtypes[1], Space.L1),
            Shaped((self.m, self.k0), self.dtypes[0], Space.L0A),
            Shaped((self.k0, self.n), self.dtypes[1], Space.L0B),
            Shaped((self.m, self.n), accumulator_type(self.dtypes[0]), Space.L0C),
        )

    @property
    def rooms(self) -> tuple[Shaped, ...]:
        """`buffers` as they are lowered. An operand whose rows lie across K moves in squares."""
        *operands, accumulator = self.buffers
        sides = zip(operands, (0, 1, 0, 1))
        grown = (x if self.has_k_in_rows(side) else in_whole_squares(x) for x, side in sides)
        return *grown, accumulator

    @property
    def scale_buffers(self) -> tuple[Shaped, ...]:
        """The MX scales of a and b in l1, and then in l0."""
        if not self.has_mx_scales:
            return ()
        pairs, pairs0 = self.k // MX_DEPTH, self.k0 // MX_DEPTH
        return (
            Shaped((self.m, pairs, 2), DType.E8M0, Space.L1),
            Shaped((pairs, self.n, 2), DType.E8M0, Space.L1),
            Shaped((self.m, pairs0, 2), DType.E8M0, Space.L0SCALEA),
            Shaped((pairs0, self.n, 2), DType.E8M0, Space.L0SCALEB),
        )

    def bytes_in(self, space: Space) -> int:
        rows = (buffer for row in self.rows for buffer in row_buffers(self.n, *row))
        buffers = (*self.rooms, *self.scale_buffers, *rows)
        return sum(buffer.storage_bytes for buffer in buffers if buffer.space is space)

    def overflows(self, chip: Chip) -> Space | None:
        """A space that cannot hold its buffers."""
        spaces = (Space.L0C, *chip.spaces)
        return next((s for s in spaces if self.bytes_in(s) > chip.memories[s].free), None)


def depth_axis(op: MatmulOp, sig: Signature) -> int:
    """The axis of a that is K."""
    return -2 if op.transposes(sig)[0] else -1


def row_buffers(columns: int, dtype: DType, space: Space) -> tuple[Shaped, Shaped]:
    """A bias or the fixpipe's scales: in l1, and then in their table."""
    wide = accumulator_type(dtype) if space is Space.BIAS else dtype
    return Shaped((1, columns), dtype, Space.L1), Shaped((1, columns), wide, space)


def most_columns(chip: Chip, dtype: DType, space: Space) -> int:
    """The widest tile whose bias, or whose scales, the table holds."""
    return chip.memories[space].free // row_buffers(1, dtype, space)[1].dtype.size


def step_unit(dtype: DType, has_mx_scales: bool) -> int:
    """What `k0` is a multiple of, unless it is all of `k`."""
    return MX_DEPTH if has_mx_scales else square(dtype)


def l0_depth(longer_side: int, k: int, dtype: DType, has_mx_scales: bool, chip: Chip) -> int:
    """The step along a load of `k` that leaves l0a and l0b two buffers each. The scales then fit.

    Where it can, it makes one step or an even number, so that the buffers always alternate.
    """
    unit = step_unit(dtype, has_mx_scales)
    room = min(chip.memories[Space.L0A].free, chip.memories[Space.L0B].free) // 2
    row_bytes = min(_L0_STEP_BYTES, room // round_up(longer_side, square(dtype)))
    most = max(unit, row_bytes * 8 // dtype.bits // unit * unit)
    return k if k <= most else round_up(ceil_div(k, round_up(ceil_div(k, most), 2)), unit)


def capacity_error(node: Node, chip: Chip, tile: CubeTile, space: Space) -> CompileError:
    values = (*node.inputs[:2], *node.inputs[:2], node.op.result)
    live = [
        (value.name_hint, buffer.storage_bytes)
        for value, buffer in zip(values, tile.rooms)
        if buffer.space is space
    ]
    smaller = tile
    while (full := smaller.overflows(chip)) is not None:
        sizes = [smaller.m, smaller.n, smaller.k]
        unit = MX_DEPTH if tile.has_mx_scales else 1
        largest = sizes.index(max(sizes if full is Space.L1 and sizes[2] > unit else sizes[:2]))
        sizes[largest] = ceil_div(sizes[largest], 2)
        m, n, k = *sizes[:2], round_up(sizes[2], unit)
        k0 = l0_depth(max(m, n), k, tile.dtypes[0], tile.has_mx_scales, chip)
        smaller = replace(tile, m=m, n=n, k=k, k0=k0)
    advice = f"--cube-tile {smaller.m},{smaller.n},{smaller.k} would fit"
    return overflow_error(node.op, chip, space, tile.bytes_in(space), live, advice)
