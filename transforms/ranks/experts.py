"""Expands a moe opcode: gives its results room, and hands its work to the part that knows it."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from xdsl.ir import SSAValue

from ...tile_dialect.ops import moe
from ...tile_dialect.ops.distributed import GroupSizeOp
from ...tile_dialect.types.shaped import Shaped, is_memref
from . import arrival, combine, dispatch
from .emitter import Emitter, Place, Tokens

_EXPANSIONS: dict[type, Callable[..., Tokens]] = {
    moe.SendToRoutingExpertOp: dispatch.send_routed,
    moe.SendToSharedExpertOp: dispatch.send_shared,
    moe.CopyToLocalExpertOp: dispatch.copy_local,
    moe.DispatchSetFlagOp: dispatch.set_flags,
    moe.FfnSchedOp: arrival.schedule,
    moe.FfnBatchingOp: arrival.pack,
    moe.FfnCombineInfoOp: arrival.pack,
    moe.FfnValidCountOp: arrival.count_valid,
    moe.CombineSendOp: combine.send,
    moe.CombineReceiveOp: combine.receive,
}
"""Each takes the emitter, and then the memref to fill if its opcode has a result."""


def expand_moe(emitter: Emitter) -> list[SSAValue]:
    """The values that stand for the op's results. It makes tasks of its own, whatever its id."""
    op, builder = emitter.op, emitter.builder
    builder.subgraph = None
    if (most := cast(moe.MoeOp, op).most_ranks(emitter.sig)) is not None:
        emitter.require_at_most(emitter.ask(GroupSizeOp), most, moe.too_many_ranks(most))
    outputs = [builder.alloc(Shaped.of(result), result.name_hint) for result in op.outputs]
    for number, (output, result) in enumerate(zip(outputs, op.outputs)):
        if result.uses and (number or not _fills(emitter)):
            emitter.spread_copy(None, Place(output), Shaped.of(output).shape)
    filled = (outputs or emitter.inputs[-1:])[:1] if op.gives else ()
    tokens = _EXPANSIONS[type(op)](emitter, *filled)
    pairs = zip(outputs, op.outputs)
    values = [x if is_memref(result) else emitter.as_tensor(x) for x, result in pairs]
    return values + [emitter.join(tokens) for _ in op.results[len(values) :]]


def _fills(emitter: Emitter) -> bool:
    """Whether the op is sure to write all of its first result."""
    op, sig = emitter.op, emitter.sig
    if isinstance(op, moe.FfnSchedOp | moe.FfnValidCountOp):
        return len(op.tiles(sig).experts) == sig.results[0].shape[0]
    return not isinstance(op, moe.FfnOp) and len(moe.MoeOp.rows(sig)) == sig.results[0].shape[0]
