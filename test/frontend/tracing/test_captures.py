"""Traced arrays index captured ones, although NumPy does not hand such calls over."""

import functools

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, check, floats

TABLE, SHAPE, NAMES = floats(10, 8), np.array([2, -1]), np.array(["a", "b"])
PARAMS = {"layers": [TABLE]}
IDS = np.array([3, -1, 0, 3])


def embed(ids, depth=1):
    return embed(ids, depth - 1) if depth else TABLE[ids]


def decorated(function):
    return functools.wraps(function)(lambda *args: function(*args))


class Model:
    def __init__(self):
        self.pair = (TABLE * 2, None)

    def forward(self, ids):
        return TABLE[ids] + self.pair[0][ids] + self.helper(ids)

    @tl.jit
    def helper(self, ids):
        return PARAMS["layers"][0][ids]


CASES = {
    "index": lambda ids: (TABLE[ids], TABLE[:, ids], TABLE[ids[0]], (TABLE * 2).T[ids]),
    "methods": lambda ids: (np.take(TABLE, ids, 0), TABLE.T.dot(TABLE[:, ids])),
    "default": lambda ids, table=TABLE: table[ids],
    "container": lambda ids: PARAMS["layers"][0][ids],
    "helper": lambda ids: embed(ids) + 1,
    "decorator": decorated(embed),
    "method": Model().forward,
    "loop": lambda ids: tl.fori_loop(0, 3, lambda i, s: s + TABLE[i] * TABLE[i : i + 1], TABLE[:1]),
    "still known": lambda ids: TABLE[ids].reshape(SHAPE) * float(TABLE[0, 0]) * len(NAMES[0]),
}


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name):
    check(CASES[name], IDS)


def test_the_function_keeps_its_own_closure_and_globals():
    table, before = floats(5, 8), dict(globals())

    def lookup(ids):
        return table[ids] + TABLE[ids]

    assert_same(tl.jit(lookup)(IDS), lookup(IDS))
    assert type(table) is np.ndarray
    assert all(globals()[name] is value for name, value in before.items())
    assert PARAMS["layers"][0] is TABLE
