"""The schedules that tuning tries for a kernel: the proposer's next, and neighbours of its best."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, pairwise, zip_longest

from ....tile_dialect.chips import Chip
from ....tile_dialect.types.schedule import UNBOUNDED, Operand, Residence, Schedule
from ....tile_dialect.types.shaped import ceil_div, round_up, spliced
from ..body.steps import Body
from ..cost.estimate import estimate
from ..schedule.footprint import overflowing
from ..schedule.plan import Plan, ScheduleError, plan_of

_MOST_OF_EACH = 12
_SLACK = 1.5
"""A neighbour that the model finds this many times slower is not worth a trial."""


def variants(best: Plan, ranked: Iterable[Plan], chip: Chip) -> list[Plan]:
    """All fit, and no two are the same. Those of the two sources take turns."""
    seen = {best.schedule}

    def new(schedules: Iterable[Schedule]) -> Iterator[Plan]:
        for schedule in schedules:
            if schedule not in seen and (plan := obeyed(best.body, schedule, chip)):
                seen.add(schedule)
                yield plan

    proposed = list(islice(new(x.schedule for x in ranked), _MOST_OF_EACH))
    near = list(new(_neighbours(best.schedule)))
    if not best.body.sizes:
        cycles = {plan: estimate(plan, chip) for plan in (best, *near)}
        near = sorted(
            (x for x in near if cycles[x] < _SLACK * cycles[best]), key=cycles.__getitem__
        )
    return [x for pair in zip_longest(proposed, near[:_MOST_OF_EACH]) for x in pair if x]


def obeyed(body: Body, schedule: Schedule, chip: Chip) -> Plan | None:
    """None if the schedule is not for this body, or does not fit."""
    try:
        plan = plan_of(body, schedule)
    except ScheduleError:
        return None
    return None if overflowing(plan, chip) else plan


def _neighbours(schedule: Schedule) -> Iterator[Schedule]:
    """Each differs in one decision. Not all can be obeyed."""
    loops, operands = schedule.loops, schedule.operands
    looped = [n for n, loop in enumerate(loops) if loop.tile < loop.block]
    for a, b in pairwise(looped):
        yield replace(schedule, loops=spliced(spliced(loops, a, loops[b]), b, loops[a]))
    for name, extent, block, tile, step in (x for x in loops if x.extent != UNBOUNDED):
        if block < extent:
            yield schedule.with_loop(name, block=min(2 * block, extent))
        if block > 1:
            half = ceil_div(block, 2)
            half = round_up(half, tile) if tile < block else half
            yield schedule.with_loop(name, block=half, tile=min(tile, half), step=min(step, half))
    for number, operand in enumerate(operands):
        for residence in (x for x in Residence if x is not operand.residence):
            other = Operand(residence, aligned=operand.aligned)
            yield replace(schedule, operands=spliced(operands, number, other))
    yield replace(schedule, lag=int(not schedule.lag))
    for strips in (2 * schedule.strips, ceil_div(schedule.strips, 2)):
        yield replace(schedule, strips=strips)
