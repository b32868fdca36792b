"""`lower-control-ops`: removes the control and sync ops that no later pass should meet.

    %r = tile.fused_op %a, %b {subgraph = 0} : (!x, !x) -> !x {
    ^bb0(%p: !x, %q: !x):
      %sum = tile.add %p, %q : (!x, !x) -> !x
      tile.yield %sum : (!x) -> ()
    }

becomes

    %sum = tile.add %a, %b {subgraph = 0} : (!x, !x) -> !x

Handshakes between cores are checked to pair up, and become `tile.nop`. It guarantees that each
flag and barrier that is left belongs to a subgraph or a leaf.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.building import Builder
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.ops.fused import FusedOp
from ..tile_dialect.ops.options import ANNOTATIONS
from ..tile_dialect.ops.sync import CrossCoreOp, PipeSyncOp
from ..tile_dialect.program import roots, subgraph_of
from .authoring.rewriting import Replacement, RewritePass


@dataclass(frozen=True)
class LowerControlOps(RewritePass):
    """Inlines fused ops, and drops the handshakes between cores."""

    name = "lower-control-ops"
    selects = (FusedOp, CrossCoreOp)

    def rewrite(self, op: FusedOp | CrossCoreOp, b: Builder) -> Replacement:
        return _inline(op) if isinstance(op, FusedOp) else []

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _require_pairs(nested for nested in op.walk() if isinstance(nested, CrossCoreOp))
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


def _require_pairs(ops: Iterable[CrossCoreOp]) -> None:
    unmatched: dict[tuple[object, ...], list[CrossCoreOp]] = {}
    for op in ops:
        waiting = unmatched.setdefault(tuple(op.signature.options.values()), [])
        if waiting and waiting[0].raises != op.raises:
            waiting.pop(0)
        else:
            waiting.append(op)
    for op in (op for waiting in unmatched.values() for op in waiting):
        lacking = "tile.cv_sync_dst waits for it" if op.raises else "tile.cv_sync_src sets it"
        raise CompileError.at(op, f"this flag between cores is unbalanced: no {lacking}")
