"""Isomorphism of labelled graphs with ordered operands, on plain data.

`colours` gives each node a hash of its surroundings, so that most graphs that differ are told apart
by `fingerprint` alone. `find_mapping` then proves the rest equal, node by node.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

_ROUNDS = 3
_SPARE_TRIES = 200_000
"""A search that takes back this many choices gives up, and two equal graphs then stay apart."""

_Pool = tuple[int, int, int]
"""The nodes of one colour that use one node as one operand: (that node, position, colour)."""

_NO_NODE = -1


@dataclass(frozen=True)
class Graph:
    """Nodes are numbered so that operands come before their users."""

    labels: tuple[int, ...]
    operands: tuple[tuple[int, ...], ...]

    @cached_property
    def users(self) -> list[list[tuple[int, int]]]:
        """For each node, the (user, position) pairs."""
        users: list[list[tuple[int, int]]] = [[] for _ in self.labels]
        for node, operands in enumerate(self.operands):
            for position, operand in enumerate(operands):
                users[operand].append((node, position))
        return users

    @cached_property
    def colours(self) -> list[int]:
        """Equal for two nodes that an isomorphism could pair."""
        colours = list(self.labels)
        for _ in range(_ROUNDS):
            for node, operands in enumerate(self.operands):
                colours[node] = hash((colours[node], *(colours[n] for n in operands)))
            for node in reversed(range(len(colours))):
                uses = sorted((colours[user], position) for user, position in self.users[node])
                colours[node] = hash((colours[node], *uses))
        return colours

    @property
    def fingerprint(self) -> int:
        return hash(tuple(sorted(self.colours)))

    @cached_property
    def pools(self) -> dict[_Pool, list[int]]:
        pools: dict[_Pool, list[int]] = {}
        for node, colour in enumerate(self.colours):
            pools.setdefault((_NO_NODE, 0, colour), []).append(node)
            for position, operand in enumerate(self.operands[node]):
                pools.setdefault((operand, position, colour), []).append(node)
        return pools


class _Step(NamedTuple):
    """A node to pair, and the neighbour, paired before it, that narrows the choice."""

    choices: int
    """0 if the node is an operand of the neighbour, and so has no choice."""
    is_used: bool
    node: int
    neighbour: int
    position: int


def find_mapping(a: Graph, b: Graph, ordered: Collection[tuple[int, int]] = ()) -> list[int] | None:
    """For each node of `a` its twin in `b`, or None if the graphs differ.

    For each pair of nodes of `a` in `ordered`, the first one's twin must be the earlier in `b`.
    """
    if Counter(a.colours) != Counter(b.colours):
        return None
    search = _Search(a, b, ordered)
    steps = _plan(a)
    tried = [0] * len(steps)
    depth, spare = 0, _SPARE_TRIES
    while 0 <= depth < len(steps) and spare:
        if (choice := search.pair(steps[depth], tried[depth])) is not None:
            tried[depth] = choice + 1
            depth += 1
        else:
            tried[depth] = 0
            depth -= 1
            spare -= 1
            if depth >= 0:
                search.unpair(steps[depth].node)
    return search.twins if depth == len(steps) else None


def _plan(graph: Graph) -> list[_Step]:
    """An order that spreads from paired nodes, the fewest choices first, then stores first."""

    def step(node: int, neighbour: int, position: int) -> _Step:
        choices = len(graph.pools[neighbour, position, graph.colours[node]])
        return _Step(choices, bool(graph.users[node]), node, neighbour, position)

    steps: dict[int, _Step] = {}
    for start in sorted(step(node, _NO_NODE, 0) for node in range(len(graph.labels))):
        frontier = [start]
        while frontier:
            node = (chosen := heappop(frontier)).node
            if node not in steps:
                steps[node] = chosen
                for position, operand in enumerate(graph.operands[node]):
                    heappush(frontier, _Step(0, True, operand, node, position))
                for user, position in graph.users[node]:
                    heappush(frontier, step(user, node, position))
    return list(steps.values())


class _Search:
    def __init__(self, a: Graph, b: Graph, ordered: Collection[tuple[int, int]]) -> None:
        self.twins = [_NO_NODE] * len(a.labels)
        self._a, self._b = a, b
        self._taken = [False] * len(b.labels)
        self._first_free: dict[_Pool, int] = {}
        self._orders: dict[int, list[tuple[int, bool]]] = {}
        for first, second in ordered:
            self._orders.setdefault(first, []).append((second, True))
            self._orders.setdefault(second, []).append((first, False))

    def pair(self, step: _Step, skipped: int) -> int | None:
        """Pairs the node with its first candidate that fits after those skipped, and says which."""
        neighbour = _NO_NODE if step.neighbour == _NO_NODE else self.twins[step.neighbour]
        candidates: Sequence[int]
        if step.choices:
            pool = (neighbour, step.position, self._a.colours[step.node])
            candidates = self._b.pools.get(pool, ())
            free = self._first_free.get(pool, 0)
            while free < len(candidates) and self._taken[candidates[free]]:
                free += 1
            self._first_free[pool] = free
            skipped = max(skipped, free)
        else:
            candidates = (self._b.operands[neighbour][step.position],)
        for choice in range(skipped, len(candidates)):
            if self._fits(step.node, twin := candidates[choice]):
                self.twins[step.node], self._taken[twin] = twin, True
                return choice
        return None

    def unpair(self, node: int) -> None:
        self._taken[self.twins[node]] = False
        self.twins[node] = _NO_NODE
        self._first_free.clear()

    def _fits(self, node: int, twin: int) -> bool:
        a, b, twins = self._a, self._b, self.twins
        return (
            not self._taken[twin]
            and (a.labels[node], a.colours[node]) == (b.labels[twin], b.colours[twin])
            and len(a.operands[node]) == len(b.operands[twin])
            and all(twins[x] in (_NO_NODE, y) for x, y in zip(a.operands[node], b.operands[twin]))
            and all(
                twins[user] == _NO_NODE or b.operands[twins[user]][position] == twin
                for user, position in a.users[node]
            )
            and all(
                twins[other] == _NO_NODE or (twin < twins[other]) == is_first
                for other, is_first in self._orders.get(node, ())
            )
        )
