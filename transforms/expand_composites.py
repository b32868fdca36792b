"""`expand-composites`: rewrites the ops that index global memory into loops of plain copies.

    %r = tile.gather %table, %rows : (memref<64x32xf32>, memref<8xi32>) -> !ub

becomes

    %empty = tile.ub_alloc : () -> !ub
    %r = scf.for %j = %c0 to %c8 step %c1 iter_args(%t = %empty) -> (!ub) {
      %index = tile.get_data %rows[%j] : (memref<8xi32>) -> index
      %more = tile.copy_in %table[%index, 0], %t[%j, 0] valid [1, 32] : (!gm, !ub) -> !ub
      scf.yield %more : !ub
    }

A copy that reshapes global memory is split in two, as `reshape_copies` shows.

It needs spaces. It guarantees that no such op is left, and that what stands for one has its
location and its subgraph id. The later passes then see each access, and need know no index op.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint

from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.hardware.units import Space
from ..tile_dialect.ops.control import NopOp
from ..tile_dialect.ops.copy import CopyInOp
from ..tile_dialect.ops.copy_reshape import ReshapeCopyOp
from ..tile_dialect.ops.generate import VecDupOp
from ..tile_dialect.ops.index import GatherFromUbOp, axis_of
from ..tile_dialect.ops.index_global import (
    GatherOp,
    GlobalIndexOp,
    IndexAddOp,
    IndexOutcastOp,
    IndexPutOp,
)
from ..tile_dialect.ops.opcode import Placement
from ..tile_dialect.ops.view import ReshapeOp
from ..tile_dialect.program import functions
from ..tile_dialect.tile_builder import TileBuilder
from ..tile_dialect.types.indices import Index, Indices
from ..tile_dialect.types.shaped import Shaped, is_memref, spliced
from ..tile_dialect.xdsl_compat.walking import ops_of_kind
from .copies.indexed import Box, IndexedCopies
from .copies.reshaping import split_reshape_copy
from .partitioning.editing import checked, replace, require_spaces
from .partitioning.valid_shapes import ValidShapes


@dataclass(frozen=True)
class ExpandComposites(ModulePass):
    """Rewrites the ops that are no single instruction into loops of those that are."""

    name = "expand-composites"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op).values():
            for copy in ops_of_kind(function, ReshapeCopyOp):
                split_reshape_copy(copy)
            composites = ops_of_kind(function, GlobalIndexOp)
            if composites:
                require_spaces(function)
                shapes = ValidShapes(function)
                # The valid shapes hold only until the first op is replaced.
                for expansion in [_Expansion(composite, shapes) for composite in composites]:
                    expansion.run()


class _Expansion:
    def __init__(self, op: GlobalIndexOp, shapes: ValidShapes) -> None:
        self._op, self._sig = op, op.signature
        self._builder = builder = TileBuilder.before(op)
        self._copies = IndexedCopies(builder)
        valid = tuple(
            builder.extents(x) if is_memref(x) else shapes.emit(x, InsertPoint.before(op), op)
            for x in op.inputs
        )
        self._footprint = op.footprint(self._sig, Placement(valid, (), op.parts.valid), builder)

    def run(self) -> None:
        op = self._op
        written, after = op.destination(len(op.inputs)), op.parts.after
        sources = (value for n, value in enumerate(op.inputs) if n != written)
        boxes = list(map(Box.of, sources, self._footprint.reads))
        results: list[SSAValue] = []
        match op:
            case GatherOp():
                results.append(self._gather(*boxes))
            case IndexPutOp():
                (x, _, *vectors), adds = op.inputs, self._sig.options["accumulate"]
                axes, origin = op.axes(self._sig), op.origin(self._sig)
                self._copies.put(self._in_ub(boxes[0]), vectors, x, axes, origin, adds)
            case IndexAddOp():
                x, _, indices = op.inputs
                self._copies.add(self._sig, self._in_ub(boxes[0]), indices, x, boxes[0].offsets)
            case IndexOutcastOp():
                self._update_cache(self._in_ub(boxes[0]), boxes[1], op.inputs[2])
            case _:
                results.append(self._gather_pages(*boxes))
        if (token := op.result_types[len(results) :]) or after:
            done = NopOp.get(results, token, after=after)
            results += self._builder.insert_in_subgraph(done).results
        replace(op, results)

    def _in_ub(self, box: Box) -> Box:
        if not is_memref(box.value):
            return box
        tile = Shaped.of(box.value)._replace(space=Space.UB)
        load = self._builder.op(CopyInOp, [box.value], tile, offsets=[box.offsets])
        return box._replace(value=checked(load, self._op).result)

    def _gather(self, x: Box, indices: Box) -> SSAValue:
        builder, axis, result = self._builder, axis_of(self._sig), self._sig.results[0]
        valid = self._footprint.valid
        if not is_memref(x.value):
            inputs = [x.value, self._in_ub(indices).value]
            made = builder.op(
                GatherFromUbOp, inputs, result, attributes={"axis": axis}, valid=valid
            )
            return checked(made, self._op).result
        # A load keeps the rank of its source, so several axes of indices are laid out as one.
        end = axis + len(indices.sizes)
        counts = result.shape[axis:end]
        flat = result._replace(shape=(*result.shape[:axis], prod(counts), *result.shape[end:]))

        def locate(at: Indices) -> tuple[Box, Indices]:
            place = spliced(x.offsets, axis, self._ravel(at, counts))
            return x.slice(axis, self._copies.index(indices.value, *at)), place

        if flat == result:
            return self._copies.load(self._copies.unwritten(result, valid), indices.sizes, locate)
        if valid == result.shape:
            empty = self._copies.unwritten(flat, flat.shape)
        else:  # the reshape reads what is not valid as well
            empty = builder.op(VecDupOp, [], flat, attributes={"scalar": 0}).result
        tile = self._copies.load(empty, indices.sizes, locate)
        return builder.op(ReshapeOp, [tile], result, valid=valid).result

    def _gather_pages(self, x: Box, indices: Box, table: Box) -> SSAValue:
        if not is_memref(x.value):
            raise CompileError.at(self._op, f"{self._op.name}: x must be in gm, but is a tile")

        def row(j: Index) -> Index:
            index = self._copies.index(indices.value, 0, j)
            return self._copies.paged_row(self._sig, table.value, index)

        rows = x._replace(sizes=self._footprint.valid)
        return self._copies.gather(self._sig.results[0], rows, 0, row)

    def _update_cache(self, source: Box, indices: Box, cache: SSAValue) -> None:
        builder, axes = self._builder, IndexOutcastOp.token_axes(self._sig)

        def body(at: Indices) -> None:
            index = self._copies.index(indices.value, *at)
            if len(axes) == 2:
                row = source.slice(axes[0], at[0]).slice(axes[1], at[1])
            else:
                number = self._ravel(at, self._sig.inputs[1].shape)
                row = source.slice(0, number)
                if source.sizes[0] != self._sig.inputs[0].shape[0]:
                    present = builder.max(builder.min(builder.sub(source.sizes[0], number), 1), 0)
                    row = row._replace(sizes=(present, source.sizes[1]))
            if len(row.sizes) > Shaped.of(cache).rank:  # no store takes more axes than its memref
                row = self._copies.squeezed(row, *axes)
            self._copies.cache_row(self._sig, row, index, cache, at[0], 0)

        self._copies.for_each(indices.sizes, body)

    def _ravel(self, at: Indices, shape: Sequence[int]) -> Index:
        flat: Index = 0
        for position, extent in zip(at, shape):
            flat = self._builder.add(self._builder.mul(flat, extent), position)
        return flat
