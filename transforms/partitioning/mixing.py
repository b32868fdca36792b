"""Whether a subgraph with both cube and vector work can run as one task, on three cores."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.printing import PrintOp
from ...tile_dialect.ops.sync import CrossCoreOp
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.program import RING_MARK, Effects, storage_of
from ...tile_dialect.types.shaped import is_memref, is_tensor
from ..analysis.capacity import Capacity
from ..analysis.subgraphs import defined_by
from .vector_cores import TwoCoresError, core_holding, flows_of, pinned_cores, share_out

MOST_HANDSHAKES = 7
"""Of the 11 ids between two cores, the compiler may need 4."""


class Obstacle(NamedTuple):
    op: Operation
    reason: str


def obstacle_in(ops: Sequence[Operation]) -> Obstacle | None:
    """What keeps these from being one task. They are all the ops, the nested ones too."""
    try:
        pinned_cores(list(flows_of(ops)))
    except TwoCoresError as error:
        return Obstacle(error.op, "this needs tiles of both vector cores")
    effects = Effects({})
    written = {storage_of(x) for op in ops for x, writes in effects.of_op(op) if writes}
    handshakes: set[tuple[object, ...]] = set()
    for op in ops:
        if isinstance(op, GetDataOp | PrintOp) and any(
            is_tensor(x) or (is_memref(x) and storage_of(x) in written) for x in op.operands
        ):
            return Obstacle(op, "a scalar unit reads here what the subgraph makes")
        if isinstance(op, CrossCoreOp) and RING_MARK not in op.attributes:
            handshakes.add(op.handshake)
            if len(handshakes) > MOST_HANDSHAKES:
                return Obstacle(op, f"it has more than {MOST_HANDSHAKES} different handshakes")
    return None


def tile_crossings(ops: Sequence[Operation]) -> Iterator[tuple[Operation, SSAValue]]:
    """The tiles that enter or leave these ops, each with the op outside that makes or uses it."""
    inside, own = set(ops), defined_by(ops)
    for op in ops:
        for tile in (x for x in op.operands if is_tensor(x) and x not in own):
            owner = tile.owner
            yield owner if isinstance(owner, Operation) else owner.parent_op() or op, tile
        for tile in filter(is_tensor, op.results):
            yield from ((use.operation, tile) for use in tile.uses if use.operation not in inside)


def fits_as_one_task(outermost: Sequence[Operation], chip: Chip) -> bool:
    ops = [inner for op in outermost for inner in op.walk()]
    moves = [
        op
        for op in ops
        if isinstance(op, TransferOp)
        and {core_holding(x) for x in (op.operands[0], *op.outputs)} == set(Core)
    ]
    shared = [*moves, *(tile for move in moves for tile in move.outputs)]
    shares = share_out(list(flows_of(ops)))
    return Capacity(chip, mixed=True).fits_mixed(outermost, shared, {**shares.values, **shares.ops})
