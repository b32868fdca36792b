"""Finds a kernel's iteration space, and the regions at which it needs each tensor.

It starts from the last output and composes each op's indexing maps backward. The iterators are as
coarse as the maps allow: where one straddles an axis it is split, and the search starts again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise
from math import gcd, prod
from typing import NamedTuple, NoReturn

from ....tile_dialect.ops.broadcast import ExpandOp, RowBroadcastOp
from ....tile_dialect.ops.generate import PositionedOp, TriulOp
from ....tile_dialect.ops.index import GatherMaskOp
from ....tile_dialect.ops.layout import ConcatOp
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.opcode import Opcode, Signature
from ....tile_dialect.ops.reduce import AxisOp, ReduceOp, ScanOp
from ....tile_dialect.ops.view import ReshapeOp, ViewTypeOp
from ....tile_dialect.types.indexing_maps import IndexingMap
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shape, Shaped
from ..graph.computation import MOST_PIECES, Computation, Op
from ..indexing.maps import (
    Iterator,
    NotAffine,
    Region,
    Span,
    Straddles,
    composed,
    coordinates,
    covered,
    span_of,
    steps_of,
    strides_of,
)
from .steps import Unfusable

MOST_REGIONS = 3
"""A tensor that is needed at more is stored, since shifted views can double them at each level."""
_LONGEST_INTERLEAVED = 1024
_LONGEST_GROUP = 256
"""Of elements that share a scale. A longer one makes a long enough row by itself."""
_SHORTEST_ROW = 32
"""Below this, a tile with a column for each reduced row would leave most lanes idle."""


class Blame(NamedTuple):
    """The nearest layout ops between a region and the output. Storing one makes it plain again."""

    any: int | None = None
    strided: int | None = None
    """The nearest that is no reshape."""


class Use(NamedTuple):
    """A region of a tensor."""

    value: int
    region: Region
    blame: Blame = Blame()


class Need(NamedTuple):
    """What an op takes to make one region of its results."""

    uses: tuple[Use, ...]
    reduces: tuple[Iterator, ...] = ()
    blame: Blame = Blame()


class _Restart(Exception):
    pass


@dataclass
class _Refinement:
    splits: dict[Hashable, set[int]] = field(default_factory=dict[Hashable, set[int]])
    """For each axis, the weights of its factors."""
    slots: Counter[Hashable] = field(default_factory=Counter[Hashable])
    """How many iterators of extent 1 follow each factor of the output, for reductions to use."""
    group: int | None = None
    """How many elements along K share a scale of a computed operand. 0 if K is split instead."""


def regions_of(computation: Computation) -> Regions:
    refinement = _Refinement()
    while True:
        try:
            return Regions(computation, refinement)
        except _Restart:
            continue


def is_pointwise(op: Op) -> bool:
    """Whether it means the same however the axes of its tiles are split or ordered."""
    if not op.opcode.elementwise or issubclass(op.opcode, PositionedOp | RowBroadcastOp):
        return False
    return all(x.rank == op.sig.results[0].rank for x in op.sig.inputs)


def interleaves(opcode: type[Opcode], sig: Signature) -> bool:
    """Whether it stacks rows of whole blocks on a last axis, which a gather on chip can do."""
    if not issubclass(opcode, ConcatOp) or not 1 < len(sig.inputs) <= MOST_PIECES:
        return False
    shape, dtype, _ = result = sig.results[0]
    if shape[-1] != len(sig.inputs) or any(x.shape[-1] != 1 for x in sig.inputs):
        return False
    is_aligned = result.rank > 1 and shape[-2] % dtype.c0 == 0 and 0 not in shape
    return is_aligned and dtype.size in (2, 4) and may_reshape(result)


def works_on_matrices(op: Op) -> bool:
    """Whether only its last two axes matter to it."""
    return issubclass(op.opcode, TriulOp | RowBroadcastOp | GatherMaskOp)


class Regions:
    def __init__(self, computation: Computation, refinement: _Refinement) -> None:
        self._computation, self._refinement = computation, refinement
        self._ops, self._values = computation.ops, computation.values
        made = ((x, n) for n, op in enumerate(self._ops) for x in op.results)
        self.producers = {x: n for x, n in made if x not in computation.joined}
        self.requests: dict[int, dict[Region, Blame]] = {}
        """By value, what is needed of it in ub, or for a store."""
        self.needs: dict[tuple[int, Region], Need] = {}
        """By op and region."""
        self.views: dict[tuple[int, Region], tuple[Region, Shape]] = {}
        """By value: the requests that are part of another, and their offsets in it."""
        self.whole: dict[Iterator, str] = {}
        self.sizes: dict[Iterator, tuple[int, int]] = {}
        self.factors: dict[Hashable, list[Iterator]] = {}
        self._derived: dict[Hashable, Iterator] = {}
        self._feeds_cube: set[int] = set()
        self._groupable: Iterator | None = None
        self.root = self._root_region()
        self.stored: dict[int, Region] = {}
        for number in reversed(range(len(self._ops))):
            self._visit(number)
        for value in range(len(self._values)):
            if value not in self.producers:
                self._wanted([value])

    # The iteration space

    def _root_region(self) -> Region:
        output = self._computation.outputs[-1]
        shape, has_matmul = self._values[output].shape, any(op.is_matmul for op in self._ops)
        if has_matmul and self.may_merge_rows:
            shape = (prod(shape[:-1]), shape[-1])
        elif any(x.sig.results[0].shape == shape and self._may_interleave(x) for x in self._ops):
            shape = (*shape[:-2], prod(shape[-2:]))
        spans = [Span(Iterator(1), 0) for _ in range(has_matmul + self._refinement.slots[None])]
        for axis, (extent, stride) in enumerate(zip(shape, strides_of(shape))):
            for x in self._factors(("output", axis), extent, (output, axis)):
                slots = self._refinement.slots[x.axis, x.weight]
                spans += [
                    span_of(x, stride * x.weight),
                    *(Span(Iterator(1), 0) for _ in range(slots)),
                ]
        return Region(tuple(spans))

    @property
    def may_merge_rows(self) -> bool:
        computation = self._computation
        if computation.has_windows or computation.stores_window:
            return False
        has_scales = any(op.is_matmul and len(op.inputs) > 3 for op in self._ops)
        return not has_scales and all(map(may_reshape, self._values))

    def _factors(self, axis: Hashable, extent: int, size: tuple[int, int]) -> list[Iterator]:
        if axis not in self.factors:
            weights = [extent, *sorted(self._refinement.splits.get(axis, ()), reverse=True), 1]
            self.factors[axis] = [Iterator(a // b, axis, b) for a, b in pairwise(weights)]
            if extent == UNBOUNDED:
                self.sizes[self.factors[axis][0]] = size
        return self.factors[axis]

    def _reduction(self, number: int, region: Region) -> list[Iterator]:
        """Reductions of one length share their iterators, unless one lies inside the other."""
        op = self._ops[number]
        extent, axis = op.indexing.reduction, op.indexing.maps[0].iterators.index(_rank(op))
        assert extent is not None
        taken = {span.iterator.loop.axis for span in region.spans}
        keys = (("reduction", extent, n) for n in count())
        key = ("?", number) if extent == UNBOUNDED else next(x for x in keys if x not in taken)
        return self._factors(key, extent, (op.inputs[0], axis))

    def _derive(self, parent: Iterator, extent: int, scale: int = 0, divisor: int = 1) -> Iterator:
        derived = Iterator(extent, parent=parent, scale=scale, divisor=divisor)
        return self._derived.setdefault((parent, extent, scale, divisor), derived)

    # Going backward

    def _visit(self, number: int) -> None:
        op = self._ops[number]
        if op.is_matmul or not self._feeds_cube.isdisjoint(op.results):
            self._feeds_cube.update(op.inputs)
        wanted = self._wanted(op.results)
        if len(wanted) > (1 if op.is_matmul else MOST_REGIONS):
            raise Unfusable(number, f"it is needed at {len(wanted)} places in one kernel")
        for region, blame in wanted.items():
            try:
                need = self._need(number, region, blame)
            except Straddles as split:
                self._split(split, number, blame)
            except NotAffine:
                raise _unfusable(number, blame, "its elements are not evenly spaced") from None
            self.needs[number, region] = need._replace(blame=blame)
            for value, part, behind in need.uses:
                if not op.is_matmul or value in self.producers:
                    self.requests.setdefault(value, {}).setdefault(part, behind)

    def _split(self, split: Straddles, number: int, blame: Blame) -> NoReturn:
        iterator, refinement, op = split.iterator, self._refinement, self._ops[number]
        if iterator.loop is self._groupable and refinement.group != 0:
            broadcasts = is_pointwise(op) or issubclass(op.opcode, ExpandOp)
            is_first = refinement.group is None and iterator.parent is None
            is_group = broadcasts and is_first and split.inner <= _LONGEST_GROUP
            refinement.group = split.inner if is_group else 0
            raise _Restart
        if iterator.axis is None or self._computation.keeps_axes:
            raise _unfusable(number, blame, "it would split an axis that must stay whole")
        self._refinement.splits.setdefault(iterator.axis, set()).add(iterator.weight * split.inner)
        raise _Restart

    def _wanted(self, values: Sequence[int]) -> dict[Region, Blame]:
        """The regions at which these results of one op must be made."""
        wanted = {k: v for value in values for k, v in self.requests.get(value, {}).items()}
        for value in values:
            if value in self._computation.outputs:
                self.stored[value] = self._stored_region(value, list(wanted))
                self.requests.setdefault(value, {}).setdefault(self.stored[value], Blame())
                wanted.setdefault(self.stored[value], Blame())
        # A load of its own costs the vector unit nothing, so only what is computed is viewed.
        is_loaded = self._source(values[0]) not in self.producers
        for region in list(wanted) if len(wanted) > 1 and not is_loaded else ():
            found = ((x, _offsets_in(region, x, self._values[values[0]])) for x in wanted)
            if view := next(((x, offsets) for x, offsets in found if offsets), None):
                self.views.update({(value, region): view for value in values})
                del wanted[region]
        return wanted

    def _stored_region(self, value: int, needed: Sequence[Region]) -> Region:
        """A further output is stored where it is made anyway, if each element is made once."""
        size = prod(self._values[value].shape)
        last = self._values[self._computation.outputs[-1]]
        if self._values[value].shape == last.shape or (size == prod(last.shape) < UNBOUNDED):
            needed = [self.root, *needed] if self.root in needed else [*needed, self.root]
        for region in needed:
            if covered(x.iterator for x in region.moving) == size:
                return region
        raise Unfusable(self.producers[value], "the kernel does not make all of it")

    def _need(self, number: int, region: Region, blame: Blame) -> Need:
        op = self._ops[number]
        if op.is_matmul:
            return self._product(number, region, blame)
        if op.indexing.only_moves:
            return Need((self._through(number, Use(op.results[0], region, blame)),))
        if issubclass(op.opcode, ViewTypeOp):
            part = self._packed(number, region, blame, op.indexing.maps[0].divisor, scale=1)
            return Need((Use(op.inputs[0], part, blame),))
        if self._may_interleave(op) and region.spans[-1].iterator.extent > len(op.inputs):
            return self._interleaved(number, region, blame)
        if op.indexing.is_piecewise:
            return self._pieces(number, region, blame)
        shape = op.sig.results[0].shape
        if op.indexing.reduction is not None:
            return self._line(number, region, blame)
        parts = [composed(region, shape, indexing) for indexing in op.indexing.maps]
        if not is_pointwise(op):
            _require_own_axes(number, op, region, blame)
            parts = [self._on_own_axes(*pair, len(shape)) for pair in zip(parts, op.indexing.maps)]
        return Need(tuple(Use(value, part, blame) for value, part in zip(op.inputs, parts)))

    def _through(self, number: int, use: Use) -> Use:
        op = self._ops[number]
        region = composed(use.region, op.sig.results[0].shape, op.indexing.maps[0])
        strided = use.blame.strided if issubclass(op.opcode, ReshapeOp) else number
        return Use(op.inputs[0], region, Blame(number, strided))

    def _on_own_axes(self, part: Region, indexing: IndexingMap, rank: int) -> Region:
        if indexing.scale > 1:
            last = part.spans[-1].iterator
            return part.with_span(
                -1, self._derive(last, last.extent * indexing.scale, indexing.scale), 1
            )
        if len(indexing.iterators) == rank:
            return part
        spans = (Span(Iterator(1), 0) if n is None else part.spans[n] for n in indexing.iterators)
        return Region(tuple(spans), part.start)

    def _line(self, number: int, region: Region, blame: Blame) -> Need:
        """A reduction takes the place of an axis along which its result is broadcast."""
        op = self._ops[number]
        assert issubclass(op.opcode, AxisOp)
        (x,), (indexing,), axis = op.sig.inputs, op.indexing.maps, op.opcode.axis(op.sig)
        extent, stride = x.shape[axis], strides_of(x.shape)[axis]
        if op.opcode.keeps_axis:
            if not issubclass(op.opcode, ScanOp):
                raise Unfusable(number, "it must first be split into a reduction and a broadcast")
            starts, terms = coordinates(region, x.shape)
            moving = [span.iterator for span in terms[axis]]
            if extent == 1:
                return Need((Use(op.inputs[0], region, blame),))
            if [it.extent for it in moving] != [extent] or starts[axis] or moving[0].parent:
                raise _unfusable(number, blame, "a scan must be made along its whole axis")
            return Need((Use(op.inputs[0], region, blame),), (moving[0],))
        part = composed(region, op.sig.results[0].shape, indexing)
        if extent == 1 and issubclass(op.opcode, ReduceOp):
            return Need((Use(op.inputs[0], part, blame),))
        slots = _slots_for(part, stride)
        run = self._run_for(op, part, slots)
        if not run:
            if not slots:
                self._add_slot(number, part, stride, blame)
            iterator, *more = self._reduction(number, region)
            if more:
                raise _unfusable(number, blame, "its axis is not evenly spaced")
            slot = max(slots, key=lambda n: (part.spans[n].iterator.extent == 1, n))
            if not may_reshape(x) and len(part.spans) == x.rank and axis in slots:
                slot = axis
            elif stride == 1:
                slot = slots[-1]
            run = {slot: iterator}
        for slot, iterator in reversed(run.items()):
            part, stride = part.with_span(slot, iterator, stride), stride * iterator.extent
        return Need((Use(op.inputs[0], part, blame),), tuple(run.values()))

    def _run_for(self, op: Op, part: Region, slots: Sequence[int]) -> dict[int, Iterator]:
        """Iterators of the right length, so that the reduction shares tiles with its users."""
        dtype, extent = op.sig.inputs[0].dtype, op.indexing.reduction
        in_stages = issubclass(op.opcode, ReduceOp) and (
            op.opcode.is_exact or dtype is dtype.working
        )
        for end in range(len(slots), 0, -1) if extent != UNBOUNDED else ():
            for start in range(end - 1, -1 if in_stages else end - 2, -1):
                run = {n: part.spans[n].iterator for n in slots[start:end]}
                run = {n: it for n, it in run.items() if it.extent > 1}
                # What also feeds a matmul is made along that one's K.
                is_output = any(
                    Span(it, 0).iterator in dict(self.root.spans) for it in run.values()
                )
                if covered(run.values()) == extent and not (
                    is_output and op.inputs[0] in self._feeds_cube
                ):
                    return run
        return {}

    def _add_slot(self, number: int, part: Region, stride: int, blame: Blame) -> NoReturn:
        before = [x.iterator for x in part.moving if x.stride >= stride]
        is_last = len(before) == len(part.moving)
        is_plain = part.loops == self.root.loops and len(part.spans) == len(self.root.spans)
        ordered = all(a.stride > b.stride for a, b in pairwise(part.moving))
        key = (before[-1].axis, before[-1].weight) if before else None
        is_short = (
            is_last and bool(before) and (self._ops[number].indexing.reduction or 0) < _SHORTEST_ROW
        )
        if (
            not (is_plain and ordered)
            or is_short
            or self._computation.keeps_axes
            or self._refinement.slots[key] > 1
        ):
            raise _unfusable(number, blame, "its tiles have no axis for a reduction")
        self._refinement.slots[key] += 1
        raise _Restart

    def _packed(self, number: int, region: Region, blame: Blame, count: int, scale: int) -> Region:
        """The region of an operand that has one element for each `count` of the result."""
        (*outer, (last, stride)), start = region
        places = (start, last.extent, *(span.stride for span in outer))
        if stride != 1 or last.extent <= count or any(place % count for place in places):
            raise _unfusable(number, blame, "a tile must have whole runs of its elements")
        if count == 1:
            return region
        along = self._derive(last, last.extent // count, scale, count if scale else 1)
        spans = (*(Span(x, step // count) for x, step in outer), Span(along, 1))
        return Region(spans, start // count)

    def _may_interleave(self, op: Op) -> bool:
        if self._computation.keeps_axes or not interleaves(op.opcode, op.sig):
            return False
        return not any(x.is_matmul for x in self._ops)

    def _interleaved(self, number: int, region: Region, blame: Blame) -> Need:
        """One tile spans a row of the pieces, or a part of one that is not too long."""
        op, last = self._ops[number], region.spans[-1].iterator
        (*_, length, count), dtype, _ = op.sig.results[0]
        unit, row = count * dtype.c0, gcd(length * count, last.extent)
        if row % unit or last.parent:
            raise _unfusable(number, blame, "its pieces do not start on blocks of ub")
        inner = max(n for n in range(unit, _LONGEST_INTERLEAVED + 1, unit) if row % n == 0)
        if inner < last.extent:
            raise Straddles(last, inner)
        self.whole[last] = "it runs across pieces that are interleaved"
        part = self._packed(number, region, blame, count, scale=0)
        return Need(tuple(Use(value, part, Blame(number, number)) for value in op.inputs))

    def _pieces(self, number: int, region: Region, blame: Blame) -> Need:
        """One tile spans the axes along which the pieces follow one another."""
        op = self._ops[number]
        shape, dtype, _ = op.sig.results[0]
        if issubclass(op.opcode, ConcatOp) and shape[op.opcode.axis(op.sig)] == UNBOUNDED:
            raise Unfusable(number, "where its pieces start is known only at run time")
        starts, terms = coordinates(region, shape)
        slots = {span.iterator: slot for slot, span in enumerate(region.spans)}
        uses: list[Use] = []
        for value, indexing in zip(op.inputs, op.indexing.maps):
            strides = strides_of(indexing.shape)
            firsts = [start + offset for start, offset in zip(starts, indexing.offsets)]
            spans, is_empty = [span_of(x.iterator, 0) for x in region.spans], 0 in indexing.shape
            for axis, (size, own) in enumerate(zip(indexing.shape, terms)):
                if size != shape[axis]:
                    if len(own) > 1 or any(x.stride > 1 or x.iterator.scale for x in own):
                        raise _unfusable(number, blame, "a reshape cuts across its pieces")
                    end = min(firsts[axis] + covered(x.iterator for x in own), size)
                    firsts[axis] = max(firsts[axis], 0)
                    is_empty = is_empty or end <= firsts[axis]
                    for iterator, _ in own:
                        self.whole[iterator.loop] = (
                            f"it runs across the pieces of a {op.opcode.name}"
                        )
                        piece = self._derive(iterator, end - firsts[axis])
                        spans[slots[iterator]] = Span(piece, strides[axis])
                        if not is_empty and piece.extent < 2:
                            raise Unfusable(number, "a piece of it is one element thick")
                        if (
                            not is_empty
                            and slots[iterator] == len(spans) - 1
                            and len(op.inputs) > 1
                            and piece.extent % dtype.c0
                        ):
                            raise Unfusable(number, "its pieces do not start on blocks of ub")
                else:
                    for iterator, coefficient in own:
                        spans[slots[iterator]] = Span(iterator, coefficient * strides[axis])
            if not is_empty:
                start = sum(a * b for a, b in zip(firsts, strides))
                uses.append(Use(value, Region(tuple(spans), start), Blame(number, number)))
        if not 0 < len(uses) <= MOST_PIECES or UNBOUNDED in (x.extent for x in self.whole):
            raise Unfusable(number, f"a tile can join only 1 to {MOST_PIECES} pieces of known size")
        return Need(tuple(uses))

    def _product(self, number: int, region: Region, blame: Blame) -> Need:
        op = self._ops[number]
        assert issubclass(op.opcode, MatmulOp)
        shape, column = op.sig.results[0].shape, region.spans[-1]
        if column.stride != (shape[-1] > 1) or (shape[-1] == 1 and column.iterator.extent > 1):
            raise _unfusable(number, blame, "a product must leave the cube row by row")
        if any(span.iterator.parent for span in region.spans):
            raise _unfusable(number, blame, "a product must fill the tiles of the ops behind it")
        depth = self._reduction(number, region)
        uses: list[Use] = []
        roles = op.opcode.factors(range(len(op.inputs)))
        for side, (value, indexing) in enumerate(zip(op.inputs, op.indexing.maps)):
            part, step = composed(region, shape, indexing), steps_of(indexing, len(shape) + 1)[-1]
            *outer, last = part.spans
            *along, inner = (span_of(x, step * x.weight) for x in depth)
            if side == 0:
                spans = [*outer, *along, inner]
            elif side == 1:
                pair = (last, inner) if op.opcode.transposes(op.sig)[1] else (inner, last)
                spans = [*outer, *along, *pair]
            else:
                spans = list(part.spans)
            use = Use(value, Region(tuple(spans), part.start))
            while side not in roles.scales and self._only_moves(use.value):
                producer = self.producers[use.value]
                try:
                    use = self._through(producer, use)
                except Straddles as split:
                    self._split(split, producer, use.blame)
                except NotAffine:
                    reason = "its elements are not evenly spaced"
                    raise _unfusable(producer, use.blame, reason) from None
            if (concat := self._computation.joined.get(use.value)) is not None:
                self._keep_axes_of(concat, use.region)
            if use.value in self.producers and (side > 1 or roles.scales):
                raise Unfusable(
                    self.producers[use.value], "the cube takes it only from global memory"
                )
            if side == 1:  # it has no axis for the rows, along which it does not move
                *outer, first, second = use.region.spans
                spans = (*(x for x in outer if x.stride), first, second)
                use = use._replace(region=use.region._replace(spans=spans))
            uses.append(self._in_groups(use, depth) if use.value in self.producers else use)
        return Need(tuple(uses), tuple(depth))

    def _keep_axes_of(self, concat: int, region: Region) -> None:
        """Its pieces lie apart, so no iterator may run across two of its axes."""
        try:
            coordinates(region, self._ops[concat].sig.results[0].shape)
        except Straddles as split:
            self._split(split, concat, Blame())
        except NotAffine:
            raise Unfusable(concat, "a reshape cuts across its pieces") from None

    def _in_groups(self, operand: Use, depth: Sequence[Iterator]) -> Use:
        """With a third axis, for the elements that share a scale. K then stays one long row."""
        *outer, (iterator, stride) = operand.region.spans
        others = (x for x in self._ops if not (is_pointwise(x) or x.indexing.only_moves))
        is_plain = sum(not issubclass(x.opcode, ViewTypeOp) for x in others) == 1
        if not is_plain or [iterator] != depth or stride != 1:
            return operand
        self._groupable, size = iterator, self._refinement.group
        if not size:
            return operand
        groups = self._derive(iterator, iterator.extent // size, 1, size)
        spans = (*outer, Span(groups, size), Span(self._derive(iterator, size), 1))
        return operand._replace(region=operand.region._replace(spans=spans))

    def _source(self, value: int) -> int:
        while self._only_moves(value):
            value = self._ops[self.producers[value]].inputs[0]
        return value

    def _only_moves(self, value: int) -> bool:
        if value not in self.producers or value in self._computation.outputs:
            return False
        return self._ops[self.producers[value]].indexing.only_moves


def may_reshape(tensor: Shaped) -> bool:
    return UNBOUNDED not in tensor.shape and tensor.dtype.packing == 1


def _rank(op: Op) -> int:
    return op.sig.results[0].rank


def _unfusable(number: int, blame: Blame, reason: str) -> Unfusable:
    return Unfusable(number if blame.any is None else blame.any, reason)


def _slots_for(part: Region, stride: int) -> list[int]:
    """The spans that do not move, and lie where an axis of this stride belongs."""
    spans = part.spans
    return [
        slot
        for slot, span in enumerate(spans)
        if not span.stride
        and all(not x.stride or x.stride >= stride for x in spans[:slot])
        and all(x.stride < stride for x in spans[slot + 1 :])
    ]


def _require_own_axes(number: int, op: Op, region: Region, blame: Blame) -> None:
    """Its axes, or at least the last two, must be those of the tile."""
    shape = op.sig.results[0].shape
    is_uniform = works_on_matrices(op)
    _, terms = coordinates(region, shape)
    own = zip(terms[::-1][: 2 if is_uniform else None], region.spans[::-1])
    fits = all(found == (Span(span.iterator, 1),) * bool(span.stride) for found, span in own)
    fits &= (
        len(region.spans) >= min(len(shape), 2) if is_uniform else len(region.spans) == len(shape)
    )
    if not fits or (op.inputs and op.indexing.maps[0].scale > 1 and not region.spans[-1].stride):
        raise _unfusable(number, blame, f"{op.opcode.name} needs its axes as they are")


def _offsets_in(part: Region, other: Region, tensor: Shaped) -> Shape:
    """Where a region lies in another's tile, if it is a fixed piece of that. Else empty."""
    pairs = list(zip(part.spans, other.spans))
    differing = [slot for slot, (a, b) in enumerate(pairs) if a != b]
    if len(differing) != 1 or len(part.spans) != len(other.spans):
        return ()
    ((piece, stride), full), (slot,) = pairs[differing[0]], differing
    if piece.scale or full != (piece.parent, stride):
        return ()
    offset, rest = divmod(part.start - other.start, stride)
    is_aligned = slot < len(pairs) - 1 or offset % tensor.dtype.c0 == 0
    if rest or not is_aligned or not 0 <= offset <= full.iterator.extent - piece.extent:
        return ()
    return tuple(offset * (n == slot) for n in range(len(pairs)))
