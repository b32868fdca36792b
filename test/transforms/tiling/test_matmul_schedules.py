"""Each kind of schedule gives NumPy's values, and the model picks each where it should."""

import numpy as np
import pytest

from support import EXAMPLES, parse, show, tensor
from support.running import compiled, profiled
from support.schedules import chosen_schedules, compiled_until, compiled_with
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.program import entry_function
from tilec.transforms.schedule_kernels import ScheduleKernels


def layer(a, b, result="f16"):
    """relu(a @ b + bias), rounded to the result's type."""
    shape = (*np.broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-1])
    row = tensor((*[1] * (len(shape) - 1), b[-1]), "f32")
    a, b, wide, y = tensor(a, "f16"), tensor(b, "f16"), tensor(shape, "f32"), tensor(shape, result)
    return f"""
        func.func @f(%a: {a}, %b: {b}, %bias: {row}) -> {y} {{
          %p = tile.a_mul_b %a, %b : ({a}, {b}) -> {wide}
          %s = tile.add %p, %bias : ({wide}, {row}) -> {wide}
          %r = tile.relu %s : ({wide}) -> {wide}
          %y = tile.cast %r : ({wide}) -> {y}
          func.return %y : {y}
        }}"""


def run_layer(a_shape, b_shape, schedule=None):
    """Small whole numbers make the sum exact in any order."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in (a_shape, b_shape))
    bias = rng.integers(-9, 9, (*[1] * (max(a.ndim, b.ndim) - 1), b_shape[-1])).astype(np.float32)
    text = layer(a_shape, b_shape)
    module = compiled_with(text, schedule) if schedule else compiled(text)
    (y,), report = profiled(module, a.astype(np.float16), b.astype(np.float16), bias)
    np.testing.assert_array_equal(y, np.maximum(a @ b + bias, 0).astype(np.float16))
    return module, report


A, B = (100, 300), (300, 110)
A_BYTES, B_BYTES, BIAS_ROW_BYTES = 2 * 100 * 300, 2 * 300 * 110, 4 * 110


M, TALL_M, LONG_M = (f"m = 100 block {x}" for x in ("64 tile 32", "64 tile 64", "80 tile 32"))
N, SHORT_N = "n = 110 block 96 tile 48", "n = 110 block 48 tile 48"
K, FINE_K, SPLIT_K = (
    f"k = 300 {x}" for x in ("tile 64 step 32", "tile 64 step 16", "block 128 tile 64 step 32")
)


@pytest.mark.parametrize(
    ("loops", "operands", "a_reads", "b_reads"),
    [
        ((N, M, K), "streamed, streamed", 3, 4),
        ((M, N, K), "resident, streamed", 2, 4),
        ((N, M, K), "block, block", 2, 2),
        ((SHORT_N, LONG_M, K), "streamed, resident gradual", 3, 2),
        ((TALL_M, N, SPLIT_K), "resident gradual, streamed", 2, 2),
        ((TALL_M, N, FINE_K), "streamed stepwise, streamed", 3, 2),
        ((SHORT_N, LONG_M, FINE_K), "streamed stepwise, resident gradual", 3, 2),
    ],
    ids=["streams", "resident a", "blocks", "gradual b", "split K", "by steps", "gradual by steps"],
)
def test_a_schedule_gives_the_values_and_reads_what_it_should(loops, operands, a_reads, b_reads):
    _, report = run_layer(A, B, f"loops [{', '.join(loops)}], operands [{operands}]")
    splits = 3 if SPLIT_K in loops else 1
    # The bias is loaded outside a loop along m, unless the loop along n lies inside that.
    bias_reads = splits * (4 if loops[0] == M else 2)
    parts = 4 * 100 * 110 * splits if splits > 1 else 0
    operands = a_reads * A_BYTES + b_reads * B_BYTES
    assert report.gm_read_bytes == operands + bias_reads * BIAS_ROW_BYTES + parts


def test_a_broadcast_operand_stays_for_a_whole_batch():
    loops = "i0 = 3 tile 1, m = 20 tile 20, n = 32 tile 32, k = 40 tile 40 step 40"
    _, report = run_layer((20, 40), (3, 40, 32), f"loops [{loops}], operands [resident, streamed]")
    assert report.gm_read_bytes == 2 * 20 * 40 + 3 * 2 * 40 * 32 + 4 * 32


def test_operands_are_copied_to_aligned_rows():
    loops = f"{TALL_M}, n = 110 tile 110, k = 300 tile 128 step 64"
    _, report = run_layer(A, B, f"loops [{loops}], operands [streamed aligned, streamed aligned]")
    assert report.gm_write_bytes == A_BYTES + B_BYTES + 2 * 100 * 110


def test_a_linear_layer_needs_no_vector_core_and_no_workspace():
    module, report = run_layer((5, 50, 200), (200, 300))
    assert report.workspace_bytes == 0
    assert "#tile.space<ub>" not in show(module)
    assert "memref<250x200xf16>" in show(module)


def test_a_thin_matmul_is_split_along_k():
    _, report = run_layer((32, 16384), (16384, 32))
    assert report.cores_used["AIC"] >= 8


def test_only_an_operand_that_is_read_often_is_worth_aligning():
    def aligned(m):
        (schedule,) = chosen_schedules(layer((m, 6144), (6144, 1400)))
        return [operand.aligned for operand in schedule.operands]

    assert [aligned(16), aligned(5416)] == [[False, False], [False, True]]


def test_sibling_matmuls_share_the_cores():
    module = compiled((EXAMPLES / "swiglu.mlir").read_text())
    shapes = ((256, 1024), (1024, 2048), (1024, 2048), (2048, 1024))
    run = simulate(module, entry_function(module), shapes, CHIP_2201, values=False)
    # Side by side, two of the three matmuls make one task for each core between them.
    assert run.report.tasks <= 24 + 48 + 24
    assert run.report.gm_read_bytes + run.report.gm_write_bytes <= 50 * 2**20


def test_the_candidates_for_tuning_differ_and_fit():
    module = parse(layer((1000, 1000), (1000, 1000)))
    compiled_until(module, "fuse-kernels")
    (site,) = ScheduleKernels().schedule(module).sites.values()
    tiles, schedules = zip(*site.candidates())
    assert len(set(schedules)) == len(schedules) >= len(set(tiles)) >= 4
    assert len({x.operands for x in schedules}) > 1
    assert len({tuple(loop.block for loop in x.loops) for x in schedules}) > 1
    assert all(m * n * 4 <= 128 * 1024 and (m + n) * k * 2 <= 512 * 1024 for m, n, k in tiles)
