"""An instruction as the targets read it, with what is constant in its windows folded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.layout import PermutingLoadOp, TransposeMoveoutOp
from ...tile_dialect.ops.opcode import Opcode, Signature
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.types.indices import Index, Indices, fold
from ...tile_dialect.types.shaped import Shaped, spliced
from .. import npu
from .refusals import UnsupportedError


class Subview(NamedTuple):
    memref: SSAValue
    shaped: Shaped
    offsets: Indices
    sizes: Indices

    @staticmethod
    def of(operand: npu.Operand) -> Subview:
        memref, offsets, sizes = operand
        return Subview(memref, Shaped.of(memref), (*map(fold, offsets),), (*map(fold, sizes),))

    @property
    def dtype(self) -> DType:
        return self.shaped.dtype

    @property
    def space(self) -> Space:
        return self.shaped.space or Space.GM

    @property
    def address(self) -> int:
        owner = self.memref.owner
        if not isinstance(owner, npu.BufferOp) or owner.address is None:
            raise UnsupportedError("an operand is no buffer with an address")
        return owner.address

    def resized(self, axis: int, size: int) -> Subview:
        return self._replace(sizes=spliced(self.sizes, axis % len(self.sizes), size))

    def overlaps(self, other: Subview) -> bool:
        """Whether two buffers of one memory share bytes."""
        return all(
            a.address < b.address + b.shaped.storage_bytes
            for a, b in ((self, other), (other, self))
        )

    def is_in_place_of(self, other: Subview) -> bool:
        places = [(x.address, x.shaped, x.offsets) for x in (self, other)]
        return places[0] == places[1]


class AxisPair(NamedTuple):
    """An axis of the source of a copy, and the axis of the target that it becomes."""

    source: int
    target: int


@dataclass(frozen=True)
class Use:
    opcode: type[Opcode]
    sig: Signature
    ins: tuple[Subview, ...]
    outs: tuple[Subview, ...]
    scratch: tuple[Subview, ...]
    scalar: SSAValue | float | None
    """The value of the opcode's `runtime_option`."""
    is_piecewise: bool
    """False for a copy that the program says is one instruction."""

    @staticmethod
    def of(op: npu.Instruction) -> Use:
        sig, (*groups, scalars) = op.signature, op.parts
        ins, outs, scratch = (tuple(map(Subview.of, group)) for group in groups)
        scalar = scalars[0] if scalars else sig.options.get(op.opcode.runtime_option)
        is_piecewise = not isinstance(op, npu.CopyOp) or op.is_piecewise
        return Use(op.opcode, sig, ins, outs, scratch, scalar, is_piecewise)

    @property
    def out(self) -> Subview:
        return self.outs[0]

    @property
    def dtype(self) -> DType:
        """The type that it computes in."""
        if issubclass(self.opcode, VectorOp):
            return self.opcode.data_type(self.sig)
        return self.ins[0].dtype

    @property
    def position(self) -> Index:
        """Where in its sequence a `range` starts."""
        if isinstance(self.scalar, int | float):
            return int(self.scalar)
        if self.scalar is None or self.scalar.type != INDEX:
            raise UnsupportedError("its position must be an index")
        return self.scalar

    def option(self, name: str) -> Any:
        """None where the opcode has no such option."""
        return self.sig.options.get(name)

    def with_options(self, **options: Any) -> Self:
        return replace(self, sig=self.sig._replace(options={**self.sig.options, **options}))

    def when_not_empty(self) -> Self:
        """With 1 for each size that can only be 0 or 1, so that broadcasts show."""
        ones = {
            size
            for window in (*self.ins, *self.outs)
            for size, extent in zip(window.sizes, window.shaped.shape)
            if extent == 1 and size in self.out.sizes
        }

        def narrowed(window: Subview) -> Subview:
            return window._replace(sizes=tuple(1 if n in ones else n for n in window.sizes))

        return replace(self, ins=(*map(narrowed, self.ins),), outs=(*map(narrowed, self.outs),))

    def stretched_axes(self, operand: Subview) -> list[int]:
        """The axes along which an elementwise op broadcasts an operand."""
        sizes = zip(operand.sizes, self.out.sizes)
        return [axis for axis, (own, full) in enumerate(sizes) if own == 1 and full != 1]

    def halved_axis(self) -> int:
        """For a move to both vector cores: the axis along which each gets its half."""
        if (split := self.option("split")) is not None:
            return "mn".index(split)
        return int(2 * self.out.shaped.shape[0] > self.ins[0].shaped.shape[0])

    def copied_axes(self) -> list[AxisPair]:
        """In the target's order. Axes of size 1 are left out, but for the last of each window."""
        source, target = self.ins[0], self.out
        order = self._source_order()
        if order[-1] != len(order) - 1:
            raise UnsupportedError("it transposes the last axis on this path")
        pairs = _long_axes(source, order), _long_axes(target, range(target.shaped.rank))
        if len(pairs[0]) != len(pairs[1]) or any(
            _differ(source.sizes[a], target.sizes[b]) for a, b in zip(*pairs)
        ):
            raise UnsupportedError("it changes the shape of the window")
        return list(map(AxisPair, *pairs))

    def _source_order(self) -> Sequence[int]:
        axes = range(self.ins[0].shaped.rank)
        if issubclass(self.opcode, PermutingLoadOp | TransposeMoveoutOp):
            order = self.opcode.order(self.sig)
            extra = len(axes) - len(order)
            return [*range(extra), *(extra + axis for axis in order)]
        return self.opcode.crossed(self.sig, axes) if issubclass(self.opcode, TransferOp) else axes


def _long_axes(window: Subview, order: Sequence[int]) -> list[int]:
    return [*(axis for axis in order[:-1] if window.sizes[axis] != 1), order[-1]]


def _differ(a: Index, b: Index) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b
