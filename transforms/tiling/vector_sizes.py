"""Chooses the blocks and the tile of a vector kernel, by capacity and by a model of its time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware import Core, Space
from ...tile_dialect.ops.opcode import Signature
from ...tile_dialect.ops.options import read_options, to_attribute
from ...tile_dialect.shaped import Shape, ceil_div, round_up
from ..addresses import SCRATCH, Lifetime, fullest_step, overflow_error, packed_size
from .grid import Grid, balanced, blocks
from .kernel import Kernel
from .steps import Step, Tile

ROW_UNIT = 32
"""Rows are cut at multiples of this many elements: a whole block in every type."""
LEAST_TASK_ELEMENTS = 1024
_TIE = 1.01
_TILE_ELEMENTS = [size << shift for shift in range(4, 16) for size in (2, 3)]


class _Buffer(NamedTuple):
    name: str | None
    lifetime: Lifetime


def choose_grid(kernel: Kernel, chip: Chip) -> Grid | None:
    """The fastest grid whose tiles fit with double buffers. None if there is none."""
    free = chip.memories[Space.UB].free
    whole = kernel.undivided_axes
    units = tuple(
        extent if axis in whole or axis == kernel.fold_axis else 1
        for axis, extent in enumerate(kernel.extents)
    )
    units = (*units[:-1], max(units[-1], ROW_UNIT))
    cores = min(chip.cores[Core.AIV], ceil_div(prod(kernel.extents), LEAST_TASK_ELEMENTS))
    block = best_block(kernel.extents, units, cores)
    grids = [Grid(kernel.extents, block, tile) for tile in _tiles(block, whole)]
    # Storing a reduction beats running it with no overlap. Without one, there is no other way.
    for copies in (2,) if kernel.line_nodes else (2, 1):
        fitting = [grid for grid in grids if _peak(kernel, grid, copies) <= free]
        if fitting:
            times = [_cycles(kernel, grid, chip) for grid in fitting]
            # The model cannot tell near ties apart, and larger tiles mean fewer instructions.
            return [grid for grid, time in zip(fitting, times) if time <= _TIE * min(times)][-1]
    return None


def given_grid(kernel: Kernel, chip: Chip, sizes: Shape) -> Grid:
    """The grid for the user's tile. Its sizes are for the last axes, and the others get 1."""
    rank, whole = len(kernel.extents), kernel.undivided_axes
    *outer, length = ((1,) * rank + sizes)[-rank:]
    # Two tasks must not share a byte of a 4-bit tensor.
    steps = kernel.body(kernel.extents).steps
    packing = max(tile.dtype.packing for step in steps for tile in step.results)
    padded = (*outer, round_up(length, packing))
    tile = tuple(
        extent if axis in whole else min(size, extent)
        for axis, (size, extent) in enumerate(zip(padded, kernel.extents))
    )
    units = tuple(
        extent if axis == kernel.fold_axis else size
        for axis, (size, extent) in enumerate(zip(tile, kernel.extents))
    )
    return Grid(kernel.extents, best_block(kernel.extents, units, chip.cores[Core.AIV]), tile)


def fits(kernel: Kernel, grid: Grid, chip: Chip) -> bool:
    """Whether the tiles fit at all, if need be without double buffers."""
    memory = chip.memories[Space.UB]
    lifetimes = [buffer.lifetime for buffer in _buffers(kernel, grid, 1)]
    return packed_size(lifetimes, memory.alignment) <= memory.free


def capacity_error(kernel: Kernel, grid: Grid, chip: Chip, advice: str) -> CompileError:
    buffers = _buffers(kernel, grid, 1)
    lifetimes = [buffer.lifetime for buffer in buffers]
    step, _ = fullest_step(lifetimes)
    live = [(name, life.size) for name, life in buffers if life.first <= step <= life.last]
    source = kernel.body(grid.tile).all_steps[step].source
    needed = packed_size(lifetimes, chip.memories[Space.UB].alignment)
    return overflow_error(source, chip, Space.UB, needed, live, advice)


def best_block(extents: Shape, units: Shape, cores: int) -> Shape:
    """The smallest block, with a small charge on each row so that long rows win ties."""
    return min(blocks(extents, units, cores), key=lambda b: prod(b[:-1]) * (b[-1] + ROW_UNIT))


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


def loop_axes(kernel: Kernel, grid: Grid) -> list[int]:
    """The axes that the leaf loops over, outermost first."""
    axes = range(len(grid.extents))
    ordered = grid.loop_order([axis for axis in axes if axis != kernel.fold_axis])
    ordered += [axis for axis in axes if axis == kernel.fold_axis]
    return [axis for axis in ordered if grid.trips(axis) > 1]


def depths(steps: Sequence[Step], loops: Sequence[int]) -> dict[Step, int]:
    """How many of the loops each step must be inside. It is hoisted out of the others."""
    of_axis: dict[int | None, int] = {axis: n + 1 for n, axis in enumerate(loops)}
    of_tile: dict[Tile, int] = {}
    found: dict[Step, int] = {}
    for step in steps:
        moving = [of_axis.get(span.loop, 0) for span in step.results[0].region]
        found[step] = max([*moving, *(of_tile[tile] for tile in step.inputs)])
        of_tile.update(dict.fromkeys(step.results, found[step]))
    return found


def _signature(step: Step, sizes: Shape) -> Signature:
    attributes = {name: to_attribute(value) for name, value in step.attributes.items()}
    return Signature(
        tuple(tile.shaped(sizes) for tile in step.inputs),
        tuple(tile.shaped(sizes) for tile in step.results),
        read_options(step.opcode.options, attributes),
    )


def _buffers(kernel: Kernel, grid: Grid, copies: int) -> list[_Buffer]:
    """What is live at each step, with `copies` of what the innermost loop loads and stores."""
    body, loops = kernel.body(grid.tile), loop_axes(kernel, grid)
    steps = body.all_steps
    depth = depths(steps, loops)
    end = len(steps) - 1
    last = {tile: n for n, step in enumerate(steps) for tile in (*step.inputs, *step.results)}
    pinned = {*body.results, *(body.fold.carried_on if body.fold else ())}
    made_at = {tile: depth[step] for step in steps for tile in step.results}
    outlives = {tile for step in steps for tile in step.inputs if made_at[tile] < depth[step]}
    buffers: list[_Buffer] = []
    for n, step in enumerate(steps):
        for tile in step.results:
            name, size = tile.name, _bytes(tile, grid)
            moved = step.loads is not None or tile in body.results
            if moved and copies > 1 and loops and depth[step] == len(loops):
                buffers += [_Buffer(name, Lifetime(0, end, size))] * copies
            elif tile in outlives:
                buffers.append(_Buffer(name, Lifetime(0, end, size)))
            else:
                buffers.append(
                    _Buffer(name, Lifetime(n, end if tile in pinned else last[tile], size))
                )
        if step.loads is None and (size := step.opcode.scratch_bytes(_signature(step, grid.tile))):
            buffers.append(_Buffer(SCRATCH, Lifetime(n, n, size)))
    return buffers


def _bytes(tile: Tile, grid: Grid) -> int:
    return tile.shaped(grid.tile).storage_bytes


def _peak(kernel: Kernel, grid: Grid, copies: int) -> int:
    return fullest_step([buffer.lifetime for buffer in _buffers(kernel, grid, copies)])[1]


def _cycles(kernel: Kernel, grid: Grid, chip: Chip) -> float:
    """The time of a task: its first tile from load to store, then one period for each other."""
    body = kernel.body(grid.tile)
    loops = loop_axes(kernel, grid)
    depth = depths(body.all_steps, loops)
    load_path, store_path = chip.paths[Space.GM, Space.UB], chip.paths[Space.UB, Space.GM]

    def moving(tile: Tile, rate: float) -> float:
        shaped = tile.shaped(grid.tile)
        rows = prod(shaped.shape[:-1])
        streaming = rows * shaped.dtype.bytes_of(shaped.shape[-1]) / rate
        return max(streaming, rows * chip.gm_row_cycles, chip.gm_issue)

    load = compute = 0.0
    for step in body.all_steps:
        share = prod(1 / grid.trips(axis) for axis in loops[depth[step] :])
        if step.loads is not None:
            load += share * moving(step.results[0], min(load_path.rate, chip.hbm_rate / grid.tasks))
        else:
            sig = _signature(step, grid.tile)
            reads = [shaped.shape for shaped in sig.inputs]
            compute += share * step.opcode.cycles(sig, chip, reads, sig.results[0].shape)
    store_rate = min(store_path.rate, chip.l2_rate / grid.tasks)
    store = sum(moving(tile, store_rate) for tile in body.results)
    # A buffer is taken from the start of its copy until its last use, and there are two of each.
    filling, draining = load + load_path.latency + compute, compute + store + store_path.latency
    period = max(load, compute, store, filling / 2, draining / 2)
    return filling + store + (grid.tiles_per_task - 1) * period
