"""Estimates the cycles of a scheduled kernel, from the work that its nest gives each pipe.

A task takes as long as its busiest pipe, plus one turn of each other pipe to fill and drain. A
buffer counts as a pipe too: it is held from the start of the copy into it until its last use.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.gm_copies import copy_cost
from ...tile_dialect.hardware.units import Core, Pipe, Space
from ...tile_dialect.ops.alloc import L0cAllocOp, UbAllocOp
from ...tile_dialect.ops.matmul import AMulBOp
from ...tile_dialect.ops.opcode import Signature
from ...tile_dialect.ops.transfer import FIXPIPE_ELEMENTS_PER_CYCLE
from ...tile_dialect.types.shaped import Shaped, ceil_div
from .body import Load, Multiply, Receive, Send, Step, Store, Strip, Transfer
from .footprint import Buffering, l0_tiles, overflowing
from .indexing import covered, strides_of
from .nest import For, Item, loops_around
from .schedule import Plan

USABLE_L2 = 0.9
"""The share of L2 that tensors can fill and still be expected to stay."""
FLAG_CYCLES = 4
"""Around each matmul, and each pair of moves."""

_Unit = tuple[Core, Pipe]
_LOAD, _VECTOR, _STORE = ((Core.AIV, pipe) for pipe in (Pipe.MTE2, Pipe.V, Pipe.MTE3))
_FETCH, _MOVE, _CUBE, _DRAIN = (
    (Core.AIC, pipe) for pipe in (Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX)
)


class Rated(NamedTuple):
    cycles: float
    plan: Plan


def repeats(plan: Plan, step: Step) -> int:
    """How often the kernel computes each element of a step's results."""
    around = [loop.iterator for loop in loops_around(plan.nest, step) or ()]
    again = prod(plan.trips(x) for x in around if x not in step.loops)
    return again * prod(plan.shares(x) for x in plan.block if x not in step.loops)


def stage_cycles(chip: Chip) -> float:
    """What any kernel takes beside its work: being picked up, its first load and last store."""
    load, store = chip.paths[Space.GM, Space.UB], chip.paths[Space.UB, Space.GM]
    return chip.cycles(chip.task_pickup_us) + load.latency + store.latency


def estimate(plan: Plan, chip: Chip, *, overlaps: bool | None = None) -> float:
    """From the pickup of its first task to the end of its last, with the chip to itself.

    `overlaps` says whether there is room for double buffers, where the caller knows that.
    """
    if overlaps is None:
        overlaps = overflowing(plan, chip, Buffering.DOUBLE_IN_PLACE) is None
    task = _Task(plan, chip)
    cycles = ceil_div(plan.tasks, task.active) * (stage_cycles(chip) + task.cycles(overlaps))
    values = plan.body.computation.values
    for load in (plan.body.loads[x] for x, operand in plan.operands.items() if operand.aligned):
        size = values[load.value].storage_bytes
        cycles += stage_cycles(chip) + size / chip.hbm_rate + size / chip.l2_rate
    if plan.split:
        # A task of the sum has a tile or two, so its load, its adding and its store take turns.
        result = values[plan.body.stores[0].value]
        moved = task.written + result.storage_bytes
        cycles += stage_cycles(chip) + 2 * moved / chip.l2_rate
    return cycles


class _Task:
    """One with a full block."""

    def __init__(self, plan: Plan, chip: Chip) -> None:
        self._plan, self._chip, body = plan, chip, plan.body
        self.active = min(plan.tasks, chip.cores[Core.AIC if body.matmuls else Core.AIV])
        self._busy, self._once, self._turns = (defaultdict[_Unit, float](float) for _ in range(3))
        self._counts: dict[Step, int] = {}
        self._count(plan.nest, 1)
        loads = [step for step in self._counts if isinstance(step, Load)]
        stores = [step for step in self._counts if isinstance(step, Store)]
        self.written = sum(map(self._distinct_bytes, stores)) * prod(map(plan.shares, plan.split))
        read = sum(map(self._distinct_bytes, loads))
        self._all_stay = read + self.written <= USABLE_L2 * chip.l2_size
        self._hbm_rate = chip.streaming_rate(read, self.written)
        self._cold = 0.0
        self._reading = 0.0
        """The vector cycles of an iteration until it has read the products."""
        for step, count in self._counts.items():
            for unit, cycles in self._work(step):
                self._busy[unit] += count * cycles
                self._once[unit] += cycles
                self._turns[unit] = max(self._turns[unit], count)

    def _count(self, items: Sequence[Item], count: int) -> None:
        for item in items:
            if isinstance(item, For):
                self._count(item.items, count * self._plan.iterations(item))
            elif item.opcode not in (L0cAllocOp, UbAllocOp):
                self._counts[item] = self._counts.get(item, 0) + count

    def cycles(self, overlaps: bool) -> float:
        busy, once, turns, chip = self._busy, self._once, self._turns, self._chip
        load, store = chip.paths[Space.GM, Space.UB], chip.paths[Space.UB, Space.GM]
        multiplying = max(_MOVE, _CUBE, key=busy.__getitem__)

        def holding(*units: _Unit, latency: float = 0, buffers: int = 1) -> float:
            """Of buffers that these units take in turn."""
            total = sum(busy[x] for x in units) + max(turns[units[0]] - 1, 0) * latency
            first = sum(once[x] for x in units)
            return sum(once.values()) + (total - first) / buffers

        paces = [holding(unit) for unit in list(busy)]
        if overlaps or self._plan.body.is_mixed:
            paces.append(holding(_LOAD, _VECTOR, latency=load.latency, buffers=2))
            paces.append(holding(_STORE, _VECTOR, latency=store.latency, buffers=2))
        else:
            paces.append(holding(_LOAD, _VECTOR, _STORE, latency=load.latency + store.latency))
        if matmuls := self._plan.body.matmuls:
            paces.append(holding(_FETCH, multiplying, latency=load.latency, buffers=2))
            sums = sum(self._plan.shaped(step.results[0]).storage_bytes for step in matmuls)
            if 2 * sums > chip.memories[Space.L0C].free:
                paces.append(holding(_DRAIN, multiplying, latency=store.latency))
        if self._plan.body.is_mixed and not chip.joins_cores:
            # A tile goes round the cores within as many iterations as the matmul lags, and one.
            trip = 2 * (chip.cross_core_delay + load.latency + store.latency)
            round_trip = sum(busy.values()) + turns[_STORE] * trip
            is_sent = any(isinstance(step, Send) for step in self._counts)
            paces += [round_trip / (2 + self._plan.lag)] * is_sent
        elif self._plan.body.is_mixed:
            handshake = 2 * chip.cross_core_delay
            paces.append(holding(_DRAIN, latency=handshake + self._reading))
            if any(isinstance(step, Send) for step in self._counts):
                serial = () if self._plan.lag else (_VECTOR,)
                share = busy[multiplying] / len(matmuls) / max(turns[_STORE], 1)
                paces.append(holding(_STORE, *serial, latency=handshake + share))
        delay = chip.cross_core_delay + (load.latency + store.latency) * (not chip.joins_cores)
        crossing = delay * len({type(x) for x in self._plan.body.crossings})
        return max(*paces, self._cold / self._hbm_rate + once[_VECTOR] + once[_STORE]) + crossing

    def _work(self, step: Step) -> list[tuple[_Unit, float]]:
        plan, chip = self._plan, self._chip
        if isinstance(step, Load):
            return [(_LOAD if step.core is Core.AIV else _FETCH, self._load(step))]
        if isinstance(step, Store):
            return [(_STORE if step.core is Core.AIV else _DRAIN, self._store(step))]
        if isinstance(step, Multiply):
            return self._multiply(step)
        if isinstance(step, Receive | Send | Strip) and not chip.joins_cores:
            return self._through_ring(step)
        if isinstance(step, Receive):
            half = plan.shaped(step.results[0])
            copies = 1 if half.dtype is step.inputs[0].dtype else 2
            return [(_DRAIN, copies * self._move(Space.L0C, half))]
        if isinstance(step, Send):
            half = plan.shaped(step.inputs[0])
            sending = self._move(Space.UB, half._replace(space=Space.L1))
            return [(_VECTOR, self._move(Space.UB, half)), (_STORE, sending)]
        sig = plan.signature(step)
        cycles = step.opcode.cycles(sig, chip, [x.shape for x in sig.inputs], sig.results[0].shape)
        if any(x.results[0] in step.inputs for x in plan.body.crossings):
            self._reading = self._once[_VECTOR] + cycles
        return [(_VECTOR, cycles)]

    def _through_ring(self, step: Step) -> list[tuple[_Unit, float]]:
        """A store to L2 by one kind of core, and a load by the other."""
        chip, work = self._chip, list[tuple[_Unit, float]]()
        units = (_STORE, _FETCH) if isinstance(step, Send) else (_DRAIN, _LOAD)
        for unit, tile, is_load in zip(units, (step.inputs[0], *step.results), (False, True)):
            if tile.space is Space.GM:
                continue
            elements = prod(self._plan.shaped(tile).shape)
            path = chip.paths[(Space.GM, tile.space) if is_load else (tile.space, Space.GM)]
            rate = min(path.rate, chip.l2_rate / self.active / (1 + (tile.space is Space.UB)))
            least = elements / FIXPIPE_ELEMENTS_PER_CYCLE if tile.space is Space.L0C else 0
            work.append((unit, max(step.tiles[-1].dtype.bytes_of(elements) / rate, least)))
        return work

    def _move(self, source: Space, target: Shaped) -> float:
        assert target.space is not None
        path, elements = self._chip.paths[source, target.space], prod(target.shape)
        least = elements / FIXPIPE_ELEMENTS_PER_CYCLE if source is Space.L0C else 0
        return path.latency + max(target.dtype.bytes_of(elements) / path.rate, least)

    def _multiply(self, step: Multiply) -> list[tuple[_Unit, float]]:
        plan, chip = self._plan, self._chip
        (a, b), c = l0_tiles(plan, step), plan.shaped(step.results[0])
        steps = plan.block_of(step.depth) / plan.trips(step.depth) / plan.step[step.depth]
        move = FLAG_CYCLES + self._move(Space.L1, a) + self._move(Space.L1, b)
        sig = Signature((a, b), (c,), {})
        multiply = FLAG_CYCLES + AMulBOp.cycles(sig, chip, [a.shape, b.shape], c.shape)
        if any(2 * x.storage_bytes > chip.memories[x.space or Space.GM].free for x in (a, b)):
            multiply += move
        # Moves and matmuls overlap step by step, so only the slower adds to the fill.
        unit = _MOVE if move > multiply else _CUBE
        return [(unit, max(steps, 1) * max(move, multiply))]

    def _distinct_bytes(self, step: Transfer) -> int:
        return self._dtype_bytes(step, covered(step.access.iterators))

    def _dtype_bytes(self, step: Transfer, elements: int) -> int:
        is_partial = isinstance(step, Store) and self._plan.split
        values = self._plan.body.computation.values
        return (step.tile if is_partial else values[step.value]).dtype.bytes_of(elements)

    def _rows(self, step: Transfer) -> tuple[int, int, int]:
        """How many runs of bytes a copy moves, their length and their pitch."""
        access, sizes = step.access, list(self._plan.shaped(step.tile).shape)
        for axis, iterator in enumerate(step.tile.axes):
            operand = self._plan.operands.get(step.tile)
            is_depth = any(
                x.depth is iterator and step.tile in x.inputs for x in self._plan.body.matmuls
            )
            if iterator and is_depth and operand and operand.stepwise and not operand.gradual:
                sizes[axis] = self._plan.tile_of(iterator)
        window = [sizes[access.order.index(axis)] for axis in range(len(sizes))]
        shape = access.shape[-len(window) :]
        whole = next((n for n in range(len(window) - 1, 0, -1) if window[n] < shape[n]), 0)
        whole = whole if access.keeps_order else len(window) - 1
        run, rows = prod(window[whole:]), prod(window[:whole])
        stepping = [x for x, size in zip(strides_of(shape), window[:whole]) if size > 1]
        pitch = stepping[-1] if stepping else run
        return rows, self._dtype_bytes(step, run), self._dtype_bytes(step, pitch)

    def _sharers(self, step: Transfer) -> int:
        return self.active * (2 if self._plan.body.is_mixed and step.core is Core.AIV else 1)

    def _load(self, step: Load) -> float:
        plan, chip, sharers = self._plan, self._chip, self._sharers(step)
        path = chip.paths[Space.GM, Space.UB if step.core is Core.AIV else Space.L1]
        rows, run, pitch = self._rows(step)
        is_aligned = step.tile in plan.operands and plan.operands[step.tile].aligned
        cost = copy_cost(chip, path, rows, run, chip.gm_burst if is_aligned else pitch)
        size, distinct = rows * run, self._distinct_bytes(step)
        moved = size * self._counts[step] * plan.tasks * sharers / self.active
        is_cached = is_aligned or step.value in plan.body.computation.cached
        cold = 0 if is_cached and self._all_stay else distinct
        self._cold += cold * self.active / plan.tasks
        least = cost.least
        if step.core is Core.AIC:
            # The tasks that do not move with it load the same window at the same time.
            others = (x for x in plan.block if x not in step.loops)
            least = max(least, cost.turn * prod(map(plan.shares, others)))
        hit = max(least, size * cost.l2_weight / min(path.rate, chip.l2_rate / sharers))
        miss = max(hit, size * cost.hbm_weight / min(path.rate, self._hbm_rate / sharers))
        return hit + (miss - hit) * min(1.0, cold / max(moved, 1))

    def _store(self, step: Store) -> float:
        chip, (rows, run, pitch) = self._chip, self._rows(step)
        path = chip.paths[step.tile.space, Space.GM]
        cost = copy_cost(chip, path, rows, run, pitch)
        cycles = rows * run * cost.l2_weight / min(path.rate, chip.l2_rate / self._sharers(step))
        elements = prod(self._plan.shaped(step.tile).shape) * (step.tile.space is Space.L0C)
        return max(cycles, cost.least, elements / FIXPIPE_ELEMENTS_PER_CYCLE)
