"""The reference semantics of `npu` code: program order, and a memory of its own for each buffer.

Addresses and the flags inside a core play no part, so comparing with the simulator shows a fault in
either. The programs of a mixed leaf take turns: each runs until it has to wait for another. Only if
all of them wait does a step go ahead, as it may on a pipe that no wait holds.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Sequence
from functools import partial

from xdsl.interpreter import Interpreter, PythonValues

from ...tile_dialect.diagnostics import CompileError, OpError
from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.interpreter.reference import (
    budget_of,
    decoded,
    executing,
    interpreter_functions,
    resolve,
    window_of,
)
from ...tile_dialect.types.recast import on_arrays
from ...tile_dialect.types.shaped import Shaped
from .. import npu

_Step = tuple[npu.Instruction, Callable[[], None]] | npu.SyncOp
_Program = deque[_Step]
"""What a core has yet to do."""
_Counters = Counter[tuple[npu.Unit, npu.Unit, int]]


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
        execute = executing(interpreter, op.opcode)
        run = partial(on_arrays, execute, sig, list(map(window, parts.ins)), outputs)
        if programs := _programs(interpreter):
            programs[-1].append((op, run))
        else:
            run()
    return ()


def _run_sync(interpreter: Interpreter, op: npu.SyncOp, args: PythonValues) -> PythonValues:
    if programs := _programs(interpreter):
        programs[-1].append(op)
    elif isinstance(op, npu.CrossFlagOp):
        raise OpError("stands only in an npu.core")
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
    counters = _Counters()
    while left := sum(map(len, programs)):
        for program in programs:
            while program and _try(program[0], counters):
                program.popleft()
        if left == sum(map(len, programs)) and not any(_overtake(x, counters) for x in programs):
            next(filter(None, programs)).popleft()


def _overtake(program: _Program, counters: _Counters) -> bool:
    """Runs the first step that no wait holds, directly or through flags. Says if there is one."""
    held, unset = set[Pipe](), set[npu.Flag]()
    for place, step in enumerate(program):
        pipe = _pipe_of(step)
        if pipe is None or Pipe.S in held or (pipe is Pipe.S and held):
            break
        is_free = pipe not in held and not (isinstance(step, npu.WaitFlagOp) and step.flag in unset)
        if is_free and _try(step, counters):
            del program[place]
            return True
        held.add(pipe)
        if isinstance(step, npu.SetFlagOp):
            unset.add(step.flag)
    return False


def _pipe_of(step: _Step) -> Pipe | None:
    return step[0].pipe if isinstance(step, tuple) else step.pipe


def _try(step: _Step, counters: _Counters) -> bool:
    if isinstance(step, npu.CrossFlagOp):
        source, _, target, _, event = step.flag
        count = counters[source, target, event] + (
            1 if isinstance(step, npu.SetCrossFlagOp) else -1
        )
        counters[source, target, event] = max(count, 0)
        return count >= 0
    if isinstance(step, npu.SyncOp):
        return True
    op, run = step
    try:
        run()
    except OpError as error:
        raise CompileError.at(op, f"{op.name}: {error}") from None
    return True


NpuFunctions = interpreter_functions(
    {
        npu.BufferOp: _run_buffer,
        npu.CoreOp: _run_core,
        **dict.fromkeys((npu.SetCrossFlagOp, npu.WaitCrossFlagOp), _run_sync),
        **dict.fromkeys(npu.INSTRUCTIONS, _run_instruction),
        **dict.fromkeys((npu.SetFlagOp, npu.WaitFlagOp, npu.BarrierOp), _run_sync),
    }
)
