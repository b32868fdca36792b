"""Estimates the time of a group of ops, as one mixed kernel and as kernels of their own.

In a mixed kernel each trip takes as long as the busiest pipe of the three cores, or as a buffer
between two of them is taken. A loop that feeds the last matmul must also fill and drain.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from operator import mul

from xdsl.ir import SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware import Core, Space
from ...tile_dialect.ops.matmul import AMulBOp, MatmulOp
from ...tile_dialect.ops.opcode import Signature
from ...tile_dialect.ops.transfer import FIXPIPE_ELEMENTS_PER_CYCLE
from ...tile_dialect.shaped import Shape, Shaped, ceil_div
from .cube_plan import describe
from .cube_search import ranked
from .mixed_groups import Group
from .mixed_sizes import MixedPlan, Product, Stay, half_tile
from .mixed_sweeps import Sweep
from .steps import Step
from .vector_sizes import signature

_USABLE_L2 = 0.9
_FIRST_MISSES = 0.5
"""The share of its first loads that the slowest task misses."""
_VECTOR_TILE_BYTES = 32 * 1024
"""A typical tile of a vector kernel of its own."""

_Busy = Counter[str]
"""Cycles, by pipe."""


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
        chip, grid = self._chip, plan.grid
        batches, rows = prod(grid.block[:-2]), grid.trips(-2)
        costs = [self._trip(plan, sweep) for sweep in plan.sweeps]
        trips = [grid.trips(-1) if sweep.in_loop else 1 for sweep in plan.sweeps]
        held, per_rows = (self._held_cycles(plan, stay) for stay in (Stay.BLOCK, Stay.ROWS))

        # What comes from HBM is charged to the first sweep. A miss takes the place of a hit.
        opening = costs[0][0]
        if plan.sweeps[0] not in self._given:
            self._given[plan.sweeps[0]] = _given_bytes(plan)
        first_load = held + per_rows + sum(self._piece_cycles(x, grid.tasks) for x in plan.firsts)
        rate = chip.paths[Space.GM, Space.L1].rate
        slowdown = max(0.0, grid.tasks * rate / chip.hbm_rate - 1)
        cube, vector = (size / chip.hbm_rate for size in self._given[plan.sweeps[0]])
        count = batches * rows * trips[0]
        opening["load"] += cube * slowdown / (slowdown + 1) / count
        # Copies that hit take their share of the HBM rate too, and leave it unused.
        crowding = min(vector / count, opening["store"] + opening["load"] / 2)
        opening["hbm"] = (cube + vector) / count + crowding
        # While the vector cores copy, the cube core has a third of its share of L2.
        lost = max(0.0, 1 - chip.l2_rate / (3 * grid.tasks) / rate)
        opening["load"] += lost * min(opening["load"], vector / count + crowding + opening["store"])
        # All tasks start by asking for the same bytes, and the one that asks first gets the misses.
        late = _FIRST_MISSES * min(first_load * slowdown, cube + vector)

        periods = [max(busy.values()) for busy, _ in costs]
        once = sum(self._vector_cycles(sweep, grid.tile)[2] for sweep in plan.sweeps)
        tile = once + per_rows + sum(map(mul, trips, periods))
        # The way of one tile through all pipes, less the period that is counted for it anyway.
        fill, lagging = max(0.0, costs[-1][1] - periods[-1]), plan.lagging_axis
        late += min(vector / count, costs[-1][1])
        fills = 1 if lagging is None else prod(map(grid.trips, range(lagging)))
        return _stage_cycles(chip) + late + batches * (held + rows * tile) + fills * fill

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

    def _trip(self, plan: MixedPlan, sweep: Sweep) -> tuple[_Busy, float]:
        """What one trip keeps busy, and how long its tile takes from end to end."""
        chip, sizes, tasks = self._chip, half_tile(plan.grid.tile), plan.grid.tasks
        vector, reading, _ = self._vector_cycles(sweep, plan.grid.tile)
        busy, handshake = _Busy(vector=vector), 2 * chip.cross_core_delay
        for step in sweep.steps:
            if step.loads is not None:
                loaded = step.results[0].shaped(sizes)
                busy["vector load"] += _copy_cycles(chip, Space.GM, Space.UB, loaded, 2 * tasks)
        through = vector + handshake
        for product in plan.firsts:
            if (tile := sweep.products.get(product.node)) is not None:
                half = tile.shaped(sizes)
                copies = 1 if half.dtype is product.accumulator.dtype else 2
                drain = copies * _copy_cycles(chip, Space.L0C, Space.UB, half, 0)
                own = self._matmul(product, tasks, 1)
                busy.update(own, drain=drain)
                through += _longest_and_first(own, product) + drain
                busy["arrival"] = busy["drain"] + handshake + reading
        if (
            2 * sum(x.accumulator.storage_bytes for x in plan.products)
            > chip.memories[Space.L0C].free
        ):
            busy["accumulator"] = max(busy["move"], busy["multiply"]) + busy["drain"]
        through += 0 if plan.firsts else busy["vector load"]
        given = [tile.shaped(sizes) for tile in sweep.results]
        if plan.last is None or not given:
            busy["store"] = sum(_copy_cycles(chip, Space.UB, Space.GM, x, 2 * tasks) for x in given)
            return busy, through + busy["store"]
        last, sending = plan.last, _copy_cycles(chip, Space.UB, Space.L1, given[0], 0)
        count = ceil_div(last.spans[1], last.n)
        own, result = self._matmul(last, tasks, count), last.accumulator
        result = result._replace(dtype=last.node.sig.results[0].dtype)
        drain = _copy_cycles(chip, Space.L0C, Space.GM, result, tasks)
        busy.update(own, drain=count * drain / plan.grid.trips(-1))
        busy["departure"] = sending + handshake + max(own.values())
        return busy, through + sending + max(*own.values(), (count - 1) * drain) + drain

    def _matmul(self, product: Product, tasks: int, count: int) -> _Busy:
        """For `count` tiles."""
        chip, a, b, c = self._chip, product.in_l0(0), product.in_l0(1), product.accumulator
        steps = count * ceil_div(product.depth, product.k0)
        move = sum(_copy_cycles(chip, Space.L1, x.space or Space.GM, x, 0) for x in (a, b))
        multiply = AMulBOp.cycles(Signature((a, b), (c,), {}), chip, [a.shape, b.shape], c.shape)
        load = count * product.depth / product.k * self._piece_cycles(product, tasks)
        return _Busy(load=load, move=steps * move, multiply=steps * multiply)


def _longest_and_first(busy: _Busy, product: Product) -> float:
    """A matmul's pipes overlap, but for its first load."""
    first = busy["load"] * product.k / product.depth
    return first + max(busy["load"] - first, busy["move"], busy["multiply"])


def _stage_cycles(chip: Chip) -> float:
    load, store = chip.paths[Space.GM, Space.UB], chip.paths[Space.UB, Space.GM]
    return chip.cycles(chip.task_pickup_us) + load.latency + store.latency


def separate_cycles(group: Group, whole: Sweep, chip: Chip) -> float:
    """The same ops as kernels that follow one another. `whole` is the chain on whole rows."""
    *batch, rows, columns = group.extents
    products = [node.sig.results[0].storage_bytes for node in group.firsts]
    stored = _bytes(group.chain[-1].op.outputs)
    loaded = _bytes({step.loads for step in whole.steps if step.loads is not None})
    cached = sum(products) + stored + loaded <= _USABLE_L2 * chip.l2_size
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
    return total + _stage_cycles(chip) + max(parts) + (sum(parts) - max(parts)) / max(trips, 1)
