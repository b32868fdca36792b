"""The steps of a tape, on plain values. A Python number may stand where the trace had an array."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any, cast

import numpy as np


def operate(ufunc: np.ufunc, *inputs: object) -> object:
    """An operator. Between Python's numbers it is Python's."""
    are_numbers = all(type(x) in (bool, int, float) for x in inputs)
    return ufunc(*inputs, dtype=object if are_numbers else None)


def subscript(x: Any, key: Any) -> object:
    return np.asarray(x)[key]


def receive(target: Any, result: Any) -> object:
    """The target after an operation in place. A number is replaced instead."""
    if type(target) is not np.ndarray or (np.ndim(result) and not target.ndim):
        return result
    np.copyto(cast(Any, target), result, "unsafe")
    return cast(Any, target)


def _argsort(a: Any, axis: Any = -1, *args: object, **kwargs: object) -> object:
    return np.argsort(a, axis, stable=True)


def _astype(x: Any, dtype: Any, **options: Any) -> object:
    return np.asarray(x).astype(dtype, **options)


_CHOSEN: dict[str, Callable[..., object]] = {
    "argsort": _argsort,
    "astype": _astype,
    "empty": np.zeros,
    "empty_like": np.zeros_like,
}


def function(name: str) -> Callable[..., object]:
    """NumPy's. Where that leaves a result open, it is the one that a kernel gives."""
    return _CHOSEN.get(name) or attrgetter(name)(np)
