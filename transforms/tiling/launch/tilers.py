"""The kernels of the ops that stand outside every `tile.kernel`, found by opcode or family."""

from __future__ import annotations

from ....tile_dialect.ops.copy import WholeCopyOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.view import ReinterpretOp, ViewOp
from ..bufferize.buffers import Tiler, Tilers
from ..graph.nodes import STORES
from ..library import conv_kernels, index, layout, masks_and_pads, quantize, sort, view

_TILERS: Tilers = {
    **conv_kernels.TILERS,
    **masks_and_pads.TILERS,
    **index.TILERS,
    **layout.TILERS,
    **quantize.TILERS,
    **sort.TILERS,
    **view.TILERS,
}


TILED_WITH_ANY_SIZE = (
    ViewOp,
    WholeCopyOp,
    ReinterpretOp,
    *STORES,
    *layout.ANY_SIZE,
    *index.ANY_SIZE,
)
"""The ops whose tilers take tensors with a `?`. So does every op that is fused."""


def has_tiler(op: Opcode) -> bool:
    return tiler_of(op) is not None


def tiler_of(op: Opcode) -> Tiler | None:
    """That of the opcode, else of its nearest family."""
    return next((_TILERS[kind] for kind in type(op).__mro__ if kind in _TILERS), None)
