"""Scalar operators mean what they do in Python, whether they fold or run."""

import itertools
import operator

import numpy as np
import pytest

from support import reference, show
from tilec.tile_dialect.building import Builder

SHARED = ["add", "sub", "mul", "truediv", "lt", "le", "gt", "ge", "eq", "ne"]
INTEGERS = (-7, -1, 0, 1, 4)


@pytest.mark.parametrize(
    ("name", "dtype", "values"),
    [
        *((name, "index", INTEGERS) for name in [*SHARED, "floordiv", "mod", "and_", "or_", "xor"]),
        *((name, "i32", (0, 1, 5)) for name in ("lshift", "rshift")),
        *((name, "f32", (-1.5, 0.0, 2.0)) for name in SHARED),
        *((name, "i1", (False, True)) for name in ("and_", "or_", "xor", "add", "lt", "eq")),
    ],
)
def test_binary_operator(name, dtype, values):
    apply = getattr(operator, name)
    for x, y in itertools.product(values, repeat=2):
        if not y and name in ("truediv", "floordiv", "mod"):
            continue
        b = Builder()
        with b.function("f") as f:
            p, q = f.scalar("p", dtype), f.scalar("q", dtype)
            folded = apply(b.scalar(x, dtype), b.scalar(y, dtype))
            b.return_(apply(p, q), apply(p, y), apply(x, q))
        due = np.float32(apply(x, y))
        assert [folded.constant, *reference(b.module(), x, y)] == [due] * 4


def test_unary_operators_and_the_builders_functions():
    b = Builder()
    with b.function("f") as f:
        n, x = f.scalar("n"), f.scalar("x", "f32")
        b.return_(
            *(-n, abs(n), ~n, ~(n < 0), b.min(n, 2, 5), b.max(n, x), b.ceil_div(n, 2)),
            *(
                b.select(n, x, 1),
                x.astype("index"),
                n * 0.5,
                (n < 0).astype("f16"),
                np.int64(2) * n,
            ),
        )
    assert reference(b.module(), -7, -2.5) == [7, 7, 6, 0, -7, -2.5, -3, -2.5, -2, -3.5, 1, -14]


def test_what_folds_leaves_no_op():
    b = Builder()
    with b.function("f") as f:
        n = f.scalar("n")
        b.return_(b.min((n + 0) * (b.scalar(3) - 2) // 1, n) + (n - n) + 0 * n)
    assert "arith" not in show(b.module())


def test_equal_expressions_are_built_once():
    b = Builder()
    with b.function("f") as f:
        n = f.scalar("n")
        assert (n * 16 + 1).ssa is (1 + 16 * n).ssa
