"""Chains of `+ - * /` and casts, on numbers for which every rounding counts.

Each link is computed by NumPy in its own type, and the result must have the same bits.
"""

import numpy as np
from ml_dtypes import finfo

from ..draft import Value
from ..elements import FLOATS, converted
from ..oracle import arithmetic, require, with_constant

_OPERATORS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}


def numbers(d, shape, dtype):
    """With all their bits in use. Some are zeros of either sign, or near the ends of the range."""
    require(np.prod(shape) <= 2 * d.room)
    rng, limits = d.random(), finfo(dtype)
    data = rng.uniform(-4, 4, shape)
    scales = [0, float(limits.max) / 4, float(limits.max) ** 0.5, float(limits.smallest_normal)]
    for scale in scales:
        data *= np.where(rng.random(shape) < d.pick([0, 0.02, 0.1]), scale, 1)
    return converted(data, dtype)


def _scalar(d, dtype):
    """Mostly one that the type lacks. The last two go wrong if they are rounded to f32 first."""
    eps = float(finfo(dtype).eps)
    beside_ties = 1 + eps / 2 + 2.0**-40, 1 + 3 * eps / 2 - 2.0**-40
    return d.pick([0.1, -1.3, 3.0, 1 / 7, 0.0, -0.0, 1.0, 1e-7, 7e4, *beside_ties])


def _with_scalar(d, x, kind, number, reverse=False):
    semantics = with_constant(_OPERATORS[kind], number, reverse)
    return d.op(f"{kind}s", [x], semantics, scalar=number, reverse=reverse)


def with_scalar(d, x):
    return _with_scalar(d, x, d.pick(_OPERATORS), _scalar(d, x.dtype), d.chance(0.3))


def with_run_time_scalar(d, x):
    kind, number = d.pick(_OPERATORS), float(np.float32(_scalar(d, x.dtype)))
    scalar = d.parameter(Value(f"%in{len(d.arguments)}", "f32"), number)
    return d.op(f"{kind}s", [x, scalar], lambda x, s: with_constant(_OPERATORS[kind], s)(x))


def with_tensor(d, x, kind=None):
    kind, shape = kind or d.pick(_OPERATORS), [1 if d.chance(0.2) else n for n in x.shape]
    y = x if d.chance(0.2) else d.given(numbers(d, shape, x.dtype))
    return d.op(kind, d.shuffled([x, y]), arithmetic(_OPERATORS[kind]))


def multiply_add(d, x):
    """What a fused multiply-add would round only once."""
    return with_tensor(d, with_tensor(d, x, "mul"), d.pick(["add", "sub"]))


def cancellation(d, x):
    """`(x + c) - c`, which leaves only the leading bits of x."""
    large = 1.5 / float(finfo(x.dtype).eps) / d.pick([1, 16])
    return _with_scalar(d, _with_scalar(d, x, "add", large), "sub", large)


def overflow(d, x):
    """`(x * c) * (1 / c)`, which is infinite for the larger x."""
    large = float(finfo(x.dtype).max) / 3
    return _with_scalar(d, _with_scalar(d, x, "mul", large), "mul", 1 / large)


def sign(d, x):
    opcode = d.pick(["neg", "abs"])
    return d.op(opcode, [x], arithmetic({"neg": np.negative, "abs": np.abs}[opcode]))


def cast(d, x):
    """To another float, and perhaps back."""
    y = d.cast(x, d.pick(FLOATS))
    return d.cast(y, x.dtype) if d.chance(0.5) else y


_LINKS = [
    *(with_scalar, with_scalar, with_run_time_scalar, with_tensor, with_tensor, with_tensor),
    *(multiply_add, cancellation, overflow, sign, cast, cast),
]


def chain(d, x):
    """It has two ends. One is a result as it stands, since the other may yet be scaled down."""
    x = d.exactly(d.cast(d.floating(x), d.pick(FLOATS)) if d.chance(0.5) else d.floating(x))
    for _ in range(d.integer(1, 4)):
        x = d.pick(_LINKS)(d, x)
    d.values.append(with_tensor(d, x))
    return x
