"""Casts, views of other types, and the quantize family."""

import numpy as np
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e4m3fn, float8_e5m2, float8_e8m0fnu, int4

from support.opcode_cases import Case, misuse, on_tensors

rng = np.random.default_rng(0)
ON_2201, ON_3510 = {"archs": (2201,)}, {"archs": (3510,)}
X = rng.standard_normal((11, 71)).astype(np.float32) * 4
RAW = rng.integers(0, 256, (9, 50), np.uint8)
NIBBLES = np.stack([RAW % 16, RAW // 16], -1).reshape(9, 100)
SIGNED = (NIBBLES.astype(np.int8) ^ 8) - 8
LARGE = rng.standard_normal((3, 150, 333)).astype(np.float32)


def program(opcode, signature, body, inputs, expected, **options):
    return Case(opcode, f"func.func @f{signature} {{\n{body}\n}}", inputs, expected, **options)


CASTS = [
    on_tensors("cast", [X], "", X.astype(float8_e4m3fn), **ON_3510),
    on_tensors("cast", [LARGE], "", LARGE.astype(float8_e5m2), tiles={}, **ON_3510),
    on_tensors(
        "cast", [X * 99], "{saturate}", np.clip(X * 99, -448, 448).astype(float8_e4m3fn), **ON_3510
    ),
    on_tensors("cast", [X], "", X.astype(float4_e2m1fn), **ON_3510),
    on_tensors(
        "cast", [RAW.view(float8_e8m0fnu)], "", RAW.view(float8_e8m0fnu).astype(bfloat16), **ON_3510
    ),
    on_tensors(
        "cast",
        [X.astype(np.float16)],
        '{mode = "floor", saturate = true}',
        np.clip(np.floor(X.astype(np.float16)), -8, 7).astype(np.int8).astype(int4),
        tiles={"vec_tile": (2, 7)},
        **ON_2201,
    ),
    on_tensors("cast", [SIGNED.astype(int4)], "", SIGNED.astype(np.float16), **ON_2201),
    program(
        "cast",
        "(%x: tensor<6xf32>) -> (tensor<6x!tile.hif8>, tensor<6x!tile.f4e1m2>)",
        """%h = tile.cast %x : (tensor<6xf32>) -> tensor<6x!tile.hif8>
        %q = tile.cast %x : (tensor<6xf32>) -> tensor<6x!tile.f4e1m2>
        func.return %h, %q : tensor<6x!tile.hif8>, tensor<6x!tile.f4e1m2>""",
        [np.float32([1.0625, -0.375, 18, 300, 40960, 0.125])],
        [
            np.float32([1.125, -0.375, 20, 256, np.inf, 0.125]),
            np.float32([1, -0.5, 1.75, 1.75, 1.75, 0]),
        ],
        **ON_3510,
    ),
]

UB = "#tile.space<ub>"
A, B = (rng.integers(-4, 5, (rows, 16)).astype(np.float16) for rows in (16, 1))
L1, HALVES = "tensor<16x16xf16, #tile.space<l1>>", "memref<16x16xf16>"
ROW, BIAS = "tensor<1x16xf16, #tile.space<l1>>", "tensor<1x16xf32, #tile.space<bias>>"
L0A, L0B = (f"tensor<16x16xf16, #tile.space<{space}>>" for space in ("l0a", "l0b"))
L0C = "tensor<16x16xf32, #tile.space<l0c>>"
VIEWS = [
    program(
        "view_type",
        f"(%a: {HALVES}, %b: memref<1x16xf16>, %c: memref<16x16xf32>)",
        f"""%t = tile.copy_in %a[0, 0] : ({HALVES}) -> {L1}
        %row = tile.copy_in %b[0, 0] : (memref<1x16xf16>) -> {ROW}
        %left = tile.l1_to_l0a %t : ({L1}) -> {L0A}
        %right = tile.l1_to_l0b %t : ({L1}) -> {L0B}
        %bias = tile.view_type %row : ({ROW}) -> {BIAS}
        %p = tile.a_mul_b %left, %right, %bias : ({L0A}, {L0B}, {BIAS}) -> {L0C}
        tile.copy_out %p, %c[0, 0] : ({L0C}, memref<16x16xf32>) -> ()
        func.return""",
        [A, B, np.zeros((16, 16), np.float32)],
        [(A @ A + B).astype(np.float32)],
    ),
    on_tensors("view_type", [RAW], "", SIGNED.astype(int4)),
    on_tensors("view_type", [NIBBLES.view(float4_e2m1fn)], "", RAW.view(np.int16), **ON_3510),
    on_tensors("reshape", [SIGNED.astype(int4)], "", SIGNED.reshape(30, 30).astype(int4)),
    on_tensors(
        "reshape",
        [NIBBLES.view(float4_e2m1fn)],
        "",
        NIBBLES.reshape(20, 45).view(float4_e2m1fn),
        **ON_3510,
    ),
    program(
        "view",
        "(%x: tensor<9x100xi4>) -> tensor<5x77xi4>",
        """%v = tile.view %x[2, 3] : (tensor<9x100xi4>) -> tensor<5x77xi4>
        func.return %v : tensor<5x77xi4>""",
        [SIGNED.astype(int4)],
        [SIGNED[2:7, 3:80].astype(int4)],
    ),
    program(
        "view_type",
        "(%x: memref<9x50xui8>, %y: memref<9x100xi4>)",
        f"""%t = tile.copy_in %x[0, 0] : (memref<9x50xui8>) -> tensor<9x50xui8, {UB}>
        %v = tile.view_type %t : (tensor<9x50xui8, {UB}>) -> tensor<9x100xi4, {UB}>
        tile.copy_out %v, %y[0, 0] : (tensor<9x100xi4, {UB}>, memref<9x100xi4>) -> ()
        func.return""",
        [RAW, np.zeros((9, 100), int4)],
        [SIGNED.astype(int4)],
    ),
    # A store through the alias changes single halves of the argument's bytes.
    program(
        "view_type",
        "(%x: tensor<1x2xi4>, %y: memref<2x2xui8>)",
        """%v = tile.view_type %y : (memref<2x2xui8>) -> memref<2x4xi4>
        tile.assemble %x, %v[1, 1] : (tensor<1x2xi4>, memref<2x4xi4>) -> ()
        func.return""",
        [np.array([[-1, 7]], int4), np.uint8([[0x10, 0x32], [0x54, 0x96]])],
        [np.uint8([[0x10, 0x32], [0xF4, 0x97]])],
    ),
    program(
        "view_type",
        "(%x: tensor<4x!tile.hif8>) -> tensor<4xui8>",
        """%v = tile.view_type %x : (tensor<4x!tile.hif8>) -> tensor<4xui8>
        func.return %v : tensor<4xui8>""",
        [np.float32([1, 32768, -np.inf, np.nan])],
        [np.uint8([0x08, 0x6E, 0xEF, 0x80])],
        **ON_3510,
    ),
]


def row_scaled(x, **options):
    scale = rng.uniform(5, 60, x.shape[:-1] or 1).astype(np.float32)
    zero = rng.integers(0, 200, scale.shape).astype(np.float32)
    s, z = (y.reshape(*x.shape[:-1], 1) for y in (scale, zero))
    symmetric = np.clip(np.rint(x * s), -128, 127).astype(np.int8)
    shifted = np.clip(np.rint(x * s + z), 0, 255).astype(np.uint8)
    return [
        on_tensors("quantize_sym", [x, scale], "", symmetric, **options),
        on_tensors("quantize_asym", [x, scale, zero], "", shifted, **options),
        on_tensors("dequantize", [symmetric, scale, zero], "", (symmetric - z) * s, **options),
    ]


def mx(x, element, mode="round_down", merged=False, **options):
    power, top = (8, 448) if element is float8_e4m3fn else (2, 6)
    groups = x.astype(np.float64).reshape(*x.shape[:-1], -1, 32)
    most = np.abs(groups).max(-1)
    with np.errstate(all="ignore"):
        down = np.where(np.isinf(most), 128, np.floor(np.log2(most))) - power
        e = np.clip((down if mode == "round_down" else np.ceil(np.log2(most / top))) + 127, 0, 254)
        e = np.where(np.isnan(most), 255, e)
        q = np.clip(groups * 2.0 ** (127 - e[..., None]), -top, top).astype(element)
    e = e.astype(np.uint8).view(float8_e8m0fnu)
    expected = q.reshape(x.shape), e.reshape(*x.shape[:-2], -1) if merged else e
    attributes = f'{{mode = "{mode}"{", performance_mode = true" * merged}}}'
    return on_tensors("quant_mx", [x], attributes, expected, **ON_3510, **options)


def in_ub(case, rows, columns):
    """The case's `quant_mx`, with merged rows, on the valid part of a larger tile."""
    x, q = (f"tensor<8x256x{element}, {UB}>" for element in ("f16", "f8E4M3FN"))
    e = f"tensor<64xf8E8M0FNU, {UB}>"
    gx, gq = (f"memref<{rows}x{columns}x{element}>" for element in ("f16", "f8E4M3FN"))
    ge = f"memref<{rows * 8}xf8E8M0FNU>"
    body = f"""%t = tile.copy_in %x[0, 0] valid [{rows}, {columns}] : ({gx}) -> {x}
        %a, %b = tile.quant_mx %t {{performance_mode}} : ({x}) -> ({q}, {e})
        tile.copy_out %a, %q[0, 0] : ({q}, {gq}) -> ()
        tile.copy_out %b, %e[0] : ({e}, {ge}) -> ()
        func.return"""
    inputs = [*case.inputs, *map(np.ones_like, case.expected)]
    signature = f"(%x: {gx}, %q: {gq}, %e: {ge})"
    return program("quant_mx", signature, body, inputs, case.expected, **ON_3510)


WIDE = (rng.standard_normal((7, 384)) * 2.0 ** rng.integers(-9, 9, (7, 1))).astype(np.float32)
EDGES = WIDE.copy()
EDGES[0, :32], EDGES[1, :32], EDGES[2, :32] = 0, 1e-40, 448
EDGES[3, 5], EDGES[4, 40], EDGES[5, 70] = np.nan, -np.inf, 3e38
QUANTIZE = [
    *row_scaled(X),
    *row_scaled(X[0]),
    *row_scaled(LARGE, tiles={}),
    mx(EDGES, float8_e4m3fn),
    mx(EDGES, float8_e4m3fn, "round_up", merged=True),
    mx(WIDE.astype(bfloat16), float4_e2m1fn),
    mx(WIDE.astype(np.float16), float4_e2m1fn, "round_up", tiles={"vec_tile": (3, 200)}),
    mx(np.resize(LARGE, (3, 70, 8320)), float8_e4m3fn, merged=True, tiles={}),
    in_ub(mx(WIDE[:5, :256].astype(np.float16), float8_e4m3fn, merged=True), 5, 256),
]

CASES = CASTS + VIEWS + QUANTIZE


MISUSES = [
    misuse("cast", "tile<8xf16>", "tile<8xf8E5M2>", "no chip casts from f16 to f8E5M2"),
    misuse("cast", "tile<8xf32>", "tile<8x!tile.hif8>", "the only mode", '{mode = "floor"}'),
    misuse("cast", "tile<8xf32>", "tile<8xbf16>", "f32 to f16 only", '{mode = "odd"}'),
    misuse("view_type", "tile<2x3xi4>", "tile<2x1xi8>", "no whole number of i8"),
    misuse("view_type", "tile<2x4xi8>", "tile<2x4xi4>", "must have shape 2x8"),
    misuse("quantize_sym", "tile<4x8xf32> tile<8xf32>", "tile<4x8xi8>", "one element per row"),
    misuse(
        "quantize_asym",
        "tile<4x8xf32> tile<4xf32> tile<4xf32>",
        "tile<4x8xi8>",
        "the result must be ui8",
    ),
    misuse(
        "dequantize",
        "tile<4x8xi8> tile<4xf32> tile<4xf16>",
        "tile<4x8xf32>",
        "the zero point must be f32",
    ),
    misuse(
        "quant_mx",
        "tile<4x96xf32>",
        "tile<4x96xf8E4M3FN> tile<4x3xf8E8M0FNU>",
        "multiple of 256 bytes",
    ),
    misuse(
        "quant_mx",
        "tile<4x64xf32>",
        "tile<4x64xf4E2M1FN> tile<4x2xf8E8M0FNU>",
        "f32 is quantized to",
    ),
    misuse(
        "quant_mx", "tile<4x64xf32>", "tile<4x64xf8E4M3FN> tile<8xf8E8M0FNU>", "must have shape 4x2"
    ),
    (
        """func.func @f(%x: memref<2x3xi4>) {
            %r = tile.reshape %x : (memref<2x3xi4>) -> memref<6xi4>
            func.return
        }""",
        "a row ends inside a byte",
    ),
]
