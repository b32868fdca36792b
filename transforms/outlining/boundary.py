"""What a subgraph takes from the root and gives back: its tensors, scalars and tokens."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from xdsl.dialects import memref
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.shmem import ShmemGetOp
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.attributes import TokenType
from ...tile_dialect.types.shaped import is_memref, is_tensor
from ..analysis.footprints import Access, Footprints
from ..analysis.subgraphs import Subgraph


class Mode(StrEnum):
    READ = "read"
    WRITE = "write"
    READ_WRITE = "read_write"
    NONE = "none"
    """Only its shape or its address is used."""


class Served(NamedTuple):
    op: Operation
    operand: int


@dataclass(frozen=True)
class TensorParameter:
    """One memref of the root, however many ops use it."""

    value: SSAValue
    served: list[Served] = field(default_factory=list[Served])
    accesses: list[tuple[Operation, Access]] = field(default_factory=list[tuple[Operation, Access]])
    """What each op touches in all its iterations, also through an alias, in root values."""

    @property
    def mode(self) -> Mode:
        kinds = {access.writes for _, access in self.accesses}
        if len(kinds) == 1:
            return Mode.WRITE if True in kinds else Mode.READ
        return Mode.READ_WRITE if kinds else Mode.NONE


@dataclass(frozen=True, eq=False)
class Boundary:
    subgraph: Subgraph
    footprints: Footprints
    inner: set[SSAValue]
    """The values that the subgraph defines."""
    tensors: dict[SSAValue, TensorParameter]
    """In order of first use."""
    scalars: list[SSAValue]
    awaited: list[SSAValue]
    """Tokens from outside, and the tiles of other subgraphs that a `nop` waits for."""

    @staticmethod
    def of(subgraph: Subgraph, footprints: Footprints) -> Boundary:
        inner = subgraph.values()
        tensors: dict[SSAValue, TensorParameter] = {}
        scalars: dict[SSAValue, None] = {}
        awaited: dict[SSAValue, None] = {}
        for op in subgraph.walk():
            for number, value in enumerate(op.operands):
                if value in inner:
                    continue
                if is_memref(value):
                    if value not in tensors:
                        tensors[value] = TensorParameter(value)
                    tensors[value].served.append(Served(op, number))
                elif is_tensor(value) or isinstance(value.type, TokenType):
                    awaited[value] = None
                else:
                    scalars[value] = None
            for access in footprints.accesses(op):
                if _is_on_a_peer(access.memref, inner):
                    continue
                hull = footprints.hull(access, inner)
                tensors[hull.memref].accesses.append((op, hull))
        return Boundary(subgraph, footprints, inner, tensors, list(scalars), list(awaited))


def _is_on_a_peer(tensor: SSAValue, inner: set[SSAValue]) -> bool:
    """Where a task picks the rank itself, no window can be declared, and only tokens order it."""
    storage = storage_of(tensor, on_any_rank=False)
    return storage in inner and isinstance(storage.owner, ShmemGetOp)


def needs_static_type(tensor: SSAValue, users: list[Operation]) -> bool:
    """Whether a user of a memref takes it whole, so that its extents are part of the code."""
    return is_memref(tensor) and not all(
        isinstance(op, GetDataOp | NopOp | memref.DimOp)
        or (isinstance(op, Opcode) and op.takes_offsets)
        for op in users
    )
