"""Augmented assignment writes variables and windows. What only Python would assign is refused."""

import inspect
import operator
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import tilec.frontend as tl
from tilec.tile_dialect.building import Builder, CompileError

X = (np.arange(16 * 16, dtype=np.float32).reshape(16, 16) % 7) + 1


def built(body):
    b = Builder()
    with b.function("f") as f:
        body(b, f.raw_tensor("raw", X.shape, "f32"), f.scalar("n"))
    return b.module()


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv", "imatmul"])
@pytest.mark.parametrize("is_window", [True, False], ids=["window", "variable"])
def test_tensors_in_a_loop(name, is_window):
    change = getattr(operator, name)

    def body(b, raw, n):
        other = b.load(raw)
        target = b.window(raw, (0, 0), X.shape) if is_window else b.variable(other)
        with b.for_(n):
            target = change(target, other)
        if not is_window:
            b.store(target, raw)

    module = built(body)
    np.testing.assert_allclose(tl.run(module, X, 2), change(change(X.copy(), X), X), rtol=1e-6)
    assert [op.name for op in module.walk()].count("tile.copy_out") == 1


@pytest.mark.parametrize(
    "name",
    ["iadd", "isub", "imul", "ifloordiv", "imod", "ilshift", "irshift", "iand", "ior", "ixor"],
)
def test_scalars_in_a_branch_in_a_loop(name):
    change = getattr(operator, name)

    def body(b, raw, n):
        v = b.variable(b.scalar(1001, "i32"))
        with b.for_(n) as loop, b.if_(loop.index != 1):
            v = change(v, loop.index + 3)
        b.return_(v)

    assert tl.run(built(body), X, 3) == change(change(1001, 3), 5)


def test_a_variable_moves_an_offset():
    def body(b, raw, n):
        row, scale = b.variable(0), b.variable(8.0)
        with b.for_(n):
            part = b.window(raw, (row, 0), (2, 16))
            part *= scale
            row += 4
            scale /= 2

    due = X.copy()
    for row, scale in (0, 8), (4, 4), (8, 2):
        due[row : row + 2] *= scale
    np.testing.assert_array_equal(tl.run(built(body), X, 3), due)


def test_carried_values_are_variables():
    def body(b, raw, n):
        with b.for_(n, carried=(b.load(raw),)) as loop:
            (x,) = loop.carried
            with b.if_(loop.index != 1):
                x *= 2
        b.store(loop.results[0], raw)

    np.testing.assert_array_equal(tl.run(built(body), X, 3), X * 4)


def test_other_values_never_change_and_names_may_be_reused():
    def body(b, raw, n):
        base, step = n - 1, 1
        for scale in (2, 3):
            with b.for_(2) as loop:
                row, step = base, scale
                row += loop.index
                part = b.load(raw, (row, 0), (1, 16))
                part *= step
                b.store(part, raw, (row, 0))

    due = X.copy()
    due[2:4] *= 6
    np.testing.assert_array_equal(tl.run(built(body), X, 3), due)


def python_offset(b, raw, n):
    row = 0
    with b.for_(n):  # 'row' here once
        b.store(b.full((4, 16), 0.0), raw, (row, 0))
        row += 4


def fixed_offset(b, raw, n):
    row = n * 2
    with b.for_(n):  # 'row' here once
        b.store(b.full((4, 16), 0.0), raw, (row, 0))
        row += 4


def rebound_variable(b, raw, n):
    x = b.variable(b.load(raw))
    with b.for_(n):  # 'x' here once
        x = x * 2
        b.store(x, raw)


def folded_count(b, raw, n):
    count = b.scalar(0)
    with b.if_(n > 0):  # 'count' here whether or not
        count += 1
    b.return_(count)


def chosen_value(b, raw, n):
    low, high = n - 1, n + 1
    with b.if_(n > 0):
        chosen = low
    with b.else_():  # 'chosen' here whether or not
        chosen = high
    b.return_(chosen)


def only_the_condition_reads(b, raw, n):
    goes_on = n > 0
    with b.while_(lambda: goes_on):  # 'goes_on' here once
        goes_on = raw[0, 0] > 0


def item(b, raw, n):
    rows = [n]
    with b.for_(n):  # 'rows\[0\]' here once
        rows[0] += 1


def attribute(b, raw, n):
    state = SimpleNamespace(row=n)
    with b.for_(n):  # 'state.row' here once
        state.row = state.row + 1


def tuple_of_offsets(b, raw, n):
    offsets = (0, 0)
    with b.for_(n):  # 'offsets' here once
        b.store(b.full((4, 16), 0.0), raw, offsets)
        offsets = (offsets[0] + 4, 0)


def list_of_tensors(b, raw, n):
    pair = [b.load(raw), b.load(raw)]
    with b.for_(n):  # 'pair' here once
        pair = [pair[1], pair[0] + pair[1]]
        b.store(pair[1], raw)


def element(b, raw, n):
    raw[0, 0] += 1  # an item cannot be assigned


def part(b, raw, n):
    raw[0:4] += 1  # for a part use `window`


def float_into_integer(b, raw, n):
    v = b.variable(n)
    v /= 2  # expected a value of type index, not f32


def tensor_into_scalar(b, raw, n):
    v = b.variable(1.0)
    v += b.load(raw)  # expected a value of type f32, not tensor


@pytest.mark.parametrize(
    "body",
    [
        python_offset,
        fixed_offset,
        rebound_variable,
        folded_count,
        chosen_value,
        only_the_condition_reads,
        item,
        attribute,
        tuple_of_offsets,
        list_of_tensors,
        element,
        part,
        float_into_integer,
        tensor_into_scalar,
    ],
)
def test_refused_at_the_line_and_with_the_words_of_the_comment(body):
    lines, first = inspect.getsourcelines(body)
    [(line, text)] = [(n, text) for n, text in enumerate(lines, first) if "  # " in text]
    with pytest.raises(CompileError, match=text.partition("  # ")[2].strip()) as caught:
        built(body)
    assert caught.value.diagnostics[0].position.line == line


def test_a_loop_may_be_in_a_context_manager():
    @contextmanager
    def blocks(b, n):
        with b.for_(0, n * 4, 4) as loop:
            yield loop.index

    def right(b, raw, n):
        parts = ()
        with blocks(b, n) as row:
            parts = (*parts, b.load(raw, (row, 0), (4, 16)))
            b.store(parts[0] * 2, raw, (row, 0))

    def wrong(b, raw, n):
        row = 0
        with blocks(b, n):
            b.store(b.full((4, 16), 0.0), raw, (row, 0))
            row += 4

    np.testing.assert_array_equal(tl.run(built(right), X, 3), np.vstack([X[:12] * 2, X[12:]]))
    with pytest.raises(CompileError, match="'row' here once"):
        built(wrong)


def test_an_object_is_not_asked_for_attributes_that_it_lacks():
    class Config:
        __slots__ = ()

        def __getattr__(self, key):
            return {"scale": 3}[key]

    def body(b, raw, n):
        config = Config()
        with b.for_(n):
            b.store(b.load(raw) * config.scale, raw)

    np.testing.assert_array_equal(tl.run(built(body), X, 2), X * 9)
