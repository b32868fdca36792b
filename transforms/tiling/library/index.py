"""Gathers and scatters of whole tensors.

Where the indexed axis fits in ub, a tile holds whole lines of it and one instruction does the work.
Otherwise many single elements go by `long_lines`, and in the other cases each index has a copy of
its own, to or from global memory. Tasks that store split only the axes that no index touches, so
that duplicates stay in order. Sums in 32 bits are atomic, and may be split along any.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod

from xdsl.ir import SSAValue

from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.dtypes import BLOCK_BYTES, DType
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.copy import CopyInOp
from ....tile_dialect.ops.generate import VecDupOp
from ....tile_dialect.ops.index import (
    REDUCE,
    GatherElementOp,
    GatherFromUbOp,
    IndexAddUbOp,
    ScatterOp,
    ScatterUpdateOp,
    axis_of,
)
from ....tile_dialect.ops.index_global import (
    CacheMode,
    GatherOp,
    IndexAddOp,
    IndexedStoreOp,
    IndexOutcastOp,
    IndexPutOp,
    PagedGatherOp,
)
from ....tile_dialect.ops.options import SCALAR
from ....tile_dialect.ops.transfer import has_strided_layout
from ....tile_dialect.ops.view import ViewOp
from ....tile_dialect.program import own_subgraph, storage_of
from ....tile_dialect.types.indices import Index, Indices, Window
from ....tile_dialect.types.shaped import Shape, Shaped, is_memref, is_tensor, spliced
from ...analysis.buffers import GmBuffer
from ...copies.indexed import Box, IndexedCopies
from ..bufferize.buffers import Emission, Tilers
from ..graph.nodes import Node
from .long_lines import LongLines
from .loop_nest import Along, LoopNest, Part, along, fits

_LONG_ROW_BYTES = 256
"""A slice of this size is worth a copy of its own."""
_SPARSE = 32
"""So is any, if the indexed axis has this many slices for each index."""
_ELEMENT_BYTES = 2**16
"""A tensor with this many bytes for each element that changes is not worth a pass over it."""
_LEAST_FOR_RUNS = 4
"""With this many indices it pays to look for consecutive ones, as those of a prompt are."""
_LEAST_TASK_COPIES = 32


class _Kernels:
    """One method for each kind of op."""

    def __init__(self, emission: Emission, node: Node) -> None:
        self._emission, self._builder = emission, emission.builder
        self._copies = IndexedCopies(emission.builder)
        self._node, self._op, self._sig, self._inputs = node, node.op, node.sig, node.inputs
        if not all(operand.is_static for operand in node.sig.inputs[1:2]):
            raise CompileError.at(node.op, f"{node.op.name}: the indices need a static shape")

    def gather(self) -> None:
        x, axis = self._sig.inputs[0], axis_of(self._sig)
        sizes, taken = map(self._emission.sizes.of, self._inputs)
        for size, due in zip(
            self._emission.sizes.of(self._op.result), spliced(sizes, axis, *taken)
        ):
            self._emission.sizes.require(
                "eq", size, due, f"{self._op.name}: a size is not the result's"
            )
        count = reduce(self._builder.mul, taken, 1)
        shape = spliced(sizes, axis, count)
        table = self._emission.window(self._inputs[0])
        picks = Part(self._input(1, (count,)), (Along(axis),))
        result = Part(self._emission.reshaped(self._new_result(), shape), along(x.rank))
        lines = self._lines(table, axis)
        if (
            isinstance(sizes[axis], int)
            and prod(x.shape[axis + 1 :]) * x.dtype.size < _LONG_ROW_BYTES
            and not (isinstance(count, int) and count * _SPARSE <= x.shape[axis])
            and x.rank <= GatherFromUbOp.max_rank
            and self._fit(lines, picks, result)
        ):
            self._gather_lines(GatherFromUbOp, shape, lines, picks, result)
            return
        nest = self._row_nest(shape, [picks, result])
        with nest.tiles():
            rows, tile = Box.of(table, nest.window(result)), nest.load(picks)
            slices = self._copies.gather(
                nest.shaped(result), rows, axis, lambda j: self._copies.index(tile, j)
            )
            nest.store(slices, result)

    def gather_pages(self) -> None:
        x, indices, table = map(self._emission.window, self._inputs)
        picks, result = Part(indices, (1, Along(0))), Part(self._new_result(), along(2))
        nest = self._row_nest(self._sig.results[0].shape, [picks, result])
        with nest.tiles():
            tile, ((_, column), sizes) = nest.load(picks), nest.window(result)
            rows = Box(x, (0, self._builder.add(column, self._sig.options["column_offset"])), sizes)

            def row(j: Index) -> Index:
                return self._copies.paged_row(self._sig, table, self._copies.index(tile, 0, j))

            nest.store(self._copies.gather(nest.shaped(result), rows, 0, row), result)

    def gather_element(self) -> None:
        shape, axis = self._sig.results[0].shape, axis_of(self._sig)
        x, indices = map(self._emission.window, self._inputs)
        lines, picks = self._lines(x, axis), Part(indices, along(len(shape)))
        result = Part(self._new_result(), picks.axes)
        if self._fit(lines, picks, result):
            self._gather_lines(GatherElementOp, shape, lines, picks, result)
            return
        if (long := LongLines(self._emission, self._node)).pays:
            long.gather(x, picks, result)
            return
        nest = LoopNest(self._emission, shape, [picks, result], least=_LEAST_TASK_COPIES)
        with nest.tiles():
            tile, (origin, sizes) = nest.load(picks), nest.window(result)

            def locate(at: Indices) -> tuple[Box, Indices]:
                return Box.element(x, self._place(origin, tile, at)), at

            empty = self._copies.unwritten(nest.shaped(result), sizes)
            nest.store(self._copies.load(empty, sizes, locate), result)

    def scatter(self) -> None:
        (x, indices, *_), axis = self._sig.inputs, axis_of(self._sig)
        parts = [Part(self._emission.window(v), along(x.rank)) for v in self._inputs[1:]]
        is_sparse = prod(indices.shape) * _ELEMENT_BYTES <= prod(x.shape) * x.dtype.size
        if not is_sparse and self._update_lines(indices.shape, parts):
            return
        target = self._destination(0)
        if (long := LongLines(self._emission, self._node)).pays:
            long.scatter(target, parts)
            return
        nest = LoopNest(
            self._emission, indices.shape, parts, serial=[axis], least=_LEAST_TASK_COPIES
        )
        with nest.tiles():
            (tile, *sources), (origin, sizes) = map(nest.load, parts), nest.window(parts[0])
            fill = {k: v for k, v in self._op.option_attributes().items() if k == SCALAR.name}
            if not sources:
                one, scalars = Shaped((1,) * x.rank, x.dtype, Space.UB), self._op.inputs[2:]
                sources = self._builder.op(VecDupOp, scalars, one, attributes=fill).results

            def body(at: Indices) -> None:
                value = Box.element(sources[0], at if parts[1:] else (0,) * x.rank)
                self._scatter_element(value, target, self._place(origin, tile, at))

            self._copies.for_each(sizes, body)

    def _scatter_element(self, value: Box, target: SSAValue, place: Indices) -> None:
        builder, how = self._builder, self._sig.options[REDUCE.name]
        if how == "multiply":
            # No store multiplies. A scatter into one element does, and for every type.
            one = Shaped.of(value.value)._replace(shape=(1,) * len(place))
            operands = (
                builder.op(CopyInOp, [target], one, offsets=[place]),
                builder.op(VecDupOp, [], one._replace(dtype=DType.I32), attributes={"scalar": 0}),
                builder.op(ViewOp, [value.value], one, offsets=[value.offsets], valid=one.shape),
            )
            inputs = [operand.result for operand in operands]
            product = builder.op(ScatterOp, inputs, one, attributes={REDUCE.name: how})
            value = Box.element(product.result, (0,) * one.rank)
        self._copies.store(value, target, place, adds=how == "add")

    def index_add(self) -> None:
        shape, axis = self._sig.inputs[1].shape, axis_of(self._sig)
        parts = Part(self._input(1), along(len(shape))), Part(self._input(2), (Along(axis),))
        in_ub = isinstance(self._op, IndexAddUbOp) and axis == len(shape) - 1
        if in_ub and self._update_lines(shape, parts):
            return
        # The source is counted twice, for its product with alpha.
        target, nest = (
            self._destination(0),
            self._row_nest(shape, [parts[0], *parts], *self._in_order(axis, True)),
        )
        with nest.tiles():
            source, origin = self._loaded(nest, parts[0])
            self._copies.add(self._sig, source, nest.load(parts[1]), target, origin)

    def index_put(self) -> None:
        values, *vectors = map(self._input, range(1, len(self._inputs)))
        axes, origin = IndexPutOp.axes(self._sig), IndexPutOp.origin(self._sig)
        target = self._destination(0), origin
        self._put(values, vectors, *target, axes, self._sig.options["accumulate"])

    def scatter_update(self) -> None:
        shape = self._sig.results[0].shape
        result = Part(self._new_result(), along(len(shape)))
        nest = LoopNest(self._emission, shape, [result])
        with nest.tiles():
            zeros = self._builder.op(VecDupOp, [], nest.shaped(result), attributes={"scalar": 0})
            nest.store(zeros.result, result)
        self._put(self._input(0), [self._input(1)], result.memref, (0,) * len(shape), (0,), False)

    def _put(
        self,
        values: SSAValue,
        vectors: Sequence[SSAValue],
        target: SSAValue,
        origin: Shape,
        axes: Shape,
        adds: bool,
    ) -> None:
        shape = Shaped.of(values).shape
        rows, picks = Part(values, along(len(shape))), [Part(x, (Along(axes[0]),)) for x in vectors]
        nest = self._row_nest(shape, [rows, *picks], *self._in_order(axes[0], adds))
        with nest.tiles():
            source, start = self._loaded(nest, rows)
            corner = GmBuffer(target, origin).at(start, self._builder)
            tiles = list(map(nest.load, picks))
            if len(tiles) == 1 and not adds and shape[axes[0]] >= _LEAST_FOR_RUNS:
                self._copies.put_runs(source, tiles[0], target, axes[0], corner)
            else:
                self._copies.put(source, tiles, target, axes, corner, adds)

    def _in_order(self, axis: int, adds: bool) -> list[int]:
        """The axis of the indices, unless their order is free: that of a sum in 32 bits is."""
        return [] if adds and self._sig.inputs[0].dtype.size == 4 else [axis]

    def index_outcast(self) -> None:
        (source, indices, whole), mode = self._sig.inputs, IndexOutcastOp.cache_mode(self._sig)
        cache, width = self._destination(2), source.shape[-1]
        dense = storage_of(cache) is cache and not has_strided_layout(cache.type)
        if mode is not CacheMode.BNSD and dense and whole.is_static:
            if mode is CacheMode.NZ:
                self._update_nz_pages(cache)
                return
            cache = self._emission.reshaped(cache, (prod(whole.shape[:-1]), width))
        # Only in pa_bnsd does a batch entry have a cache of its own.
        tokens = indices.shape if mode is CacheMode.BNSD else (prod(indices.shape),)
        axis, unit = len(tokens) - 1, source.dtype.c0 if mode is CacheMode.NZ else 1
        picks = Part(self._input(1, tokens), along(len(tokens)))
        rows = Part(self._input(0, (*tokens, width)), (*picks.axes, Along(axis + 1, unit)))
        nest = self._row_nest((*tokens, width // unit), [rows, picks], axis)
        with nest.tiles():
            (tile, origin), numbers = self._loaded(nest, rows), nest.load(picks)

            def body(at: Indices) -> None:
                row = Box(tile.value, (*at, 0), (*[1] * len(at), tile.sizes[-1]))
                index = self._copies.index(numbers, *at)
                batch = self._builder.add(origin[0], at[0]) if axis else 0
                self._copies.cache_row(self._sig, row, index, cache, batch, origin[-1])

            self._copies.for_each(tile.sizes[:-1], body)

    def _update_nz_pages(self, cache: SSAValue) -> None:
        """With the blocks of a page as an axis, a row is one strided store."""
        (source, indices, whole), size = self._sig.inputs, IndexOutcastOp.block_size(self._sig)
        count, c0, copies = prod(indices.shape), source.dtype.c0, self._copies
        blocks = source.shape[-1] // c0
        pages = self._emission.reshaped(cache, (prod(whole.shape[:-1]) // size, blocks, size, c0))
        rows = Part(self._input(0, (count, blocks, 1, c0)), (*along(2), 1, c0))
        picks, unit = Part(self._input(1, (count,)), along(1)), _LONG_ROW_BYTES // BLOCK_BYTES
        extents, least = (count, blocks), _LEAST_TASK_COPIES
        nest = LoopNest(
            self._emission, extents, [rows, picks], serial=[0], row_unit=unit, least=least
        )
        with nest.tiles():
            (tile, origin), numbers = self._loaded(nest, rows), nest.load(picks)

            def body(at: Indices) -> None:
                index = copies.index(numbers, *at)
                with copies.unless_negative(index):
                    page, line = copies.divide(index, size)
                    copies.store(tile.slice(0, *at), pages, (page, origin[1], line, 0))

            copies.for_each(tile.sizes[:1], body)

    # Whole lines in ub

    def _lines(self, x: SSAValue, axis: int) -> Part:
        shape = Shaped.of(x).shape
        return Part(x, spliced(along(len(shape)), axis, shape[axis]))

    def _fit(self, lines: Part, *others: Part) -> bool:
        return fits(self._emission, [lines, *others], (1,) * len(lines.axes))

    def _gather_lines(
        self, opcode: type[GatherFromUbOp | GatherElementOp], shape: Indices, *parts: Part
    ) -> None:
        (lines, picks, result), axis = parts, axis_of(self._sig)
        nest = LoopNest(self._emission, shape, parts)
        with nest.tiles(but=axis):
            x = nest.load(lines)
            with nest.along(axis):
                inputs, tile = [x, nest.load(picks)], nest.shaped(result)
                made = self._builder.op(opcode, inputs, tile, attributes={"axis": axis})
                nest.store(made.result, result)

    def _update_lines(self, shape: Shape, parts: Sequence[Part]) -> bool:
        """Applies the op to whole lines of x, for a tile of `parts` at a time, if the lines fit."""
        op, axis, x = self._op, axis_of(self._sig), self._sig.inputs[0]
        lines = self._lines(self._input(0), axis)
        if not self._fit(lines, *parts):
            return False
        covers = spliced(shape, axis) == spliced(x.shape, axis)
        result = self._lines(self._new_result() if covers else self._destination(0), axis)
        nest = LoopNest(self._emission, shape, [lines, *parts], serial=[axis])
        with nest.tiles(but=axis):
            with nest.along(axis, [nest.load(lines if covers else result)]) as iteration:
                inputs = [
                    *iteration.carried,
                    *map(nest.load, parts),
                    *op.inputs[len(self._inputs) :],
                ]
                iteration.carried = self._builder.op(
                    type(op), inputs, nest.shaped(lines), attributes=op.option_attributes()
                ).results
            nest.store(iteration.carried[0], result)
        return True

    # One copy for each index

    def _row_nest(self, shape: Indices, parts: Sequence[Part], *serial: int) -> LoopNest:
        unit = _LONG_ROW_BYTES // self._sig.inputs[0].dtype.size
        return LoopNest(self._emission, shape, parts, serial=serial, row_unit=unit, least=unit)

    def _loaded(self, nest: LoopNest, part: Part) -> tuple[Box, Indices]:
        """The valid part of a tile, and where it came from."""
        origin, sizes = nest.window(part)
        return Box.of(nest.load(part), Window.corner(sizes)), origin

    def _place(self, origin: Indices, indices: SSAValue, at: Indices) -> Indices:
        """In x, the element that position `at` of a tile of indices names."""
        place = tuple(map(self._builder.add, origin, at))
        return spliced(place, axis_of(self._sig), self._copies.index(indices, *at))

    # Memory

    def _input(self, number: int, shape: Indices | None = None) -> SSAValue:
        """A memref with the values that an input has before anything is stored."""
        emission, value = self._emission, self._inputs[number]
        written = self._op.destination(len(self._inputs))
        overwritten = written is not None and storage_of(value) is storage_of(self._inputs[written])
        if overwritten and is_memref(value):
            copy = emission.copy(value, self._op).memref
            return copy if shape is None else emission.reshaped(copy, shape)
        if shape is None or shape == emission.sizes.of(value):
            return emission.window(value)
        return emission.reshaped(emission.contiguous(value, self._op), shape)

    def _new_result(self) -> SSAValue:
        return self._emission.new_buffer(self._op.result).memref

    def _destination(self, number: int) -> SSAValue:
        return self._emission.updatable(self._inputs[number], self._op).memref


def _tile(emit: Callable[[_Kernels], None], emission: Emission, node: Node) -> None:
    op, whole = node.op, emission.graph.whole
    if isinstance(op, IndexedStoreOp) and any(is_tensor(x) and x not in whole for x in node.inputs):
        _store_tiles(emission, op)
    else:
        emit(_Kernels(emission, node))


def _store_tiles(emission: Emission, op: IndexedStoreOp) -> None:
    """The user has cut the tiles, so the op stays, with a memref as its destination."""
    buffer = emission.updatable(op.inputs[op.target], op)
    inputs = [
        buffer.memref if n == op.target else emission.tile(x, op) for n, x in enumerate(op.inputs)
    ]
    emission.builder.subgraph = own_subgraph(op)
    emission.builder.op(type(op), inputs, attributes=op.option_attributes())


ANY_SIZE = (GatherOp, GatherFromUbOp)
TILERS: Tilers = {
    opcode: partial(_tile, emit)
    for opcode, emit in {
        GatherOp: _Kernels.gather,
        GatherFromUbOp: _Kernels.gather,
        PagedGatherOp: _Kernels.gather_pages,
        GatherElementOp: _Kernels.gather_element,
        ScatterOp: _Kernels.scatter,
        ScatterUpdateOp: _Kernels.scatter_update,
        IndexAddUbOp: _Kernels.index_add,
        IndexAddOp: _Kernels.index_add,
        IndexPutOp: _Kernels.index_put,
        IndexOutcastOp: _Kernels.index_outcast,
    }.items()
}
