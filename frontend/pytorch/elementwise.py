"""ATen's elementwise ops, with PyTorch's type promotion."""

from __future__ import annotations

import math
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from ...tile_dialect.ops import unary
from ..arrays import narrow
from ..arrays.conversion import as_tensor
from ..arrays.tensor import BOOL, GraphArray, Number, is_float
from ..arrays.ufuncs import PREDICATES, where
from .call import Call, Rules
from .tensors import numpy_type, torch_type

Value = GraphArray | Number


def _mapped(ufunc: np.ufunc, call: Call, *operands: Value) -> GraphArray:
    return call(ufunc, *call.promoted(*operands))


def _as_given(ufunc: np.ufunc, call: Call, *operands: Value) -> GraphArray:
    return call(ufunc, *operands)


def _logical(ufunc: np.ufunc, call: Call, *operands: GraphArray) -> GraphArray:
    return call(ufunc, *(as_tensor(call.graph, x, BOOL) for x in operands))


def _compare(ufunc: np.ufunc, call: Call, a: Value, b: Value) -> GraphArray:
    def sample(x: Value) -> Any:
        if not isinstance(x, GraphArray):
            return x
        return torch.empty((1,) * x.rank, dtype=torch_type(x.dtype), device="meta")

    common = numpy_type(torch.result_type(sample(a), sample(b)))
    if not is_float(common):
        # PyTorch wraps a number that does not fit, where NumPy would compare the true values.
        return call(
            ufunc, *(np.array(x).astype(common).item() if type(x) is int else x for x in (a, b))
        )
    return call(
        ufunc,
        *(as_tensor(call.graph, x, common) if isinstance(x, GraphArray) else x for x in (a, b)),
    )


def _sum(ufunc: np.ufunc, call: Call, a: Value, b: Value, alpha: Number) -> GraphArray:
    if alpha == 1:
        return _mapped(ufunc, call, a, b)
    if not isinstance(b, GraphArray):
        return _mapped(ufunc, call, a, b * alpha)
    b = call.wide(b) if is_float(call.dtype) else call.typed(b)
    return _mapped(ufunc, call, a, _mapped(np.multiply, call, b, alpha))


def _multiply(call: Call, a: Value, b: Value) -> GraphArray:
    return call.typed(a) if b == 1 else _mapped(np.multiply, call, a, b)


def _divide(call: Call, a: Value, b: Value, rounding_mode: str | None = None) -> GraphArray:
    if rounding_mode != "trunc":
        return _mapped(np.divide if rounding_mode is None else np.floor_divide, call, a, b)
    if is_float(call.dtype):
        return call(np.trunc, call.typed(_mapped(np.divide, call, a, b)))
    a, b = call.promoted(a, b)
    return call(np.floor_divide, call(np.subtract, a, _fmod(call, a, b)), b)


def _fmod(call: Call, a: Value, b: Value) -> GraphArray:
    if is_float(call.dtype):
        return _mapped(np.fmod, call, a, b)
    a, b = call.promoted(a, b)
    rest = call(np.remainder, a, b)
    crossed = call(np.not_equal, *(call(np.less, call.typed(x), 0) for x in (a, b)))
    crossed = call(np.logical_and, crossed, call(np.not_equal, rest, 0))
    return where(call.graph, crossed, call(np.subtract, rest, b), rest)


def _power(call: Call, base: Value, exponent: Value) -> GraphArray:
    if isinstance(base, GraphArray) and is_float(call.dtype):
        if exponent == 3:
            x = call.wide(base)
            return call(np.multiply, call(np.square, x), x)
        if exponent == -0.5:
            return _rsqrt(call, base)
    return _mapped(np.power, call, base, exponent)


def _rsqrt(call: Call, x: GraphArray) -> GraphArray:
    return rsqrt(call, call.typed(x))


def rsqrt(call: Call, x: GraphArray) -> GraphArray:
    return narrow.in_floats(call.graph, unary.RsqrtOp, x.dtype, x)


def _special(name: str, call: Call, x: GraphArray) -> GraphArray:
    return call(_ufunc_of_scipy(name), call.wide(x))


def _ufunc_of_scipy(name: str) -> np.ufunc:
    return getattr(import_module("scipy.special"), name)


def _sign(call: Call, x: GraphArray) -> GraphArray:
    if x.dtype == BOOL:
        return x
    y = call(np.sign, x)
    return where(call.graph, call(np.isnan, x), 0, y) if is_float(x.dtype) else y


def _round(call: Call, x: GraphArray, decimals: int = 0) -> GraphArray:
    if not is_float(x.dtype) or not decimals:
        return call(np.rint, x) if is_float(x.dtype) else x
    there, back = (np.multiply, np.divide)[:: 1 if decimals > 0 else -1]
    scale = 10.0 ** abs(decimals)
    return call(back, call(np.rint, call(there, call.wide(x), scale)), scale)


def _clamp(call: Call, x: GraphArray, low: Value | None, high: Value | None) -> GraphArray:
    x = call.typed(x)
    for ufunc, limit in ((np.maximum, low), (np.minimum, high)):
        if limit is not None:
            x = call(ufunc, x, *_exactly(call, limit))
    return x


def _exactly(call: Call, *operands: Value) -> list[Any]:
    """In the type of the result, for an op that only picks among them."""
    return [call.typed(x) if isinstance(x, GraphArray) else _constant(call, x) for x in operands]


def _constant(call: Call, x: Number) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(call.dtype)


def _where(call: Call, condition: GraphArray, a: Value, b: Value) -> GraphArray:
    return where(call.graph, condition, *_exactly(call, a, b))


def _masked_fill(call: Call, x: GraphArray, mask: GraphArray, fill: Value) -> GraphArray:
    return _where(call, mask, fill, x)


def _relu(call: Call, x: GraphArray) -> GraphArray:
    return call(np.maximum, x, 0)


def _leaky_relu(call: Call, x: GraphArray, slope: float) -> GraphArray:
    return _where(call, call(np.greater, x, 0), x, _mapped(np.multiply, call, x, slope))


def _elu(call: Call, x: GraphArray, alpha: float, scale: float, input_scale: float) -> GraphArray:
    x = call.wide(x)
    below = call(np.multiply, call(np.expm1, call(np.multiply, x, input_scale)), alpha * scale)
    return where(call.graph, call(np.greater, x, 0), call(np.multiply, x, scale), below)


def _silu(call: Call, x: GraphArray) -> GraphArray:
    x = call.wide(x)
    return call(np.divide, x, call(np.add, call(np.exp, call(np.negative, x)), 1.0))


def _gelu(call: Call, x: GraphArray, approximate: str) -> GraphArray:
    x = call.wide(x)
    if approximate == "tanh":
        # (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which takes half the instructions.
        scale = -2 * math.sqrt(2 / math.pi)
        factor = call(np.add, call(np.multiply, call(np.square, x), 0.044715 * scale), scale)
        return call(np.divide, x, call(np.add, call(np.exp, call(np.multiply, x, factor)), 1.0))
    curve = _special("erf", call, call(np.multiply, x, math.sqrt(0.5)))
    return call(np.multiply, call(np.multiply, x, 0.5), call(np.add, curve, 1.0))


_SAME_NAME = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or
    bitwise_right_shift bitwise_xor ceil copysign cos cosh exp exp2 expm1 floor floor_divide fmax
    fmin gcd hypot log log10 log1p log2 logaddexp maximum minimum reciprocal remainder sin sinh sqrt
    tan tanh trunc
"""
_LOGICAL = ("logical_and", "logical_or", "logical_xor", "logical_not")

RULES: Rules = {
    **{name: partial(_mapped, getattr(np, name)) for name in _SAME_NAME.split()},
    **{name: partial(_logical, getattr(np, name)) for name in _LOGICAL},
    **{name: partial(_as_given, getattr(np, name)) for name in ("isinf", "isnan", "signbit")},
    **{short: partial(_compare, getattr(np, name)) for name, short in PREDICATES.items()},
    "__lshift__": partial(_mapped, np.left_shift),
    "__rshift__": partial(_mapped, np.right_shift),
    "neg": partial(_mapped, np.negative),
    "add": partial(_sum, np.add),
    "sub": partial(_sum, np.subtract),
    "mul": _multiply,
    "div": _divide,
    "fmod": _fmod,
    "pow": _power,
    "rsqrt": _rsqrt,
    "erf": partial(_special, "erf"),
    "erfc": partial(_special, "erfc"),
    "sigmoid": partial(_special, "expit"),
    "sign": _sign,
    "round": _round,
    "clamp": _clamp,
    "hardtanh": _clamp,
    "where.self": _where,
    "masked_fill": _masked_fill,
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "silu": _silu,
    "gelu": _gelu,
}
