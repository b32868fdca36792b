"""The tile ops around one step of a product, which matmuls and convolutions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.alloc import L0cAllocOp
from ....tile_dialect.ops.copy import CopyInOp, L1ToBtOp
from ....tile_dialect.ops.copy_special import L1ToFixQuantPreOp
from ....tile_dialect.ops.matmul import TF32_MODE, AMulAccBOp, AMulBOp, MatmulOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import Shaped
from ...analysis.buffers import GmBuffer
from ..indexing.grid import valid_in
from ..schedule.cube_sizes import row_buffers


class Accumulator:
    """Sums one tile of the result of `op` in l0c, a step along K at a time."""

    def __init__(self, builder: TileBuilder, op: Opcode, tile: Shaped) -> None:
        self._builder, self._tile, self._name = builder, tile, op.result.name_hint
        self._attributes = {k: v for k, v in op.option_attributes().items() if k == TF32_MODE.name}

    def unwritten(self, rows: Index, columns: Index) -> SSAValue:
        """What a loop along K carries into its first step, which overwrites it.

        Choosing that step inside the loop, and not peeling it off, keeps one load for each factor,
        which then runs ahead into the next tile.
        """
        valid = valid_in(self._tile, (rows, columns))
        return self._builder.op(L0cAllocOp, [], self._tile, valid=valid, name=self._name).result

    def step(
        self,
        factors: Sequence[SSAValue],
        bias: Sequence[SSAValue],
        total: Sequence[SSAValue],
        done: Index | None,
        start: Index = 0,
    ) -> SSAValue:
        """Adds the product of `factors`, which are a, b and any MX scales, to `total`.

        The sum begins anew if there is no `total`, or if `done`, the position along K, is 0. None
        stands for a later position. Of the parts of a split K, only the one whose `start` is 0
        begins with the bias.
        """
        a, b, *scales = factors

        def product(opcode: type[MatmulOp], *rest: SSAValue) -> Callable[[], SSAValue]:
            return lambda: self._multiply(opcode, [a, b, *rest])

        def first() -> SSAValue:
            biased, plain = product(AMulBOp, *scales, *bias), product(AMulBOp, *scales)
            return self._if_zero(start, biased, plain) if bias and start != 0 else biased()

        if not total:
            return first()
        later = product(AMulAccBOp, *total, *scales)
        return later() if done is None else self._if_zero(done, first, later)

    def _multiply(self, opcode: type[MatmulOp], inputs: Sequence[SSAValue]) -> SSAValue:
        return self._builder.op(
            opcode, inputs, self._tile, attributes=self._attributes, name=self._name
        ).result

    def _if_zero(
        self, index: Index, then: Callable[[], SSAValue], otherwise: Callable[[], SSAValue]
    ) -> SSAValue:
        builder = self._builder
        branch = builder.branch(builder.compare("eq", index, 0), [self._tile.tensor()])
        for region, arm in zip(branch.regions, (then, otherwise)):
            with builder.inside(region.block):
                builder.yield_(arm())
        branch.results[0].name_hint = self._name
        return branch.results[0]


def load_row(
    builder: TileBuilder, buffer: GmBuffer, place: Indices, size: Index, width: int, space: Space
) -> SSAValue:
    """Brings a bias, or the fixpipe's scales, through l1 into their table."""
    staged, table = row_buffers(width, Shaped.of(buffer.memref).dtype, space)
    name = buffer.memref.name_hint
    loaded = builder.op(
        CopyInOp,
        [buffer.memref],
        staged,
        offsets=[buffer.at(place, builder)],
        valid=valid_in(staged, (1, size)),
        name=name,
    )
    move = L1ToBtOp if space is Space.BIAS else L1ToFixQuantPreOp
    return builder.op(move, loaded.results, table, name=name).result
