"""Where a tensor or a tile lies in global memory."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.ir import SSAValue

from ...tile_dialect.types.indices import Index, IndexMath, Indices
from ...tile_dialect.types.shaped import Shaped


class GmBuffer(NamedTuple):
    """A corner in a memref. The axes of what lies there are the memref's last ones."""

    memref: SSAValue
    origin: Indices

    @staticmethod
    def of(memref: SSAValue) -> GmBuffer:
        return GmBuffer(memref, (0,) * Shaped.of(memref).rank)

    def at(self, offsets: Indices, math: IndexMath) -> Indices:
        """The memref's offsets for offsets into what lies there."""
        padded: list[Index] = [*[0] * (len(self.origin) - len(offsets)), *offsets]
        return tuple(map(math.add, self.origin, padded))
