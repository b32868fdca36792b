"""The body of a vector kernel as plain data, before its tile size is known.

This is the one tiling mechanism. It starts from a tile of the kernel's result, asks each opcode
which part of its operands that part needs, and pulls the producers in until it reaches tensors
that are in global memory.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.ir import Attribute, Operation, SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.copy import CopyInOp, WholeCopyOp
from ....tile_dialect.ops.generate import PositionedOp
from ....tile_dialect.ops.opcode import Need, Opcode
from ....tile_dialect.ops.options import OptionValue
from ....tile_dialect.ops.view import ViewOp
from ....tile_dialect.types.indices import Index
from ....tile_dialect.types.shaped import Shape, Shaped
from ..graph import Node

MOST_REGIONS = 3
"""A node that is needed at more is stored, since shifted views can double them at each level."""


class Span(NamedTuple):
    """The `size` elements from `start` of a tensor axis that the tiles of a kernel cover."""

    loop: int | None
    """The kernel axis that it moves with. None if every tile covers all of it."""
    start: int
    size: int


Region = tuple[Span, ...]
FIRST = Span(None, 0, 1)


@dataclass(frozen=True, eq=False)
class Tile:
    region: Region
    dtype: DType
    name: str | None = None

    def shaped(self, sizes: Shape) -> Shaped:
        """Its type, given the tile size on each kernel axis."""
        shape = tuple(span.size if span.loop is None else sizes[span.loop] for span in self.region)
        return Shaped(shape, self.dtype, Space.UB)

    @property
    def covered(self) -> Shape:
        """The shape that all tiles of the kernel cover together."""
        return tuple(span.size for span in self.region)


class Position(NamedTuple):
    """A scalar that says where a tile lies: `base`, plus its offsets times the `weights`."""

    base: Index
    weights: Shape


@dataclass(frozen=True, eq=False)
class Step:
    """One op on tiles."""

    source: Operation
    """The user's op that it stands for."""
    opcode: type[Opcode]
    inputs: tuple[Tile, ...]
    results: tuple[Tile, ...]
    attributes: Mapping[str, OptionValue | Attribute] = field(default_factory=dict[str, Attribute])
    loads: SSAValue | None = None
    scalar: SSAValue | None = None
    position: Position | None = None
    """Gives its scalar, from the offsets of its result."""
    adds_offset: int | None = None
    """Its scalar is the tile's offset on this kernel axis."""
    takes_last: int | None = None
    """It is a view of the last valid slice along this kernel axis."""


Request = tuple[SSAValue, Region]


def needed_regions(node: Node, region: Region) -> list[Region]:
    """The part of each input that `region` of the results needs."""
    assert node.needs is not None
    regions: list[Region] = []
    for needs, offsets, shaped in zip(node.needs, node.offsets, node.sig.inputs):
        spans: list[Span] = []
        for need, offset, extent in zip(needs, offsets, shaped.shape):
            if isinstance(need, Need):
                spans.append(FIRST if need is Need.FIRST else Span(None, 0, extent))
            else:
                assert isinstance(offset, int)
                spans.append(region[need]._replace(start=region[need].start + offset))
        regions.append(tuple(spans))
    return regions


def pull(
    nodes: Sequence[Node], wanted: Collection[Request], limit: int | None = None
) -> dict[Node, list[Region]]:
    """The regions at which each node is needed. `nodes` are fused, and in program order.

    It does not look behind a node that is needed at more than `limit` regions.
    """
    requests: dict[SSAValue, dict[Region, None]] = {}
    for value, region in wanted:
        requests.setdefault(value, {})[region] = None
    found: dict[Node, list[Region]] = {}
    for node in reversed(nodes):
        regions = list({r: None for result in node.op.outputs for r in requests.get(result, ())})
        found[node] = regions
        for region in regions if limit is None or len(regions) <= limit else ():
            for value, needed in zip(node.inputs, needed_regions(node, region)):
                requests.setdefault(value, {})[needed] = None
    return found


def steps_for(
    nodes: Sequence[Node], wanted: Sequence[Request], user: Operation
) -> tuple[list[Step], list[Tile]]:
    """The steps that compute the wanted tiles, and those tiles. Loads come as late as they can."""
    steps: list[Step] = []
    tiles: dict[Request, Tile] = {}

    def new_tile(value: SSAValue, region: Region) -> Tile:
        tiles[value, region] = Tile(region, Shaped.of(value).dtype, value.name_hint)
        return tiles[value, region]

    def tile_of(value: SSAValue, region: Region, source: Operation) -> Tile:
        if (value, region) not in tiles:
            steps.append(Step(source, CopyInOp, (), (new_tile(value, region),), loads=value))
        return tiles[value, region]

    needed = pull(nodes, wanted)
    for node in nodes:
        op = node.op
        for region in needed[node]:
            parts = zip(node.inputs, needed_regions(node, region))
            inputs = tuple(tile_of(value, part, op) for value, part in parts)
            if isinstance(op, ViewOp | WholeCopyOp):  # the offsets of the loads have done its work
                tiles[op.result, region] = inputs[0]
                continue
            results = tuple(new_tile(result, region) for result in op.outputs)
            steps.append(_step_of(node, inputs, results))
    return steps, [tile_of(value, region, user) for value, region in wanted]


def _step_of(node: Node, inputs: tuple[Tile, ...], results: tuple[Tile, ...]) -> Step:
    op, opcode = node.op, node.op.on_tiles(node.sig)
    known, scalar, position = {option.name for option in opcode.options}, op.scalar, None
    if isinstance(op, PositionedOp):
        known -= {op.runtime_option, *op.whole_options}
        base = op.position_of(node.sig) if scalar is None else scalar
        scalar, position = None, Position(base, op.position_weights(node.sig))
    attributes = {k: v for k, v in op.option_attributes().items() if k in known}
    return Step(op, opcode, inputs, results, attributes, scalar=scalar, position=position)
