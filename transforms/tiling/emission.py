"""What the kernels of one function are emitted with: a builder, and each whole tensor's home."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...tile_dialect.builder import TileBuilder
from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware import Space
from ...tile_dialect.ops.copy import CopyInOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import ReinterpretOp, ViewOp
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.shaped import Shape, Shaped, is_memref
from .fusion import Fusion, Plan
from .graph import Home, Node, TensorGraph
from .vector_kernel import Target, VectorKernelEmitter


class Emission:
    def __init__(
        self,
        function: func.FuncOp,
        graph: TensorGraph,
        chip: Chip,
        vec_tile: Shape,
        cube_tile: Shape,
    ) -> None:
        self.graph, self.chip = graph, chip
        self.vec_tile, self.cube_tile = vec_tile, cube_tile
        """The user's sizes. Empty where they are to be chosen."""
        self.fusion = Fusion(graph, chip, vec_tile)
        self.builder = TileBuilder(InsertPoint.at_start(function.body.block), function.location)
        self.homes: dict[SSAValue, Home] = {}
        self.vector_work: dict[Operation, float] = {}
        """The least cycles of each of the user's ops, however often kernels repeat it."""
        self._owned: set[SSAValue] = set()
        """The tensors that fill a memref which nothing else names."""
        ids = (own_subgraph(op) for op in function.walk())
        self.subgraph_count = max((n for n in ids if n is not None), default=-1) + 1

    def new_subgraph(self) -> int:
        self.subgraph_count += 1
        return self.subgraph_count - 1

    def home(self, value: SSAValue) -> Home:
        """Where a memref, or a tensor that is stored, lies."""
        return Home.of(value) if is_memref(value) else self.homes[value]

    def new_home(self, value: SSAValue) -> Home:
        """Allocates room for a result."""
        self._owned.add(value)
        self.homes[value] = Home.of(self.builder.alloc(in_gm(value), value.name_hint))
        return self.homes[value]

    def updatable(self, destination: SSAValue, op: Opcode) -> Home:
        """Memory that holds `destination` and that `op` may write. It becomes the result's home."""
        if is_memref(destination):
            return Home.of(destination)
        if destination in self._owned and _is_last_use(destination, op):
            self.homes[op.result] = self.homes[destination]
            self._owned.add(op.result)
        else:
            self.compute(op, [destination], [Target(self.new_home(op.result))])
        return self.homes[op.result]

    def compute(
        self,
        op: Operation,
        values: Sequence[SSAValue],
        targets: Sequence[Target],
        *,
        anew: bool = False,
    ) -> None:
        """Emits the vector kernel that puts `values` at `targets`. See `Fusion.plan`."""
        if 0 not in Shaped.of(values[0]).shape:
            plan = self.fusion.plan(op, values, anew=anew)
            VectorKernelEmitter(self.builder, plan, self.homes, targets).emit(self.new_subgraph())
            self._count_work(plan)

    def copy(self, value: SSAValue, user: Operation) -> Home:
        """A memref of its own with the values that lie at the home of `value`."""
        home = Home.of(self.builder.alloc(in_gm(value), value.name_hint))
        if 0 not in Shaped.of(value).shape:
            plan, homes = self.fusion.copy_plan(user, value), {value: self.home(value)}
            VectorKernelEmitter(self.builder, plan, homes, [Target(home)]).emit(self.new_subgraph())
        return home

    def contiguous(self, value: SSAValue, user: Operation) -> SSAValue:
        """A contiguous memref that holds exactly `value`, copied there if need be."""
        memref = self.home(value).memref
        exact = memref.type == in_gm(value).memref() and not _is_window(memref)
        return memref if exact else self.copy(value, user).memref

    def window(self, value: SSAValue) -> SSAValue:
        """A memref of the shape of `value`, on its home. It may be strided."""
        home = self.home(value)
        if Shaped.of(home.memref) == in_gm(value):
            return home.memref
        types = [in_gm(value).memref()]
        view = ViewOp.get([home.memref], types, {"inplace": True}, offsets=[home.origin])
        return self.builder.insert(view, value.name_hint).result

    def tile(self, value: SSAValue, user: Operation) -> SSAValue:
        """All of `value` as one tile, in the subgraph of `user`."""
        if value not in self.graph.whole:
            return value
        home, self.builder.subgraph = self.homes[value], own_subgraph(user)
        return self.builder.op(
            CopyInOp, [home.memref], Shaped.of(value), offsets=[home.origin], name=value.name_hint
        ).result

    def _count_work(self, plan: Plan) -> None:
        for step in plan.kernel.body(plan.kernel.extents).steps:
            if issubclass(step.opcode, VectorOp):
                sig = self.graph.nodes[step.source].sig
                reads = [tile.covered for tile in step.inputs]
                work = step.opcode.work(sig, self.chip, reads, step.results[0].covered)
                self.vector_work[step.source] = max(work, self.vector_work.get(step.source, 0))


Tiler = Callable[[Emission, Node], None]
"""Emits the kernels for an op that is not fused, and gives each of its results a home.

The builder stands before the op, and each of its tensor inputs has a home.
"""

Tilers = Mapping[type[Opcode], Tiler]
"""By opcode or by family."""


def in_gm(value: SSAValue) -> Shaped:
    return Shaped.of(value)._replace(space=Space.GM)


def _is_window(memref: SSAValue) -> bool:
    return isinstance(memref.owner, Opcode) and not isinstance(memref.owner, ReinterpretOp)


def _is_last_use(value: SSAValue, op: Operation) -> bool:
    owner = value.owner
    return value.has_one_use() and isinstance(owner, Operation) and owner.parent is op.parent
