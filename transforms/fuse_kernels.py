"""`fuse-kernels`: puts the ops on whole tensors that are to run as one loop nest into kernels.

    %e = tile.exp %x : (!x) -> !x                   %y = tile.kernel -> (!t) {
    %t = tile.transpose_vnchwconv %e : ...            %e = tile.exp %x : (!x) -> !x
    %y = tile.add %t, %z : (!t, !t) -> !t             ...
                                                      tile.yield %sum : (!t) -> ()
                                                    }

It takes any tensor graph, and keeps its values. Kernels that are there are not joined with
more. An op that is cheap may be copied into several kernels. Outside them stay only the ops that
rename memory, and those with a kernel of their own, such as a sort.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..tile_dialect.chips import chip_of
from ..tile_dialect.diagnostics import remark, wants_remarks
from ..tile_dialect.origins import name_origins
from ..tile_dialect.program import functions, roots
from ..tile_dialect.verifier import verify_runnable
from .tiling.fusion.cuts import Fusion
from .tiling.fusion.kernels import outline, tidied_kernels
from .tiling.fusion.merging import join_matmuls, with_several_results
from .tiling.graph.computation import Group
from .tiling.graph.nodes import Node, TensorGraph
from .tiling.indexing.grid import require_tile_sizes
from .tiling.launch.tilers import has_tiler


@dataclass(frozen=True)
class FuseKernels(ModulePass):
    """Groups the ops on whole tensors into kernels."""

    name = "fuse-kernels"

    vec_tile: tuple[int, ...] = ()
    """As for `schedule-kernels`. A reduction that exceeds it ends a kernel."""
    cube_tile: tuple[int, ...] = ()
    mix_cores: bool = True
    """Fuses matmuls with vector ops. Either tile rules that out."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        require_tile_sizes(self.vec_tile, self.cube_tile)
        chip, is_given = chip_of(op), bool(self.vec_tile or self.cube_tile)
        verify_runnable(op, chip)
        name_origins(op)
        for function in roots(op):
            tidied_kernels(function)
            graph = TensorGraph(function, functions(op), has_tiler)
            fusion = Fusion(graph, chip, self.vec_tile, keeps_axes=bool(self.vec_tile))
            if not is_given:
                join_matmuls(fusion, mixes=self.mix_cores)
            ends = (node for node in fusion.live if node in fusion.stored)
            kernels = list(filter(None, map(fusion.kernel, ends)))
            if not self.vec_tile:
                kernels = with_several_results(fusion, kernels)
            if wants_remarks():
                _explain(kernels, fusion)
            outline(kernels)
            stores = {group.store for group in kernels}
            for node in reversed(graph.nodes.values()):
                is_dead = not any(result.uses for result in node.op.results)
                if node in stores or (node.indexing is not None and is_dead):
                    Rewriter.erase_op(node.op)


def _explain(kernels: Sequence[Group], fusion: Fusion) -> None:
    inside = {node for group in kernels for node in (*group.nodes, group.end)}
    stored = {value for group in kernels for value in group.outputs}
    for group in kernels:
        nodes = dict.fromkeys((*group.nodes, group.end))
        if len(names := [node.op.name.removeprefix("tile.") for node in nodes]) > 1:
            remark(group.end.op, f"fused {len(names)} ops into one kernel: {', '.join(names)}")
    for node in (x for x in fusion.live if x in fusion.stored):
        name, reason = node.op.name, fusion.stored[node]
        if node not in inside:
            if node.indexing is None or node.has_library_kernel:
                remark(node.op, f"{name} is not fused, and has a kernel of its own")
            elif not _is_returned(node):
                remark(node.op, f"{name} is not fused: {reason}")
        elif not (stored.isdisjoint(node.results) or _is_returned(node)):
            remark(node.op, f"{name} is not fused with its users: {reason}")


def _is_returned(node: Node) -> bool:
    """Whether nothing else uses it, so that there is nothing to explain."""
    return all(isinstance(user, func.ReturnOp) for user in node.users)
