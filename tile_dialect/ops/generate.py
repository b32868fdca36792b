"""The generate family: ops that make values from positions, or fill with a scalar."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import SSAValue
from xdsl.utils.hints import isa

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import ANY_TYPE, BYTES, FLOATS, INTS, UINTS, DType
from ..hardware.units import Pipe
from ..host.lazy import Array, np
from ..numerics.philox import philox_words
from ..types.indexing_maps import Indexing, IndexingMap
from ..types.indices import IndexMath, Indices, Window
from ..types.shaped import Shape
from .compare_select import require_number
from .facts import Calc, Fact
from .opcode import Footprint, Needs, Opcode, Placement, Signature
from .options import SCALAR, Kind, Option
from .vector import COMPOSITE, ElementwiseOp, VectorOp, scalar_operand

_TILE_OFFSET = Option("tile_offset", Kind.INTEGER, default=0)
_START, _STEP = Option("start", Kind.NUMBER, default=0), Option("step", Kind.NUMBER, default=1)
_SEED = tuple(Option(name, Kind.INTEGER, default=0) for name in ("key", "counter0", "counter1"))
_PADS = Option("pad_right", Kind.INTEGER), Option("pad_bottom", Kind.INTEGER)
_FRACTION_BITS = {DType.F32: 23, DType.F16: 10, DType.BF16: 7}


class VecDupOp(ElementwiseOp):
    """`full(r.shape, scalar)`"""

    name = "tile.vec_dup"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (0,)
    types = ANY_TYPE
    options = (SCALAR,)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        """Any shape will do."""

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (scalar_operand(sig, sig.results[0].dtype),)


class PositionedOp(VectorOp):
    """Its values depend on where in the whole tensor a tile lies.

    Its `runtime_option`, an integer, says where that is. So the tiles of one loop can each get
    their own, and it can be part of a fused chain.
    """

    runtime_option = _TILE_OFFSET.name
    whole_options: ClassVar[tuple[str, ...]] = ()
    """Options that restate the shape of the whole tensor, and are left off its tiles."""

    @classmethod
    def position_weights(cls, sig: Signature) -> Shape:
        """What one step along each axis of the result adds to the position."""
        return (*[0] * (sig.results[0].rank - 1), 1)

    @classmethod
    def position_of(cls, sig: Signature) -> int:
        return int(cls.runtime_value(sig))

    @classmethod
    def check_signature(cls, sig: Signature, scalars: Sequence[SSAValue]) -> None:
        if not all(isa(scalar.type, IndexType | IntegerType) for scalar in scalars):
            raise OpError(f"an operand in place of '{cls.runtime_option}' must be an integer")
        super().check_signature(sig, scalars)


class _SequenceOp(PositionedOp, ElementwiseOp):
    """`-> r[n]`, the elements from `tile_offset` on of an endless sequence."""

    input_counts = (0,)

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        if sig.results[0].rank != 1:
            raise OpError(f"the result must have one axis, not be {sig.results[0]}")


class RangeOp(_SequenceOp):
    """`-> start + step * (tile_offset + arange(n))`"""

    name = "tile.range"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED
    pipes = (Pipe.S, Pipe.V)
    types = frozenset({DType.I32, DType.F32})
    options = (_START, _STEP, _TILE_OFFSET)

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        for option in (_START, _STEP):
            require_number(sig, option, sig.results[0].dtype)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        start, step = (sig.results[0].dtype.scalar(sig.options[x.name]) for x in (_START, _STEP))
        return (start + step * (cls.position_of(sig) + np.arange(shape[0], dtype=np.int64)),)

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """None, since it is charged to the scalar unit, which starts it."""
        return 0


class UniformOp(_SequenceOp):
    """`-> r[n]`: Philox-4x32 values in [0, 1), from element `tile_offset` of the stream on."""

    name = "tile.uniform"
    calc = Calc.OTHER
    options = (*_SEED, Option("rounds", Kind.INTEGER, default=10), _TILE_OFFSET)
    scratch = 1
    cost = COMPOSITE

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        if sig.options["rounds"] not in (7, 10):
            raise OpError(f"'rounds' must be 7 or 10, not {sig.options['rounds']}")

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        key, low, high = (sig.options[option.name] % 2**64 for option in _SEED)
        counter, first = low + (high << 64), cls.position_of(sig)
        words = philox_words(key, counter, sig.options["rounds"], first, shape[0])
        steps = 2 ** _FRACTION_BITS[sig.results[0].dtype]
        return ((words % steps).astype(np.float32) / steps,)


class OnehotOp(PositionedOp):
    """`x -> x[..., None] == tile_offset + arange(num_classes)`, as i64."""

    name = "tile.onehot"
    facts = Fact.DYNAMIC_UNALIGNED
    types = INTS | {DType.I8, DType.I64}
    options = (Option("num_classes", Kind.INTEGER), _TILE_OFFSET)
    whole_options = ("num_classes",)

    @classmethod
    def result_type(cls, operand: DType) -> DType:
        return DType.I64

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        if (classes := sig.options["num_classes"]) is None:
            raise OpError("needs 'num_classes' or a shape")
        return *sig.inputs[0].shape, classes

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        if sig.options["num_classes"] is None:
            sig = sig._replace(options={**sig.options, "num_classes": sig.results[0].shape[-1]})
        cls.compare_shapes(sig)

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        return (tuple(range(sig.inputs[0].rank)),)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid = at.requested or (*at.valid[0], sig.results[0].shape[-1])
        return Footprint((Window.corner(valid[:-1]),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (inputs[0][..., None] == cls.position_of(sig) + np.arange(shape[-1]),)


class TriulOp(PositionedOp, ElementwiseOp):
    """`triu(x, diagonal)` if `upper`, else `tril(x, diagonal)`, on the last two axes."""

    name = "tile.triul"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    types = FLOATS | INTS | {DType.I8}
    max_rank = 5
    runtime_option = "diagonal"
    options = (Option("diagonal", Kind.INTEGER, default=0), Option.flag("upper"))

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        if sig.inputs[0].rank < 2:
            raise OpError(f"takes at least two axes, not {sig.inputs[0]}")
        super().check_shapes(sig)

    @classmethod
    def position_weights(cls, sig: Signature) -> Shape:
        return (*[0] * (sig.results[0].rank - 2), 1, -1)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        above, diagonal = np.arange(shape[-1]) - np.arange(shape[-2])[:, None], cls.position_of(sig)
        kept = above >= diagonal if sig.options["upper"] else above <= diagonal
        return (np.where(kept, inputs[0], np.zeros((), inputs[0].dtype)),)


class _FillOp(VectorOp):
    """The valid part of x, in the corner of a result that is otherwise s."""

    types = FLOATS | INTS | UINTS | BYTES

    @classmethod
    def filled(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        """The valid shape of the result, given that of x."""
        raise NotImplementedError

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid = at.requested or cls.filled(sig, at.valid[0], math)
        read = tuple(map(math.min, at.valid[0], valid)) if at.requested else at.valid[0]
        return Footprint((Window.corner(read),), Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x = inputs[0]
        result = np.full(shape, scalar_operand(sig, sig.results[0].dtype), x.dtype)
        result[tuple(map(slice, x.shape))] = x
        return (result,)


class PadOp(_FillOp):
    """Appends `pad_bottom` rows and `pad_right` columns of s to the valid part of x."""

    name = "tile.pad"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    options = (SCALAR, *_PADS)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x, result = sig.inputs[0], sig.results[0]
        if x.rank != result.rank:
            raise OpError(f"{x} and {result} differ in rank")
        due = list(x.shape)
        for axis, option in zip((-1, -2), _PADS):
            stated = sig.options[option.name]
            if -axis > x.rank:
                if stated:
                    raise OpError(f"{x} has no rows to add to")
            elif (pad := result.shape[axis] - due[axis] if stated is None else stated) < 0:
                raise OpError(f"'{option.name}' must not be negative, but is {pad}")
            elif pad and due[axis] < 0:
                raise OpError(f"cannot pad the '?' axis of {x}")
            else:
                due[axis] += pad
        return tuple(due)

    @classmethod
    def filled(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        pads = (new - old for old, new in zip(sig.inputs[0].shape, sig.results[0].shape))
        return tuple(map(math.add, valid, pads))

    @classmethod
    def indexing(cls, sig: Signature, offsets: Sequence[Shape]) -> Indexing | None:
        return Indexing((IndexingMap.identity(sig.inputs[0].shape),), is_piecewise=True)


class FillPadOp(_FillOp):
    """x with everything outside its valid part set to s. All of the result is valid."""

    name = "tile.fillpad"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    max_rank = 2
    options = (SCALAR,)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        return sig.inputs[0].shape

    @classmethod
    def filled(cls, sig: Signature, valid: Indices, math: IndexMath) -> Indices:
        return sig.results[0].shape

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        return (tuple(range(sig.inputs[0].rank)),)

    @classmethod
    def on_tiles(cls, sig: Signature) -> type[Opcode]:
        """A whole tensor has nothing to fill, and the margin of its edge tiles is no part of it."""
        return PadOp
