"""A closed-form estimate of the time and the global traffic of one way to run a matmul.

A task takes as long as the longest of three chains: its loads, its matmuls, and its stores. Each
has a start and an end that nothing overlaps. Ragged tiles count as tiles of the mean size.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, prod
from typing import NamedTuple

from ....tile_dialect.chips import Chip, Path
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware import gm_copies
from ....tile_dialect.hardware.device_rules import square
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Core, Space
from ....tile_dialect.ops.matmul import MX_GROUP, accumulator_type
from ....tile_dialect.ops.transfer import FIXPIPE_ELEMENTS_PER_CYCLE
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shape, ceil_div, round_up
from ..cost.estimate import stage_cycles
from ..cost.step_costs import FLAG_CYCLES, USABLE_L2

_TRAFFIC_EXPONENT = 0.27
"""Other kernels want L2 and HBM too, so 3.7% less traffic is worth 1% more time."""
FREE_TRAFFIC = 4400
"""Cycles of L2 that no kernel misses, since it is idle for as long while two start and end."""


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
    may_align: bool = True
    """Whether it could first be copied to other rows."""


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
    """The operands with one element for each column: their type in gm, and where they go."""
    may_keep: bool = True
    """Whether an operand can be resident."""
    is_static: bool = True
    may_split: bool = True
    """Whether tasks may take parts of K."""
    runs_alone: bool = False
    """Whether it is the whole program, which one core would launch sooner."""
    longest_load: int = UNBOUNDED
    """Along K, where that is several axes of an operand."""
    nested: tuple[tuple[int, int], ...] = ()
    """As in `Body`, by their numbers among the result's axes."""

    @cached_property
    def extents(self) -> Shape:
        return (*self.c.batch, self.m, self.n)

    @cached_property
    def element_bytes(self) -> float:
        return self.a.dtype.bits / 8

    @cached_property
    def operand_bytes(self) -> tuple[float, float]:
        line = self.k * self.element_bytes
        return prod(self.a.batch) * self.m * line, prod(self.b.batch) * self.n * line

    @cached_property
    def cold_bytes(self) -> float:
        return sum(size for size, x in zip(self.operand_bytes, (self.a, self.b)) if not x.cached)

    @property
    def stays_in_l2(self) -> bool:
        size = sum(self.operand_bytes) + prod(self.extents) * self.c.dtype.size
        return size <= USABLE_L2 * self.chip.l2_size

    def has_k_in_rows(self, side: int) -> bool:
        return self.b.transposed if side else not self.a.transposed

    def l1_bytes(self, side: int, length: int, depth: int) -> int:
        """The room for `length` rows of a, or columns of b, at this depth."""
        rows, columns = (length, depth) if self.has_k_in_rows(side) else (depth, length)
        dtype = self.a.dtype
        units = (FRACTAL_ROWS, dtype.c0) if self.has_k_in_rows(side) else (square(dtype),) * 2
        return round_up(rows, units[0]) * dtype.bytes_of(round_up(columns, units[1]))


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
    resident: int | None
    """The operand that stays in l1."""
    inner: int
    """The operand that the innermost loop over tiles moves along."""
    gradual: bool = False
    """Whether a task has only one resident block, and that arrives during the first tile."""
    stepwise: bool = False
    """Whether an operand whose rows lie across K arrives in l1 only `k0` at a time.

    Its rows are no shorter for that, and the cube has less left to do after the last load.
    """


class Cost(NamedTuple):
    cycles: float
    traffic: float
    """The cycles that L2 needs for the bytes that are read and written."""

    def plus(self, other: Cost) -> Cost:
        return Cost(self.cycles + other.cycles, self.traffic + other.traffic)

    @property
    def score(self) -> float:
        return self.cycles * max(self.traffic, FREE_TRAFFIC) ** _TRAFFIC_EXPONENT


def least_cost(matmul: Matmul, block: Shape, depth: int, passes: Shape = (1, 1)) -> Cost:
    """A quick figure that no choice with this block is expected to beat.

    `passes` says how often a task loads its part of a, and of b.
    """
    chip, (*batch, m, n) = matmul.chip, block
    rows = prod(map(min, batch, matmul.a.batch)) * m * passes[0]
    rows += prod(map(min, batch, matmul.b.batch)) * n * passes[1]
    loaded, stored = rows * depth * matmul.element_bytes, prod(block) * matmul.c.dtype.size
    fractals = prod(batch) * ceil_div(m, FRACTAL_ROWS) * ceil_div(n, FRACTAL_ROWS)
    tasks = prod(matmul.extents) * matmul.k / (prod(block) * depth)
    rate, cold = chip.paths[Space.GM, Space.L1].rate, matmul.cold_bytes
    fetching = cold * chip.cores[Core.AIC] / matmul.cores / chip.hbm_rate
    cycles = max(
        loaded / rate + max(0, fetching - cold / tasks / rate),
        fractals * depth / chip.matmul_depth[matmul.a.dtype],
        stored / chip.paths[Space.L0C, Space.GM].rate,
    )
    return Cost(cycles, tasks * (loaded + stored) / chip.l2_rate).plus(
        _around(matmul, block, depth)
    )


def copy_cost(chip: Chip, size: float) -> Cost:
    """Of a vector kernel that copies `size` bytes from HBM."""
    return Cost(
        stage_cycles(chip) + size / chip.hbm_rate + size / chip.l2_rate, 2 * size / chip.l2_rate
    )


def _around(matmul: Matmul, block: Shape, depth: int) -> Cost:
    """What a block costs whatever its tiles are: starting, ending, and adding up partial sums."""
    chip, splits = matmul.chip, ceil_div(matmul.k, depth)
    cycles = stage_cycles(chip)
    if matmul.runs_alone and (splits > 1 or block != matmul.extents):
        cycles += chip.cycles(chip.launch_us - chip.single_core_launch_us)
    if splits == 1:
        return Cost(cycles, 0)
    wide = accumulator_type(matmul.a.dtype)
    moved = prod(matmul.extents) * (splits * wide.size + matmul.c.dtype.size)
    # A task of the sum has a tile or two, so its load, its adding and its store take turns.
    return Cost(cycles + stage_cycles(chip) + 2 * moved / chip.l2_rate, moved / chip.l2_rate)


def estimate(matmul: Matmul, choice: Choice) -> Cost:
    return _Task(matmul, choice).cost().plus(_around(matmul, choice.block, choice.depth))


def _tile_cost(
    chip: Chip, path: Path, matrix: Matrix, rows: float, columns: float
) -> gm_copies.CopyCost:
    if columns >= matrix.pitch:
        rows, columns = 1, rows * columns
    run, pitch = map(matrix.dtype.bytes_of, (ceil(columns), matrix.pitch))
    return gm_copies.copy_cost(chip, path, ceil(rows), run, pitch)


class _TileCycles(NamedTuple):
    """K is cut into chunks, each of which is one load for each operand."""

    load: float
    work: float
    """The matmuls for a chunk, or their moves if those take longer."""
    paced: float
    """From one load to the next, if nothing else holds them up."""
    early: float
    """How long before the end of a chunk's loads the work on it can start."""
    lead: float
    """From the start of the work on a chunk to its first matmul."""
    drain: float


class _Task:
    """A task with a full block."""

    def __init__(self, matmul: Matmul, choice: Choice) -> None:
        self._matmul, self._choice, self._chip = matmul, choice, matmul.chip
        self._splits = ceil_div(matmul.k, choice.depth)
        self._chunks = ceil_div(choice.depth, choice.k)
        self._counts = tuple(map(ceil_div, matmul.extents, choice.block))
        self._trips = ceil_div(choice.block[-2], choice.m), ceil_div(choice.block[-1], choice.n)
        self._sides = choice.block[-2] / self._trips[0], choice.block[-1] / self._trips[1]
        self._tiles = prod(choice.block[:-2]) * self._trips[0] * self._trips[1]
        self._tasks = prod(self._counts) * self._splits
        self._sharers = self._tasks * self._chip.cores[Core.AIC] / matmul.cores
        self._stored = matmul.c.dtype if self._splits == 1 else accumulator_type(matmul.a.dtype)
        self._written = prod(matmul.extents) * self._splits * self._stored.size
        self._read = [self._read_bytes(side, resident=side == choice.resident) for side in (0, 1)]
        self._missing = [min(1.0, self._missed_bytes(n) / self._read[n]) for n in (0, 1)]
        self._latency = self._chip.paths[Space.GM, Space.L1].latency

    def cost(self) -> Cost:
        cycles = self._with_gradual_operand() if self._choice.gradual else self._with_like_tiles()
        return Cost(cycles, (sum(self._read) + self._written) / self._chip.l2_rate)

    def _with_like_tiles(self) -> float:
        side, tiles, chunks = self._choice.resident, self._tiles, self._chunks
        tile = self._tile(self._sides, [n for n in (0, 1) if n != side])
        load, late, count, waits = 0.0, 0.0, 0, 0
        if side is not None:
            load = self._load_cycles(side, self._sides[side], self._choice.depth)
            count = self._residents(side)
            waits = 0 if self._has_two_residents() else count - 1
            # The first task to ask for a resident block fetches all of it, with no help.
            late = self._load_cycles(side, self._sides[side], self._choice.depth, cold=True) - load
        turn, first = self._turn(tile), late + load + tile.load - tile.early + tile.lead
        loads = late + count * load + tiles * chunks * tile.paced + self._write_back_cycles()
        loads += (tiles - 1) * max(0.0, turn + tile.work - 2 * tile.paced)
        works = tiles * chunks * tile.work + (tiles - 1) * turn + waits * (load + self._latency)
        return max(
            loads + tile.lead + self._last_work(tile) + tile.drain,
            first + works + tile.drain,
            first + chunks * tile.work + tiles * tile.drain,
        )

    def _with_gradual_operand(self) -> float:
        choice, chunks, others = self._choice, self._chunks, self._tiles - 1
        sides: list[float] = [choice.m, choice.n]
        first = self._tile(sides, (0, 1))
        sides[choice.inner] = (choice.block[choice.inner - 2] - sides[choice.inner]) / others
        tile = self._tile(sides, (choice.inner,))
        loaded = chunks * first.paced
        summed = first.lead + max(
            loaded + self._last_work(first), first.load - first.early + chunks * first.work
        )
        resumed = summed + max(self._turn(first), tile.load + self._latency - first.work)
        return max(
            loaded + others * chunks * tile.paced + self._last_work(tile) + tile.drain,
            resumed + others * chunks * tile.work + (others - 1) * self._turn(tile) + tile.drain,
            resumed + (others * chunks - 2) * tile.paced + tile.drain,
            summed + first.drain + others * tile.drain,
        )

    def _tile(self, sides: Sequence[float], loaded: Sequence[int]) -> _TileCycles:
        choice, chunks = self._choice, self._chunks
        loads = {n: self._load_cycles(n, sides[n], choice.depth / chunks) for n in loaded}
        load = sum(loads.values())
        across = sum(cycles for n, cycles in loads.items() if not self._matmul.has_k_in_rows(n))
        full, rest = divmod(choice.depth, choice.k)
        steps = full * ceil_div(choice.k, choice.k0) + ceil_div(rest, choice.k0)
        move, multiply = self._step_cycles(sides, choice.depth / steps)
        work = max(move, multiply) * steps / chunks
        early = min(across, work) * (1 - choice.k0 / choice.k) if choice.stepwise else 0
        # There are two buffers in l1, each held from the start of its load to its last move.
        held = load - early + self._latency + max(work - multiply, move)
        paced = max(load, held / 2) if chunks * self._tiles > 2 else load
        if choice.stepwise and across:  # each step of a chunk has one buffer
            paced = max(paced, across * chunks / steps + self._latency + move)
        return _TileCycles(load, work, paced, early, min(move, multiply), self._drain_cycles(sides))

    def _last_work(self, tile: _TileCycles) -> float:
        """What is left to do when the last load of a tile arrives, however short that is."""
        share = (self._choice.depth - 1) % self._choice.k + 1
        full, last = (self._chunks * size / self._choice.depth for size in (self._choice.k, share))
        work = tile.work - tile.early
        return last * work + max(0.0, full * work - last * tile.load) * (last < full)

    def _turn(self, tile: _TileCycles) -> float:
        """How long the cube waits between two tiles."""
        latency = self._chip.paths[Space.L0C, Space.GM].latency
        return 0.0 if self._has_two_accumulators() else tile.drain + latency

    def _residents(self, side: int) -> int:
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
        matmul, choice, room = self._matmul, self._choice, USABLE_L2 * self._chip.l2_size
        size, operand = matmul.operand_bytes[side], (matmul.a, matmul.b)[side]
        if sum(matmul.operand_bytes) + self._written <= room:
            return 0 if operand.cached else size
        # What all tasks touch in one iteration of the innermost loop, and in all of them.
        inner, outer, batch = choice.inner, 1 - choice.inner, prod(self._counts[:-2])
        line = batch * matmul.k * matmul.element_bytes
        spans = [count * length for count, length in zip(self._counts[-2:], self._sides)]
        stored = self._tasks * prod(self._sides) * self._stored.size
        if side == outer:
            between = sum(spans) * line + stored
        else:
            between = spans[outer] * line + (spans[inner] * line + stored) * self._trips[inner]
        return size * (1 if between <= room else self._trips[1 - side])

    def _write_back_cycles(self) -> float:
        chip, read = self._chip, sum(self._read)
        excess = sum(self._matmul.operand_bytes) + self._written - chip.l2_size
        evicted = min(max(excess, 0), self._written)
        return evicted * chip.write_back_cost * read / (read + self._written) / chip.hbm_rate

    def _load_cycles(self, side: int, length: float, depth: float, *, cold: bool = False) -> float:
        """The last task's narrower rows can take longer, if they straddle more bursts."""
        matmul, cycles = self._matmul, self._window_cycles(side, length, depth, cold)
        if matmul.has_k_in_rows(side) or self._trips[side] > 1:
            return cycles
        rest = matmul.extents[side - 2] % self._choice.block[side - 2]
        return max(cycles, self._window_cycles(side, rest, depth, cold)) if rest else cycles

    def _window_cycles(self, side: int, length: float, depth: float, cold: bool) -> float:
        matmul, chip = self._matmul, self._chip
        operand, path = (matmul.a, matmul.b)[side], chip.paths[Space.GM, Space.L1]
        rows, columns = (length, depth) if matmul.has_k_in_rows(side) else (depth, length)
        size = length * depth * matmul.element_bytes
        cost = _tile_cost(chip, path, operand, rows, columns)
        # The tasks along the other side load the same window at the same time.
        least = max(cost.least, cost.turn * self._counts[-1 - side])
        if operand.pitch > chip.rules.l1_load_pitch and matmul.is_static:
            least = max(least, rows * chip.gm_issue)  # a copy for each row
        hit = max(least, size * cost.l2_weight / min(path.rate, chip.l2_rate / self._sharers))
        miss = max(least, size * cost.hbm_weight / min(path.rate, chip.hbm_rate / self._sharers))
        cycles = hit + (miss - hit) * (1 if cold and not operand.cached else self._missing[side])
        if matmul.has_mx_scales:
            cycles += max(length * depth / MX_GROUP / path.rate, rows * chip.gm_row_cycles / 2)
        return cycles

    def _step_cycles(self, sides: Sequence[float], depth: float) -> tuple[float, float]:
        """The moves into l0, and the matmul, for one step along K."""
        matmul, chip, move = self._matmul, self._chip, float(FLAG_CYCLES)
        ends = [(Space.L0A, 0, matmul.element_bytes), (Space.L0B, 1, matmul.element_bytes)]
        if matmul.has_mx_scales:
            ends += (Space.L0SCALEA, 0, 1 / MX_GROUP), (Space.L0SCALEB, 1, 1 / MX_GROUP)
        for space, side, size in ends:
            path = chip.paths[Space.L1, space]
            move += path.latency + sides[side] * depth * size / path.rate
        rows, columns = (max(1.0, length / FRACTAL_ROWS) for length in sides)
        layers = max(1.0, depth / chip.matmul_depth[matmul.a.dtype])
        return move, chip.matmul_fixed + FLAG_CYCLES + rows * columns * layers

    def _drain_cycles(self, sides: Sequence[float]) -> float:
        chip, (rows, columns) = self._chip, sides
        path = chip.paths[Space.L0C, Space.GM]
        cost = _tile_cost(chip, path, self._matmul.c._replace(dtype=self._stored), rows, columns)
        rate = min(path.rate, chip.l2_rate / self._sharers)
        cycles = rows * columns * max(self._stored.size / rate, 1 / FIXPIPE_ELEMENTS_PER_CYCLE)
        return max(cycles * cost.l2_weight, cost.least)

    def _has_two_accumulators(self) -> bool:
        m, n = (round_up(size, FRACTAL_ROWS) for size in (self._choice.m, self._choice.n))
        size = accumulator_type(self._matmul.a.dtype).bytes_of(m * n)
        return 2 * size <= self._chip.memories[Space.L0C].free

    def _has_two_residents(self) -> bool:
        choice = self._choice
        depths = (choice.depth if side == choice.resident else choice.k for side in (0, 1))
        size = sum(map(self._matmul.l1_bytes, (0, 1), (choice.m, choice.n), depths))
        return 2 * size <= self._chip.memories[Space.L1].free
