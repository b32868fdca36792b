"""The vendor's grouped matmul on 2201: `y = gelu(x @ w[group] * scale[group] * token_scale)`.

Cube cores take blocks of y in turn. Each tile of a block goes through a ring as i32, and the vector
cores take its strips in turn. The weights lie tile by tile, so that a panel is one run of bytes.
"""

from dataclasses import dataclass

from tilec.lowering.npu import Operand, Unit
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Core, Pipe, Space
from tilec.tile_dialect.ops.call import DeclaredWindow
from tilec.tile_dialect.types.shaped import Shaped

from .handover import Handover
from .kernel import Kernel

ROWS, COLUMNS, DEPTH = 128, 256, 128
"""Of one matmul."""
BLOCK_COLUMNS, PANEL = 1024, 4 * DEPTH
_STRIP = 24
GELU_SLOPE = 1.702
"""The source's GELU is `x * sigmoid(1.702 * x)`."""


@dataclass(frozen=True)
class GroupedMatmul:
    m: int
    k: int
    n: int
    groups: int
    cores: int
    vector_cores: int
    slots: int
    laps = None

    @property
    def copies(self):
        return self.m // ROWS * self.n // COLUMNS * (3 * -(-ROWS // _STRIP) + 5)

    @property
    def blocks(self):
        return self.m // ROWS * (self.n // BLOCK_COLUMNS)

    def build(self, chip):
        """The function takes x, w as `[groups * n / 256, k, 256]`, both scales, and y."""
        tensors = (
            Shaped((self.m, self.k), DType.I8),
            Shaped((self.groups * self.n // COLUMNS, self.k, COLUMNS), DType.I8),
            Shaped((self.groups, self.n), DType.F32),
            Shaped((self.m, 1), DType.F32),
            Shaped((self.m, self.n), DType.F16),
        )
        ring = Shaped((self.slots, ROWS, COLUMNS), DType.I32)
        kernel = Kernel(chip, tensors, indices=1, rings=[ring])
        for unit in Unit:
            with kernel.core(unit):
                (_Cube if unit is Unit.AIC else _Vector)(self, kernel).write()
        reads = [DeclaredWindow(number, False) for number in range(4)]
        return kernel.module(
            ((core,), [*reads, *map(self._window, range(core, self.blocks, self.cores))])
            for core in range(min(self.cores, self.blocks))
        )

    def _window(self, block):
        down, across = divmod(block, self.n // BLOCK_COLUMNS)
        return DeclaredWindow(4, True, (down * ROWS, across * BLOCK_COLUMNS), (ROWS, BLOCK_COLUMNS))


class _Program:
    """The loops that all three cores go through."""

    def __init__(self, matmul, kernel):
        self.matmul, self.kernel = matmul, kernel
        self.x, self.w, self.scales, self.token_scales, self.y, self.ring, _ = kernel.arguments
        self.handover = Handover(kernel, Core.AIC, 0, matmul.slots)

    def write(self):
        kernel, matmul = self.kernel, self.matmul
        across, tiles = matmul.n // BLOCK_COLUMNS, BLOCK_COLUMNS // COLUMNS
        self.begin()
        with kernel.each(kernel.arguments[-1], matmul.blocks, matmul.cores) as block:
            row = kernel.mul(kernel.div(block, across), ROWS)
            left = kernel.mul(kernel.remainder(block, across), BLOCK_COLUMNS)
            group = kernel.div(row, matmul.m // matmul.groups)
            done = kernel.mul(kernel.div(block, matmul.cores), tiles)
            for tile in range(tiles):
                place = group, row, kernel.add(left, tile * COLUMNS)
                self.tile(kernel.add(done, tile), *place, tile == 0, tile == tiles - 1)
        self.handover.close()


class _Cube(_Program):
    def begin(self):
        kernel = self.kernel
        self._left, self._right = (kernel.ring(Pipe.MTE2, Pipe.MTE1, 2) for _ in range(2))
        self._x = self._left.buffer(Space.L1, (ROWS, self.matmul.k), DType.I8)
        self._w = self._right.buffer(Space.L1, (PANEL, COLUMNS), DType.I8)
        self._l0 = kernel.ring(Pipe.MTE1, Pipe.M, 2)
        factors = ((ROWS, DEPTH), Space.L0A), ((DEPTH, COLUMNS), Space.L0B)
        self._factors = [
            [Operand.whole(kernel.buffer(Shaped(x, DType.I8, space))) for x, space in factors]
            for _ in range(2)
        ]
        self._l0c = kernel.ring(Pipe.M, Pipe.FIX, 1, unit_flag=True)
        self._sums = self._l0c.buffer(Space.L0C, (ROWS, COLUMNS), DType.I32)((ROWS, COLUMNS))

    def tile(self, message, group, row, column, is_first, is_last):
        """The rows of x stay in l1 for the whole block."""
        kernel, matmul = self.kernel, self.matmul
        if is_first:
            self._left.claim()
            sizes = ROWS, matmul.k
            kernel.run("copy_in", [Operand(self.x, (row, 0), sizes)], self._x(sizes))
            self._left.hand_over()
        self._l0c.claim()
        weights = kernel.div(kernel.add(kernel.mul(group, matmul.n), column), COLUMNS)
        for start in range(0, matmul.k, PANEL):
            self._right.claim()
            panel = Operand(self.w, (weights, start, 0), (1, PANEL, COLUMNS))
            kernel.run("copy_in", [panel], self._w((PANEL, COLUMNS)))
            self._right.hand_over()
            for k in range(0, PANEL, DEPTH):
                self._step(start + k, self._w((DEPTH, COLUMNS), (k, 0)))
            self._right.emptied()
        if is_last:
            self._left.emptied()
        self.handover.reserve(message)
        self._l0c.hand_over()
        slot = Operand(self.ring, (self.handover.slot(message), 0, 0), (1, ROWS, COLUMNS))
        kernel.run("copy_out", [self._sums], slot)
        self._l0c.emptied()
        self.handover.push()

    def _step(self, k, right):
        kernel = self.kernel
        self._l0.claim()
        for slot in self._l0.cases():
            kernel.run("l1_to_l0a", [self._x((ROWS, DEPTH), (0, k))], self._factors[slot][0])
            kernel.run("l1_to_l0b", [right], self._factors[slot][1])
        self._l0.hand_over()
        for slot in self._l0.cases():
            operands = [*self._factors[slot], *[self._sums] * (k > 0)]
            kernel.run("a_mulacc_b" if k else "a_mul_b", operands, self._sums)
        self._l0.emptied()


class _Vector(_Program):
    def begin(self):
        kernel, strip = self.kernel, (_STRIP, COLUMNS)
        self._by_tile, self._loaded = (kernel.ring(Pipe.MTE2, Pipe.V, 2) for _ in range(2))
        self._scale = self._by_tile.buffer(Space.UB, (1, COLUMNS), DType.F32)
        self._product = self._loaded.buffer(Space.UB, strip, DType.I32)
        self._token_scale = self._loaded.buffer(Space.UB, (_STRIP, 1), DType.F32)
        self._made = kernel.ring(Pipe.V, Pipe.MTE3, 2)
        self._result = self._made.buffer(Space.UB, strip, DType.F16)
        self._scratch = [kernel.buffer(Shaped(strip, DType.F32, Space.UB)) for _ in range(2)]

    def tile(self, message, group, row, column, is_first, is_last):
        """With one vector core at work, the other only answers the flags."""
        kernel, scale, sharers = self.kernel, self._scale((1, COLUMNS)), self.matmul.vector_cores
        own = range(kernel.unit.sub_block * _STRIP, ROWS, sharers * _STRIP)
        own = own if kernel.unit.sub_block < sharers else ()
        self._by_tile.claim()
        kernel.run("copy_in", [Operand(self.scales, (group, column), scale.sizes)], scale)
        self._by_tile.hand_over()
        self.handover.pop()
        for top in own:
            sizes = min(_STRIP, ROWS - top), COLUMNS
            source = Operand(self.ring, (self.handover.slot(message), top, 0), (1, *sizes))
            self._strip(source, scale, Operand(self.y, (kernel.add(row, top), column), sizes))
        self._by_tile.emptied()
        self.handover.free(message)

    def _strip(self, source, scale, target):
        kernel, compute, sizes = self.kernel, self.kernel.compute, target.sizes
        product, token_scale = self._product(sizes), self._token_scale((sizes[0], 1))
        x, other = (Operand(buffer, (0, 0), sizes) for buffer in self._scratch)
        self._loaded.claim()
        kernel.run("copy_in", [source], product)
        scales = Operand(self.token_scales, (target.offsets[0], 0), token_scale.sizes)
        kernel.run("copy_in", [scales], token_scale)
        self._loaded.hand_over()
        compute("expand", [token_scale], other)
        compute("cast", [product], x)
        self._loaded.emptied()
        compute("mul", [x, scale], x)
        compute("mul", [x, other], x)
        compute("muls", [x], other, scalar=-GELU_SLOPE)
        compute("exp", [other], other)
        compute("adds", [other], other, scalar=1.0)
        compute("div", [x, other], x)
        self._made.claim()
        compute("cast", [x], self._result(sizes))
        self._made.hand_over()
        kernel.run("copy_out", [self._result(sizes)], target)
        self._made.emptied()
