"""Composes indexing maps, and turns the result into the window of a load or a store.

A `Region` places a kernel's iterators in a tensor by strides through its elements in row-major
order. A reshape therefore changes nothing, and every other map only changes the strides.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from operator import mul
from typing import NamedTuple

from ....tile_dialect.types.indexing_maps import IndexingMap
from ....tile_dialect.types.schedule import UNBOUNDED
from ....tile_dialect.types.shaped import Shape


@dataclass(frozen=True, eq=False)
class Iterator:
    """An axis of a kernel's iteration space, or one factor of such an axis."""

    extent: int
    axis: Hashable = None
    """What it is a factor of. None if it cannot be split."""
    weight: int = 1
    """The elements of that axis that one step passes."""
    parent: Iterator | None = None
    scale: int = 0
    """With a parent: how many times as fast it moves, or 0 if it is a fixed piece of that."""
    divisor: int = 1
    """With a scale: how many times as slowly."""

    @property
    def loop(self) -> Iterator:
        """The one whose loop moves it."""
        return self if self.parent is None else self.parent.loop


class Span(NamedTuple):
    iterator: Iterator
    stride: int
    """0 if the tensor does not move with it."""


class Region(NamedTuple):
    """The elements at `start + sum(stride * iterator)`. The spans are in the order of a tile."""

    spans: tuple[Span, ...]
    start: int = 0

    @property
    def moving(self) -> list[Span]:
        return [span for span in self.spans if span.stride]

    @property
    def loops(self) -> frozenset[Iterator]:
        return frozenset(span.iterator.loop for span in self.moving)

    def with_span(self, position: int, iterator: Iterator, stride: int) -> Region:
        spans = list(self.spans)
        spans[position] = span_of(iterator, stride)
        return Region(tuple(spans), self.start)


def span_of(iterator: Iterator, stride: int) -> Span:
    """Regions of the same elements must be equal, so a span that does not move has one form."""
    return Span(iterator, stride) if stride and iterator.extent > 1 else Span(iterator.loop, 0)


class Straddles(Exception):
    """An iterator runs across the end of an axis. It would not if it were split at `inner`."""

    def __init__(self, iterator: Iterator, inner: int) -> None:
        self.iterator, self.inner = iterator, inner


class NotAffine(Exception):
    """No split of the iterators makes a region a box."""


def strides_of(shape: Shape) -> Shape:
    return tuple(accumulate(shape[:0:-1], mul, initial=1))[::-1]


class Coordinates(NamedTuple):
    """On each axis of a shape: a start, plus iterators times their coefficients."""

    starts: Shape
    terms: tuple[tuple[Span, ...], ...]


def coordinates(region: Region, shape: Shape) -> Coordinates:
    strides = strides_of(shape)
    starts = tuple(region.start // stride % size for stride, size in zip(strides, shape))
    terms: list[list[Span]] = [[] for _ in shape]
    for iterator, stride in region.moving:
        axis = next((n for n, size in enumerate(shape) if size > 1 and strides[n] <= stride), None)
        if axis is None or stride % strides[axis]:
            raise NotAffine
        coefficient = stride // strides[axis]
        if coefficient * (iterator.extent - 1) >= shape[axis]:
            inner, rest = divmod(shape[axis], coefficient)
            if rest or iterator.extent % inner or iterator.extent == UNBOUNDED:
                raise NotAffine
            raise Straddles(iterator, inner)
        terms[axis].append(Span(iterator, coefficient))
    for start, size, own in zip(starts, shape, terms):
        known = (x for x in own if x.iterator.extent < UNBOUNDED)
        if start + sum(x.stride * (x.iterator.extent - 1) for x in known) >= size:
            raise NotAffine
    return Coordinates(starts, tuple(map(tuple, terms)))


def steps_of(indexing: IndexingMap, count: int) -> list[int]:
    """How far a step along each of an op's iterators moves in one of its operands."""
    steps, strides = [0] * count, strides_of(indexing.shape)
    for iterator, stride in zip(indexing.iterators, (*strides[:-1], indexing.scale)):
        if iterator is not None and iterator < count:
            steps[iterator] += stride
    return steps


def composed(region: Region, shape: Shape, indexing: IndexingMap) -> Region:
    """What a region of a result of that shape uses of an operand, less any reduction."""
    # Axes that stay together in the operand count as one, so that no iterator is split in vain.
    sizes, steps = list[int](), list[int]()
    for size, step in zip(shape, steps_of(indexing, len(shape))):
        if size > 1 and steps and steps[-1] == step * size:
            sizes[-1], steps[-1] = sizes[-1] * size, step
        elif size > 1:
            sizes, steps = [*sizes, size], [*steps, step]
    starts, terms = coordinates(region, tuple(sizes) or (1,))
    moved = {x.iterator: x.stride * step for own, step in zip(terms, steps) for x in own}
    start = sum(map(mul, starts, steps)) + sum(
        map(mul, indexing.offsets, strides_of(indexing.shape))
    )
    return Region(tuple(span_of(x.iterator, moved.get(x.iterator, 0)) for x in region.spans), start)


class Access(NamedTuple):
    """Where a tile lies in a tensor that is in global memory."""

    shape: Shape
    """That under which the tensor is indexed. The tile has the last axes."""
    at: Coordinates
    order: Shape
    """For each axis of the tile, which of those last axes it is."""

    @property
    def keeps_order(self) -> bool:
        return self.order == tuple(range(len(self.order)))

    @property
    def swaps_last_axes(self) -> bool:
        return self.order[-1] != len(self.order) - 1

    @property
    def iterators(self) -> list[Iterator]:
        return [span.iterator for terms in self.at.terms for span in terms]


def access_of(region: Region, shape: Shape, axes: Sequence[Iterator], *, reshapes: bool) -> Access:
    """For a tile with those axes. Only if it `reshapes` may the tensor get another shape."""
    strides = dict(region.moving)
    slots = [slot for slot, iterator in enumerate(axes) if iterator in strides]
    in_memory = sorted(slots, key=lambda slot: -strides[axes[slot]])
    places = dict(zip(in_memory, slots))
    order = tuple(places.get(slot, slot) for slot in range(len(axes)))
    if len(axes) - 1 not in order[-2:]:
        raise NotAffine

    def under(shape: Shape) -> Access | None:
        try:
            at, lead = coordinates(region, shape), len(shape) - len(axes)
        except (NotAffine, Straddles):
            return None
        fits = lead >= 0 and all(Span(axes[n], 1) in at.terms[lead + order[n]] for n in slots)
        return Access(shape, at, order) if fits else None

    if (access := under(shape)) is None and reshapes:
        tiled = [strides[axes[slot]] for slot in in_memory]
        outer = (x for x in strides.values() if x > max(tiled, default=1))
        chain, rest = [prod(shape), *sorted(outer, reverse=True)], iter(tiled)
        for slot in range(len(axes)):
            chain.append(next(rest) if slot in slots else chain[-1] if slot < len(axes) - 1 else 1)
        if chain[-1] == 1 and not any(a % b for a, b in pairwise(chain)):
            access = under(tuple(a // b for a, b in pairwise(chain)))
    if access is None:
        raise NotAffine
    return access


def covered(iterators: Iterable[Iterator]) -> int:
    return prod(iterator.extent for iterator in iterators)
