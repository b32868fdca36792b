"""The examples that need more of the cube than a plain matmul, and the edges of its kernels."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

from support import EXAMPLES, parse, show
from support.convolution import convolve
from support.opcode_cases import on_tensors
from support.running import compiled, simulation
from tilec.tile_dialect.chips import CHIP_2201, CHIP_3510
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware import Space
from tilec.tools.tile_run import main


@pytest.fixture
def run_example(tmp_path):
    def run(name, *inputs, flags=()):
        arguments = [str(EXAMPLES / f"{name}.mlir"), "--check", *flags]
        for number, x in enumerate(inputs):
            np.save(tmp_path / f"{number}.npy", x)
            arguments += ["--input", str(tmp_path / f"{number}.npy")]
        assert main([*arguments, "--output", str(tmp_path / "y.npy")]) == 0
        return np.load(tmp_path / "y.npy")

    return run


@pytest.mark.parametrize("arch", ["2201", "3510"])
def test_conv2d_example(run_example, arch):
    rng = np.random.default_rng(0)
    shapes = ((4, 64, 56, 56), (128, 64, 3, 3), (128,))
    x, w, bias = (rng.integers(-4, 5, shape).astype(np.float16) for shape in shapes)
    expected = convolve(x, w, bias, strides=(2, 2), pads=(1, 1, 1, 1)).astype(np.float16)
    y = run_example("conv2d", x, w, bias, flags=["--arch", arch])
    np.testing.assert_array_equal(y, expected)


def test_int8_matmul_example(run_example):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-128, 128, (rows, 1024), np.int8) for rows in (512, 1024))
    bias = rng.integers(-(10**5), 10**5, (1, 1024), np.int32)
    x_scale, w_scale = (rng.random(shape, np.float32) / 100 for shape in ((512, 1), (1, 1024)))
    total = (x.astype(float) @ w.astype(float) + bias).astype(np.float32)
    y = run_example("int8_matmul", x, w, bias, x_scale, w_scale)
    np.testing.assert_array_equal(y, (total * x_scale * w_scale).astype(np.float16))


def test_mx_matmul_example(run_example):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-8, 9, (rows, 1024)).astype(np.float32) for rows in (512, 1024))
    assert np.array_equal(a, a.astype(float8_e4m3fn).astype(np.float32))
    shapes = ((512, 16, 2), (16, 1024, 2))
    sa, sb = (np.exp2(rng.integers(-2, 3, shape)).astype(np.float32) for shape in shapes)
    k = np.arange(1024)
    expected = (a * sa[:, k // 64, k // 32 % 2]).astype(float) @ (b * sb[k // 64, :, k // 32 % 2])
    np.testing.assert_array_equal(run_example("mx_matmul", a, b, sa, sb), expected)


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
    (y,), run = simulation(module, a, b, bias, np.zeros((200, 600), np.float16))
    expected = np.maximum(a.astype(int) @ b.astype(int) + bias, 0) / 4
    np.testing.assert_array_equal(y, expected.astype(np.float16))
    assert run.report.workspace_bytes == 0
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
    parse(text)
    with pytest.raises(CompileError, match="does not fit in l1 of 2201"):
        compiled(text)


def test_a_chip_tells_what_it_has():
    old, new = CHIP_2201, CHIP_3510
    assert set(new.spaces) - set(old.spaces) == {Space.L0SCALEA, Space.L0SCALEB, Space.SSBUF}
    assert set(old.matmul_types) - set(new.matmul_types) == {DType.I4}
    assert [DType.HIF8 in chip.types for chip in (old, new)] == [False, True]
    assert [chip.has_path(Space.L0C, Space.UB) for chip in (old, new)] == [False, True]
    assert [chip.has_path(Space.L1, Space.GM) for chip in (old, new)] == [True, False]


def test_the_sum_of_a_split_k_does_not_raise_the_bound():
    text = """
        !a = tensor<16x16000xf16>
        func.func @f(%a: !a) -> tensor<16x16xf32> {
          %c = tile.a_mul_bt %a, %a : (!a, !a) -> tensor<16x16xf32>
          func.return %c : tensor<16x16xf32>
        }"""
    report = simulation(compiled(text), np.ones((16, 16000), np.float16))[1].report
    assert report.cores_used["AIV"] > 0
    assert report.bound_cycles < CHIP_2201.cycles(CHIP_2201.launch_us)
