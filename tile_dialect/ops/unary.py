"""The unary family: `x -> r`, element by element."""

from __future__ import annotations

from collections.abc import Sequence

from ..dtypes import ALL_INTEGERS, BYTES, FLOATS, INTS, DType
from ..hardware.units import VectorClass
from ..host.lazy import Array, np
from . import formulas
from .facts import Calc, Fact
from .formulas import ufunc
from .opcode import Signature
from .options import Kind, Option
from .vector import COMPOSITE, ElementwiseOp

BIT_TYPES = BYTES | {DType.I16, DType.U16}


class UnaryOp(ElementwiseOp):
    """`x -> r`, of one shape."""


class _CompositeOp(UnaryOp):
    """A function that the device has no instruction for."""

    scratch = 1
    cost = COMPOSITE


class _ExponentialOp(UnaryOp):
    """Takes integers too, and then gives f32."""

    types = FLOATS | INTS
    cost = (VectorClass.EXP, VectorClass.SIMPLE)

    @classmethod
    def result_type(cls, operand: DType) -> DType:
        return operand if operand.is_float else DType.F32

    @classmethod
    def arguments(cls, sig: Signature, inputs: list[Array]) -> Sequence[object]:
        return [inputs[0].astype(np.float32, copy=False)]


class _PredicateOp(UnaryOp):
    """Gives bool."""

    scratch = 1
    cost = (VectorClass.CAST, VectorClass.CAST)

    @classmethod
    def result_type(cls, operand: DType) -> DType:
        return DType.BOOL


class ExpOp(UnaryOp):
    """`exp(x)`"""

    name = "tile.exp"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    cost = (VectorClass.EXP,)
    formula = ufunc("exp")


class LnOp(UnaryOp):
    """`log(x)`"""

    name = "tile.ln"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    cost = (VectorClass.LN,)
    formula = ufunc("log")


class SqrtOp(UnaryOp):
    """`sqrt(x)`"""

    name = "tile.sqrt"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    cost = (VectorClass.SQRT,)
    formula = ufunc("sqrt")


class ReciprocalOp(UnaryOp):
    """`1 / x`"""

    name = "tile.reciprocal"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    cost = (VectorClass.DIV,)
    formula = ufunc("reciprocal")


class RsqrtOp(UnaryOp):
    """`1 / sqrt(x)`"""

    name = "tile.rsqrt"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    cost = (VectorClass.RSQRT,)
    formula = formulas.rsqrt


class Exp2Op(_ExponentialOp):
    """`2 ** x`"""

    name = "tile.exp2"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    scratch = 2
    formula = ufunc("exp2")


class Expm1Op(_ExponentialOp):
    """`exp(x) - 1`"""

    name = "tile.expm1"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    scratch = 1
    formula = ufunc("expm1")


class Log1pOp(UnaryOp):
    """`log(1 + x)`"""

    name = "tile.log1p"
    printed = "Log1p"
    calc = Calc.BROADCAST
    facts = Fact.DYNAMIC_UNALIGNED
    scratch = 1
    cost = (VectorClass.LN, VectorClass.SIMPLE)
    formula = ufunc("log1p")


class NegOp(UnaryOp):
    """`-x`"""

    name = "tile.neg"
    is_exact = True
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    types = FLOATS | INTS
    formula = ufunc("negative")


class AbsOp(UnaryOp):
    """`abs(x)`"""

    name = "tile.abs"
    is_exact = True
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    formula = ufunc("absolute")


class ReluOp(UnaryOp):
    """`maximum(x, 0)`"""

    name = "tile.relu"
    is_exact = True
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    formula = formulas.relu


class CeilOp(UnaryOp):
    """`ceil(x)`, in the type of x."""

    name = "tile.ceil"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    types = FLOATS | INTS
    cost = (VectorClass.CAST,)
    formula = ufunc("ceil")


class FloorOp(UnaryOp):
    """`floor(x)`, in the type of x."""

    name = "tile.floor"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    types = FLOATS | INTS
    cost = (VectorClass.CAST,)
    formula = ufunc("floor")


class TruncOp(UnaryOp):
    """`trunc(x)`, in the type of x."""

    name = "tile.trunc"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    types = FLOATS | INTS
    cost = (VectorClass.CAST,)
    formula = ufunc("trunc")


class RoundOp(UnaryOp):
    """Rounds to `decimals` places, ties to even."""

    name = "tile.round"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    types = FLOATS | INTS
    options = (Option("decimals", Kind.INTEGER, default=0),)
    scratch = 1
    cost = (VectorClass.SIMPLE, VectorClass.CAST, VectorClass.DIV)
    formula = formulas.round_to

    @classmethod
    def arguments(cls, sig: Signature, inputs: list[Array]) -> Sequence[object]:
        return [inputs[0], sig.options["decimals"]]


class SignOp(UnaryOp):
    """-1, 0 or 1."""

    name = "tile.sign"
    is_exact = True
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201
    types = FLOATS | INTS | {DType.I8}
    scratch = 1
    cost = (VectorClass.CAST, VectorClass.CAST)
    formula = ufunc("sign")


class SignbitOp(_PredicateOp):
    """Whether the sign bit is set, as it is in -0.0."""

    name = "tile.signbit"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE
    types = FLOATS | INTS | {DType.I8}
    formula = ufunc("signbit")


class IsfiniteOp(_PredicateOp):
    """Whether x is neither infinite nor NaN."""

    name = "tile.isfinite"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    types = FLOATS | ALL_INTEGERS
    formula = ufunc("isfinite")


class LogicalNotOp(_PredicateOp):
    """`x == 0`"""

    name = "tile.logicalnot"
    facts = Fact.LOGICALNOT | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    types = FLOATS | BYTES | {DType.BOOL}
    formula = ufunc("logical_not")


class BitwiseNotOp(UnaryOp):
    """`~x`"""

    name = "tile.bitwisenot"
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201
    types = BIT_TYPES
    types_3510 = frozenset({DType.I32})
    formula = ufunc("invert")


class SinOp(_CompositeOp):
    """`sin(x)`"""

    name = "tile.sin"
    facts = Fact.UNARY | Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED
    types = FLOATS - {DType.BF16}
    formula = ufunc("sin")


class CosOp(_CompositeOp):
    """`cos(x)`"""

    name = "tile.cos"
    facts = Fact.UNARY | Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED
    types = FLOATS - {DType.BF16}
    formula = ufunc("cos")


class TanOp(_CompositeOp):
    """`tan(x)`"""

    name = "tile.tan"
    facts = Fact.UNARY_WITH_TMP
    formula = ufunc("tan")


class TanhOp(_CompositeOp):
    """`tanh(x)`"""

    name = "tile.tanh"
    facts = Fact.UNARY_WITH_TMP
    formula = ufunc("tanh")


class SinhOp(_CompositeOp):
    """`sinh(x)`"""

    name = "tile.sinh"
    facts = Fact.UNARY_WITH_TMP | Fact.NO_BF16_2201
    formula = ufunc("sinh")


class CoshOp(_CompositeOp):
    """`cosh(x)`"""

    name = "tile.cosh"
    facts = Fact.UNARY_WITH_TMP | Fact.NO_BF16_2201
    formula = ufunc("cosh")


class AsinOp(_CompositeOp):
    """`arcsin(x)`"""

    name = "tile.asin"
    facts = Fact.UNARY | Fact.UNARY_WITH_TMP
    formula = ufunc("arcsin")


class AcosOp(_CompositeOp):
    """`arccos(x)`"""

    name = "tile.acos"
    facts = Fact.UNARY | Fact.UNARY_WITH_TMP
    formula = ufunc("arccos")


class AtanOp(_CompositeOp):
    """`arctan(x)`"""

    name = "tile.atan"
    formula = ufunc("arctan")


class AsinhOp(_CompositeOp):
    """`arcsinh(x)`"""

    name = "tile.asinh"
    facts = Fact.UNARY_WITH_TMP
    formula = ufunc("arcsinh")


class AcoshOp(_CompositeOp):
    """`arccosh(x)`"""

    name = "tile.acosh"
    facts = Fact.UNARY_WITH_TMP
    formula = ufunc("arccosh")


class AtanhOp(_CompositeOp):
    """`arctanh(x)`"""

    name = "tile.atanh"
    facts = Fact.UNARY_WITH_TMP
    formula = ufunc("arctanh")


class ErfOp(_CompositeOp):
    """`erf(x)`"""

    name = "tile.erf"
    facts = Fact.UNARY | Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED
    formula = ufunc("erf", "scipy.special")


class ErfcOp(_CompositeOp):
    """`erfc(x)`"""

    name = "tile.erfc"
    facts = Fact.UNARY | Fact.UNARY_WITH_TMP | Fact.DYNAMIC_UNALIGNED
    formula = ufunc("erfc", "scipy.special")
