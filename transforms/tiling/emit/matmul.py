"""Emits the cube's steps of a kernel: gm > l1 > l0a and l0b > l0c.

MX scales travel beside their operands, and a bias enters with the first matmul of each tile.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

from xdsl.ir import Operation, SSAValue

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.alloc import L1AllocOp
from ....tile_dialect.ops.copy import CopyInOp, move_between
from ....tile_dialect.ops.copy_special import (
    L1CopyInAScaleOp,
    L1CopyInBScaleOp,
    L1ToL0aScaleOp,
    L1ToL0bScaleOp,
)
from ....tile_dialect.ops.matmul import MX_DEPTH, MatmulOp
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shaped, spliced
from ...analysis.buffers import GmBuffer
from ..body.steps import Load, Multiply, Source, Tile
from ..indexing.grid import Piece, pieces, valid_in
from ..schedule.cube_sizes import scale_buffers
from ..schedule.footprint import l0_tiles
from ..schedule.nest import For
from .concatenation import Concatenation
from .cube_instructions import Accumulator, load_row
from .pages import Pages
from .scope import Scope


class MatmulEmitter:
    def __init__(
        self,
        scope: Scope,
        ops: Sequence[Operation],
        sources: Mapping[Source, GmBuffer],
        scattered: Mapping[Source, Pages | Concatenation],
    ) -> None:
        self.scope, self._builder, self._plan = scope, scope.builder, scope.plan
        self._ops, self._sources, self._scattered = ops, sources, scattered
        self._awaited: set[Tile] = set()
        """The gradual operands that are not yet all in l1."""

    def fills_gradually(self, step: Multiply) -> bool:
        return any(self._plan.operands[tile].gradual for tile in step.inputs[:2])

    def start_filling(self, loop: For) -> list[Tile]:
        """The operands that arrive during this loop, and that it must carry."""
        steps = (x for x in loop.items if isinstance(x, Multiply) and x.depth is loop.iterator)
        tiles = [tile for step in steps for tile in step.inputs if tile in self._awaited]
        for tile in tiles:
            self.scope.define(
                tile, 0, self._builder.op(L1AllocOp, [], self._plan.shaped(tile)).result
            )
        return tiles

    def finish_filling(self, tiles: Sequence[Tile]) -> None:
        self._awaited.difference_update(tiles)

    def load(self, step: Load) -> None:
        scope, plan, tile = self.scope, self._plan, step.tile
        if tile.space is Space.BIAS:
            place, width = tuple(scope.offsets(step.access.at, tile)), plan.shaped(tile).shape[-1]
            size = scope.sizes(tile)[-1]
            row = load_row(
                self._builder, self._sources[step.source], place, size, width, tile.space
            )
            scope.define(tile, 0, row)
        elif plan.operands[tile].gradual:
            self._awaited.add(tile)
        elif not plan.is_loaded_late(tile):
            whole = scope.copy()
            whole.at.update((x, scope.block[x]) for x in plan.spans(tile))
            self._copy(tile, whole)

    def _copy(self, tile: Tile, at: Scope, into: Indices = ()) -> None:
        """With `into`, the piece goes to that place of a tile that is being filled."""
        step = self._plan.body.loads[tile]
        buffer = self._scattered.get(step.source) or self._sources[step.source]
        shaped, sizes = self._plan.shaped(tile), at.sizes(tile)
        corner = tuple(at.offsets(step.access.at, tile))
        if not isinstance(buffer, GmBuffer):
            filled = (self.scope.tiles[0][tile], into) if into else None
            self.scope.define(tile, 0, buffer.load(self._builder, shaped, corner, sizes, filled))
            return
        place = buffer.at(corner, self._builder)
        inputs, offsets, valid = [buffer.memref], [place], valid_in(shaped, sizes)
        if into:
            inputs, offsets = [buffer.memref, self.scope.tiles[0][tile]], [place, into]
            valid = (*[1] * (len(place) - 2), *sizes)
        loaded = self._builder.op(CopyInOp, inputs, shaped, offsets=offsets, valid=valid)
        self.scope.define(tile, 0, loaded.result)

    def multiply(self, step: Multiply) -> None:
        builder, scope, plan, depth = self._builder, self.scope, self._plan, step.depth
        op, (result,), operands, tiles = (
            self._ops[step.op],
            step.results,
            step.inputs[:2],
            scope.tiles[0],
        )
        assert isinstance(op, MatmulOp)
        accumulator, size = Accumulator(builder, op, plan.shaped(result)), plan.step[depth]
        total = [tiles[step.inputs[-1]]] if step.accumulates else []
        if not total and plan.tile_of(depth) > size:
            total = [accumulator.unwritten(*scope.sizes(result))]
        arriving = [x for x in operands if plan.is_loaded_late(x)]
        arriving = [x for x in arriving if x in self._awaited or not plan.operands[x].gradual]
        by_step = [x for x in arriving if plan.operands[x].stepwise]
        growing = [x for x in by_step if x in self._awaited]
        for tile in (x for x in arriving if x not in by_step):
            self._copy(tile, scope, self._place(tile, step, 0))
        scales = [self._load_scales(op, step, side) for side in range(len(step.scales))]
        chunk, carried = scope.at[depth], [*total, *(tiles[x] for x in growing)]
        once = 0 in chunk.possible_sizes or depth.extent == UNBOUNDED
        with pieces(
            builder, chunk._replace(offset=0), size, carried, "k0", at_least_once=once
        ) as iteration:
            k, inner = iteration.piece, scope.copy()
            tiles.update(zip(growing, iteration.carried[len(total) :]))
            for tile in by_step:
                inner.at[depth] = k._replace(offset=builder.add(chunk.offset, k.offset))
                self._copy(tile, inner, self._place(tile, step, k.offset) * (tile in growing))
            moved = [self._move(step, side, k) for side in (0, 1)]
            moved += [self._move_scales(step, side, x, k) for side, x in enumerate(scales)]
            summed = step.reduces if step.accumulates else ()
            passed = (builder.sub(scope.within.get(x, 0), scope.first.get(x, 0)) for x in summed)
            done = reduce(builder.add, passed, k.offset)
            start = reduce(builder.add, (scope.block[x].offset for x in plan.split), 0)
            bias = [tiles[tile] for tile in step.bias]
            product = accumulator.step(moved, bias, iteration.carried[: len(total)], done, start)
            iteration.carried = [product, *(tiles[x] for x in growing)]
        tiles.update(zip((result, *growing), iteration.carried))

    def _place(self, tile: Tile, step: Multiply, k: Index) -> Indices:
        """Of the present tile, `k` further along K, in an operand as l1 holds it."""
        spans, operand = self._plan.spans(tile), self._plan.operands[tile]
        k = 0 if operand.stepwise and not spans else k
        starts = [self.scope.within.get(x, 0) if x in spans else 0 for x in tile.axes if x]
        along = tile.axes.index(step.depth)
        return spliced(starts, along, self._builder.add(starts[along], k))

    def _move(self, step: Multiply, side: int, k: Piece) -> SSAValue:
        tile, target = step.inputs[side], l0_tiles(self._plan, step)[side]
        assert target.space is not None
        opcode = move_between(Space.L1, target.space, step.transposes[side])
        assert opcode is not None
        size, loaded = self.scope.at[step.own(side)].size, self.scope.tiles[0][tile]
        return self._builder.op(
            opcode,
            [loaded],
            target,
            offsets=[self._place(tile, step, k.offset)],
            valid=(k.size, size) if side else (size, k.size),
            name=loaded.name_hint,
        ).result

    # MX scales

    def _scale_tiles(self, step: Multiply) -> Sequence[Shaped]:
        m, n, k = map(self._plan.tile_of, (step.row, step.column, step.depth))
        return scale_buffers(m, n, k, self._plan.step[step.depth])

    def _scale_window(self, side: int, own: Piece, k: Piece) -> tuple[Indices, Indices]:
        """The offsets and the sizes of the scales for a window of an operand."""
        start, size = (self._builder.div(index, MX_DEPTH) for index in k[:2])
        if side:
            return (start, own.offset, 0), (size, own.size, 2)
        return (own.offset, start, 0), (own.size, size, 2)

    def _load_scales(self, op: MatmulOp, step: Multiply, side: int) -> SSAValue:
        scope, (value, batch) = self.scope, step.scales[side]
        buffer, tile = self._sources[value, None], self._scale_tiles(step)[side]
        swapped = op.swapped_scales(self._plan.body.computation.ops[step.op].sig)[side]
        (first, second, _), sizes = self._scale_window(
            side, scope.at[step.own(side)], scope.at[step.depth]
        )
        place = (
            *scope.offsets(batch, step.results[0])[:-3],
            *((second, first) if swapped else (first, second)),
            0,
        )
        return self._builder.op(
            (L1CopyInAScaleOp, L1CopyInBScaleOp)[side],
            [buffer.memref],
            tile,
            attributes={"mode": "dn2nz"} if swapped else None,
            offsets=[buffer.at(place, self._builder)],
            valid=valid_in(tile, sizes),
            name=buffer.memref.name_hint,
        ).result

    def _move_scales(self, step: Multiply, side: int, loaded: SSAValue, k: Piece) -> SSAValue:
        own = self.scope.at[step.own(side)]._replace(offset=0)
        offsets, sizes = self._scale_window(side, own, k)
        return self._builder.op(
            (L1ToL0aScaleOp, L1ToL0bScaleOp)[side],
            [loaded],
            self._scale_tiles(step)[2 + side],
            offsets=[offsets],
            valid=sizes,
            name=loaded.name_hint,
        ).result
