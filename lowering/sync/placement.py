"""Adds a flag or a barrier wherever two conflicting sites are not yet ordered, and nowhere else.

A forward data-flow analysis tracks, for each pipe, the sites that are not known to be finished
when that pipe starts its next instruction. At a site that conflicts with one of those, the latest
culprit is ordered first, since that often orders the earlier ones too. Flags come first and
barriers second, because a flag can make a barrier needless but not the other way round.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from ...tile_dialect.hardware import Pipe
from .schedule import Body, EventIds, Handoff, Lock, Node, Schedule, Sites, between, siblings

_State = dict[Pipe | Lock, Sites]
"""The unfinished sites as each pipe knows them, and as each lock would tell its next holder."""

_Repair = Callable[[Node, Node], Node | None]
"""Orders the first site before the second. Gives the node to go on from, or None to start over."""


def place(schedule: Schedule, event_ids: EventIds) -> list[Lock]:
    """Fills in the waits, locks and barriers of the nodes, and returns the locks in use."""
    flags = _Flags(schedule, event_ids)
    _Analysis(schedule, same_pipe=False, repair=flags.repair).run()
    _Analysis(schedule, same_pipe=True, repair=_add_barrier).run()
    _drop_covered_barriers(schedule)
    return flags.locks


class _Flags:
    def __init__(self, schedule: Schedule, event_ids: EventIds) -> None:
        self._schedule = schedule
        self.locks: list[Lock] = []
        self._event_ids = event_ids
        self._taken: Counter[tuple[Pipe, Pipe]] = Counter()

    def repair(self, culprit: Node, site: Node) -> Node | None:
        assert culprit.pipe is not None
        assert site.pipe is not None
        pair = culprit.pipe, site.pipe
        earlier, later = siblings(culprit, site)
        forward = earlier.first < later.first
        # A lock keeps its id for the whole leaf, so one id of each pair is left for handoffs.
        if self._taken[pair] < len(self._event_ids(*pair)) - 1:
            lock = self._offer(culprit, site)
            if lock is None and not forward:
                lock = Lock(*pair, [(later, earlier)])
            if lock is not None:
                self._take(lock)
                return None
        holder = later if forward else site
        memory = self._schedule.memories[culprit.first]
        holder.waits[pair] = Handoff(*pair, earlier if forward else None, holder, memory)
        return holder

    def _offer(self, culprit: Node, site: Node) -> Lock | None:
        if not (culprit.in_loop or site.in_loop):
            return None
        both = 1 << culprit.first | 1 << site.first
        for lock in self._schedule.offers:
            fits = (lock.source, lock.target) == (culprit.pipe, site.pipe)
            if fits and lock.sites & both == both and lock not in self.locks:
                return lock
        return None

    def _take(self, lock: Lock) -> None:
        self.locks.append(lock)
        self._taken[lock.source, lock.target] += 1
        for first, last in lock.spans:
            first.acquires.append(lock)
            last.releases.append(lock)
        for node in self._schedule.nodes():  # the lock may have made some of them needless
            node.waits.clear()


def _add_barrier(culprit: Node, site: Node) -> Node:
    assert site.pipe is not None
    holder = siblings(culprit, site)[1]
    holder.barriers.append(site.pipe)
    return holder


def _drop_covered_barriers(schedule: Schedule) -> None:
    """A barrier before a loop is needless if one that was later put inside does its work."""
    for node in schedule.nodes():
        for pipe in list(node.barriers) if node.repeats else ():
            node.barriers.remove(pipe)
            if not _Analysis(schedule, same_pipe=True, repair=lambda culprit, site: None).holds():
                node.barriers.append(pipe)


class _Rewind(Exception):
    def __init__(self, node: Node | None) -> None:
        self.node = node


class _Analysis:
    def __init__(self, schedule: Schedule, *, same_pipe: bool, repair: _Repair) -> None:
        self._schedule, self._same_pipe, self._repair = schedule, same_pipe, repair
        self._on: dict[Pipe, Sites] = {}
        for site in schedule.sites:
            assert site.pipe is not None
            self._on[site.pipe] = self._on.get(site.pipe, 0) | 1 << site.first
        self._after: dict[Node, _State] = {}
        self._last_trip: dict[Node, _State] = {}
        self._this_trip: dict[Node, _State] = {}

    def run(self) -> None:
        while not self.holds():
            pass

    def holds(self) -> bool:
        """Walks the leaf until what the loops carry round stops growing, or a repair undoes it."""
        locks = {lock for node in self._schedule.nodes() for lock in node.acquires}
        self._last_trip = {}
        while True:
            self._this_trip = {}
            try:
                self._walk(self._schedule.top, dict.fromkeys([*self._on, *locks], 0))
            except _Rewind:
                return False
            if self._this_trip == self._last_trip:
                return True
            self._last_trip = self._this_trip

    def _walk(self, body: Body, state: _State) -> _State:
        for node in body.nodes:
            while True:
                try:
                    state = self._after[node] = self._visit(node, dict(state))
                    break
                except _Rewind as rewind:
                    if rewind.node is not node:
                        raise
        return state

    def _visit(self, node: Node, state: _State) -> _State:
        for lock in node.acquires:
            state[lock.target] &= state[lock]
        for handoff in node.waits.values():
            source, after = handoff.source, handoff.after
            known = (state if after is None else self._after[after])[source] & ~self._on[source]
            state[handoff.target] &= known | between(after.end if after else node.first, node.first)
        for pipe in node.barriers:
            state[pipe] &= ~self._on[pipe]
        if node.pipe is None:
            state = self._visit_arms(node, state)
        else:
            self._check(node, node.pipe, state[node.pipe])
            state = {key: sites | 1 << node.first for key, sites in state.items()}
        for lock in node.releases:
            state[lock] = state[lock.source] & ~self._on[lock.source]
        return state

    def _visit_arms(self, node: Node, state: _State) -> _State:
        entry = _join([state, self._last_trip[node]]) if node in self._last_trip else state
        exits = [self._walk(arm, entry) for arm in node.arms]
        if node.repeats:
            self._this_trip[node] = exits[0]
        return _join([*exits, state] if node.skippable else exits)

    def _check(self, site: Node, pipe: Pipe, unfinished: Sites) -> None:
        suspects = (
            self._on[pipe] & self._schedule.overlapping if self._same_pipe else ~self._on[pipe]
        )
        culprits = self._schedule.conflicts[site.first] & unfinished & suspects
        if culprits:
            latest = (culprits & between(0, site.first) or culprits).bit_length() - 1
            resume = self._repair(self._schedule.sites[latest], site)
            # What earlier walks found the loops to carry is out of date after a repair.
            raise _Rewind(None if self._last_trip else resume)


def _join(states: list[_State]) -> _State:
    joined = dict(states[0])
    for state in states[1:]:
        for key, sites in state.items():
            joined[key] |= sites
    return joined
