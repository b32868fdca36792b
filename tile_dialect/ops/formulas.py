"""Elementwise semantics that take more than one NumPy function."""

from __future__ import annotations

import importlib
from collections.abc import Callable

from ..diagnostics import OpError
from ..host.lazy import Array, np


def ufunc(name: str, module: str = "numpy") -> Callable[..., Array]:
    """The function of that name, without importing its module until it is called."""

    def call(*arguments: Array) -> Array:
        return getattr(importlib.import_module(module), name)(*arguments)

    return call


def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def relu(x: Array) -> Array:
    return np.maximum(x, 0)


def leaky_relu(x: Array, slope: Array) -> Array:
    return np.where(x >= 0, x, x * slope)


def round_to(x: Array, decimals: int) -> Array:
    if x.dtype.kind != "f" and decimals >= 0:
        return x
    scale = np.power(10.0, decimals).astype(np.float32)
    return np.rint(x.astype(np.float32) * scale) / scale


def exp_of_difference(a: Array, b: Array) -> Array:
    return np.exp(a - b)


def axpy(a: Array, b: Array, scale: Array) -> Array:
    return a + scale * b


def _divisor(b: Array) -> Array:
    if b.dtype.kind != "f" and not b.all():
        raise OpError("integer division by zero")
    return b


def remainder(a: Array, b: Array) -> Array:
    return np.remainder(a, _divisor(b))


def floor_divide(a: Array, b: Array) -> Array:
    return np.floor_divide(a, _divisor(b))


def power(a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        return np.power(a, b)
    negative = b < 0
    _divisor(np.where(negative, a, 1))
    # 1 / a**n truncates to 0 unless a is 1 or -1, and then only the parity of n matters.
    powers = np.power(a, np.where(negative, b & 1, b))
    return np.where(negative & (np.abs(a) != 1), 0, powers)
