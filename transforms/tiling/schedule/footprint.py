"""The room that the tiles of a scheduled kernel take in each memory of the chip."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.device_rules import in_whole_squares
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.types.shaped import Shaped
from ...analysis import addresses
from ...analysis.addresses import Lifetime
from ..body.steps import Load, Multiply, Receive, Send, Step, Store, Strip, Tile, Transfer
from .cube_sizes import row_buffers, scale_buffers
from .nest import For, Item
from .plan import Plan

_LONG_LOOP = 6
"""An inner loop of fewer iterations seldom gets more than two buffers for a tile."""


class Buffering(Enum):
    SINGLE = auto()
    """The least that runs at all."""
    DOUBLE = auto()
    """What an innermost loop loads or stores has a second buffer, so that the pipes overlap."""
    DOUBLE_IN_PLACE = auto()
    """The same, with each elementwise op writing over an operand that dies there."""


class Room(NamedTuple):
    tile: Tile | None
    """None for scratch."""
    lifetime: Lifetime
    buffers: int = 1
    """Those that its size is made of."""


class _Life(NamedTuple):
    tile: Tile
    first: int
    last: int
    copies: int
    """The copies into or out of it in each iteration of an innermost loop."""
    heir_of: int | None
    """The life that ends where this one starts, and whose buffer it could take."""


class _Liveness:
    """Numbers the steps as they stand in the nest. It holds for all sizes of the tiles."""

    def __init__(self, nest: Sequence[Item], lagging: For | None, has_rings: bool) -> None:
        self.steps: list[Step] = []
        self.lives: list[_Life] = []
        self.updates: set[int] = set()
        """The lives of a loop's next state, which take the buffers of the present one."""
        self._has_rings = has_rings
        self._lagging, self._current = lagging, dict[Tile, int]()
        self._walk(nest, is_innermost=False)
        for number, life in enumerate(self.lives):
            step = self.steps[life.first]
            if (
                isinstance(step, Receive | Send) and not has_rings
            ):  # two cores share it, at a fixed place
                self.lives[number] = life._replace(first=0, last=len(self.steps) - 1)
        for number, life in enumerate(self.lives):
            heir = life.heir_of
            if heir is not None and (self.lives[heir].last != life.first or heir in self.updates):
                self.lives[number] = life._replace(heir_of=None)

    def _use(self, tile: Tile, copies: int = 0) -> None:
        life = self.lives[self._current[tile]]
        last = max(life.last, len(self.steps) - 1)
        self.lives[self._current[tile]] = life._replace(last=last, copies=life.copies + copies)

    def _walk(self, items: Sequence[Item], *, is_innermost: bool) -> None:
        start = len(self.lives)
        for item in items:
            if isinstance(item, For):
                self._loop(item)
                continue
            self.steps.append(item)
            is_ring = self._has_rings and isinstance(item, Receive | Send | Strip)
            for tile in item.inputs:
                is_sent = is_ring and isinstance(item, Send)
                is_stored = is_innermost and isinstance(item, Store)
                self._use(tile, is_sent or is_stored)
            for tile in item.results:
                alike = (x for x in item.inputs if (x.axes, x.dtype) == (tile.axes, tile.dtype))
                own = [n for n in map(self._current.__getitem__, alike) if n >= start]
                is_in_place = item.opcode.elementwise and len(item.results) == 1
                heir = max(own) if own and is_in_place else None  # the latest is likeliest to die
                at, is_read = len(self.steps) - 1, is_ring and tile.space is Space.UB
                loads = is_read or (is_innermost and isinstance(item, Load))
                self._current[tile] = len(self.lives)
                self.lives.append(_Life(tile, at, at, loads, heir))

    def _loop(self, loop: For) -> None:
        outer, start = dict(self._current), len(self.steps)
        stages = loop.stages if loop is self._lagging else None
        self._walk(loop.items, is_innermost=not any(isinstance(x, For) for x in loop.items))
        self.updates.update(self._current[x] for x in loop.next if x not in loop.state)
        made = {x for item in stages[0] for x in item.results} if stages else ()
        for tile in (x for item in stages[1] for x in item.inputs) if stages else ():
            if tile in made:
                life = self.lives[self._current[tile]]
                self.lives[self._current[tile]] = life._replace(first=start)
                self._use(tile)
        self._current = outer
        for tile in loop.inputs:
            if tile in outer:
                self._use(tile)


@lru_cache(maxsize=4096)
def _liveness(nest: tuple[Item, ...], lagging: For | None, has_rings: bool) -> _Liveness:
    return _Liveness(nest, lagging, has_rings)


def steps_of(plan: Plan) -> list[Step]:
    """By the numbers that lifetimes have."""
    return _liveness(tuple(plan.nest), plan.lagging, False).steps


@lru_cache(maxsize=16)
def footprint(plan: Plan, chip: Chip, buffering: Buffering) -> dict[Space, list[Room]]:
    liveness = _liveness(tuple(plan.nest), plan.lagging, not chip.joins_cores)
    end, holders, lives = len(liveness.steps) - 1, dict[int, int](), dict[int, _Life]()
    for number, life in enumerate(liveness.lives):
        if (life.tile.space is Space.GM and not chip.joins_cores) or number in liveness.updates:
            continue
        if life.heir_of is not None and buffering is Buffering.DOUBLE_IN_PLACE:
            holder = holders[number] = holders.get(life.heir_of, life.heir_of)
            held = lives[holder]
            lives[holder] = held._replace(last=life.last, copies=held.copies + life.copies)
        else:
            lives[number] = life
    rooms: dict[Space, list[Room]] = {}

    def add(tile: Tile | None, shaped: Shaped, first: int, last: int, count: int = 1) -> None:
        assert shaped.space is not None
        lifetime = Lifetime(first, last, shaped.storage_bytes * count)
        rooms.setdefault(shaped.space, []).append(Room(tile, lifetime, count))

    across = {x.inputs[n] for x in plan.body.matmuls for n in (0, 1) if not x.has_k_in_rows(n)}
    for tile, first, last, copies, _ in lives.values():
        shaped, count = plan.shaped(tile), 1 if buffering is Buffering.SINGLE else 1 + copies
        if count > 1 and tile.strip:  # the strips take the first one's buffers in turn
            continue
        if tile.space is Space.GM:  # with no ring to lie in, a message is in ub
            shaped = shaped._replace(space=Space.UB)
        elif tile.space is Space.BIAS:
            staged, shaped = row_buffers(shaped.shape[-1], tile.dtype, tile.space)
            add(tile, staged, first, last)
        shaped = in_whole_squares(shaped) if tile in across else shaped
        add(tile, shaped, *((0, end) if count > 1 else (first, last)), count)
    for number, step in enumerate(liveness.steps):
        if isinstance(step, Multiply):
            for tile, shaped in _in_l0(plan, step):
                add(tile, shaped, number, number)
        elif isinstance(step, Send) and chip.joins_cores:  # it is first put into fractals
            life = (number, number) if buffering is Buffering.SINGLE else (0, end)
            add(None, plan.shaped(step.inputs[0]), *life)
        elif type(step) is Step and (size := step.opcode.scratch_bytes(plan.signature(step))):
            rooms.setdefault(Space.UB, []).append(Room(None, Lifetime(number, number, size)))
    if (dtype := plan.body.computation.scale_type) is not None:
        for shaped in row_buffers(plan.tile_of(plan.body.axes[-1]), dtype, Space.FIXBUF):
            add(None, shaped, 0, end)
    return rooms


def slot_counts(plan: Plan, chip: Chip) -> dict[Tile, int]:
    """How many buffers `npu-schedule` is expected to give each tile that passes between pipes.

    A tile with none shares its memory with the others, and must wait until they are done.
    """
    rooms = footprint(plan, chip, Buffering.DOUBLE_IN_PLACE)
    slots = _cube_slots(plan, chip, rooms) if plan.body.matmuls else {}
    return slots | (_vector_slots(plan, chip, rooms[Space.UB]) if Space.UB in rooms else {})


def _spare(chip: Chip, space: Space, rooms: Sequence[Room]) -> int:
    return chip.memories[space].free - addresses.fullest_step([x.lifetime for x in rooms])[1]


def _cube_slots(plan: Plan, chip: Chip, rooms: Mapping[Space, Sequence[Room]]) -> dict[Tile, int]:
    sums = {x.tile: x.lifetime.size // x.buffers for x in rooms[Space.L0C] if x.tile}
    left, slots = chip.memories[Space.L0C].free - sum(sums.values()), dict[Tile, int]()
    for tile, size in sums.items():
        slots[tile], left = (2, left - size) if size <= left else (1, left)
    left = _spare(chip, Space.L1, rooms[Space.L1])
    for tile, (_, _, size), buffers in rooms[Space.L1]:
        if tile and tile in plan.operands:
            is_shared = tile not in plan.body.loads and chip.joins_cores
            slots[tile] = 1 + (left >= 0 if buffers > 1 else size <= left and not is_shared)
    return slots


def _vector_slots(plan: Plan, chip: Chip, rooms: Sequence[Room]) -> dict[Tile, int]:
    copies = [x for x in steps_of(plan) if isinstance(x, Transfer | Receive | Send | Strip)]
    loaded = [x for step in copies for x in step.results if x.space is Space.UB]
    tiles = [*loaded, *(x for step in copies for x in step.inputs if x.space is Space.UB)]
    doubled = [(x.lifetime.size // x.buffers, x.buffers - 1) for x in rooms if x.buffers > 1]
    left, second = _spare(chip, Space.UB, rooms), sum(size * more for size, more in doubled)
    trips = [count for count in map(plan.trips, plan.order) if count > 1] or [1]
    has_three = left >= second and trips[-1] >= (_LONG_LOOP if len(trips) > 1 else 3)
    slots = dict.fromkeys(tiles, 1 + (left >= 0) + has_three)
    if left < 0:
        left += sum(size for size, _ in doubled)
        slots.update(dict.fromkeys(loaded[:1] * (left < 0), 0))
        for tile in tiles:
            if (size := plan.shaped(tile).storage_bytes) <= left:
                slots[tile], left = 2, left - size
    if chip.joins_cores:
        slots.update((step.results[0], 1) for step in copies if isinstance(step, Receive))
    return slots


def l0_tiles(plan: Plan, step: Multiply) -> tuple[Shaped, Shaped]:
    m, n, k = plan.tile_of(step.row), plan.width(step.column), plan.step[step.depth]
    a, b, *_ = step.inputs
    return Shaped((m, k), a.dtype, Space.L0A), Shaped((k, n), b.dtype, Space.L0B)


def l0_rooms(plan: Plan, step: Multiply) -> list[Shaped]:
    """An operand whose rows lie across K moves in squares."""
    tiles = enumerate(l0_tiles(plan, step))
    return [x if step.has_k_in_rows(side) else in_whole_squares(x) for side, x in tiles]


def _in_l0(plan: Plan, step: Multiply) -> Iterator[tuple[Tile | None, Shaped]]:
    yield from zip(step.inputs, l0_rooms(plan, step))
    if step.scales:
        m, n, k = map(plan.tile_of, (step.row, step.column, step.depth))
        yield from ((None, x) for x in scale_buffers(m, n, k, plan.step[step.depth]))


def overflowing(
    plan: Plan,
    chip: Chip,
    buffering: Buffering = Buffering.SINGLE,
    spaces: Container[Space] = tuple(Space),
) -> Space | None:
    """A space that cannot hold its tiles."""
    rooms = footprint(plan, chip, buffering)
    for space in sorted(
        (x for x in rooms if x in spaces), key=lambda space: space is not Space.L0C
    ):
        memory, lifetimes = chip.memories[space], [room.lifetime for room in rooms[space]]
        if buffering is Buffering.SINGLE:
            fits = addresses.fits(lifetimes, memory.free, memory.alignment)
        else:
            fits = addresses.fullest_step(lifetimes)[1] <= memory.free
        if not fits:
            return space
    return None
