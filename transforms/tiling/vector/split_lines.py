"""A reduction of a few long lines: each task reduces a stretch, and a last task joins them."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import SSAValue

from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.copy import CopyInOp
from ....tile_dialect.ops.reduce import ReduceOp
from ....tile_dialect.tile_builder import TileBuilder
from ...analysis.buffers import Home
from .fusion import Plan
from .loops import Target, VectorKernelEmitter
from .model import partial_results


def emit_split(
    builder: TileBuilder,
    plan: Plan,
    homes: Mapping[SSAValue, Home],
    target: Target,
    subgraphs: tuple[int, int],
) -> None:
    kernel, grid = plan.kernel, plan.grid
    node, partial = kernel.nodes[-1], partial_results(kernel, grid)
    op, result = node.op, node.sig.results[0]._replace(space=partial.space)
    assert isinstance(op, ReduceOp)
    room = Home.of(builder.alloc(partial, "partial"))
    VectorKernelEmitter(builder, plan, homes, [Target(room)]).emit(subgraphs[0], grid.extents)

    builder.subgraph = subgraphs[1]
    tile = builder.op(CopyInOp, [room.memref], partial, offsets=[room.origin]).result
    joined, axis = result._replace(dtype=partial.dtype), {"axis": op.axis(node.sig)}
    tile = builder.op(op.on_tiles(node.sig), [tile], joined, attributes=axis).result
    if joined != result:
        tile = builder.op(CastOp, [tile], result).result
    builder.op(
        target.store,
        [tile, target.home.memref],
        attributes=target.attributes,
        offsets=[(), target.home.origin],
    )
    builder.subgraph = None
