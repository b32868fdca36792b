"""Seeded random NumPy programs give exactly NumPy's values, shapes and types.

Floats hold small whole numbers throughout, so no order of evaluation can round differently.
"""

import random
import re

import numpy as np
import pytest

import tilec.frontend as tl

TYPES = ["float32", "float32", "float16", "int8", "uint8", "int16", "int32", "int64", "bool"]
STEPS = (
    """
A + B; A - B; A * B; np.maximum(A, B); np.minimum(A, N); A * N; N - A; -A; abs(A); A // D; A % D
A ** 2; A < B; A >= N; A == B; A & B; A | B; A ^ B; ~A; np.sign(A); np.logical_and(A, B)
np.where(A > N, A, B); np.where(A, N, B); np.clip(A, -2, 3); A.astype(TYPE); A.astype(TYPE)
A.sum(AXES, keepdims=KEEP); A.max(AXES, keepdims=KEEP); A.min(AXES); A.any(AXES); A.all(AXIS)
A.argmax(AXIS); A.cumsum(AXIS); np.sort(A, AXIS); np.argsort(A, AXIS, kind="stable")
A @ B; A @ A.mT; A.T; np.moveaxis(A, AXIS, 0); A.reshape(-1, A.shape[AXIS]); A[..., None] + B
A[KEY]; A[KEY, KEY]; A[KEY, ..., KEY]; A[KEY, KEY, KEY]; np.flip(A, AXIS); np.triu(A, N)
np.concatenate([A, B], AXIS); np.stack([A, B], AXIS); np.roll(A, N, AXIS); np.repeat(A, 2, AXIS)
np.take_along_axis(A, A.argmin(0, keepdims=True), 0); written(A, np.s_[KEY, KEY], N)
written(A, np.s_[..., KEY], B)
""".replace("\n", ";")
    .strip(";")
    .split(";")
)


def written(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def random_step(rng, names):
    def key():
        ends = [rng.choice(["", *map(str, range(-4, 5))]) for _ in range(2)]
        step = rng.choice([1, 1, 2, 3, 4, -1, -2])
        return rng.choice(
            [f"{ends[0]}:{ends[1]}:{step}", f"::{step}", ":", "None", "0", "-1", "[1, -1]"]
        )

    fields = {
        "AXES": lambda: rng.choice(["None", "0", "-1", "(0, -1)", "(1, 2)"]),
        "AXIS": lambda: rng.randrange(-2, 3),
        "KEEP": lambda: rng.random() < 0.5,
        "KEY": key,
        "TYPE": lambda: repr(rng.choice(TYPES)),
        "A": lambda: rng.choice(names[-4:]),
        "B": lambda: rng.choice(names),
        "N": lambda: rng.randrange(-3, 4),
        "D": lambda: rng.choice([-3, 2, 4]),
    }
    chosen = {"A": fields["A"]()}
    pattern = rf"\b({'|'.join(fields)})\b"
    return re.sub(
        pattern, lambda m: str(chosen.get(m[0]) or fields[m[0]]()), rng.choice(STEPS).strip()
    )


def is_exact(x):
    return x.size < 3000 and x.dtype != float and (x.dtype.kind != "f" or (abs(x) <= 64).all())


def random_program(seed, length=7):
    """The text of a function, and its arguments."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    shape = [rng.choice([1, 2, 3, 4, 9]) for _ in range(rng.choice([1, 2, 2, 3, 3, 4, 5]))]
    values = {}
    for name in "abc":
        own = [size if rng.random() < 0.8 else 1 for size in shape[rng.randrange(2) :]]
        dtype = np.dtype(rng.choice(TYPES))
        top = np.iinfo(dtype).max if dtype.kind == "i" and rng.random() < 0.4 else 4
        values[name] = np.asarray(numbers.integers(-top, top, own)).astype(dtype)
    arguments, lines = list(values.values()), []
    while len(lines) < length:
        step = random_step(rng, list(values))
        try:
            with np.errstate(all="raise"):
                value = eval(step, {"np": np, "written": written}, values)
        except (ValueError, TypeError, IndexError, ArithmeticError, AttributeError):
            continue
        if is_exact(value) and not ("written" in step and "[1, -1]" in step):
            lines.append(f"    v{len(lines)} = {step}")
            values[f"v{len(lines) - 1}"] = value
    results = ", ".join(list(values)[3:])
    return "\n".join(["def f(a, b, c):", *lines, f"    return {results}"]), arguments


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program(seed):
    text, arguments = random_program(seed)
    print(text, [(x.dtype.name, x.shape) for x in arguments])
    scope = {"np": np, "written": written}
    exec(text, scope)
    found = tl.jit(scope["f"], arch=(2201, 3510)[seed % 2], demote_float64=False)(*arguments)
    for own, expected in zip(found, scope["f"](*arguments), strict=True):
        np.testing.assert_array_equal(own, expected, strict=True)
