"""`tile-compile`: takes a module from any level down to hardware."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..transforms.adapt_subgraph_boundaries import AdaptSubgraphBoundaries
from ..transforms.assign_memory_spaces import AssignMemorySpaces
from ..transforms.auto_cast import AutoCast
from ..transforms.lower_control_ops import LowerControlOps
from ..transforms.check_aic_aiv_split import CheckAicAivSplit
from ..transforms.expand_composites import ExpandComposites
from ..transforms.expand_to_tiles import ExpandToTiles
from ..transforms.generate_moves import GenerateMoves
from ..transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc
from ..transforms.partition_subgraphs import PartitionSubgraphs
from ..transforms.simplify_tiles import SimplifyTiles
from ..transforms.split_mixed_subgraphs import SplitMixedSubgraphs
from ..transforms.view_to_copy_in import CopyInToView, ViewToCopyIn
from .convert_tile_to_npu import ConvertTileToNpu
from .npu_insert_sync import NpuInsertSync
from .npu_plan_memory import NpuPlanMemory
from .npu_schedule import NpuSchedule
from .stages import Stage, is_past


@dataclass(frozen=True)
class TileCompile(ModulePass):
    """Runs every pass that the module has not been through."""

    name = "tile-compile"

    vec_tile: tuple[int, ...] = ()
    cube_tile: tuple[int, ...] = ()

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        """The passes still to run. Those on `tile` leave alone what they have done before."""
        on_tiles = [
            LowerControlOps(),
            AutoCast(),
            ExpandToTiles(self.vec_tile, self.cube_tile),
            AssignMemorySpaces(),
            ExpandComposites(),
            SplitMixedSubgraphs(),
            PartitionSubgraphs(),
            AdaptSubgraphBoundaries(),
            GenerateMoves(),
            SimplifyTiles(),
            CheckAicAivSplit(),
            ViewToCopyIn(),
            OutlineSubgraphsToFunc(),
            CopyInToView(),
        ]
        on_leaves = [ConvertTileToNpu(), NpuSchedule(), NpuPlanMemory(), NpuInsertSync()]
        return [
            *([] if is_past(module, Stage.CONVERTED) else on_tiles),
            *(stage for stage in on_leaves if not is_past(module, stage.stage)),
        ]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stage in self.passes(op):
            stage.apply(ctx, op)
