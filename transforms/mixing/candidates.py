"""Finds the hand-written loops that carry tiles and have both cube and vector work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.hardware.units import Core, Space
from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.copy import ConvertOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.program import Effects, own_subgraph, storage_of
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ..analysis.loops import ancestors
from ..analysis.subgraphs import blocks_of
from ..partitioning.mixing import obstacle_in, tile_crossings
from ..partitioning.roles import only_root_can_run
from ..partitioning.vector_cores import core_holding


def changes_core(op: Operation) -> bool:
    cores = {core_holding(value) for value in (*op.operands, *op.results)}
    return isinstance(op, Opcode) and cores >= set(Core)


def candidates_in(block: Block, effects: Effects) -> Iterator[list[Operation]]:
    """Each is such a loop, with all the ops of its block that tiles join to it, in program order.

    They could all stand where the last does.
    """
    seen: set[Operation] = set()
    for op in list(block.ops):
        if op in seen or not op.regions or own_subgraph(op) is not None:
            continue
        if any(map(_is_mixed_loop, op.walk())) and _takes_tiles(op):
            members = _joined_to(op, block)
            if _can_be_one_task(members) and _can_gather(members, effects):
                seen.update(members)
                yield members
                continue
        for inner in blocks_of(op):
            yield from candidates_in(inner, effects)


def _is_mixed_loop(op: Operation) -> bool:
    """Its iterations follow one another anyway, so one task loses nothing."""
    carries_tiles = isinstance(op, scf.ForOp) and any(map(is_tensor, op.results))
    return carries_tiles and any(map(changes_core, op.walk()))


def _takes_tiles(op: Operation) -> bool:
    return any(map(is_tensor, op.results))


def _joined_to(start: Operation, block: Block) -> list[Operation]:
    reached = {start: None}
    pending = [start]
    for op in pending:
        for other, _ in tile_crossings(list(op.walk())):
            top = next((outer for outer in ancestors(other) if outer.parent is block), None)
            if top is not None and top not in reached:
                reached[top] = None
                pending.append(top)
    return [op for op in block.ops if op in reached]


def _can_be_one_task(members: Sequence[Operation]) -> bool:
    ops = [op for member in members for op in member.walk()]
    inside = set(ops)
    results = (use for op in members for value in op.results for use in value.uses)
    return (
        all(use.operation in inside for use in results)
        and not any(tile_crossings(ops))
        and all(map(_is_plain, ops))
        and obstacle_in(ops) is None
    )


def _is_plain(op: Operation) -> bool:
    if own_subgraph(op) is not None or only_root_can_run(op) or isinstance(op, scf.WhileOp):
        return False
    if any(value.type == TOKEN for value in (*op.operands, *op.results)):
        return False
    if not isinstance(op, Opcode):
        return True
    if changes_core(op):
        source = Shaped.of(op.operands[0])
        is_whole = isinstance(op, ConvertOp) and not op.parts.valid and source.rank == 2
        return is_whole and source.space in (Space.L0C, Space.UB)
    return not (op.is_fence or op.shares_memory or op.task_kind)


def _can_gather(members: Sequence[Operation], effects: Effects) -> bool:
    """Whether no op between them must follow one of them."""
    done: set[tuple[SSAValue, bool]] = set()
    op, inside = members[0], set(members)
    while op is not None and op is not members[-1]:
        accesses = {(storage_of(x), writes) for o in op.walk() for x, writes in effects.of_op(o)}
        if op in inside:
            done |= accesses
        elif any(isinstance(x, Opcode) and x.is_fence for x in op.walk()) or any(
            (x, True) in done or (writes and (x, False) in done) for x, writes in accesses
        ):
            return False
        op = op.next_op
    return True
