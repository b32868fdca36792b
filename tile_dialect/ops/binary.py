"""The binary family: `a, b -> r`. Ranks are equal, and an axis of size 1 broadcasts."""

from __future__ import annotations

from collections.abc import Sequence

from ..diagnostics import OpError
from ..dtypes import BYTES, FLOATS, INTS, UINTS, DType
from ..hardware.units import VectorClass
from ..host.lazy import Array
from ..types.shaped import Shape
from . import formulas
from .facts import Calc, Fact
from .formulas import ufunc
from .opcode import Need, Needs, Signature
from .options import SCALAR
from .unary import BIT_TYPES
from .vector import COMPOSITE, ElementwiseOp, scalar_operand


class BinaryOp(ElementwiseOp):
    """`a, b -> r`"""

    calc = Calc.BROADCAST
    input_counts = (2,)
    cost = (VectorClass.BINARY,)


class _ArithmeticOp(BinaryOp):
    types = FLOATS | INTS
    types_3510 = UINTS | BYTES


class _BitwiseOp(BinaryOp):
    types = BIT_TYPES
    types_3510 = frozenset({DType.I32})


class _ShiftOp(BinaryOp):
    types = frozenset({DType.I16, DType.U16})
    types_3510 = BYTES | {DType.I32, DType.U32}
    scratch = 1


class _ShapedAsFirstOp(BinaryOp):
    """Only b broadcasts."""

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        a, b = sig.inputs
        if super().infer_shape(sig, number) != a.shape:
            raise OpError(f"only b broadcasts, and {b} is larger than {a}")
        return a.shape


class AddOp(_ArithmeticOp):
    """`a + b`"""

    name = "tile.add"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16 | Fact.NO_BF16
    formula = ufunc("add")


class SubOp(_ArithmeticOp):
    """`a - b`"""

    name = "tile.sub"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16 | Fact.NO_BF16
    formula = ufunc("subtract")


class MulOp(_ArithmeticOp):
    """`a * b`"""

    name = "tile.mul"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16 | Fact.NO_BF16
    types_3510 = UINTS
    formula = ufunc("multiply")


class DivOp(BinaryOp):
    """`a / b`"""

    name = "tile.div"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    cost = (VectorClass.DIV,)
    formula = ufunc("divide")


class MaximumOp(_ArithmeticOp):
    """`maximum(a, b)`"""

    name = "tile.maximum"
    is_exact = True
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201
    formula = ufunc("maximum")


class MinimumOp(_ArithmeticOp):
    """`minimum(a, b)`"""

    name = "tile.minimum"
    is_exact = True
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201
    formula = ufunc("minimum")


class ModOp(BinaryOp):
    """The remainder with the sign of a."""

    name = "tile.mod"
    is_exact = True
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16_2201 | Fact.NO_BF16
    cost = (VectorClass.DIV, VectorClass.CAST, VectorClass.BINARY, VectorClass.BINARY)
    formula = ufunc("fmod")


class RemOp(BinaryOp):
    """The remainder with the sign of b."""

    name = "tile.rem"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    types = FLOATS | INTS
    scratch = 1
    cost = ModOp.cost
    formula = formulas.remainder


class FloorDivOp(BinaryOp):
    """`a // b`, exactly."""

    name = "tile.floordiv"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    types = frozenset({DType.I32})
    scratch = 1
    cost = ModOp.cost
    formula = formulas.floor_divide


class PowOp(BinaryOp):
    """`a ** b`. With a negative integer exponent, truncated toward zero."""

    name = "tile.pow"
    calc = Calc.ELMWISE
    types = FLOATS | INTS | BYTES
    scratch = 1
    cost = (VectorClass.LN, VectorClass.BINARY, VectorClass.EXP)
    formula = formulas.power


class GcdOp(BinaryOp):
    """The greatest common divisor."""

    name = "tile.gcd"
    types = INTS | BYTES
    cost = COMPOSITE
    formula = ufunc("gcd")


class Atan2Op(BinaryOp):
    """`arctan2(a, b)`"""

    name = "tile.atan2"
    scratch = 1
    cost = COMPOSITE
    formula = ufunc("arctan2")


class HypotOp(BinaryOp):
    """`sqrt(a * a + b * b)`"""

    name = "tile.hypot"
    facts = Fact.DYNAMIC_UNALIGNED
    scratch = 1
    cost = (VectorClass.BINARY, VectorClass.BINARY, VectorClass.BINARY, VectorClass.SQRT)
    formula = ufunc("hypot")


class CopysignOp(BinaryOp):
    """a with the sign of b."""

    name = "tile.copysign"
    is_exact = True
    facts = Fact.BINARY | Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    scratch = 1
    cost = (VectorClass.SIMPLE, VectorClass.SIMPLE, VectorClass.BINARY)
    formula = ufunc("copysign")


class BitwiseAndOp(_BitwiseOp):
    """`a & b`"""

    name = "tile.bitwiseand"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201
    formula = ufunc("bitwise_and")


class BitwiseOrOp(_BitwiseOp):
    """`a | b`"""

    name = "tile.bitwiseor"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201
    formula = ufunc("bitwise_or")


class BitwiseXorOp(_BitwiseOp):
    """`a ^ b`"""

    name = "tile.bitwisexor"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    scratch = 1
    formula = ufunc("bitwise_xor")


class BitwiseLeftShiftOp(_ShiftOp):
    """`a << b`"""

    name = "tile.bitwiseleftshift"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    formula = ufunc("left_shift")


class BitwiseRightShiftOp(_ShiftOp):
    """`a >> b`, arithmetic if a is signed."""

    name = "tile.bitwiserightshift"
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    formula = ufunc("right_shift")


class LogicalAndOp(BinaryOp):
    """`(a != 0) & (b != 0)`, as bool."""

    name = "tile.logicaland"
    calc = Calc.ELMWISE
    facts = Fact.LOGICALAND | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    types = FLOATS | INTS | BYTES | {DType.BOOL}
    scratch = 1
    cost = (VectorClass.CAST, VectorClass.CAST, VectorClass.BINARY)
    formula = ufunc("logical_and")

    @classmethod
    def result_type(cls, operand: DType) -> DType:
        return DType.BOOL


class ExpandExpDifOp(_ShapedAsFirstOp):
    """`exp(a - b)`, where b has size 1 on the last or the second-last axis."""

    name = "tile.expandexpdif"
    calc = Calc.ELMWISE
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    cost = (VectorClass.BINARY, VectorClass.EXP)
    formula = formulas.exp_of_difference

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        if 1 not in sig.inputs[1].shape[-2:]:
            raise OpError("b must have size 1 on its last or second-last axis")
        super().check_shapes(sig)


class AxpyOp(_ShapedAsFirstOp):
    """`a + scalar * b`, in the buffer of a."""

    name = "tile.axpy"
    types = FLOATS - {DType.BF16}
    options = (SCALAR,)
    reuses_input = 0
    formula = formulas.axpy

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        a, b = sig.inputs
        mixed = (a.dtype, b.dtype) == (DType.F32, DType.F16)
        super().check_types(sig._replace(inputs=(a,)) if mixed else sig)

    @classmethod
    def arguments(cls, sig: Signature, inputs: list[Array]) -> Sequence[object]:
        return [*inputs, scalar_operand(sig, sig.inputs[0].dtype)]


class PreluOp(BinaryOp):
    """`where(a >= 0, a, a * b)`, where the vector b lies along axis 1 of a."""

    name = "tile.prelu"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    scratch = 1
    cost = (VectorClass.BINARY, VectorClass.CAST, VectorClass.CAST)
    formula = formulas.leaky_relu

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        a, b = sig.inputs
        length = a.shape[1] if a.rank > 1 else 1
        if b.shape != (length,):
            raise OpError(f"b must be a vector of length {length}, not {b}")
        return a.shape

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        rank = sig.inputs[0].rank
        return tuple(range(rank)), (1 if rank > 1 else Need.FIRST,)

    @classmethod
    def arguments(cls, sig: Signature, inputs: list[Array]) -> Sequence[object]:
        a, b = inputs
        return [a, b.reshape(-1, *[1] * (a.ndim - 2))]
