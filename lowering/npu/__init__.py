"""The `npu` dialect: what a leaf is on the hardware.

    %t = npu.buffer {address = 0} : memref<16x64xf32, #tile.space<ub>>
    npu.copy copy_in ins(%x[%row, 0] size [%h, 64]) outs(%t size [%h, 64]) : (types)
    npu.set_flag <MTE2, V, 0>
    npu.wait_flag <MTE2, V, 0>
    npu.vector exp ins(%t size [%h, 64]) outs(%e size [%h, 64]) : (types)
    npu.barrier <V>

An instruction names the `tile` opcode that it carries out, and the exact window that it touches in
each operand. A buffer is row-major in its `Shaped.padded_shape`. Besides these ops a leaf may hold
`scf`, `arith`, `memref.dim`, `tile.get_data`, and `tile` ops that alias a global memref.

A mixed leaf has an `npu.core` for each of its cores, and flags between them: see docs/mixed.md.
"""

from xdsl.ir import Dialect

from .buffer_ops import BufferOp as BufferOp
from .core_ops import CoreOp as CoreOp
from .core_ops import EndOp as EndOp
from .core_ops import programs_of as programs_of
from .instructions import INSTRUCTIONS as INSTRUCTIONS
from .instructions import CopyOp as CopyOp
from .instructions import CubeOp as CubeOp
from .instructions import Instruction as Instruction
from .instructions import InstructionParts as InstructionParts
from .instructions import Operand as Operand
from .instructions import PrintOp as PrintOp
from .instructions import VectorInstructionOp as VectorInstructionOp
from .instructions import instruction_for as instruction_for
from .instructions import row_axis as row_axis
from .sync_ops import SYNC_OPS as SYNC_OPS
from .sync_ops import BarrierOp as BarrierOp
from .sync_ops import CrossFlag as CrossFlag
from .sync_ops import CrossFlagOp as CrossFlagOp
from .sync_ops import Flag as Flag
from .sync_ops import FlagOp as FlagOp
from .sync_ops import SetCrossFlagOp as SetCrossFlagOp
from .sync_ops import SetFlagOp as SetFlagOp
from .sync_ops import SyncOp as SyncOp
from .sync_ops import Unit as Unit
from .sync_ops import WaitCrossFlagOp as WaitCrossFlagOp
from .sync_ops import WaitFlagOp as WaitFlagOp
from .sync_ops import are_pair as are_pair

Npu = Dialect("npu", [BufferOp, *INSTRUCTIONS, *SYNC_OPS, CoreOp, EndOp], [])
