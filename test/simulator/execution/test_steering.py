"""A run without values follows real integers, and says what it has had to make up."""

from types import SimpleNamespace

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES, parse

RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((3000, 256), np.float32)
IDS = RANDOM.integers(0, 3000, 200, np.int32)


def shape_of(x):
    return SimpleNamespace(shape=x.shape)


def kernel(function, *inputs):
    return tl.compile(tl.jit(function).lower(*inputs))


def figures(profile):
    return {**vars(profile), "simulate_s": 0, "outputs": ()}


def cache_write(cache, rows, ids):
    cache = cache + 0
    cache[ids[:8] % 100] = rows[:8]
    return cache


def repeated(x, ids):
    return tl.fori_loop(0, (ids % 7).max() + ids[0] % 3, lambda i, x: x * 2, x)


@pytest.mark.parametrize(
    "function",
    [
        lambda table, ids: table[ids] * 2,
        lambda table, ids: table[np.sort(ids)[::2] // 3],
        lambda table, ids: cache_write(table, table, ids),
        repeated,
    ],
)
def test_real_integers_give_the_figures_of_the_full_run(function):
    compiled = kernel(function, TABLE, IDS)
    timed = compiled.time(shape_of(TABLE), IDS)
    assert timed.stand_ins == ()
    assert figures(timed) == figures(compiled.profile(TABLE, IDS))


def test_an_index_out_of_range_is_found_without_values():
    with pytest.raises(tl.HazardError, match="out of bounds"):
        kernel(lambda table, ids: table[ids], TABLE, IDS).time(shape_of(TABLE), IDS + 3000)


TYPES = """
!f = tensor<1x8xf32, #tile.space<ub>>
!i = tensor<1x8xi32, #tile.space<ub>>
!ids = memref<2x8xi32>
!floats = memref<2x8xf32>"""
IN_HALVES = """
func.func @f(%ids: !ids, %out: !floats) {
  %halves = memref.alloc() : !floats
  %again = memref.alloc() : !ids
  %a = tile.copy_in %ids[0, 0] {subgraph = 0} : (!ids) -> !i
  %b = tile.cast %a {subgraph = 0} : (!i) -> !f
  tile.copy_out %b, %halves[0, 0] {subgraph = 0} : (!f, !floats) -> ()
  %c = tile.copy_in %halves[0, 0] {subgraph = 1} : (!floats) -> !f
  tile.copy_out %c, %out[0, 0] {subgraph = 1} : (!f, !floats) -> ()
  %d = tile.copy_in %ids[1, 0] {subgraph = 2} : (!ids) -> !i
  %e = tile.cast %d {subgraph = 2} : (!i) -> !f
  tile.copy_out %e, %halves[1, 0] {subgraph = 2} : (!f, !floats) -> ()
  %g = tile.copy_in %halves[0, 0] {subgraph = 3} : (!floats) -> !f
  %h = tile.cast %g {subgraph = 3} : (!f) -> !i
  tile.copy_out %h, %again[0, 0] {subgraph = 3} : (!i, !ids) -> ()
  %id = tile.get_data %again[0, 0] : (!ids) -> i32
  %row = arith.index_cast %id : i32 to index
  %k = tile.copy_in %halves[%row, 0] {subgraph = 4} : (!floats) -> !f
  tile.copy_out %k, %out[1, 0] {subgraph = 4} : (!f, !floats) -> ()
  func.return
}"""
ASSERTED_IN_A_LEAF = """
func.func private @leaf(%id: i32) {
  %seven = arith.constant 7 : i32
  %holds = arith.cmpi eq, %id, %seven : i32
  cf.assert %holds, "it is not 7"
  func.return
}
func.func @f(%ids: !ids) {
  %id = tile.get_data %ids[0, 0] : (!ids) -> i32
  tile.call @leaf(%id) : (i32) -> ()
  func.return
}"""
SEVENS = np.full((2, 8), 7, np.int32)


def test_an_index_passes_through_floats_that_are_read_before_they_are_complete():
    with pytest.raises(tl.HazardError, match=r"at \[7, 0\] are out of bounds"):
        tl.compile(parse(TYPES + IN_HALVES)).time(SEVENS, shape_of(SEVENS))


def test_a_leaf_tests_the_real_value_of_its_argument():
    compiled = tl.compile(parse(TYPES + ASSERTED_IN_A_LEAF))
    assert compiled.time(SEVENS).stand_ins == ()
    with pytest.raises(tl.CompileError, match="it is not 7"):
        compiled.time(SEVENS + 1)


def test_absent_indices_get_stand_ins():
    compiled = kernel(lambda table, ids: table[ids], TABLE, IDS)
    timed = compiled.time(shape_of(TABLE), shape_of(IDS))
    assert timed.stand_ins == ("%ids",)
    assert timed.gm_read_bytes == compiled.profile(TABLE, IDS).gm_read_bytes


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (lambda table, ids: table[2999 // ids], "division by zero"),
        (lambda table, ids: table[3000 - ids], "out of bounds"),
    ],
)
def test_a_fault_names_the_stand_ins_that_may_have_caused_it(function, fault):
    compiled = kernel(function, TABLE, IDS)
    assert compiled.time(TABLE, IDS + 1).stand_ins == ()
    with pytest.raises(tl.CompileError, match=f"(?s){fault}.*stand-ins for %ids steered"):
        compiled.time(TABLE, shape_of(IDS))


def test_integers_that_steer_nothing_are_not_missed():
    assert kernel(lambda ids: ids * 2, IDS).time(shape_of(IDS)).stand_ins == ()


def test_floats_are_never_read():
    compiled = kernel(lambda x, table: table[x.argmax(-1)], TABLE[:50], TABLE)
    timed = compiled.time(np.full((50, 256), np.nan, np.float32), TABLE)
    assert timed.stand_ins == ("%x",)
    assert figures(timed) == figures(compiled.time(TABLE[:50], TABLE))


def test_a_product_is_made_up_and_its_factors_are_not_needed():
    x = TABLE[:64]
    compiled = kernel(lambda x, w, table: table[(x @ w.T).argmax(-1)], x, x, TABLE)
    (subject,) = compiled.time(*map(shape_of, (x, x, TABLE))).stand_ins
    assert subject.startswith(f"the product at {__file__}")


def test_a_loop_that_stand_ins_never_end_is_stopped():
    compiled = kernel(lambda x: tl.while_loop(lambda x: x.max() > 0, np.abs, x), TABLE[:4])
    assert "after 100 iterations" in compiled.time(TABLE[:4]).stand_ins[-1]


@pytest.mark.parametrize("arch", [2201, 3510])
def test_a_routing_between_ranks_keeps_to_its_mask(arch):
    compiled = tl.compile(tl.load(EXAMPLES / "moe.mlir"), ranks=2, arch=arch)
    shapes = (16, 64), (64, 16), (2, 64, 128), (2, 128, 64)
    inputs = [RANDOM.standard_normal((2, *shape), np.float32) for shape in shapes]
    timed = compiled.time(*inputs)
    assert any(subject.startswith("the product at") for subject in timed.stand_ins)
    assert timed.cycles == pytest.approx(compiled.profile(*inputs).cycles, rel=0.1)


def test_a_run_with_values_needs_them():
    with pytest.raises(tl.CompileError, match=r"no values\n.*\.time\(\)"):
        kernel(np.exp, TABLE)(shape_of(TABLE))
