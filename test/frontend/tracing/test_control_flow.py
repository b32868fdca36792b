"""Traced loops and branches, against the same functions on plain arrays."""

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, check, floats, integers


def ops_of(module):
    return [op.name for op in module.walk()]


def flash_attention(q, k, v):
    def step(i, state):
        top, total, out = state
        rows = slice(16 * i, 16 * (i + 1))
        scores = q @ k[rows].T * q.shape[-1] ** -0.5
        new_top = np.maximum(top, scores.max(-1, keepdims=True))
        weights, decay = np.exp(scores - new_top), np.exp(top - new_top)
        out *= decay
        return new_top, total * decay + weights.sum(-1, keepdims=True), out + weights @ v[rows]

    column = np.zeros_like(q[:, :1])
    start = column - np.inf, column, np.zeros_like(q)
    _, total, out = tl.fori_loop(0, (k.shape[0] + 15) // 16, step, start)
    return out / total


def test_a_loop_stays_a_loop_with_static_slices():
    q, k, v = floats(8, 16), floats(48, 16), floats(48, 16, seed=1)
    check(flash_attention, q, k, v)
    module = tl.jit(flash_attention).lower(q, k, v)
    assert ops_of(module).count("scf.for") == 1
    assert "?" not in str(module)


def test_a_loop_over_a_dynamic_axis_with_a_short_last_slice():
    kernel = tl.jit(flash_attention, dynamic={"k": 0, "v": 0})
    for length in (1, 16, 37):
        arguments = floats(8, 16), floats(length, 16), floats(length, 16, seed=1)
        assert_same(kernel(*arguments), flash_attention(*arguments))


@pytest.mark.parametrize("iterations", [0, 3])
def test_the_trip_count_comes_from_data_and_carried_values_swap(iterations):
    def swap(a, b, n):
        return tl.fori_loop(0, n, lambda i, s: {"a": s["b"], "b": s["a"] + i}, {"a": a, "b": b})

    check(swap, floats(4, 8), floats(4, 8, seed=1), np.int32(iterations))


def test_a_python_number_becomes_what_the_body_gives():
    def sums(x):
        return tl.fori_loop(
            0, len(x), lambda i, s: (s[0] + x[i], s[1] + x[i, -i] / (i + 1)), (0, 0.0)
        )

    check(sums, floats(5, 8))


def test_rows_are_written_into_a_carried_array():
    def recurrence(x):
        def step(i, out):
            out[i] = np.tanh(out[i - 1] + x[i])
            return out

        return tl.fori_loop(1, len(x), step, np.zeros_like(x))

    check(recurrence, floats(5, 8))


def test_while_with_a_counter_and_a_condition_on_data():
    def halve(x):
        return tl.while_loop(
            lambda s: (s[0] < 20) & (abs(s[1]).max() > 0.1), lambda s: (s[0] + 1, s[1] / 2), (0, x)
        )

    kernel = tl.jit(halve)
    for x in (floats(4, 8), floats(4, 8) / 1000, floats(4, 8) * 1e9):
        assert_same(kernel(x), halve(x))


def test_both_arms_of_a_condition_inside_a_loop():
    def alternate(x):
        def step(i, y):
            y = tl.cond(i % 2 == 0, lambda z: z + x, lambda z: z, y)
            return tl.cond(y.sum() > 0, lambda: y * -2, lambda: y + 1)

        return tl.fori_loop(0, 4, step, x)

    check(alternate, floats(4, 8))


def test_an_int64_is_carried_whole():
    check(lambda x: tl.fori_loop(0, 3, lambda i, s: s * 9999 + i, x.sum()), integers(9, low=1))
