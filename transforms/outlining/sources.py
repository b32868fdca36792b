"""The ops whose origins a call takes over, and which of them is the principal one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from xdsl.ir import Operation

from ...tile_dialect.ops.distributed import DistributedOp
from ...tile_dialect.ops.facts import Calc
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.reduce import AxisOp
from ...tile_dialect.program import storage_of
from .boundary import Boundary
from .equivalence import Equivalent


def task_sources(equivalent: Equivalent) -> list[list[Operation]]:
    """Those of each member, all in the same order, from the principal one on."""
    items = enumerate(equivalent.model.items)
    ranks = {node: _rank(op) for node, op in items if isinstance(op, Opcode)}
    nodes = sorted(ranks, key=ranks.__getitem__)
    sources: list[list[Operation]] = []
    for pattern, own in equivalent.members:
        ops = [*_on_shared_tensors(pattern.boundary), *(cast(Operation, own[n]) for n in nodes)]
        sources.append(ops or list(pattern.boundary.subgraph.ops))
    return sources


def _rank(op: Opcode) -> int:
    """A kernel is known by its product, else by its reduction, else by its first arithmetic."""
    if op.calc in (Calc.MATMUL, Calc.CONV):
        return 0
    if isinstance(op, AxisOp):
        return 1
    return 2 if op.calc in (Calc.ELMWISE, Calc.BROADCAST, Calc.OTHER) and op.inputs else 3


def _on_shared_tensors(boundary: Boundary) -> Iterator[Operation]:
    """A hazard between ranks names the call, which must then lead to the op that it is about."""
    for tensor, parameter in boundary.tensors.items():
        if isinstance(storage_of(tensor, on_any_rank=False).owner, DistributedOp):
            yield parameter.served[0].op
