"""The kernel of `quant_mx`. The rest of its family is fused into vector kernels."""

from __future__ import annotations

from math import prod

from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.ops.quantize import (
    MX_GROUP,
    MX_ROW_BYTES,
    PERFORMANCE_MODE,
    QuantMxOp,
    exponents_shape,
)
from ....tile_dialect.types.shaped import Shape, Shaped, round_up
from ..bufferize.buffers import Emission, Tilers
from ..graph.nodes import Node
from ..indexing.grid import Grid, balanced, blocks, offsets_of, sizes_of, valid_in, with_rank

_TILE_BYTES = 32 * 1024
"""Of the operand. Two slots of it and of the results, and the scratch, fill most of ub."""


def _quant_mx(emission: Emission, node: Node) -> None:
    op, builder, (x,) = node.op, emission.builder, node.sig.inputs
    source = emission.buffer(node.inputs[0])
    values, exponents = (emission.new_buffer(result).memref for result in op.outputs)
    if 0 in x.shape:
        return
    q, e = node.sig.results
    exponents = emission.reshaped(exponents, exponents_shape(x.shape))
    attributes = op.option_attributes()
    attributes.pop(PERFORMANCE_MODE.name, None)

    grid = _grid(emission, x)
    with emission.tiles(grid) as at:
        offsets, sizes = offsets_of(at), sizes_of(at)
        loaded = Shaped(grid.tile, x.dtype, Space.UB)
        tile = builder.op(
            CopyInOp,
            [source.memref],
            loaded,
            offsets=[source.at(offsets, builder)],
            valid=valid_in(loaded, sizes),
        )
        q_tile, e_tile = builder.op(
            QuantMxOp,
            [tile.result],
            Shaped(grid.tile, q.dtype, Space.UB),
            Shaped(exponents_shape(grid.tile), e.dtype, Space.UB),
            attributes=attributes,
        ).results
        builder.op(CopyOutOp, [q_tile, values], offsets=[(), offsets], valid=sizes)
        first, count = (
            (*entries[:-1], builder.div(entries[-1], MX_GROUP)) for entries in (offsets, sizes)
        )
        builder.op(CopyOutOp, [e_tile, exponents], offsets=[(), first], valid=count)


def _grid(emission: Emission, x: Shaped) -> Grid:
    """Rows are cut only where the opcode allows, so the user's width is rounded up."""
    width = MX_ROW_BYTES // x.dtype.size
    *rows, columns = with_rank(emission.vec_tile, x.rank)
    units = tuple(map(min, (*rows, round_up(columns, width)), x.shape))
    cores = emission.chip.cores[Core.AIV]
    block = min(blocks(x.shape, units, cores), key=lambda sizes: (prod(sizes), -sizes[-1]))
    tile = units if emission.vec_tile else _largest_tile(block, units, _TILE_BYTES // x.dtype.size)
    return Grid(x.shape, block, tile)


def _largest_tile(block: Shape, units: Shape, room: int) -> Shape:
    """At most `room` elements, filled from the last axis."""
    tile = list(block)
    for axis in reversed(range(len(block))):
        tile[axis] = balanced(block[axis], room, units[axis])
        room //= tile[axis]
    return tuple(tile)


TILERS: Tilers = {QuantMxOp: _quant_mx}
