"""Finds the ways to run a matmul that `cube_model` rates best.

Blocks are tried in the order of a quick lower bound, until that exceeds the best estimate. The
answer depends only on a `Matmul`, so equal layers are searched once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import inf, isqrt, prod
from typing import NamedTuple

from ...tile_dialect.hardware import FRACTAL_ROWS, Space
from ...tile_dialect.ops.matmul import MX_GROUP, accumulator_type
from ...tile_dialect.shaped import Shape, ceil_div, round_up
from .cube_model import Choice, Cost, Matmul, Matrix, copy_cost, estimate, least_score
from .cube_sizes import l0_depth, most_columns, row_buffers
from .grid import balanced, blocks

_WIDTHS = (64, 128, 192, 256, 512)
_LONGEST_SIDE = 512
_LOAD_BYTES = 512
"""Along K, to begin with. A shorter row would take more cycles to issue than to move."""
_OTHER_LOAD_BYTES = (128, 256, 1024, 2048)
_SPLITS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_BLOCKS_TRIED = 10
_SPLIT_BLOCKS_TRIED = 6
_REFINED = 4
_WORKSPACE_MARGIN = 1.1
"""A way that needs a second kernel and a workspace must win by more than the model can err."""


class Rated(NamedTuple):
    score: float
    cost: Cost
    choice: Choice
    pitches: tuple[int, int]
    """Of a and b. An operand that has another is first copied to rows of this one."""


@lru_cache(maxsize=1024)
def ranked(matmul: Matmul, given: Shape = ()) -> tuple[Rated, ...]:
    """Best first. With `given`, all have that M, N and K, which must fit."""
    found = _search(matmul, given, Cost(0, 0), inf)
    chip = matmul.chip
    for packed, size in _repacked(matmul):
        best = min(rated.score for rated in found)
        found += _search(packed, given, copy_cost(chip, size), best)
    return tuple(sorted(found, key=lambda rated: rated.score))


def _repacked(matmul: Matmul) -> Iterator[tuple[Matmul, float]]:
    """The same with rows that start on a burst, and the bytes to copy for it."""
    chip = matmul.chip
    if not matmul.may_repack or chip.paths[Space.GM, Space.L1].unaligned_penalty <= 1:
        return
    unit = chip.gm_burst * 8 // matmul.a.dtype.bits
    options: list[list[tuple[Matrix, float]]] = []
    for side, x in enumerate((matmul.a, matmul.b)):
        row = matmul.k if matmul.has_k_in_rows(side) else (matmul.m, matmul.n)[side]
        options.append([(x, 0.0)])
        if x.pitch % unit and row > unit and x.dtype.packing == 1:
            padded = x._replace(pitch=round_up(row, unit), cached=True)
            options[side].append((padded, matmul.operand_bytes[side]))
    for (a, a_bytes), (b, b_bytes) in product(*options):
        if a_bytes or b_bytes:
            yield replace(matmul, a=a, b=b), a_bytes + b_bytes


def _search(matmul: Matmul, given: Shape, before: Cost, best: float) -> list[Rated]:
    """`before` is what must run first. Blocks that cannot beat the score `best` are left out."""
    chip, pitches = matmul.chip, (matmul.a.pitch, matmul.b.pitch)

    def margin(depth: int) -> float:
        return _WORKSPACE_MARGIN if before.cycles or depth < matmul.k else 1

    def rate(choice: Choice) -> Rated:
        cost = estimate(matmul, choice).plus(before)
        return Rated(cost.score(chip) * margin(choice.depth), cost, choice, pitches)

    found: list[Rated] = []
    for least, block, depth in _promising_blocks(matmul, given):
        if (least + before.score(chip)) * margin(depth) < best:
            found += map(rate, _choices(matmul, block, depth, given))
            best = min(best, *(rated.score for rated in found))
    if not given:
        leaders = sorted(found, key=lambda rated: rated.score)[:_REFINED]
        found += (rate(other) for x in leaders for other in _other_loads(matmul, x.choice))
    return found


def _promising_blocks(matmul: Matmul, given: Shape) -> list[tuple[float, Shape, int]]:
    """Each with its lower bound before it, and the part of K that a task takes after it."""
    extents, batch = matmul.extents, (1,) * len(matmul.c.batch)
    units = (*batch, *(given[:2] or (FRACTAL_ROWS, FRACTAL_ROWS)))

    def cuts(depth: int) -> Iterator[tuple[float, Shape, int]]:
        cores = matmul.cores // ceil_div(matmul.k, depth)
        shapes = list(blocks(extents, units, cores))
        if given and not (given[0] % FRACTAL_ROWS or given[1] % FRACTAL_ROWS):
            finer = blocks(extents, (*batch, FRACTAL_ROWS, FRACTAL_ROWS), cores)
            shapes += (x for x in finer if x[-2] >= given[0] and x[-1] >= given[1])
        for block in dict.fromkeys(shapes):
            yield least_score(matmul, block, depth), block, depth

    depths: list[int] = []
    if matmul.may_split and prod(extents) < matmul.cores * _accumulator_room(matmul):
        unit = given[2] if given else _LOAD_BYTES * 4 // matmul.a.dtype.bits
        depths = [round_up(ceil_div(matmul.k, n), unit) for n in _SPLITS if n <= matmul.cores]
    split = (cut for depth in dict.fromkeys(depths) if depth < matmul.k for cut in cuts(depth))
    return sorted(cuts(matmul.k))[:_BLOCKS_TRIED] + sorted(split)[:_SPLIT_BLOCKS_TRIED]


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


def _choices(matmul: Matmul, block: Shape, depth: int, given: Shape) -> Iterator[Choice]:
    dtype, chip = matmul.a.dtype, matmul.chip
    spills = sum(matmul.operand_bytes) + prod(matmul.extents) * matmul.c.dtype.size > chip.l2_size
    for m, n in [given[:2]] if given else _tiles(matmul, block):
        k = min(depth, given[2] if given else _LOAD_BYTES * 8 // dtype.bits)
        k0 = min(k, l0_depth(max(m, n), dtype, matmul.has_mx_scales, chip))
        trips = ceil_div(block[-2], m), ceil_div(block[-1], n)
        # Double buffers rotate best in a long innermost loop, but L2 may prefer the other order.
        longer = int(trips[1] >= trips[0])
        ways = [(None, inner) for inner in (longer, 1 - longer)[: 1 + (spills and min(trips) > 1)]]
        kept = [(side, 1 - side) for side in (0, 1) if _is_reused(matmul, block, trips, side)]
        for panel, inner in (*ways, *kept):
            choice = Choice(block, depth, m, n, k, k0, panel, inner)
            while not given and choice.k > k0 and not _fits(matmul, choice):
                choice = choice._replace(k=round_up(ceil_div(choice.k, 2), k0))
            if (given and panel is None) or _fits(matmul, choice):
                yield choice


def _is_reused(matmul: Matmul, block: Shape, trips: Shape, side: int) -> bool:
    """Whether a task has several tiles that need the same panel of this operand."""
    own = (matmul.a, matmul.b)[side].batch
    shared = any(count > 1 and size == 1 for count, size in zip(block, own))
    return matmul.has_static_depth and (shared or trips[1 - side] > 1)


def _other_loads(matmul: Matmul, choice: Choice) -> Iterator[Choice]:
    depths = (min(choice.depth, size * 8 // matmul.a.dtype.bits) for size in _OTHER_LOAD_BYTES)
    for k in dict.fromkeys(depths):
        other = choice._replace(k=k, k0=min(k, choice.k0))
        if k != choice.k and _fits(matmul, other):
            yield other


def _fits(matmul: Matmul, choice: Choice) -> bool:
    """Whether l1 holds the panel, and two of all that streams."""
    size = sum(2 * row_buffers(choice.n, *row)[0].storage_bytes for row in matmul.rows)
    for side, length in enumerate((choice.m, choice.n)):
        if side == choice.panel:
            size += matmul.l1_bytes(side, length, choice.depth)
        else:
            size += 2 * matmul.l1_bytes(side, length, choice.k)
        if matmul.has_mx_scales:
            size += 2 * round_up(length * choice.k // MX_GROUP, MX_GROUP)
    return size <= matmul.chip.memories[Space.L1].free
