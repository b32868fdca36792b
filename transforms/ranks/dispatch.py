"""The moe opcodes that send tokens to their experts. A task finds its peer row by row."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import contextmanager

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops import moe
from ...tile_dialect.ops.distributed import GroupSizeOp, RankOp
from ...tile_dialect.ops.view import AssembleSsaOp
from ...tile_dialect.types.indices import Index, Indices
from ...tile_dialect.types.shaped import Shaped, ceil_div
from .emitter import Emitter, Place, Tokens

ROWS_PER_TASK = 4
"""At the least, since picking up a task takes about as long as sending so many."""


def send_routed(emitter: Emitter) -> Tokens:
    builder, (_, data, ids) = emitter.builder, emitter.sig.inputs
    (ranks, each, _, _), top_k = data.shape, ids.shape[1]
    x, routing = (emitter.in_memory(emitter.inputs[n]) for n in (0, 2))
    choices = _choices(emitter, routing, ranks * each)
    shape = Shaped.of(choices).shape
    so_far = emitter.whole("cum_sum", [choices], shape, axis=0)
    places = _sums(emitter, emitter.whole("mul", [so_far, choices], shape), axis=1)
    words, me = emitter.as_words(emitter.inputs[1]), emitter.ask(RankOp)
    with emitter.ordered(emitter.after) as sent, _tokens(emitter) as t, emitter.each(0, top_k) as k:
        expert = emitter.read(routing, t, k)
        rank = builder.div(expert, each)
        local = builder.sub(expert, builder.mul(rank, each))
        slot = builder.sub(emitter.read(places, builder.add(builder.mul(t, top_k), k)), 1)
        _send(emitter, x, words, rank, (me, local, slot), (me, t, k))
    return sent.tokens


def send_shared(emitter: Emitter) -> Tokens:
    x, words = emitter.in_memory(emitter.inputs[0]), emitter.as_words(emitter.inputs[1])
    me = emitter.ask(RankOp)
    with emitter.ordered(emitter.after) as sent, _tokens(emitter) as t:
        _send(emitter, x, words, moe.SHARED_RANK, (me, 0, t), (me, t, moe.SHARED_K))
    return sent.tokens


def copy_local(emitter: Emitter, output: SSAValue) -> Tokens:
    x, rows = emitter.in_memory(emitter.inputs[0]), moe.MoeOp.rows(emitter.sig)
    sizes = len(rows), Shaped.of(x).shape[1]
    with emitter.ordered(emitter.after) as copied:
        emitter.spread_copy(Place(x, (rows.start,)), Place(output, (rows.start,)), sizes)
    return copied.tokens


def set_flags(emitter: Emitter) -> Tokens:
    """For each rank, one task writes its experts' counts, and the next marks them as ready."""
    builder, (ids, flag) = emitter.builder, emitter.inputs
    each, ranks, _ = Shaped.of(flag).shape
    counts = _sums(emitter, _choices(emitter, emitter.in_memory(ids), ranks * each), axis=0)
    experts, me = moe.DispatchSetFlagOp.experts(emitter.sig), emitter.ask(RankOp)
    end = builder.min(emitter.ask(GroupSizeOp), ceil_div(experts.stop, each))
    with emitter.ordered(emitter.after) as done, emitter.each(experts.start // each, end) as rank:
        first, peer = builder.mul(rank, each), emitter.peer(flag, rank)
        start = builder.max(builder.sub(experts.start, first), 0)
        stop = builder.min(builder.sub(experts.stop, first), each)
        with emitter.task(token=True) as told, emitter.each(start, stop) as local:
            source = Place(counts, (0, builder.add(first, local)))
            emitter.copy(source, Place(peer, (local, me, moe.COUNT)), (1,))
        with emitter.task(told.tokens), emitter.each(start, stop) as local:
            emitter.signal(Place(flag, (local, me, moe.READY)), rank, "set")
    return done.tokens


def _choices(emitter: Emitter, ids: SSAValue, experts: int) -> SSAValue:
    """For each (token, k), a row of f32 with a one at its expert."""
    tokens, top_k = shape = Shaped.of(ids).shape
    whole = emitter.part(Place(ids), shape, emitter.after)
    flat = emitter.whole("reshape", [whole], (tokens * top_k,), DType.I32)
    marks = emitter.whole("onehot", [flat], (tokens * top_k, experts), DType.I64)
    return emitter.whole("cast", [marks], (tokens * top_k, experts))


def _sums(emitter: Emitter, x: SSAValue, axis: int) -> SSAValue:
    """Those of a matrix along an axis, as integers in memory."""
    shape = tuple(1 if n == axis else size for n, size in enumerate(Shaped.of(x).shape))
    sums = emitter.whole("rowsum_single", [x], shape, axis=axis)
    return emitter.in_memory(emitter.whole("cast", [sums], shape, DType.I32))


@contextmanager
def _tokens(emitter: Emitter) -> Generator[Index]:
    """Tasks that loop over the op's rows."""
    builder, rows = emitter.builder, moe.MoeOp.rows(emitter.sig)
    share = max(ceil_div(len(rows), emitter.cores), ROWS_PER_TASK)
    with emitter.each(rows.start, rows.stop, share) as first:
        stop = builder.min(builder.add(first, share), rows.stop)
        with emitter.task(), emitter.each(builder.value(first), stop) as row:
            yield row


def _send(
    emitter: Emitter, x: SSAValue, words: SSAValue, rank: Index, slot: Indices, triple: Indices
) -> None:
    target = Place(emitter.peer(emitter.inputs[1], rank), slot)
    emitter.copy(Place(x, (triple[1],)), target, Shaped.of(x).shape[1:])
    # Each number covers the start of the last, so that every tile starts on a block.
    tile = emitter.numbers(triple[-1], moe.TRIPLE)
    for count in range(moe.TRIPLE - 1, 0, -1):
        inputs = [emitter.numbers(triple[count - 1], count), tile]
        tile = emitter.builder.op(AssembleSsaOp, inputs, Shaped.of(tile)).result
    end = Shaped.of(words).shape[-1] - moe.TRIPLE
    emitter.store(tile, Place(emitter.peer(words, rank), (*slot, end)))
