"""Chooses the blocks and the tiles of a matmul, by capacity and by a model of its time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware import FRACTAL_ROWS, Core, Space
from ...tile_dialect.ops.matmul import AMulBOp, MatmulOp, accumulator_type
from ...tile_dialect.ops.opcode import Signature
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.shaped import Shape, Shaped, ceil_div
from ..addresses import overflow_error
from .graph import Node
from .grid import Grid, balanced, blocks

_SIDES = (64, 128, 256, 512)
_L0_STEP_BYTES = 256
_L1_STEP_BYTES = 512
"""Along K. A shorter row would take more cycles to issue than to move."""


@dataclass(frozen=True)
class CubeTile:
    """An m x n tile of the result. K arrives in l1 `k` at a time, and in l0 `k0` at a time."""

    m: int
    n: int
    k: int
    k0: int
    dtype: DType
    transposes: tuple[bool, bool]

    @property
    def buffers(self) -> tuple[Shaped, Shaped, Shaped, Shaped, Shaped]:
        """a and b in l1, as they lie in global memory; a and b in l0; and the accumulator."""
        a, b = (self.m, self.k), (self.k, self.n)
        return (
            Shaped(a[::-1] if self.transposes[0] else a, self.dtype, Space.L1),
            Shaped(b[::-1] if self.transposes[1] else b, self.dtype, Space.L1),
            Shaped((self.m, self.k0), self.dtype, Space.L0A),
            Shaped((self.k0, self.n), self.dtype, Space.L0B),
            Shaped((self.m, self.n), accumulator_type(self.dtype), Space.L0C),
        )

    def bytes_in(self, space: Space) -> int:
        return sum(buffer.storage_bytes for buffer in self.buffers if buffer.space is space)

    def overflows(self, chip: Chip, copies: int = 1) -> Space | None:
        """A space that cannot hold one accumulator and `copies` of each operand."""
        for space in (Space.L0C, Space.L1, Space.L0A, Space.L0B):
            count = 1 if space is Space.L0C else copies
            if count * self.bytes_in(space) > chip.memories[space].free:
                return space
        return None


@dataclass(frozen=True)
class CubePlan:
    grid: Grid
    """Over the result's axes."""
    tile: CubeTile
    depth: int
    """K."""


def plan_matmul(node: Node, chip: Chip, given: Shape) -> CubePlan:
    """`given` is the user's (M, N, K), or empty."""
    assert isinstance(node.op, MatmulOp)
    a, extents = node.sig.inputs[0], node.sig.results[0].shape
    transposes = node.op.transposes(node.sig)
    depth = a.shape[-2 if transposes[0] else -1]
    if depth == 0:
        raise CompileError.at(node.op, f"{node.op.name}: K is 0, so there is nothing to multiply")
    batch, cores = (1,) * (len(extents) - 2), chip.cores[Core.AIC]

    @cache
    def tile_of(m: int, n: int, k: int | None = None) -> CubeTile:
        return _with_depths(CubeTile(m, n, k or depth, 1, a.dtype, transposes), chip, k is None)

    def plan(block: Shape, tile: CubeTile) -> CubePlan:
        return CubePlan(Grid(extents, block, (*batch, tile.m, tile.n)), tile, depth)

    if given:
        m, n, k = map(min, given, (*extents[-2:], depth))
        if (space := tile_of(m, n, k).overflows(chip)) is not None:
            raise _capacity_error(node, chip, tile_of(m, n, k), space)
        plans = [plan(block, tile_of(m, n, k)) for block in blocks(extents, (*batch, m, n), cores)]
    else:
        room = chip.memories[Space.L0C].free // accumulator_type(a.dtype).size
        limits = [(m, n) for m in _SIDES for n in _SIDES if room // 2 <= m * n <= room]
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
    size = tile.dtype.size
    k, k0 = min(tile.k, _L1_STEP_BYTES // size) if choose_k else tile.k, _L0_STEP_BYTES // size

    def sized() -> CubeTile:
        return CubeTile(tile.m, tile.n, k, min(k0, k), tile.dtype, tile.transposes)

    def too_large(*spaces: Space) -> bool:
        return any(2 * sized().bytes_in(space) > chip.memories[space].free for space in spaces)

    while k0 > max(FRACTAL_ROWS, tile.dtype.c0) and too_large(Space.L0A, Space.L0B):
        k0 //= 2
    while choose_k and k > k0 and too_large(Space.L1):
        k = max(k0, k // 2 // k0 * k0)
    return sized()


def _capacity_error(node: Node, chip: Chip, tile: CubeTile, space: Space) -> CompileError:
    values = (*node.inputs, *node.inputs, node.op.result)
    live = [
        (value.name_hint, buffer.storage_bytes)
        for value, buffer in zip(values, tile.buffers)
        if buffer.space is space
    ]
    smaller = tile
    while (full := smaller.overflows(chip)) is not None:
        sizes = [smaller.m, smaller.n, smaller.k]
        largest = sizes.index(max(sizes if full is Space.L1 else sizes[:2]))
        sizes[largest] = ceil_div(sizes[largest], 2)
        m, n, k = sizes
        smaller = _with_depths(CubeTile(m, n, k, 1, tile.dtype, tile.transposes), chip, False)
    advice = f"--cube-tile {smaller.m},{smaller.n},{smaller.k} would fit"
    return overflow_error(node.op, chip, space, tile.bytes_in(space), live, advice)


def _cycles(plan: CubePlan, chip: Chip) -> float:
    """The time of a task: the busiest pipe over all tiles, and what nothing overlaps."""
    tile, grid = plan.tile, plan.grid
    first_load, move, multiply, drain = _step_cycles(tile, chip)
    shared = (tile.m + tile.n) * tile.k * tile.dtype.size / (chip.l2_rate / grid.tasks)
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
