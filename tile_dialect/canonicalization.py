"""Local rewrites that keep every value and every valid shape.

None looks across a subgraph's boundary or touches an op with a token. None reads memory later than
the program did, and none keeps a tile on chip for longer, since its subgraph was cut to fit.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import cast

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern
from xdsl.rewriter import InsertPoint

from .diagnostics import OpError
from .dtypes import DType
from .ops.cast import CastOp
from .ops.copy import ConvertOp, LoadOp, MoveOp
from .ops.opcode import Opcode, Placement
from .ops.options import ANNOTATIONS
from .ops.transfer import ATOMIC_ADD, TransferOp
from .ops.view import AssembleSsaOp, ReinterpretOp, ReshapeOp, ViewOp
from .program import subgraph_of
from .types.attributes import TokenType
from .types.indices import IndexMath, Indices, Window, fold
from .types.shaped import Shape, Shaped, is_memref, is_tensor

_MATH = IndexMath()
_LOOK_BACK = 32
"""How many ops are consulted for a valid shape before it counts as unknown."""

_EXACT_CASTS = {
    DType.F16: (DType.F32,),
    DType.BF16: (DType.F32,),
    DType.I8: (DType.F16, DType.I16, DType.I32),
    DType.U8: (DType.F16, DType.U16),
    DType.I16: (DType.F32, DType.I32),
    DType.I32: (DType.I64,),
}
"""For each type, those that hold all of its values."""


class DropIdentity(RewritePattern):
    """A view, reshape, copy or cast that gives its operand back."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: Opcode, rewriter: PatternRewriter) -> None:
        if not op.operands or op.result_types != (op.operands[0].type,) or not _is_plain(op):
            return
        source, (inputs, offsets, valid, _) = op.operands[0], op.parts
        if len(inputs) > 1 or any(fold(offset) != 0 for offset in offsets[0]):
            return
        if isinstance(op, CastOp) and _rounds_to_whole(op):
            return
        same_valid = not valid or _static(valid) == _known_valid(source) is not None
        if same_valid and _is_local(source, op):
            rewriter.replace(op, (), [source])


class DropCastRoundTrip(RewritePattern):
    """To a type that holds every value, and back."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CastOp, rewriter: PatternRewriter) -> None:
        inner = op.operands[0].owner
        if not isinstance(inner, CastOp) or not _is_chain(inner, op):
            return
        source = inner.operands[0]
        exact = Shaped.of(inner.result).dtype in _EXACT_CASTS.get(Shaped.of(source).dtype, ())
        if exact and source.type == op.result.type and _is_local(source, op):
            rewriter.replace(op, (), [source])


class MergeWholeCopies(RewritePattern):
    """A reshape of a reshape, or a convert of a convert that changed no type."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp | ConvertOp, rewriter: PatternRewriter) -> None:
        inner = op.operands[0].owner
        if not isinstance(inner, type(op)) or not _is_chain(inner, op):
            return
        source = inner.operands[0]
        if len({Shaped.of(value).dtype for value in (source, inner.result, op.result)}) == 1:
            _merge(inner, op, op.with_inputs([source], op.result_types), rewriter)


class MergeWindows(RewritePattern):
    """A view of a view or of a load reads its window straight from their source."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewOp, rewriter: PatternRewriter) -> None:
        inner = op.operands[0].owner
        if not (
            isinstance(inner, ViewOp | LoadOp) and inner.is_verbatim and _is_neighbour(inner, op)
        ):
            return
        middle, result = Shaped.of(inner.result), Shaped.of(op.result)
        source = Shaped.of(inner.operands[0])
        start, shift = _offsets(inner, 0), _static(_offsets(op, 0))
        same_kind = middle._replace(shape=result.shape) == result and middle.rank == result.rank
        if shift is None or not same_kind or not middle.is_static or not result.is_static:
            return
        if is_memref(op.result) and (inner.parts.valid or op.parts.valid):
            return
        shift = (0,) * (source.rank - len(shift)) + shift
        if any(by and not isinstance(at, int) for at, by in zip(start, shift)):
            return
        valid = _merged_valid(inner, op)
        if valid is None:
            return
        merged = type(inner).get(
            inner.inputs,
            op.result_types,
            {**inner.attributes, **{k: v for k, v in op.attributes.items() if k in ANNOTATIONS}},
            offsets=[tuple(map(_MATH.add, start, shift))],
            valid=valid,
        )
        _merge(inner, op, merged, rewriter)


class ForwardAssembled(RewritePattern):
    """A view of just what an `assemble_ssa` wrote is the tile that it wrote."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ViewOp, rewriter: PatternRewriter) -> None:
        assemble = op.operands[0].owner
        if not isinstance(assemble, AssembleSsaOp) or not _is_neighbour(assemble, op):
            return
        part, written = assemble.operands[0], _written_window(assemble)
        if written is None or part.type != op.result.type or op.parts.valid:
            return
        whole_part = Window(_offsets(op, 0), Shaped.of(part).shape)
        if written == whole_part and _is_local(part, op) and _may_outlive(part, assemble, op):
            rewriter.replace(op, (), [part])


class DropOverwritten(RewritePattern):
    """An `assemble_ssa` that hides all of its destination, or all that the one before it wrote."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AssembleSsaOp, rewriter: PatternRewriter) -> None:
        if not _is_plain(op) or (written := _written_window(op)) is None:
            return
        part, destination = op.inputs
        whole = Window.corner(Shaped.of(destination).shape)
        if written == whole and part.type == destination.type and _is_local(part, op):
            rewriter.replace(op, (), [part])
            return
        before = destination.owner
        if not isinstance(before, AssembleSsaOp) or not _is_neighbour(before, op):
            return
        if _written_window(before) == written and destination.has_one_use():
            op.operands[1] = before.operands[1]
            rewriter.notify_op_modified(op)


class DropPutBack(RewritePattern):
    """A window that is assembled into the place where it was viewed."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: AssembleSsaOp, rewriter: PatternRewriter) -> None:
        part, destination = op.inputs
        view = part.owner
        if not isinstance(view, ViewOp) or not _is_neighbour(view, op):
            return
        if view.operands[0] is not destination or (written := _written_window(op)) is None:
            return
        full = _known_valid(destination) == Shaped.of(destination).shape
        if full and written.offsets == _offsets(view, 0) and _is_local(destination, op):
            rewriter.replace(op, (), [destination])


_PATTERNS: tuple[tuple[tuple[type[Opcode], ...], RewritePattern], ...] = (
    ((ViewOp, ReinterpretOp, MoveOp, ConvertOp, CastOp), DropIdentity()),
    ((CastOp,), DropCastRoundTrip()),
    ((ReshapeOp, ConvertOp), MergeWholeCopies()),
    ((ViewOp,), MergeWindows()),
    ((ViewOp,), ForwardAssembled()),
    ((AssembleSsaOp,), DropOverwritten()),
    ((AssembleSsaOp,), DropPutBack()),
)


@cache
def patterns_for(kind: type[Operation]) -> tuple[RewritePattern, ...]:
    return tuple(pattern for kinds, pattern in _PATTERNS if issubclass(kind, kinds))


def _is_plain(op: Opcode) -> bool:
    return not any(isinstance(value.type, TokenType) for value in (*op.operands, *op.results))


def _is_neighbour(inner: Opcode, outer: Opcode) -> bool:
    return _is_plain(inner) and _is_plain(outer) and subgraph_of(inner) == subgraph_of(outer)


def _is_chain(inner: Opcode, outer: Opcode) -> bool:
    """Neighbours that pass their operand's valid shape on."""
    return _is_neighbour(inner, outer) and not inner.parts.valid and not outer.parts.valid


def _is_local(value: SSAValue, op: Operation) -> bool:
    """Whether the users of `op` may have `value` instead without a new crossing."""
    owner = value.owner
    definer = subgraph_of(owner if isinstance(owner, Operation) else owner.parent_op())
    return definer == subgraph_of(op) or (definer is None and is_memref(value))


def _may_outlive(value: SSAValue, inner: Operation, outer: Operation) -> bool:
    """Whether `value`, which `inner` uses, may stay until `outer`."""
    return not Shaped.of(value).on_chip or subgraph_of(outer) is None or inner.next_op is outer


def _merge(inner: Opcode, outer: Opcode, merged: Opcode, rewriter: PatternRewriter) -> None:
    """Puts `merged`, which has the operands of `inner`, in the place of either. Else drops it."""
    source = inner.operands[0]
    merged.location = outer.location
    reads_memory = is_memref(source) and is_tensor(inner.result)
    alone = inner.result.has_one_use() and inner.parent is outer.parent
    before, after = Shaped.of(inner.result), Shaped.of(outer.result)
    if not _is_well_formed(merged):
        merged.erase()
    elif not reads_memory and _may_outlive(source, inner, outer):
        rewriter.replace(outer, merged)
    elif alone and after.space is before.space and after.storage_bytes <= before.storage_bytes:
        rewriter.insert(merged, InsertPoint.before(inner))
        rewriter.replace(outer, (), merged.results)
    else:
        merged.erase()


def _is_well_formed(op: Opcode) -> bool:
    try:
        op.verify_()
    except OpError:
        return False
    return True


def _merged_valid(inner: TransferOp, view: ViewOp) -> Indices | None:
    """The `valid [...]` of one op that does the work of both. None if no list says it."""
    shape, requested = Shaped.of(view.result).shape, view.parts.valid
    shift = cast(Shape, _offsets(view, 0))
    if (available := _known_valid(inner.result)) is not None:
        valid = _known_valid(view.result)
        if valid is None or not _is_inside(shift, valid, available):
            return None
        return () if valid == shape and not (inner.clips and inner.parts.valid) else valid
    inside = _is_inside(shift, shape, Shaped.of(inner.result).shape)
    return () if inside and inner.clips and not inner.parts.valid and not requested else None


def _written_window(op: AssembleSsaOp) -> Window | None:
    """Where it replaces the old values by all of its first operand, if that is what it does."""
    part = op.operands[0]
    shape = Shaped.of(part).shape
    if op.signature.options[ATOMIC_ADD.name] or op.parts.offsets[0] or op.parts.valid:
        return None
    return Window(_offsets(op, 1), shape) if _known_valid(part) == shape else None


def _rounds_to_whole(cast_: CastOp) -> bool:
    sig = cast_.signature
    return sig.results[0].dtype is DType.F32 and sig.options["mode"] != "none"


def _offsets(op: Opcode, number: int) -> Indices:
    given = op.parts.offsets[number]
    return tuple(map(fold, given)) or (0,) * Shaped.of(op.operands[number]).rank


def _static(indices: Sequence[int | SSAValue]) -> Shape | None:
    folded = tuple(map(fold, indices))
    return cast(Shape, folded) if all(isinstance(index, int) for index in folded) else None


def _is_inside(offsets: Shape, sizes: Shape, limits: Shape) -> bool:
    return all(0 <= at <= limit - size for at, size, limit in zip(offsets, sizes, limits))


def _known_valid(value: SSAValue) -> Shape | None:
    """The valid shape, where the few ops before `value` show it to be constant."""
    known: dict[SSAValue, Shape | None] = {}

    def look(value: SSAValue) -> Shape | None:
        if value not in known:
            known[value] = None
            if len(known) <= _LOOK_BACK:
                known[value] = derive(value)
        return known[value]

    def derive(value: SSAValue) -> Shape | None:
        op = value.owner
        if not isinstance(op, Opcode) or is_memref(value):
            # A tile that a loop yields or a call returns may be less than whole.
            is_argument = isinstance(op, Block) and isinstance(op.parent_op(), func.FuncOp)
            whole = is_memref(value) or (is_argument and not Shaped.of(value).on_chip)
            return _static_shape(value) if whole else None
        sig, (inputs, offsets, valid, _) = op.signature, op.parts
        if isinstance(op, LoadOp) and op.is_verbatim:
            return _static(valid) if valid else _static_shape(value)
        sizes = tuple(look(operand) for operand in inputs[: len(sig.inputs)])
        if None in sizes or any(_static(indices) is None for indices in (*offsets, valid)):
            return None
        try:
            at = Placement(cast("tuple[Shape, ...]", sizes), offsets, valid)
            return _static(op.footprint(sig, at, _MATH).valid)
        except OpError:
            return None

    return look(value)


def _static_shape(value: SSAValue) -> Shape | None:
    shaped = Shaped.of(value)
    return shaped.shape if shaped.is_static else None
