"""The scalar_pipe family: arithmetic on whole tiles, which the scalar unit does element by element.

The values are those of the vector op that each is `like`. Only the pipe and the cost differ.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from ..chips import Chip
from ..hardware.units import Pipe
from ..types.shaped import Shape
from . import binary
from .binary_scalar import BinaryScalarOp
from .facts import Calc, Fact
from .opcode import Signature, require_one_shape
from .vector import ElementwiseOp, VectorOp

ELEMENT_CYCLES = 11
"""What the scalar unit takes to read or write one element of ub."""


class ScalarUnitOp(VectorOp):
    """Runs on pipe S, from ub to ub, and leaves the vector unit free."""

    pipes = (Pipe.S,)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return ELEMENT_CYCLES * sum(map(prod, (*reads, write)))

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        return 0


class _PairOp(ScalarUnitOp, ElementwiseOp):
    """`a, b -> r`, all of one shape."""

    input_counts = (2,)

    def __init_subclass__(cls, like: type[binary.BinaryOp]) -> None:
        super().__init_subclass__()
        cls.types, cls.formula = like.types, like.formula

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        require_one_shape(sig.inputs)
        return sig.inputs[0].shape


class _WithScalarOp(ScalarUnitOp, BinaryScalarOp):
    """`x -> r`"""

    def __init_subclass__(cls, like: type[binary.BinaryOp] | None = None) -> None:
        super().__init_subclass__(like=like)
        cls.types_3510 = frozenset()


class SAddOp(_PairOp, like=binary.AddOp):
    """`a + b`, on the scalar unit."""

    name = "tile.s_add"
    calc = Calc.BROADCAST
    facts = Fact.BINARY | Fact.NO_BF16_2201


class SSubOp(_PairOp, like=binary.SubOp):
    """`a - b`, on the scalar unit."""

    name = "tile.s_sub"
    calc = Calc.BROADCAST
    facts = Fact.BINARY | Fact.NO_BF16_2201


class SMulOp(_PairOp, like=binary.MulOp):
    """`a * b`, on the scalar unit."""

    name = "tile.s_mul"
    calc = Calc.BROADCAST
    facts = Fact.BINARY | Fact.NO_BF16_2201


class SDivOp(_PairOp, like=binary.DivOp):
    """`a / b`, on the scalar unit."""

    name = "tile.s_div"
    calc = Calc.BROADCAST
    facts = Fact.BINARY | Fact.NO_BF16_2201


class SMaxOp(_PairOp, like=binary.MaximumOp):
    """`maximum(a, b)`, on the scalar unit."""

    name = "tile.s_max"
    calc = Calc.BROADCAST
    facts = Fact.BINARY | Fact.NO_BF16_2201


class SMinOp(_PairOp, like=binary.MinimumOp):
    """`minimum(a, b)`, on the scalar unit."""

    name = "tile.s_min"
    calc = Calc.BROADCAST
    facts = Fact.BINARY | Fact.NO_BF16_2201


class SAddScalarOp(_WithScalarOp, like=binary.AddOp):
    """`x + s`, on the scalar unit."""

    name = "tile.s_adds"
    facts = Fact.SCALAR_VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class SSubScalarOp(_WithScalarOp, like=binary.SubOp):
    """`x - s`, on the scalar unit. With `reverse`, `s - x`."""

    name = "tile.s_subs"
    facts = Fact.SCALAR_VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class SMulScalarOp(_WithScalarOp, like=binary.MulOp):
    """`x * s`, on the scalar unit."""

    name = "tile.s_muls"
    facts = Fact.SCALAR_VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class SDivScalarOp(_WithScalarOp, like=binary.DivOp):
    """`x / s`, on the scalar unit. With `reverse`, `s / x`."""

    name = "tile.s_divs"
    facts = Fact.SCALAR_VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class SMaxScalarOp(_WithScalarOp, like=binary.MaximumOp):
    """`maximum(x, s)`, on the scalar unit."""

    name = "tile.s_maxs"
    facts = Fact.SCALAR_VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class SMinScalarOp(_WithScalarOp, like=binary.MinimumOp):
    """`minimum(x, s)`, on the scalar unit."""

    name = "tile.s_mins"
    facts = Fact.SCALAR_VECTOR_SCALAR | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
