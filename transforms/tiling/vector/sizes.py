"""The blocks and loops of a vector kernel, and the room in ub that its tiles take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.opcode import Signature
from ....tile_dialect.ops.options import read_options, to_attribute
from ....tile_dialect.types.shaped import Shape, round_up
from ...analysis.addresses import SCRATCH, Lifetime, fullest_step, overflow_error, packed_size
from ..grid import Grid, blocks, with_rank
from .kernel import Kernel
from .steps import Step, Tile

ROW_UNIT = 32
"""Rows are cut at multiples of this many elements: a whole block in every type."""


class _Buffer(NamedTuple):
    name: str | None
    lifetime: Lifetime


def given_grid(kernel: Kernel, chip: Chip, sizes: Shape) -> Grid:
    """The grid for the user's tile. Its sizes are for the last axes, and the others get 1."""
    rank, whole = len(kernel.extents), kernel.undivided_axes
    *outer, length = with_rank(sizes, rank)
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


def retiled(kernel: Kernel, grid: Grid, chip: Chip, tile: Shape) -> Grid:
    """The same blocks with another tile, if the kernel can take that one."""
    if len(tile) == len(grid.tile):
        allowed = given_grid(kernel, chip, tile).tile
        other = Grid(grid.extents, grid.block, tuple(map(min, allowed, grid.block)))
        if fits(kernel, other, chip):
            return other
    return grid


def fits(kernel: Kernel, grid: Grid, chip: Chip) -> bool:
    """Whether the tiles fit at all, if need be without double buffers."""
    memory = chip.memories[Space.UB]
    lifetimes = [buffer.lifetime for buffer in _buffers(kernel, grid)]
    return packed_size(lifetimes, memory.alignment) <= memory.free


def overlaps(kernel: Kernel, grid: Grid, chip: Chip, *, in_place: bool) -> bool:
    """Whether there is room to load, compute and store at the same time."""
    lifetimes = [
        buffer.lifetime for buffer in _buffers(kernel, grid, rotating=True, in_place=in_place)
    ]
    return fullest_step(lifetimes)[1] <= chip.memories[Space.UB].free


def capacity_error(kernel: Kernel, grid: Grid, chip: Chip, advice: str) -> CompileError:
    buffers = _buffers(kernel, grid)
    lifetimes = [buffer.lifetime for buffer in buffers]
    step, _ = fullest_step(lifetimes)
    live = [(name, life.size) for name, life in buffers if life.first <= step <= life.last]
    source = kernel.body(grid.tile).all_steps[step].source
    needed = packed_size(lifetimes, chip.memories[Space.UB].alignment)
    return overflow_error(source, chip, Space.UB, needed, live, advice)


def best_block(extents: Shape, units: Shape, cores: int) -> Shape:
    """The smallest block, with a small charge on each row so that long rows win ties."""
    return min(blocks(extents, units, cores), key=lambda b: prod(b[:-1]) * (b[-1] + ROW_UNIT))


def loop_axes(kernel: Kernel, grid: Grid) -> list[int]:
    """The axes that the leaf loops over, outermost first."""
    axes = range(len(grid.extents))
    ordered = grid.loop_order([axis for axis in axes if axis != kernel.fold_axis])
    ordered += [axis for axis in axes if axis == kernel.fold_axis]
    # A fold needs its loop even where one tile is all of a task's stretch.
    folded = [n for n in axes if n == kernel.fold_axis and grid.tile[n] < grid.extents[n]]
    return [axis for axis in ordered if grid.trips(axis) > 1 or axis in folded]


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


def signature(step: Step, sizes: Shape) -> Signature:
    attributes = {name: to_attribute(value) for name, value in step.attributes.items()}
    return Signature(
        tuple(tile.shaped(sizes) for tile in step.inputs),
        tuple(tile.shaped(sizes) for tile in step.results),
        read_options(step.opcode.options, attributes),
    )


def _buffers(
    kernel: Kernel, grid: Grid, *, rotating: bool = False, in_place: bool = False
) -> list[_Buffer]:
    """What is live at each step.

    With `rotating`, the innermost loop has a further copy of a buffer for loading it, and one for
    storing it. With `in_place`, an elementwise step writes over an operand that dies there.
    """
    body, loops = kernel.body(grid.tile), loop_axes(kernel, grid)
    steps = body.all_steps
    depth = depths(steps, loops)
    end = len(steps) - 1
    last = {tile: n for n, step in enumerate(steps) for tile in (*step.inputs, *step.results)}
    last.update(dict.fromkeys((*body.results, *(body.fold.carried_on if body.fold else ())), end))
    made_at = {tile: depth[step] for step in steps for tile in step.results}
    outlives = {tile for step in steps for tile in step.inputs if made_at[tile] < depth[step]}
    buffers: list[_Buffer] = []
    holders: dict[Tile, int] = {}
    moved: Counter[int] = Counter()
    for n, step in enumerate(steps):
        sig = signature(step, grid.tile) if step.loads is None else None
        dying = [
            holders[tile]
            for tile, shaped in zip(step.inputs, sig.inputs if in_place and sig else ())
            if last[tile] == n and tile not in outlives and sig and (shaped,) == sig.results
        ]
        for tile in step.results:
            first, until = (0, end) if tile in outlives else (n, last[tile])
            if dying and step.opcode.elementwise and tile not in outlives:
                holders[tile] = dying[0]
                name, lifetime = buffers[dying[0]]
                buffers[dying[0]] = _Buffer(name, lifetime._replace(last=until))
            else:
                holders[tile], size = len(buffers), tile.shaped(grid.tile).storage_bytes
                buffers.append(_Buffer(tile.name, Lifetime(first, until, size)))
            if rotating and loops and depth[step] == len(loops):
                moved[holders[tile]] += (step.loads is not None) + (tile in body.results)
        if sig and (size := step.opcode.scratch_bytes(sig)):
            buffers.append(_Buffer(SCRATCH, Lifetime(n, n, size)))
    for number, extra in (+moved).items():
        name, lifetime = buffers[number]
        buffers[number] = _Buffer(name, Lifetime(0, end, lifetime.size * (1 + extra)))
    return buffers
