"""Flash attention: a softmax that is computed online, over tiles that a loop carries.

Each block of queries visits the keys block by block. It keeps the running maximum and sum of each
row and the weighted values so far, so the whole matrix of scores never exists.
"""

import numpy as np

import tilec.frontend as tl
from tilec.tile_dialect.building import Builder

QUERIES, KEYS, DEPTH = 128, 256, 64
BLOCK = 64

b = Builder()
with b.function("flash_attention") as f:
    q = f.raw_tensor("q", (QUERIES, DEPTH), "f16")
    k = f.raw_tensor("k", (KEYS, DEPTH), "f16")
    v = f.raw_tensor("v", (KEYS, DEPTH), "f16")
    out = b.raw_tensor((QUERIES, DEPTH), "f32", name="out")

    with b.for_(0, QUERIES, BLOCK, name="row") as rows:
        queries = b.window(q, (rows.index, 0), (BLOCK, DEPTH))
        start = b.full((BLOCK, 1), -np.inf), b.full((BLOCK, 1), 0), b.full((BLOCK, DEPTH), 0)
        with b.for_(0, KEYS, BLOCK, carried=start, name="key") as blocks:
            peak, total, weighted = blocks.carried
            keys = b.load(k, (blocks.index, 0), (BLOCK, DEPTH))
            values = b.load(v, (blocks.index, 0), (BLOCK, DEPTH))

            scores = b.a_mul_bt(queries, keys) * DEPTH**-0.5
            new_peak = b.maximum(peak, b.rowmax_single(scores))
            weights, decay = b.exp(scores - new_peak), b.exp(peak - new_peak)
            b.yield_(
                new_peak,
                total * decay + b.rowsum_single(weights),
                weighted * decay + b.cast(weights, dtype="f16") @ values,
            )
        _, total, weighted = blocks.results
        b.store(weighted / total, out, (rows.index, 0))
    b.return_(out)


def attention(q, k, v):
    scores = q @ k.T * DEPTH**-0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


rng = np.random.default_rng(0)
inputs = [rng.standard_normal((n, DEPTH)).astype(np.float16) for n in (QUERIES, KEYS, KEYS)]
result = tl.run(b.module(), *inputs)
# The weights are rounded to f16 for the second product.
np.testing.assert_allclose(result, attention(*(x.astype(np.float64) for x in inputs)), atol=1e-3)
print("flash attention matches NumPy")
