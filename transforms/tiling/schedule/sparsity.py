"""Counts the work that masks leave a kernel, and how evenly its tasks share that.

Run-time integers count as unknown, so in an estimate a length skips nothing.
"""

from __future__ import annotations

from collections.abc import Iterator as Items
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from heapq import heapreplace
from math import prod
from typing import Any, NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Core
from ....tile_dialect.host.lazy import Array, np
from ....tile_dialect.ops.matmul import MX_DEPTH
from ....tile_dialect.types.shaped import ceil_div
from ..body.steps import Body, Step
from ..indexing.conditions import ALWAYS, Box, Expr, Variable, data_of, iterators_of
from ..indexing.grid import ROW_UNIT
from ..indexing.maps import Iterator
from .masking import live_terms, maskings, maskings_among
from .nest import For, Item
from .plan import Plan

_MOST_TILES = 2**20
_MOST_TASKS = 2**12
_FEW_TRIPS = 3
_TASKS_FOR_EACH_CORE = (1, 2, 3, 4, 6, 8, 16)


class _ArrayMath:
    def add(self, a: Any, b: Any) -> Array:
        return a + b

    def sub(self, a: Any, b: Any) -> Array:
        return a - b

    def mul(self, a: Any, b: Any) -> Array:
        return a * b

    def div(self, a: Any, b: Any) -> Array:
        return a // b

    def min(self, a: Any, b: Any) -> Array:
        return np.minimum(a, b)

    def max(self, a: Any, b: Any) -> Array:
        return np.maximum(a, b)


def grains(body: Body, iterator: Iterator) -> tuple[int, int]:
    """What the start and the end of a bounded loop are multiples of."""
    tiles = (x for step in body.steps for x in step.results if iterator in x.axes)
    is_coarse = any(x.dtype.packing > 1 for x in tiles) or any(x.scales for x in body.matmuls)
    return (MX_DEPTH, MX_DEPTH) if is_coarse else (1 if iterator in body.untiled else ROW_UNIT, 1)


def _lengths(condition: Expr, along: Iterator, sizes: Mapping[Iterator, int]) -> Array:
    """Of the interval where it may hold, with an axis for the tiles of each other iterator."""
    counts = [ceil_div(x.extent, size) for x, size in sizes.items()]
    if prod(counts) > _MOST_TILES:
        return np.full([1] * len(counts), along.extent)
    ranges: dict[Variable, tuple[Array, Array]] = {}
    for (iterator, size), numbers in zip(sizes.items(), np.ix_(*map(np.arange, counts))):
        ranges[iterator] = numbers * size, np.minimum((numbers + 1) * size, iterator.extent) - 1
    start, end = Box[Array](_ArrayMath(), ranges).interval(condition, along)
    return np.broadcast_to(np.maximum(np.minimum(end, along.extent) - start, 0), counts)


@lru_cache(maxsize=1024)
def _is_ever_empty(condition: Expr, along: Iterator) -> bool:
    sizes = dict.fromkeys(_others(condition, along), 1)
    if data_of(condition) or prod(x.extent for x in sizes) > _MOST_TILES:
        return True
    return not _lengths(condition, along, sizes).all()


def may_be_empty(plan: Plan, loop: For) -> bool:
    """Whether a mask may leave a loop nothing of its block."""
    assert loop.reduces is not None
    is_cut = len(loop.reduces.reduces) > 1 or plan.shares(loop.iterator) > 1
    return is_cut or _is_ever_empty(live_terms(plan.body, loop.reduces), loop.iterator)


def _others(condition: Expr, along: Iterator) -> list[Iterator]:
    return [x for x in iterators_of(condition) if x is not along]


@lru_cache(maxsize=1024)
def least_shares(body: Body) -> Mapping[Step, float]:
    """For the steps that masks thin out: the part of their work that every schedule needs."""
    shares: dict[Step, float] = {}
    for reduction in (x for x in body.steps if x.reduces and live_terms(body, x) != ALWAYS):
        share, along = _least_share(body, reduction), set(reduction.reduces)
        for step in (x for x in body.steps if along & {*x.loops, *x.reduces}):
            shares[step] = min(share, shares.get(step, 1))
    for masking in maskings_among(body.steps):
        if body.reduced.intersection(iterators_of(masking.condition)):
            shares.update(dict.fromkeys(masking.steps, 0))
    return shares


def _least_share(body: Body, reduction: Step) -> float:
    """Run-time integers could rule out all."""
    live, along = live_terms(body, reduction), reduction.reduces[-1]
    sizes = dict.fromkeys(_others(live, along), 1)
    if data_of(live) or prod(x.extent for x in sizes) > _MOST_TILES:
        return 0
    return float(_lengths(live, along, sizes).mean()) / along.extent


@lru_cache(maxsize=4096)
def _mean_length(
    condition: Expr, along: Iterator, sizes: tuple[tuple[Iterator, int], ...]
) -> float:
    return float(_lengths(condition, along, dict(sizes)).mean())


def _tiles(plan: Plan, condition: Expr, along: Iterator) -> tuple[tuple[Iterator, int], ...]:
    return tuple((x, plan.tile_of(x)) for x in _others(condition, along))


def mean_length(plan: Plan, loop: For) -> int:
    """Of the part of its block that a loop covers."""
    live, along = live_terms(plan.body, loop.reduces), loop.iterator
    if live == ALWAYS:
        return plan.block_of(along)
    share = _mean_length(live, along, _tiles(plan, live, along)) / along.extent
    return max(round(share * plan.block_of(along)), 1)


def masked_shares(plan: Plan, loop: For) -> dict[Item, float]:
    """For each step of a mask, about what part of a loop's iterations cannot skip it."""
    own = maskings(loop)
    shares = {x: _masked_share(plan, loop, x) for x in {x.condition for x in own.values()}}
    return {step: shares[masking.condition] for step, masking in own.items()}


def _masked_share(plan: Plan, loop: For, condition: Expr) -> float:
    along = loop.iterator
    tiles = _tiles(plan, condition, along)
    ranges: dict[Variable, tuple[int, int]] = dict.fromkeys(iterators_of(condition), (0, 0))
    if Box[Array](_ArrayMath(), ranges).least(condition) is None:
        return 1
    # It holds for all rows of a tile over as much less than for one, as for any row over more.
    one = _mean_length(condition, along, tuple((x, 1) for x, _ in tiles))
    sure = 2 * one - _mean_length(condition, along, tiles) - plan.tile_of(along)
    return 1 - min(max(sure, 0) / plan.shares(along) / mean_length(plan, loop), 1)


class Slope(NamedTuple):
    """A parallel iterator along which a kernel's work is uneven."""

    iterator: Iterator
    work: Array
    """At evenly spaced places along it, relative to the mean."""

    @property
    def rises(self) -> bool:
        return bool(self.work[-1] > self.work[0])


@lru_cache(maxsize=1024)
def slope_of(body: Body) -> Slope | None:
    """The steepest."""
    slopes: list[Slope] = []
    for step in (x for x in body.steps if x.reduces and live_terms(body, x) != ALWAYS):
        live, along = live_terms(body, step), step.reduces[-1]
        others = _others(live, along)
        lengths = _lengths(live, along, {x: ceil_div(x.extent, _MOST_TASKS // 4) for x in others})
        for axis, iterator in enumerate(others if lengths.any() else ()):
            work = np.moveaxis(lengths, axis, 0).reshape(lengths.shape[axis], -1).mean(1)
            if iterator not in body.reduced and np.ptp(work):
                slopes.append(Slope(iterator, work / work.mean()))
    return max(slopes, key=lambda slope: float(np.ptp(slope.work)), default=None)


def uneven(plan: Plan) -> Slope | None:
    """The slope, if the tasks differ by it. They are then started from its high end."""
    slope = slope_of(plan.body)
    return slope if slope and plan.shares(slope.iterator) > 1 and skips(plan) else None


def skips(plan: Plan) -> bool:
    """Whether a mask bounds any of its loops."""
    return any(_bounded_loops(plan.body, plan.nest))


def varying_data(plan: Plan) -> set[int]:
    """Those that differ within a tile, and whose extremes could bound a long loop."""
    loops = (x for x in _bounded_loops(plan.body, plan.nest) if plan.trips(x.iterator) > _FEW_TRIPS)
    return {
        datum.number
        for loop in loops
        for datum in data_of(live_terms(plan.body, loop.reduces))
        if plan.body.reduced.isdisjoint(datum.iterators)
        and any(plan.tile_of(x) > 1 for x in datum.iterators)
    }


def reblocked(plan: Plan, cores: int) -> Items[Plan]:
    """The same tiles in more and more tasks, of which the short ones can fill the gaps."""
    slope = slope_of(plan.body)
    if slope is None or slope.iterator not in plan.block or not skips(plan):
        return
    along, size = slope.iterator, plan.tile_of(slope.iterator)
    block = {x: 1 if plan.tile_of(x) == 1 else own for x, own in plan.block.items()}
    others = prod(ceil_div(x.extent, own) for x, own in block.items() if x is not along)
    shares = (ceil_div(cores * count, others) for count in _TASKS_FOR_EACH_CORE)
    for length in sorted({ceil_div(along.extent, size * count) * size for count in shares}):
        tried = {**block, along: min(length, along.extent)}
        if tried != plan.block and plan.body.keeps_apart(tried):
            yield replace(plan, block=tried)


def _bounded_loops(body: Body, items: Sequence[Item]) -> Items[For]:
    for loop in (item for item in items if isinstance(item, For)):
        yield from [loop] * (live_terms(body, loop.reduces) != ALWAYS)
        yield from _bounded_loops(body, loop.items)


def uneven_waves(plan: Plan, chip: Chip) -> float | None:
    """How long all tasks take if they differ, in full blocks of mean work."""
    if (slope := uneven(plan)) is None:
        return None
    cores = chip.cores[Core.AIC if plan.body.matmuls else Core.AIV]
    return _makespan(plan.body, plan.block_of(slope.iterator), plan.tasks, cores)


@lru_cache(maxsize=1024)
def _makespan(body: Body, block: int, tasks: int, cores: int) -> float:
    slope = slope_of(body)
    assert slope is not None
    extent, work = slope.iterator.extent, slope.work
    edges = np.minimum(np.arange(ceil_div(extent, block) + 1) * block, extent)
    sums = np.interp(edges, np.linspace(0, extent, len(work) + 1), [0, *np.cumsum(work)])
    weights: list[float] = (np.diff(sums) * extent / len(work) / block).tolist()
    ends, each = [0.0] * cores, tasks // len(weights)
    if tasks > _MOST_TASKS:
        return each * sum(weights) / cores + min(weights)
    for weight in weights[:: -1 if slope.rises else 1]:
        for _ in range(each):
            heapreplace(ends, ends[0] + weight)
    return max(ends)
