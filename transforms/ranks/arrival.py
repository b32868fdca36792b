"""The moe opcodes that wait for the tokens of a rank's experts, count them and pack them."""

from __future__ import annotations

from functools import partial
from typing import cast

from xdsl.ir import SSAValue

from ...tile_dialect.ops import moe
from ...tile_dialect.ops.distributed import GroupSizeOp
from ...tile_dialect.types.indices import Index
from ...tile_dialect.types.shaped import Shaped
from .emitter import Emitter, Place, Tokens


class _Tiles:
    """Those of an op, with only the source ranks that the group has."""

    def __init__(self, emitter: Emitter) -> None:
        self._builder = builder = emitter.builder
        experts, ranks, self._indices = cast(moe.FfnOp, emitter.op).tiles(emitter.sig)
        self.experts = experts.start, experts.stop
        self.ranks = ranks.start, builder.min(emitter.ask(GroupSizeOp), ranks.stop)

    def index(self, expert: Index) -> Index:
        steps = self._builder.mul(self._builder.sub(expert, self.experts[0]), self._indices.step)
        return self._builder.add(steps, self._indices.start)


def schedule(emitter: Emitter, counts: SSAValue) -> Tokens:
    flag, tiles = emitter.inputs[0], _Tiles(emitter)
    with (
        emitter.task(emitter.after, token=True) as ready,
        emitter.each(*tiles.experts) as expert,
        emitter.each(*tiles.ranks) as source,
    ):
        emitter.wait(Place(flag, (expert, source, moe.READY)), 1)
    with emitter.task(ready.tokens, token=True) as done, emitter.each(*tiles.experts) as expert:
        _store_count(emitter, flag, expert, tiles.ranks, Place(counts, (tiles.index(expert),)))
    return done.tokens


def count_valid(emitter: Emitter, valid: SSAValue) -> Tokens:
    (counts, flag, *_), tiles = emitter.inputs, _Tiles(emitter)
    ranks = 0, emitter.builder.min(emitter.ask(GroupSizeOp), Shaped.of(flag).shape[1])
    ready = emitter.join(emitter.after, emitter.in_memory(counts))
    with emitter.task([ready], token=True) as done, emitter.each(*tiles.experts) as expert:
        _store_count(emitter, flag, expert, ranks, Place(valid, (expert,)))
    return done.tokens


def _store_count(
    emitter: Emitter, flag: SSAValue, expert: Index, ranks: tuple[Index, Index], target: Place
) -> None:
    total = emitter.total(*ranks, lambda source, _: emitter.read(flag, expert, source, moe.COUNT))
    emitter.store(emitter.numbers(total), target)


def pack(emitter: Emitter, output: SSAValue) -> Tokens:
    """The root reads the counts, so that the tasks declare disjoint windows and can overlap."""
    builder, (data, flag, given, *_) = emitter.builder, emitter.inputs
    counts, tiles = emitter.in_memory(given), _Tiles(emitter)
    column, width = 0, Shaped.of(output).shape[1]
    if isinstance(emitter.op, moe.FfnCombineInfoOp):
        data = emitter.as_words(data)
        column = Shaped.of(data).shape[-1] - width

    def counted(start: Index, stop: Index) -> Index:
        return emitter.total(start, stop, lambda tile, _: emitter.read(counts, tile))

    def take(expert: Index, source: Index, row: Index) -> Index:
        count = emitter.read(flag, expert, source, moe.COUNT)
        with builder.inside(builder.branch(builder.compare("ne", count, 0)).true_region.block):
            with emitter.task():
                slots = Place(data, (source, expert, 0, column))
                emitter.copy(slots, Place(output, (row,)), (count, width))
            builder.yield_()
        return count

    def take_all(expert: Index, first: Index) -> Index:
        """Gives the rows from this expert's tile to the next one's, so each count is read once."""
        emitter.total(*tiles.ranks, partial(take, expert), first)
        following = builder.min(builder.add(expert, 1), tiles.experts[1] - 1)
        return counted(tiles.index(expert), tiles.index(following))

    with emitter.ordered([emitter.join(emitter.after, counts)]) as packed:
        emitter.total(*tiles.experts, take_all, counted(0, tiles.index(tiles.experts[0])))
    return packed.tokens
