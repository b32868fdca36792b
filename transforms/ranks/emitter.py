"""What the expansions are built from: tasks, loops, and copies of any size through ub."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects import func, tensor
from xdsl.ir import BlockArgument, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Core, Space
from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ...tile_dialect.ops.distributed import DistributedOp, GroupQueryOp
from ...tile_dialect.ops.generate import VecDupOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.opcode import OPCODES
from ...tile_dialect.ops.options import OptionValue
from ...tile_dialect.ops.shmem import ShmemGetOp, ShmemSignalOp, ShmemWaitUntilOp
from ...tile_dialect.ops.view import ViewOp, ViewTypeOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index, Indices, fold
from ...tile_dialect.types.shaped import Shape, Shaped, ceil_div, is_memref, round_up
from ..partitioning.editing import SubgraphIds
from ..tiling.indexing.grid import Piece, pieces
from .tokens import Stretch

Tokens = Sequence[SSAValue]

_TILE_BYTES = 16 * 1024
"""Of the widest type on the way. A few such tiles, each with two slots, fit in any ub."""


class Place(NamedTuple):
    """A corner in global memory. A box there lies on the last axes."""

    value: SSAValue
    offsets: Indices = ()


@dataclass
class Ordered:
    tokens: list[SSAValue] = field(default_factory=list[SSAValue])
    """Filled in when the block ends."""


@dataclass(frozen=True)
class FunctionState:
    """What the expansions in one function share."""

    chip: Chip
    ids: SubgraphIds
    results: dict[SSAValue, SSAValue] = field(default_factory=dict[SSAValue, SSAValue])
    """The memref behind each tensor that an expansion has given."""


class Emitter:
    """Builds before one op, and with its location."""

    def __init__(self, op: DistributedOp, function: FunctionState) -> None:
        self.op, self.sig, self.builder = op, op.signature, TileBuilder.before(op)
        self.inputs, _, _, self.after = op.parts
        self.cores = function.chip.cores[Core.AIV]
        self._function = function

    # Scalars and names

    def ask(self, query: type[GroupQueryOp]) -> SSAValue:
        name = query.name.removeprefix("tile.")
        return self.builder.insert(query.get([], [INDEX]), name).result

    def read(self, source: SSAValue, *offsets: Index) -> SSAValue:
        op = GetDataOp.get([source], [INDEX], offsets=[self._padded(source, offsets)])
        return self.builder.insert_in_subgraph(op).result

    def peer(self, window: SSAValue, rank: Index) -> SSAValue:
        """The copy of a shared tensor on some rank."""
        if isinstance(rank, int):
            alias = ShmemGetOp.get([window], [window.type], {"inplace": True, "rank": rank})
        else:
            alias = ShmemGetOp.get([window, rank], [window.type], {"inplace": True})
        return self.builder.insert(alias, window.name_hint).result

    def in_memory(self, value: SSAValue) -> SSAValue:
        """Something with these values that any task can load from."""
        if is_memref(value) or _is_whole_argument(value):
            return value
        if value in self._function.results:
            return self._function.results[value]
        stored = self.builder.alloc(Shaped.of(value), value.name_hint, self.sizes(value))
        self.builder.insert(CopyOutOp.get([value, stored], offsets=[(), self._padded(stored)]))
        return stored

    def as_tensor(self, memory: SSAValue) -> SSAValue:
        """All of a memref that the expansion has filled."""
        view = self.part(Place(memory), Shaped.of(memory).shape)
        self._function.results[view] = memory
        return view

    def sizes(self, value: SSAValue) -> Indices:
        if is_memref(value):
            return self.builder.extents(value)
        return tuple(
            n
            if n >= 0
            else self.builder.insert(tensor.DimOp(value, self.builder.value(axis))).result
            for axis, n in enumerate(Shaped.of(value).shape)
        )

    # Control

    @contextmanager
    def task(self, after: Sequence[SSAValue] = (), *, token: bool = False) -> Generator[Ordered]:
        """What is built inside is one task."""
        with self.ordered(after, token=token) as ordered:
            self.builder.subgraph = self._function.ids.new()
            yield ordered
            self.builder.subgraph = None

    @contextmanager
    def each(self, start: Index, stop: Index, step: int = 1) -> Generator[Index]:
        if isinstance(start, int) and isinstance(stop, int) and 0 < stop - start <= step:
            yield start
            return
        body = self.builder.loop(start, stop, step).body.block
        with self.builder.inside(body):
            yield body.args[0]
            self.builder.yield_()

    @contextmanager
    def ordered(self, after: Sequence[SSAValue], *, token: bool = True) -> Generator[Ordered]:
        """What is built inside follows `after`, and precedes the token that it gives."""
        stretch, ordered = Stretch(self.builder.point, self.op, after), Ordered()
        yield ordered
        ordered.tokens = stretch.close(self.builder.point, token=token)

    def total(
        self, start: Index, stop: Index, term: Callable[[Index, Index], Index], first: Index = 0
    ) -> Index:
        """Adds terms to `first` in a loop. `term` is given its number and the sum so far."""
        builder = self.builder
        loop = builder.loop(start, stop, 1, [builder.value(first)])
        number, total = loop.body.block.args
        with builder.inside(loop.body.block):
            builder.yield_(builder.value(builder.add(total, term(number, total))))
        return loop.results[0]

    def require_at_most(self, value: SSAValue, most: int, fault: str) -> None:
        """Makes the root check this as it runs."""
        from xdsl.dialects import cf  # most programs need neither the dialect nor its import time

        fits = self.builder.compare("sle", value, most)
        self.builder.insert(cf.AssertOp(fits, f"{self.op.name}: {fault}"))

    def join(self, tokens: Sequence[SSAValue], *written: SSAValue) -> SSAValue:
        """A token after these, and after the tasks that have written some tensors."""
        return self.builder.insert(NopOp.get(written, [TOKEN], after=tokens)).result

    # Counters

    def signal(self, counter: Place, rank: Index, atomic: str) -> None:
        inputs, offsets = [counter.value, self.builder.value(rank)], [self._padded(*counter)]
        self.builder.op(ShmemSignalOp, inputs, attributes={"atomic": atomic}, offsets=offsets)

    def wait(self, counter: Place, expected: int) -> None:
        attributes, offsets = {"expected": expected}, [self._padded(*counter)]
        self.builder.op(ShmemWaitUntilOp, [counter.value], attributes=attributes, offsets=offsets)

    # Whole tensors

    def whole(
        self,
        opcode: str,
        inputs: Sequence[SSAValue],
        shape: Shape,
        dtype: DType = DType.F32,
        **options: OptionValue,
    ) -> SSAValue:
        shaped = Shaped(shape, dtype)
        return self.builder.op(OPCODES[opcode], inputs, shaped, attributes=options).result

    def part(self, place: Place, shape: Shape, after: Sequence[SSAValue] = ()) -> SSAValue:
        """A box as a tensor."""
        type_, offsets = Shaped(shape, Shaped.of(place.value).dtype).tensor(), self._padded(*place)
        view = ViewOp.get([place.value], [type_], offsets=[offsets], after=after)
        return self.builder.insert(view).result

    def as_words(self, memory: SSAValue) -> SSAValue:
        """The same bytes as i32."""
        (*outer, width), dtype, _ = Shaped.of(memory)
        words = Shaped((*outer, dtype.bytes_of(width) // DType.I32.size), DType.I32)
        return self.builder.insert(ViewTypeOp.get([memory], [words.memref()])).result

    # Copies

    def copy(
        self,
        source: Place | None,
        target: Place,
        sizes: Indices,
        *,
        types: Sequence[DType] = (),
        adds: bool = False,
    ) -> None:
        """In the current task. `types` are those that it is cast to. No source stands for zeros."""
        builder, first = self.builder, Shaped.of((source or target).value).dtype
        tile = _tile_shape(sizes, max((first, *types), key=lambda dtype: dtype.bits))
        shaped = Shaped(tile[-2:], first, Space.UB)
        with ExitStack() as loops:
            box = [
                loops.enter_context(pieces(builder, Piece.whole(fold(size)), step)).piece
                for size, step in zip(sizes, tile)
            ]
            start, valid = [x.offset for x in box], [x.size for x in box[-2:]]
            if source is None:
                made = builder.op(VecDupOp, [], shaped, attributes={"scalar": 0}, valid=valid)
            else:
                offsets = [self.shifted(source, start).offsets]
                made = builder.op(CopyInOp, [source.value], shaped, offsets=offsets, valid=valid)
            for dtype in types:
                made = builder.op(CastOp, [made.result], shaped._replace(dtype=dtype))
            self.store(made.result, self.shifted(target, start), adds=adds)

    def spread_copy(
        self,
        source: Place | None,
        target: Place,
        sizes: Indices,
        *,
        types: Sequence[DType] = (),
        adds: bool = False,
    ) -> None:
        """As `copy`, in tasks of its own: at most one for each core, cut along one axis."""
        builder, sizes = self.builder, tuple(map(fold, sizes))
        tile = _tile_shape(sizes, Shaped.of(target.value).dtype)
        counts = [ceil_div(n, t) if isinstance(n, int) else 1 for n, t in zip(sizes, tile)]
        axis = counts.index(max(counts))
        whole = Piece.whole(sizes[axis])
        share = tile[axis] * ceil_div(counts[axis], self.cores)
        step = share if counts[axis] > 1 else max(whole.possible_sizes)
        with pieces(builder, whole, step, name="first") as iteration, self.task():
            start = [iteration.piece.offset if n == axis else 0 for n in range(len(sizes))]
            box = tuple(iteration.piece.size if n == axis else size for n, size in enumerate(sizes))
            source = source and self.shifted(source, start)
            self.copy(source, self.shifted(target, start), box, types=types, adds=adds)

    def store(self, tile: SSAValue, target: Place, *, adds: bool = False) -> None:
        offsets = [(), self._padded(target.value, target.offsets)]
        attributes = {"atomic_add": True} if adds else {}
        self.builder.op(CopyOutOp, [tile, target.value], attributes=attributes, offsets=offsets)

    def numbers(self, value: Index, count: int = 1) -> SSAValue:
        """A tile of i32 with one value in every element."""
        shaped = Shaped((count,), DType.I32, Space.UB)
        if isinstance(value, int):
            return self.builder.op(VecDupOp, [], shaped, attributes={"scalar": value}).result
        return self.builder.op(VecDupOp, [value], shaped).result

    def shifted(self, place: Place, by: Sequence[Index]) -> Place:
        offsets = self._padded(place.value, place.offsets)
        leading = [0] * (len(offsets) - len(by))
        return Place(place.value, tuple(map(self.builder.add, offsets, [*leading, *by])))

    def _padded(self, value: SSAValue, offsets: Sequence[Index] = ()) -> Indices:
        return (*offsets, *[0] * (Shaped.of(value).rank - len(offsets)))


def _is_whole_argument(value: SSAValue) -> bool:
    is_argument = isinstance(value, BlockArgument) and isinstance(
        value.block.parent_op(), func.FuncOp
    )
    return is_argument and not Shaped.of(value).on_chip


def _tile_shape(sizes: Indices, dtype: DType) -> Shape:
    """Whole rows if they fit. A size that is not known is taken to be large."""
    room = _TILE_BYTES * 8 // max(dtype.bits, 8)
    tile: list[int] = []
    for size in map(fold, sizes[::-1]):
        most = room // round_up(tile[0], dtype.c0) if tile else room
        known = size if isinstance(size, int) else most
        tile.append(max(min(known, most), 1) if len(tile) < 2 else 1)
    return tuple(tile[::-1])
