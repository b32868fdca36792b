"""The view, layout, generate and index families: ops that move or make elements."""

import numpy as np

from support.convolution import in_blocks

from ..oracle import BOOL, F32, FLOATS, I16, I32, Known, continuous, exact, moved, require, summed


def _static(d, x):
    require(d.unknown is None)
    return d.cast(x, F32) if x.dtype == BOOL else x


def _indices(d, end, shape):
    return d.given(d.random().integers(0, end, shape).astype(d.pick([I32, np.int64])))


def placed(whole, window, part):
    whole = whole.copy()
    whole[window] = part
    return whole


def view(d, x):
    return d.view(x, d.window(x.shape)[1])


def reshape(d, x):
    return d.reshaped(x, d.factors(x.size, d.integer(1, 4)))


def assemble(d, x):
    offsets, window = d.window(_static(d, x).shape)
    shape = [part.stop - part.start for part in window]
    part = d.view(x, tuple(map(slice, shape))) if d.chance(0.5) else d.argument(shape, x.dtype)
    meaning = moved(lambda part, x: placed(x, window, part))
    return d.op("assemble_ssa", [part, x], meaning, offsets)


def slide(d, x):
    """Moves rows to an offset that a loop counts."""
    require(d.counters and x.shape[0] > 4)
    counter, rows = d.pick(d.counters), d.integer(1, x.shape[0] - 4)
    part = d.view(x, (slice(rows), *[slice(None)] * (x.rank - 1)))

    def meaning(part, x, row):
        return moved(lambda part, x: placed(x, slice(row, row + rows), part))(part, x)

    at = f"[{counter.name}{', 0' * (x.rank - 1)}]"
    return d.op("assemble_ssa", [part, x], meaning, at, offsets=[counter])


def copy(d, x):
    require(d.unknown is None)
    return d.op(d.pick(["duplicate", "register_copy", "hub"]), [x], lambda x: x)


def same_bytes(d, x):
    x = d.cast(d.exactly(_static(d, x)), I32)
    return d.op("view_type", [x], exact(lambda x: np.ascontiguousarray(x).view(I16)))


def transpose(d, x):
    x = d.ranked(x, 2, 5)
    if d.chance(0.5):
        return d.op("transpose_vnchwconv", [x], moved(lambda x: x.swapaxes(-1, -2)))
    order = d.shuffled(range(x.rank))
    opcode = "permute" if order[-1] == x.rank - 1 else "permute_element"
    return d.op(opcode, [x], moved(lambda x: x.transpose(order)), perm=order)


def concat(d, x):
    axis = d.integer(0, x.rank - 1)
    shape = [d.size(size) if n == axis else size for n, size in enumerate(x.shape)]
    others = [d.partner(x, False) if d.chance(0.5) else d.argument(shape, x.dtype) for _ in "ab"]
    parts = d.shuffled([x, *others[: d.integer(1, 2)]])
    sizes = [part.shape[axis] for part in parts]
    require(d.unknown not in (*sizes, sum(sizes)))
    return d.op("concat", parts, moved(lambda *parts: np.concatenate(parts, axis)), axis=axis)


def blocked(d, x):
    x = d.ranked(d.floating(_static(d, x)), 4, 4)
    c0 = 32 // x.dtype.itemsize
    require(x.shape[1] < 200 and x.size // x.shape[1] * c0 < d.room)
    return d.op("nchw2nc1hwc0", [x], moved(lambda x: in_blocks(x, c0)))


def generate(d, x):
    x = _static(d, x)
    match d.pick(["vec_dup", "range", "triul", "pad", "onehot"]):
        case "vec_dup":
            x = d.typed(x, "add")
            made = d.op("vec_dup", [], lambda: Known(np.full(x.shape, 3, x.dtype)), scalar=3)
        case "range":
            x, start, size = d.cast(x, F32), d.integer(-9, 9), x.shape[-1]
            line = Known(np.arange(size, dtype=F32) / 4 + start)
            made = d.op("range", [], lambda: line, start=start, step=0.25)
            made = d.reshaped(made, [*[1] * (x.rank - 1), size])
        case "triul":
            x, k, upper = d.typed(d.ranked(x, 2, 5), "triul"), d.integer(-9, 9), d.chance(0.5)
            meaning = moved(lambda x: (np.triu if upper else np.tril)(x, k))
            return d.op("triul", [x], meaning, diagonal=k, upper=upper)
        case "pad":
            x, below, right = d.typed(d.ranked(x, 2, 4), "pad"), d.integer(0, 9), d.integer(0, 40)
            widths = [*[(0, 0)] * (x.rank - 2), (0, below), (0, right)]
            meaning = moved(lambda x: np.pad(x, widths))
            return d.op("pad", [x], meaning, pad_bottom=below, pad_right=right, scalar=0)
        case _:
            require(x.size < 2000 and x.rank < 4)
            x, classes = d.cast(d.exactly(x), I32), d.integer(1, 12)
            meaning = exact(lambda x: (x[..., None] == np.arange(classes)).astype(np.int64))
            return d.cast(d.op("onehot", [x], meaning), F32)
    return d.op("add", [x, made], continuous(np.add))


def gather(d, x):
    x, axis = d.ranked(x, 1, 3), d.integer(0, min(x.rank, 3) - 1)
    shape = [d.integer(1, 9) for _ in range(d.integer(1, 2))]
    indices = _indices(d, x.shape[axis], shape)
    opcode = "gather" if d.unknown or d.chance(0.7) else "gather_from_ub"
    return d.op(opcode, [x, indices], moved(lambda x, i: x.take(i, axis)), axis=axis)


def _places(indices, axis):
    places = list(np.indices(indices.shape))
    places[axis] = indices
    return tuple(places)


def by_element(d, x):
    """Gathers or scatters single elements."""
    x = d.typed(d.ranked(_static(d, x), 1, 4), "gather_element")
    axis, shape = d.integer(0, x.rank - 1), [d.integer(1, min(size, 30)) for size in x.shape]
    indices = _indices(d, x.shape[axis], shape)
    require(indices.size < (3000 if x.shape[axis] < 8000 else 100))
    if d.chance(0.4):
        meaning = moved(lambda x, i: x[_places(i, axis)])
        return d.op("gather_element", [x, indices], meaning, axis=axis)
    source = d.argument(shape, x.dtype)
    if x.dtype not in FLOATS or d.chance(0.5):
        meaning = moved(lambda x, i, source: placed(x, _places(i, axis), source))
        return d.op("scatter", [x, indices, source], meaning, axis=axis)

    def meaning(x, i, source):
        return added_at(x, _places(i.data, axis), source)

    return d.op("scatter", [x, indices, source], meaning, axis=axis, reduce="add")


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
    x = d.typed(d.ranked(_static(d, x), 1, 4), "index_add_ub")
    opcode, count = d.pick(["index_put", "index_add", "index_add_ub"]), d.integer(1, 9)
    axis = 0 if opcode == "index_put" else d.integer(0, x.rank - 1)
    source = d.argument([count if n == axis else size for n, size in enumerate(x.shape)], x.dtype)
    operands = [x, source, _indices(d, x.shape[axis], [count])]
    if opcode == "index_put":
        return d.op(opcode, operands, moved(lambda x, source, i: placed(x, i, source)))

    def meaning(x, source, i):
        return added_at(x, (*[slice(None)] * axis, i.data), source)

    return d.op(opcode, operands, meaning, axis=axis)


MOVES = [
    *(view, view, reshape, assemble, copy, same_bytes, transpose, transpose, concat),
    *(blocked, generate, generate, gather, by_element, by_row),
]
