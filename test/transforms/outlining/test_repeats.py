"""A kernel that repeats an earlier one is a copy of its call. One that only seems to is not."""

import numpy as np
import pytest

from support import reference
from support.outlining import (
    assert_computes,
    calls,
    compute,
    declared_windows,
    load,
    matrices,
    move,
    outline,
    program,
    store,
    successors,
)
from tilec.transforms.outlining.pattern import Pattern

THREE = "%x: !gm, %y: !gm, %z: !gm"
TEMPORARY = "%t = memref.alloc() : !gm\n"


def rolled(subgraph, source, target, scalar=2.0, end="%c64", step="%c16"):
    """Tasks of 16 rows each, that multiply `source` into `target`."""
    loaded, result = f"in{subgraph}", f"out{subgraph}"
    return (
        f"scf.for %i = %c0 to {end} step {step} {{\n"
        + load(loaded, source, "%i", subgraph)
        + compute(result, "muls", [loaded], subgraph, f"scalar = {scalar}")
        + store(result, target, "%i", subgraph)
        + "}\n"
    )


@pytest.fixture
def analysed(monkeypatch):
    """The ids of the subgraphs that outlining looks into."""
    ids, read = [], Pattern.of
    monkeypatch.setattr(Pattern, "of", lambda b, v: ids.append(b.subgraph.id) or read(b, v))
    return ids


def writers(call):
    return list(call.attributes["parameters"].data[0].data["writers"].get_values())


def test_a_repeat_has_its_own_tensors_and_records(analysed):
    module = outline(program(TEMPORARY + rolled(0, "x", "t") + rolled(1, "t", "y")))
    first, second = calls(module)
    assert analysed == [0]
    assert [value.name_hint for value in second.arguments[:2]] == ["t", "y"]
    assert [x.data["class"].data for x in second.attributes["parameters"]] == ["incast", "tensor"]
    assert (first.callee, writers(second)) == (second.callee, [0])
    x, y = matrices()
    assert_computes(module, [x, y], 4 * x)


def test_repeats_without_loops_take_their_place_in_the_task_graph(analysed):
    body = move(0, "x", 0, "y", 0) + move(1, "x", 0, "z", 0) + move(2, "y", 0, "x", 0)
    module = outline(program(body, THREE))
    assert analysed == [0]
    assert successors(module) == {0: [2], 1: [2], 2: []}


def test_other_bounds_make_another_kernel():
    module = outline(program(rolled(0, "x", "y") + rolled(1, "x", "z", end="%c32"), THREE))
    x, y, z = matrices(3)
    assert_computes(module, [x, y, z], 2 * x, np.concatenate([2 * x[:32], z[32:]]))


def test_the_sign_of_a_zero_makes_another_kernel():
    module = outline(program(rolled(0, "x", "y", 0.0) + rolled(1, "x", "z", -0.0), THREE))
    y, z = reference(module, *[np.ones((64, 16), np.float32)] * 3)
    assert not np.signbit(y).any()
    assert np.signbit(z).all()


def test_a_kernel_in_place_is_another_kernel():
    module = outline(program(rolled(0, "x", "y") + rolled(1, "y", "y")))
    x, y = matrices()
    assert_computes(module, [x, y], 4 * x)
    assert declared_windows(module, x, y)[-1][-1] == ("writes", (48, 64), (0, 16))


@pytest.mark.parametrize(
    ("loop", "expected"), [({}, [1]), ({"end": "%c32"}, [0, 1]), ({"step": "%c32"}, [0, 1])]
)
def test_a_loop_hides_earlier_writers_only_where_it_leaves_no_gap(loop, expected):
    body = rolled(0, "x", "t") + rolled(1, "x", "t", **loop) + rolled(2, "t", "y")
    module = outline(program(TEMPORARY + body + rolled(3, "x", "t")))
    assert writers(calls(module)[2]) == expected


def test_a_write_reaches_an_earlier_read_in_the_same_loop():
    body = move(1, "t", 0, "y", 0) + move(2, "x", 0, "t", 0)
    loop = f"scf.for %i = %c0 to %c2 step %c1 {{ {body} }}"
    module = outline(program(TEMPORARY + move(0, "x", 0, "t", 0) + loop))
    assert writers(calls(module)[1]) == [0, 2]
