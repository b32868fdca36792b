"""`split-mixed-subgraphs`: parts cube work from vector work, on a chip that lets them mix.

    %t = tile.l0c_copy_ub %c {subgraph = 0} : (!l0c) -> !ub

becomes, for `partition-subgraphs` to number anew,

    %through = memref.alloc() : !gm
    tile.l0c_copy_out %c, %through[0, 0] : (!l0c, !gm) -> ()
    %t = tile.copy_in %through[0, 0] : (!gm) -> !ub

A task runs on one core, so what 3510 could pass directly between two goes through global memory.
The values are the same, and the simulated time is that of the longer way. It needs spaces, and
leaves 2201 alone, where `check-aic-aiv-split` refuses such a subgraph.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ..tile_dialect.builder import TileBuilder
from ..tile_dialect.chips import chip_of
from ..tile_dialect.hardware import Core, Space
from ..tile_dialect.ops.base import TOKEN
from ..tile_dialect.ops.control import NopOp
from ..tile_dialect.ops.copy import ConvertOp, CopyInOp, CopyOutOp, L0cCopyOutOp
from ..tile_dialect.ops.opcode import Placement
from ..tile_dialect.ops.transfer import TransferOp
from ..tile_dialect.program import roots
from ..tile_dialect.shaped import Shaped, is_tensor
from .graph.editing import SubgraphIds, attributes_for, new_workspace, replace, set_subgraph
from .graph.valid_shapes import ValidShapes
from .subgraphs import subgraphs_of


@dataclass(frozen=True)
class SplitMixedSubgraphs(ModulePass):
    """On 3510, takes apart the subgraphs that need both kinds of core."""

    name = "split-mixed-subgraphs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (Space.L0C, Space.UB) not in chip_of(op).paths:
            return
        for function in roots(op):
            _forget_mixed_ids(function)
            moves = [x for x in function.walk() if isinstance(x, TransferOp) and _changes_core(x)]
            if moves:
                valid = ValidShapes(function)
                rerouted = [(move, _through_memory(move, valid)) for move in moves]
                for move, results in rerouted:
                    replace(move, results)


def _forget_mixed_ids(function: func.FuncOp) -> None:
    ids = SubgraphIds(function)
    for subgraph in subgraphs_of(function):
        tiles = (Shaped.of(value).space for value in subgraph.values() if is_tensor(value))
        if {space.core for space in tiles if space} >= set(Core):
            for op in subgraph.walk():
                set_subgraph(op, None)
    ids.close_gaps()


def _changes_core(op: TransferOp) -> bool:
    """Not from l1, which has no way to gm. Its tile is loaded a second time instead."""
    source, target = op.path(op.signature)
    crosses = {source.core, target.core} == set(Core)
    return crosses and source is not Space.L1 and not isinstance(op, ConvertOp)


def _through_memory(move: TransferOp, valid: ValidShapes) -> list[SSAValue]:
    builder, sig, parts = TileBuilder.before(move), move.signature, move.parts
    shapes = tuple(valid.emit(value, builder.point, move) for value in parts.inputs)
    footprint = move.footprint(sig, Placement(shapes, parts.offsets, parts.valid), builder)
    source, target = move.ends(sig)
    through = new_workspace(move, source._replace(dtype=target.dtype), "through")
    origin = (0,) * source.rank

    sent = parts.inputs[: len(footprint.reads)]
    store = L0cCopyOutOp if source.space is Space.L0C else CopyOutOp
    outward = store.get(
        [*sent, through],
        attributes=attributes_for(store, move),
        offsets=[*(window.offsets for window in footprint.reads), origin],
        valid=footprint.reads[0].sizes,
        after=parts.after,
    )
    set_subgraph(builder.insert(outward), None)
    results: list[SSAValue] = []
    for number, result in enumerate(move.outputs):
        window, into = footprint.write_of(number), parts.inputs[len(sent) :]
        # Of two results, the second is what ends where the window that was sent ends.
        start = [*map(builder.sub, footprint.reads[0].sizes, window.sizes)] if number else origin
        load = builder.op(
            CopyInOp,
            [through, *into],
            Shaped.of(result),
            offsets=[start, *(window.offsets for _ in into)],
            valid=window.sizes,
        )
        results.append(load.result)
    if len(results) < len(move.results):
        results.append(builder.insert(NopOp.get(results, [TOKEN])).result)
    return results
