"""Which subgraphs can share a leaf.

Two can if their patterns are isomorphic, and one order of the ops suits both: where the windows of
two ops overlap in a subgraph, the leaf must run them in that subgraph's order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...tile_dialect.ops.opcode import Opcode
from ..analysis.dependences import memory_edges
from ..analysis.subgraphs import blocks_of
from .isomorphism import Graph, find_mapping
from .pattern import Pattern


class Member(NamedTuple):
    pattern: Pattern
    items: Sequence[Operation | SSAValue]
    """Its op or tensor for each node of the model."""


@dataclass(frozen=True)
class Equivalent:
    """Subgraphs that one leaf serves, in program order."""

    model: Pattern
    """The one whose ops the leaf copies."""
    members: list[Member]


def equivalence_classes(patterns: Sequence[Pattern]) -> list[Equivalent]:
    """The classes in order of first use."""
    alike: dict[Graph, list[Member]] = {}
    for pattern in patterns:
        alike.setdefault(pattern.graph, []).append(Member(pattern, pattern.items))

    # Most subgraphs that are equal list their ops in one order, and need no search at all.
    by_labels: dict[tuple[int, ...], list[_Class]] = {}
    for graph, members in alike.items():
        found = _Class(members[0].pattern, members)
        by_labels.setdefault(tuple(sorted(graph.labels)), []).append(found)

    positions = {pattern: number for number, pattern in enumerate(patterns)}
    classes: list[Equivalent] = []
    for candidates in by_labels.values():
        for found in _merge_isomorphic(candidates) if len(candidates) > 1 else candidates:
            found.members.sort(key=lambda member: positions[member.pattern])
            classes += _split_by_valid_shapes(found.model, found.members)
    return sorted(classes, key=lambda found: positions[found.members[0].pattern])


class _Class:
    def __init__(self, model: Pattern, members: list[Member]) -> None:
        self.model = model
        self.members = members
        self._ordered: set[tuple[int, int]] | None = None

    @property
    def ordered(self) -> set[tuple[int, int]]:
        """The pairs of the model's nodes whose order matters to some member."""
        if self._ordered is None:
            self._ordered = {pair for member in self.members for pair in _ordered_pairs(member)}
        return self._ordered

    def absorb(self, other: _Class) -> bool:
        """Takes the members of `other` in, if this model can serve them."""
        twins = find_mapping(other.model.graph, self.model.graph, other.ordered)
        if twins is None:
            return False
        self.ordered.update((twins[first], twins[second]) for first, second in other.ordered)
        nodes = sorted(range(len(twins)), key=twins.__getitem__)
        self.members += (Member(p, [items[n] for n in nodes]) for p, items in other.members)
        return True


def _merge_isomorphic(candidates: Iterable[_Class]) -> list[_Class]:
    table: dict[int, list[_Class]] = {}
    for candidate in candidates:
        bucket = table.setdefault(candidate.model.graph.fingerprint, [])
        for number, known in enumerate(bucket):
            if known.absorb(candidate):
                break
            if candidate.absorb(known):
                bucket[number] = candidate
                break
        else:
            bucket.append(candidate)
    return [found for bucket in table.values() for found in bucket]


def _ordered_pairs(member: Member) -> Iterator[tuple[int, int]]:
    boundary = member.pattern.boundary
    nodes = {item: node for node, item in enumerate(member.items)}
    bodies = [list(block.ops) for op in boundary.subgraph.walk() for block in blocks_of(op)]
    for ops in (boundary.subgraph.ops, *bodies):
        for first, second in (*memory_edges(ops, boundary.footprints), *_fence_edges(ops)):
            yield nodes[ops[first]], nodes[ops[second]]


def _fence_edges(ops: Sequence[Operation]) -> Iterator[tuple[int, int]]:
    """A fence, or a loop with one inside, stays between the ops on either side of it."""
    fences = [
        number
        for number, op in enumerate(ops)
        if any(isinstance(inner, Opcode) and inner.is_fence for inner in op.walk())
    ]
    for before, fence, after in zip([-1, *fences], fences, [*fences[1:], len(ops) - 1]):
        yield from ((number, fence) for number in range(before + 1, fence))
        yield from ((fence, number) for number in range(fence + 1, after + 1))


def _split_by_valid_shapes(model: Pattern, members: list[Member]) -> list[Equivalent]:
    """Where some members state a valid shape, the calls of the others must supply the default.

    That is not always a value of the root: it may come out of a loop. Those ops alone split.
    """
    keys: list[list[bool]] = [[] for _ in members]
    for node, item in enumerate(model.items):
        if item in model.boundary.footprints.parts:
            stated = [_states_valid(member, node) for member in members]
            if any(stated) and not all(stated):
                for key, member, states in zip(keys, members, stated):
                    key.append(states or _has_default(member, node))
    groups: dict[tuple[bool, ...], list[Member]] = {}
    for key, member in zip(keys, members):
        groups.setdefault(tuple(key), []).append(member)
    return [Equivalent(model, group) for group in groups.values()]


def _states_valid(member: Member, node: int) -> bool:
    op = member.items[node]
    assert isinstance(op, Operation)
    return bool(member.pattern.boundary.footprints.parts[op].valid)


def _has_default(member: Member, node: int) -> bool:
    op, boundary = member.items[node], member.pattern.boundary
    assert isinstance(op, Operation)
    default = boundary.footprints.default_valid(op)
    return default is not None and not any(size.depends_on(boundary.inner) for size in default)
