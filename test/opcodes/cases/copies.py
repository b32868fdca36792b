"""The copy and view families, and the fixpipe."""

import numpy as np
from ml_dtypes import bfloat16

from support.opcode_cases import SMALL_TILES, Case, in_leaf, misuse, on_tensors, placed

rng = np.random.default_rng(1)
X = rng.standard_normal((20, 48)).astype(np.float32)
# Small whole numbers, so that every sum is exact in any order.
A, B = (rng.integers(-4, 5, shape).astype(np.float16) for shape in ((32, 48), (48, 32)))
C = A.astype(np.float32) @ B.astype(np.float32)
BIAS = rng.integers(-9, 9, (1, 32)).astype(np.float16)
A8, B8 = (rng.integers(-128, 128, x.shape, np.int8) for x in (A, B))
C8 = A8.astype(np.int32) @ B8.astype(np.int32)
EYE = np.eye(32, dtype=np.float16)

SCALES = (rng.integers(1024, 2048, (1, 32)) / 2**19).astype(np.float32)
SCALES[0, 3] *= -1
# The 13 low bits and the high half must not count.
WORDS = SCALES.view(np.uint32).astype(np.uint64) + np.uint64(0x1234_0000_1FFF)
ONLY_3510, ONLY_2201 = {"archs": (3510,)}, {"archs": (2201,)}


def to_i8(x):
    return np.clip(np.rint(x), -128, 127).astype(np.int8)


def product(dtype="f16", wide="f32", load="l1_copy_in"):
    return f"""
        %a = {load} %in0[0, 0] -> l1<32x48x{dtype}>
        %b = l1_copy_in %in1[0, 0] -> l1<48x32x{dtype}>
        %a0 = l1_to_l0a %a -> l0a<32x48x{dtype}>
        %b0 = l1_to_l0b %b -> l0b<48x32x{dtype}>
        %c = a_mul_b %a0, %b0 -> l0c<32x32x{wide}>
    """


def show_l1(identity, output):
    """Stores the 32x32 tile `%t` on either chip, as its product with the identity."""
    return f"""
        %e = l1_copy_in %in{identity}[0, 0] -> l1<32x32xf16>
        %t0 = l1_to_l0a %t -> l0a<32x32xf16>
        %e0 = l1_to_l0b %e -> l0b<32x32xf16>
        %shown = a_mul_b %t0, %e0 -> l0c<32x32xf32>
        l0c_copy_out %shown, %in{output}[0, 0]
    """


def into_l1(opcode, body, x, expected, **options):
    return in_leaf(opcode, body + show_l1(1, 2), [x, EYE], expected, **options)


def scaled_by_column(table):
    return f"""{product("i8", "i32")}
        %words = l1_copy_in %in2[0, 0] -> l1<1x32xui64>
        %s = {table} %words -> fixbuf<1x32xui64>
    """


LOADS_AND_STORES = [
    *(
        in_leaf(
            opcode,
            f"""%t = {load} %in0[3, 8] valid [5, 20] -> ub<8x24xf32>
                {store} %t, %in1[1, 2]""",
            [X],
            placed(X[3:8, 8:28], (9, 30), 1, 2),
        )
        for load, store in (("copy_in", "copy_out"), ("ub_copy_in", "ub_copy_out"))
        for opcode in (load, store)
    ),
    *(
        in_leaf(
            load,
            f"""%old = {load} %in0[0, 0] -> {space}<4x16xf32>
                %t = {load} %in0[9, 8], %old[2, 0] valid [1, 16] -> {space}<4x16xf32>
                copy_out %t, %in1[0, 0]""",
            [X],
            np.stack([X[0, :16], X[1, :16], X[9, 8:24], X[3, :16]]),
            subgraph=None,
        )
        for load, space in (("copy_in", "tile"), ("copy_in", "ub"), ("ub_copy_in", "ub"))
    ),
    into_l1(
        "l1_copy_in",
        """%old = l1_copy_in %in0[0, 0] -> l1<32x32xf16>
           %t = l1_copy_in %in0[0, 32], %old[0, 16] -> l1<32x32xf16>
        """,
        A,
        np.hstack([A[:, :16], A[:, 32:]]),
    ),
    in_leaf(
        "ub_copy_out",
        """%t = ub_copy_in %in0[0, 0] -> ub<20x48xf32>
           ub_copy_out %t, %in1[0, 0] {atomic_add}""",
        [X],
        X - 7,
    ),
    *(
        into_l1(opcode, f"%t = {opcode} %in0[0, 16] {mode} -> l1<32x32xf16>", A, A[:, 16:])
        for opcode, mode in (
            ("l1_copy_in", '{mode = "nd2nd"}'),
            ("l1_copy_in", '{mode = "nz2nz"}'),
            ("l1_copy_in_dma", "valid [32, 32]"),
            ("l1_copy_in_fractal_z", "valid [32, 32]"),
        )
    ),
    into_l1(
        "l1_copy_in", '%t = l1_copy_in %in0[9, 0] {mode = "dn2nz"} -> l1<32x32xf16>', B, B[9:41].T
    ),
    in_leaf(
        "l1_copy_in",
        product().replace("%in0[0, 0]", '%in0[0, 0] {mode = "dn2nz"}')
        + "l0c_copy_out %c, %in2[0, 0]",
        [A.T, B],
        C,
    ),
    *(
        in_leaf(
            opcode,
            f"""%t = l1_copy_in %in0[0, 0] valid [7, 48] -> l1<32x48xf16>
                {opcode} %t, %in1[2, 0]""",
            [A],
            placed(A[:7], (32, 48), 2, 0),
            **ONLY_2201,
        )
        for opcode in ("l1_copy_out", "l1_copy_out_dma")
    ),
    *(
        in_leaf(
            opcode,
            """%t = reshape_copy_in %in0[5, 2] {raw_shape = array<i64: 96, 10>} -> ub<7x6xf32>
               reshape_copy_out %t, %in1[1, 1] {raw_shape = [9, 8]}""",
            [X],
            placed(X.reshape(96, 10)[5:12, 2:8], (9, 8), 1, 1).reshape(3, 24),
            subgraph=subgraph,
        )
        for opcode, subgraph in (("reshape_copy_in", 0), ("reshape_copy_out", None))
    ),
    into_l1(
        "l1_reshape_copy_in",
        "%t = l1_reshape_copy_in %in0[16, 0] {raw_shape = [48, 32]} -> l1<32x32xf16>",
        A,
        A.reshape(48, 32)[16:],
    ),
    in_leaf(
        "l0c_reshape_copy_out",
        product() + "l0c_reshape_copy_out %c, %in2[4, 0] {raw_shape = [40, 32], relu}",
        [A, B],
        placed(np.maximum(C, 0).astype(np.float16), (40, 32), 4, 0).reshape(5, 256),
    ),
]

MOVES = [
    *(
        in_leaf(
            opcode,
            f"""%a = l1_copy_in %in0[0, 0] -> l1<{"48x32" if t else "32x48"}xf16>
                %b = l1_copy_in %in1[0, 0] -> l1<{"32x48" if t else "48x32"}xf16>
                %a0 = {moves[0]} %a{"[16, 0]" if t else "[0, 16]"} -> l0a<16x32xf16>
                %b0 = {moves[1]} %b{"[0, 16]" if t else "[16, 0]"} -> l0b<32x16xf16>
                %c = a_mul_b %a0, %b0 -> l0c<16x16xf32>
                l0c_copy_out %c, %in2[0, 0]""",
            [A.T, B.T] if t else [A, B],
            A[:16, 16:].astype(np.float32) @ B[16:, :16].astype(np.float32),
        )
        for t, moves in enumerate((("l1_to_l0a", "l1_to_l0b"), ("l1_to_l0_at", "l1_to_l0_bt")))
        for opcode in moves
    ),
    in_leaf(
        "l1_to_bt",
        """%row = l1_copy_in %in2[0, 0] -> l1<1x32xf16>
           %bias = l1_to_bt %row -> bias<1x32xf32>"""
        + product().replace("%a0, %b0", "%a0, %b0, %bias")
        + "l0c_copy_out %c, %in3[0, 0]",
        [A, B, BIAS],
        C + BIAS,
    ),
    into_l1(
        "l1_to_l1",
        """%all = l1_copy_in %in0[0, 0] -> l1<32x48xf16>
           %t = l1_to_l1 %all[0, 16] -> l1<32x32xf16>""",
        A,
        A[:, 16:],
    ),
    *(
        into_l1(
            opcode,
            f"""%nd = ub_copy_in %in0[0, 0] -> ub<32x48xf16>
                %nz = ub_copy_nd2nz %nd -> ub<32x48xf16>
                %t = {opcode} %nz[0, 16] -> l1<32x32xf16>""",
            A,
            A[:, 16:],
            subgraph=subgraph,
            **ONLY_3510,
        )
        for opcode, subgraph in (("ub_copy_l1", 0), ("ub_copy_l1_nd", 0), ("ub_copy_l1_nd", None))
    ),
    in_leaf(
        "l1_copy_ub",
        """%t = l1_copy_in %in0[0, 0] -> l1<32x48xf16>
           %u = l1_copy_ub %t[16, 16] -> ub<16x32xf16>
           ub_copy_out %u, %in1[0, 0]""",
        [A],
        A[16:, 16:],
        **ONLY_3510,
    ),
    *(
        in_leaf(
            opcode,
            f"""%t = ub_copy_in %in0[0, 0] -> ub<20x48xf32>
                %u = {opcode} %t{offsets} -> ub<{rows}x48xf32>
                ub_copy_out %u, %in1[0, 0]""",
            [X],
            X[-rows:],
        )
        for opcode, offsets, rows in (
            ("copy_ub_to_ub", "[15, 0]", 5),
            ("view", "[15, 0]", 5),
            ("ub_copy_nd2nz", "", 20),
            ("register_copy", "", 20),
        )
    ),
    into_l1(
        "convert",
        "%t = convert %in0 -> l1<32x32xf16>",
        A[:, :32],
        A[:, :32],
    ),
    on_tensors("duplicate", [A8], "", A8),
    *(
        in_leaf(
            opcode,
            """%t = ub_copy_in %in0[0, 0] -> ub<2x48xf32>
               %r = vld %t[1, 0] -> reg<1x48xf32>
               %u = vst %r, %t[0, 0] -> ub<2x48xf32>
               ub_copy_out %u, %in1[0, 0]""",
            [X],
            X[[1, 1]],
        )
        for opcode in ("vld", "vst")
    ),
]

FIX_TABLES = ["l1_to_fix"] + [
    f"l1_to_fix_{region}"
    for region in ("quant_pre", "relu_pre", "relu_post", "quant_post", "elt_antiq", "mte2_antiq")
]
BY_COLUMN = C8.astype(np.float32) * SCALES

FIXPIPE = [
    *(
        in_leaf(opcode, f"{product()}{opcode} %c, %in2[0, 0] {attributes}", [A, B], expected)
        for opcode, attributes, expected in (
            ("copy_out", "{relu}", np.maximum(C, 0).astype(bfloat16)),
            ("l0c_copy_out", "{relu, atomic_add}", np.maximum(C, 0) - 7),
            ("l0c_copy_out", '{mode = "nz2nz"}', C.astype(np.float16)),
            ("l0c_copy_out", "{scale = 0x3FC00FFF}", to_i8(C * 1.5)),
            # relu comes first, so a negative scale gives no positive results.
            ("copy_out", "{relu, scale = -0.5}", to_i8(np.maximum(C, 0) * -0.5)),
        )
    ),
    in_leaf(
        "l0c_copy_out",
        product() + 'l0c_copy_out %c, %in2[1, 2] valid [20, 32] {mode = "nz2dn"}',
        [A, B],
        placed(C[:20].T, (40, 24), 1, 2),
    ),
    *(
        in_leaf(
            table,
            scaled_by_column(table) + "l0c_copy_out %c, %s, %in3[0, 0]",
            [A8, B8, WORDS],
            BY_COLUMN.astype(np.float16),
        )
        for table in FIX_TABLES
    ),
    in_leaf(
        "l0c_copy_out",
        scaled_by_column("l1_to_fix_quant_pre") + "l0c_copy_out %c[0, 16], %in3[0, 0], %s",
        [A8, B8, WORDS],
        to_i8(BY_COLUMN[:, 16:]),
        subgraph=None,
    ),
    in_leaf(
        "l0c_copy_out",
        """%a = copy_in %in0[0, 0] -> tile<32x48xi8>
           %b = copy_in %in1[0, 0] -> tile<48x32xi8>
           %s = copy_in %in2[0, 0] -> tile<1x32xui64>
           %c = a_mul_b %a, %b -> tile<32x32xi32>
           l0c_copy_out %c, %s, %in3[0, 0]""",
        [A8, B8, WORDS],
        BY_COLUMN.astype(np.float16),
    ),
    in_leaf(
        "l0c_to_l1",
        product() + "%t = l0c_to_l1 %c {relu} -> l1<32x32xf16>" + show_l1(2, 3),
        [A, B, EYE],
        np.maximum(C, 0),
    ),
    in_leaf(
        "l0c_to_l1",
        scaled_by_column("l1_to_fix_quant_pre")
        + """%all = l0c_to_l1 %c, %s -> l1<32x32xf16>
             %t = l0c_to_l1 %c[0, 16], %s, %all[0, 0] -> l1<32x32xf16>"""
        + show_l1(3, 4),
        [A8, B8, WORDS, EYE],
        np.tile(BY_COLUMN[:, 16:], 2).astype(np.float16),
    ),
    in_leaf(
        "l0c_copy_ub",
        product()
        + """%u = l0c_copy_ub %c[16, 0] {sub_block = 1, relu} -> ub<16x32xf16>
             ub_copy_out %u, %in2[0, 0]""",
        [A, B],
        np.maximum(C[16:], 0).astype(np.float16),
        **ONLY_3510,
    ),
    *(
        in_leaf(
            "l0c_copy_ub",
            scaled_by_column("l1_to_fix_quant_pre")
            + """%u = l0c_copy_ub %c, %s -> ub<32x32xi8>
                 ub_copy_out %u, %in3[0, 0]""",
            [A8, B8, WORDS],
            to_i8(BY_COLUMN),
            subgraph=subgraph,
            **ONLY_3510,
        )
        for subgraph in (0, None)
    ),
    *(
        in_leaf(
            "l0c_copy_ub_dual_dst",
            product()
            + f"""%u, %v = l0c_copy_ub_dual_dst %c {{split = "{split}"}} -> {half}, {half}
                  ub_copy_out %u, %in2[0, 0]
                  ub_copy_out %v, %in3[0, 0]""",
            [A, B],
            tuple(np.split(C, 2, "mn".index(split))),
            subgraph=subgraph,
            **ONLY_3510,
        )
        for split, half, subgraph in (("m", "ub<16x32xf32>", 0), ("n", "ub<32x16xf32>", None))
    ),
]


def whole_store(opcode, scales, attributes, expected, source="%c"):
    """A store of the whole product of A8 and B8, or of its negation."""
    element = {"float16": "f16", "int8": "i8", "int32": "i32"}[expected.dtype.name]
    out = f"memref<{'x'.join(map(str, expected.shape))}x{element}>"
    text = f"""
        !c = tensor<32x32xi32>
        !s = tensor<1x32xui64>
        func.func @f(%a: tensor<32x48xi8>, %b: tensor<48x32xi8>, %s: !s, %out: {out}) {{
          %c = tile.a_mul_b %a, %b : (tensor<32x48xi8>, tensor<48x32xi8>) -> !c
          %negated = tile.muls %c {{scalar = -1}} : (!c) -> !c
          tile.{opcode} {source}, {"%s, " * scales}%out[2, 1] {attributes}
            : (!c, {"!s, " * scales}{out}) -> ()
          func.return
        }}"""
    inputs = [A8, B8, WORDS, np.full_like(expected, -7)]
    return Case(opcode, text, inputs, [expected], tiles=SMALL_TILES)


def stored(x):
    return placed(x, (35, 40), 2, 1)


WHOLE_STORES = [
    whole_store("copy_out", True, "", stored(BY_COLUMN.astype(np.float16))),
    whole_store("copy_out", False, "{relu}", stored(np.maximum(-C8, 0)), source="%negated"),
    whole_store("l0c_copy_out", False, "{relu, atomic_add}", stored(np.maximum(C8, 0) - 7)),
    whole_store(
        "l0c_copy_out", False, '{scale = 0x3B800000, mode = "nz2dn"}', stored(to_i8(C8.T / 256))
    ),
]

VIEWS = [
    *(
        in_leaf(
            opcode,
            f"""%t = copy_in %in0[0, 0] valid [3, 48] -> ub<4x48xf32>
                {opcode} %t, %in1[1, 0] {attributes}""",
            [X * 9],
            placed(expected, (6, 48), 1, 0),
        )
        for opcode, attributes, expected in (
            ("assemble", "valid [3, 48]", X[:3] * 9),
            ("assemble", "{atomic_add}", X[:3] * 9 - 7),
            ("atomic_rmw", '{mode = "add"}', X[:3] * 9 - 7),
            ("atomic_rmw", '{mode = "max"}', np.maximum(X[:3] * 9, -7)),
            ("atomic_rmw", '{mode = "min"}', np.minimum(X[:3] * 9, -7)),
        )
    ),
    in_leaf(
        "assemble_ssa",
        """%t = copy_in %in0[0, 0] -> ub<4x48xf32>
           %row = copy_in %in0[10, 0] -> ub<1x48xf32>
           %u = assemble_ssa %row, %t[2, 0] -> ub<4x48xf32>
           copy_out %u, %in1[0, 0]""",
        [X],
        X[[0, 1, 10, 3]],
    ),
    *(
        in_leaf(
            opcode,
            f"""%t = copy_in %in0[0, 0] -> ub<20x48xf32>
                %u = {opcode} %t -> ub<{type_}>
                copy_out %u, %in1[0, 0]""",
            [X],
            expected,
        )
        for opcode, type_, expected in (
            ("reshape", "60x16xf32", X.reshape(60, 16)),
            ("view_type", "20x192xi8", X.view(np.int8)),
        )
    ),
    on_tensors("view", [X], "", X[:7, :30]),
    on_tensors("reduce_acc", [C8, C8.T, -C8], "", C8.T),
]

CASES = [*LOADS_AND_STORES, *MOVES, *FIXPIPE, *WHOLE_STORES, *VIEWS]

GM, UB, L1, L0C = "gm<32x32xf32>", "ub<32x32xf32>", "l1<32x32xf32>", "l0c<32x32xf32>"
INTS, TABLE = "l0c<32x32xi32>", "fixbuf<1x32xui64>"

MISUSES = [
    misuse("copy_in", GM, UB, "elements 8 to 40 of axis 0 are out of bounds", offsets=["[8, 0]"]),
    misuse("copy_in", f"{GM} {GM}", "", "loads into a tile, not a memref"),
    misuse("copy_out", f"{UB} {GM}", "", "only data that leaves l0c", "{relu}"),
    misuse("copy_out", f"{UB} gm<32x32xi8>", "", "can be scaled", "{scale = 1.0}"),
    misuse("ub_copy_in", GM, L1, "the target must be in ub, but is in l1"),
    misuse("ub_copy_out", f"{UB} gm<32x32xf16>", "", "cannot turn f32 into f16"),
    misuse("l1_copy_in", "gm<16x32xf32>", "l1<16x32xf32>", "out of bounds", '{mode = "dn2nz"}'),
    *(
        misuse(opcode, GM, UB, "the target must be in l1")
        for opcode in ("l1_copy_in_dma", "l1_copy_in_fractal_z", "l1_reshape_copy_in")
    ),
    *(
        misuse(opcode, f"{UB} {GM}", "", "the source must be in l1")
        for opcode in ("l1_copy_out", "l1_copy_out_dma")
    ),
    misuse("l0c_copy_out", f"{INTS} gm<32x32xf16>", "", "i32 into f16 without a scale"),
    misuse("l0c_copy_out", f"{INTS} {GM}", "", "cannot turn i32 into f32"),
    misuse("l0c_copy_out", f"{L0C} {GM}", "", "take a scale, not f32 to f32", "{scale = 2.0}"),
    misuse("l0c_copy_out", f"{L0C} {TABLE} gm<32x32xi8>", "", "takes either", "{scale = 2.0}"),
    misuse("l0c_copy_out", f"{L0C} fixbuf<1x8xui64> gm<32x32xi8>", "", "must be 1x32 of ui64"),
    misuse("l0c_copy_out", f"{L0C} {TABLE}", "l1<32x32xi8>", "the target must be in gm"),
    misuse("l0c_to_l1", L0C, "l1<32x32xi8>", "f32 into i8 without a scale"),
    misuse("l0c_copy_ub", L0C, UB, "'sub_block' must be 0 or 1", "{sub_block = 2}"),
    misuse("l0c_copy_ub_dual_dst", L0C, f"{UB} {UB}", "out of bounds", '{split = "m"}'),
    misuse("l0c_copy_ub_dual_dst", L0C, "ub<16x32xf16> ub<16x32xf16>", "cannot turn f32"),
    misuse(
        "reshape_copy_in", GM, UB, "cannot have the 'raw_shape' 40x32", "{raw_shape = [40, 32]}"
    ),
    misuse("reshape_copy_out", f"{UB} gm<5x5xf32>", "", "cannot have the 'raw_shape'"),
    misuse("l0c_reshape_copy_out", f"{INTS} gm<1024xi8>", "", "without a scale"),
    *(
        misuse(opcode, L1, "ub<32x32xf32>", f"the target must be in {space}")
        for opcode, space in (
            ("l1_to_l0a", "l0a"),
            ("l1_to_l0b", "l0b"),
            ("l1_to_l0_at", "l0a"),
            ("l1_to_l0_bt", "l0b"),
            ("l1_to_l1", "l1"),
            *((table, "fixbuf") for table in FIX_TABLES),
        )
    ),
    misuse("l1_to_bt", "l1<1x32xi8>", "bias<1x32xi32>", "cannot turn i8 into i32"),
    misuse("l1_to_fix_quant_pre", "l1<1x32xf32>", "fixbuf<1x32xf32>", "scales are ui64 or i64"),
    *(
        misuse(opcode, L1, result, "the source must be in ub")
        for opcode, result in (
            ("ub_copy_l1", L1),
            ("ub_copy_l1_nd", L1),
            ("ub_copy_nd2nz", UB),
            ("copy_ub_to_ub", UB),
            ("register_copy", UB),
            ("vld", "reg<1x32xf32>"),
        )
    ),
    misuse("l1_copy_ub", UB, UB, "the source must be in l1"),
    misuse("vst", UB, UB, "the source must be in reg"),
    misuse("convert", UB, "l1<32x32xf16>", "cannot turn f32 into f16"),
    misuse("duplicate", UB, "tile<16x32xf32>", "the result must have shape 32x32"),
    misuse("view", UB, "ub<8x8xf32>", "out of bounds", offsets=["[40, 0]"]),
    misuse("view_type", "ub<4x3xi8>", "ub<4x1xf32>", "no whole number of f32"),
    misuse("reshape", UB, "ub<16x32xf32>", "the element counts differ"),
    misuse("assemble", f"{UB} {UB}", UB, "the target must be in gm"),
    misuse("assemble_ssa", f"ub<8x8xf32> {UB}", "ub<8x8xf32>", "the type of the destination"),
    misuse("atomic_rmw", f"{UB} {GM}", "", "'mode' must be one of", '{mode = "xor"}'),
    misuse("reduce_acc", "tile<4x4xf32> tile<4x1xf32>", "tile<4x4xf32>", "must have one shape"),
]
