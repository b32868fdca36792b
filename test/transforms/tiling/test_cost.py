"""The cost model follows the simulator. benchmarks/cost_model.py does this on many more kernels."""

import re
from itertools import product

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES
from support.running import compiled
from tilec.lowering import npu
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.shaped import Shaped

SUMS = """
!x = tensor<96x4x1024xf32>
!y = tensor<96x1x1024xf32>
func.func @f(%x: !x) -> !y {
  %y = tile.kernel {schedule = #tile.schedule<
      loops [i0 = 96 block 2 tile 1, i1 = 1024 tile 512, r0 = 4 tile 4]>} -> !y {
    %e = tile.exp %x : (!x) -> !x
    %sum = tile.rowsumline %e {axis = 1} : (!x) -> !y
    tile.yield %sum : (!y) -> ()
  }
  func.return %y : !y
}"""


def estimates_and_cycles(module, arch):
    """One estimate for each kernel, and the simulated cycles after the launch."""
    with tl.collecting_remarks() as remarks:
        executable = tl.compile(module, arch=arch)
    found = (re.search(r"estimated at ([\d,]+)", remark.message) for remark in remarks)
    arguments = map(Shaped.of, entry_function(module).args)
    profile = executable.time(*(np.empty(x.shape, x.dtype.numpy) for x in arguments))
    estimates = [int(match[1].replace(",", "")) for match in found if match]
    return estimates, profile.cycles - profile.launch_cycles


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        *((name, arch) for name in ("add", "rmsnorm_bf16", "linear_relu") for arch in (2201, 3510)),
        ("attention", 3510),
    ],
)
def test_an_estimate_is_within_a_tenth_of_the_simulated_time(name, arch):
    (estimate,), cycles = estimates_and_cycles(tl.load(EXAMPLES / f"{name}.mlir"), arch)
    assert estimate == pytest.approx(cycles, rel=0.1)


def test_slots_stay_apart_when_their_loop_is_unrolled_away():
    """Otherwise the next row's first load would wait for the last op of this one."""
    buffers = [op for op in compiled(SUMS).walk() if isinstance(op, npu.BufferOp)]
    spans = {
        op: range(op.address, op.address + Shaped.of(op.result).storage_bytes) for op in buffers
    }
    slots = [op for op in buffers if op.is_slot]
    assert len(slots) >= 2
    for slot, other in product(slots, buffers):
        a, b = spans[slot], spans[other]
        assert slot is other or a.stop <= b.start or b.stop <= a.start


def test_short_attention_on_2201_needs_no_kernel_for_its_division():
    estimates, _ = estimates_and_cycles(tl.load(EXAMPLES / "attention.mlir"), 2201)
    assert len(estimates) == 3
