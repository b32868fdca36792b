"""Emits the loops and tile ops of a matmul: gm > l1 > l0a and l0b > l0c > gm."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from xdsl.ir import SSAValue

from ...tile_dialect.builder import TileBuilder
from ...tile_dialect.hardware import Space
from ...tile_dialect.indices import Index, Indices
from ...tile_dialect.ops.alloc import L0cAllocOp
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp, move_between
from ...tile_dialect.ops.matmul import AMulAccBOp, AMulBOp, MatmulOp
from ...tile_dialect.shaped import Shaped
from .cube_sizes import CubePlan, plan_matmul
from .emission import Emission, Tilers
from .graph import Home, Node
from .grid import Piece, pieces, tasks


class CubeKernelEmitter:
    def __init__(
        self,
        builder: TileBuilder,
        node: Node,
        plan: CubePlan,
        operands: Sequence[Home],
        result: Home,
    ) -> None:
        self._builder, self._node, self._plan = builder, node, plan
        self._operands, self._result = operands, result
        self._buffers = plan.tile.buffers
        self._name = node.op.result.name_hint

    def emit(self, subgraph: int) -> None:
        builder, grid = self._builder, self._plan.grid
        builder.location = self._node.op.location
        with tasks(builder, grid, subgraph) as at, ExitStack() as loops:
            for axis in grid.loop_order(range(len(at))):
                at[axis] = loops.enter_context(pieces(builder, at[axis], grid.tile[axis])).piece
            valid = _unless_whole((at[-2].size, at[-1].size), self._buffers[-1])
            builder.op(
                CopyOutOp,
                [self._product(at, valid), self._result.memref],
                offsets=[(), self._result.at(tuple(piece.offset for piece in at), builder)],
                valid=valid,
            )

    def _product(self, at: Sequence[Piece], valid: Indices) -> SSAValue:
        builder, tile, depth = self._builder, self._plan.tile, self._plan.depth
        # The first matmul overwrites this. Choosing it inside the loop, and not peeling a trip,
        # keeps one load for each operand, which then runs ahead into the next tile.
        start: Sequence[SSAValue] = ()
        if depth > tile.k0:
            start = builder.op(
                L0cAllocOp, [], self._buffers[-1], valid=valid, name=self._name
            ).results
        with pieces(builder, Piece.whole(depth), tile.k, start, "k") as outer:
            loaded = [self._load(side, at, outer.piece) for side in (0, 1)]
            in_l1 = outer.piece._replace(offset=0)
            with pieces(builder, in_l1, tile.k0, outer.carried, "k0") as inner:
                moved = [self._move(side, loaded[side], at, inner.piece) for side in (0, 1)]
                done = builder.add(outer.piece.offset, inner.piece.offset)
                inner.carried = [self._multiply(moved, inner.carried, done)]
            outer.carried = inner.carried
        return outer.carried[0]

    def _stored_order(self, side: int, own: Piece, k: Piece) -> tuple[Piece, Piece]:
        """An operand's two axes, as they lie in global memory and in l1."""
        return (own, k) if self._plan.tile.transposes[side] == bool(side) else (k, own)

    def _load(self, side: int, at: Sequence[Piece], k: Piece) -> SSAValue:
        home, shape = self._operands[side], self._node.sig.inputs[side].shape
        batch = at[len(at) - len(shape) : -2]
        rows, columns = self._stored_order(side, at[side - 2], k)
        offsets = [piece.offset if size > 1 else 0 for piece, size in zip(batch, shape)]
        return self._builder.op(
            CopyInOp,
            [home.memref],
            self._buffers[side],
            offsets=[home.at((*offsets, rows.offset, columns.offset), self._builder)],
            valid=_unless_whole((rows.size, columns.size), self._buffers[side]),
            name=self._node.inputs[side].name_hint,
        ).result

    def _move(self, side: int, loaded: SSAValue, at: Sequence[Piece], k: Piece) -> SSAValue:
        target, own = self._buffers[2 + side], at[side - 2]
        opcode = move_between(
            Space.L1, (Space.L0A, Space.L0B)[side], self._plan.tile.transposes[side]
        )
        assert opcode is not None
        return self._builder.op(
            opcode,
            [loaded],
            target,
            offsets=[
                [piece.offset for piece in self._stored_order(side, own._replace(offset=0), k)]
            ],
            valid=(k.size, own.size) if side else (own.size, k.size),
            name=loaded.name_hint,
        ).result

    def _multiply(
        self, operands: Sequence[SSAValue], carried: Sequence[SSAValue], done: Index
    ) -> SSAValue:
        builder, total = self._builder, self._buffers[-1]
        if not carried:
            return builder.op(AMulBOp, operands, total, name=self._name).result
        branch = builder.branch(builder.compare("eq", done, 0), [total.tensor()])
        arms = ((AMulBOp, operands), (AMulAccBOp, [*operands, *carried]))
        for region, (opcode, inputs) in zip(branch.regions, arms):
            with builder.inside(region.block):
                builder.yield_(builder.op(opcode, inputs, total, name=self._name).result)
        branch.results[0].name_hint = self._name
        return branch.results[0]


def _unless_whole(valid: Indices, tile: Shaped) -> Indices:
    return () if valid == tile.shape else valid


def _tile_matmul(emission: Emission, node: Node) -> None:
    result = emission.new_home(node.op.result)
    if 0 not in node.sig.results[0].shape:
        plan = plan_matmul(node, emission.chip, emission.cube_tile)
        operands = [emission.home(value) for value in node.inputs]
        emitter = CubeKernelEmitter(emission.builder, node, plan, operands, result)
        emitter.emit(emission.new_subgraph())


TILERS: Tilers = {MatmulOp: _tile_matmul}
