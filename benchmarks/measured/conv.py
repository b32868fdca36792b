"""The hand-tuned convolution: NC1HWC0 maps, fractal weights, stride 1, and a square filter.

A core takes one image and one run of the output channels, an l0c tile at a time. For each tile it
loads a few channel blocks of the map and of the weights, and moves one step of k at a time into l0.
"""

from dataclasses import dataclass

from tilec.lowering.npu import BarrierOp, Operand
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import FRACTAL_ROWS, Pipe, Space
from tilec.tile_dialect.ops.call import DeclaredWindow
from tilec.tile_dialect.ops.matmul import result_fractals
from tilec.tile_dialect.types.shaped import Shaped, ceil_div

from .kernel import CannotRebuildError, Kernel

C0 = DType.F16.c0


@dataclass(frozen=True)
class Conv:
    """In f16. The padding keeps the size of the map."""

    maps: tuple[int, int, int, int]
    """Images, channel blocks, height and width."""
    channels: int
    """Of the result."""
    filter: int
    cores: int
    tile: tuple[int, int, int]
    """The m, n and k of one matmul."""
    steps: int
    """How many matmuls one load serves."""
    laps = None

    @property
    def blocks(self):
        """The channel blocks of one load."""
        return self.steps * self.tile[2] // (self.filter**2 * C0)

    @property
    def copies(self):
        images, blocks, height, width = self.maps
        tiles = images * ceil_div(height * width, self.tile[0]) * self.channels // self.tile[1]
        return 2 * tiles * blocks // max(self.blocks, 1)

    def build(self, chip):
        """The function takes the maps, the weights, and the result with its two axes as one."""
        images, blocks, height, width = self.maps
        share, area = self.channels * images // self.cores, self.filter**2
        whole_blocks = self.blocks * area * C0 == self.steps * self.tile[2]
        if not whole_blocks or blocks % self.blocks or self.cores % images or share % self.tile[1]:
            raise CannotRebuildError("its tiles do not divide its channels and cores")
        shapes = (
            (*self.maps, C0),
            (blocks * area, self.channels // FRACTAL_ROWS, FRACTAL_ROWS, C0),
            (images, self.channels // C0, 1, height * width, C0),
        )
        kernel = Kernel(chip, [Shaped(shape, DType.F16) for shape in shapes], indices=2)
        _Leaf(self, kernel, chip).write(share)
        reads, part = [DeclaredWindow(n, False) for n in (0, 1)], (1, share // C0, *shapes[2][2:])
        return kernel.module(
            ((image, first), [*reads, DeclaredWindow(2, True, (image, first // C0, 0, 0, 0), part)])
            for image in range(images)
            for first in range(0, self.channels, share)
        )


class _Leaf:
    def __init__(self, conv, kernel, chip):
        self._conv, self._kernel = conv, kernel
        (m, n, k), (*_, height, width) = conv.tile, conv.maps
        self._l1 = [kernel.ring(Pipe.MTE2, Pipe.MTE1, slots=2) for _ in range(2)]
        self._l0 = kernel.ring(Pipe.MTE1, Pipe.M, slots=2)
        self._l0c = kernel.ring(Pipe.M, Pipe.FIX, slots=1)
        self._rings = [*self._l1, self._l0]
        map_tile = 1, conv.blocks, ceil_div(m, width) + conv.filter, width, C0
        self._weight_tile = conv.steps * k // C0, n // FRACTAL_ROWS, FRACTAL_ROWS, C0
        self._map = self._l1[0].buffer(Space.L1, map_tile, DType.F16)
        self._weights = self._l1[1].buffer(Space.L1, self._weight_tile, DType.F16)
        self._a, self._b = (
            [kernel.buffer(Shaped(shape, DType.F16, space)) for _ in range(2)]
            for shape, space in (((m, k), Space.L0A), ((k, n), Space.L0B))
        )
        self._sums = self._l0c.buffer(Space.L0C, (m, n), DType.F32)
        edge = height * width % m or m, n
        self._may_overlap = result_fractals(edge) < chip.overlapping_matmul_fractals

    def write(self, share):
        conv, kernel = self._conv, self._kernel
        (m, n, _), (_, blocks, height, width) = conv.tile, conv.maps
        *_, y, image, first = kernel.arguments
        with (
            kernel.each(0, height * width, m, self._rings) as place,
            kernel.each(first, kernel.add(first, share), n, self._rings) as channel,
        ):
            places = kernel.extent(place, height * width, m)
            sums = self._sums((places, n))
            self._l0c.claim()
            with kernel.each(0, blocks, conv.blocks, self._rings) as block:
                operands = self._load(block, place, places, channel)
                for step in range(conv.steps):
                    self._step(block, step, *operands, sums)
                for ring in self._l1:
                    ring.emptied()
            self._l0c.hand_over()
            corner = image, kernel.div(channel, C0), 0, place, 0
            kernel.run("l0c_copy_out_conv", [sums], Operand(y, corner, (1, n // C0, 1, places, C0)))
            self._l0c.emptied()

    def _load(self, block, place, places, channel):
        """Gives the map and the weights in l1, and the row of the im2col matrix for `place`."""
        conv, kernel = self._conv, self._kernel
        (*_, height, width), halo = conv.maps, conv.filter // 2
        x, w, _, image, _ = kernel.arguments
        last = kernel.div(kernel.add(place, kernel.sub(places, 1)), width)
        top = kernel.max(kernel.sub(kernel.div(place, width), halo), 0)
        rows = kernel.sub(kernel.min(kernel.add(last, halo + 1), height), top)
        corner = kernel.mul(block, conv.filter**2), kernel.div(channel, FRACTAL_ROWS), 0, 0
        sources = (
            Operand(x, (image, block, top, 0, 0), (1, conv.blocks, rows, width, C0)),
            Operand(w, corner, self._weight_tile),
        )
        targets = self._map(sources[0].sizes), self._weights(self._weight_tile)
        for ring, source, target in zip(self._l1, sources, targets):
            ring.claim()
            kernel.run("l1_copy_in_conv", [source], target)
            ring.filled()
        return *targets, kernel.value(kernel.sub(place, kernel.mul(top, width)))

    def _step(self, block, step, maps, weights, m_start, sums):
        conv, kernel, (_, n, k) = self._conv, self._kernel, self._conv.tile
        slides = {"filters": (conv.filter,) * 2, "pads": (conv.filter // 2,) * 4}
        self._l0.claim()
        for ring in self._l1 if step == 0 else ():
            ring.wait()
        for slot in self._l0.cases():
            a = Operand(self._a[slot], (0, 0), (sums.sizes[0], k))
            b = Operand(self._b[slot], (0, 0), (k, n))
            kernel.run("load3d_conv", [maps], a, scalars=[m_start], k_start=step * k, **slides)
            kernel.run("load2d_conv", [weights], b, k_start=step * k)
            self._l0.hand_over()
            if self._may_overlap:
                kernel.insert(BarrierOp.get(Pipe.M))
            for is_first in kernel.zero_or_not(block) if step == 0 else [False]:
                if is_first:
                    kernel.run("a_mul_b", [a, b], sums)
                else:
                    kernel.run("a_mulacc_b", [a, b, sums], sums)
        self._l0.emptied()
