"""`bypass-l2`: keeps data that is read only once out of L2, where it would push out the rest.

    scf.for %row = %c0 to %rows step %c16 {
      %t = tile.copy_in %x[%row, 0] {bypass_l2} : (!gm) -> tensor<16x512xf32, #tile.space<ub>>

It marks a load that is the only use of an argument, if no two of its iterations touch the same
element. It leaves alone a program whose tensors all fit in L2, and a load that states `bypass_l2`
either way. Values never change.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.ops.copy import LoadOp
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.transfer import BYPASS_L2, with_leading_ones
from ..tile_dialect.program import roots
from ..tile_dialect.types.shaped import Shaped, is_memref
from ..tile_dialect.xdsl_compat.walking import ops_of_kind
from .analysis.bounds import Bounds
from .analysis.loops import loops_around
from .analysis.overlap import AffineWindow, overlap_across_iterations


@dataclass(frozen=True)
class BypassL2(ModulePass):
    """Marks the loads of data that is read once, so that they leave L2 to the rest."""

    name = "bypass-l2"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = chip_of(op)
        for function in roots(op):
            if _footprint(function) > chip.l2_size:
                bounds = Bounds()
                for load in _sole_loads(function):
                    if _may_bypass(load, chip) and _reads_once(load, bounds):
                        load.attributes.setdefault(BYPASS_L2.name, UnitAttr())


def _footprint(function: func.FuncOp) -> int:
    """The bytes of its tensors of known size."""
    allocated = (op.memref for op in ops_of_kind(function, memref.AllocOp))
    tensors = map(Shaped.of, (*filter(is_memref, function.args), *allocated))
    return sum(tensor.storage_bytes for tensor in tensors if tensor.is_static)


def _sole_loads(function: func.FuncOp) -> Iterator[LoadOp]:
    for argument in filter(is_memref, function.args):
        users = list(_users(argument))
        if len(users) == 1 and isinstance(users[0], LoadOp):
            yield users[0]


def _users(tensor: SSAValue) -> Iterator[Operation]:
    """Looks through the aliases that are made once, outside all loops."""
    for user in (use.operation for use in tensor.uses):
        if isinstance(user, Opcode) and user.is_alias and not loops_around(user):
            yield from _users(user.result)
        elif not isinstance(user, memref.DimOp):
            yield user


def _may_bypass(load: LoadOp, chip: Chip) -> bool:
    """Short rows need L2: each takes only a part of what HBM sends, and its neighbours the rest."""
    sig = load.signature
    source, tile = load.ends(sig)
    if BYPASS_L2 not in load.options or len(load.inputs) > 1 or not tile.on_chip:
        return False
    row = load.crossed(sig, tile.shape)[-1]
    run = prod(tile.shape) if row == source.shape[-1] else row
    return source.dtype.bytes_of(run) >= chip.hbm_sector


def _reads_once(load: LoadOp, bounds: Bounds) -> bool:
    """Whether no two iterations of the loops around it read the same element."""
    sig, (_, (offsets,), valid, _) = load.signature, load.parts
    rank = sig.inputs[0].rank
    sizes = with_leading_ones(load.crossed(sig, valid or sig.results[0].shape), rank)
    window = AffineWindow.of(offsets or (0,) * rank, sizes, loops_around(load), bounds)
    return not overlap_across_iterations(window, window, bounds)
