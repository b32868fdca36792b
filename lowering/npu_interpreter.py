"""The reference meaning of `npu` code: program order, and a memory of its own for each buffer.

Addresses and the flags inside a core play no part, so comparing with the simulator shows a fault in
either. The programs of a mixed leaf take turns: each runs until it has to wait for another.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.interpreter import Interpreter, PythonValues

from ..tile_dialect.diagnostics import CompileError, OpError
from ..tile_dialect.interpreter import budget_of, decoded, do_nothing, meanings, resolve, window_of
from ..tile_dialect.lazy import Array
from ..tile_dialect.recast import on_arrays
from ..tile_dialect.shaped import Shaped
from . import npu

_Step = tuple[npu.Instruction, Callable[[], None]] | npu.CrossFlagOp
_Program = deque[_Step]
"""What a core has yet to do."""


def _programs(interpreter: Interpreter) -> list[_Program]:
    """Those of the mixed leaf that is running. The last is being written down."""
    return interpreter.get_data(NpuFunctions, "programs", list)


def _run_buffer(interpreter: Interpreter, op: npu.BufferOp, args: PythonValues) -> PythonValues:
    shaped = Shaped.of(op.result)
    return (budget_of(interpreter).unwritten(op, shaped.dtype, shaped.shape),)


def _run_instruction(
    interpreter: Interpreter, op: npu.Instruction, args: PythonValues
) -> PythonValues:
    def window(operand: npu.Operand) -> Array:
        (array,) = interpreter.get_values((operand.memref,))
        offsets, sizes = (resolve(interpreter, indices) for indices in operand[1:])
        return window_of(array, offsets, sizes)

    sig, parts = decoded(interpreter, op, lambda: (op.signature, op.parts))
    for scalar in interpreter.get_values(parts.scalars):
        sig = sig.with_scalar(scalar)
    outputs = list(map(window, parts.outs))
    if not outputs or outputs[0].size:
        run = partial(on_arrays, op.opcode.execute, sig, list(map(window, parts.ins)), outputs)
        if programs := _programs(interpreter):
            programs[-1].append((op, run))
        else:
            run()
    return ()


def _run_cross_flag(interpreter: Interpreter, op: npu.CrossFlagOp, _: PythonValues) -> PythonValues:
    if not (programs := _programs(interpreter)):
        raise OpError("stands only in an npu.core")
    programs[-1].append(op)
    return ()


def _run_core(interpreter: Interpreter, op: npu.CoreOp, args: PythonValues) -> PythonValues:
    programs = _programs(interpreter)
    programs.append(deque())
    for inner in list(op.body.ops)[:-1]:
        results = interpreter.run_op(inner, interpreter.get_values(inner.operands))
        interpreter.set_values(zip(inner.results, results))
    if not isinstance(op.next_op, npu.CoreOp):
        _take_turns(programs)
        programs.clear()
    return ()


def _take_turns(programs: Sequence[_Program]) -> None:
    """A wait that nothing answers is passed over. The simulator reports it."""
    counters: Counter[tuple[npu.Unit, npu.Unit, int]] = Counter()
    while left := sum(map(len, programs)):
        for program in programs:
            while program and _try(program[0], counters):
                program.popleft()
        if left == sum(map(len, programs)):
            next(filter(None, programs)).popleft()


def _try(step: _Step, counters: Counter[tuple[npu.Unit, npu.Unit, int]]) -> bool:
    if isinstance(step, npu.CrossFlagOp):
        source, _, target, _, event = step.flag
        count = counters[source, target, event] + (
            1 if isinstance(step, npu.SetCrossFlagOp) else -1
        )
        counters[source, target, event] = max(count, 0)
        return count >= 0
    op, run = step
    try:
        run()
    except OpError as error:
        raise CompileError.at(op, f"{op.name}: {error}") from None
    return True


NpuFunctions = meanings(
    {
        npu.BufferOp: _run_buffer,
        npu.CoreOp: _run_core,
        **dict.fromkeys((npu.SetCrossFlagOp, npu.WaitCrossFlagOp), _run_cross_flag),
        **dict.fromkeys(npu.INSTRUCTIONS, _run_instruction),
        **dict.fromkeys((npu.SetFlagOp, npu.WaitFlagOp, npu.BarrierOp), do_nothing),
    }
)
