"""Paged attention, as in the decoding step of a language model.

The keys and values of all sequences lie in pages of one pool. How long each sequence is, and which
pages it has, are read from tensors, so one compiled program serves any batch at any lengths.
"""

import numpy as np

import tilec.frontend as tl
from tilec.tile_dialect.building import Builder

HEADS, DEPTH, PAGE = 16, 64, 32

b = Builder()
with b.function("paged_attention") as f:
    q = f.raw_tensor("q", ("batch", HEADS, DEPTH), "f16")
    k = f.raw_tensor("k", ("pages", PAGE, DEPTH), "f16")
    v = f.raw_tensor("v", ("pages", PAGE, DEPTH), "f16")
    table = f.raw_tensor("table", ("batch", "most_pages"), "i32")
    lengths = f.raw_tensor("lengths", ("batch",), "i32")
    out = b.raw_tensor(("batch", HEADS, DEPTH), "f32", name="out")

    with b.for_("batch", name="sequence") as batch:
        length = lengths[batch.index]
        queries = b.window(q, (batch.index, 0, 0), (HEADS, DEPTH))
        result = b.window(out, (batch.index, 0, 0), (HEADS, DEPTH))
        with b.if_(length == 0):
            b.assign(result, b.full((HEADS, DEPTH), 0))
            b.continue_()

        peak = b.variable(b.full((HEADS, 1), -np.inf), name="peak")
        total = b.variable(b.full((HEADS, 1), 0), name="total")
        weighted = b.variable(b.full((HEADS, DEPTH), 0), name="weighted")
        with b.for_(b.ceil_div(length, PAGE), name="step") as steps:
            page = table[batch.index, steps.index]
            # The last page is only partly filled. The valid shape flows on to the scores.
            filled = b.min(length - steps.index * PAGE, PAGE)
            keys = b.load(k, (page, 0, 0), (PAGE, DEPTH), valid=(filled, DEPTH))
            values = b.load(v, (page, 0, 0), (PAGE, DEPTH), valid=(filled, DEPTH))

            scores = b.a_mul_bt(queries, keys) * DEPTH**-0.5
            new_peak = b.maximum(peak, b.rowmax_single(scores))
            weights, decay = b.exp(scores - new_peak), b.exp(peak - new_peak)
            b.assign(peak, new_peak)
            b.assign(total, total * decay + b.rowsum_single(weights))
            b.assign(weighted, weighted * decay + b.cast(weights, dtype="f16") @ values)
        b.assign(result, weighted / total)
    b.return_(out)


def paged_attention(q, k, v, table, lengths):
    out = np.zeros(q.shape)
    for n in np.flatnonzero(lengths):
        keys, values = (x[table[n]].reshape(-1, DEPTH)[: lengths[n]].astype(float) for x in (k, v))
        weights = np.exp(q[n] @ keys.T * DEPTH**-0.5)
        out[n] = weights / weights.sum(-1, keepdims=True) @ values
    return out


kernel = tl.compile(b.module())
rng = np.random.default_rng(0)
for sizes in ([1], [0], [32, 33, 0, 100], [128, 7], []):
    count, most_pages = len(sizes), -(-max([*sizes, 1]) // PAGE)
    pool = (count * most_pages, PAGE, DEPTH)
    shapes = ((count, HEADS, DEPTH), pool, pool)
    inputs = [rng.standard_normal(shape).astype(np.float16) for shape in shapes]
    inputs.append(rng.permutation(pool[0]).reshape(count, most_pages).astype(np.int32))
    inputs.append(np.array(sizes, np.int32))
    # The weights are rounded to f16 for the second product.
    np.testing.assert_allclose(kernel(*inputs), paged_attention(*inputs), atol=1e-3)
    print(f"paged attention matches NumPy at lengths {sizes}")
