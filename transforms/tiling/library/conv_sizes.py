"""Cuts the result of a convolution or a pooling into tiles, and finds what each needs of x.

Pads are attributes, so all tiles have those of the whole op. A tile of x therefore starts a whole
number of strides into the map, early enough that its leading pad is never met unless it is the
real one. The first few results of such a tile belong to its neighbour and are skipped.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Core, Space
from ....tile_dialect.ops.conv import Convolution
from ....tile_dialect.ops.conv_slides import Slide
from ....tile_dialect.ops.matmul import accumulator_type
from ....tile_dialect.types.indices import Index, IndexMath
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div
from ..indexing.grid import Grid, Piece, balanced, blocks
from ..schedule.cube_sizes import most_columns

_PLACES, _FILTERS = 256, 128
"""M and N of a tile, unless the user gives them."""
_LEAST_PLACES = 64
_STEPS_PER_LOAD = 9
"""Steps along K are unrolled, because `k_start` is an attribute."""
_TILES_IN_L1 = 4
_TILES_IN_UB = 3


class Reach(NamedTuple):
    """What some results need of one axis of x."""

    start: Index
    size: Index
    skipped: Index
    """How many results that stretch gives before the wanted ones."""


@dataclass(frozen=True)
class Axis:
    """A spatial axis of x, from which `count` results are made at a time."""

    slide: Slide
    size: int
    count: int

    @property
    def is_whole(self) -> bool:
        return self.count >= self.slide.steps(self.size)

    @property
    def _lead(self) -> int:
        return ceil_div(self.slide.before, self.slide.stride)

    @property
    def length(self) -> int:
        """Of a tile of x."""
        slide = self.slide
        needed = (self.count - 1 + self._lead) * slide.stride - slide.before + slide.span
        return self.size if self.is_whole else min(self.size, max(needed, slide.stride))

    def reach(self, results: Piece, math: IndexMath) -> Reach:
        if self.is_whole:
            return Reach(0, self.size, 0)
        stride, first = self.slide.stride, results.offset
        if self._lead:
            first = math.max(math.sub(first, self._lead), 0)
        if self.slide.steps(self.size) - 1 - self._lead > (last := (self.size - 1) // stride):
            first = math.min(first, last)  # the last results meet nothing but padding
        start = math.mul(first, stride)
        size = math.min(math.sub(self.size, start), self.length)
        return Reach(start, size, math.sub(results.offset, first))


@dataclass(frozen=True)
class ConvPlan:
    grid: Grid
    """Over the images (batch, depth and groups in one), fractals of filters, rows and columns."""
    down: Axis
    across: Axis
    blocks: int
    """Of channels, in one load of x. It divides their number."""
    step: int
    """Blocks of K in one matmul."""


def plan_convolution(conv: Convolution, dtype: DType, chip: Chip, given: Shape) -> ConvPlan | None:
    """`given` is the user's (M, N, K), taken as upper limits. None if no tile of x fits in l1."""
    *depth, height, width = conv.steps
    extents = (
        conv.batch * prod(depth) * conv.groups,
        ceil_div(conv.filters, FRACTAL_ROWS),
        height,
        width,
    )
    wide, c0, cores = accumulator_type(dtype), dtype.c0, chip.cores[Core.AIC]
    free = {space: memory.free for space, memory in chip.memories.items()}
    m, n = given[:2] or (_PLACES, _FILTERS)
    fractals = balanced(
        extents[1], ceil_div(min(n, most_columns(chip, wide, Space.BIAS)), FRACTAL_ROWS)
    )
    n = fractals * FRACTAL_ROWS
    fractal_bytes = dtype.bytes_of(c0)
    # The weights pass through l1, which a what-if chip need not enlarge along with l0b.
    weights = min(free[Space.L0B], free[Space.L1] // 8)
    m = min(
        m,
        free[Space.L0C] // wide.size // n // FRACTAL_ROWS * FRACTAL_ROWS,
        free[Space.L0A] // 2 // fractal_bytes,
    )

    def tile_for(places: int) -> Shape:
        rows = balanced(height, max(places // width, 1))
        return (1, fractals, rows, balanced(width, places))

    def axes_for(places: int) -> tuple[Axis, ...]:
        return tuple(map(Axis, conv.slides[-2:], conv.sizes[-2:], tile_for(places)[2:]))

    def block_bytes(places: int) -> int:
        return prod(axis.length for axis in axes_for(places)) * fractal_bytes

    while not given and m > _LEAST_PLACES and prod(map(ceil_div, extents, tile_for(m))) < cores:
        m //= 2
    while m > 1 and block_bytes(m) * _TILES_IN_L1 > free[Space.L1]:
        m //= 2
    if block_bytes(m) + 2 * weights > free[Space.L1]:
        return None
    tile = tile_for(m)
    rows = Shaped((tile[2] * tile[3], c0), dtype, Space.L0A).storage_bytes
    step = max(min(free[Space.L0A] // rows, weights // (n * fractal_bytes)) // 2, 1)
    step = min(step, chip.matmul_limit // c0)
    area, count = conv.slides[-2].filter * conv.slides[-1].filter, ceil_div(conv.channels, c0)
    most = min(
        (given[2] // c0 if given else _STEPS_PER_LOAD * step) // area,
        free[Space.L1] // _TILES_IN_L1 // block_bytes(m),
    )
    loaded = next(size for size in range(min(max(most, 1), count), 0, -1) if count % size == 0)
    down, across = axes_for(m)
    return ConvPlan(
        _spread(extents, tile, cores), down, across, loaded, balanced(loaded * area, step)
    )


def _spread(extents: Shape, tile: Shape, cores: int) -> Grid:
    grids = (Grid(extents, block, tile) for block in blocks(extents, tile, cores))
    return min(grids, key=lambda grid: (grid.tiles_per_task, grid.tasks))


@dataclass(frozen=True)
class PoolPlan:
    grid: Grid
    """Over the result's axes but the last."""
    axes: tuple[Axis, ...]
    source: Shaped
    result: Shaped
    """The tiles in ub."""


def plan_pooling(x: Shaped, slides: tuple[Slide, ...], chip: Chip, given: Shape) -> PoolPlan | None:
    """`given` limits the rows and columns of a tile. None if not even one window fits in ub."""
    sizes, cores, free = x.shape[2:4], chip.cores[Core.AIV], chip.memories[Space.UB].free
    extents = (*x.shape[:2], *map(Slide.steps, slides, sizes))
    tile = list(min(blocks(extents, (1, 1, 1, extents[3]), cores), key=prod))
    if given:
        tile = list(map(min, (1, 1, *(1, *given)[-2:]), extents))
    while True:
        axes = tuple(map(Axis, slides, sizes, tile[2:]))
        lengths = [axis.length for axis in axes]
        source, result = (
            Shaped((*tile[:2], *area, x.shape[4]), x.dtype, Space.UB)
            for area in (lengths, map(Slide.steps, slides, lengths))
        )
        needed = source.storage_bytes + result.storage_bytes
        if needed * _TILES_IN_UB <= free or prod(tile) == 1:
            grid = _spread(extents, tuple(tile), cores)
            return PoolPlan(grid, axes, source, result) if needed <= free else None
        axis = next((n for n in (0, 1) if tile[n] > 1), 2 + (tile[3] > 4 * tile[2] or tile[2] == 1))
        tile[axis] = ceil_div(tile[axis], 2)
