"""Loads and stores that index a memref under another shape: `gm.reshape(raw_shape)[window]`.

Each stands for a `reshape` of the memref, which moves nothing, and a plain copy.
`expand-composites` makes it those two.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import ClassVar

from ..diagnostics import OpError, format_shape
from ..hardware.units import Pipe, Space
from ..host.lazy import Array
from ..types.indices import IndexMath, Indices, Window
from .copy import FixpipeStoreOp, L0cCopyOutOp, L1CopyInOp, UbCopyInOp, UbCopyOutOp
from .copy_fixpipe import FixpipeOp
from .facts import Calc, Fact
from .opcode import Footprint, Placement, Signature
from .options import Kind, Option
from .transfer import GLOBAL, TransferOp, only

RAW_SHAPE = Option("raw_shape", Kind.INTEGERS)
"""By default the shape of the tile."""


class ReshapeCopyOp(TransferOp):
    calc = Calc.OTHER
    plain: ClassVar[type[TransferOp]]
    """The copy that it is once the memref has the raw shape."""

    @property
    def is_verbatim(self) -> bool:
        return False

    @classmethod
    def global_input(cls, sig: Signature) -> int:
        return 0 if cls.sources == GLOBAL else len(sig.inputs) - 1

    @classmethod
    def reshaped(cls, sig: Signature) -> Signature:
        """The signature of the plain copy."""
        number, inputs = cls.global_input(sig), list(sig.inputs)
        tile = cls.ends(sig)[0 if number else 1]
        inputs[number] = inputs[number]._replace(shape=sig.options[RAW_SHAPE.name] or tile.shape)
        return sig._replace(inputs=tuple(inputs))

    @classmethod
    def check(cls, sig: Signature) -> None:
        cls.check_spaces(sig)
        number, raw = cls.global_input(sig), cls.reshaped(sig)
        whole, shape = sig.inputs[number], raw.inputs[number].shape
        if min(shape) < 0 or (whole.is_static and prod(shape) != prod(whole.shape)):
            raise OpError(f"{whole} cannot have the 'raw_shape' {format_shape(shape)}")
        cls.plain.check(raw)

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        super().check_indices(self.reshaped(sig), offsets, valid)

    @classmethod
    def pipe(cls, sig: Signature) -> Pipe:
        if cls.reshaped(sig) != sig:
            raise OpError("it is no single instruction; run expand-composites first")
        return super().pipe(sig)

    @classmethod
    def addressed(cls, sig: Signature, arrays: list[Array]) -> tuple[Signature, list[Array]]:
        number, raw = cls.global_input(sig), cls.reshaped(sig)
        array, shape = arrays[number], raw.inputs[number].shape
        if array.size != prod(shape) or not array.flags.c_contiguous:
            raise OpError(f"the memref is not {format_shape(shape)} contiguous elements")
        return raw, [x.reshape(shape) if n == number else x for n, x in enumerate(arrays)]

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        """Under the memref's own shape the window is no box, so all of the memref stands in."""
        number, raw = cls.global_input(sig), cls.reshaped(sig)
        valid = [raw.inputs[n].shape if n == number else x for n, x in enumerate(at.valid)]
        exact = cls.plain.footprint(raw, at._replace(valid=tuple(valid)), math)
        if raw == sig:
            return exact
        whole = Window.corner(at.valid[number])
        return exact._replace(write=whole) if number else exact._replace(reads=(whole,))


class ReshapeLoadOp(ReshapeCopyOp):
    sources = GLOBAL
    clips = False


class ReshapeCopyInOp(ReshapeLoadOp):
    """A load into ub of `gm.reshape(raw_shape)[offsets : offsets + r.valid]`."""

    name = "tile.reshape_copy_in"
    facts = Fact.COPY_IN | Fact.DYNAMIC_UNALIGNED
    targets = only(Space.UB)
    options = (RAW_SHAPE,)
    plain = UbCopyInOp


class L1ReshapeCopyInOp(ReshapeLoadOp):
    """A load into l1 of `gm.reshape(raw_shape)[offsets : offsets + r.valid]`."""

    name = "tile.l1_reshape_copy_in"
    facts = Fact.COPY_IN
    calc = Calc.MOVE_IN
    targets = only(Space.L1)
    options = (RAW_SHAPE, *L1CopyInOp.options)
    plain = L1CopyInOp


class ReshapeCopyOutOp(ReshapeCopyOp):
    """A store from ub to `gm.reshape(raw_shape)[offsets : offsets + x.valid]`."""

    name = "tile.reshape_copy_out"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    input_counts = (2,)
    sources = only(Space.UB)
    targets = only(Space.GM)
    options = (RAW_SHAPE, *UbCopyOutOp.options)
    plain = UbCopyOutOp


class L0cReshapeCopyOutOp(ReshapeCopyOp, FixpipeOp):
    """`c, scales?, gm`: a store through the fixpipe to a window of `gm.reshape(raw_shape)`."""

    name = "tile.l0c_reshape_copy_out"
    facts = Fact.COPY_OUT
    calc = Calc.MOVE_OUT
    input_counts = FixpipeStoreOp.input_counts
    sources = only(Space.L0C)
    targets = only(Space.GM)
    options = (RAW_SHAPE, *L0cCopyOutOp.options)
    plain = L0cCopyOutOp
