"""A closed-form estimate of the time and the global traffic of one way to run a matmul.

A task takes as long as the longest of three chains: its loads, its matmuls, and its stores. Each
has a start and an end that nothing overlaps. Ragged tiles count as tiles of the mean size.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from ...tile_dialect.chips import Chip
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware import FRACTAL_ROWS, Core, Space
from ...tile_dialect.ops.matmul import MX_GROUP, accumulator_type
from ...tile_dialect.ops.transfer import FIXPIPE_ELEMENTS_PER_CYCLE
from ...tile_dialect.shaped import Shape, ceil_div, round_up

_TRAFFIC_WEIGHT = 1.0
"""Each byte is charged this share of the time that it takes from L2, which other kernels want."""
_USABLE_L2 = 0.9
_FLAG_CYCLES = 4
"""Around each matmul, and each pair of moves."""


class Matrix(NamedTuple):
    """An operand or the result, as it lies in global memory."""

    dtype: DType
    batch: Shape
    """As long as the result's, with 1 where it is broadcast."""
    transposed: bool
    pitch: int
    """Elements from one row to the next."""
    cached: bool = False
    """Whether it has just been written, and so is in L2."""


@dataclass(frozen=True)
class Matmul:
    """All that the choice of a schedule depends on. A `?` has a typical size here."""

    chip: Chip
    cores: int
    """Its share of the cube cores. The others are taken to be busy."""
    a: Matrix
    b: Matrix
    c: Matrix
    m: int
    n: int
    k: int
    has_mx_scales: bool = False
    rows: tuple[tuple[DType, Space], ...] = ()
    """As in `CubeTile`."""
    has_static_depth: bool = True
    may_repack: bool = True
    """Whether an operand may first be copied to longer rows."""
    may_split: bool = True
    """Whether tasks may take parts of K."""
    runs_alone: bool = False
    """Whether it is the whole program, which one core would launch sooner."""

    @property
    def extents(self) -> Shape:
        return (*self.c.batch, self.m, self.n)

    @cached_property
    def element_bytes(self) -> float:
        return self.a.dtype.bits / 8

    @cached_property
    def operand_bytes(self) -> tuple[float, float]:
        line = self.k * self.element_bytes
        return prod(self.a.batch) * self.m * line, prod(self.b.batch) * self.n * line

    def has_k_in_rows(self, side: int) -> bool:
        return self.b.transposed if side else not self.a.transposed

    def l1_bytes(self, side: int, length: int, depth: int) -> int:
        """The room for `length` rows of a, or columns of b, at this depth."""
        rows, columns = (length, depth) if self.has_k_in_rows(side) else (depth, length)
        dtype = self.a.dtype
        return round_up(rows, FRACTAL_ROWS) * dtype.bytes_of(round_up(columns, dtype.c0))


class Choice(NamedTuple):
    """One way to run a matmul."""

    block: Shape
    """The part of the result that one task computes."""
    depth: int
    """The part of K that it sums."""
    m: int
    n: int
    k: int
    k0: int
    panel: int | None
    """The operand that stays in l1."""
    inner: int
    """The operand that the innermost loop over tiles moves along."""


class Cost(NamedTuple):
    cycles: float
    traffic: float
    """Bytes, read and written."""

    def plus(self, other: Cost) -> Cost:
        return Cost(self.cycles + other.cycles, self.traffic + other.traffic)

    def score(self, chip: Chip) -> float:
        return self.cycles + _TRAFFIC_WEIGHT * self.traffic / chip.l2_rate


def least_score(matmul: Matmul, block: Shape, depth: int) -> float:
    """A quick figure that no choice of tiles for this block is expected to beat."""
    chip, (*batch, m, n) = matmul.chip, block
    rows = prod(map(min, batch, matmul.a.batch)) * m + prod(map(min, batch, matmul.b.batch)) * n
    loaded = rows * depth * matmul.element_bytes
    fractals = prod(batch) * ceil_div(m, FRACTAL_ROWS) * ceil_div(n, FRACTAL_ROWS)
    stored = prod(block) * matmul.c.dtype.size
    cycles = max(
        loaded / chip.paths[Space.GM, Space.L1].rate,
        fractals * depth / chip.matmul_depth[matmul.a.dtype],
        stored / chip.paths[Space.L0C, Space.GM].rate,
    )
    shares = prod(matmul.extents) * matmul.k / (prod(block) * depth)
    return Cost(cycles, shares * (loaded + stored)).plus(_around(matmul, block, depth)).score(chip)


def copy_cost(chip: Chip, size: float) -> Cost:
    """Of a vector kernel that copies `size` bytes from HBM."""
    return Cost(_stage_cycles(chip) + size / chip.hbm_rate + size / chip.l2_rate, 2 * size)


def _stage_cycles(chip: Chip) -> float:
    load, store = chip.paths[Space.GM, Space.UB], chip.paths[Space.UB, Space.GM]
    return chip.cycles(chip.task_pickup_us) + load.latency + store.latency


def _around(matmul: Matmul, block: Shape, depth: int) -> Cost:
    """What a block costs whatever its tiles are: starting, ending, and adding up partial sums."""
    chip, splits = matmul.chip, ceil_div(matmul.k, depth)
    cycles = _stage_cycles(chip)
    if matmul.runs_alone and (splits > 1 or block != matmul.extents):
        cycles += chip.cycles(chip.launch_us - chip.single_core_launch_us)
    if splits == 1:
        return Cost(cycles, 0)
    wide = accumulator_type(matmul.a.dtype)
    moved = prod(matmul.extents) * (splits * wide.size + matmul.c.dtype.size)
    # A task of the sum has a tile or two, so its load, its adding and its store take turns.
    return Cost(cycles + _stage_cycles(chip) + 2 * moved / chip.l2_rate, moved)


def estimate(matmul: Matmul, choice: Choice) -> Cost:
    return _Task(matmul, choice).cost().plus(_around(matmul, choice.block, choice.depth))


class _Task:
    """A task with a full block."""

    def __init__(self, matmul: Matmul, choice: Choice) -> None:
        self._matmul, self._choice, self._chip = matmul, choice, matmul.chip
        self._splits = ceil_div(matmul.k, choice.depth)
        self._counts = tuple(map(ceil_div, matmul.extents, choice.block))
        self._trips = ceil_div(choice.block[-2], choice.m), ceil_div(choice.block[-1], choice.n)
        self._sides = choice.block[-2] / self._trips[0], choice.block[-1] / self._trips[1]
        self._tiles = prod(choice.block[:-2]) * self._trips[0] * self._trips[1]
        self._tasks = prod(self._counts) * self._splits
        self._sharers = self._tasks * self._chip.cores[Core.AIC] / matmul.cores
        self._stored = matmul.c.dtype if self._splits == 1 else accumulator_type(matmul.a.dtype)
        self._written = prod(matmul.extents) * self._splits * self._stored.size

    def cost(self) -> Cost:
        chip, choice, tiles = self._chip, self._choice, self._tiles
        chunks, latency = ceil_div(choice.depth, choice.k), chip.paths[Space.GM, Space.L1].latency
        chunk, panel, panels, read = 0.0, 0.0, 0, 0.0
        for side in (0, 1):
            if side == choice.panel:
                panels, loaded = self._panels(side), self._read_bytes(side, resident=True)
                panel = self._load_cycles(side, choice.depth, loaded)
            else:
                loaded = self._read_bytes(side, resident=False)
                chunk += self._load_cycles(side, choice.depth / chunks, loaded)
            read += loaded
        move, multiply = self._step_cycles()
        steps = choice.depth // choice.k * ceil_div(choice.k, choice.k0)
        steps += ceil_div(choice.depth % choice.k, choice.k0)
        work = max(move, multiply) * steps / chunks
        drain = self._drain_cycles()
        turn = 0.0 if self._has_two_accumulators() else drain + self._store_latency()

        # Two buffers in l1: each is busy from the start of its load until it has been moved on.
        paced = max(chunk, (chunk + latency + max(work - multiply, move)) / 2)
        loads = panels * panel + tiles * chunks * paced + self._write_back_cycles(read)
        loads += (tiles - 1) * max(0.0, turn + work - 2 * paced)
        waits = 0 if not panels or self._has_two_panels() else panels - 1
        computes = tiles * chunks * work + (tiles - 1) * turn + waits * (panel + latency)
        first = panel + chunk
        longest = max(
            loads + work + drain, first + computes + drain, first + chunks * work + tiles * drain
        )
        return Cost(longest + min(move, multiply), read + self._written)

    def _panels(self, side: int) -> int:
        own = (self._matmul.a, self._matmul.b)[side].batch
        return prod(map(min, self._choice.block, own)) * self._trips[side]

    def _read_bytes(self, side: int, *, resident: bool) -> float:
        """By all tasks."""
        matmul, choice, other = self._matmul, self._choice, -1 - side
        own = (matmul.a, matmul.b)[side].batch
        repeats = self._counts if resident else matmul.extents
        times = prod(count for count, size in zip(repeats, own) if size == 1)
        if resident:
            return matmul.operand_bytes[side] * times * self._counts[other]
        full, rest = divmod(matmul.extents[other], choice.block[other])
        across = full * self._trips[other] + ceil_div(rest, (choice.m, choice.n)[other])
        return matmul.operand_bytes[side] * times * across

    def _missed_bytes(self, side: int) -> float:
        """An operand comes from HBM again if L2 has dropped it by the time of its next use."""
        matmul, choice, room = self._matmul, self._choice, _USABLE_L2 * self._chip.l2_size
        size, operand = matmul.operand_bytes[side], (matmul.a, matmul.b)[side]
        if sum(matmul.operand_bytes) + self._written <= room:
            return 0 if operand.cached else size
        # What all tasks touch in one trip of the innermost loop, and in all of its trips.
        inner, outer, batch = choice.inner, 1 - choice.inner, prod(self._counts[:-2])
        line = batch * matmul.k * matmul.element_bytes
        spans = [count * length for count, length in zip(self._counts[-2:], self._sides)]
        stored = self._tasks * prod(self._sides) * self._stored.size
        if side == outer:
            between = sum(spans) * line + stored
        else:
            between = spans[outer] * line + (spans[inner] * line + stored) * self._trips[inner]
        return size * (1 if between <= room else self._trips[1 - side])

    def _write_back_cycles(self, read: float) -> float:
        chip = self._chip
        excess = sum(self._matmul.operand_bytes) + self._written - chip.l2_size
        evicted = min(max(excess, 0), self._written)
        return evicted * read / (read + self._written) / chip.hbm_rate

    def _load_cycles(self, side: int, depth: float, read: float) -> float:
        matmul, chip, length = self._matmul, self._chip, self._sides[side]
        operand, path = (matmul.a, matmul.b)[side], chip.paths[Space.GM, Space.L1]
        rows, columns = (length, depth) if matmul.has_k_in_rows(side) else (depth, length)
        size, least, penalty = length * depth * matmul.element_bytes, float(chip.gm_issue), 1.0
        if columns < operand.pitch and rows > 1:
            least = max(least, rows * chip.gm_row_cycles)
            if operand.pitch * matmul.element_bytes % chip.gm_burst:
                penalty = path.unaligned_penalty
        hit = max(least, size / min(path.rate, chip.l2_rate / self._sharers))
        miss = max(least, size / min(path.rate, chip.hbm_rate / self._sharers))
        cycles = penalty * (hit + (miss - hit) * min(1.0, self._missed_bytes(side) / read))
        if matmul.has_mx_scales:
            cycles += max(length * depth / MX_GROUP / path.rate, rows * chip.gm_row_cycles / 2)
        return cycles

    def _step_cycles(self) -> tuple[float, float]:
        """The moves into l0, and the matmul, for one step along K."""
        matmul, chip, choice = self._matmul, self._chip, self._choice
        depth, move = choice.depth / ceil_div(choice.depth, choice.k0), float(_FLAG_CYCLES)
        ends = [(Space.L0A, 0, matmul.element_bytes), (Space.L0B, 1, matmul.element_bytes)]
        if matmul.has_mx_scales:
            ends += (Space.L0SCALEA, 0, 1 / MX_GROUP), (Space.L0SCALEB, 1, 1 / MX_GROUP)
        for space, side, size in ends:
            path = chip.paths[Space.L1, space]
            move += path.latency + self._sides[side] * depth * size / path.rate
        rows, columns = (ceil_div(length, FRACTAL_ROWS) for length in choice.block[-2:])
        layers = max(1.0, depth / chip.matmul_depth[matmul.a.dtype])
        multiply = rows * columns / (self._trips[0] * self._trips[1]) * layers
        return move, chip.matmul_fixed + _FLAG_CYCLES + multiply

    def _drain_cycles(self) -> float:
        chip, (rows, columns) = self._chip, self._sides
        rate = min(chip.paths[Space.L0C, Space.GM].rate, chip.l2_rate / self._sharers)
        cycles = rows * columns * max(self._stored.size / rate, 1 / FIXPIPE_ELEMENTS_PER_CYCLE)
        strided = rows if columns < self._matmul.c.pitch else 0
        return max(cycles, strided * chip.gm_row_cycles, chip.gm_issue)

    def _store_latency(self) -> int:
        return self._chip.paths[Space.L0C, Space.GM].latency

    def _has_two_accumulators(self) -> bool:
        m, n = (round_up(size, FRACTAL_ROWS) for size in (self._choice.m, self._choice.n))
        size = accumulator_type(self._matmul.a.dtype).bytes_of(m * n)
        return 2 * size <= self._chip.memories[Space.L0C].free

    def _has_two_panels(self) -> bool:
        choice = self._choice
        depths = (choice.depth if side == choice.panel else choice.k for side in (0, 1))
        size = sum(map(self._matmul.l1_bytes, (0, 1), (choice.m, choice.n), depths))
        return 2 * size <= self._chip.memories[Space.L1].free
