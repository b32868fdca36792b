"""Proves a task free of hazards inside it, at the cost of a look-up for each segment that repeats.

Vector clocks only ever grow, so no two iterations of a loop look alike to them. The screen keeps
their complement: for each pipe and each raised flag, the set of instructions whose last execution
may still be running. There are only so many such states, and a loop soon returns to one. What a
segment makes of a state is worked out once, and serves all iterations of all tasks of a leaf,
whatever their trip counts.

A task that it doubts gets the checks of the full run, which say what is wrong.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, reduce
from itertools import chain, count, takewhile
from typing import Any, NamedTuple

from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.ops.sync import MOST_OUTSTANDING
from ..state.hazard import HazardLog
from ..state.memory import READ, WRITE, Mode, Storage, View, conflict
from ..state.region_index import RegionIndex
from ..state.regions import Region, first_outside
from ..state.steps import (
    Barrier,
    CrossFlag,
    GlobalAccess,
    Occurrence,
    Segment,
    SetCrossFlag,
    SetFlag,
    WaitCrossFlag,
    WaitFlag,
    Work,
)
from .clocks import Units, lane_count, lane_of, lanes_of_core, stamps_of
from .pipe_races import check_global

_LEAST_REPEATS = 4
"""Of the mean step of a task. Where none repeats, the screen costs more than the full checks."""
_MOST_SITES = 8192
"""Each takes a bit in every set."""
_FEW_SLOTS = 256
"""More windows of gm are followed only if the task keeps coming back to them, as to a ring."""

Pending = int
"""A bit for each site that is not certain to have finished."""
Slot = tuple[int, Region]
"""A window of gm, in the n-th of the tensors on which a task may race with itself."""


class _DoubtError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class _Write:
    region: Region
    buffer: View | None
    """None for scratch, which nothing may read."""


@dataclass(eq=False, slots=True)
class _Site:
    """An instruction with all its windows."""

    bit: int
    lane: int
    in_order: bool
    rivals: Pending = 0
    """The sites that must have finished when it starts."""


class _Contents(NamedTuple):
    lanes: tuple[Pending, ...]
    flags: tuple[tuple[int, tuple[Pending, ...]], ...]
    """For each flag that is raised, by its number: what each of its sets passes on."""
    writes: tuple[tuple[int, tuple[_Write, ...]], ...]
    """Likewise for each memory on chip: the writes that no later one covers, the latest first."""


@dataclass(eq=False, slots=True)
class _State:
    contents: _Contents
    after: dict[Hashable, _State] = field(default_factory=dict[Hashable, "_State"])


class Screen:
    """One serves all the tasks of a leaf."""

    def __init__(self, units: Units, log: HazardLog) -> None:
        self._units, self._log = units, log
        self._automaton = _Automaton(units)

    def passes(self, program: Sequence[Occurrence], accesses: Sequence[GlobalAccess]) -> bool:
        """Whether a task needs no other check. Equal ones among its `accesses` are one object."""
        repeats = Counter([segment for segment, _ in program])
        distinct = sum(len(segment.steps) for segment in repeats)
        total = sum(len(segment.steps) * times for segment, times in repeats.items())
        if distinct > min(total / _LEAST_REPEATS, _MOST_SITES):
            return False
        if self._automaton.sites.bits > _MOST_SITES:
            self._automaton = _Automaton(self._units)
        slots = _contested_slots(accesses)
        uses = sum(map(slots.__contains__, map(id, accesses)))
        if len(slots) <= max(_FEW_SLOTS, min(uses / _LEAST_REPEATS, _MOST_SITES / 2)):
            return self._automaton.accepts(program, slots)
        if is_clean_on_chip := self._automaton.accepts(program, {}):
            trace = tuple(chain.from_iterable(segment.steps for segment, _ in program))
            stamps = stamps_of(trace, self._units, self._log)
            check_global(accesses, [x for x in stamps if x.work.global_mode], self._log)
        return is_clean_on_chip


class _Automaton:
    def __init__(self, units: Units) -> None:
        self.sites = _Sites(units)
        self._states: dict[_Contents, _State] = {}
        self._parts: dict[Hashable, Hashable] = {}
        self._start = self._state(_Contents((0,) * lane_count(units), (), ()))
        self._numbers: dict[Slot, int] = {}
        self._slots: list[Slot] = []

    def accepts(self, program: Sequence[Occurrence], slots: Mapping[int, Slot]) -> bool:
        """Races in gm are looked for only among the accesses that have a slot."""
        number_of = {key: self._number(slot) for key, slot in slots.items()}.get
        state = self._start
        try:
            for segment, accesses in program:
                numbers = tuple(map(number_of, map(id, accesses))) if slots and accesses else ()
                if (after := state.after.get((segment, numbers))) is None:
                    own = {
                        x.work: self._slots[n] for x, n in zip(accesses, numbers) if n is not None
                    }
                    contents = _Transition(self.sites, state.contents).through(segment, own)
                    after = state.after[segment, numbers] = self._state(contents)
                state = after
        except _DoubtError:
            return False
        return not state.contents.flags

    def _number(self, slot: Slot) -> int:
        if slot not in self._numbers:
            self._numbers[slot] = len(self._slots)
            self._slots.append(slot)
        return self._numbers[slot]

    def _state(self, contents: _Contents) -> _State:
        if (state := self._states.get(contents)) is None:
            # The phases of a few rings make many thousands of states, from far fewer parts.
            share = self._parts.setdefault
            parts: list[Any] = [tuple(map(share, own, own)) for own in contents]
            state = _State(_Contents(*parts))
            self._states[state.contents] = state
        return state


def _contested_slots(accesses: Sequence[GlobalAccess]) -> dict[int, Slot]:
    """The accesses of a task that conflict with another or with themselves, by their `id`."""
    distinct = dict(zip(map(id, accesses), accesses)).values()
    changed = {x.storage for x in distinct if x.mode != READ}
    suspects = [x for x in distinct if x.storage in changed]
    stores: dict[Storage, RegionIndex[list[GlobalAccess]]] = defaultdict(RegionIndex)
    for access in suspects:
        if access.mode != READ:
            stores[access.storage].setdefault(access.region, []).append(access)
    counts, contested = Counter(map(id, accesses)), set[int]()
    for access in suspects:
        if access.mode == WRITE and counts[id(access)] > 1:
            contested.add(id(access))
        index = stores[access.storage]
        for store in (
            x for region in index.overlapping(access.region) for x in index.values[region]
        ):
            if store is not access and conflict(store.mode, access.mode):
                contested |= {id(store), id(access)}
    numbers: dict[Storage, int] = {}
    chosen = (x for x in suspects if id(x) in contested)
    return {id(x): (numbers.setdefault(x.storage, len(numbers)), x.region) for x in chosen}


class _Sites:
    """Gives out the bits of `Pending`."""

    def __init__(self, units: Units) -> None:
        self.units, self.bits = units, 0
        self.of_lane: list[Pending] = [0] * lane_count(units)
        self.site, self.write, self.covers = cache(self._site), cache(_Write), cache(_covers)
        self.numbers: dict[Hashable, int] = defaultdict(count().__next__)
        """Of flags and memories."""
        self._users: dict[Storage | int, RegionIndex[list[tuple[_Site, Mode]]]]
        self._users = defaultdict(RegionIndex)
        self.histories: dict[tuple[type, CrossFlag], dict[int, Pending]] = defaultdict(dict)
        """For the sets or the waits of a flag between cores, the lowest bit of a field for each
        lane. Bit n of the fields stands for the use that has had n others after it."""

    def allot(self, lane: int, width: int) -> Pending:
        """The lowest of some new bits."""
        lowest, self.bits = 1 << self.bits, self.bits + width
        self.of_lane[lane] |= (lowest << width) - lowest
        return lowest

    def _site(self, work: Work, slot: Slot | None) -> _Site:
        lane = lane_of(self.units.get(work.op), work.pipe)
        site = _Site(self.allot(lane, 1), lane, work.in_order)
        uses: list[tuple[Storage | int, Region, Mode]] = [*work.accesses, *work.scratch]
        if slot is not None and work.global_mode is not None:
            uses.append((*slot, work.global_mode))
        for place, region, mode in uses:
            index = self._users[place]
            index.setdefault(region, []).append((site, mode))
            for other, done in (
                x for near in index.overlapping(region) for x in index.values[near]
            ):
                if conflict(done, mode):
                    for first, second in ((site, other), (other, site)):
                        if not (first.in_order and first.lane == second.lane):
                            second.rivals |= first.bit
        return site


def _covers(writes: tuple[_Write, ...], region: Region) -> bool:
    parts = [write.region for write in writes]
    return any(part.contains(region) for part in parts) or first_outside(region, parts) is None


class _Transition:
    """Takes steps by the rules of `clocks.py`, `pipe_races.py` and `overwrites.py`."""

    def __init__(self, sites: _Sites, before: _Contents) -> None:
        self._sites = sites
        self._lanes, self._flags = list(before.lanes), dict(before.flags)
        self._writes = dict(before.writes)

    def through(self, segment: Segment, slots: Mapping[Work, Slot]) -> _Contents:
        lanes, of_lane, numbers = self._lanes, self._sites.of_lane, self._sites.numbers
        for step in segment.steps:
            unit = self._sites.units.get(step.op)
            if step.pipe is None:
                core = lanes_of_core(unit)
                pending = reduce(int.__and__, map(self._when_done, core))
                lanes[core.start : core.stop] = [pending] * len(core)
                continue
            lane = lane_of(unit, step.pipe)
            held = lanes_of_core(unit) if step.pipe is Pipe.S else (lane,)
            match step:
                case Work():
                    self._execute(self._sites.site(step, slots.get(step)))
                    self._touch(step)
                case Barrier():
                    lanes[lane] &= ~of_lane[lane]
                case SetFlag():
                    _require((flag := numbers[unit, step.flag]) not in self._flags)
                    self._flags[flag] = (self._when_done(lane),)
                case WaitFlag():
                    self._learn(held, self._take(numbers[unit, step.flag]))
                case SetCrossFlag():
                    self._signal(step, lane)
                    earlier = self._flags.get(flag := numbers[step.flag], ())
                    self._require_room(step.flag, len(earlier), lane)
                    self._flags[flag] = *earlier, self._when_done(lane)
                case WaitCrossFlag():
                    self._signal(step, lane)
                    passed = of_lane[lane] if step.pipe is Pipe.S else 0
                    self._learn(held, self._take(numbers[step.flag]) & ~passed)
        flags, writes = tuple(sorted(self._flags.items())), tuple(sorted(self._writes.items()))
        return _Contents(tuple(lanes), flags, writes)

    def _when_done(self, lane: int) -> Pending:
        return self._lanes[lane] & ~self._sites.of_lane[lane]

    def _take(self, flag: int) -> Pending:
        _require(flag in self._flags)
        first, *others = self._flags.pop(flag)
        if others:
            self._flags[flag] = tuple(others)
        return first

    def _learn(self, lanes: Sequence[int], pending: Pending) -> None:
        for lane in lanes:
            self._lanes[lane] &= pending

    def _execute(self, site: _Site) -> None:
        _require(not self._lanes[site.lane] & site.rivals)
        bit = site.bit
        self._lanes[:] = [x | bit for x in self._lanes]
        self._flags = {flag: tuple([x | bit for x in own]) for flag, own in self._flags.items()}

    def _signal(self, step: SetCrossFlag | WaitCrossFlag, lane: int) -> None:
        """It must not overtake the last of its kind. Only waits are remembered beyond that."""
        fields = self._sites.histories[type(step), step.flag]
        width = MOST_OUTSTANDING if type(step) is WaitCrossFlag else 1
        if lane not in fields:
            fields[lane] = self._sites.allot(lane, width)
        latest = sum(fields.values())
        _require(not self._when_done(lane) & latest)
        whole, bit = (latest << width) - latest, fields[lane]

        def aged(pending: Pending) -> Pending:
            return pending & ~whole | (pending & whole) << 1 & whole & ~latest | bit

        self._lanes[:] = map(aged, self._lanes)
        self._flags = {flag: tuple(map(aged, own)) for flag, own in self._flags.items()}

    def _require_room(self, flag: CrossFlag, raised: int, lane: int) -> None:
        """For one more set in its counter."""
        age = MOST_OUTSTANDING - 1 - raised
        waits = sum(self._sites.histories[WaitCrossFlag, flag].values())
        _require(age >= 0 and not self._when_done(lane) & waits << age)

    def _touch(self, work: Work) -> None:
        """A read must find only what was written through its own buffer."""
        buffers = (*work.buffers[: len(work.accesses)], *(None for _ in work.scratch))
        for (storage, region, mode), buffer in zip((*work.accesses, *work.scratch), buffers):
            writes = self._writes.get(memory := self._sites.numbers[storage], ())
            if mode == READ:
                near = (x for x in writes if region.overlaps(x.region))
                own = tuple(takewhile(lambda x, buffer=buffer: x.buffer is buffer, near))
                _require(self._sites.covers(own, region))
            else:
                left = (x for x in writes if not region.contains(x.region))
                self._writes[memory] = self._sites.write(region, buffer), *left


def _require(is_certain: bool) -> None:
    if not is_certain:
        raise _DoubtError
