"""Decides, on plain data, which nodes of a dependence graph become one task.

The rules look at the shape of the graph around a node and never at how much has been gathered so
far. That is why like regions are cut alike, in whatever order their ops were written.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from ...tile_dialect.hardware.units import Core
from ..analysis.dag import Contraction, Successors

MAX_CONSUMERS = 4
"""A value that more tasks than this need is computed in a task of its own."""

MAX_NODES = 256
"""Longer chains are cut, so that their pieces share a leaf and compile once."""


class Node(NamedTuple):
    kind: tuple[str, ...]
    """What it does, less offsets and sizes."""
    core: Core | None
    """None for one that joins no other, such as an op of the root."""
    is_given: bool
    """Whether it is a subgraph of the user's, which only stores may join."""
    is_store: bool
    """Never true of a given one."""
    consumers: Sequence[int]
    """The nodes that use its results."""


def cluster(nodes: Sequence[Node], successors: Successors) -> list[list[int]]:
    """Clusters that form no cycle. The nodes are in topological order, and so is each cluster."""
    merged = Contraction(successors)
    taken: set[int] = set()
    for number, node in enumerate(nodes):
        for consumer in node.consumers:
            store = nodes[consumer]
            joins = store.is_store and store.core is node.core and consumer not in taken
            if joins and merged.merge(number, consumer):
                taken.add(consumer)
    given = {merged.cluster(number) for number, node in enumerate(nodes) if node.is_given}
    free = [n for n, node in enumerate(nodes) if node.core and merged.cluster(n) not in given]

    def join(number: int, consumers: Sequence[int]) -> None:
        for consumer in sorted(consumers, key=merged.rank):
            if nodes[consumer].core is nodes[number].core and merged.cluster(consumer) not in given:
                merged.merge(number, consumer)

    def others(number: int) -> dict[int, list[int]]:
        """The consumers outside its own cluster, by cluster."""
        found: dict[int, list[int]] = {}
        for consumer in nodes[number].consumers:
            found.setdefault(merged.cluster(consumer), []).append(consumer)
        found.pop(merged.cluster(number), None)
        return found

    # What only one task needs is computed there.
    for number in reversed(free):
        if len(needing := others(number)) == 1:
            join(number, list(needing))
    kinds: dict[tuple[tuple[str, ...], ...], int] = {}
    cone: dict[int, int] = {}
    for members in merged.clusters():
        kind = kinds.setdefault(tuple(sorted(nodes[n].kind for n in members)), len(kinds))
        cone.update(dict.fromkeys(members, kind))
    # A few unlike consumers are the outputs of one kernel. Like ones are work for several cores.
    for number in reversed(free):
        needing = others(number)
        cones = [kind for group in needing.values() for kind in {cone[n] for n in group}]
        if len(needing) <= MAX_CONSUMERS and len(set(cones)) == len(cones):
            join(number, list(needing))
    return merged.clusters()


def cut(
    members: Sequence[int], nodes: Sequence[Node], fits: Callable[[Sequence[int]], bool]
) -> list[Sequence[int]]:
    """Splits a cluster into runs that fit. A node that fits in none is a run with its stores."""
    if len(members) == 1 or (len(members) <= MAX_NODES and fits(members)):
        return [members]
    place = {node: n for n, node in enumerate(members)}
    changes = [0] * (len(members) + 1)
    for n, node in enumerate(members):
        changes[n + 1] += 1
        changes[max([n, *(place.get(other, n) for other in nodes[node].consumers)]) + 1] -= 1
    # For each place, how many results a cut before it sends through memory.
    crossing = list(accumulate(changes))
    ends = [n for n, node in enumerate(members) if n == 0 or not _follows(n, node, members, nodes)]
    ends.append(len(members))
    runs: list[Sequence[int]] = []
    at = 0
    while at < len(ends) - 1:

        def holds(count: int, at: int = at) -> bool:
            run = members[ends[at] : ends[at + count]]
            return len(run) <= MAX_NODES and fits(run)

        most = _largest(holds, len(ends) - 1 - at)
        end = min(range(at + most, at + most // 2, -1), key=lambda n: crossing[ends[n]])
        runs.append(members[ends[at] : ends[end]])
        at = end
    return runs


def _follows(place: int, node: int, members: Sequence[int], nodes: Sequence[Node]) -> bool:
    """Whether it is a store that comes straight after its producer or another store."""
    before = nodes[members[place - 1]]
    return nodes[node].is_store and (before.is_store or node in before.consumers)


def _largest(holds: Callable[[int], bool], limit: int) -> int:
    """The largest count up to `limit` that holds, at least 1, in time that follows the answer."""
    good, bad = 1, 2
    while bad <= limit and holds(bad):
        good, bad = bad, 2 * bad
    bad = min(bad, limit + 1)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if holds(middle) else (good, middle)
    return good
