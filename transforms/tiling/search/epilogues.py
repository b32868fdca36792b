"""Proposes schedules for a matmul with elementwise work behind it, from those of a plain matmul.

The cube core keeps the blocks, tiles and resident operand that it would have alone, and the vector
cores take each product in as many strips as ub needs.
"""

from __future__ import annotations

from collections.abc import Iterator as Items
from dataclasses import replace
from itertools import islice

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.types.shaped import round_up
from ..body.steps import Body, Receive
from ..cost.estimate import Rated, estimate
from ..indexing.grid import balanced
from ..schedule.footprint import Buffering, overflowing
from ..schedule.plan import MOST_STRIPS, Plan, faults
from . import matmul, mixed

_TILES_TRIED = 6
_STRIPS_TRIED = 2
_CUBE_BOUND = 0.8
"""If the matmul alone takes this much of the kernel's time, the cube core sets the pace."""


def has_only_an_epilogue(body: Body) -> bool:
    if len(body.matmuls) != 1 or [type(step) for step in body.crossings] != [Receive]:
        return False
    (step,) = body.matmuls
    is_elementwise = not body.whole and all(x is step or not x.reduces for x in body.steps)
    return is_elementwise and all(x in step.loops for x in body.axes if x.extent > 1)


def proposals(body: Body, chip: Chip) -> list[Rated]:
    """Those that fit, the fastest first."""
    (step,), alone = body.matmuls, matmul.describe(body, chip)
    best: dict[tuple[object, ...], tuple[Plan, float]] = {}
    for plan, cycles in matmul.runners_up(body, alone).items():
        if not any(operand.gradual for operand in plan.operands.values()):
            height, width = round_up(plan.tile_of(step.row), 2), plan.tile_of(step.column)
            key = height, width, *(x.residence for x in plan.operands.values())
            best.setdefault(key, (replace(plan, tile={**plan.tile, step.row: height}), cycles))
    closed_form = {
        variant: cycles
        for plan, cycles in islice(best.values(), _TILES_TRIED)
        for variant in (*islice(_in_strips(plan, chip), _STRIPS_TRIED), *_narrowed(plan, chip))
    }
    found = [Rated(estimate(plan, chip), plan) for plan in closed_form]
    if alone.stays_in_l2 or not found:
        # A short kernel needs smaller tiles than the cube likes, for its cores to overlap at all.
        found += mixed.proposals(body, chip)
    elif (least := min(closed_form.values())) > _CUBE_BOUND * min(x.cycles for x in found):
        # Only the closed form knows what L2 drops between two uses of an operand.
        found = [Rated(cycles + closed_form[plan] - least, plan) for cycles, plan in found]
    return sorted(found, key=lambda rated: rated.cycles)


def _in_strips(plan: Plan, chip: Chip) -> Items[Plan]:
    plans = (replace(plan, strips=count) for count in range(1, MOST_STRIPS + 1))
    return (x for x in plans if _fits(x, chip))


def _narrowed(plan: Plan, chip: Chip) -> list[Plan]:
    """Without rings a strip is a copy. A narrower streamed operand avoids it, and loads no more."""
    (step,) = plan.body.matmuls
    kept = [side for side in (0, 1) if plan.spans(step.inputs[side])]
    if not (chip.joins_cores and kept) or _fits(plan, chip):
        return []
    streamed = step.own(1 - kept[0])
    limits = range(plan.tile_of(streamed) // FRACTAL_ROWS * FRACTAL_ROWS, 0, -FRACTAL_ROWS)
    sizes = (balanced(plan.block_of(streamed), limit, FRACTAL_ROWS) for limit in limits)
    plans = (replace(plan, tile={**plan.tile, streamed: size}) for size in sizes)
    return list(islice((x for x in plans if _fits(x, chip)), 1))


def _fits(plan: Plan, chip: Chip) -> bool:
    """With room in ub for double buffers."""
    if next(faults(plan), None) is not None:
        return False
    # Without rings, whether it stays one task is decided before anything runs in place.
    ways = [Buffering.DOUBLE_IN_PLACE] + [Buffering.SINGLE] * chip.joins_cores
    return not any(overflowing(plan, chip, buffering, [Space.UB]) for buffering in ways)
