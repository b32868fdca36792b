"""Transposes, concatenations and changes of format, of whole tensors.

A change of format is a transpose between reshapes. Where it pads, a padded copy is made first.
"""

from __future__ import annotations

from math import prod

from xdsl.ir import SSAValue

from ....tile_dialect.hardware.units import FRACTAL_ROWS
from ....tile_dialect.ops.layout import (
    ConcatOp,
    PermutingLoadOp,
    RearrangingStoreOp,
    TransposeMoveoutOp,
    TransposeVnchwconvOp,
    inverse,
    permuted,
)
from ....tile_dialect.ops.layout_formats import Conversion, Direction, FormatOp
from ....tile_dialect.types.indices import Index, IndexMath
from ....tile_dialect.types.shaped import Shape, Shaped, round_up
from ...analysis.buffers import GmBuffer
from ..bufferize.buffers import Emission, Tilers
from ..graph.nodes import Node
from .copies import Box, copy, fill_with_zeros, new_box, reshaped_box, transpose


def _target(emission: Emission, node: Node) -> GmBuffer:
    """The result's new buffer, or the window of the memref that the op stores into."""
    op = node.op
    if node.sig.results:
        return emission.buffers.get(op.result) or emission.new_buffer(op.result)
    assert isinstance(op, RearrangingStoreOp)
    return GmBuffer(node.inputs[1], op.place(node.sig, op.parts.offsets, emission.builder))


def _operand(emission: Emission, node: Node, number: int = 0) -> Box:
    return Box(emission.buffer(node.inputs[number]), emission.sizes.of(node.inputs[number]))


def _tile_load(emission: Emission, node: Node) -> None:
    assert isinstance(node.op, PermutingLoadOp)
    order = node.op.order(node.sig)
    sizes = permuted(emission.sizes.of(node.op.result), inverse(order))
    window = _operand(emission, node).part(emission, node.offsets[0], sizes)
    transpose(emission, window, order, _target(emission, node))


def _tile_swap(emission: Emission, node: Node) -> None:
    assert isinstance(node.op, TransposeVnchwconvOp | TransposeMoveoutOp)
    transpose(emission, _operand(emission, node), node.op.order(node.sig), _target(emission, node))


def _tile_concat(emission: Emission, node: Node) -> None:
    result, axis = _target(emission, node), ConcatOp.axis(node.sig)
    start: Index = 0
    for number, x in enumerate(node.sig.inputs):
        origin = tuple(start if n == axis else 0 for n in range(x.rank))
        part = _operand(emission, node, number)
        if part.buffer != (place := result._replace(origin=origin)):
            copy(emission, part, place)
        start = emission.builder.add(start, part.sizes[axis])


def _tile_format(emission: Emission, node: Node) -> None:
    assert isinstance(node.op, FormatOp)
    conversion, target = node.op.conversion(node.sig), _target(emission, node)
    x = conversion.source
    if conversion.direction is Direction.KEEP or 0 in x.shape:
        copy(emission, _operand(emission, node), target)
        return
    source = emission.contiguous(node.inputs[0], node.op)
    if node.sig.results:
        _convert(emission, conversion, source, target.memref)
        return
    # A window of a memref cannot be reshaped.
    shape = tuple(n for n in conversion.sizes(x.shape, IndexMath()) if isinstance(n, int))
    converted = new_box(emission, shape, x.dtype, "converted")
    _convert(emission, conversion, source, converted.buffer.memref)
    copy(emission, converted, target)


def _convert(
    emission: Emission, conversion: Conversion, source: SSAValue, target: SSAValue
) -> None:
    shape, groups, c0 = conversion.source.shape, conversion.groups, conversion.c0
    if conversion.direction is Direction.JOIN:
        _transpose(emission, source, (prod(shape[:-3]), prod(shape[-3:-1]), c0), (0, 2, 1), target)
        return
    area = prod(shape[-2:])
    if conversion.direction is Direction.SPLIT:
        maps, channels = prod(shape[:-3]) * groups, shape[-3] // groups
        padded = _padded(emission, source, (maps, channels, area), (1, c0, 1))
        count = maps * round_up(channels, c0) // c0
        _transpose(emission, padded, (count, c0, area), (0, 2, 1), target)
        return
    filters, channels, depth = shape[0] // groups, shape[1], prod(shape[2:-2])
    if depth > 1:  # each depth slice is then converted like a group
        sliced = new_box(emission, shape, conversion.source.dtype, "sliced").buffer.memref
        _transpose(
            emission, source, (groups, filters * channels, depth, area), (0, 2, 1, 3), sliced
        )
        source, groups = sliced, groups * depth
    padded = _padded(emission, source, (groups, filters, channels, area), (1, FRACTAL_ROWS, c0, 1))
    blocked = (groups, round_up(filters, FRACTAL_ROWS), round_up(channels, c0) // c0, c0, area)
    _transpose(emission, padded, blocked, (0, 2, 4, 1, 3), target)


def _transpose(
    emission: Emission, source: SSAValue, shape: Shape, order: Shape, target: SSAValue
) -> None:
    """`target = source.reshape(shape).transpose(order).reshape(target.shape)`"""
    result = reshaped_box(emission, target, tuple(shape[axis] for axis in order))
    transpose(emission, reshaped_box(emission, source, shape), order, result.buffer)


def _padded(emission: Emission, source: SSAValue, shape: Shape, units: Shape) -> SSAValue:
    """`source.reshape(shape)`, with zeros up to a multiple of the unit on each axis."""
    full = tuple(map(round_up, shape, units))
    if full == shape:
        return source
    padded = new_box(emission, full, Shaped.of(source).dtype, "padded")
    copy(emission, reshaped_box(emission, source, shape), padded.buffer)
    for axis, size in enumerate(shape):
        start = tuple(size if n == axis else 0 for n in range(len(shape)))
        rest = (*shape[:axis], full[axis] - size, *full[axis + 1 :])
        fill_with_zeros(emission, padded.part(emission, start, rest))
    return padded.buffer.memref


ANY_SIZE = (PermutingLoadOp, TransposeVnchwconvOp, TransposeMoveoutOp, ConcatOp)
TILERS: Tilers = {
    PermutingLoadOp: _tile_load,
    TransposeVnchwconvOp: _tile_swap,
    TransposeMoveoutOp: _tile_swap,
    ConcatOp: _tile_concat,
    FormatOp: _tile_format,
}
