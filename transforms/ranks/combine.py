"""The moe opcodes that send the experts' results back, and sum them."""

from __future__ import annotations

from typing import cast

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops import moe
from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.copy import CopyOutOp
from ...tile_dialect.types.shaped import Shaped, ceil_div
from .dispatch import ROWS_PER_TASK
from .emitter import Emitter, Place, Tokens


def send(emitter: Emitter) -> Tokens:
    builder, op = emitter.builder, cast(moe.CombineSendOp, emitter.op)
    y, info, count = map(emitter.in_memory, emitter.inputs[:3])
    (buffer, counters), rows, top_k = emitter.inputs[3:], op.rows(emitter.sig), op.top_k
    pitch = op.counter(emitter.sig, top_k)
    # Tasks take turns by row, since only the first rows may be filled.
    tasks = max(min(ceil_div(len(rows), ROWS_PER_TASK), emitter.cores), 1)
    with emitter.ordered(emitter.after) as done:
        filled, most = emitter.read(count), Shaped.of(y).shape[0]
        emitter.require_at_most(filled, most, moe.too_many_rows(most))
        stop = builder.min(filled, rows.stop)
        with emitter.each(rows.start, builder.min(stop, rows.start + tasks)) as first:
            with emitter.task(token=True) as sent, emitter.each(first, stop, tasks) as row:
                rank, token, k = (emitter.read(info, row, n) for n in range(moe.TRIPLE))
                slot = builder.add(builder.mul(token, top_k), k)
                target = Place(emitter.peer(buffer, rank), (slot,))
                emitter.copy(Place(y, (row,)), target, Shaped.of(y).shape[1:])
            with emitter.task(sent.tokens), emitter.each(first, stop, tasks) as row:
                rank, token = (emitter.read(info, row, n) for n in range(2))
                emitter.signal(Place(counters, (builder.mul(token, pitch),)), rank, "add")
    return done.tokens


def receive(emitter: Emitter, output: SSAValue) -> Tokens:
    (given, buffer, counters, *_), rows = emitter.inputs, moe.MoeOp.rows(emitter.sig)
    if not rows:
        return emitter.after
    top_k, width = Shaped.of(given).shape[1], Shaped.of(buffer).shape[1]
    pitch, shape = moe.CombineReceiveOp.counter(emitter.sig, top_k), (len(rows), width)
    with emitter.task(emitter.after, token=True) as ready, emitter.each(rows.start, rows.stop) as t:
        emitter.wait(Place(counters, (emitter.builder.mul(t, pitch),)), top_k)
    first = Place(buffer, (rows.start * top_k,))
    results = emitter.part(first, (len(rows) * top_k, width), ready.tokens)
    results = emitter.whole("reshape", [results], (len(rows), top_k * width), DType.BF16)
    weights = emitter.part(Place(emitter.in_memory(given), (rows.start,)), (len(rows), top_k))
    total: list[SSAValue] = []
    for k in range(top_k):
        wide = emitter.whole("cast", [emitter.part(Place(results, (0, k * width)), shape)], shape)
        weight = emitter.part(Place(weights, (0, k)), (len(rows), 1))
        term = emitter.whole("mul", [wide, weight], shape)
        total = [emitter.whole("add", [*total, term], shape) if total else term]
    rounded = emitter.whole("cast", total, shape, DType.BF16, mode="round")
    store = CopyOutOp.get([rounded, output], [TOKEN], offsets=[(), (rows.start, 0)])
    return emitter.builder.insert(store).results
