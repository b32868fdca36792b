"""Plans the sort of long rows: which kernels run, and what each leaves in global memory.

Runs lie back to back in a row, and only the last may be short. So nothing is ever padded, and no
value of the data can be mistaken for padding. No run keeps more than the k pairs that are wanted.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ....tile_dialect.ops.sort import GROUP
from ....tile_dialect.types.shaped import ceil_div
from ..indexing.grid import balanced


@dataclass(frozen=True)
class Round:
    """Turns each stretch of a row into one sorted run. All lengths count keys."""

    length: int
    """Of the row that it reads."""
    run: int
    """Of the sorted runs in that row."""
    stretch: int
    keep: int
    """Of the runs that it writes."""
    streams: bool = False
    """Whether a stretch is two runs that pass through ub piece by piece. If not, it is one tile."""

    @property
    def stretches(self) -> int:
        return ceil_div(self.length, self.stretch)

    @property
    def written(self) -> int:
        """The length of the row that it writes."""
        full = self.stretches - 1
        return full * self.keep + min(self.keep, self.length - full * self.stretch)


def rounds(length: int, run: int, k: int, tile: int) -> Iterator[Round]:
    """What leaves the first k of `length` keys in order, with at most `tile` keys in a tile."""
    stretch = balanced(length, tile, GROUP)
    last = Round(
        length, run if stretch % run == 0 or stretch == length else 1, stretch, min(k, stretch)
    )
    yield last
    while last.stretches > 1:
        length, run = last.written, last.keep
        if length <= tile or 2 * run <= tile:
            stretch = length if length <= tile else tile // run * run
            last = Round(length, run, stretch, min(k, stretch))
        else:
            last = Round(length, run, 2 * run, min(k, 2 * run, length), streams=True)
        yield last
