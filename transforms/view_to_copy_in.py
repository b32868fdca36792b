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

from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..tile_dialect.building import Builder
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.hardware.units import Space
from ..tile_dialect.ops.call import CallOp
from ..tile_dialect.ops.copy import CopyInOp, LoadOp
from ..tile_dialect.ops.opcode import Opcode, Placement, Signature
from ..tile_dialect.ops.transfer import INPLACE
from ..tile_dialect.ops.view import ViewOp
from ..tile_dialect.program import roots
from ..tile_dialect.tile_builder import TileBuilder
from ..tile_dialect.types.indices import Indices
from ..tile_dialect.types.shaped import Shaped
from .analysis.subgraphs import subgraphs_of
from .authoring.rewriting import Replacement, RewritePass


@dataclass(frozen=True)
class ViewToCopyIn(RewritePass):
    """Turns views of global tensors into copy_ins, so that their windows can be parameters."""

    name = "view-to-copy-in"
    selects = (ViewOp,)

    def functions(self, module: ModuleOp) -> list[func.FuncOp]:
        return [function for function in roots(module) if not _is_outlined(function)]

    def rewrite(self, view: ViewOp, b: Builder) -> Replacement:
        sig = view.signature
        source, target = view.ends(sig)
        if sig.options[INPLACE.name]:
            stays = source.on_chip or any(_pins_view(use.operation) for use in view.result.uses)
            return None if stays else _as(CopyInOp, view, view.parts.valid)
        if source.space is not Space.GM or not target.on_chip:
            return None
        if target.space not in CopyInOp.targets:
            raise CompileError.at(view, f"{view.name}: nothing loads from gm into {target.space}")
        return _as(CopyInOp, view, view.parts.valid or _clipped(view, sig))


@dataclass(frozen=True)
class CopyInToView(RewritePass):
    """Restores the in-place views that view-to-copy-in replaced."""

    name = "copy-in-to-view"
    selects = (CopyInOp,)

    def rewrite(self, copy: CopyInOp, b: Builder) -> Replacement:
        marker = copy.attributes.get(INPLACE.name)
        return (
            _as(ViewOp, copy, copy.parts.valid)
            if marker is not None and INPLACE.read(marker)
            else None
        )


def _is_outlined(function: func.FuncOp) -> bool:
    return not subgraphs_of(function) and any(isinstance(op, CallOp) for op in function.walk())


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


def _as(opcode: type[Opcode], op: Opcode, valid: Indices) -> Opcode:
    inputs, offsets, _, after = op.parts
    return opcode.get(
        inputs, op.result_types, op.attributes, offsets=offsets, valid=valid, after=after
    )
