"""The sort family, on whole tensors and in leaves written by hand.

With no tolerance, equal pair rows have equal index bits, unless those spell a NaN.
"""

import numpy as np
from ml_dtypes import bfloat16

from support import tensor_type
from support.opcode_cases import Case, misuse, on_tensors, on_tiles

rng = np.random.default_rng(0)


def data(*shape, dtype=np.float32):
    """Many ties, and both infinities."""
    return rng.choice([-np.inf, np.inf, -0.0, *range(-20, 20)], shape).astype(dtype)


def first(x, k=None, descending=True, axis=-1, start=0):
    """The first k values and their indices, by Python's stable sort."""

    def ranked(row):
        return sorted(range(len(row)), key=row.tolist().__getitem__, reverse=descending)[:k]

    indices = np.apply_along_axis(ranked, axis, x.astype(np.float32))
    return np.take_along_axis(x, indices, axis), (indices + start).astype(np.int32)


def pairs(keys, indices):
    row = np.empty((*keys.shape[:-1], 2 * keys.shape[-1]), np.float32)
    row[..., ::2], row.view(np.int32)[..., 1::2] = keys, indices
    return row


def runs(x, size, start=0):
    """A pair row of sorted runs."""
    starts = range(0, x.shape[-1], size)
    return np.concatenate(
        [pairs(*first(x[..., n : n + size], start=start + n)) for n in starts], -1
    )


def whole(opcode, xs, attributes, expected, *tile):
    inputs = xs if isinstance(xs, list) else [xs]
    return on_tensors(opcode, inputs, attributes, expected, tiles={"vec_tile": tile})


X, ROW, LONG, CUBE = data(5, 100), data(1, 128), data(2, 20000), data(3, 70, 5)
HALF, BRAIN = data(3, 150, dtype=np.float16), data(3, 150, dtype=bfloat16)
LOWEST = np.full((2, 70), -np.inf, np.float32)
SORTED, ONE_RUN = pairs(*first(X)), pairs(*first(ROW))
TAGS = rng.integers(-(2**31), 2**31, ROW.shape, np.int32)
QUARTERS = [runs(X[:, a:b], 100, a) for a, b in ((0, 40), (40, 64), (64, 100), (64, 100))]
HALVES = np.hstack([runs(X[:, :30], 100), runs(X[:, 30:], 100, 30)])
A, B = data(5, 40), data(5, 40)
AT_A, AT_B = (rng.integers(0, 1000, A.shape, np.int32) for _ in range(2))


def merged(x, tags, descending):
    values, indices = first(x, descending=descending)
    return values, np.take_along_axis(tags, indices, -1)


def swapped(stays):
    return tuple(np.where(stays, a, b) for a, b in ((A, B), (AT_A, AT_B), (B, A), (AT_B, AT_A)))


FROM_A_MEMREF = """
    func.func @f(%x: memref<5x100xf32>) -> (tensor<5x100xf32>, tensor<5x100xi32>) {
      %v, %i = tile.sort_ub %x {axis = 0}
        : (memref<5x100xf32>) -> (tensor<5x100xf32>, tensor<5x100xi32>)
      func.return %v, %i : tensor<5x100xf32>, tensor<5x100xi32>
    }"""

CASES = [
    whole("bitsort", X, "{descending, offset = 7}", runs(X, 32, 7), 2, 40),
    on_tiles("bitsort", [X], [[4, 70]], ", %two", (5, 200), runs(-X[:4, :70], 32, 2)),
    whole("mrgsort", runs(X, 32), "{merge_size = 32, k = 50}", SORTED[:, :100], 2, 64),
    on_tiles("mrgsort", [runs(X, 32)], [[5, 200]], "{k = 9}", (5, 18), SORTED[:, :18]),
    on_tiles("mrgsort", [runs(X, 32)], [[3, 128]], "{k = 80}", (5, 160), runs(X[:3, :64], 64)),
    whole("tiledmrgsort", QUARTERS, "{valid_inputs = 3, k = 70}", SORTED[:, :140]),
    on_tiles(
        "tiledmrgsort",
        QUARTERS,
        [list(x.shape) for x in QUARTERS],
        "{valid_inputs = 3, k = 70}",
        (5, 140),
        SORTED[:, :140],
    ),
    whole("twotilemrgsort", HALVES, "{first_length = 60}", SORTED),
    whole("twotilemrgsort", HALVES, "{first_length = 200}", HALVES),
    on_tiles("twotilemrgsort", [HALVES], [[5, 200]], "{first_length = 60}", (5, 200), SORTED),
    whole("extract", SORTED, "{k = 45, is_index = true}", first(X, 45)[1], 2, 32),
    on_tiles("extract", [SORTED], [[4, 20]], "{k = 16}", (5, 16), -first(X[:4], 10)[0]),
    whole("extract_single", SORTED, "{is_index = false, descending = false}", -first(X)[0]),
    on_tiles("extract_single", [SORTED], [[5, 200]], "", (5, 100), first(X)[1]),
    whole("topk", LONG, "{k = 50, descending = true}", first(LONG, 50)),
    whole("topk", LONG, "{k = 13001}", first(LONG, 13001, False)),
    whole("topk", LOWEST, "{k = 69, descending}", first(LOWEST, 69), 1, 32),
    whole("topk", CUBE, "{axis = 1, descending}", first(CUBE, 7, axis=1), 4, 24),
    on_tiles("topk", [X], [[4, 37]], "{k = 8, descending}", (5, 8), first(X[:4, :37], 8)),
    on_tiles("topk", [X], [[4, 3]], "", (5, 8), first(X[:4, :3], 8, False), tensor_type),
    whole("radix_select", BRAIN, "{k = 10, descending}", first(BRAIN, 10), 2, 32),
    on_tiles("radix_select", [HALF], [[3, 99]], "{k = 5}", (3, 5), first(HALF[:, :99], 5, False)),
    whole("sort_ub", HALF, "{axis = -1, descending}", first(HALF), 2, 64),
    on_tiles("sort_ub", [X], [[4, 61]], "{descending}", (5, 100), first(X[:4, :61]), tensor_type),
    Case("sort_ub", FROM_A_MEMREF, [X], list(first(X, None, False, 0))),
    whole("argsort", LONG, "{descending = false}", first(LONG, None, False)[1]),
    on_tiles("argsort", [X], [[5, 61]], "{descending}", (5, 100), first(X[:, :61])[1]),
    whole("topk_sort", ROW, "{start_index = 3}", runs(ROW, 128, 384), 1, 64),
    on_tiles("topk_sort", [ROW], [[1, 90]], ", %two", (1, 256), runs(ROW[:, :90], 128, 256)),
    whole("topk_merge", runs(ROW, 48), "{merge_size = 48}", ONE_RUN, 1, 64),
    on_tiles("topk_merge", [runs(ROW, 32)], [[1, 256]], "{merge_size = 32}", (1, 256), ONE_RUN),
    whole("topk_extract", ONE_RUN, "{k = 12}", first(ROW, 12)[0]),
    on_tiles("topk_extract", [ONE_RUN], [[1, 256]], "{is_index}", (1, 12), first(ROW, 12)[1]),
    whole("sort", ROW, "{start_index = 1}", first(ROW, None, False, start=128)),
    on_tiles("sort", [ROW], [[1, 128]], ", %two {descending}", (1, 128), first(ROW, start=256)),
    whole("merge", [ROW, TAGS], "{full_sort}", merged(ROW, TAGS, False), 1, 64),
    on_tiles(
        "merge",
        [ROW, TAGS],
        [[1, 100], [1, 128]],
        "{descending}",
        (1, 128),
        merged(ROW[:, :100], TAGS, True),
    ),
    whole("compare_swap", [A, AT_A, B, AT_B], "{descending}", swapped(A >= B), 2, 24),
    on_tiles("compare_swap", [A, AT_A, B, AT_B], [[5, 40]] * 4, "", (5, 40), swapped(A <= B)),
]

F, N = "tile<1x64xf32>", "tile<1x64xi32>"

MISUSES = [
    misuse("bitsort", F, F, "must have shape 1x128"),
    misuse("bitsort", F, "tile<1x128xf32>", "from 0 up", "{offset = -1}"),
    misuse("mrgsort", "tile<1x63xf32>", "tile<1x8xf32>", "no whole number of pairs", "{k = 4}"),
    misuse("tiledmrgsort", f"{F} {F} {F} {F}", F, "2 to 4, not 1", "{valid_inputs = 1}"),
    misuse("twotilemrgsort", F, F, "counts slots", "{first_length = 7}"),
    misuse("extract", F, F, "cannot take 64 of 32 pairs", "{k = 64}"),
    misuse("extract_single", F, "tile<1x32xf32>", "must be i32", "{is_index}"),
    misuse("topk", F, "tile<1x65xf32> tile<1x65xi32>", "cannot take 65 of 64", "{k = 65}"),
    misuse("topk", "tile<1x64xf16>", f"tile<1x64xf16> {N}", "unless algorithm"),
    misuse("radix_select", F, f"{F} {N}", "at least 1", "{k = 0}"),
    misuse("sort_ub", "ub<1x64xf32>", f"{F} {N}", "whole tensors"),
    misuse("argsort", F, N, "has no axis 2", "{axis = 2}"),
    misuse("topk_sort", "tile<2x64xf32>", "tile<2x128xf32>", "a single row"),
    misuse("topk_sort", f"{F} f32", "tile<1x128xf32>", "must be an integer"),
    misuse("topk_merge", F, F, "'merge_size' must be", "{merge_size = 0}"),
    misuse("topk_extract", F, "tile<1x16xf32>", "must have shape 1x8", "{k = 8}"),
    misuse("sort", "tile<1x48xf32>", "tile<1x48xf32> tile<1x48xi32>", "a power of two"),
    misuse("merge", f"{F} {F}", f"{F} {N}", "operand 1 must be i32"),
    misuse("compare_swap", f"{F} {N} {F} {N}", f"{F} {N}", "gives 4 result(s)"),
]
