"""The generate family, but for vec_dup."""

import numpy as np

from support.opcode_cases import SMALL_TILES, Case, on_tensors

rng = np.random.default_rng(0)
x = rng.standard_normal((9, 50)).astype(np.float32)
large = rng.integers(-99, 99, (300, 410)).astype(np.int32)
five = rng.integers(1, 99, (2, 1, 2, 7, 30)).astype(np.int8)
labels = rng.integers(-1, 52, (3, 7)).astype(np.int16)


def philox(key, counter, rounds, count):
    """One block at a time, in Python's integers."""
    words = []
    for block in range(counter, counter + count // 4 + 1):
        c = [block >> shift & 0xFFFFFFFF for shift in (0, 32, 64, 96)]
        k0, k1 = key & 0xFFFFFFFF, key >> 32
        for _ in range(rounds):
            (h0, l0), (h1, l1) = divmod(0xD2511F53 * c[0], 2**32), divmod(0xCD9E8D57 * c[2], 2**32)
            c = [h1 ^ c[1] ^ k0, l1, h0 ^ c[3] ^ k1, l0]
            k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
        words += c
    return np.array(words[:count])


def fractions(words, bits, dtype):
    return (np.array(words) % 2**bits / 2**bits).astype(dtype)


# The known answer that Random123 publishes for a zero key and counter.
ZERO_BLOCK = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
KEY = 0xFEDCBA9876543210

CAUSAL = """
    !t = tensor<9x50xf32>
    func.func @f(%x: !t, %past: i32) -> tensor<9x1xf32> {
      %ones = tile.vec_dup {scalar = 1.0} : () -> !t
      %seen = tile.triul %ones, %past : (!t, i32) -> !t
      %mask = tile.cmps %seen {predicate = "gt", scalar = 0.0} : (!t) -> tensor<9x50xi1>
      %kept = tile.where_ts %mask, %x {scalar = 0xFF800000 : f32} : (tensor<9x50xi1>, !t) -> !t
      %max = tile.rowmax_single %kept {axis = -1} : (!t) -> tensor<9x1xf32>
      func.return %max : tensor<9x1xf32>
    }"""
seen_max = np.array([[x[n, : n + 21].max()] for n in range(9)])

SLICED_RANGE = """
    func.func @f() -> tensor<50xi32> {
      %all = tile.range {start = 5, step = -3, tile_offset = 2} : () -> tensor<99xi32>
      %part = tile.view %all[7] : (tensor<99xi32>) -> tensor<50xi32>
      func.return %part : tensor<50xi32>
    }"""

MARGINS = """
    !gm = memref<9x50xf32>
    !ub = tensor<9x50xf32, #tile.space<ub>>
    func.func @f(%x: !gm, %rows: index, %out: !gm) {
      %t = tile.copy_in %x[0, 0] valid [%rows, 13] : (!gm) -> !ub
      %r = tile.fillpad %t {scalar = -7.0} : (!ub) -> !ub
      tile.copy_out %r, %out[0, 0] : (!ub, !gm) -> ()
      func.return
    }"""

WHOLE_FILLPAD = """
    !t = tensor<9x50xf32>
    func.func @f(%x: !t) -> tensor<9x1xf32> {
      %same = tile.fillpad %x {scalar = 99.0} : (!t) -> !t
      %max = tile.rowmax_single %same {axis = -1} : (!t) -> tensor<9x1xf32>
      func.return %max : tensor<9x1xf32>
    }"""


def padded(array, bottom, right, value):
    widths = [(0, 0)] * array.ndim + [(0, bottom), (0, right)]
    return np.pad(array, widths[-array.ndim :], constant_values=value)


CASES = [
    on_tensors(
        "range", [], "{start = 1.5, step = 0.25}", np.arange(1.5, 25001.5, 0.25, "f4"), tiles={}
    ),
    Case("range", SLICED_RANGE, [], [np.arange(-22, -172, -3, np.int32)], tiles=SMALL_TILES),
    on_tensors("uniform", [], "", fractions(ZERO_BLOCK, 23, np.float32)),
    on_tensors(
        "uniform",
        [],
        f"{{key = {KEY} : ui64, counter0 = -5, counter1 = 9, rounds = 7}}",
        fractions(philox(KEY, 10 * 2**64 - 5, 7, 1001), 10, np.float16),
        tiles={"vec_tile": (7,)},
    ),
    on_tensors("onehot", [labels], "{num_classes = 50}", (labels[..., None] == range(50)) * 1),
    on_tensors("onehot", [large[0, :3]], "", (large[0, :3, None] == range(40_000)) * 1, tiles={}),
    on_tensors("triul", [large], "{upper, diagonal = -3}", np.triu(large, -3), tiles={}),
    on_tensors("triul", [five], "{diagonal = 20}", np.tril(five, 20)),
    Case("triul", CAUSAL, [x, 20], [seen_max], tiles=SMALL_TILES),
    on_tensors("pad", [x], "{pad_right = 60, pad_bottom = 9, scalar = 2.0}", padded(x, 9, 60, 2)),
    on_tensors("pad", [x[0]], "{pad_right = 3, scalar = 0}", padded(x[0], 0, 3, 0)),
    on_tensors("pad", [large], "{scalar = -1}", padded(large, 33, 1, -1), tiles={}),
    Case("fillpad", MARGINS, [x, 4, x], [padded(x[:4, :13], 5, 37, -7)]),
    Case("fillpad", MARGINS, [x, 0, x], [np.full_like(x, -7)]),
    Case("fillpad", WHOLE_FILLPAD, [x], [x.max(-1, keepdims=True)], tiles=SMALL_TILES),
]

MISUSES = [
    (on_tensors("range", [], "{step = 0.5}", large[0]).text, "'step' is 0.5, which is no i32"),
    (on_tensors("uniform", [], "{rounds = 8}", x[0]).text, "'rounds' must be 7 or 10"),
    (on_tensors("onehot", [large[0]], "", large.T).text, "the result must be i64"),
    (on_tensors("triul", [x[0]], "", x[0]).text, "takes at least two axes"),
    (on_tensors("pad", [x], "{pad_right = 1, scalar = 0}", x).text, "must have shape 9x51"),
    (on_tensors("fillpad", [x[None]], "{scalar = 0}", x[None]).text, "rank 1 to 2, not 3"),
]
