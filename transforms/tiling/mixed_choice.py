"""Decides which groups of ops become mixed kernels, and with which tiles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware import FRACTAL_ROWS, Core, Space
from ...tile_dialect.shaped import Shape, round_up
from .emission import Emission
from .graph import Node
from .grid import Grid, balanced, blocks
from .mixed_groups import Group, groups_ending_in
from .mixed_model import MixedModel, separate_cycles
from .mixed_sizes import MixedPlan, fits_ub, plan_for
from .mixed_sweeps import Sweep, sweeps_of
from .vector_sizes import ROW_UNIT

_HEIGHTS = (16, 32, 48, 64, 96, 128, 192, 256)
_WIDTHS = (128, 192, 256, 512)
_BLOCKS_TRIED = 4
_BLOCK_SLACK = 1.2
_TUNING_CANDIDATES = 8


class _Rated(NamedTuple):
    cycles: float
    plan: MixedPlan


def choose_mixed_kernels(emission: Emission) -> dict[Node, MixedPlan]:
    """For each node that only a mixed kernel needs, that kernel. The user's tiles rule all out."""
    chip, graph, fusion = emission.chip, emission.graph, emission.fusion
    if not chip.has_path(Space.L0C, Space.UB) or emission.vec_tile or emission.cube_tile:
        return {}
    order = {node: number for number, node in enumerate(graph.nodes.values())}
    live, offers = set(fusion.live), list[tuple[float, list[_Rated]]]()
    for tail in fusion.live:
        if tail.needs is not None and tail in fusion.stored:
            for group in groups_ending_in(tail, graph, fusion.stored, order):
                if group.end in live and (whole := sweeps_of(group, divided=False)):
                    rated = _rated_plans(group, whole, chip)
                    gain = separate_cycles(group, whole[0], chip) - rated[0].cycles if rated else 0
                    offers += [(gain, rated)] if gain > 0 else []
    chosen: dict[Node, MixedPlan] = {}
    for _, rated in sorted(offers, key=lambda offer: -offer[0]):
        group = rated[0].plan.group
        if group.own.isdisjoint(chosen):
            chosen.update(dict.fromkeys(group.own, _tuned(emission, rated)))
    return chosen


def _tuned(emission: Emission, rated: Sequence[_Rated]) -> MixedPlan:
    best = rated[0].plan
    plans = {plan.grid.tile[-2:]: plan for _, plan in reversed(rated)}
    tiles = list(dict.fromkeys(plan.grid.tile[-2:] for _, plan in rated))[1:_TUNING_CANDIDATES]
    return plans.get(emission.choices.tile("mixed", best.grid.extents, lambda: tiles), best)


def _rated_plans(group: Group, whole: list[Sweep], chip: Chip) -> list[_Rated]:
    """Those that fit, the fastest first."""
    extents, model = group.extents, MixedModel(chip)
    divided = sweeps_of(group, divided=True)
    shares_rows = divided is not None and len(divided) == 1 and group.last is None

    @cache
    def sweeps_for(tile: Shape) -> list[Sweep] | None:
        sweeps = whole if tile[-1] == extents[-1] else divided
        return sweeps if sweeps and fits_ub(sweeps, tile, chip) else None

    rated: list[_Rated] = []
    for block in _blocks(extents, chip, shares_rows=shares_rows):
        for tile in _tiles(block):
            sweeps = sweeps_for(tile)
            if plan := sweeps and plan_for(group, Grid(extents, block, tile), sweeps, chip):
                rated.append(_Rated(model.cycles(plan), plan))
    return sorted(rated, key=lambda entry: entry.cycles)


def _blocks(extents: Shape, chip: Chip, *, shares_rows: bool) -> list[Shape]:
    """Of those that are nearly the smallest, the ones that load the least."""
    units = (*[1] * len(extents[:-2]), FRACTAL_ROWS, ROW_UNIT if shares_rows else extents[-1])
    found = list(blocks(extents, units, chip.cores[Core.AIC]))
    limit = _BLOCK_SLACK * min(map(prod, found))
    small = [block for block in found if prod(block) <= limit]
    return sorted(small, key=lambda x: prod(x[:-2]) * (x[-2] + x[-1]))[:_BLOCKS_TRIED]


def _tiles(block: Shape) -> Iterator[Shape]:
    *batch, rows, columns = block
    heights = {round_up(balanced(rows, most, FRACTAL_ROWS), 2) for most in _HEIGHTS}
    widths = {columns, *(balanced(columns, most, ROW_UNIT) for most in _WIDTHS)}
    return ((*[1] * len(batch), m, n) for m in sorted(heights) for n in sorted(widths))
