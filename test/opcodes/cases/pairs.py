"""Folds of whole tensors that differ in shape, and products of bf16."""

import numpy as np
from ml_dtypes import bfloat16

from support.opcode_cases import on_tensors

rng = np.random.default_rng(5)
A, B = (rng.standard_normal(shape, np.float32) for shape in ((300, 500), (300, 320)))
I0, I1 = (rng.integers(99, size=x.shape, dtype=np.int32) for x in (A, B))
POWERS = 2.0 ** rng.integers(-1, 2, (9, 40))


def with_corner(x, corner):
    return np.concatenate([corner, x[:, 320:]], 1)


CASES = [
    on_tensors("pairsum", [A, B], "", with_corner(A, A[:, :320] + B), tiles={}),
    on_tensors(
        "pairargmax",
        [A, I0, B, I1],
        "",
        (
            with_corner(A, np.maximum(A[:, :320], B)),
            with_corner(I0, np.where(A[:, :320] >= B, I0[:, :320], I1)),
        ),
        tiles={},
    ),
    *(
        on_tensors(
            opcode,
            [POWERS.astype(bfloat16)],
            f"{{axis = {axis}}}",
            POWERS.prod(axis, keepdims=True).astype(bfloat16),
        )
        for opcode, axis in (("rowprodline", 0), ("rowprod_single", 1))
    ),
]

MISUSES = [(on_tensors("pairsum", [B, A], "", B).text, "must fit inside")]
