"""Finds what a chain of elementwise ops computes, by running it on every value that can come in."""

from __future__ import annotations

from collections.abc import Sequence

from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.ops.binary_scalar import BinaryScalarOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.unary import UnaryOp
from .producers import is_layout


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
