"""NaNs, infinities and narrow floats, on lines that take several tiles and end in a ragged one."""

import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn

from support import tensor_type
from support.running import compiled, simulated
from tilec.lowering import npu
from tilec.tile_dialect.diagnostics import CompileError

NAN, INF = np.nan, np.inf
LENGTH = 100


def _lines():
    """Each special value fills a line, and stands in its first, a middle and its last tile."""
    lines = []
    for special in (NAN, INF, -INF):
        for places in (slice(None), slice(40), [0], [50], [LENGTH - 1], [50, LENGTH - 1]):
            lines.append(np.arange(LENGTH, dtype=np.float32) * 7 % 31 - 15)
            lines[-1][places] = special
    lines.append(np.where(np.arange(LENGTH) < 50, INF, -INF))
    lines.append(np.where(np.arange(LENGTH) < 99, -INF, NAN))
    return np.float32(lines)


def _one_op(use, x, due, arch=2201):
    given, result = tensor_type(x), tensor_type(due)
    module = compiled(
        f"""module attributes {{tile.arch = {arch}}} {{
        func.func @f(%x: {given}) -> {result} {{
          %y = tile.{use} : ({given}) -> {result}
          func.return %y : {result}
        }}}}""",
        vec_tile=(32, 32),
    )
    return simulated(module, x)[0]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("kind", ["max", "min", "sum", "argmax", "argmin"])
def test_a_reduction_meets_them_in_any_tile(kind, axis):
    x = _lines() if axis else _lines().T.copy()
    with np.errstate(invalid="ignore"):
        due = getattr(x, kind)(axis, keepdims=True).astype("i4" if "arg" in kind else "f4")
    np.testing.assert_array_equal(_one_op(f"row{kind}_single %x {{axis = {axis}}}", x, due), due)


@pytest.mark.parametrize("descending", [False, True])
def test_a_sort_puts_nan_last_and_takes_no_infinity_for_padding(descending):
    x = _lines()[[1, 7, 13, 18, 19]].reshape(2, -1)
    due = np.argsort(-x if descending else x, kind="stable").astype(np.int32)
    use = f"argsort %x {{descending = {str(descending).lower()}}}"
    np.testing.assert_array_equal(_one_op(use, x, due), due)


@pytest.mark.parametrize(
    ("dtype", "saturate", "due"),
    [
        (np.int16, "false", [0, 32767, -32768, 500, 70_000 - 2**16]),
        (np.int16, "true", [0, 32767, -32768, 500, 32767]),
        (float8_e4m3fn, "false", [NAN, NAN, NAN, NAN, NAN]),
        (float8_e4m3fn, "true", [NAN, 448, -448, 448, 448]),
        (float4_e2m1fn, "false", [0, 6, -6, 6, 6]),
    ],
)
def test_a_cast_to_a_type_that_lacks_them(dtype, saturate, due):
    x, due = np.tile(np.float32([NAN, INF, -INF, 500, 70_000]), (3, 9)), np.tile(due, (3, 9))
    y = _one_op(f"cast %x {{saturate = {saturate}}}", x, due.astype(dtype), arch=3510)
    np.testing.assert_array_equal(y.astype(np.float32), due)


@pytest.mark.parametrize("arch", [2201, 3510])
def test_attention_whose_mask_hides_whole_tiles(arch):
    m, n = 40, 1100
    module = compiled(f"""
        !q = tensor<{m}x16xf16>
        !k = tensor<{n}x16xf16>
        !s = tensor<{m}x{n}xf32>
        !p = tensor<{m}x{n}xf16>
        !row = tensor<{m}x1xf32>
        !o = tensor<{m}x16xf32>
        module attributes {{tile.arch = {arch}}} {{
        func.func @f(%q: !q, %k: !k, %mask: !s) -> !o {{
          %s = tile.a_mul_bt %q, %k : (!q, !k) -> !s
          %masked = tile.add %s, %mask : (!s, !s) -> !s
          %max = tile.rowmax_single %masked : (!s) -> !row
          %shifted = tile.sub %masked, %max : (!s, !row) -> !s
          %e = tile.exp %shifted : (!s) -> !s
          %p = tile.cast %e : (!s) -> !p
          %o = tile.a_mul_b %p, %k : (!p, !k) -> !o
          func.return %o : !o
        }}}}""")
    assert any(isinstance(op, npu.CoreOp) for op in module.walk()) == (arch == 3510)
    rng = np.random.default_rng(0)
    q, k = (rng.integers(-4, 5, (rows, 16)).astype(np.float16) for rows in (m, n))
    keys = np.linspace(0, n - 1, m).astype(int)
    mask = np.where(np.arange(n) == keys[:, None], 0, -INF).astype(np.float32)
    mask[3] = -INF
    due = k[keys].astype(np.float32)
    due[3] = NAN
    np.testing.assert_array_equal(simulated(module, q, k, mask)[0], due)


def test_a_nan_stays_in_its_group_of_a_convolution():
    module = compiled("""
        !x = tensor<1x6x5x5xf16>
        !w = tensor<4x3x1x1xf16>
        func.func @f(%x: !x, %w: !w) -> tensor<1x4x5x5xf32> {
          %y = tile.conv2d %x, %w {groups = 2} : (!x, !w) -> tensor<1x4x5x5xf32>
          func.return %y : tensor<1x4x5x5xf32>
        }""")
    x, due = np.ones((1, 6, 5, 5), np.float16), np.full((1, 4, 5, 5), 3, np.float32)
    x[0, 3, 4, 4] = due[0, 2:, 4, 4] = NAN
    x[0, 2, 0, 1] = due[0, :2, 0, 1] = -INF
    np.testing.assert_array_equal(simulated(module, x, np.ones((4, 3, 1, 1), np.float16))[0], due)


def test_a_position_beyond_64_bits_is_refused():
    module = compiled(
        f"""func.func @f() -> tensor<99xi32> {{
          %all = tile.range {{tile_offset = {2**63 - 1}}} : () -> tensor<99xi32>
          func.return %all : tensor<99xi32>
        }}""",
        vec_tile=(8,),
    )
    with pytest.raises(CompileError, match="a position does not fit in 64 bits"):
        simulated(module)
