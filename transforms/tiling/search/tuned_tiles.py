"""What tuning has fixed for single kernels, and the kernels that it could tune.

A kernel is named by its kind and extents, such as "cube 256x2048x1024", so kernels of one shape
share an entry. A module carries the tiles in `tile.tuned`, and the schedules in `tile.schedules`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import DenseArrayBase, DictionaryAttr, IntegerType, ModuleOp, i64
from xdsl.utils.hints import isa

from ....tile_dialect.diagnostics import CompileError, format_shape
from ....tile_dialect.types.schedule import Schedule, ScheduleAttr
from ....tile_dialect.types.shaped import Shape
from ..indexing.grid import UNBOUNDED

TUNED, SCHEDULES = "tile.tuned", "tile.schedules"


class Advice(NamedTuple):
    """A kernel takes the schedule if it can, and if that has this tile. Else it tries the tile."""

    tile: Shape = ()
    schedule: Schedule | None = None


class Tunable(NamedTuple):
    extents: Shape
    candidates: Callable[[], Sequence[Advice]]
    """Schedules that fit, the most promising first."""


class TunedTiles:
    def __init__(self, module: ModuleOp) -> None:
        self._tiles, self._schedules = _tuned_tiles(module), _tuned_schedules(module)
        self.sites: dict[str, Tunable] = {}
        """The kernels that have asked for advice."""

    def advice(
        self, kind: str, extents: Shape, candidates: Callable[[], Sequence[Advice]]
    ) -> Advice:
        name = f"{kind} {format_shape(-1 if size >= UNBOUNDED else size for size in extents)}"
        self.sites.setdefault(name, Tunable(extents, candidates))
        return Advice(self._tiles.get(name, ()), self._schedules.get(name))


def record_advice(module: ModuleOp, advice: Mapping[str, Advice]) -> None:
    tiles = {name: DenseArrayBase.from_list(i64, x.tile) for name, x in advice.items() if x.tile}
    schedules = {name: ScheduleAttr(x.schedule) for name, x in advice.items() if x.schedule}
    for attribute, entries in ((TUNED, tiles), (SCHEDULES, schedules)):
        module.attributes.pop(attribute, None)
        if entries:
            module.attributes[attribute] = DictionaryAttr(entries)


def _tuned_schedules(module: ModuleOp) -> dict[str, Schedule]:
    recorded = module.attributes.get(SCHEDULES, DictionaryAttr({}))
    if isinstance(recorded, DictionaryAttr):
        found = {name: x.data for name, x in recorded.data.items() if isinstance(x, ScheduleAttr)}
        if len(found) == len(recorded.data):
            return found
    raise CompileError.at(module, f"{SCHEDULES} must map kernels to #tile.schedule attributes")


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
