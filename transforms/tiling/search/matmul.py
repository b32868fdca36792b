"""Proposes schedules for a kernel that is one matmul, from what `matmul_choices` finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from math import ceil, prod

from ....tile_dialect.chips import Chip
from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.matmul import MX_DEPTH, accumulator_type
from ....tile_dialect.types.schedule import UNBOUNDED, Operand, Residence
from ....tile_dialect.types.shaped import Shape, ceil_div, round_up
from ..body.reductions import may_split
from ..body.steps import Body, Transfer
from ..cost.estimate import estimate
from ..indexing.maps import Iterator, covered
from ..schedule.cube_sizes import l0_depth
from ..schedule.plan import Plan, can_be_aligned
from .matmul_choices import Rated, finalists, ranked, widest_tile
from .matmul_model import FREE_TRAFFIC, Cost, Matmul, Matrix

_TYPICAL_BATCH = 4
_TYPICAL_DEPTH = 1024
_TYPICAL_SIDE_UNIT = 256
_CANDIDATE_SLACK = 1.25
_OVERRULING = 1.025
"""What another must win by, to replace the best of the closed form."""
_TRAFFIC_SLACK = 0.03
"""The most time that a matmul gives up for less traffic, if no other kernel could gain by that."""


def _axes(body: Body) -> list[Iterator]:
    """The batch, the rows and the columns."""
    (step,) = body.matmuls
    batch = (x for x in body.axes if x.extent > 1 and x not in (step.row, step.column))
    return [*batch, step.row, step.column]


@lru_cache(maxsize=1024)
def describe(body: Body, chip: Chip) -> Matmul:
    (step,), (*_, store), computation, axes = (
        body.matmuls,
        body.stores,
        body.computation,
        _axes(body),
    )
    extents, depth = tuple(x.extent for x in axes), covered(step.reduces)
    *batch, m, n = _typical(extents, chip, step.inputs[0].dtype)

    def matrix(transfer: Transfer, transposed: bool) -> Matrix:
        sizes = (size if x in transfer.loops else 1 for x, size in zip(axes, batch))
        dtype, pitch = computation.values[transfer.value].dtype, transfer.access.shape[-1]
        is_cached = transfer.value in computation.cached
        may_align = transfer is not store and can_be_aligned(body, transfer.tile)
        return Matrix(dtype, tuple(sizes), transposed, pitch, is_cached, may_align)

    a, b = map(matrix, map(body.loads.__getitem__, step.inputs[:2]), step.transposes)
    tables = [(tile.dtype, Space.BIAS) for tile in step.bias]
    tables += [(computation.scale_type, Space.FIXBUF)] if computation.scale_type else []
    is_one_axis = len(step.reduces) == 1
    return Matmul(
        *(chip, chip.cores[Core.AIC], a, b, matrix(store, False)),
        *(m, n, _TYPICAL_DEPTH if depth == UNBOUNDED else depth),
        has_mx_scales=bool(step.scales),
        rows=tuple(tables),
        may_keep=depth != UNBOUNDED and is_one_axis,
        is_static=not body.sizes,
        may_split=may_split(body) and is_one_axis,
        longest_load=step.depth.extent,
        nested=tuple((axes.index(outer), axes.index(inner)) for outer, inner in body.nested),
    )


def _typical(extents: Shape, chip: Chip, dtype: DType) -> Shape:
    """Sizes for the `?` axes that give each core about one full tile.

    Tiles are then as for a long axis, and the static axes are divided too, for a short one.
    """
    sizes = [*(_TYPICAL_BATCH if n == UNBOUNDED else n for n in extents[:-2]), *extents[-2:]]
    room = chip.cores[Core.AIC] * chip.memories[Space.L0C].free / accumulator_type(dtype).size
    lacking = room / prod(size for size in sizes if size != UNBOUNDED)
    if unknown := sizes.count(UNBOUNDED):
        side = round_up(ceil(lacking ** (1 / unknown)), _TYPICAL_SIDE_UNIT)
        return tuple(side if size == UNBOUNDED else size for size in sizes)
    if UNBOUNDED in extents:
        sizes[extents.index(UNBOUNDED)] = chip.cores[Core.AIC]
    return tuple(sizes)


def best_plan(body: Body, matmul: Matmul, tile: Shape = ()) -> Plan:
    """`tile` has M, N and K, which must fit, or is empty."""
    if tile:
        m, n, k = tile
        matmul = replace(matmul, m=max(matmul.m, m), n=max(matmul.n, n), k=max(matmul.k, k))
    found = ranked(matmul, tile)
    is_plain = matmul.is_static and matmul.stays_in_l2 and not matmul.has_mx_scales
    if tile or not is_plain or matmul.cores < matmul.chip.cores[Core.AIC]:
        return _plan(body, matmul, found[0])
    return _best_played(body, matmul, found)


@lru_cache(maxsize=1024)
def _best_played(body: Body, matmul: Matmul, found: Sequence[Rated]) -> Plan:
    """Of the few that the closed form rates best, by `estimate`.

    On long kernels the two err differently, so between shapes of blocks and tiles each counts half.
    """
    chip, played, errors = matmul.chip, list[tuple[float, float, Plan]](), dict[Hashable, float]()
    sooner = chip.cycles(chip.launch_us - chip.single_core_launch_us) * matmul.runs_alone
    is_long = found[0].cost.traffic > FREE_TRAFFIC
    for rated in finalists(matmul, found):
        plan, shape = _plan(body, matmul, rated), (rated.choice[:4], rated.choice.resident)
        is_one_task = plan.tasks == 1 and not any(x.aligned for x in plan.operands.values())
        cycles = estimate(plan, chip) + sooner * (not is_one_task)
        margin = (_OVERRULING - 1) * (cycles - sooner * (not is_one_task)) * bool(errors)
        cycles += errors.setdefault(shape, ((rated.cost.cycles - cycles) / 2 + margin) * is_long)
        score = rated.cost._replace(cycles=cycles).score
        played.append((score * rated.handicap, cycles * rated.handicap, plan))
    if matmul.runs_alone:
        _, least, plan = min(played, key=lambda x: x[1])
        limit = least + _TRAFFIC_SLACK * (least - sooner * (plan.tasks > 1))
        played = [x for x in played if x[1] <= limit]
    return min(played, key=lambda x: x[0])[2]


def _plan(body: Body, matmul: Matmul, rated: Rated) -> Plan:
    (step,), axes, choice = body.matmuls, _axes(body), rated.choice
    block = {
        x: size if x.extent != UNBOUNDED else ceil_div(UNBOUNDED, ceil_div(typical, size))
        for x, size, typical in zip(axes, choice.block, matmul.extents)
    }
    if choice.depth < matmul.k:
        block[step.depth] = choice.depth
    tile = dict.fromkeys(body.untiled, 1)
    tile.update({step.row: choice.m, step.column: choice.n, step.depth: choice.k})
    operands = {
        operand: Operand(
            Residence.RESIDENT if is_kept else Residence.STREAMED,
            gradual=is_kept and choice.gradual,
            stepwise=choice.stepwise
            and not step.has_k_in_rows(side)
            and (choice.gradual or not is_kept),
            aligned=rated.pitches[side] != (matmul.a, matmul.b)[side].pitch,
        )
        for side, operand in enumerate(step.inputs[:2])
        for is_kept in [side == choice.resident]
    }
    moving = axes if choice.resident is None else step.inputs[choice.resident].loops
    outer, inner = step.own(1 - choice.inner), step.own(choice.inner)
    batch = [[x for x in axes[:-2] if (x in moving) == is_first] for is_first in (True, False)]
    order = [*batch[0], outer, *batch[1], inner, *step.reduces]
    return Plan(body, order, block, tile, {step.depth: choice.k0}, operands)


def allowed_tile(body: Body, matmul: Matmul, sizes: Shape) -> Shape:
    (step,), packing = body.matmuls, matmul.a.dtype.packing
    units = (packing, packing, MX_DEPTH if step.scales else packing)
    extents = (x.extent for x in (step.row, step.column, step.depth))
    m, n, k = map(min, map(round_up, sizes, units), extents)
    return m, min(n, widest_tile(replace(matmul, n=max(matmul.n, n)))), k


def with_tile(body: Body, matmul: Matmul, tile: Shape) -> Plan:
    """The plan that needs the least room for that M, N and K."""
    (step,), (m, n, k) = body.matmuls, tile
    sizes = {**dict.fromkeys(body.untiled, 1), step.row: m, step.column: n, step.depth: k}
    size = l0_depth(max(m, n), k, matmul.a.dtype, matmul.has_mx_scales, matmul.chip)
    operands = dict.fromkeys(step.inputs[:2], Operand())
    return Plan(body, [*_axes(body), *step.reduces], {}, sizes, {step.depth: size}, operands)


def runners_up(body: Body, matmul: Matmul) -> dict[Plan, float]:
    """With the closed form's cycles and in its order, at most two for each block and tile."""
    seen, plans = Counter[Hashable](), dict[Plan, float]()
    for rated in ranked(matmul, (), _CANDIDATE_SLACK):
        choice = rated.choice
        seen[kind := (choice.block, choice.depth, choice.m, choice.n, choice.resident)] += 1
        if seen[kind] <= 2:
            plans[_plan(body, matmul, rated)] = rated.cost.cycles
    return plans


def shares_of_cores(matmuls: Sequence[Matmul]) -> list[int]:
    """How many cube cores each of some matmuls that could run side by side should take.

    On a part of the cores each, they start once, and have larger blocks, which load less.
    """
    cores, work = matmuls[0].cores, [prod(x.extents) * x.k for x in matmuls]
    shares = [cores * own // sum(work) for own in work]
    if 0 not in shares:
        parts = [ranked(replace(x, cores=share))[0].cost for x, share in zip(matmuls, shares)]
        together = Cost(max(part.cycles for part in parts), sum(part.traffic for part in parts))
        if together.score < reduce(Cost.plus, (ranked(x)[0].cost for x in matmuls)).score:
            return shares
    return [cores] * len(matmuls)
