"""Comparing and selecting.

The library's masks have one bit for each element. A tile of bool is therefore kept as bits at the
start of each of its rows, which is sound as long as only these instructions touch it.
"""

from __future__ import annotations

from dataclasses import replace

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Pipe
from ....tile_dialect.ops.compare_select import FLAGS_PER_BYTE, MaskOp
from ... import npu
from ..refusals import UnsupportedError
from ..uses import Subview, Use
from .expressions import product, quotient_up
from .kernel import KernelWriter
from .tiles import Plane, scratch
from .vector import apply, elementwise, fill_with, scalar_of


def _check(use: Use, mask: Subview) -> None:
    """A bit mask's last axis counts bytes, and is no broadcast."""
    data = [x for x in (*use.ins, use.out) if x is not mask]
    if len({x.sizes for x in data}) > 1 or (
        mask.sizes[:-1] != data[0].sizes[:-1]
        or (mask.dtype is DType.BOOL and mask.sizes != data[0].sizes)
    ):
        raise UnsupportedError("it does not broadcast")
    users = (x.operation for x in mask.memref.uses)
    if mask.dtype is DType.BOOL and (
        mask.offsets[-1] != 0
        or not all(isinstance(x, npu.Instruction) and issubclass(x.opcode, MaskOp) for x in users)
    ):
        raise UnsupportedError("a mask of bool must go straight from a compare to a select")


def _bits(mask: Plane) -> Plane:
    if mask.dtype is not DType.BOOL:
        return mask
    return replace(mask, columns=quotient_up(mask.columns, FLAGS_PER_BYTE))


def compare(writer: KernelWriter, use: Use) -> None:
    _check(use, use.out)
    mode = f"CmpMode::{use.option('predicate').upper()}"
    with elementwise(writer, use) as (mask, a, *others):
        if others:
            apply(writer, "TCMP", _bits(mask), a, others[0], mode)
        else:
            # The CPU backend finds the rows of this mask only if it spans those of the tile.
            wide = replace(mask, columns=min(int(a.pitch) // FLAGS_PER_BYTE, int(mask.pitch)))
            apply(writer, "TCMPS", wide, a, scalar_of(writer, use, use.ins[0]), mode)


def _select(
    writer: KernelWriter, use: Use, out: Plane, mask: Plane, arms: tuple[Plane, Plane | str]
) -> None:
    (a, b), bits = arms, _bits(mask)
    writer.write_barrier(Pipe.V)  # no flag of ours guards the reserved bytes
    spare = scratch(writer, use, out.dtype if isinstance(b, str) else DType.U32, 16, 1)
    spare = spare.row_range(0, 1, 1)
    if isinstance(b, str):
        if writer.leaf.chip.arch == 2201:  # there the scalar unit puts `b` in the scratch
            writer.wait_for_vector_unit()
        apply(writer, "TSELS", out, bits, a, spare, b)
    else:
        if not (out.pitch, out.room) == (a.pitch, a.room) == (b.pitch, b.room):
            raise UnsupportedError("it needs tiles of one shape")
        # Whole bytes of the mask, as the CPU backend demands. The rest is padding.
        tiles = (replace(x, columns=product(bits.columns, FLAGS_PER_BYTE)) for x in (out, a, b))
        out, a, b = tiles
        apply(writer, "TSEL", out, bits, a, b, spare)
    writer.write_barrier(Pipe.V)


def select_tiles(writer: KernelWriter, use: Use) -> None:
    _check(use, use.ins[0])
    with elementwise(writer, use) as (out, mask, a, b):
        _select(writer, use, out, mask, (a, b))


def select_tile_or_scalar(writer: KernelWriter, use: Use) -> None:
    _check(use, use.ins[0])
    with elementwise(writer, use) as (out, mask, a):
        _select(writer, use, out, mask, (a, scalar_of(writer, use)))


def select_scalar_or_tile(writer: KernelWriter, use: Use) -> None:
    """The mask is inverted for the select, and back again for its other readers."""
    _check(use, use.ins[0])
    with elementwise(writer, use) as (out, mask, b):
        pairs = quotient_up(_bits(mask).columns, 2)
        words = replace(mask, dtype=DType.U16, pitch=int(mask.pitch) // 2, columns=pairs)
        writer.write_barrier(None if mask.dtype is not DType.BOOL else Pipe.V)
        apply(writer, "TNOT", words, words)
        _select(writer, use, out, mask, (b, scalar_of(writer, use)))
        apply(writer, "TNOT", words, words)
        writer.write_barrier(None if mask.dtype is not DType.BOOL else Pipe.V)


def select_scalars(writer: KernelWriter, use: Use) -> None:
    _check(use, use.ins[0])
    true, false = (writer.scalar(use.option(f"{arm}_value"), use.out) for arm in ("true", "false"))
    with elementwise(writer, use) as (out, mask):
        fill_with(writer, out, true)
        _select(writer, use, out, mask, (out, false))
