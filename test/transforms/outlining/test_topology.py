"""The order of calls, and the task graph of a function without loops."""

import random

import numpy as np
import pytest

from support import SAMPLES, parse, reference, show
from support.outlining import (
    TYPES,
    assert_computes,
    callees,
    calls,
    compute,
    load,
    matrices,
    move,
    outline,
    program,
    store,
    successors,
)
from tilec.lowering.context import new_context
from tilec.tile_dialect.diagnostics import position_in
from tilec.tile_dialect.ops.options import to_attribute
from tilec.tile_dialect.program import Effects, entry_function, functions, own_subgraph
from tilec.transforms.analysis.bounds import Bounds
from tilec.transforms.analysis.footprints import Footprints
from tilec.transforms.analysis.subgraphs import subgraphs_of
from tilec.transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc
from tilec.transforms.outlining.boundary import Boundary, Mode
from tilec.transforms.outlining.postconditions import outlined_faults

THREE = "%x: !gm, %y: !gm, %z: !gm"


@pytest.mark.parametrize(
    ("second", "edges"),
    [
        (("y", 8, "z", 0), [1]),
        (("z", 0, "x", 8), [1]),
        (("z", 0, "y", 8), [1]),
        (("z", 0, "y", 16), []),
        (("y", 16, "x", 16), []),
        (("x", 0, "z", 0), []),
    ],
    ids=["read-after-write", "write-after-read", "write-after-write", "apart", "crossed", "reads"],
)
def test_edges_come_from_overlapping_windows(second, edges):
    module = outline(program(move(0, "x", 0, "y", 0) + move(1, *second), THREE))
    assert successors(module) == {0: edges, 1: []}


def test_implied_edges_are_dropped_and_ready_tasks_recorded():
    body = move(0, "x", 0, "y", 0) + move(1, "y", 0, "z", 0) + move(2, "z", 0, "y", 0)
    module = outline(program(body + move(3, "x", 0, "z", 32), THREE))
    assert successors(module) == {0: [1], 1: [2], 2: [], 3: []}
    assert [c.attributes["predecessor_count"].value.data for c in calls(module)] == [0, 1, 1, 0]
    assert entry_function(module).attributes["tile.ready"].data["AIV"].get_values() == (0, 3)


def test_offsets_from_one_run_time_value_are_compared():
    body = "%next = arith.addi %row, %c16 : index\n%near = arith.addi %next, %c4 : index\n"
    body += "".join(move(n, "x", 0, "y", at) for n, at in enumerate(["%row", "%next", "%near"]))
    module = outline(program(body, "%x: !gm, %y: !gm, %row: index"))
    assert successors(module) == {0: [], 1: [2], 2: []}


def test_reading_and_writing_one_tensor_is_no_cycle():
    square, whole = "memref<32x32xf32>", "tensor<32x32xf32, #tile.space<ub>>"
    body = f"""
    %corner = tile.copy_in %x[0, 0] {{subgraph = 0}} : ({square}) -> !ub
    %e = tile.exp %corner {{subgraph = 0}} : (!ub) -> !ub
    tile.copy_out %e, %x[16, 16] {{subgraph = 0}} : (!ub, {square}) -> ()
    %all = tile.copy_in %x[0, 0] {{subgraph = 1}} : ({square}) -> {whole}
    %sum = tile.adds %all {{subgraph = 1, scalar = 1.0}} : ({whole}) -> {whole}
    tile.copy_out %sum, %x[0, 0] {{subgraph = 1}} : ({whole}, {square}) -> ()
    """
    module = outline(program(body, f"%x: {square}"))
    assert successors(module) == {0: [1], 1: []}
    expected = np.ones((32, 32))
    expected[16:, 16:] = 2
    assert_computes(module, [np.zeros((32, 32), np.float32)], expected)


def test_dependences_are_followed_through_reshapes():
    wide = "memref<32x32xf32>"
    body = f"%wide = tile.reshape %y : (!gm) -> {wide}\n" + load("t", "x", 0, 0)
    body += store("t", "wide", 0, 0, type_=wide) + load("u", "x", 0, 1)
    body += f"tile.copy_out %u, %wide[0, 16] {{subgraph = 1}} : (!ub, {wide}) -> ()\n"
    body += move(2, "y", 16, "z", 0) + move(3, "y", 32, "z", 16)
    module = outline(program(body, THREE))
    assert successors(module) == {0: [2], 1: [2], 2: [], 3: []}


def test_a_tensor_that_is_written_under_two_names_is_one_parameter():
    wide = "memref<32x32xf32>"
    body = f"%wide = tile.reshape %x : (!gm) -> {wide}\n" + load("t", "x", 48, 0)
    body += store("t", "wide", 0, 0, type_=wide) + load("u", "x", 0, 0) + store("u", "y", 0, 0)
    module = outline(program(body))
    assert [value.name_hint for value in calls(module)[0].arguments] == ["x", "y"]
    x, y = matrices()
    new_x = x.copy()
    new_x.reshape(32, 32)[:16, :16] = x[48:]
    assert_computes(module, [x, y], new_x, np.concatenate([new_x[:16], y[16:]]))


def test_a_parameter_knows_the_operands_that_it_serves():
    module = parse(program(move(0, "x", 0, "x", 16) + store("out0", "y", 0, 0)))
    root = entry_function(module)
    footprints = Footprints(root, Effects(functions(module)), Bounds())
    x, y = Boundary.of(subgraphs_of(root)[0], footprints).tensors.values()
    assert [(op.name, n) for op, n in x.served] == [("tile.copy_in", 0), ("tile.copy_out", 1)]
    assert (x.mode, y.mode) == (Mode.READ_WRITE, Mode.WRITE)


def test_a_subgraph_that_ends_last_may_have_to_run_first():
    body = load("old", "x", 0, 0) + move(1, "y", 0, "x", 0) + store("old", "y", 16, 0)
    module = outline(program(body))
    assert list(callees(module)) == [0, 1]
    x, y = matrices()
    new_y = np.concatenate([y[:16], x[:16], y[32:]])
    assert_computes(module, [x, y], np.concatenate([-y[:16], x[16:]]), new_y)


def test_interleaved_subgraphs_on_windows_that_are_apart_form_no_cycle():
    body = load("a", "x", 0, 0) + load("b", "x", 16, 1) + store("b", "x", 48, 1)
    module = outline(program(body + store("a", "x", 32, 0), "%x: !gm"))
    assert successors(module) == {0: [], 1: []}
    x, _ = matrices()
    assert_computes(module, [x], np.concatenate([x[:32], x[:32]]))


@pytest.mark.parametrize("reader", ["", "{subgraph = 1}", "{subgraph = 2}"])
def test_a_scalar_read_from_a_tensor_orders_its_user_after_the_writer(reader):
    body = (
        "%rows = memref.alloc() : !ints\n"
        + load("t", "x", 0, 1)
        + "%all = tile.copy_in %given[0] {subgraph = 0} : (!ints) -> !int_tile\n"
        "tile.copy_out %all, %rows[0] {subgraph = 0} : (!int_tile, !ints) -> ()\n"
        f"%n = tile.get_data %rows[5] {reader} : (!ints) -> index\n"
        "%row = arith.muli %n, %c2 : index\n" + store("t", "y", "%row", 1, "valid [%n, 16]")
    )
    module = outline(program(body, "%x: !gm, %y: !gm, %given: !ints"))
    assert 1 in successors(module)[0]
    assert 1 in calls(module)[0].attributes["parameters"].data[1].data["readers"].get_values()
    x, y = matrices()
    given = np.arange(8, dtype=np.int32)
    assert_computes(module, [x, y, given], np.concatenate([y[:10], x[:5], y[15:]]))


def test_a_scalar_that_two_subgraphs_and_a_root_loop_need():
    body = (
        "%n = tile.get_data %given[2] {subgraph = 0} : (!ints) -> index\n"
        + move(0, "x", "%n", "y", 0)
        + "scf.for %i = %c1 to %n step %c1 {\n"
        + move(1, "x", "%n", "y", 16, "abs")
        + "}"
    )
    module = outline(program(body, "%x: !gm, %y: !gm, %given: !ints"))
    x, y = matrices()
    expected = np.concatenate([-x[2:18], abs(x[2:18]), y[32:]])
    assert_computes(module, [x, y, np.arange(8, dtype=np.int32)], expected)


def copy_with_tokens(subgraph, after=""):
    return (
        load(f"t{subgraph}", "x", 0, subgraph, after and f"after [{after}]")
        + f"%done{subgraph} = tile.copy_out %t{subgraph}, %y[{16 * subgraph}, 0]"
        f" {{subgraph = {subgraph}}} : (!ub, !gm) -> !tile.token\n"
    )


def test_tokens_between_subgraphs_go_to_their_calls_and_split_no_leaf():
    body = copy_with_tokens(0) + copy_with_tokens(1, "%done0") + copy_with_tokens(2)
    body += "%both = tile.nop %t2 after [%done1] : (!ub) -> !tile.token\n"
    module = outline(program(body + copy_with_tokens(3, "%both")))
    assert successors(module) == {0: [1], 1: [3], 2: [3], 3: []}
    assert set(callees(module).values()) == {"f_leaf0"}


def test_a_nop_without_an_id_inside_a_subgraph_is_no_cycle():
    body = copy_with_tokens(0) + load("t", "x", 16, 1)
    body += "%both = tile.nop %t, %t0 : (!ub, !ub) -> !tile.token\n"
    module = outline(program(body + store("t", "y", 16, 1, "after [%both]")))
    assert successors(module) == {0: [1], 1: []}
    x, y = matrices()
    assert_computes(module, [x, y], np.concatenate([x[:32], y[32:]]))


def test_a_nop_on_an_argument_has_nothing_to_wait_for():
    body = "tile.nop %whole {subgraph = 0} : (tensor<4xf32>) -> ()"
    (call,) = calls(outline(program(body, "%whole: tensor<4xf32>")))
    assert not call.operands


def test_a_token_that_a_leaf_loop_carries():
    body = copy_with_tokens(0) + (
        "%last = scf.for %i = %c16 to %c64 step %c16 iter_args(%go = %done0) -> (!tile.token) {\n"
        + load("t", "x", "%i", valid="after [%go]")
        + "%next = tile.copy_out %t, %y[%i, 0] : (!ub, !gm) -> !tile.token\n"
        "scf.yield %next : !tile.token\n} {subgraph = 1}\n"
        "tile.nop after [%last] : () -> ()"
    )
    module = outline(program(body))
    assert successors(module) == {0: [1], 1: []}
    x, y = matrices()
    assert_computes(module, [x, y], x)


def test_a_workspace_that_a_leaf_loop_allocates():
    body = (
        "scf.for %i = %c0 to %c64 step %c16 {\n%own = memref.alloc() : !gm\n"
        + (
            load("t", "x", "%i")
            + store("t", "own", 0)
            + load("u", "own", 0)
            + store("u", "y", "%i")
        )
        + "memref.dealloc %own : !gm\n} {subgraph = 0}"
    )
    module = outline(program(body))
    assert 'name = "own", class = "workspace"' in show(module)
    x, y = matrices()
    assert_computes(module, [x, y], x)


def test_a_root_loop_with_a_tensor_of_its_own_between_the_ops_of_a_subgraph():
    loop = "scf.for %i = %c16 to %c64 step %c16 {\n%own = memref.alloc() : !gm\n"
    loop += move(1, "x", "%i", "own", 0) + move(2, "own", 0, "y", "%i") + "}\n"
    module = outline(program(load("t", "x", 0, 0) + loop + store("t", "y", 0, 0)))
    x, y = matrices()
    assert_computes(module, [x, y], x)


def test_a_while_loop_goes_whole_into_its_leaf():
    body = (
        "%end = scf.while (%i = %c0) : (index) -> index {\n"
        "%more = arith.cmpi slt, %i, %c32 : index\nscf.condition(%more) %i : index\n"
        "} do {\n^body(%row: index):\n"
        + (load("t", "x", "%row") + store("t", "y", "%row"))
        + "%next = arith.addi %row, %c16 : index\nscf.yield %next : index\n"
        "} attributes {subgraph = 0}\n"
    )
    module = outline(program(body + move(1, "y", 16, "y", 48)))
    assert successors(module) == {0: [1], 1: []}
    x, y = matrices()
    assert_computes(module, [x, y], np.concatenate([x[:32], y[32:48], -x[16:32]]))


def test_an_argument_that_is_returned_stays_the_result():
    text = (
        TYPES
        + f"func.func @f(%x: !gm) -> !gm {{\n{move(0, 'x', 0, 'x', 0)}func.return %x : !gm\n}}"
    )
    root = entry_function(outline(text))
    assert list(root.body.block.last_op.operands) == list(root.args)


def test_a_long_chain_needs_no_recursion():
    body = load("v0", "x", 0, 0)
    body += "".join(compute(f"v{n + 1}", "neg", [f"v{n}"], 0) for n in range(1101))
    module = outline(program(body + store("v1101", "y", 0, 0)))
    x, y = matrices()
    assert_computes(module, [x, y], np.concatenate([-x[:16], y[16:]]))


def test_every_new_op_has_a_location():
    module = parse((SAMPLES / "rolled.mlir").read_text())
    OutlineSubgraphsToFunc().apply(new_context(), module)
    ops = (op for op in module.body.walk() if op.name != "scf.yield")  # implicit in the source
    lines = {op.name: position_in(op.location).line for op in ops}
    assert (lines["tile.call"], lines["tile.exp"]) == (18, 18)


@pytest.mark.parametrize("seed", range(15))
def test_any_order_that_the_edges_allow_gives_the_same_values(seed):
    rng = random.Random(seed)
    steps = [
        (rng.choice("xy"), rng.randrange(0, 49, 8), rng.choice("xy"), rng.randrange(0, 49, 8))
        for _ in range(8)
    ]
    body = move(8, "x", 0, "x", 0) + move(9, "y", 48, "y", 48)
    module = outline(program(body + "".join(move(n, *step) for n, step in enumerate(steps))))
    inputs = matrices()
    expected = dict(zip("xy", map(np.copy, inputs)))
    for source, start, target, row in [("x", 0, "x", 0), ("y", 48, "y", 48), *steps]:
        expected[target][row : row + 16] = -expected[source][start : start + 16]

    edges, waiting = successors(module), calls(module)
    end = entry_function(module).body.block.last_op
    while waiting:
        blocked = {later for call in waiting for later in edges[own_subgraph(call)]}
        call = [call for call in waiting if own_subgraph(call) not in blocked][-1]
        waiting.remove(call)
        call.detach()
        end.parent.insert_op_before(call, end)
    np.testing.assert_array_equal(reference(module, *inputs), list(expected.values()))


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [
        ("subgraph", 0, "subgraph 0 has 2 call sites"),
        ("successors", (0,), "successor 0 is no later task"),
        ("predecessor_count", 2, "it counts 2 predecessors, but 1 name it"),
        (None, None, "the arguments do not match"),
    ],
)
def test_the_checks_after_outlining_catch_a_damaged_root(attribute, value, message):
    module = outline(program(move(0, "x", 0, "y", 0) + move(1, "y", 0, "x", 16)))
    root, call = entry_function(module), calls(module)[1]
    assert not list(outlined_faults(root, [0, 1], functions(module)))
    if attribute is None:
        call.operands = call.operands[::-1]
    else:
        call.attributes[attribute] = to_attribute(value)
    assert message in next(outlined_faults(root, [0, 1], functions(module))).message
