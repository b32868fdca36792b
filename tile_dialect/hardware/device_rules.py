"""What a chip's instructions demand of their operands: pitches, row counts and alignment.

The lowering passes obey these rules, the simulator reports a breach, and the exporters rely on
them. They are those of the device routines in pto-isa, for a2a3 and for a5.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

from ..dtypes import DType
from ..types.shaped import Shaped, round_up
from .units import FRACTAL_ROWS, REPEAT_BYTES, Space


@dataclass(frozen=True)
class DeviceRules:
    """Besides these, on every chip, a window of ub starts on a block and `square` holds."""

    copy_rows: float = inf
    """The most rows that one copy between gm and ub moves."""
    l1_load_pitch: float = inf
    """The most elements from one row to the next in gm, for a load of a matrix into l1."""
    repeats: float = inf
    """The most repeats of one vector instruction."""
    repeat_stride: float = inf
    """The most blocks from one repeat of a vector instruction to the next."""
    sums_rows_in_scratch: bool = False
    """Whether a row sum adds the repeats of each row in pairs, into scratch."""

    def row_sum_scratch(self, dtype: DType, columns: int) -> int:
        """The bytes for each row: half of its whole repeats. Integers are added block by block."""
        if not (self.sums_rows_in_scratch and dtype.is_float):
            return 0
        return columns * dtype.size // REPEAT_BYTES // 2 * REPEAT_BYTES


RULES_2201 = DeviceRules(
    copy_rows=4095,
    l1_load_pitch=65535,
    repeats=255,
    repeat_stride=255,
    sums_rows_in_scratch=True,
)
RULES_3510 = DeviceRules()


def transposes_fractals(target: Space | None, swaps_axes: bool) -> bool:
    """Whether a move out of l1 transposes its fractals, which it does in whole squares.

    The fractals of l0b lie on their side, so there it is the move that does not swap the axes.
    """
    return target is (Space.L0A if swaps_axes else Space.L0B)


def square(dtype: DType) -> int:
    """The side of the smallest square that is made of whole fractals."""
    return max(FRACTAL_ROWS, dtype.c0)


def in_whole_squares(matrix: Shaped) -> Shaped:
    """A buffer that such a move can read or write: `matrix` itself, if its padding is enough."""
    sides = (round_up(size, square(matrix.dtype)) for size in matrix.shape[-2:])
    grown = matrix._replace(shape=(*matrix.shape[:-2], *sides))
    return matrix if grown.padded_shape == matrix.padded_shape else grown
