"""Passes that replace one op at a time, and the bookkeeping that each of them would need.

    @rewrite("neg")
    def neg_to_muls(op, b):
        return b.muls(op.inputs[0], -1.0)

    %y = tile.neg %x after [%go] {subgraph = 2} : ...    becomes
    %y = tile.muls %x after [%go] {scalar = -1.0, subgraph = 2} : ...

The new ops take over the location, the annotations and the tokens of the old one, and its results
pass on their names. Ops that only the old one needed are erased.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias, cast

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.building import Builder, Built, Value
from ...tile_dialect.diagnostics import CompileError, Position
from ...tile_dialect.ops.base import TOKEN, TileOp, split_tokens
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import ANNOTATIONS
from ...tile_dialect.program import functions
from ..analysis.subgraphs import SUBGRAPH_COUNT
from ..partitioning.editing import SubgraphIds, erase_unused, replace
from .matching import Selector, check_selector, matches

Replacement: TypeAlias = Value | SSAValue | Sequence[Value | SSAValue] | Built | Operation | None
"""Values for the results of an op, or an op that gives them. A token may be left out.

The op itself means that it was changed in place, and None that it stays as it is.
"""

_MAX_ROUNDS = 100


@dataclass(frozen=True)
class RewritePass(ModulePass):
    """Offers each selected op to `rewrite`, in program order and inner ops first."""

    selects: ClassVar[tuple[Selector, ...]]
    repeats: ClassVar[bool] = False
    """Whether to go on until nothing changes. Otherwise new ops are not offered."""

    @abstractmethod
    def rewrite(self, op: Any, b: Builder, /) -> Replacement:
        """What takes the place of `op`. `b` inserts before it, and None takes that back."""

    def functions(self, module: ModuleOp) -> Sequence[func.FuncOp]:
        """Those to rewrite."""
        return list(functions(module).values())

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in self.functions(op):
            ids = SubgraphIds(function) if SUBGRAPH_COUNT in function.attributes else None
            rounds = 0
            while (changed := self._rewrite_once(function)) and self.repeats:
                if (rounds := rounds + 1) == _MAX_ROUNDS:
                    message = f"{self.name} still changes this function after {rounds} rounds"
                    raise CompileError.at(function, message, "its result may match it again")
            if ids is not None and (changed or rounds):
                ids.close_gaps()

    def _rewrite_once(self, function: func.FuncOp) -> bool:
        changed = False
        for op in [
            op for op in function.body.walk(region_first=True) if matches(op, *self.selects)
        ]:
            if op.parent is not None:
                position = Position.of(op)
                try:
                    changed |= self._offer(op)
                except Exception as error:
                    error.add_note(f"{self.name} was rewriting {op.name} at {position or '?'}")
                    raise
        return changed

    def _offer(self, op: Operation) -> bool:
        block, previous, operands = op.parent, op.prev_op, list(op.operands)
        with Builder.before(op) as builder:
            replacement = _unwrapped(self.rewrite(op, builder))
        if op.parent is not block or (previous is not None and previous.parent is not block):
            raise ValueError("a rewrite must not erase ops; return what replaces the matched one")
        if isinstance(replacement, Operation) and replacement.parent is None:
            Rewriter.insert_op(replacement, InsertPoint.before(op))
        new = _ops_between(previous, op)
        if replacement is None:
            _take_back(new)
            return False
        for made in new:
            _inherit(made, op)
            if any(value.owner is op for inner in made.walk() for value in inner.operands):
                raise ValueError(f"new ops come before {op.name}, so they cannot use its results")
        if replacement is not op:
            values = replacement.results if isinstance(replacement, Operation) else replacement
            replace(op, _results_for(op, list(values), new))
        erase_unused(operands)
        return True


def rewrite(
    *selectors: Selector, name: str | None = None, repeat: bool = False
) -> Callable[[Callable[[Any, Builder], Replacement]], RewritePass]:
    """Makes a pass of a function `(op, builder)` that gives the replacement for a selected op.

    The pass is named after the function, with hyphens. With `repeat` it runs until nothing changes.
    """
    if not selectors:
        raise TypeError('say which ops to rewrite, as in @rewrite("exp")')
    for selector in selectors:
        check_selector(selector)

    def as_pass(function: Callable[[Any, Builder], Replacement]) -> RewritePass:
        members = {
            "name": name or function.__name__.strip("_").replace("_", "-"),
            "selects": selectors,
            "repeats": repeat,
            "rewrite": staticmethod(function),
            "__doc__": function.__doc__,
            "__module__": function.__module__,
        }
        return type(function.__name__, (RewritePass,), members)()

    return as_pass


def _ops_between(previous: Operation | None, op: Operation) -> list[Operation]:
    found: list[Operation] = []
    earlier = op.prev_op
    while earlier is not None and earlier is not previous:
        found.append(earlier)
        earlier = earlier.prev_op
    return found[::-1]


def _take_back(ops: Sequence[Operation]) -> None:
    operands = [value for op in ops for nested in op.walk() for value in nested.operands]
    for op in reversed(ops):
        if any(result.uses for result in op.results):
            raise ValueError("a rewrite that changes its op in place must return that op")
        Rewriter.erase_op(op)
    erase_unused(operands)


def _inherit(new: Operation, old: Operation) -> None:
    """Scalar arithmetic gets no id: outside a loop with one, it belongs to the root."""
    for nested in new.walk():
        if isinstance(nested.location, UnknownLoc):
            nested.location = old.location
    if isinstance(new, Opcode) or new.regions:
        for name in ANNOTATIONS:
            if name in old.attributes:
                new.attributes.setdefault(name, old.attributes[name])


def _unwrapped(replacement: object) -> list[SSAValue] | Operation | None:
    if replacement is None or isinstance(replacement, Operation):
        return replacement
    if isinstance(replacement, Built):
        return replacement.operation
    is_many = isinstance(replacement, Sequence)
    given = cast(Sequence[object], replacement) if is_many else [replacement]
    if not all(isinstance(value, Value | SSAValue) for value in given):
        raise TypeError(f"a rewrite returns values, an op or None, not {replacement!r}")
    return [value.ssa if isinstance(value, Value) else cast(SSAValue, value) for value in given]


def _results_for(op: Operation, values: list[SSAValue], new: Sequence[Operation]) -> list[SSAValue]:
    """`values`, checked, and then a token if `op` gives one and they lack it."""
    types = tuple(value.type for value in values)
    lacks_token = (*types, TOKEN) == op.result_types
    if not lacks_token and types != op.result_types:
        due, found = (", ".join(map(str, given)) for given in (op.result_types, types))
        raise TypeError(f"{op.name} gives ({due}), but its replacement gives ({found})")
    if any(value.owner is op for value in values):
        raise ValueError(f"{op.name} cannot be replaced by its own result")
    awaited = split_tokens(op)[1]
    inner = [nested for made in new for nested in made.walk() if isinstance(nested, TileOp)]
    _await(inner, awaited)
    return [*values, _token_after(op, values, new)] if lacks_token else values


def _await(ops: Sequence[TileOp], tokens: Sequence[SSAValue]) -> None:
    """Makes `ops` wait for the tokens, unless the rewrite has seen to that."""
    if missing := [token for token in tokens if not any(token in op.operands for op in ops)]:
        for op in ops:
            if isinstance(op, Opcode):
                op.operands = [*op.operands, *missing]


def _token_after(op: Operation, values: Sequence[SSAValue], new: Sequence[Operation]) -> SSAValue:
    """A token that comes after the new values and stores, and after all that `op` waited for."""
    tokens = list(split_tokens(op)[1])
    for made in new:
        if isinstance(made, Opcode) and not made.results:
            store = made.with_inputs(made.inputs, [TOKEN])
            Rewriter.replace_op(made, store, [])
            tokens.append(store.result)
        elif isinstance(made, Opcode) and not made.outputs:
            tokens.append(made.result)
    join = NopOp.get(values, [TOKEN], after=tokens)
    Rewriter.insert_op(join, InsertPoint.before(op))
    _inherit(join, op)
    return join.result
