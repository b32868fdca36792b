"""A leaf of program.json, as `npu` code with PyPTO's own order, addresses and flags."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from xdsl.dialects import func
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...lowering import npu
from ...tile_dialect.diagnostics import OpError, format_shape
from ...tile_dialect.hardware.units import Pipe, Space
from ...tile_dialect.ops import view
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.opcode import Placement
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index, Indices, Window
from ...tile_dialect.types.shaped import Shaped
from .expressions import Argument, Expression, Expressions, Reader, Variable, evaluate
from .graph import Function, LogicalTensor, Op, look_up
from .records import Record
from .steps import RENAMINGS, Step, step_of

_PIPES = {
    0: Pipe.S,
    1: Pipe.V,
    2: Pipe.M,
    3: Pipe.MTE1,
    4: Pipe.MTE2,
    5: Pipe.MTE3,
    10: Pipe.FIX,
}
_FLAGS = {"SYNC_SRC": npu.SetFlagOp, "SYNC_DST": npu.WaitFlagOp}
_BARRIERS = {"BAR.V": Pipe.V, "BAR.M": Pipe.M, "BAR.ALL": None}
_MARKERS = ("PHASE1", "PHASE2")


@dataclass(frozen=True)
class Call:
    """One task of a root."""

    op: Op
    groups: tuple[Expressions, ...]
    """The numbers that it passes: a group for each operand, then groups for tiles."""
    numbers: Expressions

    @staticmethod
    def of(op: Op) -> Call:
        reader = Reader(op.record.entries("attr"))
        _callee = reader.integer()
        groups = tuple(reader.counted(reader.expression) for _ in range(reader.integer()))
        call = Call(op, groups, tuple(number for group in groups for number in group))
        lengths = [1 + 4 * tensor.shaped.rank for tensor in call.operands]
        if list(map(len, groups[: len(lengths)])) != lengths:
            raise OpError("its 'attr' does not describe its operands")
        if any(tensor.shaped.on_chip for tensor in call.operands):
            raise OpError("its operands must be in global memory")
        return call

    @property
    def operands(self) -> tuple[LogicalTensor, ...]:
        return self.op.inputs + self.op.outputs

    def number(self, argument: Variable) -> Expression:
        """What a variable of the leaf stands for. A name is the index of a loop around the call."""
        if isinstance(argument, str):
            return argument
        if not 1 <= argument.number <= len(self.numbers):
            raise OpError(f"a call passes no argument {argument.number}")
        return self.numbers[argument.number - 1]

    def window(self, operand: int) -> tuple[Expressions, Expressions]:
        """The offsets and the valid sizes of what the task touches in an operand."""
        group, rank = self.groups[operand], self.operands[operand].shaped.rank
        return group[1 : 1 + rank], group[-rank:]


@dataclass(frozen=True)
class Leaf:
    function: func.FuncOp
    numbers: tuple[Variable, ...]
    """What it takes after a memref for each operand: the numbers in which its calls differ."""


def import_leaf(leaf: Function, name: str, calls: Sequence[Call]) -> Leaf | None:
    """None if it has no instruction, and only gives global tensors other shapes."""
    return _Importer(leaf, calls).finish(name)


class _Importer:
    def __init__(self, leaf: Function, calls: Sequence[Call]) -> None:
        self._leaf, self._calls = leaf, calls
        operands = [tensor.shaped for tensor in calls[0].operands]
        types = [x._replace(shape=(DYNAMIC_INDEX,) * x.rank).memref() for x in operands]
        self._block = Block(arg_types=types)
        self._builder = TileBuilder(InsertPoint.at_end(self._block), leaf.record.location)
        ends = accumulate(map(len, calls[0].groups[: len(operands)]))
        self._group_ends = list(zip(ends, self._block.args))
        self._numbers: dict[Variable, Index] = {}
        self._buffers: dict[tuple[int, int], SSAValue] = {}
        self._valid: dict[LogicalTensor, Indices] = {}

    def finish(self, name: str) -> Leaf | None:
        for op in self._leaf.ops:
            self._builder.location = op.record.location
            with op.blamed():
                self._import(op)
        if not any(isinstance(op, npu.Instruction) for op in self._block.ops):
            return None
        self._builder.insert(func.ReturnOp())
        types = (self._block.arg_types, ())
        function = func.FuncOp(name, types, Region(self._block), visibility="private")
        function.location = self._leaf.record.location
        passed = (key for key, value in self._numbers.items() if not isinstance(value, int))
        return Leaf(function, tuple(passed))

    def _import(self, op: Op) -> None:
        if op.opcode in _FLAGS:
            self._builder.insert(_FLAGS[op.opcode].get(_flag(op.record.get("sync_queue", Record))))
        elif op.opcode in _BARRIERS:
            self._builder.insert(npu.BarrierOp.get(_BARRIERS[op.opcode]))
        elif op.opcode not in _MARKERS:
            step = step_of(op)
            if step.opcode not in RENAMINGS:
                self._emit(step)
            elif not step.renames_global_tensor:
                self._rename(step)

    def _emit(self, step: Step) -> None:
        sig = step.signature
        tensors = (*step.inputs, *step.results)[: len(sig.inputs)]
        offsets: list[Indices] = [()] * len(tensors)
        if step.offsets:
            offsets[-1] = self._evaluate(step.offsets)
        valid = tuple(map(self._valid_shape, tensors))
        placement = Placement(valid, tuple(offsets), self._evaluate(step.valid))
        footprint = step.opcode.footprint(sig, placement, self._builder)
        self._valid.update(dict.fromkeys(step.results, footprint.valid))
        parts = npu.InstructionParts(
            [self._operand(step, *pair) for pair in zip(step.inputs, footprint.reads)],
            [self._operand(step, tensor, footprint.write) for tensor in step.results],
            list(map(self._scratch, step.scratch)),
        )
        kind = npu.instruction_for(step.opcode)
        assert kind is not None
        self._builder.insert(kind.get(step.opcode.opcode, parts, step.attributes))

    def _rename(self, step: Step) -> None:
        """Follows the valid shape through an op that is no instruction."""
        (source,), (target,), math = step.inputs, step.results, self._builder
        if step.opcode is view.ReshapeOp:
            raise OpError("on chip it is supported only in a dump from before SubgraphToFunction")
        shift = map(math.sub, self._evaluate(source.offsets), self._evaluate(target.offsets))
        ends = map(math.add, shift, self._valid_shape(source))
        so_far = self._valid.get(target, (0,) * target.shaped.rank)
        self._valid[target] = tuple(map(math.min, map(math.max, ends, so_far), target.shaped.shape))

    def _valid_shape(self, tensor: LogicalTensor) -> Indices:
        """A tile that nothing has written yet is whole, and the simulator reports the read."""
        return self._valid.get(tensor, tensor.shaped.shape)

    def _operand(self, step: Step, tensor: LogicalTensor, window: Window) -> npu.Operand:
        if not tensor.shaped.on_chip:
            return npu.Operand(self._memref(step), *window)
        offsets = tuple(map(self._builder.add, self._evaluate(tensor.offsets), window.offsets))
        return npu.Operand(self._buffer(tensor, _layout(tensor)), offsets, window.sizes)

    def _memref(self, copy: Step) -> SSAValue:
        """The operand whose group holds the offsets. The tensor named is that of one call only."""
        first = copy.offsets[0]
        for end, memref in self._group_ends:
            if isinstance(first, Argument) and first.number <= end:
                return memref
        raise OpError("its offsets are no parameters of the leaf")

    def _scratch(self, tensor: LogicalTensor) -> npu.Operand:
        dtype = tensor.raw.dtype
        flat = Shaped((len(_bytes_of(tensor)) // dtype.size,), dtype, Space.UB)
        return npu.Operand.whole(self._buffer(tensor, flat))

    def _buffer(self, tensor: LogicalTensor, shaped: Shaped) -> SSAValue:
        room = _bytes_of(tensor)
        if shaped.storage_bytes > len(room):
            raise OpError(f"the {shaped} of tensor {tensor.magic} exceeds its 'mem_range'")
        key = tensor.raw.magic, room.start
        if key not in self._buffers:
            buffer = npu.BufferOp.get(shaped, room.start)
            self._buffers[key] = self._builder.insert(buffer, f"raw{abs(tensor.raw.magic)}").result
        return self._buffers[key]

    def _evaluate(self, expressions: Expressions) -> Indices:
        return tuple(evaluate(x, self._builder, self._number) for x in expressions)

    def _number(self, argument: Variable) -> Index:
        if argument not in self._numbers:
            first, *others = {call.number(argument) for call in self._calls}
            if isinstance(first, int) and not others:
                self._numbers[argument] = first
            else:
                self._numbers[argument] = self._block.insert_arg(INDEX, len(self._block.args))
        return self._numbers[argument]


def _flag(queue: Record) -> npu.Flag:
    if queue.get("core_type", int) != queue.get("tri_core_type", int):
        raise OpError("a flag between cores is not supported")
    source, target = (look_up(_PIPES, queue.get(k, int), "pipe") for k in ("pipe_id", "trig_pipe"))
    return npu.Flag(source, target, queue.get("event_id", int))


def _bytes_of(tensor: LogicalTensor) -> range:
    match tensor.record.list_of("mem_range", int):
        case (start, end) if 0 <= start < end < 2**63:
            return range(start, end)
        case _:
            raise OpError(f"tensor {tensor.magic} has no address in its 'mem_range'")


def _layout(tensor: LogicalTensor) -> Shaped:
    """A type for the tensor's buffer. In ub, our padding of it must give PyPTO's row pitch."""
    raw, space = tensor.raw, tensor.shaped.space
    for shape in (raw.unpadded, raw.shape):
        shaped = Shaped(shape, raw.dtype, space)
        is_sound = len(shape) == len(raw.shape) and min(shape) > 0
        if is_sound and (space is not Space.UB or shaped.padded_shape == raw.shape):
            return shaped
    raise OpError(f"the rows of the {format_shape(raw.shape)} buffer are not whole blocks")
