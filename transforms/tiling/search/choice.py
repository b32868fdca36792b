"""Chooses the schedule of one kernel: with the user's tile, as tuned, or the proposer's best."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import inf, prod

from xdsl.ir import Operation

from ....tile_dialect.chips import Chip
from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.types.shaped import Shape, ceil_div, spliced
from ...analysis.addresses import SCRATCH, fullest_step, overflow_error, packed_size
from ..body.steps import Body
from ..cost.estimate import Rated, estimate
from ..schedule.footprint import Buffering, footprint, overflowing, steps_of
from ..schedule.plan import Plan, ScheduleError
from . import epilogues, matmul, mixed, vector
from .tuned_tiles import Advice, TunedTiles
from .variants import obeyed, variants

_NARROW_TILES = ((32,), (16,), (8,), (4,), (2,), (1,))
"""Rows shorter than the proposer offers, for tiles that must be as tall as a long column."""


def proposals(body: Body, chip: Chip, cores: int | None = None) -> Sequence[Rated]:
    """The best first. Empty if none fits."""
    return _proposals(body, chip, cores or chip.cores[Core.AIV])


@lru_cache(maxsize=4096)
def _proposals(body: Body, chip: Chip, cores: int) -> Sequence[Rated]:
    if body.is_mixed:
        if body.sizes:
            return []
        return (epilogues if epilogues.has_only_an_epilogue(body) else mixed).proposals(body, chip)
    if body.matmuls:
        plan = matmul.best_plan(body, matmul.describe(body, chip))
        return [Rated(estimate(plan, chip), plan)]
    return vector.proposals(body, chip, cores)


class DoesNotFit(Exception):
    def __init__(self, plan: Plan, advice: str) -> None:
        self.plan, self.advice = plan, advice

    def error(
        self, chip: Chip, ops: Sequence[Operation], names: Sequence[str | None]
    ) -> CompileError:
        """At the op where the most is live."""
        space = overflowing(self.plan, chip) or Space.UB
        rooms = footprint(self.plan, chip, Buffering.SINGLE)[space]
        lifetimes = [room.lifetime for room in rooms]
        at, _ = fullest_step(lifetimes)
        live = [
            (SCRATCH if tile is None else names[tile.value], life.size)
            for tile, life, _ in rooms
            if life.first <= at <= life.last
        ]
        needed = packed_size(lifetimes, chip.memories[space].alignment)
        op = ops[max(steps_of(self.plan)[at].op, 0)]
        return overflow_error(op, chip, space, needed, live, self.advice)


@dataclass(frozen=True)
class Chooser:
    chip: Chip
    vec_tile: Shape
    cube_tile: Shape
    """The user's sizes. Empty where they are to be chosen."""
    tuned: TunedTiles

    def plan(self, body: Body, cores: int | None = None, *, runs_alone: bool = False) -> Plan:
        """Raises `DoesNotFit`. `cores` is its share, if not all."""
        if body.is_mixed:
            return self._mixed(body)
        return self._matmul(body, cores, runs_alone) if body.matmuls else self._vector(body, cores)

    def _fits(self, plan: Plan) -> bool:
        return not overflowing(plan, self.chip)

    def _vector(self, body: Body, cores: int | None) -> Plan:
        if not self.vec_tile and (rated := proposals(body, self.chip, cores)):
            best = rated[0].plan
            every = partial(
                vector.proposals, body, self.chip, cores or self.chip.cores[Core.AIV], inf
            )
            return self._tuned(
                best, lambda: [x.plan for x in every()], partial(vector.retiled, best)
            )
        for sizes in [self.vec_tile] if self.vec_tile else _NARROW_TILES:
            if self._fits(plan := vector.with_tile(body, self.chip, sizes)):
                return plan
        sizes = self.vec_tile or (1,)
        plan, advice = vector.with_tile(body, self.chip, sizes), "no tile size would fit"
        if inner := [x for x in body.steps if x.reduces and x is not body.final]:
            advice += (
                f": {body.computation.ops[inner[0].op].opcode.name} needs all of its axis in ub"
            )
        smaller = tuple(map(plan.tile_of, body.axes))[-len(sizes) :]
        while prod(smaller) > 1:
            axis = next(axis for axis, size in enumerate(smaller) if size > 1)
            smaller = spliced(smaller, axis, ceil_div(smaller[axis], 2))
            if self._fits(vector.with_tile(body, self.chip, smaller)):
                raise DoesNotFit(plan, f"--vec-tile {','.join(map(str, smaller))} would fit")
        raise DoesNotFit(plan, advice)

    def _matmul(self, body: Body, cores: int | None, runs_alone: bool) -> Plan:
        described = matmul.describe(body, self.chip)

        def least(sizes: Shape) -> Plan:
            return matmul.with_tile(body, described, matmul.allowed_tile(body, described, sizes))

        if sizes := self.cube_tile:
            smaller = matmul.allowed_tile(body, described, sizes)
            while space := overflowing(least(smaller), self.chip):
                may_be_k = (
                    space is Space.L1 and least((1, 1, 1)).tile != least((1, 1, smaller[2])).tile
                )
                axis = smaller.index(max(smaller if may_be_k else smaller[:2]))
                halved = spliced(smaller, axis, ceil_div(smaller[axis], 2))
                smaller = matmul.allowed_tile(body, described, halved)
            if not self._fits(least(sizes)):
                raise DoesNotFit(
                    least(sizes), f"--cube-tile {','.join(map(str, smaller))} would fit"
                )
            return matmul.best_plan(body, described, matmul.allowed_tile(body, described, sizes))
        described = replace(described, cores=cores or described.cores, runs_alone=runs_alone)

        def with_tile(sizes: Shape) -> Plan | None:
            allowed = matmul.allowed_tile(body, described, sizes)
            return matmul.best_plan(body, described, allowed) if self._fits(least(sizes)) else None

        best = matmul.best_plan(body, described)
        return self._tuned(best, lambda: list(matmul.runners_up(body, described)), with_tile)

    def _mixed(self, body: Body) -> Plan:
        if not (plans := [rated.plan for rated in proposals(body, self.chip)]):
            raise ScheduleError("no tiles of it fit into a cube core and its two vector cores")
        by_tile = {_tile_of(plan): plan for plan in reversed(plans)}
        return self._tuned(plans[0], lambda: plans[1:], by_tile.get)

    def _tuned(
        self,
        best: Plan,
        ranked: Callable[[], Sequence[Plan]],
        with_tile: Callable[[Shape], Plan | None],
    ) -> Plan:
        """`best`, unless tuning has advice that suits this kernel."""

        def candidates() -> list[Advice]:
            return [Advice(_tile_of(x), x.schedule) for x in variants(best, ranked(), self.chip)]

        tile, schedule = self.tuned.advice(*tuning_name(best.body), candidates)
        plan = schedule and obeyed(best.body, schedule, self.chip)
        if plan and tile in ((), _tile_of(plan)):
            return plan
        plan = with_tile(tile) if tile and len(tile) == len(_tile_of(best)) else None
        return plan if plan and self._fits(plan) else best


def _tile_of(plan: Plan) -> Shape:
    """As tuning files have it."""
    body = plan.body
    if body.is_mixed:
        axes = filter(None, body.crossings[0].results[0].axes)
    else:
        axes = [x for y in body.matmuls for x in (y.row, y.column, y.depth)] or body.axes
    return tuple(map(plan.tile_of, axes))


def tuning_name(body: Body) -> tuple[str, Shape]:
    """Its kind and extents, as tuning files have them."""
    computation = body.computation
    if body.is_mixed:
        return "mixed", computation.values[body.crossings[0].results[0].value].shape
    if not body.matmuls:
        return "vector", body.extents
    op = computation.ops[body.matmuls[0].op]
    (a, b, *_), shape = op.sig.inputs, op.sig.results[0].shape
    if body.matmuls[0].row.extent == prod(shape[:-1]) and a.rank > b.rank == 2:
        shape = (prod(shape[:-1]), shape[-1])
    return "cube", (*shape, op.indexing.reduction or 0)
