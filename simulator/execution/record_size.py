"""Roughly the bytes that a run keeps until its end, each time that an op runs.

Tasks are timed only once all of them are made, so this memory grows with the length of the run.
"""

from __future__ import annotations

from xdsl.dialects import memref
from xdsl.ir import Operation

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.types.shaped import Shaped, is_memref

_TASK = 1024
_GLOBAL_ACCESS = 1024
_STEP = 128
_RECORDED_STEP = 384


def record_size(op: Operation, *, has_timeline: bool) -> int:
    """With `has_timeline`, the start and end of each step are kept too."""
    if isinstance(op, CallOp | memref.AllocOp):
        return _TASK
    if not op.name.startswith(("tile.", "npu.")) or op.name == "npu.buffer":
        return 0
    is_global = any(is_memref(x) and Shaped.of(x).space is Space.GM for x in op.operands)
    return _GLOBAL_ACCESS * is_global + _STEP + _RECORDED_STEP * has_timeline
