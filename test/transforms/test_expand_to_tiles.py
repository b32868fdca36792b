"""What tiling does with shapes and graphs that the random programs seldom reach."""

import numpy as np
import pytest

from support import EXAMPLES, SAMPLES, parse, reference
from support.running import compiled, profiled, simulated
from tilec.lowering import npu
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIP_2201
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.program import entry_function

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def run(text, *inputs):
    return profiled(compiled(text), *inputs)


def softmax_text(shape, reduced, axis):
    text = (EXAMPLES / "softmax.mlir").read_text().replace("axis = -1", f"axis = {axis}")
    return text.replace("1024x1024x", f"{shape}x").replace("1024x1x", f"{reduced}x")


@pytest.mark.parametrize(
    ("shape", "axis"), [((3, 100_003), 1), ((70_001,), 0), ((20_000, 9), 0), ((2, 3000, 3, 50), 1)]
)
def test_lines_longer_than_ub(shape, axis):
    x = normal(*shape)
    reduced = x.max(axis, keepdims=True)
    text = softmax_text("x".join(map(str, shape)), "x".join(map(str, reduced.shape)), axis)
    (y,), report = run(text, x)
    e = np.exp(x.astype(np.float64) - reduced)
    np.testing.assert_allclose(y, e / e.sum(axis, keepdims=True), rtol=1e-5)
    stored = 2 * reduced.nbytes * (1 + 48)
    assert report.workspace_bytes <= stored, "only the two reductions, and each core's part of them"


def test_a_row_that_is_broadcast_is_loaded_once_in_each_task():
    x, gamma = normal(1024, 1024), normal(1, 1024)
    _, report = run((EXAMPLES / "rmsnorm.mlir").read_text(), x, gamma)
    assert report.gm_read_bytes == x.nbytes + report.tasks * gamma.nbytes


def test_a_chain_of_over_a_thousand_ops_is_one_kernel():
    steps = "\n".join(
        f"%x{n + 1} = tile.adds %x{n} {{scalar = 1}} : (!x) -> !x" for n in range(1200)
    )
    text = (
        f"!x = tensor<3x5xi32>\nfunc.func @f(%x0: !x) -> !x {{ {steps} func.return %x1200 : !x }}"
    )
    (y,), report = run(text, np.zeros((3, 5), np.int32))
    assert (y == 1200).all()
    assert (report.leaves, report.workspace_bytes) == (1, 0)


def test_shifted_views_do_not_multiply_the_code():
    lines, x = [], rng.integers(0, 2, 5000, np.int32)
    expected = x
    for n in range(11):
        old, new = f"tensor<{expected.size}xi32>", f"tensor<{expected.size - 2**n}xi32>"
        lines.append(f"%a{n} = tile.view %x{n}[0] : ({old}) -> {new}")
        lines.append(f"%b{n} = tile.view %x{n}[{2**n}] : ({old}) -> {new}")
        lines.append(f"%x{n + 1} = tile.add %a{n}, %b{n} : ({new}, {new}) -> {new}")
        expected = expected[: -(2**n)] + expected[2**n :]
    body = " ".join([*lines, f"func.return %x11 : {new}"])
    text = f"func.func @f(%x0: tensor<5000xi32>) -> {new} {{ {body} }}"
    module = compiled(text)
    np.testing.assert_array_equal(simulated(module, x)[0], expected)
    assert sum(isinstance(op, npu.Instruction) for op in module.walk()) < 150


def test_an_update_leaves_its_argument_alone():
    module, x = compiled((SAMPLES / "window_update.mlir").read_text()), normal(32, 64)
    given = x.copy()
    (y,) = simulate(module, entry_function(module), [given], CHIP_2201).results
    np.testing.assert_array_equal(given, x)
    np.testing.assert_array_equal(y, np.concatenate([x[:16], 2 * x[:16]]))


def test_run_time_offsets_scalars_and_atomic_stores():
    text = """
        !x = tensor<90x70xf32>
        !w = tensor<40x70xf32>
        !gm = memref<100x70xf32>
        func.func @f(%x: !x, %y: !gm, %row: index, %scale: f32) {
          %e = tile.abs %x : (!x) -> !x
          %w = tile.view %e[%row, 0] : (!x) -> !w
          %s = tile.muls %w, %scale : (!w, f32) -> !w
          tile.assemble %s, %y[%row, 0] {atomic_add} : (!w, !gm) -> ()
          tile.atomic_rmw %w, %y[0, 0] {mode = "max"} : (!w, !gm) -> ()
          func.return
        }"""
    x, y = normal(90, 70), normal(100, 70)
    expected, window = y.copy(), np.abs(x[13:53])
    expected[13:53] += window * 2
    expected[:40] = np.maximum(expected[:40], window)
    np.testing.assert_array_equal(run(text, x, y, 13, 2.0)[0][0], expected)


def test_a_tensor_keeps_its_values_when_its_memref_is_overwritten():
    text = """
        !gm = memref<3000xf32>
        !x = tensor<2999xf32>
        func.func @f(%m: !gm) {
          %x = tile.view %m[0] : (!gm) -> !x
          %n = tile.neg %x : (!x) -> !x
          tile.assemble %n, %m[1] : (!x, !gm) -> ()
          func.return
        }"""
    x = normal(3000)
    np.testing.assert_array_equal(run(text, x)[0][0], np.concatenate([x[:1], -x[:-1]]))


def test_whole_tensors_and_tiles_in_one_function():
    text = """
        !x = tensor<64x64xf32>
        !ub = tensor<16x64xf32, #tile.space<ub>>
        func.func @f(%x: !x) -> (!x, !ub) {
          %n = tile.neg %x : (!x) -> !x
          %t = tile.view %n[16, 0] {subgraph = 0} : (!x) -> !ub
          %r = tile.relu %t {subgraph = 0} : (!ub) -> !ub
          %y = tile.assemble_ssa %r, %x[0, 0] {subgraph = 0} : (!ub, !x) -> !x
          func.return %y, %r : !x, !ub
        }"""
    x = normal(64, 64)
    top = np.maximum(-x[16:32], 0)
    for y, r in (reference(parse(text), x), run(text, x)[0]):
        np.testing.assert_array_equal(y, np.concatenate([top, x[16:]]))
        np.testing.assert_array_equal(r, top)


def test_a_cube_tile_that_cannot_fit():
    text = (EXAMPLES / "matmul.mlir").read_text()
    with pytest.raises(CompileError) as caught:
        compiled(text, cube_tile=(256, 256, 64))
    assert str(caught.value).splitlines() == [
        "test.mlir:3:8: error: these tiles need 256 KiB of l0c, and 2201 has 128 KiB",
        "note: live here: %c (256 KiB)",
        "note: --cube-tile 128,256,64 would fit",
    ]
    compiled(text, cube_tile=(128, 256, 64))
