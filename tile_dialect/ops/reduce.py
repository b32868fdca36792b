"""The reduce family: reductions and scans along one axis. Partial results meet in `pair`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, prod
from typing import ClassVar

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import BLOCK_BYTES, FLOATS, INTS, DType
from ..hardware.units import REPEAT_BYTES, VectorClass
from ..host.lazy import Array, np
from ..types.indices import IndexMath, Window
from ..types.shaped import Shape, Shaped, ceil_div, spliced
from . import pair
from .broadcast import ExpandOp
from .facts import Calc, Fact
from .layout import checked_axis
from .opcode import Footprint, Need, Needs, Opcode, Placement, Signature
from .options import Kind, Option
from .vector import VectorOp, widened

_AXIS = Option("axis", Kind.INTEGER, default=-1)


class AxisOp(VectorOp):
    """Each result element needs all of the operand along the reduction axis."""

    calc = Calc.REDUCE
    options = (_AXIS,)
    cost = (VectorClass.BINARY,)
    keeps_axis: ClassVar[bool] = False
    """Whether the result is as long as the operand on that axis. Otherwise its size is 1."""
    last_axis: ClassVar[bool | None] = None
    """On chip, whether the axis must be the last or must not be. None if it may be any."""

    @classmethod
    def axis(cls, sig: Signature) -> int:
        return sig.options.get(_AXIS.name, -1) % sig.inputs[0].rank

    @classmethod
    def along_rows(cls, sig: Signature) -> bool:
        return cls.axis(sig) == sig.inputs[0].rank - 1

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x = sig.inputs[0]
        axis = checked_axis(x, sig.options.get(_AXIS.name, -1))
        if x.shape[axis] == 0:
            raise OpError(f"axis {axis} of {x} is empty")
        if cls.last_axis is False and cls.along_rows(sig):
            raise OpError(f"takes any axis but the last; for that use {cls.on_tiles(sig).name}")
        if cls.last_axis and x.on_chip and not cls.along_rows(sig):
            raise OpError(f"on chip takes only the last axis; use {cls.on_tiles(sig).name}")
        reduced = spliced(x.shape, axis, 1)
        return x.shape if cls.keeps_axis else reduced

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        axis = cls.axis(sig)
        return (tuple(Need.WHOLE if n == axis else n for n in range(sig.inputs[0].rank)),)

    @classmethod
    def undivided_axes(cls, sig: Signature) -> tuple[int, ...]:
        return (cls.axis(sig),) if cls.keeps_axis else ()

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        axis, length = cls.axis(sig), at.valid[0][cls.axis(sig)]
        read, write = list(at.requested or at.valid[0]), list(at.requested or at.valid[0])
        read[axis] = length
        # Over an empty axis a whole tensor reduces to the identity, and a tile to nothing.
        reduced = 1 if sig.inputs[0].shape[axis] < 0 else math.min(length, 1)
        write[axis] = length if cls.keeps_axis else reduced
        valid = at.requested or tuple(write)
        return Footprint((Window.corner(read),), Window.corner(write), valid)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        if not cls.along_rows(sig):
            return super().cycles(sig, chip, reads, write)
        # A row is folded onto one repeat with binary ops, and that repeat is then reduced.
        rows = prod(reads[0][:-1])
        folds = ceil_div(reads[0][-1] * sig.inputs[0].dtype.size, REPEAT_BYTES) - 1
        reduce, binary = chip.vector[VectorClass.REDUCE], chip.vector[VectorClass.BINARY]
        folding = binary.fixed + rows * folds * cls.slope(sig, chip) if folds > 0 else 0
        return folding + reduce.fixed + rows * reduce.slope


@dataclass(frozen=True)
class Reduction:
    """One way to combine the elements along the reduction axis."""

    ufunc: str
    types: frozenset[DType]
    pair: type[pair.PairOp]
    float_identity: float
    exact: bool
    """Whether partial results lose nothing by being rounded to the operand's type."""

    def identity(self, dtype: DType) -> float:
        if dtype.is_float:
            return self.float_identity
        half = 1 << (8 * dtype.size - 1)
        return int(max(-half, min(half - 1, self.float_identity)))


SUM = Reduction("add", INTS | {DType.F32, DType.BF16}, pair.PairSumOp, 0.0, exact=False)
PROD = Reduction("multiply", INTS | {DType.F32, DType.BF16}, pair.PairProdOp, 1.0, exact=False)
MAX = Reduction("maximum", INTS | FLOATS, pair.PairMaxOp, -inf, exact=True)
MIN = Reduction("minimum", INTS | FLOATS, pair.PairMinOp, inf, exact=True)

_REDUCE_OPS: dict[tuple[Reduction, bool | None], type[ReduceOp]] = {}


class ReduceOp(AxisOp):
    """`x -> r`, with the axis kept at size 1. The order of combining is unspecified."""

    reduction: ClassVar[Reduction]
    scratch = 1

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "reduction" in vars(cls):
            cls.types, cls.is_exact = cls.reduction.types, cls.reduction.exact
            _REDUCE_OPS.setdefault((cls.reduction, cls.last_axis), cls)

    @classmethod
    def on_tiles(cls, sig: Signature) -> type[Opcode]:
        return _REDUCE_OPS[cls.reduction, cls.along_rows(sig)]

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x = widened(sig.inputs[0], inputs[0])
        if x.size == 0:
            return (np.array(cls.reduction.identity(sig.inputs[0].dtype), x.dtype),)
        # NumPy adds down a column one row at a time, which in f32 drifts on long columns.
        drifts = x.dtype.kind == "f" and not cls.reduction.exact and not cls.along_rows(sig)
        combine = getattr(np, cls.reduction.ufunc)
        return (combine.reduce(x, cls.axis(sig), np.float64 if drifts else x.dtype, keepdims=True),)


def cycles_by_blocks(tile: Shaped, sizes: Shape, chip: Chip) -> float:
    """Of reducing whole rows in rounds, each of which leaves one value of every block."""
    rate, cycles = chip.vector[VectorClass.BLOCK_REDUCE], 0.0
    rows, length = prod(sizes[:-1]), sizes[-1]
    while length > 1:
        length = ceil_div(tile.dtype.bytes_of(length), BLOCK_BYTES)
        cycles += rate.fixed + rate.slope * ceil_div(rows * length * BLOCK_BYTES, REPEAT_BYTES)
    return max(cycles, rate.fixed)


class _SingleOp(ReduceOp):
    """Any axis of a whole tensor, and the last axis of a tile."""

    last_axis = True


class _LineOp(ReduceOp):
    """Any axis but the last."""

    last_axis = False


class _RowExpandOp(ReduceOp):
    """Reduces the last axis, and fills each row with its result."""

    options = ()
    keeps_axis = True
    scratch = 0

    def decompose(self) -> Sequence[Opcode]:
        sig = self.signature
        x = sig.inputs[0]
        reduced = self.on_tiles(sig).get(
            self.inputs, [x._replace(shape=(*x.shape[:-1], 1)).tensor()]
        )
        return reduced, ExpandOp.get(reduced.results, [x.tensor()])


class RowSumSingleOp(_SingleOp):
    """`x.sum(axis, keepdims=True)`"""

    name = "tile.rowsum_single"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    reduction = SUM


class RowSumLineOp(_LineOp):
    """`x.sum(axis, keepdims=True)`"""

    name = "tile.rowsumline"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    reduction = SUM


class RowProdSingleOp(_SingleOp):
    """`x.prod(axis, keepdims=True)`"""

    name = "tile.rowprod_single"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    reduction = PROD


class RowProdLineOp(_LineOp):
    """`x.prod(axis, keepdims=True)`"""

    name = "tile.rowprodline"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    reduction = PROD


class RowMaxSingleOp(_SingleOp):
    """`x.max(axis, keepdims=True)`"""

    name = "tile.rowmax_single"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    reduction = MAX


class RowMaxLineOp(_LineOp):
    """`x.max(axis, keepdims=True)`"""

    name = "tile.rowmaxline"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    reduction = MAX
    scratch = 0


class RowMinSingleOp(_SingleOp):
    """`x.min(axis, keepdims=True)`"""

    name = "tile.rowmin_single"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    reduction = MIN


class RowMinLineOp(_LineOp):
    """`x.min(axis, keepdims=True)`"""

    name = "tile.rowminline"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    reduction = MIN
    scratch = 0


class RowExpMaxOp(_RowExpandOp):
    """`broadcast_to(x.max(-1, keepdims=True), x.shape)`"""

    name = "tile.rowexpmax"
    facts = Fact.UNARY | Fact.LASTUSE | Fact.NO_BF16_2201
    reduction = MAX


class RowExpSumOp(_RowExpandOp):
    """`broadcast_to(x.sum(-1, keepdims=True), x.shape)`"""

    name = "tile.rowexpsum"
    facts = Fact.UNARY | Fact.NO_BF16_2201
    reduction = SUM


class RowMaxOp(_RowExpandOp):
    """`broadcast_to(x.max(-1, keepdims=True), x.shape)`"""

    name = "tile.rowmax"
    facts = Fact.UNARY | Fact.LASTUSE | Fact.NO_BF16_2201
    reduction = MAX


class RowSumOp(_RowExpandOp):
    """`broadcast_to(x.sum(-1, keepdims=True), x.shape)`"""

    name = "tile.rowsum"
    facts = Fact.UNARY | Fact.LASTUSE | Fact.NO_BF16_2201
    reduction = SUM


_ARG_OPS: dict[tuple[str, bool | None], type[ArgReduceOp]] = {}


class ArgReduceOp(AxisOp):
    """Finds the first maximum or minimum along the axis. Its i32 index counts from the tile."""

    scratch = 1
    cost = (VectorClass.CAST,) * 2
    find: ClassVar[str]
    with_value: ClassVar[bool] = True
    """Whether the maxima or minima are a result too, before their indices."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _ARG_OPS[cls.find, cls.last_axis] = cls

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 1 + cls.with_value

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return DType.I32 if number == cls.with_value else sig.inputs[0].dtype

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        if sig.results[-1].dtype is not DType.I32:
            raise OpError(f"indices are i32, not {sig.results[-1].dtype}")
        if cls.with_value:
            super().check_types(sig)

    @classmethod
    def on_tiles(cls, sig: Signature) -> type[Opcode]:
        return cls.with_values(sig) if cls.with_value else cls

    @classmethod
    def with_values(cls, sig: Signature) -> type[Opcode]:
        """The opcode that gives a tile's maxima or minima too."""
        return _ARG_OPS[cls.find, cls.along_rows(sig)]

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, axis = widened(sig.inputs[0], inputs[0]), cls.axis(sig)
        if x.size == 0:
            found = np.array(-inf if cls.find == "argmax" else inf), np.array(0)
            return found if cls.with_value else found[1:]
        indices = getattr(np, cls.find)(x, axis, keepdims=True)
        return (np.take_along_axis(x, indices, axis), indices) if cls.with_value else (indices,)


class RowArgMaxSingleOp(ArgReduceOp):
    """`x.argmax(axis, keepdims=True)`"""

    name = "tile.rowargmax_single"
    facts = Fact.NO_BF16
    find = "argmax"
    with_value = False


class RowArgMaxWithValueSingleOp(ArgReduceOp):
    """The greatest value of each row, and its index."""

    name = "tile.rowargmaxwithvalue_single"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    find = "argmax"
    last_axis = True


class RowArgMaxWithValueLineOp(ArgReduceOp):
    """The greatest value along an axis that is not the last, and its index."""

    name = "tile.rowargmaxwithvalue_line"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    find = "argmax"
    last_axis = False


class RowArgMinSingleOp(ArgReduceOp):
    """`x.argmin(axis, keepdims=True)`"""

    name = "tile.rowargmin_single"
    facts = Fact.NO_BF16
    find = "argmin"
    with_value = False


class RowArgMinWithValueSingleOp(ArgReduceOp):
    """The least value of each row, and its index."""

    name = "tile.rowargminwithvalue_single"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    find = "argmin"
    last_axis = True


class RowArgMinWithValueLineOp(ArgReduceOp):
    """The least value along an axis that is not the last, and its index."""

    name = "tile.rowargminwithvalue_line"
    facts = Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    find = "argmin"
    last_axis = False


class ScanOp(AxisOp):
    """An inclusive running reduction."""

    keeps_axis = True
    cost = (VectorClass.BINARY,) * 4
    reduction: ClassVar[Reduction]

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x = widened(sig.inputs[0], inputs[0])
        return (getattr(np, cls.reduction.ufunc).accumulate(x, cls.axis(sig), x.dtype),)


class CumSumOp(ScanOp):
    """`cumsum(x, axis)`"""

    name = "tile.cum_sum"
    calc = Calc.OTHER
    facts = Fact.CUM_SUM | Fact.DYNAMIC_UNALIGNED
    types = FLOATS | INTS | {DType.I64}
    reduction = SUM


class CumProdOp(ScanOp):
    """`cumprod(x, axis)`"""

    name = "tile.cum_prod"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED
    reduction = PROD
