"""Settles which ops are the root's and which a subgraph's, where an id alone does not say.

Scalar arithmetic and the aliases of memrefs cost nothing to repeat, so they go wherever their
users are. Afterwards a subgraph takes only the root's values and tokens, and gives only tokens,
unless the program passes a tile across.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import cast

from xdsl.dialects import func, memref
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import SUBGRAPH, to_attribute
from ...tile_dialect.ops.view import ReinterpretOp
from ...tile_dialect.program import own_subgraph, storage_of, subgraph_of
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import is_memref
from ...tile_dialect.xdsl_compat.walking import nested_ops
from ..analysis.subgraphs import Subgraph, needs_subgraph, outermost_ops, subgraphs_of

_SCALAR_OPS = frozenset((*SCALAR_OPS, memref.DimOp))


def is_alias(op: Operation) -> bool:
    return isinstance(op, memref.CastOp) or (isinstance(op, Opcode) and op.is_alias)


def is_pure(op: Operation) -> bool:
    """Whether it computes a scalar or an alias, and touches no memory."""
    return type(op) in _SCALAR_OPS or is_alias(op)


def settle_ownership(function: func.FuncOp) -> list[Subgraph]:
    """Moves and copies ops between the root and the subgraphs, and gives the subgraphs."""
    adopted = _adopt_dependents(function)
    for subgraph in subgraphs_of(function):
        _lift_storage(subgraph)
    _share_with_root(function, adopted)
    for subgraph in subgraphs_of(function):
        _sink_rival_aliases(subgraph)
    return subgraphs_of(function)


def _defining_subgraph(value: SSAValue) -> int | None:
    owner = value.owner
    if isinstance(owner, CallOp):
        return None
    return subgraph_of(owner if isinstance(owner, Operation) else owner.parent_op())


def _adopt_dependents(function: func.FuncOp) -> set[Operation]:
    """Root ops that build on a subgraph's values join it: the root could not run them first."""
    definers: dict[SSAValue, int] = {}
    adopted: set[Operation] = set()
    ops = list(outermost_ops(function))
    followers = _Followers([op for op, n in ops if n is None and isinstance(op, NopOp)])
    for op, subgraph in ops:
        if subgraph is None and (is_pure(op) or isinstance(op, GetDataOp | NopOp)):
            subgraph = _adopter(op, definers, followers)
            if subgraph is not None:
                op.attributes[SUBGRAPH.name] = to_attribute(subgraph)
                adopted.add(op)
        if subgraph is not None:
            definers.update(dict.fromkeys(op.results, subgraph))
    return adopted


class _Followers:
    """The subgraphs that the token of each nop of the root reaches, by way of other nops."""

    def __init__(self, nops: Sequence[Operation]) -> None:
        self._bits: dict[int, int] = {}
        self._reached: dict[Operation, int] = {}
        for op in reversed(nops):
            reached = 0
            for user in (use.operation for result in op.results for use in result.uses):
                subgraph = subgraph_of(user)
                reached |= self._reached.get(user, 0) if subgraph is None else self._bit(subgraph)
            self._reached[op] = reached

    def reaches(self, nop: Operation, subgraph: int) -> bool:
        return bool(self._reached[nop] & self._bit(subgraph))

    def _bit(self, subgraph: int) -> int:
        return 1 << self._bits.setdefault(subgraph, len(self._bits))


def _adopter(op: Operation, definers: dict[SSAValue, int], followers: _Followers) -> int | None:
    operands = [value for value in op.operands if value in definers]
    feeders = [definers[value] for value in operands if value.owner.parent is op.parent]
    if not feeders:
        return None
    users = [use.operation for result in op.results for use in result.uses]
    if served := [feeder for feeder in feeders if feeder in map(subgraph_of, users)]:
        return served[-1]
    if isinstance(op, NopOp):
        # Any other task would come to wait for all that the nop joins.
        return next((feeder for feeder in feeders if followers.reaches(op, feeder)), None)
    # A read of global memory that is meant for others stays the root's.
    return None if isinstance(op, GetDataOp) and is_memref(op.operands[0]) else feeders[-1]


def _lift_storage(subgraph: Subgraph) -> None:
    """Allocations are the root's. So are reshapes, which need the static shape of their source.

    A subgraph of nothing but aliases keeps them, for it must still have a call.
    """
    has_work = any(map(needs_subgraph, subgraph.walk()))
    for top in subgraph.ops:
        for op in (top, *nested_ops(top)):
            allocates = isinstance(op, memref.AllocOp | memref.DeallocOp)
            reshapes = has_work and isinstance(op, ReinterpretOp | memref.CastOp) and is_alias(op)
            if not (allocates or reshapes):
                continue
            if isinstance(op, memref.DeallocOp) and op is not top:
                Rewriter.erase_op(op)
            elif (allocates and op is top) or all(
                _defining_subgraph(value) is None for value in op.operands
            ):
                op.attributes.pop(SUBGRAPH.name, None)
                if op is not top:
                    op.detach()
                    Rewriter.insert_op(op, InsertPoint.before(top))


def _share_with_root(function: func.FuncOp, adopted: set[Operation]) -> None:
    """The root computes for itself the scalars and aliases that others need of a subgraph."""
    members = [(op, number) for op, number in outermost_ops(function) if number is not None]
    sizes = Counter(number for _, number in members)
    for op, number in reversed(members):
        if not (is_pure(op) or (isinstance(op, GetDataOp) and is_memref(op.operands[0]))):
            continue
        uses = [use for result in op.results[:1] for use in result.uses]
        outside = [use for use in uses if subgraph_of(use.operation) != number]
        needed_inside = len(outside) < len(uses) or len(op.results) > 1 or sizes[number] == 1
        if not needed_inside and (outside or op in adopted):
            del op.attributes[SUBGRAPH.name]
            sizes[number] -= 1
        elif outside:
            copy = op.clone()
            del copy.attributes[SUBGRAPH.name]
            Rewriter.insert_op(copy, InsertPoint.after(op))
            for use in outside:
                use.operation.operands[use.index] = copy.results[0]


def _sink_rival_aliases(subgraph: Subgraph) -> None:
    """A tensor that is written and has several names here becomes one parameter.

    The names are then made inside the leaf, where the passes that order its instructions see that
    they share storage.
    """
    names: dict[SSAValue, dict[SSAValue, None]] = {}
    for op in subgraph.walk():
        for value in op.operands:
            if is_memref(value) and _defining_subgraph(value) is None:
                names.setdefault(_local_storage(value), {})[value] = None
    rivals = {storage for storage, found in names.items() if len(found) > 1}
    if not rivals:
        return
    written = {_written_storage(op) for op in subgraph.walk()}
    copies: dict[SSAValue, SSAValue] = {}
    for top in subgraph.ops:
        for op in list(top.walk()):
            for number, value in enumerate(op.operands):
                storage = _local_storage(value)
                if storage in rivals and storage in written and value in names[storage]:
                    op.operands[number] = _copy_aliases(value, top, copies)


def _local_storage(value: SSAValue) -> SSAValue:
    """A peer's copy stays a parameter of its own, so that the call can declare windows of it."""
    return storage_of(value, on_any_rank=False)


def _written_storage(op: Operation) -> SSAValue | None:
    if isinstance(op, Opcode) and (number := op.written_input) is not None:
        return _local_storage(op.operands[number])
    return None


def _copy_aliases(value: SSAValue, before: Operation, copies: dict[SSAValue, SSAValue]) -> SSAValue:
    """`value`, made again from its storage by ops of the subgraph of `before`."""
    chain: list[Operation] = []
    source = value
    while source not in copies and source is not _local_storage(source):
        alias = cast(Operation, source.owner)
        chain.append(alias)
        source = alias.operands[0]
    subgraph = own_subgraph(before)
    assert subgraph is not None
    for alias in reversed(chain):
        copy = alias.clone_without_regions(copies)
        copy.attributes[SUBGRAPH.name] = to_attribute(subgraph)
        Rewriter.insert_op(copy, InsertPoint.before(before))
    return copies.get(value, value)
