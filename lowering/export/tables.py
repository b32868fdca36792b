"""The cube's tables of biases and scales, whose rows pass through l1 without becoming fractals."""

from __future__ import annotations

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.types.shaped import Shaped
from .. import npu
from .uses import Subview

TABLE_SPACES = (Space.BIAS, Space.FIXBUF)


def feeds_table(window: Subview) -> bool:
    users = (use.operation for use in window.memref.uses)
    targets = (op.parts.outs[0] for op in users if isinstance(op, npu.CopyOp))
    return any(Shaped.of(target.memref).space in TABLE_SPACES for target in targets)
