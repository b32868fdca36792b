"""Updates of whole tensors, which may be made in place while their old values are not needed."""

from math import prod

import numpy as np

from ..elements import I32
from ..oracle import arithmetic, continuous, moved, require
from . import axis_ops, indexing, layout


def _window(d, x, _):
    return layout.assemble(d, x)


def _from_itself(d, x, old):
    """The new part is computed from this tensor or an earlier state, and may overlap its place."""
    offsets, window = d.window(x.shape)
    sizes = [part.stop - part.start for part in window]
    starts = d.pick([offsets, [d.integer(0, full - size) for full, size in zip(x.shape, sizes)]])
    source = d.pick([x, x, old]) if old.shape == x.shape else x
    part = d.view(source, tuple(slice(at, at + size) for at, size in zip(starts, sizes)))
    part = d.op("neg", [part], arithmetic(np.negative)) if d.chance(0.6) else part
    return _put(d, part, x, offsets, window)


def _put(d, part, x, offsets, window):
    semantics = moved(lambda part, x: layout.placed(x, window, part))
    return d.op("assemble_ssa", [part, x], semantics, offsets)


def _rows(d, x, _):
    return d.cast(indexing.by_row(d, x), x.dtype)


def _slices(d, x, _):
    """By index on any axes, and into a window on the others."""
    require(x.rank <= 5)
    axes, count = d.shuffled(range(x.rank))[: d.integer(1, min(x.rank, 2))], d.integer(1, 12)
    origin, window = d.window(x.shape)
    origin = [0 if axis in axes else start for axis, start in enumerate(origin)]
    shape = [1 if axis in axes else at.stop - at.start for axis, at in enumerate(window)]
    shape[axes[0]] = count
    steps = d.random().choice([1, 1, 1, 0, -1, 5], count)
    vectors = [
        d.given((steps.cumsum() % x.shape[axis]).astype(I32))
        if d.chance(0.5)
        else indexing.indices_below(d, x.shape[axis], [count])
        for axis in axes
    ]

    def written(x, values, *vectors):
        x, place = x.copy(), list(window)
        for j in range(count):
            for axis, vector in zip(axes, vectors):
                place[axis] = slice(vector[j], vector[j] + 1)
            x[*place] = values.take([j], axes[0])
        return x

    operands = [x, d.argument(shape, x.dtype), *vectors]
    return d.op("index_put", operands, moved(written), axes=axes, origin=origin)


def _through_transpose(d, x, old):
    require(1 < x.rank <= 4)
    order = d.shuffled(range(x.rank))
    y = d.pick([*_DIRECT, _through_view])(d, layout.permuted(d, x, order), old)
    return layout.permuted(d, y, np.argsort(order).tolist())


def _whole(d, x, old):
    other = d.pick([d.argument(x.shape, x.dtype), old if old.shape == x.shape else x])
    if d.chance(0.3) and x.rank == 2 and x.shape[0] == x.shape[1]:
        other = layout.permuted(d, x, [1, 0])
    return d.op("add", [x, other], arithmetic(np.add))


def _through_reshape(d, x, old):
    axis = d.integer(0, x.rank)
    merged, squeezed = [prod(x.shape[:axis]), prod(x.shape[axis:])], [n for n in x.shape if n > 1]
    shape = d.pick([merged, squeezed or [1], d.factors(x.size, 3)])
    return d.reshaped(d.pick(_DIRECT)(d, d.reshaped(x, shape), old), x.shape)


def _with_many_axes(d, x, old):
    """More than a tile has."""
    y = d.reshaped(x, d.shuffled(d.factors(x.size, d.pick([5, 5, 6]))))
    offsets, window = d.window(y.shape)
    shape = [at.stop - at.start for at in window]
    part = d.view(y, tuple(map(slice, shape))) if d.chance(0.5) else d.argument(shape, x.dtype)
    if d.chance(0.4):
        part = d.reshaped(d.op("neg", [d.ranked(part, 1, 4)], arithmetic(np.negative)), shape)
    return d.reshaped(_put(d, part, y, offsets, window), x.shape)


def _through_view(d, x, old):
    """A window is taken out, updated, and put back: mostly where it was."""
    offsets, window = d.window(x.shape)
    if d.chance(0.5):
        axis, window = d.integer(0, x.rank - 1), [slice(0, size) for size in x.shape]
        window[axis] = slice(offsets[axis], offsets[axis] + 1)
        offsets, window = [at.start for at in window], tuple(window)
    taken = window if d.chance(0.8) else tuple(slice(at.stop - at.start) for at in window)
    part = d.view(x, taken)
    for _ in range(d.pick([1, 1, 2])):
        part = d.pick([*_DIRECT, *[_through_reshape] * 3])(d, part, old)
    d.results += [part] * d.chance(0.1)
    return _put(d, part, x, offsets, window)


_DIRECT = [_window, _window, _from_itself, _rows, _rows, _slices, _slices, _whole]
_INDIRECT = [
    *[_through_reshape] * 2,
    *[_through_view] * 4,
    *[_through_transpose] * 2,
    _with_many_axes,
]


def _read(d, x):
    return d.pick([layout.view, layout.view, layout.reshape, axis_ops.reduction, layout.copy])(d, x)


def state(d, x):
    """Updates an argument or a computed tensor, as a cache is, with readers before and after."""
    require(d.unknown is None)
    x = d.typed(d.floating(x), "neg")
    old = new = d.argument(x.shape, x.dtype) if x not in d.arguments and d.chance(0.6) else x
    earlier = []
    for _ in range(d.pick([1, 1, 2, 3])):
        earlier += [_read(d, new)] if d.chance(0.3) else []
        new = d.pick([*_DIRECT, *_INDIRECT])(d, new, old)
    d.updated[new] = old
    for y in [*earlier, *[old] * d.chance(0.1)]:
        y = d.typed(y, "abs") if d.chance(0.5) else y
        d.results.append(d.op("abs", [y], continuous(np.abs)) if d.chance(0.5) else y)
    if d.chance(0.4):
        return new
    d.results.append(new)
    return d.op("sub", [new, x], continuous(np.subtract)) if d.chance(0.4) else _read(d, new)


MOVES = [state] * 7
