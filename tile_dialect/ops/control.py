"""Ops that move no tile: joining dependencies, and reading a scalar from a tensor."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation, OpTraits
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind

from ..diagnostics import OpError
from ..indices import fold
from ..shaped import Shaped, is_memref
from .base import TileOp
from .opcode import Opcode, Signature
from .options import check_names


class NopOp(Opcode):
    """Computes nothing. Its token comes after all of its operands."""

    name = "tile.nop"
    input_counts = range(2**31)

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 0

    @classmethod
    def check(cls, sig: Signature) -> None:
        """Any operands will do."""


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
