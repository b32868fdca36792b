"""`split-mixed-subgraphs`: takes apart the mixed subgraphs that cannot run as one task.

On 3510 a subgraph with both cube and vector work runs on a cube core and its two vector cores, and
this pass leaves it alone. docs/mixed.md lists what rules that out. Then, and between subgraphs,

    %t = tile.l0c_copy_ub %c {subgraph = 0} : (!l0c) -> !ub

becomes, for `partition-subgraphs` to number anew,

    %through = memref.alloc() : !gm
    tile.l0c_copy_out %c, %through[0, 0] : (!l0c, !gm) -> ()
    %t = tile.copy_in %through[0, 0] : (!gm) -> !ub

On 2201 a subgraph whose copies between cores have `ring` becomes a cube subgraph and a vector
subgraph that run as one task, joined by rings in gm: see `rings/`. Any other mixed subgraph is left
for `check-aic-aiv-split` to refuse. It needs spaces.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.diagnostics import remark, value_name
from ..tile_dialect.hardware.units import Core, Space
from ..tile_dialect.ops.base import TOKEN
from ..tile_dialect.ops.control import NopOp
from ..tile_dialect.ops.copy import ConvertOp, CopyInOp, CopyOutOp, L0cCopyOutOp
from ..tile_dialect.ops.opcode import Placement
from ..tile_dialect.ops.sync import CrossCoreOp
from ..tile_dialect.ops.transfer import TransferOp
from ..tile_dialect.program import roots, subgraph_of
from ..tile_dialect.tile_builder import TileBuilder
from ..tile_dialect.types.shaped import Shaped
from ..tile_dialect.xdsl_compat.walking import ops_of_kind
from .analysis.subgraphs import Subgraph, subgraphs_of
from .lower_control_ops import drop_handshake
from .partitioning.editing import SubgraphIds, attributes_for, new_workspace, replace, set_subgraph
from .partitioning.mixing import Obstacle, fits_as_one_task, obstacle_in, tile_crossings
from .partitioning.valid_shapes import ValidShapes
from .partitioning.vector_cores import core_holding, is_mixed
from .rings.messages import is_send, no_ring
from .rings.pairs import whole_tasks
from .rings.slots import pass_through_rings


@dataclass(frozen=True)
class SplitMixedSubgraphs(ModulePass):
    """Parts cube work from vector work where the two cannot be one task, and makes 2201's rings."""

    name = "split-mixed-subgraphs"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = chip_of(op)
        with whole_tasks(op):
            for function in roots(op):
                if chip.joins_cores:
                    _split(function, chip)
                else:
                    _make_rings(function)


def _make_rings(function: func.FuncOp) -> None:
    senders = {subgraph_of(op): op for op in ops_of_kind(function, TransferOp) if is_send(op)}
    if None in senders:
        raise no_ring(senders[None], "this copy has no subgraph id")
    for subgraph in subgraphs_of(function) if senders else ():
        if subgraph.id in senders:
            pass_through_rings(subgraph)


def _split(function: func.FuncOp, chip: Chip) -> None:
    kept = _keep_or_forget_ids(function, chip)
    transfers = (x for x in function.walk() if isinstance(x, TransferOp) and x not in kept)
    if moves := list(filter(_changes_core, transfers)):
        valid = ValidShapes(function)
        rerouted = [(move, _through_memory(move, valid)) for move in moves]
        for move, results in rerouted:
            remark(move, f"{move.name} goes through global memory, as it is in no mixed task")
            replace(move, results)


def _keep_or_forget_ids(function: func.FuncOp, chip: Chip) -> set[Operation]:
    """Gives the ops of the mixed subgraphs that stay."""
    ids, kept = SubgraphIds(function), set[Operation]()
    for subgraph in subgraphs_of(function):
        ops = list(subgraph.walk())
        if not is_mixed(ops):
            continue
        if (obstacle := _obstacle(subgraph, ops, chip)) is None:
            kept.update(ops)
            continue
        remark(obstacle.op, f"mixed subgraph {subgraph.id} is taken apart: {obstacle.reason}")
        for op in ops:
            set_subgraph(op, None)
            if isinstance(op, CrossCoreOp):
                drop_handshake(op)
    ids.close_gaps()
    return kept


def _obstacle(subgraph: Subgraph, ops: Sequence[Operation], chip: Chip) -> Obstacle | None:
    if (obstacle := obstacle_in(ops)) is not None:
        return obstacle
    for other, tile in tile_crossings(ops):
        if core_holding(tile) is not Core.AIV:
            return Obstacle(other, f"{value_name(tile)} crosses its boundary, and is not in ub")
        if subgraph_of(other) is None:
            return Obstacle(other, f"it shares {value_name(tile)} with this op, which has no id")
    if not fits_as_one_task(subgraph.ops, chip):
        return Obstacle(ops[0], "its tiles do not fit into a cube core and its two vector cores")
    return None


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
