"""Emits the kernels that sort the rows of a matrix in global memory, one for each `Round`.

While several runs fit into ub, a tile is sorted there. Longer runs are merged two at a time: each
task searches for where its part of the merged run starts in both, and streams on from there. Those
kernels read keys on the scalar unit, so they cannot be timed without values. They are needed only
where rows are longer than a tile and k is more than half of one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import Core, Space
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.ops.sort import GROUP
from ....tile_dialect.ops.sort_pairs import BitsortOp, ExtractOp, MrgsortOp, TiledmrgsortOp
from ....tile_dialect.types.indices import Index
from ....tile_dialect.types.shaped import Shaped, ceil_div, round_up
from ..bufferize.buffers import Emission
from ..indexing.grid import Grid, Piece, balanced, blocks, pieces, tasks, valid_in
from .sort_merge_path import Run, taken_from_first
from .sort_runs import Round, rounds

_BYTES_PER_KEY = 44
"""The most that a kernel keeps in ub: two runs, scratch for both, and the merged run."""
_LEAST_TASK_KEYS = 256


class Holds(Enum):
    VALUES = auto()
    INDICES = auto()
    PAIRS = auto()


class Matrix(NamedTuple):
    """A memref of rank 2."""

    memref: SSAValue
    holds: Holds

    @property
    def slots(self) -> int:
        return 2 if self.holds is Holds.PAIRS else 1

    @property
    def length(self) -> int:
        """Of a row, in keys."""
        return Shaped.of(self.memref).shape[1] // self.slots


class _Part(NamedTuple):
    """Some rows, and some keys of each."""

    rows: Piece
    start: Index
    length: Index


@dataclass(frozen=True)
class RowKernels:
    emission: Emission
    rows: int
    descending: bool = True
    first_index: Index = 0
    """That of the first value of each row."""

    def sort(self, source: Matrix, targets: Sequence[Matrix], run: int = GROUP) -> None:
        """Puts each row's first keys in order into the targets. Pairs come in runs of `run`."""
        for step in rounds(source.length, run, targets[0].length, self._tile_keys):
            written = targets
            if step.stretches > 1:
                runs = Shaped((self.rows, 2 * step.written), DType.F32)
                written = [Matrix(self.emission.builder.alloc(runs, "runs"), Holds.PAIRS)]
            (self._stream if step.streams else self._sort_tiles)(step, source, written)
            source = written[0]

    def convert(self, source: Matrix, target: Matrix) -> None:
        """Pairs values and sorts them in groups, or takes pairs apart."""
        keys = balanced(target.length, self._tile_keys, GROUP)
        grid = self._grid(target.length, keys, keys)
        with self.emission.tiles(grid) as (rows, columns):
            part = _Part(rows, columns.offset, columns.size)
            self._store(self._load(source, part, grid.tile[0], keys), [target], part)

    @property
    def _capacity(self) -> int:
        """The keys that a tile can have."""
        return self.emission.chip.memories[Space.UB].free // _BYTES_PER_KEY

    @property
    def _tile_keys(self) -> int:
        """The user's tile is rounded to whole groups, and cut down to what fits."""
        most = 1 << (self._capacity.bit_length() - 1)
        given = self.emission.vec_tile
        return min(round_up(given[-1], GROUP), most) if given else most

    def _cores(self, keys: int) -> int:
        return min(self.emission.chip.cores[Core.AIV], ceil_div(self.rows * keys, _LEAST_TASK_KEYS))

    def _grid(self, columns: int, step: int, keys: int) -> Grid:
        """For tiles of `keys` keys, each of which covers `step` of the columns."""
        extents, given = (self.rows, columns), self.emission.vec_tile
        cores = self._cores(ceil_div(columns, step) * keys)
        block = min(blocks(extents, (1, step), cores), key=prod)
        height = self._capacity // round_up(keys, GROUP)
        return Grid(extents, block, (balanced(block[0], min((height, *given[-2:-1]))), step))

    def _sort_tiles(self, step: Round, source: Matrix, targets: Sequence[Matrix]) -> None:
        builder, grid = self.emission.builder, self._grid(step.stretches, 1, step.stretch)
        with self.emission.tiles(grid) as (rows, number):
            start = builder.mul(number.offset, step.stretch)
            count = self._clipped(step.length, start, step.stretch)
            pairs = self._load(source, _Part(rows, start, count), grid.tile[0], step.stretch)
            if step.stretch > step.run or source.holds is Holds.PAIRS:
                kept = Shaped((grid.tile[0], 2 * step.keep), DType.F32, Space.UB)
                options = {"merge_size": step.run, "k": step.keep}
                pairs = builder.op(MrgsortOp, [pairs], kept, attributes=options, name="run").result
            count = step.keep if count == step.stretch else builder.min(count, step.keep)
            self._store(pairs, targets, _Part(rows, builder.mul(number.offset, step.keep), count))

    def _clipped(self, length: int, start: Index, size: int) -> Index:
        """The size of a stretch, of which the last may be short."""
        builder = self.emission.builder
        return builder.min(builder.sub(length, start), size) if length % size else size

    def _stream(self, step: Round, source: Matrix, targets: Sequence[Matrix]) -> None:
        builder, keys = self.emission.builder, min(self._tile_keys // 2, step.keep)
        extents = (self.rows, step.stretches, step.keep)
        candidates = blocks(extents, (1, 1, keys), self._cores(step.written))
        # Only then is all that a task writes one stretch of each of its rows.
        block = min((b for b in candidates if b[1] == 1 or b[2] == step.keep), key=prod)
        grid = Grid(extents, block, (1, 1, keys))
        with tasks(builder, grid, self.emission.new_subgraph()) as (rows, numbers, share):
            # This loop stays even with one iteration: it keeps the searches inside the leaf.
            loop = builder.loop(0, rows.size, 1)
            loop.body.block.args[0].name_hint = "row"
            with builder.inside(loop.body.block):
                row = Piece(builder.add(rows.offset, loop.body.block.args[0]), 1, frozenset({1}))
                with pieces(builder, numbers, 1) as iteration:
                    self._merge(step, source, targets, (row, iteration.piece, share), keys)
                builder.yield_()

    def _merge(
        self, step: Round, source: Matrix, targets: Sequence[Matrix], at: Sequence[Piece], keys: int
    ) -> None:
        """Writes a share of the run that the two runs of a stretch become."""
        builder, (row, number, share) = self.emission.builder, at
        start = builder.mul(number.offset, step.stretch)
        both = self._clipped(step.length, start, step.stretch)
        a = Run(source.memref, row.offset, start, builder.min(both, step.run))
        b = Run(
            source.memref, row.offset, builder.add(start, a.length), builder.sub(both, a.length)
        )
        taken = taken_from_first(builder, a, b, builder.min(share.offset, both), step.run)
        size = builder.min(share.size, builder.sub(both, share.offset))
        loop = builder.loop(0, size, keys, [builder.value(taken)])
        position, taken = loop.body.block.args
        position.name_hint, taken.name_hint = "i", "taken"
        with builder.inside(loop.body.block):
            done, heads = builder.add(share.offset, position), list[Run]()
            for run, skipped in ((a, taken), (b, builder.sub(done, taken))):
                count = builder.min(builder.sub(run.length, skipped), keys)
                part = _Part(row, builder.add(run.start, skipped), count)
                heads.append(Run(self._load(source, part, 1, keys), 0, 0, count))
            first, second = (head.holder for head in heads)
            merged = builder.op(
                TiledmrgsortOp,
                [first, second, second, second],
                Shaped.of(first),
                attributes={"valid_inputs": 2, "k": keys},
                name="merged",
            )
            count = builder.min(builder.sub(size, position), keys)
            place = builder.add(builder.mul(number.offset, step.keep), done)
            self._store(merged.result, targets, _Part(row, place, count))
            more = taken_from_first(builder, heads[0], heads[1], count, keys)
            builder.yield_(builder.value(builder.add(taken, more)))

    def _load(self, source: Matrix, part: _Part, height: int, keys: int) -> SSAValue:
        """A tile of pairs. Values are paired, and sorted in groups."""
        builder, slots = self.emission.builder, source.slots
        tile = Shaped((height, keys * slots), Shaped.of(source.memref).dtype, Space.UB)
        value = builder.op(
            CopyInOp,
            [source.memref],
            tile,
            offsets=[(part.rows.offset, builder.mul(part.start, slots))],
            valid=valid_in(tile, (part.rows.size, builder.mul(part.length, slots))),
            name=source.memref.name_hint,
        ).result
        if source.holds is Holds.PAIRS:
            return value
        first = builder.add(self.first_index, part.start)
        known = {"offset": first} if isinstance(first, int) else {}
        return builder.op(
            BitsortOp,
            [self._cast(value, DType.F32), *([] if known else [builder.value(first)])],
            Shaped((height, 2 * keys), DType.F32, Space.UB),
            attributes={"descending": self.descending, **known},
            name="pairs",
        ).result

    def _store(self, pairs: SSAValue, targets: Sequence[Matrix], part: _Part) -> None:
        builder, (height, slots) = self.emission.builder, Shaped.of(pairs).shape
        for target in targets:
            value = pairs
            if target.holds is not Holds.PAIRS:
                is_index = target.holds is Holds.INDICES
                tile = Shaped((height, slots // 2), DType.I32 if is_index else DType.F32, Space.UB)
                options = {"is_index": is_index, "descending": self.descending}
                name = target.memref.name_hint
                value = builder.op(ExtractOp, [pairs], tile, attributes=options, name=name).result
                value = self._cast(value, Shaped.of(target.memref).dtype)
            builder.op(
                CopyOutOp,
                [value, target.memref],
                offsets=[(), (part.rows.offset, builder.mul(part.start, target.slots))],
                valid=(part.rows.size, builder.mul(part.length, target.slots)),
            )

    def _cast(self, tile: SSAValue, dtype: DType) -> SSAValue:
        """Keys are f32, which holds each 16-bit float exactly."""
        shaped = Shaped.of(tile)
        if shaped.dtype is dtype:
            return tile
        return self.emission.builder.op(CastOp, [tile], shaped._replace(dtype=dtype)).result
