"""What the builder makes runs to NumPy's values, on the interpreter and on the simulator."""

import runpy
import sys

import numpy as np
import pytest

import tilec.frontend as tl
from support import EXAMPLES, parse, show
from tilec.tile_dialect.building import NO_VALUE, Builder, CompileError, Position
from tilec.tile_dialect.program import own_subgraph

X = np.random.default_rng(0).standard_normal((8, 16), np.float32)


def check(b, inputs, *due):
    module = parse(show(b.module()))
    for run in (tl.interpret, tl.run):
        outputs = run(module, *inputs)
        for output, wanted in zip(outputs if len(due) > 1 else [outputs], due, strict=True):
            np.testing.assert_allclose(output, wanted, rtol=1e-6)


def ops_named(module, name):
    return [op for op in module.walk() if op.name == name]


@pytest.mark.parametrize("name", ["flash_attention", "paged_attention", "while_break"])
def test_examples_check_themselves(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert "NumPy" in capsys.readouterr().out


def test_tensor_operators():
    b = Builder()
    with b.function("f") as f:
        x, s = f.tensor("x", X.shape, np.float32), f.scalar("s", "f32")
        b.return_(2 - x, s / x, np.float32(3) * -x + s, b.where_tt(x > 0, x, x * x), x > 0)
    check(b, [X, 1.5], 2 - X, 1.5 / X, 3 * -X + 1.5, np.where(X > 0, X, X * X), X > 0)


def test_a_window_follows_its_storage():
    b = Builder()
    with b.function("f") as f:
        raw, rows = f.raw_tensor("raw", X.shape, "f32", format="nz"), f.scalar("rows")
        part = b.window(raw, (2, 8), (4, 8), valid=(rows, 8), space="ub")
        before = b.load(raw, (2, 8), (4, 8), space="ub")
        b.assign(part, part + 1)
        b.assign(part, part * before)
    assert '{tile.format = "NZ"}' in show(b.module())
    for count in (0, 3):
        due = X.copy()
        due[2 : 2 + count, 8:] *= X[2 : 2 + count, 8:] + 1
        check(b, [X, count], due)


def test_symbolic_shapes():
    b = Builder()
    with b.function("f") as f:
        x, y = f.tensor("x", ("n", 16), "f32"), f.tensor("y", ("n", 16), "f32")
        scratch = b.raw_tensor((b.symbol("n") * 2, 16), "f32", format="ND")
        b.store(x, scratch, (0, 0))
        b.store(y + b.full(x.shape, 1), scratch, ("n", 0))
        b.return_(scratch, y.shape[0])
    for n in (0, 3):
        check(b, [X[:n], -X[:n]], np.concatenate([X[:n], 1 - X[:n]]), n)
    with pytest.raises(CompileError, match="the sizes named 'n' differ"):
        tl.run(b.module(), X[:2], X[:3])


def test_branch_results_and_no_value():
    b = Builder()
    with b.function("f") as f:
        x, n = f.tensor("x", X.shape, "f32"), f.scalar("n")
        with b.if_(n > 0) as branch:
            b.yield_(x + 1, n, x * 3)
        with b.else_():
            b.yield_(x, 7, NO_VALUE)
        y, count, extra = branch.results
        with b.if_(n > 0):
            b.return_(y + extra, count)
        b.return_(y, count)
    check(b, [X, 2], X + 1 + X * 3, 2)
    check(b, [X, 0], X, 7)


def test_jumps_with_values():
    b = Builder()
    with b.function("f") as f:
        x, n = f.tensor("x", X.shape, "f32"), f.scalar("n")
        with b.for_(n, carried=(x, 0)) as loop:
            y, count = loop.carried
            with b.if_(loop.index % 2 == 1):
                b.continue_(y, count + 10)
            with b.if_(loop.index == 4):
                b.break_(-y, count)
            b.yield_(y * 2, count + 1)
        b.return_(*loop.results)
    for n, factor, count in ((0, 1, 0), (3, 4, 12), (10**9, -4, 22)):
        check(b, [X, n], X * factor, count)


@pytest.mark.parametrize("rows", [8, "rows"])
def test_return_from_nested_loops(rows):
    b = Builder()
    with b.function("f") as f:
        x, n = f.tensor("x", (rows, 16), "f32"), f.scalar("n")
        y = b.variable(x)
        with b.for_(3) as outer, b.for_(3) as inner:
            b.assign(y, y * 2)
            with b.if_(outer.index * 3 + inner.index == n):
                b.return_(y + 1)
        b.return_(-y)
    check(b, [X, 4], X * 32 + 1)
    check(b, [X, 9], X * -512)


def test_a_variable_without_a_value_keeps_what_an_earlier_iteration_gave_it():
    b = Builder()
    with b.function("f") as f:
        x = f.tensor("x", ("n", 16), "f32")
        like, fresh = b.variable(like=x), b.tensor(("n", 16), "f32")
        with b.for_(4) as loop, b.if_(loop.index == 1):
            b.assign((like, fresh), (x * 2, x + 1))
        b.return_(like, fresh)
    check(b, [X], X * 2, X + 1)


def test_the_condition_is_not_tested_after_a_break():
    b = Builder()
    with b.function("f") as f:
        items = f.raw_tensor("items", (3,), "i32")
        at = b.variable(0)
        with b.while_(lambda: items[at] > 0):
            b.assign(at, at + 1)
            with b.if_(at == 3):
                b.break_()
        b.return_(at)
    check(b, [np.array([5, 5, 5], np.int32)], 3)
    check(b, [np.array([5, 0, 5], np.int32)], 1)


def test_a_loop_that_only_a_return_ends():
    b = Builder()
    with b.function("f") as f:
        n = b.variable(f.scalar("n"))
        with b.while_(True):
            with b.if_(n % 7 == 0):
                b.return_(n)
            b.assign(n, n + 1)
    check(b, [15], 21)


def test_functions_call_one_another():
    b = Builder()
    with b.function("f") as main:
        x = main.tensor("x", X.shape, "f32")
        with b.function("f") as scale:
            b.return_(scale.tensor("x", X.shape, "f32") * scale.scalar("by", "f32"))
        b.return_(b.call(scale, b.call(scale, x, 2), x[0, 0]))
    assert (main.name, scale.name) == ("f", "f_1")
    check(b, [X], X * 2 * X[0, 0])


def test_tasks_by_hand():
    b = Builder()
    with b.function("double") as leaf:
        raw, row = leaf.raw_tensor("raw", ("rows", 16), "f32"), leaf.scalar("row")
        b.store(b.load(raw, (row, 0), (4, 16), space="ub") * 2, raw, (row, 0))
    with b.function("f") as f:
        raw = f.raw_tensor("raw", X.shape, "f32")
        first = b.launch(leaf, raw, 0, token=True)
        b.launch(leaf, raw, 4, after=[first], ready_made=True)
    check(b, [X], X * 2)


def test_fused_op():
    b = Builder()
    with b.function("f") as f:
        x = f.tensor("x", X.shape, "f32")
        b.return_(b.fused(x, x + 1, lambda p, q: b.relu(p) * q))
    check(b, [X], np.maximum(X, 0) * (X + 1))


def test_ids_labels_and_tokens():
    b = Builder()
    with b.function("f") as f:
        x, y = (f.raw_tensor(name, X.shape, "f32") for name in "xy")
        with b.annotated(subgraph=0, label="first"):
            done = b.store(b.op("TILE_ABS", b.load(x, space="ub")).result, y, token=True)
        with b.annotated(subgraph=1), b.for_(2):
            b.store(b.load(x, space="ub", after=[done, NO_VALUE]) + 1, x)
    module = b.module()
    (absolute,), (loop,) = ops_named(module, "tile.abs"), ops_named(module, "scf.for")
    assert (own_subgraph(absolute), absolute.attributes["label"].data) == (0, "first")
    assert [own_subgraph(op) for op in loop.walk()] == [1, None, None, None, None]
    assert ops_named(module, "tile.copy_in")[1].parts.after[0].owner.name == "tile.copy_out"
    check(b, [X, X], X + 1 + 1, np.abs(X))


def test_a_sequence_chains_its_ops():
    b = Builder()
    with b.function("f") as f:
        x, y = (f.raw_tensor(name, X.shape, "f32") for name in "xy")
        with b.sequence():
            b.store(b.full(X.shape, 1), x)
            b.store(b.full(X.shape, 2), y)
    ops = [op for op in b.module().walk() if op.dialect_name() == "tile"]
    assert [op.parts.after for op in ops] == [(), *((op.results[-1],) for op in ops[:3])]
    check(b, [X, X], np.ones_like(X), np.full_like(X, 2))


def test_every_op_has_a_location():
    b, given = Builder(), Position("model.py", 12, 3)
    with b.function("f") as f:
        x = b.variable(f.tensor("x", X.shape, "f32"))
        with b.for_(f.scalar("n")) as loop:
            line = sys._getframe().f_lineno
            b.assign(x, b.exp(x, location=given) + 1)
            with b.if_(loop.index > 1), b.located(given):
                b.break_()
        b.return_(x)
    module = b.module()
    assert {type(op.location).__name__ for op in module.walk()} == {"FileLineColLoc"}
    found = [Position.of(ops_named(module, name)[0]) for name in ("tile.exp", "tile.adds")]
    assert found == [given, Position(__file__, line + 1, 25)]
    assert Position.of(ops_named(module, "scf.while")[0]).line == line - 1


def test_two_builders_share_nothing():
    a, b = Builder(), Builder()
    with a.function("f") as f, b.function("f") as g:
        x, y = f.tensor("x", X.shape, "f32"), g.tensor("x", X.shape, "f32")
        with a.annotated(label="mine"), a.for_(2):
            b.return_(y + 1)
        a.return_(x)
    assert (f.name, g.name) == ("f", "f")
    assert "mine" not in show(b.module())
    check(b, [X], X + 1)


def test_building_inside_an_existing_function():
    module = parse("""
        !t = tensor<8x16xf32>
        func.func @f(%x: !t, %n: index) -> !t {
          %y = tile.neg %x {subgraph = 3} : (!t) -> !t
          func.return %y : !t
        }""")
    (old,) = ops_named(module, "tile.neg")
    x, n = old.parent.args
    with Builder.before(old) as b:
        y = b.variable(b.muls(x, -1))
        with b.if_(b.wrap(n) > 0):
            b.assign(y, y + 1)
        old.result.replace_all_uses_with(y.ssa)
    for op in (*ops_named(module, "tile.muls"), *ops_named(module, "scf.if")):
        assert (op.location, own_subgraph(op)) == (old.location, 3)
    np.testing.assert_array_equal(tl.interpret(module, X, 1), 1 - X)
