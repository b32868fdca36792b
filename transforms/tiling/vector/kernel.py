"""A vector kernel: a chain of fused ops that ends in a store."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Operation, SSAValue

from ....tile_dialect.ops.opcode import Need
from ....tile_dialect.ops.reduce import AxisOp
from ....tile_dialect.types.shaped import Shape, Shaped
from ..graph import Node
from ..grid import planned
from .folds import Fold, can_fold, fold_of
from .steps import MOST_REGIONS, Region, Request, Span, Step, Tile, pull, steps_for


@dataclass(frozen=True)
class Body:
    steps: Sequence[Step]
    fold: Fold | None
    results: Sequence[Tile]

    @property
    def all_steps(self) -> list[Step]:
        fold = self.fold or Fold()
        return [*fold.start, *self.steps, *fold.body, *fold.finish]


class Kernel:
    """Computes `values`, which have one shape, from the fused `nodes` and tensors in memory.

    Its axes are those of the values. If they come from a reduction, they are its operand's.
    """

    def __init__(
        self, source: Operation, values: Sequence[SSAValue], nodes: Sequence[Node]
    ) -> None:
        self.source, self.values, self.nodes = source, values, nodes
        self._bodies: dict[tuple[bool, ...], Body] = {}
        self.domain = values[0]
        """The tensor whose axes are the kernel's."""
        self.fold_axis: int | None = None
        """An axis whose tiles one task must visit in order."""
        if nodes and nodes[-1].op.outputs == tuple(values) and can_fold(nodes[-1]):
            last = nodes[-1]
            assert isinstance(last.op, AxisOp)
            self.domain, self.fold_axis = last.inputs[0], last.op.axis(last.sig)
        self.extents = planned(Shaped.of(self.domain)).shape

    def body(self, tile: Shape) -> Body:
        divided = tuple(size < extent for size, extent in zip(tile, self.extents))
        if divided not in self._bodies:
            nodes, wanted = self._wanted(divided)
            steps, results = steps_for(nodes, wanted, self.source)
            fold = fold_of(self.nodes[-1], results[0]) if len(nodes) < len(self.nodes) else None
            self._bodies[divided] = Body(steps, fold, fold.results if fold else results)
        return self._bodies[divided]

    def _wanted(self, divided: Sequence[bool]) -> tuple[Sequence[Node], list[Request]]:
        def region(value: SSAValue) -> Region:
            shape = planned(Shaped.of(value)).shape
            return tuple(Span(n if divided[n] else None, 0, size) for n, size in enumerate(shape))

        if self.fold_axis is not None and divided[self.fold_axis]:
            operand = self.nodes[-1].inputs[0]
            return self.nodes[:-1], [(operand, region(operand))]
        return self.nodes, [(value, region(value)) for value in self.values]

    @cached_property
    def _regions(self) -> dict[Node, list[Region]]:
        return pull(*self._wanted([extent > 1 for extent in self.extents]), MOST_REGIONS)

    @cached_property
    def line_nodes(self) -> dict[Node, set[int]]:
        """The nodes that need whole lines, and for each the kernel axes that must not be divided.

        Dividing an axis that such a node does not move with would repeat it for every tile.
        """
        found: dict[Node, set[int]] = {}
        for node, regions in self._regions.items():
            if any(Need.WHOLE in needs for needs in node.needs or ()):
                axes = found[node] = set[int]()
                for region in regions:
                    moving = {span.loop for span in region}
                    moving -= {region[axis].loop for axis in node.op.undivided_axes(node.sig)}
                    axes.update(set(range(len(self.extents))) - moving)
        return found

    @property
    def undivided_axes(self) -> set[int]:
        return {axis for axes in self.line_nodes.values() for axis in axes}

    def unfusable_nodes(self) -> list[Node]:
        """Those that no tile size can serve."""

        def is_partial(node: Node, region: Region) -> bool:
            shape = node.sig.results[0].shape
            return any(region[n].size != shape[n] for n in node.op.undivided_axes(node.sig))

        return [
            node
            for node, regions in self._regions.items()
            if len(regions) > MOST_REGIONS or any(is_partial(node, region) for region in regions)
        ]


def line_length(node: Node) -> int:
    """How many elements of its operand one element of the result needs."""
    pairs = zip(node.needs or (), node.sig.inputs)
    return max(
        size for needs, x in pairs for need, size in zip(needs, x.shape) if need is Need.WHOLE
    )
