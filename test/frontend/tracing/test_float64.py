"""f32 stands in for float64 only where that changes nothing but the rounding of the results."""

import warnings

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import check, floats, integers

pytestmark = pytest.mark.filterwarnings("ignore:NumPy computes this in float64")

LARGE, TENTH = np.array([2**24 + 1, 5], np.int32), np.array([0.1, 3], np.float32)


def steps_to_one(x):
    state = tl.while_loop(lambda s: s[1] < 1.0, lambda s: (s[0] + 1, s[1] + 0.1), (0, 0.0))
    return x * state[0]


CHANGED = {
    "overflow": (lambda x: np.sqrt(x.astype(float) ** 2), TENTH * 1e30),
    "cancellation": (lambda x: x.astype(float) + 1e9 - 1e9, TENTH),
    "comparison": (lambda x: x > np.float64(0.1), TENTH),
    "large integer": (lambda i: i * 1.0, LARGE),
    "floor": (lambda i: np.floor(i / 1).astype(np.int32), LARGE),
    "Python's floats": (steps_to_one, TENTH),
}


@pytest.mark.parametrize("name", CHANGED)
def test_more_than_rounding_is_refused_unless_it_is_asked_for(name):
    function, x = CHANGED[name]
    with pytest.raises(tl.CompileError, match=r"test_float64\.py.* f32 changes a result from"):
        tl.jit(function)(x)
    assert not np.allclose(tl.jit(function, demote_float64=True)(x), function(x), rtol=0, atol=0.01)


def writes(x):
    def step(i, total):
        total += tl.cond(i % 2 == 0, lambda y: y[i], lambda y: -y[i : i + 1][0], x / np.sqrt(2))
        return total

    y = np.empty_like(x, float)
    y[1:] = tl.fori_loop(0, len(x), step, 0)
    y[0] = 1
    y[:, ::2] *= 3
    return y, np.argsort(np.floor(y), axis=None)[0] * 0


def test_mere_rounding_passes():
    x, i = floats(4, 8), integers(4, 8)
    check(lambda x, i: (np.argmax(x / np.sqrt(8), 1), i / 2 > 3, np.floor(i / 3), i.mean()), x, i)
    check(writes, x)


def test_a_function_warns_once_however_often_it_is_called():
    kernel = tl.jit(lambda i: i / 3)
    with warnings.catch_warnings(record=True, action="default") as caught:
        kernel(LARGE), kernel(LARGE)
    assert len(caught) == 1


def test_the_order_of_an_f32_sum_is_not_blamed_on_float64():
    def attention(a, b):
        scores = a @ b / np.sqrt(256)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ b.T

    random = np.random.default_rng(0)
    a, b = (10 * random.standard_normal(shape, np.float32) for shape in ((64, 256), (256, 96)))
    with pytest.warns(RuntimeWarning, match="float64"):
        found = tl.jit(attention)(a, b)
    # Scores near 300 are known to 1e-4, and so are the weights, which multiply values up to 40.
    np.testing.assert_allclose(found, attention(a.astype(float), b), rtol=0, atol=1e-2)
