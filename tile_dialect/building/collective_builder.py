"""The part of the builder that communicates between ranks, with the shmem and moe opcodes.

Each call binds shared tensors of its own, so it may stand in a loop. All ranks must make the same
calls in the same order.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import cast

from xdsl.ir import SSAValue

from ..diagnostics import OpError
from ..dtypes import DType
from ..ops import moe
from ..ops.distributed import GroupQueryOp, GroupSizeOp, RankOp
from ..ops.index_lists import INDEX
from ..types.shaped import Shape, Shaped, ceil_div
from .arithmetic import compare
from .flow_builder import FlowBuilder
from .sources import Fixed
from .values import NoValue, RawTensor, Scalar, Tensor, Token, array_of

_After = Sequence[Token | SSAValue | NoValue]


@dataclass(frozen=True)
class Dispatched:
    """The tokens that a rank's experts have got."""

    tokens: Tensor
    """By local expert, source rank and token, and then rows of zeros."""
    counts: Tensor
    """How many each local expert has."""
    origins: Tensor
    """For each row: the source rank, the token, and which of its choices this is."""


class CollectiveBuilder(FlowBuilder):
    def rank(self) -> Scalar:
        """The number of the rank that runs this, from 0."""
        return self._query(RankOp, "rank")

    def group_size(self) -> Scalar:
        return self._query(GroupSizeOp, "ranks")

    def barrier(self, *, after: _After = ()) -> Token:
        """A token that follows the tokens `after` of every rank."""
        counter = self._counter()
        self.shmem_signal(counter, atomic="add", notify_all=True, after=after)
        return self.shmem_wait_until(counter, expected=self.group_size(), reset=True, token=True)

    def all_gather(self, x: Tensor, *, ranks: int) -> Tensor:
        """The x of all ranks, joined along the first axis."""
        shape, dtype, _ = self._collective("all_gather", x, ranks)
        gathered = (ranks * shape[0], *shape[1:])
        window = self._window(gathered, dtype, "gathered")
        place = (self.rank() * shape[0], *[0] * len(shape[1:]))
        with self._exchange() as (peer, counter):
            sent = self.shmem_put(x, window, rank=peer, offsets=place, token=True)
            self.shmem_signal(counter, rank=peer, atomic="add", after=[sent])
        return self._arrived(window, counter, gathered, dtype)

    def reduce_scatter(self, x: Tensor, *, ranks: int) -> Tensor:
        """This rank's share of the first axis of the sum of all ranks' x.

        Floats are summed in f32, and rounded once.
        """
        shape, _, _ = self._collective("reduce_scatter", x, ranks)
        if shape[0] % ranks:
            raise self._site.locator.error(
                f"reduce_scatter: {ranks} ranks cannot share {shape[0]} rows"
            )
        return self.reshape(self._share_of_sum(x, ranks), shape=(shape[0] // ranks, *shape[1:]))

    def all_reduce(self, x: Tensor, *, ranks: int) -> Tensor:
        """The sum of all ranks' x, the same to the last bit on each: a reduce-scatter, gathered."""
        shape, _, _ = self._collective("all_reduce", x, ranks)
        padded = self.all_gather(self._share_of_sum(x, ranks), ranks=ranks)
        return self.reshape(self.view(padded, shape=(prod(shape),)), shape=shape)

    def moe_dispatch(
        self, x: Tensor, ids: Tensor, *, ranks: int, experts_per_rank: int
    ) -> Dispatched:
        """Sends each row of `x[T, H]` to the experts that `ids[T, K]` names for it."""
        tokens = self._collective("moe_dispatch", x, ranks, experts_per_rank)
        slots = prod(self._static("moe_dispatch", ids).shape)
        data = self._slots(tokens, (ranks, experts_per_rank, slots))
        sent = self.send_to_routing_expert(x, data, ids, token=True)
        return self._receive(tokens, data, ids, sent)

    def moe_dispatch_shared(self, x: Tensor, *, ranks: int) -> Dispatched:
        """Sends every row of `x[T, H]` to the shared expert, on rank 0. The others get none."""
        tokens = self._collective("moe_dispatch_shared", x, ranks)
        data = self._slots(tokens, (ranks, 1, tokens.shape[0]))
        sent = self.send_to_shared_expert(x, data, token=True)
        got = self._receive(tokens, data, self.full((tokens.shape[0], 1), 0, "i32"), sent)
        # The opcode numbers the shared expert as a token's second choice. Here it is the only one.
        keep = self.mins(self.range(start=2, step=-1, shape=(moe.TRIPLE,), dtype="i32"), 1)
        origins = got.origins * self.reshape(keep, shape=(1, moe.TRIPLE))
        return Dispatched(got.tokens, got.counts, origins)

    def moe_combine(self, y: Tensor | RawTensor, dispatched: Dispatched, weights: Tensor) -> Tensor:
        """Sends back the bf16 row of y for each dispatched token, and sums them by `weights[T, K]`.

        For the shared expert, K is 1.
        """
        results, choices = (self._static("moe_combine", x).shape for x in (y, weights))
        buffer = self._window((prod(choices), results[-1]), DType.BF16, "returned")
        counters = self._window((choices[0], 8), DType.I32, "arrived")
        count = self.rowsum_single(dispatched.counts)
        self.moe_distributed_combine_send(y, dispatched.origins, count, buffer, counters)
        combined = Shaped((choices[0], results[-1]), DType.BF16)
        return self.moe_distributed_combine_receive(weights, buffer, counters, types=[combined])

    def _query(self, kind: type[GroupQueryOp], name: str) -> Scalar:
        with self._site.statement() as cursor:
            return Scalar(self._site, Fixed(cursor.insert(kind.get([], [INDEX]), name).result))

    def _static(self, subject: str, x: Tensor | RawTensor) -> Shaped:
        with self._site.statement(subject):
            shaped = Shaped.of(array_of(self._site, x))
            if not shaped.is_static:
                raise OpError(f"a shared tensor needs a static shape, so this cannot be {shaped}")
            return shaped

    def _collective(self, subject: str, x: Tensor, ranks: int, each: int = 1) -> Shaped:
        """Checks the operands, and makes the program check that it runs on so many ranks."""
        shaped = self._static(subject, x)
        with self._site.statement(subject) as cursor:
            if not all(isinstance(cast(object, n), int) and n > 0 for n in (ranks, each)):
                raise OpError("the numbers of ranks and experts must be positive integers")
            holds = compare(cursor, "eq", self.group_size().ssa, ranks)
            cursor.check(holds, f"{subject} was built for {ranks} rank(s)")
        return shaped

    def _window(self, shape: Shape, dtype: DType, name: str) -> RawTensor:
        return self.bind_tensor(shape=shape, dtype=dtype, name=name)

    def _counter(self) -> RawTensor:
        return self._window((8,), DType.I32, "arrived")

    @contextmanager
    def _exchange(self) -> Generator[tuple[Scalar, RawTensor]]:
        """Loops over the ranks, each starting with itself so that they do not all crowd one."""
        counter, size = self._counter(), self.group_size()
        with self.for_(size, name="step") as loop:
            yield (self.rank() + loop.index) % size, counter

    def _arrived(self, window: RawTensor, counter: RawTensor, shape: Shape, dtype: DType) -> Tensor:
        ready = self.shmem_wait_until(counter, expected=self.group_size(), token=True)
        return self.shmem_get(window, rank=self.rank(), after=[ready], types=[Shaped(shape, dtype)])

    def _share_of_sum(self, x: Tensor, ranks: int) -> Tensor:
        """Of the flattened sum, padded with zeros to a multiple of the ranks."""
        shape, dtype, _ = self._static("sum", x)
        count = prod(shape)
        share = ceil_div(count, ranks)
        flat = self.raw_tensor((ranks * share,), dtype, name="flat")
        self.store(self.reshape(x, shape=(count,)), flat, (0,))
        if padding := ranks * share - count:
            self.store(self.full((padding,), 0, dtype), flat, (count,))
        window = self._window((ranks * share,), dtype, "terms")
        with self._exchange() as (peer, counter):
            offsets = [(peer * share,), (self.rank() * share,)]
            sent = self.shmem_put(
                flat, window, rank=peer, offsets=offsets, valid=(share,), token=True
            )
            self.shmem_signal(counter, rank=peer, atomic="add", after=[sent])
        wide = DType.F32 if dtype.is_float else dtype
        terms = self.reshape(
            self._arrived(window, counter, (ranks * share,), wide), shape=(ranks, share)
        )
        total = self.reshape(self.rowsum_single(terms, axis=0), shape=(share,))
        return total if wide is dtype else self.cast(total, dtype=dtype)

    def _slots(self, tokens: Shaped, shape: Shape) -> RawTensor:
        return self._window((*shape, moe.slot_width(tokens)), tokens.dtype, "data")

    def _receive(self, tokens: Shaped, data: RawTensor, ids: Tensor, sent: Token) -> Dispatched:
        ranks, each, slots, _ = self._static("moe_dispatch", data).shape
        flag = self._window((each, ranks, 8), DType.I32, "flag")
        self.dispatch_set_flag(ids, flag, after=[sent])
        sizes = Shaped((each,), DType.I32)
        counts = self.ffn_sched(flag, types=[sizes], name="counts")
        packed = Shaped((ranks * slots, tokens.shape[-1]), tokens.dtype)
        rows, _ = self.ffn_batching(data, flag, counts, types=[packed, sizes], name="tokens")
        triples = Shaped((ranks * slots, moe.TRIPLE), DType.I32)
        return Dispatched(rows, counts, self.ffn_combineinfo(data, flag, counts, types=[triples]))
