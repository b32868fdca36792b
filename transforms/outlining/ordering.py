"""Brings the ops of each subgraph together, so that one call can take their place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import inf

from xdsl.dialects import memref
from xdsl.ir import Block, Operation

from ...tile_dialect.diagnostics import CompileError, Note
from ..analysis.dag import reversed_edges, topological_order
from ..analysis.dependences import memory_edges, value_edges
from ..analysis.footprints import Footprints
from ..analysis.subgraphs import Subgraph
from .ownership import is_pure

_Edges = dict[int, dict[int, tuple[int, int]]]
"""For each unit and each of its predecessors, the positions of two ops that cause the edge."""


def gather(subgraphs: Sequence[Subgraph], footprints: Footprints) -> None:
    """Reorders ops until each subgraph may run whole where its last op stands.

    Raises `CompileError` if subgraphs depend on each other in a cycle.
    """
    members = _members(subgraphs)
    for block in interleaved_blocks(subgraphs):
        _reorder(block, members, footprints)


def interleaved_blocks(subgraphs: Sequence[Subgraph]) -> list[Block]:
    members = _members(subgraphs)
    blocks = dict.fromkeys(subgraph.ops[0].parent for subgraph in subgraphs)
    return [block for block in blocks if block is not None and _is_interleaved(block, members)]


def _members(subgraphs: Sequence[Subgraph]) -> dict[Operation, Subgraph]:
    return {op: subgraph for subgraph in subgraphs for op in subgraph.ops}


def _is_interleaved(block: Block, members: Mapping[Operation, Subgraph]) -> bool:
    unfinished: Subgraph | None = None
    for op in block.ops:
        subgraph = members.get(op)
        is_inert = subgraph is None and (is_pure(op) or isinstance(op, memref.AllocOp))
        if is_inert and not any(value.owner in members for value in op.operands):
            continue
        if unfinished not in (None, subgraph):
            return True
        unfinished = None if subgraph is None or op is subgraph.ops[-1] else subgraph
    return False


def _reorder(block: Block, members: Mapping[Operation, Subgraph], footprints: Footprints) -> None:
    ops = list(block.ops)[:-1]
    positions = {op: number for number, op in enumerate(ops)}
    # A unit is a subgraph or an op of the root. It goes by the position of its last op.
    units = [positions[members[op].ops[-1]] if op in members else n for n, op in enumerate(ops)]
    edges: _Edges = {unit: {} for unit in units}
    for before, after in sorted({*value_edges(ops), *memory_edges(ops, footprints)}):
        if units[before] != units[after]:
            edges[units[after]].setdefault(units[before], (before, after))
    order = _sorted_units(edges)
    if len(order) < len(edges):
        raise _cycle_error(_find_cycle(edges, set(order)), edges, ops, members)
    terminator = block.last_op
    assert terminator is not None
    for unit in order:
        for op in members[ops[unit]].ops if ops[unit] in members else (ops[unit],):
            op.detach()
            block.insert_op_before(op, terminator)


def _sorted_units(edges: _Edges) -> list[int]:
    """As close to program order as the edges allow. Units on or behind a cycle are left out."""
    positions = range(max(edges) + 1)
    successors = reversed_edges([edges.get(position, ()) for position in positions])
    return [unit for unit in topological_order(successors, positions) if unit in edges]


def _find_cycle(edges: _Edges, done: set[int]) -> list[int]:
    seen: dict[int, int] = {}
    unit = next(unit for unit in edges if unit not in done)
    while unit not in seen:
        seen[unit] = len(seen)
        unit = next(predecessor for predecessor in edges[unit] if predecessor not in done)
    return [unit, *reversed(list(seen)[seen[unit] + 1 :])]


def _cycle_error(
    cycle: list[int], edges: _Edges, ops: Sequence[Operation], members: Mapping[Operation, Subgraph]
) -> CompileError:
    def name(position: int, prefix: str = "subgraph ") -> str:
        op = ops[position]
        return f"{prefix}{members[op].id}" if op in members else f"the root's {op.name}"

    start = min(cycle, key=lambda unit: members[ops[unit]].id if ops[unit] in members else inf)
    cycle = cycle[cycle.index(start) :] + cycle[: cycle.index(start)]
    steps = [edges[after][before] for before, after in zip(cycle, [*cycle[1:], cycle[0]])]
    return CompileError.at(
        ops[steps[-1][1]],
        f"the subgraphs form a cycle: {' -> '.join(name(u, '') for u in (*cycle, cycle[0]))}",
        *(
            Note.at(ops[after], f"{name(after)} waits here for {name(before)}")
            for before, after in steps
        ),
    )
