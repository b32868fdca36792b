"""Puts the tasks that stand for one op between that op's tokens.

Declared windows order a rank's tasks among themselves. Only tokens order them with signals and
waits, so here an op's tokens must outlive it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.ops.base import TOKEN, TileOp
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.types.shaped import is_memref
from ..partitioning.editing import set_subgraph


class Stretch:
    """The ops from a point on, which may not be built yet."""

    def __init__(self, start: InsertPoint, like: Operation, after: Sequence[SSAValue]) -> None:
        self._start = _nop(start, like, after=after)

    def close(self, end: InsertPoint, *, token: bool) -> list[SSAValue]:
        """Makes its ops follow the tokens. If asked, gives a token that follows all its tasks."""
        ops: list[Operation] = []
        op = self._start.next_op
        while op is not None and op is not end.insert_before:
            ops.append(op)
            op = op.next_op
        after, like = self._start.parts.after, self._start
        Rewriter.erase_op(self._start)
        for inner in (inner for op in ops for inner in op.walk()):
            if after and _touches_memory(inner):
                inner.operands = [*inner.operands, *after]
        return [_joined(end, like, [*after, *_tokens_of(ops, like)])] if token else []


@contextmanager
def keeping_tokens(ops: Iterable[Opcode]) -> Generator[None]:
    """For a rewrite that builds the tasks for each of these ops just before it, and erases it."""
    marked: list[tuple[Stretch, Operation]] = []
    for op in list(ops):
        gives = len(op.results) > len(op.outputs)
        if gives or op.parts.after:
            end = _nop(InsertPoint.after(op), op)
            if gives:
                op.results[-1].replace_all_uses_with(end.result)
            marked.append((Stretch(InsertPoint.before(op), op, op.parts.after), end))
            op.operands = [value for value in op.operands if value.type != TOKEN]
    yield
    for stretch, end in marked:
        tokens = stretch.close(InsertPoint.before(end), token=bool(end.results[0].uses))
        Rewriter.replace_op(end, [], tokens or [None])


def _nop(point: InsertPoint, like: Operation, after: Sequence[SSAValue] = ()) -> NopOp:
    op = NopOp.get([], [TOKEN], after=after)
    op.location = like.location
    Rewriter.insert_op(op, point)
    return op


def _joined(point: InsertPoint, like: Operation, tokens: Sequence[SSAValue]) -> SSAValue:
    return tokens[0] if len(tokens) == 1 else _nop(point, like, tokens).result


def _touches_memory(op: Operation) -> bool:
    is_alias = isinstance(op, Opcode) and op.is_alias
    return isinstance(op, TileOp) and not is_alias and any(map(is_memref, op.operands))


def _tokens_of(ops: Sequence[Operation], like: Operation) -> list[SSAValue]:
    """One for each subgraph among some ops of the root, and each loop or branch that has tasks."""
    tokens: list[SSAValue] = []
    for subgraph, last in {own_subgraph(op): op for op in ops}.items():
        if subgraph is not None:
            set_subgraph(done := _nop(InsertPoint.after(last), like), subgraph)
            tokens.append(done.result)
    for op in ops:
        if own_subgraph(op) is None and any(own_subgraph(x) is not None for x in op.walk()):
            tokens.append(_with_token(op, like))
    return tokens


def _with_token(op: Operation, like: Operation) -> SSAValue:
    """Rebuilds a loop or branch with one more result."""
    assert isinstance(op, scf.ForOp | scf.IfOp)
    regions = [op.detach_region(region) for region in op.regions]
    regions = [region if region.blocks else Region(Block([scf.YieldOp()])) for region in regions]
    carried = [_nop(InsertPoint.before(op), like).result] if isinstance(op, scf.ForOp) else []
    for block in (region.block for region in regions):
        *body, last = block.ops
        earlier = [block.insert_arg(TOKEN, len(block.args)) for _ in carried]
        tokens = [*earlier, *_tokens_of(body, like)]
        last.operands = [*last.operands, _joined(InsertPoint.before(last), like, tokens)]
    new = op.create(
        operands=[*op.operands, *carried],
        result_types=[*op.result_types, TOKEN],
        attributes=op.attributes,
        regions=regions,
    )
    new.location = op.location
    Rewriter.replace_op(op, new, new.results[:-1])
    return new.results[-1]
