"""Patterns that bring the many spellings of a mask to a `where` on a comparison.

A kernel can then bound its loops by the comparison.
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.ops.binary import AddOp, LogicalAndOp, SubOp
from ...tile_dialect.ops.binary_scalar import AddScalarOp, BinaryScalarOp
from ...tile_dialect.ops.broadcast import ExpandOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.compare_select import CmpOp, CmpScalarOp, WhereOp, WhereStOp, WhereTsOp
from ...tile_dialect.ops.generate import RangeOp, VecDupOp
from ...tile_dialect.ops.index import axis_of
from ...tile_dialect.ops.index_global import GatherOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.reduce import MAX, CumSumOp, ReduceOp
from ...tile_dialect.ops.unary import LogicalNotOp
from ...tile_dialect.ops.view import ViewOp
from ...tile_dialect.types.shaped import Shaped, spliced
from .producers import (
    LONGEST_CHAIN,
    dtype_of,
    is_expand,
    is_float_cast,
    is_layout,
    is_plain,
    is_reshape,
    is_static,
    producer,
    shape_of,
    traced,
)
from .rewriting import Emitter, pattern
from .tables import MOST_INDEX_OPS, evaluated, is_pointwise, static_values

_WIDE = DType.I32, DType.I64, DType.F32
_SMALL = 2**22
"""The sum of two integers below this is exact in those types."""


class _Choice(NamedTuple):
    """A tensor that has one value where a mask is false, and another where it is true."""

    mask: SSAValue
    values: Array
    """For false, then for true."""
    where: Opcode
    chain: list[Opcode]
    """From `where` to the tensor."""

    def laid_out(self, emit: Emitter) -> SSAValue:
        """The mask, in the shape of the tensor."""
        mask, full = self.mask, Shaped(shape_of(self.where.result), DType.BOOL)
        mask = mask if Shaped.of(mask) == full else emit.op(ExpandOp, [mask], full)
        return emit.replay([op for op in self.chain if is_layout(op)], mask)


def _filling(value: SSAValue) -> Array | None:
    """The one element, if a tensor is filled with it."""
    source, chain = traced(value, is_layout, is_pointwise)
    if not isinstance(fill := producer(source), VecDupOp):
        return None
    return evaluated(chain, evaluated([fill], np.empty(1)))


def _choice(value: SSAValue) -> _Choice | None:
    source, chain = traced(value, is_layout, is_pointwise)
    where = producer(source)
    if not isinstance(where, WhereOp):
        return None
    mask, *arms = where.inputs
    if dtype_of(mask) is not DType.BOOL or (
        shape_of(mask) != shape_of(where.result) and not is_static(where)
    ):
        return None
    fillings = [filling for filling in map(_filling, arms) if filling is not None]
    if len(fillings) < len(arms):
        return None
    values = evaluated([where], np.array([False, True]), *fillings)
    return _Choice(mask, evaluated(chain, values), where, chain)


@pattern(GatherOp)
def gather_as_view(op: GatherOp, emit: Emitter) -> SSAValue | None:
    """`positions[arange(n)]` is a window, and so stays a function of indices."""
    source, indices = op.inputs
    if not is_static(op) or (places := static_values(indices)) is None:
        return None
    shape, axis, first = shape_of(source), axis_of(op.signature), int(places.flat[0])
    if not 0 <= first <= shape[axis] - places.size or (np.diff(places.ravel()) != 1).any():
        return None
    if places.size < shape[axis]:
        window = Shaped(spliced(shape, axis, places.size), dtype_of(source)).tensor()
        offsets = [spliced((0,) * len(shape), axis, first)]
        source = emit.insert(ViewOp.get([source], [window], offsets=offsets))
    return emit.reshape(source, shape_of(op.result))


@pattern(CumSumOp)
def count_of_nothing(op: CumSumOp, emit: Emitter) -> SSAValue | None:
    """Positions that never jump make one sequence, so that a mask of sequences is all true."""
    if dtype_of(op.result).is_float or (terms := static_values(op.operands[0])) is None:
        return None
    return None if terms.any() else emit.op(VecDupOp, [], Shaped.of(op.result), {"scalar": 0})


@pattern(CmpOp)
def compare_fills(op: CmpOp, emit: Emitter) -> SSAValue | None:
    a, b = map(_filling, op.inputs)
    if a is None or b is None or dtype_of(op.result) is not DType.BOOL or not is_static(op):
        return None
    return emit.op(VecDupOp, [], Shaped.of(op.result), {"scalar": int(evaluated([op], a, b)[0])})


@pattern(CmpScalarOp)
def compare_choice(op: CmpScalarOp, emit: Emitter) -> SSAValue | None:
    """`tril(ones) == 0` is the negation of the comparison that `tril` makes."""
    choice = _choice(op.operands[0]) if dtype_of(op.result) is DType.BOOL else None
    if choice is None or len(set(answers := evaluated([op], choice.values).tolist())) == 1:
        return None
    mask = choice.laid_out(emit)
    return mask if answers[1] else emit.elementwise(LogicalNotOp, mask)


@pattern(CmpScalarOp)
def compare_sides(op: CmpScalarOp, emit: Emitter) -> SSAValue | None:
    """`rows - columns < 9` is `rows < columns + 9`, which makes no matrix of differences."""
    source, chain = traced(op.operands[0], is_reshape, _keeps_small_integers)
    difference, limit = producer(source), op.signature.options["scalar"]
    if not isinstance(difference, SubOp) or dtype_of(op.result) is not DType.BOOL:
        return None
    if dtype_of(source) not in _WIDE or not float(limit).is_integer() or abs(limit) > _SMALL:
        return None
    for side in difference.inputs:
        values = static_values(side) if shape_of(side) != shape_of(source) else None
        if values is None or not ((values == values.round()) & (abs(values * 1.0) < _SMALL)).all():
            return None
    a, b = (emit.cast(side, DType.F32) for side in difference.inputs)
    b = emit.elementwise(AddScalarOp, b, scalar=limit) if limit else b
    predicate = {"predicate": op.signature.options["predicate"]}
    mask = emit.op(CmpOp, [a, b], Shaped(shape_of(source), DType.BOOL), predicate)
    return emit.replay([x for x in chain if is_reshape(x)], mask)


def _keeps_small_integers(op: Opcode) -> bool:
    return isinstance(op, CastOp) and dtype_of(op.result) in _WIDE


@pattern(LogicalAndOp)
def drop_true_operand(op: LogicalAndOp, emit: Emitter) -> SSAValue | None:
    for mask, other in (op.inputs, op.inputs[::-1]):
        if (
            dtype_of(mask) is DType.BOOL
            and (filling := _filling(other)) is not None
            and filling.all()
        ):
            if mask.type == op.result.type:
                return mask
            return emit.op(ExpandOp, [mask], Shaped.of(op.result)) if is_static(op) else None
    return None


@pattern(AddOp)
def mask_scores(op: AddOp, emit: Emitter) -> SSAValue | None:
    """Adding 0 or -inf becomes a `where`, which differs for a masked NaN or +inf.

    Only a block that a mask rules out may go unread. So the mask must compare indices, and the sum
    must be the input of a softmax.
    """
    for scores, bias in (op.inputs, op.inputs[::-1]):
        if scores.type != op.result.type or (choice := _choice(bias)) is None:
            continue
        values = list(map(float, choice.values))
        if sorted(values) == [-inf, 0] and _compares_indices(choice.mask) and _meets_maximum(op):
            opcode = WhereTsOp if values[1] == 0 else WhereStOp
            return emit.elementwise(opcode, choice.laid_out(emit), scores, scalar=-inf)
    return None


@pattern(WhereTsOp)
def mask_in_turn(op: WhereTsOp, emit: Emitter) -> SSAValue | None:
    """`where(a & b, x, -inf)` becomes two, so that each edge of a window pays only for its own."""
    (mask, scores), fill = op.inputs, op.signature.options["scalar"]
    source, chain = traced(mask, is_reshape, is_expand)
    both = producer(source)
    if not isinstance(both, LogicalAndOp) or fill != -inf or isinstance(op, WhereStOp):
        return None
    if scores.type != op.result.type or not (is_static(both) and _meets_maximum(op)):
        return None
    if not _compares_indices(source) or any(dtype_of(x) is not DType.BOOL for x in both.inputs):
        return None
    for part in both.inputs:
        full = part if part.type == source.type else emit.op(ExpandOp, [part], Shaped.of(source))
        scores = emit.elementwise(WhereTsOp, emit.replay(chain, full), scores, scalar=fill)
    return scores


def _compares_indices(mask: SSAValue) -> bool:
    values = [mask]
    for value in values:
        op = producer(value)
        if isinstance(value.owner, RangeOp):
            return True
        if op and (op.elementwise or is_layout(op)) and len(values) < MOST_INDEX_OPS:
            values += (x for x in op.inputs if x not in values)
    return False


def _meets_maximum(op: Opcode) -> bool:
    values = [op.result]
    for value in values:
        for user in (use.operation for use in value.uses):
            if isinstance(user, ReduceOp) and user.reduction is MAX:
                return True
            if isinstance(user, Opcode) and is_plain(user) and len(values) < LONGEST_CHAIN:
                is_step = isinstance(user, AddOp | WhereOp | BinaryScalarOp)
                values += user.results if is_step or is_reshape(user) or is_float_cast(user) else ()
    return False


PATTERNS = (
    gather_as_view,
    count_of_nothing,
    compare_fills,
    compare_choice,
    compare_sides,
    drop_true_operand,
    mask_scores,
    mask_in_turn,
)
