"""Updates of whole tensors, which may be made in place while their old values are not needed."""

from math import prod

import numpy as np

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


def _whole(d, x, old):
    other = d.pick([d.argument(x.shape, x.dtype), old if old.shape == x.shape else x])
    if d.chance(0.3) and x.rank == 2 and x.shape[0] == x.shape[1]:
        other = layout.permuted(d, x, [1, 0])
    return d.op("add", [x, other], arithmetic(np.add))


def _through_reshape(d, x, old):
    axis = d.integer(0, x.rank)
    shape = d.pick([[prod(x.shape[:axis]), prod(x.shape[axis:])], d.factors(x.size, 3)])
    return d.reshaped(d.pick(_DIRECT)(d, d.reshaped(x, shape), old), x.shape)


def _through_view(d, x, old):
    """A window is taken out, updated, and put back: mostly where it was."""
    offsets, window = d.window(x.shape)
    if d.chance(0.5):
        offsets[1:], window = [0] * (x.rank - 1), (window[0], *(slice(0, n) for n in x.shape[1:]))
    taken = window if d.chance(0.8) else tuple(slice(at.stop - at.start) for at in window)
    part = d.pick([*_DIRECT, _through_reshape])(d, d.view(x, taken), old)
    d.results += [part] * d.chance(0.1)
    return _put(d, part, x, offsets, window)


_DIRECT = [_window, _window, _from_itself, _rows, _rows, _rows, _whole]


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
        new = d.pick([*_DIRECT, *[_through_reshape, _through_view] * 2])(d, new, old)
    for y in [*earlier, *[old] * d.chance(0.1)]:
        y = d.typed(y, "abs") if d.chance(0.5) else y
        d.results.append(d.op("abs", [y], continuous(np.abs)) if d.chance(0.5) else y)
    if d.chance(0.4):
        return new
    d.results.append(new)
    return d.op("sub", [new, x], continuous(np.subtract)) if d.chance(0.4) else _read(d, new)


MOVES = [state] * 7
