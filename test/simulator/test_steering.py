"""A run without values follows real integers, and says what it has had to make up."""

from types import SimpleNamespace

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES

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
