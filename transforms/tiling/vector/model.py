"""Ranks the grids of a vector kernel by a model of its load, compute and store pipes."""

from __future__ import annotations

from collections.abc import Container, Iterator
from math import prod
from typing import NamedTuple

from ....tile_dialect.chips import Chip, Path
from ....tile_dialect.hardware.gm_copies import copy_cost
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.reduce import ReduceOp
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div, spliced
from ..grid import UNBOUNDED, Grid, balanced
from .kernel import Kernel
from .sizes import ROW_UNIT, best_block, depths, fits, loop_axes, overlaps, signature
from .steps import Tile

LEAST_TASK_ELEMENTS = 1024
_TIE = 1.01
_TILE_ELEMENTS = [size << shift for shift in range(4, 16) for size in (2, 3)]
_SMALLEST_SHARE = 64
"""A tile that many times smaller than the largest that fits is all fixed cost."""


class Estimate(NamedTuple):
    cycles: float
    """Of the longest task."""
    grid: Grid


def ranked_grids(kernel: Kernel, chip: Chip, cores: int) -> list[Estimate]:
    """The grids whose tiles fit, the fastest first, except that a roomier one wins a near tie."""
    found = _grids(kernel, chip, cores, {*kernel.undivided_axes, kernel.fold_axis})
    if found and found[0].grid.tasks * 2 <= cores and _may_split(kernel):
        latencies = chip.paths[Space.GM, Space.UB].latency + chip.paths[Space.UB, Space.GM].latency
        joining = chip.cycles(chip.task_pickup_us) + 2 * latencies
        split = [
            Estimate(cycles + joining, grid)
            for cycles, grid in _grids(kernel, chip, cores, kernel.undivided_axes)
            if splits_lines(kernel, grid)
            and partial_results(kernel, grid).storage_bytes * 3 <= chip.memories[Space.UB].free
        ]
        if split and split[0].cycles < found[0].cycles:
            return split
    return found


def splits_lines(kernel: Kernel, grid: Grid) -> bool:
    """Whether several tasks share a line of the kernel's reduction."""
    axis = kernel.fold_axis
    return axis is not None and grid.block[axis] < grid.extents[axis]


def partial_results(kernel: Kernel, grid: Grid) -> Shaped:
    """What those tasks give together, as a tile."""
    axis, fold = kernel.fold_axis, kernel.body(grid.tile).fold
    assert axis is not None
    assert fold is not None
    shape = spliced(grid.extents, axis, ceil_div(grid.extents[axis], grid.block[axis]))
    return Shaped(shape, fold.carried[0].dtype, Space.UB)


def _may_split(kernel: Kernel) -> bool:
    is_reduction = kernel.fold_axis is not None and isinstance(kernel.nodes[-1].op, ReduceOp)
    return is_reduction and UNBOUNDED not in kernel.extents


def _grids(kernel: Kernel, chip: Chip, cores: int, uncut: Container[int | None]) -> list[Estimate]:
    whole = kernel.undivided_axes
    units = tuple(extent if axis in uncut else 1 for axis, extent in enumerate(kernel.extents))
    units = (*units[:-1], max(units[-1], ROW_UNIT))
    cores = min(cores, ceil_div(prod(kernel.extents), LEAST_TASK_ELEMENTS))
    block = best_block(kernel.extents, units, cores)
    found: list[Estimate] = []
    overlapped = False
    for tile in reversed(list(_tiles(block, whole))):
        if found and prod(tile) * _SMALLEST_SHARE < prod(found[0].grid.tile):
            break
        grid = Grid(kernel.extents, block, tile)
        overlapped = overlapped or overlaps(kernel, grid, chip, in_place=True)
        if overlapped or fits(kernel, grid, chip):
            found.append(Estimate(_cycles(kernel, grid, chip, overlapped), grid))
    # The model cannot tell near ties apart. Larger tiles mean fewer instructions, but those that
    # must run in place need a third slot, and so more code.
    tie = _TIE * min((estimate.cycles for estimate in found), default=0)
    found.sort(key=lambda estimate: max(estimate.cycles, tie))
    tied = (x for x in found if x.cycles <= tie)
    roomy = next((x for x in tied if overlaps(kernel, x.grid, chip, in_place=False)), None)
    return sorted(found, key=lambda estimate: estimate is not roomy)


def _tiles(block: Shape, whole: set[int]) -> Iterator[Shape]:
    """Tiles of growing size, each filled from the last axis so that rows stay long."""
    seen: set[Shape] = set()
    for elements in _TILE_ELEMENTS:
        room = elements // prod(block[axis] for axis in whole)
        tile = list(block)
        for axis in reversed(range(len(block))):
            if axis not in whole:
                unit = ROW_UNIT if axis == len(block) - 1 else 1
                tile[axis] = balanced(block[axis], max(room // unit, 1) * unit, unit)
                room //= tile[axis]
        if tuple(tile) not in seen:
            seen.add(tuple(tile))
            yield tuple(tile)


def _cycles(kernel: Kernel, grid: Grid, chip: Chip, overlapped: bool) -> float:
    """The time of a task: its first tile from load to store, then one period for each other."""
    body = kernel.body(grid.tile)
    loops = loop_axes(kernel, grid)
    depth = depths(body.all_steps, loops)
    load_path, store_path = chip.paths[Space.GM, Space.UB], chip.paths[Space.UB, Space.GM]

    def moving(tile: Tile, path: Path, rate: float) -> float:
        *outer, columns = tile.shaped(grid.tile).shape
        rows, run, pitch = prod(outer), *map(tile.dtype.bytes_of, (columns, tile.covered[-1]))
        cost = copy_cost(chip, path, rows if run < pitch else 1, run, pitch)
        return max(rows * run * cost.l2_weight / rate, cost.least)

    loaded = [step.results[0] for step in body.all_steps if step.loads is not None]
    read, written = (
        sum(tile.dtype.bytes_of(prod(tile.covered)) for tile in tiles)
        for tiles in (loaded, body.results)
    )
    load_rate = min(load_path.rate, chip.streaming_rate(read, written) / grid.tasks)
    load = compute = 0.0
    for step in body.all_steps:
        share = prod(1 / grid.trips(axis) for axis in loops[depth[step] :])
        if step.loads is not None:
            load += share * moving(step.results[0], load_path, load_rate)
        else:
            sig = signature(step, grid.tile)
            reads = [shaped.shape for shaped in sig.inputs]
            compute += share * step.opcode.cycles(sig, chip, reads, sig.results[0].shape)
    store_rate = min(store_path.rate, chip.l2_rate / grid.tasks)
    store = sum(moving(tile, store_path, store_rate) for tile in body.results)
    filling, draining = load + load_path.latency + compute, compute + store + store_path.latency
    alone = filling + store + store_path.latency
    # A buffer is taken from the start of its copy until its last use, and there are two of each.
    period = max(load, compute, store, filling / 2, draining / 2) if overlapped else alone
    return alone + (grid.tiles_per_task - 1) * period
