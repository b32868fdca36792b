"""Where the time of a run goes, by the operations of the user's program."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, pairwise
from math import floor

from xdsl.ir import Operation

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.origins import Origin, origins_of
from ..report import OpRow
from ..state.memory import READ, Storage
from ..state.regions import Region, union_size
from ..state.task_graph import Node

_distinct_bytes = lru_cache(maxsize=1024)(union_size)
"""The layers of a model touch the same regions."""


@dataclass(eq=False)
class OpGroup:
    """The nodes behind one row."""

    origins: dict[Origin, None] = field(default_factory=dict[Origin, None])
    leaves: set[str] = field(default_factory=set[str])
    nodes: list[Node] = field(default_factory=list[Node])


def op_rows(
    groups: Sequence[OpGroup], shares: Sequence[float], cycles: int, chip: Chip
) -> tuple[OpRow, ...]:
    """One for each group. `shares` has each node's time, and the rows' add up to `cycles`."""
    ends = [0, *accumulate(sum(shares[node.number] for node in x.nodes) for x in groups)]
    whole = [round(end * cycles / ends[-1]) if ends[-1] else 0 for end in ends]
    rows: list[OpRow] = []
    for group, (start, end) in zip(groups, pairwise(whole)):
        (scope, op, position), *others = group.origins
        bound = max(_bound(own, chip) for own in _by_rank(group.nodes))
        moved = sum(node.gm_bytes for node in group.nodes)
        fused = tuple(other.op for other in others)
        rows.append(OpRow(scope, op, position, end - start, floor(bound), moved, fused))
    return tuple(rows)


def op_groups(nodes: Sequence[Node], shares: Sequence[float]) -> list[OpGroup]:
    """The kernels of one operation make one group. A second call of a leaf is another operation,
    as in a Python loop. The groups are in program order."""
    by_call: dict[Operation, OpGroup] = {}
    latest: dict[Origin, OpGroup] = {}
    for node in (x for x in nodes if x.core or shares[x.number]):
        if (op := _op_of(node)) not in by_call:
            origins, leaf = origins_of(op), op.callee if isinstance(op, CallOp) else op.name
            if origins[0].op == CallOp.name:  # nothing says what it was compiled from
                origins = [origins[0]._replace(op=f"@{leaf}")]
            if origins[0] not in latest or leaf in latest[origins[0]].leaves:
                latest[origins[0]] = OpGroup()
            group = by_call[op] = latest[origins[0]]
            group.origins |= dict.fromkeys(origins)
            group.leaves.add(leaf)
        by_call[op].nodes.append(node)
    return list(dict.fromkeys(by_call.values()))


def _op_of(node: Node) -> Operation:
    """The way from a signal to its wait has none, and counts as the signal's."""
    while node.op is None:
        node = node.after[0]
    return node.op


def _by_rank(nodes: Sequence[Node]) -> list[list[Node]]:
    ranks: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        ranks[node.rank].append(node)
    return list(ranks.values())


def _bound(nodes: Sequence[Node], chip: Chip) -> float:
    """With the chip to itself, and all in L2 that may be: what it reads of arguments is not."""
    work: dict[Core, float] = defaultdict(float)
    regions: dict[Storage, set[Region]] = defaultdict(set)
    written: set[Storage] = set()
    for node in nodes:
        for core, cycles in node.work.items():
            work[core] += cycles
        for storage, region, mode, _ in node.outline:
            regions[storage].add(region)
            if mode != READ:
                written.add(storage)
    sizes = Counter({storage: _distinct_bytes(frozenset(own)) for storage, own in regions.items()})
    cold = sum(size for x, size in sizes.items() if x.is_argument and x not in written)
    hbm = max(cold, sizes.total() - chip.l2_size) / chip.hbm_rate
    arithmetic = (cycles / chip.cores[core] for core, cycles in work.items())
    return max(hbm, sizes.total() / chip.l2_rate, *arithmetic)
