"""Chains of layout ops among the kernels whose loads and stores they may be folded into."""

import operator
from math import prod

import numpy as np

from ..elements import BF16, F16, F32, FLOATS, I32
from ..oracle import Known, arithmetic, continuous, exact, moved, require, with_constant
from . import axis_ops, cube, elementwise, layout

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}


def _with(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def _plain(d, x):
    require(d.unknown is None)
    return d.ranked(d.floating(x), 1, 4)


# Single steps


def _sliced(d, x, axis, start, stop):
    return d.view(x, tuple(_with([slice(None)] * x.rank, axis, slice(start, stop))))


def _joined(d, parts, axis):
    return d.op("concat", parts, moved(lambda *parts: np.concatenate(parts, axis)), axis=axis)


def _expanded(d, x, axis, size):
    shape = _with(x.shape, axis, size)
    return x if size == 1 else d.op("expand", [x], moved(lambda x: np.broadcast_to(x, shape)))


def _repeated(d, x, axis, times):
    """Each position several times in a row, as shared heads are; or all of the axis, tiled."""
    before, size, after = prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
    shape = x.shape if x.rank < 4 else (before, size, after)
    new = (axis if x.rank < 4 else 1) + d.chance(0.7)
    y = _expanded(d, d.reshaped(x, [*shape[:new], 1, *shape[new:]]), new, times)
    return d.reshaped(y, _with(x.shape, axis, size * times))


def _scaled(d, x):
    """With a number, which may come first."""
    kind, reverse = d.pick(_ARITHMETIC), d.chance(0.5)
    x, number = d.typed(x, f"{kind}s"), d.pick([0.5, -1.0, 2.0, 0.25])
    semantics = with_constant(_ARITHMETIC[kind], number, reverse)
    return d.op(f"{kind}s", [x], semantics, scalar=number, reverse=reverse)


def _counted(d, shape, axis):
    """The position along one axis, in a shape that broadcasts."""
    line = Known(np.arange(shape[axis], dtype=I32))
    steps = d.op("range", [], lambda: line, start=0, step=1)
    return d.reshaped(steps, _with([1] * len(shape), axis, shape[axis]))


def _masked(d, x):
    """By a triangle, a comparison of positions, or any bools."""
    x, kind = d.ranked(x, 2, 4), d.pick(["triangle", "triangle", "positions", "given"])
    if kind == "triangle":
        return layout.triangle(d, x)
    if kind == "given":
        mask = d.given(d.random().random([d.pick([n, n, 1]) for n in x.shape]) < 0.6)
    else:
        predicate = d.pick(["le", "lt", "ge", "gt"])
        sides = [d.cast(_counted(d, x.shape, x.rank - n), F32) for n in d.shuffled([1, 2])]
        mask = d.op("cmp", sides, exact(getattr(operator, predicate)), predicate=predicate)
    fill = x.dtype.type(number := d.pick([0.0, 0.0, 1.0]))
    if d.chance(0.5):
        return d.op("where_st", [mask, x], moved(lambda c, x: np.where(c, fill, x)), scalar=number)
    return d.op("where_ts", [mask, x], moved(lambda c, x: np.where(c, x, fill)), scalar=number)


# Forwards: any shape may come out


def _split(d, x):
    require(x.rank < 4)
    axis = d.integer(0, x.rank - 1)
    return d.reshaped(x, _with(x.shape, axis, *d.factors(x.shape[axis], 2)))


def _merged(d, x):
    require(x.rank > 1)
    axis = d.integer(0, x.rank - 2)
    return d.reshaped(x, [*x.shape[:axis], prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]])


def _slice(d, x):
    start = d.integer(0, x.shape[axis := d.integer(0, x.rank - 1)] // 2)
    return _sliced(d, x, axis, start, d.integer((start + x.shape[axis]) // 2 + 1, x.shape[axis]))


def _concat(d, x):
    axis = d.integer(0, x.rank - 1)
    other = operand(d, _with(x.shape, axis, d.size(x.shape[axis])), x.dtype)
    return _joined(d, d.shuffled([x, other]), axis)


def _repeat(d, x):
    return _repeated(d, x, d.integer(0, x.rank - 1), d.integer(2, 4))


def _rotated(d, x):
    """The two parts of an axis change places, as in a rotary embedding."""
    size = x.shape[axis := x.rank - 1 - d.integer(0, x.rank - 1) * d.chance(0.3)]
    require(size > 1)
    cut = d.pick([size // 2, d.integer(1, size - 1)])
    return _joined(
        d, [_scaled(d, _sliced(d, x, axis, cut, size)), _sliced(d, x, axis, 0, cut)], axis
    )


def _interleaved(d, x):
    """Even and odd columns are taken apart, and put together the other way round."""
    require(x.rank < 4 and x.shape[-1] > 1)
    *outer, pairs = *x.shape[:-1], x.shape[-1] // 2
    x = d.typed(_sliced(d, x, x.rank - 1, 0, 2 * pairs), "gather_mask_buildin")

    def half(first):
        if d.chance(0.5):
            return _sliced(d, d.reshaped(x, [*outer, pairs, 2]), x.rank, first, first + 1)
        semantics = moved(lambda x: x[..., first::2])
        y = d.op("gather_mask_buildin", [x], semantics, pattern=first + 1)
        return d.reshaped(y, [*outer, pairs, 1])

    return d.reshaped(_joined(d, [_scaled(d, half(1)), half(0)], x.rank), x.shape)


def _combined(d, x):
    kind, x = d.pick(_ARITHMETIC), d.typed(x, "add")
    other = operand(d, [1 if d.chance(0.2) else size for size in x.shape], x.dtype)
    return d.op(kind, d.shuffled([x, other]), arithmetic(_ARITHMETIC[kind]))


def _converted(d, x):
    return d.cast(x, d.pick(FLOATS))


_LAYOUT_STEPS = [
    *(layout.transpose, layout.transpose, layout.transpose, _split, _split, _merged, _merged),
    *(_slice, _slice, _concat, _repeat, layout.pad, _rotated, _interleaved, elementwise.expand),
]
_ELEMENTWISE_STEPS = [elementwise.unary, _scaled, _combined, _combined, _converted, _masked]


def _stepped(d, x, steps):
    """x, if the step that is drawn does not suit it."""
    return d.attempt(d.pick(steps), x) or x


def _rearranged(d, x, least=1, most=2):
    for _ in range(d.integer(least, most)):
        x = _stepped(d, x, _LAYOUT_STEPS)
    return x


# Backwards: the shape is given


def operand(d, shape, dtype, depth=2):
    """A tensor that comes from new arguments by layout ops, masks and numbers."""
    if not depth or d.chance(0.15):
        return d.argument(shape, dtype, -2, 2)

    def source(shape):
        return operand(d, shape, dtype, depth - 1)

    rank = len(shape)
    size = shape[axis := d.integer(0, rank - 1)]
    kinds = ["transpose"] * 3 + ["mask"] * 2
    match d.pick([*kinds, "reshape", "slice", "concat", "repeat", "pad", "number", "cast"]):
        case "transpose" if rank > 1:
            order = d.pick([[*range(rank - 2), rank - 1, rank - 2], d.shuffled(range(rank))])
            return layout.permuted(d, source([shape[n] for n in np.argsort(order)]), order)
        case "mask" if rank > 1:
            return d.cast(_masked(d, source(shape)), dtype)
        case "reshape":
            merged = [prod(shape[:axis]), prod(shape[axis:])]
            split = _with(shape, axis, *d.factors(size, 2))
            return d.reshaped(source(d.pick([merged, split]) if rank < 4 else merged), shape)
        case "slice":
            start, rest = d.pick([0, 1, 16, size]), d.integer(0, 3)
            whole = source(_with(shape, axis, start + size + rest))
            return _sliced(d, whole, axis, start, start + size)
        case "concat" if size > 1:
            cut = d.size(size - 1)
            return _joined(d, [source(_with(shape, axis, n)) for n in (cut, size - cut)], axis)
        case "repeat" if size > 1:
            times = d.pick(n for n in (2, 3, 4, size) if size % n == 0)
            return _repeated(d, source(_with(shape, axis, size // times)), axis, times)
        case "pad" if rank > 1:
            below, right = (d.integer(0, min(size - 1, 9)) for size in shape[-2:])
            inner = source([*shape[:-2], shape[-2] - below, shape[-1] - right])
            return d.cast(layout.padded(d, inner, below, right), dtype)
        case "cast":
            return d.cast(operand(d, shape, d.pick(FLOATS), depth - 1), dtype)
        case _:
            return d.cast(_scaled(d, source(shape)), dtype)


# Moves


def among_elementwise(d, x):
    x = _plain(d, x)
    for _ in range(d.integer(1, 2)):
        x = _rearranged(d, _stepped(d, x, _ELEMENTWISE_STEPS) if d.chance(0.7) else x)
        d.results += [x] * d.chance(0.1)
    return _stepped(d, x, _ELEMENTWISE_STEPS) if d.chance(0.7) else x


def over_axes(d, x):
    """A reduction over a set of axes: one after the other, or merged into one."""
    x = d.ranked(_rearranged(d, _plain(d, x), 0, 1), d.pick([2, 3, 3, 4]), 4)
    x = _stepped(d, x, _ELEMENTWISE_STEPS) if d.chance(0.4) else x
    kind, axes = d.pick(["sum", "max", "min"]), d.shuffled(range(x.rank))[: d.integer(2, x.rank)]
    kept = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if d.chance(0.6):
        y = x
        for axis in axes:
            y = axis_ops.reduction(d, y, kind, axis)
    else:
        others = [axis for axis in range(x.rank) if axis not in axes]
        y = layout.permuted(d, x, [*others, *sorted(axes)])
        y = d.reshaped(y, [*y.shape[: len(others)], prod(y.shape[len(others) :])])
        y = d.reshaped(axis_ops.reduction(d, y, kind, len(others)), kept)
    if d.chance(0.6):
        return _rearranged(d, y, 0, 1)
    d.results += [y] * d.chance(0.3)
    y = d.typed(d.tamed(y), "sub")
    return d.op("sub", [d.cast(x, y.dtype), y], continuous(np.subtract))


def around_matmul(d, x):
    """Layout ops, masks and numbers in front of both operands, and behind the product."""
    dtype = d.pick([F16, F16, BF16, F32])
    x = d.cast(_plain(d, x), dtype)
    for _ in range(d.integer(0, 2)):
        x = _stepped(d, x, [*_LAYOUT_STEPS, *[_masked] * 4, _scaled, _scaled])
    y = d.tamed(cube.matmul(d, x, dtype=dtype, source=lambda *like: operand(d, *like)))
    d.results += [y] * d.chance(0.1)
    for _ in range(d.integer(0, 2)):
        y = _stepped(d, y, [*_LAYOUT_STEPS, *_ELEMENTWISE_STEPS, _scaled])
    return y


def siblings(d, x):
    """Several results of the same operands, which one kernel may give."""
    x = d.typed(_plain(d, x), "add")
    y = d.partner(x) if d.chance(0.7) else operand(d, x.shape, x.dtype)
    made = [d.op(kind, [x, y], arithmetic(_ARITHMETIC[kind])) for kind in ("add", "sub")]
    for _ in range(d.integer(0, 2)):
        steps = [axis_ops.reduction, axis_ops.centred, _converted, _scaled, layout.transpose]
        made.append(_stepped(d, d.pick(made), steps))
    *others, last = d.shuffled(made)
    d.results += others
    return last


MOVES = [*[among_elementwise] * 7, *[over_axes] * 3, *[around_matmul] * 6, *[siblings] * 3]
