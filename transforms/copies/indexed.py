"""Loops that copy between a tile and global memory, at places that run-time indices give.

The scalar unit reads each index, and a plain load or store moves its slice. So an index out of
range is a window out of bounds, provided that the memref is no larger than the tensor it holds.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.alloc import L1AllocOp, UbAllocOp
from ...tile_dialect.ops.binary_scalar import MulScalarOp
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ...tile_dialect.ops.index import ALPHA, axis_of
from ...tile_dialect.ops.index_global import CacheMode, IndexOutcastOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.opcode import Signature
from ...tile_dialect.ops.options import SCALAR
from ...tile_dialect.ops.transfer import ATOMIC_ADD
from ...tile_dialect.ops.view import ReshapeOp, ViewOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index, Indices, Window, fold
from ...tile_dialect.types.shaped import Shape, Shaped, spliced

Tiles = Sequence[SSAValue]


class Box(NamedTuple):
    """A window of a tile or of a memref."""

    value: SSAValue
    offsets: Indices
    sizes: Indices

    @staticmethod
    def of(value: SSAValue, window: Window) -> Box:
        return Box(value, *window)

    def slice(self, axis: int, at: Index) -> Box:
        """The one slice at `at`, which counts from the start of the axis and not of the box."""
        return Box(self.value, spliced(self.offsets, axis, at), spliced(self.sizes, axis, 1))

    @staticmethod
    def element(value: SSAValue, at: Indices) -> Box:
        return Box(value, at, (1,) * len(at))


class IndexedCopies:
    def __init__(self, builder: TileBuilder) -> None:
        self.builder = builder

    def index(self, indices: SSAValue, *at: Index) -> SSAValue:
        read = GetDataOp.get([indices], [INDEX], offsets=[at])
        return self.builder.insert_in_subgraph(read, "index").result

    def for_each(self, sizes: Indices, body: Callable[[Indices], object]) -> None:
        """Emits `body` for every position of a shape, in row-major order."""

        def step(at: Indices, tiles: Tiles) -> Tiles:
            body(at)
            return tiles

        self._nest(sizes, (), (), step)

    def _nest(
        self, sizes: Indices, at: Indices, tiles: Tiles, step: Callable[[Indices, Tiles], Tiles]
    ) -> Tiles:
        if not sizes:
            return step(at, tiles)
        # There is always one loop, which keeps the body together when subgraphs are formed.
        if fold(sizes[0]) == 1 and (sizes[1:] or any(n != 0 for n in at)):
            return self._nest(sizes[1:], (*at, 0), tiles, step)
        loop = self.builder.loop(0, sizes[0], 1, tiles)
        position, *carried = loop.body.block.args
        position.name_hint = "j"
        with self.builder.inside(loop.body.block):
            self.builder.yield_(*self._nest(sizes[1:], (*at, position), carried, step))
        return loop.results

    def unwritten(self, tile: Shaped, valid: Indices) -> SSAValue:
        alloc = L1AllocOp if tile.space is Space.L1 else UbAllocOp
        return self.builder.op(alloc, [], tile, valid=() if valid == tile.shape else valid).result

    def load(
        self, into: SSAValue, counts: Indices, locate: Callable[[Indices], tuple[Box, Indices]]
    ) -> SSAValue:
        """A tile after one load for each position of `counts`, of a box to its offsets."""
        tile = Shaped.of(into)

        def step(at: Indices, tiles: Tiles) -> Tiles:
            (memref, offsets, sizes), place = locate(at)
            inputs = [memref, *tiles]
            return self.builder.op(
                CopyInOp, inputs, tile, offsets=[offsets, place], valid=sizes
            ).results

        return self._nest(counts, (), [into], step)[0]

    def store(self, part: Box, memref: SSAValue, place: Indices, adds: bool = False) -> None:
        self.builder.op(
            CopyOutOp,
            [part.value, memref],
            attributes={ATOMIC_ADD.name: True} if adds else None,
            offsets=[part.offsets, place],
            valid=part.sizes,
        )

    def gather(
        self, tile: Shaped, x: Box, axis: int, index_at: Callable[[Index], Index]
    ) -> SSAValue:
        """Slice j of the tile is slice `index_at(j)` of x. On `axis`, x has the tile's size."""

        def locate(at: Indices) -> tuple[Box, Indices]:
            return x.slice(axis, index_at(*at)), spliced((0,) * tile.rank, axis, *at)

        return self.load(self.unwritten(tile, x.sizes), (x.sizes[axis],), locate)

    def paged_row(self, sig: Signature, table: SSAValue, index: Index) -> Index:
        size = sig.options["block_size"]
        page, row = self.divide(index, size)
        return self.builder.add(self.builder.mul(self.index(table, 0, page), size), row)

    def put(
        self, values: Box, vectors: Tiles, x: SSAValue, axes: Shape, corner: Indices, adds: bool
    ) -> None:
        """`index_put`. `corner` is where the values start in x, but for the indexed `axes`."""

        def body(at: Indices) -> None:
            indices = {axis: self.index(vector, *at) for axis, vector in zip(axes, vectors)}
            place = tuple(indices.get(axis, start) for axis, start in enumerate(corner))
            self.store(values.slice(axes[0], *at), x, place, adds)

        self.for_each((values.sizes[axes[0]],), body)

    def put_runs(
        self, values: Box, indices: SSAValue, x: SSAValue, axis: int, corner: Indices
    ) -> None:
        """As `put` with one vector, but with one store for each run of consecutive indices.

        Two stores may go to one place, so each must wait for the one before.
        """
        builder, count = self.builder, values.sizes[axis]
        last = builder.sub(count, 1)
        loop = builder.loop(0, count, 1, [builder.value(0), self.index(indices, 0)])
        position, start, first = loop.body.block.args
        position.name_hint, start.name_hint, first.name_hint = "j", "start", "first"
        with builder.inside(loop.body.block):
            end = builder.add(position, 1)
            length, following = builder.sub(end, start), self.index(indices, builder.min(end, last))
            is_over = builder.compare("ne", following, builder.add(first, length))
            branch = builder.branch(is_over, [INDEX, INDEX])
            with builder.inside(branch.true_region.block):
                offsets = spliced(values.offsets, axis, start)
                run = Box(values.value, offsets, spliced(values.sizes, axis, length))
                self.store(run, x, spliced(corner, axis, first))
                builder.yield_(builder.value(end), following)
            with builder.inside(branch.false_region.block):
                builder.yield_(start, first)
            builder.yield_(*branch.results)

    def add(
        self, sig: Signature, source: Box, indices: SSAValue, x: SSAValue, origin: Indices
    ) -> None:
        """`index_add`. `origin` is where the source starts on the other axes."""
        axis, alpha = axis_of(sig), sig.options[ALPHA.name]
        by_slice = len(source.sizes) > MulScalarOp.max_rank
        if alpha != 1 and not by_slice:
            source = self._scaled(source, alpha)

        def body(at: Indices) -> None:
            part = source.slice(axis, *at)
            if alpha != 1 and by_slice:
                thin = self._scaled(self.squeezed(part, axis), alpha).value
                part = self._as(thin, spliced(Shaped.of(source.value).shape, axis, 1), part.sizes)
            self.store(part, x, spliced(origin, axis, self.index(indices, *at)), adds=True)

        self.for_each((source.sizes[axis],), body)

    def _scaled(self, part: Box, factor: float) -> Box:
        tile, attributes = Shaped.of(part.value), {SCALAR.name: factor}
        product = self.builder.op(MulScalarOp, [part.value], tile, attributes=attributes)
        return part._replace(value=product.result)

    def squeezed(self, part: Box, *axes: int) -> Box:
        """A box of a tile as a tile of its own, less some axes on which the box has size 1."""
        tile, sizes = Shaped.of(part.value), part.sizes
        shape = tuple(1 if n in axes else size for n, size in enumerate(tile.shape))
        view = self.builder.op(
            ViewOp, [part.value], tile._replace(shape=shape), offsets=[part.offsets], valid=sizes
        )
        kept = [n for n in range(tile.rank) if n not in axes]
        return self._as(view.result, tuple(shape[n] for n in kept), tuple(sizes[n] for n in kept))

    def _as(self, tile: SSAValue, shape: Shape, valid: Indices) -> Box:
        reshape = self.builder.op(ReshapeOp, [tile], Shaped.of(tile)._replace(shape=shape))
        return Box.of(reshape.result, Window.corner(valid))

    def cache_row(
        self, sig: Signature, row: Box, index: Index, cache: SSAValue, batch: Index, column: Index
    ) -> None:
        """A row of `index_outcast`, or its part from `column` on: in pa_nz, a block's start."""
        builder, mode = self.builder, IndexOutcastOp.cache_mode(sig)
        with self.unless_negative(index):
            if mode is CacheMode.BNSD:
                self.store(row, cache, (batch, 0, index, column))
            elif mode is CacheMode.BSND:
                self.store(row, cache, (*self._unravel(index, builder.extents(cache)[:-1]), column))
            else:
                self._store_nz(sig, row, index, cache, column)

    @contextmanager
    def unless_negative(self, index: Index) -> Generator[None]:
        branch = self.builder.branch(self.builder.compare("sge", index, 0))
        with self.builder.inside(branch.true_region.block):
            yield
            self.builder.yield_()

    def _store_nz(
        self, sig: Signature, row: Box, index: Index, cache: SSAValue, column: Index
    ) -> None:
        builder, source = self.builder, sig.inputs[0]
        size, c0, extents = IndexOutcastOp.block_size(sig), source.dtype.c0, builder.extents(cache)
        page, line = self.divide(index, size)
        first = builder.add(builder.mul(page, size * source.shape[-1]), builder.mul(line, c0))

        def body(at: Indices) -> None:
            start = builder.mul(at[0], c0)
            width = builder.min(builder.sub(row.sizes[-1], start), c0)
            place = builder.add(first, builder.mul(builder.add(column, start), size))
            block = Box(row.value, (*row.offsets[:-1], start), (*row.sizes[:-1], width))
            self.store(block, cache, self._unravel(place, extents))

        self.for_each((builder.div(builder.add(row.sizes[-1], c0 - 1), c0),), body)

    def divide(self, index: Index, by: Index) -> tuple[Index, Index]:
        """Rounds down, so that a negative index stays out of range."""
        if fold(by) == 1:
            return index, 0
        builder = self.builder
        whole = builder.insert(arith.FloorDivSIOp(builder.value(index), builder.value(by))).result
        return whole, builder.sub(index, builder.mul(whole, by))

    def _unravel(self, flat: Index, extents: Indices) -> Indices:
        inner: list[Index] = []
        for extent in reversed(extents[1:]):
            flat, rest = self.divide(flat, extent)
            inner.insert(0, rest)
        return (flat, *inner)
