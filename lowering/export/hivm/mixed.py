"""What HIVM demands of a mixed leaf: its two vector cores are always addressed as a pair."""

from __future__ import annotations

from ....tile_dialect.ops.copy_special import L0cCopyUbDualDstOp
from ....tile_dialect.types.shaped import Shaped
from ... import npu
from ..refusals import UnsupportedError
from ..uses import Subview, Use

ONE_CORE_ONLY = (
    "it addresses the vector cores of a mixed leaf only as a pair; "
    "compile with --tile-compile=mix-cores=false"
)
NO_RINGS = "it has no rings between the cores of 2201; compile with --tile-compile=mix-cores=false"


def cross_flag_text(op: npu.CrossFlagOp) -> str | None:
    """On the cube core one op stands for two: the later of two sets, the earlier of two waits."""
    flag, (unit, _) = op.flag, op.place
    is_set = isinstance(op, npu.SetCrossFlagOp)
    if unit is npu.Unit.AIC and _has_twin_before(op) != is_set:
        return None
    core = "CUBE" if unit is npu.Unit.AIC else "VECTOR"
    pipes = f"<PIPE_{flag.source_pipe}>, <PIPE_{flag.target_pipe}>"
    name = "sync_block_set" if is_set else "sync_block_wait"
    return f"hivm.hir.{name}[<{core}>, {pipes}] flag = {flag.event}"


def _has_twin_before(op: npu.CrossFlagOp) -> bool:
    """Whether the same op for the other vector core comes before it, and not after."""
    others = {npu.Unit.AIV0: npu.Unit.AIV1, npu.Unit.AIV1: npu.Unit.AIV0}
    twin = tuple(others.get(x, x) if isinstance(x, npu.Unit) else x for x in op.flag)
    for step in ("prev_op", "next_op"):
        near = getattr(op, step)
        while isinstance(near, npu.SyncOp):
            if isinstance(near, type(op)) and near.flag == twin:
                return step == "prev_op"
            near = getattr(near, step)
    raise UnsupportedError(ONE_CORE_ONLY)


def whole_halves(product: Subview) -> tuple[int, int] | None:
    """The axis and the size that a product must have for the fixpipe to halve it evenly.

    In an edge tile that is more than is valid, and the rest is computed from padding.
    """
    for user in (use.operation for use in product.memref.uses):
        if isinstance(user, npu.CopyOp) and user.opcode is L0cCopyUbDualDstOp:
            axis = Use.of(user).halved_axis()
            return axis, 2 * Shaped.of(user.parts.outs[0].memref).shape[axis]
    return None
