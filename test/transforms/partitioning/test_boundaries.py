"""Values and valid shapes survive each way of crossing between subgraphs."""

import numpy as np
import pytest

from support.tile_graphs import check_each_pass, check_end_to_end, subgraph_ops

TYPES = """
!gm = memref<16x16xf32>
!t = tensor<16x16xf32>
!ub = tensor<16x16xf32, #tile.space<ub>>
!l0a = tensor<16x16xf32, #tile.space<l0a>>
!l0b = tensor<16x16xf32, #tile.space<l0b>>
!l0c = tensor<16x16xf32, #tile.space<l0c>>
"""
X = np.random.default_rng(0).integers(-2, 3, (16, 16)).astype(np.float32)
UNTOUCHED = np.full_like(X, -7)


def function(body, more=""):
    return f"""{TYPES}
func.func @f(%x: !gm, %y: !gm, %n: index{more}) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  {body}
  func.return
}}"""


def top_rows(values, count):
    return np.where(np.arange(16)[:, None] < count, values, UNTOUCHED)


@pytest.mark.parametrize("iterations", [0, 3])
def test_tiles_that_a_root_loop_swaps_keep_their_valid_shapes(iterations):
    body = """
      %short = tile.copy_in %x[0, 0] valid [5, 16] : (!gm) -> !t
      %long = tile.copy_in %x[0, 0] : (!gm) -> !t
      %p, %q = scf.for %i = %c0 to %n step %c1 iter_args(%a = %short, %b = %long) -> (!t, !t) {
        %product = tile.a_mul_b %a, %long : (!t, !t) -> !t
        %next = tile.add %product, %a : (!t, !t) -> !t
        scf.yield %b, %next : !t, !t
      }
      tile.copy_out %q, %y[0, 0] : (!t, !gm) -> ()"""
    a, b = X[:5], X
    for _ in range(iterations):
        a, b = b, a @ X + a
    check_end_to_end(
        function(body), [X, UNTOUCHED, iterations], [np.vstack([b, UNTOUCHED[len(b) :]])]
    )


@pytest.mark.parametrize("iterations", [0, 4])
def test_an_idle_branch_of_the_root_keeps_the_carried_tile(iterations):
    body = """
      %t = tile.copy_in %x[0, 0] : (!gm) -> !t
      %zero = tile.vec_dup {scalar = 0.0} : () -> !t
      %sum = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %zero) -> (!t) {
        %odd = arith.andi %i, %c1 : index
        %even = arith.cmpi eq, %odd, %c0 : index
        %next = scf.if %even -> (!t) {
          %more = tile.a_mulacc_b %t, %t, %acc : (!t, !t, !t) -> !t
          scf.yield %more : !t
        } else {
          scf.yield %acc : !t
        }
        scf.yield %next : !t
      }
      tile.copy_out %sum, %y[0, 0] : (!t, !gm) -> ()"""
    check_end_to_end(function(body), [X, UNTOUCHED, iterations], [iterations // 2 * (X @ X)])


def test_a_while_loop_on_both_kinds_of_core():
    body = """
      %t = tile.copy_in %x[0, 0] : (!gm) -> !t
      %start = tile.copy_in %x[0, 0] valid [%n, 16] : (!gm) -> !t
      %end, %r = scf.while (%i = %c0, %a = %start) : (index, !t) -> (index, !t) {
        %go = arith.cmpi slt, %i, %n : index
        scf.condition(%go) %i, %a : index, !t
      } do {
      ^bb0(%j: index, %b: !t):
        %p = tile.a_mul_b %b, %t : (!t, !t) -> !t
        %u = tile.relu %p : (!t) -> !t
        %k = arith.addi %j, %c1 : index
        scf.yield %k, %u : index, !t
      }
      tile.copy_out %r, %y[0, 0] : (!t, !gm) -> ()"""
    expected = np.maximum(np.maximum(X @ X, 0) @ X, 0)
    check_end_to_end(function(body), [X, UNTOUCHED, 2], [top_rows(expected, 2)])


def test_the_valid_shape_that_a_cube_loop_ends_with_is_computed_again():
    body = """
      %b = tile.copy_in %x[0, 0] : (!gm) -> !t
      %first = tile.a_mul_b %b, %b : (!t, !t) -> !t
      %sum = scf.for %i = %c0 to %n step %c1 iter_args(%acc = %first) -> (!t) {
        %c12 = arith.constant 12 : index
        %h = arith.subi %c12, %i : index
        %a = tile.copy_in %x[0, 0] valid [%h, 16] : (!gm) -> !t
        %more = tile.a_mulacc_b %a, %b, %acc : (!t, !t, !t) -> !t
        scf.yield %more : !t
      }
      %r = tile.neg %sum : (!t) -> !t
      tile.copy_out %r, %y[0, 0] : (!t, !gm) -> ()"""
    module = check_end_to_end(function(body), [X, UNTOUCHED, 3], [top_rows(-4 * X @ X, 10)])
    assert subgraph_ops(module)[1] == ["for", "copy_in", "neg", "copy_out"]


def test_a_load_that_is_overwritten_is_not_repeated():
    """Subgraph 1 comes first in the program, but must wait for all of subgraph 0."""
    body = """
      %t = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
      %a = tile.abs %t {subgraph = 1} : (!ub) -> !ub
      %m = tile.neg %t {subgraph = 0} : (!ub) -> !ub
      tile.copy_out %m, %x[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
      %s = tile.add %a, %m {subgraph = 1} : (!ub, !ub) -> !ub
      tile.copy_out %s, %y[0, 0] {subgraph = 1} : (!ub, !gm) -> ()"""
    check_end_to_end(function(body), [X, UNTOUCHED, 0], [-X, np.abs(X) - X])


def test_a_scalar_whose_element_is_overwritten_goes_through_memory():
    body = """
      %h = tile.get_data %lengths[0] {subgraph = 0} : (memref<8xi32>) -> index
      %zeros = tile.vec_dup {scalar = 0, subgraph = 0} : () -> tensor<8xi32>
      tile.copy_out %zeros, %lengths[0] {subgraph = 0} : (tensor<8xi32>, memref<8xi32>) -> ()
      %t = tile.copy_in %x[0, 0] valid [%h, 16] {subgraph = 1} : (!gm) -> !ub
      tile.copy_out %t, %y[0, 0] {subgraph = 1} : (!ub, !gm) -> ()"""
    lengths = np.full(8, 6, np.int32)
    text = function(body, ", %lengths: memref<8xi32>")
    check_end_to_end(text, [X, UNTOUCHED, 0, lengths], [top_rows(X, 6), 0 * lengths])


def test_the_root_may_compute_from_a_subgraphs_scalar_what_nothing_uses():
    body = """
      %h = tile.get_data %lengths[0] {subgraph = 0} : (memref<8xi32>) -> index
      %u = tile.copy_in %x[0, 0] valid [%h, 16] {subgraph = 0} : (!gm) -> !ub
      tile.copy_out %u, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
      scf.for %i = %c0 to %n step %c1 {
        %more = arith.addi %h, %i : index
        %unused = arith.cmpi slt, %more, %c1 : index
        %t = tile.copy_in %x[0, 0] valid [%more, 16] {subgraph = 1} : (!gm) -> !ub
        tile.copy_out %t, %y[0, 0] {subgraph = 1} : (!ub, !gm) -> ()
      }"""
    lengths = np.full(8, 6, np.int32)
    text = function(body, ", %lengths: memref<8xi32>")
    passes = ["adapt-subgraph-boundaries"]
    module = check_each_pass(text, [X, UNTOUCHED, 2, lengths], [top_rows(X, 7)], passes)
    assert "arith.cmpi" not in {op.name for op in module.walk()}


def test_an_element_of_a_tile_steers_a_cube_task():
    body = """
      %raw = tile.copy_in %lengths[0] : (memref<8xi32>) -> tensor<8xi32>
      %twice = tile.add %raw, %raw : (tensor<8xi32>, tensor<8xi32>) -> tensor<8xi32>
      %e = tile.get_data %twice[3] : (tensor<8xi32>) -> index
      %h = arith.addi %e, %c1 : index
      %a = tile.copy_in %x[0, 0] valid [%h, 16] : (!gm) -> !t
      %b = tile.copy_in %x[0, 0] : (!gm) -> !t
      %c = tile.at_mul_b %b, %b : (!t, !t) -> !t
      %d = tile.a_mul_b %a, %c : (!t, !t) -> !t
      tile.copy_out %d, %y[0, 0] : (!t, !gm) -> ()"""
    text = function(body, ", %lengths: memref<8xi32>")
    inputs = [X, UNTOUCHED, 0, np.arange(8, dtype=np.int32)]
    check_end_to_end(text, inputs, [top_rows(X @ X.T @ X, 7)])


def test_l0_tiles_cross_by_way_of_their_sources_and_the_fixpipe():
    body = """
      %l = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> tensor<16x16xf32, #tile.space<l1>>
      %a = tile.convert %l {subgraph = 0} : (tensor<16x16xf32, #tile.space<l1>>) -> !l0a
      %b = tile.l1_to_l0_bt %l {subgraph = 0} : (tensor<16x16xf32, #tile.space<l1>>) -> !l0b
      %c = tile.a_mul_b %a, %b {subgraph = 1} : (!l0a, !l0b) -> !l0c
      tile.l0c_copy_out %c, %y[0, 0] valid [%n, 16] {relu, subgraph = 2} : (!l0c, !gm) -> ()"""
    check_end_to_end(function(body), [X, UNTOUCHED, 9], [top_rows(np.maximum(X @ X.T, 0), 9)])


def test_a_narrow_product_with_a_bias_is_cut_and_reshaped():
    text = """
      !gm = memref<16x16xf16>
      !t = tensor<16x16xf16>
      !row = tensor<1x16xf16>
      func.func @f(%x: !gm, %y: memref<8x16xf16>) {
        %t = tile.copy_in %x[0, 0] : (!gm) -> !t
        %bias = tile.view %x[3, 0] : (!gm) -> !row
        %c = tile.a_mul_b %t, %t, %bias : (!t, !t, !row) -> !t
        %half = tile.copy_in %c[8, 0] : (!t) -> tensor<8x16xf16>
        %copy = tile.duplicate %half : (tensor<8x16xf16>) -> tensor<8x16xf16>
        %flat = tile.reshape %copy : (tensor<8x16xf16>) -> tensor<128xf16>
        %sum = tile.reduce_acc %flat, %flat : (tensor<128xf16>, tensor<128xf16>) -> tensor<128xf16>
        %back = tile.reshape %sum : (tensor<128xf16>) -> tensor<8x16xf16>
        tile.copy_out %back, %y[0, 0] : (tensor<8x16xf16>, memref<8x16xf16>) -> ()
        func.return
      }"""
    x = X.astype(np.float16)
    check_end_to_end(text, [x, x[:8]], [2 * (X @ X + X[3])[8:]])


def test_a_product_that_is_needed_again_is_not_accumulated_in_place():
    body = """
      %t = tile.copy_in %x[0, 0] : (!gm) -> !t
      %c = tile.a_mul_b %t, %t : (!t, !t) -> !t
      %r = tile.relu %c : (!t) -> !t
      %d = tile.a_mulacc_b %r, %t, %c valid [%n, 16] : (!t, !t, !t) -> !t
      tile.copy_out %d, %y[0, 0] : (!t, !gm) -> ()
      tile.copy_out %c, %x[0, 0] : (!t, !gm) -> ()"""
    expected = [X @ X, top_rows(np.maximum(X @ X, 0) @ X + X @ X, 5)]
    check_end_to_end(function(body), [X, UNTOUCHED, 5], expected)


def test_an_element_of_a_product_scales_a_tile():
    body = """
      %t = tile.copy_in %x[0, 0] : (!gm) -> !t
      %c = tile.a_mul_b %t, %t : (!t, !t) -> !t
      %s = tile.get_data %c[0, 1] : (!t) -> f32
      %r = tile.muls %t, %s : (!t, f32) -> !t
      tile.copy_out %r, %y[0, 0] : (!t, !gm) -> ()"""
    check_end_to_end(function(body), [X, UNTOUCHED, 0], [X * (X @ X)[0, 1]])


def test_a_nop_orders_tasks_without_joining_them():
    body = """
      %t = tile.copy_in %x[0, 0] : (!gm) -> !t
      %a = tile.abs %t : (!t) -> !t
      %b = tile.relu %t : (!t) -> !t
      %both = tile.nop %a, %b : (!t, !t) -> !tile.token
      %m = tile.neg %t after [%both] : (!t) -> !t
      tile.copy_out %m, %y[0, 0] : (!t, !gm) -> ()"""
    module = check_end_to_end(function(body), [X, UNTOUCHED, 0], [-X])
    assert [ops[1] for ops in subgraph_ops(module).values()] == ["abs", "relu", "neg"]


def test_scalars_and_views_pass_from_subgraph_to_subgraph_and_to_the_root():
    body = """
      %tmp = memref.alloc() {subgraph = 0} : memref<256xf32>
      %square = tile.reshape %tmp {subgraph = 0} : (memref<256xf32>) -> !gm
      %a = tile.get_data %lengths[1] {subgraph = 0} : (memref<8xi32>) -> index
      %t = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
      tile.copy_out %t, %square[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
      %b = arith.addi %a, %n {subgraph = 1} : index
      %u = tile.copy_in %square[0, 0] valid [%b, 16] {subgraph = 1} : (!gm) -> !ub
      %v = tile.neg %u {subgraph = 1} : (!ub) -> !ub
      %c = arith.addi %b, %a : index
      scf.for %i = %b to %c step %c1 {
        tile.copy_out %v, %y[0, 0] {atomic_add, subgraph = 2} : (!ub, !gm) -> ()
      }"""
    text = function(body, ", %lengths: memref<8xi32>")
    inputs = [X, UNTOUCHED, 4, np.full(8, 3, np.int32)]
    check_end_to_end(text, inputs, [top_rows(UNTOUCHED - 3 * X, 7)])


@pytest.mark.parametrize(
    "filling",
    [
        """%some = tile.copy_in %x[0, 0], %empty[0, 0] valid [3, 16] {subgraph = 0}
          : (!gm, !ub) -> !ub""",
        """%some = scf.for %i = %c0 to %n step %c1 iter_args(%t = %empty) -> (!ub) {
          %more = tile.copy_in %x[%i, 0], %t[%i, 0] valid [1, 16] {subgraph = 1} : (!gm, !ub) -> !ub
          scf.yield %more : !ub
        }""",
    ],
    ids=["at once", "by a root loop"],
)
def test_a_partly_filled_tile_crosses_with_no_read_of_the_rest(filling):
    body = f"""
      %empty = tile.ub_alloc {{subgraph = 0}} : () -> !ub
      {filling}
      %top = tile.view %some[0, 0] valid [3, 16] {{subgraph = 2}} : (!ub) -> !ub
      tile.copy_out %top, %y[0, 0] {{subgraph = 2}} : (!ub, !gm) -> ()"""
    check_end_to_end(function(body), [X, UNTOUCHED, 3], [top_rows(X, 3)])
