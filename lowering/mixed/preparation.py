"""Readies the tiles of a mixed leaf for conversion to buffers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Operation, SSAValue, Use
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Core, Pipe, Space
from ...tile_dialect.ops.copy import CopyUbToUbOp
from ...tile_dialect.ops.copy_special import L0cCopyUbDualDstOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.sync import CrossCoreOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ...transforms.analysis.carries import carries
from ...transforms.partitioning.mixing import Obstacle, obstacle_in
from ...transforms.partitioning.vector_cores import flows_of, is_mixed, pinned_cores
from .. import npu
from ..analysis.coalescing import reused_input
from ..leaves import Leaf
from ..npu import Unit


def prepare_if_mixed(leaf: Leaf) -> bool:
    """Says whether the leaf is mixed. Raises `CompileError` if it cannot be one task."""
    ops, chip, has_rings = list(leaf.function.body.walk()), leaf.chip, bool(leaf.rings)
    if not (has_rings or is_mixed(ops)):
        return False
    obstacle = Obstacle(ops[0], f"on {chip} a task runs on either an {Core.AIV} or an {Core.AIC}")
    if has_rings or chip.joins_cores:
        obstacle = obstacle_in(ops)
    if obstacle is not None:
        raise CompileError.at(
            obstacle.op,
            f"a subgraph with both cube and vector work cannot be one task: {obstacle.reason}",
            "give each kind of work its own id",
        )
    _copy_carried_halves(ops)
    _part_common_tiles(list(leaf.function.body.walk()))
    _lower_handshakes([op for op in ops if isinstance(op, CrossCoreOp)])
    return True


def _copy_carried_halves(ops: Sequence[Operation]) -> None:
    """The halves of a copy to both vector cores have one address. A loop or branch that yielded one
    in place could tie the halves of other such copies to that address too.
    """
    halves: set[SSAValue] = set()
    for op in ops:
        if isinstance(op, L0cCopyUbDualDstOp):
            halves.update(op.outputs)
        elif isinstance(op, Opcode) and (n := reused_input(op)) is not None:
            halves.update(op.outputs if op.inputs[n] in halves else ())
    for use in [use for op in ops for carry in carries(op) for use in carry.sources]:
        if use.operation.operands[use.index] in halves:
            _copy(use)


def _copy(use: Use) -> None:
    user = use.operation
    tile = user.operands[use.index]
    copy = TileBuilder.before(user).op(CopyUbToUbOp, [tile], Shaped.of(tile))
    user.operands[use.index] = copy.result


def _takeovers(op: Operation) -> Iterator[tuple[Use, SSAValue]]:
    """The operands whose buffer may pass on to another value, each with that value."""
    for carry in carries(op):
        yield from ((use, carry.targets[0]) for use in carry.sources)
    if isinstance(op, Opcode) and (number := reused_input(op)) is not None:
        yield Use(op, number), op.result


def _part_common_tiles(ops: Sequence[Operation]) -> None:
    """A tile that both vector cores may need must not lend its buffer to a tile of only one."""
    pinned = pinned_cores(list(flows_of(ops)))
    for use, heir in [takeover for op in ops for takeover in _takeovers(op)]:
        user = use.operation
        tile = user.operands[use.index]
        if not is_tensor(tile) or Shaped.of(tile).space is not Space.UB or tile in pinned:
            continue
        maker = tile.owner
        fresh = (
            isinstance(maker, Opcode) and len(maker.results) == 1 and reused_input(maker) is None
        )
        if fresh and tile.has_one_use():
            continue
        if isinstance(maker, Opcode) and not maker.inputs:
            Rewriter.insert_op(again := maker.clone(), InsertPoint.before(user))
            user.operands[use.index] = again.result
        elif heir in pinned:
            _copy(use)


def _lower_handshakes(ops: Sequence[CrossCoreOp]) -> None:
    """Each joins the cube core to both vector cores. Ids are given anew, as fewer are usable."""
    events: dict[tuple[object, ...], int] = {}
    for op in ops:
        given, event = op.signature.options, events.setdefault(op.handshake, len(events))
        kind = npu.SetCrossFlagOp if op.raises else npu.WaitCrossFlagOp
        for vector in (Unit.AIV0, Unit.AIV1):
            source, target = (
                Unit.AIC if given[end] == Core.AIC else vector for end in ("src_core", "dst_core")
            )
            pipes = Pipe(given["src_pipe"]), Pipe(given["dst_pipe"])
            flag = npu.CrossFlag(source, pipes[0], target, pipes[1], event)
            TileBuilder.before(op).insert(kind.get(flag))
