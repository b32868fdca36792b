"""`expand-rank-ops`: turns the shmem and moe opcodes into plain copies, signals and waits.

    %sent = tile.shmem_put %x, %win[16, 0], %peer : (!x, !win, index) -> !tile.token
    tile.shmem_signal %sig, %peer after [%sent] : (!sig, index) -> ()

becomes

    %theirs = tile.shmem_get %win, %peer {inplace} : (!win, index) -> !win
    %sent = tile.copy_out %x, %theirs[16, 0] : (!x, !win) -> !tile.token
    tile.shmem_signal %sig, %peer after [%sent] {subgraph = 0} : (!sig, index) -> ()

It needs calls to be inlined. It guarantees that of those families only these are left: the
`bind_tensor`s, in the root; aliases of a peer's copy; and signals, waits and clears of counters,
in subgraphs that hold one kind of them and no other work. The later passes then need know no op
that moves data between ranks.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.diagnostics import CompileError, OpError
from ..tile_dialect.ops.distributed import DistributedOp, GroupQueryOp, uses_ranks
from ..tile_dialect.ops.moe import MoeOp
from ..tile_dialect.ops.shmem import BindTensorOp, CounterOp, ShmemSetOp
from ..tile_dialect.program import calls_by_leaf, functions, own_subgraph, subgraph_of
from ..tile_dialect.verifier import verify_runnable
from .analysis.subgraphs import needs_subgraph
from .partitioning.editing import SubgraphIds, replace, set_subgraph
from .ranks.emitter import Emitter, FunctionState
from .ranks.experts import expand_moe
from .ranks.transfers import Transfer


@dataclass(frozen=True)
class ExpandRankOps(ModulePass):
    """Rewrites the ops between ranks into copies on a peer's memory, signals and waits."""

    name = "expand-rank-ops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not uses_ranks(op):
            return
        chip, leaves = chip_of(op), calls_by_leaf(op)
        verify_runnable(op, chip)
        for name, function in functions(op).items():
            _Expansion(function, chip, is_leaf=name in leaves).run()


class _Expansion:
    def __init__(self, function: func.FuncOp, chip: Chip, is_leaf: bool) -> None:
        self._function, self._is_leaf = function, is_leaf
        self._shared = FunctionState(chip, SubgraphIds(function))

    def run(self) -> None:
        for op in list(self._function.walk()):
            if isinstance(op, DistributedOp) and not op.is_alias:
                try:
                    self._expand(op)
                except OpError as error:
                    raise CompileError.at(op, f"{op.name}: {error}") from None
        self._hoist_queries()
        self._isolate_counters()
        self._shared.ids.close_gaps()

    def _is_nested(self, op: Operation) -> bool:
        """Whether it is in a task that it cannot leave."""
        return self._is_leaf or subgraph_of(op.parent_op()) is not None

    def _expand(self, op: DistributedOp) -> None:
        emitter = Emitter(op, self._shared)
        in_task = self._is_nested(op) or own_subgraph(op) is not None
        if isinstance(op, BindTensorOp | MoeOp) and self._is_nested(op):
            raise OpError("belongs to the root, so it cannot be in a leaf or a loop with an id")
        if isinstance(op, BindTensorOp):
            set_subgraph(op, None)
        elif isinstance(op, MoeOp):
            replace(op, expand_moe(emitter))
        elif isinstance(op, ShmemSetOp) and emitter.sig.options["is_data"]:
            replace(op, Transfer(emitter, in_task).clear())
        elif not isinstance(op, CounterOp):
            replace(op, Transfer(emitter, in_task).move())

    def _hoist_queries(self) -> None:
        """Each is asked once, as the root starts."""
        first: dict[type[Operation], GroupQueryOp] = {}
        for op in [op for op in self._function.walk() if isinstance(op, GroupQueryOp)]:
            if self._is_leaf:
                raise CompileError.at(op, f"{op.name}: only the root knows; pass it to the leaf")
            if first.setdefault(type(op), op) is not op:
                replace(op, first[type(op)].results)
                continue
            set_subgraph(op, None)
            op.detach()
            Rewriter.insert_op(op, InsertPoint.at_start(self._function.body.block))

    def _isolate_counters(self) -> None:
        """A wait holds no core, and a signal must not leave before the stores that it follows."""
        work = [op for op in self._function.walk() if needs_subgraph(op)]
        kinds: dict[int | None, set[type[Operation]]] = defaultdict(set)
        for op in work:
            kinds[subgraph_of(op)].add(type(op))
        for op in (op for op in work if isinstance(op, CounterOp)):
            subgraph = subgraph_of(op)
            if len(kinds[subgraph]) == 1 and (subgraph is not None or self._is_leaf):
                continue
            if self._is_nested(op):
                raise CompileError.at(
                    op,
                    f"{op.name} is a task of its own, so it cannot share one with other ops",
                    "leave the loop or branch around it to the root, without a subgraph id",
                )
            set_subgraph(op, self._shared.ids.new())
