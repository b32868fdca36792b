"""The kernels of the ops that `Opcode.needs` cannot describe, found by opcode or family."""

from __future__ import annotations

from ...tile_dialect.ops.opcode import Opcode
from . import (
    conv_kernels,
    cube_kernel,
    generate_kernels,
    index_kernels,
    layout_kernels,
    quantize_kernels,
    sort_kernels,
    view_kernels,
)
from .emission import Tiler, Tilers

_TILERS: Tilers = {
    **conv_kernels.TILERS,
    **cube_kernel.TILERS,
    **generate_kernels.TILERS,
    **index_kernels.TILERS,
    **layout_kernels.TILERS,
    **quantize_kernels.TILERS,
    **sort_kernels.TILERS,
    **view_kernels.TILERS,
}


def tiler_of(op: Opcode) -> Tiler | None:
    """That of the opcode, else of its nearest family."""
    return next((_TILERS[kind] for kind in type(op).__mro__ if kind in _TILERS), None)
