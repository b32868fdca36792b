"""What `jit` does where NumPy computes in float64, which the chip does not have."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np

from ...tile_dialect.diagnostics import Position
from ...tile_dialect.host.lazy import Array
from ..arrays.tensor import Refusal, is_float
from .trace import user_position

_ORIGINS = (
    "it comes from a float64 array, a NumPy scalar such as np.sqrt(d), or integers that "
    "are divided or meet a float: use .astype(np.float32), or float() for a scalar"
)


@dataclass
class Demotion:
    """Is told of each float64 result of one trace that has to be rounded to f32."""

    allowed: bool | None
    warned: set[Position]
    """Where earlier calls of the function have warned."""
    position: Position | None = None
    """Of the first."""

    def __call__(self) -> None:
        message = "NumPy computes this in float64, which the chip does not have"
        if self.allowed is False:
            raise Refusal(message, _ORIGINS)
        self.position = at = self.position or user_position()
        if self.allowed is None and at not in self.warned:
            warning = f"{message}, so it is computed in f32; {_ORIGINS}"
            warnings.warn_explicit(warning, RuntimeWarning, at.file, at.line)
            self.warned.add(at)


def require_only_rounded(found: Array, *, due: object, is_coarse: bool, scale: float) -> None:
    """`found` is a result of the kernel, and `due` is NumPy's. Whole numbers must be equal.

    A result counts as at least as large as `scale`, since it may be what a sum leaves of zero.
    """
    wanted = np.broadcast_to(np.asarray(due), found.shape)
    agrees = found == wanted
    if is_float(found.dtype):
        wanted = wanted.astype(float)
        finite = np.abs(wanted[np.isfinite(wanted)])
        largest, tolerance = finite.max(initial=scale), 3e-2 if is_coarse else 1e-4
        if found.dtype == float and largest < 2**53 and (finite % 1 == 0).all():
            tolerance = 0
        near = found.astype(float), wanted, tolerance, tolerance * largest / 10
        agrees = np.isclose(*near, equal_nan=True)
    if not agrees.all():
        at = tuple(map(int, np.argwhere(~agrees)[0]))
        raise Refusal(
            f"NumPy computes part of this in float64, and f32 changes a result from {wanted[at]} "
            f"to {found[at]}",
            f"{_ORIGINS}; Python's floats are float64 too",
            "to accept the results of f32, give tl.jit demote_float64=True",
        )
