"""`emit-tiles`: turns scheduled kernels, and the other ops on whole tensors, into loops over tiles.

A kernel that is one `tile.exp` of a 1000x64 tensor becomes, with a root loop that makes one task
for each block and a loop for the leaf inside it,

    %e = memref.alloc() : memref<1000x64xf32>
    scf.for %first = %c0 to %c1000 step %c21 {
      scf.for %i = %c0 to %rows step %c7 {
        %t = tile.copy_in %x[%row, 0] valid [%height, 64] : (!gm) -> !ub
        %r = tile.exp %t : (!ub) -> !ub
        tile.copy_out %r, %e[%row, 0] valid [%height, 64] : (!ub, !gm) -> ()
      } {subgraph = 0}
    }

It needs calls on tensors to be inlined. What has no kernel or no schedule yet gets one of its own.
It guarantees that arguments and results are memrefs, that no former tensor argument is written but
those of `tile.overwrites`, and that each kernel it makes has spaces and an id, and fits on the
chip. Tiles that the user wrote are left as they are.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..tile_dialect.chips import chip_of
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.ops.distributed import uses_ranks
from ..tile_dialect.ops.options import to_attribute
from ..tile_dialect.origins import name_origins
from ..tile_dialect.program import Effects, functions, roots, subgraph_of
from ..tile_dialect.types.shaped import is_tensor
from ..tile_dialect.xdsl_compat.walking import ops_of_kind
from .analysis.subgraphs import SUBGRAPH_COUNT, blocks_of
from .ranks.tokens import keeping_tokens
from .tiling.bufferize.buffers import Emission
from .tiling.bufferize.workspace import reuse_workspace
from .tiling.fusion.kernels import group_of, inline, tidied_kernels
from .tiling.graph.nodes import TensorGraph
from .tiling.indexing.grid import require_tile_sizes
from .tiling.launch.function import Scheduled, tile_function
from .tiling.launch.task_merging import merge_tasks
from .tiling.launch.tilers import has_tiler
from .tiling.search.choice import Chooser
from .tiling.search.tuned_tiles import TunedTiles


@dataclass(frozen=True)
class EmitTiles(ModulePass):
    """Turns kernels into loops over tiles, and whole tensors into memrefs."""

    name = "emit-tiles"

    vec_tile: tuple[int, ...] = ()
    """As for `schedule-kernels`. Here they hold for the ops that have a kernel of their own."""
    cube_tile: tuple[int, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        require_tile_sizes(self.vec_tile, self.cube_tile)
        chooser = Chooser(chip_of(op), self.vec_tile, self.cube_tile, TunedTiles(op))
        name_origins(op)
        table = functions(op)
        for function in roots(op):
            for call in ops_of_kind(function, func.CallOp):
                if any(map(is_tensor, (*call.operands, *call.results))):
                    raise CompileError.at(
                        call, "func.call takes tensors here; run inline-calls first"
                    )
            kernels = [(x, x.ops, x.yielded) for x in tidied_kernels(function)]
            for kernel, _, _ in kernels:
                inline(kernel)
            read = partial(TensorGraph, function, table, has_tiler)
            nodes = read(decompose=False).nodes.values() if uses_ranks(function) else ()
            with keeping_tokens(node.op for node in nodes):
                emission = Emission(function, graph := read(), chooser)
                scheduled = [
                    Scheduled(group_of(ops, yielded, graph.nodes.get), kernel.schedule, kernel)
                    for kernel, ops, yielded in kernels
                    if ops
                ]
                _tile(function, emission, scheduled, Effects(table))


def _tile(
    function: func.FuncOp, emission: Emission, kernels: list[Scheduled], effects: Effects
) -> None:
    given, first_id = dict.fromkeys(function.walk()), emission.subgraph_count
    blocks = [block for op in given if subgraph_of(op) is None for block in blocks_of(op)]
    tile_function(function, emission, kernels)
    # Both add order between tasks, which could put a signal behind a wait.
    if emission.subgraph_count > first_id + 1 and not uses_ranks(function):
        count = merge_tasks(function, set(blocks), first_id, all_of_them=emission.is_one_task)
        if SUBGRAPH_COUNT in function.attributes:
            function.attributes[SUBGRAPH_COUNT] = to_attribute(count)
        reuse_workspace(function, blocks, given, effects)
