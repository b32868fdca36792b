"""Narrow floats as f32. Looking each code up takes half the time of NumPy's conversion."""

from __future__ import annotations

from functools import cache
from typing import Any

from ..host.lazy import Array, np


def as_f32(values: Array) -> Array:
    """It may be `values` itself."""
    if (table := _table(values.dtype)) is None:
        return values.astype(np.float32, copy=False)
    return table.take(values.view(f"u{values.itemsize}"), mode="wrap")


@cache
def _table(dtype: np.dtype[Any]) -> Array | None:
    # bf16 needs only a shift.
    if dtype.itemsize > 1 and dtype != np.float16:
        return None
    codes = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}")
    with np.errstate(all="ignore"):
        return codes.view(dtype).astype(np.float32)
