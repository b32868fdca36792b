"""The conv family. The data are small whole numbers, so that sums are exact in any order."""

import numpy as np

from support.convolution import attributes, convolve, fractal_z, in_blocks, max_pool
from support.opcode_cases import SMALL_TILES, in_leaf, misuse, on_tensors, placed

rng = np.random.default_rng(3)


def numbers(*shape, dtype=np.float16):
    return rng.integers(-3, 4, shape).astype(dtype)


def plain(x, w, bias=None, result=np.float32, tiles=SMALL_TILES, **slides):
    y = convolve(x, w, bias, **slides).astype(result)
    inputs = [x, w] if bias is None else [x, w, bias]
    return on_tensors(f"conv{x.ndim - 2}d", inputs, attributes(**slides), y, tiles=tiles)


def packed(x, w, bias, groups=1, **slides):
    y = convolve(x, w, bias, groups=groups, **slides).astype(x.dtype)
    inputs = [in_blocks(x, groups=groups), fractal_z(w, groups), bias]
    stated = attributes(groups=groups, **slides)
    return on_tensors(f"conv{x.ndim - 2}d", inputs, stated, in_blocks(y, groups=groups))


def depth_to_space(x, block):
    n, c, h, w = x.shape
    own = c // block**2
    y = np.zeros((n, own, h * block, w * block), x.dtype)
    for i, j in np.ndindex(block, block):
        y[:, :, i::block, j::block] = x[:, (i * block + j) * own :][:, :own]
    return y


X, W, BIAS = numbers(2, 20, 9, 11), numbers(24, 20, 3, 3), numbers(24)
Y = convolve(X, W, BIAS, pads=(1, 1, 1, 1)).astype(np.float16)
Z, SAME = numbers(*Y.shape), "{pads = array<i64: 1, 1, 1, 1>}"
X3, W3 = numbers(1, 18, 4, 5, 6), numbers(20, 18, 2, 3, 2)
POOLED = rng.standard_normal((2, 2, 9, 30, 16)).astype(np.float16) - np.float16(9)
LARGE = rng.standard_normal((1, 2, 70, 130, 8)).astype(np.float32)
WIDE = rng.standard_normal((1, 1, 100, 112, 16)).astype(np.float16)

WHOLE = [
    plain(X, W, BIAS, np.float16, strides=(2, 1), pads=(1, 2, 0, 3)),
    plain(X, numbers(12, 5, 2, 3), numbers(12), groups=4, dilations=(2, 3), pads=(4, 5, 2, 0)),
    plain(X.astype("i1"), W.astype("i1"), BIAS.astype("i4"), np.int32, strides=(3, 2)),
    # x is larger than l1.
    plain(numbers(1, 64, 72, 72), numbers(32, 64, 3, 3), tiles={}, strides=(2, 2), pads=(1,) * 4),
    packed(X, W, BIAS, strides=(2, 2), pads=(1, 1, 1, 1)),
    packed(X.astype("f"), numbers(6, 10, 1, 3, dtype="f"), numbers(6, dtype="f"), groups=2),
    plain(X3, W3, numbers(20), strides=(2, 1, 2), pads=(3, 1, 1, 0, 0, 1)),
    packed(X3, W3[:, :9], numbers(20), groups=2, dilations=(2, 1, 1)),
    on_tensors("conv_add", [X, W, Z, BIAS], SAME, Y + Z),
    on_tensors("cube_conv_d2s", [X, W, BIAS], "{pads = [1], block = 2}", depth_to_space(Y, 2)),
    on_tensors("cube_concat_c", [X, Y], "", np.concatenate([X, Y], 1)),
    on_tensors(
        "max_pool",
        [POOLED],
        "{pool_h = 3, pool_w = 2, stride_h = 2, stride_w = 1, pad_top = 1, pad_left = 1}",
        max_pool(POOLED, (3, 2), (2, 1), (1, 0, 1, 0)),
    ),
    on_tensors(
        "max_pool",
        [LARGE],
        "{pool_h = 3, pool_w = 3, strides = [2, 2], pads = [1, 1, 1, 1]}",
        max_pool(LARGE, (3, 3), (2, 2), (1, 1, 1, 1)),
        tiles={},
    ),
    on_tensors(
        "max_pool",
        [WIDE],
        "{pool_h = 90, pool_w = 80, strides = [7, 30], pads = [1, 2, 3, 4]}",
        max_pool(WIDE, (90, 80), (7, 30), (1, 2, 3, 4)),
        tiles={},
    ),
]

SLIDES = "filter_h = 3, filter_w = 3, stride_h = 2, pad_top = 1, pad_left = 1, pad_right = 1"
STRIDED = convolve(X[1:, :, 1:], W, strides=(2, 1), pads=(1, 0, 1, 1)).astype(np.float32)


def by_hand(opcode, direct):
    """Rows 1 to 8 of the second image, in two steps along K."""
    load, store, end = ("dn2nz", "nz2dn", "") if direct else ("nz2nz", "nz2nz", ", 0")
    mode = f'mode = "{load}"'
    body = f"""
        %x = l1_copy_in_conv %in0[1, 0, 1, 0{end}] {{is_fmap, {mode}}} -> l1<1x2x8x11x16xf16>
        %w = l1_copy_in_conv %in1[0, 0, 0, 0] {{{mode}}} -> l1<18x2x16x16xf16>
        %a0 = load3d_conv %x {{{SLIDES}}} -> l0a<48x160xf16>
        %b0 = load2d_conv %w -> l0b<160x32xf16>
        %c = a_mul_b %a0, %b0 -> l0c<48x32xf32>
        %a1 = load3d_conv %x {{{SLIDES}, k_start = 160}} -> l0a<48x128xf16>
        %b1 = load2d_conv %w {{k_start = 160}} -> l0b<128x32xf16>
        %d = a_mulacc_b %a1, %b1, %c -> l0c<48x32xf32>
        l0c_copy_out_conv %d, %in2[0, 0, 1, 2{end}] {{cut_w = 11, mode = "{store}"}}"""
    y = np.concatenate([STRIDED, np.zeros((1, 8, 4, 11), np.float32)], 1)
    if direct:
        return in_leaf(opcode, body, [X, W], placed(y, (1, 32, 7, 14), 0, 0, 1, 2), archs=(3510,))
    due = placed(in_blocks(y, 16), (1, 2, 7, 14, 16), 0, 0, 1, 2, 0)
    return in_leaf(opcode, body, [in_blocks(X), fractal_z(W)], due)


def shown(opcode, body, inputs, matrix, **options):
    """The case of a matrix `%a` in l0a, which its product with the identity brings out."""
    (m, k), n = matrix.shape, len(inputs)
    body += f"""
        %e = l1_copy_in %in{n}[0, 0] -> l1<{k}x{k}xf16>
        %b = l1_to_l0b %e -> l0b<{k}x{k}xf16>
        %c = a_mul_b %a, %b -> l0c<{m}x{k}xf32>
        l0c_copy_out %c, %in{n + 1}[0, 0]"""
    return in_leaf(opcode, body, [*inputs, np.eye(k, dtype=np.float16)], matrix, **options)


def pixels(x):
    """One row for each place of an image in NCHW."""
    return x.reshape(len(x), -1).T


MAP, DEEP, FOLDED = numbers(1, 16, 4, 6), numbers(1, 16, 5, 2, 8), numbers(1, 64, 2, 4)
FRAMED = np.pad(MAP[0], ((0, 0), (1, 0), (0, 2)), constant_values=5)

ON_CHIP = [
    by_hand("l1_copy_in_conv", direct=True),
    by_hand("load2d_conv", direct=False),
    by_hand("l0c_copy_out_conv", direct=False),
    shown(
        "load3d_conv",
        """%x = l1_copy_in_conv %in0[0, 0, 0, 0, 0] -> l1<1x1x4x6x16xf16>
           %a = load3d_conv %x {pad_top = 1, pad_right = 2, pad_value = 5.0, m_start = 5, """
        """repeat_count = 4, repeat_stride = 8, run_length = 3} -> l0a<12x16xf16>""",
        [in_blocks(MAP)],
        pixels(FRAMED[:, :4, 5:]),
    ),
    *(
        shown(
            "l1_copy_in_conv",
            f"""%x = l1_copy_in_conv {source} -> l1<1x2x2x8x16xf16>
                %a = load3d_conv %x -> l0a<16x32xf16>""",
            [x],
            np.hstack([pixels(DEEP[0, :, 1]), pixels(DEEP[0, :, 4])]),
            archs=archs,
        )
        for source, x, archs in (
            ("%in0[0, 1, 0, 0, 0, 0] {depth_stride = 3}", in_blocks(DEEP), (2201, 3510)),
            ('%in0[0, 0, 1, 0, 0] {depth_stride = 3, mode = "dn2nz"}', DEEP, (3510,)),
        )
    ),
    shown(
        "l1_loop_enhance",
        """%x = l1_copy_in_conv %in0[0, 0, 0, 0, 0] -> l1<1x4x2x4x16xf16>
           %y = l1_loop_enhance %x {block = 2} -> l1<1x1x4x8x16xf16>
           %a = load3d_conv %y -> l0a<32x16xf16>""",
        [in_blocks(FOLDED)],
        pixels(depth_to_space(FOLDED, 2)[0]),
    ),
    in_leaf(
        "l1_loop_enhance",
        """%x = l1_copy_in %in0[0, 0, 0, 0] -> l1<1x64x2x4xf16>
           %y = l1_loop_enhance %x -> l1<1x16x4x8xf16>
           l1_copy_out %y, %in1[0, 0, 0, 0]""",
        [FOLDED],
        depth_to_space(FOLDED, 2),
        archs=(2201,),
    ),
    in_leaf(
        "max_pool",
        """%x = ub_copy_in %in0[0, 0, 0, 0, 0] valid [1, 2, 5, 30, 16] -> ub<1x2x9x30x16xf16>
           %y = max_pool %x {pool_h = 2, pool_w = 2, strides = [2]} -> ub<1x2x4x15x16xf16>
           ub_copy_out %y, %in1[0, 0, 0, 0, 0]""",
        [POOLED],
        placed(max_pool(POOLED[:1, :, :5], (2, 2), (2, 2)), (1, 2, 4, 15, 16), 0, 0, 0, 0, 0),
    ),
]

CASES = [*WHOLE, *ON_CHIP]

OPERANDS, RESULT = "tile<1x4x8x8xf16> tile<8x4x3x3xf16>", "tile<1x8x6x6xf16>"
IN_L1 = "l1<1x1x4x4x16xf16>"

MISUSES = [
    misuse("conv2d", OPERANDS, RESULT, "must have shape 1x8x3x3", "{strides = [2, 2]}"),
    misuse("conv2d", OPERANDS, RESULT, "the weights must have shape 8x2x3x3", "{groups = 2}"),
    misuse("conv2d", OPERANDS, RESULT, "'pads' needs 4 entries, not 3", "{pads = [1, 1, 1]}"),
    misuse("conv2d", OPERANDS, RESULT, "'strides' must be at least 1", "{strides = [0, 1]}"),
    misuse("conv2d", OPERANDS, RESULT, "larger than the padded", "{dilations = [4, 1]}"),
    misuse("conv2d", f"{OPERANDS} tile<4xf16>", RESULT, "one element for each of 8 filters"),
    misuse(
        "conv2d",
        "tile<1x1x8x8x16xf16> tile<2x1x16x16xf16>",
        "tile<1x1x2x2x16xf16>",
        "more than one filter of 2 elements",
        "{strides = [4, 4]}",
    ),
    misuse("conv3d", OPERANDS, RESULT, "x and y need 5 axes"),
    misuse("conv_add", f"{OPERANDS} tile<1x8x6x1xf16>", RESULT, "z must be 1x8x6x6xf16"),
    misuse("cube_conv_d2s", OPERANDS, RESULT, "by 4 cannot give", "{block = 4}"),
    misuse("cube_concat_c", f"{RESULT} tile<1x8x6x5xf16>", RESULT, "may differ only on axis 1"),
    misuse("max_pool", RESULT, RESULT, "takes NC1HWC0", "{pool_h = 1, pool_w = 1}"),
    misuse("l1_copy_in_conv", "gm<1x1x4x4x8xf16>", IN_L1, "is not in the format of"),
    misuse("load3d_conv", IN_L1, "l0a<16x16xf16>", "outside the 16x16 im2col", "{m_start = 16}"),
    misuse("load2d_conv", IN_L1, "l0b<16x16xf16>", "weights in l1 are [K1, N1, 16, 16]"),
    misuse("l0c_copy_out_conv", "l0c<16x16xf32> gm<16x16xf32>", "", "stores a matrix as"),
    misuse("l1_loop_enhance", "l1<1x6x2x2xf16>", "l1<1x1x4x4xf16>", "do not fill blocks of 2"),
]
