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
from ..arrays.tensor import Tensor, is_float
from ..arrays.ufuncs import where
from .call import Call, Rules, along, axes_of, sizes
from .elementwise import rsqrt

Dims = Sequence[int] | int | None

_FLOAT32 = np.finfo(np.float32)


def _accumulated(
    reduction: Callable[..., Tensor], call: Call, x: Tensor, dims: Dims = None, *_: object
) -> Tensor:
    return reduction(call.graph, call.typed(x), axes_of(x, dims), call.dtype)


def _of_all(reduction: Callable[..., Tensor], call: Call, x: Tensor, dtype: object) -> Tensor:
    return _accumulated(reduction, call, x)


def _logical(
    reduction: Callable[..., Tensor], call: Call, x: Tensor, dims: Dims = None, *_: object
) -> Tensor:
    # Unlike the other reductions, these take an empty list for no axis.
    return reduction(call.graph, x, () if dims in ([], ()) else axes_of(x, dims))


def _extreme(greatest: bool, call: Call, x: Tensor, dims: Dims = None, *_: object) -> Tensor:
    return reductions.extreme(call.graph, x, axes_of(x, dims), greatest=greatest)


def _arg_extreme(greatest: bool, call: Call, x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    lines = along(x.shaped((x.size,)), 0) if dim is None else along(x, dim)
    return reductions.arg_extreme(call.graph, *lines, greatest=greatest)


def _with_position(greatest: bool, call: Call, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    return [_extreme(greatest, call, x, dim), _arg_extreme(greatest, call, x, dim, keepdim)]


def _moments(call: Call, x: Tensor, axes: tuple[int, ...], correction: float = 0) -> list[Tensor]:
    """The mean, what `x` differs from it, and the variance, in f32.

    This is the corrected two-pass algorithm. Without the correction, the rounding error of a large
    mean would count as the deviation of a constant line.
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
    call: Call, x: Tensor, dims: Dims, correction: float | None, keepdim: bool
) -> list[Tensor]:
    mean, _, variance = _moments(call, x, axes_of(x, dims), 1 if correction is None else correction)
    return [variance, mean]


def _var(call: Call, x: Tensor, dims: Dims, correction: float | None, keepdim: bool) -> Tensor:
    return _var_mean(call, x, dims, correction, keepdim)[0]


def _scan(scan: Callable[..., Tensor], call: Call, x: Tensor, dim: int, dtype: object) -> Tensor:
    return scan(call.graph, *along(call.typed(x), dim), call.dtype)


def _topk(
    call: Call, x: Tensor, count: int, dim: int, largest: bool, in_order: bool = True
) -> tuple[Tensor, Tensor]:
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


def _sort(call: Call, x: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    x, axis = along(x, dim)
    return _topk(call, x, sizes(x)[axis], axis, descending)


def _stable_sort(
    call: Call, x: Tensor, stable: bool | None, dim: int, descending: bool
) -> tuple[Tensor, Tensor]:
    return _sort(call, x, dim, descending)


def softmax(call: Call, x: Tensor, dim: int, *_: object, safe: bool = False) -> Tensor:
    """In f32. If it is `safe`, a line in which all is masked by -inf gives zeros and not NaN."""
    x, axes = call.wide(x), axes_of(x, dim)
    top = reductions.extreme(call.graph, x, axes, greatest=True)
    top = call(np.maximum, top, float(_FLOAT32.min)) if safe else top
    powers = call(np.exp, call(np.subtract, x, top))
    total = reductions.total(call.graph, powers, axes)
    # Any other line has a term of 1.
    return call(np.divide, powers, call(np.maximum, total, 1.0) if safe else total)


def _log_softmax(call: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x, axes = call.wide(x), axes_of(x, dim)
    x = call(np.subtract, x, reductions.extreme(call.graph, x, axes, greatest=True))
    return call(np.subtract, x, call(np.log, reductions.total(call.graph, call(np.exp, x), axes)))


def _affine(
    call: Call, x: Tensor, weight: Tensor | None, bias: Tensor | None, shape: Sizes | None = None
) -> Tensor:
    for ufunc, y in ((np.multiply, weight), (np.add, bias)):
        if y is not None:
            x = call(ufunc, x, call.wide(y).shaped(shape or y.shape))
    return x


def _standardised(call: Call, x: Tensor, axes: tuple[int, ...], eps: float) -> list[Tensor]:
    """With the mean and the reciprocal of the deviation."""
    mean, centred, variance = _moments(call, x, axes)
    scale = rsqrt(call, call(np.add, variance, eps))
    return [call(np.multiply, centred, scale), mean, scale]


def _layer_norm(
    call: Call,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
) -> list[Tensor]:
    y, *statistics = _standardised(call, x, tuple(range(x.rank - len(shape), x.rank)), eps)
    return [_affine(call, y, weight, bias), *statistics]


def _group_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: float,
) -> list[Tensor]:
    own = (groups, channels // groups)
    y, *statistics = _standardised(call, x.shaped((batch, *own, area)), (2, 3), eps)
    return [_affine(call, y, weight, bias, (*own, 1)), *statistics]


def _batch_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
) -> list[Tensor | None]:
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
    **dict.fromkeys(("amax", "max.default"), partial(_extreme, True)),
    **dict.fromkeys(("amin", "min.default"), partial(_extreme, False)),
    "argmax": partial(_arg_extreme, True),
    "argmin": partial(_arg_extreme, False),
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
