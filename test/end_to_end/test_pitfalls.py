"""Faults that other tile compilers have shipped. Each program is interpreted and simulated."""

import numpy as np
import pytest

from fuzz.task_orders import Tasks, latest_first, legal_order
from support import parse, reference
from support.running import compiled, compiled_with_few_ids, simulated
from tilec.tile_dialect.diagnostics import CompileError

CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 32))


def ub(shape):
    return f"tensor<{shape}xf32, #tile.space<ub>>"


def check(text, inputs, expected, **tiles):
    for outputs in (reference(parse(text), *inputs), simulated(compiled(text, **tiles), *inputs)):
        for output, due in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(output, np.broadcast_to(due, output.shape))


def full(shape, value):
    return np.full(shape, value, np.float32)


def leaf(parameters, body):
    """One subgraph, with !gm and !ub for 8x16 tensors."""
    return f"""
        !gm = memref<8x16xf32>
        !ub = {ub("8x16")}
        func.func @f({parameters}) {{
          {CONSTANTS}
          scf.for %once = %c0 to %c1 step %c1 {{ {body} }} {{subgraph = 0}}
          func.return
        }}"""


@pytest.mark.parametrize(("n", "quotient"), [(1, 3), (3, 4)])
def test_the_only_wait_is_in_a_loop_that_may_not_run(n, quotient):
    text = leaf(
        "%o: !gm, %l: !gm, %ones: !gm, %y: !gm, %n: index",
        """
        %first = tile.copy_in %o[0, 0] : (!gm) -> !ub
        %length = tile.copy_in %l[0, 0] : (!gm) -> !ub
        %total = scf.for %i = %c1 to %n step %c1 iter_args(%sum = %first) -> (!ub) {
          %one = tile.copy_in %ones[0, 0] : (!gm) -> !ub
          %next = tile.add %sum, %one : (!ub, !ub) -> !ub
          scf.yield %next : !ub
        }
        %q = tile.div %total, %length : (!ub, !ub) -> !ub
        tile.copy_out %q, %y[0, 0] : (!ub, !gm) -> ()""",
    )
    check(text, [*(full((8, 16), value) for value in (6, 2, 1, 0)), n], [quotient])


@pytest.mark.parametrize(("n", "mark"), [(0, 0), (1, 6)])
def test_the_only_wait_is_in_a_branch_with_no_else(n, mark):
    text = leaf(
        "%o: !gm, %l: !gm, %marks: !gm, %y: !gm, %n: index",
        """
        %total = tile.copy_in %o[0, 0] : (!gm) -> !ub
        %length = tile.copy_in %l[0, 0] : (!gm) -> !ub
        %is_due = arith.cmpi ne, %n, %c0 : index
        scf.if %is_due {
          %larger = tile.maximum %total, %length : (!ub, !ub) -> !ub
          tile.copy_out %larger, %marks[0, 0] : (!ub, !gm) -> ()
        }
        %q = tile.div %total, %length : (!ub, !ub) -> !ub
        tile.copy_out %q, %y[0, 0] : (!ub, !gm) -> ()""",
    )
    check(text, [*(full((8, 16), value) for value in (6, 2, 0, 0)), n], [mark, 3])


@pytest.mark.parametrize(
    ("mode", "narrow", "whole"),
    [("rint", 1.015625, [0, 2, 2, -2]), ("round", 1.0234375, [1, 2, 3, -3])],
)
def test_ties_round_as_the_mode_says(mode, narrow, whole):
    text = f"""
        !x = tensor<4xf32>
        func.func @f(%a: !x, %b: !x) -> (tensor<4xbf16>, tensor<4xi32>) {{
          %narrow = tile.cast %a {{mode = "{mode}"}} : (!x) -> tensor<4xbf16>
          %whole = tile.cast %b {{mode = "{mode}"}} : (!x) -> tensor<4xi32>
          func.return %narrow, %whole : tensor<4xbf16>, tensor<4xi32>
        }}"""
    check(text, [full(4, 1.01953125), np.float32([0.5, 1.5, 2.5, -2.5])], [narrow, whole])


@pytest.mark.parametrize("iterations", [0, 1, 7, 8])
def test_a_prefetching_loop(iterations):
    tile, gm = ub("32x128"), "memref<288x128xf32>"
    text = leaf(
        f"%x: {gm}, %y: {gm}, %n: index",
        f"""
        %first = tile.copy_in %x[0, 0] : ({gm}) -> {tile}
        %end = arith.muli %n, %c32 : index
        %last = scf.for %row = %c0 to %end step %c32 iter_args(%t = %first) -> ({tile}) {{
          %ahead = arith.addi %row, %c32 : index
          %next = tile.copy_in %x[%ahead, 0] : ({gm}) -> {tile}
          %twice = tile.muls %t {{scalar = 2.0}} : ({tile}) -> {tile}
          tile.copy_out %twice, %y[%row, 0] : ({tile}, {gm}) -> ()
          scf.yield %next : {tile}
        }}""",
    )
    x = np.random.default_rng(0).standard_normal((288, 128)).astype(np.float32)
    expected = np.where(np.arange(288)[:, None] < 32 * iterations, 2 * x, 0)
    check(text, [x, np.zeros_like(x), iterations], [expected])


def test_carried_tiles_are_swapped_at_once():
    text = leaf(
        "%x: !gm, %y: !gm",
        """
        %one = tile.copy_in %x[0, 0] : (!gm) -> !ub
        %two = tile.copy_in %y[0, 0] : (!gm) -> !ub
        %p, %q = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %one, %b = %two) -> (!ub, !ub) {
          scf.yield %b, %a : !ub, !ub
        }
        tile.copy_out %p, %x[0, 0] : (!ub, !gm) -> ()
        tile.copy_out %q, %y[0, 0] : (!ub, !gm) -> ()""",
    )
    check(text, [full((8, 16), 1), full((8, 16), 2)], [2, 1])


@pytest.mark.parametrize(("iterations", "total"), [(4, 4), (0, 0)])
def test_an_idle_branch_keeps_a_carried_tile(iterations, total):
    text = leaf(
        "%x: !gm, %y: !gm, %n: index",
        """
        %zero = tile.vec_dup {scalar = 0.0} : () -> !ub
        %sum = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %zero) -> (!ub) {
          %odd = arith.remsi %i, %c2 : index
          %even = arith.cmpi eq, %odd, %c0 : index
          %next = scf.if %even -> (!ub) {
            %term = arith.addi %i, %c1 : index
            %more = tile.adds %acc, %term : (!ub, index) -> !ub
            scf.yield %more : !ub
          } else {
            scf.yield %acc : !ub
          }
          %temporary = tile.vec_dup {scalar = 99.0} : () -> !ub
          tile.copy_out %temporary, %y[0, 0] : (!ub, !gm) -> ()
          scf.yield %next : !ub
        }
        tile.copy_out %sum, %x[0, 0] : (!ub, !gm) -> ()""",
    )
    check(
        text, [full((8, 16), -1), full((8, 16), -1), iterations], [total, 99 if iterations else -1]
    )


def test_a_carried_valid_shape_changes_from_iteration_to_iteration():
    text = leaf(
        "%x: !gm, %y: !gm, %n: index",
        """
        %all = tile.copy_in %x[0, 0] : (!gm) -> !ub
        %last = scf.for %i = %c1 to %n step %c1 iter_args(%t = %all) -> (!ub) {
          %some = tile.copy_in %x[0, 0] valid [%i, 16] : (!gm) -> !ub
          scf.yield %some : !ub
        }
        tile.copy_out %last, %y[0, 0] : (!ub, !gm) -> ()""",
    )
    for n, rows in ((1, 8), (4, 3)):
        check(text, [full((8, 16), 1), full((8, 16), 0), n], [np.arange(8)[:, None] < rows])


def test_scratch_counts_against_the_capacity():
    text = """
        !x = tensor<192x128xf32>
        func.func @f(%a: !x, %b: !x) -> !x {
          %p = tile.pow %a, %b : (!x, !x) -> !x
          func.return %p : !x
        }"""
    with pytest.raises(CompileError) as caught:
        compiled(text, vec_tile=(192, 128))
    assert str(caught.value).splitlines() == [
        "test.mlir:4:16: error: these tiles need 336 KiB of ub, and 2201 has 184 KiB free "
        "(8 of its 192 are reserved)",
        "note: live here: %a (96 KiB), %b (96 KiB), %p (96 KiB), scratch (48 KiB)",
        "note: --vec-tile 96,128 would fit",
    ]
    check(text, [full((192, 128), 2), full((192, 128), 3)], [8], vec_tile=(96, 128))


def test_padding_enters_no_reduction():
    text = """
        !x = tensor<64x100xf32>
        !r = tensor<64x1xf32>
        func.func @f(%x: !x) -> (!r, !r) {
          %max = tile.rowmax_single %x {axis = -1} : (!x) -> !r
          %sum = tile.rowsum_single %x {axis = -1} : (!x) -> !r
          func.return %max, %sum : !r, !r
        }"""
    x = np.tile(-np.arange(1, 101, dtype=np.float32), (64, 1))
    check(text, [x], [-1, -5050], vec_tile=(64, 64))


RESHAPE = """
    func.func @f(%x: memref<{0}xf32>, %y: memref<{2}xf32>) {{
      %t = tile.copy_in %x valid [{1}] : (memref<{0}xf32>) -> {3}
      %r = tile.reshape %t : ({3}) -> {4}
      %e = tile.exp %r : ({4}) -> {4}
      tile.copy_out %e, %y[0, 0] : ({4}, memref<{2}xf32>) -> ()
      func.return
    }}"""


def test_a_reshape_keeps_the_valid_shape():
    text = RESHAPE.format("1x8x16", "1, 5, 16", "8x16", ub("1x8x16"), ub("8x16"))
    expected = np.where(np.arange(8)[:, None] < 5, 1, -7)
    check(text, [full((1, 8, 16), 0), full((8, 16), -7)], [expected])


def test_a_reshape_that_would_scatter_the_valid_part_is_refused():
    text = RESHAPE.format("8x16", "8, 10", "16x8", ub("8x16"), ub("16x8"))
    with pytest.raises(CompileError, match=r":4:12: .* 8x10 of 8x16 is no corner of 16x8"):
        compiled(text)


def test_views_keep_their_offsets():
    tile, row, column, square = map(ub, ("4x16", "1x16", "16x1", "16x16"))
    steps = "".join(
        f"""
        %row{n} = tile.view %t[{n}, 0] : ({tile}) -> {row}
        %column{n} = tile.reshape %row{n} : ({row}) -> {column}
        %scaled{n} = tile.mul %ones, %column{n} : ({square}, {column}) -> {square}
        tile.copy_out %scaled{n}, %y[{16 * n}, 0] : ({square}, memref<64x16xf32>) -> ()"""
        for n in range(4)
    )
    text = leaf(
        "%x: memref<4x16xf32>, %y: memref<64x16xf32>",
        f"""
        %t = tile.copy_in %x[0, 0] : (memref<4x16xf32>) -> {tile}
        %ones = tile.vec_dup {{scalar = 1.0}} : () -> {square} {steps}""",
    )
    x = np.repeat(np.float32([[1], [2], [3], [4]]), 16, 1)
    check(text, [x, full((64, 16), 0)], [np.repeat(x, 16, 0)])


def test_a_dependency_through_a_reshape():
    text = """
        !t = memref<4x16x64xf32>
        !flat = memref<64x64xf32>
        !tall = memref<128x32xf32>
        func.func @f(%t: !t) -> tensor<4x16x64xf32> {
          %flat = tile.reshape %t : (!t) -> !flat
          %ones = tile.vec_dup {scalar = 1.0} : () -> tensor<64x64xf32>
          tile.assemble %ones, %flat[0, 0] : (tensor<64x64xf32>, !flat) -> ()
          %copy = tile.view %t[0, 0, 0] : (!t) -> tensor<4x16x64xf32>
          %tall = tile.reshape %t : (!t) -> !tall
          %twos = tile.vec_dup {scalar = 2.0} : () -> tensor<128x32xf32>
          tile.assemble %twos, %tall[0, 0] : (tensor<128x32xf32>, !tall) -> ()
          func.return %copy : tensor<4x16x64xf32>
        }"""
    check(text, [full((4, 16, 64), 0)], [1, 2])
    tasks, rng = Tasks(compiled(text), [full((4, 16, 64), 0)]), np.random.default_rng(0)
    assert len(tasks.graph.nodes) >= 3
    for priority in (latest_first, *[lambda node: rng.random()] * 20):
        assert [np.unique(x).tolist() for x in tasks.outputs_in(priority)] == [[1], [2]]


def test_a_dependency_through_a_reshape_leaves_three_tasks_one_order():
    whole, flat, tall = map(ub, ("4x16x64", "64x64", "128x32"))
    text = f"""
        !t = memref<4x16x64xf32>
        !flat = memref<64x64xf32>
        !tall = memref<128x32xf32>
        func.func @f(%copy: !t, %t: !t) {{
          %flat = tile.reshape %t : (!t) -> !flat
          %tall = tile.reshape %t : (!t) -> !tall
          %ones = tile.vec_dup {{scalar = 1.0, subgraph = 0}} : () -> {flat}
          tile.copy_out %ones, %flat[0, 0] {{subgraph = 0}} : ({flat}, !flat) -> ()
          %all = tile.copy_in %t[0, 0, 0] {{subgraph = 1}} : (!t) -> {whole}
          tile.copy_out %all, %copy[0, 0, 0] {{subgraph = 1}} : ({whole}, !t) -> ()
          %twos = tile.vec_dup {{scalar = 2.0, subgraph = 2}} : () -> {tall}
          tile.copy_out %twos, %tall[0, 0] {{subgraph = 2}} : ({tall}, !tall) -> ()
          func.return
        }}"""
    zeros = [full((4, 16, 64), 0)] * 2
    check(text, zeros, [1, 2])
    # Only if no other order is legal does the latest ready task always come in its turn.
    nodes = Tasks(compiled(text), zeros).graph.nodes
    assert len(nodes) >= 3
    assert list(legal_order(nodes, latest_first)) == nodes


def test_a_row_count_read_from_a_tensor():
    a, b, c = "64x256xi8", "256x128xi8", "64x128xi32"
    a1, b1, a0, b0, c0 = (
        f"tensor<{shape}, #tile.space<{space}>>"
        for shape, space in zip((a, b, a, b, c), ("l1", "l1", "l0a", "l0b", "l0c"))
    )
    text = leaf(
        f"%a: memref<{a}>, %b: memref<{b}>, %n: memref<1xi32>, %c: memref<{c}>",
        f"""
        %rows = tile.get_data %n[0] : (memref<1xi32>) -> index
        %a1 = tile.copy_in %a[0, 0] valid [%rows, 256] : (memref<{a}>) -> {a1}
        %b1 = tile.copy_in %b[0, 0] : (memref<{b}>) -> {b1}
        %a0 = tile.l1_to_l0a %a1[0, 0] : ({a1}) -> {a0}
        %b0 = tile.l1_to_l0b %b1[0, 0] : ({b1}) -> {b0}
        %p = tile.a_mul_b %a0, %b0 : ({a0}, {b0}) -> {c0}
        tile.copy_out %p, %c[0, 0] : ({c0}, memref<{c}>) -> ()""",
    )
    columns, module = np.arange(128), compiled(text)
    factors = np.ones((64, 256), np.int8), np.tile(columns.astype(np.int8), (256, 1))
    for rows in (0, 5, 16, 17, 64):
        inputs = *factors, np.int32([rows]), np.full((64, 128), -1, np.int32)
        expected = np.where(np.arange(64)[:, None] < rows, 256 * columns, -1)
        for outputs in (reference(parse(text), *inputs), simulated(module, *inputs)):
            np.testing.assert_array_equal(outputs, [expected])


def test_reading_and_writing_one_tensor_is_no_cycle():
    text = """
        !x = tensor<32x32xf32>
        !quarter = tensor<16x16xf32>
        func.func @f(%x: !x) -> !x {
          %corner = tile.view %x[0, 0] : (!x) -> !quarter
          %e = tile.exp %corner : (!quarter) -> !quarter
          %updated = tile.assemble_ssa %e, %x[16, 16] : (!quarter, !x) -> !x
          %y = tile.adds %updated {scalar = 1.0} : (!x) -> !x
          func.return %y : !x
        }"""
    expected = np.ones((32, 32), np.float32)
    expected[16:, 16:] = 2
    check(text, [np.zeros_like(expected)], [expected])


FOR_THE_SCHEDULER = """
    !gm = memref<64x1024xf32>
    !ub = tensor<1x1024xf32, #tile.space<ub>>
    func.func @f(%x: !gm, %z: !gm, %y: !gm) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c64 = arith.constant 64 : index
      scf.for %i = %c0 to %c64 step %c1 {
        %a = tile.copy_in %x[%i, 0] : (!gm) -> !ub
        %b = tile.copy_in %z[%i, 0] : (!gm) -> !ub
        %sum = tile.add %a, %b : (!ub, !ub) -> !ub
        %r = tile.adds %sum {scalar = 1.0} : (!ub) -> !ub
        tile.copy_out %r, %y[%i, 0] : (!ub, !gm) -> ()
      } {subgraph = 0}
      func.return
    }"""


def in_three_slots():
    """The same with its slots written out, for the passes that plan and synchronise."""
    slots = [f"%{name}{slot} = npu.buffer : !ub" for name in "abr" for slot in range(3)]

    def iteration(slot, row):
        a, b, r = (f"%{name}{slot}" for name in "abr")
        return f"""
            npu.copy copy_in ins(%x[{row}, 0] size [1, 1024]) outs({a}) : (!gm, !ub)
            npu.copy copy_in ins(%z[{row}, 0] size [1, 1024]) outs({b}) : (!gm, !ub)
            npu.vector add ins({a}, {b}) outs({r}) : (!ub, !ub, !ub)
            npu.vector adds ins({r}) outs({r}) {{scalar = 1.0}} : (!ub, !ub)
            npu.copy copy_out ins({r}) outs(%y[{row}, 0] size [1, 1024]) : (!ub, !gm)"""

    return f"""
        !gm = memref<64x1024xf32>
        !ub = memref<1x1024xf32, #tile.space<ub>>
        module attributes {{npu.stages = ["converted", "scheduled"]}} {{
          func.func @f(%x: !gm, %z: !gm, %y: !gm) {{
            tile.call @leaf(%x, %z, %y) : (!gm, !gm, !gm) -> ()
            func.return
          }}
          func.func private @leaf(%x: !gm, %z: !gm, %y: !gm) {{
            {CONSTANTS} {" ".join(slots)}
            %c63 = arith.constant 63 : index
            scf.for %i = %c0 to %c63 step %c3 {{
              %j = arith.addi %i, %c1 : index
              %k = arith.addi %i, %c2 : index
              {iteration(0, "%i")} {iteration(1, "%j")} {iteration(2, "%k")}
            }}
            {iteration(0, 63)}
            func.return
          }}
        }}"""


@pytest.mark.parametrize("event_ids", [7, 2])
@pytest.mark.parametrize(
    "text", [FOR_THE_SCHEDULER, in_three_slots()], ids=["scheduled", "by hand"]
)
def test_a_pipelined_loop_needs_no_full_barrier_however_few_the_ids(text, event_ids):
    module = compiled_with_few_ids(text, event_ids)
    (loop,) = (op for op in module.walk() if op.name == "scf.for")
    assert {str(op) for op in loop.walk() if op.name == "npu.barrier"} <= {"npu.barrier <V>"}
    x, z = np.random.default_rng(0).standard_normal((2, 64, 1024), np.float32)
    np.testing.assert_array_equal(simulated(module, x, z, np.zeros_like(x))[0], x + z + 1)
