"""Patterns that let a matmul read its operands as they were before a transpose, expand or cast."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops.broadcast import ExpandOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.matmul import TF32_MODE, TRANSPOSES, MatmulOp, matmul_for
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.view import ViewOp
from ...tile_dialect.types.shaped import Shape, Shaped
from .producers import (
    LONGEST_CHAIN,
    dtype_of,
    is_expand,
    is_layout,
    is_reshape,
    is_widening,
    order_of,
    producer,
    shape_of,
    traced,
)
from .rewriting import Emitter, pattern

_T = TypeVar("_T")
_FIT_BF16 = frozenset({DType.I4, DType.I8, DType.U8})


def is_free_product(op: Operation | None) -> bool:
    """Whether it is a matmul that may take other operands: it has no scales or accumulator."""
    if not isinstance(op, MatmulOp) or op.reuses_input is not None or op.parts.valid:
        return False
    return not op.factors(op.inputs).scales


def rebuilt(
    emit: Emitter,
    op: MatmulOp,
    inputs: Sequence[SSAValue],
    swaps: Sequence[bool] | None = None,
    result: Shaped | None = None,
) -> SSAValue:
    """`op` on other operands, and maybe with other transposes or another result."""
    flags = {option.name for option in TRANSPOSES}
    attributes = {name: value for name, value in op.attributes.items() if name not in flags}
    opcode = matmul_for(*swaps or op.transposes(op.signature))
    return emit.op(opcode, inputs, result or Shaped.of(op.result), attributes, op)


def _with_operand(
    emit: Emitter, op: MatmulOp, side: int, value: SSAValue, *, is_swapped: bool = False
) -> SSAValue:
    inputs, swaps = list(op.inputs), list(op.transposes(op.signature))
    inputs[side], swaps[side] = value, swaps[side] != is_swapped
    return rebuilt(emit, op, inputs, swaps)


@pattern(MatmulOp)
def fold_transpose(op: MatmulOp, emit: Emitter) -> SSAValue | None:
    """The move into l0 transposes at no cost."""
    for side in (0, 1) if is_free_product(op) else ():
        *batch, rows, columns = shape_of(op.operands[side])
        if (value := _untransposed(emit, op.operands[side], rows, columns)) is not None:
            value = emit.reshape(value, (*batch, columns, rows))
            return _with_operand(emit, op, side, value, is_swapped=True)
    return None


def _untransposed(
    emit: Emitter, value: SSAValue, rows: int, columns: int, depth: int = 0, *, is_all: bool = True
) -> SSAValue | None:
    """`value`, taken as matrices, with each transposed; if a transpose before it then goes.

    `is_all` says that the matmul takes all of it. Work on any more, or in a loop, is not done anew.
    """
    op, shape = producer(value), shape_of(value)
    if op is None or not op.operands or depth == LONGEST_CHAIN:
        return None
    may_copy = is_all and op.parent is emit.block
    before_it = partial(_untransposed, emit, op.operands[0], depth=depth + 1, is_all=is_all)
    if (order := order_of(op)) is not None:
        if (split := _matrix_axes(shape, rows, columns)) is None:
            return None
        batch, down, across = order[: split[0]], order[slice(*split)], order[split[1] :]
        source = shape_of(op.operands[0])
        # The axis that lies contiguous in the source is to be the last one again.
        moving = [axis for axis in down if source[axis] != 1]
        if not moving or moving[-1] != max(n for n, size in enumerate(source) if size != 1):
            return None
        order = (*batch, *across, *down)
        moves = [axis for axis in order if source[axis] != 1]
        return emit.transpose(op.operands[0], order) if may_copy or moves == sorted(moves) else None
    if isinstance(op, ViewOp) and is_layout(op) and shape[-2:] == (rows, columns):
        *outer, height, width = shape_of(op.operands[0])
        if (inner := before_it(height, width, is_all=False)) is None:
            return None
        _, (offsets,), valid, _ = op.parts
        result = Shaped(_swapped(shape), dtype_of(value)).tensor()
        inputs = [emit.reshape(inner, (*outer, width, height))]
        view = ViewOp.get(inputs, [result], offsets=[_swapped(offsets)], valid=_swapped(valid))
        return emit.insert(view, op)
    if is_expand(op):
        before, split = shape_of(op.operands[0]), _trailing(shape, rows * columns)
        if split is None or before[split:] != shape[split:]:
            return None
        if (inner := before_it(rows, columns)) is None:
            return None
        matrix = (columns, rows) if split + 2 <= ExpandOp.max_rank else (rows * columns,)
        result = Shaped((*shape[:split], *matrix), dtype_of(value))
        return emit.op(ExpandOp, [emit.reshape(inner, (*before[:split], *matrix))], result, like=op)
    if is_reshape(op):
        return before_it(rows, columns)
    if not isinstance(op, CastOp) or op.parts.valid or not may_copy or not _is_only_multiplied(op):
        return None
    if (inner := before_it(rows, columns)) is None:
        return None
    return emit.op(CastOp, [inner], Shaped(shape_of(inner), dtype_of(value)), op.attributes, op)


def _swapped(entries: tuple[_T, ...]) -> tuple[_T, ...]:
    return entries[:-2] + entries[:-3:-1]


def _is_only_multiplied(op: Opcode) -> bool:
    users = [use.operation for use in op.result.uses]
    is_all = len(users) == 1 or all(isinstance(user, MatmulOp) for user in users)
    return is_all and dtype_of(op.result).packing == 1


def _matrix_axes(shape: Shape, rows: int, columns: int) -> tuple[int, int] | None:
    """Where the axes start that make up the rows, and those that make up the columns."""
    if shape[-2:] == (rows, columns):
        return len(shape) - 2, len(shape) - 1
    first, second = _trailing(shape, rows * columns), _trailing(shape, columns)
    return None if first is None or second is None else (first, second)


def _trailing(shape: Shape, count: int) -> int | None:
    """Where the last axes start that have `count` elements together."""
    starts = reversed(range(len(shape) + 1)) if min(shape) > 0 else ()
    return next((start for start in starts if prod(shape[start:]) == count), None)


@pattern(MatmulOp)
def fold_broadcast(op: MatmulOp, emit: Emitter) -> SSAValue | None:
    """Batch axes broadcast by themselves, so an operand needs no expand and no leading ones."""
    result = shape_of(op.result)
    for side in (0, 1) if is_free_product(op) else ():
        layout = producer(op.operands[side])
        if layout is None or not (is_expand(layout) or is_reshape(layout)):
            continue
        before, after = shape_of(layout.operands[0]), shape_of(layout.result)
        other, added = shape_of(op.operands[1 - side]), len(after) - len(before)
        if before[-2:] != after[-2:] or other[:-2] != result[:-2]:
            continue
        if is_expand(layout) or (added > 0 and after == (1,) * added + before):
            return _with_operand(emit, op, side, layout.operands[0])
    return None


def narrow_type(a: SSAValue, b: SSAValue) -> DType | None:
    """The 16-bit float that holds both of these f32 operands, if they were widened from it."""
    sources = [_before_widening(value) for value in (a, b)]
    kinds = {dtype_of(value) for value in sources}
    if DType.F32 in kinds or dtype_of(a) is not DType.F32:
        return None
    if len(kinds) == 1:
        return kinds.pop()
    # The way from 8-bit integers to f32 leads through f16.
    half = producer(next(value for value in sources if dtype_of(value) is DType.F16))
    is_integer = isinstance(half, CastOp) and dtype_of(half.operands[0]) in _FIT_BF16
    return DType.BF16 if is_integer else None


def _before_widening(value: SSAValue) -> SSAValue:
    cast = producer(traced(value, is_layout)[0])
    return cast.operands[0] if cast is not None and is_widening(cast) else value


@pattern(MatmulOp)
def fold_widening(op: MatmulOp, emit: Emitter) -> SSAValue | None:
    """Products of 16-bit floats are exact in f32, and the cube is far faster at them."""
    if not is_free_product(op) or (dtype := narrow_type(*op.inputs[:2])) is None:
        return None
    if op.signature.options[TF32_MODE.name] != "none":
        return None
    inputs = list(op.inputs)
    for side in (0, 1):
        wide, layouts = traced(inputs[side], is_layout)
        narrow = _before_widening(wide)
        narrow = narrow if dtype_of(narrow) is dtype else emit.cast(wide, dtype)
        inputs[side] = emit.replay(layouts, narrow)
    return rebuilt(emit, op, inputs)


PATTERNS = (fold_broadcast, fold_transpose, fold_widening)
