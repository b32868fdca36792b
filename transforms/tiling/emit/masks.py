"""Emits the index arithmetic by which masks bound a reduction's loop, and spare its inner tiles.

for k in start .. end:              what the mask leaves of the block, for these rows
    s = scores(k)
    if the mask may be false in this tile:
        s = where(mask(k), s, -inf)
"""

from __future__ import annotations

from collections.abc import Callable, Container, Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import dropwhile
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from ....tile_dialect.ops.control import GetDataOp
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.types.indices import Index, Indices, fold
from ...analysis.buffers import GmBuffer
from ..body.steps import Step
from ..indexing.conditions import (
    DOUBTFUL,
    LARGEST_DATUM,
    Box,
    Datum,
    Doubt,
    Expr,
    Variable,
    data_of,
    iterators_of,
)
from ..indexing.grid import Piece
from ..indexing.maps import Iterator
from ..schedule.masking import Masking, live_terms, maskings
from ..schedule.nest import For, Item
from ..schedule.sparsity import grains, may_be_empty
from .scope import Scope


class RunTimeInteger(NamedTuple):
    source: GmBuffer | SSAValue
    """A tensor's buffer, or a scalar."""
    extremes: Sequence[GmBuffer] = ()
    """The least and the greatest element of a tensor that differs within a tile."""


Data = Mapping[int, RunTimeInteger]
"""By number, those that can be read."""

_Ranges = dict[Variable, tuple[Index, Index]]


class MaskEmitter:
    def __init__(self, scope: Scope, data: Data) -> None:
        self._builder, self._plan, self._data = scope.builder, scope.plan, data
        self._maskings: Mapping[Item, Masking] = {}
        self._ranges: _Ranges = {}
        """Both are of the innermost loop: what its tiles may skip, and the data read before it."""

    @contextmanager
    def bounding(self, scope: Scope, loop: For) -> Generator[Piece]:
        """Around a loop. Gives the part of the block that it has to cover."""
        outer = self._maskings, self._ranges
        reduced = loop.reduces.reduces if loop.reduces else ()
        self._maskings, self._ranges = maskings(loop), {}
        live = live_terms(self._plan.body, loop.reduces)
        moving = [*dropwhile(lambda x: x is not loop.iterator, reduced)]
        conditions = (live, *(x.condition for x in self._maskings.values()))
        for datum in dict.fromkeys(x for condition in conditions for x in data_of(condition)):
            self._ranges.update(self._read(scope, datum, moving))
        part = self._part(scope, loop, live, moving)
        scope.first[loop.iterator], first = part.offset, scope.first.get(loop.iterator, 0)
        yield part
        (self._maskings, self._ranges), scope.first[loop.iterator] = outer, first

    def _part(self, scope: Scope, loop: For, live: Expr, moving: Container[Iterator]) -> Piece:
        builder, iterator, block = self._builder, loop.iterator, scope.block[loop.iterator]
        ranges = dict(self._ranges)
        for other in (x for x in iterators_of(live) if x is not iterator):
            ranges[other] = self._ends(*(scope.block if other in moving else scope.at)[other][:2])
        start, end = Box[SSAValue](builder, ranges).interval(live, iterator)
        if start == 0 and isinstance(end, int) and end >= iterator.extent:
            return block._replace(offset=0)
        first, last = grains(self._plan.body, iterator)
        start, end = (builder.sub(x, block.offset) for x in (start, end))
        end = builder.min(builder.mul(builder.ceil_div(end, last), last), block.size)
        most = max(block.possible_sizes)
        # Any size is possible. Those of up to two tiles stand for all, in what follows from them.
        possible = {*range(1, min(most, 2 * self._plan.tile_of(iterator))), most}
        if may_be_empty(self._plan, loop):  # it must stay so when its start goes back to a grain
            start = builder.max(start, 0)
            is_open = builder.min(builder.max(builder.sub(end, start), 0), 1)
            start, end = builder.mul(start, is_open), builder.mul(end, is_open)
            possible.add(0)
        start = builder.mul(builder.div(start, first), first)
        size = builder.sub(end, start)
        return Piece(start, size, frozenset({size} if isinstance(size, int) and size else possible))

    def _ends(self, offset: Index, size: Index) -> tuple[Index, Index]:
        return offset, self._builder.add(offset, self._builder.sub(size, 1))

    def _read(self, scope: Scope, datum: Datum, moving: Container[Iterator]) -> _Ranges:
        """Its range during the loop, if anything is known of that."""
        builder, known = self._builder, self._data.get(datum.number)
        if known is None:
            return {}
        if any(x in moving or self._plan.tile_of(x) > 1 for x in datum.iterators):
            values = [self._element(buffer, (0, 0)) for buffer in known.extremes]
        elif isinstance(known.source, GmBuffer):
            place = tuple(
                reduce(builder.add, (builder.mul(scope.at[x].offset, n) for x, n in terms), start)
                for start, terms in zip(*datum.at)
            )
            values = [self._element(known.source, place)]
        elif known.source.type == INDEX:
            values = [known.source]
        else:
            values = [builder.insert(arith.IndexCastOp(known.source, INDEX)).result]
        if not values:
            return {}
        low, high = (
            builder.min(builder.max(values[n], -LARGEST_DATUM - 1), LARGEST_DATUM + 1)
            for n in (0, -1)
        )
        excess = builder.sub(builder.max(high, builder.sub(0, low)), LARGEST_DATUM)
        doubt = builder.mul(builder.max(excess, 0), DOUBTFUL)
        return {datum: (low, high), Doubt(datum): (builder.sub(0, doubt), doubt)}

    def _element(self, buffer: GmBuffer, place: Indices) -> SSAValue:
        read = GetDataOp.get([buffer.memref], [INDEX], offsets=[buffer.at(place, self._builder)])
        return self._builder.insert_in_subgraph(read).result

    def masking(self, step: Step, items: Container[Item]) -> Masking | None:
        """The one that a step belongs to, if all of it is among these items."""
        masking = self._maskings.get(step)
        return masking if masking and all(x in items for x in masking.steps) else None

    def apply(self, scope: Scope, masking: Masking, half: int, emit: Callable[[], None]) -> None:
        """`emit` emits the masking's steps for one vector core."""
        builder, (result,) = self._builder, masking.steps[-1].results
        ranges = dict(self._ranges)
        for iterator in iterators_of(masking.condition):
            ranges[iterator] = self._ends(*scope.piece(iterator, result, half))
        margin = Box[SSAValue](builder, ranges).least(masking.condition)
        kept = scope.tiles[half][masking.kept]
        if margin is None or isinstance(fold(margin), int):
            emit()
            return
        branch = builder.branch(builder.compare("slt", margin, 0), [kept.type])
        with builder.inside(branch.true_region.block):
            emit()
            builder.yield_(scope.tiles[half][result])
        with builder.inside(branch.false_region.block):
            builder.yield_(kept)
        scope.define(result, half, branch.results[0])
