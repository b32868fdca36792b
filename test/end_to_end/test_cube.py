"""The edges of the cube's kernels: the fixpipe, convolutions and split sums."""

import numpy as np
import pytest

from support import show
from support.convolution import convolve
from support.opcode_cases import on_tensors
from support.running import compiled, profiled, simulated
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.diagnostics import CompileError


def test_a_bias_and_the_fixpipe_need_no_vector_core_and_no_workspace():
    text = """
        !c = tensor<200x600xi32>
        func.func @f(%a: tensor<200x96xi8>, %b: tensor<96x600xi8>, %bias: tensor<1x600xi32>,
                     %y: memref<200x600xf16>) {
          %c = tile.a_mul_b %a, %b, %bias
            : (tensor<200x96xi8>, tensor<96x600xi8>, tensor<1x600xi32>) -> !c
          tile.copy_out %c, %y[0, 0] {relu, scale = 0.25} : (!c, memref<200x600xf16>) -> ()
          func.return
        }"""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape, np.int8) for shape in ((200, 96), (96, 600)))
    bias = rng.integers(-99, 99, (1, 600), np.int32)
    module = compiled(text)
    (y,), report = profiled(module, a, b, bias, np.zeros((200, 600), np.float16))
    expected = np.maximum(a.astype(int) @ b.astype(int) + bias, 0) / 4
    np.testing.assert_array_equal(y, expected.astype(np.float16))
    assert report.workspace_bytes == 0
    assert "#tile.space<ub>" not in show(module)


def test_only_a_product_can_be_scaled_as_it_is_stored():
    text = """
        func.func @f(%x: tensor<8x8xi32>, %y: memref<8x8xf16>) {
          tile.copy_out %x, %y[0, 0] {scale = 0.5} : (tensor<8x8xi32>, memref<8x8xf16>) -> ()
          func.return
        }"""
    with pytest.raises(CompileError, match=r"test.mlir:3:.*only the product of a matmul"):
        compiled(text)


def convolution_of(x, w, attributes, y):
    x, w, y = (np.zeros(shape, np.float16) for shape in (x, w, y))
    return on_tensors("conv2d", [x, w], attributes, y).text


def test_the_code_of_a_convolution_does_not_grow_with_its_images():
    def size(batch, side):
        image = (batch, 64, side, side)
        text = convolution_of(image, (64, 64, 3, 3), "{pads = [1]}", image)
        return sum(1 for _ in compiled(text).walk())

    assert size(8, 512) < 1.5 * size(2, 100)


def test_a_filter_that_spans_more_than_l1_is_refused():
    text = convolution_of((1, 16, 200, 200), (16, 16, 2, 2), "{dilations = [199]}", (1, 16, 1, 1))
    with pytest.raises(CompileError, match="does not fit in l1 of 2201"):
        compiled(text)


def test_the_sum_of_a_split_k_does_not_raise_the_bound():
    text = """
        !a = tensor<16x16000xf16>
        func.func @f(%a: !a) -> tensor<16x16xf32> {
          %c = tile.a_mul_bt %a, %a : (!a, !a) -> tensor<16x16xf32>
          func.return %c : tensor<16x16xf32>
        }"""
    (c,), report = profiled(compiled(text), np.ones((16, 16000), np.float16))
    assert (c == 16000).all()
    assert report.cores_used["AIV"] > 0
    assert report.bound_cycles < CHIP_2201.cycles(CHIP_2201.launch_us)


def test_the_fixpipe_quantises_a_result():
    a, b, c = "tensor<40x64xi8>", "tensor<64x50xi8>", "tensor<40x50xi8>"
    text = f"""
        func.func @f(%a: {a}, %b: {b}) -> {c} {{
          %c = tile.a_mul_b %a, %b {{relu, scale = 0.375}} : ({a}, {b}) -> {c}
          func.return %c : {c}
        }}"""
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-9, 9, shape, np.int8) for shape in ((40, 64), (64, 50)))
    (y,) = simulated(compiled(text), x, w)
    np.testing.assert_array_equal(y, np.clip(np.rint(x.astype(int) @ w * 0.375), 0, 127))
    with pytest.raises(CompileError, match="'scale' must be a positive float"):
        compiled(text.replace("0.375", "-0.375"))


def test_the_fixpipe_applies_the_relu_of_a_convolution():
    x, w, y = "tensor<1x4x6x6xf16>", "tensor<5x4x3x3xf16>", "tensor<1x5x4x4xf16>"
    text = f"""
        func.func @f(%x: {x}, %w: {w}) -> {y} {{
          %c = tile.conv2d %x, %w : ({x}, {w}) -> {y}
          %y = tile.relu %c : ({y}) -> {y}
          func.return %y : {y}
        }}"""
    rng = np.random.default_rng(0)
    image, filters = (
        rng.integers(-3, 4, shape).astype(np.float16) for shape in ((1, 4, 6, 6), (5, 4, 3, 3))
    )
    module = compiled(text)
    assert "npu.vector relu" not in show(module)
    expected = np.maximum(convolve(image, filters), 0)
    np.testing.assert_array_equal(simulated(module, image, filters)[0], expected)
