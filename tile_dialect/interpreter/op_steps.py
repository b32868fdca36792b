"""Roughly what running one op costs this computer, in time and in memory."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from xdsl.dialects import memref
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Operation

from ..host.lazy import Array, np
from ..ops.call import CallOp
from ..ops.cast import CastOp
from ..ops.conv import ConvOp
from ..ops.generate import RangeOp, UniformOp
from ..ops.opcode import Opcode, Signature
from ..ops.quantize import QuantMxOp, RowScaledOp
from ..ops.sort import RowOp
from ..types.shaped import Shape, is_tensor

# In steps, of which a scalar op is one.
_INSTRUCTION_STEPS = 10
_TASK_STEPS = 200
ELEMENTS_PER_STEP = 4096

_ROUNDING_FACTOR = 5
"""Rounding by our own rules, and sorting, hold several arrays of 64-bit numbers at once."""


def steps_of(op: Operation) -> int:
    """Less the ops inside it. A `?` counts as 1."""
    if isinstance(op, CallOp):
        return _TASK_STEPS
    if not op.name.startswith(("tile.", "npu.")) and not isinstance(op, memref.AllocOp):
        return 1
    elements = max((prod(max(n, 1) for n in shape) for shape in _shapes(op)), default=0)
    # What is too large to hold is for the limit on memory to refuse.
    steps = _INSTRUCTION_STEPS + min(elements, 2**32) // ELEMENTS_PER_STEP
    return steps * op.convolution(op.signature).taps if isinstance(op, ConvOp) else steps


def has_run_time_size(op: Operation) -> bool:
    return any(size < 0 for shape in _shapes(op) for size in shape)


def _shapes(op: Operation) -> list[Shape]:
    """Of the values that it goes through whole. Of a memref it touches only a window."""
    is_alloc = isinstance(op, memref.AllocOp)
    types = (x.type for x in (*op.operands, *op.results) if is_alloc or is_tensor(x))
    return [type_.get_shape() for type_ in types if isinstance(type_, ShapedType)]


def temporary_bytes(op: Opcode, sig: Signature, windows: Iterable[Array]) -> int:
    """What NumPy holds while it computes the op, which reads and writes these."""
    size = sum(x.size * (4 if x.dtype == np.float32 else 8) for x in windows)
    if isinstance(op, QuantMxOp | RowScaledOp | RangeOp | UniformOp | RowOp) or (
        isinstance(op, CastOp) and not _is_plain_cast(sig)
    ):
        size *= _ROUNDING_FACTOR
    if isinstance(op, ConvOp):
        conv = op.convolution(sig)
        sizes = (n + slide.before + slide.after for n, slide in zip(conv.sizes, conv.slides))
        size += 8 * conv.batch * conv.groups * conv.channels * prod(sizes)
    return size


def _is_plain_cast(sig: Signature) -> bool:
    dtypes = sig.inputs[0].dtype, sig.results[0].dtype
    return sig.options["mode"] == "none" and all(x.is_float and x.bits > 8 for x in dtypes)
