"""The binary_scalar family: a binary op with the attribute `scalar`, s, for one operand."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ..hardware.units import VectorClass
from ..host.lazy import Array
from . import binary, formulas
from .facts import Calc, Fact
from .opcode import Signature
from .options import SCALAR, Option
from .vector import ElementwiseOp, scalar_operand


class BinaryScalarOp(ElementwiseOp):
    """`x -> r`. Takes its types and its formula from the two-tensor op that it is `like`."""

    options = (SCALAR, Option.flag("reverse"))
    scalar_first: ClassVar[bool | None] = None
    """The order of the operands, where it is fixed. Otherwise `reverse` decides."""

    def __init_subclass__(cls, like: type[binary.BinaryOp] | None = None) -> None:
        super().__init_subclass__()
        if like is not None:
            cls.types, cls.types_3510, cls.formula = like.types, like.types_3510, like.formula
            cls.is_exact = like.is_exact
            cls.cost = (VectorClass.SIMPLE,) if like.cost == binary.BinaryOp.cost else like.cost

    @classmethod
    def arguments(cls, sig: Signature, inputs: list[Array]) -> Sequence[object]:
        pair = [inputs[0], scalar_operand(sig, sig.inputs[0].dtype)]
        swap = sig.options.get("reverse") if cls.scalar_first is None else cls.scalar_first
        return pair[::-1] if swap else pair


class AddScalarOp(BinaryScalarOp, like=binary.AddOp):
    """`x + s`"""

    name = "tile.adds"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16 | Fact.NO_BF16


class SubScalarOp(BinaryScalarOp, like=binary.SubOp):
    """`x - s`"""

    name = "tile.subs"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16 | Fact.NO_BF16


class MulScalarOp(BinaryScalarOp, like=binary.MulOp):
    """`x * s`"""

    name = "tile.muls"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16 | Fact.NO_BF16


class DivScalarOp(BinaryScalarOp, like=binary.DivOp):
    """`x / s`"""

    name = "tile.divs"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16


class ModScalarOp(BinaryScalarOp, like=binary.ModOp):
    """The remainder of `x / s`, with the sign of x."""

    name = "tile.mods"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_FP16_2201 | Fact.NO_BF16


class RemScalarOp(BinaryScalarOp, like=binary.RemOp):
    """The remainder of `x / s`, with the sign of s."""

    name = "tile.rems"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    scratch = 1


class ScalarRemOp(BinaryScalarOp, like=binary.RemOp):
    """The remainder of `s / x`, with the sign of x, whatever `reverse` says."""

    name = "tile.remrs"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16
    scratch = 1
    scalar_first = True


class FloorDivScalarOp(BinaryScalarOp, like=binary.FloorDivOp):
    """`x // s`"""

    name = "tile.floordivs"
    calc = Calc.BROADCAST
    facts = Fact.BINARY | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    scratch = 1


class PowScalarOp(BinaryScalarOp, like=binary.PowOp):
    """`x ** s`"""

    name = "tile.pows"
    scratch = 1


class MaximumScalarOp(BinaryScalarOp, like=binary.MaximumOp):
    """`maximum(x, s)`"""

    name = "tile.maxs"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201


class MinimumScalarOp(BinaryScalarOp, like=binary.MinimumOp):
    """`minimum(x, s)`"""

    name = "tile.mins"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201


class GcdScalarOp(BinaryScalarOp, like=binary.GcdOp):
    """`gcd(x, s)`"""

    name = "tile.gcds"


class LeakyReluOp(BinaryScalarOp):
    """`where(x >= 0, x, s * x)`"""

    name = "tile.lrelu"
    printed = "LReLU"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16
    options = (SCALAR,)
    formula = formulas.leaky_relu


class BitwiseAndScalarOp(BinaryScalarOp, like=binary.BitwiseAndOp):
    """`x & s`"""

    name = "tile.bitwiseands"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201


class BitwiseOrScalarOp(BinaryScalarOp, like=binary.BitwiseOrOp):
    """`x | s`"""

    name = "tile.bitwiseors"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE | Fact.NO_BF16_2201


class BitwiseXorScalarOp(BinaryScalarOp, like=binary.BitwiseXorOp):
    """`x ^ s`"""

    name = "tile.bitwisexors"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    scratch = 1


class BitwiseLeftShiftScalarOp(BinaryScalarOp, like=binary.BitwiseLeftShiftOp):
    """`x << s`"""

    name = "tile.bitwiseleftshifts"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    options = (SCALAR,)


class ScalarBitwiseLeftShiftOp(BinaryScalarOp, like=binary.BitwiseLeftShiftOp):
    """`s << x`"""

    name = "tile.sbitwiseleftshift"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    options = (SCALAR,)
    scratch = 1
    scalar_first = True


class BitwiseRightShiftScalarOp(BinaryScalarOp, like=binary.BitwiseRightShiftOp):
    """`x >> s`"""

    name = "tile.bitwiserightshifts"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    options = (SCALAR,)


class ScalarBitwiseRightShiftOp(BinaryScalarOp, like=binary.BitwiseRightShiftOp):
    """`s >> x`"""

    name = "tile.sbitwiserightshift"
    facts = Fact.VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    options = (SCALAR,)
    scratch = 1
    scalar_first = True
