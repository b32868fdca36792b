"""The control family's ops that move no data, and reading a scalar from a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation, OpTraits
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from ..diagnostics import OpError
from ..hardware.units import Space
from ..types.indices import fold
from ..types.shaped import Shape, Shaped, is_memref
from .base import TileOp
from .facts import Calc, Fact
from .opcode import Opcode, Signature
from .options import Kind, Option, check_names
from .transfer import GLOBAL
from .view import ReshapeOp


class NopOp(Opcode):
    """`any.. ->`: computes nothing. Its token comes after all of its operands."""

    name = "tile.nop"
    input_counts = range(2**31)

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 0

    @classmethod
    def check(cls, sig: Signature) -> None:
        """Any operands will do."""


class AicpuCallOp(NopOp):
    """Tells the scheduler that a stored tensor is ready, so that its readers may start early.

    Here they start when the task ends, so it compiles to nothing.
    """

    calc = Calc.SYS
    input_counts = (1,)
    options = (Option("code", Kind.INTEGER, default=1 << 16),)

    @classmethod
    def check(cls, sig: Signature) -> None:
        if sig.inputs[0].on_chip:
            raise OpError(f"the operand must be in gm, but is in {sig.inputs[0].space}")

    @classmethod
    def input_space(cls, number: int) -> Space:
        return Space.GM


class AicpuCallAicOp(AicpuCallOp):
    """`gm ->`: follows a store on a cube core. It changes no value."""

    name = "tile.aicpu_call_aic"
    registers_spaces = False


class AicpuCallAivOp(AicpuCallOp):
    """`gm ->`: follows a store on a vector core. It changes no value."""

    name = "tile.aicpu_call_aiv"
    registers_spaces = False


class HubOp(ReshapeOp):
    """`x -> r`: the same tensor in gm, on the same storage. It takes no core."""

    name = "tile.hub"
    calc = Calc.ELMWISE
    facts = Fact.UNARY | Fact.DYNAMIC_UNALIGNED
    task_kind = "HUB"
    pipes = ()
    sources = targets = GLOBAL

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        return sig.inputs[0].shape

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        cls.compare_shapes(sig)


class _ReadsSource(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        source = op.operands[0]
        return {EffectInstance(MemoryEffectKind.READ, source)} if is_memref(source) else set()


class GetDataOp(TileOp):
    """One element of a tensor or memref, as a scalar of its type or as an index.

    It is no opcode: the root, or the scalar unit of a core, does the reading.
    """

    name = "tile.get_data"
    traits = OpTraits(lambda: (_ReadsSource(),))

    def verify_(self) -> None:
        super().verify_()
        check_names((), self.attributes, self.internal_attributes)
        inputs, offsets, valid, _ = self.parts
        if len(inputs) != 1 or len(self.outputs) != 1 or valid:
            raise OpError("takes one tensor with offsets, and gives one scalar")
        source, result = Shaped.of(inputs[0]), self.result.type
        if len(offsets[0]) != source.rank:
            raise OpError(f"{source} needs {source.rank} offsets, not {len(offsets[0])}")
        for offset, extent in zip(map(fold, offsets[0]), source.shape):
            if isinstance(offset, int) and (offset < 0 or 0 <= extent <= offset):
                raise OpError(f"element {offset} is out of bounds for {source}")
        as_index = isinstance(result, IndexType) and not source.dtype.is_float
        if result != source.dtype.mlir and not as_index:
            raise OpError(f"an element of {source} is no {result}")
