"""The moe family: sending tokens to the ranks of their experts, and combining what comes back.

A rank has T tokens `x[T, H]`, each routed to K experts by `ids[T, K]`. These tensors are shared:

    data[source rank, expert, slot, :]   a token, and in the last 12 bytes (source rank, token, k)
    flag[expert, source rank, :]         (ready, count), and any padding
    buf[T * K, H] and sig[T, ...]        the results that come back, and how many each token has

An op covers all rows, ranks and experts unless its attributes give a range. What it does not write
of a result is zero. Where several ops fill one tensor, each takes it as a last operand instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..diagnostics import OpError
from ..dtypes import FLOATS, DType
from ..hardware.units import Space
from ..types.shaped import Shape, Shaped, ceil_div, round_up
from .distributed import GROUP, I32, DistributedOp, Role, require_equal
from .facts import Fact
from .opcode import Signature
from .options import Kind, Option

TRIPLE = 3
READY, COUNT = 0, 1
"""The places in a flag."""
SHARED_RANK, SHARED_K = 0, 1
"""Where the shared expert is, and the k in the triples of its tokens."""

_TRIPLE_BYTES = DType.I32.bytes_of(TRIPLE)
_COUNTER_PITCH = 8

_BF16 = frozenset({DType.BF16})
_TOKENS = Role("x", FLOATS, 2)
_IDS = Role("ids", I32, 2)
_DATA = Role("data", FLOATS, 4, is_shared=True)
_FLAG = Role("flag", I32, 3, is_shared=True)
_COUNTS = Role("counts", I32, 1)
_VALID = Role("valid", I32, 1)
_INFO = Role("info", I32, 2)
_SIGNAL = Role("sig", I32, is_shared=True)
_BUFFER = Role("buf", _BF16, 2, is_shared=True)


def _written(role: Role) -> Role:
    return replace(role, is_written=True)


def slot_width(token: Shaped) -> int:
    """The least that the last axis of `data` can be for tokens of this type, in whole blocks."""
    needed = token.shape[-1] + _TRIPLE_BYTES // token.dtype.size
    return round_up(needed, token.dtype.c0)


class Tiles(NamedTuple):
    """The tiles that an op covers: for each local expert, one range of source ranks."""

    experts: range
    ranks: range
    """As far as the flags have room. The group may end sooner."""
    indices: range
    """In `counts`, one for each expert."""


def _options(*names: str) -> tuple[Option, ...]:
    return GROUP, *(Option(name, Kind.INTEGER) for name in ("experts_per_rank", *names))


_ROW_RANGE = ("row_start", "row_count")
_EXPERT_RANGE = ("rank_start", "rank_count", "expert_start", "expert_count")


class MoeOp(DistributedOp):
    options = _options(*_ROW_RANGE)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.gives:
            cls.input_counts = (len(cls.takes), len(cls.takes) + 1)
            cls.takes = (*cls.takes, _written(cls.gives[0]))

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return len(cls.gives) * (len(inputs) < len(cls.takes))

    @classmethod
    def span(cls, sig: Signature, what: str, extent: int) -> range:
        """The rows, ranks or experts that it covers, of so many."""
        start, count = sig.options[f"{what}_start"] or 0, sig.options[f"{what}_count"]
        stop = extent if count is None else start + count
        if max(start, stop) > extent:
            raise OpError(f"its {what}s {start} to {stop} are out of bounds: there are {extent}")
        return range(start, stop)

    @classmethod
    def check(cls, sig: Signature) -> None:
        super().check(sig)
        named = cls.named(sig)
        experts = {name: named[name].shape[n] for name, n in _EXPERT_AXES if name in named}
        if (stated := sig.options["experts_per_rank"]) is not None:
            experts["experts_per_rank"] = stated
        require_equal("the number of experts on a rank", **experts)
        cls.check_ranges(sig)

    @classmethod
    def check_ranges(cls, sig: Signature) -> None:
        cls.rows(sig)

    @classmethod
    def rows(cls, sig: Signature) -> range:
        return cls.span(sig, "row", sig.inputs[0].shape[0])

    @classmethod
    def most_ranks(cls, sig: Signature) -> int | None:
        """How many ranks its shared tensors have room for, if they have an axis of ranks."""
        named = cls.named(sig)
        return next((named[name].shape[axis] for name, axis in _RANK_AXES if name in named), None)

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        def sizes(axis: int, *names: str) -> dict[str, int]:
            return {name: named[name].shape[axis] for name in names if name in named}

        for name, shaped in named.items():
            if min(shaped.shape) < 1:
                raise OpError(f"{name} needs a static shape that is not empty, not {shaped}")
        require_equal("the number of tokens", **sizes(0, "x", "ids", "w", "tokens"))
        require_equal("the width of a token", **sizes(-1, "x", "y", "buf", "tokens"))
        require_equal("the number of rows", **sizes(0, "y", "info"))
        require_equal("the number of ranks", **sizes(0, "data"), **sizes(1, "flag"))
        typed = ("x", "data", "out", "tokens")
        require_equal("the tokens' type", **{n: named[n].dtype for n in typed if n in named})
        if "info" in named and named["info"].shape[1] != TRIPLE:
            raise OpError("a row of info is the triple (rank, token, k)")
        if "flag" in named and named["flag"].shape[2] <= COUNT:
            raise OpError("a flag is the pair (ready, count)")
        if "data" in named:
            _check_slot(named["data"], max(sizes(-1, "x", "out").values(), default=0))


_RANK_AXES = (("data", 0), ("flag", 1))
_EXPERT_AXES = (("data", 1), ("flag", 0), ("valid", 0))


def too_many_ranks(most: int) -> str:
    return f"its shared tensors have room for only {most} rank(s)"


def too_many_rows(most: int) -> str:
    return f"n is more than the {most} row(s) of y"


def _check_slot(data: Shaped, width: int) -> None:
    slot, token = data.dtype.bytes_of(data.shape[-1]), data.dtype.bytes_of(width)
    if slot < token + _TRIPLE_BYTES or slot % DType.I32.size:
        due = slot_width(Shaped((width,), data.dtype))
        raise OpError(
            f"a slot of data holds a token and three i32, so the last axis of {data} "
            f"must be a whole number of i32 with room for both, such as {due}"
        )


class SendToRoutingExpertOp(MoeOp):
    """`x, data, ids ->`: puts each token in the next slot of each of its experts' ranks."""

    name = "tile.send_to_routing_expert"
    facts = Fact.DISTRIBUTED
    takes = (_TOKENS, _written(_DATA), _IDS)


class SendToSharedExpertOp(MoeOp):
    """`x, data ->`: puts every token on rank 0, which has the shared expert."""

    name = "tile.send_to_shared_expert"
    shares_memory = False
    facts = Fact.DISTRIBUTED
    takes = (_TOKENS, _written(_DATA))

    @classmethod
    def check_ranges(cls, sig: Signature) -> None:
        if (needed := cls.rows(sig).stop) > (slots := sig.inputs[1].shape[2]):
            raise OpError(f"data needs {needed} slots for these tokens, and has {slots}")


class CopyToLocalExpertOp(MoeOp):
    """`x -> tokens`: the shared expert's own tokens."""

    name = "tile.copy_to_local_expert"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_TOKENS,)
    gives = (Role("tokens", FLOATS, 2),)


class DispatchSetFlagOp(MoeOp):
    """`ids, flag ->`: tells each expert's rank that this rank is done, and how many it sent."""

    name = "tile.dispatch_set_flag"
    facts = Fact.DISTRIBUTED
    options = _options(*_EXPERT_RANGE)
    takes = (_IDS, _written(_FLAG))

    @classmethod
    def check_ranges(cls, sig: Signature) -> None:
        cls.experts(sig)

    @classmethod
    def experts(cls, sig: Signature) -> range:
        """By their numbers in the whole group, as far as the flags have room."""
        each, most, _ = sig.inputs[1].shape
        ranks, experts = cls.span(sig, "rank", most), cls.span(sig, "expert", each * most)
        return range(max(experts.start, ranks.start * each), min(experts.stop, ranks.stop * each))


class FfnOp(MoeOp):
    """Works on what has arrived. With `tile_index` or `expert_start` it covers one expert."""

    options = _options("tile_index", *_EXPERT_RANGE)

    @classmethod
    def tiles(cls, sig: Signature) -> Tiles:
        each, most, _ = cls.named(sig)["flag"].shape
        ranks, options = cls.span(sig, "rank", most), dict(sig.options)
        step = max(options["rank_count"] or most, 1)
        per_expert, index = ceil_div(most, step), options["tile_index"]
        if options["expert_start"] is None and index is not None:
            options["expert_start"] = index // per_expert
        if options["expert_start"] is not None and options["expert_count"] is None:
            options["expert_count"] = 1
        experts = cls.span(sig._replace(options=options), "expert", each)
        if index is None:
            index = experts.start * per_expert + ranks.start // step
        return Tiles(experts, ranks, range(index, index + len(experts) * per_expert, per_expert))

    @classmethod
    def check_ranges(cls, sig: Signature) -> None:
        indices, counts = cls.tiles(sig).indices, cls.named(sig)["counts"]
        if indices and indices[-1] >= counts.shape[0]:
            raise OpError(f"tile {indices[-1]} is out of bounds for counts, which is {counts}")


class FfnSchedOp(FfnOp):
    """`flag -> counts`: waits for the flags of each expert from some ranks, and sums the counts."""

    name = "tile.ffn_sched"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_FLAG,)
    gives = (_COUNTS,)


class FfnBatchingOp(FfnOp):
    """`data, flag, counts -> out, valid`: packs the tokens by expert, source rank and slot."""

    name = "tile.ffn_batching"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_DATA, _FLAG, _COUNTS)
    gives = (Role("out", FLOATS, 2), _VALID)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        return sig.inputs[1].shape[:1] if number else super().infer_shape(sig, number)


class FfnCombineInfoOp(FfnOp):
    """`data, flag, counts -> info`: packs each token's (rank, token, k) in that same order."""

    name = "tile.ffn_combineinfo"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_DATA, _FLAG, _COUNTS)
    gives = (_INFO,)


class FfnValidCountOp(FfnOp):
    """`counts, flag -> valid`: how many tokens each local expert has."""

    name = "tile.ffn_validcnt"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_COUNTS, _FLAG)
    gives = (_VALID,)

    @classmethod
    def check_ranges(cls, sig: Signature) -> None:
        cls.tiles(sig)


class CombineOp(MoeOp):
    @classmethod
    def counter(cls, sig: Signature, top_k: int) -> int:
        """How far apart on the first axis of `sig` the counters of two tokens are."""
        named = cls.named(sig)
        rows, counters = named["buf"].shape[0], named["sig"]
        if not top_k or rows % top_k or counters.shape[0] < rows // top_k:
            raise OpError(
                f"buf needs {top_k} rows for each token and sig a counter, "
                f"and they are {named['buf']} and {counters}"
            )
        is_spaced = counters.shape == (rows // top_k * _COUNTER_PITCH,)
        return _COUNTER_PITCH if is_spaced else 1


class CombineSendOp(CombineOp):
    """`y, info, n, buf, sig ->`: sends the first n rows of y back to where `info` says."""

    name = "tile.moe_distributed_combine_send"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    options = _options(*_ROW_RANGE, "top_k")
    takes = (
        Role("y", _BF16, 2),
        _INFO,
        Role("n", I32, space=Space.UB),
        _written(_BUFFER),
        _written(_SIGNAL),
    )

    @property
    def top_k(self) -> int:
        """The attribute, or else K of the op that receives from its `buf`, or else by `sig`."""
        *_, buffer, counters = self.inputs
        if (stated := self.signature.options["top_k"]) is not None:
            return stated
        for use in buffer.uses:
            if isinstance(use.operation, CombineReceiveOp):
                return Shaped.of(use.operation.inputs[0]).shape[1]
        rows, (tokens, *padding) = Shaped.of(buffer).shape[0], Shaped.of(counters).shape
        for pitch in (1,) if padding else (1, _COUNTER_PITCH):
            if tokens % pitch == 0 and rows * pitch % tokens == 0:
                return rows * pitch // tokens
        raise OpError("the shapes of buf and sig do not tell K, so it needs 'top_k'")


class CombineReceiveOp(CombineOp):
    """`w, buf, sig -> tokens`: waits for each token's K results, and sums them weighted by w."""

    name = "tile.moe_distributed_combine_receive"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (Role("w", frozenset({DType.F32}), 2, Space.UB), _BUFFER, _SIGNAL)
    gives = (Role("tokens", _BF16, 2),)

    @classmethod
    def check_ranges(cls, sig: Signature) -> None:
        super().check_ranges(sig)
        (tokens, top_k), rows = sig.inputs[0].shape, sig.inputs[1].shape[0]
        if rows != tokens * top_k:
            raise OpError(f"buf needs a row for each of the {tokens * top_k} weights, not {rows}")
        cls.counter(sig, top_k)
