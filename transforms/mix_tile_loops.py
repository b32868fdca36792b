"""`mix-tile-loops`: makes one task of a hand-written loop that has both cube and vector work.

    scf.for ... iter_args(%sum = %zero) {       scf.for ... iter_args(%top = ..., %bottom = ...) {
      %c = tile.a_mul_b %a, %b                    %c = tile.a_mul_b %a, %b
      %t = tile.convert %c : !l0c -> !ub   to     %t:2 = tile.l0c_copy_ub_dual_dst %c
      scf.yield %sum + %t                         scf.yield %top + %t#0, %bottom + %t#1
    }                                           } {subgraph = 0}

Each iteration would otherwise be several tasks, with every carried tile going through gm. It needs
spaces. It takes loops that carry a tile and have no ids, if they then fit on the chip. On 2201 it
also pipelines them in software, and gives them their rings.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import cast

from xdsl.context import Context
from xdsl.dialects import func, memref, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.diagnostics import CompileError, remark
from ..tile_dialect.ops.copy import ConvertOp
from ..tile_dialect.program import Effects, functions, roots
from ..tile_dialect.xdsl_compat.walking import ops_of_kind
from .analysis.subgraphs import Subgraph
from .mixing.candidates import candidates_in, changes_core
from .mixing.fills import fill_in_place
from .mixing.halving import land_in_l1, share_rows
from .mixing.lagging import lag_stages
from .partitioning.editing import SubgraphIds, set_subgraph
from .partitioning.mixing import fits_as_one_task, obstacle_in
from .rings.pairs import whole_tasks
from .rings.slots import pass_through_rings


@dataclass(frozen=True)
class MixTileLoops(ModulePass):
    """Makes one mixed task of each hand-written loop with both cube and vector work."""

    name = "mix-tile-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip, effects = chip_of(op), Effects(functions(op))
        for function in roots(op):
            if any(map(changes_core, ops_of_kind(function, ConvertOp))):
                with whole_tasks(op):
                    _mix_loops(function, chip, effects)


def _mix_loops(function: func.FuncOp, chip: Chip, effects: Effects) -> None:
    ids = SubgraphIds(function)
    for members in map(fill_in_place, list(candidates_in(function.body.block, effects))):
        for lags in (False,) if chip.joins_cores else (True, False):
            attempt = _Attempt(members)
            if attempt.succeeds(chip, effects, lags=lags):
                _number(attempt.ops, ids.new())
                _erase(members)
                break
            _erase(attempt.all_ops)
        else:
            loop = next(op for op in members if op.regions)
            remark(loop, "this stays several tasks: it does not fit into one mixed task")
    ids.close_gaps()


class _Attempt:
    """A copy of the ops, behind the last of them."""

    def __init__(self, members: Sequence[Operation]) -> None:
        self._start, self._end = members[-1], members[-1].next_op
        values: dict[SSAValue, SSAValue] = {}
        Rewriter.insert_op([op.clone(values) for op in members], InsertPoint.after(self._start))

    @property
    def all_ops(self) -> list[Operation]:
        ops = list(cast(Block, self._start.parent).ops)
        return list(takewhile(lambda op: op is not self._end, ops[ops.index(self._start) + 1 :]))

    @property
    def ops(self) -> list[Operation]:
        """Less the rings, which are the root's."""
        return [op for op in self.all_ops if not isinstance(op, memref.AllocOp)]

    def _walk(self) -> list[Operation]:
        return [inner for op in self.ops for inner in op.walk()]

    def succeeds(self, chip: Chip, effects: Effects, *, lags: bool) -> bool:
        land_in_l1(self._walk())
        for op in self._walk() if lags else ():
            if isinstance(op, scf.ForOp) and any(map(changes_core, op.body.block.ops)):
                lag_stages(op, effects)
        share_rows(self.ops, chip)
        if obstacle_in(self._walk()) is not None:
            return False
        if not chip.joins_cores:
            try:
                pass_through_rings(Subgraph(0, tuple(self.ops)))
            except CompileError:
                return False
        return fits_as_one_task(self.ops, chip)


def _number(ops: Sequence[Operation], subgraph: int) -> None:
    for op in ops:
        set_subgraph(op, subgraph)


def _erase(ops: Sequence[Operation]) -> None:
    for op in reversed(ops):
        Rewriter.erase_op(op)
