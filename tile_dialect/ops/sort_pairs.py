"""The ops of the sort family that make, merge and take apart pair rows.

A pair row of n pairs is 2n f32 slots: each key, then the raw bits of its index. Those bits may
spell a denormal or a NaN, so pairs are only ever moved as integers. Pair rows are in descending
order. A merge whose runs are not in order sorts them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import gcd

from xdsl.ir import SSAValue

from ..diagnostics import OpError
from ..dtypes import DType
from ..hardware.units import Pipe
from ..host.lazy import Array, np
from ..types.indices import Index, IndexMath, Indices
from ..types.shaped import Shaped, round_up
from .copy import DuplicateOp
from .facts import Fact
from .layout import ConcatOp, TransposeVnchwconvOp
from .opcode import Opcode, Signature, require_one_shape
from .options import Kind, Option
from .sort import (
    DESCENDING,
    GROUP,
    MERGE_WAYS,
    START_INDEX,
    K,
    RowOp,
    merge_passes,
    order,
    positions,
    require_one_row,
)
from .unary import NegOp
from .view import ReshapeOp, ViewTypeOp

MERGE_SIZE = Option("merge_size", Kind.INTEGER, default=GROUP)
_IS_INDEX = Option("is_index", Kind.FLAG)


def _pairs(keys: Array, indices: Array) -> Array:
    words = np.stack((keys.view(np.int32), indices), axis=-1)
    return words.reshape(*keys.shape[:-1], -1).view(np.float32)


def _sorted_pairs(row: Array) -> Array:
    chosen = order(row[..., ::2], descending=True)
    return np.take_along_axis(np.ascontiguousarray(row).view(np.uint64), chosen, -1).view(
        np.float32
    )


class PairingOp(RowOp):
    """Makes a pair row of plain values."""

    @classmethod
    def length(cls, sig: Signature, lengths: Indices, math: IndexMath) -> Index:
        return math.mul(lengths[0], 2)


class BitsortOp(PairingOp):
    """`x[..,n] -> p[..,2n]`: pairs x, or -x, with indices from `offset`, and sorts each 32."""

    name = "tile.bitsort"
    facts = Fact.DYNAMIC_UNALIGNED
    pipes = (Pipe.V, Pipe.S)
    options = (DESCENDING, Option("offset", Kind.INTEGER, default=0))
    runtime_option = "offset"

    @classmethod
    def passes(cls, sig: Signature, keys: int) -> int:
        return 0

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        keys = inputs[0] if sig.options[DESCENDING.name] else -inputs[0]
        *outer, count = keys.shape
        # NaN sorts last, and after any NaN of the data, so the filling stays at the end.
        filled = np.full((*outer, round_up(count, GROUP)), np.nan, np.float32)
        filled[..., :count] = keys
        in_groups = order(filled.reshape(*outer, -1, GROUP), descending=True)
        starts = np.repeat(range(0, count, GROUP), GROUP)
        chosen: Array = np.add(in_groups.reshape(*outer, -1), starts)[..., :count]
        indices = positions(cls.first_index(sig), chosen)
        return (_pairs(np.take_along_axis(keys, chosen, -1), indices),)


class TopkSortOp(PairingOp):
    """`x[1,n] -> p[1,2n]`: the whole row, descending, with indices from `start_index * n`."""

    name = "tile.topk_sort"
    facts = Fact.DYNAMIC_UNALIGNED
    options = (START_INDEX,)
    runtime_option = START_INDEX.name

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        require_one_row(sig.inputs[0])

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        chosen = order(inputs[0], descending=True)
        indices = positions(cls.first_index(sig) * sig.inputs[0].shape[-1], chosen)
        return (_pairs(np.take_along_axis(inputs[0], chosen, -1), indices),)


class PairMergeOp(RowOp):
    """Makes one sorted pair row of several runs. Of equal keys, the earlier run's comes first."""

    slots = 2
    sorts_groups = False

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        if (size := sig.options.get(MERGE_SIZE.name, 1)) < 1:
            raise OpError(f"'merge_size' must be at least 1, not {size}")

    @classmethod
    def length(cls, sig: Signature, lengths: Indices, math: IndexMath) -> Index:
        total = reduce(math.add, lengths[: len(cls.used(sig, sig.inputs))])
        if K not in cls.options:
            return total
        return math.min(total, 2 * (sig.options[K.name] or sig.results[0].shape[-1] // 2))

    @classmethod
    def room(cls, sig: Signature) -> int:
        """A tile may also have room for all k pairs, or for all of an operand."""
        result, k = sig.results[0], sig.options.get(K.name)
        length, given = super().room(sig), result.shape[-1]
        roomy = k is not None and given > length and given in (2 * k, sig.inputs[0].shape[-1])
        return given if roomy and result.on_chip else length

    @classmethod
    def passes(cls, sig: Signature, keys: int) -> int:
        return merge_passes(keys, sig.options[MERGE_SIZE.name]) if MERGE_SIZE in cls.options else 1

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        return (_sorted_pairs(np.concatenate(inputs[: len(cls.used(sig, sig.inputs))], -1)),)


class MrgsortOp(PairMergeOp):
    """`p -> q`: merges sorted runs of `merge_size` pairs, and keeps the first `k` pairs."""

    name = "tile.mrgsort"
    facts = Fact.DYNAMIC_UNALIGNED
    options = (MERGE_SIZE, K)


class TopkMergeOp(PairMergeOp):
    """`p -> q`: merges sorted runs of `merge_size` pairs into one."""

    name = "tile.topk_merge"
    facts = Fact.DYNAMIC_UNALIGNED
    options = (MERGE_SIZE,)
    scratch = 0
    reuses_input = 0


class TiledmrgsortOp(PairMergeOp):
    """`p0, p1, p2, p3 -> q`: merges the first `valid_inputs` sorted rows, and keeps `k` pairs."""

    name = "tile.tiledmrgsort"
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (MERGE_WAYS,)
    options = (Option("valid_inputs", Kind.INTEGER, default=MERGE_WAYS), K)

    @classmethod
    def used(cls, sig: Signature, operands: Sequence[Shaped]) -> Sequence[Shaped]:
        return operands[: sig.options["valid_inputs"]]

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        if not 2 <= (count := sig.options["valid_inputs"]) <= MERGE_WAYS:
            raise OpError(f"'valid_inputs' must be 2 to {MERGE_WAYS}, not {count}")

    def decompose(self) -> Sequence[Opcode]:
        sig = self.signature
        used = self.used(sig, sig.inputs)
        shape = (*used[0].shape[:-1], sum(x.shape[-1] for x in used))
        joined = ConcatOp.get(
            self.inputs[: len(used)], [Shaped(shape, DType.F32).tensor()], {"axis": -1}
        )
        runs = {MERGE_SIZE.name: gcd(*(x.shape[-1] // 2 for x in used))}
        return [joined, MrgsortOp.get([joined.result], [self.result.type], runs)]


class TwotilemrgsortOp(PairMergeOp):
    """`p -> q`: merges the first `first_length` slots with the rest. With no rest, a copy."""

    name = "tile.twotilemrgsort"
    facts = Fact.DYNAMIC_UNALIGNED
    options = (Option("first_length", Kind.INTEGER, required=True),)
    scratch = 0

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        if (slots := sig.options["first_length"]) < 0 or slots % 2:
            raise OpError(f"'first_length' counts slots, two for each pair, and cannot be {slots}")

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        has_rest = inputs[0].shape[-1] > sig.options["first_length"]
        return super().on_rows(sig, inputs) if has_rest else inputs

    def decompose(self) -> Sequence[Opcode]:
        sig, types = self.signature, [self.result.type]
        first = sig.options["first_length"]
        if (rest := sig.inputs[0].shape[-1] - first) <= 0:
            return [DuplicateOp.get(self.inputs, types)]
        return [TopkMergeOp.get(self.inputs, types, {MERGE_SIZE.name: gcd(first, rest) // 2})]


class UnpairingOp(RowOp):
    """Takes the keys or the indices out of a pair row. The result's type implies `is_index`."""

    slots = 2
    sorts_groups = False
    scratch = 0

    @classmethod
    def is_index(cls, sig: Signature) -> bool:
        stated = sig.options[_IS_INDEX.name]
        return any(x.dtype is DType.I32 for x in sig.results) if stated is None else stated

    @classmethod
    def negates(cls, sig: Signature) -> bool:
        return not sig.options.get(DESCENDING.name, True)

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return DType.I32 if cls.is_index(sig) else DType.F32

    @classmethod
    def k(cls, sig: Signature) -> int:
        if K not in cls.options:
            return sig.inputs[0].shape[-1] // 2
        return sig.options[K.name] or sig.results[0].shape[-1]

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        if not 1 <= cls.k(sig) <= (count := sig.inputs[0].shape[-1] // 2):
            raise OpError(f"cannot take {cls.k(sig)} of {count} pairs")

    @classmethod
    def length(cls, sig: Signature, lengths: Indices, math: IndexMath) -> Index:
        return math.min(math.div(lengths[0], 2), cls.k(sig))

    @classmethod
    def passes(cls, sig: Signature, keys: int) -> int:
        return 0

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        if cls.is_index(sig):
            return (inputs[0][..., 1::2].view(np.int32),)
        keys = inputs[0][..., ::2]
        return (-keys if cls.negates(sig) else keys,)


class ExtractOp(UnpairingOp):
    """`p -> r[..,k]`: `k` indices if `is_index`, else keys, negated unless `descending`."""

    name = "tile.extract"
    facts = Fact.DYNAMIC_UNALIGNED
    options = (K, _IS_INDEX, DESCENDING)


class ExtractSingleOp(UnpairingOp):
    """`p[..,2n] -> r[..,n]`: `tile.extract` of every pair."""

    name = "tile.extract_single"
    printed = "EXTRACTSINGLE"
    facts = Fact.DYNAMIC_UNALIGNED
    options = (_IS_INDEX, DESCENDING)


class TopkExtractOp(UnpairingOp):
    """`p -> r[1,k]`: `tile.extract` that never negates."""

    name = "tile.topk_extract"
    facts = Fact.DYNAMIC_UNALIGNED
    options = (K, _IS_INDEX)

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        require_one_row(sig.inputs[0])
        super().check_rows(sig)


class MergeOp(RowOp):
    """`x[1,n], i -> v, j`: x in order, and i in the same order. It always sorts in full."""

    name = "tile.merge"
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (2,)
    options = (DESCENDING, Option.flag("full_sort"))
    reuses_input = 0

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 2

    @classmethod
    def input_type(cls, sig: Signature, number: int) -> DType:
        return (DType.F32, DType.I32)[number]

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return (DType.F32, DType.I32)[number]

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        require_one_row(sig.inputs[0])
        require_one_shape(sig.inputs)

    @classmethod
    def length(cls, sig: Signature, lengths: Indices, math: IndexMath) -> Index:
        return math.min(*lengths)

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        count = min(x.shape[-1] for x in inputs)
        chosen = order(inputs[0][..., :count], sig.options[DESCENDING.name])
        return [np.take_along_axis(x, chosen, -1) for x in inputs]

    def decompose(self) -> Sequence[Opcode]:
        """Interleaves x and i into a pair row, sorts that, and takes it apart."""
        (x, indices), count = self.inputs, Shaped.of(self.result).shape[-1]
        descending, parts = self.signature.options[DESCENDING.name], list[Opcode]()

        def then(
            opcode: type[Opcode], inputs: Sequence[SSAValue], *shape: int, **options: int
        ) -> SSAValue:
            type_ = Shaped(shape, DType.F32).tensor() if shape else x.type
            parts.append(opcode.get(inputs, [type_], options))
            return parts[-1].result

        halves = [x if descending else then(NegOp, [x]), then(ViewTypeOp, [indices])]
        rows = [then(ReshapeOp, [half], 1, count) for half in halves]
        columns = then(TransposeVnchwconvOp, [then(ConcatOp, rows, 2, count)], count, 2)
        shape = (*Shaped.of(x).shape[:-1], 2 * count)
        pairs = then(TopkMergeOp, [then(ReshapeOp, [columns], *shape)], *shape, merge_size=1)
        options = {DESCENDING.name: descending}
        return [*parts, *(ExtractSingleOp.get([pairs], [r.type], options) for r in self.outputs)]
