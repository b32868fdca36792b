"""What cannot be traced is refused by name, at the user's line."""

import inspect

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import floats

X = floats(4, 8)


def change_argument(x):
    x += 1


def fill_plain_row(x):
    np.zeros((4, 8))[0] = x[0]


def fill_plain_element(x):
    np.zeros(4)[0] = x.sum()


def add_to_plain(x):
    total = np.zeros(8, np.float32)
    total += x[0]


def change_transposed(x):
    (x + 1).T[0] = 0


def read_stale_view(x):
    return (y := x + 1), (flat := y.reshape(-1)), y.fill(0), flat + 1


def change_outer(x):
    return (y := x + 1), tl.fori_loop(0, 2, lambda i, s: y.fill(0), None)


def leak(x):
    return (kept := []), tl.fori_loop(0, 2, lambda i, s: kept.append(x + i), None), kept[0] + 1


REFUSED = [
    (lambda x: np.linalg.svd(x), "np.linalg.svd: this function cannot be traced"),
    (lambda x: np.nextafter(x, 1), "np.nextafter: this function cannot be traced"),
    (lambda x: np.add.reduceat(x, [0]), "np.add.reduceat"),
    (lambda x: x.nonzero(), "x.nonzero"),
    (lambda x: x.sum(where=x > 0), "x.sum: .*'where'"),
    (lambda x: np.add(x, 1, where=True), "np.add: .*'where'"),
    (lambda x: x if x.sum() > 0 else -x, r"bool\(x\).*\n.*tl.cond"),
    (lambda x: np.asarray(x), "error: NumPy needs values"),
    (lambda x: np.float32(x.sum()), r"(?s)not known until the kernel runs.*\.astype"),
    (lambda x: float(x.sum()), r"float\(x\)"),
    (lambda x: np.eye(8)[x.argmax(1)], "error: NumPy needs .*\n.*tl.asarray"),
    (fill_plain_row, "error: NumPy needs .*\n.*like=x"),
    (fill_plain_element, "error: NumPy needs .*\n.*like=x"),
    (add_to_plain, "error: in-place add: .*\n.*like=x"),
    (lambda x: np.add(x, 1, out=X.copy()), "a plain array cannot be changed"),
    (lambda x: x[x > 0], "depend on the mask"),
    (lambda x: np.where(x), "depend on the data"),
    (lambda x: x.astype(np.complex64), "x.astype: the chip has no complex64"),
    (lambda x: np.gcd(x.astype(np.int64), 6), "np.gcd: .*int64.*\n.*astype"),
    (lambda x: x.astype(np.int8) + 300, "300"),
    (lambda x: x + x.T, r"\(4, 8\) and \(8, 4\) do not broadcast"),
    (lambda x: x @ x, "cannot multiply"),
    (lambda x: x.reshape(5, -1), "cannot reshape"),
    (lambda x: x.sum(2), "axis 2 is out of bounds"),
    (lambda x: x[4], "index 4 is out of bounds"),
    (lambda x: x[:0].max(), "empty axis"),
    (lambda x: x[x.argmax(1) + 4], "out of bounds"),
    (lambda x: x[0:2][x[0].argmax() * 0 + 3], "out of bounds"),
    (lambda x: x[[0, 1], x[:2].argmax(1) * 0 + 8], "out of bounds"),
    (lambda x: tl.fori_loop(0, 2, lambda i, s: s.T, x), "tl.fori_loop: value 0 is float32"),
    (lambda x: tl.cond(x[0, 0] > 0, lambda: x, lambda: (x, x)), "tl.cond: every path"),
    (change_argument, r"operator \+=: an argument"),
    (change_transposed, "view cannot be changed"),
    (read_stale_view, "has since been changed"),
    (change_outer, "from outside a loop"),
    (leak, "tl.fori_loop: its function changes 'kept'"),
]


@pytest.mark.parametrize(("function", "message"), REFUSED, ids=[text for _, text in REFUSED])
def test_errors_name_the_call_and_the_line(function, message):
    with pytest.raises(tl.CompileError, match=message) as caught:
        tl.jit(function)(X)
    lines, first = inspect.getsourcelines(function)
    position = caught.value.diagnostics[0].position
    assert (position.file, position.line) == (__file__, first + len(lines) - 1)


@pytest.mark.parametrize(
    ("options", "argument", "message"),
    [
        ({}, X.astype(float), "argument 'x': the chip has no float64"),
        ({}, np.ma.array(X), "argument 'x': masked arrays"),
        ({"arch": 910}, X, "no architecture 910"),
        ({"dynamic": {"y": 0}}, X, "no parameter 'y'"),
        ({"dynamic": {"x": 2}}, X, "axis 2 is out of bounds"),
    ],
)
def test_bad_arguments_and_options(options, argument, message):
    with pytest.raises(tl.CompileError, match=message):
        tl.jit(lambda x: x + 1, **options)(argument)
