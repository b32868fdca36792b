"""`simplify-tensors`: brings masks and the unpacking of weights to the forms that kernels do best.

    %bias = tile.where_ss %seen {true_value = 0.0, false_value = -inf} : (!mask) -> !scores
    %masked = tile.add %scores, %bias : (!scores, !scores) -> !scores

becomes, where `%seen` compares indices and a softmax follows,

    %masked = tile.where_ts %seen, %scores {scalar = -inf} : (!mask, !scores) -> !scores

It works on whole tensors. No value changes, except that a NaN which such a mask hides is not read.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from .tensor import masks, quantised
from .tensor.rewriting import apply_patterns


@dataclass(frozen=True)
class SimplifyTensors(ModulePass):
    """Makes masks plain comparisons, and unpacks quantised weights in few, narrow ops."""

    name = "simplify-tensors"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, (*masks.PATTERNS, *quantised.PATTERNS))
