"""The work of a kernel as ops on tiles, before any tile size or loop order is known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

from xdsl.ir import Attribute

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.options import OptionValue, read_options, to_attribute
from ....tile_dialect.types.shaped import Shape
from ..graph.computation import Computation
from ..indexing.conditions import UNKNOWN, Expr
from ..indexing.maps import Access, Coordinates, Iterator

Axes = tuple[Iterator | None, ...]
"""None for an axis of size 1, which is broadcast."""


@dataclass(frozen=True, eq=False)
class Tile:
    axes: Axes
    loops: frozenset[Iterator]
    """Those on whose iteration its values depend."""
    dtype: DType
    value: int
    """The tensor that it is named after."""
    space: Space = Space.UB
    """In gm it is a message, with half the rows for each vector core: in a ring, or else in ub."""
    strip: int = 0
    """Which part of a vector core's rows it holds, where a schedule has strips."""

    @property
    def packing(self) -> int:
        """How many steps along the loop of its last axis cannot be parted."""
        last = self.axes[-1]
        return max(self.dtype.packing, last.divisor if last else 1)


class Position(NamedTuple):
    """A scalar that says where a tile lies: `base`, plus its coordinates times the `weights`."""

    base: int | None
    """None for the op's run-time scalar."""
    weights: Shape
    at: Coordinates


@dataclass(frozen=True, eq=False)
class Step:
    """One op on tiles. All but its subclasses run on the vector unit."""

    op: int
    """The op of the computation that it stands for, or serves."""
    opcode: type[Opcode]
    inputs: tuple[Tile, ...]
    results: tuple[Tile, ...]
    attributes: Mapping[str, OptionValue | Attribute] = field(default_factory=dict[str, Attribute])
    reduces: tuple[Iterator, ...] = ()
    """The iterators that it reduces or scans."""
    has_scalar: bool = False
    position: Position | None = None
    offsets: Shape = ()
    adds_offset: Iterator | None = None
    """Its scalar is the tile's offset along this iterator."""
    takes_last: Iterator | None = None
    """It is a view of the last valid slice along this iterator."""
    condition: Expr = UNKNOWN
    """Where its mask is true, or a `triul` keeps its operand."""

    @property
    def tiles(self) -> tuple[Tile, ...]:
        return *self.inputs, *self.results

    @property
    def core(self) -> Core | None:
        return self.tiles[0].space.core or Core.AIC

    @cached_property
    def options(self) -> dict[str, OptionValue]:
        attributes = {name: to_attribute(value) for name, value in self.attributes.items()}
        return read_options(self.opcode.options, attributes)

    @cached_property
    def loops(self) -> frozenset[Iterator]:
        return frozenset[Iterator]().union(*(tile.loops for tile in self.results or self.inputs))


@dataclass(frozen=True, eq=False, kw_only=True)
class Transfer(Step):
    """Between a tile and the tensor `value` in global memory."""

    value: int
    access: Access

    @property
    def tile(self) -> Tile:
        return (*self.inputs, *self.results)[0]


Source = tuple[int, Access | None]
"""A tensor as a load reads it. MX scales have no access."""


class Load(Transfer):
    @property
    def source(self) -> Source:
        return self.value, self.access


class Store(Transfer):
    @cached_property
    def loops(self) -> frozenset[Iterator]:
        return self.tile.loops.union(self.access.iterators)


class Receive(Step):
    """Takes a product to the two vector cores, half of its rows to each."""


class Strip(Step):
    """Reads some rows of a message."""

    @property
    def core(self) -> Core:
        return Core.AIV


class Send(Step):
    """Puts the two vector cores' halves together in l1."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(Step):
    """`a, b, bias?, total? -> c`, for one tile of K. Its operands are in l1."""

    row: Iterator
    column: Iterator
    transposes: tuple[bool, bool]
    scales: tuple[tuple[int, Coordinates], ...] = ()
    """For MX operands: the tensor of each one's scales, and the batch in it."""
    accumulates: bool = False
    """Whether the last input is the sum so far."""

    @property
    def depth(self) -> Iterator:
        """The innermost factor of K, which the operands' tiles have."""
        return self.reduces[-1]

    @property
    def bias(self) -> Sequence[Tile]:
        return self.inputs[2 : len(self.inputs) - self.accumulates]

    def own(self, side: int) -> Iterator:
        return self.column if side else self.row

    def has_k_in_rows(self, side: int) -> bool:
        return self.transposes[side] == bool(side)


@dataclass(frozen=True, eq=False)
class Body:
    computation: Computation
    steps: tuple[Step, ...]
    """Each after those whose results it takes."""
    names: Mapping[Iterator, str]
    """The iterators that a schedule cuts."""
    axes: tuple[Iterator, ...]
    """Those of the last output, with the iterator of a `final` reduction in its place."""
    untiled: frozenset[Iterator]
    """They are no axes of tiles, which have at most four, and for the cube two."""
    whole: Mapping[Iterator, str]
    """Those that one tile must span, with the reason."""
    sizes: Mapping[Iterator, tuple[int, int]]
    """For each `?`, a tensor and the axis of it that has this size."""

    @cached_property
    def extents(self) -> Shape:
        return tuple(iterator.extent for iterator in self.axes)

    @cached_property
    def nested(self) -> list[tuple[Iterator, Iterator]]:
        """The pairs of iterators that share an axis of a stored tensor, the outer one first."""
        axes = (terms for store in self.stores for terms in store.access.at.terms)
        ordered = (sorted(terms, key=lambda span: -span.stride) for terms in axes)
        return [(a.iterator, b.iterator) for terms in ordered for a, b in combinations(terms, 2)]

    def keeps_apart(self, block: Mapping[Iterator, int]) -> bool:
        """Whether tasks with such blocks store into disjoint boxes, and so need no order."""
        sizes = ((block.get(a, a.extent), block.get(b, b.extent), b.extent) for a, b in self.nested)
        return all(outer == 1 or inner == extent for outer, inner, extent in sizes)

    def tiles_along(self, iterator: Iterator) -> list[Tile]:
        """Those whose last axis is that iterator, or moves in proportion to it."""
        tiles = ((x, x.axes[-1]) for step in self.steps for x in step.results)
        return [
            x
            for x, last in tiles
            if last is iterator or (last and last.divisor > 1 and last.loop is iterator)
        ]

    @cached_property
    def matmuls(self) -> list[Multiply]:
        return [step for step in self.steps if isinstance(step, Multiply)]

    @cached_property
    def loads(self) -> dict[Tile, Load]:
        return {step.tile: step for step in self.steps if isinstance(step, Load)}

    @cached_property
    def stores(self) -> list[Store]:
        return [step for step in self.steps if isinstance(step, Store)]

    @cached_property
    def crossings(self) -> list[Step]:
        return [step for step in self.steps if isinstance(step, Receive | Send)]

    @property
    def is_mixed(self) -> bool:
        return bool(self.crossings)

    @cached_property
    def halved(self) -> frozenset[Iterator]:
        """Those whose tiles the two vector cores of a mixed kernel share."""
        tiles = (x for step in self.steps for x in step.results if x.space is Space.UB)
        return frozenset(filter(None, (x.axes[0] for x in tiles if self.is_mixed)))

    @cached_property
    def units(self) -> dict[Iterator, int]:
        """The size of a group, for each iterator along which a tile has an axis for groups."""
        outer = (x for step in self.steps for tile in step.results for x in tile.axes[:-1] if x)
        return {x.loop: x.divisor for x in outer if x.divisor > 1}

    @cached_property
    def final(self) -> Step | None:
        """The reduction or scan whose results are stored as they are, if that is all there is."""
        stored = {store.tile for store in self.stores}
        return next((x for x in self.steps if x.reduces and stored == set(x.results)), None)

    @cached_property
    def unshared(self) -> frozenset[Iterator]:
        """Those along which some stored tensor does not move, so that one task must take all."""
        stores = self.stores
        return (
            frozenset(x for x in self.names if any(x not in y.loops for y in stores)) - self.reduced
        )

    @cached_property
    def reduced(self) -> frozenset[Iterator]:
        return frozenset(iterator for step in self.steps for iterator in step.reduces)


class Unfusable(Exception):
    """A computation is no kernel. It would be, or be nearer to one, if `op` were stored."""

    def __init__(self, op: int, reason: str) -> None:
        super().__init__(reason)
        self.op, self.reason = op, reason
