"""`auto-cast`: runs an op in f32 where the chip has no f16 or bf16 form, or no accurate one.

    %s = tile.add %a, %b : (!bf16, !bf16) -> !bf16
    %e = tile.exp %s : (!bf16) -> !bf16

becomes

    %wide_a = tile.cast %a : (!bf16) -> !f32
    %wide_b = tile.cast %b : (!bf16) -> !f32
    %s = tile.add %wide_a, %wide_b : (!f32, !f32) -> !f32
    %wide = tile.exp %s : (!f32) -> !f32
    %e = tile.cast %wide {mode = "rint"} : (!f32) -> !bf16

The ops are those with a `NO_FP16` or `NO_BF16` fact for the chip, on tensors that have no space.
Between two of them a value stays in f32, also through views and transposes, and so is rounded less
often than written. The user's own casts stay, and so does each rounding in a chain of vector ops
that ends in a jump, such as an argmax or a cast to integers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import FloatAttr, ModuleOp, f32
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.dtypes import DType
from ..tile_dialect.ops.broadcast import ExpandOp
from ..tile_dialect.ops.cast import CastOp
from ..tile_dialect.ops.facts import Fact
from ..tile_dialect.ops.layout import PermutingLoadOp, TransposeVnchwconvOp
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.options import Kind
from ..tile_dialect.ops.vector import VectorOp
from ..tile_dialect.ops.view import ReshapeOp, ViewOp
from ..tile_dialect.program import own_subgraph
from ..tile_dialect.shaped import Shaped, is_tensor
from ..tile_dialect.tile_builder import TileBuilder

_PREFIXES = {DType.F16: "NO_FP16", DType.BF16: "NO_BF16"}
_MOVES = (ExpandOp, ViewOp, ReshapeOp, PermutingLoadOp, TransposeVnchwconvOp)


@dataclass(frozen=True)
class AutoCast(ModulePass):
    """Widens the f16 and bf16 ops that the chip runs in f32."""

    name = "auto-cast"
    skips_roundings: ClassVar[bool] = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ops = list(op.walk())
        chip, widening = chip_of(op), _Widening()
        exact = _before_jumps(ops) if self.skips_roundings else set(ops)
        for nested in ops:
            if isinstance(nested, Opcode) and (dtype := _lacking_type(nested, chip)) is not None:
                widening.widen(nested, dtype, smooth=nested not in exact)
            elif isinstance(nested, _MOVES) and widening.has_unrounded(nested):
                widening.follow(nested)
        widening.erase_unused()


class RoundingAutoCast(AutoCast):
    """Rounds wherever the program does, and so must give the values that the program gives."""

    skips_roundings = False


def _before_jumps(ops: Sequence[Operation]) -> set[Operation | Block]:
    """The ops whose results jump, and the vector ops and moves that lead up to those."""
    found: set[Operation | Block] = set()
    for op in reversed(ops):
        if isinstance(op, (VectorOp, *_MOVES)):
            is_float = all(Shaped.of(result).dtype.is_float for result in op.outputs)
            if op in found or not (op.is_continuous and is_float):
                found.update((op, *(value.owner for value in op.inputs)))
    return found


def _lacking_type(op: Opcode, chip: Chip) -> DType | None:
    lacking = [dtype for dtype, name in _PREFIXES.items() if Fact[f"{name}_{chip}"] in op.facts]
    if not lacking:
        return None
    sig = op.signature
    operands = (*sig.inputs, *sig.results)
    if any(shaped.space is not None for shaped in operands):
        return None
    dtype = next((shaped.dtype for shaped in operands if shaped.dtype in lacking), None)
    # A run-time scalar is rounded to the operand's type, which a widened op could not do.
    return dtype if op.scalar is None or op.scalar.type == (dtype and dtype.mlir) else None


class _Widening:
    def __init__(self) -> None:
        self._unrounded: dict[SSAValue, SSAValue] = {}
        """For each value that a narrowing cast of ours has rounded, the same in f32."""
        self._widened: dict[tuple[SSAValue, Block | None, int | None], SSAValue] = {}

    def widen(self, op: Opcode, dtype: DType, *, smooth: bool) -> None:
        """If it is `smooth`, it may take its operands unrounded."""
        builder = TileBuilder.before(op)

        def is_narrow(value: SSAValue) -> bool:
            return is_tensor(value) and Shaped.of(value).dtype is dtype

        smooth &= all(map(is_narrow, op.outputs))
        inputs = [self._wide(x, op, builder, smooth) if is_narrow(x) else x for x in op.inputs]
        types = [_in_f32(x).tensor() if is_narrow(x) else x.type for x in op.results]
        wide = builder.insert(op.with_inputs(inputs, types))
        for option in op.options:
            if option.kind is Kind.NUMBER and option.name in op.attributes:
                rounded = dtype.scalar(op.signature.options[option.name])
                wide.attributes[option.name] = FloatAttr(float(rounded), f32)
        results: list[SSAValue] = list(wide.results)
        for number, old in enumerate(op.results):
            wide.results[number].name_hint = old.name_hint
            if is_narrow(old):
                cast = builder.op(
                    CastOp, [results[number]], Shaped.of(old), attributes={"mode": "rint"}
                )
                self._unrounded[cast.result], results[number] = results[number], cast.result
        Rewriter.replace_op(op, [], results)

    def has_unrounded(self, move: Opcode) -> bool:
        result, *others = move.results
        return not others and move.inputs[0] in self._unrounded and Shaped.of(result).space is None

    def follow(self, move: Opcode) -> None:
        """Moves the unrounded value too, for later ops to choose from."""
        twin = move.with_inputs([self._unrounded[move.inputs[0]]], [_in_f32(move.result).tensor()])
        TileBuilder.before(move).insert(twin, move.result.name_hint)
        self._unrounded[move.result] = twin.result

    def erase_unused(self) -> None:
        for narrow, wide in reversed(self._unrounded.items()):
            twins = [narrow, wide] if isinstance(narrow.owner, _MOVES) else [narrow]
            for value in twins:
                if not value.uses and isinstance(value.owner, Operation):
                    Rewriter.erase_op(value.owner)

    def _wide(self, value: SSAValue, user: Opcode, builder: TileBuilder, smooth: bool) -> SSAValue:
        if smooth and value in self._unrounded:
            return self._unrounded[value]
        key = value, user.parent, own_subgraph(user)
        if key not in self._widened:
            self._widened[key] = builder.op(
                CastOp, [value], _in_f32(value), name=value.name_hint
            ).result
        return self._widened[key]


def _in_f32(value: SSAValue) -> Shaped:
    return Shaped.of(value)._replace(dtype=DType.F32)
