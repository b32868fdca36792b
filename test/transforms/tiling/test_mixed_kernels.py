"""Matmuls and vector chains that `expand-to-tiles` fuses on 3510, against NumPy."""

import numpy as np
import pytest

from support import parse, reference, tensor, tensor_type
from support.mixed import attention, hazards_without, is_mixed, normal, on_3510
from support.running import compiled, profiled, simulated, simulation
from support.schedules import as_one_kernel, compiled_with
from tilec.lowering import npu
from tilec.lowering.context import new_context
from tilec.simulator.state.hazard import HazardKind
from tilec.tile_dialect.diagnostics import CompileError
from tilec.transforms.expand_to_tiles import ExpandToTiles


def forced(text, loops, operands, lag=0):
    """With small blocks and tiles, so that small programs have the loops of large ones."""
    return compiled_with(as_one_kernel(text), f"loops [{loops}], operands [{operands}], lag {lag}")


def check(module, inputs, expected):
    (output,), run = simulation(module, *inputs)
    assert run.hazards == []
    assert is_mixed(module)
    assert (run.report.leaves, run.report.workspace_bytes) == (1, 0)
    assert not any(task.node.after for task in run.timeline)
    np.testing.assert_allclose(output, expected, atol=2e-3)
    return module, run.report


def tiled(text, **options):
    module = parse(text)
    ExpandToTiles(**options).apply(new_context(), module)
    return str(module)


def test_attention_keeps_its_scores_on_chip_and_is_faster_for_it():
    text, inputs, expected = attention((2,), 96, 128, 32)
    module, report = check(compiled(text), inputs, expected)
    assert report.gm_write_bytes == expected.nbytes
    np.testing.assert_allclose(reference(module, *inputs)[0], expected, atol=2e-3)
    apart = compiled(text, mix_cores=False)
    assert not is_mixed(apart)
    assert report.cycles < profiled(apart, *inputs)[1].cycles


ATTENTION = "resident, block, computed, block"
WIDTHS = "n = 24 tile 24, k1 = 24 tile 24 step 24"


@pytest.mark.parametrize(
    ("batch", "loops"),
    [
        # The last tile of a block has no row for the second core.
        ((), "m = 50 block 40 tile 16, k = 70 tile 70 step 70"),
        # The last matmul lags along a batch axis.
        (
            (2, 3),
            "i0 = 6 block 3 tile 1, m = 50 block 16 tile 16, k = 70 tile 70 step 70",
        ),
        # A pass over the keys for the maximum, the sum and the weights.
        ((2,), "i0 = 2 block 1 tile 1, m = 50 block 32 tile 32, k = 70 tile 32 step 32"),
    ],
)
def test_ragged_attention(batch, loops):
    text, inputs, expected = attention(batch, 50, 70, 24)
    check(forced(text, f"{loops}, {WIDTHS}", ATTENTION, lag=1), inputs, expected)


def test_products_that_are_made_again_do_not_raise_the_bound():
    text, inputs, _ = attention((), 512, 512, 128)
    loops = (
        "m = 512 tile 128, n = 128 tile 128, k = 512 tile 128 step 128, k1 = 128 tile 128 step 128"
    )
    mixed, apart = forced(text, loops, ATTENTION), compiled(text, mix_cores=False)
    assert is_mixed(mixed)
    assert len({profiled(x, *inputs)[1].bound_cycles for x in (mixed, apart)}) == 1


def test_the_cube_core_works_ahead_and_every_flag_is_needed():
    text, inputs, expected = attention((), 256, 256, 64)
    loops = "m = 256 tile 32, n = 64 tile 64, k = 256 tile 256 step 256, k1 = 64 tile 64 step 64"
    module, report = check(
        forced(text, loops, "block, block, computed, block", lag=1), inputs, expected
    )
    cube = report.pipes["AIC"]["MTE1"].max_cycles
    vector = report.pipes["AIV"]["V"].max_cycles
    start = report.launch_cycles + 1320 + 2 * 600  # pickup, and loading k and v
    assert report.cycles < start + vector + 0.75 * cube  # in turn, it would be more than the sum

    ops = [op for op in module.walk() if isinstance(op, npu.CrossFlagOp)]
    for flag in {op.flag for op in ops}:
        lacking = [op for op in ops if op.flag == flag]
        assert HazardKind.RACE in hazards_without(module, lacking, *inputs)


GATED = on_3510("""
!x = tensor<45x40xf16>
!w = tensor<40x100xf16>
!h = tensor<45x100xf32>
!narrow = tensor<45x100xf16>
func.func @f(%x: !x, %w: !w, %u: !w, %bias: tensor<1x100xf32>, %rest: !h) -> !h {
  %a = tile.a_mul_b %x, %w, %bias {relu} : (!x, !w, tensor<1x100xf32>) -> !h
  %b = tile.a_mul_b %x, %u : (!x, !w) -> !narrow
  %wide = tile.cast %b : (!narrow) -> !h
  %gated = tile.mul %a, %wide : (!h, !h) -> !h
  %sum = tile.add %gated, %rest : (!h, !h) -> !h
  func.return %sum : !h
}""")


def test_two_products_end_in_a_store_by_both_vector_cores():
    inputs = [np.round(x) for x in normal((45, 40), (40, 100), (40, 100))]
    inputs += normal((1, 100), (45, 100), dtype=np.float32)
    x, w, u, bias, rest = (x.astype(np.float32) for x in inputs)
    loops = "m = 45 block 36 tile 16, n = 100 block 64 tile 32, k = 40 tile 40 step 40"
    module = forced(GATED, loops, "resident, block, resident, block")
    check(module, inputs, np.maximum(x @ w + bias, 0) * (x @ u) + rest)
    assert "<AIC, MTE3" not in str(module)  # the two need not take turns at the result


def test_a_chain_feeds_a_matmul_that_is_stored_into_a_memref():
    text = on_3510("""
    !x = tensor<48x64xf16>
    !y = tensor<48x24xf32>
    func.func @f(%x: !x, %w: tensor<64x24xf16>, %out: memref<50x24xf32>) {
      %a = tile.abs %x : (!x) -> !x
      %y = tile.a_mul_b %a, %w : (!x, tensor<64x24xf16>) -> !y
      tile.l0c_copy_out %y, %out[2, 0] {atomic_add} : (!y, memref<50x24xf32>) -> ()
      func.return
    }""")
    x, w = normal((48, 64), (64, 24))
    expected = np.ones((50, 24), np.float32)
    expected[2:] += abs(x).astype(np.float32) @ w.astype(np.float32)
    loops = "m = 48 tile 16, n = 24 tile 24, k = 64 tile 64 step 64"
    module = forced(text, loops, "computed, block", lag=1)
    _, report = check(module, [x, w, np.ones((50, 24), np.float32)], expected)
    assert report.cores_used["AIV"] == 2


def test_a_lagging_matmul_in_a_loop_with_vector_work_and_a_ragged_last_tile():
    text = on_3510("""
    !x = tensor<30x48xf16>
    !y = tensor<30x50xf32>
    func.func @f(%x: !x, %w: tensor<48x50xf16>) -> !y {
      %a = tile.abs %x : (!x) -> !x
      %p = tile.a_mul_b %a, %w : (!x, tensor<48x50xf16>) -> !y
      %y = tile.abs %p : (!y) -> !y
      func.return %y : !y
    }""")
    x, w = normal((30, 48), (48, 50))
    loops = "m = 30 tile 24, n = 50 tile 32, k = 48 tile 48 step 48"
    module = forced(text, loops, "computed, resident", lag=1)
    check(module, [x, w], abs(abs(x).astype(np.float32) @ w.astype(np.float32)))


def test_a_product_that_another_op_needs_is_stored():
    text, inputs, expected = attention((), 64, 64, 32)
    scores = "tensor<64x64xf32>"
    text = text.replace(") -> tensor<64x32xf32> {", f") -> (tensor<64x32xf32>, {scores}) {{")
    text = text.replace("return %out : ", f"return %out, %scores : tensor<64x32xf32>, {scores} //")
    out, products = simulated(compiled(text), *inputs)
    np.testing.assert_allclose(out, expected, atol=2e-3)
    q, k, _ = (x.astype(np.float32) for x in inputs)
    np.testing.assert_allclose(products, q @ k.T, atol=1e-4)


def test_what_is_left_apart():
    text = attention((), 64, 64, 32)[0]
    assert "l0c_copy_ub" in tiled(text)
    assert "l0c_copy_ub" not in tiled(text, vec_tile=(16, 64))
    assert "l0c_copy_ub" not in tiled(text.replace("3510", "2201"))
    # Each of the few tasks would load all of k three times.
    assert "l0c_copy_ub" not in tiled(attention((), 16, 8192, 128)[0])
    # A reduction down the columns needs the rows of other tasks.
    columns = text.replace("64x1x", "1x64x").replace("axis = 1", "axis = 0")
    assert "l0c_copy_ub" not in tiled(columns.replace("axis = -1", "axis = 0"))


@pytest.mark.parametrize("shape", [(32, 32), (1, 32, 32), (2, 32, 32), (2, 3, 32, 32)], ids=str)
@pytest.mark.parametrize("op", ["prelu", "dequantize"])
def test_an_operand_that_lies_along_another_axis_of_a_matrix(op, shape):
    """The chain drops its batch axes, but prelu counts axes from the front."""
    own = shape[1:2] if op == "prelu" else shape[:-1]
    random = np.random.default_rng(0)
    x, w, by = (random.integers(-3, 4, sizes) for sizes in (shape, shape, own))
    x = x.astype(np.float32 if op == "prelu" else np.int8)
    w, by = w.astype(np.float16), by.astype(np.float32)
    if op == "prelu":
        y, count = np.where(x >= 0, x, x * by.reshape(-1, *[1] * len(shape[2:]))), 1
    else:
        y, count = (x - by[..., None]) * by[..., None], 2
    tx, tw, tb, ty = *map(tensor_type, (x, w, by)), tensor(shape, "f32")
    text = f"""func.func @f(%x: {tx}, %w: {tw}, %by: {tb}) -> {ty} {{
      %y = tile.{op} %x{", %by" * count} : ({tx}{f", {tb}" * count}) -> {ty}
      %narrow = tile.cast %y : ({ty}) -> {tw}
      %z = tile.a_mul_b %narrow, %w : ({tw}, {tw}) -> {ty}
      func.return %z : {ty}
    }}"""
    with pytest.raises(CompileError, match=f"tile.{op} cannot be in one kernel"):
        compiled(as_one_kernel(on_3510(text)))
    module = compiled(on_3510(text))
    np.testing.assert_array_equal(simulated(module, x, w, by)[0], y @ w.astype(np.float32))
