"""Hand-written leaves that need more memory than there is."""

import numpy as np
import pytest

from support import parse
from support.leaves import leaf
from support.running import compiled, profiled, simulated
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.chips import CHIPS, record_chip
from tilec.tile_dialect.diagnostics import CompileError

# Five tiles of 48 KiB are live at once. The last task has fewer rows, or none.
POWERS = """
!gm = memref<?x256xf32>
!ub = tensor<48x256xf32, #tile.space<ub>>
func.func @f(%x: !gm, %y: !gm, %rows: index, %end: index) {
  %c0 = arith.constant 0 : index
  %c48 = arith.constant 48 : index
  scf.for %row = %c0 to %end step %c48 {
    %left = arith.subi %rows, %row : index
    %h = arith.minsi %left, %c48 : index
    %p1 = tile.copy_in %x[%row, 0] valid [%h, 256] {subgraph = 0} : (!gm) -> !ub
    %p2 = tile.mul %p1, %p1 {subgraph = 0} : (!ub, !ub) -> !ub
    %p3 = tile.mul %p2, %p1 {subgraph = 0} : (!ub, !ub) -> !ub
    %p4 = tile.mul %p3, %p1 {subgraph = 0} : (!ub, !ub) -> !ub
    %p5 = tile.mul %p4, %p1 {subgraph = 0} : (!ub, !ub) -> !ub
    %s4 = tile.add %p5, %p4 {subgraph = 0} : (!ub, !ub) -> !ub
    %s3 = tile.add %s4, %p3 {subgraph = 0} : (!ub, !ub) -> !ub
    %s2 = tile.add %s3, %p2 {subgraph = 0} : (!ub, !ub) -> !ub
    %s1 = tile.add %s2, %p1 {subgraph = 0} : (!ub, !ub) -> !ub
    tile.copy_out %s1, %y[%row, 0] {subgraph = 0} : (!ub, !gm) -> ()
  }
  func.return
}"""


def integers(shape, dtype):
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize(("rows", "end"), [(4 * 48 + 5, 5 * 48), (4 * 48, 5 * 48)])
def test_tasks_spill_side_by_side(rows, end):
    module, x = compiled(POWERS), integers((rows, 256), np.float32)
    (y,), report = profiled(module, x, np.zeros_like(x), rows, end)
    np.testing.assert_array_equal(y, x + x**2 + x**3 + x**4 + x**5)
    assert report.gm_write_bytes > x.nbytes
    assert report.cores_used["AIV"] == 5  # tasks that waited would all take the first core


def test_a_tile_that_was_only_loaded_is_loaded_again_and_never_stored():
    x = integers((6 * 48, 256), np.float32)
    loads = [f"%t{n} = copy_in %in0[{48 * n}, 0] -> ub<48x256xf32>" for n in range(6)]
    sums = [f"%s{n} = sub %{'st'[n == 1]}{n - 1}, %t{n} -> ub<48x256xf32>" for n in range(1, 6)]
    arrays = [x, np.zeros_like(x[:48])]
    module = compiled(leaf("\n".join([*loads, *sums, "copy_out %s5, %in1[0, 0]"]), arrays, 0))
    (y,), report = profiled(module, *arrays)
    np.testing.assert_array_equal(y, x[:48] - x[48:].reshape(5, 48, 256).sum(0))
    assert (report.gm_read_bytes, report.gm_write_bytes) == (x.nbytes, y.nbytes)


def products(steps, accumulate):
    """All of the operands are brought to l0 before the first matmul."""
    a, b = integers((128, 256 * steps), np.float16), integers((256 * steps, 128), np.float16)
    lines = []
    for n in range(steps):
        lines += [
            f"%a{n} = l1_copy_in %in0[0, {256 * n}] -> l1<128x256xf16>",
            f"%b{n} = l1_copy_in %in1[{256 * n}, 0] -> l1<256x128xf16>",
            f"%x{n} = l1_to_l0a %a{n} -> l0a<128x256xf16>",
            f"%y{n} = l1_to_l0b %b{n} -> l0b<256x128xf16>",
        ]
    for n in range(steps):
        op = f"a_mulacc_b %x{n}, %y{n}, %c{n - 1}" if n and accumulate else f"a_mul_b %x{n}, %y{n}"
        lines.append(f"%c{n} = {op} -> l0c<128x128xf32>")
    stored = [steps - 1] if accumulate else range(steps)
    lines += [f"copy_out %c{n}, %in2[{128 * m}, 0]" for m, n in enumerate(stored)]
    arrays = [a, b, np.zeros((128 * len(stored), 128), np.float32)]
    return leaf("\n".join(lines), arrays, 0), arrays


@pytest.mark.parametrize("arch", CHIPS)
def test_the_copies_into_l0_and_l1_are_repeated(arch):
    text, (a, b, c) = products(5, accumulate=True)
    module = parse(text)
    record_chip(module, CHIPS[arch])
    TileCompile().apply(new_context(), module)
    (result,) = simulated(module, a, b, c)
    np.testing.assert_array_equal(result, a.astype(np.float32) @ b.astype(np.float32))


def test_accumulators_cannot_be_spilled():
    with pytest.raises(CompileError, match="need 192 KiB of l0c") as caught:
        compiled(products(3, accumulate=False)[0])
    assert "live here: %c0 (64 KiB), %c1 (64 KiB), %c2 (64 KiB)" in str(caught.value)
