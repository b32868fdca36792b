"""Checks a jitted function against the function itself."""

import numpy as np

import tilec.frontend as tl
from tilec.frontend.tracing import jitted

_TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2}


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(*shape, low=-9, high=10, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype)


def assert_same(found, expected):
    """Equal nesting, shapes and types; equal integers; floats within a few roundings."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, tuple | list):
        assert (type(found), len(found)) == (type(expected), len(expected))
        for pair in zip(found, expected):
            assert_same(*pair)
        return
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(found, expected)
    else:
        tolerance = _TOLERANCE.get(expected.dtype.name, 2e-5)
        np.testing.assert_allclose(
            found.astype(float), expected.astype(float), tolerance, tolerance
        )


def check(function, *arguments, **options):
    """Compiles and simulates."""
    with np.errstate(all="ignore"):
        expected = function(*arguments)
    assert_same(tl.jit(function, **options)(*arguments), expected)


def compilations(monkeypatch):
    """A list that gets each module that is compiled for a function that is jitted from now on."""
    modules = []

    def compile(module, **options):
        modules.append(module)
        return tl.compile(module, **options)

    monkeypatch.setattr(jitted, "compile", compile)
    return modules


def profile_of(function, *arguments, **options):
    """The figures of a run whose values are checked, too."""
    kernel = tl.jit(function, **options)
    np.testing.assert_allclose(kernel(*arguments), function(*arguments), rtol=1e-4, atol=1e-6)
    return kernel.profile(*arguments)
