"""Makes in place the constant tiles that a loop starts with, which tiling leaves in gm."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import memref, scf
from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ...tile_dialect.ops.generate import VecDupOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.shaped import Shaped
from ..partitioning.editing import erase_unused, replace


def fill_in_place(members: Sequence[Operation]) -> list[Operation]:
    """Gives the ops, with a `vec_dup` for each that is the only load of a filled tensor."""
    return [_filled(op) or op for op in members]


def _filled(load: Operation) -> Operation | None:
    if not isinstance(load, CopyInOp) or len(load.inputs) > 1:
        return None
    tensor, tile = load.operands[0], Shaped.of(load.result)
    if not isinstance(tensor.owner, memref.AllocOp) or tile.space is not Space.UB:
        return None
    stores = [use.operation for use in tensor.uses if use.operation is not load]
    fills = [fill for store in stores if (fill := _fill_of(store))]
    if len(fills) < len(stores) or len({repr(x.signature.options) for x in fills}) != 1:
        return None
    attributes, valid = fills[0].option_attributes(), load.parts.valid
    made = TileBuilder.before(load).op(VecDupOp, [], tile, attributes=attributes, valid=valid)
    replace(load, made.results)
    for store, fill in zip(stores, fills):
        around = store.parent_op()
        Rewriter.erase_op(store)
        erase_unused(fill.results)
        while isinstance(around, scf.ForOp) and _does_nothing(around):
            around, idle = around.parent_op(), around
            Rewriter.erase_op(idle)
    Rewriter.erase_op(tensor.owner)
    return made


def _fill_of(store: Operation) -> VecDupOp | None:
    if not isinstance(store, CopyOutOp) or store.results or store.merge(store.signature):
        return None
    fill = store.operands[0].owner
    return fill if isinstance(fill, VecDupOp) and not fill.inputs else None


def _does_nothing(loop: scf.ForOp) -> bool:
    return not loop.results and all(op.dialect_name() in ("scf", "arith") for op in loop.walk())
