"""How graphs without ids are cut, and that the pieces compile and run."""

import cProfile

import numpy as np
import pytest

from support import EXAMPLES, parse, reference, show
from support.tile_graphs import (
    GRAPH_PASSES,
    applied,
    assert_same,
    check_end_to_end,
    subgraph_ops,
)
from tilec.tile_dialect.program import calls_by_leaf


def whole_numbers(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def function(arguments, lines, **types):
    aliases = [f"!{name} = {type_}" for name, type_ in types.items()]
    return "\n".join([*aliases, f"func.func @f({arguments}) {{", *lines, "func.return", "}"])


def calls_per_leaf(graph):
    return sorted(map(len, calls_by_leaf(applied(graph, "outline-subgraphs-to-func")).values()))


def scaled_blocks(blocks, breadth_first=False):
    """`y = (x - x.max(1)) * abs(g)`, sixteen rows at a time."""
    steps = [
        "%t{n} = tile.copy_in %x[{row}, 0] : (!gm) -> !t",
        "%m{n} = tile.rowmax_single %t{n} : (!t) -> tensor<16x1xf32>",
        "%d{n} = tile.sub %t{n}, %m{n} : (!t, tensor<16x1xf32>) -> !t",
        "%p{n} = tile.mul %d{n}, %scale : (!t, !t) -> !t",
        "tile.copy_out %p{n}, %y[{row}, 0] : (!t, !gm) -> ()",
    ]
    order = [(n, step) for n in range(blocks) for step in steps]
    if breadth_first:
        order.sort(key=lambda entry: steps.index(entry[1]))
    lines = [
        "%raw = tile.copy_in %g[0, 0] : (!gm) -> !t",
        "%scale = tile.abs %raw : (!t) -> !t",
        *(step.format(n=n, row=16 * n) for n, step in order),
    ]
    gm = f"memref<{16 * blocks}x32xf32>"
    return function("%x: !gm, %g: !gm, %y: !gm", lines, gm=gm, t="tensor<16x32xf32>")


@pytest.mark.parametrize(("blocks", "breadth_first"), [(2, False), (6, False), (6, True)])
def test_like_regions_share_a_leaf_and_a_value_they_share_is_computed_once(blocks, breadth_first):
    x, g = (whole_numbers(16 * blocks, 32, seed=seed) for seed in range(2))
    expected = (x - x.max(1, keepdims=True)) * np.tile(np.abs(g[:16]), (blocks, 1))
    text = scaled_blocks(blocks, breadth_first)
    graph = check_end_to_end(text, [x, g, np.zeros_like(x)], [expected])
    assert calls_per_leaf(graph) == [1, blocks]


def test_many_independent_blocks_are_cut_alike():
    ops = subgraph_ops(applied(parse(scaled_blocks(250, True)), *GRAPH_PASSES[:2]))
    assert list(ops) == list(range(251))
    assert ops.pop(0) == ["copy_in", "abs"]
    assert set(map(tuple, ops.values())) == {("copy_in", "rowmax_single", "sub", "mul", "copy_out")}


def test_the_outputs_of_one_kernel_stay_together():
    lines = [
        "%t = tile.copy_in %x[0, 0] : (!gm) -> !t",
        "%a = tile.abs %t : (!t) -> !t",
        "%n = tile.neg %a : (!t) -> !t",
        "%s = tile.add %a, %t : (!t, !t) -> !t",
        "tile.copy_out %n, %y[0, 0] : (!t, !gm) -> ()",
        "tile.copy_out %s, %x[0, 0] : (!t, !gm) -> ()",
    ]
    text = function("%x: !gm, %y: !gm", lines, gm="memref<8x8xf32>", t="tensor<8x8xf32>")
    x = whole_numbers(8, 8)
    module = check_end_to_end(text, [x, x], [np.abs(x) + x, -np.abs(x)])
    assert len(subgraph_ops(module)) == 1


def chain_of_adds(count):
    lines = ["%v0 = tile.copy_in %x[0] : (!gm) -> !t"]
    lines += [f"%v{n + 1} = tile.adds %v{n} {{scalar = 1.0}} : (!t) -> !t" for n in range(count)]
    lines += [f"tile.copy_out %v{count}, %x[0] : (!t, !gm) -> ()"]
    return function("%x: !gm", lines, gm="memref<8xf32>", t="tensor<8xf32, #tile.space<ub>>")


def test_a_long_chain_is_cut_into_like_pieces():
    module = applied(parse(chain_of_adds(5000)), *GRAPH_PASSES[1:3])
    x = whole_numbers(8)
    assert_same(reference(module, x), [x + 5000])
    pieces = list(map(tuple, subgraph_ops(module).values()))
    assert len(pieces) == 20
    assert len(set(pieces[1:-1])) == 1


def chain_of_branches(count):
    lines = ["%v0 = tile.copy_in %x[0] valid [%n] : (!gm) -> !t"]
    for n in range(count):
        lines += [
            f"%v{n + 1} = scf.if %p -> (!t) {{",
            f"%a{n} = tile.adds %v{n} {{scalar = 1.0}} : (!t) -> !t",
            f"scf.yield %a{n} : !t",
            f"}} else {{ scf.yield %v{n} : !t }}",
        ]
    lines += [f"tile.copy_out %v{count}, %x[0] : (!t, !gm) -> ()"]
    return function("%x: !gm, %n: index, %p: i1", lines, gm="memref<8xf32>", t="tensor<8xf32>")


def test_a_chain_of_branches():
    module = applied(parse(chain_of_branches(64)), *GRAPH_PASSES)
    x = whole_numbers(8)
    assert_same(reference(module, x, 5, 1), [x + 64 * (np.arange(8) < 5)])
    assert subgraph_ops(module) == {0: ["copy_in", *["if"] * 64, "copy_out"]}


def calls_to_cut(text):
    """Python's calls stand for the time, which would depend on the host."""
    module, profile = parse(text), cProfile.Profile()
    profile.runcall(applied, module, *GRAPH_PASSES)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("graph", "size"), [(scaled_blocks, 25), (chain_of_adds, 300), (chain_of_branches, 32)]
)
def test_twice_the_graph_is_about_twice_the_work(graph, size):
    calls_to_cut(graph(2))  # The first use imports the passes.
    assert calls_to_cut(graph(2 * size)) <= 2.1 * calls_to_cut(graph(size))


def test_what_does_not_fit_is_cut_until_it_does():
    """Six tiles of 48 KiB are all made before any is used."""
    lines = []
    for n in range(6):
        lines += [
            f"%t{n} = tile.copy_in %x[{96 * n}, 0] : (!gm) -> !t",
            f"%a{n} = tile.abs %t{n} : (!t) -> !t",
        ]
    lines += [f"%a{n + 6} = tile.add %a{2 * n}, %a{2 * n + 1} : (!t, !t) -> !t" for n in range(5)]
    lines += ["tile.copy_out %a10, %y[0, 0] : (!t, memref<96x128xf32>) -> ()"]
    arguments = "%x: !gm, %y: memref<96x128xf32>"
    text = function(arguments, lines, gm="memref<576x128xf32>", t="tensor<96x128xf32>")
    x = whole_numbers(576, 128)
    module = check_end_to_end(text, [x, x[:96]], [np.abs(x).reshape(6, 96, 128).sum(0)])
    assert len(subgraph_ops(module)) > 1


@pytest.mark.parametrize("arch", [2201, 3510])
def test_a_grid_of_matmuls_has_one_cube_leaf_and_one_vector_leaf(arch):
    """Each operand tile is loaded once in the program, and used by two accumulations."""
    grid = [(i, j) for i in range(2) for j in range(2)]
    lines = [
        f"%{name}{i}{j} = tile.copy_in %{name}[{32 * i}, {32 * j}] : (!gm) -> !t"
        for name in "ab"
        for i, j in grid
    ]
    for i, j in grid:
        lines += [
            f"%p{i}{j} = tile.a_mul_b %a{i}0, %b0{j} : (!t, !t) -> !t",
            f"%q{i}{j} = tile.a_mulacc_b %a{i}1, %b1{j}, %p{i}{j} : (!t, !t, !t) -> !t",
            f"%r{i}{j} = tile.relu %q{i}{j} : (!t) -> !t",
            f"tile.copy_out %r{i}{j}, %y[{32 * i}, {32 * j}] : (!t, !gm) -> ()",
        ]
    body = function("%a: !gm, %b: !gm, %y: !gm", lines)
    text = "!gm = memref<64x64xf32>\n!t = tensor<32x32xf32>\n"
    text += f"module attributes {{tile.arch = {arch}}} {{ {body} }}"
    a, b = (whole_numbers(64, 64, seed=seed) for seed in range(2))
    graph = check_end_to_end(text, [a, b, a], [np.maximum(a @ b, 0)])
    assert calls_per_leaf(graph) == [4, 4]


def test_reading_and_writing_one_tensor_is_no_cycle():
    lines = [
        "%q = tile.copy_in %x[0, 0] : (!gm) -> tensor<16x16xf32>",
        "%e = tile.exp %q : (tensor<16x16xf32>) -> tensor<16x16xf32>",
        "tile.copy_out %e, %x[16, 16] : (tensor<16x16xf32>, !gm) -> ()",
        "%t = tile.copy_in %x[0, 0] : (!gm) -> !t",
        "%s = tile.adds %t {scalar = 1.0} : (!t) -> !t",
        "tile.copy_out %s, %x[0, 0] : (!t, !gm) -> ()",
    ]
    text = function("%x: !gm", lines, gm="memref<32x32xf32>", t="tensor<32x32xf32>")
    expected = np.ones((32, 32), np.float32)
    expected[16:, 16:] = 2
    check_end_to_end(text, [np.zeros_like(expected)], [expected])


def test_a_dependence_through_a_reshape_is_kept():
    """The load that feeds the last store comes before the write of 2, under another shape."""
    lines = [
        "%flat = tile.reshape %x : (!gm) -> memref<64xf32>",
        "%old = tile.copy_in %x[0, 0] : (!gm) -> !t",
        "%two = tile.vec_dup {scalar = 2.0} : () -> tensor<64xf32>",
        "tile.copy_out %two, %flat[0] : (tensor<64xf32>, memref<64xf32>) -> ()",
        "%new = tile.copy_in %x[0, 0] : (!gm) -> !t",
        "%d = tile.sub %old, %new : (!t, !t) -> !t",
        "tile.copy_out %d, %y[0, 0] : (!t, !gm) -> ()",
    ]
    text = function("%x: !gm, %y: !gm", lines, gm="memref<8x8xf32>", t="tensor<8x8xf32>")
    x = whole_numbers(8, 8)
    check_end_to_end(text, [x, x], [np.full_like(x, 2), x - 2])


@pytest.mark.parametrize("name", ["softmax", "linear_relu"])
def test_generated_and_outlined_modules_are_left_alone(name):
    module = parse((EXAMPLES / f"{name}.mlir").read_text())
    for stage in ("expand-to-tiles", "outline-subgraphs-to-func"):
        before = show(applied(module, stage))
        assert show(applied(module, *GRAPH_PASSES)) == before
