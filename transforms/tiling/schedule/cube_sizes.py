"""The sizes that the cube's memories and instructions allow."""

from __future__ import annotations

from ....tile_dialect.chips import Chip
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.device_rules import square
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.matmul import MX_DEPTH, accumulator_type
from ....tile_dialect.types.shaped import Shaped, ceil_div, round_up

_L0_STEP_BYTES = 256
"""Along K. A longer step would save little, and leave more to do after the last load."""


def scale_buffers(m: int, n: int, k: int, step: int) -> tuple[Shaped, ...]:
    """The MX scales of a and b in l1, and then in l0."""
    return (
        Shaped((m, k // MX_DEPTH, 2), DType.E8M0, Space.L1),
        Shaped((k // MX_DEPTH, n, 2), DType.E8M0, Space.L1),
        Shaped((m, step // MX_DEPTH, 2), DType.E8M0, Space.L0SCALEA),
        Shaped((step // MX_DEPTH, n, 2), DType.E8M0, Space.L0SCALEB),
    )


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
