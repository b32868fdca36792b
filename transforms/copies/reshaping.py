"""Splits a copy that indexes a memref under another shape into a reshape and a plain copy.

    %t = tile.reshape_copy_in %x[2, 0] {raw_shape = array<i64: 8, 16>} : (!gm) -> !ub

becomes

    %raw = tile.reshape %x : (!gm) -> memref<8x16xf32>
    %t = tile.ub_copy_in %raw[2, 0] : (memref<8x16xf32>) -> !ub
"""

from __future__ import annotations

from ...tile_dialect.ops.copy_reshape import ReshapeCopyOp
from ...tile_dialect.ops.view import ReshapeOp
from ...tile_dialect.tile_builder import TileBuilder
from ..partitioning.editing import attributes_for, checked, replace


def split_reshape_copy(op: ReshapeCopyOp) -> None:
    sig, builder = op.signature, TileBuilder.before(op)
    (inputs, offsets, valid, after), number = op.parts, op.global_input(sig)
    raw = op.reshaped(sig).inputs[number].memref()
    alias = checked(builder.insert_in_subgraph(ReshapeOp.get([inputs[number]], [raw])), op)
    copy = op.plain.get(
        [alias.result if n == number else value for n, value in enumerate(inputs)],
        op.result_types,
        attributes_for(op.plain, op),
        offsets=offsets,
        valid=valid,
        after=after,
    )
    replace(op, builder.insert(copy).results)
