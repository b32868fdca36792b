"""`lower-control-ops`: removes the control and sync ops that no later pass should meet.

    %r = tile.fused_op %a, %b {subgraph = 0} : (!x, !x) -> !x {
    ^bb0(%p: !x, %q: !x):
      %sum = tile.add %p, %q : (!x, !x) -> !x
      tile.yield %sum : (!x) -> ()
    }

becomes

    %sum = tile.add %a, %b {subgraph = 0} : (!x, !x) -> !x

Handshakes between cores are checked to pair up. One whose halves are not in one subgraph or leaf
becomes `tile.nop`. It guarantees that each flag and barrier that is left belongs to one of those.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.building import Builder
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.ops.control import NopOp
from ..tile_dialect.ops.fused import FusedOp
from ..tile_dialect.ops.options import ANNOTATIONS
from ..tile_dialect.ops.sync import CrossCoreOp, PipeSyncOp
from ..tile_dialect.program import RING_MARK, calls_by_leaf, functions, roots, subgraph_of
from ..tile_dialect.tile_builder import TileBuilder
from .authoring.rewriting import Replacement, RewritePass
from .partitioning.editing import replace


@dataclass(frozen=True)
class LowerControlOps(RewritePass):
    """Inlines fused ops, and drops the handshakes between tasks."""

    name = "lower-control-ops"
    selects = (FusedOp,)

    def rewrite(self, op: FusedOp, b: Builder) -> Replacement:
        return _inline(op)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        tasks = _handshake_tasks(op)
        for pair in _pairs(tasks):
            if tasks[pair[0]] is None or tasks[pair[0]] != tasks[pair[1]]:
                for half in pair:
                    drop_handshake(half)
        super().apply(ctx, op)
        for root in roots(op):
            for nested in root.walk():
                if isinstance(nested, PipeSyncOp) and subgraph_of(nested) is None:
                    raise CompileError.at(
                        nested,
                        f"{nested.name} orders the pipes of one task, so it needs a subgraph id",
                    )


def _inline(op: FusedOp) -> SSAValue:
    block = op.regions[0].block
    *body, last = block.ops
    value = last.operands[0]
    values: dict[SSAValue, SSAValue] = dict(zip(block.args, op.inputs))
    annotations = {name: op.attributes[name] for name in ANNOTATIONS if name in op.attributes}
    for inner in body:
        copy = inner.clone(values)
        copy.attributes.update(annotations)
        Rewriter.insert_op(copy, InsertPoint.before(op))
    return values.get(value, value)


def drop_handshake(half: CrossCoreOp) -> None:
    """Its token, if it gives one, comes from a `tile.nop`."""
    nop = NopOp.get([], half.result_types, after=half.parts.after)
    replace(half, TileBuilder.before(half).insert_in_subgraph(nop).results if half.results else [])


def _handshake_tasks(module: ModuleOp) -> dict[CrossCoreOp, Hashable]:
    """The leaf or the subgraph of each half, or None."""
    tasks: dict[CrossCoreOp, Hashable] = {}
    leaves = calls_by_leaf(module)
    for name, function in functions(module).items():
        for op in function.walk():
            # The flags of rings balance only as the program runs.
            if isinstance(op, CrossCoreOp) and RING_MARK not in op.attributes:
                number = 0 if name in leaves else subgraph_of(op)
                tasks[op] = None if number is None else (name, number)
    return tasks


def _pairs(ops: Iterable[CrossCoreOp]) -> list[tuple[CrossCoreOp, CrossCoreOp]]:
    pairs: list[tuple[CrossCoreOp, CrossCoreOp]] = []
    unmatched: dict[tuple[object, ...], list[CrossCoreOp]] = {}
    for op in ops:
        waiting = unmatched.setdefault(op.handshake, [])
        if waiting and waiting[0].raises != op.raises:
            pairs.append((waiting.pop(0), op))
        else:
            waiting.append(op)
    for op in (op for waiting in unmatched.values() for op in waiting):
        lacking = "tile.cv_sync_dst waits for it" if op.raises else "tile.cv_sync_src sets it"
        raise CompileError.at(op, f"this flag between cores is unbalanced: no {lacking}")
    return pairs
