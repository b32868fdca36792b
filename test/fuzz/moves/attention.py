"""Attention under masks of indices, mostly as one kernel whose small tiles make it run online."""

import operator

import numpy as np

from tilec.tile_dialect.types.shaped import round_up

from ..draft import run_block, text_of
from ..elements import F16, F32, I32, I64
from ..oracle import Known, arithmetic, continuous, exact, moved, require, summed, with_constant
from .axis_ops import reduction
from .elementwise import with_number


def _places(d, size, shape, start=0, step=1):
    line = Known(np.arange(size, dtype=I32) * step + start)
    return d.reshaped(d.op("range", [], lambda: line, start=start, step=step), shape)


def _comparison(d, batch, rows, keys):
    """Of the keys with the rows, with a length for each sequence, or with the sum of both."""
    start, step = d.integer(-rows // 2, keys // 2), d.pick([1, 1, 1, 2, -1])
    limit = _places(d, rows, [*[1] * len(batch), rows, 1], start + rows * (step < 0), step)
    if d.chance(0.4):
        lengths = d.argument([*batch, 1, 1], d.pick([I32, I64]), -3, keys + 3)
        lengths = d.cast(lengths, I32)
        limit = d.op("add", [limit, lengths], exact(np.add)) if d.chance(0.4) else lengths
    sides = d.cast(_places(d, keys, [*[1] * len(batch), 1, keys]), F32), d.cast(limit, F32)
    name = d.pick(["le", "le", "lt", "lt", "ge", "gt", "ne"])
    return lambda: d.op("cmp", sides, exact(getattr(operator, name)), predicate=name)


def _changed(d, s):
    match d.pick(["scale", "cap", "bias"]):
        case "scale":
            return d.op("muls", [s], with_constant(np.multiply, 0.25), scalar=0.25)
        case "cap":
            return with_number(d, "mins", s, np.minimum, 6.0)
        case _:
            bias = d.argument([size if d.chance(0.7) else 1 for size in s.shape])
            return d.op("add", [s, bias], arithmetic(np.add))


def _masked(d, s, masks, fill):
    if len(masks) > 1 and d.chance(0.5):
        masks = [d.op("logicaland", masks, exact(np.logical_and))]
    for mask in masks:
        if d.chance(0.3):
            hidden = d.op("logicalnot", [mask], exact(np.logical_not))
            semantics = moved(lambda c, x: np.where(c, F32.type(fill), x))
            s = d.op("where_st", [hidden, s], semantics, scalar=fill)
        else:
            semantics = moved(lambda c, x: np.where(c, x, F32.type(fill)))
            s = d.op("where_ts", [mask, s], semantics, scalar=fill)
    return s


def _attend(d, q, k, v, comparisons):
    s = d.op("a_mul_bt", [q, k], summed(lambda a, b: a @ b.swapaxes(-1, -2), q.shape[-1], F32))
    s, axis = _changed(d, s), s.rank - 1
    masks, weigh = [make() for make in comparisons], summed(np.matmul, v.shape[-2], F32)
    if d.chance(0.15):
        return d.op("a_mul_b", [_masked(d, s, masks, 0.0), v], weigh)
    s, is_safe = _masked(d, s, masks, -np.inf), d.chance(0.5)
    top = reduction(d, s, "max", axis)
    if is_safe:
        top = with_number(d, "maxs", top, np.maximum, float(np.finfo(F32).min))
    # Online, a term is the product of several exponentials, each of a rounded difference.
    e = d.op("exp", [d.op("sub", [s, top], continuous(np.subtract))], continuous(np.exp, ulps=64))
    total = reduction(d, e, "sum", axis)
    total = with_number(d, "maxs", total, np.maximum, 1.0) if is_safe else total
    return d.op("div", [d.op("a_mul_b", [e, v], weigh), total], continuous(np.divide))


def _schedule(d, batch, rows, keys, depth, width):
    block, size = d.integer(rows // 2 + 1, rows), d.pick([16, 32, 48])
    tile, stays = round_up(d.integer(block // 3 + 1, block), 2), d.pick(["streamed", "block"])
    loops = [
        *(f"i0 = {n} block {d.integer(1, n)} tile 1" for n in batch),
        f"m = {rows} block {block} tile {tile}",
        f"k1 = {depth} tile {depth} step {depth}",
        f"k = {keys} tile {size} step {d.pick([16, size])}",
        f"n = {width} tile {width}",
    ]
    operands = f"streamed, {stays}, computed, {stays}"
    return f"loops [{', '.join(loops)}], operands [{operands}], lag {d.pick([1, 1, 0])}"


def attention(d, x):
    require(d.unknown is None)
    batch, rows, keys = [2] * d.chance(0.4), d.integer(2, 40), d.integer(49, 110)
    depth, width, dtype = d.integer(2, 12), d.integer(2, 12), d.pick([F32, F16])
    q = d.refilled(d.exactly(d.cast(x, dtype)), [*batch, rows, depth])
    k = d.argument([*batch, keys, depth], dtype, -1, 1)
    # A value that is ruled out may or may not be read, so it must not be NaN.
    v = d.argument([*batch, keys, width], is_finite=True)
    comparisons = [_comparison(d, batch, rows, keys) for _ in range(d.pick([1, 1, 2, 2, 0]))]
    if d.chance(0.2):
        return _attend(d, q, k, v, comparisons)
    with d.nested() as block:
        y = _attend(d, q, k, v, comparisons)
    result = y._replace(name=d.name())

    def run(table):
        run_block(block, table)
        table[result.name] = table[y.name]

    schedule = f"#tile.schedule<{_schedule(d, batch, rows, keys, depth, width)}>"
    body = f"{text_of(block)}\n  tile.yield {y.name} : ({y.type}) -> ()"
    d.add(
        f"{result.name} = tile.kernel {{schedule = {schedule}}} -> ({y.type}) {{\n{body}\n}}", run
    )
    return result


MOVES = [attention]
