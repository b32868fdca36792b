"""`tile-compile`: takes a module from any level down to hardware."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..transforms.adapt_subgraph_boundaries import AdaptSubgraphBoundaries
from ..transforms.assign_memory_spaces import AssignMemorySpaces
from ..transforms.authoring.pipeline import CompositePass, Pipeline
from ..transforms.auto_cast import AutoCast
from ..transforms.bypass_l2 import BypassL2
from ..transforms.check_aic_aiv_split import CheckAicAivSplit
from ..transforms.expand_composites import ExpandComposites
from ..transforms.expand_rank_ops import ExpandRankOps
from ..transforms.expand_to_tiles import ExpandToTiles
from ..transforms.fold_into_matmuls import FoldIntoMatmuls
from ..transforms.generate_moves import GenerateMoves
from ..transforms.inline_calls import InlineCalls
from ..transforms.lower_control_ops import LowerControlOps
from ..transforms.mix_tile_loops import MixTileLoops
from ..transforms.narrow_updates import NarrowUpdates
from ..transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc
from ..transforms.partition_subgraphs import PartitionSubgraphs
from ..transforms.simplify_tensors import SimplifyTensors
from ..transforms.simplify_tiles import SimplifyTiles
from ..transforms.split_mixed_subgraphs import SplitMixedSubgraphs
from ..transforms.view_to_copy_in import CopyInToView, ViewToCopyIn
from .conversion.convert_tile_to_npu import ConvertTileToNpu
from .memory.npu_plan_memory import NpuPlanMemory
from .scheduling.npu_schedule import NpuSchedule
from .sync.npu_insert_sync import NpuInsertSync

__all__ = ["TileCompile"]


@dataclass(frozen=True, kw_only=True)
class TileCompile(CompositePass):
    """Runs every pass that the module has not been through."""

    name = "tile-compile"

    vec_tile: tuple[int, ...] = ()
    cube_tile: tuple[int, ...] = ()
    mix_cores: bool = True
    excess_precision: bool = False

    @property
    def pipeline(self) -> Pipeline:
        """Its passes, to extend with your own."""
        on_tiles = [
            InlineCalls(),
            LowerControlOps(),
            ExpandRankOps(),
            NarrowUpdates(),
            SimplifyTensors(),
            FoldIntoMatmuls(),
            AutoCast(excess_precision=self.excess_precision),
            ExpandToTiles(self.vec_tile, self.cube_tile, self.mix_cores),
            AssignMemorySpaces(),
            ExpandComposites(),
            *([MixTileLoops()] if self.mix_cores else []),
            SplitMixedSubgraphs(),
            PartitionSubgraphs(),
            AdaptSubgraphBoundaries(),
            GenerateMoves(),
            SimplifyTiles(),
            CheckAicAivSplit(),
            ViewToCopyIn(),
            BypassL2(),
            OutlineSubgraphsToFunc(),
            CopyInToView(),
        ]
        on_leaves = [ConvertTileToNpu(), NpuSchedule(), NpuPlanMemory(), NpuInsertSync()]
        return Pipeline([*on_tiles, *on_leaves])

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        return self.pipeline.passes(module)
