"""The vector work of a mixed kernel as plain data: sweeps over the columns of one tile of rows.

With whole rows in a tile there is one sweep. Otherwise a reduction along the rows must be complete
before anything uses it, so each level of reductions takes a sweep of its own. That computes its
operands anew, products included, and nothing as long as a row is ever kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from ....tile_dialect.ops.copy_special import UbCopyNd2nzOp
from ....tile_dialect.ops.opcode import Need, Opcode, Signature
from ....tile_dialect.ops.reduce import ArgReduceOp, AxisOp, ReduceOp
from ....tile_dialect.types.shaped import Shape, Shaped
from ..graph import Node
from ..vector.folds import Fold, fold_of
from ..vector.sizes import depths, signature
from ..vector.steps import MOST_REGIONS, Region, Request, Span, Step, Tile, pull, steps_for
from .groups import Group

_AXIS_OPTIONS = ("axis", "expand_dims")
"""These count axes from the front. On a matrix, their defaults say the same."""


class MatrixTile(Tile):
    """A tile without the batch axes, as the cube core takes and gives only matrices."""

    def shaped(self, sizes: Shape) -> Shaped:
        whole = super().shaped(sizes)
        return whole._replace(shape=whole.shape[-2:])


@dataclass(frozen=True, eq=False)
class Sweep:
    before: Sequence[Step]
    """What is the same for all columns."""
    products: dict[Node, Tile]
    """The tiles that come from the cube core."""
    steps: Sequence[Step]
    fold: Fold
    """All the reductions of this sweep as one."""
    sending: Sequence[Step]
    """What puts the chain's result into the format of l1."""
    results: Sequence[Tile]
    """Those of the chain, in the last sweep."""

    @property
    def in_loop(self) -> list[Step]:
        return [*self.steps, *self.fold.body, *self.sending]


class _Misfit(Exception):
    """The chain does not work row by row."""


def sweeps_of(group: Group, *, divided: bool) -> list[Sweep]:
    """`divided` says that a tile has only some of the columns. Empty if the chain cannot do so."""
    try:
        return _Sweeps(group, divided).all()
    except _Misfit:
        return []


class _Sweeps:
    def __init__(self, group: Group, divided: bool) -> None:
        self._group, self._divided = group, divided
        self._folded = [node for node in group.chain if divided and self._reduces_rows(node)]
        self._nodes = [node for node in group.chain if node not in self._folded]
        self._reduced: dict[SSAValue, Tile] = {}
        self._matrices: dict[Tile, Tile] = {}

    def all(self) -> list[Sweep]:
        levels: dict[SSAValue, int] = {}
        for node in self._group.chain:
            level = max((levels.get(value, 0) for value in node.inputs), default=0)
            levels.update(dict.fromkeys(node.op.outputs, level + (node in self._folded)))
        return [
            self._sweep([node for node in self._folded if levels[node.op.result] == level])
            for level in range(1, max(levels.values()) + 2)
        ]

    def _reduces_rows(self, node: Node) -> bool:
        if not isinstance(node.op, ReduceOp | ArgReduceOp) or not node.op.along_rows(node.sig):
            return False
        return node.sig.inputs[0].shape == self._group.extents

    def _region(self, value: SSAValue) -> Region:
        *batch, rows, columns = Shaped.of(value).shape
        moves = self._divided and columns > 1
        return (
            *(Span(axis if size > 1 else None, 0, size) for axis, size in enumerate(batch)),
            Span(len(batch), 0, rows),
            Span(len(batch) + 1 if moves else None, 0, columns),
        )

    def _sweep(self, reductions: Sequence[Node]) -> Sweep:
        tail = self._group.chain[-1].op
        values = [node.inputs[0] for node in reductions] or tail.outputs
        wanted = [(value, self._region(value)) for value in values]
        self._check_regions(wanted)
        pulled, tiles = steps_for(self._nodes, wanted, tail)
        firsts: dict[SSAValue, Node] = {node.op.result: node for node in self._group.firsts}
        products: dict[Node, Tile] = {}
        kept: list[Step] = []
        for step in pulled:
            if (value := step.loads) is None or not (value in firsts or value in self._reduced):
                kept.append(step)
            elif step.results[0].region != self._region(value):
                raise _Misfit
            elif value in firsts:
                products[firsts[value]] = self._matrix(step.results[0])
            else:
                self._matrices[step.results[0]] = self._reduced[value]
        fold = Fold()
        for node, tile in zip(reductions, tiles):
            self._add_fold(fold, node, fold_of(node, tile))
        steps = list(map(self._on_matrices, kept))
        moving = self._moving(steps, products)
        results = [] if reductions else list(map(self._matrix, tiles))
        sending: list[Step] = []
        if results and self._group.last:
            sending = [Step(tail, UbCopyNd2nzOp, (results[0],), (replace(results[0]),))]
            results = list(sending[0].results)
        before = [step for step in steps if step not in moving]
        return Sweep(before, products, moving, fold, sending, results)

    def _moving(self, steps: Sequence[Step], products: dict[Node, Tile]) -> list[Step]:
        """The steps that belong inside the loop over columns."""
        if not self._divided:
            return list(steps)
        given = [*products.values(), *self._reduced.values()]
        sources = [replace(step, inputs=(), results=(x,)) for step in steps[:1] for x in given]
        depth = depths([*sources, *steps], [len(self._group.extents) - 1])
        return [step for step in steps if depth[step]]

    def _check_regions(self, wanted: Sequence[Request]) -> None:
        for node, regions in pull(self._nodes, wanted, MOST_REGIONS).items():
            shape, axes = node.sig.results[0].shape, node.op.undivided_axes(node.sig)
            partial = any(x[axis] != Span(None, 0, shape[axis]) for x in regions for axis in axes)
            if partial or len(regions) > MOST_REGIONS:
                raise _Misfit

    def _add_fold(self, total: Fold, node: Node, fold: Fold) -> None:
        total.start += map(self._on_matrices, fold.start)
        total.body += map(self._on_matrices, fold.body)
        total.finish += map(self._on_matrices, fold.finish)
        total.carried_on += map(self._matrix, fold.carried_on)
        self._reduced.update(zip(node.op.outputs, map(self._matrix, fold.results)))

    def _matrix(self, tile: Tile) -> Tile:
        if tile not in self._matrices:
            batch = range(len(self._group.extents) - 2)
            if any(span.loop not in batch and span.size > 1 for span in tile.region[:-2]):
                raise _Misfit
            self._matrices[tile] = MatrixTile(tile.region, tile.dtype, tile.name)
        return self._matrices[tile]

    def _on_matrices(self, step: Step) -> Step:
        flat = replace(
            step,
            inputs=tuple(map(self._matrix, step.inputs)),
            results=tuple(map(self._matrix, step.results)),
            attributes={k: v for k, v in step.attributes.items() if k not in _AXIS_OPTIONS},
        )
        if step.loads is None:
            sizes = (*[1] * len(self._group.extents[:-2]), 2, 3)
            if not _means_the_same(step.opcode, signature(step, sizes), signature(flat, sizes)):
                raise _Misfit
        return flat


def _means_the_same(opcode: type[Opcode], whole: Signature, flat: Signature) -> bool:
    """Whether each axis of an operand meets the same axis of the result, once batch axes go."""
    if issubclass(opcode, AxisOp) and not opcode.along_rows(whole):
        return False
    if (needs := opcode.needs(whole)) is None:
        return True
    dropped = whole.results[0].rank - flat.results[0].rank
    kept = tuple(tuple(n if isinstance(n, Need) else n - dropped for n in x[-2:]) for x in needs)
    return kept == opcode.needs(flat)
