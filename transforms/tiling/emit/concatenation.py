"""Lets a matmul load an operand from the pieces of a concatenation, with no copy of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.ops.alloc import L1AllocOp
from ....tile_dialect.ops.copy import CopyInOp
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import Shaped
from ...analysis.buffers import GmBuffer


class Concatenation(NamedTuple):
    """Stands for matrices that lie below one another."""

    pieces: Sequence[GmBuffer]
    heights: Sequence[int]

    def load(
        self,
        builder: TileBuilder,
        tile: Shaped,
        offsets: Sequence[Index],
        sizes: Indices,
        into: tuple[SSAValue, Indices] | None,
    ) -> SSAValue:
        """One copy for each piece. Those that the tile does not meet are empty."""
        value, (row, column) = into or (builder.op(L1AllocOp, [], tile).result, (0, 0))
        (*batch, top, left), (height, width), edge = offsets, sizes, 0

        def clamped(rows: Index, limit: Index) -> Index:
            return builder.min(builder.max(rows, 0), limit)

        for piece, length in zip(self.pieces, self.heights):
            first = clamped(builder.sub(top, edge), length)
            end = clamped(builder.sub(builder.add(top, height), edge), length)
            source = piece.at((*batch, first, left), builder)
            target = builder.add(row, clamped(builder.sub(edge, top), height)), column
            valid = (*[1] * (len(source) - 2), builder.sub(end, first), width)
            value = builder.op(
                CopyInOp, [piece.memref, value], tile, offsets=[source, target], valid=valid
            ).result
            edge += length
        return value
