"""NumPy's functions that compute: reductions, products and choices. Parameters have its names."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import indexing, products, reductions
from ..arrays.conversion import astype, permit_rounding, result_type, sample
from ..arrays.graph import Graph
from ..arrays.indexing import Slice
from ..arrays.sizes import Dynamic
from ..arrays.tensor import (
    BOOL,
    FLOAT64,
    INT64,
    GraphArray,
    Number,
    NumpyType,
    Operand,
    Refusal,
    is_float,
    stored_type,
)
from ..arrays.ufuncs import apply, where
from .arguments import along, axes_of, axis_of, integer, items, operand, optional_type, tensor
from .shape_functions import Function

_Reduction = Callable[..., GraphArray]


def _reduce(
    reduction: _Reduction,
    graph: Graph,
    a: GraphArray,
    axis: object = None,
    *,
    keepdims: bool = False,
) -> GraphArray:
    axes = axes_of(axis, a.rank)
    y = reduction(graph, a, axes)
    return y if keepdims else y.shaped(tuple(n for at, n in enumerate(y.shape) if at not in axes))


def _reduce_in(
    reduction: _Reduction,
    graph: Graph,
    a: GraphArray,
    axis: object = None,
    dtype: object = None,
    *,
    keepdims: bool = False,
) -> GraphArray:
    typed = partial(reduction, dtype=optional_type(dtype))
    return _reduce(typed, graph, a, axis, keepdims=keepdims)


_sum = partial(_reduce_in, reductions.total)
_all = partial(_reduce, reductions.all_true)
_max = partial(_reduce, partial(reductions.min_max, greatest=True))
_min = partial(_reduce, partial(reductions.min_max, greatest=False))


def _var(
    graph: Graph,
    a: GraphArray,
    axis: object = None,
    dtype: object = None,
    *,
    ddof: object = 0,
    keepdims: bool = False,
) -> GraphArray:
    variance = partial(reductions.variance, ddof=integer(ddof))
    return _reduce_in(variance, graph, a, axis, dtype, keepdims=keepdims)


def _std(
    graph: Graph,
    a: GraphArray,
    axis: object = None,
    dtype: object = None,
    *,
    ddof: object = 0,
    keepdims: bool = False,
) -> GraphArray:
    return apply(graph, np.sqrt, _var(graph, a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _ptp(graph: Graph, a: GraphArray, axis: object = None, *, keepdims: bool = False) -> GraphArray:
    return apply(graph, np.subtract, *(f(graph, a, axis, keepdims=keepdims) for f in (_max, _min)))


def _count_nonzero(
    graph: Graph, a: GraphArray, axis: object = None, *, keepdims: bool = False
) -> GraphArray:
    return _sum(graph, astype(graph, a, BOOL), axis, INT64, keepdims=keepdims)


def _norm(
    graph: Graph, x: GraphArray, ord: Any = None, axis: object = None, keepdims: bool = False
) -> GraphArray:
    is_vector = len(axes_of(axis, x.rank)) == 1
    if ord is not None and (isinstance(ord, str) if is_vector else ord != "fro"):
        raise Refusal(f"ord={ord!r} is supported for vectors, and 'fro' for matrices")
    x = x if is_float(x.dtype) else astype(graph, x, FLOAT64)
    if ord in (None, "fro", 2):
        return apply(
            graph, np.sqrt, _sum(graph, apply(graph, np.square, x), axis, keepdims=keepdims)
        )
    if ord == 0:
        return astype(graph, _count_nonzero(graph, x, axis, keepdims=keepdims), x.dtype)
    sizes = apply(graph, np.absolute, x)
    if ord in (1, math.inf, -math.inf):
        return (_sum if ord == 1 else _max if ord > 0 else _min)(
            graph, sizes, axis, keepdims=keepdims
        )
    powers = _sum(graph, apply(graph, np.power, sizes, float(ord)), axis, keepdims=keepdims)
    return apply(graph, np.power, powers, 1 / float(ord))


def _arg_min_max(
    greatest: bool, graph: Graph, a: GraphArray, axis: object = None, *, keepdims: bool = False
) -> GraphArray:
    y = reductions.arg_min_max(graph, *along(graph, a, axis), greatest=greatest)
    axes = axes_of(axis, a.rank)
    sizes = (
        1 if n in axes else size for n, size in enumerate(a.shape) if keepdims or n not in axes
    )
    return y.shaped(tuple(sizes))


def _scan(
    scan: _Reduction, graph: Graph, a: GraphArray, axis: object = None, dtype: object = None
) -> GraphArray:
    return scan(graph, *along(graph, a, axis), optional_type(dtype))


def _sort(
    part: int,
    graph: Graph,
    a: GraphArray,
    axis: object = -1,
    kind: object = None,
    *,
    stable: bool = True,
) -> GraphArray:
    return reductions.sort(graph, *along(graph, a, axis))[part]


def _diff(graph: Graph, a: GraphArray, n: object = 1, axis: object = -1) -> GraphArray:
    before = [Slice()] * axis_of(axis, a.rank)
    for _ in range(integer(n)):
        ends = (indexing.subscript(graph, a, [*before, end]) for end in (Slice(1), Slice(None, -1)))
        a = apply(graph, np.not_equal if a.dtype == BOOL else np.subtract, *ends)
    return a


def _where(graph: Graph, condition: object, x: object = None, y: object = None) -> GraphArray:
    if x is None or y is None:
        raise Refusal("with one argument, the shape of the result would depend on the data")
    return where(graph, *(operand(graph, given) for given in (condition, x, y)))


def _clip(
    graph: Graph,
    a: object,
    a_min: object = None,
    a_max: object = None,
    *,
    min: object = None,
    max: object = None,
) -> GraphArray:
    given = (min if a_min is None else a_min, max if a_max is None else a_max)
    x, limits = tensor(graph, a), [n if n is None else operand(graph, n) for n in given]
    low, high = (n if n is None else sample(n) for n in limits)
    x = astype(graph, x, np.clip(sample(x), low, high).dtype)
    for ufunc, limit in zip((np.maximum, np.minimum), limits):
        if limit is not None:
            x = apply(graph, ufunc, x, _reachable(x, limit, ufunc))
    return x


def _reachable(x: GraphArray, limit: Operand, ufunc: np.ufunc) -> Operand:
    """A Python integer that is too far out to clip anything need not fit the array's type."""
    if type(limit) is not int or is_float(x.dtype):
        return limit
    return max(limit, x.bounds.low) if ufunc is np.maximum else min(limit, x.bounds.high)


def _round(graph: Graph, a: GraphArray, decimals: object = 0) -> GraphArray:
    places = integer(decimals)
    if a.dtype.kind in "iu":
        return a if places >= 0 else _nearest_multiple(graph, a, 10 ** min(-places, 20))
    if places == 0:
        return apply(graph, np.rint, a)
    there, back = (np.multiply, np.divide)[:: 1 if places > 0 else -1]
    scale = 10.0 ** abs(places)
    y = apply(graph, back, apply(graph, np.rint, apply(graph, there, a, scale)), scale)
    return astype(graph, y, a.dtype)


def _nearest_multiple(graph: Graph, a: GraphArray, unit: int) -> GraphArray:
    """In integers, since f32 would lose digits. A tie goes to the even multiple."""
    do = partial(apply, graph)
    if unit > np.iinfo(a.dtype).max:
        return do(np.multiply, a, 0)
    below = do(np.floor_divide, a, unit)
    rest = do(np.subtract, a, do(np.multiply, below, unit))
    is_up = do(np.greater, do(np.add, rest, do(np.bitwise_and, below, 1)), unit // 2)
    return do(np.multiply, do(np.add, below, is_up), unit)


def _nan_to_num(
    graph: Graph,
    x: GraphArray,
    *,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> GraphArray:
    if (form := stored_type(x.dtype).format) is None:
        return x
    permit_rounding(graph, x.dtype)
    y = where(graph, apply(graph, np.isnan, x), np.asarray(nan, x.dtype), x)
    for sign, given in ((1, posinf), (-1, neginf)):
        fill = np.asarray(sign * form.largest if given is None else given, x.dtype)
        y = where(graph, apply(graph, np.equal, x, sign * math.inf), fill, y)
    return y


def _result_type(graph: Graph, *given: Any) -> NumpyType:
    values = (x if isinstance(x, GraphArray | Dynamic | Number) else _like(x) for x in given)
    return result_type(*values)


def _like(array_or_type: Any) -> Operand:
    return np.zeros((), np.result_type(array_or_type))


def _tensordot(graph: Graph, a: object, b: object, axes: Any = 2) -> GraphArray:
    x, y = tensor(graph, a), tensor(graph, b)
    ends = items(axes)
    if len(ends) == 1:
        ends = [range(-integer(axes), 0), range(integer(axes))]
    left, right = (axes_of(given, z.rank) for given, z in zip(ends, (x, y)))
    if len(left) != len(right):
        raise Refusal("both arrays must have equally many axes summed")
    paired = dict(zip(right, left))
    labels = [paired.get(axis, x.rank + axis) for axis in range(y.rank)]
    result = [label for label in (*range(x.rank), *labels) if label not in left]
    return products.contract(graph, [(x, range(x.rank)), (y, labels)], result)


def _dot(axis: int, graph: Graph, a: object, b: object) -> GraphArray:
    """Sums the last axis of `a` with that axis of `b`, or with its only one."""
    x, y = tensor(graph, a), tensor(graph, b)
    if not (x.rank and y.rank):
        return apply(graph, np.multiply, x, y)
    if axis == -2 and y.rank <= 2:
        return products.matmul(graph, x, y)
    return _tensordot(graph, x, y, (-1, max(axis, -y.rank)))


def _flat_product(summed: int, graph: Graph, a: object, b: object) -> GraphArray:
    return _tensordot(graph, along(graph, a, None)[0], along(graph, b, None)[0], summed)


def _einsum(
    graph: Graph, subscripts: object, *operands: object, optimize: object = False
) -> GraphArray:
    if not isinstance(subscripts, str):
        raise Refusal("the subscripts must be a string")
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms, arrays = given.split(","), [tensor(graph, x) for x in operands]
    if len(terms) != len(arrays):
        raise Refusal(f"'{subscripts}' does not describe {len(arrays)} operand(s)")

    def labels(term: str, spread: int) -> list[Hashable]:
        """The axes of a `...` are numbered from its end, as they broadcast."""
        before, dots, after = term.partition("...")
        return [*before, *(range(-spread, 0) if dots else ()), *after]

    spreads = [x.rank - len(term) + 3 if "..." in term else 0 for x, term in zip(arrays, terms)]
    if not arrow:
        counts = Counter(filter(str.isalpha, given))
        wanted = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    elif max(spreads) and "..." not in wanted:
        raise Refusal("the result needs a '...' too")
    inputs = list(zip(arrays, map(labels, terms, spreads)))
    return products.contract(graph, inputs, labels(wanted, max(spreads)))


FUNCTIONS: dict[str, Function] = {
    "sum": _sum,
    "prod": partial(_reduce_in, reductions.multiplied),
    "mean": partial(_reduce_in, reductions.mean),
    "var": _var,
    "std": _std,
    **dict.fromkeys(("max", "amax"), _max),
    **dict.fromkeys(("min", "amin"), _min),
    "ptp": _ptp,
    "any": partial(_reduce, reductions.any_true),
    "all": _all,
    "count_nonzero": _count_nonzero,
    "linalg.norm": _norm,
    "argmax": partial(_arg_min_max, True),
    "argmin": partial(_arg_min_max, False),
    "cumsum": partial(_scan, reductions.running_total),
    "cumprod": partial(_scan, reductions.running_product),
    "sort": partial(_sort, 0),
    "argsort": partial(_sort, 1),
    "diff": _diff,
    "where": _where,
    "clip": _clip,
    **dict.fromkeys(("round", "around"), _round),
    "nan_to_num": _nan_to_num,
    "result_type": _result_type,
    "dot": partial(_dot, -2),
    "inner": partial(_dot, -1),
    "outer": partial(_flat_product, 0),
    "vdot": partial(_flat_product, 1),
    "tensordot": _tensordot,
    "einsum": _einsum,
}

UFUNC_METHODS = {
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "maximum.reduce": "max",
    "minimum.reduce": "min",
    "logical_or.reduce": "any",
    "logical_and.reduce": "all",
    "add.accumulate": "cumsum",
    "multiply.accumulate": "cumprod",
}
"""The functions that they are, but for a default axis of 0."""
