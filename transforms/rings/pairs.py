"""On 2201 a subgraph has one kind of core, so a task with rings is a pair of subgraphs.

    scf.for ... {                                         scf.for ... {
      tile.l0c_copy_out ...                  is kept as     tile.l0c_copy_out ... {subgraph = 0}
      %s = tile.ub_copy_in ...                              %s = tile.ub_copy_in ... {subgraph = 1}
    } {subgraph = 0}                                      } {tile.task = 0}

The loops and scalars that both run have no id. Passes that work on whole tasks join each pair for
as long as they run.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import contextmanager

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...tile_dialect.chips import chip_of
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import SUBGRAPH
from ...tile_dialect.ops.sync import CrossCoreOp
from ...tile_dialect.program import RING_MARK, own_subgraph, roots, subgraph_of
from ...tile_dialect.xdsl_compat.walking import ops_of_kind
from ..analysis.subgraphs import needs_subgraph
from ..partitioning.editing import SubgraphIds, set_subgraph

TASK = "tile.task"
"""On the outermost ops of a pair: the id of its cube subgraph."""


@contextmanager
def whole_tasks(module: ModuleOp) -> Generator[None]:
    """Inside, each task with rings is one subgraph."""
    join_pairs(module)
    yield
    for function in _roots(module):
        _part(function)


def join_pairs(module: ModuleOp) -> None:
    for function in _roots(module):
        _join(function)


def _roots(module: ModuleOp) -> list[func.FuncOp]:
    return [] if chip_of(module).joins_cores else roots(module)


def _rings(function: func.FuncOp) -> Iterator[memref.AllocOp]:
    return (op for op in ops_of_kind(function, memref.AllocOp) if RING_MARK in op.attributes)


def _join(function: func.FuncOp) -> None:
    blocks = dict.fromkeys(ring.parent for ring in _rings(function))
    if members := [op for block in blocks if block for op in block.ops if TASK in op.attributes]:
        ids = SubgraphIds(function)
        for op in members:
            for inner in op.walk():
                set_subgraph(inner, None)
            op.attributes[SUBGRAPH.name] = op.attributes.pop(TASK)
        ids.close_gaps()


def _part(function: func.FuncOp) -> None:
    tasks = {
        task: ring.parent
        for ring in _rings(function)
        for use in ring.memref.uses
        if isinstance(use.operation, Opcode) and (task := subgraph_of(use.operation)) is not None
    }
    ids = SubgraphIds(function) if tasks else None
    for task, block in tasks.items():
        assert ids is not None
        assert block is not None
        halves = {Core.AIC: task, Core.AIV: ids.new()}
        for op in [op for op in block.ops if own_subgraph(op) == task]:
            op.attributes[TASK] = op.attributes.pop(SUBGRAPH.name)
            for inner in op.walk():
                core = _core_of(inner)
                set_subgraph(inner, None if core is None else halves[core])


def _core_of(op: Operation) -> Core | None:
    if isinstance(op, CrossCoreOp):
        return Core(op.signature.options["src_core" if op.raises else "dst_core"])
    if isinstance(op, Opcode) and (needs_subgraph(op) or op.is_fence):
        return op.core(op.signature) or Core.AIV
    return None
