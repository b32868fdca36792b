"""How long each step of a scheduled kernel holds a pipe, while all its other tasks do the same."""

from __future__ import annotations

from collections.abc import Iterator as Items
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.gm_copies import copy_cost
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Core, Space
from ....tile_dialect.ops.transfer import FIXPIPE_ELEMENTS_PER_CYCLE
from ....tile_dialect.types.shaped import Shape, ceil_div
from ..body.steps import Load, Multiply, Receive, Send, Step, Store, Tile, Transfer
from ..indexing.maps import Iterator, covered, strides_of
from ..schedule.footprint import l0_tiles
from ..schedule.nest import For, Item
from ..schedule.plan import Plan
from ..schedule.sparsity import mean_length

USABLE_L2 = 0.9
"""The share of L2 that tensors can fill and still be expected to stay."""
FLAG_CYCLES = 4
"""Around each matmul, and each pair of moves."""

Sizes = Mapping[Iterator, int]
"""The valid sizes, where they are not those of a full tile."""


class LoadCycles(NamedTuple):
    first: float
    """In the task that is the first to ask for the bytes. It fetches them all, with no help."""
    mean: float
    """Where the tasks that share the bytes take turns at being the first."""
    again: float
    """Of bytes that L2 holds."""
    is_cold: bool


class MultiplyCycles(NamedTuple):
    steps: int
    move: float
    multiply: float
    """Both are for the mean step."""
    overlaps: bool
    """Whether l0 holds the operands of two steps."""


class StepCosts:
    def __init__(self, plan: Plan, chip: Chip) -> None:
        self._plan, self._chip, body = plan, chip, plan.body
        cores = chip.cores[Core.AIC if body.matmuls else Core.AIV]
        self.waves = ceil_div(plan.tasks, cores)
        self._active = prod(x.extent / size for x, size in plan.block.items()) / self.waves
        """The tasks that run at once. One with a smaller block counts in part."""
        read = sum(map(self._distinct_bytes, body.loads.values()))
        self.written = sum(map(self._distinct_bytes, body.stores))
        self.written *= prod(map(plan.shares, plan.split))
        self._all_stay = read + self.written <= USABLE_L2 * chip.l2_size
        self._hbm_rate = chip.streaming_rate(read, self.written)
        self._narrow = {
            x: rest
            for x, size in plan.block.items()
            if plan.trips(x) == 1 and (rest := x.extent % size) and x not in body.halved
        }
        """What the last task has of these iterators."""
        self._cold: set[Step] = set()

    def _valid(self, tile: Tile, sizes: Sizes) -> Shape:
        plan, shape = self._plan, self._plan.shaped(tile).shape
        if not sizes:
            return shape
        spans, valid = plan.spans(tile) if tile in plan.operands else (), list(shape)
        for axis, x in enumerate(tile.axes):
            if x and x.loop in sizes and (x.scale or not x.parent) and x not in spans:
                before = tile.strip * shape[0] * (axis == 0)
                valid[axis] = min(
                    shape[axis], max(sizes[x.loop] * (x.scale or 1) // x.divisor - before, 1)
                )
        return tuple(valid)

    def _widths(self, tile: Tile, sizes: Sizes) -> list[Sizes]:
        """Narrower rows can take longer, so the last task may be the slowest."""
        last = tile.axes[-1]
        is_narrow = last is not None and last in self._narrow
        return [sizes, {**sizes, last: self._narrow[last]}] if last and is_narrow else [sizes]

    def vector(self, step: Step, sizes: Sizes) -> float:
        sig, tiles, cycles = self._plan.signature(step), (*step.inputs, step.results[0]), 0.0
        for own in self._widths(tiles[0], sizes):
            *reads, write = (self._valid(tile, own) for tile in tiles)
            cycles = max(cycles, step.opcode.cycles(sig, self._chip, reads, write))
        return cycles

    def move(
        self, source: Space, target: Space, tile: Tile, sizes: Sizes, dtype: DType | None = None
    ) -> float:
        """A copy of the tile's elements. If it is to or from global memory, L2 has them."""
        path, elements = self._chip.paths[source, target], prod(self._valid(tile, sizes))
        least = elements / FIXPIPE_ELEMENTS_PER_CYCLE if source is Space.L0C else 0
        size = (dtype or tile.dtype).bytes_of(elements)
        if Space.GM not in (source, target):
            return path.latency + max(size / path.rate, least)
        rate = min(path.rate, self._chip.l2_rate / self._sharers(tile))
        return max(size / rate, least, self._chip.gm_issue)

    def multiply(self, step: Multiply, sizes: Sizes) -> MultiplyCycles:
        plan, chip, operands = self._plan, self._chip, l0_tiles(self._plan, step)
        axes = step.row, step.column, step.depth
        *sides, depth = (sizes.get(x) or plan.tile_of(x) for x in axes)
        steps, move, overlaps = ceil_div(depth, plan.step[step.depth]), float(FLAG_CYCLES), True
        for side, operand in zip(sides, operands):
            assert operand.space is not None
            path = chip.paths[Space.L1, operand.space]
            move += path.latency + operand.dtype.bytes_of(side * depth) / steps / path.rate
            overlaps &= 2 * operand.storage_bytes <= chip.memories[operand.space].free
        layers = ceil_div(depth, chip.matmul_depth[operands[0].dtype]) / steps
        fractals = prod(ceil_div(side, FRACTAL_ROWS) for side in sides)
        multiply = FLAG_CYCLES + chip.matmul_fixed + fractals * layers
        return MultiplyCycles(steps, move, multiply, overlaps)

    def load(self, step: Load, sizes: Sizes) -> LoadCycles:
        """Of an operand that arrives as its matmul goes along, it is for one tile of K."""
        plan, tile = self._plan, step.tile
        if plan.is_loaded_late(tile):
            axes, widths = list(filter(None, tile.axes)), self._widths(tile, sizes)
            windows = (tuple(own.get(x) or plan.tile_of(x) for x in axes) for own in widths)
        else:
            windows = (self._valid(tile, own) for own in self._widths(tile, sizes))
        return max(self._load(step, window) for window in windows)

    def _load(self, step: Load, window: Shape) -> LoadCycles:
        plan, chip, active = self._plan, self._chip, self._sharers(step.tile)
        path = chip.paths[Space.GM, Space.UB if step.core is Core.AIV else Space.L1]
        rows, run, pitch = self._rows(step, window)
        is_aligned = step.tile in plan.operands and plan.operands[step.tile].aligned
        cost = copy_cost(chip, path, rows, run, chip.gm_burst if is_aligned else pitch)
        # The tasks that do not move with it load the same window at the same time.
        alike = min(active, prod(plan.shares(x) for x in plan.block if x not in step.loops))
        size, least = rows * run, max(cost.least, cost.turn * alike)
        hit = size * cost.l2_weight / min(path.rate, chip.l2_rate / active)
        if self._all_stay and (is_aligned or step.value in plan.body.computation.cached):
            return LoadCycles(*[max(hit, least)] * 3, is_cold=False)
        self._cold.add(step)
        missing, rate = size * cost.hbm_weight, min(path.rate, self._hbm_rate / active)
        mean = hit + max(missing / rate - hit, 0) / alike
        first = hit + max(missing - hit * rate, 0) / min(path.rate, rate * alike)
        return LoadCycles(max(first, least), max(mean, least), max(hit, least), is_cold=True)

    def store(self, step: Store, sizes: Sizes) -> float:
        chip, path, cycles = self._chip, self._chip.paths[step.tile.space, Space.GM], 0.0
        rate = min(path.rate, chip.l2_rate / self._sharers(step.tile))
        for window in (self._valid(step.tile, x) for x in self._widths(step.tile, sizes)):
            rows, run, pitch = self._rows(step, window)
            cost = copy_cost(chip, path, rows, run, pitch)
            drained = prod(window) / FIXPIPE_ELEMENTS_PER_CYCLE * (step.tile.space is Space.L0C)
            cycles = max(cycles, cost.least, max(rows * run / rate, drained) * cost.l2_weight)
        return cycles

    def contention(self, cycles: float) -> float:
        """What the copies of different pipes add to the time of a task, by getting in one's way."""
        plan, chip = self._plan, self._chip
        hits, misses = (dict.fromkeys(product(Core, (False, True)), 0.0) for _ in range(2))
        for step, times in _copies(plan, plan.nest, ()):
            if isinstance(step, Transfer):
                size, pipe = self._distinct_bytes(step), (step.core or Core.AIV, bool(step.results))
                is_cold = step in self._cold
                hits[pipe] += size * max(times - is_cold, 0) / chip.l2_rate
                misses[pipe] += size * is_cold / self._hbm_rate
            elif not chip.joins_cores:
                axes = [x for x in step.tiles[0].axes if x]
                times *= prod(plan.shares(x) * plan.trips(x) for x in step.loops.difference(axes))
                size = step.tiles[-1].dtype.bytes_of(covered(axes)) * times / chip.l2_rate
                hits[Core.AIC, isinstance(step, Send)] += size
                hits[Core.AIV, isinstance(step, Receive)] += size
        both = {pipe: hits[pipe] + misses[pipe] for pipe in hits}
        every, loads = sum(both.values()), sum(x for (_, loads), x in both.items() if loads)
        delays = {x: hits[x] * (every - both[x]) + misses[x] * (loads - both[x]) for x in both}
        # Nothing waits for a store, unless its pipe is busy most of the time.
        return max(y * (1 if x[1] else both[x] / cycles) for x, y in delays.items()) / cycles

    def _sharers(self, tile: Tile) -> float:
        return self._active * (2 if tile.space is Space.UB and self._plan.body.is_mixed else 1)

    def _distinct_bytes(self, step: Transfer) -> int:
        return self._bytes(step, covered(step.access.iterators))

    def _bytes(self, step: Transfer, elements: int) -> int:
        is_partial = isinstance(step, Store) and self._plan.split
        values = self._plan.body.computation.values
        return (step.tile if is_partial else values[step.value]).dtype.bytes_of(elements)

    def _rows(self, step: Transfer, sizes: Shape) -> tuple[int, int, int]:
        """How many runs of bytes a copy moves, their length and their pitch."""
        rows, run, pitch = _runs(step, sizes)
        return rows, self._bytes(step, run), self._bytes(step, pitch)


def _copies(
    plan: Plan, items: Sequence[Item], around: Sequence[Iterator], share: float = 1
) -> Items[tuple[Step, float]]:
    """Each with how often the kernel moves the same elements there."""
    for item in items:
        if isinstance(item, For):
            inside = around if item.is_step else (*around, item.iterator)
            left = mean_length(plan, item) / plan.block_of(item.iterator)
            yield from _copies(plan, item.items, inside, share * left)
        elif isinstance(item, Transfer | Receive | Send) and not item.tiles[0].strip:
            yield item, plan.repeats(item, around) * share


@lru_cache(maxsize=4096)
def _runs(step: Transfer, sizes: Shape) -> tuple[int, int, int]:
    access = step.access
    window = [sizes[access.order.index(axis)] for axis in range(len(sizes))]
    shape = access.shape[-len(window) :]
    whole = next((n for n in range(len(window) - 1, 0, -1) if window[n] < shape[n]), 0)
    whole = whole if access.keeps_order else len(window) - 1
    run, rows = prod(window[whole:]), prod(window[:whole])
    stepping = [x for x, size in zip(strides_of(shape), window[:whole]) if size > 1]
    return rows, run, stepping[-1] if stepping else run
