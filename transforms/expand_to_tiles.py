"""`expand-to-tiles`: `fuse-kernels`, `schedule-kernels` and `emit-tiles`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .authoring.pipeline import CompositePass
from .emit_tiles import EmitTiles
from .fuse_kernels import FuseKernels
from .schedule_kernels import ScheduleKernels


@dataclass(frozen=True)
class ExpandToTiles(CompositePass):
    """Tiles and fuses the ops on whole tensors."""

    name = "expand-to-tiles"

    vec_tile: tuple[int, ...] = ()
    """The tile's sizes on the last axes of a vector kernel. By default they are chosen."""
    cube_tile: tuple[int, ...] = ()
    """M and N of a matmul's tile, and the K that one load brings. By default they are chosen."""
    mix_cores: bool = True
    """Fuses matmuls with vector ops, where that is faster."""

    @property
    def parts(self) -> list[ModulePass]:
        tiles = self.vec_tile, self.cube_tile
        return [FuseKernels(*tiles, self.mix_cores), ScheduleKernels(*tiles), EmitTiles(*tiles)]

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        return self.parts
