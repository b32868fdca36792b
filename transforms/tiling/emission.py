"""What the kernels of one function are emitted with: a builder, and each whole tensor's home."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, value_name
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.copy import CopyInOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import AssembleOp, ReinterpretOp, ReshapeOp, ViewOp
from ...tile_dialect.program import own_subgraph
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Indices
from ...tile_dialect.types.shaped import Shape, Shaped, is_memref
from ..analysis.buffers import Home
from .graph import Node, TensorGraph
from .grid import UNBOUNDED, Grid, Piece, pieces, tasks
from .run_time_sizes import Sizes
from .tuned_tiles import TunedTiles
from .vector.fusion import Fusion
from .vector.loops import Target, VectorKernelEmitter
from .vector.model import splits_lines
from .vector.split_lines import emit_split
from .vector.steps import Step


class Emission:
    def __init__(
        self,
        function: func.FuncOp,
        graph: TensorGraph,
        chip: Chip,
        vec_tile: Shape,
        cube_tile: Shape,
        tuned: TunedTiles,
    ) -> None:
        self.graph, self.chip = graph, chip
        self.vec_tile, self.cube_tile = vec_tile, cube_tile
        """The user's sizes. Empty where they are to be chosen."""
        self.tuned = tuned
        self.fusion = Fusion(graph, chip, vec_tile, tuned)
        self.builder = TileBuilder(InsertPoint.at_start(function.body.block), function.location)
        self.homes: dict[SSAValue, Home] = {}
        self.sizes = Sizes(self.builder, graph)
        self.vector_work: dict[Operation, float] = {}
        """The least cycles of each of the user's ops, however often kernels repeat it."""
        self.pending_copies: dict[AssembleOp, SSAValue] = {}
        self._entire: set[SSAValue] = set()
        """The tensors that are all of their home's memref."""
        self._owned: set[SSAValue] = set()
        """The tensors that fill a memref which nothing else names."""
        ids = (own_subgraph(op) for op in function.walk())
        self.subgraph_count = max((n for n in ids if n is not None), default=-1) + 1

    def new_subgraph(self) -> int:
        self.subgraph_count += 1
        return self.subgraph_count - 1

    @contextmanager
    def tiles(self, grid: Grid, sizes: Indices = ()) -> Generator[list[Piece]]:
        """The loops of a new kernel over all tiles of a grid."""
        builder = self.builder
        with tasks(builder, grid, self.new_subgraph(), sizes) as at, ExitStack() as loops:
            for axis in grid.loop_order(range(len(at))):
                at[axis] = loops.enter_context(pieces(builder, at[axis], grid.tile[axis])).piece
            yield at

    def home(self, value: SSAValue) -> Home:
        """Where a memref, or a tensor that is stored, lies."""
        return Home.of(value) if is_memref(value) else self.homes[value]

    def new_home(self, value: SSAValue) -> Home:
        """Allocates room for a result."""
        return self.adopt(value, self._allocate(value), owned=True)

    def adopt(self, value: SSAValue, home: Home, *, owned: bool = False) -> Home:
        """Makes all of a contiguous memref the home of `value`. If `owned`, it may be updated."""
        self.homes[value] = home
        self._entire.add(value)
        if owned:
            self._owned.add(value)
        return home

    def move_to_corner(self, value: SSAValue, home: Home) -> None:
        """Gives `value` a home that it may not fill."""
        self.homes[value] = home
        self._entire.discard(value)
        self._owned.discard(value)

    def _allocate(self, value: SSAValue) -> Home:
        return Home.of(self.builder.alloc(in_gm(value), value.name_hint, self.sizes.of(value)))

    def updatable(self, destination: SSAValue, op: Opcode) -> Home:
        """Memory that holds `destination` and that `op` may write. It becomes the result's home."""
        if is_memref(destination):
            return Home.of(destination)
        if destination in self._owned and _is_last_use(destination, op):
            self.adopt(op.result, self.homes[destination], owned=True)
        elif destination in self.homes and self.is_all_of_memref(destination):
            self.copy_later(
                destination, self.homes[destination].memref, self.new_home(op.result).memref
            )
        else:
            self.compute(op, [destination], [Target(self.new_home(op.result))])
        return self.homes[op.result]

    def is_all_of_memref(self, value: SSAValue) -> bool:
        """Whether it has a fixed shape, and fills a contiguous memref."""
        return Shaped.of(value).is_static and is_dense_for(self.homes[value].memref, value)

    def copy_later(self, value: SSAValue, source: SSAValue, target: SSAValue) -> AssembleOp:
        """Stands for a copy of `value` between memrefs, until `Destinations` makes or drops it."""
        op = AssembleOp.get([source, target], offsets=[(), Home.of(target).origin])
        self.pending_copies[self.builder.insert(op)] = value
        return op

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
            if splits_lines(plan.kernel, plan.grid):
                subgraphs = self.new_subgraph(), self.new_subgraph()
                emit_split(self.builder, plan, self.homes, targets[0], subgraphs)
            else:
                emitter = VectorKernelEmitter(self.builder, plan, self.homes, targets)
                emitter.emit(self.new_subgraph(), self.sizes.of(plan.kernel.domain))
            if UNBOUNDED not in plan.kernel.extents:
                self.count_work(plan.kernel.body(plan.kernel.extents).steps)

    def copy(self, value: SSAValue, user: Operation) -> Home:
        """A memref of its own with the values that lie at the home of `value`."""
        home = self._allocate(value)
        self.transfer(value, user, self.home(value), home)
        return home

    def transfer(self, value: SSAValue, user: Operation, source: Home, target: Home) -> None:
        """Copies as much as `value` holds from one place to another."""
        if 0 not in Shaped.of(value).shape:
            plan = self.fusion.copy_plan(user, value)
            emitter = VectorKernelEmitter(self.builder, plan, {value: source}, [Target(target)])
            emitter.emit(self.new_subgraph(), self.sizes.of(value))

    def contiguous(self, value: SSAValue, user: Operation) -> SSAValue:
        """A contiguous memref that holds exactly `value`, copied there if need be."""
        memref = self.home(value).memref
        if is_dense_for(memref, value) and self._fills_home(value):
            return memref
        return self.copy(value, user).memref

    def reshaped(self, memref: SSAValue, sizes: Indices) -> SSAValue:
        """All of a contiguous memref, under another shape."""
        shaped = Shaped.of(memref)
        if sizes == shaped.shape:
            return memref
        shaped = shaped._replace(shape=tuple(n if isinstance(n, int) else -1 for n in sizes))
        alias = ReshapeOp.get([memref], [shaped.memref()], valid=() if shaped.is_static else sizes)
        return self.builder.insert(alias, memref.name_hint).result

    def window(self, value: SSAValue) -> SSAValue:
        """A memref of the shape of `value`, on its home. It may be strided."""
        home = self.home(value)
        if self._fills_home(value):
            return home.memref
        shaped, inplace = in_gm(value), {"inplace": True}
        valid = () if shaped.is_static else self.sizes.of(value)
        view = ViewOp.get(
            [home.memref], [shaped.memref()], inplace, offsets=[home.origin], valid=valid
        )
        return self.builder.insert(view, value.name_hint).result

    def _fills_home(self, value: SSAValue) -> bool:
        shaped = in_gm(value)
        if is_memref(value) or value in self._entire:
            return True
        return shaped.is_static and Shaped.of(self.homes[value].memref) == shaped

    def tile(self, value: SSAValue, user: Operation) -> SSAValue:
        """All of `value` as one tile, in the subgraph of `user`."""
        if value not in self.graph.whole:
            return value
        if not Shaped.of(value).is_static:
            message = f"{user.name} works on tiles here, and {value_name(value)} has a '?'"
            raise CompileError.at(user, message, "take a view of it with a static shape")
        home, self.builder.subgraph = self.homes[value], own_subgraph(user)
        return self.builder.op(
            CopyInOp, [home.memref], Shaped.of(value), offsets=[home.origin], name=value.name_hint
        ).result

    def count_work(self, steps: Sequence[Step]) -> None:
        """Records the vector work of steps that divide no line."""
        for step in steps:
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


def is_dense_for(memref: SSAValue, value: SSAValue) -> bool:
    """Whether a memref has the shape and type of `value`, and is no window of a larger one."""
    return memref.type == in_gm(value).memref() and is_dense(memref)


def is_dense(memref: SSAValue) -> bool:
    is_window = isinstance(memref.owner, Opcode) and not isinstance(memref.owner, ReinterpretOp)
    return memref.type == Shaped.of(memref).memref() and not is_window


def _is_last_use(value: SSAValue, op: Operation) -> bool:
    owner = value.owner
    block = owner.parent if isinstance(owner, Operation) else owner
    return value.has_one_use() and block is op.parent
