"""The moe family: sending tokens to the ranks of their experts, and combining what comes back.

A rank has T tokens `x[T, H]`, each routed to K experts by `ids[T, K]`. `data[rank, expert, slot]`
and `flag[expert, rank]` are shared tensors.
"""

from __future__ import annotations

from ..diagnostics import OpError
from ..dtypes import FLOATS, DType
from ..hardware import Space
from ..shaped import Shaped
from .distributed import GROUP, I32, DistributedOp, Role, require_equal
from .facts import Fact
from .options import Kind, Option

_BF16 = frozenset({DType.BF16})
_TOKENS = Role("x", FLOATS, 2)
_IDS = Role("ids", I32, 2)
_DATA = Role("data", FLOATS)
_FLAG = Role("flag", I32)
_COUNTS = Role("counts", I32)
_VALID = Role("valid", I32, 1)
_INFO = Role("info", I32, 2)
_SIGNAL = Role("sig", I32)
_BUFFER = Role("buf", _BF16)


class MoeOp(DistributedOp):
    options = (
        GROUP,
        Option("experts_per_rank", Kind.INTEGER),
        Option("tile_index", Kind.INTEGER, default=0),
        *(
            Option(f"{what}_{end}", Kind.INTEGER)
            for what in ("row", "rank", "expert")
            for end in ("start", "count")
        ),
    )

    @classmethod
    def check_sizes(cls, named: dict[str, Shaped]) -> None:
        def sizes(axis: int, *names: str) -> dict[str, int]:
            return {name: named[name].shape[axis] for name in names if name in named}

        require_equal("the number of tokens", **sizes(0, "x", "ids", "w", "tokens"))
        require_equal("the width of a token", **sizes(-1, "x", "y", "buf", "tokens"))
        require_equal("the number of rows", **sizes(0, "y", "info"))
        typed = ("x", "data", "out", "tokens")
        require_equal("the tokens' type", **{n: named[n].dtype for n in typed if n in named})
        if "info" in named and named["info"].shape[1] != 3:
            raise OpError("a row of info is the triple (rank, token, k)")


class SendToRoutingExpertOp(MoeOp):
    """`x, data, ids ->`: puts each token in the next slot of each of its experts' ranks."""

    name = "tile.send_to_routing_expert"
    facts = Fact.DISTRIBUTED
    takes = (_TOKENS, _DATA, _IDS)


class SendToSharedExpertOp(MoeOp):
    """`x, data ->`: puts every token on rank 0, which has the shared expert."""

    name = "tile.send_to_shared_expert"
    shares_memory = False
    facts = Fact.DISTRIBUTED
    takes = (_TOKENS, _DATA)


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
    takes = (_IDS, _FLAG)


class FfnSchedOp(MoeOp):
    """`flag -> counts`: waits for the flags of one expert and some ranks, and sums their counts."""

    name = "tile.ffn_sched"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_FLAG,)
    gives = (_COUNTS,)


class FfnBatchingOp(MoeOp):
    """`data, flag, counts -> out, valid`: packs the tokens by expert, source rank and slot."""

    name = "tile.ffn_batching"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_DATA, _FLAG, _COUNTS)
    gives = (Role("out", FLOATS, 2), _VALID)


class FfnCombineInfoOp(MoeOp):
    """`data, flag, counts -> info`: packs each token's (rank, token, k) in that same order."""

    name = "tile.ffn_combineinfo"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_DATA, _FLAG, _COUNTS)
    gives = (_INFO,)


class FfnValidCountOp(MoeOp):
    """`counts, flag -> valid`: how many tokens each local expert has."""

    name = "tile.ffn_validcnt"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (_COUNTS, _FLAG)
    gives = (_VALID,)


class CombineSendOp(MoeOp):
    """`y, info, n, buf, sig ->`: sends the first n rows of y back to where `info` says."""

    name = "tile.moe_distributed_combine_send"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (Role("y", _BF16, 2), _INFO, Role("n", I32, space=Space.UB), _BUFFER, _SIGNAL)


class CombineReceiveOp(MoeOp):
    """`w, buf, sig -> tokens`: waits for each token's K results, and sums them weighted by w."""

    name = "tile.moe_distributed_combine_receive"
    facts = Fact.COPY_OUT | Fact.DISTRIBUTED
    takes = (Role("w", frozenset({DType.F32}), 2, Space.UB), _BUFFER, _SIGNAL)
    gives = (Role("tokens", _BF16, 2),)
