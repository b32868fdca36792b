"""What hand-written `npu` programs compute, byte for byte."""

import tracemalloc

import numpy as np
import pytest

from support.npu_programs import buffer, flag, kinds, one_task, run
from tilec.simulator.state.hazard import HazardKind

GM = "memref<4x8xf32>"
XY = {"%x": GM, "%y": GM}
X = np.arange(32, dtype=np.float32).reshape(4, 8)

ROLLED = f"""
func.func private @double(%x: memref<?x8xf32>, %y: memref<?x8xf32>, %first: index, %end: index) {{
  {buffer("%t", "2x8xf32", 0)}
  {buffer("%d", "2x8xf32", 64)}
  %c2 = arith.constant 2 : index
  scf.for %row = %first to %end step %c2 {{
    %left = arith.subi %end, %row : index
    %h = arith.minsi %left, %c2 : index
    npu.copy copy_in ins(%x[%row, 0] size [%h, 8]) outs(%t size [%h, 8])
    {flag("MTE2", "V")}
    npu.vector add ins(%t size [%h, 8], %t size [%h, 8]) outs(%d size [%h, 8])
    {flag("V", "MTE3")}
    npu.copy copy_out ins(%d size [%h, 8]) outs(%y[%row, 0] size [%h, 8])
    {flag("MTE3", "MTE2")}
  }}
  func.return
}}
func.func @main(%x: memref<?x8xf32>) -> memref<?x8xf32> {{
  %c0 = arith.constant 0 : index
  %c5 = arith.constant 5 : index
  %rows = memref.dim %x, %c0 : memref<?x8xf32>
  %y = memref.alloc(%rows) : memref<?x8xf32>
  scf.for %first = %c0 to %rows step %c5 {{
    %next = arith.addi %first, %c5 : index
    %end = arith.minsi %next, %rows : index
    tile.call @double(%x, %y, %first, %end)
        reads [%x[%first, 0] size [5, 8]] writes [%y[%first, 0] size [5, 8]]
        : (memref<?x8xf32>, memref<?x8xf32>, index, index) -> ()
  }}
  func.return %y : memref<?x8xf32>
}}"""


def outcome(*body, x=X):
    y = np.zeros_like(x)
    simulation = run(one_task(XY, *body), x, y)
    return y, kinds(simulation)


@pytest.mark.parametrize("rows", [0, 1, 5, 13])
def test_ragged_rows_run_as_tasks(rows):
    x = np.arange(rows * 8, dtype=np.float32).reshape(rows, 8)
    simulation = run(ROLLED, x)
    np.testing.assert_array_equal(simulation.results[0], 2 * x)
    report = simulation.report
    assert simulation.hazards == []
    assert report.tasks == report.cores_used["AIV"] == -(-rows // 5)
    assert report.gm_read_bytes == report.gm_write_bytes == x.nbytes
    assert report.workspace_bytes == 0
    assert report.peak_bytes == ({"ub": 128} if rows else {})
    assert report.bound_cycles <= report.cycles


def test_timing_alone_gives_the_same_report():
    timed = run(ROLLED, (13, 8), values=False)
    assert timed.report == run(ROLLED, np.ones((13, 8), np.float32)).report
    assert timed.results == [(13, 8)]


def test_timing_alone_allocates_no_tensor():
    huge = {"%x": "memref<16384x16384xf32>"}
    load = "npu.copy copy_in ins(%x[9000, 0] size [4, 128]) outs(%t)"
    text = one_task(huge, buffer("%t", "4x128xf32", 0), load)
    tracemalloc.start()
    run(text, values=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16384 * 16384 * 4 / 50


def test_buffers_at_one_address_share_their_padded_bytes():
    y, found = outcome(
        buffer("%narrow", "4x5xf32", 0),
        buffer("%wide", "4x8xf32", 0),
        "npu.copy copy_in ins(%x size [4, 5]) outs(%narrow)",
        flag("MTE2", "MTE3"),
        "npu.copy copy_out ins(%wide) outs(%y)",
    )
    np.testing.assert_array_equal(y[:, :5], X[:, :5])
    assert np.isnan(y[:, 5:]).all()
    assert found == [HazardKind.OVERWRITTEN, HazardKind.UNWRITTEN_READ]


def test_scratch_is_clobbered():
    y, found = outcome(
        buffer("%t", "4x8xf32", 0),
        buffer("%sum", "4x1xf32", 128),
        buffer("%kept", "4x8xf32", 256),
        buffer("%tmp", "32xi8", 256),
        "npu.copy copy_in ins(%x) outs(%t)",
        "npu.copy copy_in ins(%x) outs(%kept)",
        flag("MTE2", "V"),
        "npu.vector rowsum_single ins(%t) outs(%sum) scratch(%tmp)",
        flag("V", "MTE3"),
        "npu.copy copy_out ins(%kept) outs(%y)",
    )
    assert np.isnan(y[0]).all()
    np.testing.assert_array_equal(y[1:], X[1:])
    assert found == [HazardKind.OVERWRITTEN]


def test_an_empty_output_window_does_nothing():
    load = "npu.copy copy_in ins(%x[99, 0] size [0, 8]) outs(%t size [0, 8])"
    simulation = run(one_task(XY, buffer("%t", "4x8xf32", 0), load))
    assert (simulation.hazards, simulation.report.gm_read_bytes) == ([], 0)


def test_a_wait_may_come_before_its_set():
    y, found = outcome(
        buffer("%t", "4x8xf32", 0),
        "npu.wait_flag <MTE2, MTE3, 0>",
        "npu.copy copy_out ins(%t) outs(%y)",
        "npu.copy copy_in ins(%x) outs(%t)",
        "npu.set_flag <MTE2, MTE3, 0>",
    )
    np.testing.assert_array_equal(y, X)
    assert found == []


def test_a_matmul_accumulates_and_narrows():
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((20, 24), (24, 10)))
    c = np.zeros((20, 10), np.float16)
    text = one_task(
        {"%a": "memref<20x24xf16>", "%b": "memref<24x10xf16>", "%c": "memref<20x10xf16>"},
        buffer("%a0", "20x24xf16", 0, "l0a"),
        buffer("%b0", "24x10xf16", 0, "l0b"),
        buffer("%c0", "20x10xf32", 0, "l0c"),
        "npu.copy copy_in ins(%a) outs(%a0)",
        "npu.copy copy_in ins(%b) outs(%b0)",
        flag("MTE2", "M"),
        "npu.cube a_mul_b ins(%a0, %b0) outs(%c0)",
        "npu.barrier <M>",
        "npu.cube a_mulacc_b ins(%a0, %b0, %c0) outs(%c0)",
        flag("M", "FIX"),
        "npu.copy copy_out ins(%c0) outs(%c)",
    )
    simulation = run(text, a, b, c)
    np.testing.assert_array_equal(c, 2 * (a @ b))
    assert simulation.hazards == []
    assert simulation.report.cores_used == {"AIC": 1, "AIV": 0}


def test_a_leaf_reads_scalars_and_aliases_its_memrefs():
    text = one_task(
        {"%rows": "memref<8xi32>", "%x": GM, "%y": "memref<2x16xf32>", "%by": "f32"},
        buffer("%i", "8xi32", 0),
        buffer("%t", "1x8xf32", 32),
        "%square = tile.reshape %y : (memref<2x16xf32>) -> memref<4x8xf32>",
        f"%low = tile.view %square[2, 0] {{inplace}} : ({GM}) -> memref<2x8xf32>",
        "npu.copy copy_in ins(%rows) outs(%i)",
        flag("MTE2", "S"),
        "%from = tile.get_data %i[0] : (memref<8xi32, #tile.space<ub>>) -> index",
        "%to = tile.get_data %rows[1] : (memref<8xi32>) -> index",
        "npu.copy copy_in ins(%x[%from, 0] size [1, 8]) outs(%t)",
        flag("MTE2", "V"),
        "npu.vector muls ins(%t) outs(%t) scalar(%by)",
        flag("V", "MTE3"),
        "npu.copy copy_out ins(%t) outs(%low[%to, 0] size [1, 8])"
        " : (memref<1x8xf32, #tile.space<ub>>, memref<2x8xf32>)",
    )
    y, expected = np.zeros((2, 2, 16), np.float32)
    expected[1, 8:] = 3 * X[2]
    rows = np.array([2, 1, 0, 0, 0, 0, 0, 0], np.int32)
    assert run(text, rows, X, y, 3.0).hazards == []
    np.testing.assert_array_equal(y, expected)
    assert run(text, rows, X, y, 3.0, values=False).report == run(text, rows, X, y, 3.0).report


def test_the_root_runs_loops_branches_and_calls():
    text = """
    func.func private @next(%n: index) -> index {
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %c3 = arith.constant 3 : index
      %rest = arith.remsi %n, %c2 : index
      %odd = arith.cmpi eq, %rest, %c1 : index
      %r = scf.if %odd -> (index) {
        %t = arith.muli %n, %c3 : index
        %u = arith.addi %t, %c1 : index
        scf.yield %u : index
      } else {
        %h = arith.divsi %n, %c2 : index
        scf.yield %h : index
      }
      func.return %r : index
    }
    func.func @main(%n: index) -> (index, index, index) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %one, %steps = scf.while (%a = %n, %k = %c0) : (index, index) -> (index, index) {
        %more = arith.cmpi ne, %a, %c1 : index
        scf.condition(%more) %a, %k : index, index
      } do {
      ^bb0(%b: index, %j: index):
        %b2 = func.call @next(%b) : (index) -> index
        %j2 = arith.addi %j, %c1 : index
        scf.yield %b2, %j2 : index, index
      }
      %p, %q = scf.for %i = %c0 to %steps step %c1 iter_args(%l = %c0, %r = %n) -> (index, index) {
        scf.yield %r, %l : index, index
      }
      func.return %steps, %p, %q : index, index, index
    }"""
    assert run(text, 3).results == [7, 3, 0]


def test_workspace_is_what_is_allocated_and_not_returned():
    text = """
    func.func private @nothing() {
      func.return
    }
    func.func @main() -> memref<32xf32> {
      %kept = memref.alloc() : memref<4x8xf32>
      %spare = memref.alloc() : memref<100xf16>
      %flat = tile.reshape %kept : (memref<4x8xf32>) -> memref<32xf32>
      tile.call @nothing() : () -> ()
      memref.dealloc %spare : memref<100xf16>
      func.return %flat : memref<32xf32>
    }"""
    simulation = run(text)
    assert np.isnan(simulation.results[0]).all()
    assert simulation.report.workspace_bytes == 200
    assert (simulation.report.tasks, simulation.report.pipes) == (1, {})
