"""What NumPy says that a tensor holds, and how far from that a correct compiler may be.

A compiler may sum in any order and round less often than it is told to. So each element carries a
bound on its error, which is zero where no order could round. Nothing here comes from tilec.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16, finfo

F32, F16, BF16 = FLOATS = tuple(map(np.dtype, (np.float32, np.float16, bfloat16)))
I32, I16, I8, U8 = INTEGERS = tuple(map(np.dtype, ("i4", "i2", "i1", "u1")))
BOOL = np.dtype(bool)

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
        if (given.shape, given.dtype) != (self.data.shape, self.data.dtype):
            return f"is {given.dtype}{given.shape}, not {self.data.dtype}{self.data.shape}"
        if self.error is None:
            right = given == self.data
        else:
            right = np.abs(given.astype(np.float64) - self.data) <= self.error
        if right.all():
            return None
        at = tuple(np.argwhere(~right)[0].tolist())
        due = f"{self.data[at]} ± {self.bound[at]:.2g}"
        return f"has {(~right).sum()} wrong of {right.size}; at {at} is {given[at]}, not {due}"


def rounded(true, dtype, error=0.0):
    """A result in `dtype`, from its value in f64 and how far from that it is before rounding."""
    data = true.astype(dtype)
    peak = np.abs(true).max()
    require(peak < 30_000)
    if not (is_inexact := (data.astype(np.float64) != true) | (error != 0)).any():
        return Known(data)
    limits = finfo(dtype)
    rounding = float(limits.eps) * (np.abs(true) + error) + float(limits.smallest_subnormal)
    error = np.where(is_inexact, error + rounding, 0)
    require(error.max() <= _LOOSEST * peak)
    return Known(data, error)


def moved(function):
    """The meaning of an op that only moves or selects elements. Integers may say which."""

    def meaning(*operands):
        data = function(*(x.data for x in operands))
        if all(x.error is None for x in operands):
            return Known(data)
        errors = (x.bound if x.data.dtype in FLOATS else x.data for x in operands)
        return Known(data, np.abs(function(*errors)))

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
            error = reduce(np.maximum, (np.abs(function(*at) - true) for at in product(*ends)))
        return rounded(true, result, error + ulps * _EPSILON * np.abs(true) if ulps else error)

    return meaning


def _grain(x):
    """A power of two of which each element is a multiple, or 0."""
    values = x.data.astype(np.float32)
    grains = (2.0**-bits for bits in (0, 1, 2, 4, 6, 9))
    return next((g for g in grains if (np.rint(values / g) == values / g).all()), 0)


def summed(function, terms, dtype=None, carried_in=F32):
    """The meaning of an op that adds up to `terms` elements, or products of one of each operand."""

    def meaning(*operands):
        result = dtype or operands[0].data.dtype
        true = function(*(x.wide for x in operands))
        if result not in FLOATS:
            require(np.abs(true).max() < 2**52)
            return Known(true.astype(np.int64).astype(result))
        sizes = function(*(np.abs(x.wide) for x in operands))
        epsilon = float(finfo(carried_in).eps)
        if all(x.error is None for x in operands):
            if sizes.max() * epsilon <= np.prod([*map(_grain, operands)]):
                return rounded(true, result)
            largest = sizes
        else:
            largest = function(*(np.abs(x.wide) + x.bound for x in operands))
        # Rounding errors add up as a random walk does; the worst case would check nothing.
        return rounded(true, result, largest - sizes + (4 + terms**0.5) * epsilon * largest)

    return meaning
