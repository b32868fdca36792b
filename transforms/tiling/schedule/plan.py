"""A schedule as it applies to the body of a kernel, and the reasons for which it may not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Iterator as Items
from dataclasses import dataclass, field
from functools import cached_property
from math import prod

from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.ops.alloc import UbAllocOp
from ....tile_dialect.ops.matmul import MX_DEPTH
from ....tile_dialect.ops.opcode import Signature
from ....tile_dialect.ops.reduce import ScanOp
from ....tile_dialect.types.schedule import UNBOUNDED, Loop, Operand, Residence, Schedule
from ....tile_dialect.types.shaped import Shaped, ceil_div, round_up
from ..body.reductions import can_be_tiled, may_split
from ..body.regions import may_reshape
from ..body.steps import Body, Multiply, Receive, Send, Step, Tile
from ..indexing.maps import Iterator
from .cube_sizes import step_unit
from .masking import gathered
from .nest import For, Item, Structure, cube_first, loops_around, nest_of
from .strips import in_strips

MOST_STRIPS = 8
"""Each is a copy of the vector cores' code."""


@dataclass(frozen=True, eq=False)
class Plan:
    """A body with a schedule. An iterator that `block` or `tile` lacks is taken whole."""

    body: Body
    order: Sequence[Iterator]
    block: Mapping[Iterator, int]
    tile: Mapping[Iterator, int]
    step: Mapping[Iterator, int] = field(default_factory=dict[Iterator, int])
    operands: Mapping[Tile, Operand] = field(default_factory=dict[Tile, Operand])
    lag: int = 0
    strips: int = 1

    def block_of(self, iterator: Iterator) -> int:
        return self.block.get(iterator, iterator.extent)

    def tile_of(self, iterator: Iterator) -> int:
        if iterator.parent is not None and iterator.scale:
            return self.tile_of(iterator.parent) * iterator.scale // iterator.divisor
        return self.tile.get(iterator, iterator.extent)

    def trips(self, iterator: Iterator) -> int:
        """In a task with a full block."""
        return ceil_div(self.block_of(iterator), self.tile_of(iterator))

    def shares(self, iterator: Iterator) -> int:
        """Among how many tasks it is divided."""
        return ceil_div(iterator.extent, self.block_of(iterator))

    def repeats(self, step: Step, around: Iterable[Iterator]) -> int:
        """How often all tasks together do each element of a step that stands in these loops."""
        again = prod(self.trips(x) for x in around if x not in step.loops)
        return again * prod(self.shares(x) for x in self.block if x not in step.loops)

    @cached_property
    def tasks(self) -> int:
        return prod(map(self.shares, self.block))

    @cached_property
    def split(self) -> list[Iterator]:
        """The reduction iterators of which each task takes only a part."""
        return [x for x in self.block if x in self.body.reduced and self.shares(x) > 1]

    @cached_property
    def _users(self) -> dict[Tile, tuple[Multiply, int]]:
        return {x.inputs[side]: (x, side) for x in self.body.matmuls for side in (0, 1)}

    def spans(self, operand: Tile) -> frozenset[Iterator]:
        """The iterators along which l1 holds all of a task's block of an operand."""
        (step, side), residence = self._users[operand], self.operands[operand].residence
        if residence is Residence.BLOCK:
            return frozenset({step.depth, step.own(side)})
        return frozenset({step.depth} if residence is Residence.RESIDENT else ())

    def is_loaded_late(self, tile: Tile) -> bool:
        """Whether the matmul loads it as it goes along."""
        operand = self.operands.get(tile)
        return operand is not None and (operand.stepwise or operand.gradual)

    @cached_property
    def nest(self) -> Sequence[Item]:
        order = tuple(x for x in self.order if self.trips(x) > 1)
        hoisted = tuple((x, spans) for x in self.operands if (spans := self.spans(x)))
        nest = nest_of(self.body, Structure(order, hoisted, bool(self.split)))
        nest = gathered(tuple(nest)) if self.body.computation.masks else nest
        return in_strips(tuple(nest), self.strips, self.stepped) if self.strips > 1 else nest

    @cached_property
    def stepped(self) -> frozenset[Iterator]:
        """The columns of the products that are sent to the vector cores a step at a time."""
        columns = (x.inputs[0].axes[1] for x in self.body.crossings if isinstance(x, Receive))
        own = (x for x in columns if x and self.strips > 1 and x in self.step)
        return frozenset(x for x in own if self.step[x] < self.tile_of(x))

    def width(self, column: Iterator) -> int:
        """Of a product in l0c."""
        return self.step[column] if column in self.stepped else self.tile_of(column)

    def iterations(self, loop: For) -> int:
        x = loop.iterator
        return ceil_div(self.tile_of(x), self.step[x]) if loop.is_step else self.trips(x)

    @cached_property
    def lagging(self) -> For | None:
        """The loop that is software-pipelined: the innermost around the last tile that is sent."""
        sent = [step for step in self.body.crossings if isinstance(step, Send)]
        around = loops_around(self.nest, sent[-1]) if sent and self.lag else None
        return around[-1] if around else None

    @cached_property
    def _shapes(self) -> dict[Tile, Shaped]:
        return {}

    def shaped(self, tile: Tile) -> Shaped:
        """Its type. Each vector core of a mixed kernel holds half the rows of a tile."""
        if (known := self._shapes.get(tile)) is None:
            sizes = [1 if x is None else self.tile_of(x) for x in tile.axes]
            if tile in self.operands:
                spans, (step, side) = self.spans(tile), self._users[tile]
                for axis, x in enumerate(tile.axes):
                    if x in spans:
                        sizes[axis] = max(self.block_of(x), sizes[axis])
                    elif x is step.depth and self.operands[tile].stepwise:
                        sizes[axis] = self.step[step.depth]
                    elif x is step.column and side:
                        sizes[axis] = self.width(step.column)
            elif tile.space is Space.L0C and tile.axes[1] is not None:
                sizes[1] = self.width(tile.axes[1])
            elif tile.space in (Space.UB, Space.GM) and tile.axes[0] and self.body.is_mixed:
                sizes[0] = ceil_div(sizes[0] // 2, self.strips if tile.space is Space.UB else 1)
            known = self._shapes[tile] = Shaped(tuple(sizes), tile.dtype, tile.space)
        return known

    def signature(self, step: Step) -> Signature:
        inputs, results = (tuple(map(self.shaped, x)) for x in (step.inputs, step.results))
        return Signature(inputs, results, step.options)

    @property
    def schedule(self) -> Schedule:
        names = self.body.names
        loops = (
            Loop(names[x], x.extent, self.block_of(x), self.tile_of(x), self.step.get(x, 0))
            for x in dict.fromkeys((*self.order, *names))
            if x in names
        )
        return Schedule(
            tuple(loops), tuple(self.operands[x] for x in self._users), self.lag, self.strips
        )


class ScheduleError(Exception):
    pass


def plan_of(body: Body, schedule: Schedule) -> Plan:
    """Raises `ScheduleError` with the reason, unless the body can run so, given enough memory."""
    iterators = {name: iterator for iterator, name in body.names.items()}
    if sorted((x.name, x.extent) for x in schedule.loops) != sorted(
        (name, x.extent) for name, x in iterators.items()
    ):
        listed = (
            f"{k} = {'?' if x.extent == UNBOUNDED else x.extent}" for k, x in iterators.items()
        )
        raise ScheduleError(f"the loops of this kernel are [{', '.join(listed)}]")
    tiles = [tile for step in body.matmuls for tile in step.inputs[:2]]
    if len(schedule.operands) != len(tiles):
        raise ScheduleError(f"it must list {len(tiles)} operands, two for each matmul")
    loops = {iterators[loop.name]: loop for loop in schedule.loops}
    plan = Plan(
        body,
        list(loops),
        {x: loop.block for x, loop in loops.items()},
        {x: loop.tile for x, loop in loops.items()},
        {x: loop.step for x, loop in loops.items() if loop.step},
        dict(zip(tiles, schedule.operands)),
        schedule.lag,
        schedule.strips,
    )
    if (reason := next(faults(plan), None)) is not None:
        raise ScheduleError(reason)
    return plan


def faults(plan: Plan) -> Items[str]:
    """Only the first one counts, since the later checks rely on the earlier."""
    body = plan.body
    if not 1 <= plan.strips <= (MOST_STRIPS if body.is_mixed else 1):
        yield f"only a mixed kernel has strips, and at most {MOST_STRIPS}"
    for iterator, name in body.names.items():
        yield from (f"{name} {fault}" for fault in _loop_faults(plan, iterator))
    for step in body.matmuls:
        for side, tile in enumerate(step.inputs[:2]):
            what = f"the {('left', 'right')[side]} operand along {body.names[step.depth]}"
            yield from (f"{what} {fault}" for fault in _operand_faults(plan, step, side, tile))
    if plan.lag > 2:
        yield "a matmul can lag by at most 2"
    if plan.lag and not (plan.lagging and plan.lagging.stages):
        yield "only a matmul whose operand the vector cores make in a loop can lag"
    if plan.lag == 2 and plan.lagging and plan.lagging.stages:
        first = cube_first(plan.lagging.stages[0])[0]
        loops = [x for x in first if isinstance(x, For) or x.opcode is not UbAllocOp]
        along = (isinstance(x, For) and x.is_step and x.iterator for x in loops)
        if set(along) != {plan.lagging.iterator}:
            yield "a lag of 2 needs products that are sent in steps along the loop that lags"


def _loop_faults(plan: Plan, iterator: Iterator) -> Items[str]:
    body, block, tile = plan.body, plan.block_of(iterator), plan.tile_of(iterator)
    is_cut, is_halved = tile < iterator.extent, iterator in body.halved
    if block > iterator.extent or tile > round_up(block, 1 + is_halved):
        yield "has a tile that exceeds its block, or a block that exceeds its extent"
    if iterator in body.untiled and tile > 1:
        yield "is no axis of the tiles, so its tile must be 1"
    if is_cut and iterator in body.whole:
        yield f"must be one tile, since {body.whole[iterator]}"
    if is_halved and tile % 2:
        yield "is shared by two vector cores, so its tile must be even"
    if is_halved and ceil_div(tile // 2, plan.strips) * (plan.strips - 1) >= tile // 2:
        yield f"has too few rows in a tile for {plan.strips} strips"
    if tile % (unit := body.units.get(iterator, 1)) or block % unit:
        yield f"has elements that share a scale, so it is cut at multiples of {unit}"
    packing = max((x.packing for x in body.tiles_along(iterator)), default=1)
    if is_cut and (tile % packing or (block % packing and block < iterator.extent < UNBOUNDED)):
        yield "runs along elements that are packed in pairs, so it must be cut at even places"
    reducing = [step for step in body.steps if iterator in step.reduces]
    if iterator in plan.split and not (may_split(body) and reducing == [body.final]):
        yield "cannot be split between tasks: only a last sum, product, min or max can"
    if plan.shares(iterator) > 1 and iterator in body.unshared:
        yield "cannot be split between tasks, which would each store the same result"
    if is_cut and not all(map(can_be_tiled, reducing)):
        yield "must be one tile, since no scan of this type goes on from tile to tile"
    looped = [x for x in plan.order if plan.trips(x) > 1]
    if (
        is_cut
        and any(issubclass(x.opcode, ScanOp) for x in reducing)
        and looped[-1] is not iterator
    ):
        yield "is scanned, so its loop must come last"
    matmuls = [step for step in body.matmuls if step.depth is iterator]
    if iterator in plan.stepped and plan.step[iterator] % FRACTAL_ROWS:
        yield f"needs a step that is a multiple of {FRACTAL_ROWS}"
    if bool(matmuls) != (iterator in plan.step) and iterator not in plan.stepped:
        yield (
            "is a matmul's K, and needs a step"
            if matmuls
            else "is no matmul's K, and takes no step"
        )
    for step in matmuls:
        size, unit = plan.step[iterator], step_unit(step.inputs[0].dtype, bool(step.scales))
        if size > tile or (size < tile and size % unit):
            yield f"needs a step that is its tile, or less and a multiple of {unit}"
        if step.scales and (tile % MX_DEPTH or block % MX_DEPTH):
            yield f"has MX scales, so it must be cut at multiples of {MX_DEPTH}"


def _operand_faults(plan: Plan, step: Multiply, side: int, tile: Tile) -> Items[str]:
    operand, load = plan.operands[tile], plan.body.loads.get(tile)
    if load is None and step.column in plan.stepped:
        is_summed = any(plan.trips(x) > 1 for x in step.reduces)
        yield from ["is made along K, so its product cannot be sent in steps"] * is_summed
    if side and step.column in plan.stepped:
        is_sent = any(step.results == x.inputs for x in plan.body.crossings)
        if step.bias or not is_sent or operand != Operand(stepwise=True):
            yield "must be streamed stepwise, with no bias, as its product is sent in steps"
    if (load is None) != (operand.residence is Residence.COMPUTED):
        yield "is computed" if load is None else "is loaded, not computed"
    if load is None:
        yield from ["is computed, and takes no options"] * any(operand[1:])
        return
    if any(x.extent == UNBOUNDED for x in plan.spans(tile)):
        yield "has a '?', so it must be streamed"
    if operand.stepwise and operand.residence is not Residence.STREAMED and not operand.gradual:
        yield "is loaded at once, so it cannot be stepwise"
    if operand.gradual:
        outer, inner = (loops_around(plan.nest, x) or [] for x in (load, step))
        between = [loop.iterator for loop in inner[len(outer) :]]
        if operand.residence is not Residence.RESIDENT or between[1:] != [step.depth]:
            yield "can be gradual only if it is resident, for one loop around the loop along K"
        if plan.body.is_mixed or any(plan.operands[x].gradual for x in step.inputs[:side]):
            yield "cannot be gradual beside other gradual or vector work"
    if operand.aligned and not can_be_aligned(plan.body, tile):
        yield "cannot be aligned: only all of a tensor of known size can"


def can_be_aligned(body: Body, operand: Tile) -> bool:
    load = body.loads[operand]
    tensor = body.computation.values[load.value]
    is_all = prod(x.extent for x in load.access.iterators) == prod(tensor.shape)
    return is_all and may_reshape(tensor) and load.value not in body.computation.joined
