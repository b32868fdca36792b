"""The order that signals put between the tasks of different ranks, and what it leaves unordered.

A wait follows the signals without which it could not have been met. Two things must then hold for
every timing to give this same run: each other signal on its counter comes after the wait, and
conflicting accesses to a shared tensor are joined by a path. Both are questions about ancestors,
which one sweep in topological order answers.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ...tile_dialect.diagnostics import Note
from ...tile_dialect.ops.shmem import ShmemSignalOp, ShmemWaitUntilOp
from ..state.hazard import HazardKind
from ..state.memory import WRITE, Mode, Storage, conflict, describe_bytes, verb
from ..state.region_index import RegionIndex
from ..state.steps import GlobalAccess
from ..state.task_graph import Node
from .counters import Match, Signal
from .program import Group

_Use = tuple[Node, GlobalAccess]


def check_order(nodes: Sequence[Node], group: Group) -> dict[Node, list[Node]]:
    """Reports the hazards across ranks, and gives for each wait the tasks whose signals meet it.

    `nodes` are in an order in which they could have run.
    """
    return _Sweep(nodes, group).run()


class _Sweep:
    """A set of nodes is an integer, with a bit for each node that touches a shared tensor."""

    def __init__(self, nodes: Sequence[Node], group: Group) -> None:
        self._nodes, self._signals, self._log = nodes, group.signals, group.machine.log
        self._blamed = group.blamed
        self._bits: dict[Node, int] = {}
        self._ancestors: dict[Node, int] = {}
        """With the node itself. An entry goes when the last node that needs it has been seen."""
        self._uses: dict[Storage, dict[Mode, RegionIndex[list[_Use]]]]
        self._uses = defaultdict(lambda: defaultdict(RegionIndex))

    def run(self) -> dict[Node, list[Node]]:
        needed = Counter(source for node in self._nodes for source in self._sources(node))
        edges: dict[Node, list[Node]] = {}
        for node in self._nodes:
            ancestors = self._union(node.after)
            if (match := self._signals.matches.get(node)) is not None:
                edges[node] = self._meeting(match, ancestors)
                ancestors |= self._union(edges[node])
            if shared := [x for x in node.all_accesses if x.storage.copies is not None]:
                self._bits[node] = len(self._bits)
                ancestors |= 1 << self._bits[node]
                self._check(node, shared, ancestors.to_bytes(len(self._bits) // 8 + 1, "little"))
            for source in self._sources(node):
                needed[source] -= 1
                if not needed[source]:
                    del self._ancestors[source]
            if needed[node]:
                self._ancestors[node] = ancestors
        return edges

    def _sources(self, node: Node) -> list[Node]:
        match = self._signals.matches.get(node)
        return [*node.after, *(signal.node for signal in (match.signals if match else ()))]

    def _union(self, nodes: Sequence[Node]) -> int:
        union = 0
        for node in nodes:
            union |= self._ancestors[node]
        return union

    def _holds(self, ancestors: int, node: Node) -> bool:
        return bool(ancestors >> self._bits[node] & 1)

    # Signals

    def _meeting(self, match: Match, known: int) -> list[Node]:
        """The tasks whose signals a wait needs, of those that it does not follow anyway."""
        fresh = [signal for signal in match.signals if not self._holds(known, signal.node)]
        fresh.sort(key=lambda signal: self._bits[signal.node])
        needed = [signal for signal in fresh if signal.before != signal.after]
        if match.resets:
            for signal in (signal for signal in fresh if signal.before == signal.after):
                self._report(match, signal, "may come before or after the reset")
        pairs = pairwise(signal.node for signal in needed)
        if all(self._holds(self._ancestors[later], earlier) for earlier, later in pairs):
            doubtful = [signal for signal in needed if signal.before == match.expected]
        else:
            # Only counting one way is sure to reach the value with the last signal and no sooner.
            ways = {signal.after > signal.before: signal for signal in needed if signal.adds}
            doubtful = list(ways.values()) if len(ways) > 1 else []
        for signal in doubtful[:1]:
            self._report(match, signal, "may come before or after the counter has that value")
        return list(dict.fromkeys(signal.node for signal in needed))

    def _report(self, match: Match, signal: Signal, fault: str) -> None:
        self._log.add(
            HazardKind.OVERSHOOT,
            [match.op, signal.op],
            f"possible deadlock by overshoot: rank {match.node.rank} waits for {match.counter} to "
            f"equal {match.expected}, and a signal of rank {signal.node.rank} {fault}",
            Note.at(signal.op, "this signal is neither needed by the wait nor ordered after it"),
        )

    # Accesses

    def _check(self, node: Node, accesses: Sequence[GlobalAccess], ancestors: bytes) -> None:
        def precedes(other: Node) -> bool:
            bit = self._bits[other]
            return bool(ancestors[bit >> 3] >> (bit & 7) & 1)

        for signal in self._signals.signals.get(node, ()):
            match = signal.previous
            matters = match is not None and (match.resets or signal.before != signal.after)
            if match is not None and matters and not precedes(match.node):
                self._report(match, signal, "may change it before the wait has seen that")
        for access in accesses:
            storage, region, mode, _ = access
            for done, index in self._uses[storage].items():
                for other in index.overlapping(region) if conflict(done, mode) else ():
                    unordered = [use for use in index.values[other] if not precedes(use[0])]
                    for use in unordered:
                        self._report_race((node, access), use)
                    if mode == WRITE and not unordered and region.contains(other):
                        index.remove(other)
            self._uses[storage][mode].setdefault(region, []).append((node, access))

    def _report_race(self, first: _Use, second: _Use) -> None:
        (node, access), (other, earlier) = first, second
        ops = [self._blamed(node, access.work.op), self._blamed(other, earlier.work.op)]
        # A signal and a wait are meant to meet, and have rules of their own.
        if {access.work.name, earlier.work.name} == {ShmemSignalOp.opcode, ShmemWaitUntilOp.opcode}:
            return
        if self._log.wants(HazardKind.RANK_RACE, ops):
            missing = "no token" if node.rank == other.rank else "no signal"
            self._log.add(
                HazardKind.RANK_RACE,
                ops,
                f"race on {describe_bytes(access.storage, access.region, earlier.region)} "
                f"of rank {access.storage.rank}: rank {node.rank} {verb(access.mode)} them, "
                f"and {missing} orders that with another access",
                Note.at(ops[1], f"rank {other.rank} {verb(earlier.mode)} them here"),
            )
