"""Estimates the time of a group of ops, as one mixed kernel and as kernels of their own.

In a mixed kernel each trip takes as long as the busiest pipe of the three cores, or as a buffer
between two of them is taken. A loop that feeds the last matmul must also fill and drain.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.matmul import AMulBOp, MatmulOp
from ....tile_dialect.ops.opcode import Signature
from ....tile_dialect.ops.transfer import FIXPIPE_ELEMENTS_PER_CYCLE
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div
from ..cube.model import USABLE_L2, stage_cycles
from ..cube.plan import describe
from ..cube.search import ranked
from ..vector.sizes import signature
from ..vector.steps import Step
from .groups import Group
from .sizes import MixedPlan, Product, Stay, half_tile
from .sweeps import Sweep

_FIRST_MISSES = 0.5
"""The share of its first loads that the slowest task misses."""
_VECTOR_TILE_BYTES = 32 * 1024
"""A typical tile of a vector kernel of its own."""


class _MatmulCycles(NamedTuple):
    """The cycles of MTE2, MTE1 and M."""

    load: float
    move: float
    multiply: float


@dataclass
class _Trip:
    """The cycles that one trip of a sweep takes of each pipe."""

    vector: float
    vector_load: float = 0
    store: float = 0
    load: float = 0
    move: float = 0
    multiply: float = 0
    drain: float = 0
    holds: float = 0
    """The longest that it takes something else of which there is only one, such as a buffer."""
    through: float = 0
    """From its first load to its last store."""

    def add(self, matmul: _MatmulCycles, drain: float) -> None:
        self.load += matmul.load
        self.move += matmul.move
        self.multiply += matmul.multiply
        self.drain += drain

    @property
    def period(self) -> float:
        cube = self.load, self.move, self.multiply, self.drain
        return max(self.vector, self.vector_load, self.store, *cube, self.holds)


def _step_cycles(step: Step, sizes: Shape, chip: Chip) -> float:
    if step.loads is not None:
        return 0
    sig = signature(step, sizes)
    return step.opcode.cycles(sig, chip, [x.shape for x in sig.inputs], sig.results[0].shape)


def _copy_cycles(chip: Chip, source: Space, target: Space, shaped: Shaped, sharers: int) -> float:
    """Global memory is taken to answer from L2."""
    path, size = chip.paths[source, target], shaped.dtype.bytes_of(prod(shaped.shape))
    least = prod(shaped.shape) / FIXPIPE_ELEMENTS_PER_CYCLE if source is Space.L0C else 0
    if Space.GM not in (source, target):
        return path.latency + max(size / path.rate, least)
    rows = prod(shaped.shape[:-1]) * chip.gm_row_cycles
    return max(size / min(path.rate, chip.l2_rate / sharers), rows, least, chip.gm_issue)


def _given_bytes(plan: MixedPlan) -> tuple[int, int]:
    """What the cube core, and what the vector cores, read of tensors that others have made."""
    cube = {value for node in plan.group.matmuls for value in node.inputs}
    cube.difference_update(plan.group.chain[-1].op.outputs)
    steps = (step for sweep in plan.sweeps for step in (*sweep.before, *sweep.steps))
    vector = {step.loads for step in steps if step.loads is not None}
    return _bytes(cube), _bytes(vector)


def _bytes(values: Iterable[SSAValue]) -> int:
    return sum(Shaped.of(value).storage_bytes for value in values)


class MixedModel:
    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._given: dict[Sweep, tuple[int, int]] = {}
        self._vector: dict[tuple[Sweep, Shape], tuple[float, float, float]] = {}

    def cycles(self, plan: MixedPlan) -> float:
        grid, lagging = plan.grid, plan.lagging_axis
        batches, rows = prod(grid.block[:-2]), grid.trips(-2)
        trips = [self._trip(plan, sweep) for sweep in plan.sweeps]
        counts = [grid.trips(-1) if sweep.in_loop else 1 for sweep in plan.sweeps]
        held, per_rows = (self._held_cycles(plan, stay) for stay in (Stay.BLOCK, Stay.ROWS))
        first_load = held + per_rows + sum(self._piece_cycles(x, grid.tasks) for x in plan.firsts)
        late = self._charge_misses(plan, trips[0], batches * rows * counts[0], first_load)
        once = sum(self._vector_cycles(sweep, grid.tile)[2] for sweep in plan.sweeps)
        tile = once + per_rows + sum(count * trip.period for count, trip in zip(counts, trips))
        fill = max(0.0, trips[-1].through - trips[-1].period)
        fills = 1 if lagging is None else prod(map(grid.trips, range(lagging)))
        return stage_cycles(self._chip) + late + batches * (held + rows * tile) + fills * fill

    def _charge_misses(self, plan: MixedPlan, trip: _Trip, count: int, first_load: float) -> float:
        """Adds what comes from HBM to the first sweep's `count` trips. Gives the late start."""
        chip, tasks = self._chip, plan.grid.tasks
        if plan.sweeps[0] not in self._given:
            self._given[plan.sweeps[0]] = _given_bytes(plan)
        cube, vector = (size / chip.hbm_rate / count for size in self._given[plan.sweeps[0]])
        rate = chip.paths[Space.GM, Space.L1].rate
        slowdown = max(0.0, tasks * rate / chip.hbm_rate - 1)
        trip.load += cube * slowdown / (slowdown + 1)
        # Copies that hit take their share of the HBM rate too, and leave it unused.
        crowded = vector + min(vector, trip.store + trip.load / 2)
        trip.holds = max(trip.holds, cube + crowded)
        # While the vector cores copy, the cube core has a third of its share of L2.
        lost = max(0.0, 1 - chip.l2_rate / (3 * tasks) / rate)
        trip.load += lost * min(trip.load, crowded + trip.store)
        # All tasks start by asking for the same bytes, and the one that asks first gets the misses.
        late = _FIRST_MISSES * min(first_load * slowdown, count * (cube + vector))
        return late + min(vector, trip.through)

    def _piece_cycles(self, product: Product, tasks: int) -> float:
        """Of one load of each operand that does not stay."""
        return sum(
            _copy_cycles(self._chip, Space.GM, Space.L1, product.in_l1(side), tasks)
            for side in (0, 1)
            if product.stays[side] is Stay.STEP
        )

    def _held_cycles(self, plan: MixedPlan, stay: Stay) -> float:
        return sum(
            _copy_cycles(self._chip, Space.GM, Space.L1, product.in_l1(side), plan.grid.tasks)
            for product in plan.products
            for side in (0, 1)
            if product.stays[side] is stay
        )

    def _vector_cycles(self, sweep: Sweep, tile: Shape) -> tuple[float, float, float]:
        """Of one trip, of its part until the products are read, and of what is outside the loop."""
        if (sweep, tile) not in self._vector:
            sizes, steps, products = half_tile(tile), sweep.in_loop, set(sweep.products.values())
            each = [_step_cycles(step, sizes, self._chip) for step in steps]
            readers = [n + 1 for n, step in enumerate(steps) if products.intersection(step.inputs)]
            outside = (*sweep.before, *sweep.fold.start, *sweep.fold.finish)
            once = sum(_step_cycles(step, sizes, self._chip) for step in outside)
            self._vector[sweep, tile] = sum(each), sum(each[: max(readers, default=0)]), once
        return self._vector[sweep, tile]

    def _trip(self, plan: MixedPlan, sweep: Sweep) -> _Trip:
        chip, sizes, tasks = self._chip, half_tile(plan.grid.tile), plan.grid.tasks
        vector, reading, _ = self._vector_cycles(sweep, plan.grid.tile)
        handshake = 2 * chip.cross_core_delay
        trip = _Trip(vector, through=vector + handshake)
        loaded = (step.results[0].shaped(sizes) for step in sweep.steps if step.loads is not None)
        trip.vector_load = sum(_copy_cycles(chip, Space.GM, Space.UB, x, 2 * tasks) for x in loaded)
        trip.through += 0 if plan.firsts else trip.vector_load
        for product in plan.firsts:
            if (tile := sweep.products.get(product.node)) is not None:
                half, own = tile.shaped(sizes), self._matmul(product, tasks, 1)
                copies = 1 if half.dtype is product.accumulator.dtype else 2
                drain = copies * _copy_cycles(chip, Space.L0C, Space.UB, half, 0)
                trip.add(own, drain)
                first = own.load * product.k / product.depth
                trip.through += first + max(own.load - first, own.move, own.multiply) + drain
                trip.holds = trip.drain + handshake + reading
        accumulators = sum(product.accumulator.storage_bytes for product in plan.products)
        if 2 * accumulators > chip.memories[Space.L0C].free:
            trip.holds = max(trip.holds, max(trip.move, trip.multiply) + trip.drain)
        given = [tile.shaped(sizes) for tile in sweep.results]
        if plan.last is None or not given:
            trip.store = sum(_copy_cycles(chip, Space.UB, Space.GM, x, 2 * tasks) for x in given)
            trip.through += trip.store
            return trip
        last, sending = plan.last, _copy_cycles(chip, Space.UB, Space.L1, given[0], 0)
        count = ceil_div(last.spans[1], last.n)
        own = self._matmul(last, tasks, count)
        result = last.accumulator._replace(dtype=last.node.sig.results[0].dtype)
        drain = _copy_cycles(chip, Space.L0C, Space.GM, result, tasks)
        trip.add(own, count * drain / plan.grid.trips(-1))
        trip.holds = max(trip.holds, sending + handshake + max(own))
        trip.through += sending + max(*own, (count - 1) * drain) + drain
        return trip

    def _matmul(self, product: Product, tasks: int, count: int) -> _MatmulCycles:
        """For `count` tiles."""
        chip, a, b, c = self._chip, product.in_l0(0), product.in_l0(1), product.accumulator
        steps = count * ceil_div(product.depth, product.k0)
        move = sum(_copy_cycles(chip, Space.L1, x.space or Space.GM, x, 0) for x in (a, b))
        multiply = AMulBOp.cycles(Signature((a, b), (c,), {}), chip, [a.shape, b.shape], c.shape)
        if product.steps_in_l0(chip) < 2:
            move += multiply
        load = count * product.depth / product.k * self._piece_cycles(product, tasks)
        return _MatmulCycles(load, steps * move, steps * multiply)


def separate_cycles(group: Group, whole: Sweep, chip: Chip) -> float:
    """The same ops as kernels that follow one another. `whole` is the chain on whole rows."""
    *batch, rows, columns = group.extents
    products = [node.sig.results[0].storage_bytes for node in group.firsts]
    stored = _bytes(group.chain[-1].op.outputs)
    loaded = _bytes({step.loads for step in whole.steps if step.loads is not None})
    cached = sum(products) + stored + loaded <= USABLE_L2 * chip.l2_size
    total = 0.0
    for node in group.matmuls:
        assert isinstance(node.op, MatmulOp)
        matmul = describe(node.op, node.sig, chip)
        if node is group.last and cached:
            matmul = replace(matmul, a=matmul.a._replace(cached=True))
        total += ranked(matmul)[0].cost.cycles

    cores = min(chip.cores[Core.AIV], prod(batch) * rows)
    share = ceil_div(prod(batch) * rows, cores)
    height = min(ceil_div(share, 2), max(1, _VECTOR_TILE_BYTES // (4 * columns)))
    sizes, trips = (*[1] * len(batch), height, columns), share / height
    compute = trips * sum(_step_cycles(step, sizes, chip) for step in whole.steps)
    from_hbm = loaded + (0 if cached else sum(products) + stored)
    load = from_hbm / chip.hbm_rate + (sum(products) + loaded + stored - from_hbm) / chip.l2_rate
    store = stored / min(cores * chip.paths[Space.UB, Space.GM].rate, chip.l2_rate)
    parts: Sequence[float] = compute, load, store
    return total + stage_cycles(chip) + max(parts) + (sum(parts) - max(parts)) / max(trips, 1)
