"""The index family: gathers and scatters."""

import numpy as np

from ..elements import FLOATS, I32, I64
from ..oracle import moved, require, summed
from .layout import placed, static


def indices_below(d, end, shape):
    return d.given(d.random().integers(0, end, shape).astype(d.pick([I32, I64])))


def gather(d, x):
    x, axis = d.ranked(d.in_whole_bytes(x), 1, 3), d.integer(0, min(x.rank, 3) - 1)
    shape = [d.integer(1, 9) for _ in range(d.integer(1, 2))]
    indices = indices_below(d, x.shape[axis], shape)
    opcode = "gather" if d.unknown or d.chance(0.7) else "gather_from_ub"
    return d.op(opcode, [x, indices], moved(lambda x, i: x.take(i, axis)), axis=axis)


def _places(indices, axis):
    places = list(np.indices(indices.shape))
    places[axis] = indices
    return tuple(places)


def by_element(d, x):
    """Gathers or scatters single elements."""
    x = d.typed(d.ranked(static(d, x), 1, 4), "gather_element")
    axis, shape = d.integer(0, x.rank - 1), [d.integer(1, min(size, 30)) for size in x.shape]
    indices = indices_below(d, x.shape[axis], shape)
    require(indices.size < (3000 if x.shape[axis] < 8000 else 100))
    if d.chance(0.4):
        semantics = moved(lambda x, i: x[_places(i, axis)])
        return d.op("gather_element", [x, indices], semantics, axis=axis)
    if d.chance(0.2):
        number = d.number(x.dtype)
        semantics = moved(lambda x, i: placed(x, _places(i, axis), number))
        return d.op("scatter_element", [x, indices], semantics, axis=axis, scalar=number)
    source = d.argument(shape, x.dtype)
    if x.dtype not in FLOATS or d.chance(0.5):
        semantics = moved(lambda x, i, source: placed(x, _places(i, axis), source))
        return d.op("scatter", [x, indices, source], semantics, axis=axis)

    def semantics(x, i, source):
        return added_at(x, _places(i.data, axis), source)

    return d.op("scatter", [x, indices, source], semantics, axis=axis, reduce="add")


def added_at(x, places, source):
    """`np.add.at`, as one sum over the elements of both."""
    size, shape = x.data.size, x.data.shape

    def total(both):
        whole = both[:size].reshape(shape).copy()
        np.add.at(whole, places, both[size:].reshape(source.data.shape))
        return whole

    both = moved(lambda *parts: np.concatenate([part.ravel() for part in parts]))(x, source)
    return summed(total, source.data.size)(both)


def by_row(d, x):
    x = d.typed(d.ranked(static(d, x), 1, 4), "index_add_ub")
    opcode, count = d.pick(["index_put", "index_add", "index_add_ub"]), d.integer(1, 9)
    axis = 0 if opcode == "index_put" else d.integer(0, x.rank - 1)
    source = d.argument([count if n == axis else size for n, size in enumerate(x.shape)], x.dtype)
    operands = [x, source, indices_below(d, x.shape[axis], [count])]
    if opcode == "index_put":
        return d.op(opcode, operands, moved(lambda x, source, i: placed(x, i, source)))

    def semantics(x, source, i):
        return added_at(x, (*[slice(None)] * axis, i.data), source)

    return d.op(opcode, operands, semantics, axis=axis)


def strided(d, x):
    x, pattern = d.typed(static(d, x), "gather_mask_buildin"), d.integer(1, 7)
    first, step = (pattern - 1, 2) if pattern < 3 else (pattern - 3, 4) if pattern < 7 else (0, 1)
    require(x.shape[-1] >= step)
    x = d.view(x, (*[slice(None)] * (x.rank - 1), slice(x.shape[-1] // step * step)))
    return d.op("gather_mask_buildin", [x], moved(lambda x: x[..., first::step]), pattern=pattern)


def paged(d, x):
    """Writes rows of a cache, and perhaps reads some through a table of pages."""
    x = d.typed(d.ranked(static(d, x), 2, 2), "gather_element")
    (rows, width), count = x.shape, d.integer(1, 9)
    page = d.pick(size for size in range(1, 17) if rows % size == 0)
    slots = d.given(d.random().integers(-1, rows, (1, count)).astype(I32))

    def written(source, slots, cache):
        return placed(cache, slots[slots >= 0], source[slots[0] >= 0])

    operands = [d.argument([count, width], x.dtype), slots, x]
    x = d.op("index_outcast", operands, moved(written), cache_mode="pa_bsnd", block_size=page)
    if d.chance(0.4):
        return x
    table = d.given(d.random().permutation(rows // page)[None].astype(I32))
    slots = d.given(d.random().integers(0, rows, (1, d.size(40))).astype(I32))
    semantics = moved(lambda x, i, table: x[table[0, i[0] // page] * page + i[0] % page])
    return d.op("gather_in_ub", [x, slots, table], semantics, block_size=page)


MOVES = [gather, by_element, by_row, strided, paged]
