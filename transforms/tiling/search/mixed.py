"""Proposes schedules for a kernel on both kinds of core, and ranks them by the cost model.

It tries heights and widths for the tiles that pass between the cores. The other sizes follow.
"""

from __future__ import annotations

from collections.abc import Iterator as Items
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice, takewhile
from math import lcm, prod

from ....tile_dialect.chips import KIB, Chip
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Core, Space
from ....tile_dialect.types.schedule import Operand, Residence
from ....tile_dialect.types.shaped import ceil_div, round_up
from ..body.online import online_reductions
from ..body.reductions import may_split
from ..body.steps import Body, Multiply, Receive, Send, Tile
from ..cost.estimate import Rated, estimate
from ..indexing.grid import ROW_UNIT, balanced, blocks
from ..indexing.maps import Iterator
from ..schedule.cube_sizes import step_unit
from ..schedule.footprint import Buffering, l0_rooms, overflowing
from ..schedule.plan import MOST_STRIPS, Plan, faults
from ..schedule.sparsity import reblocked, skips

_HEIGHTS = (16, 32, 48, 64, 96, 128, 192, 256)
_WIDTHS = (128, 192, 256, 512, 1024)
_HEIGHTS_TRIED = 3
_STRIPS_IN_UB = 4
_STRIPS_TRIED = 4
"""From the fewest of which ub would hold so many."""
_TALL_ENOUGH = 64
_BLOCKS_TRIED = 3
_BLOCK_SLACK = 1.2
_SPLIT_UNIT = 256
_PARTS_FOR_LONG_ROWS = 4
_REBLOCKED = 3
"""So many of the best plans are also tried with more tasks, if their work is uneven."""
_LOAD_BYTES = 64 * KIB
"""What one load of a streamed operand brings, where l1 has room."""
_MOST_STEPS = 4
"""In one such load. More fill the queue of MTE1, and the next load is then issued late."""
_LONGEST_SIDE = 256
"""Of a matmul's tile, on an axis that does not pass between the cores."""
_CUBE_SPACES = (Space.L0C, Space.L1, Space.L0A, Space.L0B, Space.BIAS)

_Sizes = dict[Iterator, int]


def proposals(body: Body, chip: Chip) -> list[Rated]:
    """Those that fit, the fastest first."""
    found = sorted(_Search(body, chip).rated(), key=lambda rated: rated.cycles)
    uneven = islice((x.plan for x in found if skips(x.plan)), _REBLOCKED)
    finer = [x for plan in uneven for x in reblocked(plan, chip.cores[Core.AIC])]
    found += (Rated(estimate(plan, chip), plan) for plan in finer)
    return sorted(found, key=lambda rated: rated.cycles)


class _Search:
    def __init__(self, body: Body, chip: Chip) -> None:
        self._body, self._chip = body, chip
        crossing = [step.results[0].axes for step in body.crossings]
        self._columns = {x for _, x in crossing if x is not None and x not in body.whole}
        self._rows = {x for x, _ in crossing if x is not None} - self._columns
        sent = [step for step in body.crossings if isinstance(step, Send)]
        row, self._only_sends = body.matmuls[-1].row, sent == body.crossings
        # Cutting an iterator between tasks would repeat the vector work that does not move with it.
        self._repeating = {x for x in body.axes for y in sent if x not in y.loops and x is not row}
        self._order = sorted(
            body.names, key=lambda x: (x not in body.untiled, x in self._repeating, x is not row)
        )
        self._takes_passes = not online_reductions(body) and any(
            not isinstance(x, Multiply) and not self._columns.isdisjoint(x.reduces)
            for x in body.steps
        )

    def rated(self) -> Items[Rated]:
        cores = self._chip.cores[Core.AIC]
        whole = self._blocks(cores)
        for block in (*whole, *self._split_blocks(whole[0], cores)):
            rows, columns = (
                max((block.get(x, x.extent) for x in own), default=1)
                for own in (self._rows, self._columns)
            )
            widths = {columns, *(balanced(columns, most, ROW_UNIT) for most in _WIDTHS)}
            for width in sorted(widths, reverse=True):
                heights = {round_up(balanced(rows, most), 2): most for most in _HEIGHTS[::-1]}
                plans = (self._streaming(block, heights[x], width) for x in sorted(heights))
                fitting = list(filter(None, takewhile(bool, plans)))[-_HEIGHTS_TRIED:]
                for plan in (variant for x in fitting for variant in self._variants(x)):
                    yield Rated(estimate(plan, self._chip), plan)
                # Further passes repeat work, which pays only if whole rows leave the tiles flat.
                is_tall = any(
                    x.tile_of(y) >= min(rows, _TALL_ENOUGH) for x in fitting for y in self._rows
                )
                if is_tall and self._takes_passes and width == columns:
                    break

    def _blocks(self, cores: int) -> list[_Sizes]:
        """Of those that are nearly the smallest, the ones that load the least."""
        body = self._body
        serial = {*body.reduced, *body.whole, *body.unshared, *(self._repeating - body.untiled)}
        axes = [x for x in body.axes if x in body.names]
        last = {step.column for step in body.matmuls}
        units = tuple(
            x.extent
            if x in serial
            else 1
            if x in body.untiled
            else ROW_UNIT
            if x in last
            else FRACTAL_ROWS
            for x in axes
        )
        shapes = blocks(tuple(x.extent for x in axes), units, cores)
        found = [block for x in shapes if body.keeps_apart(block := dict(zip(axes, x)))]
        limit = _BLOCK_SLACK * min(prod(block.values()) for block in found)

        def loaded(block: _Sizes) -> int:
            return sum(prod(block.get(x, x.extent) for x in y.loops) for y in body.loads.values())

        small = {(prod(x.values()), loaded(x)): x for x in found if prod(x.values()) <= limit}
        return sorted(small.values(), key=loaded)[:_BLOCKS_TRIED]

    def _split_blocks(self, unsplit: _Sizes, cores: int) -> Items[_Sizes]:
        """Split-K, where a prologue would otherwise leave cores idle, or load short rows."""
        body, step = self._body, self._body.matmuls[-1]
        if not (self._only_sends and may_split(body) and len(step.reduces) == 1):
            return
        tasks = prod(ceil_div(x.extent, size) for x, size in unsplit.items())
        is_short = any(unsplit.get(x, x.extent) < min(x.extent, _SPLIT_UNIT) for x in self._columns)
        unit = lcm(_SPLIT_UNIT, body.units.get(step.depth, 1))
        for parts in {cores // tasks, *[_PARTS_FOR_LONG_ROWS] * is_short}:
            if (depth := round_up(ceil_div(step.depth.extent, parts), unit)) < step.depth.extent:
                share = cores // ceil_div(step.depth.extent, depth)
                yield {**self._blocks(max(share, 1))[0], step.depth: depth}

    def _streaming(self, block: _Sizes, height: int, width: int) -> Plan | None:
        """The plan with the least in l1, if that fits."""
        body = self._body
        tile = dict.fromkeys(body.untiled, 1)
        for own, size, unit in ((self._rows, height, 2), (self._columns, width, ROW_UNIT)):
            for x in own:
                # The vector cores set the pace, so even rows matter more than whole fractals.
                whole = FRACTAL_ROWS if x in body.reduced and unit < FRACTAL_ROWS else unit
                length = balanced(block.get(x, x.extent), size, whole)
                tile[x] = round_up(length, 1 + (x in body.halved))
        for step in body.matmuls:
            for x in (step.row, step.column):
                # While a sum over several tiles of K goes on, all of its row must be in l0c.
                is_summed = step.depth in tile and tile[step.depth] < step.depth.extent
                most = x.extent if is_summed and x in self._repeating else _LONGEST_SIDE
                tile.setdefault(x, balanced(block.get(x, x.extent), most, FRACTAL_ROWS))
        tile.update((x, round_up(x.extent, 2)) for x in body.halved if x not in tile)
        tile.update((x, round_up(tile[x], unit)) for x, unit in body.units.items() if x in tile)
        operands = {
            x: Operand(Residence.STREAMED if x in body.loads else Residence.COMPUTED)
            for step in body.matmuls
            for x in step.inputs[:2]
        }
        plan = Plan(body, self._order, block, tile, {}, operands)
        if self._chip.joins_cores:
            # With no product to wait for, the vector cores stall only for lack of double buffers.
            streams = not self._only_sends or self._if_it_fits(plan, Buffering.DOUBLE_IN_PLACE)
            return self._if_it_fits(plan, Buffering.SINGLE) if streams else None
        # Through a ring, tiles are loaded and stored, and each of those needs two buffers.
        widest = max(plan.shaped(step.results[0]).shape[-1] for step in body.crossings)
        least = height // 2 * widest * DType.F32.size * _STRIPS_IN_UB
        first = max(least // self._chip.memories[Space.UB].free, 1)
        for strips in range(first, min(first + _STRIPS_TRIED, MOST_STRIPS + 1)):
            tried = self._in_strips(plan, strips) if strips > 1 else plan
            if found := self._if_it_fits(tried, Buffering.DOUBLE_IN_PLACE):
                return found
        return None

    def _in_strips(self, plan: Plan, strips: int) -> Plan:
        """Right operands then arrive step by step, and l0c holds two steps of a product."""
        operands, steps = dict(plan.operands), dict[Iterator, int]()
        received = {x.inputs[0] for x in self._body.crossings if isinstance(x, Receive)}
        for step in self._body.matmuls:
            room = self._chip.memories[Space.L0C].free // 2 // DType.F32.size
            most = room // round_up(plan.tile_of(step.row), FRACTAL_ROWS) // ROW_UNIT * ROW_UNIT
            if step.inputs[1] in self._body.loads and not step.bias:
                is_wide = step.results[0] in received and 0 < most < plan.tile_of(step.column)
                if is_wide:
                    steps[step.column] = balanced(plan.tile_of(step.column), most, ROW_UNIT)
                if is_wide or step.depth in self._columns:
                    operands[step.inputs[1]] = Operand(stepwise=True)
        return replace(plan, step=steps, operands=operands, strips=strips)

    def _if_it_fits(self, plan: Plan, buffering: Buffering) -> Plan | None:
        if (steps := self._steps(plan)) is None:
            return None
        plan = self._with_loads(replace(plan, step=steps), _LOAD_BYTES // 2)
        if next(faults(plan), None) is not None:
            return None
        lags = () if self._only_sends else (2, 1) if plan.strips > 1 else (1,)
        lagging = (replace(plan, lag=lag) for lag in lags)
        plan = next((x for x in lagging if next(faults(x), None) is None), plan)
        fits = not overflowing(plan, self._chip, buffering, [Space.UB]) and self._fits_cube(plan)
        return plan if fits else None

    def _steps(self, plan: Plan) -> _Sizes | None:
        """The longest along K of which l0a and l0b hold two, else the shortest if one fits."""
        steps = dict(plan.step)
        for step in reversed(self._body.matmuls):
            depth, unit = plan.tile_of(step.depth), step_unit(step.inputs[0].dtype, False)
            rooms = l0_rooms(replace(plan, step={**steps, step.depth: unit}), step)
            units = min(
                self._chip.memories[x.space or Space.GM].free // x.storage_bytes for x in rooms
            )
            if not units:
                return None
            size = balanced(depth, max(units // 2, 1) * unit, unit)
            steps[step.depth] = min(size, steps.get(step.depth, size))
        return steps

    def _with_loads(self, plan: Plan, size: int) -> Plan:
        """Loads of about `size` bytes, in whole steps, along each K that no vector core sees."""
        tile = dict(plan.tile)
        for step in self._body.matmuls:
            depth, length = step.depth, plan.step[step.depth]
            if (
                depth not in self._rows
                and depth not in self._columns
                and depth not in self._body.halved
            ):
                streamed = [
                    x.dtype.bytes_of(
                        (plan.width if side else plan.tile_of)(step.own(side)) * length
                    )
                    for side, x in enumerate(step.inputs[:2])
                    if plan.operands[x].residence is Residence.STREAMED
                ]
                steps = ceil_div(depth.extent, length)
                count = (
                    balanced(steps, min(max(1, size // max(streamed)), _MOST_STEPS))
                    if streamed
                    else steps
                )
                tile[depth] = min(depth.extent, count * length)
        return replace(plan, tile=tile)

    def _fits_cube(self, plan: Plan) -> bool:
        return not overflowing(plan, self._chip, Buffering.DOUBLE, _CUBE_SPACES)

    def _variants(self, plan: Plan) -> Items[Plan]:
        """Each keeps one more right operand in l1 than the one before."""

        def keeping(tile: Tile, residence: Residence) -> Plan:
            operands: Mapping[Tile, Operand] = {**plan.operands, tile: Operand(residence)}
            tried = replace(plan, operands=operands)
            is_legal = tile in self._body.loads and next(faults(tried), None) is None
            return tried if is_legal and self._fits_cube(tried) else plan

        def with_long_loads() -> Plan:
            larger = self._with_loads(plan, _LOAD_BYTES)
            return larger if self._fits_cube(larger) else plan

        for step in (x for x in self._body.matmuls if len(x.reduces) == 1):
            a, block = step.inputs[0], plan.block_of(step.row) * step.depth.extent
            # Loaded before the right operands, it does not keep the first tile waiting for them.
            has_rows = plan.trips(step.row) > 1 and plan.tile_of(step.row) % FRACTAL_ROWS == 0
            if has_rows and a.dtype.bytes_of(block) <= _LOAD_BYTES:
                plan = keeping(a, Residence.BLOCK)
            elif plan.trips(step.column) > 1 or step.column in plan.stepped:
                plan = keeping(a, Residence.RESIDENT)
        yield with_long_loads()
        for step in (
            x for x in self._body.matmuls if len(x.reduces) == 1 and plan.trips(x.row) > 1
        ):
            if step.inputs[0] not in self._body.loads and plan.trips(step.depth) == 1:
                # Loaded at once, it would keep the first product waiting.
                late = {**plan.operands, step.inputs[1]: Operand(stepwise=True)}
                if next(faults(tried := replace(with_long_loads(), operands=late)), None) is None:
                    yield tried
            elif (tried := keeping(step.inputs[1], Residence.BLOCK)) is not plan:
                plan = tried
                yield with_long_loads()
