"""Adds a flag or a barrier wherever two conflicting sites are not yet ordered, and nowhere else.

A forward data-flow analysis tracks, for each pipe, the sites that are not known to be finished
when that pipe starts its next instruction. At a site that conflicts with one of those, the latest
culprit is ordered first, since that often orders the earlier ones too. Flags come first and
barriers second, because a flag can make a barrier needless but not the other way round.
"""

from __future__ import annotations

from collections.abc import Callable

from ...tile_dialect.hardware.units import Pipe
from .locks import cheapest_join
from .schedule import Body, EventIds, Handoff, Lock, Node, Schedule, SiteSet, between, siblings

_State = dict[Pipe | Lock, SiteSet]
"""The unfinished sites as each pipe knows them, and as each lock would tell its next holder."""

_Repair = Callable[[Node, Node, Pipe], Node]
"""Orders a site before what a pipe does in a node, and gives the node to go on from."""

_MOST_JOINS = 32
"""Each costs a walk over the leaf."""


def place(schedule: Schedule, event_ids: EventIds) -> list[Lock]:
    """Fills in the waits, locks and barriers of the nodes, and returns the locks in use."""
    flags = _Flags(schedule, event_ids)
    while True:
        try:
            _Analysis(schedule, flags.locks, flags.repair, same_pipe=False).run()
            break
        except _LocksChanged:
            flags.reset()
    flags.drop_covered_locks()
    _Analysis(schedule, flags.locks, _add_barrier, same_pipe=True).run()
    return flags.locks


class _LocksChanged(Exception):
    """A lock reaches over the whole leaf, so the analysis starts again."""


class _Rewind(Exception):
    def __init__(self, node: Node) -> None:
        self.node = node


class _Unordered(Exception):
    """Ends a trial."""


class _Flags:
    def __init__(self, schedule: Schedule, event_ids: EventIds) -> None:
        self._schedule, self._event_ids = schedule, event_ids
        self.locks: list[Lock] = []
        self._tried: set[object] = set()
        self._joins = 0

    def repair(self, culprit: Node, site: Node, pipe: Pipe) -> Node:
        assert culprit.pipe is not None
        pair = culprit.pipe, pipe
        earlier, later = siblings(culprit, site)
        forward = earlier.first < later.first
        lock = self._offer(culprit, site)
        if lock is None and not forward and (pair, later, earlier) not in self._tried:
            self._tried.add((pair, later, earlier))
            lock = Lock(*pair, [(later, earlier)])
        if lock is not None and self._take(lock):
            raise _LocksChanged
        holder = later if forward else site
        memory = self._schedule.memories[culprit.first]
        holder.waits[pair] = Handoff(*pair, earlier if forward else None, holder, memory)
        return holder

    def reset(self) -> None:
        """Keeps only the locks, which may have made some of the handoffs needless."""
        for node in self._schedule.nodes():
            node.waits, node.acquires, node.releases = {}, [], []
        for lock in self.locks:
            _attach(lock)

    def drop_covered_locks(self) -> None:
        """A lock is needless if one that was taken later, between the same pipes, does its work."""
        pairs = [(lock.source, lock.target) for lock in self.locks]
        for lock in [lock for n, lock in enumerate(self.locks) if pairs[n] in pairs[n + 1 :]]:
            for first, last in lock.spans:
                first.acquires.remove(lock)
                last.releases.remove(lock)
            try:
                _Analysis(self._schedule, self.locks, _give_up, same_pipe=False).run()
                self.locks.remove(lock)
            except _Unordered:
                _attach(lock)

    def _offer(self, culprit: Node, site: Node) -> Lock | None:
        offers = self._schedule.offers
        for lock in offers.get(site, ()):
            fits = lock.source is culprit.pipe and lock.target is site.pipe
            fits = fits and lock not in self._tried and lock in offers.get(culprit, ())
            if fits and (culprit.is_nested or site.is_nested):
                self._tried.add(lock)
                return lock
        return None

    def _take(self, lock: Lock) -> bool:
        rivals = [x for x in self.locks if (x.source, x.target) == (lock.source, lock.target)]
        # A lock keeps its id for the whole leaf, so one id of each pair is left for handoffs.
        if len(rivals) < len(self._event_ids(lock.source, lock.target)) - 1:
            self.locks.append(lock)
            return True
        join = cheapest_join([lock, *rivals]) if self._joins < _MOST_JOINS else None
        if join is None:
            return False
        a, b, spans = join
        self._joins += 1
        self.locks[:] = [x for x in (*self.locks, lock) if x not in (a, b)]
        self.locks.append(Lock(lock.source, lock.target, spans))
        return True


def _attach(lock: Lock) -> None:
    for first, last in lock.spans:
        first.acquires.append(lock)
        last.releases.append(lock)


def _add_barrier(culprit: Node, site: Node, pipe: Pipe) -> Node:
    holder = siblings(culprit, site)[1]
    holder.barriers.append(pipe)
    return holder


def _give_up(culprit: Node, site: Node, pipe: Pipe) -> Node:
    raise _Unordered


class _Analysis:
    def __init__(
        self, schedule: Schedule, locks: list[Lock], repair: _Repair, *, same_pipe: bool
    ) -> None:
        self._schedule, self._locks = schedule, locks
        self._same_pipe, self._repair = same_pipe, repair
        everything = between(0, len(schedule.sites))
        self._off = {pipe: everything ^ sites for pipe, sites in schedule.sites_on.items()}
        self._suspects = self._off
        if same_pipe:
            self._suspects = {p: on & schedule.overlapping for p, on in schedule.sites_on.items()}
        self._after: dict[Node, _State] = {}
        self._last_iteration: dict[Node, _State] = {}
        self._this_iteration: dict[Node, _State] = {}

    def run(self) -> None:
        state: _State = dict.fromkeys([*self._off, *self._locks], 0)
        for node in self._schedule.top.nodes:
            after = self._settle(node, state)
            if self._same_pipe and node.arms and self._drop_covered_barriers(node, state):
                after = self._settle(node, state)
            state = after

    def _settle(self, node: Node, state: _State) -> _State:
        """Walks an outermost node until what its loops carry round stops growing."""
        self._last_iteration = {}
        while True:
            self._this_iteration = {}
            try:
                after = self._visit(node, state)
            except _Rewind:
                self._last_iteration = {}
                continue
            if self._this_iteration == self._last_iteration:
                return after
            self._last_iteration = self._this_iteration

    def _drop_covered_barriers(self, outermost: Node, state: _State) -> bool:
        """A barrier before a loop is needless if one that was later put inside does its work."""
        inner = (node for arm in outermost.arms for node in self._schedule.nodes(arm))
        trials = [(n, pipe) for n in (outermost, *inner) if n.repeats for pipe in n.barriers]
        repair, self._repair = self._repair, _give_up
        for node, pipe in trials:
            node.barriers.remove(pipe)
            try:
                self._settle(outermost, state)
            except _Unordered:
                node.barriers.append(pipe)
        self._repair = repair
        return bool(trials)

    def _walk(self, body: Body, state: _State) -> _State:
        for node in body.nodes:
            while True:
                try:
                    state = self._visit(node, state)
                    break
                except _Rewind as rewind:
                    # What earlier walks found the loops to carry is out of date after a repair.
                    if rewind.node is not node or self._last_iteration:
                        raise
        return state

    def _visit(self, node: Node, state: _State) -> _State:
        if node.acquires or node.waits or node.barriers:
            state = self._ordered(node, dict(state))
        if node.pipe is None:
            state = self._visit_arms(node, state)
        else:
            self._check(node, node.pipe, state, self._schedule.conflicts[node.first])
            bit = 1 << node.first
            state = {key: sites | bit for key, sites in state.items()}
        for lock in node.releases:
            state[lock] = state[lock.source] & self._off[lock.source]
        self._after[node] = state if node.pipe is None else {node.pipe: state[node.pipe]}
        return state

    def _ordered(self, node: Node, state: _State) -> _State:
        for lock in node.acquires:
            state[lock.target] &= state[lock]
        for handoff in node.waits.values():
            source, after = handoff.source, handoff.after
            known = (state if after is None else self._after[after])[source] & self._off[source]
            state[handoff.target] &= known | between(after.end if after else node.first, node.first)
        for pipe in node.barriers:
            state[pipe] &= self._off[pipe]
        return state

    def _visit_arms(self, node: Node, state: _State) -> _State:
        for site, conflicts in node.on_entry:
            assert site.pipe is not None
            self._check(node, site.pipe, state, [conflicts])
        entry = (
            _join([state, self._last_iteration[node]]) if node in self._last_iteration else state
        )
        exits = [self._walk(arm, entry) for arm in node.arms]
        if node.repeats:
            self._this_iteration[node] = exits[0]
        return _join([*exits, state] if node.skippable else exits)

    def _check(self, node: Node, pipe: Pipe, state: _State, conflicts: list[SiteSet]) -> None:
        unfinished, culprits = state[pipe] & self._suspects[pipe], 0
        for sites in conflicts if unfinished else ():
            culprits |= sites & unfinished
        if culprits:
            latest = culprits.bit_length() - 1
            if latest >= node.first:  # of the last iteration, and so older than any of this one
                latest = (culprits & between(0, node.first) or culprits).bit_length() - 1
            raise _Rewind(self._repair(self._schedule.sites[latest], node, pipe))


def _join(states: list[_State]) -> _State:
    joined = dict(states[0])
    for state in states[1:]:
        for key, sites in state.items():
            joined[key] |= sites
    return joined
