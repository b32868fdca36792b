"""`generate-moves`: turns each change of space into copies that the chip has.

    %a0 = tile.convert %a : (memref<32x32xf16>) -> !l0a

becomes

    %0 = tile.copy_in %a[0, 0] : (memref<32x32xf16>) -> !l1
    %a0 = tile.l1_to_l0a %0 : (!l1) -> !l0a

It needs spaces. It guarantees that no `convert` of a tile is left, that a `view` of a tile stays
in its space, and that every transfer follows one path of the chip. No way leads through gm:
between subgraphs that is the work of `adapt-subgraph-boundaries`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.building import Builder
from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.hardware.units import Space
from ..tile_dialect.ops.copy import ConvertOp, CopyInOp, MoveOp, move_between
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.transfer import TransferOp
from ..tile_dialect.ops.view import ViewOp
from ..tile_dialect.types.shaped import Shaped
from ..tile_dialect.xdsl_compat.walking import ops_of_kind
from .analysis.routes import route
from .authoring.matching import chip_for
from .authoring.rewriting import Replacement, RewritePass
from .partitioning.editing import attributes_for, checked


@dataclass(frozen=True)
class GenerateMoves(RewritePass):
    """Replaces changes of space by the chip's copies."""

    name = "generate-moves"
    selects = (TransferOp,)

    def functions(self, module: ModuleOp) -> Sequence[func.FuncOp]:
        chip = chip_of(module)
        return [
            function
            for function in super().functions(module)
            if any(_needs_moves(op, chip) for op in ops_of_kind(function, TransferOp))
        ]

    def rewrite(self, op: TransferOp, b: Builder) -> Replacement:
        sig, chip = op.signature, chip_for(op)
        if not _needs_moves(op, chip):
            return None
        source, target = op.ends(sig)
        assert source.space is not None
        assert target.space is not None
        if (
            isinstance(op, ConvertOp)
            and op.operand_types == op.result_types == (op.result.type,)
            and not op.parts.valid
        ):
            return op.inputs
        way = None if isinstance(op, MoveOp) else route(chip, source.space, target.space)
        if way is None:
            message = f"{op.name}: {chip} has no path from {source.space} to {target.space}"
            through_gm = route(chip, source.space, Space.GM) and route(chip, Space.GM, target.space)
            advice = ["it can go through gm, from one subgraph to another"] if through_gm else []
            raise CompileError.at(op, message, *advice)
        if len(sig.inputs) == 2:
            op.operands[0] = _move_along(b, op.operands[0], way[:-1], source)
            return op
        first = _first_copy(op, source, _on_the_way(source, target, way[0]))
        return [_move_along(b, first.result, way[1:], target), *first.results[1:]]


def _needs_moves(op: TransferOp, chip: Chip) -> bool:
    source, target = op.ends(op.signature)
    if source.space is None or target.space is None or not (source.on_chip or target.on_chip):
        return False
    moves_view = isinstance(op, ViewOp) and source.on_chip and source.space is not target.space
    return (source.space, target.space) not in chip.paths or moves_view or isinstance(op, ConvertOp)


def _first_copy(op: TransferOp, source: Shaped, arrival: Shaped) -> Opcode:
    """The copy that reads the source. It takes over the window, the tokens and the annotations."""
    inputs, offsets, valid, after = op.parts
    if source.on_chip:
        opcode = _move(source, arrival)
    elif isinstance(op, ConvertOp):
        opcode, offsets = CopyInOp, [(0,) * source.rank]
    else:
        opcode = type(op)
    types = [arrival.tensor(), *op.result_types[1:]]
    attributes = attributes_for(opcode, op)
    copy = opcode.get(inputs, types, attributes, offsets=offsets, valid=valid, after=after)
    Rewriter.insert_op(copy, InsertPoint.before(op))
    return checked(copy, op)


def _move_along(b: Builder, value: SSAValue, way: Sequence[Space], target: Shaped) -> SSAValue:
    for space in way:
        source = Shaped.of(value)
        arrival = _on_the_way(source, target, space)
        value = b.op(_move(source, arrival), value, types=[arrival]).result.ssa
    return value


def _on_the_way(source: Shaped, target: Shaped, space: Space) -> Shaped:
    """What arrives in `space`. Only the copies out of l0c and into bias change the type."""
    converts = source.space is Space.L0C or space is target.space
    return Shaped(target.shape, (target if converts else source).dtype, space)


def _move(source: Shaped, target: Shaped) -> type[MoveOp]:
    assert source.space is not None
    assert target.space is not None
    opcode = move_between(source.space, target.space)
    assert opcode is not None
    return opcode
