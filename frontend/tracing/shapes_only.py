"""What may stand for an array in `.time`: anything with a shape and a dtype."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, cast

import numpy as np

from ..arrays.tensor import NumpyType, Refusal
from ..driver.executable import has_values
from .reach import is_library
from .tracer import Traced


@dataclass(frozen=True)
class ShapeOnly:
    shape: tuple[int, ...]
    dtype: NumpyType


def describes_array(x: Any) -> bool:
    if isinstance(x, type | Traced) or not isinstance(getattr(x, "shape", None), tuple | list):
        return False
    return hasattr(x, "dtype") and (hasattr(x, "__array__") or not _is_layer(x))


def _is_layer(x: object) -> bool:
    """One may have a `shape` and a `dtype` too, but also arrays, or methods of the user's."""
    classes = filterfalse(is_library, type(x).__mro__)
    members = (y for owner in classes for name, y in vars(owner).items() if name[0] != "_")
    parts = getattr(x, "__dict__", {}).values()
    return any(map(callable, (x, *members))) or any(isinstance(y, np.ndarray) for y in parts)


def stands_for_weight(x: Any) -> bool:
    """Of what a function captures: it has no values, or is a broadcast of a weight's type."""
    if type(x) is not np.ndarray:
        return describes_array(x) and not has_values(x)
    is_broadcast = any(step == 0 and size > 1 for step, size in zip(x.strides, x.shape))
    return is_broadcast and (x.dtype.kind not in "biu" or x.dtype.name in ("int8", "uint8"))


def for_timing(x: Any) -> Any:
    """A NumPy array, or a `ShapeOnly` in place of what is not to be read. Raises `Refusal`."""
    if isinstance(x, np.ndarray | np.generic):
        return cast(Any, x)
    package, _, name = str(x.dtype).partition(".")
    try:
        dtype = np.dtype(name if package == "torch" else x.dtype)
    except TypeError:
        raise Refusal(f"the chip has no {x.dtype}") from None
    if dtype.kind in "biu" and has_values(x):
        return np.asarray(x)
    return ShapeOnly(tuple(map(int, x.shape)), dtype)
