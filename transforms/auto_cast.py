"""`auto-cast`: runs an op in f32 where the chip has no f16 or bf16 form of it.

    %s = tile.add %a, %b : (!bf16, !bf16) -> !bf16

becomes

    %wide_a = tile.cast %a : (!bf16) -> !f32
    %wide_b = tile.cast %b : (!bf16) -> !f32
    %wide = tile.add %wide_a, %wide_b : (!f32, !f32) -> !f32
    %s = tile.cast %wide {mode = "rint"} : (!f32) -> !bf16

The ops are those with a `NO_FP16` or `NO_BF16` fact for the chip, on tensors that have no space.
It guarantees the same values. Rounding first to f32 does no harm to `+ - * /` and `sqrt`, because
f32 has over twice the significant bits of either type.

The result of an op that cannot round, such as a maximum, goes to the next widened op in f32, also
through views, transposes and concatenations. With `excess-precision` every result does, which
changes values. The user's own casts stay, unless they are of small integers and round nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import FloatAttr, ModuleOp, f32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.dtypes import DType
from ..tile_dialect.ops.binary import AddOp, MulOp, SubOp
from ..tile_dialect.ops.binary_scalar import AddScalarOp, MulScalarOp, SubScalarOp
from ..tile_dialect.ops.broadcast import BrcbOp, ExpandOp
from ..tile_dialect.ops.cast import CastOp
from ..tile_dialect.ops.facts import Fact
from ..tile_dialect.ops.layout import ConcatOp, PermutingLoadOp, TransposeVnchwconvOp
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.options import Kind
from ..tile_dialect.ops.view import ReshapeOp, ViewOp
from ..tile_dialect.program import own_subgraph
from ..tile_dialect.tile_builder import TileBuilder
from ..tile_dialect.types.shaped import Shaped, is_tensor
from .tensor.producers import is_plain
from .tensor.ranges import small_integers

_PREFIXES = {DType.F16: "NO_FP16", DType.BF16: "NO_BF16"}
_MOVES = (ExpandOp, ViewOp, ReshapeOp, PermutingLoadOp, TransposeVnchwconvOp)
_NATIVE_IN_F16 = (AddOp, SubOp, MulOp, AddScalarOp, SubScalarOp, MulScalarOp)
"""The chips have these in f16. The vendor lists them as `NO_FP16` only for excess precision."""


@dataclass(frozen=True, kw_only=True)
class AutoCast(ModulePass):
    """Widens the f16 and bf16 ops that the chip runs in f32."""

    name = "auto-cast"

    excess_precision: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip, widening = chip_of(op), _Widening()
        for nested in list(op.walk()):
            if isinstance(nested, Opcode) and (dtype := self._type_to_widen(nested, chip)):
                widening.widen(nested, dtype, stays_wide=self.excess_precision or nested.is_exact)
            elif isinstance(nested, _MOVES) and widening.can_follow(nested):
                widening.follow(nested)
            elif isinstance(nested, CastOp) and _narrows_exactly(nested):
                widening.see_through(nested)
        widening.erase_unused()

    def _type_to_widen(self, op: Opcode, chip: Chip) -> DType | None:
        listed = {
            dtype for dtype, name in _PREFIXES.items() if Fact[f"{name}_{chip.arch}"] in op.facts
        }
        if isinstance(op, _NATIVE_IN_F16) and not self.excess_precision:
            listed.discard(DType.F16)
        if not listed:
            return None
        sig = op.signature
        operands = (*sig.inputs, *sig.results)
        if any(shaped.space is not None for shaped in operands):
            return None
        dtype = next((shaped.dtype for shaped in operands if shaped.dtype in listed), None)
        # A run-time scalar is rounded to the operand's type, which a widened op could not do.
        return dtype if op.scalar is None or op.scalar.type == (dtype and dtype.mlir) else None


class _Widening:
    def __init__(self) -> None:
        self._unrounded: dict[SSAValue, SSAValue] = {}
        """For a value that a cast has narrowed, the f32 that may be used in its place."""
        self._widened: dict[tuple[SSAValue, Block | None, int | None], SSAValue] = {}
        self._replaced: list[Opcode] = []
        """The moves that have been done again in f32."""

    def widen(self, op: Opcode, dtype: DType, *, stays_wide: bool) -> None:
        """If it `stays_wide`, later widened ops take its results before they are narrowed."""
        builder = TileBuilder.before(op)

        def is_narrow(value: SSAValue) -> bool:
            return is_tensor(value) and Shaped.of(value).dtype is dtype

        inputs = [self._wide(x, op, builder) if is_narrow(x) else x for x in op.inputs]
        types = [_in_f32(x).tensor() if is_narrow(x) else x.type for x in op.results]
        wide = builder.insert(op.with_inputs(inputs, types))
        for option in op.options:
            if option.kind is Kind.NUMBER and option.name in op.attributes:
                rounded = dtype.scalar(op.signature.options[option.name])
                wide.attributes[option.name] = FloatAttr(float(rounded), f32)
        results: list[SSAValue] = []
        for old, new in zip(op.results, wide.results):
            new.name_hint = old.name_hint
            if not is_narrow(old):
                results.append(new)
                continue
            cast = builder.op(CastOp, [new], Shaped.of(old), attributes={"mode": "rint"})
            results.append(cast.result)
            if stays_wide:
                self._unrounded[cast.result] = new
        Rewriter.replace_op(op, [], results)

    def see_through(self, cast: CastOp) -> None:
        self._unrounded[cast.result] = cast.operands[0]

    def can_follow(self, move: Opcode) -> bool:
        if isinstance(move, BrcbOp):  # the shape of its result depends on the type
            return False
        result, *others = move.results
        return not others and move.inputs[0] in self._unrounded and Shaped.of(result).space is None

    def follow(self, move: Opcode) -> None:
        """Moves the unrounded value too, for later ops to choose from."""
        twin = move.with_inputs([self._unrounded[move.inputs[0]]], [_in_f32(move.result).tensor()])
        TileBuilder.before(move).insert(twin, move.result.name_hint)
        self._unrounded[move.result] = twin.result

    def erase_unused(self) -> None:
        for move in reversed(self._replaced):
            if not any(result.uses for result in move.results):
                Rewriter.erase_op(move)
        for narrow, wide in reversed(self._unrounded.items()):
            twins = [narrow, wide] if isinstance(narrow.owner, _MOVES) else [narrow]
            for value in twins:
                if not value.uses and isinstance(value.owner, Operation):
                    Rewriter.erase_op(value.owner)

    def _wide(self, value: SSAValue, user: Opcode, builder: TileBuilder) -> SSAValue:
        if value in self._unrounded:
            return self._unrounded[value]
        place = user.parent, own_subgraph(user)
        if (value, *place) not in self._widened:
            op = value.owner
            if isinstance(op, ViewOp | ConcatOp) and self._saves_a_cast(op, place):
                inputs = [self._wide(x, user, builder) for x in op.inputs]
                wide = builder.insert_in_subgraph(op.with_inputs(inputs, [_in_f32(value).tensor()]))
                self._replaced.append(op)
            else:
                wide = builder.op(CastOp, [value], _in_f32(value))
            self._widened[value, *place], wide.result.name_hint = wide.result, value.name_hint
        return self._widened[value, *place]

    def _saves_a_cast(self, move: Opcode, place: tuple[Block | None, int | None]) -> bool:
        """Whether it had better be done again in f32, since some operand is there in f32."""
        if len(move.operands) > len(move.inputs) or (move.parent, own_subgraph(move)) != place:
            return False
        if any(x.space is not None or not x.is_static for x in move.signature.inputs):
            return False
        return any(x in self._unrounded or (x, *place) in self._widened for x in move.inputs)


def _narrows_exactly(cast: CastOp) -> bool:
    """Whether it takes integers in f32 to a 16-bit float that has them all."""
    if Shaped.of(cast.operands[0]).dtype is not DType.F32 or not is_plain(cast):
        return False
    return Shaped.of(cast.result).dtype in _PREFIXES and small_integers(cast.result) is not None


def _in_f32(value: SSAValue) -> Shaped:
    return Shaped.of(value)._replace(dtype=DType.F32)
