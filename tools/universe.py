"""The plug-in through which plain `xdsl-opt` knows our dialects and passes."""

from __future__ import annotations

from xdsl.ir import Dialect
from xdsl.universe import Universe

from ..lowering.passes import PASSES


def _tile() -> Dialect:
    from ..tile_dialect.ops import Tile

    return Tile


def _npu() -> Dialect:
    from ..lowering.npu import Npu

    return Npu


UNIVERSE = Universe(all_dialects={"tile": _tile, "npu": _npu}, all_passes=PASSES)
