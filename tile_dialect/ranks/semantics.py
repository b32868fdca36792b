"""What the shmem and moe opcodes do, in NumPy, on one rank of a group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, cast

from ..diagnostics import OpError
from ..dtypes import DType
from ..host.lazy import Array, np
from ..interpreter.reference import Tile, array_of, window_of
from ..ops import moe, shmem
from ..ops.cast import CastOp
from ..ops.distributed import DistributedOp
from ..ops.opcode import Placement, Signature
from ..types.indices import IndexMath
from ..types.recast import Memory, same_bits
from ..types.rounding import convert
from ..types.shaped import Shape, Shaped
from .lockstep import Wait
from .windows import Windows


@dataclass(frozen=True)
class Use:
    """One execution of an op."""

    op: DistributedOp
    sig: Signature
    inputs: Sequence[Any]
    offsets: Sequence[Shape]
    valid: Shape
    rank: int
    windows: Windows

    @property
    def arrays(self) -> list[Array]:
        return [array_of(x) for x in self.inputs]

    def on(self, rank: int, memory: Memory) -> Array:
        return cast(Array, self.windows.on_rank(memory, int(rank)))

    def element(self, memory: Memory, index: Sequence[int], rank: int | None = None) -> Array:
        """One counter of this rank, or of another. Missing offsets are zeros."""
        offsets = (*map(int, index), *[0] * (memory.ndim - len(index)))
        own = self.on(self.rank if rank is None else rank, memory)
        if not isinstance(cast(Memory, own), np.ndarray):
            raise OpError("a counter cannot lie in a tensor of a packed type")
        return window_of(own, offsets, (1,) * memory.ndim)

    def outputs(self) -> list[Array]:
        """Zeros for each result, or else the operand that stands in for the first."""
        fresh = [np.zeros(x.shape, x.dtype.numpy) for x in self.sig.results]
        return fresh or self.arrays[-1:]

    def results(self, outputs: Sequence[Array]) -> list[Any]:
        pairs = zip(self.sig.results, outputs)
        return [_value(shaped, array, array.shape) for shaped, array in pairs]


def _value(shaped: Shaped, array: Array, valid: Shape) -> Any:
    return Tile(array, valid) if shaped.space is None or shaped.on_chip else array


def waits(use: Use) -> Iterator[Wait]:
    """What an op waits for before it acts. Iterating goes on once each wait is met."""
    op, sig = use.op, use.sig
    if isinstance(op, moe.MoeOp) and use.windows.size > (most := op.most_ranks(sig) or inf):
        raise OpError(moe.too_many_ranks(int(most)))
    match op:
        case shmem.ShmemWaitUntilOp():
            counter = use.element(use.arrays[0], use.offsets[0])
            yield Wait(op, counter, op.runtime_value(sig))
            if sig.options["reset"]:
                counter[...] = 0
        case moe.FfnSchedOp():
            for expert, _, sources in _tiles(use):
                for source in sources:
                    yield Wait(op, use.element(use.arrays[0], (expert, source, moe.READY)), 1)
        case moe.CombineReceiveOp():
            top_k = sig.inputs[0].shape[1]
            pitch = op.counter(sig, top_k)
            for token in op.rows(sig):
                yield Wait(op, use.element(use.arrays[2], [token * pitch]), top_k)
        case _:
            pass


def act(use: Use) -> list[Any]:
    """Carries an op out, and gives its results. Raises `OpError` where it is undefined."""
    semantics = next(_SEMANTICS[kind] for kind in type(use.op).__mro__ if kind in _SEMANTICS)
    with np.errstate(all="ignore"):
        return semantics(use) or []


# shmem


def _transfer(use: Use) -> list[Any]:
    op, sig, arrays = cast(shmem.ShmemTransferOp, use.op), use.sig, use.arrays
    arrays[-1] = use.on(op.runtime_value(sig), arrays[-1])
    if op.is_alias:
        return arrays
    shapes = tuple(x.valid if isinstance(x, Tile) else x.shape for x in use.inputs)
    footprint = op.footprint(sig, Placement(shapes, tuple(use.offsets), use.valid), IndexMath())
    read, write = (cast(tuple[Shape, Shape], x) for x in (footprint.reads[0], footprint.write))
    values = np.asarray(window_of(arrays[0], *read))
    for step in op.casts(sig):
        (values,) = CastOp.compute(step, [values], values.shape)
    if sig.results:
        sizes = tuple(n if n >= 0 else size for n, size in zip(sig.results[0].shape, write[1]))
        arrays.append(use.windows.budget.unwritten(op, sig.results[0].dtype, sizes))
    target = window_of(arrays[-1], *write)
    values = values.reshape(target.shape)
    target[...] = np.asarray(target) + values if op.merge(sig) else values
    return [_value(result, arrays[-1], write[1]) for result in sig.results]


def _clear(use: Use) -> None:
    window = use.on(use.rank, use.arrays[0])
    window[...] = np.zeros(window.shape, window.dtype)


def _signal(use: Use) -> None:
    for rank in shmem.ShmemSignalOp.targets(use.sig, use.windows.size):
        counter = use.element(use.arrays[0], use.offsets[0], rank)
        counter[...] = shmem.ShmemSignalOp.applied(use.sig, counter.item())


# moe


def _send(use: Use, rank: int, place: Shape, token: int, k: int) -> None:
    x, data = use.arrays[:2]
    slot = window_of(use.on(rank, data), (use.rank, *place, 0), (1, 1, 1, data.shape[-1]))[0, 0, 0]
    slot[: x.shape[1]] = x[token]
    slot.view(np.int32)[-moe.TRIPLE :] = use.rank, token, k


def _send_routed(use: Use) -> None:
    ids, each = use.arrays[2], use.sig.inputs[1].shape[1]
    rows, slots = moe.MoeOp.rows(use.sig), dict[int, int]()
    for (token, k), entry in np.ndenumerate(ids[: rows.stop]):
        expert = int(entry)
        slot = slots[expert] = slots.get(expert, -1) + 1
        if token in rows:
            _send(use, expert // each, (expert % each, slot), token, k)


def _send_shared(use: Use) -> None:
    for token in moe.MoeOp.rows(use.sig):
        _send(use, moe.SHARED_RANK, (0, token), token, moe.SHARED_K)


def _copy_local(use: Use) -> list[Any]:
    rows, outputs = moe.MoeOp.rows(use.sig), use.outputs()
    outputs[0][rows.start : rows.stop] = use.arrays[0][rows.start : rows.stop]
    return use.results(outputs)


def _set_flags(use: Use) -> None:
    ids, flag = use.arrays
    for expert in moe.DispatchSetFlagOp.experts(use.sig):
        rank, local = divmod(expert, flag.shape[0])
        if rank < use.windows.size:
            use.element(flag, (local, use.rank, moe.COUNT), rank)[...] = (ids == expert).sum()
            use.element(flag, (local, use.rank, moe.READY), rank)[...] = 1


def _tiles(use: Use) -> Iterator[tuple[int, int, range]]:
    """Each tile's expert, its index in `counts`, and its source ranks."""
    experts, ranks, indices = cast(moe.FfnOp, use.op).tiles(use.sig)
    for expert, index in zip(experts, indices):
        yield expert, index, range(ranks.start, min(ranks.stop, use.windows.size))


def _schedule(use: Use) -> list[Any]:
    flag, outputs = use.arrays[0], use.outputs()
    for expert, index, sources in _tiles(use):
        outputs[0][index] = flag[expert, sources.start : sources.stop, moe.COUNT].sum()
    return use.results(outputs)


def _pack(use: Use) -> list[Any]:
    (data, flag, counts), outputs = use.arrays[:3], use.outputs()
    packed, width = outputs[0], outputs[0].shape[1]
    for expert, index, sources in _tiles(use):
        row = int(counts[:index].sum())
        for source in sources:
            count = int(flag[expert, source, moe.COUNT])
            slots = window_of(data[source, expert], (0, 0), (count, data.shape[-1]))
            if isinstance(use.op, moe.FfnCombineInfoOp):
                slots = same_bits(slots, use.sig.inputs[0].dtype, DType.I32)[:, -moe.TRIPLE :]
            window_of(packed, (row, 0), (count, width))[...] = slots[:, :width]
            row += count
    return use.results(outputs)


def _count_valid(use: Use) -> list[Any]:
    flag, outputs = use.arrays[1], use.outputs()
    for expert, _, _ in _tiles(use):
        outputs[0][expert] = flag[expert, : use.windows.size, moe.COUNT].sum()
    return use.results(outputs)


def _combine_send(use: Use) -> None:
    op, (y, info, count, buffer, counters) = cast(moe.CombineSendOp, use.op), use.arrays
    top_k, rows = op.top_k, op.rows(use.sig)
    pitch = op.counter(use.sig, top_k)
    if count.flat[0] > len(y):
        raise OpError(moe.too_many_rows(len(y)))
    for row in range(rows.start, min(rows.stop, int(count.flat[0]))):
        rank, token, k = map(int, info[row])
        window_of(use.on(rank, buffer), (token * top_k + k, 0), (1, y.shape[1]))[...] = y[row]
        use.element(counters, [token * pitch], rank)[...] += 1


def _combine_receive(use: Use) -> list[Any]:
    (weights, buffer), outputs = use.arrays[:2], use.outputs()
    rows = moe.MoeOp.rows(use.sig)
    terms = weights[..., None] * buffer.reshape(*weights.shape, -1).astype(np.float32)
    total = np.cumsum(terms[rows.start : rows.stop], 1, np.float32)[:, -1]
    outputs[0][rows.start : rows.stop] = convert(total, DType.F32, DType.BF16, "round", False)
    return use.results(outputs)


_SEMANTICS: dict[type, Callable[[Use], list[Any] | None]] = {
    shmem.ShmemTransferOp: _transfer,
    shmem.ShmemSetOp: _clear,
    shmem.ShmemSignalOp: _signal,
    shmem.ShmemWaitUntilOp: lambda use: None,
    moe.SendToRoutingExpertOp: _send_routed,
    moe.SendToSharedExpertOp: _send_shared,
    moe.CopyToLocalExpertOp: _copy_local,
    moe.DispatchSetFlagOp: _set_flags,
    moe.FfnSchedOp: _schedule,
    moe.FfnBatchingOp: _pack,
    moe.FfnCombineInfoOp: _pack,
    moe.FfnValidCountOp: _count_valid,
    moe.CombineSendOp: _combine_send,
    moe.CombineReceiveOp: _combine_receive,
}
