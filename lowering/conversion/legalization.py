"""Makes the copies of a converted leaf obey the chip's `DeviceRules`.

    %b = npu.buffer : memref<64x48xi8, #tile.space<l0b>>
    npu.copy l1_to_l0b ins(%w) outs(%b)
    npu.copy view ins(%t[0, 3] size [8, 1]) outs(%last)

becomes

    %b = npu.buffer : memref<64x64xi8, #tile.space<l0b>>
    npu.copy l1_to_l0b ins(%w size [64, 48]) outs(%b size [64, 48])
    npu.copy view ins(%t[0, 3] size [8, 1]) outs(%last) {piecewise}

Sizes, offsets and pitches may be known only at run time. So a copy that may be too much for one
instruction stays one op, which is cut into pieces when it runs, and only if it must be.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import inf, prod
from typing import cast

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import MemRefType, StridedLayoutAttr
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import Rewriter

from ...tile_dialect.hardware.device_rules import in_whole_squares
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.view import ReinterpretOp
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.indices import fold
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.bounds import Bounds
from .. import npu
from ..leaves import Leaf


def pad_to_whole_squares(leaf: Leaf) -> None:
    """Grows the buffers at both ends of each move that transposes fractals. Windows stay."""
    for op in leaf.function.walk():
        if isinstance(op, npu.BufferOp):
            shaped = Shaped.of(op.result)
            users = (use.operation for use in op.result.uses)
            if (grown := in_whole_squares(shaped)) != shaped and any(
                isinstance(user, npu.CopyOp) and user.moves_squares for user in users
            ):
                Rewriter.replace_value_with_new_type(op.result, grown.memref())


def mark_piecewise_copies(leaf: Leaf) -> None:
    bounds = cache(lambda: Bounds.of_callee(leaf.function, leaf.calls))
    for op in leaf.function.walk():
        if isinstance(op, npu.CopyOp) and _may_need_pieces(op, leaf, bounds):
            op.set_piecewise()


def _may_need_pieces(op: npu.CopyOp, leaf: Leaf, bounds: Callable[[], Bounds]) -> bool:
    ins, outs, _, _ = op.parts
    ends = [Shaped.of(x.memref).space for x in (ins[0], outs[0])]
    if op.loads_matrix:
        # Whole rows run on into one another, and then the pitch is that of an outer axis.
        outer = (-n for n in range(2, len(ins[0].sizes) + 1) if fold(ins[0].sizes[-n]) != 1)
        pitches = (_longest_stride(leaf, ins[0].memref, axis) for axis in outer)
        return max(pitches, default=0) > leaf.chip.rules.l1_load_pitch
    for operand in (*ins, *outs):
        shaped, column = Shaped.of(operand.memref), operand.offsets[-1]
        if shaped.space is not Space.UB:
            continue
        if Space.GM in ends and max(shaped.shape[:-1], default=1) > leaf.chip.rules.copy_rows:
            return True
        if column != 0 and not bounds().is_multiple(column, shaped.dtype.c0):
            return True
    return False


def longest_pitch(leaf: Leaf, window: npu.Operand) -> float:
    """The most elements between the rows of a window of gm, over all calls. 0 for one row."""
    row_axis = npu.row_axis(window.sizes)
    return 0 if row_axis is None else _longest_stride(leaf, window.memref, row_axis)


def _longest_stride(leaf: Leaf, value: SSAValue, axis: int) -> float:
    """A view keeps the strides of its source, whatever its type says. `axis` is negative."""
    owner, type_ = value.owner, cast("MemRefType[Attribute]", value.type)
    if value in (parameters := leaf.function.args):
        passed = {call.arguments[parameters.index(value)] for call in leaf.calls}
        return max(_longest_stride(leaf, argument, axis) for argument in passed)
    if isinstance(owner, Opcode | memref.CastOp) and not isinstance(owner, ReinterpretOp):
        if storage_of(value) is not value:
            return _longest_stride(leaf, owner.operands[0], axis)
    elif isinstance(type_.layout, StridedLayoutAttr):
        stride = type_.layout.get_strides()[axis]
        return inf if stride is None else stride
    elif isinstance(owner, Block) and not isinstance(owner.parent_op(), func.FuncOp):
        return inf
    return prod(size if size > 0 else inf for size in type_.get_shape()[axis + 1 :])
