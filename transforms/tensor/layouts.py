"""Patterns that merge reshapes, transposes and expands, or drop those that move nothing."""

from __future__ import annotations

from xdsl.ir import SSAValue

from ...tile_dialect.ops.broadcast import ExpandOp
from ...tile_dialect.ops.layout import PermutingLoadOp, TransposeMoveoutOp, TransposeVnchwconvOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.view import ReshapeOp, ViewOp
from ...tile_dialect.types.indices import fold
from ...tile_dialect.types.shaped import Shaped
from .producers import (
    dtype_of,
    is_expand,
    is_only_for,
    is_reshape,
    is_static,
    order_of,
    producer,
    shape_of,
)
from .rewriting import Emitter, pattern

TRANSPOSES = (PermutingLoadOp, TransposeVnchwconvOp, TransposeMoveoutOp)


@pattern(ReshapeOp, ExpandOp, ViewOp)
def drop_identity(op: Opcode, emit: Emitter) -> SSAValue | None:
    if op.operands[0].type != op.result.type or not is_static(op):
        return None
    return None if any(fold(at) != 0 for at in op.parts.offsets[0]) else op.operands[0]


@pattern(ReshapeOp)
def merge_reshapes(op: Opcode, emit: Emitter) -> SSAValue | None:
    inner = producer(op.operands[0])
    if inner is None or not is_reshape(inner) or not is_reshape(op):
        return None
    return emit.reshape(inner.operands[0], shape_of(op.result))


@pattern(ExpandOp)
def merge_expands(op: Opcode, emit: Emitter) -> SSAValue | None:
    inner = producer(op.operands[0])
    if inner is None or not is_expand(inner) or not is_expand(op):
        return None
    return emit.op(ExpandOp, inner.inputs, Shaped.of(op.result))


@pattern(*TRANSPOSES)
def merge_transposes(op: Opcode, emit: Emitter) -> SSAValue | None:
    """An inner one that stays for another user may be the cheaper one to start from."""
    inner = producer(op.operands[0])
    if inner is None or (first := order_of(inner)) is None or (second := order_of(op)) is None:
        return None
    order = tuple(first[axis] for axis in second)
    if list(order) != sorted(order) and not is_only_for(inner, op):
        return None
    return emit.transpose(inner.operands[0], order)


@pattern(*TRANSPOSES)
def transpose_as_reshape(op: Opcode, emit: Emitter) -> SSAValue | None:
    """One that moves only axes of size 1."""
    source, order = op.operands[0], order_of(op)
    if order is None or not is_static(op) or dtype_of(source).packing > 1:
        return None
    moved = [axis for axis in order if shape_of(source)[axis] != 1]
    return emit.reshape(source, shape_of(op.result)) if moved == sorted(moved) else None


PATTERNS = (drop_identity, merge_reshapes, merge_expands, merge_transposes, transpose_as_reshape)
