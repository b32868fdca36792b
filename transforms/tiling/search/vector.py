"""Proposes schedules for a kernel on the vector cores, and ranks them by the cost model."""

from __future__ import annotations

from collections.abc import Container, Sequence
from collections.abc import Iterator as Items
from heapq import nsmallest
from math import inf, prod

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import REPEAT_BYTES, Core
from ....tile_dialect.types.shaped import Shape, ceil_div, round_up
from ..body.reductions import can_be_tiled, may_split
from ..body.steps import Body
from ..cost.estimate import Rated, estimate
from ..indexing.grid import (
    LEAST_TASK_ELEMENTS,
    ROW_UNIT,
    balanced,
    best_block,
    block_cost,
    blocks,
    with_rank,
)
from ..indexing.maps import Iterator, covered
from ..schedule.footprint import Buffering, overflowing
from ..schedule.plan import Plan

_TIE = 1.01
_LEAST_GAIN = 1.003
_TILE_ELEMENTS = [size << shift for shift in range(4, 16) for size in (2, 3)]
_SMALLEST_SHARE = 64
"""A tile that many times smaller than the largest that fits is all fixed cost."""
_SHARED_ELEMENTS = 16 * 1024
"""A broadcast operand of more than these can make another block or loop order the best."""
_BLOCKS_TRIED = 4


def uncut(body: Body) -> set[Iterator]:
    """What one tile should span. Cutting it would repeat a reduction inside the kernel."""
    found = set(body.whole)
    for step in body.steps:
        if step.reduces and (step is not body.final or not can_be_tiled(step)):
            found.update(step.reduces, (x for x in body.axes if x not in step.loops))
    return found - body.untiled


def proposals(body: Body, chip: Chip, cores: int, patience: float = 2) -> list[Rated]:
    """Those that fit, the fastest first, except that a roomier one wins a near tie."""
    whole = uncut(body)
    found = _rated(body, chip, cores, whole, {*whole, *body.reduced}, patience)
    if found and found[0].plan.tasks * 2 <= cores and may_split(body):
        split = [x for x in _rated(body, chip, cores, whole, whole, patience) if x.plan.split]
        if split and split[0].cycles < found[0].cycles:
            return split
    return found


def _rated(
    body: Body,
    chip: Chip,
    cores: int,
    whole: set[Iterator],
    serial: Container[Iterator],
    patience: float,
) -> list[Rated]:
    extents, tiled = body.extents, [x for x in body.axes if x not in body.untiled]
    long = {tiled[-1]: ROW_UNIT}
    widths: Sequence[int] = (extents[-1],)
    if swapped := [x for x in body.loads.values() if x.tile.axes[-1] in tiled[:-1]]:
        # Rows must be long on both sides of a transpose.
        unit = REPEAT_BYTES // swapped[0].tile.dtype.size
        long, widths = dict.fromkeys(tiled[-2:], unit), (unit, 2 * unit, 4 * unit)
    units = tuple(
        x.extent if x in serial or x in body.unshared else long.get(x, 1) for x in body.axes
    )
    cores = min(cores, ceil_div(prod(extents), LEAST_TASK_ELEMENTS))
    apart = (x for x in blocks(extents, units, cores) if body.keeps_apart(dict(zip(body.axes, x))))
    found: list[Rated] = []
    for block in nsmallest(_BLOCKS_TRIED if _shares_loads(body) else 1, apart, key=block_cost):
        for width in widths:
            best = min((x.cycles for x in found), default=inf)
            tiles = _tiles(body, block, whole, width)
            found += _for_block(body, chip, block, tiles, patience, best)
    # The model cannot tell near ties apart. Larger tiles mean fewer instructions, but those that
    # must run in place need a third slot, and so more code.
    tie = _TIE * min((x.cycles for x in found), default=0)
    found.sort(key=lambda x: max(x.cycles, tie))
    tied = (x for x in found if x.cycles <= tie)
    roomy = next((x for x in tied if not overflowing(x.plan, chip, Buffering.DOUBLE)), None)
    return sorted(found, key=lambda x: x is not roomy)


def _for_block(
    body: Body, chip: Chip, block: Shape, tiles: Sequence[Shape], patience: float, best: float
) -> Items[Rated]:
    """From the largest tile down, until `patience` of them in a row do not beat the `best`."""
    largest, overlaps, misses = 0, False, 0
    for tile in reversed(tiles):
        if prod(tile) * _SMALLEST_SHARE < largest or misses >= patience:
            break
        plan = plan_for(body, block, tile)
        overlaps = overlaps or not overflowing(plan, chip, Buffering.DOUBLE_IN_PLACE)
        if overlaps or not overflowing(plan, chip):
            largest, plans = largest or prod(tile), [plan]
            looped = [x for x in plan.order if plan.trips(x) > 1 and x not in body.reduced]
            if len(looped) > 1 and _shares_loads(body):
                other = plan_for(body, block, tile, innermost=looped[-2])
                plans += [] if overflowing(other, chip) else [other]
            yield from (rated := [Rated(estimate(x, chip), x) for x in plans])
            cycles = min(x.cycles for x in rated)
            misses = 0 if cycles * _LEAST_GAIN < best else misses + overlaps
            best = min(best, cycles)


def _shares_loads(body: Body) -> bool:
    moving, loads = {x for x in body.axes if x.extent > 1}, body.loads.values()
    return any(covered(x.loops) > _SHARED_ELEMENTS and not moving <= x.loops for x in loads)


def plan_for(body: Body, block: Shape, tile: Shape, innermost: Iterator | None = None) -> Plan:
    """Double buffers rotate best in a long innermost loop."""
    blocks_, tiles = dict(zip(body.axes, block)), dict(zip(body.axes, tile))

    def rank(x: Iterator) -> tuple[bool, bool, int]:
        return x in body.reduced, x is innermost, ceil_div(blocks_[x], tiles[x])

    return Plan(body, sorted(body.axes, key=rank), blocks_, tiles)


def _tiles(body: Body, block: Shape, whole: set[Iterator], width: int) -> list[Shape]:
    """Tiles of growing size, each filled from the last axis so that rows stay long."""
    found: dict[Shape, None] = {}
    for elements in _TILE_ELEMENTS:
        room = elements // prod(size for x, size in zip(body.axes, block) if x in whole)
        tile = [1 if x in body.untiled else size for x, size in zip(body.axes, block)]
        for axis, iterator in reversed(list(enumerate(body.axes))):
            if iterator not in whole and iterator not in body.untiled:
                unit, most = (ROW_UNIT, min(room, width)) if axis == len(block) - 1 else (1, room)
                most = most if most == block[axis] else max(most // unit, 1) * unit
                tile[axis] = balanced(block[axis], most, unit)
                room //= tile[axis]
        found[tuple(tile)] = None
    return list(found)


def allowed_tile(body: Body, sizes: Shape) -> Shape:
    """The sizes are for the last axes, and the others get 1."""
    *outer, length = with_rank(sizes, len(body.axes))
    # Two tasks must not share a byte of a 4-bit tensor.
    packing = max(tile.packing for step in body.steps for tile in step.results)
    whole, asked = uncut(body), zip(body.axes, (*outer, round_up(length, packing)))
    return tuple(
        x.extent if x in whole else 1 if x in body.untiled else min(size, x.extent)
        for x, size in asked
    )


def with_tile(body: Body, chip: Chip, sizes: Shape) -> Plan:
    tile = allowed_tile(body, sizes)
    serial = body.reduced | body.unshared
    units = tuple(x.extent if x in serial else size for x, size in zip(body.axes, tile))
    return plan_for(body, best_block(body.extents, units, chip.cores[Core.AIV]), tile)


def retiled(plan: Plan, sizes: Shape) -> Plan:
    """The same blocks with another tile."""
    block = tuple(map(plan.block_of, plan.body.axes))
    return plan_for(plan.body, block, tuple(map(min, allowed_tile(plan.body, sizes), block)))
