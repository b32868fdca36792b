"""Subgraphs share a leaf exactly when they are isomorphic."""

import random
from dataclasses import dataclass, replace

import numpy as np
import pytest

from support import parse, reference, show
from support.outlining import (
    TYPES,
    assert_computes,
    callees,
    calls,
    compute,
    function,
    load,
    matrices,
    move,
    outline,
    program,
    store,
)
from support.running import compiled, simulated
from support.tile_graphs import check_with_another_hash_seed
from tilec.tile_dialect.program import functions


def leaf_count(module):
    return len(set(callees(module).values()))


def binary(subgraph, opcode, left, right, row):
    names = {"a": f"a{subgraph}", "b": f"b{subgraph}"}
    return (
        "".join(load(name, source, 0, subgraph) for source, name in names.items())
        + compute(f"r{subgraph}", opcode, [names[left], names[right]], subgraph)
        + store(f"r{subgraph}", "y", row, subgraph)
    )


def run_on_constants(module, a, b):
    """The values in the first two tiles of y, on which the interpreter and the simulator agree."""
    inputs = [np.full((64, 16), n, np.float32) for n in (a, b, 0)]
    (y,) = reference(module, *inputs)
    np.testing.assert_array_equal(simulated(compiled(show(module)), *inputs), [y])
    return np.unique(y[:16]).tolist(), np.unique(y[16:32]).tolist()


def test_a_minus_b_and_b_minus_a_share_a_leaf_with_swapped_arguments():
    body = binary(0, "sub", "a", "b", 0) + binary(1, "sub", "b", "a", 16)
    module = outline(program(body, "%a: !gm, %b: !gm, %y: !gm"))
    assert leaf_count(module) == 1
    assert [[v.name_hint for v in call.arguments[:2]] for call in calls(module)] == [
        ["a", "b"],
        ["b", "a"],
    ]
    assert run_on_constants(module, 5, 3) == ([2], [-2])


def test_a_times_b_and_a_times_a_share_no_leaf():
    body = binary(0, "mul", "a", "b", 0) + binary(1, "mul", "a", "a", 16)
    module = outline(program(body, "%a: !gm, %b: !gm, %y: !gm"))
    assert leaf_count(module) == 2
    assert run_on_constants(module, 2, 3) == ([6], [4])


def test_aliasing_between_parameters_splits():
    assert leaf_count(outline(program(move(0, "x", 0, "y", 0) + move(1, "x", 0, "x", 16)))) == 2


def test_two_names_for_one_tensor_differ_from_two_tensors():
    body = "%same = tile.reshape %a : (!gm) -> !gm\n" + binary(0, "add", "a", "b", 0)
    body += binary(1, "add", "a", "b", 16).replace("%b[", "%same[")
    module = outline(program(body, "%a: !gm, %b: !gm, %y: !gm"))
    assert leaf_count(module) == 2
    assert run_on_constants(module, 2, 3) == ([5], [4])


def test_extents_classes_and_run_time_offsets_belong_to_the_call():
    tall = "memref<?x16xf32>"
    body = (
        "%tmp = memref.alloc() : !gm\n"
        + move(0, "x", 0, "tmp", 0)
        + load("t", "tmp", 0, 1)
        + compute("u", "neg", "t", 1)
        + store("u", "y", "%row", 1, type_=tall)
    )
    module = outline(program(body, f"%x: !gm, %y: {tall}, %row: index"))
    assert leaf_count(module) == 1
    x, y = matrices()
    assert_computes(module, [x, y[:20], 4], np.concatenate([y[:4], x[:16]]))


@pytest.mark.parametrize("rows", ["5", "%n"])
@pytest.mark.parametrize("stated_by", ["load", "store", "both"])
def test_an_edge_tile_uses_the_leaf_of_the_full_ones(stated_by, rows):
    valid = f"valid [{rows}, 16]"
    body = (
        move(0, "x", 0, "y", 0)
        + load("t", "x", 16, 1, valid * (stated_by != "store"))
        + compute("u", "neg", "t", 1)
        + store("u", "y", 16, 1, valid * (stated_by != "load"))
        + load("v", "x", 32, 2, valid)
        + compute("w", "neg", "v", 2)
        + store("w", "y", 32, 2)
    )
    module = outline(program(body, "%x: !gm, %y: !gm, %n: index"))
    assert leaf_count(module) == 1
    x, y = matrices()
    assert_computes(module, [x, y, 5], np.concatenate([-x[:21], y[21:32], -x[32:37], y[37:]]))


def test_a_valid_shape_that_comes_out_of_a_loop_is_not_guessed():
    def subgraph(number, valid):
        return (
            load(f"t{number}", "x", 0, number, "valid [3, 16]")
            + f"%r{number} = scf.for %i = %c0 to %c1 step %c1 iter_args(%v = %t{number}) "
            + f" -> (!ub) {{ scf.yield %v : !ub }} {{subgraph = {number}}}\n"
            + store(f"r{number}", "y", 16 * number, number, valid)
        )

    module = outline(program(subgraph(0, "") + subgraph(1, "valid [2, 16]")))
    x, y = matrices()
    assert_computes(module, [x, y], np.concatenate([x[:3], y[3:16], x[:2], y[18:]]))


def test_trip_counts_are_arguments_and_equal_steps_are_folded():
    def loop(number, start, end):
        body = load("t", "x", "%i") + store("t", "y", "%i")
        return f"scf.for %i = %c{start} to %c{end} step %c16 {{\n{body}}} {{subgraph = {number}}}\n"

    module = outline(program(loop(0, 0, 16) + loop(1, 32, 64)))
    assert [[v.name_hint for v in call.arguments] for call in calls(module)] == [
        ["x", "y", "c0", "c16"],
        ["x", "y", "c32", "c64"],
    ]
    x, y = matrices()
    assert_computes(module, [x, y], np.concatenate([x[:16], y[16:32], x[32:]]))


@pytest.mark.parametrize(("second", "arguments"), [("2.0", 3), ("3.0", 4)])
def test_a_constant_scalar_operand_is_folded_if_all_calls_agree(second, arguments):
    body = "".join(
        f"%s{n} = arith.constant {value} : f32\n"
        + load(f"t{n}", "x", 0, n)
        + f"%u{n} = tile.muls %t{n}, %s{n} {{subgraph = {n}}} : (!ub, f32) -> !ub\n"
        + store(f"u{n}", "y", 16 * n, n)
        for n, value in enumerate(["2.0", second])
    )
    module = outline(program(body))
    assert [len(call.arguments) for call in calls(module)] == [arguments] * 2
    x, y = matrices()
    assert_computes(module, [x, y], np.concatenate([2 * x[:16], float(second) * x[:16], y[32:]]))


@pytest.mark.parametrize(("a", "b"), [("-1", "-2"), ("0.0", "-0.0"), ("1.0", "1.0000001")])
def test_scalars_that_hash_or_compare_alike_are_told_apart(a, b):
    body = "".join(
        compute(f"t{n}", "vec_dup", [], n, f"scalar = {s}") for n, s in enumerate((a, b))
    )
    assert leaf_count(outline(program(body))) == 2


def test_branches_that_differ_only_in_type_or_in_arm_are_told_apart():
    def branch(number, type_, arms):
        tile = f"tensor<16x16x{type_}, #tile.space<ub>>"
        first, second = (
            f"%t = tile.vec_dup {{scalar = {n}.0}} : () -> {tile} scf.yield %t : {tile}"
            for n in arms
        )
        regions = f"{{{first}}} else {{{second}}}"
        return f"%r{number} = scf.if %p -> ({tile}) {regions} {{subgraph = {number}}}\n"

    body = branch(0, "f16", "01") + branch(1, "bf16", "01") + branch(2, "f16", "10")
    module = outline(program(body + branch(3, "f16", "01"), "%p: i1"))
    assert callees(module) == {0: "f_leaf0", 1: "f_leaf1", 2: "f_leaf2", 3: "f_leaf0"}


def two_stores(subgraph, order, first_row, second_row):
    stores = [
        store(f"t{subgraph}", "y", first_row, subgraph),
        store(f"u{subgraph}", "y", second_row, subgraph),
    ]
    return (
        load(f"t{subgraph}", "x", 0, subgraph)
        + compute(f"u{subgraph}", "neg", [f"t{subgraph}"], subgraph)
        + "".join(stores[::order])
    )


@pytest.mark.parametrize(
    ("first", "second", "leaves"),
    [(16, 48, 1), (16, 40, 1), (8, 48, 1), (8, 40, 2)],
    ids=["both-apart", "second-overlaps", "first-overlaps", "both-overlap"],
)
def test_stores_change_places_only_where_their_windows_are_apart(first, second, leaves):
    module = outline(program(two_stores(0, 1, 0, first) + two_stores(1, -1, 32, second)))
    assert leaf_count(module) == leaves
    x, y = matrices()
    expected = y.copy()
    for row, sign in ((0, 1), (first, -1), (second, -1), (32, 1)):
        expected[row : row + 16] = sign * x[:16]
    assert_computes(module, [x, y], expected)


def test_leaves_are_shared_across_functions_and_get_free_names():
    text = TYPES + function(move(0, "x", 0, "y", 0)) + "func.func private @f_leaf0()\n"
    text += function(move(0, "x", 0, "y", 0, "exp") + move(1, "y", 0, "x", 16), name="g")
    module = outline(text)
    assert [call.callee for call in calls(module)] == ["f_leaf0_", "g_leaf0", "f_leaf0_"]
    ids = [
        functions(module)[name].attributes["tile.program_id"] for name in ("f_leaf0_", "g_leaf0")
    ]
    assert [number.value.data for number in ids] == [0, 1]


@dataclass(frozen=True)
class Node:
    opcode: str
    operands: tuple[int, ...] = ()
    detail: str = ""
    """The tensor of a load or store, the scalar of a `muls`, or the narrow type of a cast."""


UNARY, BINARY = ["neg", "abs", "relu"], ["add", "sub", "maximum"]


def random_nodes(rng):
    nodes = [Node("load", (), rng.choice("ab")) for _ in range(rng.randint(2, 4))]
    nodes.append(Node("muls", (rng.randrange(len(nodes)),), "2.0"))
    nodes.append(Node("cast", (rng.randrange(len(nodes)),), "f16"))
    for opcode in [*rng.choices(UNARY + BINARY, k=rng.randint(1, 6)), "sub"]:
        operands = [rng.randrange(len(nodes)) for _ in range(1 + (opcode in BINARY))]
        nodes.append(Node(opcode, tuple(operands)))
    used = {operand for node in nodes for operand in node.operands}
    return nodes + [Node("store", (n,), "y") for n in range(len(nodes)) if n not in used]


def written(nodes, subgraph, rng):
    """The nodes as a subgraph, with names, offsets and an order of its own."""
    names = [f"{rng.choice('pqr')}{subgraph}x{n}" for n in rng.sample(range(99), len(nodes))]
    tensors = dict(zip("ab", rng.sample("ab", 2)))
    rows = iter(rng.sample(range(256 * subgraph, 256 * subgraph + 256, 16), 16))
    lines, depths = [], []
    for name, node in zip(names, nodes):
        operands = [names[n] for n in node.operands]
        depths.append(max((depths[n] for n in node.operands), default=0) + rng.random() + 1e-9)
        label = f'label = "{name}"'
        if node.opcode == "load":
            lines.append(load(name, tensors[node.detail], rng.choice([0, 16, 48]), subgraph))
        elif node.opcode == "store":
            lines.append(store(operands[0], "y", next(rows), subgraph, type_="memref<?x16xf32>"))
        elif node.opcode == "cast":
            narrow, at = (
                f"tensor<16x16x{node.detail}, #tile.space<ub>>",
                f"{{subgraph = {subgraph}}}",
            )
            lines.append(
                f"%{name}n = tile.cast %{operands[0]} {at} : (!ub) -> {narrow}\n"
                f"%{name} = tile.cast %{name}n {at} : ({narrow}) -> !ub\n"
            )
        else:
            more = f"scalar = {node.detail}" if node.opcode == "muls" else label
            lines.append(compute(name, node.opcode, operands, subgraph, more))
    return "".join(line for _, line in sorted(zip(depths, lines)))


def mutants(nodes, rng):
    """Changes one op, attribute, type and edge in turn. None is isomorphic to `nodes`."""

    def changed(number, **fields):
        return [*nodes[:number], replace(nodes[number], **fields), *nodes[number + 1 :]]

    def pick(opcodes):
        return rng.choice([n for n, node in enumerate(nodes) if node.opcode in opcodes])

    n = pick(UNARY + BINARY)
    yield changed(n, opcode="mul" if nodes[n].opcode in BINARY else "ceil")
    yield changed(pick(["muls"]), detail="-2.0")
    yield changed(pick(["cast"]), detail="bf16")
    # The new operand has another opcode than the old, so the count of such edges changes.
    n = max(n for n, node in enumerate(nodes) if node.opcode == "sub")
    left, right = nodes[n].operands
    other = rng.choice([m for m in range(n) if nodes[m].opcode != nodes[right].opcode])
    yield changed(n, operands=(left, other))


def random_program(seed):
    rng = random.Random(seed)
    nodes = random_nodes(rng)
    versions = [nodes, nodes, nodes, *mutants(nodes, rng)]
    body = "".join(written(version, n, rng) for n, version in enumerate(versions))
    return program(body, "%a: !gm, %b: !gm, %y: memref<?x16xf32>")


@pytest.mark.parametrize("seed", range(25))
def test_only_a_real_change_splits_a_leaf(seed):
    text = random_program(seed)
    module = outline(text)
    assert list(callees(module).values()) == [f"f_leaf{n}" for n in (0, 0, 0, 3, 4, 5, 6)]
    inputs = [*matrices(), np.zeros((7 * 256, 16), np.float32)]
    np.testing.assert_array_equal(reference(module, *inputs), reference(parse(text), *inputs))


def test_the_output_does_not_depend_on_the_hash_seed():
    check_with_another_hash_seed(random_program(0), "outline-subgraphs-to-func")
