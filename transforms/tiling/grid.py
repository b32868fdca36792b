"""How a kernel's index space is cut: into one block for each task, and each block into tiles."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...tile_dialect.builder import TileBuilder
from ...tile_dialect.indices import Index
from ...tile_dialect.shaped import Shape, ceil_div, round_up


@dataclass(frozen=True)
class Grid:
    """Blocks are boxes, so that the windows of sibling tasks are plainly disjoint."""

    extents: Shape
    block: Shape
    tile: Shape

    @property
    def tasks(self) -> int:
        return prod(map(ceil_div, self.extents, self.block))

    def trips(self, axis: int) -> int:
        """Tiles along an axis of a full block."""
        return ceil_div(self.block[axis], self.tile[axis])

    @property
    def tiles_per_task(self) -> int:
        return prod(map(ceil_div, self.block, self.tile))

    def loop_order(self, axes: Sequence[int]) -> list[int]:
        """Outermost first. Double buffers rotate best in a long innermost loop."""
        return sorted(axes, key=self.trips)


def blocks(extents: Shape, units: Shape, cores: int) -> Iterator[Shape]:
    """Block shapes, in multiples of `units`, that make at most one task for each core."""
    if not extents:
        yield ()
        return
    most = min(cores, ceil_div(extents[0], units[0]))
    counts = {min(most, cores // rest) for rest in range(1, cores + 1)}
    sizes = {min(extents[0], round_up(ceil_div(extents[0], n), units[0])) for n in counts}
    for size in sorted(sizes):
        for rest in blocks(extents[1:], units[1:], cores // ceil_div(extents[0], size)):
            yield (size, *rest)


def balanced(length: int, limit: int, unit: int = 1) -> int:
    """The size, at most `limit`, that covers `length` in the fewest and most even pieces."""
    even = round_up(ceil_div(length, ceil_div(length, limit)), unit)
    return min(even, limit, length)


class Piece(NamedTuple):
    """A stretch of one axis, as the running program sees it."""

    offset: Index
    size: Index
    possible_sizes: frozenset[int]

    @staticmethod
    def whole(extent: int) -> Piece:
        return Piece(0, extent, frozenset({extent}))


@dataclass
class Trip:
    """One trip of a loop over pieces."""

    piece: Piece
    carried: Sequence[SSAValue] = field(default=())
    """Set it to what the next trip gets. After the loop it holds the loop's results."""


@contextmanager
def pieces(
    builder: TileBuilder, of: Piece, size: int, carried: Sequence[SSAValue] = (), name: str = "i"
) -> Generator[Trip]:
    """Loops over `of` in steps of `size`. Where one step covers it there is no loop."""
    if max(of.possible_sizes) <= size:
        yield Trip(of, carried)
        return
    loop = builder.loop(0, of.size, size, carried)
    position, *arguments = loop.body.block.args
    position.name_hint = name
    possible = frozenset({size, *(total % size or size for total in of.possible_sizes)})
    with builder.inside(loop.body.block):
        length = size if len(possible) == 1 else builder.min(builder.sub(of.size, position), size)
        trip = Trip(Piece(builder.add(of.offset, position), length, possible), arguments)
        yield trip
        builder.yield_(*trip.carried)
    trip.carried = loop.results
    for result, value in zip(loop.results, carried):
        result.name_hint = value.name_hint


@contextmanager
def tasks(builder: TileBuilder, grid: Grid, subgraph: int) -> Generator[list[Piece]]:
    """The root's loops over blocks. What is built inside belongs to the subgraph."""
    with ExitStack() as loops:
        block = [
            loops.enter_context(pieces(builder, Piece.whole(extent), size, name="first")).piece
            for extent, size in zip(grid.extents, grid.block)
        ]
        builder.subgraph = subgraph
        yield block
        builder.subgraph = None
