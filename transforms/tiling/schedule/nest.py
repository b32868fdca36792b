"""Puts the steps of a kernel into loops. The footprint, the cost and the emitter all read this.

Each step goes outside every loop that it does not depend on. A tiled reduction has loops of its
own, around all that depends on them; what a later pass over the data needs too, it makes again.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from collections.abc import Iterator as Items
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from ....tile_dialect.hardware.units import Core
from ..body.online import online_reductions
from ..body.reductions import Reduction, reduction_of
from ..body.steps import Body, Load, Multiply, Send, Step, Store, Tile
from ..indexing.maps import Iterator


@dataclass(frozen=True, eq=False)
class For:
    iterator: Iterator
    items: Sequence[Item]
    state: Sequence[Tile] = ()
    """What it carries."""
    next: Sequence[Tile] = ()
    is_step: bool = False
    """Whether it runs over the steps of one tile, and not over the tiles of a block."""
    reduces: Step | None = None
    """The `step` of the reduction whose loop it is."""

    @cached_property
    def steps(self) -> list[Step]:
        return list(steps_in(self.items))

    @cached_property
    def inputs(self) -> list[Tile]:
        """The tiles that it takes from outside."""
        made = {tile for step in self.steps for tile in step.results}
        used = (tile for step in self.steps for tile in step.inputs if tile not in made)
        return list(dict.fromkeys((*used, *self.state)))

    @property
    def results(self) -> Sequence[Tile]:
        return self.state

    @property
    def core(self) -> Core | None:
        cores = {step.core for step in self.steps}
        return cores.pop() if len(cores) == 1 else None

    @cached_property
    def stages(self) -> tuple[list[Item], list[Item]] | None:
        """If it sends a tile to the cube: the work up to the last such, and that behind it."""
        sent = [item for item in self.items if isinstance(item, Send)]
        if not sent:
            return None
        behind, tiles = set[Item](), set(sent[-1].results)
        for _ in range(2):  # what updates a state of the later stage belongs to it as well
            for item in self.items:
                if not tiles.isdisjoint(item.inputs):
                    behind.add(item)
                    tiles.update(item.results)
            tiles.update(old for old, new in zip(self.state, self.next) if new in tiles)
        for item in reversed(self.items):
            users = [x for x in self.items if not set(item.results).isdisjoint(x.inputs)]
            if item.core is Core.AIC and users and behind.issuperset(users) and not item.inputs:
                behind.add(item)
        return [x for x in self.items if x not in behind], [x for x in self.items if x in behind]


Item = Step | For


def steps_in(items: Iterable[Item]) -> Items[Step]:
    for item in items:
        yield from item.steps if isinstance(item, For) else (item,)


def cube_first(items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """The cube's items that wait for no vector work among these, and the rest."""
    first, rest, waiting = list[Item](), list[Item](), set[Tile]()
    for item in items:
        if item.core is Core.AIC and waiting.isdisjoint(item.inputs):
            first.append(item)
        else:
            rest.append(item)
            waiting.update(item.results)
    return first, rest


class Structure(NamedTuple):
    """As much of a schedule as the nest depends on."""

    order: tuple[Iterator, ...]
    """The iterators that have loops, outermost first."""
    hoisted: tuple[tuple[Tile, frozenset[Iterator]], ...] = ()
    """The operands that are loaded for a task's whole block along some iterators."""
    is_split: bool = False
    """Whether the state of the final reduction is stored, and not its result."""


@dataclass(frozen=True, eq=False)
class _Tiled:
    """A reduction as one node of the graph of steps."""

    reduction: Reduction
    inputs: Sequence[Tile]
    results: Sequence[Tile]
    loops: frozenset[Iterator]


_Node = Step | _Tiled


@lru_cache(maxsize=4096)
def nest_of(body: Body, structure: Structure) -> Sequence[Item]:
    return _Nest(body, structure).items


class _Nest:
    def __init__(self, body: Body, structure: Structure) -> None:
        self._order, self._hoisted = structure.order, dict(structure.hoisted)
        self._nodes: list[_Node] = []
        self._late: set[_Node] = set()
        """They take their places as the others need them."""
        self._scans: dict[Iterator, Reduction] = {}
        goals: list[_Node] = []
        replaced: set[Step] = set()
        for online in online_reductions(body):
            if online.reduction.iterators[0] in self._order and online.uncut.isdisjoint(
                self._order
            ):
                replaced |= online.replaced
                self._add_tiled(online.reduction)
        for step in (x for x in body.steps if x not in replaced):
            is_split = structure.is_split and step is body.final
            if is_split or not set(step.reduces).isdisjoint(self._order):
                self._add_reduction(step, goals)
            elif isinstance(step, Store) and structure.is_split:
                assert body.final is not None
                goals.append(replace(step, inputs=tuple(reduction_of(body.final).state)))
                self._nodes.append(goals[-1])
            else:
                self._nodes.append(step)
                goals += [step] if isinstance(step, Store) else []
        self._producers = {tile: node for node in self._nodes for tile in node.results}
        self._positions: dict[_Node, int] = {}
        for node in sorted(self._nodes, key=lambda node: node in self._late):
            self._place(node)
        self.items = self._scope(goals, frozenset(), self._order, set())

    def _add_reduction(self, step: Step, goals: list[_Node]) -> None:
        reduction = reduction_of(step)
        if reduction.is_scan:
            self._nodes += reduction.combine
            self._scans[step.reduces[0]] = reduction
            goals += (x for x in reduction.combine if x.results[0] in reduction.next)
        else:
            self._add_tiled(reduction)

    def _add_tiled(self, reduction: Reduction) -> None:
        own = {tile for step in (*reduction.init, *reduction.combine) for tile in step.results}
        inputs = [tile for step in reduction.combine for tile in step.inputs if tile not in own]
        loops = frozenset[Iterator]().union(*(tile.loops for tile in reduction.state))
        nodes = [_Tiled(reduction, inputs, reduction.state, loops), *reduction.finalize]
        self._nodes += (*nodes, *reduction.combine)
        self._late.update((*nodes, *reduction.combine))

    def _place(self, last: _Node) -> None:
        """Gives it a position, after all that it needs."""
        pending = [last]
        while pending:
            producers = map(self._producers.get, pending[-1].inputs)
            missing = [x for x in producers if x is not None and x not in self._positions]
            if missing:
                pending += reversed(missing)
            else:
                self._positions.setdefault(pending.pop(), len(self._positions))

    def _loops(self, node: _Node) -> frozenset[Iterator]:
        if isinstance(node, Load) and node.tile in self._hoisted:
            return node.loops - self._hoisted[node.tile]
        return node.loops

    def _needed(self, goals: Sequence[_Node], done: set[_Node]) -> list[_Node]:
        found = [goal for goal in goals if goal not in done]
        seen = set(found)
        for node in found:
            for producer in map(self._producers.get, node.inputs):
                if producer is not None and producer not in seen and producer not in done:
                    seen.add(producer)
                    found.append(producer)
        return sorted(found, key=self._positions.__getitem__)

    def _scope(
        self,
        goals: Sequence[_Node],
        around: frozenset[Iterator],
        order: Sequence[Iterator],
        done: set[_Node],
        reduction: Reduction | None = None,
    ) -> list[Item]:
        """All that the goals need and can be made here, and loops from `order` for the rest."""
        items, closed = list[Item](), frozenset(self._order) - around
        for node in self._needed(goals, done):
            if closed.isdisjoint(self._loops(node)) and not (reduction and order and node in goals):
                items += self._expanded(node, around, done) if isinstance(node, _Tiled) else [node]
                done.add(node)
        while left := [goal for goal in goals if goal not in done]:
            iterator = next(x for x in order if reduction or any(x in y.loops for y in left))
            inside = [goal for goal in left if reduction or iterator in goal.loops]
            rest = [x for x in order if x is not iterator]
            inner = self._scope(inside, around | {iterator}, rest, set(done), reduction)
            carrying = reduction or self._scans.get(iterator)
            if carrying is None:
                items.append(For(iterator, inner))
            else:
                items += (
                    carrying.init if carrying.is_scan or iterator is carrying.iterators[0] else []
                )
                following = carrying.state if reduction and rest else carrying.next
                step = reduction and reduction.step
                items.append(For(iterator, inner, carrying.state, following, reduces=step))
            done.update(inside)
        return items

    def _expanded(self, node: _Tiled, around: frozenset[Iterator], done: set[_Node]) -> list[Item]:
        reduction = node.reduction
        bound = frozenset(reduction.iterators)
        known = {node, *(x for x in done if around.isdisjoint(bound & self._loops(x)))}
        goals = [step for step in reduction.combine if step.results[0] in reduction.next]
        return self._scope(goals, around - bound, reduction.iterators, known, reduction)


def loops_around(items: Sequence[Item], wanted: Step) -> list[For] | None:
    """Outermost first. None if the step is not there."""
    for item in items:
        if isinstance(item, For) and (inner := loops_around(item.items, wanted)) is not None:
            return [item, *inner]
        if item is wanted or _stands_for(item, wanted):
            return []
    return None


def _stands_for(item: Item, step: Step) -> bool:
    if isinstance(item, Multiply):
        return item.inputs[:2] == step.inputs[:2]
    return isinstance(item, Send) and item.results == step.results
