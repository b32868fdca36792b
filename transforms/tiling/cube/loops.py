"""Emits the loops and tile ops of a matmul: gm > l1 > l0a and l0b > l0c > gm.

MX scales travel beside their operands, and a bias enters with the first matmul of each tile. The
fixpipe does the rest on the way out, so that the product never lies in gm as it is.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple

from xdsl.ir import Attribute, SSAValue

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.alloc import L1AllocOp
from ....tile_dialect.ops.copy import CopyOutOp, L0cCopyOutOp
from ....tile_dialect.ops.copy_special import (
    L1CopyInAScaleOp,
    L1CopyInBScaleOp,
    L1ToL0aScaleOp,
    L1ToL0bScaleOp,
)
from ....tile_dialect.ops.matmul import MX_DEPTH, MatmulOp
from ....tile_dialect.ops.opcode import Signature
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import spliced
from ...analysis.buffers import Home
from ..grid import UNBOUNDED, Piece, Trip, pieces, tasks, valid_in, with_rank
from .instructions import Accumulator, Factor, batch_offsets, load_row
from .plan import CubePlan


class Drain(NamedTuple):
    """Where the product goes, and what the fixpipe does to it on the way."""

    home: Home
    store: type[CopyOutOp | L0cCopyOutOp] = CopyOutOp
    attributes: Mapping[str, Attribute] | None = None
    scales: Home | None = None
    transposes: bool = False


class _Place(NamedTuple):
    """What stays the same for all steps of one tile."""

    at: Sequence[Piece]
    start: Index
    """Of the task's part of K."""
    bias: Sequence[SSAValue]


class CubeKernelEmitter:
    def __init__(
        self,
        builder: TileBuilder,
        op: MatmulOp,
        sig: Signature,
        plan: CubePlan,
        operands: Sequence[Home],
        drain: Drain,
    ) -> None:
        """Where the plan splits K, the drain's home has one more axis in front, for the parts."""
        self._builder, self._op, self._sig, self._plan = builder, op, sig, plan
        self._homes, self._drain = op.factors(operands), drain
        self._buffers = plan.tile.buffers
        self._factors = [Factor(builder, op, sig, side) for side in (0, 1)]
        self._accumulator = Accumulator(builder, op, self._buffers[-1])
        self._panel: SSAValue | None = None
        """Once it is all in l1."""

    def emit(self, subgraph: int, sizes: Indices, depth: Index) -> None:
        """The result's sizes and K are those at run time."""
        builder, plan = self._builder, self._plan
        builder.location = self._op.location
        with (
            pieces(builder, Piece.whole(plan.splits), 1, name="part") as split,
            tasks(builder, plan.grid, subgraph, sizes) as at,
            ExitStack() as loops,
        ):
            part = split.piece.offset
            k = self._part_of_depth(part, depth)
            panel, (*outer, inner) = plan.tile.panel, self._loop_order()
            assert inner is not None
            for axis in outer:
                if axis is not None:
                    trips = pieces(builder, at[axis], plan.grid.tile[axis])
                    at[axis] = loops.enter_context(trips).piece
                elif panel is not None and not panel.is_gradual:
                    self._panel = self._load(panel.side, at, k)
            if panel is not None and panel.is_gradual:
                whole, size = at[inner], plan.grid.tile[inner]
                self._tile(spliced(at, inner, _stretch(builder, whole, 0, size)), k, part)
                at[inner] = _stretch(builder, whole, size, plan.grid.block[inner] - size)
                if 0 in at[inner].possible_sizes:
                    loops.enter_context(_unless_empty(builder, at[inner]))
            with pieces(builder, at[inner], plan.grid.tile[inner]) as trip:
                self._tile(spliced(at, inner, trip.piece), k, part)

    def _tile(self, at: Sequence[Piece], k: Piece, part: Index) -> None:
        builder, drain = self._builder, self._drain
        valid = valid_in(self._buffers[-1], (at[-2].size, at[-1].size))
        tiles = [*self._row(drain.scales, at[-1], Space.FIXBUF)]
        tiles.insert(0, self._product(at, k))
        place = [*[part] * (self._plan.splits > 1), *(piece.offset for piece in at)]
        if drain.transposes:
            place[-2:] = place[-1], place[-2]
        builder.op(
            drain.store,
            [*tiles, drain.home.memref],
            attributes=drain.attributes,
            offsets=[*[()] * len(tiles), drain.home.at(tuple(place), builder)],
            valid=valid,
        )

    def _part_of_depth(self, part: Index, depth: Index) -> Piece:
        builder, plan = self._builder, self._plan
        if plan.splits == 1:
            return Piece.whole(depth)
        size, start = plan.split_depth, builder.mul(part, plan.split_depth)
        rest = plan.depth % size
        length = builder.min(builder.sub(depth, start), size) if rest else size
        return Piece(start, length, frozenset({size, rest or size}))

    def _loop_order(self) -> list[int | None]:
        """The result's axes, outermost first. None is where a panel is loaded."""
        plan, rank = self._plan, len(self._plan.grid.extents)
        batch, outer, inner = range(rank - 2), rank - 1 - plan.inner, rank - 2 + plan.inner
        if plan.tile.panel is None:
            return [*batch, outer, inner]
        own = with_rank(self._sig.inputs[plan.tile.panel.side].shape, rank)
        moving = [axis for axis in batch if own[axis] > 1]
        return [*moving, outer, None, *(axis for axis in batch if own[axis] == 1), inner]

    def _row(self, home: Home | None, columns: Piece, space: Space) -> list[SSAValue]:
        if home is None:
            return []
        width = self._plan.tile.n
        return [load_row(self._builder, home, (0, columns.offset), columns.size, width, space)]

    def _product(self, at: Sequence[Piece], k: Piece) -> SSAValue:
        builder, tile = self._builder, self._plan.tile
        bias = self._row(self._homes.addend, at[-1], Space.BIAS)
        start: list[SSAValue] = []
        if self._plan.split_depth > tile.k0:
            start.append(self._accumulator.unwritten(at[-2].size, at[-1].size))
        if tile.panel is not None and self._panel is None:
            start += builder.op(L1AllocOp, [], self._buffers[tile.panel.side], name="panel").results
        with self._along_k(k._replace(offset=0), tile.k, start, "k") as trip:
            trip.carried = self._chunk(_Place(at, k.offset, bias), trip.piece, trip.carried)
        total, *filled = trip.carried
        self._panel = filled[0] if filled else self._panel
        return total

    def _along_k(
        self, of: Piece, size: int, carried: Sequence[SSAValue], name: str
    ) -> AbstractContextManager[Trip]:
        once = self._plan.depth == UNBOUNDED  # with a K of 0, one empty matmul writes the zeros
        return pieces(self._builder, of, size, carried, name, at_least_once=once)

    def _chunk(self, place: _Place, chunk: Piece, carried: Sequence[SSAValue]) -> list[SSAValue]:
        """One trip along K. It carries the accumulator, and after that a panel that is filling."""
        builder, tile, at = self._builder, self._plan.tile, place.at
        kept = tile.panel and tile.panel.side
        total, filling = carried[:1], carried[1:]
        arriving = [side for side in (0, 1) if side != kept or filling]
        by_step = [side for side in arriving if tile.arrives_by_step(side)]
        in_l1 = {side: self._panel or filling[0] for side in (0, 1) if side == kept}

        def load(side: int, k: Piece) -> None:
            into = (in_l1[side], k.offset) if side == kept else None
            in_gm = k._replace(offset=builder.add(place.start, k.offset))
            in_l1[side] = self._load(side, at, in_gm, into)

        for side in (side for side in arriving if side not in by_step):
            load(side, chunk)
        in_gm = chunk._replace(offset=builder.add(place.start, chunk.offset))
        scales = [self._load_scales(side, at, in_gm) for side in range(len(self._homes.scales))]
        growing = [side for side in by_step if side == kept]
        start = [*total, *(in_l1[side] for side in growing)]
        with self._along_k(chunk._replace(offset=0), tile.k0, start, "k0") as step:
            in_l1.update(zip(growing, step.carried[1:]))
            in_part = step.piece._replace(offset=builder.add(chunk.offset, step.piece.offset))
            for side in by_step:
                load(side, in_part)
            moved: list[SSAValue] = []
            for side, factor in enumerate(self._factors):
                own = step.piece._replace(offset=0) if side in by_step else step.piece
                inside = in_part if side == kept else own
                moved.append(factor.move(in_l1[side], self._buffers[2 + side], at, inside))
            moved += [self._move_scales(side, x, at, step.piece) for side, x in enumerate(scales)]
            product = self._accumulator.step(
                moved, place.bias, step.carried[:1], in_part.offset, place.start
            )
            step.carried = [product, *(in_l1[side] for side in growing)]
        in_l1.update(zip(growing, step.carried[1:]))
        return [step.carried[0], *(in_l1[side] for side in arriving if side == kept)]

    def _load(
        self, side: int, at: Sequence[Piece], k: Piece, into: tuple[SSAValue, Index] | None = None
    ) -> SSAValue:
        """`into` is a panel, and the place along its K."""
        home = self._homes.b if side else self._homes.a
        return self._factors[side].load(home, self._buffers[side], at, k, into)

    def _scale_window(self, side: int, own: Piece, k: Piece) -> tuple[Indices, Indices]:
        """The offsets and the sizes of the scales for a window of an operand."""
        start, size = (self._builder.div(index, MX_DEPTH) for index in k[:2])
        if side:
            return (start, own.offset, 0), (size, own.size, 2)
        return (own.offset, start, 0), (own.size, size, 2)

    def _load_scales(self, side: int, at: Sequence[Piece], k: Piece) -> SSAValue:
        sig, home = self._sig, self._homes.scales[side]
        tile, swapped = self._plan.tile.scale_buffers[side], self._op.swapped_scales(sig)[side]
        (first, second, _), sizes = self._scale_window(side, at[side - 2], k)
        batch = batch_offsets(at, self._op.factors(sig.inputs).scales[side].shape[:-3])
        place = (second, first) if swapped else (first, second)
        return self._builder.op(
            (L1CopyInAScaleOp, L1CopyInBScaleOp)[side],
            [home.memref],
            tile,
            attributes={"mode": "dn2nz"} if swapped else None,
            offsets=[home.at((*batch, *place, 0), self._builder)],
            valid=valid_in(tile, sizes),
            name=home.memref.name_hint,
        ).result

    def _move_scales(self, side: int, loaded: SSAValue, at: Sequence[Piece], k: Piece) -> SSAValue:
        offsets, sizes = self._scale_window(side, at[side - 2]._replace(offset=0), k)
        return self._builder.op(
            (L1ToL0aScaleOp, L1ToL0bScaleOp)[side],
            [loaded],
            self._plan.tile.scale_buffers[2 + side],
            offsets=[offsets],
            valid=sizes,
            name=loaded.name_hint,
        ).result


def _stretch(builder: TileBuilder, of: Piece, begin: int, size: int) -> Piece:
    """Up to `size` elements of a piece, from `begin` on. Past its end the size is 0 or less."""
    possible = frozenset(max(0, min(total - begin, size)) for total in of.possible_sizes)
    offset = builder.add(of.offset, begin)
    if len(possible) == 1:
        return Piece(offset, min(possible), possible)
    return Piece(offset, builder.min(builder.sub(of.size, begin), size), possible)


@contextmanager
def _unless_empty(builder: TileBuilder, piece: Piece) -> Generator[None]:
    branch = builder.branch(builder.compare("sgt", piece.size, 0))
    with builder.inside(branch.true_region.block):
        yield
        builder.yield_()
