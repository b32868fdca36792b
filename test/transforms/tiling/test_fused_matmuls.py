"""Vector work in front of a matmul's operand and behind its product, on both chips."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

import tilec.frontend as tl
from support.mixed import is_mixed, normal
from support.running import compiled, profiled
from support.schedules import as_one_kernel, chosen_schedules, compiled_with
from tilec.tile_dialect.chips import CHIPS
from tilec.tile_dialect.diagnostics import CompileError

ARCHS = pytest.mark.parametrize("arch", [2201, 3510])
M, N, K = 5, 70, 320


def integers(shape, dtype):
    limits = np.iinfo(dtype)
    return np.random.default_rng(1).integers(limits.min, limits.max + 1, shape).astype(dtype)


def product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def traced(function, arch, *inputs):
    return str(tl.jit(function, arch=arch).lower(*inputs))


def check(function, arch, inputs, schedule, tolerance=1e-5):
    """All of it as one kernel with that schedule, against NumPy's run of the same function."""
    module = compiled_with(as_one_kernel(traced(function, arch, *inputs)), schedule)
    (output,), report = profiled(module, *inputs)
    expected = function(*inputs).astype(np.float32)
    assert is_mixed(module)
    np.testing.assert_allclose(
        output.astype(np.float32), expected, atol=tolerance * abs(expected).max(), rtol=0
    )
    return report


def nibbles(packed):
    return np.stack((packed & 15, packed >> 4), -1)


def int4_linear(x, packed, scales):
    """Each group along K has a scale."""
    values = nibbles(packed).reshape(*scales.shape[:2], -1).astype(scales.dtype)
    return product(x, ((values - scales.dtype.type(8)) * scales).reshape(len(packed), -1).T)


def int4_inputs(group, dtype=np.float16):
    x, scales = normal((M, K), (N, K // group, 1), dtype=dtype)
    return x, integers((N, K // 2), np.uint8), scales


def on_weights(k="tile 128 step 64", n="block 48 tile 32", rest=", lag 1"):
    loops = f"m = {M} tile {M}, n = {N} {n}, k = {K} {k}"
    return f"loops [{loops}], operands [streamed, computed]{rest}"


@ARCHS
@pytest.mark.parametrize(
    ("group", "dtype", "k"),
    [
        (64, np.float16, "tile 128 step 64"),
        (32, bfloat16, "tile 128 step 64"),
        (64, bfloat16, "tile 64 step 64"),
        (64, np.float16, "block 192 tile 64 step 32"),
    ],
)
def test_int4_weights_are_unpacked_and_scaled_in_rows_of_several_groups(arch, group, dtype, k):
    check(int4_linear, arch, int4_inputs(group, dtype), on_weights(k))


def test_a_tile_cannot_end_inside_a_group():
    text = as_one_kernel(traced(int4_linear, 3510, *int4_inputs(64)))
    with pytest.raises(CompileError, match=r"k has elements that share .* multiples of 64"):
        compiled_with(text, on_weights("tile 96 step 32"))


@ARCHS
def test_int4_weights_with_no_groups(arch):
    def linear(x, packed):
        return product(x, nibbles(packed).reshape(N, K).astype(np.float16).T)

    check(linear, arch, int4_inputs(64)[:2], on_weights("tile 96 step 32"))


@ARCHS
def test_int4_weights_that_are_packed_along_n_and_grouped_along_their_rows(arch):
    def linear(x, packed, scales):
        values = nibbles(packed).reshape(-1, 64, N).astype(np.float16)
        return product(x, (scales * values).reshape(K, N))

    x, scales = normal((M, K), (K // 64, 1, N))
    loops = f"m = 5 tile 5, n = {N} block 64 tile 32, r0 = 5 tile 1, k = 64 tile 32 step 32"
    inputs = x, integers((K, N // 2), np.uint8), scales
    check(linear, arch, inputs, f"loops [{loops}], operands [streamed, computed], lag 1")


@ARCHS
def test_int8_weights_with_a_zero_point_and_a_repeated_scale_for_each_group(arch):
    def linear(x, w, zeros, scales):
        shifted = w.reshape(N, -1, 40).astype(np.float16) - zeros.astype(np.float16)
        return product(x, (np.repeat(scales, 40, 1) * shifted.reshape(N, K)).T)

    x, scales = normal((M, K), (N, K // 40))
    inputs = x, integers((N, K), np.int8), integers((N, K // 40, 1), np.int8), scales
    check(linear, arch, inputs, on_weights("tile 120 step 48"))


@ARCHS
def test_scales_at_two_levels_split_k(arch):
    def linear(x, w, fine, coarse):
        scaled = w.reshape(N, -1, 32).astype(np.float16) * fine
        return product(x, (scaled.reshape(N, -1, 160) * coarse).reshape(N, K).T)

    x, fine, coarse = normal((M, K), (N, K // 32, 1), (N, K // 160, 1))
    loops = f"m = 5 tile 5, n = {N} tile 32, r0 = 2 tile 1, r1 = 5 tile 1, k = 32 tile 32 step 32"
    inputs = x, integers((N, K), np.int8), fine, coarse
    check(linear, arch, inputs, f"loops [{loops}], operands [streamed, computed]")


def test_fp8_weights_with_a_scale_for_each_square():
    def linear(x, w, scales):
        scaled = w.reshape(2, 48, 5, 64).astype(np.float32) * scales
        return product(x, scaled.reshape(96, K).astype(bfloat16).T)

    (x,), (w, scales) = normal((M, K), dtype=bfloat16), normal((96, K), (2, 1, 5, 1), dtype="f")
    loops = f"i0 = 2 block 1 tile 1, m = 5 tile 5, n = 48 tile 32, k = {K} tile 128 step 64"
    inputs = x, w.astype(float8_e4m3fn), scales
    check(linear, 3510, inputs, f"loops [{loops}], operands [streamed, computed], lag 1")


@ARCHS
def test_a_left_operand_in_groups(arch):
    def linear(q, scales, w):
        return product((q.reshape(N, -1, 64).astype(np.float16) * scales).reshape(N, K), w)

    inputs = integers((N, K), np.int8), *normal((N, K // 64, 1), (K, 24))
    loops = f"m = {N} block 48 tile 32, n = 24 tile 24, k = {K} tile 128 step 64"
    check(linear, arch, inputs, f"loops [{loops}], operands [computed, streamed], lag 1")


@ARCHS
def test_weights_are_dequantised_in_strips(arch):
    check(int4_linear, arch, int4_inputs(64), on_weights(rest=", strips 3"))


def scaled_gate(x, w, by_column, by_row, residual):
    y = (x.astype(np.int32) @ w.astype(np.int32)).astype(np.float32) * by_column * by_row / 65536
    return y / (1 + np.exp(-y)) + residual


def gate_inputs(batch, m, n, k):
    floats = normal((batch, 1, n), (batch, m, 1), (batch, m, n), dtype=np.float32)
    return integers((batch, m, k), np.int8), integers((batch, k, n), np.int8), *floats


@ARCHS
@pytest.mark.parametrize("strips", [1, 3])
def test_an_epilogue_with_loads_of_its_own(arch, strips):
    loops = (
        "i0 = 2 block 1 tile 1, m = 75 tile 32, n = 100 block 64 tile 48, k = 96 tile 64 step 32"
    )
    schedule = f"loops [{loops}], operands [resident, streamed], strips {strips}"
    check(scaled_gate, arch, gate_inputs(2, 75, 100, 96), schedule)


def like(*shapes, dtype=np.float16):
    """Arrays that take no memory, for a schedule to be chosen."""
    return [np.broadcast_to(np.zeros((), dtype), shape) for shape in shapes]


def loops_of(schedule):
    return {loop.name: loop for loop in schedule.loops}


@ARCHS
def test_a_long_matmul_with_an_epilogue_keeps_a_tile_that_fills_l0c(arch):
    def gate(a, b):
        y = product(a, b.T)
        return y / (1 + np.exp(-y))

    (schedule,) = chosen_schedules(traced(gate, arch, *like((8192, 8192), (8192, 8192))))
    loops = loops_of(schedule)
    assert loops["m"].tile * loops["n"].tile * 4 > 0.9 * CHIPS[arch].memories["l0c"].size
    assert schedule.strips > 1


@ARCHS
def test_a_prologue_with_few_outputs_splits_k(arch):
    def linear(x, w):
        return product(x, w.astype(np.float16).T)

    text = traced(linear, arch, *like((1, 1 << 20)), *like((64, 1 << 20), dtype=np.int8))
    (schedule,) = chosen_schedules(text)
    depth = loops_of(schedule)["k"]
    assert depth.block * 8 < depth.extent


def grown(cache, new):
    return np.concatenate((cache, new), -2)


@ARCHS
@pytest.mark.parametrize(
    "operands",
    [
        "streamed, streamed",
        "streamed, block",
        "resident, streamed stepwise",
        "streamed, resident gradual",
    ],
)
def test_the_cube_loads_a_concatenation_piece_by_piece(arch, operands):
    def weighted(p, old, recent, new):
        return product(p, np.concatenate((old, recent, new), 1))

    inputs = normal((2, 40, 103), (2, 70, 24), (2, 32, 24), (2, 1, 24))
    loops = "i0 = 2 block 1 tile 1, n = 24 tile 24, m = 40 tile 16, k = 103 tile 32 step 16"
    module = compiled_with(
        traced(weighted, arch, *inputs), f"loops [{loops}], operands [{operands}]"
    )
    (output,), report = profiled(module, *inputs)
    assert (report.leaves, report.workspace_bytes) == (1, 0)
    np.testing.assert_allclose(output, weighted(*inputs), atol=1e-4)


@ARCHS
def test_a_cache_that_grows_is_not_copied_for_attention(arch):
    def attend(q, keys, values, k, v):
        keys, values = (np.repeat(grown(*x), 2, 1) for x in ((keys, k + k), (values, v)))
        scores = product(q, keys.swapaxes(-1, -2)) / 8
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return product((weights / weights.sum(-1, keepdims=True)).astype(np.float16), values)

    inputs = normal((2, 4, 3, 64), *[(2, 2, 1000, 64)] * 2, *[(2, 2, 3, 64)] * 2)
    (output,), report = profiled(compiled(traced(attend, arch, *inputs)), *inputs)
    assert report.gm_write_bytes < inputs[1].nbytes
    np.testing.assert_allclose(output, attend(*inputs), atol=2e-3)


@ARCHS
def test_a_left_operand_in_pieces_with_a_batch(arch):
    def linear(a, b, w):
        return product(grown(a, b), w)

    inputs = normal((3, 20, 32), (3, 5, 32), (32, 48))
    (output,), _ = profiled(compiled(traced(linear, arch, *inputs)), *inputs)
    np.testing.assert_allclose(output, linear(*inputs), atol=1e-4)


@ARCHS
def test_independent_cube_and_vector_kernels_overlap(arch):
    def cycles(function):
        a, x = np.ones((1024, 4096), np.float16), np.ones((2048, 1024), np.float32)
        profile = tl.jit(function, arch=arch).time(a, x)
        return profile.cycles - profile.launch_cycles

    def curve(x):
        return np.sin(np.cos(np.tanh(x)))

    apart = cycles(lambda a, _: a @ a.T), cycles(lambda _, x: curve(x))
    assert cycles(lambda a, x: (a @ a.T, curve(x))) < sum(apart) - min(apart) / 2
