"""The tile ops around one step of a product, which matmuls, convolutions and mixed kernels share.

Each kind of kernel has loops of its own, and decides what stays in l1. `at` is always the batch
axes, the rows and the columns of a tile of the result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.alloc import L0cAllocOp
from ....tile_dialect.ops.copy import CopyInOp, L1ToBtOp, move_between
from ....tile_dialect.ops.copy_special import L1ToFixQuantPreOp
from ....tile_dialect.ops.matmul import TF32_MODE, AMulAccBOp, AMulBOp, MatmulOp
from ....tile_dialect.ops.opcode import Opcode, Signature
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import Shaped
from ...analysis.buffers import Home
from ..grid import Piece, valid_in
from .sizes import row_buffers


class Factor:
    """Brings tiles of a or b from gm to l1, and on to l0. Its own axis is M for a, and N for b."""

    def __init__(self, builder: TileBuilder, op: MatmulOp, sig: Signature, side: int) -> None:
        self._builder, self._side, self._name = builder, side, op.inputs[side].name_hint
        self._batch, self._is_transposed = sig.inputs[side].shape[:-2], op.transposes(sig)[side]

    def load(
        self,
        home: Home,
        tile: Shaped,
        at: Sequence[Piece],
        k: Piece,
        into: tuple[SSAValue, Index] | None = None,
    ) -> SSAValue:
        """`into` is a tile that is being filled, and the place along its K."""
        own = at[self._side - 2]
        place = (*batch_offsets(at, self._batch), *self._as_stored(own.offset, k.offset))
        inputs, offsets = [home.memref], [home.at(place, self._builder)]
        sizes = self._as_stored(own.size, k.size)
        valid = valid_in(tile, sizes)
        if into is not None:
            inputs.append(into[0])
            offsets.append(self._as_stored(0, into[1]))
            valid = (*[1] * (len(offsets[0]) - 2), *sizes)
        return self._builder.op(
            CopyInOp, inputs, tile, offsets=offsets, valid=valid, name=self._name
        ).result

    def move(
        self, loaded: SSAValue, tile: Shaped, at: Sequence[Piece], k: Piece, start: Index = 0
    ) -> SSAValue:
        """`k`, and the `start` along its own axis, count from the corner of `loaded`."""
        opcode = move_between(Space.L1, (Space.L0A, Space.L0B)[self._side], self._is_transposed)
        assert opcode is not None
        size = at[self._side - 2].size
        return self._builder.op(
            opcode,
            [loaded],
            tile,
            offsets=[self._as_stored(start, k.offset)],
            valid=(k.size, size) if self._side else (size, k.size),
            name=loaded.name_hint,
        ).result

    def _as_stored(self, own: Index, k: Index) -> Indices:
        """In the order of its axes in global memory and in l1."""
        return (own, k) if self._is_transposed == bool(self._side) else (k, own)


class Accumulator:
    """Sums one tile of the result of `op` in l0c, a step along K at a time."""

    def __init__(self, builder: TileBuilder, op: Opcode, tile: Shaped) -> None:
        self._builder, self._tile, self._name = builder, tile, op.result.name_hint
        self._attributes = {k: v for k, v in op.option_attributes().items() if k == TF32_MODE.name}

    def unwritten(self, rows: Index, columns: Index) -> SSAValue:
        """What a loop along K carries into its first step, which overwrites it.

        Choosing that step inside the loop, and not peeling a trip, keeps one load for each factor,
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
    builder: TileBuilder, home: Home, place: Indices, size: Index, width: int, space: Space
) -> SSAValue:
    """Brings a bias, or the fixpipe's scales, through l1 into their table."""
    staged, table = row_buffers(width, Shaped.of(home.memref).dtype, space)
    name = home.memref.name_hint
    loaded = builder.op(
        CopyInOp,
        [home.memref],
        staged,
        offsets=[home.at(place, builder)],
        valid=valid_in(staged, (1, size)),
        name=name,
    )
    move = L1ToBtOp if space is Space.BIAS else L1ToFixQuantPreOp
    return builder.op(move, loaded.results, table, name=name).result


def batch_offsets(at: Sequence[Piece], batch: Sequence[int]) -> list[Index]:
    """Where the batch axes of an operand stand, for those of the result."""
    own = at[len(at) - 2 - len(batch) : -2]
    return [piece.offset if size > 1 else 0 for piece, size in zip(own, batch)]
