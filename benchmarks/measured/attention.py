"""The vendor's flash attention for one head on 2201: `softmax(q @ k.T / sqrt(width)) @ v`.

A cube core takes 128 queries, and each of its vector cores half of them. Three rings carry the
scores, the weights and the partial results. The first product and the softmax run four tiles ahead.
"""

from dataclasses import dataclass, replace

from tilec.lowering.npu import Operand, Unit
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Core, Pipe, Space
from tilec.tile_dialect.ops.call import DeclaredWindow
from tilec.tile_dialect.types.shaped import Shaped

from .handover import Handover
from .kernel import Kernel

SIDE = 128
"""The m, n and k of every matmul, and so the queries of a task and the width of a head."""
_HALF = SIDE // 2
_AHEAD, _SLOTS, _PERIOD = 4, 8, 4
_LAP = 16
"""In tiles of keys. With fewer, a task would be mostly the start and the end of its pipeline."""
_F16, _F32 = DType.F16, DType.F32


@dataclass(frozen=True)
class Attention:
    queries: int
    keys: int
    parts: int = 2
    """The matmuls in a tile of keys, and so the strips in a vector core's share of it."""

    @property
    def tiles(self):
        return self.keys // (self.parts * SIDE)

    @property
    def copies(self):
        return self.queries // SIDE * self.tiles * (4 * self.parts * (self.parts + 1) + 3)

    @property
    def laps(self):
        return self.tiles / _LAP

    def cut(self, laps):
        return replace(self, keys=laps * _LAP * self.parts * SIDE)

    def build(self, chip):
        """The function takes q, k, v and the result."""
        sizes = (self.queries, _F16), (self.keys, _F16), (self.keys, _F16), (self.queries, _F32)
        squares = _SLOTS * self.parts, SIDE, SIDE
        rings = Shaped(squares, _F32), Shaped(squares, _F16), Shaped((_SLOTS, SIDE, SIDE), _F32)
        kernel = Kernel(chip, [Shaped((n, SIDE), x) for n, x in sizes], indices=1, rings=rings)
        for unit in Unit:
            with kernel.core(unit):
                (_Cube if unit is Unit.AIC else _Vector)(self, kernel).write()
        reads = [DeclaredWindow(number, False) for number in range(3)]
        return kernel.module(
            ((row,), [*reads, DeclaredWindow(3, True, (row, 0), (SIDE, SIDE))])
            for row in range(0, self.queries, SIDE)
        )


class _Program:
    """The loop that all three cores go through."""

    def __init__(self, attention, kernel):
        self.kernel, self.tiles, self.parts = kernel, attention.tiles, attention.parts
        self.q, self.k, self.v, self.out, *self.memories, self.row = kernel.arguments
        senders = enumerate((Core.AIC, Core.AIV, Core.AIC))
        self.handovers = [Handover(kernel, x, n, _SLOTS, _PERIOD) for n, x in senders]

    def write(self):
        kernel, ahead = self.kernel, min(_AHEAD, self.tiles)
        self.begin()
        with kernel.each(0, ahead, 1) as tile:
            self.step(tile, None)
        with kernel.each(0, self.tiles - ahead, 1) as tile:
            self.step(kernel.add(tile, ahead), tile)
        with kernel.each(self.tiles - ahead, self.tiles, 1) as tile:
            self.step(None, tile)
        self.end()
        for handover in self.handovers:
            handover.close(is_cut_short=self.tiles % _PERIOD > 0)

    def square(self, ring, tile, part, row=0, rows=SIDE):
        """Some rows of one matmul's share of a slot."""
        slot = self.handovers[ring].slot(tile)
        first = slot if part is None else self.kernel.add(self.kernel.mul(slot, self.parts), part)
        return Operand(self.memories[ring], (first, row, 0), (1, rows, SIDE))


class _Cube(_Program):
    def begin(self):
        kernel, square = self.kernel, (SIDE, SIDE)
        self._queries = Operand.whole(kernel.buffer(Shaped(square, _F16, Space.L1)))
        self._keys, self._pairs = (kernel.ring(Pipe.MTE2, Pipe.MTE1, 2) for _ in range(2))
        self._key = self._keys.buffer(Space.L1, square, _F16)
        self._weights, self._value = (self._pairs.buffer(Space.L1, square, _F16) for _ in range(2))
        self._l0 = kernel.ring(Pipe.MTE1, Pipe.M, 2)
        self._factors = [
            [Operand.whole(kernel.buffer(Shaped(square, _F16, x))) for x in (Space.L0A, Space.L0B)]
            for _ in range(2)
        ]
        self._accumulators = [kernel.ring(Pipe.M, Pipe.FIX, 1, unit_flag=True) for _ in range(2)]
        self._sums = [x.buffer(Space.L0C, square, _F32)(square) for x in self._accumulators]
        kernel.run("copy_in", [Operand(self.q, (self.row, 0), square)], self._queries)

    def end(self):
        pass

    def step(self, early, late):
        for part in range(self.parts):
            if early is not None:
                self._score(early, part)
            if late is not None:
                self._weigh(late, part)

    def _rows_of(self, tensor, tile, part):
        row = self.kernel.add(self.kernel.mul(tile, self.parts * SIDE), part * SIDE)
        return Operand(tensor, (row, 0), (SIDE, SIDE))

    def _score(self, tile, part):
        kernel, scores, key = self.kernel, self.handovers[0], self._key((SIDE, SIDE))
        if part == 0:
            scores.reserve(tile)
        self._keys.claim()
        kernel.run("copy_in", [self._rows_of(self.k, tile, part)], key)
        self._keys.hand_over()
        self._multiply(self._queries, key, "l1_to_l0_bt", 0, is_first=True)
        self._keys.emptied()
        self._drain(0, self.square(0, tile, part))
        if part == self.parts - 1:
            scores.push()

    def _weigh(self, tile, part):
        kernel, (_, weights, partial) = self.kernel, self.handovers
        left, right = self._weights((SIDE, SIDE)), self._value((SIDE, SIDE))
        if part == 0:
            weights.pop()
        self._pairs.claim()
        kernel.run("copy_in", [self._rows_of(self.v, tile, part)], right)
        kernel.run("copy_in", [self.square(1, tile, part)], left)
        if is_last := part == self.parts - 1:
            weights.free(tile)
        self._pairs.hand_over()
        self._multiply(left, right, "l1_to_l0b", 1, is_first=part == 0)
        self._pairs.emptied()
        if is_last:
            partial.reserve(tile)
            self._drain(1, self.square(2, tile, None))
            partial.push()

    def _multiply(self, left, right, move, number, *, is_first):
        kernel, sums = self.kernel, self._sums[number]
        self._l0.claim()
        for slot in self._l0.cases():
            kernel.run("l1_to_l0a", [left], self._factors[slot][0])
            kernel.run(move, [right], self._factors[slot][1])
        self._l0.hand_over()
        if is_first:
            self._accumulators[number].claim()
        for slot in self._l0.cases():
            operands = [*self._factors[slot], *[sums] * (not is_first)]
            kernel.run("a_mul_b" if is_first else "a_mulacc_b", operands, sums)
        self._l0.emptied()

    def _drain(self, number, target):
        self._accumulators[number].hand_over()
        self.kernel.run("copy_out", [self._sums[number]], target)
        self._accumulators[number].emptied()


class _Column:
    """A figure for each row. The source packs them; here each starts a block of its own.

    Arithmetic on whole blocks then takes about as long as the source's, and leaves the rest unused.
    """

    def __init__(self, kernel, rows, start):
        self._blocks = kernel.buffer(Shaped((rows, _F32.c0), _F32, Space.UB))
        kernel.compute("vec_dup", [], Operand.whole(self._blocks), scalar=start)

    def blocks(self, row, rows):
        return Operand(self._blocks, (row, 0), (rows, _F32.c0))

    def values(self, row, rows):
        return Operand(self._blocks, (row, 0), (rows, 1))


class _Vector(_Program):
    def begin(self):
        kernel, self._strip = self.kernel, (_HALF // self.parts, self.parts * SIDE)
        self._top = kernel.unit.sub_block * _HALF
        self._loaded = kernel.ring(Pipe.MTE2, Pipe.V, 2)
        self._scores = self._loaded.buffer(Space.UB, self._strip, _F32)
        self._partial = self._loaded.buffer(Space.UB, (_HALF, SIDE), _F32, reuses=True)
        self._made = kernel.ring(Pipe.V, Pipe.MTE3, 2)
        self._weights = self._made.buffer(Space.UB, self._strip, _F16)
        self._total = Operand.whole(kernel.buffer(Shaped((_HALF, SIDE), _F32, Space.UB)))
        self._peak, self._sum, self._new_peak, self._new_sum = (
            _Column(kernel, _HALF, start) for start in (-3e38, 0.0, 0.0, 0.0)
        )
        self._decays = _Column(kernel, _SLOTS * _HALF, 0.0)
        kernel.compute("vec_dup", [], self._total, scalar=0.0)

    def end(self):
        kernel, total = self.kernel, self._total
        kernel.compute("div", [total, self._sum.values(0, _HALF)], total)
        self._made.hand_over()
        corner = kernel.add(self.row, self._top), 0
        kernel.run("copy_out", [total], Operand(self.out, corner, total.sizes))

    def step(self, early, late):
        for strip in range(self.parts if early is not None else 0):
            self._softmax(early, strip)
        if late is not None:
            self._update(late)

    def _decays_of(self, tile):
        return self.kernel.mul(self.kernel.remainder(tile, _SLOTS), _HALF)

    def _softmax(self, tile, strip):
        kernel, (scores, weights, _), rows = self.kernel, self.handovers, self._strip[0]
        first, is_last = self._top + strip * rows, strip == self.parts - 1
        self._loaded.claim()
        if strip == 0:
            scores.pop()
        for part in range(self.parts):
            target = self._scores((rows, SIDE), (0, part * SIDE))
            kernel.run("copy_in", [self.square(0, tile, part, first, rows)], target)
        if is_last:
            scores.free(tile)
        self._loaded.hand_over()
        self._made.claim()
        self._exponentials(tile, strip * rows)
        self._loaded.emptied()
        self._made.hand_over()
        if strip == 0:
            weights.reserve(tile)
        for part in range(self.parts):
            source = self._weights((rows, SIDE), (0, part * SIDE))
            kernel.run("copy_out", [source], self.square(1, tile, part, first, rows))
        if is_last:
            weights.push()
        self._made.emptied()

    def _exponentials(self, tile, row):
        x, compute, scale = self._scores(self._strip), self.kernel.compute, SIDE**-0.5
        rows, columns = x.sizes[0], (self._peak, self._sum, self._new_peak, self._new_sum)
        peak, total, new_peak, new_sum = (column.blocks(row, rows) for column in columns)
        decay = self._decays.blocks(self.kernel.add(self._decays_of(tile), row), rows)
        compute("rowmax_single", [x], self._new_peak.values(row, rows), by_blocks=True)
        compute("maximum", [new_peak, peak], new_peak)
        compute("sub", [peak, new_peak], decay)
        compute("muls", [new_peak], peak, scalar=1.0)
        compute("sub", [x, self._new_peak.values(row, rows)], x)
        for value in (decay, x):
            compute("muls", [value], value, scalar=scale)
            compute("exp", [value], value)
        compute("cast", [x], self._weights(self._strip))
        compute("mul", [decay, total], total)
        compute("rowsum_single", [x], self._new_sum.values(row, rows), by_blocks=True)
        compute("add", [total, new_sum], total)

    def _update(self, tile):
        kernel, partial, part = self.kernel, self.handovers[2], self._partial((_HALF, SIDE))
        self._loaded.claim()
        partial.pop()
        kernel.run("copy_in", [self.square(2, tile, None, self._top, _HALF)], part)
        self._loaded.hand_over()
        decay = self._decays.values(self._decays_of(tile), _HALF)
        kernel.compute("mul", [self._total, decay], self._total)
        kernel.compute("add", [self._total, part], self._total)
        partial.free(tile)
        self._loaded.emptied()
