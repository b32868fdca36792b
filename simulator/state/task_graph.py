"""The order of tasks, from the windows that their calls declare."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from xdsl.ir import Operation

from ...tile_dialect.hardware.units import Core
from .memory import READ, WRITE, Mode, Storage, common_modes, conflict
from .region_index import RegionIndex
from .regions import Frame, Region
from .steps import Access, GlobalAccess, Trace

_STEPS_PER_COPY = 50


class Part(NamedTuple):
    """What one core does of a task."""

    trace: Trace
    accesses: Sequence[GlobalAccess]


@dataclass(eq=False, slots=True)
class Node:
    """A task. One without a core takes only its delay, and may be only a meeting point of edges."""

    number: int
    """Every edge runs from a lower number to a higher."""
    after: Sequence[Node] = field(repr=False)
    op: Operation | None = None
    core: Core | None = None
    trace: Trace = ()
    accesses: Sequence[GlobalAccess] = ()
    """What it really touches."""
    declared: Sequence[Access] = ()
    partners: Sequence[Part] = ()
    """What the two vector cores beside its cube core do, if it is a mixed task."""
    rank: int = 0
    delay: float = 0.0
    outline: Sequence[GlobalAccess] = ()
    """The bytes that all its cores touch, in as few boxes as are known."""
    samples: Sequence[GlobalAccess] = ()
    """Enough of their accesses to show every alignment among them."""
    work: Mapping[Core, float] = field(default_factory=dict[Core, float])
    """The cycles of its arithmetic."""
    gm_bytes: int = 0
    cached: Sequence[GlobalAccess] = ()
    """What it leaves in L2, if it stands for tasks that are not timed."""

    @property
    def parts(self) -> tuple[Part, ...]:
        return Part(self.trace, self.accesses), *self.partners

    @property
    def all_accesses(self) -> list[GlobalAccess]:
        return [access for part in self.parts for access in part.accesses]


def host_steps(nodes: Iterable[Node]) -> int:
    """What timing them costs this computer, in the steps that its limit counts."""
    parts = (part for node in nodes for part in node.parts)
    return sum(len(trace) + _STEPS_PER_COPY * len(accesses) for trace, accesses in parts)


@dataclass(eq=False, slots=True)
class _Users:
    """The tasks that declared one region with one mode."""

    nodes: list[Node] = field(default_factory=list[Node])
    after: list[Node] | None = None
    """What another such task must follow, if no conflicting one has come since the last."""


class TaskGraph:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._users: dict[Storage, dict[Mode, RegionIndex[_Users]]]
        self._users = defaultdict(lambda: defaultdict(RegionIndex))

    def join(self, nodes: Iterable[Node | None]) -> list[Node]:
        """At most one node, which follows all of these. It keeps n-to-m orders at n + m edges."""
        distinct = list(dict.fromkeys(filter(None, nodes)))
        return distinct if len(distinct) < 2 else [self._append(distinct)]

    def writers(self, storage: Storage, region: Region) -> list[Node]:
        """What a read of a region would follow."""
        groups = self._conflicting(Access(storage, region, READ))
        return [node for users in groups for node in users.nodes]

    def add(self, declared: Sequence[Access], after: Iterable[Node | None]) -> Node:
        """A new node, after the given ones and after every earlier one that it conflicts with."""
        return self.add_like(Node(0, (), declared=declared), after)

    def add_like(self, task: Node, after: Iterable[Node | None]) -> Node:
        """As `add`, with all that is known of a task but its place in a graph."""
        declared = task.declared
        modes: dict[Storage, set[Mode]] = defaultdict(set)
        for access in declared:
            modes[access.storage].add(access.mode)
        # An answer serves the next task too, unless this one's own windows may conflict with it.
        keeps = [x.mode != WRITE and len(modes[x.storage]) == 1 for x in declared]
        needs = list(map(self._needs, declared, keeps))
        before = dict.fromkeys([*filter(None, after), *(x for need in needs for x in need)])
        self.nodes.append(node := replace(task, number=len(self.nodes), after=list(before)))
        for (storage, region, mode), need, keep in zip(declared, needs, keeps):
            users = self._users[storage][mode].setdefault(region, _Users())
            users.nodes.append(node)
            users.after = need if keep else None
        return node

    def _append(self, after: Sequence[Node]) -> Node:
        self.nodes.append(Node(len(self.nodes), after))
        return self.nodes[-1]

    def _needs(self, access: Access, reusable: bool) -> list[Node]:
        same = self._users[access.storage][access.mode].values.get(access.region)
        if reusable and same is not None and same.after is not None:
            return same.after
        groups = self._conflicting(access)
        for users in groups:
            users.nodes, users.after = self.join(users.nodes), None
        return self.join(users.nodes[0] for users in groups)

    def _conflicting(self, access: Access) -> list[_Users]:
        """The users that an access must follow. A write takes the place of those that it covers."""
        storage, region, mode = access
        groups: list[_Users] = []
        for done, index in self._users[storage].items():
            for other in index.overlapping(region) if conflict(done, mode) else ():
                groups.append(index.values[other])
                if mode == WRITE and region.contains(other):
                    index.remove(other)
        return groups


class TaskLog(TaskGraph):
    """Notes the tasks and their tokens, and leaves the edges from windows to `with_edges`."""

    def writers(self, storage: Storage, region: Region) -> list[Node]:
        return [self.add([Access(storage, region, READ)], ())]

    def add(self, declared: Sequence[Access], after: Iterable[Node | None]) -> Node:
        node = self._append(list(filter(None, after)))
        node.declared = declared
        return node


def with_edges(
    log: Sequence[Node], without: Container[Node] = ()
) -> tuple[list[Node], dict[Node, Node]]:
    """The graph of a `TaskLog`, and the copy in it of each task.

    Tasks in a row that are left out become one node that takes no time. It touches the whole of
    their tensors, so it orders what they would, and independent work stays free to run beside it.
    """
    graph, copies, ends = TaskGraph(), dict[Node, Node](), dict[Node, list[Node]]()
    for (_, is_left_out), group in groupby(log, lambda node: (node.op, node in without)):
        if is_left_out:
            tasks = list(group)
            tokens = [end for x in tasks for earlier in x.after for end in ends.get(earlier, ())]
            end = [graph.add(_whole_tensors(tasks), tokens)]
            end[0].outline = [access for x in tasks for access in x.outline]
            ends |= dict.fromkeys(tasks, end)
            continue
        for node in group:
            after = [end for earlier in node.after for end in ends[earlier]]
            if node.op is None:
                after += (x for access in node.declared for x in graph.writers(*access[:2]))
                ends[node] = graph.join(after)
            else:
                copies[node] = graph.add_like(node, after)
                ends[node] = [copies[node]]
    return graph.nodes, copies


def _whole_tensors(tasks: Sequence[Node]) -> list[Access]:
    modes = common_modes((x.storage, x.mode) for node in tasks for x in node.declared)
    return [
        Access(x, Region.box(Frame(0, (x.size,)), (0,), (x.size,)), mode)
        for x, mode in modes.items()
    ]
