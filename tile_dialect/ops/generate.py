"""The generate family: ops that make a tensor from no tensor."""

from __future__ import annotations

from collections.abc import Sequence

from ..dtypes import ANY_TYPE
from ..lazy import Array
from ..shaped import Shape
from .facts import Calc, Fact
from .opcode import Signature
from .options import SCALAR
from .vector import ElementwiseOp, scalar_operand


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
