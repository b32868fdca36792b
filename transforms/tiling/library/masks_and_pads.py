"""Kernels for the ops whose operands and result do not line up element by element."""

from __future__ import annotations

from collections.abc import Sequence

from ....tile_dialect.ops.compare_select import FLAGS_PER_BYTE, MaskOp
from ....tile_dialect.ops.copy import CopyInOp
from ....tile_dialect.ops.generate import PadOp
from ....tile_dialect.ops.index import GatherMaskOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.options import SCALAR
from ....tile_dialect.types.shaped import Shape
from ..bufferize.buffers import Emission, Tilers
from ..graph.nodes import Node
from .loop_nest import Along, Axes, LoopNest, Part, along


def _pad(emission: Emission, node: Node) -> None:
    """Each tile of the result loads what it has of x, which may be nothing, and fills the rest."""
    op, builder, shape = node.op, emission.builder, node.sig.results[0].shape
    x = Part(emission.window(node.inputs[0]), along(len(shape)))
    result = Part(emission.new_buffer(op.result).memref, x.axes)
    nest, extents = LoopNest(emission, shape, [x, result]), node.sig.inputs[0].shape
    with nest.tiles():
        offsets, sizes = map(list, nest.window(result))
        for axis, extent in enumerate(extents):
            if extent < shape[axis]:
                offsets[axis] = builder.min(offsets[axis], extent)
                sizes[axis] = builder.min(sizes[axis], builder.sub(extent, offsets[axis]))
        tile, valid = nest.shaped(result), nest.window(result).sizes
        inner = builder.op(CopyInOp, [x.memref], tile, offsets=[offsets], valid=sizes).result
        fill = {k: v for k, v in op.option_attributes().items() if k == SCALAR.name}
        padded = builder.op(PadOp, [inner, *op.inputs[1:]], tile, attributes=fill, valid=valid)
        nest.store(padded.result, result)


def _with_bit_mask(emission: Emission, node: Node) -> None:
    """Loops over the bytes of the mask, so that no tile ends inside one."""
    op, sig = node.op, node.sig
    assert isinstance(op, MaskOp)
    flags = op.unpacked(sig)
    *outer, length = shape = flags.results[0].shape
    scales = [FLAGS_PER_BYTE] * (len(sig.inputs) + 1)
    scales[op.mask] = 1
    axes: list[Axes] = []
    for operand, scale in zip((*flags.inputs, *flags.results), scales):
        pairs = zip(_scaled_rows(len(shape), scale), operand.shape, shape)
        axes.append(tuple(axis if size == full else 1 for axis, size, full in pairs))
    _map_tiles(emission, node, type(op), (*outer, length // FLAGS_PER_BYTE), axes)


def _gather_mask(emission: Emission, node: Node) -> None:
    shape, (_, stride) = node.sig.results[0].shape, GatherMaskOp.picks(node.sig)
    axes = [_scaled_rows(len(shape), stride), along(len(shape))]
    _map_tiles(emission, node, GatherMaskOp, shape, axes)


def _scaled_rows(rank: int, scale: int) -> Axes:
    return (*along(rank - 1), Along(rank - 1, scale))


def _map_tiles(
    emission: Emission, node: Node, opcode: type[Opcode], extents: Shape, axes: Sequence[Axes]
) -> None:
    """One op for each tile. `axes` are those of the inputs, then of the result."""
    op = node.op
    memrefs = [*map(emission.window, node.inputs), emission.new_buffer(op.result).memref]
    *operands, result = parts = list(map(Part, memrefs, axes))
    nest = LoopNest(emission, extents, parts)
    with nest.tiles():
        inputs = [*map(nest.load, operands), *op.inputs[len(operands) :]]
        made = emission.builder.op(
            opcode, inputs, nest.shaped(result), attributes=op.option_attributes()
        )
        nest.store(made.result, result)


TILERS: Tilers = {PadOp: _pad, MaskOp: _with_bit_mask, GatherMaskOp: _gather_mask}
