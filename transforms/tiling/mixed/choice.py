"""Decides which groups of ops become mixed kernels, and with which tiles."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from heapq import heappop, heappush
from itertools import takewhile
from math import prod
from typing import NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Core, Space
from ....tile_dialect.types.shaped import Shape, round_up
from ..emission import Emission
from ..graph import Node
from ..grid import Grid, balanced, blocks
from ..vector.sizes import ROW_UNIT
from .groups import Group, groups_ending_in
from .model import MixedModel, separate_cycles
from .sizes import MixedPlan, fits_ub, plans_for
from .sweeps import Sweep, sweeps_of

_HEIGHTS = (16, 32, 48, 64, 96, 128, 192, 256)
_WIDTHS = (128, 192, 256, 512)
_HEIGHTS_TRIED = 3
_TALL_ENOUGH = 64
_BLOCKS_TRIED = 3
_BLOCK_SLACK = 1.2
_TUNING_CANDIDATES = 8
_MARGIN = 1.03
"""A mixed kernel must win by more than the two models can differ."""


class _Rated(NamedTuple):
    """A schedule, which suits all groups of one structure."""

    cycles: float
    grid: Grid
    variant: int
    """Its place among the plans for that grid."""


class _Search(NamedTuple):
    gain: float
    """The cycles that the best schedule saves over separate kernels."""
    rated: list[_Rated]


def choose_mixed_kernels(emission: Emission) -> dict[Node, MixedPlan]:
    """For each node that only a mixed kernel needs, that kernel. The user's tiles rule all out."""
    chip, graph, fusion = emission.chip, emission.graph, emission.fusion
    if not chip.has_path(Space.L0C, Space.UB) or emission.vec_tile or emission.cube_tile:
        return {}
    order = {node: number for number, node in enumerate(graph.nodes.values())}
    live, chosen = set(fusion.live), dict[Node, MixedPlan]()
    best: list[tuple[float, int, Group, list[_Rated], Iterator[Group]]] = []
    searches: dict[Hashable, _Search] = {}

    def offer(number: int, groups: Iterator[Group]) -> None:
        """Enters the first of these groups that pays. They come with the most matmuls first."""
        for group in groups:
            if group.end not in live or not chosen.keys().isdisjoint(group.own):
                continue
            if (structure := group.structure) not in searches:
                searches[structure] = _search(group, chip)
            gain, rated = searches[structure]
            if gain > 0:
                heappush(best, (-gain, number, group, rated, groups))
                return

    for tail in fusion.live:
        if tail.needs is not None and tail in fusion.stored:
            offer(order[tail], groups_ending_in(tail, graph, fusion.stored, order))
    # A matmul between two chains goes to the one that gains more by it.
    while best:
        _, number, group, rated, others = heappop(best)
        if chosen.keys().isdisjoint(group.own):
            chosen.update(dict.fromkeys(group.own, _plan(group, _tuned(emission, rated), chip)))
        else:
            offer(number, others)
    return chosen


def _tuned(emission: Emission, rated: Sequence[_Rated]) -> _Rated:
    by_tile = {entry.grid.tile[-2:]: entry for entry in reversed(rated)}
    tiles = list(dict.fromkeys(entry.grid.tile[-2:] for entry in rated))[1:_TUNING_CANDIDATES]
    return by_tile.get(emission.tuned.tile("mixed", rated[0].grid.extents, lambda: tiles), rated[0])


def _plan(group: Group, rated: _Rated, chip: Chip) -> MixedPlan:
    sweeps = sweeps_of(group, divided=rated.grid.tile[-1] < group.extents[-1])
    return list(plans_for(group, rated.grid, sweeps, chip))[rated.variant]


def _search(group: Group, chip: Chip) -> _Search:
    whole = sweeps_of(group, divided=False)
    if not whole or not (rated := _rated_plans(group, whole, chip)):
        return _Search(0, [])
    return _Search(separate_cycles(group, whole[0], chip) - _MARGIN * rated[0].cycles, rated)


def _rated_plans(group: Group, whole: list[Sweep], chip: Chip) -> list[_Rated]:
    """Those that fit, the fastest first."""
    extents, model = group.extents, MixedModel(chip)
    divided = sweeps_of(group, divided=True)
    shares_rows = len(divided) == 1 and group.last is None

    @cache
    def sweeps_for(tile: Shape) -> list[Sweep]:
        """Empty if the tile does not fit."""
        sweeps = whole if tile[-1] == extents[-1] else divided
        return sweeps if sweeps and fits_ub(sweeps, tile, chip) else []

    rated: list[_Rated] = []
    for block in _blocks(extents, chip, shares_rows=shares_rows):
        *batch, rows, columns = block
        heights = {round_up(balanced(rows, most, FRACTAL_ROWS), 2) for most in _HEIGHTS}
        widths = {columns, *(balanced(columns, most, ROW_UNIT) for most in _WIDTHS)}
        for width in sorted(widths, reverse=True):
            tiles = ((*[1] * len(batch), height, width) for height in sorted(heights))
            fitting = list(takewhile(sweeps_for, tiles))[-_HEIGHTS_TRIED:]
            for tile in fitting:
                plans = plans_for(group, Grid(extents, block, tile), sweeps_for(tile), chip)
                rated += (_Rated(model.cycles(x), x.grid, n) for n, x in enumerate(plans))
            # Further sweeps repeat work, which pays only if whole rows leave the tiles flat.
            is_tall = any(tile[-2] >= min(rows, _TALL_ENOUGH) for tile in fitting)
            if rated and is_tall and len(divided) > 1 and width == extents[-1]:
                break
    return sorted(rated, key=lambda entry: entry.cycles)


def _blocks(extents: Shape, chip: Chip, *, shares_rows: bool) -> list[Shape]:
    """Of those that are nearly the smallest, the ones that load the least."""
    units = (*[1] * len(extents[:-2]), FRACTAL_ROWS, ROW_UNIT if shares_rows else extents[-1])
    found = list(blocks(extents, units, chip.cores[Core.AIC]))
    limit = _BLOCK_SLACK * min(map(prod, found))
    small = {(prod(x[:-2]), *x[-2:]): x for x in found if prod(x) <= limit}
    return sorted(small.values(), key=lambda x: prod(x[:-2]) * (x[-2] + x[-1]))[:_BLOCKS_TRIED]
