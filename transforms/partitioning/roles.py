"""What an op is to a partition: where it runs, and whether it can be repeated or parted."""

from __future__ import annotations

from typing import TypeGuard

from xdsl.dialects import func, memref
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.hardware.units import Core, Space
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.shmem import BindTensorOp
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.types.shaped import Shaped, is_memref, is_shaped, is_tensor
from ..analysis.routes import WORKING_SPACES
from ..analysis.subgraphs import core_of, subgraphs_of


def given_subgraph(op: Operation) -> int | None:
    """The id on `op`. That on a call only says which subgraph it once was."""
    return None if isinstance(op, CallOp) else own_subgraph(op)


def defining_subgraph(value: SSAValue) -> int | None:
    """The subgraph that makes a value which ops of the root can see."""
    return given_subgraph(value.owner) if isinstance(value.owner, Operation) else None


def cube_subgraphs(function: func.FuncOp) -> set[int]:
    """The ids of those that make a tile on a cube core."""
    return {
        subgraph.id
        for subgraph in subgraphs_of(function)
        if any(op.results and core_of(op) is Core.AIC for op in subgraph.walk())
    }


def only_root_can_run(op: Operation) -> bool:
    return isinstance(op, CallOp | func.CallOp | memref.AllocOp | memref.DeallocOp | BindTensorOp)


def is_store(op: object) -> TypeGuard[TransferOp]:
    return isinstance(op, TransferOp) and not op.outputs and op.is_verbatim


def is_copy(op: object) -> TypeGuard[TransferOp]:
    """Whether it makes a tile out of one other tile or memref, and computes nothing."""
    if not isinstance(op, TransferOp) or not op.results:
        return False
    return is_tensor(op.result) and len(op.inputs) == 1 and op.is_verbatim


def is_load(op: object) -> TypeGuard[TransferOp]:
    return is_copy(op) and is_memref(op.operands[0])


def is_repeatable(op: object) -> TypeGuard[Opcode]:
    """Whether doing it again is no dearer than fetching its result: a copy, a fill or an alloc."""
    if not isinstance(op, Opcode) or len(op.results) != 1 or not is_tensor(op.result):
        return False
    return is_copy(op) or not any(is_shaped(value.type) for value in op.operands)


def only_reads(op: Operation) -> bool:
    """Whether it could take its first operand from global memory just as well as from l0c."""
    return is_copy(op) or is_store(op) or isinstance(op, GetDataOp | NopOp)


def is_bound(value: SSAValue, user: Operation) -> bool:
    """Whether `user` must be in the subgraph that makes `value`, since no path could bring it."""
    if not is_tensor(value) or (space := Shaped.of(value).space) in WORKING_SPACES:
        return False
    return not only_reads(user) if space is Space.L0C else not is_repeatable(value.owner)
