"""A leaf as synchronisation sees it: a tree of sites, and the flags and barriers among them.

A site is one instruction. Sites are numbered in program order, and a set of them is an integer
with a bit for each, so that a nested run of sites is a run of bits.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from ...tile_dialect.hardware.units import Pipe

SiteSet = int
EventIds = Callable[[Pipe, Pipe], Sequence[int]]
"""The ids that flags from one pipe to another may use."""


@dataclass(eq=False)
class Body:
    owner: Node | None
    nodes: list[Node] = field(default_factory=list["Node"])


@dataclass(eq=False, slots=True)
class Node:
    """A site, or a loop or branch with the sites from `first` up to `end` inside it."""

    body: Body
    first: int
    end: int
    pipe: Pipe | None = None
    """Of a site."""
    arms: list[Body] = field(default_factory=list[Body])
    repeats: bool = False
    skippable: bool = False
    """Whether control may pass without entering any arm."""
    on_entry: list[tuple[Node, SiteSet]] = field(default_factory=list[tuple["Node", SiteSet]])
    """Of a loop: sites inside it, each with those that it conflicts with only in an earlier run."""

    waits: dict[tuple[Pipe, Pipe], Handoff] = field(
        default_factory=dict[tuple[Pipe, Pipe], "Handoff"]
    )
    acquires: list[Lock] = field(default_factory=list["Lock"])
    barriers: list[Pipe] = field(default_factory=list[Pipe])
    releases: list[Lock] = field(default_factory=list["Lock"])

    def path(self) -> Iterator[Node]:
        """This node and those around it, innermost first."""
        node: Node | None = self
        while node is not None:
            yield node
            node = node.body.owner

    @property
    def is_nested(self) -> bool:
        return self.repeats or self.body.owner is not None


Span = tuple[Node, Node]
"""A run of nodes of one body, by its first and its last."""


def siblings(a: Node, b: Node) -> Span:
    """The nodes that hold `a` and `b` in the innermost body that holds both."""
    if a.body is b.body:
        return a, b
    holders = {node.body: node for node in a.path()}
    second = next(node for node in b.path() if node.body in holders)
    return holders[second.body], second


def between(first: int, end: int) -> SiteSet:
    return ((1 << (end - first)) - 1) << first


def set_of(sites: Sequence[int]) -> SiteSet:
    """Setting one bit of an integer copies all of it, so they are set in bytes."""
    low = min(sites, default=0)
    bits = bytearray((max(sites, default=0) - low) // 8 + 1)
    for site in sites:
        byte, bit = divmod(site - low, 8)
        bits[byte] |= 1 << bit
    return int.from_bytes(bits, "little") << low


@dataclass(eq=False)
class Handoff:
    """A flag that is set after one node and waited for before a later one of the same body."""

    source: Pipe
    target: Pipe
    after: Node | None
    """None if the set comes right before the wait."""
    before: Node
    guards: Hashable = None
    """The memory that it is about. Handoffs of the same memory can share an id safely."""
    event: int = 0


@dataclass(eq=False)
class Lock:
    """A flag that says "this memory is free": waited for before each span, and set after it.

    It is set once at the start of the leaf and waited for once at the end. A span lies within one
    body, so the flag stays balanced on every path, also through loops that do not run.
    """

    source: Pipe
    target: Pipe
    spans: list[Span]
    event: int = 0


@dataclass
class Schedule:
    top: Body
    sites: list[Node] = field(default_factory=list[Node])
    conflicts: list[list[SiteSet]] = field(default_factory=list[list[SiteSet]])
    """For each site, sets of those that must be finished before it starts, if they have run."""
    overlapping: SiteSet = 0
    """The sites that may still be running when the next on their own pipe starts."""
    memories: list[Hashable] = field(default_factory=list[Hashable])
    """For each site, what it writes."""
    offers: dict[Node, list[Lock]] = field(default_factory=dict[Node, list[Lock]])
    """For each site, the locks of the memory that it touches, to be used where needed."""
    sites_on: dict[Pipe, SiteSet] = field(default_factory=dict[Pipe, SiteSet])

    def nodes(self, body: Body | None = None) -> Iterator[Node]:
        for node in (body or self.top).nodes:
            yield node
            for arm in node.arms:
                yield from self.nodes(arm)
