"""The copy, alloc and sync families: memrefs that are written in place, and tiles cut by hand."""

import numpy as np

from ..draft import Value
from ..elements import F32
from ..oracle import Known, continuous, finite, moved, require
from .layout import placed


def _memref(x, name):
    return Value(name, x.type.replace("tensor", "memref"), x.shape, x.dtype)


def _memory(d, x):
    """A memref of x's type with something in it: an argument, which may be in use, or a new one."""
    require(d.unknown is None)
    name = f"%in{len(d.arguments)}"
    used = [y for y in d.arguments if y.type == _memref(x, name).type]
    if used and d.chance(0.7):
        return d.pick(used)
    if d.chance(0.6):
        return d.parameter(_memref(x, name), Known(d.contents(x.shape, x.dtype)))
    memory = _memref(x, d.name())
    blank = Known(np.zeros(x.shape, x.dtype))
    d.add(
        f"{memory.name} = memref.alloc() : {memory.type}", lambda t: t.update({memory.name: blank})
    )
    _store(d, x, memory)
    return memory


def _store(d, x, memory):
    d.op("assemble", [x, memory], lambda x, _: x, [0] * x.rank, into=memory)


def _load(d, memory):
    return d.view(memory, (slice(None),) * memory.rank)


def update(d, x):
    """Reads and writes windows of one memref, in an order that matters."""
    x = d.cast(x, F32) if d.chance(0.6) else x
    memory = _memory(d, x)
    for _ in range(d.integer(1, 3)):
        _update_window(d, x, memory)
        if x.dtype == F32 and d.chance(0.4):
            d.values.append(x := d.op("sub", [_load(d, memory), x], continuous(np.subtract)))
    return _load(d, memory)


def _update_window(d, x, memory):
    offsets, window = d.window(x.shape)
    part = d.view(d.pick([x, memory]), tuple(slice(at.stop - at.start) for at in window))
    mode = d.pick([None, None, "add", "max", "min"]) if x.dtype == F32 else None
    join = {"add": np.add, "max": np.maximum, "min": np.minimum}.get(mode)

    def semantics(part, whole):
        old = moved(lambda x: x[window])(whole)
        joined = continuous(join)(old, part) if mode else part
        if mode == "add":
            # Atomic adds may come in any order, so only those that cannot round will do.
            require(joined.error is None and (finite(part.wide) * 64 % 1 == 0).all())
            require(np.array_equal(joined.wide, old.wide + part.wide, equal_nan=True))
        return moved(lambda whole, part: placed(whole, window, part))(whole, joined)

    stated = {"mode": mode} if mode else {}
    d.op(
        "atomic_rmw" if mode else "assemble",
        [part, memory],
        semantics,
        offsets,
        into=memory,
        **stated,
    )


def by_hand(d, x):
    """A loop over tiles of rows. It keeps several live, which may be too large for ub together."""
    x = d.cast(d.ranked(x, 2, 2), F32)
    (rows, columns), live = x.shape, d.integer(1, 5)
    require(columns <= 2000)
    source, target = _memory(d, x), _memory(d, x)
    _store(d, x, source)
    roomy = 11_000 // (-(-columns // 8) * 8)
    height = roomy if d.chance(0.4) else min(roomy, d.integer(-(-rows // 6), rows))
    require(rows <= 12 * height)
    is_placed, n, gm = d.chance(0.6), d.name(), source.type
    tile = f"tensor<{height}x{columns}xf32{', #tile.space<ub>' * is_placed}>"
    subgraph = f" {{subgraph = {n[2:]}}}" if is_placed and d.chance(0.5) else ""
    flag = '{src_pipe = "MTE2", dst_pipe = "V", event_id = 0} : () -> ()'
    syncs = [[], ["tile.bar_v : () -> ()"], ["tile.bar_all : () -> ()"]]
    syncs.append([f"tile.sync_src {flag}", f"tile.sync_dst {flag}"])
    place = f"{source.name}[{n}_row, 0]"
    load = f"{n}_t0 = tile.copy_in {place} valid [{n}_h, {columns}] : ({gm}) -> {tile}"
    if is_placed and d.chance(0.4):
        load = f"""{n}_empty = tile.ub_alloc : () -> {tile}
  {n}_all = tile.ub_copy_in {place}, {n}_empty[0, 0] valid [{n}_h, {columns}]
    : ({gm}, {tile}) -> {tile}
  {n}_t0 = tile.view {n}_all[0, 0] valid [{n}_h, {columns}] : ({tile}) -> {tile}"""
    body = [
        f"{n}_left = arith.subi {n}_end, {n}_row : index",
        f"{n}_h = arith.minsi {n}_left, {n}_step : index",
        load,
        *(d.pick(syncs) if subgraph else []),
        *(
            f"{n}_t{k + 1} = tile.subs {n}_t{k} {{scalar = {k}.5, reverse}} : ({tile}) -> {tile}"
            for k in range(live)
        ),
        *(
            f"{n}_t{live + k + 1} = tile.sub {n}_t{live - 1 - k}, {n}_t{live + k}"
            f" : ({tile}, {tile}) -> {tile}"
            for k in range(live)
        ),
        f"tile.copy_out {n}_t{2 * live}, {target.name}[{n}_row, 0] : ({tile}, {gm}) -> ()",
    ]

    def run(table):
        tiles = [table[source.name]]
        for k in range(live):
            tiles.append(continuous(lambda x, k=k: k + 0.5 - x)(tiles[-1]))
        for k in range(live):
            tiles.append(continuous(np.subtract)(tiles[live - 1 - k], tiles[-1]))
        table[target.name] = tiles[-1]

    bounds = {"start": 0, "end": rows, "step": height}
    lines = [f"{n}_{name} = arith.constant {value} : index" for name, value in bounds.items()]
    lines.append(f"scf.for {n}_row = {n}_start to {n}_end step {n}_step {{")
    d.add("\n".join([*lines, *("  " + line for line in body), "}" + subgraph]), run)
    d.written.append(target)
    return _load(d, target)


MOVES = [update, update, by_hand, by_hand]
