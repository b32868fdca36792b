"""Emits the loops and tile ops of a vector kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Attribute, SSAValue

from ....tile_dialect.ops.copy import CopyOutOp
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import Shape, spliced
from ...analysis.buffers import Home
from ..grid import Piece, pieces, tasks, valid_in
from .fusion import Plan
from .model import splits_lines
from .sizes import depths, loop_axes
from .steps import Position, Step, Tile


class Target(NamedTuple):
    """Where a kernel's result goes, and the op that puts it there."""

    home: Home
    store: type[Opcode] = CopyOutOp
    attributes: Mapping[str, Attribute] | None = None


class VectorKernelEmitter:
    def __init__(
        self,
        builder: TileBuilder,
        plan: Plan,
        homes: Mapping[SSAValue, Home],
        targets: Sequence[Target],
    ) -> None:
        self._builder, self._targets = builder, targets
        self._kernel, self._grid = plan.kernel, plan.grid
        self._body = plan.kernel.body(plan.grid.tile)
        self._loops = loop_axes(plan.kernel, plan.grid)
        self._depths = depths(self._body.steps, self._loops)
        self._steps = StepEmitter(builder, homes, plan.grid.tile)

    def emit(self, subgraph: int, sizes: Indices) -> None:
        """`sizes` are those of the kernel's axes at run time."""
        self._builder.location = self._kernel.source.location
        with tasks(self._builder, self._grid, subgraph, sizes) as block:
            self._steps.pieces = block
            self._emit_level(0)

    def _emit_level(self, depth: int) -> None:
        fold, values, block = self._body.fold, self._steps.values, self._steps.pieces
        self._steps.emit([step for step in self._body.steps if self._depths[step] == depth])
        if depth == len(self._loops):
            if fold is not None:
                self._steps.emit(fold.body)
            if fold is None or fold.results_in_loop:
                self._store()
            return
        axis = self._loops[depth]
        outer = block[axis]
        folding = fold if axis == self._kernel.fold_axis else None
        if folding:
            self._steps.emit(folding.start)
        carried = folding.carried if folding else []
        initial = [values[tile] for tile in carried]
        with pieces(self._builder, outer, self._grid.tile[axis], initial) as trip:
            block[axis] = trip.piece
            values.update(zip(carried, trip.carried))
            self._emit_level(depth + 1)
            trip.carried = [values[tile] for tile in (folding.carried_on if folding else ())]
        block[axis] = outer
        if folding and not folding.results_in_loop:
            values.update(zip(carried, trip.carried))
            if splits_lines(self._kernel, self._grid):
                self._store_partial(folding.carried[0], axis)
            else:
                self._steps.emit(folding.finish)
                self._store()

    def _store_partial(self, tile: Tile, axis: int) -> None:
        home = self._targets[0].home
        stretch = self._builder.div(self._steps.pieces[axis].offset, self._grid.block[axis])
        self._steps.store(tile, Target(home._replace(origin=spliced(home.origin, axis, stretch))))

    def _store(self) -> None:
        for tile, target in zip(self._body.results, self._targets, strict=True):
            self._steps.store(tile, target)


class StepEmitter:
    """Emits steps for the tile that `pieces` names, and keeps the `values` of their results."""

    def __init__(self, builder: TileBuilder, homes: Mapping[SSAValue, Home], tile: Shape) -> None:
        self._builder, self._homes, self._tile = builder, homes, tile
        self.values: dict[Tile, SSAValue] = {}
        self.pieces: list[Piece] = []

    def emit(self, steps: Sequence[Step]) -> None:
        location = self._builder.location
        for step in steps:
            self._builder.location = step.source.location
            op = self._emit_step(step)
            for tile, result in zip(step.results, op.results):
                self.values[tile] = result
                result.name_hint = tile.name
        self._builder.location = location

    def _emit_step(self, step: Step) -> Opcode:
        builder, first = self._builder, step.results[0]
        inputs = [self.values[tile] for tile in step.inputs]
        offsets: Sequence[Sequence[Index]] = []
        if step.loads is not None:
            home = self._homes[step.loads]
            inputs, offsets = [home.memref], [home.at(self._offsets(first), builder)]
        if step.scalar is not None:
            inputs.append(step.scalar)
        if step.position is not None:
            inputs.append(self._position(step.position, first))
        if step.adds_offset is not None:
            inputs.append(builder.value(self.pieces[step.adds_offset].offset))
        if step.takes_last is not None:
            last = builder.sub(self.pieces[step.takes_last].size, 1)
            offsets = [[last if n == step.takes_last else 0 for n in range(len(first.region))]]
        # The valid shape flows from the inputs, unless the result moves on an axis where none does.
        moving = {span.loop for tile in step.inputs for span in tile.region}
        flows = not offsets and all(span.loop in {None, *moving} for span in first.region)
        return builder.op(
            step.opcode,
            inputs,
            *(tile.shaped(self._tile) for tile in step.results),
            attributes=step.attributes,
            offsets=offsets,
            valid=() if flows else self.valid(first, stated=step.takes_last is not None),
        )

    def _position(self, position: Position, tile: Tile) -> SSAValue:
        builder, total = self._builder, position.base
        if isinstance(total, SSAValue) and total.type != INDEX:
            total = builder.insert(arith.IndexCastOp(total, INDEX)).result
        for weight, offset in zip(position.weights, self._offsets(tile)):
            total = builder.add(total, builder.mul(offset, weight))
        return builder.value(total)

    def store(self, tile: Tile, target: Target) -> None:
        # A tile that was pulled through a view still has the offsets of the view's source.
        offsets = tuple(0 if s.loop is None else self.pieces[s.loop].offset for s in tile.region)
        self._builder.op(
            target.store,
            [self.values[tile], target.home.memref],
            attributes=target.attributes,
            offsets=[(), target.home.at(offsets, self._builder)],
            valid=self.valid(tile),
        )

    def _offsets(self, tile: Tile) -> Indices:
        return tuple(
            span.start
            if span.loop is None
            else self._builder.add(self.pieces[span.loop].offset, span.start)
            for span in tile.region
        )

    def valid(self, tile: Tile, *, stated: bool = False) -> Indices:
        """The valid shape. Empty if it is the whole tile, unless it must be `stated`."""
        sizes = tuple(s.size if s.loop is None else self.pieces[s.loop].size for s in tile.region)
        return sizes if stated else valid_in(tile.shaped(self._tile), sizes)
