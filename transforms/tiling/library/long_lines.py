"""Element gathers and scatters along an axis that does not fit in ub, one segment at a time.

A segment is loaded with one more element on each side, and indices outside it are clipped to those
two, which are never kept. At the ends of the axis there is no such element, so an index that is out
of range is still caught.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.binary_scalar import MaximumScalarOp, MinimumScalarOp, SubScalarOp
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.compare_select import CmpScalarOp, WhereTtOp
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.ops.generate import VecDupOp
from ....tile_dialect.ops.index import GatherElementOp, axis_of
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.types.indices import Index, Window
from ....tile_dialect.types.shaped import Shaped, ceil_div, spliced
from ..bufferize.buffers import Emission
from ..graph.nodes import Node
from ..indexing.grid import Iteration, Piece, balanced, pieces
from .loop_nest import LoopNest, Part, along

_SEGMENTS_IN_UB = 6
_LEAST_INDICES_PER_SEGMENT = 16
"""With fewer, a copy for each index is cheaper."""


class _Segment(NamedTuple):
    iteration: Iteration
    tile: SSAValue
    window: Window
    """Of the tile, with its two neighbours."""


class LongLines:
    def __init__(self, emission: Emission, node: Node) -> None:
        self._emission, self._builder, self._node = emission, emission.builder, node
        x, self._indices = node.sig.inputs[:2]
        self._axis = axis_of(node.sig)
        self._extent = x.shape[self._axis]
        step = x.dtype.size * (1 if self._axis == x.rank - 1 else x.dtype.c0)
        most = emission.chip.memories[Space.UB].free // _SEGMENTS_IN_UB // step
        self._length = balanced(max(self._extent, 1), most)

    @property
    def pays(self) -> bool:
        segments = ceil_div(self._extent, self._length)
        return 0 < segments * _LEAST_INDICES_PER_SEGMENT <= self._indices.shape[self._axis]

    def gather(self, x: SSAValue, picks: Part, result: Part) -> None:
        builder, lines = self._builder, self._lines(x)
        # The repeated parts stand for the tiles in between.
        parts = [lines, picks, picks, picks, result, result]
        nest = LoopNest(self._emission, self._indices.shape, parts)
        with nest.tiles():
            indices, tile = self._narrow(nest.load(picks)), nest.shaped(result)
            zero = {"scalar": 0}
            empty = builder.op(VecDupOp, [], tile, attributes=zero, valid=nest.valid(result))
            with self._segments(nest, lines, empty.results) as segment:
                inputs = [segment.tile, self._clipped(indices, segment)]
                taken = builder.op(GatherElementOp, inputs, tile, attributes={"axis": self._axis})
                # Only floats can be compared, and the cast keeps the sign.
                ahead = self._with_scalar(SubScalarOp, indices, segment.iteration.piece.offset)
                sign = builder.op(CastOp, [ahead], tile._replace(dtype=DType.F32)).results
                flags, test = tile._replace(dtype=DType.BOOL), {**zero, "predicate": "ge"}
                reached = builder.op(CmpScalarOp, sign, flags, attributes=test).result
                arms = [reached, taken.result, *segment.iteration.carried]
                segment.iteration.carried = builder.op(WhereTtOp, arms, tile).results
            nest.store(segment.iteration.carried[0], result)

    def scatter(self, target: SSAValue, parts: Sequence[Part]) -> None:
        """`parts` are the indices, and the source if there is one."""
        builder, op, axis, lines = self._builder, self._node.op, self._axis, self._lines(target)
        nest = LoopNest(
            self._emission, self._indices.shape, [lines, parts[0], *parts], serial=[axis]
        )
        with nest.tiles(but=axis), self._segments(nest, lines) as segment:
            with nest.along(axis, [segment.tile]) as iteration:
                indices, *sources = map(nest.load, parts)
                clipped = self._clipped(self._narrow(indices), segment)
                inputs = [*iteration.carried, clipped, *sources, *op.inputs[len(parts) + 1 :]]
                iteration.carried = builder.op(
                    type(op), inputs, nest.shaped(lines), attributes=op.option_attributes()
                ).results
            (start, size, _), (origin, sizes) = segment.iteration.piece, segment.window
            skipped = spliced((0,) * len(origin), axis, builder.min(start, 1))
            offsets = [skipped, spliced(origin, axis, start)]
            valid = spliced(sizes, axis, size)
            builder.op(CopyOutOp, [*iteration.carried, target], offsets=offsets, valid=valid)

    def _lines(self, x: SSAValue) -> Part:
        return Part(x, spliced(along(self._indices.rank), self._axis, self._length + 2))

    @contextmanager
    def _segments(
        self, nest: LoopNest, lines: Part, carried: Sequence[SSAValue] = ()
    ) -> Generator[_Segment]:
        builder, axis = self._builder, self._axis
        with pieces(
            builder, Piece.whole(self._extent), self._length, carried, "start"
        ) as iteration:
            first = builder.max(builder.sub(iteration.piece.offset, 1), 0)
            end = builder.min(builder.add(iteration.piece.offset, self._length + 1), self._extent)
            origin, sizes = nest.window(lines)
            window = Window(
                spliced(origin, axis, first), spliced(sizes, axis, builder.sub(end, first))
            )
            tile = builder.op(
                CopyInOp,
                [lines.memref],
                nest.shaped(lines),
                offsets=[window.offsets],
                valid=window.sizes,
                name="segment",
            )
            yield _Segment(iteration, tile.result, window)

    def _narrow(self, indices: SSAValue) -> SSAValue:
        narrow = Shaped.of(indices)._replace(dtype=DType.I32)
        if narrow == Shaped.of(indices):
            return indices
        return self._builder.op(CastOp, [indices], narrow, attributes={"saturate": True}).result

    def _clipped(self, indices: SSAValue, segment: _Segment) -> SSAValue:
        """Positions in the segment's tile."""
        builder, (start, size, _) = self._builder, segment.iteration.piece
        first = segment.window.offsets[self._axis]
        indices = self._with_scalar(MaximumScalarOp, indices, builder.sub(start, 1))
        indices = self._with_scalar(MinimumScalarOp, indices, builder.add(start, size))
        return self._with_scalar(SubScalarOp, indices, first)

    def _with_scalar(self, opcode: type[Opcode], x: SSAValue, scalar: Index) -> SSAValue:
        return self._builder.op(opcode, [x, self._builder.value(scalar)], Shaped.of(x)).result
