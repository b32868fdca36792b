"""How a kernel's index space is cut: into one block for each task, and each block into tiles."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div, round_up

ROW_UNIT = 32
"""Rows are cut at multiples of this many elements: a whole block in every type."""
LEAST_TASK_ELEMENTS = 1024


def require_tile_sizes(vec_tile: Shape, cube_tile: Shape) -> None:
    if min((*vec_tile, *cube_tile), default=1) < 1:
        raise CompileError.at(None, "tile sizes must be at least 1")
    if len(cube_tile) not in (0, 3):
        raise CompileError.at(None, "a cube tile has three sizes: M, N and K")


def planned(shaped: Shaped) -> Shaped:
    return shaped._replace(shape=tuple(size if size >= 0 else UNBOUNDED for size in shaped.shape))


def planned_sizes(sizes: Indices) -> Shape:
    return tuple(size if isinstance(size, int) else UNBOUNDED for size in sizes)


def with_rank(sizes: Shape, rank: int) -> Shape:
    """Sizes for the last axes as sizes for `rank` axes. Those that they lack get 1."""
    return ((1,) * rank + sizes)[-rank:]


def valid_in(tile: Shaped, sizes: Indices) -> Indices:
    """The `valid [...]` to state: none for a whole tile."""
    return () if sizes == tile.shape else sizes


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


def block_cost(block: Shape) -> int:
    """Its size, with a small charge on each row so that long rows win ties."""
    return prod(block[:-1]) * (block[-1] + ROW_UNIT)


def best_block(extents: Shape, units: Shape, cores: int) -> Shape:
    return min(blocks(extents, units, cores), key=block_cost)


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
    def whole(extent: Index) -> Piece:
        known = isinstance(extent, int)
        return Piece(0, extent, frozenset({extent} if known else {UNBOUNDED, UNBOUNDED + 1}))


def offsets_of(at: Sequence[Piece]) -> Indices:
    return tuple(piece.offset for piece in at)


def sizes_of(at: Sequence[Piece]) -> Indices:
    return tuple(piece.size for piece in at)


def stretch(builder: TileBuilder, of: Piece, begin: int, size: int) -> Piece:
    """Up to `size` elements of a piece, from `begin` on. Past its end the size is 0 or less."""
    possible = frozenset(max(0, min(total - begin, size)) for total in of.possible_sizes)
    offset = builder.add(of.offset, begin)
    if len(possible) == 1:
        return Piece(offset, min(possible), possible)
    return Piece(offset, builder.min(builder.sub(of.size, begin), size), possible)


@contextmanager
def unless_empty(builder: TileBuilder, piece: Piece) -> Generator[None]:
    if 0 not in piece.possible_sizes:
        yield
        return
    branch = builder.branch(builder.compare("sgt", piece.size, 0))
    with builder.inside(branch.true_region.block):
        yield
        builder.yield_()


@dataclass
class Iteration:
    """One of a loop over pieces."""

    piece: Piece
    carried: Sequence[SSAValue] = field(default=())
    """Set it to what the next one gets. After the loop it holds the loop's results."""


@contextmanager
def pieces(
    builder: TileBuilder,
    of: Piece,
    size: int,
    carried: Sequence[SSAValue] = (),
    name: str = "i",
    *,
    at_least_once: bool = False,
) -> Generator[Iteration]:
    """Loops over `of` in steps of `size`. Where one step covers it there is no loop.

    With `at_least_once`, an `of` that turns out empty has one empty piece.
    """
    if max(of.possible_sizes) <= size:
        yield Iteration(of, carried)
        return
    loop = builder.loop(0, builder.max(of.size, 1) if at_least_once else of.size, size, carried)
    position, *arguments = loop.body.block.args
    position.name_hint = name
    possible = frozenset({size, *(total % size or size for total in of.possible_sizes)})
    possible |= of.possible_sizes & {0} if at_least_once else frozenset[int]()
    with builder.inside(loop.body.block):
        length = size if len(possible) == 1 else builder.min(builder.sub(of.size, position), size)
        iteration = Iteration(Piece(builder.add(of.offset, position), length, possible), arguments)
        yield iteration
        builder.yield_(*iteration.carried)
    iteration.carried = loop.results
    for result, value in zip(loop.results, carried):
        result.name_hint = value.name_hint


@contextmanager
def tasks(
    builder: TileBuilder, grid: Grid, subgraph: int, sizes: Indices = (), *, backward: bool = False
) -> Generator[list[Piece]]:
    """The root's loops over blocks. What is built inside belongs to the subgraph.

    `sizes` are the extents at run time, where the grid has an `UNBOUNDED` one. With `backward`,
    the first axis starts at its last block.
    """
    with ExitStack() as loops:
        block: list[Piece] = []
        for axis, (extent, size) in enumerate(zip(grid.extents, grid.block)):
            if extent == UNBOUNDED:
                count = ceil_div(extent, size)
                block.append(
                    loops.enter_context(_shares(builder, sizes[axis], count, grid.tile[axis]))
                )
            elif backward and not axis:
                block.append(loops.enter_context(_from_the_end(builder, extent, size)))
            else:
                trips = pieces(builder, Piece.whole(extent), size, name="first")
                block.append(loops.enter_context(trips).piece)
        builder.subgraph = subgraph
        yield block
        builder.subgraph = None


@contextmanager
def _from_the_end(builder: TileBuilder, extent: int, size: int) -> Generator[Piece]:
    end, rest = round_up(extent, size), extent % size
    with pieces(builder, Piece.whole(end), size, name="back") as iteration:
        first = builder.sub(end - size, iteration.piece.offset)
        length = builder.min(builder.sub(extent, first), size) if rest else size
        yield Piece(first, length, frozenset({size, rest or size}))


@contextmanager
def _shares(builder: TileBuilder, extent: Index, count: int, tile: int) -> Generator[Piece]:
    """Loops over at most `count` even shares of a run-time extent, each of whole tiles."""
    whole = Piece.whole(builder.value(extent))
    if count == 1:
        yield whole
        return
    tiles = builder.div(builder.add(extent, count * tile - 1), count * tile)
    step = builder.mul(builder.max(tiles, 1), tile)
    body = builder.loop(0, extent, step).body.block
    first = body.args[0]
    first.name_hint = "first"
    with builder.inside(body):
        yield whole._replace(offset=first, size=builder.min(builder.sub(extent, first), step))
        builder.yield_()
