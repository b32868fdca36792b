"""Emits one tile of a matmul inside a mixed kernel. An operand may be in l1 already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index
from ...analysis.buffers import Home
from ..cube.instructions import Accumulator, Factor, load_row
from ..grid import Piece, pieces
from .sizes import Product, Stay


class Held(NamedTuple):
    """An operand in l1, and where it starts along its own axis and along K."""

    tile: SSAValue
    own: Index
    k: Index


class ProductEmitter:
    """`at` is always the batch axes, the rows and the columns of a tile of the result."""

    def __init__(
        self, builder: TileBuilder, product: Product, homes: Mapping[SSAValue, Home]
    ) -> None:
        self._builder, self._product, self._homes = builder, product, homes
        self._factors = [Factor(builder, product.op, product.node.sig, side) for side in (0, 1)]
        self._accumulator = Accumulator(builder, product.op, product.accumulator)
        self.held: dict[int, Held] = {}
        """By side, the operands that stay."""

    def hold(self, side: int, stay: Stay, at: Sequence[Piece]) -> None:
        """Loads an operand for all of `at`, if it is to stay so."""
        if self._product.stays[side] is stay:
            self._builder.location = self._product.op.location
            self.held[side] = self._load(side, at, Piece.whole(self._product.whole_depth))

    def accumulator(self, at: Sequence[Piece]) -> SSAValue:
        """An unwritten one, which the step at the start of K overwrites."""
        return self._accumulator.unwritten(at[-2].size, at[-1].size)

    def multiply(self, at: Sequence[Piece], k: Piece, total: Sequence[SSAValue] = ()) -> SSAValue:
        """Sums over the stretch `k`, into the accumulator `total` if one is given.

        It leaves the builder with the matmul's location, for the copy out of l0c.
        """
        builder, product = self._builder, self._product
        builder.location = product.op.location
        bias: list[SSAValue] = []
        if (row := product.op.factors(product.node.inputs).addend) is not None:
            place = (0, at[-1].offset)
            bias = [load_row(builder, self._homes[row], place, at[-1].size, product.n, Space.BIAS)]
        if not total and product.depth > product.k0:
            total = [self.accumulator(at)]
        with pieces(builder, k, product.k, total, "k") as outer:
            loaded = [self.held.get(side) or self._load(side, at, outer.piece) for side in (0, 1)]
            with pieces(builder, outer.piece, product.k0, outer.carried, "k0") as inner:
                moved = [self._move(side, loaded[side], at, inner.piece) for side in (0, 1)]
                done = inner.piece.offset
                inner.carried = [self._accumulator.step(moved, bias, inner.carried, done)]
            outer.carried = inner.carried
        return outer.carried[0]

    def _load(self, side: int, at: Sequence[Piece], k: Piece) -> Held:
        home, tile = self._homes[self._product.node.inputs[side]], self._product.in_l1(side)
        return Held(self._factors[side].load(home, tile, at, k), at[side - 2].offset, k.offset)

    def _move(self, side: int, held: Held, at: Sequence[Piece], k: Piece) -> SSAValue:
        start = self._since(at[side - 2].offset, held.own)
        inside = k._replace(offset=self._since(k.offset, held.k))
        return self._factors[side].move(held.tile, self._product.in_l0(side), at, inside, start)

    def _since(self, offset: Index, start: Index) -> Index:
        return 0 if offset == start else self._builder.sub(offset, start)
