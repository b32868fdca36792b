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

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.builder import TileBuilder
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.ops.base import TOKEN
from ..tile_dialect.ops.control import NopOp
from ..tile_dialect.ops.fused import FusedOp
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.options import ANNOTATIONS
from ..tile_dialect.ops.sync import CrossCoreOp, PipeSyncOp
from ..tile_dialect.program import roots, subgraph_of


@dataclass(frozen=True)
class LowerControlOps(ModulePass):
    """Inlines fused ops, and drops the handshakes between cores."""

    name = "lower-control-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = list(op.walk(region_first=True))
        for fused in (nested for nested in ops if isinstance(nested, FusedOp)):
            _inline(fused)
        _drop_handshakes([nested for nested in ops if isinstance(nested, CrossCoreOp)])
        for root in roots(op):
            for nested in root.walk():
                if isinstance(nested, PipeSyncOp) and subgraph_of(nested) is None:
                    raise CompileError.at(
                        nested,
                        f"{nested.name} orders the pipes of one task, so it needs a subgraph id",
                    )


def _inline(op: FusedOp) -> None:
    block = op.regions[0].block
    *body, last = block.ops
    value = last.operands[0]
    values: dict[SSAValue, SSAValue] = dict(zip(block.args, op.inputs))
    annotations = {name: op.attributes[name] for name in ANNOTATIONS if name in op.attributes}
    for inner in body:
        copy = inner.clone(values)
        copy.attributes.update(annotations)
        Rewriter.insert_op(copy, InsertPoint.before(op))
    _replace(op, [values.get(value, value)])


def _drop_handshakes(ops: Sequence[CrossCoreOp]) -> None:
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
    for op in ops:
        _replace(op, [])


def _replace(op: Opcode, results: list[SSAValue]) -> None:
    """A token that `op` gives goes on coming after all that it waited for."""
    if len(results) < len(op.results):
        join: Operation = NopOp.get(results, [TOKEN], after=op.parts.after)
        results.append(TileBuilder.before(op).insert_in_subgraph(join).results[0])
    Rewriter.replace_op(op, [], results)
