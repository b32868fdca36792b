"""The kernels that stream a tensor through the cores: an add, and loads with nothing after them."""

from dataclasses import dataclass, replace

from tilec.lowering.npu import Operand
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware import Pipe, Space
from tilec.tile_dialect.ops.call import DeclaredWindow
from tilec.tile_dialect.shaped import Shaped, ceil_div, round_up

from .kernel import Kernel


@dataclass(frozen=True)
class Add:
    """`z = x + y`. Each core takes one run of the elements, a tile at a time."""

    dtype: DType
    elements: int
    cores: int
    tile: int
    slots: int
    laps = None  # How much of z must leave L2 depends on the size.

    @property
    def copies(self):
        return 3 * ceil_div(self.elements, self.tile)

    def build(self, chip):
        kernel = Kernel(chip, [Shaped((1, self.elements), self.dtype)] * 3, indices=2)
        *tensors, start, end = kernel.arguments
        # Some sources fill ub to the last byte, reserved part and all. Then the sum gets one slot.
        fits = 3 * self.slots * self.dtype.bytes_of(self.tile) <= chip.memories[Space.UB].free
        loaded = kernel.ring(Pipe.MTE2, Pipe.V, self.slots)
        summed = kernel.ring(Pipe.V, Pipe.MTE3, self.slots if fits else 1)
        slots = [x.buffer(Space.UB, (1, self.tile), self.dtype) for x in (loaded, loaded, summed)]
        with kernel.each(start, end, self.tile, [loaded, summed]) as at:
            size = 1, kernel.extent(at, end, self.tile)
            x, y, z = (slot(size) for slot in slots)
            from_x, from_y, to_z = (Operand(tensor, (0, at), size) for tensor in tensors)
            loaded.claim()
            kernel.run("copy_in", [from_x], x)
            kernel.run("copy_in", [from_y], y)
            loaded.hand_over()
            summed.claim()
            kernel.run("add", [x, y], z)
            loaded.emptied()
            summed.hand_over()
            kernel.run("copy_out", [z], to_z)
            summed.emptied()
        share = round_up(ceil_div(self.elements, self.cores), chip.l2_line // self.dtype.size)
        return kernel.module(
            (
                (at, min(at + share, self.elements)),
                [DeclaredWindow(n, n == 2, (0, at), (1, share)) for n in range(3)],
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

    @property
    def copies(self):
        height, width = self.tile
        return self.passes * ceil_div(self.rows, height) * ceil_div(self.columns, width)

    @property
    def laps(self):
        # What a second pass finds in L2 depends on the size.
        return self.rows / (self.cores * self.tile[0]) if self.passes == 1 else None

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
        part = ceil_div(self.columns, self.parts)
        batch = width * min(max(half // self._bytes(height), 1), ceil_div(part, width))
        ring = kernel.ring(Pipe.MTE2, Pipe.V if self.space is Space.UB else Pipe.MTE1, slots=2)
        slot = ring.buffer(self.space, (height, batch), self.dtype)
        for left in range(0, self.columns, part):
            right = min(left + part, self.columns)
            with (
                kernel.each(0, self.passes, 1, [ring]),
                kernel.each(start, end, height, [ring]) as row,
            ):
                rows = kernel.extent(row, end, height)
                with kernel.each(0, right - left, batch, [ring]) as first:
                    span, origin = (
                        kernel.extent(first, right - left, batch),
                        kernel.add(left, first),
                    )
                    ring.claim()
                    with kernel.each(0, span, width, []) as at:
                        size = rows, kernel.extent(at, span, width)
                        source = Operand(matrix, (row, kernel.add(origin, at)), size)
                        kernel.run("copy_in", [source], slot(size, (0, at)))
                    ring.hand_over()
                    ring.emptied()
        share = ceil_div(self.rows, self.cores)
        return kernel.module(
            ((at, min(at + share, self.rows)), [DeclaredWindow(0, False)])
            for at in range(0, self.rows, share)
        )

    def _bytes(self, height):
        return Shaped((height, self.tile[1]), self.dtype, self.space).storage_bytes
