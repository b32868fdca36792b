"""The hand-tuned top-k: a core takes a band of rows, two at a time, with double buffers.

For each row the source sorts groups of 32, merges them, and takes the pairs apart. Those steps are
what one `topk` instruction stands for.
"""

from dataclasses import dataclass

from tilec.lowering.npu import BarrierOp, Operand
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Pipe, Space
from tilec.tile_dialect.ops.call import DeclaredWindow
from tilec.tile_dialect.ops.sort import PAIR_BYTES
from tilec.tile_dialect.types.shaped import Shaped, ceil_div

from .kernel import Kernel

ROWS = 2


@dataclass(frozen=True)
class Topk:
    dtype: DType
    rows: int
    columns: int
    pitch: int
    k: int
    cores: int
    laps = None

    @property
    def copies(self):
        return 3 * ceil_div(self.rows, ROWS)

    def build(self, chip):
        """The function takes x, and the values and indices of the largest of each row."""
        dtypes = self.dtype, DType.I32
        results = [Shaped((self.rows, self.k), dtype) for dtype in dtypes]
        kernel = Kernel(chip, [Shaped((self.rows, self.pitch), self.dtype), *results], indices=2)
        x, *outputs, start, end = kernel.arguments
        loaded, chosen = kernel.ring(Pipe.MTE2, Pipe.V, 2), kernel.ring(Pipe.V, Pipe.MTE3, 2)
        keys = loaded.buffer(Space.UB, (ROWS, self.columns), self.dtype)
        slots = [chosen.buffer(Space.UB, (ROWS, self.k), dtype) for dtype in dtypes]
        pairs = kernel.buffer(Shaped((1, ROWS * self.columns * PAIR_BYTES), DType.U8, Space.UB))
        options = {"k": self.k, "descending": True, "algorithm": "radix_select"}
        with kernel.each(start, end, ROWS, [loaded, chosen]) as row:
            rows = kernel.extent(row, end, ROWS)
            tile, best = keys((rows, self.columns)), [slot((rows, self.k)) for slot in slots]
            loaded.claim()
            kernel.run("copy_in", [Operand(x, (row, 0), tile.sizes)], tile)
            loaded.hand_over()
            chosen.claim()
            kernel.run("topk", [tile], *best, scratch=[Operand.whole(pairs)], **options)
            kernel.insert(BarrierOp.get(Pipe.V))
            loaded.emptied()
            chosen.hand_over()
            for source, output in zip(best, outputs):
                kernel.run("copy_out", [source], Operand(output, (row, 0), source.sizes))
            chosen.emptied()
        share = ceil_div(self.rows, self.cores)
        return kernel.module(
            (
                (at, min(at + share, self.rows)),
                [DeclaredWindow(n, n > 0, (at, 0), (share, self.pitch)) for n in range(3)],
            )
            for at in range(0, self.rows, share)
        )
