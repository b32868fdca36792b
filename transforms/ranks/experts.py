"""The moe opcodes, as tasks that copy rows, signal and wait.

A task that sends finds its peer row by row. The root reads how many tokens have arrived, so that
the tasks which pack them declare windows that do not overlap, and run side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.indices import Index
from ...tile_dialect.ops import moe
from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.copy import CopyOutOp
from ...tile_dialect.ops.distributed import GroupSizeOp, RankOp
from ...tile_dialect.ops.opcode import OPCODES
from ...tile_dialect.ops.shmem import ShmemSignalOp, ShmemWaitUntilOp
from ...tile_dialect.ops.view import AssembleSsaOp, ViewOp, ViewTypeOp
from ...tile_dialect.shaped import Shape, Shaped, ceil_div, is_memref
from .emitter import Emitter, Place

_ROWS_PER_TASK = 4
"""At the least, since picking up a task takes about as long as sending so many."""

Tokens = Sequence[SSAValue]


class Experts:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter, self._builder = emitter, emitter.builder
        self._op, self._sig = cast(moe.MoeOp, emitter.op), emitter.sig
        self._inputs, _, _, self._after = emitter.op.parts
        self._builder.subgraph = None
        self._outputs = [self._builder.alloc(result) for result in self._sig.results]

    def expand(self) -> list[SSAValue]:
        """The values that stand for the op's results."""
        op, emitter = self._op, self._emitter
        for output, result in zip(self._outputs, op.outputs):
            output.name_hint = result.name_hint
            if not self._fills(Shaped.of(output)):
                emitter.spread_copy(None, Place(output), Shaped.of(output).shape)
        tokens = _EXPANSIONS[type(op)](self)
        pairs = zip(self._outputs, op.outputs)
        values = [x if is_memref(result) else emitter.as_tensor(x) for x, result in pairs]
        return values + [self._join(tokens) for _ in op.results[len(values) :]]

    def _fills(self, output: Shaped) -> bool:
        """Whether the op is sure to write all of a result."""
        if isinstance(self._op, moe.FfnSchedOp | moe.FfnValidCountOp):
            return len(self._op.tiles(self._sig).experts) == output.shape[0]
        return not isinstance(self._op, moe.FfnOp) and len(self._rows) == output.shape[0]

    @property
    def _rows(self) -> range:
        return self._op.rows(self._sig)

    @property
    def _output(self) -> SSAValue:
        return (self._outputs or self._inputs[-1:])[0]

    def _join(self, tokens: Tokens, *written: SSAValue) -> SSAValue:
        """A token after these, and after the tasks that have written some memrefs."""
        return self._builder.insert(NopOp.get(written, [TOKEN], after=tokens)).result

    # Whole tensors

    def _whole(
        self, name: str, inputs: Sequence[SSAValue], shape: Shape, dtype: DType, **options: Any
    ) -> SSAValue:
        shaped = Shaped(shape, dtype)
        return self._builder.op(OPCODES[name], inputs, shaped, attributes=options).result

    def _part(self, x: SSAValue, offsets: Shape, shape: Shape, after: Tokens = ()) -> SSAValue:
        type_ = Shaped(shape, Shaped.of(x).dtype).tensor()
        return self._builder.insert(ViewOp.get([x], [type_], offsets=[offsets], after=after)).result

    def _choices(self, ids: SSAValue, experts: int) -> SSAValue:
        """For each (token, k), a row of f32 with a one at its expert."""
        tokens, top_k = shape = Shaped.of(ids).shape
        whole = self._part(self._emitter.in_memory(ids), (0, 0), shape, self._after)
        flat = self._whole("reshape", [whole], (tokens * top_k,), DType.I32)
        marks = self._whole("onehot", [flat], (tokens * top_k, experts), DType.I64)
        return self._whole("cast", [marks], (tokens * top_k, experts), DType.F32)

    def _integers(self, x: SSAValue, axis: int) -> SSAValue:
        """The sums of a matrix along an axis, in memory."""
        shape = tuple(1 if n == axis else size for n, size in enumerate(Shaped.of(x).shape))
        sums = self._whole("rowsum_single", [x], shape, DType.F32, axis=axis)
        return self._emitter.in_memory(self._whole("cast", [sums], shape, DType.I32))

    # Dispatch

    def send_routed(self) -> Tokens:
        emitter, builder, (x, data, ids) = self._emitter, self._builder, self._inputs
        ranks, each = self._sig.inputs[1].shape[:2]
        top_k, choices = self._sig.inputs[2].shape[1], self._choices(ids, ranks * each)
        shape = Shaped.of(choices).shape
        so_far = self._whole("cum_sum", [choices], shape, DType.F32, axis=0)
        places = self._integers(self._whole("mul", [so_far, choices], shape, DType.F32), axis=1)
        x, ids = map(emitter.in_memory, (x, ids))
        words, me = self._as_words(data), emitter.ask(RankOp)
        with emitter.ordered(self._after) as sent, self._row_tasks(self._rows) as token:
            with emitter.each(0, top_k) as k:
                expert = emitter.read(ids, token, k)
                rank = builder.div(expert, each)
                local = builder.sub(expert, builder.mul(rank, each))
                slot = builder.sub(
                    emitter.read(places, builder.add(builder.mul(token, top_k), k)), 1
                )
                self._send(x, words, rank, (me, local, slot), (me, token, k))
        return sent.tokens

    def send_shared(self) -> Tokens:
        emitter = self._emitter
        x, words = emitter.in_memory(self._inputs[0]), self._as_words(self._inputs[1])
        me = emitter.ask(RankOp)
        with emitter.ordered(self._after) as sent, self._row_tasks(self._rows) as token:
            self._send(x, words, moe.SHARED_RANK, (me, 0, token), (me, token, moe.SHARED_K))
        return sent.tokens

    def _as_words(self, data: SSAValue) -> SSAValue:
        shaped = Shaped.of(data)
        shape = (*shaped.shape[:-1], shaped.dtype.bytes_of(shaped.shape[-1]) // DType.I32.size)
        words = ViewTypeOp.get([data], [Shaped(shape, DType.I32).memref()])
        return self._builder.insert(words, data.name_hint).result

    @contextmanager
    def _row_tasks(self, rows: range) -> Generator[Index]:
        emitter, builder = self._emitter, self._builder
        share = max(ceil_div(len(rows), emitter.cores), _ROWS_PER_TASK)
        with emitter.each(rows.start, rows.stop, share) as first, emitter.task():
            stop = builder.min(builder.add(first, share), rows.stop)
            with emitter.each(builder.value(first), stop) as row:
                yield row

    def _send(
        self,
        x: SSAValue,
        words: SSAValue,
        rank: Index,
        slot: Sequence[Index],
        triple: Sequence[Index],
    ) -> None:
        emitter, width = self._emitter, self._sig.inputs[0].shape[1]
        target = Place(emitter.peer(self._inputs[1], rank), tuple(slot))
        emitter.copy(Place(x, (triple[1],)), target, (width,))
        # Each number covers the start of the last, so that every tile starts on a block.
        tile = emitter.numbers(triple[-1], moe.TRIPLE)
        for count in range(moe.TRIPLE - 1, 0, -1):
            inputs = [emitter.numbers(triple[count - 1], count), tile]
            tile = self._builder.op(AssembleSsaOp, inputs, Shaped.of(tile)).result
        end = Shaped.of(words).shape[-1] - moe.TRIPLE
        emitter.store(tile, Place(emitter.peer(words, rank), (*slot, end)))

    def copy_local(self) -> Tokens:
        emitter, rows = self._emitter, self._rows
        source, sizes = (
            emitter.in_memory(self._inputs[0]),
            (len(rows), self._sig.inputs[0].shape[1]),
        )
        with emitter.ordered(self._after) as copied:
            emitter.spread_copy(*(Place(x, (rows.start,)) for x in (source, self._output)), sizes)
        return copied.tokens

    def set_flags(self) -> Tokens:
        emitter, builder, (ids, flag) = self._emitter, self._builder, self._inputs
        each, ranks, _ = self._sig.inputs[1].shape
        counts = self._integers(self._choices(ids, ranks * each), axis=0)
        experts, me = moe.DispatchSetFlagOp.experts(self._sig), emitter.ask(RankOp)
        last = builder.min(emitter.ask(GroupSizeOp), ceil_div(experts.stop, each))
        with emitter.ordered(()) as done, emitter.each(experts.start // each, last) as rank:
            first = builder.mul(rank, each)
            start = builder.max(builder.sub(experts.start, first), 0)
            stop = builder.min(builder.sub(experts.stop, first), each)
            peer = emitter.peer(flag, rank)
            with emitter.ordered(self._after) as told, emitter.task():
                with emitter.each(start, stop) as local:
                    source = Place(counts, (0, builder.add(first, local)))
                    emitter.copy(source, Place(peer, (local, me, moe.COUNT)), (1,))
            with emitter.ordered(told.tokens, token=False), emitter.task():
                with emitter.each(start, stop) as local:
                    self._signal(flag, (local, me, moe.READY), rank, "set")
        return [*self._after, *done.tokens]

    def _signal(self, sig: SSAValue, offsets: Sequence[Index], rank: Index, atomic: str) -> None:
        inputs, at = (
            [sig, self._builder.value(rank)],
            self._emitter.shifted(Place(sig, (*offsets,)), ()),
        )
        self._builder.op(ShmemSignalOp, inputs, attributes={"atomic": atomic}, offsets=[at.offsets])

    def _wait(self, sig: SSAValue, offsets: Sequence[Index], expected: int) -> None:
        at, attributes = self._emitter.shifted(Place(sig, (*offsets,)), ()), {"expected": expected}
        self._builder.op(ShmemWaitUntilOp, [sig], attributes=attributes, offsets=[at.offsets])

    # What has arrived

    def _tiles(self) -> tuple[moe.Tiles, Index]:
        """And the end of the source ranks that there are."""
        tiles = cast(moe.FfnOp, self._op).tiles(self._sig)
        return tiles, self._builder.min(self._emitter.ask(GroupSizeOp), tiles.ranks.stop)

    def _index(self, tiles: moe.Tiles, expert: Index) -> Index:
        steps = self._builder.mul(
            self._builder.sub(expert, tiles.experts.start), tiles.indices.step
        )
        return self._builder.add(steps, tiles.indices.start)

    def _sum(
        self, start: Index, stop: Index, term: Callable[[Index, Index], Index], of: Index = 0
    ) -> Index:
        """`term` is given its number and the sum so far."""
        builder = self._builder
        loop = builder.loop(start, stop, 1, [builder.value(of)])
        number, total = loop.body.block.args
        with builder.inside(loop.body.block):
            builder.yield_(builder.value(builder.add(total, term(number, total))))
        return loop.results[0]

    def _store_count(
        self, flag: SSAValue, expert: Index, ranks: Sequence[Index], at: Index
    ) -> None:
        emitter = self._emitter
        total = self._sum(ranks[0], ranks[1], lambda n, _: emitter.read(flag, expert, n, moe.COUNT))
        emitter.store(emitter.numbers(total), Place(self._output, (at,)))

    def schedule(self) -> Tokens:
        emitter, flag, (tiles, end) = self._emitter, self._inputs[0], self._tiles()
        experts, ranks = (tiles.experts.start, tiles.experts.stop), (tiles.ranks.start, end)
        with emitter.ordered(self._after) as ready, emitter.task():
            with emitter.each(*experts) as expert, emitter.each(*ranks) as source:
                self._wait(flag, (expert, source, moe.READY), 1)
        with (
            emitter.ordered(ready.tokens) as done,
            emitter.task(),
            emitter.each(*experts) as expert,
        ):
            self._store_count(flag, expert, ranks, self._index(tiles, expert))
        return done.tokens

    def count_valid(self) -> Tokens:
        emitter, (counts, flag, *_) = self._emitter, self._inputs
        experts = cast(moe.FfnOp, self._op).tiles(self._sig).experts
        end = self._builder.min(emitter.ask(GroupSizeOp), self._sig.inputs[1].shape[1])
        with emitter.ordered([self._join(self._after, emitter.in_memory(counts))]) as done:
            with emitter.task(), emitter.each(experts.start, experts.stop) as expert:
                self._store_count(flag, expert, (0, end), expert)
        return done.tokens

    def pack(self) -> Tokens:
        emitter, builder, (data, flag, counts, *_) = self._emitter, self._builder, self._inputs
        counts, (tiles, end) = emitter.in_memory(counts), self._tiles()
        column, width = 0, Shaped.of(self._output).shape[1]
        if isinstance(self._op, moe.FfnCombineInfoOp):
            data = self._as_words(data)
            column = Shaped.of(data).shape[-1] - width

        def take(source: Index, row: Index) -> Index:
            count = emitter.read(flag, expert, source, moe.COUNT)
            with builder.inside(builder.branch(builder.compare("ne", count, 0)).true_region.block):
                with emitter.task():
                    slots = Place(data, (source, expert, 0, column))
                    emitter.copy(slots, Place(self._output, (row,)), (count, width))
                builder.yield_()
            return count

        with emitter.ordered([self._join(self._after, counts)]) as packed:
            with emitter.each(tiles.experts.start, tiles.experts.stop) as expert:
                first = self._sum(
                    0, self._index(tiles, expert), lambda n, _: emitter.read(counts, n)
                )
                self._sum(tiles.ranks.start, end, take, of=first)
        return packed.tokens

    # Combine

    def combine_send(self) -> Tokens:
        emitter, builder, op = self._emitter, self._builder, cast(moe.CombineSendOp, self._op)
        y, info, count = map(emitter.in_memory, self._inputs[:3])
        (buffer, counters), rows, top_k = self._inputs[3:], self._rows, op.top_k
        pitch, width = op.counter(self._sig, top_k), self._sig.inputs[0].shape[1]
        # Tasks take every so-manieth row, since only the first rows may be filled.
        tasks = max(min(ceil_div(len(rows), _ROWS_PER_TASK), emitter.cores), 1)
        with emitter.ordered(self._after) as done:
            stop = builder.min(emitter.read(count), rows.stop)
            with emitter.each(rows.start, builder.min(stop, rows.start + tasks)) as first:
                with emitter.ordered(()) as sent, emitter.task():
                    with emitter.each(first, stop, tasks) as row:
                        rank, token, k = (emitter.read(info, row, n) for n in range(moe.TRIPLE))
                        at = (builder.add(builder.mul(token, top_k), k),)
                        emitter.copy(
                            Place(y, (row,)), Place(emitter.peer(buffer, rank), at), (width,)
                        )
                with emitter.ordered(sent.tokens, token=False), emitter.task():
                    with emitter.each(first, stop, tasks) as row:
                        rank, token = (emitter.read(info, row, n) for n in range(2))
                        self._signal(counters, [builder.mul(token, pitch)], rank, "add")
        return done.tokens

    def combine_receive(self) -> Tokens:
        emitter, rows, (weights, buffer, counters, *_) = self._emitter, self._rows, self._inputs
        if not rows:
            return self._after
        top_k, width = self._sig.inputs[0].shape[1], self._sig.inputs[1].shape[1]
        pitch, shape = moe.CombineOp.counter(self._sig, top_k), (len(rows), width)
        with emitter.ordered(self._after) as ready, emitter.task():
            with emitter.each(rows.start, rows.stop) as token:
                self._wait(counters, [self._builder.mul(token, pitch)], top_k)
        arrived = self._part(
            buffer, (rows.start * top_k, 0), (len(rows) * top_k, width), ready.tokens
        )
        arrived = self._whole("reshape", [arrived], (len(rows), top_k * width), DType.BF16)
        weights = self._part(emitter.in_memory(weights), (rows.start, 0), (len(rows), top_k))
        terms: list[SSAValue] = []
        for k in range(top_k):
            wide = self._whole(
                "cast", [self._part(arrived, (0, k * width), shape)], shape, DType.F32
            )
            weight = self._part(weights, (0, k), (len(rows), 1))
            terms.append(self._whole("mul", [wide, weight], shape, DType.F32))
            if len(terms) == 2:
                terms = [self._whole("add", terms, shape, DType.F32)]
        total = self._whole("cast", terms, shape, DType.BF16, mode="round")
        store = CopyOutOp.get([total, self._output], [TOKEN], offsets=[(), (rows.start, 0)])
        return self._builder.insert(store).results


_EXPANSIONS: dict[type[moe.MoeOp], Callable[[Experts], Tokens]] = {
    moe.SendToRoutingExpertOp: Experts.send_routed,
    moe.SendToSharedExpertOp: Experts.send_shared,
    moe.CopyToLocalExpertOp: Experts.copy_local,
    moe.DispatchSetFlagOp: Experts.set_flags,
    moe.FfnSchedOp: Experts.schedule,
    moe.FfnBatchingOp: Experts.pack,
    moe.FfnCombineInfoOp: Experts.pack,
    moe.FfnValidCountOp: Experts.count_valid,
    moe.CombineSendOp: Experts.combine_send,
    moe.CombineReceiveOp: Experts.combine_receive,
}
