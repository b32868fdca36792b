"""The compare_select family."""

import numpy as np

from support.opcode_cases import Case, on_tensors

rng = np.random.default_rng(0)
a, b = rng.integers(-2, 3, (2, 6, 200)).astype(np.float32)
a[0, :3] = np.nan
flags = rng.random((6, 200)) < 0.5
long = rng.standard_normal((2, 100_008)).astype(np.float16)


def bits(mask):
    return np.packbits(mask, axis=-1, bitorder="little")


RAGGED_BITS = """
    !gm = memref<6x200xf32>
    !ub = tensor<6x200xf32, #tile.space<ub>>
    !mask = tensor<6x25xui8, #tile.space<ub>>
    func.func @f(%a: !gm, %out: !gm) {
      %t = tile.copy_in %a[0, 0] valid [4, 13] : (!gm) -> !ub
      %m = tile.cmps %t {predicate = "gt", scalar = 0.0} : (!ub) -> !mask
      %r = tile.where_ts %m, %t {scalar = -7.0} : (!mask, !ub) -> !ub
      tile.copy_out %r, %out[0, 0] : (!ub, !gm) -> ()
      func.return
    }"""
corner = b.copy()
corner[:4, :13] = np.where(a > 0, a, -7)[:4, :13]
short, row = a[1:].astype(np.int16), b[:1].astype(np.int16)

CASES = [
    on_tensors("cmp", [a, b], '{predicate = "eq"}', a == b),
    on_tensors("cmp", [a, b[:, :1]], '{predicate = "ne", mode = "bit"}', bits(a != b[:, :1])),
    on_tensors("cmp", [short, row], "{predicate = 2, mode = 0}", short < row, archs=(3510,)),
    on_tensors("cmps", [a], '{predicate = "le", scalar = 1.0}', a <= 1),
    on_tensors("cmps", [long], '{predicate = "ge", scalar = 0.5}', bits(long >= 0.5), tiles={}),
    on_tensors("where_tt", [flags[:1], a, b[:, :1]], "", np.where(flags[:1], a, b[:, :1])),
    on_tensors("where_tt", [bits(flags[:1]), a, b[:, :1]], "", np.where(flags[:1], a, b[:, :1])),
    on_tensors("where_ts", [flags, a], "{scalar = 0xFF800000 : f32}", np.where(flags, a, -np.inf)),
    Case("where_ts", RAGGED_BITS, [a, b], [corner]),
    on_tensors(
        "where_st", [bits(long > 0), long], "{scalar = 2}", np.where(long > 0, 2, long), tiles={}
    ),
    on_tensors(
        "where_ss",
        [flags],
        "{true_value = 0.5, false_value = -4}",
        np.where(flags, 0.5, -4).astype(np.float32),
    ),
    on_tensors(
        "where_ss",
        [flags],
        "{true_value = 3, false_value = -4}",
        np.where(flags, 3, -4).astype(np.int8),
        archs=(3510,),
    ),
]

MISUSES = [
    (
        on_tensors("cmp", [a, b], '{predicate = "eq", mode = "bit"}', flags).text,
        "gives ui8, not i1",
    ),
    (
        on_tensors("cmps", [a[:, :12]], "{predicate = 0, scalar = 0}", bits(flags[:, :12])).text,
        "a multiple of 8 elements, not 12",
    ),
    (on_tensors("where_tt", [a, a, b], "", a).text, "the condition must be i1"),
    (on_tensors("where_ts", [flags.view(np.uint8), a], "{scalar = 0}", a).text, "do not broadcast"),
    (on_tensors("where_st", [flags, a], "{scalar = 0}", long).text, "must have one element type"),
    (
        on_tensors("where_ss", [flags[1:]], "{true_value = 0.5, false_value = 0}", short).text,
        "'true_value' is 0.5, which is no i16",
    ),
]
