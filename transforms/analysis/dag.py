"""Directed graphs on the nodes 0, 1, ...: components, orders, and merging without making cycles."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush

Successors = Sequence[Collection[int]]

_SEARCH_LIMIT = 4096
"""The edges that one merge may look at. This keeps the time linear, and can only prevent merges."""


def reversed_edges(successors: Successors) -> list[set[int]]:
    predecessors: list[set[int]] = [set() for _ in successors]
    for node, later in enumerate(successors):
        for other in later:
            predecessors[other].add(node)
    return predecessors


def strong_components(successors: Successors) -> list[list[int]]:
    """The largest sets of nodes that all reach one another, each sorted. Kosaraju's method."""
    finished: list[int] = []
    seen = [False] * len(successors)
    path = [(-1, iter(range(len(successors))))]
    while path:
        node = next((n for n in path[-1][1] if not seen[n]), None)
        if node is None:
            finished.append(path.pop()[0])
        else:
            seen[node] = True
            path.append((node, iter(successors[node])))
    predecessors = reversed_edges(successors)
    components: list[list[int]] = []
    for first in reversed(finished[:-1]):
        if seen[first]:
            seen[first] = False
            components.append(members := [first])
            for node in members:
                for other in predecessors[node]:
                    if seen[other]:
                        seen[other] = False
                        members.append(other)
            members.sort()
    return components


def quotient(successors: Successors, groups: Sequence[Sequence[int]]) -> list[set[int]]:
    """The edges between groups that cover the nodes."""
    group_of = {node: number for number, group in enumerate(groups) for node in group}
    return [
        {group_of[other] for node in group for other in successors[node]} - {number}
        for number, group in enumerate(groups)
    ]


def topological_order(successors: Successors, priority: Sequence[int]) -> list[int]:
    """Of the nodes that are ready, the one with the lowest priority comes next.

    Nodes on or behind a cycle are left out.
    """
    waiting = [len(earlier) for earlier in reversed_edges(successors)]
    ready = [(priority[node], node) for node, count in enumerate(waiting) if not count]
    heapify(ready)
    order: list[int] = []
    while ready:
        order.append(heappop(ready)[1])
        for node in successors[order[-1]]:
            waiting[node] -= 1
            if not waiting[node]:
                heappush(ready, (priority[node], node))
    return order


class Contraction:
    """Merges the nodes of an acyclic graph into clusters. The nodes start in topological order.

    Clusters keep a topological rank, so a merge searches only among those ranked between its two,
    and reorders only what it finds there.
    """

    def __init__(self, successors: Successors) -> None:
        self._later = [set(later) for later in successors]
        self._earlier = reversed_edges(successors)
        self._rank = list(range(len(successors)))
        self._leader = list(range(len(successors)))

    def cluster(self, node: int) -> int:
        leader = self._leader
        while leader[node] != node:
            leader[node] = leader[leader[node]]
            node = leader[node]
        return node

    def rank(self, node: int) -> int:
        return self._rank[self.cluster(node)]

    def clusters(self) -> list[list[int]]:
        members: dict[int, list[int]] = {}
        for node in range(len(self._leader)):
            members.setdefault(self.cluster(node), []).append(node)
        return list(members.values())

    def merge(self, a: int, b: int) -> bool:
        """Joins the clusters of two nodes, unless a path between them leads through a third."""
        first, last = sorted((self.cluster(a), self.cluster(b)), key=self._rank.__getitem__)
        if first == last:
            return True
        sides = [(self._later, first, last), (self._earlier, last, first)]
        sides.sort(key=lambda side: len(side[0][side[1]]))
        found: dict[int, list[int]] = {}
        for edges, start, goal in sides:
            between = self._between(edges, start, goal)
            if between is None:
                return False
            if not between:
                self._join(first, last, self._rank[goal])
                return True
            found[start] = sorted(between, key=self._rank.__getitem__)
        before, after = found[last], found[first]
        ranks = sorted(self._rank[node] for node in (*before, first, last, *after))
        for node, rank in (*zip(before, ranks), *zip(after, ranks[-len(after) :])):
            self._rank[node] = rank
        self._join(first, last, ranks[len(before)])
        return True

    def _between(self, edges: Sequence[set[int]], start: int, goal: int) -> set[int] | None:
        """What `start` reaches that is ranked between the two. None if that may reach `goal`."""
        low, high = sorted((self._rank[start], self._rank[goal]))
        reached: set[int] = set()
        pending, allowance = [start], _SEARCH_LIMIT
        while pending:
            node = pending.pop()
            allowance -= len(edges[node])
            if allowance < 0 or (node != start and goal in edges[node]):
                return None
            new = {other for other in edges[node] if low < self._rank[other] < high} - reached
            reached |= new
            pending += new
        return reached

    def _join(self, a: int, b: int, rank: int) -> None:
        gone, kept = sorted((a, b), key=lambda n: len(self._later[n]) + len(self._earlier[n]))
        for edges, opposite in ((self._later, self._earlier), (self._earlier, self._later)):
            for other in edges[gone]:
                opposite[other].discard(gone)
                if other != kept:
                    opposite[other].add(kept)
                    edges[kept].add(other)
            edges[gone] = set()
        self._leader[gone], self._rank[kept] = kept, rank


def transitive_reduction(predecessors: Sequence[Collection[int]]) -> list[list[int]]:
    """Leaves out the edges that others imply. All must lead from lower to higher numbers."""
    last_use = {source: node for node, sources in enumerate(predecessors) for source in sources}
    ancestors: dict[int, int] = {}
    reduced: list[list[int]] = []
    for node, sources in enumerate(predecessors):
        kept: list[int] = []
        reached = 0
        for source in sorted(sources, reverse=True):
            if not reached >> source & 1:
                kept.append(source)
                reached |= ancestors[source] | 1 << source
            if last_use[source] == node:
                del ancestors[source]
        if node in last_use:
            ancestors[node] = reached
        reduced.append(kept[::-1])
    return reduced
