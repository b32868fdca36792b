"""The reduce and sort families: ops along one axis."""

import numpy as np

from ..elements import F32, I32
from ..oracle import Known, arithmetic, bounded, continuous, exact, moved, require, summed

_PAIRS = {
    "pairsum": np.add,
    "pairprod": np.multiply,
    "pairmax": np.maximum,
    "pairmin": np.minimum,
    "reduce_acc": np.add,
}


def _axis(d, x):
    return x.rank - 1 - d.integer(0, x.rank - 1) * d.chance(0.6)


def _min_max(function, axis):
    def semantics(x):
        data = function(x.data, axis, keepdims=True)
        return Known(data) if x.error is None else bounded(data, x.error.max(axis, keepdims=True))

    return semantics


def reduction(d, x, kind=None, axis=None):
    kind, axis = kind or d.pick(["sum", "max", "min"]), _axis(d, x) if axis is None else axis
    opcode = f"row{kind}_single" if axis == x.rank - 1 or d.chance(0.5) else f"row{kind}line"
    if kind == "sum":
        semantics = summed(lambda x: x.sum(axis, keepdims=True), x.shape[axis])
    else:
        semantics = _min_max(getattr(np, kind), axis)
    return d.op(opcode, [d.typed(x, opcode)], semantics, axis=axis - x.rank * d.chance(0.5))


def spread(d, x):
    """Fills each row with its sum or maximum."""
    opcode = d.pick(["rowexpsum", "rowsum", "rowexpmax", "rowmax"])
    x = d.typed(d.ranked(x, 2, 2), opcode)
    total = summed(lambda x: x.sum(-1, keepdims=True), x.shape[-1])
    reduced = total if "sum" in opcode else _min_max(np.max, -1)
    filled = moved(lambda column: np.broadcast_to(column, x.shape))
    return d.op(opcode, [x], lambda x: filled(reduced(x)))


def centred(d, x):
    """Uses a line again after its reduction."""
    x = d.typed(x, "rowsum_single")
    return d.op("sub", [x, d.tamed(reduction(d, x))], continuous(np.subtract))


def _masked(d, x, axis):
    """As in attention: the ends or the starts of the rows, or any places, count for nothing."""
    rows = x.shape[axis - 1] if x.rank > 1 else 1
    shape = [size if n in (axis, (axis - 1) % x.rank) else 1 for n, size in enumerate(x.shape)]
    places = np.indices(shape)
    edge = (places[axis - 1] if x.rank > 1 else 0) * x.shape[axis] // rows
    scattered = d.random().random(shape) < 0.7
    keeps = d.pick([places[axis] <= edge, places[axis] >= edge, scattered])
    fill = d.pick([-np.inf, -np.inf, -1e9, float(np.finfo(F32).min)])
    if np.isinf(fill) and d.chance(0.5):
        return d.op("add", [x, d.given(np.where(keeps, 0, fill).astype(F32))], arithmetic(np.add))
    semantics = moved(lambda keeps, x: np.where(keeps, x, F32.type(fill)))
    return d.op("where_ts", [d.given(keeps), x], semantics, scalar=fill)


def softmax(d, x, axis=None):
    x, axis = d.cast(x, F32), _axis(d, x) if axis is None else axis
    if d.has_non_finite and d.chance(0.8):
        x = _masked(d, x, axis)
    shifted = d.op("sub", [x, reduction(d, x, "max", axis)], continuous(np.subtract))
    e = d.op("exp", [shifted], continuous(np.exp, ulps=8))
    return d.op("div", [e, reduction(d, e, "sum", axis)], continuous(np.divide))


def product(d, x):
    """Of signs, which no order rounds."""
    axis, x = _axis(d, x), d.exactly(d.cast(x, F32))
    signs = d.op(
        "copysign", [d.op("sign", [x], exact(np.sign)), d.argument(x.shape)], exact(np.copysign)
    )
    if d.unknown is None and d.chance(0.5):
        return d.op("cum_prod", [signs], exact(lambda x: x.cumprod(axis)), axis=axis)
    opcode = "rowprod_single" if axis == x.rank - 1 or d.chance(0.5) else "rowprodline"
    return d.op(opcode, [signs], exact(lambda x: x.prod(axis, keepdims=True)), axis=axis)


def scan(d, x):
    axis, x = _axis(d, x), d.typed(x, "cum_sum")
    semantics = summed(lambda x: x.cumsum(axis), x.shape[axis])
    return d.op("cum_sum", [x], semantics, axis=axis)


def position(d, x):
    kind, axis, x = d.pick(["max", "min"]), _axis(d, x), d.exactly(d.floating(x))

    def both(x):
        at = getattr(np, f"arg{kind}")(x.astype(F32), axis, keepdims=True)
        return np.take_along_axis(x, at, axis), at.astype(I32)

    if d.chance(0.5):
        return d.op(f"rowarg{kind}_single", [x], exact(lambda x: both(x)[1]), axis=axis)
    opcode = f"rowarg{kind}withvalue_{'single' if axis == x.rank - 1 else 'line'}"
    d.values += d.op(opcode, [x], exact(both), axis=axis)
    return d.pick(d.values[-2:])


def pair(d, x):
    opcode = d.pick(_PAIRS)
    x = d.typed(x, opcode)
    return d.op(opcode, [x, d.partner(x, broadcasts=False)], continuous(_PAIRS[opcode]))


def sort(d, x):
    require(d.unknown is None and x.size < 60_000)
    opcode = d.pick(["argsort", "sort_ub", "topk", "radix_select"])
    x, axis, descending = d.exactly(d.typed(x, opcode)), _axis(d, x), d.chance(0.5)
    require(x.size // x.shape[axis] < 400)
    stated = {"k": d.integer(1, x.shape[axis])} if opcode in ("topk", "radix_select") else {}

    def first(x):
        order = np.argsort(x.astype(F32) * (-1 if descending else 1), axis, kind="stable")
        order = order.take(range(stated.get("k", x.shape[axis])), axis).astype(I32)
        return order if opcode == "argsort" else (np.take_along_axis(x, order, axis), order)

    if opcode == "topk" and (x.dtype != F32 or d.chance(0.3)):
        stated["algorithm"] = "radix_select"
    results = d.op(opcode, [x], exact(first), axis=axis, descending=descending, **stated)
    if opcode == "argsort":
        return results
    d.values += results
    return d.pick(results)


MOVES = [
    *(reduction, reduction, reduction, spread, centred, centred, softmax, softmax),
    *(product, scan, position, pair, sort, sort),
]
