"""Finds the ways to run a matmul that `matmul_model` rates best.

Blocks are tried in the order of a quick lower bound, until that exceeds the best estimate. The
answer depends only on a `Matmul`, so equal layers are searched once.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from heapq import nsmallest
from itertools import islice, product
from math import inf, isqrt, prod
from typing import NamedTuple

from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.ops.matmul import MX_GROUP, accumulator_type
from ....tile_dialect.types.shaped import Shape, ceil_div, round_up
from ..indexing.grid import balanced, blocks
from ..schedule.cube_sizes import l0_depth, most_columns, row_buffers, step_unit
from .matmul_model import Choice, Cost, Matmul, Matrix, copy_cost, estimate, least_cost

_WIDTHS = (64, 128, 192, 256, 512)
_LONGEST_SIDE = 512
_FIRST_LOAD_BYTES = (512, 384, 256, 128, 64)
"""Along K. The first that fits is rated; a shorter row takes more cycles to issue than to move."""
_LOAD_BYTES = (128, 256, 384, 512, 768, 1024)
"""Those that the best few are rated with."""
_SPLIT_UNIT_BYTES = 256
_ISSUES_PER_STEP = 4
"""Two moves, a wait and a set."""
_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_BLOCKS_TRIED = 8
_SPLIT_BLOCKS_TRIED = 6
_REFINED = 4
_FINALISTS = 3
_REFINABLE = 1.08
"""The most that other loads are expected to gain."""
_OTHER_LOAD_MARGIN = 1.004
"""Long loads ride out a run of misses better, which the model does not see."""
_CODE_MARGIN = 1.008
"""What a first tile of its own, or a load in each step, must win for doubling the code."""
_STEPS = 4
"""Of a stepwise chunk. Each takes a buffer and an event id."""
_WORKSPACE_MARGIN = 1.04
"""A way that needs a second kernel and a workspace must win by more than the model can err."""


class Rated(NamedTuple):
    score: float
    cost: Cost
    choice: Choice
    pitches: tuple[int, int]
    """Of a and b. An operand that has another is first copied to rows of this one."""

    @property
    def handicap(self) -> float:
        return self.score / self.cost.score


@lru_cache(maxsize=1024)
def ranked(matmul: Matmul, given: Shape = (), slack: float = 1.0) -> tuple[Rated, ...]:
    """Best first. With `given`, all have that M, N and K, which must fit.

    A choice is left out if its lower bound is `slack` times the best score so far.
    """
    search = _Search(given, slack)
    search.visit(matmul, Cost(0, 0))
    for packed, size in _repacked(matmul):
        search.visit(packed, copy_cost(matmul.chip, size))
    return tuple(sorted(search.found, key=lambda rated: rated.score))


def finalists(matmul: Matmul, found: Sequence[Rated]) -> list[Rated]:
    """The best few, and the fastest for each of a few blocks."""
    by_block: dict[Hashable, Rated] = {}
    for rated in sorted(found, key=lambda x: x.cost.cycles * x.handicap):
        by_block.setdefault(rated.choice[:2], rated)
    limit = _REFINABLE * found[0].cost.cycles
    close = [x for x in by_block.values() if x.cost.cycles < limit]
    best = [*found[:_FINALISTS], *close[:_FINALISTS]]
    # Two short loads of long rows may cost more than one, though nothing is used again.
    if (choice := found[0].choice).resident is None and choice.k < choice.depth <= 2 * choice.k:
        sides = (side for side in (0, 1) if matmul.may_keep and matmul.has_k_in_rows(side))
        whole = (choice._replace(resident=side, inner=1 - side) for side in sides)
        best += (found[0]._replace(choice=x) for x in whole if _fits(matmul, x))
    return list(dict.fromkeys(best))


class _Search:
    def __init__(self, given: Shape, slack: float) -> None:
        self._given, self._slack, self._best = given, slack, inf
        self.found: list[Rated] = []

    def visit(self, matmul: Matmul, before: Cost) -> None:
        """`before` is what must run first."""
        first = len(self.found)

        def margin(depth: int) -> float:
            return _WORKSPACE_MARGIN if before.cycles or depth < matmul.k else 1

        def may_win(least: Cost, depth: int) -> bool:
            return least.plus(before).score * margin(depth) < self._best * self._slack

        def rate(choice: Choice, handicap: float = 1) -> None:
            cost = estimate(matmul, choice).plus(before)
            handicap *= _CODE_MARGIN ** (choice.gradual + choice.stepwise)
            score = cost.score * margin(choice.depth) * handicap
            self.found.append(Rated(score, cost, choice, (matmul.a.pitch, matmul.b.pitch)))
            self._best = min(self._best, score)

        for least, block, depth in _promising_blocks(matmul, self._given):
            ways = _ways(matmul, block, depth, self._given) if may_win(least, depth) else ()
            for bound, way in sorted(ways, key=lambda pair: pair[0].score):
                for choice in _completed(matmul, way, self._given) if may_win(bound, depth) else ():
                    rate(choice)
        known = {rated.choice for rated in self.found[first:]}
        leaders = sorted(self.found[first:], key=lambda rated: rated.score)[:_REFINED]
        close = [x.choice for x in leaders if x.score < self._best * self._slack * _REFINABLE]
        others = [] if self._given else [x for y in close for x in _loads(matmul, y, _LOAD_BYTES)]
        others += [y for x in (*close, *others) for y in _stepwise(matmul, x)]
        for choice in dict.fromkeys(other for other in others if other not in known):
            rate(choice, 1 if choice.stepwise else _OTHER_LOAD_MARGIN)


def _repacked(matmul: Matmul) -> Iterator[tuple[Matmul, float]]:
    """The same with rows that start on a burst, and the bytes to copy for it."""
    chip = matmul.chip
    if not matmul.is_static:
        return
    unit = chip.gm_burst * 8 // matmul.a.dtype.bits
    options: list[list[tuple[Matrix, float]]] = []
    for side, x in enumerate((matmul.a, matmul.b)):
        row = matmul.k if matmul.has_k_in_rows(side) else (matmul.m, matmul.n)[side]
        options.append([(x, 0.0)])
        if x.pitch % unit and row > unit and x.may_align:
            padded = x._replace(pitch=round_up(row, unit), cached=True)
            options[side].append((padded, matmul.operand_bytes[side]))
    for (a, a_bytes), (b, b_bytes) in reversed(list(product(*options))):
        if a_bytes or b_bytes:
            yield replace(matmul, a=a, b=b), a_bytes + b_bytes


def _promising_blocks(matmul: Matmul, given: Shape) -> list[tuple[Cost, Shape, int]]:
    """Each with its lower bound before it, and the part of K that a task takes after it."""
    extents, batch = matmul.extents, (1,) * len(matmul.c.batch)
    units = (*batch, *(given[:2] or (FRACTAL_ROWS, FRACTAL_ROWS)))

    def cuts(depth: int) -> Iterator[tuple[Cost, Shape, int]]:
        cores = matmul.cores // ceil_div(matmul.k, depth)
        shapes = list(blocks(extents, units, cores))
        if given and not (given[0] % FRACTAL_ROWS or given[1] % FRACTAL_ROWS):
            finer = blocks(extents, (*batch, FRACTAL_ROWS, FRACTAL_ROWS), cores)
            shapes += (x for x in finer if x[-2] >= given[0] and x[-1] >= given[1])
        for block in dict.fromkeys(shapes):
            if all(block[a] == 1 or block[b] == extents[b] for a, b in matmul.nested):
                yield least_cost(matmul, block, depth), block, depth

    depths: list[int] = []
    if matmul.may_split and prod(extents) < matmul.cores * _accumulator_room(matmul):
        unit = given[2] if given else _SPLIT_UNIT_BYTES * 8 // matmul.a.dtype.bits
        depths = [round_up(ceil_div(matmul.k, n), unit) for n in _SPLITS if n <= matmul.cores]
    split = (cut for depth in dict.fromkeys(depths) if depth < matmul.k for cut in cuts(depth))
    groups = ((cuts(matmul.k), _BLOCKS_TRIED), (split, _SPLIT_BLOCKS_TRIED))
    return [cut for group, n in groups for cut in nsmallest(n, group, key=lambda x: x[0].score)]


def _accumulator_room(matmul: Matmul) -> int:
    """In elements."""
    return matmul.chip.memories[Space.L0C].free // accumulator_type(matmul.a.dtype).size


def widest_tile(matmul: Matmul) -> int:
    return min((most_columns(matmul.chip, *row) for row in matmul.rows), default=matmul.n)


def _tiles(matmul: Matmul, block: Shape) -> list[tuple[int, int]]:
    """Those that fill l0c, or half of it, and cut the block evenly."""
    room, widest = _accumulator_room(matmul), widest_tile(matmul)
    tiles: dict[tuple[int, int], None] = {}
    for width in (*_WIDTHS, isqrt(room) // FRACTAL_ROWS * FRACTAL_ROWS):
        n = balanced(block[-1], min(width, widest), FRACTAL_ROWS)
        for elements in (room, room // 2):
            height = elements // round_up(n, FRACTAL_ROWS) // FRACTAL_ROWS * FRACTAL_ROWS
            if height:
                tiles[balanced(block[-2], min(height, _LONGEST_SIDE), FRACTAL_ROWS), n] = None
    return list(tiles)


def _ways(matmul: Matmul, block: Shape, depth: int, given: Shape) -> Iterator[tuple[Cost, Choice]]:
    """The choices for a block that lack only their steps along K, each with a lower bound."""
    result = prod(matmul.extents) * matmul.c.dtype.size
    spills = sum(matmul.operand_bytes) + result > matmul.chip.l2_size
    room = matmul.chip.memories[Space.L1].free
    for m, n in [given[:2]] if given else _tiles(matmul, block):
        down, across = trips = ceil_div(block[-2], m), ceil_div(block[-1], n)
        # Double buffers rotate best in a long innermost loop, but L2 may prefer the other order.
        least, longer = least_cost(matmul, block, depth, (across, down)), int(across >= down)
        for inner in (longer, 1 - longer)[: 1 + (spills and min(trips) > 1)]:
            yield least, Choice(block, depth, m, n, 0, 0, None, inner)
        for side, length, passes in ((0, m, (1, down)), (1, n, (across, 1))):
            has_room = matmul.l1_bytes(side, length, depth) < room
            if has_room and _is_reused(matmul, block, trips, side):
                least = least_cost(matmul, block, depth, passes)
                yield least, Choice(block, depth, m, n, 0, 0, side, 1 - side)


def _completed(matmul: Matmul, way: Choice, given: Shape) -> list[Choice]:
    if not given:
        choices = list(islice(_loads(matmul, way, _FIRST_LOAD_BYTES), 1))
    else:
        choice = _with_load(matmul, way, given[2])
        choices = [choice] if way.resident is None or _fits(matmul, choice) else []
    return choices + [x._replace(gradual=True) for x in choices if _may_fill(matmul, x)]


def _with_load(matmul: Matmul, choice: Choice, k: int) -> Choice:
    k, side = min(k, choice.depth, matmul.longest_load), max(choice.m, choice.n)
    k0 = l0_depth(side, k, matmul.a.dtype, matmul.has_mx_scales, matmul.chip)
    return choice._replace(k=k, k0=k0)


def _loads(matmul: Matmul, choice: Choice, row_bytes: Shape) -> Iterator[Choice]:
    """The same with each of these loads along K that fits."""
    for size in row_bytes:
        other = _with_load(matmul, choice, size * 8 // matmul.a.dtype.bits)
        # The scalar unit issues the next load only after the moves of this one.
        in_queue = ceil_div(other.k, other.k0) * _ISSUES_PER_STEP <= matmul.chip.queue_depth
        if in_queue and _fits(matmul, other) and (not other.gradual or _may_fill(matmul, other)):
            yield other


def _may_fill(matmul: Matmul, choice: Choice) -> bool:
    """Whether its resident block could arrive during the first tile.

    Its loads run ahead of its moves only if `npu-insert-sync` can see that their windows differ.
    """
    block, side = choice.block, choice.resident
    if side is None or not matmul.is_static or choice.k >= choice.depth:
        return False
    is_single = prod(block[:-2]) == 1 and block[side - 2] <= (choice.m, choice.n)[side]
    return is_single and (choice.k == choice.k0 or choice.k % (2 * choice.k0) == 0)


def _stepwise(matmul: Matmul, choice: Choice) -> Iterator[Choice]:
    """The same with an operand that arrives step by step, if one can."""
    across = [side for side in (0, 1) if not matmul.has_k_in_rows(side)]
    arrives = any(side != choice.resident or choice.gradual for side in across)
    k0, rest = divmod(choice.k, _STEPS)
    fits = k0 <= choice.k0 and k0 % step_unit(matmul.a.dtype, matmul.has_mx_scales) == rest == 0
    is_short = choice.k * matmul.element_bytes <= _FIRST_LOAD_BYTES[0]
    # A tile that is mostly empty at run time would wait for each of these small loads.
    if arrives and fits and is_short and matmul.is_static:
        yield choice._replace(k0=k0, stepwise=True)


def _is_reused(matmul: Matmul, block: Shape, trips: Shape, side: int) -> bool:
    """Whether a task has several tiles that need the same resident block of this operand."""
    own = (matmul.a, matmul.b)[side].batch
    shared = any(count > 1 and size == 1 for count, size in zip(block, own))
    return matmul.may_keep and (shared or trips[1 - side] > 1)


def _fits(matmul: Matmul, choice: Choice) -> bool:
    """Whether l1 holds the resident block, and two of all that streams."""
    size = sum(2 * row_buffers(choice.n, *row)[0].storage_bytes for row in matmul.rows)
    for side, length in enumerate((choice.m, choice.n)):
        if side == choice.resident:
            size += matmul.l1_bytes(side, length, choice.depth)
        else:
            size += 2 * matmul.l1_bytes(side, length, choice.k)
        if matmul.has_mx_scales:
            size += 2 * round_up(length * choice.k // MX_GROUP, MX_GROUP)
    return size <= matmul.chip.memories[Space.L1].free
