"""The tiles that tuning has fixed for single kernels, and the kernels that it could tune.

A kernel is named by its kind and extents, such as "cube 256x2048x1024", so kernels of one shape
share a tile. A module carries the tiles in its attribute `tile.tuned`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import DenseArrayBase, DictionaryAttr, IntegerType, ModuleOp, i64
from xdsl.utils.hints import isa

from ...tile_dialect.diagnostics import CompileError, format_shape
from ...tile_dialect.types.shaped import Shape
from .grid import UNBOUNDED

TUNED = "tile.tuned"


class Tunable(NamedTuple):
    extents: Shape
    candidates: Callable[[], Sequence[Shape]]
    """Tiles that fit, the most promising first."""


class TunedTiles:
    def __init__(self, module: ModuleOp) -> None:
        self._tuned = _tuned_tiles(module)
        self.sites: dict[str, Tunable] = {}
        """The kernels that have asked for a tile."""

    def tile(self, kind: str, extents: Shape, candidates: Callable[[], Sequence[Shape]]) -> Shape:
        """The tuned tile, or (). It is advice: a kernel that it does not fit chooses for itself."""
        name = f"{kind} {format_shape(-1 if size >= UNBOUNDED else size for size in extents)}"
        self.sites.setdefault(name, Tunable(extents, candidates))
        return self._tuned.get(name, ())


def record_tiles(module: ModuleOp, tiles: Mapping[str, Shape]) -> None:
    module.attributes.pop(TUNED, None)
    if tiles:
        arrays = {name: DenseArrayBase.from_list(i64, tile) for name, tile in tiles.items()}
        module.attributes[TUNED] = DictionaryAttr(arrays)


def _tuned_tiles(module: ModuleOp) -> dict[str, Shape]:
    recorded = module.attributes.get(TUNED, DictionaryAttr({}))
    if isinstance(recorded, DictionaryAttr):
        tiles = {
            name: tuple(array.get_values())
            for name, array in recorded.data.items()
            if isa(array, DenseArrayBase[IntegerType]) and min(array.get_values(), default=0) > 0
        }
        if len(tiles) == len(recorded.data):
            return tiles
    raise CompileError.at(module, f"{TUNED} must map kernels to arrays of positive sizes")
