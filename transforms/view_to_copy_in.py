"""`view-to-copy-in` and `copy-in-to-view`: the views of global tensors, around outlining.

An `inplace` view becomes a `copy_in` that keeps the `inplace` as its marker, and still only names
a window. The second pass turns exactly those back. A view into an on-chip space is a load, and
stays one. Values are the same after each pass.

    %w = tile.view %y[16, 0] {inplace} : (!gm) -> !half
    %t = tile.view %x[24, 0] : (memref<32x64xf32>) -> tensor<16x64xf32, #tile.space<ub>>

    %w = tile.copy_in %y[16, 0] {inplace} : (!gm) -> !half
    %t = tile.copy_in %x[24, 0] valid [8, 64] : (memref<32x64xf32>) -> ...
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..tile_dialect.builder import TileBuilder
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.hardware import Space
from ..tile_dialect.indices import Indices
from ..tile_dialect.ops.call import CallOp
from ..tile_dialect.ops.copy import CopyInOp, LoadOp
from ..tile_dialect.ops.opcode import Opcode, Placement, Signature
from ..tile_dialect.ops.transfer import INPLACE
from ..tile_dialect.ops.view import ViewOp
from ..tile_dialect.program import roots
from ..tile_dialect.shaped import Shaped
from .subgraphs import subgraphs_of


@dataclass(frozen=True)
class ViewToCopyIn(ModulePass):
    """Turns views of global tensors into copy_ins, so that their windows can be parameters."""

    name = "view-to-copy-in"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in roots(op):
            views = [view for view in function.walk() if isinstance(view, ViewOp)]
            if views and not _is_outlined(function):
                for view in views:
                    _convert(view)


@dataclass(frozen=True)
class CopyInToView(ModulePass):
    """Restores the in-place views that view-to-copy-in replaced."""

    name = "copy-in-to-view"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        copies = [copy for copy in op.walk() if isinstance(copy, CopyInOp)]
        for copy in copies:
            if INPLACE.name in copy.attributes and INPLACE.read(copy.attributes[INPLACE.name]):
                _replace(copy, ViewOp, copy.parts.valid)


def _is_outlined(function: func.FuncOp) -> bool:
    return not subgraphs_of(function) and any(isinstance(op, CallOp) for op in function.walk())


def _convert(view: ViewOp) -> None:
    sig = view.signature
    source, target = view.ends(sig)
    if sig.options[INPLACE.name]:
        if not source.on_chip and not any(_pins_view(use.operation) for use in view.result.uses):
            _replace(view, CopyInOp, view.parts.valid)
    elif source.space is Space.GM and target.on_chip:
        if target.space not in CopyInOp.targets:
            raise CompileError.at(view, f"{view.name}: nothing loads from gm into {target.space}")
        _replace(view, CopyInOp, view.parts.valid or _clipped(view, sig))


def _pins_view(user: Operation) -> bool:
    """Whether `user` takes its own window of the view, which therefore needs none as a copy."""
    return isinstance(user, LoadOp) or (isinstance(user, Opcode) and user.shares_memory)


def _clipped(view: ViewOp, sig: Signature) -> Indices:
    """What a load must state to stop at the edge of its source, as the view does by default."""
    builder = TileBuilder.before(view)
    (source,), offsets, _, _ = view.parts
    valid = view.footprint(sig, Placement((_extents(source, builder),), offsets, ()), builder).valid
    return () if valid == sig.results[0].shape else valid


def _extents(tensor: SSAValue, builder: TileBuilder) -> Indices:
    if not _may_be_cut(tensor):
        return builder.extents(tensor)
    axes = range(Shaped.of(tensor).rank)
    return tuple(builder.insert(memref.DimOp(tensor, builder.value(n))).result for n in axes)


def _may_be_cut(tensor: SSAValue) -> bool:
    """Whether a memref is an alias that can be smaller than its type says."""
    while isinstance(alias := tensor.owner, Opcode):
        (tensor,), (offsets,), valid, _ = alias.parts
        fixed = Shaped.of(tensor).is_static and all(isinstance(at, int) for at in offsets)
        if valid or not fixed:
            return True
    return False


def _replace(op: Opcode, opcode: type[Opcode], valid: Indices) -> None:
    inputs, offsets, _, after = op.parts
    new = opcode.get(
        inputs, op.result_types, op.attributes, offsets=offsets, valid=valid, after=after
    )
    new.location = op.location
    Rewriter.replace_op(op, new)
