"""The copy family: loads, stores, and moves between on-chip memories.

ND and NZ are ways to store a matrix, and every operand is indexed as the logical matrix. So of the
formats that a `mode` names only DN, the transposed one, changes which element goes where.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..chips import Chip
from ..diagnostics import OpError
from ..hardware.units import PATH_PIPES, Space
from ..types.shaped import Shape, Shaped
from .binary_scalar import MaximumScalarOp
from .cast import CastOp
from .copy_fixpipe import SCALE, FixpipeOp
from .facts import Calc, Fact
from .opcode import Needs, Opcode, Signature
from .options import Kind, Option
from .sync import SUB_BLOCK, check_sub_block
from .transfer import (
    ANYWHERE,
    ATOMIC_ADD,
    BYPASS_L2,
    GLOBAL,
    INPLACE,
    RELU,
    RING,
    TILES,
    TransferOp,
    only,
)

L1_LOAD_MODE = Option.choice("mode", "nd2nz", "nd2nd", "nz2nz", "dn2nz")
L0C_STORE_MODE = Option.choice("mode", "nz2nd", "nz2nz", "nd2nd", "nz2dn")


class LoadOp(TransferOp):
    """`r = src[offsets : offsets + r.valid]`. Without `valid`, the whole tile is loaded.

    Given a tile as a second operand, it loads into that at its offsets and keeps the rest. With
    `bypass_l2` it reads from HBM and leaves L2 as it is, which changes only the time.
    """

    calc = Calc.MOVE_IN
    input_counts = (1, 2)
    sources = GLOBAL
    clips = False

    @classmethod
    def check_spaces(cls, sig: Signature) -> None:
        super().check_spaces(sig)
        if len(sig.inputs) == 2 and sig.inputs[1].space is Space.GM:
            raise OpError("loads into a tile, not a memref; use tile.assemble")


class StoreOp(TransferOp):
    """`dst[offsets : offsets + x.valid] = x`. With `atomic_add` it adds."""

    calc = Calc.MOVE_OUT
    input_counts = (2,)
    targets = only(Space.GM)
    options = (ATOMIC_ADD,)


class MoveOp(TransferOp):
    """A window of a tile, as a new tile or written into a second operand."""

    input_counts = (1, 2)


class WholeCopyOp(TransferOp):
    """A copy of all of a value."""

    only_moves = True
    takes_offsets = False

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        return sig.inputs[0].shape

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        cls.compare_shapes(sig)

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        return (tuple(range(sig.inputs[0].rank)),)


class FixpipeStoreOp(FixpipeOp, StoreOp):
    """`c, scales?, dst`: a store that may apply `relu`, scale and convert."""

    input_counts = (2, 3)
    options = (ATOMIC_ADD, RELU, SCALE)

    @property
    def stores_product(self) -> bool:
        owner = self.operands[0].owner
        return isinstance(owner, Opcode) and owner.calc is Calc.MATMUL

    def decompose(self) -> Sequence[Opcode] | None:
        """A whole product leaves l0c through the fixpipe. Any other tensor goes through ub."""
        sig, (inputs, offsets, _, _) = self.signature, self.parts
        if not self.uses_fixpipe(sig):
            return None
        if self.stores_product or self.is_scaled(sig) or self.swapped_axes(sig):
            if isinstance(self, L0cCopyOutOp):
                return None
            return [L0cCopyOutOp.get(inputs, (), self.option_attributes(), offsets=offsets)]
        source, target = self.ends(sig)
        value, ops = inputs[0], list[Opcode]()
        if sig.options[RELU.name]:
            ops.append(MaximumScalarOp.get([value], [source.tensor()], {"scalar": 0}))
            value = ops[-1].result
        if source.dtype is not target.dtype:
            ops.append(CastOp.get([value], [Shaped(source.shape, target.dtype).tensor()]))
            value = ops[-1].result
        adds = {ATOMIC_ADD.name: True} if sig.options[ATOMIC_ADD.name] else {}
        return [*ops, CopyOutOp.get([value, inputs[1]], (), adds, offsets=offsets)]


class CopyInOp(LoadOp):
    """A load into any space. With `inplace`, an in-place view for the time of outlining."""

    name = "tile.copy_in"
    registers_spaces = False
    facts = Fact.COPY_IN | Fact.DYNAMIC_UNALIGNED
    targets = only(None, Space.GM, *(to for source, to in PATH_PIPES if source is Space.GM))
    options = (INPLACE, BYPASS_L2)


class CopyOutOp(FixpipeStoreOp):
    """`x, scales?, dst`: a store from any space. From l0c it goes through the fixpipe."""

    name = "tile.copy_out"
    registers_spaces = False
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    sources = only(None, *(source for source, to in PATH_PIPES if to is Space.GM))

    @classmethod
    def uses_fixpipe(cls, sig: Signature) -> bool:
        asks = sig.options[RELU.name] or cls.is_scaled(sig)
        return sig.inputs[0].space is Space.L0C or (sig.inputs[0].space is None and asks)


class UbCopyInOp(LoadOp):
    """A load into ub."""

    name = "tile.ub_copy_in"
    facts = Fact.COPY_IN | Fact.DYNAMIC_UNALIGNED
    targets = only(Space.UB)
    options = (BYPASS_L2, SUB_BLOCK)

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        check_sub_block(sig)


class UbCopyOutOp(StoreOp):
    """A store from ub."""

    name = "tile.ub_copy_out"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    sources = only(Space.UB)
    options = (ATOMIC_ADD, SUB_BLOCK)

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        check_sub_block(sig)


class L1CopyInOp(LoadOp):
    """A load into l1. With `mode` dn2nz the source is transposed, and the offsets are its own."""

    name = "tile.l1_copy_in"
    facts = Fact.COPY_IN | Fact.DYNAMIC_UNALIGNED
    targets = only(Space.L1)
    options = (L1_LOAD_MODE, BYPASS_L2)


class L1CopyOutOp(StoreOp):
    """A store from l1."""

    name = "tile.l1_copy_out"
    archs = (2201,)
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    sources = only(Space.L1)


class L0cCopyOutOp(FixpipeStoreOp):
    """`c, scales?, dst`: a store through the fixpipe. With `mode` nz2dn it transposes."""

    name = "tile.l0c_copy_out"
    facts = Fact.COPY_OUT | Fact.DYNAMIC_UNALIGNED
    sources = only(None, Space.L0C)
    options = (*FixpipeStoreOp.options, L0C_STORE_MODE)


class L1ToL0aOp(MoveOp):
    """A window of l1, as the left operand of a matmul."""

    name = "tile.l1_to_l0a"
    facts = Fact.DYNAMIC_UNALIGNED
    sources = only(Space.L1)
    targets = only(Space.L0A)


class L1ToL0bOp(MoveOp):
    """A window of l1, as the right operand of a matmul."""

    name = "tile.l1_to_l0b"
    facts = Fact.DYNAMIC_UNALIGNED
    sources = only(Space.L1)
    targets = only(Space.L0B)


class L1ToL0AtOp(MoveOp):
    """A window of l1, transposed into l0a. The offsets are in the source's axes."""

    name = "tile.l1_to_l0_at"
    printed = "L1_TO_L0At"
    facts = Fact.DYNAMIC_UNALIGNED
    sources = only(Space.L1)
    targets = only(Space.L0A)
    swaps_axes = True


class L1ToL0BtOp(MoveOp):
    """A window of l1, transposed into l0b. The offsets are in the source's axes."""

    name = "tile.l1_to_l0_bt"
    printed = "L1_TO_L0Bt"
    facts = Fact.DYNAMIC_UNALIGNED
    sources = only(Space.L1)
    targets = only(Space.L0B)
    swaps_axes = True


class L1ToBtOp(MoveOp):
    """A bias row. 16-bit floats widen to f32."""

    name = "tile.l1_to_bt"
    facts = Fact.COPY_IN | Fact.DYNAMIC_UNALIGNED
    sources = only(Space.L1)
    targets = only(Space.BIAS)


class L1ToL1Op(MoveOp):
    """A move inside l1."""

    name = "tile.l1_to_l1"
    facts = Fact.UNARY
    sources = only(Space.L1)
    targets = only(Space.L1)


class L1CopyUbOp(MoveOp):
    """A move from l1 to a vector core."""

    name = "tile.l1_copy_ub"
    archs = (3510,)
    calc = Calc.MOVE_OUT
    facts = Fact.CROSS_L1_UB
    sources = only(Space.L1)
    targets = only(Space.UB)


class L0cToL1Op(FixpipeOp, MoveOp):
    """`c, scales?, into? -> r`: a move through the fixpipe, back to l1."""

    name = "tile.l0c_to_l1"
    printed = "L0C_COPY_L1"
    calc = Calc.MOVE_OUT
    facts = Fact.CROSS_L1_UB | Fact.DYNAMIC_UNALIGNED
    sources = only(Space.L0C)
    targets = only(Space.L1)
    input_counts = (1, 2, 3)
    options = (RELU, SCALE)


class L0cCopyUbOp(FixpipeOp, MoveOp):
    """`c, scales?, into? -> r`: a move through the fixpipe, to the vector core `sub_block`."""

    name = "tile.l0c_copy_ub"
    archs = (3510,)
    calc = Calc.MOVE_OUT
    facts = Fact.CROSS_L1_UB
    sources = only(Space.L0C)
    targets = only(Space.UB)
    input_counts = (1, 2, 3)
    options = (RELU, SCALE, Option("sub_block", Kind.INTEGER, default=0), RING)

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        check_sub_block(sig)


class UbCopyL1Op(MoveOp):
    """A move from a vector core to l1."""

    name = "tile.ub_copy_l1"
    archs = (3510,)
    calc = Calc.MOVE_IN
    facts = Fact.CROSS_L1_UB
    sources = only(Space.UB)
    targets = only(Space.L1)
    options = (RING,)


class CopyUbToUbOp(MoveOp):
    """A move inside ub."""

    name = "tile.copy_ub_to_ub"
    printed = "UB_TO_UB"
    facts = Fact.UNARY
    sources = only(Space.UB)
    targets = only(Space.UB)


class RegisterCopyOp(WholeCopyOp):
    """A copy into a new ub buffer, to break aliasing."""

    name = "tile.register_copy"
    calc = Calc.SYS
    sources = targets = only(None, Space.UB)


class DuplicateOp(WholeCopyOp):
    """A copy of a value, as a whole tensor."""

    name = "tile.duplicate"
    registers_spaces = True
    sources = ANYWHERE
    targets = only(None)


class ConvertOp(WholeCopyOp):
    """The same value in another space. `generate-moves` finds the way there."""

    name = "tile.convert"
    calc = Calc.SYS
    facts = Fact.LASTUSE
    targets = TILES

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        """It names no one path, so it lacks none."""


def move_between(source: Space, target: Space, swaps_axes: bool = False) -> type[MoveOp] | None:
    """The opcode for a path between two on-chip memories."""
    wanted = (only(source), only(target), swaps_axes)
    moves = MoveOp.__subclasses__()
    return next((op for op in moves if (op.sources, op.targets, op.swaps_axes) == wanted), None)
