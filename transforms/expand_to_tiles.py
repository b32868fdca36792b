"""`expand-to-tiles`: turns ops on whole tensors into loops over tiles.

    %e = tile.exp %x : (tensor<1000x64xf32>) -> tensor<1000x64xf32>

becomes, with a root loop that makes one task for each block and a loop for the leaf inside it,

    %e = memref.alloc() : memref<1000x64xf32>
    scf.for %first = %c0 to %c1000 step %c21 {
      scf.for %i = %c0 to %rows step %c7 {
        %t = tile.copy_in %x[%row, 0] valid [%height, 64] : (!gm) -> !ub
        %r = tile.exp %t : (!ub) -> !ub
        tile.copy_out %r, %e[%row, 0] valid [%height, 64] : (!ub, !gm) -> ()
      } {subgraph = 0}
    }

It needs calls on tensors to be inlined. It guarantees that arguments and results are memrefs, that
no former tensor argument is written but those of `tile.overwrites`, and that each kernel it makes
has spaces and an id, and fits on the chip. Only with `mix_cores` can a kernel need both kinds of
core. Tiles that the user wrote are left as they are.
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
from ..tile_dialect.verifier import verify_runnable
from .analysis.subgraphs import SUBGRAPH_COUNT, blocks_of
from .ranks.tokens import keeping_tokens
from .tiling.emission import Emission
from .tiling.function import tile_function
from .tiling.graph import TensorGraph
from .tiling.task_merging import merge_tasks
from .tiling.tilers import has_tiler
from .tiling.tuned_tiles import TunedTiles
from .tiling.workspace import reuse_workspace


@dataclass(frozen=True)
class ExpandToTiles(ModulePass):
    """Tiles and fuses the ops on whole tensors."""

    name = "expand-to-tiles"

    vec_tile: tuple[int, ...] = ()
    """The tile's sizes on the last axes of a vector kernel. By default they are chosen."""
    cube_tile: tuple[int, ...] = ()
    """M and N of a matmul's tile, and the K that one load brings. By default they are chosen."""
    mix_cores: bool = True
    """Fuses matmuls with vector ops, on a chip that passes tiles between its cores."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.expand(op)

    def expand(self, op: ModuleOp) -> TunedTiles:
        """Applies the pass, and gives the kernels whose tiles it chose."""
        if min((*self.vec_tile, *self.cube_tile), default=1) < 1:
            raise CompileError.at(None, "tile sizes must be at least 1")
        if len(self.cube_tile) not in (0, 3):
            raise CompileError.at(None, "a cube tile has three sizes: M, N and K")
        chip = chip_of(op)
        verify_runnable(op, chip)
        name_origins(op)
        table, tuned = functions(op), TunedTiles(op)
        for function in roots(op):
            read = partial(TensorGraph, function, table, has_tiler)
            nodes = read(decompose=False).nodes.values() if uses_ranks(function) else ()
            with keeping_tokens(node.op for node in nodes):
                emission = Emission(function, read(), chip, self.vec_tile, self.cube_tile, tuned)
                self._tile(function, emission, Effects(table))
        return tuned

    def _tile(self, function: func.FuncOp, emission: Emission, effects: Effects) -> None:
        given, first_id = dict.fromkeys(function.walk()), emission.subgraph_count
        blocks = [block for op in given if subgraph_of(op) is None for block in blocks_of(op)]
        tile_function(function, emission, mix_cores=self.mix_cores)
        # Both add order between tasks, which could put a signal behind a wait.
        if emission.subgraph_count > first_id + 1 and not uses_ranks(function):
            alone = emission.fusion.on_one_core
            count = merge_tasks(function, set(blocks), first_id, all_of_them=alone)
            if SUBGRAPH_COUNT in function.attributes:
                function.attributes[SUBGRAPH_COUNT] = to_attribute(count)
            reuse_workspace(function, blocks, given, effects)
