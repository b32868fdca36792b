"""The layout family: ops that put elements in another order. Formats are in `layout_formats`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import pairwise
from math import prod
from typing import ClassVar

from ..chips import Chip
from ..diagnostics import OpError, format_shape
from ..dtypes import ADDRESSABLE, BLOCK_BYTES, DType, list_types
from ..hardware.units import Pipe, Space
from ..host.lazy import Array, np
from ..types.indexing_maps import Indexing, IndexingMap
from ..types.indices import Index, IndexMath, Indices, Window, fold
from ..types.shaped import Shape, Shaped, spliced
from .facts import Calc, Fact
from .opcode import (
    Footprint,
    Need,
    Needs,
    Opcode,
    Placement,
    Signature,
    require_result,
    require_same_type,
)
from .options import Kind, Option
from .transfer import GLOBAL, TransferOp, only, require_inside, with_leading_ones
from .vector import VectorOp

MAX_RANK = 5

_AXES = Option("axes", Kind.INTEGERS, required=True)
_PERM = Option("perm", Kind.INTEGERS, required=True)


def checked_axis(x: Shaped, axis: int) -> int:
    """`axis` counted from the front."""
    if not -x.rank <= axis < x.rank:
        raise OpError(f"{x} has no axis {axis}")
    return axis % x.rank


def swapping(rank: int, a: int, b: int) -> Shape:
    """The permutation that exchanges two axes."""
    order = list(range(rank))
    order[a], order[b] = order[b], order[a]
    return tuple(order)


def permuted(entries: Sequence[Index], order: Shape) -> Indices:
    return tuple(entries[axis] for axis in order)


def inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))


def permuting(shape: Shape, order: Shape, offsets: Shape) -> Indexing:
    """Of a transposed window, which has size 1 on the leading axes that `order` lacks."""
    iterators = (*[None] * (len(shape) - len(order)), *inverse(order))
    return Indexing((IndexingMap(shape, iterators, offsets),), only_moves=True)


class TransposeVnchwconvOp(VectorOp):
    """`x -> r`: `swapaxes(x, -2, -1)`."""

    name = "tile.transpose_vnchwconv"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED
    calc = Calc.MOVE_LOCAL
    types = frozenset(dtype for dtype in ADDRESSABLE if dtype.size <= 4)
    max_rank = MAX_RANK
    scratch = 1

    @classmethod
    def order(cls, sig: Signature) -> Shape:
        return swapping(sig.inputs[0].rank, -2, -1)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x = sig.inputs[0]
        if x.rank < 2:
            raise OpError(f"needs two axes to swap, and {x} has one")
        return tuple(x.shape[axis] for axis in cls.order(sig))

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid = at.requested or permuted(at.valid[0], cls.order(sig))
        read = Window.corner(permuted(valid, cls.order(sig)))
        return Footprint((read,), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (inputs[0].swapaxes(-2, -1),)

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        return permuting(sig.inputs[0].shape, cls.order(sig), offsets[0])


class CompactOp(VectorOp):
    """`x[M,N] -> r[M,1]`: the first column."""

    name = "tile.compact"
    facts = Fact.UNARY_WITH_TMP
    calc = Calc.OTHER
    types = frozenset({DType.F32, DType.I32, DType.U32})

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x = sig.inputs[0]
        if x.rank != 2 or x.shape[1] == 0:
            raise OpError(f"takes a matrix with at least one column, not {x}")
        return (x.shape[0], 1)

    @classmethod
    def scratch_bytes(cls, sig: Signature) -> int:
        return sig.inputs[0].shape[0] * BLOCK_BYTES

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        return ((0, Need.FIRST),)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        rows, columns = at.valid[0]
        valid = at.requested or (rows, math.min(columns, 1))
        return Footprint((Window.corner(valid),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (inputs[0],)


class ConcatOp(VectorOp):
    """`x0.. -> r`: `concatenate(xs, axis)`. Of tiles it joins the valid parts, with no gaps."""

    name = "tile.concat"
    input_counts = range(1, 2**31)
    options = (Option("axis", Kind.INTEGER),)
    types = ADDRESSABLE
    max_rank = MAX_RANK

    @classmethod
    def axis(cls, sig: Signature) -> int:
        """By default, the one on which the result is longer than the first operand."""
        first = sig.inputs[0]
        if sig.options["axis"] is not None:
            return checked_axis(first, sig.options["axis"])
        sizes = enumerate(zip(first.shape, sig.results[0].shape))
        return next((axis for axis, (own, joined) in sizes if own != joined), 0)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        axis, first = cls.axis(sig), sig.inputs[0]
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for x in sig.inputs:
            if (x.rank, x.shape[:axis], x.shape[axis + 1 :]) != (first.rank, before, after):
                raise OpError(f"{first} and {x} may differ only on axis {axis}")
        lengths = [x.shape[axis] for x in sig.inputs]
        length = min(lengths) if min(lengths) < 0 else sum(lengths)
        return (*before, length, *after)

    @classmethod
    def equal_sizes(cls, sig: Signature, at: Placement) -> Iterator[tuple[Index, Index]]:
        for axis, extent in enumerate(sig.results[0].shape):
            if extent < 0 and axis != cls.axis(sig):
                yield from pairwise(sizes[axis] for sizes in at.valid)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        axis = cls.axis(sig)
        valid = at.requested or tuple(
            reduce(math.add if n == axis else math.min, sizes)
            for n, sizes in enumerate(zip(*at.valid))
        )
        reads: list[Window] = []
        left = valid[axis]
        for sizes in at.valid:
            length = sizes[axis]
            if at.requested:
                length = math.min(length, left)
                left = math.sub(left, length)
            reads.append(Window.corner((*valid[:axis], length, *valid[axis + 1 :])))
        return Footprint(tuple(reads), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        joined = np.concatenate(inputs, cls.axis(sig))
        if joined.shape != shape:
            raise OpError(f"{format_shape(joined.shape)} is valid, not {format_shape(shape)}")
        return (joined,)

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        axis, maps, start = cls.axis(sig), list[IndexingMap](), 0
        for x in sig.inputs:
            same = IndexingMap.identity(x.shape)
            maps.append(same._replace(offsets=spliced(same.offsets, axis, -start)))
            start += x.shape[axis]
        return Indexing(tuple(maps), is_piecewise=True)


class RearrangingOp(TransferOp):
    """A copy that does not keep the order of the elements, so that no plain one can replace it."""

    types = ADDRESSABLE

    @classmethod
    def check(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        cls.check_spaces(sig)
        if len(sig.inputs) == 2 and target.space is not Space.GM:
            raise OpError("the destination must be a memref")
        require_same_type("the source and the target", source, target)
        if source.dtype not in cls.types:
            raise OpError(f"takes {list_types(cls.types)}, not {source.dtype}")
        cls.check_shapes(sig)

    def verify_(self) -> None:
        super().verify_()
        if any(result.space is Space.GM for result in self.signature.results):
            raise OpError("gives a tensor, not a memref")


class PermutingLoadOp(RearrangingOp):
    """Loads a window, transposed. Offsets are in the source's axes, and `valid` in the result's."""

    calc = Calc.OTHER
    sources = GLOBAL
    targets = only(None, Space.UB)
    clips = False
    pipes = (Pipe.S, Pipe.MTE2)
    options = (_PERM,)

    @classmethod
    def order(cls, sig: Signature) -> Shape:
        """For each axis of the result, the axis of the window that it comes from."""
        result, given = sig.results[0], sig.options[_PERM.name]
        order = tuple(axis + result.rank if axis < 0 else axis for axis in given)
        if sorted(order) != list(range(result.rank)):
            raise OpError(f"'perm' must name each of {result.rank} axes once, not {list(given)}")
        return order

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        return tuple(sig.inputs[0].shape[axis] for axis in cls.order(sig))

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        _require_ranks(target, source)
        cls.order(sig)

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        Opcode.check_indices(self, sig, offsets, valid)
        source, target = self.ends(sig)
        if source.space is None and target.space is None and not offsets[0] and not valid:
            self.compare_shapes(sig)
        elif not target.is_static:
            raise OpError(f"a window needs a static shape, not {target}")
        require_inside(source, *self.window(sig, offsets[0], valid))

    @classmethod
    def window(cls, sig: Signature, offsets: Indices, valid: Indices) -> Window:
        source, target = cls.ends(sig)
        sizes = permuted(valid or target.shape, inverse(cls.order(sig)))
        return Window(offsets or (0,) * source.rank, with_leading_ones(sizes, source.rank))

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        result = sig.results[0]
        whole = result.shape if result.is_static else permuted(at.valid[0], cls.order(sig))
        valid = at.requested or whole
        return Footprint((cls.window(sig, at.offsets[0], valid),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x = inputs[0]
        return (x.reshape(x.shape[-len(shape) :]).transpose(cls.order(sig)),)

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        return permuting(sig.inputs[0].shape, cls.order(sig), offsets[0])


def _require_ranks(tile: Shaped, whole: Shaped) -> None:
    if tile.rank > MAX_RANK:
        raise OpError(f"takes tensors of rank 1 to {MAX_RANK}, not {tile.rank}")
    if tile.rank > whole.rank or (tile.rank < whole.rank and whole.on_chip):
        raise OpError(f"{tile} and {whole} differ in rank")


def _swapped_axes(sig: Signature, tile: Shaped) -> Shape:
    given = sig.options[_AXES.name]
    if len(given) != 2:
        raise OpError(f"'axes' must name two axes, not {list(given)}")
    a, b = (checked_axis(tile, axis) for axis in given)
    if tile.rank - 1 in (a, b):
        raise OpError("cannot move the last axis; use tile.transpose_vnchwconv or permute_element")
    return swapping(tile.rank, a, b)


class PermuteOp(PermutingLoadOp):
    """`gm -> ub`: `x.transpose(perm)` of the window at the offsets. The last axis stays last."""

    name = "tile.permute"

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        super().check_shapes(sig)
        if cls.order(sig)[-1] != sig.results[0].rank - 1:
            raise OpError("cannot move the last axis; use tile.permute_element")


class PermuteElementOp(PermutingLoadOp):
    """`gm -> ub`: `x.transpose(perm)` of the window at the offsets, element by element."""

    name = "tile.permute_element"

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return max(prod(write) * chip.gm_row_cycles, chip.gm_issue)


def permute_for(order: Shape) -> type[PermutingLoadOp]:
    """The opcode that takes `order` as its `perm`."""
    return PermuteOp if order[-1] == len(order) - 1 else PermuteElementOp


class TransposeMoveinOp(PermutingLoadOp):
    """`gm -> ub`: `swapaxes(x, *axes)` of the window at the offsets. Neither axis is the last."""

    name = "tile.transpose_movein"
    facts = Fact.COPY_IN | Fact.DYNAMIC_UNALIGNED
    calc = Calc.MOVE_IN
    pipes = (Pipe.MTE2,)
    options = (_AXES,)

    @classmethod
    def order(cls, sig: Signature) -> Shape:
        return _swapped_axes(sig, sig.results[0])


class RearrangingStoreOp(RearrangingOp):
    """`op x, dst[offsets]` writes its part of a memref, and `op x` gives all of it as a value."""

    calc = Calc.MOVE_OUT
    input_counts = (1, 2)
    sources = only(None, Space.UB)
    targets = only(None, Space.GM, Space.UB)
    pipes = (Pipe.MTE3, Pipe.V)
    takes_any_size: ClassVar[bool] = False
    """Whether `op x` takes an `x` with a `?`."""

    @classmethod
    def input_space(cls, number: int) -> Space:
        return Space.GM if number else Space.UB

    @classmethod
    def sizes(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        """What a source of these sizes becomes."""
        raise NotImplementedError

    @classmethod
    def place(cls, sig: Signature, offsets: Sequence[Indices], math: IndexMath) -> Indices:
        """Where it goes in the destination."""
        return offsets[1] or (0,) * sig.inputs[1].rank

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        sizes = cls.sizes(sig, sig.inputs[0].shape, IndexMath())
        return tuple(n for n in sizes if isinstance(n, int))

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        if not source.is_static and (target.space is Space.GM or not cls.takes_any_size):
            raise OpError(f"the source needs a static shape, not {source}")
        shape = cls.infer_shape(sig, 0)
        if target.space is not Space.GM:
            require_result(target, shape)
        elif len(shape) > target.rank:
            raise OpError(f"{source} becomes {format_shape(shape)}, which {target} cannot hold")

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        if len(sig.inputs) == 1 and (offsets[0] or valid):
            raise OpError("takes offsets and a valid shape only when it stores into a memref")
        Opcode.check_indices(self, sig, (), valid)
        if len(sig.inputs) == 2:
            self.check_offsets(sig, offsets)
            # A tile may be larger than the room that is left, if its valid part is not.
            source = sig.inputs[0]
            sizes = valid or ((0,) * source.rank if source.on_chip else source.shape)
            known = [tuple(map(_least, given)) for given in offsets]
            at = Placement((tuple(map(_least, sizes)),), tuple(known), ())
            if valid or source.on_chip or not any(offsets):
                require_inside(sig.inputs[1], *self.footprint(sig, at, IndexMath()).write)

    @classmethod
    def check_offsets(cls, sig: Signature, offsets: Sequence[Indices]) -> None:
        target = sig.inputs[1]
        if offsets[0]:
            raise OpError("the offsets follow the destination")
        if len(offsets[1]) not in (0, target.rank):
            raise OpError(f"{target} needs {target.rank} offsets, not {len(offsets[1])}")

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        read = at.requested or at.valid[0]
        sizes = cls.sizes(sig, read, math)
        if len(sig.inputs) == 1:
            return Footprint((Window.corner(read),), Window.corner(sizes), sizes)
        place = cls.place(sig, at.offsets, math)
        write = Window(place, with_leading_ones(sizes, len(place)))
        return Footprint((Window.corner(read),), write, sizes)


def _least(index: Index) -> int:
    """The least that an offset or a size may be."""
    known = fold(index)
    return known if isinstance(known, int) else 0


class TransposeMoveoutOp(RearrangingStoreOp):
    """`ub -> gm`: stores `swapaxes(x, *axes)` at the offsets. Neither axis is the last."""

    name = "tile.transpose_moveout"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    takes_any_size = True
    options = (_AXES,)

    @classmethod
    def order(cls, sig: Signature) -> Shape:
        return _swapped_axes(sig, sig.inputs[0])

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        _require_ranks(*cls.ends(sig))
        super().check_shapes(sig)

    @classmethod
    def sizes(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        return permuted(valid, cls.order(sig))

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (inputs[0].transpose(cls.order(sig)).reshape(shape),)

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        shape = sig.inputs[0].shape
        return permuting(shape, cls.order(sig), offsets[0]) if sig.results else None
