"""Turns the converts between cores into the chip's copies, and shares the rows out.

If all that is computed from the products goes row by row, each vector core gets half the rows.
Otherwise the first does it all.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.alloc import L1AllocOp, UbAllocOp
from ...tile_dialect.ops.copy import ConvertOp, L0cCopyUbOp, StoreOp, UbCopyL1Op
from ...tile_dialect.ops.copy_special import L0cCopyUbDualDstOp, UbCopyNd2nzOp
from ...tile_dialect.ops.generate import PositionedOp, VecDupOp
from ...tile_dialect.ops.opcode import Need, Opcode
from ...tile_dialect.ops.sync import SUB_BLOCK
from ...tile_dialect.ops.transfer import RING
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import ViewOp
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Indices
from ...tile_dialect.types.shaped import Shaped, spliced
from ..analysis.carries import carries, channels, send
from ..partitioning.editing import erase_unused, replace
from ..partitioning.valid_shapes import ValidShapes
from .candidates import changes_core

_ROWS_MULTIPLE = 32
"""Each half is then whole fractals."""


def land_in_l1(ops: Sequence[Operation]) -> None:
    """Whatever goes from ub to the cube core arrives in l1, and moves on from there."""
    for op in filter(changes_core, ops):
        source, target = Shaped.of(op.operands[0]), Shaped.of(op.results[0])
        if source.space is Space.UB and target.space is not Space.L1:
            arrival = source._replace(space=Space.L1)
            op.operands[0] = TileBuilder.before(op).op(ConvertOp, op.operands, arrival).result


def share_rows(members: Sequence[Operation], chip: Chip) -> None:
    _Halving(members, chip).run()


def _is_product(op: Operation) -> bool:
    return changes_core(op) and Shaped.of(op.operands[0]).space is Space.L0C


def _half(tile: SSAValue) -> Shaped:
    shaped = Shaped.of(tile)
    return shaped._replace(shape=spliced(shaped.shape, 0, shaped.shape[0] // 2))


def _halved_tiles(ops: Sequence[Operation]) -> set[SSAValue]:
    """Those that follow from a product, or none if the rows cannot be shared."""
    tiles: set[SSAValue] = {op.results[0] for op in ops if _is_product(op)}
    if any(Shaped.of(tile).shape[0] % _ROWS_MULTIPLE for tile in tiles):
        return set()
    count = 0
    while count < len(tiles):
        count = len(tiles)
        for op in ops:
            for carry in carries(op):
                tiles.update(() if tiles.isdisjoint(carry.values) else carry.targets)
            if isinstance(op, Opcode) and not changes_core(op) and tiles & set(op.operands):
                if not _goes_by_rows(op, tiles):
                    return set()
                tiles.update(op.results)
    return tiles


def _goes_by_rows(op: Opcode, halved: set[SSAValue]) -> bool:
    sig, (inputs, offsets, valid, _) = op.signature, op.parts
    if isinstance(op, StoreOp):
        return not valid and not any(offsets[0]) and op.is_verbatim
    if not isinstance(op, VectorOp) or isinstance(op, PositionedOp) or valid or any(offsets):
        return False
    needs = op.needs(sig)
    if needs is None or 0 in op.undivided_axes(sig) or any(x.rank != 2 for x in sig.results):
        return False
    rows = sig.results[0].shape[0]
    return all(
        0 not in axes[1:]
        and (tile.shape[0] == rows if axes[0] == 0 else axes[0] is Need.FIRST and x not in halved)
        for x, tile, axes in zip(inputs, sig.inputs, needs)
    )


class _Halving:
    def __init__(self, members: Sequence[Operation], chip: Chip) -> None:
        self._ops = [op for member in members for op in member.walk()]
        self._joins_cores, self._halved = chip.joins_cores, _halved_tiles(self._ops)
        self._ring = {} if chip.joins_cores else {RING.name: True}
        self._halves: dict[SSAValue, Sequence[SSAValue]] = {}
        valid, sent = ValidShapes(members), filter(changes_core, self._ops)
        self._valid = {
            op: valid.emit(op.operands[0], TileBuilder.before(op).point, op)
            for op in sent
            if not _is_product(op)
        }

    def run(self) -> None:
        passages = [channel for op in self._ops for channel in channels(op)]
        carried = [(x, c) for x in passages for c in x.carries() if c.targets[0] in self._halved]
        for channel, carry in carried:
            first, second = (channel.extend(_half(carry.targets[0]).tensor()) for _ in range(2))
            self._halves.update(zip(carry.targets, zip(first, second)))
        old = [op for op in self._ops if isinstance(op, Opcode) and self._rewrite(op)]
        unused = [value for op in old for value in op.operands]
        for _, carry in carried:
            for use, value in zip(carry.sources, carry.values):
                unused.append(value)
                for half in self._halves_of(value, use.operation):
                    send(use.operation, half)
        for channel in passages:
            channel.drop(lambda carry: carry.targets[0] in self._halved)
        for op in reversed(old):
            Rewriter.erase_op(op)
        erase_unused(x for x in unused if isinstance(x.owner, UbAllocOp | VecDupOp))

    def _rewrite(self, op: Opcode) -> bool:
        """Says whether the op is left to be erased."""
        if _is_product(op):
            return self._send_product(op)
        if op in self._valid:
            self._send_operand(op, self._valid[op])
        elif not self._halved.isdisjoint(op.operands):
            (self._store if isinstance(op, StoreOp) else self._compute)(op)
            return True
        return False

    def _halves_of(self, tile: SSAValue, user: Operation) -> Sequence[SSAValue]:
        if tile in self._halves:
            return self._halves[tile]
        builder, half, maker = TileBuilder.before(user), _half(tile), tile.owner
        if isinstance(maker, UbAllocOp | VecDupOp) and not maker.parts.valid:
            made = (maker.with_inputs(maker.inputs, [half.tensor()]) for _ in range(2))
            return [builder.insert(op).result for op in made]
        starts = (spliced((0,) * half.rank, 0, row) for row in (0, half.shape[0]))
        return [builder.op(ViewOp, [tile], half, offsets=[start]).result for start in starts]

    def _send_product(self, op: Opcode) -> bool:
        builder, tile, ring = TileBuilder.before(op), op.result, self._ring
        if tile not in self._halved:
            copy = builder.op(L0cCopyUbOp, op.inputs, Shaped.of(tile), attributes=ring)
            replace(op, copy.results)
            return False
        half = _half(tile)
        if half.dtype is Shaped.of(op.inputs[0]).dtype:
            split = {**ring, "split": "m"}
            copies = [builder.op(L0cCopyUbDualDstOp, op.inputs, half, half, attributes=split)]
        else:
            # The copy to both cores at once cannot convert.
            copies = [
                builder.op(
                    L0cCopyUbOp,
                    op.inputs,
                    half,
                    attributes={**ring, SUB_BLOCK.name: number},
                    offsets=[(number * half.shape[0], 0)],
                )
                for number in range(2)
            ]
        self._halves[tile] = [result for copy in copies for result in copy.results]
        return True

    def _send_operand(self, op: Opcode, valid: Indices) -> None:
        builder, whole, source = TileBuilder.before(op), Shaped.of(op.result), op.inputs[0]
        stated = () if valid == whole.shape else valid
        operand = builder.op(L1AllocOp, [], whole, valid=stated).result
        for number, part in enumerate(self._halves.get(source, [source])):
            shaped = Shaped.of(part)
            tile = builder.op(UbCopyNd2nzOp, [part], shaped).result if self._joins_cores else part
            # An empty half must not stretch the valid shape to where it would start.
            offsets = [(), (builder.min(number * shaped.shape[0], valid[0]), 0)]
            operand = builder.op(
                UbCopyL1Op, [tile, operand], whole, attributes=self._ring, offsets=offsets
            ).result
        replace(op, [operand])

    def _compute(self, op: Opcode) -> None:
        needs = op.needs(op.signature) or ()
        columns = [
            self._halves_of(x, op) if n < len(needs) and needs[n][0] == 0 else (x, x)
            for n, x in enumerate(op.inputs)
        ]
        builder, types = TileBuilder.before(op), [_half(x).tensor() for x in op.results]
        made = [builder.insert(op.with_inputs(inputs, types)) for inputs in zip(*columns)]
        self._halves.update(zip(op.results, zip(*(x.results for x in made))))

    def _store(self, op: Opcode) -> None:
        builder, (tile, memory) = TileBuilder.before(op), op.inputs
        start = op.parts.offsets[1] or (0,) * Shaped.of(memory).rank
        for number, half in enumerate(self._halves[tile]):
            row = builder.add(start[-2], number * Shaped.of(half).shape[0])
            offsets = [(), (*start[:-2], row, start[-1])]
            builder.insert(op.get([half, memory], (), op.attributes, offsets=offsets))
