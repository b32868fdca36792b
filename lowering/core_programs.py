"""Lets the passes on leaves see each program of a mixed leaf as a leaf of its own.

The shared buffers are no concern of theirs. Those live for the whole task, above all other buffers,
and each program is lowered for a chip whose memories are smaller by that much.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects import func
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.chips import Chip
from ..tile_dialect.diagnostics import CompileError, format_bytes
from ..tile_dialect.hardware.units import Space
from ..tile_dialect.types.shaped import Shaped, round_up
from . import npu


class SharedBuffers:
    def __init__(self, leaf: func.FuncOp, chip: Chip) -> None:
        self._leaf, self._chip = leaf, chip
        self._offsets: dict[npu.BufferOp, int] = {}
        self._sizes: Counter[Space] = Counter()
        ends: Counter[tuple[Space, int]] = Counter()
        buffers = [op for op in leaf.body.ops if isinstance(op, npu.BufferOp)]
        for buffer in sorted(buffers, key=lambda op: -len(halves_of(op))):
            if buffer not in self._offsets:
                space, halves = _space(buffer), halves_of(buffer)
                memory, size = chip.memories[space], Shaped.of(buffer.result).storage_bytes
                start = max(ends[space, half.sub_block] for half in halves)
                end = start + round_up(size, memory.alignment)
                for half in halves:
                    self._offsets[half], ends[space, half.sub_block] = start, end
                self._sizes[space] = max(self._sizes[space], end)
                if end > memory.free:
                    message = (
                        f"the tiles that pass between cores need {format_bytes(end)} of {space}, "
                        f"and {chip} has {format_bytes(memory.free)} free"
                    )
                    raise CompileError.at(buffer, message, "use smaller tiles")

    def rest_of_chip(self) -> Chip:
        memories = {
            space: replace(memory, reserved=memory.reserved + self._sizes[space])
            for space, memory in self._chip.memories.items()
        }
        return replace(self._chip, memories=memories)

    def place(self) -> None:
        """Gives them their addresses, once all other buffers have theirs."""
        bases: Counter[Space] = Counter()
        for op in self._leaf.walk():
            if isinstance(op, npu.BufferOp) and op not in self._offsets and op.address is not None:
                end = op.address + Shaped.of(op.result).storage_bytes
                bases[_space(op)] = max(bases[_space(op)], end)
        for op, offset in self._offsets.items():
            alignment = self._chip.memories[_space(op)].alignment
            op.set_address(round_up(bases[_space(op)], alignment) + offset)


def _space(buffer: npu.BufferOp) -> Space:
    space = Shaped.of(buffer.result).space
    assert space is not None
    return space


def halves_of(buffer: npu.BufferOp) -> Sequence[npu.BufferOp]:
    """One copy to both vector cores names one address, so the two that it fills share theirs."""
    for use in buffer.result.uses:
        if isinstance(user := use.operation, npu.CopyOp) and len(outs := user.parts.outs) > 1:
            return [op for x in outs if isinstance(op := x.memref.owner, npu.BufferOp)]
    return [buffer]


@contextmanager
def as_function(program: npu.CoreOp, leaf: func.FuncOp) -> Generator[func.FuncOp]:
    """Lends a program's ops to a function with the leaf's parameters. It may gain more."""
    block, end = Block(arg_types=leaf.body.block.arg_types), program.body.last_op
    assert end is not None
    block.add_op(last := func.ReturnOp())
    function = func.FuncOp(leaf.sym_name.data, leaf.function_type, Region(block))
    function.location = last.location = leaf.location
    for ours, theirs in zip(leaf.args, function.args):
        theirs.name_hint = ours.name_hint
    _move(program.body, last, dict(zip(leaf.args, function.args)))
    try:
        yield function
    finally:
        for added in function.args[len(leaf.args) :]:
            leaf.body.block.insert_arg(added.type, added.index).name_hint = added.name_hint
        leaf.update_function_type()
        _move(function.body.block, end, dict(zip(function.args, leaf.args)))


def _move(block: Block, before: Operation, values: dict[SSAValue, SSAValue]) -> None:
    ops = list(block.ops)[:-1]
    for op in ops:
        op.detach()
        for inner in op.walk():
            if any(value in values for value in inner.operands):
                inner.operands = [values.get(value, value) for value in inner.operands]
    Rewriter.insert_op(ops, InsertPoint.before(before))
