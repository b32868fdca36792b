"""Estimates the cycles of a scheduled kernel, by playing one task's nest on in-order pipes.

A step starts when its pipe is free, its inputs have arrived, and its result has a free buffer. Of
each loop it plays the first few iterations and the last. The others go at the pace of those.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.alloc import L0cAllocOp, UbAllocOp
from ..body.steps import Load, Multiply, Receive, Send, Step, Store, Strip, Tile
from ..schedule.footprint import slot_counts
from ..schedule.nest import For, Item, cube_first, loops_around
from ..schedule.plan import Plan
from ..schedule.sparsity import masked_shares, mean_length, uneven_waves
from .step_costs import LoadCycles, MultiplyCycles, Sizes, StepCosts

_LOAD, _VECTOR, _STORE, _FETCH, _MOVE, _CUBE, _DRAIN = _PIPES = range(7)
"""MTE2, V and MTE3 of a vector core, and MTE2, MTE1, M and FIX of a cube core."""
_RING_SLOTS = 3
_STEP_SLOTS = 4
"""Of an operand that arrives a step at a time."""
_SINGLE_RISK = 1.04
"""With no room for a second buffer, the planner may not even keep the first apart."""

_Action = Callable[[], object]


class Rated(NamedTuple):
    cycles: float
    plan: Plan


def repeats(plan: Plan, step: Step) -> int:
    """How often the kernel computes each element of a step's results."""
    return plan.repeats(step, (loop.iterator for loop in loops_around(plan.nest, step) or ()))


def stage_cycles(chip: Chip) -> float:
    """What any kernel takes beside its work: being picked up, its first load and last store."""
    load, store = chip.paths[Space.GM, Space.UB], chip.paths[Space.UB, Space.GM]
    return chip.cycles(chip.task_pickup_us) + load.latency + store.latency


@lru_cache(maxsize=64)
def estimate(plan: Plan, chip: Chip) -> float:
    """From the pickup of its first task to the end of its last, with the chip to itself."""
    costs, values = StepCosts(plan, chip), plan.body.computation.values
    waves = uneven_waves(plan, chip) or costs.waves
    cycles = waves * _Task(plan, chip, costs).cycles()
    cycles += costs.contention(cycles) + costs.waves * chip.cycles(chip.task_pickup_us)
    for load in (plan.body.loads[x] for x, operand in plan.operands.items() if operand.aligned):
        size = values[load.value].storage_bytes
        cycles += stage_cycles(chip) + size / chip.hbm_rate + size / chip.l2_rate
    if plan.split:
        # A task of the sum has a tile or two, so its load, its adding and its store take turns.
        moved = costs.written + values[plan.body.stores[0].value].storage_bytes
        sooner = chip.paths[Space.GM, Space.UB].latency - chip.l2_latency
        cycles += stage_cycles(chip) - sooner + 2 * moved / chip.l2_rate
    return cycles


class _Task:
    """One with a full block. Its clocks stand still during the iterations that are skipped."""

    def __init__(self, plan: Plan, chip: Chip, costs: StepCosts) -> None:
        self._plan, self._chip, self._costs = plan, chip, costs
        self._slots: dict[Hashable, int] = {**slot_counts(plan, chip)}
        self._free = [0.0] * len(_PIPES)
        self._ready = defaultdict[Hashable, float](float)
        self._released = defaultdict[Hashable, list[float]](lambda: [0.0])
        """For each value that a tile has had, when it is no longer needed."""
        self._end = self._skipped = 0.0
        self._advanced: set[For] = set()
        """The loops that are past their first iteration."""
        self._awaited: set[Tile] = set()
        """The gradual operands that are not yet all in l1."""
        self._unread: dict[Tile, _Action] = {}
        """The operands that wait in a ring until a matmul needs them, with their loads."""
        self._shares: dict[Item, float] = {}
        """For the steps of a mask: the part of the tiles that need them."""
        self._made: dict[Hashable, list[_Action]] = {}

    def cycles(self) -> float:
        self._play(self._plan.nest, {})
        loads = (x for x in self._plan.body.loads if x.space is Space.UB)
        is_tight = any(self._slots.get(x, 2) < 2 and len(self._released[x]) > 2 for x in loads)
        return (self._end + self._skipped) * (_SINGLE_RISK if is_tight else 1)

    # Loops

    def _play(self, items: Sequence[Item], sizes: Sizes) -> None:
        key = id(items), *sizes.items()
        if key not in self._made:
            self._made[key] = [x for item in items for x in self._actions(item, sizes)]
        for action in self._made[key]:
            action()

    def _loop(self, loop: For, sizes: Sizes, stages: Sequence[Sequence[Item]], period: int) -> None:
        """Every second of the `stages` lags by an iteration. `period` is in iterations."""
        plan, iterator = self._plan, loop.iterator
        length, size = mean_length(plan, loop), plan.tile_of(iterator)
        if loop.is_step:
            length, size = sizes.get(iterator, size), plan.step[iterator]
            sizes = {**sizes, iterator: size}
        full, rest = divmod(length, size)
        played, marks = min(full, 2 * period), list[list[float]]()
        iterations = [sizes] * played + [{**sizes, iterator: rest}] * bool(rest)
        if len(stages) > 1 and plan.lag > 1:
            self._play(stages[0], sizes)
        for number, own in enumerate(iterations):
            for lags, items in enumerate(stages):
                if number or not lags % 2:
                    self._play(items, sizes if lags % 2 else own)
            self._advanced.add(loop)
            # A mixed kernel's loads into ub start before the first product, and then seem slow.
            marks.append([self._skipped, *self._free[_VECTOR if plan.body.is_mixed else _LOAD :]])
            if number + 1 == played < full:
                skipped, *passed = (b - a for a, b in zip(marks[-1 - period], marks[-1]))
                self._skipped += (skipped + max(passed)) / period * (full - played)
        for items in stages[1::2]:
            self._play(items, iterations[-1])
        self._advanced.discard(loop)
        for state, following in zip(loop.state, loop.next):
            self._ready[state] = max(self._ready[state], self._ready[following])
        if iterator in plan.step and not loop.is_step:
            self._awaited.clear()

    # What each item does

    def _actions(self, item: Item, sizes: Sizes) -> list[_Action]:
        plan, costs = self._plan, self._costs
        if isinstance(item, For):
            stages = [item.items]
            self._shares.update(masked_shares(plan, item))
            if item is plan.lagging and item.stages:
                stages = [x for pair in zip(*map(cube_first, item.stages)) for x in pair]
            made = (x for step in item.items for x in step.results)
            period = max((self._slots.get(x, 1) for x in made), default=1)
            return [partial(self._loop, item, sizes, stages, max(period, 1 + (len(stages) > 1)))]
        if (share := self._shares.get(item, 1)) < 1:
            cycles = 0 if isinstance(item, Load) else share * costs.vector(item, sizes)
            return [partial(self._run, _VECTOR, cycles, item.inputs, item.results)]
        if isinstance(item, Load):
            if plan.is_loaded_late(item.tile):
                return [partial(self._awaited.add, item.tile)] * plan.operands[item.tile].gradual
            return [partial(self._load, item, costs.load(item, sizes))]
        if isinstance(item, Store):
            pipe = _STORE if item.core is Core.AIV else _DRAIN
            latency = self._chip.paths[item.tile.space, Space.GM].latency
            return [partial(self._run, pipe, costs.store(item, sizes), item.inputs, (), latency)]
        if isinstance(item, Multiply):
            late = [plan.body.loads[x] for x in item.inputs[:2] if plan.is_loaded_late(x)]
            loads = [(x, costs.load(x, sizes)) for x in late]
            return [partial(self._multiply, item, costs.multiply(item, sizes), loads)]
        if isinstance(item, Receive | Send | Strip) and self._chip.joins_cores:
            return self._direct(item, sizes)
        if isinstance(item, Receive | Send | Strip) or item.opcode is UbAllocOp:
            return self._through_ring(item, sizes)
        if item.opcode is L0cAllocOp:
            return [partial(self._allocate, item.results[0])]
        return [partial(self._run, _VECTOR, costs.vector(item, sizes), item.inputs, item.results)]

    def _direct(self, step: Step, sizes: Sizes) -> list[_Action]:
        (source,), target, delay = step.inputs, step.tiles[-1], self._chip.cross_core_delay
        move = partial(self._costs.move, sizes=sizes)
        if isinstance(step, Strip):
            cycles = move(Space.UB, Space.UB, target)
            return [partial(self._run, _VECTOR, cycles, [source], [target])]
        if isinstance(step, Receive):
            cycles = move(Space.L0C, Space.UB, target) * (1 + (target.dtype is not source.dtype))
            return [partial(self._run, _DRAIN, cycles, [source], [target], delay, delay)]
        sending = move(Space.UB, Space.L1, source)
        return [
            partial(self._run, _VECTOR, move(Space.UB, Space.UB, source), [source], [step]),
            partial(self._run, _STORE, sending, [step], step.results, delay, delay),
        ]

    def _through_ring(self, step: Step, sizes: Sizes) -> list[_Action]:
        """One kind of core stores a message, maybe in parts, and the other loads it."""
        chip, source, actions = self._chip, step.tiles[0], list[_Action]()
        move = partial(self._costs.move, sizes=sizes, dtype=step.tiles[-1].dtype)
        pipe, message = (_STORE, Send) if isinstance(step, Send) else (_DRAIN, Receive)
        self._slots[message := (message, step.tiles[-1].value)] = _RING_SLOTS
        # With a lag of 2, the vector cores read the message before the one that is being made.
        lagging, read = self._plan.lagging, message
        if self._plan.lag > 1 and lagging and lagging.stages and pipe == _DRAIN:
            early = (tile for item in lagging.stages[0] for tile in item.results)
            if step.tiles[-1].value in (tile.value for tile in early):
                read = message, "earlier"
        if step.opcode is UbAllocOp and read is not message:
            actions.append(lambda: self._ready.__setitem__(read, self._ready[message]))
        if step.opcode is UbAllocOp or (source.space is not Space.GM and len(step.inputs) == 1):
            actions += [partial(self._run, pipe, 0, (), [message])] * (source.strip == 0)
        if source.space is not Space.GM:
            delay = chip.paths[source.space, Space.GM].latency + chip.cross_core_delay
            cycles = move(source.space, Space.GM, source)
            actions.append(partial(self._fill, pipe, cycles, source, message, delay))
        for tile in (x for x in step.results if x.space is not Space.GM):
            pipe, cycles = (
                _LOAD if tile.space is Space.UB else _FETCH,
                move(Space.GM, tile.space, tile),
            )
            load = partial(self._run, pipe, cycles, [read], [tile], chip.l2_latency)
            actions.append(load if pipe == _LOAD else partial(self._unread.__setitem__, tile, load))
        return actions

    def _fill(self, pipe: int, cycles: float, tile: Tile, message: Hashable, delay: float) -> None:
        self._run(pipe, cycles, [tile], (), delay - self._chip.cross_core_delay)
        self._ready[message] = self._free[pipe] + delay

    def _room(self, tile: Hashable) -> float:
        """When a buffer is free for the tile's next value."""
        if (slots := self._slots.get(tile)) is None:
            return 0
        released = self._released[tile]
        free = released[-min(slots, len(released))] if slots else self._end * (len(released) > 1)
        released.append(0)
        return free

    def _allocate(self, tile: Tile) -> None:
        self._ready[tile] = self._room(tile)

    def _run(
        self,
        pipe: int,
        cycles: float,
        inputs: Sequence[Hashable],
        results: Sequence[Hashable],
        latency: float = 0,
        handover: float = 0,
    ) -> None:
        """`handover` is how late it learns that its result's buffer is free."""
        start, ready, slots = self._free[pipe], self._ready, self._slots
        for tile in inputs:
            if ready[tile] > start:
                start = ready[tile]
        for tile in results:
            if tile in slots:
                start = max(start, self._room(tile) + handover)
        self._free[pipe] = start + cycles
        self._finish(start + cycles + latency, inputs, results)

    def _finish(self, end: float, inputs: Sequence[Hashable], results: Sequence[Hashable]) -> None:
        for tile in inputs:
            if tile in self._slots and (released := self._released[tile])[-1] < end:
                released[-1] = end
        for tile in results:
            self._ready[tile] = end
        if end > self._end:
            self._end = end

    def _load_time(self, step: Load, cycles: LoadCycles) -> tuple[float, float]:
        """How long it holds its pipe at this point of the loops, and its latency."""
        if not (cycles.is_cold and all(x.iterator in step.loops for x in self._advanced)):
            return cycles.again, self._chip.l2_latency
        path = self._chip.paths[Space.GM, Space.UB if step.core is Core.AIV else Space.L1]
        return cycles.mean if self._advanced else cycles.first, path.latency

    def _load(self, step: Load, cycles: LoadCycles) -> None:
        taken, latency = self._load_time(step, cycles)
        self._run(_LOAD if step.core is Core.AIV else _FETCH, taken, (), step.results, latency)

    def _arrive(
        self, loads: Sequence[tuple[Load, LoadCycles]], matmul: MultiplyCycles
    ) -> dict[Tile, float]:
        """Loads the operands for one tile of K. Gives how much sooner their first steps arrive."""
        stepwise, in_steps, latency = list[Tile](), 0.0, 0.0
        for load, cycles in loads:
            operand = self._plan.operands[tile := load.tile]
            if tile in self._awaited or not operand.gradual:
                taken, latency = self._load_time(load, cycles)
                if operand.stepwise:
                    stepwise.append(tile)
                    in_steps += max(taken, matmul.steps * self._chip.gm_issue)
                else:
                    self._run(_FETCH, taken, (), [tile] * (not operand.gradual), latency)
                    self._ready[tile] = self._free[_FETCH] + latency
        if not stepwise:
            return {}
        if streamed := [x for x in stepwise if x not in self._awaited]:
            held = in_steps / matmul.steps + latency + matmul.move
            before = (
                self._ready[streamed[0]] - latency if self._advanced else self._free[_FETCH] - held
            )
            soonest = before + held * matmul.steps / _STEP_SLOTS
            in_steps = max(in_steps, soonest - self._free[_FETCH])
        self._run(_FETCH, in_steps, (), streamed, latency)
        self._ready.update(dict.fromkeys(stepwise, self._free[_FETCH] + latency))
        return dict.fromkeys(stepwise, in_steps * (1 - 1 / matmul.steps))

    def _multiply(
        self, step: Multiply, cycles: MultiplyCycles, loads: Sequence[tuple[Load, LoadCycles]]
    ) -> None:
        """The moves into l0 run at most two steps ahead of the matmuls."""
        (steps, move, multiply, overlaps), free, ready = cycles, self._free, self._ready
        for tile in (x for x in step.inputs if x in self._unread):
            self._unread.pop(tile)()
        early = dict.fromkeys(step.inputs[: 2 + len(step.bias)], 0.0) | self._arrive(loads, cycles)
        start = max(free[_MOVE], *(ready[x] - head for x, head in early.items()))
        room = ready[step.inputs[-1]] if step.accumulates else self._room(step.results[0])
        pace = max(move, multiply) if overlaps else move + multiply
        first = max(start + move, free[_CUBE], room)
        end = max(first + (steps - 1) * pace, *(ready[x] + move for x in early)) + multiply
        free[_CUBE], free[_MOVE] = end, end - multiply * overlaps
        moved = max(start + steps * move, end - 2 * multiply + move) if steps > 2 else first
        self._finish(min(moved, end - multiply), list(early), ())
        self._finish(end, (), step.results)
