"""What NumPy says that a tensor holds, and how far from that a correct compiler may be.

Every op rounds to its stated type, but a sum may be taken in any order, and a function such as
`exp` may be off by a few ulps. So each element carries a bound on its error, which is zero unless
one of those could reach it. A NaN or an infinity has no bound: it must come out of every order, or
the op is unfit. Nothing here comes from tilec.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from ml_dtypes import finfo

from .elements import F32, FLOATS, as_tilec_holds, converted, is_float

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
    has_signed_zeros: bool = False
    """Whether the sign of each zero is due. That of a sum or a maximum of zeros is open."""
    terms: np.ndarray | None = None
    """For a matmul or a convolution, the sum of the magnitudes of each element's terms."""
    scaled_in: np.dtype | None = None
    """Where a factor may move behind a matmul, the coarsest type that it was then rounded to."""

    @property
    def is_bitwise(self):
        has_open_zeros = is_float(self.data.dtype) and not self.has_signed_zeros
        return self.error is None and not (has_open_zeros and (self.data == 0).any())

    def after(self, scaled_in):
        """The same, made by a cast or a move from what was scaled in that type, if in any."""
        if scaled_in is None or self.data.dtype not in FLOATS:
            return self
        return self._replace(scaled_in=max(scaled_in, self.data.dtype, key=lambda x: finfo(x).eps))

    def as_operand(self):
        """Of a matmul, which may get it rounded before it is scaled."""
        if self.scaled_in is None:
            return self
        step = finfo(self.scaled_in)
        slack = 2 * float(step.eps) * np.abs(finite(self.wide)) + float(step.smallest_subnormal)
        return self._replace(error=self.bound + np.where(finite(self.wide) == 0, 0, slack))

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
            if self.has_signed_zeros and is_float(data.dtype):
                right &= (data != 0) | (np.signbit(given) == np.signbit(data))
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
    """A result in `dtype`, from its value in f64 and how far from that it is before rounding.

    Rounding keeps order, so the result lies between the rounded ends of that interval.
    """
    data, sizes = true.astype(dtype), np.abs(finite(true))
    require(np.isfinite(error).all())
    is_inexact = np.isfinite(true) & (error != 0)
    if not is_inexact.any():
        return Known(data)
    error = error + _EPSILON * (sizes + error) + float(finfo(F32).smallest_subnormal)
    ends = [(true + side * error).astype(dtype).astype(np.float64) for side in (-1, 1)]
    error = np.where(is_inexact, np.maximum(*(abs(end - data) for end in ends)), 0)
    # This also fails for what overflows only in some orders.
    require(error.max() <= _LOOSEST * sizes.max())
    return Known(data, error if error.any() else None)


def bounded(data, error):
    """What has been selected from inexact elements."""
    return Known(data, np.where(np.isfinite(data), error, 0))


def moved(function):
    """The semantics of an op that only moves, selects or fills elements. Integers may say which."""

    def semantics(*operands):
        data = function(*(x.data for x in operands))
        is_product = len(operands) == 1 and operands[0].terms is not None
        terms = abs(function(operands[0].terms)) if is_product else None
        scaled_in = operands[0].scaled_in if len(operands) == 1 else None
        if all(x.error is None for x in operands):
            return Known(data, None, all(x.is_bitwise for x in operands), terms, scaled_in)
        bounds = [x.bound if x.data.dtype in FLOATS else x.data for x in operands]
        zeros = [0 * y if x.data.dtype in FLOATS else y for x, y in zip(operands, bounds)]
        return (
            bounded(data, function(*bounds) - function(*zeros))
            ._replace(terms=terms)
            .after(scaled_in)
        )

    return semantics


def exact(function):
    """The semantics of an op that is discontinuous, and which so must have exact operands."""

    def semantics(*operands):
        require(all(x.error is None for x in operands))
        results = function(*(x.data for x in operands))
        return [*map(Known, results)] if isinstance(results, tuple) else Known(results)

    return semantics


def continuous(function, ulps=0, dtype=None):
    """The semantics of an elementwise op that is off by at most `ulps` of f32, and then rounds."""

    def semantics(*operands):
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

    return semantics


def traced_factor(opcode, semantics):
    """Adds to an op's semantics whether its result has a factor that may move behind a matmul."""

    def marked(*operands):
        y = semantics(*operands)
        if opcode == "cast":
            return y.after(operands[0].scaled_in)
        is_broadcast = opcode not in ("mul", "div") or any(1 in x.data.shape for x in operands)
        return y.after(y.data.dtype) if is_broadcast else y

    return (
        marked
        if opcode in ("cast", "mul", "div", "muls", "divs", "mul_brc", "div_brc")
        else semantics
    )


def arithmetic(function):
    """The semantics of `+ - * /` and of ops on signs: on exact operands, NumPy's bit for bit."""

    def semantics(*operands):
        # The sign of a zero decides that of an infinity.
        require(function is not np.divide or operands[1].is_bitwise)
        if function is np.add and any(x.terms is not None for x in operands):
            return _with_bias(*operands)
        if any(x.error is not None for x in operands):
            return continuous(function)(*operands)
        data = function(*(x.data for x in operands))
        return Known(data, None, all(x.is_bitwise for x in operands))

    return semantics


def with_constant(function, number, reverse=False):
    """As `arithmetic`, with a number for one operand. It is first rounded to the other's type."""

    def semantics(x):
        constant = Known(converted(np.array([number]), x.data.dtype), has_signed_zeros=True)
        return arithmetic(function)(*[x._replace(terms=None), constant][:: -1 if reverse else 1])

    return semantics


def _with_bias(a, b):
    """What is added to an f32 product is one more of its terms, and may be summed first."""
    result = continuous(np.add)(a, b)
    sizes = sum(np.abs(finite(x.wide)) if x.terms is None else x.terms for x in (a, b))
    bias = finite(b.wide if b.terms is None else a.wide)
    if result.error is None and (bias * 2 % 1 == 0).all() and np.abs(bias).max() <= 32:
        return result
    return bounded(result.data, result.bound + 2.0**-19 * sizes)


def _grain(x):
    """A power of two of which each element is a multiple, or 0."""
    values = finite(x.data.astype(np.float32))
    grains = (2.0**-bits for bits in (0, 1, 2, 4, 6, 9))
    return next((g for g in grains if (np.rint(values / g) == values / g).all()), 0)


def summed(function, count, dtype=None):
    """For an op that adds up to `count` elements, or products of one of each operand."""

    def semantics(*operands):
        result = dtype or operands[0].data.dtype
        true = function(*(x.wide for x in operands))
        if result not in FLOATS:
            require(np.abs(true).max() < 2**52)
            return Known(true.astype(np.int64).astype(result))
        operands = [x.as_operand() for x in operands] if len(operands) > 1 else operands
        magnitudes = [np.abs(finite(x.wide)) for x in operands]
        if len(operands) > 1 and any(np.isinf(x.wide).any() for x in operands):
            # The sign of each factor of an infinity counts, and so does whether it is zero.
            require(
                all(((x.bound == 0) | (x.bound < y)).all() for x, y in zip(operands, magnitudes))
            )
        sizes = function(*magnitudes)
        require(sizes.max() < float(finfo(F32).max))
        largest = function(*(y + x.bound for x, y in zip(operands, magnitudes)))
        # Rounding errors add up as a random walk does; the worst case would check nothing.
        error = largest - sizes + (4 + count**0.5) * _EPSILON * largest
        is_exact = all(x.error is None for x in operands)
        if is_exact and sizes.max() * _EPSILON <= np.prod([*map(_grain, operands)]):
            error = 0.0
        is_product = len(operands) > 1 and result == F32
        return rounded(true, result, error)._replace(terms=sizes if is_product else None)

    return semantics
