"""The kernels of the ops that `Opcode.needs` cannot describe, found by opcode or family."""

from __future__ import annotations

from ...tile_dialect.ops.copy import WholeCopyOp
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.view import ReinterpretOp, ViewOp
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
from .graph import STORES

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


TILED_WITH_ANY_SIZE = (
    MatmulOp,
    ViewOp,
    WholeCopyOp,
    ReinterpretOp,
    *STORES,
    *layout_kernels.ANY_SIZE,
    *index_kernels.ANY_SIZE,
)
"""The ops whose tilers take tensors with a `?`. So does every op that is fused."""


def has_tiler(op: Opcode) -> bool:
    return tiler_of(op) is not None


def tiler_of(op: Opcode) -> Tiler | None:
    """That of the opcode, else of its nearest family."""
    return next((_TILERS[kind] for kind in type(op).__mro__ if kind in _TILERS), None)
