"""Opcodes that both targets lack, written as two or three that they have."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.ops.layout import ConcatOp
from ...tile_dialect.types.shaped import spliced
from .refusals import UnsupportedError
from .uses import Use
from .writer import LeafWriter

Write = Callable[[LeafWriter, Use], None]

_MOVE = "copy_ub_to_ub"


def combine_with(opcode: str) -> Write:
    """A pair op: the first operand passes through where the second is shorter."""

    def write(writer: LeafWriter, use: Use) -> None:
        first, second = use.ins
        if first.sizes != second.sizes and not first.is_in_place_of(use.out):
            if second.overlaps(use.out):
                raise UnsupportedError("its result takes the place of the shorter operand")
            writer.carry_out(_MOVE, replace(use, ins=(first,)))
            writer.write_barrier(Pipe.V)
        first, out = (x._replace(sizes=second.sizes) for x in (first, use.out))
        writer.carry_out(opcode, replace(use, ins=(first, second), outs=(out,)))

    return write


def round_with(mode: str) -> Write:
    """Rounding to whole numbers is a cast from f32 to f32."""

    def write(writer: LeafWriter, use: Use) -> None:
        if use.option("decimals"):
            raise UnsupportedError("it rounds to whole numbers only")
        writer.carry_out("cast", use.with_options(mode=mode))

    return write


def exp_of_difference(writer: LeafWriter, use: Use) -> None:
    writer.carry_out("sub", use)
    writer.write_barrier(Pipe.V)
    writer.carry_out("exp", replace(use, ins=use.outs))


def concatenate(writer: LeafWriter, use: Use) -> None:
    assert issubclass(use.opcode, ConcatOp)
    axis = use.opcode.axis(use.sig)
    offset = use.out.offsets[axis]
    for part in use.ins:
        if offset is None:
            raise UnsupportedError("the place of a part is not constant")
        place = use.out._replace(offsets=spliced(use.out.offsets, axis, offset), sizes=part.sizes)
        writer.carry_out(_MOVE, replace(use, ins=(part,), outs=(place,)))
        size = part.sizes[axis]
        offset = offset + size if isinstance(offset, int) and isinstance(size, int) else None


def scale_counts(writer: LeafWriter, use: Use) -> None:
    """Finishes a range whose result holds its positions. Our flags take it for scalar work."""
    for opcode, option, neutral in (("muls", "step", 1), ("adds", "start", 0)):
        if use.option(option) != neutral:
            writer.write_barrier(Pipe.V)
            writer.carry_out(opcode, replace(use, ins=use.outs, scalar=use.option(option)))
    writer.write_barrier(None)
