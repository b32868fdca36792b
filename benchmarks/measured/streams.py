"""The kernels that stream a tensor through the cores: elementwise ones, and bare loads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import pi, sqrt

from tilec.lowering.npu import Operand
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Pipe, Space
from tilec.tile_dialect.ops.call import DeclaredWindow
from tilec.tile_dialect.types.shaped import Shaped, ceil_div, round_up

from .kernel import Kernel


def add(kernel, z, x, y):
    kernel.run("add", [x, y], z)


def gelu(kernel, z, x):
    """The tanh form, as `x / (1 + exp(-sqrt(8 / pi) * (x + 0.044715 * x**3)))`."""
    for opcode, ins, *scalar in (
        ("mul", [x, x]),
        ("mul", [z, x]),
        ("muls", [z], 0.044715),
        ("add", [z, x]),
        ("muls", [z], -sqrt(8 / pi)),
        ("exp", [z]),
        ("adds", [z], 1.0),
        ("div", [x, z]),
    ):
        kernel.compute(opcode, ins, z, **dict(zip(["scalar"], scalar)))


@dataclass(frozen=True)
class Elementwise:
    """Each core takes one run of the elements, a tile at a time."""

    compute: Callable
    inputs: int
    dtype: DType
    elements: int
    cores: int
    tile: int
    slots: int
    bypass_l2: bool = False
    laps = None  # How much of the result must leave L2 depends on the size.

    @property
    def copies(self):
        return (self.inputs + 1) * ceil_div(self.elements, self.tile)

    def build(self, chip):
        count = self.inputs + 1
        kernel = Kernel(chip, [Shaped((1, self.elements), self.dtype)] * count, indices=2)
        *tensors, start, end = kernel.arguments
        # Some sources take more of ub than a program here can. Then the result gets one slot.
        needed = count * self.slots * self.dtype.bytes_of(self.tile)
        fits = needed <= chip.memories[Space.UB].addressable
        loaded = kernel.ring(Pipe.MTE2, Pipe.V, self.slots)
        computed = kernel.ring(Pipe.V, Pipe.MTE3, self.slots if fits else 1)
        rings = [*[loaded] * self.inputs, computed]
        slots = [ring.buffer(Space.UB, (1, self.tile), self.dtype) for ring in rings]
        with kernel.each(start, end, self.tile, [loaded, computed]) as at:
            size = 1, kernel.extent(at, end, self.tile)
            *tiles, result = (slot(size) for slot in slots)
            *sources, target = (Operand(tensor, (0, at), size) for tensor in tensors)
            loaded.claim()
            for source, tile in zip(sources, tiles):
                kernel.run("copy_in", [source], tile, bypass_l2=self.bypass_l2)
            loaded.hand_over()
            computed.claim()
            self.compute(kernel, result, *tiles)
            loaded.emptied()
            computed.hand_over()
            kernel.run("copy_out", [result], target)
            computed.emptied()
        share = round_up(ceil_div(self.elements, self.cores), chip.l2_line // self.dtype.size)
        return kernel.module(
            (
                (at, min(at + share, self.elements)),
                [DeclaredWindow(n, n == self.inputs, (0, at), (1, share)) for n in range(count)],
            )
            for at in range(0, self.elements, share)
        )


@dataclass(frozen=True)
class Load:
    """Each core loads one band of a matrix's rows, tile by tile, `passes` times."""

    dtype: DType
    space: Space
    rows: int
    columns: int
    cores: int
    tile: tuple[int, int]
    passes: int = 1
    parts: int = 1
    """The columns are cut into parts, and each has all its passes before the next."""
    whole: bool = False
    """Whether every core loads all the bands instead, bypassing L2."""
    staggered: bool = False
    """Whether each then starts at its own band."""

    @property
    def copies(self):
        height, width = self.tile
        reads = self.passes * (self.cores if self.whole else 1)
        return reads * ceil_div(self.rows, height) * ceil_div(self.columns, width)

    @property
    def laps(self):
        # What a second pass finds in L2 depends on the size.
        is_linear = self.passes == 1 and not self.whole
        return self.rows / (self.cores * self.tile[0]) if is_linear else None

    def cut(self, laps):
        return replace(self, rows=laps * self.cores * self.tile[0])

    def build(self, chip):
        """The sources load over one buffer with no flags, which is a race. Here the loads fill two
        halves of the memory in turn, so they never wait either. A tile that is larger than a half
        goes in bands, which cost the same in sum.
        """
        kernel = Kernel(chip, [Shaped((self.rows, self.columns), self.dtype)], indices=2)
        matrix, start, end = kernel.arguments
        (height, width), half = self.tile, chip.memories[self.space].free // 2
        while height > 1 and self._bytes(height) > half:
            height = ceil_div(height, 2)
        around = round_up(self.rows, height)
        part = ceil_div(self.columns, self.parts)
        batch = width * min(max(half // self._bytes(height), 1), ceil_div(part, width))
        ring = kernel.ring(Pipe.MTE2, Pipe.V if self.space is Space.UB else Pipe.MTE1, slots=2)
        slot = ring.buffer(self.space, (height, batch), self.dtype)
        for left in range(0, self.columns, part):
            right = min(left + part, self.columns)
            with (
                kernel.each(0, self.passes, 1, [ring]),
                kernel.each(start, end, height, [ring]) as at_row,
            ):
                row = kernel.sub(at_row, kernel.mul(kernel.div(at_row, around), around))
                rows = kernel.extent(row, kernel.min(end, self.rows), height)
                with kernel.each(0, right - left, batch, [ring]) as first:
                    span, origin = (
                        kernel.extent(first, right - left, batch),
                        kernel.add(left, first),
                    )
                    ring.claim()
                    with kernel.each(0, span, width, []) as at:
                        size = rows, kernel.extent(at, span, width)
                        source = Operand(matrix, (row, kernel.add(origin, at)), size)
                        kernel.run("copy_in", [source], slot(size, (0, at)), bypass_l2=self.whole)
                    ring.hand_over()
                    ring.emptied()
        share = ceil_div(self.rows, self.cores)
        bands = [(at, min(at + share, self.rows)) for at in range(0, self.rows, share)]
        if self.whole:
            firsts = (at // height * height * self.staggered for at, _ in bands)
            bands = [(first, first + around) for first in firsts]
        return kernel.module((band, [DeclaredWindow(0, False)]) for band in bands)

    def _bytes(self, height):
        return Shaped((height, self.tile[1]), self.dtype, self.space).storage_bytes
