"""Matmuls in the narrow types, with MX scales, with `tf32_mode` and with a bias."""

from dataclasses import replace

import numpy as np
from ml_dtypes import (
    bfloat16,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float8_e8m0fnu,
    int4,
)

from support.opcode_cases import in_leaf, misuse, on_tensors

rng = np.random.default_rng(2)
M, K, N = 20, 192, 38
ONLY_3510 = {"archs": (3510,)}
# Each type holds these values, and f32 holds every sum of their scaled products.
A, B = (rng.choice(np.float32([-1.5, -0.5, 0, 1, 1.5]), shape) for shape in ((M, K), (K, N)))
SA, SB = (np.float32(2) ** rng.integers(-2, 3, s).astype("f") for s in ((M, 3, 2), (3, N, 2)))
BIAS, ACC = (rng.integers(-9, 9, (rows, N)).astype(np.float32) for rows in (1, M))
A4, B4 = (rng.integers(-8, 8, x.shape, np.int32) for x in (A, B))

DEPTH = np.arange(K)
MX = (A * SA[:, DEPTH // 64, DEPTH // 32 % 2]) @ (B * SB[DEPTH // 64, :, DEPTH // 32 % 2])
A8, B8 = A.astype(float8_e4m3fn), B.astype(float8_e5m2)
SCALES = [SA.astype(float8_e8m0fnu), SB.astype(float8_e8m0fnu)]
SWAPPED = [x.swapaxes(0, 1) for x in SCALES]

# Halfway between two numbers of 10 mantissa bits: the lower is even, then odd.
TIES = np.float32([[1 + 2**-11], [-1 - 3 * 2**-11]])
ONE = np.float32([[1 + 2**-13]])

WIDE_A, WIDE_B = (rng.integers(-3, 4, s).astype(np.float16) for s in ((2, 40, 300), (300, 1100)))
WIDE_BIAS = rng.integers(-9, 9, (1, 1100)).astype(bfloat16)
WIDE = WIDE_A.astype("f") @ WIDE_B.astype("f") + WIDE_BIAS.astype("f")


def retyped(case, operand):
    """The case with a and b in a type that arrays hold as f32."""
    text = case.text
    for shape in (f"{M}x{K}", f"{K}x{N}"):
        text = text.replace(f"{shape}xf32", f"{shape}x{operand}")
    return replace(case, text=text)


def mx_leaf(opcode, scales, mode=""):
    """The last 128 of K, through every space."""
    body = f"""
        %a = l1_copy_in %in0[0, 0] -> l1<20x192xf8E4M3FN>
        %b = l1_copy_in %in1[0, 0] -> l1<192x38xf8E5M2>
        %sa = l1_copy_in_a_scale %in2[0, 0, 0] {mode} -> l1<20x3x2xf8E8M0FNU>
        %sb = l1_copy_in_b_scale %in3[0, 0, 0] {mode} -> l1<3x38x2xf8E8M0FNU>
        %a0 = l1_to_l0a %a -> l0a<20x64xf8E4M3FN>
        %b0 = l1_to_l0b %b -> l0b<64x38xf8E5M2>
        %sa0 = l1_to_l0a_scale %sa -> l0scalea<20x1x2xf8E8M0FNU>
        %sb0 = l1_to_l0b_scale %sb -> l0scaleb<1x38x2xf8E8M0FNU>
        %c = a_mul_b %a0, %b0, %sa0, %sb0 -> l0c<20x38xf32>
        %a1 = l1_to_l0a %a[0, 64] -> l0a<20x128xf8E4M3FN>
        %b1 = l1_to_l0b %b[64, 0] -> l0b<128x38xf8E5M2>
        %sa1 = l1_to_l0a_scale %sa[0, 1, 0] -> l0scalea<20x2x2xf8E8M0FNU>
        %sb1 = l1_to_l0b_scale %sb[1, 0, 0] -> l0scaleb<2x38x2xf8E8M0FNU>
        %d = a_mulacc_b %a1, %b1, %c, %sa1, %sb1 -> l0c<20x38xf32>
        l0c_copy_out %d, %in4[0, 0]"""
    return in_leaf(opcode, body.replace("]  ->", "] ->"), [A8, B8, *scales], MX, **ONLY_3510)


CASES = [
    on_tensors("a_mul_b", [A4.astype(int4), B4.astype(int4)], "", A4 @ B4, archs=(2201,)),
    on_tensors(
        "a_mul_bt",
        [A4.astype(np.int8), B4.T.astype(np.int8), BIAS.astype(np.int32)],
        "",
        A4 @ B4 + BIAS.astype(np.int32),
    ),
    on_tensors("a_mul_b", [WIDE_A, WIDE_B, WIDE_BIAS], "", WIDE, tiles={}),
    on_tensors(
        "a_mul_b", [WIDE_A, WIDE_B, WIDE_BIAS], "", WIDE, tiles={"cube_tile": (16, 512, 64)}
    ),
    on_tensors("a_mul_b", [A8, B8], "", A @ B, **ONLY_3510),
    retyped(on_tensors("a_mul_b", [A, B], "", A @ B, **ONLY_3510), "!tile.hif8"),
    on_tensors("a_mul_b", [A8, B8, *SCALES], "", MX, tiles={}, **ONLY_3510),
    on_tensors("a_mul_b", [A8, B8, *SCALES, BIAS], "", (MX + BIAS).astype(bfloat16), **ONLY_3510),
    on_tensors(
        "a_mul_b", [*(x.astype(float4_e2m1fn) for x in (A, B)), *SCALES], "", MX, **ONLY_3510
    ),
    on_tensors("at_mul_bt", [A8.T, B8.T, *SCALES], "", MX, **ONLY_3510),
    on_tensors("at_mul_bt", [A8.T, B8.T, *SWAPPED], "", MX, **ONLY_3510),
    on_tensors("a_mulacc_b", [A8, B8, ACC, *SCALES], "", MX + ACC, **ONLY_3510),
    *(
        on_tensors(
            "a_mul_b", [TIES, ONE], f'{{tf32_mode = "{mode}"}}', np.float32(due), **ONLY_3510
        )
        for mode, due in (
            ("rint", [[1], [-1 - 2**-9]]),
            ("round", [[1 + 2**-10], [-1 - 2**-9]]),
        )
    ),
    mx_leaf("l1_copy_in_a_scale", SCALES),
    mx_leaf("l1_copy_in_b_scale", SWAPPED, '{mode = "dn2nz"}'),
    mx_leaf("l1_to_l0a_scale", SCALES),
    mx_leaf("l1_to_l0b_scale", SCALES),
    in_leaf(
        "a_mul_b",
        """%a = copy_in %in0[0, 0] -> tile<20x192xf8E4M3FN>
           %b = copy_in %in1[0, 0] -> tile<192x38xf8E5M2>
           %sa = copy_in %in2[0, 0, 0] -> tile<20x3x2xf8E8M0FNU>
           %sb = copy_in %in3[0, 0, 0] -> tile<3x38x2xf8E8M0FNU>
           %bias = copy_in %in4[0, 0] -> tile<1x38xf32>
           %c = a_mul_b %a, %b, %sa, %sb, %bias -> tile<20x38xf32>
           copy_out %c, %in5[0, 0]""",
        [A8, B8, *SCALES, BIAS],
        MX + BIAS,
        subgraph=None,
        **ONLY_3510,
    ),
]


def pair(dtype, k=64):
    return f"tile<16x{k}x{dtype}> tile<{k}x16x{dtype}>"


E8M0, RESULT = "f8E8M0FNU", "tile<16x16xf32>"
BOTH_SCALES = f"tile<16x1x2x{E8M0}> tile<1x16x2x{E8M0}>"

MISUSES = [
    misuse("a_mul_b", "tile<16x64xf8E5M2> tile<64x16xf16>", RESULT, "must have one element type"),
    misuse("a_mul_b", pair("f4E2M1FN"), RESULT, "needs the MX scales"),
    misuse("a_mul_b", f"{pair('f16')} {BOTH_SCALES}", RESULT, "MX scales are for"),
    misuse("a_mul_b", f"{pair('f8E5M2', 96)} {BOTH_SCALES}", RESULT, "a multiple of 64, not 96"),
    misuse("a_mul_b", f"{pair('f8E5M2', 128)} {BOTH_SCALES}", RESULT, "sa must be 16x2x2"),
    misuse("a_mul_b", pair("f16"), RESULT, "is for f32 operands", '{tf32_mode = "rint"}'),
    misuse("a_mul_b", f"{pair('i8')} tile<1x16xf32>", "tile<16x16xi32>", "bias must be 1x16xi32"),
    misuse("a_mul_b", "l0a<16x16xf16> l0a<16x16xf16>", "l0c<16x16xf32>", "must be in l0b"),
    *(
        misuse(opcode, pair("f16"), RESULT, "cannot multiply")
        for opcode in ("a_mul_bt", "at_mul_b")
    ),
    misuse("at_mul_bt", pair("f16"), RESULT, "the result must have shape 64x64"),
    misuse("a_mulacc_b", f"{pair('f16')} tile<1x16xf32>", RESULT, "the accumulator must be"),
    misuse("a_mulacc_bt", pair("f16"), RESULT, "takes 3 or 5 tensor operand(s)"),
    *(
        misuse(f"l1_copy_in_{side}_scale", "gm<16x2x2xf16>", "l1<16x2x2xf16>", "MX scales are")
        for side in "ab"
    ),
    *(
        misuse(f"l1_to_l0{x}_scale", f"l1<16x4x{E8M0}>", f"l0scale{x}<16x4x{E8M0}>", "three axes")
        for x in "ab"
    ),
]
