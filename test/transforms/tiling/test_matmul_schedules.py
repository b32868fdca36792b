"""Each kind of schedule gives NumPy's values, and the model picks each where it should."""

import numpy as np
import pytest

from support import EXAMPLES, parse, show, tensor
from support.running import compiled, profiled
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.ops.matmul import MatmulOp
from tilec.tile_dialect.program import entry_function
from tilec.transforms.tiling.cube import plan as cube_plan
from tilec.transforms.tiling.cube.model import Choice
from tilec.transforms.tiling.cube.search import Rated, ranked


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


def run_layer(a_shape, b_shape):
    """Small whole numbers make the sum exact in any order."""
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float32) for shape in (a_shape, b_shape))
    bias = rng.integers(-9, 9, (*[1] * (max(a.ndim, b.ndim) - 1), b_shape[-1])).astype(np.float32)
    module = compiled(layer(a_shape, b_shape))
    (y,), report = profiled(module, a.astype(np.float16), b.astype(np.float16), bias)
    np.testing.assert_array_equal(y, np.maximum(a @ b + bias, 0).astype(np.float16))
    return module, report


def question(text):
    op = next(op for op in parse(text).walk() if isinstance(op, MatmulOp))
    return cube_plan.describe(op, op.signature, CHIP_2201)


A, B = (100, 300), (300, 110)
A_BYTES, B_BYTES, BIAS_ROW_BYTES = 2 * 100 * 300, 2 * 300 * 110, 4 * 110


@pytest.mark.parametrize(
    ("choice", "a_reads", "b_reads"),
    [
        (Choice((64, 96), 300, 32, 48, 64, 32, None, 0), 3, 4),
        (Choice((64, 96), 300, 32, 48, 64, 32, 0, 1), 2, 4),
        (Choice((80, 48), 300, 32, 48, 64, 32, 1, 0, gradual=True), 3, 2),
        (Choice((64, 96), 128, 64, 48, 64, 32, 0, 1, gradual=True), 2, 2),
        (Choice((64, 96), 300, 64, 48, 64, 16, None, 1, stepwise=True), 3, 2),
        (Choice((80, 48), 300, 32, 48, 64, 16, 1, 0, gradual=True, stepwise=True), 3, 2),
    ],
    ids=["streams", "panel of a", "gradual panel of b", "split K", "by steps", "panel by steps"],
)
def test_a_schedule_gives_the_values_and_reads_what_it_should(
    monkeypatch, choice, a_reads, b_reads
):
    monkeypatch.setattr(cube_plan, "ranked", lambda *_: [Rated(0, None, choice, (300, 110))])
    _, report = run_layer(A, B)
    splits = -(-300 // choice.depth)
    bias_reads = splits * {32: 4, 64: 2}[choice.m]
    parts = 4 * 100 * 110 * splits if splits > 1 else 0
    operands = a_reads * A_BYTES + b_reads * B_BYTES
    assert report.gm_read_bytes == operands + bias_reads * BIAS_ROW_BYTES + parts


def test_a_broadcast_panel_serves_a_whole_batch(monkeypatch):
    choice = Choice((3, 20, 32), 40, 20, 32, 40, 40, 0, 1)
    monkeypatch.setattr(cube_plan, "ranked", lambda *_: [Rated(0, None, choice, (40, 32))])
    _, report = run_layer((20, 40), (3, 40, 32))
    assert report.gm_read_bytes == 2 * 20 * 40 + 3 * (2 * 40 * 32 + 4 * 32)


def test_operands_are_copied_to_aligned_rows(monkeypatch):
    choice = Choice((64, 110), 300, 64, 110, 128, 64, None, 1)
    monkeypatch.setattr(cube_plan, "ranked", lambda *_: [Rated(0, None, choice, (512, 256))])
    _, report = run_layer(A, B)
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
    def pitches(m):
        return ranked(question(layer((m, 6144), (6144, 1400))))[0].pitches

    assert [pitches(16), pitches(5416)] == [(6144, 1400), (6144, 1536)]


def test_sibling_matmuls_share_the_cores():
    module = compiled((EXAMPLES / "swiglu.mlir").read_text())
    shapes = ((256, 1024), (1024, 2048), (1024, 2048), (2048, 1024))
    run = simulate(module, entry_function(module), shapes, CHIP_2201, values=False)
    # Side by side, two of the three matmuls make one task for each core between them.
    assert run.report.tasks <= 24 + 48 + 24
    assert run.report.gm_read_bytes + run.report.gm_write_bytes <= 50 * 2**20


def test_the_candidates_for_tuning_differ_and_fit():
    text = layer((1000, 1000), (1000, 1000))
    tiles = cube_plan.candidate_tiles(question(text))
    assert len(set(tiles)) == len(tiles) >= 4
    assert all(m * n * 4 <= 128 * 1024 and (m + n) * k * 2 <= 512 * 1024 for m, n, k in tiles)
