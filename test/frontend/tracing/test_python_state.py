"""A call gives what the plain function gives, whatever Python state it reads or writes."""

import itertools
import logging
import numbers
import random
from collections.abc import Sized
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, check, compilations, floats

X, IDS = floats(4, 8), np.array([3, 0, 1, 3])
SCALE = 2


@dataclass
class Layer:
    w: np.ndarray

    @tl.jit
    def apply(self, x):
        return x * self.w + self.w[x.argmax(1)[0]]


def test_changes_between_calls_are_seen(monkeypatch):
    bias, shift, config = floats(8), 1.0, SimpleNamespace(power=2)

    def function(x, config):
        return (x * SCALE + bias + shift) ** config.power

    kernel = tl.jit(function)
    assert_same(kernel(X, config), function(X, config))
    monkeypatch.setitem(globals(), "SCALE", 5)
    assert_same(kernel(X, config), function(X, config))
    bias[:4] = 0
    assert_same(kernel(X, config), function(X, config))
    shift = -3.0
    assert_same(kernel(X, config), function(X, config))
    config.power = 1
    assert_same(kernel(X, config), function(X, config))


def test_an_attribute_is_read_at_each_call():
    layer = Layer(floats(8))
    for seed in range(3):
        assert_same(layer.apply(X), layer.apply.__wrapped__(X))
        layer.w = floats(8, seed=seed + 1)


def test_new_contents_of_a_captured_array_compile_nothing(monkeypatch):
    compiled, table = compilations(monkeypatch), floats(10, 8)
    kernel = tl.jit(lambda ids: table[ids])
    for seed in range(3):
        table[:] = floats(10, 8, seed=seed)
        assert_same(kernel(IDS), table[IDS])
    assert len(compiled) == 1


def stateful():
    table, calls, steps = floats(4, 8), 0, itertools.count(1)
    rng, state = np.random.default_rng(0), {"mean": np.zeros(8, np.float32)}

    def function(ids, log):
        nonlocal calls
        calls += 1
        log.append(calls)
        rows = table[ids] * next(steps) + rng.random(8, np.float32) + state["mean"]
        table[0] += 1
        state["mean"] = state["mean"] + table[1]
        return rows + table[ids], calls

    return function, state


def test_the_body_runs_once_for_each_call():
    (plain, due), (function, found) = stateful(), stateful()
    kernel, log = tl.jit(function), []
    for _ in range(3):
        assert_same(kernel(IDS, log), plain(IDS, []))
    assert log == [1, 2, 3]
    assert_same(found, due)
    assert type(found["mean"]) is np.ndarray


def test_captures_are_put_back_after_an_error_and_between_threads():
    table = floats(4, 8)
    pair = original = (table, 1)
    with pytest.raises(ZeroDivisionError):
        tl.jit(lambda ids: (type(ids), pair[0][ids], 1 / 0))(IDS)
    kernel = tl.jit(lambda ids: sum(pair[0][ids] * n for n in range(20)))
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: str(kernel.lower(IDS)), range(8)))) == 1
    assert pair is original
    assert "type" not in globals()


def effects():
    total, count, log, rng = np.zeros(8, np.float32), 0, [], np.random.default_rng(0)
    items, repeats, box = iter([1, 2, 3, 4]), (n for n in [1, 1, 1, 2]), Layer(np.ones(8))
    next(repeats)

    def rebinds():
        nonlocal count
        count += 1

    return {
        "total": lambda: total.fill(1),
        "count": rebinds,
        "log": lambda: log.append(1),
        "rng": lambda: rng.random(),
        "items": lambda: next(items),
        "repeats": lambda: next(repeats),
        "box": lambda: box.w.fill(2),
        "np": lambda: np.random.rand(),
        "random": lambda: random.random(),
    }


REGIONS = {
    "fori_loop": lambda f, x: tl.fori_loop(0, 3, lambda i, s: (f(), s)[1], x),
    "while_loop": lambda f, x: tl.while_loop(lambda s: (f(), s < 0)[1], lambda s: s + 1, x[0, 0]),
    "cond": lambda f, x: tl.cond(x[0, 0] > 99, lambda: (f(), x)[1], lambda: -x),
}


@pytest.mark.parametrize("region", REGIONS)
@pytest.mark.parametrize("name", effects())
def test_a_side_effect_in_a_region_is_refused_by_name(region, name):
    with pytest.raises(tl.CompileError, match=f"tl.{region}: its function changes '{name}'"):
        tl.jit(REGIONS[region])(effects()[name], X)


def test_a_region_may_change_what_is_its_own_and_may_print():
    logger, ones = logging.getLogger(__name__), np.ones(8, np.float32)

    def arm(own):
        own[2:] = np.random.default_rng(0).random(6)
        logger.info("traced")
        print(own)
        return own

    check(lambda x: (tl.cond(x[0, 0] > 99, arm, lambda own: own * 2, ones), ones), X)


def test_changes_that_the_caller_or_the_kernel_would_miss_are_refused():
    buffer = X.copy()

    def reads_a_stale_view(ids):
        row = buffer[ids[0]]
        buffer[:] += 1
        return row

    for function, argument, message in (
        (lambda x: (buffer.fill(1), x), buffer, "under another name"),
        (lambda state: state.update(x=state["x"] + 1), {"x": X}, "its argument 'state'"),
        (lambda x: [np.asarray(buffer, like=x), buffer.fill(9)], X, "has since been changed"),
        (lambda x: f"{x.sum()}", X, "returns the text"),
        (reads_a_stale_view, IDS, "has since been changed"),
    ):
        with pytest.raises(tl.CompileError, match=message):
            tl.jit(function)(argument)


def test_a_refusal_cannot_be_caught():
    def function(x):
        try:
            return x * float(x[0, 0])
        except Exception:
            return x

    with pytest.raises(tl.CompileError, match=r"float\(x\)"):
        tl.jit(function)(X)


def test_questions_about_types_have_the_plain_answers():
    kinds = (
        np.ndarray,
        np.generic,
        np.floating,
        np.integer,
        int,
        float,
        bool,
        numbers.Real,
        type,
        Sized,
    )

    def function(x):
        values = x[0], x.sum(), x[0, 0, ...], x.argmax(), x.shape[0], x.shape[0] / 2, x.shape[0] > 1
        return [
            [np.isscalar(y), np.ndim(y), np.iterable(y), hasattr(y, "__len__"), type(y).__name__]
            + [isinstance(y, kind) for kind in kinds]
            for y in (*values, X, X.sum(), float)
        ]

    assert tl.jit(function, dynamic={"x": 0})(X) == function(X)


def test_a_stored_traced_array_is_refused_in_the_next_call():
    state = SimpleNamespace(total=0)

    @tl.jit
    def accumulate(x):
        state.total = state.total + x
        return state.total

    assert_same(accumulate(X), X)
    with pytest.raises(tl.CompileError, match="a function that has ended"):
        accumulate(X)
