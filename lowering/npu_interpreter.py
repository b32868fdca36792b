"""The reference meaning of `npu` code: program order, and a memory of its own for each buffer.

Addresses and flags play no part, so comparing with the simulator shows a fault in either.
"""

from __future__ import annotations

from xdsl.interpreter import Interpreter, PythonValues

from ..tile_dialect.interpreter import decoded, do_nothing, meanings, resolve, window_of
from ..tile_dialect.lazy import Array
from ..tile_dialect.recast import on_arrays
from ..tile_dialect.shaped import Shaped
from . import npu


def _run_buffer(interpreter: Interpreter, op: npu.BufferOp, args: PythonValues) -> PythonValues:
    shaped = Shaped.of(op.result)
    return (shaped.dtype.poisoned(shaped.shape),)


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
        on_arrays(op.opcode.execute, sig, list(map(window, parts.ins)), outputs)
    return ()


NpuFunctions = meanings(
    {
        npu.BufferOp: _run_buffer,
        **dict.fromkeys(npu.INSTRUCTIONS, _run_instruction),
        **dict.fromkeys((npu.SetFlagOp, npu.WaitFlagOp, npu.BarrierOp), do_nothing),
    }
)
