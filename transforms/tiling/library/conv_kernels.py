"""Kernels for the conv family: a convolution as im2col loads and matmuls, and pooling.

A tile of a convolution is some whole rows of one image, or a part of one row, by some filters. K
runs over the depth of the filter and over blocks of channels. The weights are in Fractal_Z already.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from xdsl.ir import SSAValue

from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.ops.conv import ConvOp
from ....tile_dialect.ops.conv_copies import (
    L0cCopyOutConvOp,
    L1CopyInConvOp,
    Load2dConvOp,
    Load3dConvOp,
)
from ....tile_dialect.ops.conv_extras import MaxPoolOp
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.ops.matmul import accumulator_type
from ....tile_dialect.ops.options import OptionValue
from ....tile_dialect.ops.transfer import RELU
from ....tile_dialect.types.indices import Index
from ....tile_dialect.types.shaped import Shaped, ceil_div
from ...analysis.buffers import GmBuffer
from ..bufferize.buffers import Emission, Tilers
from ..emit.cube_instructions import Accumulator, load_row
from ..graph.nodes import Node
from ..indexing.grid import Piece, offsets_of, pieces, valid_in
from .conv_sizes import ConvPlan, plan_convolution, plan_pooling
from .copies import copy, fill_with_zeros, new_box, reshaped_box


class ConvKernelEmitter:
    def __init__(self, emission: Emission, node: Node, op: ConvOp, plan: ConvPlan) -> None:
        self._emission, self._builder, self._plan = emission, emission.builder, plan
        self._conv = conv = op.convolution(node.sig)
        self._dtype = node.sig.inputs[0].dtype
        self._fixpipe = {RELU.name: True} if node.sig.options[RELU.name] else {}
        x, w, *bias = node.inputs
        self._x = self._as_images(emission.contiguous(x, op))
        self._w = emission.buffer(w)
        self._bias = self._by_group(emission.contiguous(bias[0], op)) if bias else None
        self._y = self._as_images(emission.new_buffer(op.result).memref)
        _, fractals, rows, columns = plan.grid.tile
        self._total = Shaped(
            (rows * columns, fractals * FRACTAL_ROWS), accumulator_type(self._dtype), Space.L0C
        )
        self._accumulator = Accumulator(self._builder, op, self._total)
        self._blocks = ceil_div(conv.channels, self._dtype.c0)
        self._area = conv.slides[-2].filter * conv.slides[-1].filter

    def _as_images(self, memref: SSAValue) -> SSAValue:
        """A feature map with batch, depth and groups as one axis."""
        shape, groups = Shaped.of(memref).shape, self._conv.groups
        axis = len(shape) - 4 if self._conv.packed_maps else 1
        images = (prod(shape[:axis]) * groups, shape[axis] // groups, *shape[axis + 1 :])
        return self._emission.reshaped(memref, images)

    def _by_group(self, bias: SSAValue) -> GmBuffer:
        """The bias as one row for each group, with zeros for the filters that are padding."""
        emission, conv, shaped = self._emission, self._conv, Shaped.of(bias)
        rows = reshaped_box(emission, bias, (conv.groups, shaped.shape[-1] // conv.groups))
        if rows.shape[1] == conv.filters:
            return rows.buffer
        wider = new_box(emission, (conv.groups, conv.filters), shaped.dtype, "bias")
        rest = (conv.groups, conv.filters - rows.shape[1])
        fill_with_zeros(emission, wider.part(emission, (0, rows.shape[1]), rest))
        copy(emission, rows, wider.buffer)
        return wider.buffer

    def emit(self) -> None:
        builder, conv = self._builder, self._conv
        with self._emission.tiles(self._plan.grid) as at:
            image, fractals, rows, columns = at
            first = builder.mul(fractals.offset, FRACTAL_ROWS)
            filters = builder.mul(fractals.size, FRACTAL_ROWS)
            if conv.filters % FRACTAL_ROWS:
                filters = builder.min(filters, builder.sub(conv.filters, first))
            valid = (builder.mul(rows.size, columns.size), filters)
            bias: list[SSAValue] = []
            if self._bias is not None:
                place = (self._divided(image.offset, conv.groups)[1], first)
                width = self._total.shape[1]
                bias.append(load_row(builder, self._bias, place, filters, width, Space.BIAS))
            total = self._sum(at, bias, *valid)
            place = (image.offset, first, rows.offset, columns.offset)
            if conv.packed_maps:
                per_fractal = FRACTAL_ROWS // Shaped.of(self._y).shape[-1]
                place = (place[0], builder.mul(fractals.offset, per_fractal), *place[2:], 0)
            builder.op(
                L0cCopyOutConvOp,
                [total, self._y],
                attributes={"cut_w": self._plan.across.count, **self._fixpipe},
                offsets=[(), place],
                valid=valid_in(self._total, valid),
            )

    def _divided(self, index: Index, by: int) -> tuple[Index, Index]:
        quotient = self._builder.div(index, by)
        return quotient, self._builder.sub(index, self._builder.mul(quotient, by))

    def _sum(self, at: Sequence[Piece], bias: Sequence[SSAValue], m: Index, n: Index) -> SSAValue:
        builder, plan, conv = self._builder, self._plan, self._conv
        slices = conv.taps // self._area
        start: Sequence[SSAValue] = ()
        if slices > 1 or self._blocks > plan.blocks:
            start = [self._accumulator.unwritten(m, n)]
        with pieces(builder, Piece.whole(slices), 1, start, "slice") as outer:
            image, group, present = self._source(at[0].offset, outer.piece.offset)
            with pieces(
                builder, Piece.whole(self._blocks), plan.blocks, outer.carried, "c1"
            ) as iteration:
                done = builder.add(
                    builder.mul(outer.piece.offset, self._blocks), iteration.piece.offset
                )
                x, m_start = self._load_map(image, iteration.piece.offset, at)
                row = builder.mul(
                    builder.add(builder.mul(group, slices * self._blocks), done), self._area
                )
                total = iteration.carried
                for step in range(0, depth := plan.blocks * self._area, plan.step):
                    size = min(plan.step, depth - step)
                    a = self._im2col(x, m_start, step, size, m, present)
                    b = self._load_weights(builder.add(row, step), size, at[1], n)
                    total = [self._accumulator.step([a, b], bias, total, None if step else done)]
                iteration.carried = total
            outer.carried = iteration.carried
        return outer.carried[0]

    def _source(self, image: Index, tap: Index) -> tuple[Index, Index, Index]:
        """The image of x that a depth slice of the filter meets, its group, and 0 for padding."""
        builder, conv = self._builder, self._conv
        rest, group = self._divided(image, conv.groups)
        if len(conv.slides) == 2:
            return image, group, 1
        slide, size = conv.slides[0], conv.sizes[0]
        batch, step = self._divided(rest, conv.steps[0])
        depth = builder.add(builder.mul(step, slide.stride), builder.mul(tap, slide.dilation))
        present: Index = 1
        if slide.before or slide.after:
            depth = builder.sub(depth, slide.before)
            inside = builder.min(builder.add(depth, 1), builder.sub(size, depth))
            present = builder.max(builder.min(inside, 1), 0)
            depth = builder.max(builder.min(depth, size - 1), 0)
        place = builder.add(builder.mul(batch, size), depth)
        return builder.add(builder.mul(place, conv.groups), group), group, present

    def _load_map(self, image: Index, block: Index, at: Sequence[Piece]) -> tuple[SSAValue, Index]:
        """A tile of x, and the row of its im2col matrix at which the wanted results start."""
        builder, plan, c0 = self._builder, self._plan, self._dtype.c0
        down, across = plan.down.reach(at[2], builder), plan.across.reach(at[3], builder)
        tile = Shaped(
            (1, plan.blocks, plan.down.length, plan.across.length, c0), self._dtype, Space.L1
        )
        if self._conv.packed_maps:
            place = (image, block, down.start, across.start, 0)
        else:
            place = (image, builder.mul(block, c0), down.start, across.start)
        valid = valid_in(tile, (1, plan.blocks, down.size, across.size, c0))
        name = self._x.name_hint
        load = builder.op(L1CopyInConvOp, [self._x], tile, offsets=[place], valid=valid, name=name)
        above: Index = 0
        if down.skipped != 0:
            above = builder.mul(
                down.skipped, plan.across.slide.steps_at_run_time(across.size, builder)
            )
        return load.result, builder.add(above, across.skipped)

    def _im2col(
        self, x: SSAValue, m_start: Index, first: int, size: int, m: Index, present: Index
    ) -> SSAValue:
        """A depth slice that is padding has no valid columns, and so adds nothing."""
        builder, c0 = self._builder, self._dtype.c0
        down, across = self._conv.slides[-2:]
        attributes: dict[str, OptionValue] = {
            "filters": (down.filter, across.filter),
            "strides": (down.stride, across.stride),
            "dilations": (down.dilation, across.dilation),
            "pads": (down.before, down.after, across.before, across.after),
            "k_start": first * c0,
        }
        return builder.op(
            Load3dConvOp,
            [x] if m_start == 0 else [x, builder.value(m_start)],
            Shaped((self._total.shape[0], size * c0), self._dtype, Space.L0A),
            attributes=attributes,
            valid=(m, builder.mul(present, size * c0)),
            name="columns",
        ).result

    def _load_weights(self, row: Index, size: int, fractals: Piece, n: Index) -> SSAValue:
        builder, c0, name = self._builder, self._dtype.c0, self._w.memref.name_hint
        tile = Shaped((size, self._plan.grid.tile[1], FRACTAL_ROWS, c0), self._dtype, Space.L1)
        load = builder.op(
            L1CopyInConvOp,
            [self._w.memref],
            tile,
            attributes={"mode": "nz2nz"},
            offsets=[self._w.at((row, fractals.offset, 0, 0), builder)],
            valid=valid_in(tile, (size, fractals.size, FRACTAL_ROWS, c0)),
            name=name,
        )
        matrix = Shaped((size * c0, self._total.shape[1]), self._dtype, Space.L0B)
        return builder.op(
            Load2dConvOp, load.results, matrix, valid=(size * c0, n), name=name
        ).result


def _tile_convolution(emission: Emission, node: Node) -> None:
    op, chip = node.op, emission.chip
    assert isinstance(op, ConvOp)
    conv = op.convolution(node.sig)
    plan = plan_convolution(conv, node.sig.inputs[0].dtype, chip, emission.cube_tile)
    if plan is None:
        raise CompileError.at(op, f"{op.name}: what one filter spans does not fit in l1 of {chip}")
    ConvKernelEmitter(emission, node, op, plan).emit()


def _tile_pooling(emission: Emission, node: Node) -> None:
    op, x, builder, chip = node.op, node.sig.inputs[0], emission.builder, emission.chip
    source, target = emission.buffer(node.inputs[0]), emission.new_buffer(op.result)
    if 0 in x.shape:
        return
    plan = plan_pooling(x, MaxPoolOp.slides(node.sig), chip, emission.vec_tile)
    if plan is None:
        raise CompileError.at(op, f"{op.name}: one window does not fit in ub of {chip}")
    with emission.tiles(plan.grid) as at:
        down, across = (axis.reach(piece, builder) for axis, piece in zip(plan.axes, at[2:]))
        sizes = (*(piece.size for piece in at), x.shape[4])
        load = builder.op(
            CopyInOp,
            [source.memref],
            plan.source,
            offsets=[source.at((*offsets_of(at[:2]), down.start, across.start, 0), builder)],
            valid=valid_in(plan.source, (*sizes[:2], down.size, across.size, sizes[4])),
            name=node.inputs[0].name_hint,
        )
        attributes, name = op.option_attributes(), op.result.name_hint
        pooled = builder.op(MaxPoolOp, load.results, plan.result, attributes=attributes, name=name)
        builder.op(
            CopyOutOp,
            [pooled.result, target.memref],
            offsets=[(0, 0, down.skipped, across.skipped, 0), (*offsets_of(at), 0)],
            valid=sizes,
        )


TILERS: Tilers = {ConvOp: _tile_convolution, MaxPoolOp: _tile_pooling}
