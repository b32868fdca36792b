"""`inline-calls`: replaces each `func.call` by the body of its callee.

    %y = func.call @twice(%x) : (!x) -> !x      becomes      %y = tile.add %x, %x : (!x, !x) -> !x

Tiling then fuses across what were calls, and outlining finds the copies alike again. Each copy of
a callee gets subgraph ids of its own, unless the call is inside a subgraph, which they then join.
A private callee goes. A public one becomes private, so that the entry function stays the only
public one. Recursion is refused.

As the first pass of `tile-compile`, it also writes each op's name into its location.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.host.limits import Limit
from ..tile_dialect.origins import name_origins
from ..tile_dialect.program import callee_of, calls_by_leaf, functions, own_subgraph, subgraph_of
from .analysis.subgraphs import needs_subgraph
from .partitioning.editing import SubgraphIds, set_subgraph
from .partitioning.roles import given_subgraph


@dataclass(frozen=True)
class InlineCalls(ModulePass):
    """Inlines every func.call."""

    name = "inline-calls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        name_origins(op)
        table = functions(op)
        calls = {
            name: [call for call in function.walk() if isinstance(call, func.CallOp)]
            for name, function in table.items()
        }
        order = _callees_first(calls, table)
        _check_size(order, calls, table)
        for name in order:
            ids = SubgraphIds(table[name]) if calls[name] else None
            for call in calls[name]:
                assert ids is not None
                _inline(call, table[callee_of(call)], ids)
        leaves = calls_by_leaf(op)
        for name in dict.fromkeys(callee_of(call) for own in calls.values() for call in own):
            visibility = table[name].sym_visibility
            if visibility is not None and visibility.data == "private" and name not in leaves:
                Rewriter.erase_op(table[name])
            else:
                table[name].sym_visibility = StringAttr("private")


def _callees_first(
    calls: Mapping[str, list[func.CallOp]], table: Mapping[str, func.FuncOp]
) -> list[str]:
    for call in (call for own in calls.values() for call in own):
        if callee_of(call) not in table:
            raise CompileError.at(call, f"the function '{callee_of(call)}' has no body")
    try:
        graph = {name: list(map(callee_of, own)) for name, own in calls.items()}
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle: list[str] = error.args[1][::-1]
        call = next(call for call in calls[cycle[0]] if callee_of(call) == cycle[1])
        path = " > ".join(f"@{name}" for name in cycle)
        raise CompileError.at(call, f"recursion cannot be compiled: {path}; use a loop") from None


def _check_size(
    order: Sequence[str], calls: Mapping[str, list[func.CallOp]], table: Mapping[str, func.FuncOp]
) -> None:
    """Forty functions that each call the next twice are a short file, and 2**40 ops."""
    if not any(calls.values()):
        return
    sizes: dict[str, int] = {}
    for name in order:
        own = sum(not isinstance(op, func.CallOp | func.ReturnOp) for op in table[name].body.walk())
        sizes[name] = own + sum(sizes[callee_of(call)] for call in calls[name])
    if (total := sum(sizes.values())) > Limit.OPS.current:
        largest = table[max(sizes, key=sizes.__getitem__)]
        raise Limit.OPS.error(largest, f"inlining calls would make {total:,} ops")


def _inline(call: func.CallOp, callee: func.FuncOp, ids: SubgraphIds) -> None:
    *body, end = callee.body.block.ops
    values: dict[SSAValue, SSAValue] = dict(zip(callee.args, call.operands))
    renamed: dict[int, int] = {}
    for op in body:
        copy = op.clone(values)
        Rewriter.insert_op(copy, InsertPoint.before(call))
        for nested in copy.walk():
            if subgraph_of(call) is not None:
                set_subgraph(nested, None)
            elif (old := given_subgraph(nested)) is not None:
                if old not in renamed:
                    renamed[old] = ids.new()
                set_subgraph(nested, renamed[old])
        if own_subgraph(call) is not None and any(map(needs_subgraph, copy.walk())):
            set_subgraph(copy, own_subgraph(call))
    Rewriter.replace_op(call, [], [values[value] for value in end.operands])
