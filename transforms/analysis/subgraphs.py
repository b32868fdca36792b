"""The subgraphs of a function: which ops each holds, and which kind of core it needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.base import TileOp
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.opcode import Opcode, Signature
from ...tile_dialect.ops.shmem import BindTensorOp
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ...tile_dialect.xdsl_compat.walking import nested_ops

SUBGRAPH_COUNT = "tile.subgraph_count"
"""On a function: how many subgraphs it has. Their ids are then 0 up to that, with none unused."""


@dataclass(frozen=True, eq=False)
class Subgraph:
    id: int
    ops: tuple[Operation, ...]
    """The outermost ops with this id, in program order. A loop or branch stands for its body."""

    def walk(self) -> Iterator[Operation]:
        """Every op, the nested ones too, in program order."""
        for op in self.ops:
            yield op
            if op.regions:
                yield from nested_ops(op)

    def values(self) -> set[SSAValue]:
        """The values that it defines."""
        return defined_by(self.walk())


def subgraphs_of(function: func.FuncOp) -> list[Subgraph]:
    """The subgraphs that are still to be outlined, in the order of their first ops."""
    members: dict[int, list[Operation]] = {}
    for op, subgraph in outermost_ops(function):
        if subgraph is not None:
            members.setdefault(subgraph, []).append(op)
    return [Subgraph(number, tuple(ops)) for number, ops in members.items()]


def outermost_ops(parent: Operation) -> Iterator[tuple[Operation, int | None]]:
    """The root's ops with None and the outermost ops of subgraphs with their id, in program order.

    A `tile.call` is the root's: its id only says which subgraph it once was.
    """
    for block in blocks_of(parent):
        for op in block.ops:
            subgraph = None if isinstance(op, CallOp) else own_subgraph(op)
            yield op, subgraph
            if subgraph is None and op.regions:
                yield from outermost_ops(op)


def needs_subgraph(op: Operation) -> bool:
    """Whether the root cannot run `op` itself, because it computes or moves a tile."""
    return isinstance(op, Opcode) and not isinstance(op, NopOp | BindTensorOp) and not op.is_alias


def blocks_of(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def defined_by(ops: Iterable[Operation]) -> set[SSAValue]:
    """The results of these ops and the arguments of their blocks."""
    values: set[SSAValue] = set()
    for op in ops:
        values.update(op.results)
        if op.regions:
            for block in blocks_of(op):
                values.update(block.args)
    return values


class CoreKind(StrEnum):
    """What a task is dispatched to."""

    AIC = "AIC"
    AIV = "AIV"
    AICPU = "AICPU"
    HUB = "HUB"
    """No core: the task only joins dependences."""
    GMATOMIC = "GMATOMIC"
    MIXED = "mixed"

    @staticmethod
    def of(uses: Iterable[tuple[Opcode, Signature]]) -> CoreKind:
        """The kind that runs these ops. A copy inside global memory goes through a vector core."""
        kinds: set[CoreKind] = set()
        moves_data = False
        for op, sig in uses:
            if (kind := op.task_kind or op.core(sig)) is not None:
                kinds.add(CoreKind(kind))
            elif needs_subgraph(op):
                moves_data = True
        if len(kinds) > 1:
            return CoreKind.MIXED
        return kinds.pop() if kinds else CoreKind.AIV if moves_data else CoreKind.HUB


def core_of(op: Operation) -> Core | None:
    """The core that a tile op belongs on: where its result arrives, else where its operand is."""
    if isinstance(op, TileOp):
        for value in filter(is_tensor, (*op.results, *op.operands)):
            space = Shaped.of(value).space
            return None if space is None else space.core
    return None


def outer_operands(op: Operation) -> Iterator[tuple[Operation, SSAValue]]:
    """Each use, by `op` or an op in it, of a value from outside it."""
    if not op.regions:
        return ((op, value) for value in op.operands)
    inner = defined_by(op.walk())
    return ((user, value) for user in op.walk() for value in user.operands if value not in inner)
