"""Emits the loops and tile ops of a mixed kernel: l0c > ub, a vector chain, and ub > l1.

It is one sequential program, which lowering splits among the three cores. The last matmul lags one
trip behind, so that the cube core makes the next products while the vector cores work:

    for i:
        s0, s1 = halves of first(i)
        if i > 0: last(p, i - 1)
        p = chain(s0), chain(s1)
    last(p, n - 1)

In that order one buffer for each of s0, s1 and p is enough.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from xdsl.ir import SSAValue

from ....tile_dialect.ops.alloc import L1AllocOp
from ....tile_dialect.ops.copy import L0cCopyUbOp, UbCopyL1Op
from ....tile_dialect.ops.copy_fixpipe import SCALE
from ....tile_dialect.ops.copy_special import L0cCopyUbDualDstOp
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import Shaped, spliced
from ...analysis.buffers import Home
from ..emission import Emission
from ..grid import Piece, offsets_of, pieces, tasks, valid_in
from ..vector.loops import StepEmitter, Target
from ..vector.steps import Step, Tile
from .matmul import Held, ProductEmitter
from .sizes import MixedPlan, Product, Stay, half_tile
from .sweeps import Sweep, sweeps_of

_Carried = Sequence[SSAValue]


class _HalfEmitter(StepEmitter):
    """Emits steps on `MatrixTile`s."""

    def valid(self, tile: Tile, *, stated: bool = False) -> Indices:
        sizes = super().valid(tile, stated=True)[-2:]
        return sizes if stated else valid_in(tile.shaped(self._tile), sizes)


class MixedKernelEmitter:
    def __init__(
        self,
        builder: TileBuilder,
        plan: MixedPlan,
        homes: Mapping[SSAValue, Home],
        targets: Sequence[Target],
    ) -> None:
        self._builder, self._plan, self._targets = builder, plan, targets
        self._half = half_tile(plan.grid.tile)
        self._halves = [_HalfEmitter(builder, homes, self._half) for _ in range(2)]
        self._matmuls = {x: ProductEmitter(builder, x, homes) for x in plan.products}
        self._at: list[Piece] = []

    def emit(self, subgraph: int) -> None:
        builder, plan, grid = self._builder, self._plan, self._plan.grid
        builder.location = plan.group.end.op.location
        rows, lagging = len(grid.extents) - 2, plan.lagging_axis
        with tasks(builder, grid, subgraph) as self._at, ExitStack() as loops:
            for axis in range(rows + 1):
                if axis == rows:
                    self._hold(Stay.BLOCK)
                if axis == lagging:
                    self._pipeline(axis, plan.sweeps[0], (), self._multiply_whole_rows)
                    return
                trips = pieces(builder, self._at[axis], grid.tile[axis])
                self._at[axis] = loops.enter_context(trips).piece
            self._hold(Stay.ROWS)
            for sweep in plan.sweeps:
                self._sweep(sweep)

    def _hold(self, stay: Stay) -> None:
        for product, matmul in self._matmuls.items():
            at = self._result_at(self._at) if product is self._plan.last else self._at
            for side in (0, 1):
                matmul.hold(side, stay, at)

    # The vector cores

    def _steps(self, steps: Sequence[Step]) -> None:
        for sub_block, half in enumerate(self._halves):
            half.pieces = [*self._at[:-2], self._rows_of(sub_block), self._at[-1]]
            half.emit(steps)

    def _rows_of(self, sub_block: int) -> Piece:
        builder, rows, half = self._builder, self._at[-2], self._half[-2]
        upper = builder.min(rows.size, half)
        if not sub_block:
            return rows._replace(size=upper)
        return rows._replace(
            offset=builder.add(rows.offset, upper), size=builder.sub(rows.size, upper)
        )

    def _sweep(self, sweep: Sweep) -> None:
        fold, last = sweep.fold, self._plan.last
        self._steps([*sweep.before, *fold.start])
        if sweep.results and last:
            at = self._result_at(self._at)
            start = [self._matmuls[last].accumulator(at)]
            (total,) = self._pipeline(len(self._at) - 1, sweep, start, self._multiply_columns)
            self._store_product(last, total, at)
            return
        block = self._at[-1]
        slots = [(half.values, tile) for half in self._halves for tile in fold.carried]
        # A result with one column is made after the reductions, by the steps before.
        size = self._plan.grid.tile[-1] if sweep.in_loop else max(block.possible_sizes)
        with pieces(self._builder, block, size, [values[x] for values, x in slots], "j") as trip:
            self._at[-1] = trip.piece
            for (values, tile), value in zip(slots, trip.carried):
                values[tile] = value
            self._receive(sweep)
            self._steps(sweep.in_loop)
            self._builder.location = self._plan.group.end.op.location
            for half in self._halves:
                for tile, target in zip(sweep.results, self._targets):
                    half.store(tile, target)
            trip.carried = [half.values[x] for half in self._halves for x in fold.carried_on]
        self._at[-1] = block
        for (values, tile), value in zip(slots, trip.carried):
            values[tile] = value
        self._steps(fold.finish)

    # Between the cores

    def _receive(self, sweep: Sweep) -> None:
        """Makes the products that a sweep needs, and gives each vector core its half."""
        for product in self._plan.firsts:
            if (tile := sweep.products.get(product.node)) is not None:
                total = self._matmuls[product].multiply(self._at, Piece.whole(product.depth))
                halves = self._to_vector_cores(product, total, tile.shaped(self._half))
                for half, value in zip(self._halves, halves):
                    half.values[tile], value.name_hint = value, tile.name

    def _to_vector_cores(self, product: Product, total: SSAValue, half: Shaped) -> _Carried:
        builder, attributes = self._builder, product.op.fixpipe_attributes()
        columns = self._at[-1].size
        if half.dtype is product.accumulator.dtype and SCALE.name not in attributes:
            split = {**attributes, "split": "m"}
            return builder.op(L0cCopyUbDualDstOp, [total], half, half, attributes=split).results
        # The copy to both cores at once cannot convert.
        return [
            builder.op(
                L0cCopyUbOp,
                [total],
                half,
                attributes={**attributes, "sub_block": sub_block},
                offsets=[(sub_block * half.shape[0], 0)],
                valid=(self._rows_of(sub_block).size, columns),
            ).result
            for sub_block in (0, 1)
        ]

    def _send(self, tile: Tile, operand: SSAValue) -> SSAValue:
        self._builder.location = self._plan.group.chain[-1].op.location
        for sub_block, half in enumerate(self._halves):
            offsets = [(), (sub_block * self._half[-2], 0)]
            inputs, shaped = [half.values[tile], operand], Shaped.of(operand)
            operand = self._builder.op(
                UbCopyL1Op, inputs, shaped, offsets=offsets, name=tile.name
            ).result
        return operand

    def _pipeline(
        self,
        axis: int,
        sweep: Sweep,
        state: _Carried,
        multiply: Callable[[Sequence[Piece], SSAValue, _Carried], _Carried],
    ) -> _Carried:
        """Loops over an axis. `multiply` takes each tile that the chain made, one trip later."""
        builder, block, size = self._builder, self._at[axis], self._plan.grid.tile[axis]
        assert self._plan.last is not None
        (result,), loops = sweep.results, max(block.possible_sizes) > size
        room = builder.op(L1AllocOp, [], self._plan.last.in_l1(0), name=result.name).result

        def at(position: Index, like: Piece) -> list[Piece]:
            full = len(like.possible_sizes) == 1
            length = size if full else builder.min(builder.sub(block.size, position), size)
            piece = Piece(builder.add(block.offset, position), length, like.possible_sizes)
            return list(spliced(self._at, axis, piece))

        with pieces(builder, block._replace(offset=0), size, [room, *state]) as trip:
            position, (operand, *state) = trip.piece.offset, trip.carried
            self._at[axis] = trip.piece._replace(offset=builder.add(block.offset, position))
            self._receive(sweep)
            if loops:
                branch = builder.branch(builder.compare("ne", position, 0), [x.type for x in state])
                with builder.inside(branch.true_region.block):
                    previous = builder.max(builder.sub(position, size), 0)
                    builder.yield_(*multiply(at(previous, trip.piece), operand, state))
                for arm in branch.false_region.blocks:
                    with builder.inside(arm):
                        builder.yield_(*state)
                state = list(branch.results)
            self._steps(sweep.in_loop)
            trip.carried = [self._send(result, operand), *state]
        self._at[axis] = block
        operand, *state = trip.carried
        if not loops:
            return multiply(self._at, operand, state)
        final = builder.mul(builder.div(builder.sub(block.size, 1), size), size)
        # The bound changes nothing, but shows that the task stays inside its block.
        return multiply(at(builder.max(final, 0), trip.piece), operand, state)

    # The last matmul

    def _result_at(self, at: Sequence[Piece]) -> list[Piece]:
        assert self._plan.last is not None
        return [*at[:-1], Piece.whole(self._plan.last.spans[1])]

    def _multiply_columns(
        self, at: Sequence[Piece], operand: SSAValue, total: _Carried
    ) -> _Carried:
        """A tile of the chain's columns is a stretch of this matmul's K."""
        assert self._plan.last is not None
        matmul = self._matmuls[self._plan.last]
        matmul.held[0] = Held(operand, at[-2].offset, at[-1].offset)
        return [matmul.multiply(self._result_at(at), at[-1], total)]

    def _multiply_whole_rows(self, at: Sequence[Piece], operand: SSAValue, _: _Carried) -> _Carried:
        last, result = self._plan.last, self._result_at(at)
        assert last is not None
        matmul = self._matmuls[last]
        matmul.held[0] = Held(operand, at[-2].offset, 0)
        with pieces(self._builder, result[-1], last.n, name="j") as trip:
            result[-1] = trip.piece
            self._store_product(last, matmul.multiply(result, at[-1]), result)
        return ()

    def _store_product(self, product: Product, total: SSAValue, at: Sequence[Piece]) -> None:
        builder, ((home, store, attributes),) = self._builder, self._targets
        builder.op(
            store,
            [total, home.memref],
            attributes={**product.op.fixpipe_attributes(), **(attributes or {})},
            offsets=[(), home.at(offsets_of(at), builder)],
            valid=valid_in(product.accumulator, (at[-2].size, at[-1].size)),
        )


def emit_mixed(emission: Emission, plan: MixedPlan) -> None:
    """The builder stands before the group's end, whose results get their homes."""
    end = plan.group.end
    targets = [Target(emission.new_home(value)) for value in end.op.outputs]
    if end is plan.group.store:
        emission.sizes.follow(end)
        asked = {k: v for k, v in end.op.option_attributes().items() if end.sig.options[k]}
        targets = [Target(Home(end.inputs[1], end.offsets[1]), type(end.op), asked)]
    emitter = MixedKernelEmitter(emission.builder, plan, emission.homes, targets)
    emitter.emit(emission.new_subgraph())
    for sweep in sweeps_of(plan.group, divided=False):
        emission.count_work(sweep.steps)
