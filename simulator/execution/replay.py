"""Reuses one run of a leaf for the tasks that differ from it only in where they go in gm.

Such tasks take the same steps, and their copies are those of the first, shifted. So they have the
same hazards on chip, and what they touch in gm can be checked box by box instead of copy by copy.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, count
from math import gcd
from operator import add, le, mul, sub
from typing import Any, NamedTuple, cast, overload

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import IndexType
from xdsl.ir import BlockArgument, Operation, SSAValue, Use

from ...lowering import npu
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.shmem import CounterOp
from ...tile_dialect.types.indices import Index, fold
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import Shape, Shaped, is_memref
from ...tile_dialect.xdsl_compat.walking import nested_ops
from ..state.memory import READ, Mode, View, conflict
from ..state.regions import Region, hull_of, union_size
from ..state.steps import GlobalAccess, Work


class _Address(NamedTuple):
    """How the window of a copy follows from the arguments of its leaf."""

    memref: int
    slopes: tuple[Shape, ...]
    """For each axis, the factor of each of the leaf's pure offsets."""


class Addressing:
    """Which arguments of a leaf are pure offsets: they reach only gm offsets, and linearly.

    The scalar operand of an instruction changes no step either.
    """

    def __init__(self, leaf: func.FuncOp, copies: dict[Operation, npu.Operand]) -> None:
        self._copies, self._slopes = copies, cache(self._slopes_of)
        scalars = [value for value in leaf.args if not is_memref(value)]
        pure = [value for value in scalars if self._is_pure(value)]
        self._offsets = [value for value in pure if isinstance(value.type, IndexType)]
        self.offsets = [value.index for value in self._offsets]
        self._others = [value.index for value in scalars if value not in pure]
        self._memrefs = [value.index for value in leaf.args if is_memref(value)]
        self.addresses = {
            op: _Address(cast(BlockArgument, x.memref).index, tuple(map(self._slopes, x.offsets)))
            for op, x in copies.items()
        }

    @staticmethod
    def of(leaf: func.FuncOp) -> Addressing | None:
        """None if its course depends on data, or it reaches gm other than through an argument."""
        copies: dict[Operation, npu.Operand] = {}
        for op in nested_ops(leaf):
            if isinstance(op, Opcode | CounterOp | npu.PrintOp) or op.name == "tile.get_data":
                return None
            if isinstance(op, npu.Instruction):
                windows = (*op.parts.ins, *op.parts.outs)
                copies.update((op, x) for x in windows if not Shaped.of(x.memref).on_chip)
        is_direct = all(x.memref in leaf.args for x in copies.values())
        return Addressing(leaf, copies) if is_direct else None

    def key(self, arguments: Sequence[Any]) -> Hashable:
        """Tasks with equal keys take the same steps."""
        views: list[View] = [arguments[n] for n in self._memrefs]
        return *(arguments[n] for n in self._others), *((x.frame.shape, x.shape) for x in views)

    def _is_pure(self, value: SSAValue) -> bool:
        reached, seen = [(value, True)], {(value, True)}
        for scalar, is_linear in reached:
            for use in scalar.uses:
                if type(op := use.operation) in SCALAR_OPS:
                    if (result := (op.results[0], is_linear and _is_linear(op))) not in seen:
                        seen.add(result)
                        reached.append(result)
                elif not self._changes_no_step(use, is_linear):
                    return False
        return True

    def _changes_no_step(self, use: Use, is_linear: bool) -> bool:
        if not isinstance(op := use.operation, npu.Instruction):
            return False
        value, (*groups, _) = op.operands[use.index], op.parts
        return not any(
            value in x.sizes
            or (value in x.offsets and not (is_linear and x == self._copies.get(op)))
            for group in groups
            for x in group
        )

    def _slopes_of(self, index: Index) -> Shape:
        op = None if isinstance(index, int) else index.owner
        if not isinstance(op, Operation) or not _is_linear(op):
            return tuple(int(index is value) for value in self._offsets)
        a, b = map(self._slopes, op.operands)
        if isinstance(op, arith.MuliOp):
            factor = next(x for x in map(fold, op.operands) if isinstance(x, int))
            return tuple(factor * (x + y) for x, y in zip(a, b))
        return tuple(map(add if isinstance(op, arith.AddiOp) else sub, a, b))


def _is_linear(op: Operation) -> bool:
    if isinstance(op, arith.MuliOp):
        return any(isinstance(fold(value), int) for value in op.operands)
    return isinstance(op, arith.AddiOp | arith.SubiOp)


class _Entry(NamedTuple):
    """One copy of the first run."""

    stream: int
    region: Region
    mode: Mode
    work: Work


@dataclass(frozen=True, eq=False)
class _Stream:
    """The copies of one kind that all shift by the same amount."""

    address: _Address
    mode: Mode
    view: View
    hull: Region


class _Shift(NamedTuple):
    view: View
    by: Shape
    """Along the axes of the frame."""
    distance: int

    def of(self, region: Region) -> Region:
        _, low, high, start, end, run, strides, size = region
        view, by, distance = self
        low, high = tuple(map(add, low, by)), tuple(map(add, high, by))
        return Region(view.frame, low, high, start + distance, end + distance, run, strides, size)


class Shifted(Sequence[GlobalAccess]):
    """Accesses that are made only when they are asked for, and once however often they recur."""

    def __init__(
        self,
        entries: Sequence[_Entry],
        shifts: Sequence[_Shift],
        order: Sequence[int] | None = None,
    ) -> None:
        """`order` has the number of each access's entry. By default each comes once."""
        self._entries, self._shifts = entries, shifts
        self._order = range(len(entries)) if order is None else order

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[GlobalAccess]:
        entries, shifts = self._entries, self._shifts
        made: dict[int, GlobalAccess] = {}
        for number in dict.fromkeys(self._order):
            stream, region, mode, work = entries[number]
            shift = shifts[stream]
            made[number] = GlobalAccess(shift.view.storage, shift.of(region), mode, work)
        return map(made.__getitem__, self._order)

    @overload
    def __getitem__(self, key: int) -> GlobalAccess: ...
    @overload
    def __getitem__(self, key: slice) -> Sequence[GlobalAccess]: ...
    def __getitem__(self, key: int | slice) -> GlobalAccess | Sequence[GlobalAccess]:
        if isinstance(key, slice):
            return Shifted(self._entries, self._shifts, self._order[key])
        return next(iter(Shifted(self._entries, self._shifts, [self._order[key]])))


class Replay(NamedTuple):
    """What a task does in gm, by the recording of another."""

    distinct: Shifted
    """Each where it first comes."""
    by_core: list[Shifted]
    outline: list[GlobalAccess]
    """The same bytes, in fewer and larger boxes."""
    samples: Shifted
    """A few of the accesses, which have all their alignments."""
    read_bytes: int
    written_bytes: int


class Recording:
    """What one task did in gm."""

    def __init__(
        self,
        addressing: Addressing,
        arguments: Sequence[Any],
        accesses: Sequence[GlobalAccess],
        by_core: Sequence[Sequence[GlobalAccess]],
    ) -> None:
        self._numbers = addressing.offsets
        self._offsets = [arguments[n] for n in self._numbers]
        numbers: dict[tuple[_Address, Mode], int] = {}

        @cache
        def stream_of(work: Work, mode: Mode) -> int:
            return numbers.setdefault((addressing.addresses[work.op], mode), len(numbers))

        distinct = {id(access): access for access in accesses}
        self._entries = [
            _Entry(stream_of(work, mode), region, mode, work)
            for _, region, mode, work in distinct.values()
        ]
        number_of = dict(zip(distinct, count())).__getitem__
        self._by_core = [list(map(number_of, map(id, own))) for own in by_core]
        read = sum(access.region.size for access in accesses if access.mode == READ)
        self._bytes = read, sum(access.region.size for access in accesses) - read
        by_stream: list[dict[Region, _Entry]] = [{} for _ in numbers]
        for entry in self._entries:
            by_stream[entry.stream].setdefault(entry.region, entry)
        self._streams = [
            _Stream(address, mode, arguments[address.memref], hull_of(entries))
            for (address, mode), entries in zip(numbers, by_stream)
        ]
        self._outline = cache(self._outline_of)
        self._boxes = [
            entry
            for stream, entries in zip(self._streams, by_stream)
            for entry in _merged(stream.hull, entries)
        ]
        self._samples = [x for entries in by_stream for x in _samples(list(entries.values()))]
        pairs = combinations(enumerate(self._streams), 2)
        self._conflicts = [(m, n) for (m, a), (n, b) in pairs if conflict(a.mode, b.mode)]

    def _outline_of(self, in_order: frozenset[int]) -> list[_Entry]:
        """Streams that meet keep their copies, as the order of those matters."""
        boxes = [entry for entry in self._boxes if entry.stream not in in_order]
        return boxes + [entry for entry in self._entries if entry.stream in in_order]

    def replay(self, arguments: Sequence[Any]) -> Replay | None:
        """None if the task has to be run: it is out of bounds, or may race in a new way."""
        moved = [arguments[n] - first for n, first in zip(self._numbers, self._offsets)]
        shifts: list[_Shift] = []
        for stream in self._streams:
            if (shift := _shift(stream, arguments[stream.address.memref], moved)) is None:
                return None
            shifts.append(shift)
        in_order: set[int] = set()
        for m, n in self._conflicts:
            (a, first), (b, second) = (self._streams[m], shifts[m]), (self._streams[n], shifts[n])
            is_shared = first.view.storage is second.view.storage
            if is_shared and first.of(a.hull).overlaps(second.of(b.hull)):
                if a.view.storage is not b.view.storage or first.distance != second.distance:
                    return None
                in_order |= {m, n}
        return Replay(
            Shifted(self._entries, shifts),
            [Shifted(self._entries, shifts, own) for own in self._by_core],
            list(Shifted(self._outline(frozenset(in_order)), shifts)),
            Shifted(self._samples, shifts),
            *self._bytes,
        )


def _shift(stream: _Stream, view: View, moved: Sequence[int]) -> _Shift | None:
    by = list(map(sub, view.corner, stream.view.corner))
    for axis, slopes in enumerate(stream.address.slopes, len(by) - len(stream.address.slopes)):
        by[axis] += sum(map(mul, slopes, moved))
    by[-1], odd_bits = divmod(by[-1] * view.dtype.bits, 8)
    hull, whole = stream.hull, view.region
    splits_a_byte = odd_bits or (view.corner[-1] | view.shape[-1]) % view.dtype.packing
    if whole is None or splits_a_byte or view.storage.copies is not None:
        return None
    if not all(map(le, whole.low, map(add, hull.low, by))):
        return None
    if not all(map(le, map(add, hull.high, by), whole.high)):
        return None
    distance = view.frame.origin - hull.frame.origin + sum(map(mul, by, view.frame.pitches))
    return _Shift(view, tuple(by), distance)


def _merged(hull: Region, entries: dict[Region, _Entry]) -> list[_Entry]:
    """The same bytes, in one box if they fill it."""
    if len(entries) > 1 and union_size(entries) == hull.size:
        return [next(iter(entries.values()))._replace(region=hull)]
    return list(entries.values())


def _samples(entries: Sequence[_Entry]) -> Iterator[_Entry]:
    """A few that have all the layouts, and whose starts have the same common divisors as all."""
    first, divisor, layouts = entries[0].region.start, 0, set[Hashable]()
    for entry in entries:
        region = entry.region
        finer, layout = gcd(divisor, region.start - first), (region.run, region.strides)
        if finer != divisor or layout not in layouts:
            divisor = finer
            layouts.add(layout)
            yield entry
