"""`fold-into-matmuls`: gives the cube the work around a product that it can do for nothing.

    %t = tile.transpose_vnchwconv %w : (!w) -> !wt
    %p = tile.a_mul_b %x, %t : (!x, !wt) -> !f32
    %s = tile.add %p, %bias : (!f32, !row) -> !f32
    %r = tile.relu %s : (!f32) -> !f32
    %y = tile.cast %r : (!f32) -> !f16

becomes

    %y = tile.a_mul_bt %x, %w, %bias {relu} : (!x, !w, !row) -> !f16

It works on matmuls and convolutions of whole tensors, and before `auto-cast`, whose casts would
hide the chains. A bias becomes the first term of the sum and not the last, and the order of a sum
is unspecified. A factor that is constant along the sum may move behind it (`tensor/factors.py`).
Every other rounding that the program asks for stays.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .tensor import epilogue, factors, layouts, operands
from .tensor.rewriting import apply_patterns


@dataclass(frozen=True)
class FoldIntoMatmuls(ModulePass):
    """Folds transposes, biases, ReLUs, scales and casts into matmuls and convolutions."""

    name = "fold-into-matmuls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(
            op, (*epilogue.PATTERNS, *layouts.PATTERNS, *operands.PATTERNS, *factors.PATTERNS)
        )
