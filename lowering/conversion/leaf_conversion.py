"""Rebuilds one leaf with buffers for its tiles, and exact windows for its valid shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import cf, func, memref, scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...tile_dialect.diagnostics import CompileError, OpError, value_name
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Pipe, Space
from ...tile_dialect.ops.alloc import AllocOp
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.copy import move_between
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.opcode import Opcode, Placement
from ...tile_dialect.ops.sync import BarrierOp, FlagOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.attributes import TokenType
from ...tile_dialect.types.indices import Index, Indices, Window
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import Shaped, is_tensor, spliced
from ...transforms.analysis.addresses import SCRATCH
from ...transforms.analysis.loops import Loop, body_of, carried_values, initial_values
from .. import npu
from ..analysis.coalescing import Coalescing, reused_input
from .while_rotation import forwarding_loop

_COPIED = (*SCALAR_OPS, memref.DimOp, memref.CastOp, cf.AssertOp, func.ReturnOp, npu.CrossFlagOp)


class _Port(NamedTuple):
    """A scalar that a loop or branch passes on: one of its own, or one size of a valid shape."""

    number: int
    axis: int | None = None


class LeafConversion:
    def __init__(self, leaf: func.FuncOp) -> None:
        self._leaf = leaf
        self._coalescing = Coalescing(leaf)
        self._block = Block(arg_types=leaf.body.block.arg_types)
        self._builder = TileBuilder(InsertPoint.at_end(self._block), leaf.location)
        self._values: dict[SSAValue, Index] = {}
        """The new scalar or memref for each old one, and the buffer for each tile."""
        self._valid: dict[SSAValue, Indices] = {}
        self._anchored: dict[Operation, list[SSAValue]] = {}
        """For each op, one tile of every group whose buffer is made just before it."""
        for op in leaf.body.walk():
            for value in filter(is_tensor, op.results):
                if self._coalescing.group(value)[0] in (value, *_carried_as(value)):
                    self._anchored.setdefault(self._coalescing.anchor(value), []).append(value)

    def run(self) -> None:
        old = self._leaf.body.block
        for argument, new in zip(old.args, self._block.args):
            new.name_hint, new.location = argument.name_hint, argument.location
            self._values[argument] = new
        self._convert_block(old)
        self._leaf.body.erase_block(old, safe_erase=False)
        self._leaf.body.add_block(self._block)

    def _convert_block(self, block: Block) -> None:
        """Converts all but a yield."""
        for op in block.ops:
            self._builder.location = op.location
            try:
                for value in self._anchored.get(op, ()):
                    buffer = self._new_buffer(value)
                    self._values.update(dict.fromkeys(self._coalescing.group(value), buffer))
                self._convert(op)
            except OpError as error:
                raise CompileError.at(op, f"{op.name}: {error}") from None

    def _convert(self, op: Operation) -> None:
        match op:
            case FlagOp():
                source, target, event = op.signature.options.values()
                kind = npu.SetFlagOp if op.raises else npu.WaitFlagOp
                self._builder.insert(kind.get(npu.Flag(Pipe(source), Pipe(target), event)))
            case BarrierOp():
                self._builder.insert(npu.BarrierOp.get(op.drains))
            case scf.YieldOp() | NopOp():
                pass  # Flags will order every pair of accesses that a token could.
            case scf.ForOp() | scf.WhileOp():
                self._convert_loop(op)
            case scf.IfOp():
                self._convert_branch(op)
            case Opcode() if not op.is_alias:
                self._convert_opcode(op)
            case Opcode() | GetDataOp():
                self._copy_op(op)
            case _ if isinstance(op, _COPIED):
                operands = [self._values[operand] for operand in op.operands]
                self._values.update(zip(op.results, self._builder.scalar(op, operands)))
            case _:
                raise OpError("this op cannot be lowered inside a leaf")

    def _ssa(self, value: SSAValue) -> SSAValue:
        return self._builder.value(self._values[value])

    def _indices(self, indices: Indices) -> Indices:
        return tuple(n if isinstance(n, int) else self._values[n] for n in indices)

    def _new_buffer(self, like: SSAValue) -> SSAValue:
        shaped = Shaped.of(like)
        if not shaped.on_chip:
            raise OpError(f"{value_name(like)} has no space; run assign-memory-spaces first")
        return self._builder.insert(npu.BufferOp.get(shaped), like.name_hint).result

    # Ops

    def _copy_op(self, op: Opcode | GetDataOp) -> None:
        inputs, offsets, valid, _ = op.parts
        copy = op.get(
            [self._ssa(value) for value in inputs],
            [op.result.type],
            op.option_attributes() if isinstance(op, Opcode) else {},
            offsets=[self._indices(given) for given in offsets],
            valid=self._indices(valid),
        )
        self._values[op.result] = self._builder.insert(copy, op.result.name_hint).result

    def _convert_opcode(self, op: Opcode) -> None:
        builder, sig, parts = self._builder, op.signature, op.parts
        inputs = parts.inputs[: len(sig.inputs)]
        placement = Placement(
            tuple(self._valid.get(x) or builder.extents(self._ssa(x)) for x in inputs),
            tuple(self._indices(offsets) for offsets in parts.offsets),
            self._indices(parts.valid),
        )
        footprint = op.footprint(sig, placement, builder)
        self._valid.update((x, footprint.valid_of(n)) for n, x in enumerate(op.outputs))
        if isinstance(op, AllocOp):
            return
        kind = npu.instruction_for(type(op))
        if kind is None:
            raise OpError("this opcode has no instruction")
        op.pipe(sig)  # refuses a copy between spaces that no pipe joins
        sources = list(inputs)
        if (reused := reused_input(op)) is not None:
            self._move([(inputs[reused], op.result)])
            sources[reused] = op.result
        ins = [npu.Operand(self._ssa(x), *window) for x, window in zip(sources, footprint.reads)]
        targets = enumerate(op.outputs or inputs[len(footprint.reads) :])
        outs = [npu.Operand(self._ssa(x), *footprint.write_of(n)) for n, x in targets]
        scratch: list[npu.Operand] = []
        if size := op.scratch_bytes(sig):
            room = builder.insert(npu.BufferOp.get(Shaped((size,), DType.U8, Space.UB)), SCRATCH)
            scratch.append(npu.Operand.whole(room.result))
        scalars = [self._ssa(value) for value in parts.inputs[len(inputs) :]]
        instruction = npu.InstructionParts(ins, outs, scratch, scalars)
        builder.insert(kind.get(op.opcode, instruction, op.option_attributes()))

    def _move(self, pairs: Sequence[tuple[SSAValue, SSAValue]]) -> None:
        """Copies each tile to the buffer of its partner, all as if at once."""
        moves = [
            (tile, self._ssa(tile), self._ssa(target))
            for tile, target in pairs
            if is_tensor(tile)
            and self._values[tile] is not self._values[target]
            and not isinstance(tile.owner, AllocOp)
        ]
        overwritten = {target for _, _, target in moves}
        for n, (tile, source, target) in enumerate(moves):
            if source in overwritten:
                moves[n] = tile, self._copy_tile(tile, source, self._new_buffer(tile)), target
        for move in moves:
            self._copy_tile(*move)

    def _copy_tile(self, tile: SSAValue, source: SSAValue, target: SSAValue) -> SSAValue:
        space = Shaped.of(source).space
        opcode = move_between(space, space) if space is not None else None
        if opcode is None:
            raise OpError(
                f"{value_name(tile)} would have to be copied, because it is still needed after "
                f"its buffer is reused, and nothing copies from {space} to {space}"
            )
        window = Window.corner(self._valid[tile])
        ins, outs = ([npu.Operand(buffer, *window)] for buffer in (source, target))
        self._builder.insert(npu.CopyOp.get(opcode.opcode, npu.InstructionParts(ins, outs)))
        return target

    # Control flow

    def _ports(self, values: Sequence[SSAValue]) -> list[_Port]:
        return [
            _Port(number)
            for number, value in enumerate(values)
            if not is_tensor(value) and not isinstance(value.type, TokenType)
        ]

    def _differing(self, a: Sequence[SSAValue], b: Sequence[Indices]) -> list[_Port]:
        """The sizes on which the valid shapes of the tiles `a` differ from `b`."""
        return [
            _Port(number, axis)
            for number, (value, sizes) in enumerate(zip(a, b))
            for axis, size in enumerate(sizes)
            if self._valid[value][axis] != size
        ]

    def _valid_shapes(self, values: Sequence[SSAValue]) -> list[Indices]:
        return [self._valid.get(value, ()) for value in values]

    def _read(self, ports: Sequence[_Port], values: Sequence[SSAValue]) -> list[SSAValue]:
        return [
            self._ssa(values[n])
            if axis is None
            else self._builder.value(self._valid[values[n]][axis])
            for n, axis in ports
        ]

    def _bind(
        self,
        values: Sequence[SSAValue],
        shapes: Sequence[Indices],
        ports: Sequence[_Port],
        passed: Sequence[SSAValue],
    ) -> None:
        """Gives `values` the valid `shapes`, but for the ports, which take what is `passed`."""
        self._valid.update((value, sizes) for value, sizes in zip(values, shapes) if sizes)
        for (number, axis), new in zip(ports, passed, strict=True):
            value = values[number]
            if axis is None:
                self._values[value], new.name_hint = new, value.name_hint
            else:
                self._valid[value] = spliced(self._valid[value], axis, new)

    def _convert_loop(self, op: Loop) -> None:
        builder, body, start = self._builder, body_of(op), initial_values(op)
        arguments = carried_values(op)
        counters = body.args[: len(body.args) - len(arguments)]
        yielded, initial = _yielded(body), self._valid_shapes(start)
        self._move(list(zip(start, arguments)))
        ports = self._ports(arguments)
        while True:
            # Most valid shapes never change. Assume so, and carry the sizes that prove otherwise.
            carried = self._read(ports, start)
            block = Block(arg_types=[value.type for value in (*counters, *carried)])
            for old, new in zip(counters, block.args):
                self._values[old], new.name_hint = new, old.name_hint
            self._bind(arguments, initial, ports, block.args[len(counters) :])
            with builder.inside(block):
                self._convert_block(body)
                changing = [s for s in self._differing(yielded, initial) if s not in ports]
                if not changing:
                    self._move(list(zip(yielded, arguments)))
                    builder.yield_(*self._read(ports, yielded))
                    break
            block.erase(safe_erase=False)
            ports += changing
        builder.location = op.location
        if isinstance(op, scf.ForOp):
            first, end, step = (self._ssa(bound) for bound in (op.lb, op.ub, op.step))
            loop = scf.ForOp(first, end, step, carried, block)
        else:
            loop = forwarding_loop(carried, block)
        self._bind(op.results, initial, ports, builder.insert(loop).results)

    def _convert_branch(self, op: scf.IfOp) -> None:
        builder = self._builder
        arms = [(region.block, Block()) for region in op.regions if region.blocks]
        for old, new in arms:
            with builder.inside(new):
                self._convert_block(old)
                self._move(list(zip(_yielded(old), op.results)))
        shapes = self._valid_shapes(_yielded(arms[0][0]))
        ports = self._ports(op.results) + self._differing(_yielded(arms[-1][0]), shapes)
        builder.location = op.location
        for old, new in arms:
            with builder.inside(new):
                builder.yield_(*self._read(ports, _yielded(old)))
        types = [op.results[n].type if axis is None else INDEX for n, axis in ports]
        then, otherwise = (Region([new for _, new in part]) for part in (arms[:1], arms[1:]))
        branch = builder.insert(scf.IfOp(self._ssa(op.cond), types, then, otherwise))
        self._bind(op.results, shapes, ports, branch.results)


def _yielded(block: Block) -> Sequence[SSAValue]:
    assert block.last_op is not None
    return list(block.last_op.operands)


def _carried_as(value: SSAValue) -> Sequence[SSAValue]:
    """The body's argument for a loop's result."""
    op = value.owner
    return [carried_values(op)[op.results.index(value)]] if isinstance(op, Loop) else []
