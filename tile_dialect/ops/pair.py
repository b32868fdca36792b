"""The part of the reduce family that combines two partial results of a tiled reduction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from ..diagnostics import OpError
from ..dtypes import FLOATS, INTS, DType
from ..hardware.units import VectorClass
from ..host.lazy import Array, np
from ..types.indices import IndexMath, Window
from ..types.shaped import Shape, Shaped
from .facts import Calc, Fact
from .formulas import ufunc
from .opcode import Footprint, Needs, Opcode, Placement, Signature, require_same_type
from .vector import VectorOp, widened
from .view import AssembleSsaOp, ViewOp


class _CombineOp(VectorOp):
    """The second half of the operands may be shorter than the first, which then passes through."""

    calc = Calc.BROADCAST
    family = "reduce"
    elementwise = True
    cost = (VectorClass.BINARY,)
    formula: ClassVar[Callable[[Array, Array], Array]]

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        a, b = sig.inputs[0], sig.inputs[-1]
        if a.rank != b.rank or any(size > limit for size, limit in zip(b.shape, a.shape)):
            raise OpError(f"{b} must fit inside {a}")
        return a.shape

    @classmethod
    def needs(cls, sig: Signature) -> Needs | None:
        if sig.inputs[0].shape != sig.inputs[-1].shape:
            return None
        return (tuple(range(sig.results[0].rank)),) * len(sig.inputs)

    def decompose(self) -> Sequence[Opcode] | None:
        """The corner that both halves have is combined, and put back into the first."""
        half, (a, *_, b) = len(self.inputs) // 2, self.signature.inputs
        if a.shape == b.shape or not (a.is_static and b.is_static):
            return None
        firsts, seconds, origin = self.inputs[:half], self.inputs[half:], (0,) * a.rank
        views = [ViewOp.get([x], [y.type], offsets=[origin]) for x, y in zip(firsts, seconds)]
        combine = self.get([*(view.result for view in views), *seconds], [y.type for y in seconds])
        stores = (
            AssembleSsaOp.get([corner, x], [x.type], offsets=[(), origin])
            for corner, x in zip(combine.outputs, firsts)
        )
        return [*views, combine, *stores]

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid = at.requested or at.valid[0]
        whole, corner = Window.corner(valid), Window.corner([*map(math.min, valid, at.valid[-1])])
        half = len(sig.inputs) // 2
        return Footprint((whole,) * half + (corner,) * half, whole, valid)


def _corner(of: Array) -> tuple[slice, ...]:
    return tuple(map(slice, of.shape))


class PairOp(_CombineOp):
    """`a, b -> r`"""

    input_counts = (2,)
    types = FLOATS | INTS

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        a, b = map(widened, sig.inputs, inputs)
        result = a.copy()
        result[_corner(b)] = cls.formula(a[_corner(b)], b)
        return (result,)


class PairSumOp(PairOp):
    """`a + b`"""

    name = "tile.pairsum"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED
    formula = ufunc("add")


class PairProdOp(PairOp):
    """`a * b`"""

    name = "tile.pairprod"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED
    formula = ufunc("multiply")


class PairMaxOp(PairOp):
    """`maximum(a, b)`"""

    name = "tile.pairmax"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED
    formula = ufunc("maximum")


class PairMinOp(PairOp):
    """`minimum(a, b)`"""

    name = "tile.pairmin"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED
    formula = ufunc("minimum")


class PairArgOp(_CombineOp):
    """`v0, i0, v1, i1 -> v, i`: the first pair where `formula(v0, v1)` holds or v0 is NaN."""

    input_counts = (4,)
    elementwise = False
    cost = (VectorClass.CAST,) * 3

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 2

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return DType.I32 if number else sig.inputs[0].dtype

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        operands = (*sig.inputs, *sig.results)
        require_same_type("the values", *operands[::2])
        for values, indices in zip(operands[::2], operands[1::2]):
            if indices.dtype is not DType.I32 or indices.shape != values.shape:
                raise OpError(f"indices must be i32 and shaped like {values}, not {indices}")

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        v0, i0, v1, i1 = map(widened, sig.inputs, inputs)
        values, indices, corner = v0.copy(), i0.copy(), _corner(v1)
        keep = cls.formula(v0[corner], v1) | np.isnan(v0[corner])
        values[corner] = np.where(keep, v0[corner], v1)
        indices[corner] = np.where(keep, i0[corner], i1)
        return values, indices


class PairArgMaxOp(PairArgOp):
    """The greater value and its index; the first on a tie."""

    name = "tile.pairargmax"
    formula = ufunc("greater_equal")


class PairArgMinOp(PairArgOp):
    """The lesser value and its index; the first on a tie."""

    name = "tile.pairargmin"
    formula = ufunc("less_equal")
