"""`tile-opt -t dot`: the task graph for Graphviz."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.target import Target

from ...lowering.conversion.convert_tile_to_npu import ConvertTileToNpu
from ...lowering.stages import stages_of
from ...lowering.tile_compile import TileCompile
from ...tile_dialect.verifier import verify_structured
from ...transforms.outlining.dot import task_graph_dot


@dataclass(frozen=True)
class DotTarget(Target):
    """Tiles and outlines the module first, as far as that is still to do."""

    name = "dot"

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        verify_structured(module)
        if not stages_of(module):
            passes = TileCompile().passes(module)
            for step in takewhile(lambda step: not isinstance(step, ConvertTileToNpu), passes):
                step.apply(ctx, module)
        output.write(task_graph_dot(module))
