"""The loop nest around a body that a tiler writes, with a tile size that fits ub.

A tiler names the tensors that it touches, and the grid follows from those. One that has to choose
its own grid, as a sort and the kernels of `copies` do, loops with `Emission.tiles` instead.
"""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterable, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.types.indices import Indices, Window
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div, round_up
from ..bufferize.buffers import Emission
from ..indexing.grid import (
    LEAST_TASK_ELEMENTS,
    ROW_UNIT,
    Grid,
    Iteration,
    Piece,
    balanced,
    best_block,
    pieces,
    planned_sizes,
    tasks,
    valid_in,
    with_rank,
)

_SMALL_TILE_BYTES = 1024
"""Room for the tiles of a few elements that a body makes beside its parts."""


class Along(NamedTuple):
    """An axis that moves with one of the nest's, `scale` elements at each step."""

    axis: int
    scale: int = 1


Axes = tuple[Along | int, ...]
"""A number is the size of an axis that every tile covers whole."""


def along(rank: int) -> Axes:
    return tuple(map(Along, range(rank)))


@dataclass(frozen=True)
class Part:
    """A tensor in global memory, of which each iteration of a nest holds one tile."""

    memref: SSAValue
    axes: Axes

    @property
    def dtype(self) -> DType:
        return Shaped.of(self.memref).dtype

    def shaped(self, tile: Shape) -> Shaped:
        sizes = (max(x, 1) if isinstance(x, int) else tile[x.axis] * x.scale for x in self.axes)
        return Shaped(tuple(sizes), self.dtype, Space.UB)


def fits(emission: Emission, parts: Iterable[Part], tile: Shape) -> bool:
    return _bytes(parts, tile) <= emission.chip.memories[Space.UB].free


def _bytes(parts: Iterable[Part], tile: Shape) -> int:
    """Two buffers for each part, and scratch."""
    sizes = [part.shaped(tile).storage_bytes for part in parts]
    return 2 * sum(sizes) + max(sizes) // 2 + _SMALL_TILE_BYTES


class LoopNest:
    """Tasks, and their loops over tiles. It loads and stores the present tile of a `Part`."""

    def __init__(
        self,
        emission: Emission,
        extents: Indices,
        parts: Sequence[Part],
        *,
        serial: Collection[int] = (),
        row_unit: int = ROW_UNIT,
        least: int = LEAST_TASK_ELEMENTS,
    ) -> None:
        """One task visits all of a `serial` axis, in order. Tasks get `least` elements or more,
        and cut the last axis at multiples of `row_unit`. The user's tile shrinks if it must.
        """
        self._emission, self._builder = emission, emission.builder
        self._pieces: list[Piece] = []
        self._extents, planned = extents, planned_sizes(extents)
        sizes, cores = tuple(max(extent, 1) for extent in planned), emission.chip.cores[Core.AIV]
        given = emission.vec_tile and with_rank(emission.vec_tile, len(sizes))
        units = given or (*[1] * len(sizes[1:]), row_unit)
        units = tuple(size if n in serial else units[n] for n, size in enumerate(sizes))
        block = best_block(
            sizes, units, cores if given else min(cores, ceil_div(prod(sizes), least))
        )
        tile = tuple(map(min, given or block, block))
        while not fits(emission, parts, tile) and prod(tile) > 1:
            tile = min(_halves(tile), key=lambda smaller: _bytes(parts, smaller))
        if not given:
            tile = (*map(balanced, block[:-1], tile), tile[-1])
        self._grid = Grid(planned, block, tile)

    @contextmanager
    def along(self, axis: int, carried: Sequence[SSAValue] = ()) -> Generator[Iteration]:
        """Inside a task, loops over the tiles of one axis."""
        outer = self._pieces[axis]
        with pieces(self._builder, outer, self._grid.tile[axis], carried) as iteration:
            self._pieces[axis] = iteration.piece
            yield iteration
        self._pieces[axis] = outer

    @contextmanager
    def tiles(self, but: int | None = None) -> Generator[None]:
        """Loops over the tasks, and in each over the tiles of all axes, or of all `but` one."""
        axes = [axis for axis in range(len(self._grid.extents)) if axis != but]
        subgraph = self._emission.new_subgraph()
        with (
            tasks(self._builder, self._grid, subgraph, self._extents) as self._pieces,
            ExitStack() as loops,
        ):
            for axis in self._grid.loop_order(axes):
                loops.enter_context(self.along(axis))
            yield

    def shaped(self, part: Part) -> Shaped:
        return part.shaped(self._grid.tile)

    def window(self, part: Part) -> Window:
        """Where the present tile of a part lies in its memref."""
        spans = [
            (0, x)
            if isinstance(x, int)
            else [self._builder.mul(n, x.scale) for n in self._pieces[x.axis][:2]]
            for x in part.axes
        ]
        return Window(tuple(span[0] for span in spans), tuple(span[1] for span in spans))

    def valid(self, part: Part) -> Indices:
        """The valid shape of its present tile, to be stated. Empty if that is all of it."""
        return valid_in(self.shaped(part), self.window(part).sizes)

    def load(self, part: Part) -> SSAValue:
        offsets, name = [self.window(part).offsets], part.memref.name_hint
        return self._builder.op(
            CopyInOp,
            [part.memref],
            self.shaped(part),
            offsets=offsets,
            valid=self.valid(part),
            name=name,
        ).result

    def store(self, tile: SSAValue, part: Part) -> None:
        offsets = [(), self.window(part).offsets]
        self._builder.op(CopyOutOp, [tile, part.memref], offsets=offsets, valid=self.valid(part))


def _halves(tile: Shape) -> Generator[Shape]:
    """The tile with one axis halved. Rows stay a multiple of the unit while they can."""
    for axis, size in enumerate(tile):
        if size > 1:
            unit = ROW_UNIT if axis == len(tile) - 1 and size > ROW_UNIT else 1
            yield (*tile[:axis], round_up(ceil_div(size, 2), unit), *tile[axis + 1 :])
