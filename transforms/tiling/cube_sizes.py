"""Chooses the blocks and the tiles of a matmul, by capacity and by a model of its time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware import FRACTAL_ROWS, Core, Space
from ...tile_dialect.ops.matmul import MX_DEPTH, AMulBOp, MatmulOp, accumulator_type
from ...tile_dialect.ops.opcode import Signature
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.shaped import Shape, Shaped, ceil_div, round_up
from ..addresses import overflow_error
from .graph import Node
from .grid import Grid, balanced, blocks

_SIDES = (64, 128, 256, 512)
_L0_STEP_BYTES = 256
_L1_STEP_BYTES = 512
"""Along K. A shorter row would take more cycles to issue than to move."""
_L0_OPERANDS = (Space.L0A, Space.L0B, Space.L0SCALEA, Space.L0SCALEB)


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

    @property
    def buffers(self) -> tuple[Shaped, Shaped, Shaped, Shaped, Shaped]:
        """a and b in l1, as they lie in global memory; a and b in l0; and the accumulator."""
        a, b = (self.m, self.k), (self.k, self.n)
        return (
            Shaped(a[::-1] if self.transposes[0] else a, self.dtypes[0], Space.L1),
            Shaped(b[::-1] if self.transposes[1] else b, self.dtypes[1], Space.L1),
            Shaped((self.m, self.k0), self.dtypes[0], Space.L0A),
            Shaped((self.k0, self.n), self.dtypes[1], Space.L0B),
            Shaped((self.m, self.n), accumulator_type(self.dtypes[0]), Space.L0C),
        )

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

    @property
    def least_depth(self) -> int:
        """What `k0` is a multiple of, unless it is all of `k`."""
        return MX_DEPTH if self.has_mx_scales else max(FRACTAL_ROWS, self.dtypes[0].c0)

    def bytes_in(self, space: Space) -> int:
        rows = (buffer for row in self.rows for buffer in row_buffers(self.n, *row))
        buffers = (*self.buffers, *self.scale_buffers, *rows)
        return sum(buffer.storage_bytes for buffer in buffers if buffer.space is space)

    def overflows(self, chip: Chip) -> Space | None:
        """A space that cannot hold its buffers."""
        spaces = (Space.L0C, *chip.spaces)
        return next((s for s in spaces if self.bytes_in(s) > chip.memories[s].free), None)


def row_buffers(columns: int, dtype: DType, space: Space) -> tuple[Shaped, Shaped]:
    """A bias or the fixpipe's scales: in l1, and then in their table."""
    wide = accumulator_type(dtype) if space is Space.BIAS else dtype
    return Shaped((1, columns), dtype, Space.L1), Shaped((1, columns), wide, space)


def most_columns(chip: Chip, dtype: DType, space: Space) -> int:
    """The widest tile whose bias, or whose scales, the table holds."""
    return chip.memories[space].free // row_buffers(1, dtype, space)[1].dtype.size


@dataclass(frozen=True)
class CubePlan:
    grid: Grid
    """Over the result's axes."""
    tile: CubeTile
    depth: int
    """K."""


def plan_matmul(node: Node, chip: Chip, given: Shape, scale_type: DType | None) -> CubePlan:
    """`given` is the user's (M, N, K), or empty. `scale_type` is that of the fixpipe's operand."""
    assert isinstance(node.op, MatmulOp)
    (a, b, scales, bias), extents = node.op.factors(node.sig.inputs), node.sig.results[0].shape
    transposes = node.op.transposes(node.sig)
    depth = a.shape[-2 if transposes[0] else -1]
    if depth == 0:
        raise CompileError.at(node.op, f"{node.op.name}: K is 0, so there is nothing to multiply")
    batch, cores = (1,) * (len(extents) - 2), chip.cores[Core.AIC]
    tables = ((bias and bias.dtype, Space.BIAS), (scale_type, Space.FIXBUF))
    rows = tuple((dtype, space) for dtype, space in tables if dtype is not None)
    widest = min((most_columns(chip, *row) for row in rows), default=extents[-1])

    @cache
    def tile_of(m: int, n: int, k: int | None = None) -> CubeTile:
        dtypes = (a.dtype, b.dtype)
        tile = CubeTile(m, min(n, widest), k or depth, 1, dtypes, transposes, bool(scales), rows)
        return _with_depths(tile, chip, k is None)

    def plan(block: Shape, tile: CubeTile) -> CubePlan:
        return CubePlan(Grid(extents, block, (*batch, tile.m, tile.n)), tile, depth)

    if given:
        units = (a.dtype.packing, a.dtype.packing, MX_DEPTH if scales else a.dtype.packing)
        m, n, k = map(min, map(round_up, given, units), (extents[-2], extents[-1], depth))
        n = min(n, widest)
        if (space := tile_of(m, n, k).overflows(chip)) is not None:
            raise _capacity_error(node, chip, tile_of(m, n, k), space)
        plans = [plan(block, tile_of(m, n, k)) for block in blocks(extents, (*batch, m, n), cores)]
    else:
        room = chip.memories[Space.L0C].free // accumulator_type(a.dtype).size
        limits = [(m, min(n, widest)) for m in _SIDES for n in _SIDES if room // 2 <= m * n <= room]
        plans = [
            plan(block, tile)
            for block in blocks(extents, (*batch, FRACTAL_ROWS, FRACTAL_ROWS), cores)
            for sides in limits
            for tile in [tile_of(*map(balanced, block[-2:], sides, (FRACTAL_ROWS,) * 2))]
            if tile.overflows(chip) is None
        ]
    return min(plans, key=lambda candidate: (_cycles(candidate, chip), candidate.grid.tasks))


def _with_depths(tile: CubeTile, chip: Chip, choose_k: bool) -> CubeTile:
    """Sets k0, and k unless the user gave it, as large as pays with double buffers."""
    bits, least = tile.dtypes[0].bits, tile.least_depth
    k = min(tile.k, _L1_STEP_BYTES * 8 // bits) if choose_k else tile.k
    k0 = _L0_STEP_BYTES * 8 // bits
    l0 = [space for space in _L0_OPERANDS if space in chip.memories]

    def sized() -> CubeTile:
        return replace(tile, k=k, k0=min(k0, k))

    def too_large(*spaces: Space) -> bool:
        return any(2 * sized().bytes_in(space) > chip.memories[space].free for space in spaces)

    while k0 > least and too_large(*l0):
        k0 //= 2
    while choose_k and k > k0 and too_large(Space.L1):
        k = max(k0, k // 2 // k0 * k0)
    return sized()


def _capacity_error(node: Node, chip: Chip, tile: CubeTile, space: Space) -> CompileError:
    values = (*node.inputs[:2], *node.inputs[:2], node.op.result)
    live = [
        (value.name_hint, buffer.storage_bytes)
        for value, buffer in zip(values, tile.buffers)
        if buffer.space is space
    ]
    smaller = tile
    while (full := smaller.overflows(chip)) is not None:
        sizes = [smaller.m, smaller.n, smaller.k]
        unit = MX_DEPTH if tile.has_mx_scales else 1
        largest = sizes.index(max(sizes if full is Space.L1 and sizes[2] > unit else sizes[:2]))
        sizes[largest] = ceil_div(sizes[largest], 2)
        m, n, k = sizes
        smaller = _with_depths(replace(tile, m=m, n=n, k=round_up(k, unit)), chip, False)
    advice = f"--cube-tile {smaller.m},{smaller.n},{smaller.k} would fit"
    return overflow_error(node.op, chip, space, tile.bytes_in(space), live, advice)


def _cycles(plan: CubePlan, chip: Chip) -> float:
    """The time of a task: the busiest pipe over all tiles, and what nothing overlaps."""
    tile, grid = plan.tile, plan.grid
    first_load, move, multiply, drain = _step_cycles(tile, chip)
    shared = tile.dtypes[0].bytes_of((tile.m + tile.n) * tile.k) / (chip.l2_rate / grid.tasks)
    load = max(first_load, shared) * plan.depth / tile.k
    steps = ceil_div(plan.depth, tile.k0)
    takes_turns = 2 * tile.bytes_in(Space.L0C) > chip.memories[Space.L0C].free
    period = max(load, move * steps, multiply * steps + drain * takes_turns, drain)
    tail = drain if not takes_turns or period > multiply * steps + drain else 0
    return first_load + grid.tiles_per_task * period + tail


@cache
def _step_cycles(tile: CubeTile, chip: Chip) -> tuple[float, float, float, float]:
    """One load into l1, one move into l0, one matmul, and one store of the result."""
    a1, b1, a0, b0, c = tile.buffers

    def copy(source: Shaped, target: Shaped, shape: Shape) -> float:
        busy = TransferOp.cycles(Signature((source,), (target,), {}), chip, [shape], shape)
        return max(busy, shape[0] * chip.gm_row_cycles) if source.space is Space.GM else busy

    return (
        sum(copy(x._replace(space=Space.GM), x, x.shape) for x in (a1, b1)),
        copy(a1, a0, a0.shape) + copy(b1, b0, b0.shape),
        AMulBOp.cycles(Signature((a0, b0), (c,), {}), chip, [a0.shape, b0.shape], c.shape),
        copy(c, c._replace(space=Space.GM), c.shape),
    )
