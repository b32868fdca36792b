"""What the emitter knows at one point of a kernel: where each iterator stands, and each tile."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from xdsl.ir import SSAValue

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ..body.steps import Tile
from ..indexing.grid import Piece, valid_in
from ..indexing.maps import Coordinates, Iterator
from ..schedule.plan import Plan


@dataclass
class Scope:
    builder: TileBuilder
    plan: Plan
    names: Sequence[str | None]
    """Of the kernel's tensors."""
    block: dict[Iterator, Piece] = field(default_factory=dict[Iterator, Piece])
    """The task's part of each iterator."""
    at: dict[Iterator, Piece] = field(default_factory=dict[Iterator, Piece])
    """The present tile's."""
    within: dict[Iterator, Index] = field(default_factory=dict[Iterator, Index])
    """Where that tile starts in the block."""
    first: dict[Iterator, Index] = field(default_factory=dict[Iterator, Index])
    """Where its loop starts in the block."""
    tiles: Sequence[dict[Tile, SSAValue]] = field(default_factory=lambda: ({}, {}))
    """For each vector core. The cube's tiles are with the first."""

    def copy(self) -> Scope:
        tiles = [dict(own) for own in self.tiles]
        return replace(self, at=dict(self.at), within=dict(self.within), tiles=tiles)

    def move(self, iterator: Iterator, piece: Piece) -> None:
        """To a piece whose offset counts from the start of the block."""
        offset = self.builder.add(self.block[iterator].offset, piece.offset)
        self.at[iterator], self.within[iterator] = piece._replace(offset=offset), piece.offset

    def halves(self, tile: Tile) -> range:
        return range(2 if tile.space in (Space.UB, Space.GM) and self.plan.body.is_mixed else 1)

    def slots(self, tiles: Iterable[Tile]) -> list[tuple[dict[Tile, SSAValue], Tile]]:
        return [(self.tiles[half], tile) for tile in tiles for half in self.halves(tile)]

    def define(self, tile: Tile, half: int, value: SSAValue) -> None:
        self.tiles[half][tile], value.name_hint = value, self.names[tile.value]

    def piece(self, iterator: Iterator, tile: Tile, half: int = 0) -> tuple[Index, Index]:
        """The offset and the size along an iterator, of one vector core's part of a tile."""
        builder = self.builder
        if iterator.parent is not None and iterator.scale:
            scaled = (
                builder.mul(n, iterator.scale) for n in self.piece(iterator.parent, tile, half)
            )
            offset, size = (builder.div(n, iterator.divisor) for n in scaled)
            return offset, size
        offset, size, _ = self.at.get(iterator) or Piece.whole(iterator.extent)
        if iterator is not tile.axes[0] or len(self.halves(tile)) == 1:
            return offset, size
        parts = [(half, self.plan.tile_of(iterator) // 2)]
        parts += [(tile.strip, self.plan.shaped(tile).shape[0])] * (self.plan.strips > 1)
        for number, height in parts:
            start = builder.min(size, number * height) if number else 0
            offset, size = builder.add(offset, start), builder.min(builder.sub(size, start), height)
        return offset, size

    def sizes(self, tile: Tile, half: int = 0) -> Indices:
        return tuple(1 if x is None else self.piece(x, tile, half)[1] for x in tile.axes)

    def valid(self, tile: Tile, half: int = 0) -> Indices:
        return valid_in(self.plan.shaped(tile), self.sizes(tile, half))

    def offsets(self, at: Coordinates, tile: Tile, half: int = 0) -> list[Index]:
        offsets = list[Index](at.starts)
        for axis, terms in enumerate(at.terms):
            for iterator, coefficient in terms:
                moved = self.builder.mul(self.piece(iterator, tile, half)[0], coefficient)
                offsets[axis] = self.builder.add(moved, offsets[axis])
        return offsets
