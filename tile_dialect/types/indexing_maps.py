"""Which element of each operand an op uses at each point of its iteration space."""

from __future__ import annotations

from typing import NamedTuple

from .shaped import Shape


class IndexingMap(NamedTuple):
    """At the point `p`, an operand is indexed by `scale * p[iterators[a]] + offsets[a]` on axis a.

    None stands for no iterator: the axis is broadcast. Only the last axis is scaled.
    """

    shape: Shape
    """That under which the operand is indexed. Only a reshape has another than the operand's."""
    iterators: tuple[int | None, ...]
    offsets: Shape
    scale: int = 1
    divisor: int = 1
    """How many elements of the result lie in each of the operand's. They follow one another."""

    @staticmethod
    def identity(shape: Shape) -> IndexingMap:
        return IndexingMap(shape, tuple(range(len(shape))), (0,) * len(shape))


class Indexing(NamedTuple):
    """The parallel iterators are the axes of the result. A reduction iterator is the next one."""

    maps: tuple[IndexingMap, ...]
    reduction: int | None = None
    """The extent of the reduction iterator, if there is one."""
    only_moves: bool = False
    """Whether the result is the operand's elements, so that the map can become addressing."""
    is_piecewise: bool = False
    """Whether each map holds only where it leads inside its operand, as for a concatenation."""
