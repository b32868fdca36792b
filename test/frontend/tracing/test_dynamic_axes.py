"""Axes whose size may change without a new trace."""

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, compilations, floats

DYNAMIC = {
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
    "sums": lambda x: (x.sum(0), x.sum(), x.var(1), (x > 0).any(), (x > 0).sum()),
    "matmuls": lambda x: (x @ floats(8, 3), x.T @ x),
    "shapes": lambda x: (x.reshape(-1), x.reshape(x.shape[0], 2, 4).sum(1), x.T, np.ones_like(x)),
    "slices": lambda x: (x[1:], x[:-2, 3], x[-3:], x[::-2], x[:, ::2], np.concatenate([x, x])),
    "sizes": lambda x: (x * (x.shape[0] + 1) ** -0.5, np.arange(x.shape[0], like=x), x.size),
    "masks": lambda x: (np.triu(x), np.where(x > 0, x, 0), x.argmax(1), x.cumsum(0)),
    "integers": lambda x: (x.astype(int) * 2**40 + 1, (x * 9).astype(np.int32) & 5),
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_a_dynamic_axis_is_compiled_once_and_runs_at_any_size(name, monkeypatch):
    compiled = compilations(monkeypatch)
    kernel = tl.jit(DYNAMIC[name], dynamic={"x": 0})
    for rows in (5, 0, 1, 70):
        assert_same(kernel(floats(rows, 8)), DYNAMIC[name](floats(rows, 8)))
    assert len(compiled) == 1


def test_the_mean_over_a_dynamic_axis_divides_by_its_size():
    kernel = tl.jit(lambda x: (x - x.mean(-1, keepdims=True)) / x.std(), dynamic={"x": (0, 1)})
    for shape in ((3, 5), (40, 33)):
        assert_same(kernel(floats(*shape)), kernel.__wrapped__(floats(*shape)))


def test_dynamic_axes_that_meet_must_be_equal():
    add = tl.jit(lambda x, y: x + y, dynamic={"x": 0, "y": 0})
    assert_same(add(floats(3, 4), floats(3, 4)), 2 * floats(3, 4))
    with pytest.raises(tl.CompileError, match=r"test_dynamic_axes\.py:\d+"):
        add(floats(3, 4), floats(1, 4))
