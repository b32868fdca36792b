"""Every pass by name. Each is imported when it is first asked for, to keep start-up short."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module

from xdsl.passes import ModulePass

_LOCATIONS = {
    "inline-calls": ("..transforms.inline_calls", "InlineCalls"),
    "lower-control-ops": ("..transforms.lower_control_ops", "LowerControlOps"),
    "expand-rank-ops": ("..transforms.expand_rank_ops", "ExpandRankOps"),
    "narrow-updates": ("..transforms.narrow_updates", "NarrowUpdates"),
    "simplify-tensors": ("..transforms.simplify_tensors", "SimplifyTensors"),
    "fold-into-matmuls": ("..transforms.fold_into_matmuls", "FoldIntoMatmuls"),
    "auto-cast": ("..transforms.auto_cast", "AutoCast"),
    "expand-to-tiles": ("..transforms.expand_to_tiles", "ExpandToTiles"),
    "fuse-kernels": ("..transforms.fuse_kernels", "FuseKernels"),
    "schedule-kernels": ("..transforms.schedule_kernels", "ScheduleKernels"),
    "emit-tiles": ("..transforms.emit_tiles", "EmitTiles"),
    "assign-memory-spaces": ("..transforms.assign_memory_spaces", "AssignMemorySpaces"),
    "expand-composites": ("..transforms.expand_composites", "ExpandComposites"),
    "mix-tile-loops": ("..transforms.mix_tile_loops", "MixTileLoops"),
    "split-mixed-subgraphs": ("..transforms.split_mixed_subgraphs", "SplitMixedSubgraphs"),
    "partition-subgraphs": ("..transforms.partition_subgraphs", "PartitionSubgraphs"),
    "adapt-subgraph-boundaries": (
        "..transforms.adapt_subgraph_boundaries",
        "AdaptSubgraphBoundaries",
    ),
    "generate-moves": ("..transforms.generate_moves", "GenerateMoves"),
    "simplify-tiles": ("..transforms.simplify_tiles", "SimplifyTiles"),
    "check-aic-aiv-split": ("..transforms.check_aic_aiv_split", "CheckAicAivSplit"),
    "bypass-l2": ("..transforms.bypass_l2", "BypassL2"),
    "view-to-copy-in": ("..transforms.view_to_copy_in", "ViewToCopyIn"),
    "outline-subgraphs-to-func": (
        "..transforms.outline_subgraphs_to_func",
        "OutlineSubgraphsToFunc",
    ),
    "copy-in-to-view": ("..transforms.view_to_copy_in", "CopyInToView"),
    "convert-tile-to-npu": (".conversion.convert_tile_to_npu", "ConvertTileToNpu"),
    "npu-schedule": (".scheduling.npu_schedule", "NpuSchedule"),
    "npu-plan-memory": (".memory.npu_plan_memory", "NpuPlanMemory"),
    "npu-insert-sync": (".sync.npu_insert_sync", "NpuInsertSync"),
    "tile-compile": (".tile_compile", "TileCompile"),
}


def _load(module: str, name: str) -> type[ModulePass]:
    return getattr(import_module(module, __package__), name)


PASSES: dict[str, Callable[[], type[ModulePass]]] = {
    name: partial(_load, *location) for name, location in _LOCATIONS.items()
}
