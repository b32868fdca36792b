"""Finds what ops compute by running them: on every value that can come in, or on no input.

Raises `OpError` where an op is undefined on these, as an integer division by zero is.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from xdsl.ir import SSAValue

from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.ops.binary_scalar import BinaryScalarOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.layout import ConcatOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.reduce import ScanOp
from ...tile_dialect.ops.unary import UnaryOp
from ...tile_dialect.ops.view import ReshapeOp, ViewOp
from ...tile_dialect.types.shaped import Shaped
from .producers import is_layout, is_static, producer, shape_of

MOST_INDEX_OPS = 64
_MOST_INDICES = 2**20


def is_pointwise(op: Opcode) -> bool:
    """Whether each element of the result is one function of that element of its only operand."""
    return isinstance(op, CastOp | BinaryScalarOp | UnaryOp)


def evaluated(chain: Sequence[Opcode], values: Array, *others: Array) -> Array:
    """What the ops make of a row of values, one after another. Layout ops are passed over."""
    for op in chain:
        if not is_layout(op):
            sig = op.signature
            result = np.empty(values.shape, sig.results[0].dtype.numpy)
            op.execute(sig, [values, *others][: len(sig.inputs)], [result])
            values = result
    return values


def static_values(value: SSAValue) -> Array | None:
    """The elements of a tensor that a few ops make from ranges and fills alone."""
    ops: dict[Opcode, None] = {}

    def collect(value: SSAValue, depth: int) -> bool:
        op = producer(value)
        if op is None or not _runs_alone(op) or max(depth, len(ops)) > MOST_INDEX_OPS:
            return False
        is_known = op in ops or all(collect(x, depth + 1) for x in op.inputs)
        ops[op] = None
        return is_known

    if not collect(value, 0):
        return None
    known: dict[SSAValue, Array] = {}
    for op in ops:
        inputs, (shape, dtype, _) = [known[x] for x in op.inputs], Shaped.of(op.result)
        if isinstance(op, ReshapeOp):
            known[op.result] = inputs[0].reshape(shape)
        elif isinstance(op, ViewOp):
            starts = [at for at in op.parts.offsets[0] if isinstance(at, int)] or [0] * len(shape)
            known[op.result] = inputs[0][tuple(slice(at, at + n) for at, n in zip(starts, shape))]
        else:
            known[op.result] = np.empty(shape, dtype.numpy)
            op.execute(op.signature, inputs, [known[op.result]])
        if known[op.result].shape != shape:
            return None
    return known[value]


def _runs_alone(op: Opcode) -> bool:
    if len(op.operands) > len(op.inputs) or op.regions or not is_static(op):
        return False
    if not 0 < prod(shape_of(op.result)) <= _MOST_INDICES:
        return False
    if isinstance(op, ViewOp):
        return is_layout(op) and Shaped.of(op.operands[0]).rank == Shaped.of(op.result).rank
    return op.elementwise or isinstance(op, ReshapeOp | ConcatOp | ScanOp)
