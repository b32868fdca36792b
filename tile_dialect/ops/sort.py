"""The sort family: the ops on plain values and indices. Those on pair rows are in `sort_pairs`.

Every order is stable, and puts NaN last. Only the valid part of a row takes part, so no value is
set aside for padding. `descending` is false unless it is stated, and `k` follows from the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import ClassVar

from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import SSAValue

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import FLOATS, DType, list_types
from ..hardware.units import Space, VectorClass
from ..host.lazy import Array, np
from ..types.indices import Index, IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped, ceil_div, is_memref, spliced
from .facts import Calc, Fact
from .layout import checked_axis
from .opcode import Footprint, Needs, Opcode, Placement, Signature, require_one_shape
from .options import SCALAR, Kind, Option
from .vector import VectorOp
from .view import ViewOp

GROUP = 32
"""The pairs that the vector unit sorts in one step."""
MERGE_WAYS = 4
PAIR_BYTES = 8

DESCENDING = Option.flag("descending")
K = Option("k", Kind.INTEGER)
START_INDEX = Option("start_index", Kind.INTEGER, default=0)
_AXIS = Option("axis", Kind.INTEGER, default=-1)
_ALGORITHMS = {"merge_sort": False, "merge": False, "radix_select": True, "radix": True}
"""Whether each name means RADIX_SELECT."""


def order(x: Array, descending: bool) -> Array:
    keys = x.astype(np.float32, copy=False)
    return np.argsort(-keys if descending else keys, axis=-1, kind="stable")


def positions(first: int, x: Array) -> Array:
    """`first + x` as the i32 that has its low 32 bits."""
    return (x + first % 2**32).astype(np.int32)


class RowOp(VectorOp):
    """Makes each row of its results from the same row of its operands."""

    calc = Calc.OTHER
    types = frozenset({DType.F32})
    scratch = 1
    slots: ClassVar[int] = 1
    """The elements that one key of an operand takes: two in a pair row."""
    sorts_groups: ClassVar[bool] = True
    """Whether it starts by sorting each group of keys."""

    @classmethod
    def axis(cls, sig: Signature) -> int:
        """The one that rows run along."""
        return checked_axis(sig.inputs[0], sig.options.get(_AXIS.name, -1))

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return DType.F32

    @classmethod
    def length(cls, sig: Signature, lengths: Indices, math: IndexMath) -> Index:
        """The length of a result row, given those of the operands' rows."""
        return lengths[0]

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        """The semantics, along the last axis."""
        raise NotImplementedError

    @classmethod
    def passes(cls, sig: Signature, keys: int) -> int:
        """How often a row goes through the merge unit."""
        return merge_passes(keys, GROUP)

    @classmethod
    def first_index(cls, sig: Signature) -> int:
        """The `runtime_option`, from the attribute or from the operand."""
        value = sig.options.get(SCALAR.name, sig.options.get(cls.runtime_option, 0))
        if value < 0:
            raise OpError(f"'{cls.runtime_option}' counts from 0 up, and cannot be {value}")
        return value

    @classmethod
    def check_signature(cls, sig: Signature, scalars: Sequence[SSAValue]) -> None:
        super().check_signature(sig, scalars)
        if any(isinstance(scalar.type, AnyFloat) for scalar in scalars):
            raise OpError(f"'{cls.runtime_option}' must be an integer, not {scalars[0].type}")

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        for number, x in enumerate(sig.inputs):
            if x.dtype is not (due := cls.input_type(sig, number)):
                raise OpError(f"operand {number} must be {due}, not {x.dtype}")
        for number, result in enumerate(sig.results):
            if result.dtype is not (due := cls.infer_type(sig, number)):
                raise OpError(f"result {number} must be {due}, not {result.dtype}")

    @classmethod
    def input_type(cls, sig: Signature, number: int) -> DType:
        return sig.inputs[0].dtype

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        first, axis = sig.inputs[0], cls.axis(sig)
        for x in sig.inputs:
            if x.rank != first.rank or spliced(x.shape, axis, 0) != spliced(first.shape, axis, 0):
                raise OpError(f"{first} and {x} must have the same number of rows")
            if x.shape[axis] < 1:
                raise OpError(f"the rows of {x} need a static length, and none may be empty")
            if x.shape[axis] % cls.slots:
                raise OpError(f"a row of {x} is no whole number of pairs")
        if (k := sig.options.get(K.name)) is not None and k < 1:
            raise OpError(f"'k' must be at least 1, not {k}")
        cls.first_index(sig)
        for result in sig.results:
            if result.rank != first.rank:
                raise OpError(f"{first} and {result} differ in rank")
        cls.check_rows(sig)
        return spliced(first.shape, axis, cls.room(sig))

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        """What the op demands of the lengths of its rows."""

    @classmethod
    def room(cls, sig: Signature) -> int:
        """The static length of a result row."""
        length = cls.length(sig, tuple(x.shape[cls.axis(sig)] for x in sig.inputs), IndexMath())
        assert isinstance(length, int)
        return length

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        axis = cls.axis(sig)
        lengths = tuple(sizes[axis] for sizes in at.valid)
        valid = at.requested or tuple(
            cls.length(sig, lengths, math) if n == axis else reduce(math.min, sizes)
            for n, sizes in enumerate(zip(*at.valid))
        )
        reads = tuple(Window.corner(spliced(valid, axis, length)) for length in lengths)
        return Footprint(reads, Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        axis = cls.axis(sig)
        for x in inputs:
            if x.shape[axis] % cls.slots:
                raise OpError(f"{x.shape[axis]} valid slots are no whole number of pairs")
        results = cls.on_rows(sig, [x.swapaxes(axis, -1) for x in inputs])
        if (length := results[0].shape[-1]) < shape[axis]:
            raise OpError(f"only {length} elements of a row can be valid, not {shape[axis]}")
        return [result[..., : shape[axis]].swapaxes(axis, -1) for result in results]

    @classmethod
    def scratch_bytes(cls, sig: Signature) -> int:
        """We assume room for all keys as pairs. With it, no routine overwrites an operand."""
        keys = sum(prod(x.padded_shape) for x in cls.used(sig, sig.inputs)) // cls.slots
        return cls.scratch * keys * PAIR_BYTES

    @classmethod
    def used(cls, sig: Signature, operands: Sequence[Shaped]) -> Sequence[Shaped]:
        """The operands that hold keys."""
        return operands[:1]

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        axis = cls.axis(sig)
        keys = sum(sizes[axis] for sizes in reads[: len(cls.used(sig, sig.inputs))]) // cls.slots
        rows = prod(write) // max(write[axis], 1)

        def one_pass(kind: VectorClass, keys_at_once: int) -> float:
            rate = chip.vector[kind]
            return rate.fixed + rows * ceil_div(keys, keys_at_once) * rate.slope

        sorting = cls.sorts_groups * one_pass(VectorClass.GROUP_SORT, GROUP)
        merging = cls.passes(sig, keys) * one_pass(VectorClass.MERGE_SORT, MERGE_WAYS * GROUP)
        return max(sorting + merging, super().cycles(sig, chip, reads, write))


def merge_passes(keys: int, run: int) -> int:
    """The rounds of four-way merges that make one run."""
    return ceil_div(max(ceil_div(keys, run) - 1, 0).bit_length(), 2)


def require_one_row(x: Shaped) -> None:
    if prod(x.shape[:-1]) != 1:
        raise OpError(f"takes a single row, not {x}")


class OrderOp(RowOp):
    """Gives the first k values of each row in order, and where in the row they were."""

    gives_values: ClassVar[bool] = True

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 1 + cls.gives_values

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return (sig.inputs[0].dtype, DType.I32)[-cls.result_count(()) :][number]

    @classmethod
    def k(cls, sig: Signature) -> int:
        shaped = (sig.results if K in cls.options else sig.inputs)[0]
        return sig.options.get(K.name) or shaped.shape[cls.axis(sig)]

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        if not 1 <= cls.k(sig) <= (count := sig.inputs[0].shape[cls.axis(sig)]):
            raise OpError(f"cannot take {cls.k(sig)} of {count} elements")

    @classmethod
    def length(cls, sig: Signature, lengths: Indices, math: IndexMath) -> Index:
        return math.min(lengths[0], cls.k(sig)) if K in cls.options else lengths[0]

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        chosen = order(inputs[0], sig.options[DESCENDING.name])[..., : cls.k(sig)]
        indices = positions(cls.first_index(sig) * sig.inputs[0].shape[-1], chosen)
        return (np.take_along_axis(inputs[0], chosen, -1), indices)[-len(sig.results) :]


class RadixSelectOp(OrderOp):
    """`x -> v, i`: the first `k` values in order, and their i32 indices. Also f16 and bf16."""

    name = "tile.radix_select"
    types = FLOATS
    options = (K, DESCENDING, _AXIS)


class TopkOp(OrderOp):
    """`x -> v, i`: the first `k` values in order, and their i32 indices.

    `algorithm` is "merge_sort" or "radix_select". It decides only which types are accepted.
    """

    name = "tile.topk"
    types = RadixSelectOp.types
    options = (K, DESCENDING, _AXIS, Option("algorithm", Kind.TEXT, default="merge_sort"))

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        algorithm, dtype = sig.options["algorithm"], sig.inputs[0].dtype
        is_radix = _ALGORITHMS.get(algorithm.lower())
        if is_radix is None:
            raise OpError(
                f'\'algorithm\' must be "merge_sort" or "radix_select", not "{algorithm}"'
            )
        if not is_radix and dtype not in RowOp.types:
            raise OpError(
                f'takes {list_types(RowOp.types)}, not {dtype}, unless algorithm = "radix_select"'
            )
        super().check_types(sig)


class ArgsortOp(OrderOp):
    """`x -> i`: the i32 indices that put each row along `axis` in order."""

    name = "tile.argsort"
    types = frozenset({DType.F16, DType.F32})
    options = (_AXIS, DESCENDING)
    gives_values = False


class SortUbOp(OrderOp):
    """`x -> v, i`: each row along `axis` in order, with i32 indices. It takes whole tensors."""

    name = "tile.sort_ub"
    printed = "SORTUB"
    facts = Fact.DYNAMIC_UNALIGNED
    types = ArgsortOp.types
    options = (_AXIS, DESCENDING)

    @classmethod
    def input_space(cls, number: int) -> Space:
        return Space.GM

    @classmethod
    def result_space(cls) -> Space:
        return Space.GM

    @classmethod
    def check_types_and_spaces(cls, sig: Signature) -> None:
        if sig.inputs[0].on_chip or any(result.space for result in sig.results):
            raise OpError("takes and gives whole tensors; on chip use tile.sort or tile.topk")
        super().check_types_and_spaces(sig._replace(inputs=(sig.inputs[0]._replace(space=None),)))

    def decompose(self) -> Sequence[Opcode]:
        (x,) = self.inputs
        parts: list[Opcode] = []
        if is_memref(x):
            parts.append(ViewOp.get([x], [Shaped.of(x)._replace(space=None).tensor()]))
            x = parts[0].result
        types = [result.type for result in self.outputs]
        return [*parts, RadixSelectOp.get([x], types, self.option_attributes())]


class SortOp(OrderOp):
    """`x[1,n] -> v, i`: in order, with indices from `start_index * n`. n is a power of two."""

    name = "tile.sort"
    facts = Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE
    options = (DESCENDING, START_INDEX)
    runtime_option = START_INDEX.name
    reuses_input = 0

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        require_one_row(sig.inputs[0])
        if (count := sig.inputs[0].shape[-1]).bit_count() != 1:
            raise OpError(f"the length of the row must be a power of two, not {count}")


class CompareSwapOp(RowOp):
    """`x0, i0, x1, i1 -> y0, j0, y1, j1`: puts each two values in order, with their indices."""

    name = "tile.compare_swap"
    printed = "COMP_SWAP"
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (4,)
    options = (DESCENDING,)
    scratch = 0
    sorts_groups = False
    cost = (VectorClass.CAST,) * 5
    """One comparison and four selections."""

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 4

    @classmethod
    def input_type(cls, sig: Signature, number: int) -> DType:
        return cls.infer_type(sig, number)

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return (DType.F32, DType.I32)[number % 2]

    @classmethod
    def check_rows(cls, sig: Signature) -> None:
        require_one_shape(sig.inputs)

    @classmethod
    def passes(cls, sig: Signature, keys: int) -> int:
        return 0

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        return (tuple(range(sig.inputs[0].rank)),) * 4

    @classmethod
    def length(cls, sig: Signature, lengths: Indices, math: IndexMath) -> Index:
        return reduce(math.min, lengths)

    @classmethod
    def on_rows(cls, sig: Signature, inputs: Sequence[Array]) -> Sequence[Array]:
        count = min(x.shape[-1] for x in inputs)
        x0, i0, x1, i1 = (x[..., :count] for x in inputs)
        stays = x0 >= x1 if sig.options[DESCENDING.name] else x0 <= x1
        return [np.where(stays, a, b) for a, b in ((x0, x1), (i0, i1), (x1, x0), (i1, i0))]
