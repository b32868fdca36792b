"""The view, layout and generate families: ops that move or make elements."""

import numpy as np

from support.convolution import in_blocks

from ..elements import BOOL, F16, F32, I8, I16, I32, I64
from ..oracle import Known, arithmetic, exact, moved, require


def static(d, x):
    require(d.unknown is None)
    return d.cast(x, F32) if x.dtype == BOOL else x


def placed(whole, window, part):
    whole = whole.copy()
    whole[window] = part
    return whole


def view(d, x):
    return d.view(x, d.window(x.shape)[1])


def reshape(d, x):
    return d.reshaped(x, d.factors(x.size, d.integer(1, 4)))


def assemble(d, x):
    offsets, window = d.window(static(d, x).shape)
    shape = [part.stop - part.start for part in window]
    part = d.view(x, tuple(map(slice, shape))) if d.chance(0.5) else d.argument(shape, x.dtype)
    semantics = moved(lambda part, x: placed(x, window, part))
    return d.op("assemble_ssa", [part, x], semantics, offsets)


def slide(d, x):
    """Moves rows to an offset that a loop counts."""
    require(d.counters and x.shape[0] > 4)
    counter, rows = d.pick(d.counters), d.integer(1, x.shape[0] - 4)
    part = d.view(x, (slice(rows), *[slice(None)] * (x.rank - 1)))

    def semantics(part, x, row):
        return moved(lambda part, x: placed(x, slice(row, row + rows), part))(part, x)

    at = f"[{counter.name}{', 0' * (x.rank - 1)}]"
    return d.op("assemble_ssa", [part, x], semantics, at, offsets=[counter])


def copy(d, x):
    require(d.unknown is None)
    return d.op(d.pick(["duplicate", "register_copy", "hub"]), [x], lambda x: x)


def same_bytes(d, x):
    x = d.cast(d.exactly(static(d, x)), I32)
    return d.op("view_type", [x], exact(lambda x: np.ascontiguousarray(x).view(I16)))


def unpacked(d, x):
    """Each 16-bit integer as two bytes, in the middle of a chain."""
    x = d.cast(d.exactly(static(d, x)), I16)
    return d.cast(d.op("view_type", [x], exact(lambda x: np.ascontiguousarray(x).view(I8))), F16)


def interleaved(d, x):
    """Stacked on a last axis, and mostly flattened again."""
    x = d.ranked(d.floating(static(d, x)), 1, 3)
    x = d.refilled(x, [*x.shape[:-1], 8 * d.integer(1, x.shape[-1] // 8 + 2)])
    parts = [x, *(d.argument(x.shape, x.dtype) for _ in range(d.integer(1, 3)))]
    columns = [d.reshaped(part, [*x.shape, 1]) for part in d.shuffled(parts)]
    y = d.op("concat", columns, moved(lambda *parts: np.concatenate(parts, -1)), axis=x.rank)
    return d.reshaped(y, [*x.shape[:-1], y.shape[-2] * y.shape[-1]]) if d.chance(0.7) else y


def transpose(d, x):
    x = d.ranked(d.in_whole_bytes(x), 2, 5)
    if x.dtype != I64 and d.chance(0.5):
        return d.op("transpose_vnchwconv", [x], moved(lambda x: x.swapaxes(-1, -2)))
    return permuted(d, x, d.shuffled(range(x.rank)))


def permuted(d, x, order):
    opcode = "permute" if order[-1] == x.rank - 1 else "permute_element"
    return d.op(opcode, [x], moved(lambda x: x.transpose(order)), perm=order)


def concat(d, x):
    x, axis = d.in_whole_bytes(x), d.integer(0, x.rank - 1)
    shape = [d.size(size) if n == axis else size for n, size in enumerate(x.shape)]
    others = [d.partner(x, False) if d.chance(0.5) else d.argument(shape, x.dtype) for _ in "ab"]
    parts = d.shuffled([x, *others[: d.integer(1, 2)]])
    sizes = [part.shape[axis] for part in parts]
    require(d.unknown not in (*sizes, sum(sizes)))
    return d.op("concat", parts, moved(lambda *parts: np.concatenate(parts, axis)), axis=axis)


def blocked(d, x):
    x = d.ranked(d.floating(static(d, x)), 4, 4)
    c0 = 32 // x.dtype.itemsize
    require(x.shape[1] < 200 and x.size // x.shape[1] * c0 < d.room)
    y = d.op("nchw2nc1hwc0", [x], moved(lambda x: in_blocks(x, c0)))
    semantics = moved(lambda y: np.moveaxis(y, -1, 2).reshape(len(y), -1, *x.shape[2:]))
    return d.op("nc1hwc02nchw", [y], semantics) if d.chance(0.5) else y


def triangle(d, x):
    x, k, upper = d.typed(d.ranked(x, 2, 5), "triul"), d.integer(-9, 9), d.chance(0.5)
    semantics = moved(lambda x: (np.triu if upper else np.tril)(x, k))
    return d.op("triul", [x], semantics, diagonal=k, upper=upper)


def pad(d, x):
    return padded(d, d.ranked(x, 2, 4), d.integer(0, 9), d.integer(0, 40))


def padded(d, x, below, right):
    x, widths = d.typed(x, "pad"), [*[(0, 0)] * (x.rank - 2), (0, below), (0, right)]
    number = d.number(x.dtype)
    semantics = moved(lambda x: np.pad(x, widths, constant_values=number))
    return d.op("pad", [x], semantics, pad_bottom=below, pad_right=right, scalar=number)


def generate(d, x):
    x = static(d, x)
    match d.pick(["vec_dup", "range", "triul", "pad", "onehot"]):
        case "vec_dup":
            x = d.typed(x, "add")
            filled = Known(np.full(x.shape, number := d.number(x.dtype), x.dtype))
            made = d.op("vec_dup", [], lambda: filled, scalar=number)
        case "range":
            x, start, size = d.cast(x, F32), d.integer(-9, 9), x.shape[-1]
            line = Known(np.arange(size, dtype=F32) / 4 + start)
            made = d.op("range", [], lambda: line, start=start, step=0.25)
            made = d.reshaped(made, [*[1] * (x.rank - 1), size])
        case "triul":
            return triangle(d, x)
        case "pad":
            return pad(d, x)
        case _:
            require(x.size < 2000 and x.rank < 4)
            x, classes = d.cast(d.exactly(x), I32), d.integer(1, 12)
            semantics = exact(lambda x: (x[..., None] == np.arange(classes)).astype(np.int64))
            return d.cast(d.op("onehot", [x], semantics), F32)
    return d.op("add", [x, made], arithmetic(np.add))


MOVES = [
    *(
        view,
        view,
        reshape,
        assemble,
        copy,
        same_bytes,
        unpacked,
        interleaved,
        transpose,
        transpose,
        concat,
    ),
    *(blocked, generate, generate),
]
