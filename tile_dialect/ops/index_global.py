"""The index family, as far as it reaches into global memory.

None of these is one instruction: `expand-composites` turns each into a loop of copies. An operand
that is declared in ub may also be a memref, which is then loaded first. A store changes a memref
in place and has no result, or gives a new value for a whole tensor.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import reduce
from math import prod
from typing import ClassVar

from xdsl.ir import SSAValue

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import ADDRESSABLE, ALL_INTEGERS, FLOATS, INTS, DType, list_types
from ..hardware.units import Core, Pipe, Space
from ..host.lazy import Array, np
from ..numerics.indexing import add_slices, in_range, put, take
from ..types.indices import IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped, spliced
from .facts import Calc, Fact
from .index import (
    ALPHA,
    AXIS,
    INDEX_TYPES,
    IndexAddUbOp,
    axis_of,
    check_index_add,
    in_working_type,
    index_add_reads,
    require_indices,
    require_shape,
    scaled_source,
    take_footprint,
)
from .opcode import Footprint, Opcode, Placement, Signature, require_same_type
from .options import Kind, Option
from .scalar_pipe import ELEMENT_CYCLES

_BLOCK_SIZE = Option("block_size", Kind.INTEGER)
AXES = Option("axes", Kind.INTEGERS, default=())
ORIGIN = Option("origin", Kind.INTEGERS, default=())


class GlobalIndexOp(Opcode):
    types: ClassVar[frozenset[DType]] = ADDRESSABLE
    """What the first operand may be."""
    tile_space: ClassVar[Space] = Space.UB
    """Where the rows are on chip."""

    @classmethod
    def check(cls, sig: Signature) -> None:
        if (dtype := sig.inputs[0].dtype) not in cls.types:
            raise OpError(f"takes {list_types(cls.types)}, not {dtype}")
        for number, operand in enumerate(sig.inputs):
            if operand.on_chip and operand.space is not Space.UB:
                due = cls.input_space(number)
                raise OpError(f"operand {number} must be in {due}, but is in {operand.space}")
        cls.check_operands(sig)

    @classmethod
    def check_operands(cls, sig: Signature) -> None:
        raise NotImplementedError

    @classmethod
    def core(cls, sig: Signature) -> Core | None:
        return cls.tile_space.core

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """An estimate: one copy for each index, each as short as a copy can be."""
        return prod(reads[1]) * max(chip.gm_issue, ELEMENT_CYCLES)


class IndexedLoadOp(GlobalIndexOp):
    """`x, i, ... -> r`"""

    @classmethod
    def check(cls, sig: Signature) -> None:
        result = sig.results[0]
        if result.space not in (None, cls.tile_space):
            raise OpError(f"the result must be in {cls.tile_space}, but is in {result.space}")
        require_same_type("x and the result", sig.inputs[0], result)
        for indices in sig.inputs[1:]:
            require_indices(indices)
        super().check(sig)

    @classmethod
    def input_space(cls, number: int) -> Space:
        return Space.GM

    @classmethod
    def result_space(cls) -> Space:
        return cls.tile_space


class GatherOp(IndexedLoadOp):
    """`x, i -> take(x, i, axis)`, read from global memory."""

    name = "tile.gather"
    facts = Fact.GATHER | Fact.DYNAMIC_UNALIGNED
    pipes = (Pipe.S, Pipe.MTE2)
    input_counts = (2,)
    options = (AXIS,)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x, indices = sig.inputs
        return spliced(x.shape, axis_of(sig), *indices.shape)

    @classmethod
    def check_operands(cls, sig: Signature) -> None:
        require_shape("the result", sig.results[0], cls.infer_shape(sig, 0))

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        return take_footprint(sig, at)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (take(inputs[0], inputs[1], axis_of(sig)),)


class PagedGatherOp(IndexedLoadOp):
    """`x[R, D], i[1, n], table[1, B] -> r[n, W]`. The table says where each page of rows lies."""

    pipes = (Pipe.MTE2,)
    input_counts = (3,)
    options = (
        Option(_BLOCK_SIZE.name, Kind.INTEGER, required=True),
        Option("column_offset", Kind.INTEGER, default=0),
    )

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        """All columns from the first one on. A narrower result takes fewer."""
        x, indices, _ = sig.inputs
        return indices.shape[-1], x.shape[-1] - sig.options["column_offset"]

    @classmethod
    def check_operands(cls, sig: Signature) -> None:
        (x, indices, table), result = sig.inputs, sig.results[0]
        require_shape("x", x, (-1, -1))
        require_shape("the indices", indices, (1, -1))
        require_shape("the table", table, (1, -1))
        require_shape("the result", result, (indices.shape[1], -1))
        _require_block_size(sig.options[_BLOCK_SIZE.name])
        first = sig.options["column_offset"]
        if first < 0 or 0 <= x.shape[1] < first + result.shape[1]:
            raise OpError(f"columns {first} to {first + result.shape[1]} are out of bounds for {x}")

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        x, indices, table = at.valid
        valid = at.requested or (indices[1], sig.results[0].shape[1])
        rows = Window((0, sig.options["column_offset"]), (x[0], valid[1]))
        reads = rows, Window.corner([1, valid[0]]), Window.corner(table)
        return Footprint(reads, Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, (indices,), (table,) = inputs
        size = sig.options[_BLOCK_SIZE.name]
        page, row = np.divmod(in_range(indices, table.size * size, 0), size)
        return (take(x, table[page].astype(np.int64) * size + row, 0),)


class GatherInUbOp(PagedGatherOp):
    """`x, i, table -> r`: rows `table[i // block_size] * block_size + i % block_size`, into ub."""

    name = "tile.gather_in_ub"


class GatherInL1Op(PagedGatherOp):
    """`x, i, table -> r`, as `gather_in_ub` but into l1."""

    name = "tile.gather_in_l1"
    tile_space = Space.L1


class IndexedStoreOp(GlobalIndexOp):
    pipes = (Pipe.MTE3,)
    target: ClassVar[int] = 0
    """The operand that is written."""

    @classmethod
    def destination(cls, input_count: int) -> int:
        return cls.target

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 0 if inputs[cls.target].space is Space.GM else 1

    @classmethod
    def check_signature(cls, sig: Signature, scalars: Sequence[SSAValue]) -> None:
        if sig.results and len(sig.inputs) in cls.input_counts and not cls.result_count(sig.inputs):
            raise OpError("gives a result only on whole tensors; a memref is changed in place")
        super().check_signature(sig, scalars)

    @classmethod
    def check(cls, sig: Signature) -> None:
        target = sig.inputs[cls.target]
        if target.on_chip:
            raise OpError(f"writes global memory, but its destination is in {target.space}")
        if sig.results and sig.results[0] != target:
            raise OpError("the result must have the type of the destination")
        if sig.results and any(operand.on_chip for operand in sig.inputs):
            raise OpError("tiles are stored into a memref, not into a tensor")
        if not all(x.is_static for n, x in enumerate(sig.inputs) if n != cls.target):
            raise OpError("only the destination may have a '?' in its shape")
        super().check(sig)

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        if valid:
            raise OpError("takes no valid shape; it stores the valid part of its operands")
        super().check_indices(sig, offsets, valid)

    @classmethod
    def input_space(cls, number: int) -> Space:
        return Space.GM if number == cls.target else Space.UB

    @classmethod
    def result_space(cls) -> Space:
        return Space.GM

    @classmethod
    def reads(cls, sig: Signature, at: Placement, math: IndexMath) -> tuple[Window, ...]:
        """The windows of the source and of the indices."""
        raise NotImplementedError

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        whole = at.valid[cls.target]
        return Footprint(cls.reads(sig, at, math), Window.corner(whole), whole)


class IndexPutOp(IndexedStoreOp):
    """`x, v, i0, ..., ik`: `x[i0, ..., ik] = v`, or with `accumulate` it adds.

    With `axes` the vectors index those, and v has the rank of x: a slice for each index along the
    first of them, and size 1 on the rest. On the other axes it fills a window from `origin` on.
    """

    name = "tile.index_put"
    calc = Calc.MOVE_OUT
    facts = Fact.COPY_OUT | Fact.INDEX_PUT | Fact.DYNAMIC_UNALIGNED
    input_counts = range(3, 7)
    options = (Option.flag("accumulate"), AXES, ORIGIN)
    max_rank = 5
    """With `axes`."""

    @classmethod
    def axes(cls, sig: Signature) -> Shape:
        """That of x for each vector. The first is also the axis of v that has the slices."""
        return sig.options[AXES.name] or tuple(range(len(sig.inputs) - 2))

    @classmethod
    def origin(cls, sig: Signature) -> Shape:
        return sig.options[ORIGIN.name] or (0,) * sig.inputs[0].rank

    @classmethod
    def check_operands(cls, sig: Signature) -> None:
        x, values, *vectors = sig.inputs
        require_same_type("x and the values", x, values)
        if len(vectors) > x.rank:
            raise OpError(f"{x} has too few axes for {len(vectors)} index vectors")
        if sig.options[AXES.name]:
            cls._check_window(sig)
        elif sig.options[ORIGIN.name]:
            raise OpError(f"'{ORIGIN.name}' needs '{AXES.name}'")
        else:
            require_shape("the values", values, (-1, *x.shape[len(vectors) :]))
        for indices in vectors:
            require_indices(indices, ALL_INTEGERS)
            require_shape("the indices", indices, (values.shape[cls.axes(sig)[0]],))

    @classmethod
    def _check_window(cls, sig: Signature) -> None:
        (x, values, *vectors), axes, origin = sig.inputs, cls.axes(sig), cls.origin(sig)
        if x.rank > cls.max_rank:
            raise OpError(f"with '{AXES.name}' takes a rank of 1 to {cls.max_rank}, not {x.rank}")
        if not len(vectors) == len(axes) == len(set(axes) & set(range(x.rank))):
            raise OpError(f"'{AXES.name}' must name another axis of {x} for each index vector")
        if len(origin) != x.rank or min(origin) < 0 or any(origin[axis] for axis in axes):
            raise OpError(f"'{ORIGIN.name}' must be a place in {x}, with 0 on the indexed axes")
        require_shape(
            "the values", values, tuple(1 if n in axes[1:] else -1 for n in range(x.rank))
        )
        for axis, (start, size, extent) in enumerate(zip(origin, values.shape, x.shape)):
            if axis not in axes and start + size > extent >= 0:
                raise OpError(f"the values {values} reach past the end of {x} on axis {axis}")

    @classmethod
    def reads(cls, sig: Signature, at: Placement, math: IndexMath) -> tuple[Window, ...]:
        (x, values, *vectors), axes = at.valid, cls.axes(sig)
        count = reduce(math.min, (size for (size,) in vectors), values[axes[0]])
        room = [math.max(math.sub(n, at), 0) if at else n for n, at in zip(x, cls.origin(sig))]
        room = [1 if axis in axes else size for axis, size in enumerate(room)][-len(values) :]
        sizes = spliced(tuple(map(math.min, values, room)), axes[0], count)
        return Window.corner(sizes), *[Window.corner([count])] * len(vectors)

    @classmethod
    def merge(cls, sig: Signature) -> str | None:
        return "add" if sig.options["accumulate"] else None

    @classmethod
    def execute(cls, sig: Signature, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        (values, *vectors), (x,), axes = inputs, outputs, cls.axes(sig)
        if not values.size:
            return
        places = [in_range(vector, x.shape[axis], axis) for axis, vector in zip(axes, vectors)]
        front = range(len(axes))
        if sig.options[AXES.name]:
            x = np.moveaxis(x[tuple(slice(start, None) for start in cls.origin(sig))], axes, front)
            values = np.moveaxis(values, axes, front).squeeze(tuple(front[1:]))
        put(x[(..., *map(slice, values.shape[1:]))], places, values.copy(), cls.merge(sig))


class IndexAddOp(IndexedStoreOp):
    """`x, src, i[n]`: slice `i[j]` of x gains `alpha *` slice j of src. A memref rounds sums."""

    name = "tile.index_add"
    calc = Calc.MOVE_OUT
    facts = Fact.COPY_OUT | Fact.INDEX_ADD | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    input_counts = (3,)
    types = FLOATS | INTS
    options = (AXIS, ALPHA)

    @classmethod
    def check_operands(cls, sig: Signature) -> None:
        if (rank := sig.inputs[0].rank) > 5:
            raise OpError(f"takes tensors of rank 1 to 5, not {rank}")
        check_index_add(sig)

    @classmethod
    def reads(cls, sig: Signature, at: Placement, math: IndexMath) -> tuple[Window, ...]:
        return index_add_reads(sig, at, math)

    @classmethod
    def execute(cls, sig: Signature, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        source, indices = inputs
        if sig.results:
            IndexAddUbOp.execute(sig, [*outputs, *inputs], outputs)
        elif source.size:
            slices = sig.inputs[0].dtype.nearest(scaled_source(sig, source))
            add_slices(outputs[0], indices, slices, axis_of(sig))

    def decompose(self) -> Sequence[Opcode] | None:
        return in_working_type(self, ALPHA)


class CacheMode(Enum):
    """Where row t of a KV cache lies."""

    BSND = auto()
    """In row t, counting over all axes but the last."""
    NZ = auto()
    """In page `t // block_size`, which holds the first block of each row, then the second, ..."""
    BNSD = auto()
    """In `dst[p, 0, t]`, where p is the batch entry."""


class IndexOutcastOp(IndexedStoreOp):
    """`src, i[b, s], dst`: row (p, q) of src becomes row `i[p, q]` of a cache, unless negative."""

    name = "tile.index_outcast"
    calc = Calc.MOVE_OUT
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    input_counts = (3,)
    target = 2
    types = FLOATS | INTS
    options = (Option("cache_mode", Kind.TEXT), _BLOCK_SIZE)

    @classmethod
    def cache_mode(cls, sig: Signature) -> CacheMode:
        """Any unknown name is pa_bnsd. With no name, the shapes choose between it and pa_bsnd."""
        source, _, cache = sig.inputs
        if (name := sig.options["cache_mode"]) is None:
            by_batch = source.rank == cache.rank == 4 and source.shape[:2] == cache.shape[:2]
            return CacheMode.BNSD if by_batch and cache.shape[1] == 1 else CacheMode.BSND
        return {"pa_bsnd": CacheMode.BSND, "pa_nz": CacheMode.NZ}.get(name.lower(), CacheMode.BNSD)

    @classmethod
    def block_size(cls, sig: Signature) -> int:
        """The rows of a page, for pa_nz."""
        size, cache = sig.options[_BLOCK_SIZE.name], sig.inputs[2]
        if size is None and cache.rank == 2:
            raise OpError(f"the attribute '{_BLOCK_SIZE.name}' is missing")
        return cache.shape[1] if size is None else size

    @classmethod
    def token_axes(cls, sig: Signature) -> tuple[int, ...]:
        """The axes of src for p and q. A flat src has one for both."""
        if sig.inputs[0].rank == 2:
            return (0,)
        return (0, 2) if cls.cache_mode(sig) is CacheMode.BNSD else (0, 1)

    @classmethod
    def check_operands(cls, sig: Signature) -> None:
        source, indices, cache = sig.inputs
        require_same_type("the source and the cache", source, cache)
        require_indices(indices, INDEX_TYPES | {DType.I16})
        require_shape("the indices", indices, (-1, -1))
        (b, s), width, mode = indices.shape, source.shape[-1], cls.cache_mode(sig)
        if mode is CacheMode.BNSD:
            require_shape("the source", source, (b, 1, s, width))
            require_shape("the cache", cache, (b, 1, -1, width))
            return
        require_shape("the source", source, (b * s, width) if source.rank < 3 else (b, s, 1, width))
        require_shape("the cache", cache, (-1, width) if cache.rank < 3 else (-1, -1, 1, width))
        if mode is CacheMode.NZ:
            size = cls.block_size(sig)
            _require_block_size(size)
            if width % cache.dtype.c0 or (cache.is_static and prod(cache.shape[:-1]) % size):
                raise OpError(f"{cache} is no whole number of pages of {size} rows of whole blocks")

    @classmethod
    def reads(cls, sig: Signature, at: Placement, math: IndexMath) -> tuple[Window, ...]:
        source, indices, _ = at.valid
        if len(axes := cls.token_axes(sig)) == 2:
            indices = tuple(math.min(size, source[axis]) for size, axis in zip(indices, axes))
        return Window.corner(source), Window.corner(indices)

    @classmethod
    def execute(cls, sig: Signature, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        (source, indices), cache, mode = inputs, outputs[0], cls.cache_mode(sig)
        if not source.size:
            return
        width, stride = source.shape[-1], sig.inputs[1].shape[1]
        p, q = np.nonzero(indices >= 0)
        if source.ndim == 2:
            present = p * stride + q < len(source)
            p, q = p[present], q[present]
            rows = source[p * stride + q]
        else:
            rows = source[p, 0, q] if mode is CacheMode.BNSD else source[p, q, 0]
        if mode is CacheMode.BNSD:
            put(cache[:, 0, :, :width], [p, in_range(indices[p, q], cache.shape[2], 2)], rows)
            return
        row = in_range(indices[p, q], prod(cache.shape[:-1]), 0)[:, None]
        column = np.indices(rows.shape)[1]
        length = cache.shape[-1]
        place = row * length + column
        if mode is CacheMode.NZ:
            size, c0 = cls.block_size(sig), sig.inputs[0].dtype.c0
            page, block = row // size * size * length, column // c0 * size + row % size
            place = page + block * c0 + column % c0
        put(cache, np.unravel_index(in_range(place, cache.size, 0), cache.shape), rows)


def _require_block_size(size: int) -> None:
    if size < 1:
        raise OpError(f"'{_BLOCK_SIZE.name}' must be a known size of at least 1, not {size}")
