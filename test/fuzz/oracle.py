"""What NumPy says that a tensor holds, and how far from that a correct compiler may be.

A compiler may sum in any order and round less often than it is told to. So each element carries a
bound on its error, which is zero where no order could round. A NaN or an infinity has no bound: it
must come out of every order, or the op is unfit. Nothing here comes from tilec.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from ml_dtypes import finfo

from .elements import F32, FLOATS, as_tilec_holds

_EPSILON = 2.0**-23
_LOOSEST = 0.06
"""Of a tensor's largest element. A wider bound would let wrong values through."""


class UnfitError(Exception):
    """An op does not suit these values: its result is undefined, or could not be checked."""


def require(condition):
    if not condition:
        raise UnfitError


class Known(NamedTuple):
    data: np.ndarray
    error: np.ndarray | None = None
    """For each element. None if all are exact."""

    @property
    def wide(self):
        return self.data.astype(np.float64)

    @property
    def bound(self):
        return np.zeros(self.data.shape) if self.error is None else self.error

    def mismatch(self, given):
        """What is wrong with an array that claims to be this, or None."""
        data = as_tilec_holds(self.data)
        if (given.shape, given.dtype) != (data.shape, data.dtype):
            return f"is {given.dtype}{given.shape}, not {data.dtype}{data.shape}"
        with np.errstate(invalid="ignore"):
            right = _same(given, data)
            if self.error is not None:
                right |= np.abs(given.astype(np.float64) - data) <= self.error
        if right.all():
            return None
        at = tuple(np.argwhere(~right)[0].tolist())
        due = f"{self.data[at]} ± {self.bound[at]:.2g}"
        return f"has {(~right).sum()} wrong of {right.size}; at {at} is {given[at]}, not {due}"


def _same(a, b):
    return (a == b) | (np.isnan(a) & np.isnan(b))


def finite(x):
    """With zeros for NaNs and infinities."""
    return np.where(np.isfinite(x), x, 0)


def rounded(true, dtype, error=0.0):
    """A result in `dtype`, from its value in f64 and how far from that it is before rounding."""
    data, limits, sizes = true.astype(dtype), finfo(dtype), np.abs(finite(true))
    # What overflows only if it is rounded, or only in some orders, could be either.
    require((sizes + error).max() <= float(limits.max))
    is_inexact = np.isfinite(true) & ((data.astype(np.float64) != true) | (error != 0))
    if not is_inexact.any():
        return Known(data)
    rounding = float(limits.eps) * (sizes + error) + float(limits.smallest_subnormal)
    error = np.where(is_inexact, error + rounding, 0)
    require(error.max() <= _LOOSEST * sizes.max())
    return Known(data, error)


def bounded(data, error):
    """What has been selected from inexact elements."""
    return Known(data, np.where(np.isfinite(data), error, 0))


def moved(function):
    """The meaning of an op that only moves, selects or fills elements. Integers may say which."""

    def meaning(*operands):
        data = function(*(x.data for x in operands))
        if all(x.error is None for x in operands):
            return Known(data)
        bounds = [x.bound if x.data.dtype in FLOATS else x.data for x in operands]
        zeros = [0 * y if x.data.dtype in FLOATS else y for x, y in zip(operands, bounds)]
        return bounded(data, function(*bounds) - function(*zeros))

    return meaning


def exact(function):
    """The meaning of an op whose result jumps, and which so must have exact operands."""

    def meaning(*operands):
        require(all(x.error is None for x in operands))
        results = function(*(x.data for x in operands))
        return [*map(Known, results)] if isinstance(results, tuple) else Known(results)

    return meaning


def continuous(function, ulps=0, dtype=None):
    """The meaning of an elementwise op that is off by at most `ulps` of f32, and then rounds."""

    def meaning(*operands):
        result = dtype or operands[0].data.dtype
        if result not in FLOATS:
            return Known(function(*(x.data for x in operands)).astype(result))
        true, error = function(*(x.wide for x in operands)), 0.0
        if any(x.error is not None for x in operands):
            ends = [
                [x.wide] if x.error is None else [x.wide - x.error, x.wide + x.error]
                for x in operands
            ]
            reached = (function(*at) for at in product(*ends))
            error = reduce(
                np.maximum, (np.where(_same(y, true), 0, abs(y - true)) for y in reached)
            )
        if ulps:
            error = error + ulps * _EPSILON * np.abs(finite(true))
        return rounded(true, result, error)

    return meaning


def _grain(x):
    """A power of two of which each element is a multiple, or 0."""
    values = finite(x.data.astype(np.float32))
    grains = (2.0**-bits for bits in (0, 1, 2, 4, 6, 9))
    return next((g for g in grains if (np.rint(values / g) == values / g).all()), 0)


def summed(function, terms, dtype=None):
    """The meaning of an op that adds up to `terms` elements, or products of one of each operand."""

    def meaning(*operands):
        result = dtype or operands[0].data.dtype
        true = function(*(x.wide for x in operands))
        if result not in FLOATS:
            require(np.abs(true).max() < 2**52)
            return Known(true.astype(np.int64).astype(result))
        magnitudes = [np.abs(finite(x.wide)) for x in operands]
        if len(operands) > 1 and any(np.isinf(x.wide).any() for x in operands):
            # The sign of each factor of an infinity counts, and so does whether it is zero.
            require(
                all(((x.bound == 0) | (x.bound < y)).all() for x, y in zip(operands, magnitudes))
            )
        sizes = function(*magnitudes)
        require(sizes.max() < float(finfo(F32).max))
        if all(x.error is None for x in operands):
            if sizes.max() * _EPSILON <= np.prod([*map(_grain, operands)]):
                return rounded(true, result)
            largest = sizes
        else:
            largest = function(*(y + x.bound for x, y in zip(operands, magnitudes)))
        # Rounding errors add up as a random walk does; the worst case would check nothing.
        return rounded(true, result, largest - sizes + (4 + terms**0.5) * _EPSILON * largest)

    return meaning
