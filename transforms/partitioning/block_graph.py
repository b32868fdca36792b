"""The ops of one block of the root as a dependence graph, ready to be clustered."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, Note
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.types.attributes import TokenType
from ...tile_dialect.types.shaped import Shaped
from ..analysis.dag import quotient, reversed_edges, strong_components, topological_order
from ..analysis.dependences import memory_successors
from ..analysis.footprints import Footprints
from ..analysis.routes import can_store
from ..analysis.subgraphs import core_of, outer_operands
from .clustering import Node
from .roles import given_subgraph, is_bound, is_load, is_repeatable, is_store, only_root_can_run

_MAX_REPEATED_CHAIN = 4
_MAX_REPEATED_EDGES = 16
"""A load that is ordered with more ops than this is not repeated, since its edges would be too."""


class BlockGraph:
    """Ops are known by their position in the block.

    Loads, fills and moves are *repeated*: they are no nodes, but go along with each op that needs
    them, so that sharing one does not tie its users together. Ops that cannot be parted, such as
    the steps of one accumulation or a subgraph of the user's, are one node.
    """

    def __init__(
        self, block: Block, cores: dict[Operation, Core], footprints: Footprints, chip: Chip
    ) -> None:
        """`cores` has the ops that are to get an id."""
        self.ops = list(block.ops)
        self._chip = chip
        self._cores = [cores.get(op) for op in self.ops]
        self._given = [given_subgraph(op) for op in self.ops]
        position = {op: n for n, op in enumerate(self.ops)}
        self._uses: list[list[tuple[int, Operation, SSAValue]]] = [[] for _ in self.ops]
        """For each op: the ops that use a result, each with the op in it that does."""
        for n, op in enumerate(self.ops):
            for user, value in outer_operands(op):
                if isinstance(value.owner, Operation) and value.owner in position:
                    self._uses[position[value.owner]].append((n, user, value))
        self._bound = [
            (n, user)
            for n, uses in enumerate(self._uses)
            for user, op, value in uses
            if not self._is_root(n) and not self._is_root(user) and is_bound(value, op)
        ]
        """(producer, user) of each tile that cannot go through memory."""
        self._memory = memory_successors(self.ops, footprints)
        self._carriers = self._find_repeated()
        self._supplies: list[list[int]] = [[] for _ in self.ops]
        for n in sorted(self._carriers):
            for carrier in self._carriers[n]:
                self._supplies[carrier].append(n)

        edges = self._edges()
        groups = strong_components([[*a, *b] for a, b in zip(edges, self._ties())])
        # A store comes as early as it can, to free its tile.
        priority = [-1 if self._is_lone_store(group) else group[0] for group in groups]
        self.groups = [groups[n] for n in topological_order(quotient(edges, groups), priority)]
        """The ops of each node. The nodes are in topological order."""
        self.successors = quotient(edges, self.groups)
        consumers = quotient([self._consumers(n) for n in range(len(self.ops))], self.groups)
        self.nodes = list(map(self._node, self.groups, map(sorted, consumers)))

    @property
    def repeated(self) -> list[Operation]:
        """Users come before their producers."""
        return [self.ops[n] for n in self._carriers]

    def ops_of(self, nodes: Iterable[int]) -> list[Operation]:
        """The ops of these nodes, with each repeated op before the first that needs it."""
        own = (n for node in nodes for n in self.groups[node] if n not in self._carriers)
        return [self.ops[n] for n in dict.fromkeys(m for n in own for m in (*self._supplies[n], n))]

    def _find_repeated(self) -> dict[int, list[int]]:
        """For each repeated op, the other ops that it goes along with."""
        memory_before = reversed_edges(self._memory)
        pinned = {n for pair in self._bound for n in pair}
        carriers: dict[int, list[int]] = {}
        chain: dict[int, int] = {}
        for n in reversed(range(len(self.ops))):
            core, uses, writers = self._cores[n], self._uses[n], self._memory[n]
            if core is None or not uses or not is_repeatable(self.ops[n]):
                continue
            if any(self._is_root(user) or core_of(op) not in (None, core) for user, op, _ in uses):
                continue
            length = 1 + max(chain.get(user, 0) for user, _, _ in uses)
            users = sorted({m for user, _, _ in uses for m in carriers.get(user, (user,))})
            if length > _MAX_REPEATED_CHAIN:
                continue
            if len(users) > 1 and len(writers) + len(memory_before[n]) > _MAX_REPEATED_EDGES:
                continue
            # Whoever reads must finish before the overwriting, which a larger node may not.
            held = any(m in pinned or self._given[m] is not None for m in users)
            if writers and (held or min(writers) < users[-1]):
                continue
            carriers[n], chain[n] = users, length
        return carriers

    def _edges(self) -> list[set[int]]:
        edges: list[set[int]] = [set() for _ in self.ops]
        for n, (uses, memory) in enumerate(zip(self._uses, self._memory)):
            later = memory if n in self._carriers else [*memory, *(user for user, _, _ in uses)]
            targets = {m for other in later for m in self._carriers.get(other, (other,))}
            for source in self._carriers.get(n, (n,)):
                edges[source] |= targets - {source}
        return edges

    def _ties(self) -> list[list[int]]:
        """Further edges, which close a cycle through the ops that must stay together."""
        ties: list[list[int]] = [[] for _ in self.ops]
        first: dict[int, int] = {}
        for n, given in enumerate(self._given):
            if given is not None:
                ties[n].append(first.setdefault(given, n))
                ties[first[given]].append(n)
        for n, user in self._bound:
            if n not in self._carriers and (self._cores[n] or self._cores[user]):
                for carrier in self._carriers.get(user, (user,)):
                    ties[carrier].append(n)
        return ties

    def _consumers(self, n: int) -> list[int]:
        if n in self._carriers:
            return []
        users = (user for user, _, value in self._uses[n] if not isinstance(value.type, TokenType))
        return [m for user in users for m in self._carriers.get(user, (user,))]

    def _node(self, group: Sequence[int], consumers: Sequence[int]) -> Node:
        ops = [self.ops[n] for n in group]
        ids = {self._given[n]: self.ops[n] for n in group if self._given[n] is not None}
        cores = {core: self.ops[n] for n in group if (core := self._cores[n])}
        if len(group) > 1:
            self._check_group(group, ids, cores)
        if ids:
            cores = {core: op for op in ops for inner in op.walk() if (core := core_of(inner))}
        apart = group[0] in self._carriers or (not ids and self._is_stranded_load(ops))
        core = None if apart else next(iter(cores), None)
        kind = tuple(op.name for op in ops)
        return Node(kind, core, bool(ids), self._is_lone_store(group), consumers)

    def _check_group(
        self, group: Sequence[int], ids: dict[int | None, Operation], cores: dict[Core, Operation]
    ) -> None:
        if len(ids) > 1:
            notes = [Note.at(op, f"subgraph {n} is on the cycle") for n, op in ids.items()]
            raise CompileError.at(self.ops[group[0]], "the given subgraphs form a cycle", *notes)
        ops = (self.ops[n] for n in group if self._is_root(n))
        between = next((op for op in ops if op.regions or only_root_can_run(op)), None)
        if not ids and len(cores) > 1:
            between = cores[Core.AIV]
        if between is not None:
            what = f"subgraph {next(iter(ids))}" if ids else "one accumulation in l0c"
            raise CompileError.at(
                between,
                f"{between.name} must run in the middle of {what}, and cannot be part of it",
                Note.at(self.ops[group[0]], "that starts here"),
            )

    def _is_root(self, n: int) -> bool:
        return self._cores[n] is None and self._given[n] is None

    def _is_stranded_load(self, ops: Sequence[Operation]) -> bool:
        """A load whose tile cannot be stored. In a task of its own it can still go through ub."""
        return is_load(ops[0]) and not can_store(self._chip, Shaped.of(ops[0].result).space)

    def _is_lone_store(self, group: Sequence[int]) -> bool:
        return len(group) == 1 and bool(self._cores[group[0]]) and is_store(self.ops[group[0]])
