"""The view family: ops that name, reshape or replace part of a tensor."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from math import prod

from xdsl.ir import SSAValue

from ..diagnostics import OpError, format_shape
from ..dtypes import DType
from ..hardware.units import Space
from ..host.lazy import Array
from ..types.indexing_maps import Indexing, IndexingMap
from ..types.indices import Index, IndexMath, Indices, Window, fold
from ..types.recast import same_bits
from ..types.schedule import UNBOUNDED
from ..types.shaped import Shape, Shaped
from .binary import AddOp
from .cast import CastOp
from .facts import Calc, Fact
from .opcode import Footprint, Needs, Opcode, Placement, Signature, require_one_shape
from .options import Option
from .transfer import ATOMIC_ADD, INPLACE, TILES, TransferOp, only
from .vector import ElementwiseOp, widened


class ViewOp(TransferOp):
    """`x[offsets : offsets + r.shape]`. With `inplace`, a memref on the storage of x."""

    name = "tile.view"
    options = (INPLACE,)

    @classmethod
    def needs(cls, sig: Signature) -> Needs | None:
        source, target = cls.ends(sig)
        return (tuple(range(source.rank)),) if source.rank == target.rank else None

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        source, target = cls.ends(sig)
        iterators = (*[None] * (source.rank - target.rank), *range(target.rank))
        return Indexing((IndexingMap(source.shape, iterators, offsets[0]),), only_moves=True)


class ReinterpretOp(TransferOp):
    """The same bytes under another type. Of a memref it gives a memref on the same storage."""

    takes_offsets = False
    options = (INPLACE,)

    @classmethod
    def aliases(cls, sig: Signature) -> bool:
        return True

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        if sig.inputs[0].space is not sig.results[0].space and not cls.converts(sig):
            raise OpError("the operand and the result must be in the same space")

    @classmethod
    def converts(cls, sig: Signature) -> bool:
        """Whether this use moves the values to another space, and does not keep the bytes."""
        return False

    def check_layout(self, offsets: Indices) -> None:
        """Whether the source is contiguous is checked when it runs."""

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        whole = Window.corner(at.valid[0])
        if sig.results[0].is_static and at.valid[0] == sig.inputs[0].shape:
            sizes = sig.results[0].shape
        else:
            sizes = cls.valid_shape(sig, at.valid[0], math)
        return Footprint((whole,), Window.corner(sizes), at.requested or sizes)

    @classmethod
    def valid_shape(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        """The part of the result that the valid part of the operand becomes."""
        raise NotImplementedError


class ReshapeOp(ReinterpretOp):
    """`x.reshape(r.shape)`, row-major."""

    name = "tile.reshape"
    calc = Calc.OTHER

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        raise OpError("needs a shape")

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        if not (source.is_static and target.is_static):
            if source.dtype.packing > 1:
                raise OpError(f"{source.dtype} cannot be reshaped with a '?'")
            return
        if prod(source.shape) != prod(target.shape):
            raise OpError(f"cannot reshape {source} to {target}: the element counts differ")
        if target.space is Space.GM and _splits_bytes(source, target):
            raise OpError(f"cannot reshape {source} to {target} in place: a row ends inside a byte")

    def decompose(self) -> Sequence[Opcode] | None:
        """Elements that change their place within a byte go by way of a wider type."""
        source, target = self.ends(self.signature)
        if (
            source.space is not None
            or source.dtype.packing == 1
            or not _splits_bytes(source, target)
        ):
            return None
        wide = DType.BF16 if source.dtype.is_float else DType.F16
        widened = CastOp.get(self.inputs, [source._replace(dtype=wide).tensor()])
        reshaped = ReshapeOp.get([widened.result], [target._replace(dtype=wide).tensor()])
        return [widened, reshaped, CastOp.get([reshaped.result], [target.tensor()])]

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        super().check_indices(sig, offsets, valid)
        if not valid and sum(size < 0 for size in sig.results[0].shape) > 1:
            raise OpError("only one '?' can be inferred; state the sizes in 'valid'")

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        source, target = cls.ends(sig)
        if source.is_static and target.is_static:
            return super().footprint(sig, at, math)
        count, known = _product(at.valid[0], math), prod(n for n in target.shape if n >= 0)
        sizes = at.requested or tuple(
            size if size >= 0 else math.div(count, max(known, 1)) for size in target.shape
        )
        return Footprint((Window.corner(at.valid[0]),), Window.corner(sizes), sizes)

    @classmethod
    def valid_shape(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        source, target = sig.inputs[0].shape, sig.results[0].shape
        sizes: list[Index] = list(target)
        present: Index = 1
        for size, extent in zip(valid, source):
            present = math.mul(present, size) if extent == 1 else present
        for old, new in _axis_groups(source, target):
            # A group stays a corner only if it is a whole number of its new rows.
            count = math.mul(valid[old[0]], prod(source[axis] for axis in old[1:]))
            row = prod(target[axis] for axis in new[1:])
            ragged = any(fold(valid[axis]) != source[axis] for axis in old[1:])
            if ragged or (isinstance(count, int) and count % row):
                known = format_shape(size if isinstance(size, int) else -1 for size in valid)
                raise OpError(
                    f"the valid part {known} of {format_shape(source)} is no corner "
                    f"of {format_shape(target)}"
                )
            sizes[new[0]] = math.div(count, row)
        return (math.mul(sizes[0], present), *sizes[1:])

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        source, target = cls.ends(sig)
        if max(*source.shape, *target.shape) == UNBOUNDED or source.dtype.packing > 1:
            return None
        return Indexing((IndexingMap.identity(target.shape),), only_moves=True)


def _splits_bytes(source: Shaped, target: Shaped) -> bool:
    """Whether the unused half of a byte at the end of each row would have to move."""
    rows = {source.shape[-1], target.shape[-1]}
    return len(rows) > 1 and any(length % source.dtype.packing for length in rows)


def _product(sizes: Indices, math: IndexMath) -> Index:
    return reduce(math.mul, sizes, 1)


def _axis_groups(source: Shape, target: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes, less axes of size 1."""
    ends = [[prod(shape[: n + 1]) for n in range(len(shape))] for shape in (source, target)]
    before = 1
    for end in sorted(set(ends[0]) & set(ends[1]) - {1}):
        old, new = (
            [axis for axis, size in enumerate(shape) if size > 1 and before < totals[axis] <= end]
            for shape, totals in zip((source, target), ends)
        )
        yield old, new
        before = end


class ViewTypeOp(ReinterpretOp):
    """`x.view(dtype)`: the same bytes, the last axis rescaled. Into bias it converts the values."""

    name = "tile.view_type"

    @classmethod
    def converts(cls, sig: Signature) -> bool:
        return sig.results[0].space is Space.BIAS

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        raise OpError("needs a dtype")

    @classmethod
    def check_types(cls, source: Shaped, target: Shaped) -> None:
        if target.space is Space.BIAS:
            super().check_types(source, target)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        cls.compare_shapes(sig)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        source, target = cls.ends(sig)
        length, rest = divmod(source.shape[-1] * source.dtype.bits, target.dtype.bits)
        if cls.converts(sig):
            length = source.shape[-1]
        elif rest or length < 0:
            raise OpError(f"a row of {source} is no whole number of {target.dtype}")
        return (*source.shape[:-1], length)

    @classmethod
    def valid_shape(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        if cls.converts(sig):
            return valid
        old, new = (end.dtype.bits for end in cls.ends(sig))
        columns = math.mul(valid[-1], old // new) if old >= new else math.div(valid[-1], new // old)
        return (*valid[:-1], columns)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        source, target = cls.ends(sig)
        if cls.converts(sig):
            return (target.dtype.nearest(inputs[0]),)
        return (same_bits(inputs[0], source.dtype, target.dtype),)

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        """Fused where it unpacks weights: on long rows, to as many elements or twice as many."""
        source, target = cls.ends(sig)
        divisor = source.dtype.bits // target.dtype.bits
        if source.dtype.bits not in (8, 16) or divisor not in (1, 2) or UNBOUNDED in source.shape:
            return None
        if source.shape[-1] < source.dtype.c0:
            return None
        return Indexing((IndexingMap.identity(source.shape)._replace(divisor=divisor),))


class AssembleOp(TransferOp):
    """`dst[offsets : offsets + x.valid] = x`, in a memref that may have many writers."""

    name = "tile.assemble"
    facts = Fact.MULTI_PRODUCER
    input_counts = (2,)
    targets = only(Space.GM)
    options = (ATOMIC_ADD,)


class AssembleSsaOp(TransferOp):
    """`dst` with `x` written at the offsets, as a new value."""

    name = "tile.assemble_ssa"
    registers_spaces = True
    calc = Calc.MOVE_OUT
    input_counts = (2,)
    targets = TILES
    options = (ATOMIC_ADD,)


class AtomicRmwOp(TransferOp):
    """`dst[w] = mode(dst[w], x)` atomically, for the window w at the offsets."""

    name = "tile.atomic_rmw"
    calc = Calc.MOVE_OUT
    input_counts = (2,)
    targets = only(Space.GM)
    options = (Option.choice("mode", "add", "max", "min"),)

    @classmethod
    def merge(cls, sig: Signature) -> str:
        return {"add": "add", "max": "maximum", "min": "minimum"}[sig.options["mode"]]


class ReduceAccOp(ElementwiseOp):
    """The sum of whole tensors of one shape, such as the parts of a split matmul."""

    name = "tile.reduce_acc"
    calc = Calc.OTHER
    input_counts = range(2, 2**31)
    task_kind = "GMATOMIC"
    types = AddOp.types
    cost = AddOp.cost

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        if sig.results[0].on_chip:
            raise OpError("takes whole tensors; on chip use tile.add")
        require_one_shape(sig.inputs)
        super().check_shapes(sig)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        first, *rest = map(widened, sig.inputs, inputs)
        return (sum(rest, first),)

    def decompose(self) -> Sequence[Opcode]:
        """Like any sum, one of 16-bit floats is formed in f32."""
        result, steps = self.signature.results[0], list[Opcode]()

        def converted(value: SSAValue, dtype: DType) -> SSAValue:
            if Shaped.of(value).dtype is dtype:
                return value
            steps.append(CastOp.get([value], [result._replace(dtype=dtype).tensor()]))
            return steps[-1].result

        total = converted(self.inputs[0], result.dtype.working)
        for value in self.inputs[1:]:
            steps.append(AddOp.get([total, converted(value, result.dtype.working)], [total.type]))
            total = steps[-1].result
        converted(total, result.dtype)
        return steps
