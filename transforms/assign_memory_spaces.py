"""`assign-memory-spaces`: gives every tile a space, and converts it where a user needs another.

    %a = tile.copy_in %x[0, 0] : (!gm) -> !tile
    %c = tile.a_mul_b %a, %a : (!tile, !tile) -> !tile
    %e = tile.exp %c : (!tile) -> !tile

becomes

    %a = tile.copy_in %x[0, 0] : (!gm) -> !l1
    %0 = tile.convert %a : (!l1) -> !l0a
    %1 = tile.convert %a : (!l1) -> !l0b
    %c = tile.a_mul_b %0, %1 : (!l0a, !l0b) -> !l0c
    %2 = tile.convert %c : (!l0c) -> !ub
    %e = tile.exp %2 : (!ub) -> !ub

It needs functions that take and return no tensors. It guarantees that every tensor is on chip,
and changes no space that was given. A `convert` has the subgraph id of the op that needs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..tile_dialect.chips import chip_of
from ..tile_dialect.diagnostics import CompileError, OpError
from ..tile_dialect.hardware.units import Space
from ..tile_dialect.ops.control import GetDataOp
from ..tile_dialect.ops.copy import ConvertOp, LoadOp, WholeCopyOp, move_between
from ..tile_dialect.ops.matmul import MatmulOp, accumulator_type
from ..tile_dialect.ops.opcode import Opcode, Signature
from ..tile_dialect.ops.transfer import RELU, TransferOp
from ..tile_dialect.ops.unary import ReluOp
from ..tile_dialect.ops.view import ViewOp
from ..tile_dialect.program import calls_by_leaf, functions, own_subgraph
from ..tile_dialect.tile_builder import TileBuilder
from ..tile_dialect.types.shaped import Shaped, is_shaped, is_tensor
from .analysis.carries import carries
from .analysis.routes import WORKING_SPACES, landing
from .analysis.subgraphs import blocks_of, defined_by
from .partitioning.editing import attributes_for, checked, lacks_space, replace, require_tile_graph
from .partitioning.space_choice import SpaceChoice


@dataclass(frozen=True)
class AssignMemorySpaces(ModulePass):
    """Puts every tile into a memory of the chip."""

    name = "assign-memory-spaces"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        leaves = calls_by_leaf(op)
        for name, function in functions(op).items():
            if any(map(lacks_space, defined_by(function.walk()))):
                require_tile_graph(function)
                _Placer(SpaceChoice(function, chip_of(op), name in leaves)).place(function)


class _Placer:
    """Rebuilds the ops in program order, so that each finds its operands placed."""

    def __init__(self, choice: SpaceChoice) -> None:
        self._choice = choice
        self._narrow: dict[SSAValue, Shaped] = {}
        """Products that the program narrows, which happens as they leave l0c."""
        self._converted: dict[
            tuple[SSAValue, Space | None, Block | None, int | None], SSAValue
        ] = {}

    def place(self, function: func.FuncOp) -> None:
        for block in function.body.blocks:
            self._place_block(block)

    def _place_block(self, block: Block) -> None:
        for op in list(block.ops):
            if op.regions:
                self._place_control(op)
            elif isinstance(op, Opcode):
                self._place_opcode(op)
            elif isinstance(op, func.CallOp) and any(map(is_tensor, (*op.operands, *op.results))):
                raise CompileError.at(op, "func.call with tensors cannot be compiled; inline it")
            elif isinstance(op, GetDataOp) and op.operands[0] in self._narrow:
                op.operands[0] = self._in(Space.UB, op.operands[0], op)

    def _place_control(self, op: Operation) -> None:
        open_carries = [carry for carry in carries(op) if lacks_space(carry.targets[0])]
        spaces = [self._choice.of_carry(op, carry) for carry in open_carries]
        for carry, space in zip(open_carries, spaces):
            for target in carry.targets:
                type_ = Shaped.of(target)._replace(space=space).tensor()
                Rewriter.replace_value_with_new_type(target, type_)
        for block in blocks_of(op):
            self._place_block(block)
        for carry, space in zip(open_carries, spaces):
            for use, value in zip(carry.sources, carry.values):
                use.operation.operands[use.index] = self._in(space, value, use.operation)

    def _place_opcode(self, op: Opcode) -> None:
        if isinstance(op, TransferOp):
            self._place_transfer(op)
        elif not op.outputs:
            for number, value in enumerate(op.inputs):
                if is_tensor(value) and (space := op.input_space(number)) not in (None, Space.GM):
                    op.operands[number] = self._in(space, value, op)
        elif not any(map(lacks_space, op.results)):
            return
        elif isinstance(op, MatmulOp):
            self._place_matmul(op)
        else:
            self._place_declared(op)

    def _place_declared(self, op: Opcode) -> None:
        """An op that declares all of its spaces."""
        given = self._written_signature(op)
        spaces = [op.input_space(n) for n in range(len(given.inputs))]
        # Where an op reads global memory and is given a tile, expand-composites takes it from ub.
        spaces = [
            Space.UB if s is Space.GM and is_tensor(x) else s for s, x in zip(spaces, op.inputs)
        ]
        sig = given._replace(
            inputs=tuple(x._replace(space=space) for space, x in zip(spaces, given.inputs)),
            results=tuple(x._replace(space=op.result_space()) for x in given.results),
        )
        scalars = op.inputs[len(sig.inputs) :]
        opcode = type(op) if _accepts(type(op), sig, scalars) else op.on_tiles(sig)
        if not _accepts(opcode, sig, scalars) and self._decompose(op):
            return
        tiles = [self._in(x.space, value, op) for value, x in zip(op.inputs, sig.inputs)]
        self._rebuild(op, opcode, [*tiles, *scalars], sig.results)

    def _place_matmul(self, op: MatmulOp) -> None:
        sig = self._written_signature(op)
        if sig.results[0].rank > 2:
            raise CompileError.at(
                op, f"{op.name}: a matmul of tiles takes no batch axes; loop over the batch"
            )
        inputs = list(op.inputs)
        if op.reuses_input is not None:
            in_l0c = Shaped.of(inputs[op.reuses_input]).space is Space.L0C
            if not in_l0c or not self._choice.may_overwrite_addend(op):
                # Nothing can be copied into l0c, so a vector core does the adding.
                self._decompose(op)
                return
        swaps = dict(enumerate(op.transposes(sig)))
        for n, (value, space) in enumerate(zip(op.inputs, op.input_spaces(sig))):
            inputs[n] = (self._transposed if swaps.get(n) else self._in)(space, value, op)
        for name in ("transpose_a", "transpose_b"):
            op.attributes.pop(name, None)
        wide = Shaped(sig.results[0].shape, accumulator_type(sig.inputs[0].dtype), Space.L0C)
        product = self._rebuild(op, type(op), inputs, [wide]).result
        if wide.dtype is not sig.results[0].dtype:
            self._narrow[product] = wide._replace(dtype=sig.results[0].dtype)

    def _place_transfer(self, op: TransferOp) -> None:
        if not op.outputs and op.signature.options.get(RELU.name):
            self._place_relu(op)
        if not op.outputs and Shaped.of(op.operands[0]).space not in op.sources:
            op.operands[0] = self._in(op.input_space(0) or Space.UB, op.operands[0], op)
        if not op.outputs and len(op.inputs) == 3:
            op.operands[1] = self._in(Space.FIXBUF, op.operands[1], op)
        if not any(map(is_tensor, op.outputs)):
            checked(op, op)
            return
        inputs = list(op.inputs)
        source, result = Shaped.of(inputs[0]), Shaped.of(op.result)
        if result.space is None:
            result = result._replace(space=self._space_of_result(op))
            inputs = [self._in(result.space, x, op) if is_tensor(x) else x for x in inputs]
        elif inputs[0] in self._narrow:
            inputs[0] = self._in(landing(result.space), inputs[0], op)
        elif source.space in op.sources:
            return
        has_path = Shaped.of(inputs[0]).space in op.sources and result.space in op.targets
        if has_path or not (isinstance(op, LoadOp | WholeCopyOp | ViewOp) and op.is_verbatim):
            self._rebuild(op, type(op), inputs, [result])
        else:
            # A load of a tile, or a duplicate. On chip, both are windows.
            self._rebuild(op, ViewOp, inputs, [result], whole=not op.clips)

    def _space_of_result(self, op: TransferOp) -> Space:
        if (declared := op.result_space()) is not None:
            return declared
        if (space := Shaped.of(op.inputs[-1]).space) is not None and space in WORKING_SPACES:
            return space
        return self._choice.of_moved(op, op.result)

    def _place_relu(self, store: TransferOp) -> None:
        """Only a store from l0c can apply `relu`. Any other tile goes through the vector unit."""
        if Shaped.of(store.operands[0]).space is not Space.L0C:
            tile = self._in(Space.UB, store.operands[0], store)
            relu = TileBuilder.before(store).op(ReluOp, [tile], Shaped.of(tile))
            store.operands[0] = checked(relu, store).result
            del store.attributes[RELU.name]

    def _decompose(self, op: Opcode) -> bool:
        """Places the simpler ops that `op` stands for, if there are any."""
        # Decomposing reads the operands' types, which must be as the program wrote them.
        placed = list(op.operands)
        stand_ins = Block(arg_types=[x.tensor() for x in self._written_signature(op).inputs]).args
        op.operands = [*stand_ins, *placed[len(stand_ins) :]]
        parts = op.decompose()
        for stand_in, value in zip(stand_ins, placed):
            stand_in.replace_all_uses_with(value)
        if parts is None:
            return False
        # All of them feed the last, so it can stand for the whole in size and in time.
        *parts, last = parts
        _, _, valid, after = op.parts
        inputs = last.inputs
        last.erase()
        parts.append(last.get(inputs, op.result_types, last.attributes, valid=valid, after=after))
        builder = TileBuilder.before(op)
        for part in parts:
            builder.insert_in_subgraph(part)
        replace(op, parts[-1].results)
        for part in parts:
            self._place_opcode(part)
        return True

    def _written_signature(self, op: Opcode) -> Signature:
        """As it was before the operands were placed."""
        tiles = (value for value in op.inputs if is_shaped(value.type))
        inputs = (self._declared(value)._replace(space=None) for value in tiles)
        return op.signature._replace(inputs=tuple(inputs))

    def _declared(self, value: SSAValue) -> Shaped:
        return self._narrow.get(value) or Shaped.of(value)

    def _in(self, space: Space | None, value: SSAValue, user: Operation) -> SSAValue:
        """`value` in `space`, converted just before `user` unless it is at hand."""
        wanted = self._declared(value)._replace(space=space)
        if wanted == Shaped.of(value):
            return value
        if space is Space.BIAS:
            value = self._in(Space.L1, value, user)
            wanted = wanted._replace(dtype=accumulator_type(wanted.dtype))
        key = (value, space, user.parent, own_subgraph(user))
        if key in self._converted:
            return self._converted[key]
        converted = TileBuilder.before(user).op(ConvertOp, [value], wanted).result
        # The l0 memories are too small to keep an operand for a later matmul.
        if space in WORKING_SPACES and not user.regions:
            self._converted[key] = converted
        return converted

    def _transposed(self, space: Space, value: SSAValue, user: Operation) -> SSAValue:
        staged = self._in(Space.L1, value, user)
        shape, dtype, _ = Shaped.of(staged)
        move = move_between(Space.L1, space, swaps_axes=True)
        assert move is not None
        return TileBuilder.before(user).op(move, [staged], Shaped(shape[::-1], dtype, space)).result

    def _rebuild(
        self,
        op: Opcode,
        opcode: type[Opcode],
        inputs: Sequence[SSAValue],
        results: Sequence[Shaped],
        whole: bool = False,
    ) -> Opcode:
        _, offsets, valid, after = op.parts
        placed = opcode.get(
            inputs,
            [*(result.tensor() for result in results), *op.result_types[len(results) :]],
            attributes_for(opcode, op),
            offsets=offsets,
            valid=valid or (results[0].shape if whole else ()),
            after=after,
        )
        checked(TileBuilder.before(op).insert(placed), op)
        replace(op, placed.results)
        return placed


def _accepts(opcode: type[Opcode], sig: Signature, scalars: Sequence[SSAValue]) -> bool:
    try:
        opcode.check_signature(sig, scalars)
    except OpError:
        return False
    return True
