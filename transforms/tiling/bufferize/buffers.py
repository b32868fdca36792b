"""Gives each whole tensor of a function a buffer in global memory, as its kernels are emitted."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, contextmanager

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ....tile_dialect.diagnostics import CompileError, value_name
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.copy import CopyInOp
from ....tile_dialect.ops.layout import ConcatOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.view import AssembleOp, ReinterpretOp, ReshapeOp, ViewOp
from ....tile_dialect.program import ONE_CORE, own_subgraph
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Indices
from ....tile_dialect.types.shaped import Shaped, is_memref
from ...analysis.buffers import GmBuffer
from ..body.building import body_of
from ..emit.emitter import KernelEmitter, Target
from ..emit.scope import Scope
from ..graph.computation import Computation, chain
from ..graph.nodes import Node, TensorGraph
from ..indexing.grid import Grid, Piece, pieces, planned, tasks
from ..search.choice import Chooser, DoesNotFit
from .run_time_sizes import Sizes


class Emission:
    def __init__(self, function: func.FuncOp, graph: TensorGraph, chooser: Chooser) -> None:
        self.graph, self.chooser, self.chip = graph, chooser, chooser.chip
        self.vec_tile, self.cube_tile = chooser.vec_tile, chooser.cube_tile
        self.is_one_task = function.attributes.pop(ONE_CORE, None) is not None
        """Whether all its kernels are to become one task."""
        self.builder = TileBuilder(InsertPoint.at_start(function.body.block), function.location)
        self.buffers: dict[SSAValue, GmBuffer] = {}
        self.sizes = Sizes(self.builder, graph)
        self.pending_copies: dict[AssembleOp, SSAValue] = {}
        self.deferred: dict[SSAValue, Node] = {}
        """The gathers that their one kernel may do as it loads."""
        self.fused: set[Node] = set()
        """The nodes that are inside kernels."""
        self._entire: set[SSAValue] = set()
        """The tensors that are all of their buffer's memref."""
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

    def buffer(self, value: SSAValue) -> GmBuffer:
        """Where a memref, or a tensor that is stored, lies."""
        return GmBuffer.of(value) if is_memref(value) else self.buffers[value]

    def new_buffer(self, value: SSAValue) -> GmBuffer:
        """Allocates room for a result."""
        return self.adopt(value, self._allocate(value), owned=True)

    def adopt(self, value: SSAValue, buffer: GmBuffer, *, owned: bool = False) -> GmBuffer:
        """Makes all of a contiguous memref the buffer of `value`. If `owned`, it may be updated."""
        self.buffers[value] = buffer
        self._entire.add(value)
        if owned:
            self._owned.add(value)
        return buffer

    def move_to_corner(self, value: SSAValue, buffer: GmBuffer) -> None:
        """Gives `value` a buffer that it may not fill."""
        self.buffers[value] = buffer
        self._entire.discard(value)
        self._owned.discard(value)

    def _allocate(self, value: SSAValue) -> GmBuffer:
        return GmBuffer.of(self.builder.alloc(in_gm(value), value.name_hint, self.sizes.of(value)))

    def updatable(self, destination: SSAValue, op: Opcode) -> GmBuffer:
        """Memory that holds `destination` and that `op` may write. It becomes the result's."""
        if is_memref(destination):
            return GmBuffer.of(destination)
        if destination in self._owned and _is_last_use(destination, op):
            self.adopt(op.result, self.buffers[destination], owned=True)
        elif destination in self.buffers and self.is_all_of_memref(destination):
            self.copy_later(
                destination, self.buffers[destination].memref, self.new_buffer(op.result).memref
            )
        else:
            self.transfer(
                destination, op, self.buffer(destination), Target(self.new_buffer(op.result))
            )
        return self.buffers[op.result]

    def is_all_of_memref(self, value: SSAValue) -> bool:
        """Whether it has a fixed shape, and fills a contiguous memref."""
        return Shaped.of(value).is_static and is_dense_for(self.buffers[value].memref, value)

    def copy_later(self, value: SSAValue, source: SSAValue, target: SSAValue) -> AssembleOp:
        """Stands for a copy of `value` between memrefs, until `Destinations` makes or drops it."""
        op = AssembleOp.get([source, target], offsets=[(), GmBuffer.of(target).origin])
        self.pending_copies[self.builder.insert(op)] = value
        return op

    def result_buffer(self, value: SSAValue, *, may_be_window: bool) -> GmBuffer:
        """Its place in the concat that is its only use, if it can go there. Else a new one."""
        user = value.get_user_of_unique_use()
        node = self.graph.nodes.get(user) if may_be_window and user is not None else None
        if (
            node is None
            or not isinstance(node.op, ConcatOp)
            or node.is_dynamic
            or node in self.fused
        ):
            return self.new_buffer(value)
        if node.indexing is None or node.op.parent is not self.builder.point.block:
            return self.new_buffer(value)
        whole = self.buffers.get(node.op.result) or self.new_buffer(node.op.result)
        offsets = node.indexing.maps[node.inputs.index(value)].offsets
        self.buffers[value] = GmBuffer(whole.memref, tuple(-offset for offset in offsets))
        return self.buffers[value]

    def copy(self, value: SSAValue, user: Operation) -> GmBuffer:
        """A memref of its own with the values that lie at the buffer of `value`."""
        buffer = self._allocate(value)
        self.transfer(value, user, self.buffer(value), Target(buffer))
        return buffer

    def transfer(self, value: SSAValue, user: Operation, source: GmBuffer, target: Target) -> None:
        """Copies as much as `value` holds from one place to another."""
        if 0 not in (shaped := planned(Shaped.of(value)._replace(space=None))).shape:
            self.run(chain(shaped), user, source, target, self.sizes.of(value), value.name_hint)

    def run(
        self,
        computation: Computation,
        user: Operation,
        source: GmBuffer,
        target: Target,
        sizes: Indices = (),
        name: str | None = None,
    ) -> None:
        """Emits a kernel of our own making, which has one input, for the sake of `user`."""
        body, names = body_of(computation), [name] * len(computation.values)
        ops = [user] * max(len(computation.ops), 1)
        try:
            plan = self.chooser.plan(body, 1 if self.is_one_task else None)
        except DoesNotFit as error:
            raise error.error(self.chip, ops, names) from None
        (load,) = body.loads.values()
        if load.access.shape != computation.values[0].shape:
            source = GmBuffer.of(self.reshaped(source.memref, load.access.shape))
        sources = {load.source: source}
        emitter = KernelEmitter(
            self.chip,
            Scope(self.builder, plan, names),
            ops,
            sources,
            {body.stores[0].value: target},
        )
        emitter.emit(self.new_subgraph(), {x: sizes[axis] for x, (_, axis) in body.sizes.items()})

    def contiguous(self, value: SSAValue, user: Operation) -> SSAValue:
        """A contiguous memref that holds exactly `value`, copied there if need be."""
        memref = self.buffer(value).memref
        if is_dense_for(memref, value) and self._fills_buffer(value):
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
        """A memref of the shape of `value`, on its buffer. It may be strided."""
        buffer = self.buffer(value)
        if self._fills_buffer(value):
            return buffer.memref
        shaped, inplace = in_gm(value), {"inplace": True}
        valid = () if shaped.is_static else self.sizes.of(value)
        view = ViewOp.get(
            [buffer.memref], [shaped.memref()], inplace, offsets=[buffer.origin], valid=valid
        )
        return self.builder.insert(view, value.name_hint).result

    def _fills_buffer(self, value: SSAValue) -> bool:
        shaped = in_gm(value)
        if is_memref(value) or value in self._entire:
            return True
        return shaped.is_static and Shaped.of(self.buffers[value].memref) == shaped

    def tile(self, value: SSAValue, user: Operation) -> SSAValue:
        """All of `value` as one tile, in the subgraph of `user`."""
        if value not in self.graph.whole:
            return value
        if not Shaped.of(value).is_static:
            message = f"{user.name} works on tiles here, and {value_name(value)} has a '?'"
            raise CompileError.at(user, message, "take a view of it with a static shape")
        buffer, self.builder.subgraph = self.buffers[value], own_subgraph(user)
        return self.builder.op(
            CopyInOp,
            [buffer.memref],
            Shaped.of(value),
            offsets=[buffer.origin],
            name=value.name_hint,
        ).result


Tiler = Callable[[Emission, Node], None]
"""Emits the kernels for an op that is not fused, and gives each of its results a buffer.

The builder stands before the op, and each of its tensor inputs has a buffer.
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
