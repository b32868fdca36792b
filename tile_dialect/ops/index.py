"""The index family, as far as it works inside ub: gathers and scatters of a tile.

Indices are read at run time, and one outside the valid part of its axis is an error. Those that
name one place twice are applied in row-major order.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod

from xdsl.ir import Attribute, SSAValue

from ..chips import Chip
from ..diagnostics import OpError, format_shape
from ..dtypes import ADDRESSABLE, BYTES, FLOATS, INTS, UINTS, DType, list_types
from ..hardware.units import VectorClass
from ..host.lazy import Array, np
from ..numerics.indexing import add_slices, along_axis, in_range, put, take
from ..types.indexing_maps import Indexing, IndexingMap
from ..types.indices import IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped, is_memref, spliced
from .cast import CastOp
from .compare_select import require_number
from .facts import Calc, Fact
from .layout import checked_axis
from .opcode import Footprint, Opcode, Placement, Signature, require_same_type
from .options import SCALAR, Kind, NumberedChoice, Option, OptionValue
from .scalar_pipe import ELEMENT_CYCLES, ScalarUnitOp
from .vector import VectorOp, scalar_operand, widened
from .view import ReshapeOp, ViewOp

INDEX_TYPES = frozenset({DType.I32, DType.I64})

AXIS = Option("axis", Kind.INTEGER, default=0)
ALPHA = Option("alpha", Kind.NUMBER, default=1)
REDUCE = NumberedChoice("reduce", Kind.TEXT, default="none", choices=("none", "add", "multiply"))


def axis_of(sig: Signature) -> int:
    """The indexed axis of the first operand."""
    return checked_axis(sig.inputs[0], sig.options[AXIS.name])


def require_indices(indices: Shaped, types: Collection[DType] = INDEX_TYPES) -> None:
    if indices.dtype not in types:
        raise OpError(f"indices must be {list_types(types)}, not {indices.dtype}")


def require_shape(what: str, operand: Shaped, shape: Shape) -> None:
    """A `?` on either side fits any size."""
    sizes = zip(operand.shape, shape)
    if operand.rank != len(shape) or any(a != b and min(a, b) >= 0 for a, b in sizes):
        found, due = format_shape(operand.shape), format_shape(shape)
        raise OpError(f"{what} must have shape {due}, not {found}")


def _require_within(indices: Shaped, what: str, other: Shaped, axis: int | None) -> None:
    if indices.rank != other.rank:
        raise OpError(f"the indices {indices} and {what} {other} differ in rank")
    for n, (size, limit) in enumerate(zip(indices.shape, other.shape)):
        if n != axis and size > limit:
            raise OpError(f"the indices {indices} are larger than {what} {other} on axis {n}")


def _within(sizes: Indices, x: Indices, axis: int, math: IndexMath) -> Indices:
    """`sizes`, cut to the valid part of x on every axis but the indexed one."""
    return tuple(size if n == axis else math.min(size, x[n]) for n, size in enumerate(sizes))


def take_footprint(sig: Signature, at: Placement) -> Footprint:
    axis, (x, indices) = axis_of(sig), at.valid
    valid = at.requested or spliced(x, axis, *indices)
    end = axis + len(indices)
    reads = (*valid[:axis], x[axis], *valid[end:]), valid[axis:end]
    return Footprint(tuple(map(Window.corner, reads)), Window.corner(valid), valid)


def check_index_add(sig: Signature) -> None:
    x, source, indices = sig.inputs
    require_same_type("x and the source", x, source)
    require_indices(indices)
    require_number(sig, ALPHA, x.dtype)
    require_shape("the indices", indices, (-1,))
    require_shape("the source", source, spliced(x.shape, axis_of(sig), *indices.shape))


def index_add_reads(sig: Signature, at: Placement, math: IndexMath) -> tuple[Window, Window]:
    """The windows of the source and of the indices."""
    axis, (x, source, (count,)) = axis_of(sig), at.valid
    count = math.min(count, source[axis])
    sizes = _within(spliced(source, axis, count), x, axis, math)
    return Window.corner(sizes), Window.corner([count])


def scaled_source(sig: Signature, source: Array) -> Array:
    x = sig.inputs[0]
    with np.errstate(all="ignore"):
        return widened(x, source) * widened(x, x.dtype.scalar(sig.options[ALPHA.name]))


def in_working_type(op: Opcode, factor: Option) -> Sequence[Opcode] | None:
    """An op that accumulates in 16-bit floats, as one in f32 between casts.

    However its indices are then cut into tiles, each element is rounded only once.
    """
    sig, parts = op.signature, list[Opcode]()
    dtype = sig.inputs[0].dtype
    if dtype.working is dtype or not sig.results:
        return None

    def emit(opcode: type[Opcode], value: SSAValue, shape: Shape, to: DType) -> SSAValue:
        parts.append(opcode.get([value], [Shaped(shape, to).tensor()]))
        return parts[-1].result

    def cast(value: SSAValue, to: DType) -> SSAValue:
        shape, source, _ = Shaped.of(value)
        if is_memref(value):
            value = emit(ViewOp, value, shape, source)
        if len(shape) <= CastOp.max_rank:
            return emit(CastOp, value, shape, to)
        flat = (prod(shape),)
        return emit(
            ReshapeOp, emit(CastOp, emit(ReshapeOp, value, flat, source), flat, to), shape, to
        )

    inputs = list(op.inputs)
    for number, operand in enumerate(sig.inputs):
        if operand.dtype is dtype:
            inputs[number] = cast(inputs[number], dtype.working)
    attributes: dict[str, OptionValue | Attribute] = {**op.option_attributes()}
    if factor.name in attributes:
        attributes[factor.name] = float(dtype.scalar(sig.options[factor.name]))
    parts.append(op.get(inputs, [inputs[0].type], attributes))
    cast(parts[-1].result, dtype)
    return parts


class _IndexedOp(VectorOp):
    """`x, i, ... -> r`. All but the indices have one type."""

    input_counts = (2,)
    types = FLOATS | INTS
    cost = (VectorClass.BINARY,) * 4

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        x, indices, *others = sig.inputs
        require_indices(indices)
        require_same_type("the values and the result", x, *others, *sig.results)


class _GatherOp(_IndexedOp):
    """It touches only the elements that it picks, so the size of x does not count."""

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return super().cycles(sig, chip, (), write)

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return super().work(sig, chip, (), write)


class GatherFromUbOp(_GatherOp):
    """`x, i -> take(x, i, axis)`, with both in ub."""

    name = "tile.gather_from_ub"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED
    types = ADDRESSABLE
    options = (AXIS,)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x, indices = sig.inputs
        return spliced(x.shape, axis_of(sig), *indices.shape)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        return take_footprint(sig, at)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (take(inputs[0], inputs[1], axis_of(sig)),)


class GatherElementOp(_GatherOp):
    """`x, i -> r`, shaped as i: `r[p] = x[p with p[axis] = i[p]]`."""

    name = "tile.gather_element"
    calc = Calc.OTHER
    facts = Fact.GATHER_ELEMENT | Fact.DYNAMIC_UNALIGNED
    options = (AXIS,)
    scratch = 1

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x, indices = sig.inputs
        _require_within(indices, "x", x, axis_of(sig))
        return indices.shape

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        axis, (x, indices) = axis_of(sig), at.valid
        valid = at.requested or _within(indices, x, axis, math)
        reads = Window.corner(spliced(valid, axis, x[axis])), Window.corner(valid)
        return Footprint(reads, Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        axis, (x, indices) = axis_of(sig), inputs
        return (x[along_axis(indices, x.shape[axis], axis)],)


class GatherMaskOp(VectorOp):
    """`x[..., pattern - 1 :: 2]` for patterns 1 and 2, `x[..., pattern - 3 :: 4]` to 6, x for 7."""

    name = "tile.gather_mask"
    calc = Calc.OTHER
    facts = Fact.GATHER_MASK | Fact.DYNAMIC_UNALIGNED
    types = FLOATS | INTS | UINTS
    options = (Option("pattern", Kind.INTEGER, required=True),)

    @classmethod
    def picks(cls, sig: Signature) -> tuple[int, int]:
        """The first column, and the stride."""
        pattern = sig.options["pattern"]
        if not 1 <= pattern <= 7:
            raise OpError(f"'pattern' must be 1 to 7, not {pattern}")
        return (pattern - 1, 2) if pattern < 3 else (pattern - 3, 4) if pattern < 7 else (0, 1)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        (*outer, length), (_, stride) = sig.inputs[0].shape, cls.picks(sig)
        if length % stride:
            raise OpError(f"the stride {stride} does not divide rows of {length} elements")
        return (*outer, length // stride)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        (first, stride), (*outer, length) = cls.picks(sig), at.valid[0]
        if at.requested:
            outer, length = at.requested[:-1], math.mul(at.requested[-1], stride)
        valid = (*outer, math.div(math.add(length, stride - 1 - first), stride))
        return Footprint((Window.corner([*outer, length]),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        first, stride = cls.picks(sig)
        return (inputs[0][..., first::stride],)

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        """It takes whole groups of elements, and picks from them itself."""
        same = IndexingMap.identity(sig.inputs[0].shape)
        return Indexing((same._replace(scale=cls.picks(sig)[1]),))


class GatherMaskBuildinOp(GatherMaskOp):
    """`gather_mask`, under the name that it has before tiling."""

    name = "tile.gather_mask_buildin"
    facts = Fact.DYNAMIC_UNALIGNED


class ScatterOp(ScalarUnitOp, _IndexedOp):
    """`x, i, src -> r`: x, but that `r[p with p[axis] = i[p]]` takes `src[p]` by `reduce`."""

    name = "tile.scatter"
    calc = Calc.OTHER
    facts = Fact.SCATTER | Fact.DYNAMIC_UNALIGNED
    input_counts = (3,)
    types = FLOATS | INTS | BYTES
    options = (AXIS, REDUCE)
    reuses_input = 0
    scratch = 1

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x, indices, *sources = sig.inputs
        _require_within(indices, "x", x, axis_of(sig))
        for source in sources:
            _require_within(indices, "the source", source, None)
        return x.shape

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid, used = at.requested or at.valid[0], tuple(map(math.min, at.valid[1], at.valid[-1]))
        read = Window.corner(_within(used, valid, axis_of(sig), math))
        kept = Window.corner(valid)
        return Footprint((kept, *[read] * len(sig.inputs[1:])), kept, valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, axis, reduce = sig.inputs[0], axis_of(sig), sig.options[REDUCE.name]
        result, indices = widened(x, inputs[0]).copy(), inputs[1]
        values = widened(x, inputs[2]) if inputs[2:] else scalar_operand(sig, x.dtype)
        places, merge = along_axis(indices, shape[axis], axis), None if reduce == "none" else reduce
        put(result, places, np.broadcast_to(values, indices.shape), merge)
        return (result,)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return ELEMENT_CYCLES * len(reads) * prod(reads[1])

    def decompose(self) -> Sequence[Opcode] | None:
        plain = self.signature.options[REDUCE.name] == "none"
        return None if plain else in_working_type(self, SCALAR)


class ScatterElementOp(ScatterOp):
    """`x, i -> r`, as `scatter` with s for every element of the source."""

    name = "tile.scatter_element"
    facts = Fact.SCATTER_ELEMENT | Fact.DYNAMIC_UNALIGNED
    input_counts = (2,)
    options = (AXIS, REDUCE, SCALAR)
    scratch = 0


class ScatterScalarOp(ScatterElementOp):
    """`x, i -> r`, the same as `scatter_element`."""

    name = "tile.scatter_scalar"
    facts = Fact(0)


class ScatterUpdateOp(ScalarUnitOp, _IndexedOp):
    """`x, i[n] -> r`, where `r[i[j]] = x[j]` along the first axis, and other rows are zero."""

    name = "tile.scatter_update"
    calc = Calc.OTHER
    types = ADDRESSABLE

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        """A result may have any number of rows."""
        return sig.inputs[0].shape

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        x, indices = sig.inputs
        require_shape("the indices", indices, x.shape[:1])
        require_shape("the result", sig.results[0], (-1, *x.shape[1:]))

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid = at.requested or (sig.results[0].shape[0], *at.valid[0][1:])
        count = math.min(at.valid[0][0], at.valid[1][0])
        reads = Window.corner([count, *valid[1:]]), Window.corner([count])
        return Footprint(reads, Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        result = np.zeros(shape, inputs[0].dtype)
        put(result, [in_range(inputs[1], shape[0], 0)], inputs[0])
        return (result,)


class IndexAddUbOp(VectorOp):
    """`x, src, i[n] -> r`: x, but that slice `i[j]` along `axis` gains `alpha *` slice j of src."""

    name = "tile.index_add_ub"
    calc = Calc.OTHER
    facts = Fact.INDEX_ADD | Fact.DYNAMIC_UNALIGNED
    input_counts = (3,)
    types = FLOATS | INTS
    max_rank = 5
    options = (AXIS, ALPHA)
    reuses_input = 0
    scratch = 1
    cost = (VectorClass.SIMPLE, VectorClass.BINARY)

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        require_same_type("x and the result", sig.inputs[0], *sig.results)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        check_index_add(sig)
        return sig.inputs[0].shape

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid = at.requested or at.valid[0]
        reads = index_add_reads(sig, at._replace(valid=(valid, *at.valid[1:])), math)
        return Footprint((Window.corner(valid), *reads), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, source, indices = inputs
        result = widened(sig.inputs[0], x).copy()
        if source.size:
            add_slices(result, indices, scaled_source(sig, source), axis_of(sig))
        return (result,)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """The instructions for one slice, for each index."""
        (count,), one = reads[2], spliced(reads[1], axis_of(sig), 1)
        return count * (ELEMENT_CYCLES + super().cycles(sig, chip, (), one))

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return super().work(sig, chip, (), reads[1])

    def decompose(self) -> Sequence[Opcode] | None:
        return in_working_type(self, ALPHA)
