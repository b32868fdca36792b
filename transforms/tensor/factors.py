"""The pattern that moves a factor behind a matmul, if it is constant along the reduction.

    %p = tile.div %e, %sum : (!scores, !column) -> !scores
    %h = tile.cast %p : (!scores) -> !half
    %y = tile.a_mul_b %h, %v : (!half, !v) -> !out_f16

becomes

    %h = tile.cast %e : (!scores) -> !half
    %wide = tile.a_mul_b %h, %v : (!half, !v) -> !out_f32
    %scaled = tile.div %wide, %sum : (!out_f32, !column) -> !out_f32
    %y = tile.cast %scaled : (!out_f32) -> !out_f16

The operand is then rounded before it is scaled, and not after. So it must fit its type without the
factor, as the terms of a softmax, quantised weights and widened 16-bit floats do. The product stays
in f32 until it is scaled.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

from xdsl.ir import Operation, SSAValue

from ...tile_dialect.dtypes import FLOATS, DType
from ...tile_dialect.ops.binary import AddOp, DivOp, MulOp
from ...tile_dialect.ops.binary_scalar import DivScalarOp, MulScalarOp, PowScalarOp
from ...tile_dialect.ops.broadcast import DivBrcOp, MulBrcOp
from ...tile_dialect.ops.copy import L0cCopyOutOp
from ...tile_dialect.ops.copy_fixpipe import SCALE
from ...tile_dialect.ops.matmul import TF32_MODE, MatmulOp, matmul_for
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.reduce import SUM, ReduceOp, RowSumSingleOp
from ...tile_dialect.ops.transfer import RELU
from ...tile_dialect.ops.unary import ReciprocalOp, ReluOp
from ...tile_dialect.ops.vector import ElementwiseOp
from ...tile_dialect.types.shaped import Shape, Shaped
from ..authoring.matching import chip_for
from .operands import is_free_product, narrow_type
from .producers import (
    LONGEST_CHAIN,
    dtype_of,
    is_expand,
    is_float_cast,
    is_private,
    is_reshape,
    order_of,
    producer,
    shape_of,
    traced,
)
from .ranges import constant_of, is_quantised, is_softmax_term, reshaped_part
from .rewriting import Emitter, pattern

_MODERATE = 2.0**16
"""A constant from its inverse up to here leaves nearly all of f32's range to the product."""
_LEAST_SAVING = 2
"""How many times larger than the product quantised weights must be, for their scale to move."""
_LEAST_FOR_RINGS = 2**21
"""Elements of an operand."""


@dataclass(frozen=True)
class Scaling:
    """How a matmul's operand comes from a tensor and a factor that is constant along K."""

    op: Opcode
    """It multiplies or divides."""
    unscaled: SSAValue
    factor: SSAValue | None
    """None for the op's scalar."""
    chain: list[Opcode]
    """The casts and layout ops from `op` to the operand."""

    @property
    def divides(self) -> bool:
        return isinstance(self.op, DivOp | DivBrcOp | DivScalarOp)


def scalings(op: MatmulOp, side: int) -> list[Scaling]:
    """Both operands of a multiplication may count as its factor."""
    value, chain = traced(op.operands[side], is_float_cast, is_reshape, is_expand, _is_transpose)
    scale = producer(value)
    if scale is None or dtype_of(value) not in FLOATS or 0 in shape_of(value):
        return []
    if isinstance(scale, MulScalarOp | DivScalarOp) and constant_of(scale) is not None:
        return [Scaling(scale, scale.operands[0], None, chain)]
    if not isinstance(scale, MulOp | DivOp | MulBrcOp | DivBrcOp):
        return []
    found: list[Scaling] = []
    for x, given in (scale.inputs, scale.inputs[::-1])[: 1 + isinstance(scale, MulOp)]:
        factor = traced(given, is_expand)[0]
        part = _factor_shapes(factor, chain)
        is_block = isinstance(scale, MulBrcOp | DivBrcOp) and shape_of(factor)[-1] != 1
        if x.type == value.type and part and part[-1][_depth_axis(op, side)] == 1 and not is_block:
            found.append(Scaling(scale, x, factor, chain))
    return found


def _is_transpose(op: Opcode) -> bool:
    return order_of(op) is not None


def _depth_axis(op: MatmulOp, side: int) -> int:
    return -1 if op.transposes(op.signature)[side] == bool(side) else -2


def _factor_shapes(factor: SSAValue, chain: list[Opcode]) -> list[Shape]:
    """In which it broadcasts before the chain and after each of its ops. Empty if one has none."""
    shapes = [_column(factor) or shape_of(factor)]
    for op in chain:
        part: Shape | None = shapes[-1]
        if (order := order_of(op)) is not None:
            part = tuple(shapes[-1][axis] for axis in order)
        elif is_reshape(op):
            part = reshaped_part(shapes[-1], shape_of(op.operands[0]), shape_of(op.result))
        if part is None:
            return []
        shapes.append(part)
    return shapes


def _column(factor: SSAValue) -> Shape | None:
    """The shape of the sums with which an op has filled each row, if one has."""
    op = producer(factor)
    if isinstance(op, ReduceOp) and op.keeps_axis and op.reduction is SUM:
        return (*shape_of(factor)[:-1], 1)
    return None


@pattern(MatmulOp)
def move_factor(op: MatmulOp, emit: Emitter) -> SSAValue | None:
    if not is_free_product(op) or dtype_of(op.operands[0]) not in FLOATS:
        return None
    for side in (0, 1):
        for scaling in scalings(op, side):
            if _may_move(op, scaling) and _is_safe_and_pays(op, side, scaling):
                return _moved(emit, op, side, scaling)
    return None


def _may_move(op: MatmulOp, scaling: Scaling) -> bool:
    _, (result,), options = op.signature
    if options.get(SCALE.name) or options[TF32_MODE.name] != "none":
        return False
    if result.rank > ElementwiseOp.max_rank or 0 in result.shape:
        return False
    is_stored = any(isinstance(use.operation, L0cCopyOutOp) for use in op.result.uses)
    return not is_stored and is_private([scaling.op, *scaling.chain], op)


def _is_safe_and_pays(op: MatmulOp, side: int, scaling: Scaling) -> bool:
    x, result = Shaped.of(scaling.unscaled), Shaped.of(op.result)
    if scaling.factor is not None and is_softmax_term(scaling.unscaled):
        depth = shape_of(op.operands[side])[_depth_axis(op, side)]
        is_longer = not 0 <= depth <= result.shape[-1 - side]
        return is_longer and _may_be_mixed(op) and _divides_by_sum(scaling)
    if not _is_tame(scaling):
        return False
    is_large = x.is_static and prod(x.shape) >= _LEAST_SAVING * abs(prod(result.shape))
    if is_large and is_quantised(scaling.unscaled):
        return True
    # With no factor left between the widening and the matmul, that can take 16-bit floats.
    if any(dtype_of(step.result) is not DType.F32 for step in scaling.chain):
        return False
    others = [other.unscaled for other in scalings(op, 1 - side) if _is_tame(other)]
    return any(narrow_type(scaling.unscaled, y) for y in (op.operands[1 - side], *others))


def _may_be_mixed(op: MatmulOp) -> bool:
    """Otherwise a division behind the product is one more kernel. Rings pay only for long work."""
    operands = op.signature.inputs[:2]
    is_long = any(not x.is_static or prod(x.shape) >= _LEAST_FOR_RINGS for x in operands)
    return is_long or chip_for(op).joins_cores


def _is_tame(scaling: Scaling) -> bool:
    """Whether the sum stays in the range of f32 without the factor."""
    if scaling.factor is not None:
        return not scaling.divides and is_quantised(scaling.unscaled)
    return 1 / _MODERATE <= abs(constant_of(scaling.op) or 0) <= _MODERATE


def _divides_by_sum(scaling: Scaling) -> bool:
    """Whether the divisor comes from the terms' sum. Another might make up for small terms."""
    assert scaling.factor is not None
    divisor = scaling.factor
    if not scaling.divides:
        op = producer(traced(divisor, is_reshape, is_float_cast)[0])
        is_inverse = isinstance(op, PowScalarOp) and constant_of(op) == -1
        is_inverse |= isinstance(op, DivScalarOp) and op.signature.options["reverse"]
        if op is None or not (is_inverse or isinstance(op, ReciprocalOp | DivOp)):
            return False
        divisor = op.inputs[-1]
    terms = traced(scaling.unscaled, is_reshape, is_float_cast)[0]
    values = [divisor]
    for value in values:
        op = producer(value)
        if isinstance(op, ReduceOp) and op.reduction is SUM:
            if traced(op.operands[0], is_reshape, is_float_cast)[0] is terms:
                return True
        elif op is not None and (op.elementwise or is_reshape(op)) and len(values) < LONGEST_CHAIN:
            values += op.inputs
    return False


def _moved(emit: Emitter, op: MatmulOp, side: int, scaling: Scaling) -> SSAValue | None:
    sig, inputs = op.signature, list(op.inputs[:2])
    result = Shaped(sig.results[0].shape, DType.F32)
    factor = None
    if scaling.factor is not None and (factor := _on_result(emit, op, side, scaling)) is None:
        return None
    inputs[side] = emit.replay(scaling.chain, scaling.unscaled)
    value = emit.op(matmul_for(*op.transposes(sig)), inputs, result)
    if factor is None:
        scalar = constant_of(scaling.op)
        assert scalar is not None
        value = emit.op(type(scaling.op), [value], result, {"scalar": scalar}, scaling.op)
    else:
        if not is_softmax_term(scaling.unscaled):
            # An infinite scale makes terms of both signs infinite, and their sum NaN.
            factor = emit.elementwise(
                AddOp, factor, emit.elementwise(MulScalarOp, factor, scalar=0.0)
            )
        value = emit.op(
            DivOp if scaling.divides else MulOp, [value, factor], result, like=scaling.op
        )
    for bias in op.inputs[2:]:
        row = (*[1] * (result.rank - 2), *shape_of(bias))
        value = emit.elementwise(AddOp, value, emit.reshape(emit.cast(bias, DType.F32), row))
    value = emit.elementwise(ReluOp, value) if sig.options[RELU.name] else value
    return emit.cast(value, sig.results[0].dtype)


def _on_result(emit: Emitter, op: MatmulOp, side: int, scaling: Scaling) -> SSAValue | None:
    """The factor in f32, laid out for the product. None if that takes a reshape with a `?`."""
    assert scaling.factor is not None
    factor, shapes = scaling.factor, _factor_shapes(scaling.factor, scaling.chain)
    *batch, rows, columns = shapes[-1]
    kept = columns if _depth_axis(op, side) == -2 else rows
    padding = [1] * (Shaped.of(op.result).rank - len(shapes[-1]))
    due = (*padding, *batch, *((1, kept) if side else (kept, 1)))
    if min(due) < 0 and any(shape != due for shape in shapes):
        return None
    if _column(factor) and (total := producer(factor)):
        factor = emit.op(
            RowSumSingleOp, total.inputs, Shaped(shapes[0], dtype_of(factor)), like=total
        )
    for step, shape in zip(scaling.chain, shapes[1:]):
        order = order_of(step)
        factor = emit.reshape(factor, shape) if order is None else emit.transpose(factor, order)
    return emit.cast(emit.reshape(factor, due), DType.F32)


def rerounded_by(op: Operation) -> set[Operation]:
    """The ops whose rounding a correct compiler may change, by moving a factor behind this op."""
    if not isinstance(op, MatmulOp) or not is_free_product(op):
        return set()
    found = (scaling for side in (0, 1) for scaling in scalings(op, side))
    return {step for scaling in found for step in (scaling.op, *scaling.chain)}


PATTERNS = (move_factor,)
