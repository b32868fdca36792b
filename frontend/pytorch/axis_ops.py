"""ATen's ops along axes: reductions, scans, sorts, softmax and the normalisations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..arrays import reductions
from ..arrays.conversion import progression
from ..arrays.indexing import take_along_axis
from ..arrays.sizes import Sizes
from ..arrays.tensor import GraphArray, is_float
from ..arrays.ufuncs import where
from .call import Call, Rules, along, axes_of, sizes
from .elementwise import rsqrt

Dims = Sequence[int] | int | None

_FLOAT32 = np.finfo(np.float32)


def _accumulated(
    reduction: Callable[..., GraphArray], call: Call, x: GraphArray, dims: Dims = None, *_: object
) -> GraphArray:
    return reduction(call.graph, call.typed(x), axes_of(x, dims), call.dtype)


def _of_all(
    reduction: Callable[..., GraphArray], call: Call, x: GraphArray, dtype: object
) -> GraphArray:
    return _accumulated(reduction, call, x)


def _logical(
    reduction: Callable[..., GraphArray], call: Call, x: GraphArray, dims: Dims = None, *_: object
) -> GraphArray:
    # Unlike the other reductions, these take an empty list for no axis.
    return reduction(call.graph, x, () if dims in ([], ()) else axes_of(x, dims))


def _min_max(
    greatest: bool, call: Call, x: GraphArray, dims: Dims = None, *_: object
) -> GraphArray:
    return reductions.min_max(call.graph, x, axes_of(x, dims), greatest=greatest)


def _arg_min_max(
    greatest: bool, call: Call, x: GraphArray, dim: int | None, keepdim: bool
) -> GraphArray:
    operands = along(x.shaped((x.size,)), 0) if dim is None else along(x, dim)
    return reductions.arg_min_max(call.graph, *operands, greatest=greatest)


def _with_position(
    greatest: bool, call: Call, x: GraphArray, dim: int, keepdim: bool
) -> list[GraphArray]:
    return [_min_max(greatest, call, x, dim), _arg_min_max(greatest, call, x, dim, keepdim)]


def _moments(
    call: Call, x: GraphArray, axes: tuple[int, ...], correction: float = 0
) -> list[GraphArray]:
    """The mean, what `x` differs from it, and the variance, in f32.

    This is the corrected two-pass algorithm. Without the correction, the rounding error of a large
    mean would count as the deviation of a constant row.
    """
    x = call.wide(x)
    count = math.prod(sizes(x)[axis] for axis in axes)
    # The sum of the values themselves may overflow.
    estimate = reductions.total(call.graph, call(np.multiply, x, 1 / max(count, 1)), axes)
    near = call(np.subtract, x, estimate)
    error = reductions.mean(call.graph, near, axes)
    mean, centred = call(np.add, estimate, error), call(np.subtract, near, error)
    squares = reductions.total(call.graph, call(np.square, centred), axes)
    return [mean, centred, call(np.divide, squares, float(max(count - correction, 0)))]


def _var_mean(
    call: Call, x: GraphArray, dims: Dims, correction: float | None, keepdim: bool
) -> list[GraphArray]:
    mean, _, variance = _moments(call, x, axes_of(x, dims), 1 if correction is None else correction)
    return [variance, mean]


def _var(
    call: Call, x: GraphArray, dims: Dims, correction: float | None, keepdim: bool
) -> GraphArray:
    return _var_mean(call, x, dims, correction, keepdim)[0]


def _scan(
    scan: Callable[..., GraphArray], call: Call, x: GraphArray, dim: int, dtype: object
) -> GraphArray:
    return scan(call.graph, *along(call.typed(x), dim), call.dtype)


def _topk(
    call: Call, x: GraphArray, count: int, dim: int, largest: bool, in_order: bool = True
) -> tuple[GraphArray, GraphArray]:
    x, axis = along(x, dim)
    if not (largest and is_float(x.dtype)):
        return reductions.top(call.graph, x, axis, count, greatest=largest)
    # The chip sorts a NaN last either way, but PyTorch takes it for the greatest of all. No float
    # is left to stand for it, so the positions of the NaNs are put in front of the others.
    graph = call.graph
    marks, of_nans = reductions.top(graph, call(np.isnan, x), axis, count, greatest=True)
    _, of_numbers = reductions.top(graph, x, axis, count, greatest=True)
    nans = reductions.total(graph, marks, (axis,))
    place = progression(graph, 0, 1, count).shaped((count, *[1] * (x.rank - 1 - axis)))
    later = call(np.maximum, call(np.subtract, place, nans), 0)
    order = where(graph, marks, of_nans, take_along_axis(graph, of_numbers, later, axis))
    return take_along_axis(graph, x, order, axis), order


def _sort(call: Call, x: GraphArray, dim: int, descending: bool) -> tuple[GraphArray, GraphArray]:
    x, axis = along(x, dim)
    return _topk(call, x, sizes(x)[axis], axis, descending)


def _stable_sort(
    call: Call, x: GraphArray, stable: bool | None, dim: int, descending: bool
) -> tuple[GraphArray, GraphArray]:
    return _sort(call, x, dim, descending)


def softmax(call: Call, x: GraphArray, dim: int, *_: object, safe: bool = False) -> GraphArray:
    """In f32. If it is `safe`, a row in which all is masked by -inf gives zeros and not NaN."""
    x, axes = call.wide(x), axes_of(x, dim)
    top = reductions.min_max(call.graph, x, axes, greatest=True)
    top = call(np.maximum, top, float(_FLOAT32.min)) if safe else top
    powers = call(np.exp, call(np.subtract, x, top))
    total = reductions.total(call.graph, powers, axes)
    # Any other row has a term of 1.
    return call(np.divide, powers, call(np.maximum, total, 1.0) if safe else total)


def _log_softmax(call: Call, x: GraphArray, dim: int, half_to_float: bool) -> GraphArray:
    x, axes = call.wide(x), axes_of(x, dim)
    x = call(np.subtract, x, reductions.min_max(call.graph, x, axes, greatest=True))
    return call(np.subtract, x, call(np.log, reductions.total(call.graph, call(np.exp, x), axes)))


def _affine(
    call: Call,
    x: GraphArray,
    weight: GraphArray | None,
    bias: GraphArray | None,
    shape: Sizes | None = None,
) -> GraphArray:
    for ufunc, y in ((np.multiply, weight), (np.add, bias)):
        if y is not None:
            x = call(ufunc, x, call.wide(y).shaped(shape or y.shape))
    return x


def _standardised(call: Call, x: GraphArray, axes: tuple[int, ...], eps: float) -> list[GraphArray]:
    """With the mean and the reciprocal of the deviation."""
    mean, centred, variance = _moments(call, x, axes)
    scale = rsqrt(call, call(np.add, variance, eps))
    return [call(np.multiply, centred, scale), mean, scale]


def _layer_norm(
    call: Call,
    x: GraphArray,
    shape: Sequence[int],
    weight: GraphArray | None,
    bias: GraphArray | None,
    eps: float,
) -> list[GraphArray]:
    y, *statistics = _standardised(call, x, tuple(range(x.rank - len(shape), x.rank)), eps)
    return [_affine(call, y, weight, bias), *statistics]


def _group_norm(
    call: Call,
    x: GraphArray,
    weight: GraphArray | None,
    bias: GraphArray | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> list[GraphArray]:
    own = (groups, channels // groups)
    y, *statistics = _standardised(call, x.shaped((batch, *own, area)), (2, 3), eps)
    return [_affine(call, y, weight, bias, (*own, 1)), *statistics]


def _batch_norm(
    call: Call,
    x: GraphArray,
    weight: GraphArray | None,
    bias: GraphArray | None,
    mean: GraphArray,
    variance: GraphArray,
    momentum: float,
    eps: float,
) -> list[GraphArray | None]:
    """By the running statistics, which come to one factor and one term for each channel."""
    scale = _affine(call, rsqrt(call, call(np.add, call.wide(variance), eps)), weight, None)
    shift = _affine(call, call(np.multiply, call(np.negative, call.wide(mean)), scale), None, bias)
    column = (x.shape[1], *[1] * (x.rank - 2))
    return [_affine(call, call.wide(x), scale, shift, column), None, None, None]


RULES: Rules = {
    "sum.dim_IntList": partial(_accumulated, reductions.total),
    "sum.default": partial(_of_all, reductions.total),
    "prod.dim_int": partial(_accumulated, reductions.multiplied),
    "prod.default": partial(_of_all, reductions.multiplied),
    "mean.dim": partial(_accumulated, reductions.mean),
    "mean.default": partial(_of_all, reductions.mean),
    "any": partial(_logical, reductions.any_true),
    "_is_any_true": partial(_logical, reductions.any_true),
    "_is_all_true": partial(_logical, reductions.all_true),
    "all": partial(_logical, reductions.all_true),
    **dict.fromkeys(("amax", "max.default"), partial(_min_max, True)),
    **dict.fromkeys(("amin", "min.default"), partial(_min_max, False)),
    "argmax": partial(_arg_min_max, True),
    "argmin": partial(_arg_min_max, False),
    "max.dim": partial(_with_position, True),
    "min.dim": partial(_with_position, False),
    "var.correction": _var,
    "var_mean.correction": _var_mean,
    "cumsum": partial(_scan, reductions.running_total),
    "cumprod": partial(_scan, reductions.running_product),
    "topk": _topk,
    "sort.default": _sort,
    "sort.stable": _stable_sort,
    "_softmax": softmax,
    "_safe_softmax": partial(softmax, safe=True),
    "_log_softmax": _log_softmax,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_batch_norm_no_update": _batch_norm,
}
