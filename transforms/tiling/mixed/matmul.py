"""Emits one tile of a matmul inside a mixed kernel. An operand may be in l1 already."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.hardware import Space
from ....tile_dialect.indices import Index
from ....tile_dialect.ops.alloc import L0cAllocOp
from ....tile_dialect.ops.copy import CopyInOp, move_between
from ....tile_dialect.ops.matmul import TF32_MODE, AMulAccBOp, AMulBOp, MatmulOp
from ....tile_dialect.tile_builder import TileBuilder
from ...home import Home
from ..cube.loops import batch_offsets, first_or_later, load_row
from ..grid import Piece, pieces, valid_in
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
        self._name = product.op.result.name_hint
        self.held: dict[int, Held] = {}
        """By side, the operands that stay."""

    def hold(self, side: int, stay: Stay, at: Sequence[Piece]) -> None:
        """Loads an operand for all of `at`, if it is to stay so."""
        if self._product.stays[side] is stay:
            self._builder.location = self._product.op.location
            self.held[side] = self._load(side, at, Piece.whole(self._product.whole_depth))

    def accumulator(self, at: Sequence[Piece]) -> SSAValue:
        """An unwritten one, which the step at the start of K overwrites."""
        total = self._product.accumulator
        valid = valid_in(total, (at[-2].size, at[-1].size))
        return self._builder.op(L0cAllocOp, [], total, valid=valid, name=self._name).result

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
                inner.carried = [self._step(moved, bias, inner.carried, inner.piece.offset)]
            outer.carried = inner.carried
        return outer.carried[0]

    def _stored_order(self, side: int, own: Index, k: Index) -> tuple[Index, Index]:
        return (own, k) if self._product.has_k_in_rows(side) else (k, own)

    def _load(self, side: int, at: Sequence[Piece], k: Piece) -> Held:
        node, own, tile = self._product.node, at[side - 2], self._product.in_l1(side)
        home, batch = self._homes[node.inputs[side]], node.sig.inputs[side].shape[:-2]
        place = (*batch_offsets(at, batch), *self._stored_order(side, own.offset, k.offset))
        load = self._builder.op(
            CopyInOp,
            [home.memref],
            tile,
            offsets=[home.at(place, self._builder)],
            valid=valid_in(tile, self._stored_order(side, own.size, k.size)),
            name=node.inputs[side].name_hint,
        )
        return Held(load.result, own.offset, k.offset)

    def _move(self, side: int, held: Held, at: Sequence[Piece], k: Piece) -> SSAValue:
        own, target = at[side - 2], self._product.in_l0(side)
        assert target.space is not None
        opcode = move_between(Space.L1, target.space, self._product.is_transposed(side))
        assert opcode is not None
        inside = self._since(own.offset, held.own), self._since(k.offset, held.k)
        return self._builder.op(
            opcode,
            [held.tile],
            target,
            offsets=[self._stored_order(side, *inside)],
            valid=(k.size, own.size) if side else (own.size, k.size),
            name=held.tile.name_hint,
        ).result

    def _since(self, offset: Index, start: Index) -> Index:
        return 0 if offset == start else self._builder.sub(offset, start)

    def _step(
        self,
        operands: Sequence[SSAValue],
        bias: Sequence[SSAValue],
        carried: Sequence[SSAValue],
        done: Index,
    ) -> SSAValue:
        builder, total = self._builder, self._product.accumulator
        kept = {
            k: v for k, v in self._product.op.option_attributes().items() if k == TF32_MODE.name
        }

        def product(opcode: type[MatmulOp], rest: Sequence[SSAValue]) -> SSAValue:
            inputs = [*operands, *rest]
            return builder.op(opcode, inputs, total, attributes=kept, name=self._name).result

        if not carried:
            return product(AMulBOp, bias)
        return first_or_later(
            builder,
            done,
            total,
            lambda: product(AMulBOp, bias),
            lambda: product(AMulAccBOp, carried),
        )
