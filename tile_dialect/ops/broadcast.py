"""The broadcast family: ops that stretch an axis of size 1."""

from __future__ import annotations

from collections.abc import Sequence

from ..diagnostics import OpError
from ..dtypes import ANY_TYPE
from ..host.lazy import Array
from ..types.shaped import Shape
from . import binary
from .facts import Calc, Fact
from .opcode import Need, Needs, Opcode, Signature
from .options import Kind, Option
from .vector import ElementwiseOp, follow


class ExpandOp(ElementwiseOp):
    """`broadcast_to(x, r.shape)`. `expand_dims`, if given, lists the axes that grow."""

    name = "tile.expand"
    only_moves = True
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE
    types = ANY_TYPE
    options = (Option("expand_dims", Kind.INTEGERS),)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        raise OpError("needs a shape")

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        x, result = sig.inputs[0], sig.results[0]
        grown = {axis for axis, need in enumerate(follow(x, result)) if need is Need.FIRST}
        if x.rank != result.rank or any(x.shape[axis] != 1 for axis in grown):
            raise OpError(f"cannot expand {x} to {result}: only axes of size 1 grow")
        listed: Shape | None = sig.options.get("expand_dims")
        if listed is not None and not (
            all(-x.rank <= axis < x.rank and x.shape[axis] == 1 for axis in listed)
            and grown <= {axis % x.rank for axis in listed}
        ):
            raise OpError(f"'expand_dims' must list the axes that grow, {sorted(grown)}")

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return inputs


class BrcbOp(ExpandOp):
    """`x[.., M, 1] -> r[.., M, C0]`: each value fills one block."""

    name = "tile.brcb"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE
    options = ()

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x = sig.inputs[0]
        return *x.shape[:-1], x.dtype.c0

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        cls.compare_shapes(sig)
        super().check_shapes(sig)

    @classmethod
    def on_tiles(cls, sig: Signature) -> type[Opcode]:
        return ExpandOp


class RowBroadcastOp(ElementwiseOp):
    """`op(a, b[..., :1])`, where b is one column or one block wide."""

    calc = Calc.BROADCAST
    input_counts = (2,)
    scratch = 1

    def __init_subclass__(cls, like: type[binary.BinaryOp]) -> None:
        super().__init_subclass__()
        cls.types, cls.types_3510 = like.types, like.types_3510
        cls.formula, cls.cost = like.formula, like.cost

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        a, b = sig.inputs
        if b.shape not in ((*a.shape[:-1], 1), (*a.shape[:-1], b.dtype.c0)):
            raise OpError(f"b must be one column or one block for each row of {a}, not {b}")
        return a.shape

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        axes = tuple(range(sig.results[0].rank))
        return axes, (*axes[:-1], Need.FIRST)


class AddBrcOp(RowBroadcastOp, like=binary.AddOp):
    """`a + b[..., :1]`"""

    name = "tile.add_brc"
    facts = Fact.BINARY_WITH_BRC | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class SubBrcOp(RowBroadcastOp, like=binary.SubOp):
    """`a - b[..., :1]`"""

    name = "tile.sub_brc"
    facts = Fact.BINARY_WITH_BRC | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class MulBrcOp(RowBroadcastOp, like=binary.MulOp):
    """`a * b[..., :1]`"""

    name = "tile.mul_brc"
    facts = Fact.BINARY_WITH_BRC | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class DivBrcOp(RowBroadcastOp, like=binary.DivOp):
    """`a / b[..., :1]`"""

    name = "tile.div_brc"
    facts = Fact.BINARY_WITH_BRC | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class MaxBrcOp(RowBroadcastOp, like=binary.MaximumOp):
    """`maximum(a, b[..., :1])`"""

    name = "tile.max_brc"
    facts = Fact.BINARY_WITH_BRC | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class MinBrcOp(RowBroadcastOp, like=binary.MinimumOp):
    """`minimum(a, b[..., :1])`"""

    name = "tile.min_brc"
    facts = Fact.BINARY_WITH_BRC | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201


class GcdBrcOp(RowBroadcastOp, like=binary.GcdOp):
    """`gcd(a, b[..., :1])`"""

    name = "tile.gcd_brc"
    scratch = 0
