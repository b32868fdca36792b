"""Moves the tiles that the root's loops and branches yield into global memory."""

from __future__ import annotations

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue, Use
from xdsl.rewriter import InsertPoint

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.ops.alloc import AllocOp
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.types.indices import Index
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ..analysis.carries import Carry, Channel, channels, send
from ..analysis.routes import WORKING_SPACES
from ..analysis.subgraphs import outermost_ops
from .editing import SubgraphIds, builder_at, erase_unused, new_workspace
from .roles import given_subgraph
from .valid_shapes import ValidShapes


def carry_through_memory(function: func.FuncOp, ids: SubgraphIds) -> list[Operation]:
    """Gives the loads that now stand for the carried tiles.

    They have no id. Each may be repeated wherever its result is visible.
    """
    found = [
        (op, channel)
        for op, subgraph in outermost_ops(function)
        for channel in (channels(op) if subgraph is None else ())
        if any(map(_is_tile, channel.carries()))
    ]
    if not found:
        return []
    valid = ValidShapes(function)
    return [load for op, channel in found for load in _rewrite(op, channel, valid, ids)]


def _rewrite(
    op: Operation, channel: Channel, valid: ValidShapes, ids: SubgraphIds
) -> list[Operation]:
    tiles = list(filter(_is_tile, channel.carries()))
    write_slots, read_slots = _slots(op, channel)
    loads: list[Operation] = []
    sent = [value for carry in tiles for value in carry.values]
    for carry in tiles:
        tile = Shaped.of(carry.targets[0])
        if tile.space not in WORKING_SPACES:
            raise CompileError.at(
                op,
                f"{op.name} stays in the root, so it cannot yield a tile in {tile.space}",
                "only a loop or branch that runs on one kind of core can be part of a subgraph",
            )
        corner = (0,) * tile.rank
        buffer = new_workspace(op, tile._replace(shape=(2,) * len(read_slots[0]) + tile.shape))
        for use, slot in zip(carry.sources, write_slots):
            _store(use, buffer, (*slot, *corner), ids)
        for target, slot in zip(carry.targets, read_slots):
            point = _first_sight(target)
            sizes = valid.emit(target, point, op)
            load = builder_at(point, op, None).op(
                CopyInOp,
                [buffer],
                tile,
                offsets=[(*slot, *corner)],
                valid=() if sizes == tile.shape else sizes,
                name=target.name_hint,
            )
            target.replace_all_uses_with(load.result)
            loads.append(load)
    channel.drop(_is_tile)
    erase_unused(value for value in sent if isinstance(value.owner, AllocOp))
    return loads


def _slots(op: Operation, channel: Channel) -> tuple[list[tuple[Index, ...]], ...]:
    """The half of the buffer that each sender writes, and the half that each receiver reads.

    An iteration of `scf.for` may still need the old tile after it has made the new one, so the
    halves take turns. Elsewhere the two happen in different blocks, and one copy is enough.
    """
    if not isinstance(op, scf.ForOp):
        return [()] * len(channel.senders), [()] * len(channel.receivers)
    current, final = channel.extend(INDEX)
    current.name_hint = "slot"
    builder = builder_at(InsertPoint.at_start(op.body.block), op, None)
    following = builder.sub(1, current)
    for (sender, _), slot in zip(channel.senders, (0, following)):
        send(sender, builder.value(slot))
    return [(0,), (following,)], [(current,), (final,)]


def _store(use: Use, buffer: SSAValue, offsets: tuple[Index, ...], ids: SubgraphIds) -> None:
    """The producer's subgraph stores the tile. One from elsewhere needs a task that copies it."""
    sender = use.operation
    value = sender.operands[use.index]
    producer = value.owner
    if isinstance(producer, AllocOp):
        return
    if (
        isinstance(producer, Operation)
        and producer.parent is sender.parent
        and given_subgraph(producer) is not None
    ):
        builder = builder_at(InsertPoint.after(producer), producer, given_subgraph(producer))
    else:
        builder = builder_at(InsertPoint.before(sender), sender, ids.new())
    builder.op(CopyOutOp, [value, buffer], offsets=[(), offsets])


def _first_sight(target: SSAValue) -> InsertPoint:
    owner = target.owner
    return InsertPoint.at_start(owner) if isinstance(owner, Block) else InsertPoint.after(owner)


def _is_tile(carry: Carry) -> bool:
    return is_tensor(carry.targets[0])
