"""The index family. Expectations are loops over the indices, in row-major order."""

import ml_dtypes
import numpy as np

from support import memref_type, tensor_type
from support.opcode_cases import SMALL_TILES, Case, on_tensors

rng = np.random.default_rng(0)


def data(*shape, dtype=np.float32):
    """Small whole numbers, so that every sum and product is exact."""
    return rng.integers(-4, 5, shape).astype(dtype)


def picks(end, *shape, dtype=np.int32, start=0):
    return rng.integers(start, end, shape).astype(dtype)


def in_place(opcode, inputs, attributes, expected, tiles=SMALL_TILES):
    """A store of whole memrefs."""
    parameters = ", ".join(f"%in{n}: {memref_type(x)}" for n, x in enumerate(inputs))
    names, types = ", ".join(f"%in{n}" for n in range(len(inputs))), map(memref_type, inputs)
    text = f"""
        func.func @f({parameters}) {{
          tile.{opcode} {names} {attributes} : ({", ".join(types)}) -> ()
          func.return
        }}"""
    return Case(opcode, text, inputs, [expected], tiles=tiles)


def among_loads(opcode, inputs, places, attributes, expected, placed=True):
    """The op among loads and a store. A place is "gm", or the valid shape of a tile to load.

    Unless it is `placed`, the compiler chooses the spaces and the subgraphs.
    """
    mark = "{subgraph = 0}" if placed else ""

    def tile_type(array):
        return tensor_type(array)[:-1] + (", #tile.space<ub>>" if placed else ">")

    lines, names, types = [], [], []
    for n, (array, place) in enumerate(zip(inputs, places)):
        names.append(f"%in{n}" if place == "gm" else f"%t{n}")
        types.append(memref_type(array) if place == "gm" else tile_type(array))
        if place != "gm":
            load = f"tile.copy_in %in{n}{[0] * array.ndim} valid {list(place or array.shape)}"
            lines.append(f"%t{n} = {load} {mark} : ({memref_type(array)}) -> {types[n]}")
    merged = ", ".join(filter(None, (attributes, mark[1:-1])))
    op = f"tile.{opcode} {', '.join(names)} {{{merged}}} : ({', '.join(types)})"
    if opcode in ("index_put", "index_add", "index_outcast"):
        lines.append(f"{op} -> ()")
    else:
        result, out = tile_type(expected), f"%in{len(inputs)}{[0] * expected.ndim}"
        lines.append(f"%r = {op} -> {result}")
        lines.append(f"tile.copy_out %r, {out} {mark} : ({result}, {memref_type(expected)}) -> ()")
        inputs = [*inputs, np.zeros_like(expected)]
    parameters = ", ".join(f"%in{n}: {memref_type(x)}" for n, x in enumerate(inputs))
    text = "\n".join([f"func.func @f({parameters}) {{", *lines, "func.return }"])
    return Case(opcode, text, inputs, [expected])


def only(array, *corner):
    """Zero outside a corner, which a tile with that valid shape does not store."""
    result = np.zeros_like(array)
    result[tuple(map(slice, corner))] = array[tuple(map(slice, corner))]
    return result


def gathered(x, indices, axis):
    result = np.empty(indices.shape, x.dtype)
    for p in np.ndindex(indices.shape):
        result[p] = x[(*p[:axis], indices[p], *p[axis + 1 :])]
    return result


def scattered(x, indices, source, axis, join=lambda old, new: new):
    result = x.copy()
    for p in np.ndindex(indices.shape):
        q = (*p[:axis], indices[p], *p[axis + 1 :])
        result[q] = join(result[q], source if np.isscalar(source) else source[p])
    return result


def added(x, source, indices, axis, alpha=1):
    result = x.copy()
    for j, index in enumerate(indices):
        result.swapaxes(0, axis)[index] += alpha * source.swapaxes(0, axis)[j]
    return result


def put(x, values, *vectors, accumulate=False):
    result = x.copy()
    for value, *place in zip(values, *vectors):
        result[tuple(place)] = value + accumulate * result[tuple(place)]
    return result


def cached(source, indices, cache, mode, block_size=None):
    result, width, c0 = cache.copy(), cache.shape[-1], 32 // cache.itemsize
    for (p, q), row in zip(np.ndindex(indices.shape), source.reshape(-1, width)):
        if (t := indices[p, q]) < 0:
            continue
        if mode == "pa_bsnd":
            result.reshape(-1, width)[t] = row
        elif mode == "pa_nz":
            pages = result.reshape(-1, width // c0, block_size, c0)
            pages[t // block_size, :, t % block_size] = row.reshape(-1, c0)
        else:
            result[p, 0, t] = row
    return result


def outcast(make, source, indices, cache, mode, *places):
    attributes = f'cache_mode = "{mode}", block_size = 4'
    expected = cached(source, indices, cache, mode, 4)
    if places:
        return make("index_outcast", [source, indices, cache], places, attributes, expected)
    return make("index_outcast", [source, indices, cache], f"{{{attributes}}}", expected)


ALL = ()
x, cube, table, long = data(9, 50), data(3, 9, 10), data(5000, 80), data(3, 60_000)
rows, grid, tokens = picks(9, 7), picks(9, 2, 3, dtype=np.int64), picks(5000, 2, 3, 11)
WINDOW, slices, in_window = "axes = [1], origin = [1, 0, 3]", data(2, 7, 6), cube.copy()
for number, row in enumerate(rows):
    in_window[1:, row, 3:9] = slices[:, number]
columns, down, far = picks(50, 6, 70), picks(9, 12, 30), picks(60_000, 2, 30)
far[:, 25:] = far[:, :5]
spread, few = data(6, 71), data(3, 30)
pages, slots = np.array([[2, 0, 1]], np.int32), picks(9, 1, 7)
paged = x[[pages[0, t // 3] * 3 + t % 3 for t in slots[0]], 8:48]
PAGED = "block_size = 3, column_offset = 8"
PAGED_MATMUL = f"""
    func.func @f(%x: memref<9x50xf32>, %i: memref<1x7xi32>, %table: memref<1x3xi32>,
                 %q: memref<7x40xf32>, %out: memref<7x7xf32>) {{
      %k = tile.gather_in_l1 %x, %i, %table {{{PAGED}}}
        : (memref<9x50xf32>, memref<1x7xi32>, memref<1x3xi32>) -> tensor<7x40xf32>
      %t = tile.copy_in %q[0, 0] : (memref<7x40xf32>) -> tensor<7x40xf32>
      %s = tile.a_mul_bt %t, %k : (tensor<7x40xf32>, tensor<7x40xf32>) -> tensor<7x7xf32>
      tile.copy_out %s, %out[0, 0] : (tensor<7x7xf32>, memref<7x7xf32>) -> ()
      func.return
    }}"""
scores = x[:7, :40] @ paged.T
seven, turns = data(7, 50), picks(12, 2, 5, start=-2)
new_rows, own_rows = data(2, 5, 1, 32, dtype=np.float16), data(2, 1, 5, 32, dtype=np.float16)
cache, own_caches = data(3, 4, 1, 32, dtype=np.float16), data(2, 1, 12, 32, dtype=np.float16)
flat_rows, flat_cache = new_rows.reshape(10, 32), cache.reshape(12, 32)
pair = picks(3, 20, dtype=np.uint8), picks(9, 20, dtype=np.int64)
twenty, many, updates = data(20, 10), picks(5000, 700), data(700, 80)
deep, deeper = data(2, 1, 2, 9, 5, dtype=np.float16), data(2, 1, 2, 7, 5, dtype=np.float16)
deep_sum = added(deep, deeper, rows, 3, 2)
sums, at_zero = np.array([256, 0], ml_dtypes.bfloat16), np.zeros(100, np.int32)
# In bf16, 256 + 1 is 256. Only a sum that is rounded once gets to 356.
ones, total = np.ones(100, ml_dtypes.bfloat16), np.array([356, 0], ml_dtypes.bfloat16)

CASES = [
    on_tensors("gather", [table, tokens], "{axis = 0}", table[tokens], tiles={}),
    on_tensors("gather", [long, far], "{axis = -1}", long[:, far]),
    among_loads("gather", [x, rows], ["gm", "gm"], "axis = 0", x[rows]),
    among_loads(
        "gather", [cube, grid], ["gm", (2, 2)], "axis = 1", only(cube[:, grid], 3, 2, 2), False
    ),
    among_loads("gather", [x, rows], [(9, 20), "gm"], "", only(x[rows], 7, 20), False),
    on_tensors("gather_from_ub", [x, columns], "{axis = 1}", x[:, columns]),
    among_loads(
        "gather_from_ub", [cube, grid], [ALL, (1, 3)], "axis = 1", only(cube[:, grid], 3, 1)
    ),
    on_tensors("gather_element", [x, down], "{axis = 0}", gathered(x, down, 0)),
    on_tensors("gather_element", [long, far], "{axis = -1}", gathered(long, far, 1)),
    on_tensors("gather_mask_buildin", [long], "{pattern = 5}", long[:, 2::4], tiles={}),
    on_tensors("gather_mask", [x], "{pattern = 2}", x[:, 1::2]),
    among_loads("gather_mask", [x], [(9, 13)], "pattern = 1", only(x[:, ::2], 9, 7)),
    on_tensors("gather_in_ub", [x, slots, pages], f"{{{PAGED}}}", paged),
    among_loads("gather_in_ub", [x, slots, pages], ["gm"] * 3, PAGED, paged),
    Case("gather_in_l1", PAGED_MATMUL, [x, slots, pages, x[:7, :40], x[:7, :7]], [scores]),
    on_tensors("scatter", [x, columns, spread], "{axis = 1}", scattered(x, columns, spread, 1)),
    on_tensors("scatter", [long, far, few], "{axis = 1}", scattered(long, far, few, 1)),
    on_tensors(
        "scatter",
        [long, far, few],
        '{axis = 1, reduce = "multiply"}',
        scattered(long, far, few, 1, np.multiply),
    ),
    on_tensors("scatter", [sums, at_zero, ones], '{axis = 0, reduce = "add"}', total),
    on_tensors(
        "scatter_element",
        [long, far],
        "{axis = 1, reduce = 1, scalar = 2.0}",
        scattered(long, far, 2, 1, np.add),
    ),
    on_tensors("scatter_scalar", [x, down], "{axis = 0, scalar = 9}", scattered(x, down, 9, 0)),
    on_tensors("scatter_update", [seven, rows], "", put(0 * x, seven, rows)),
    among_loads("scatter_update", [seven, rows], [ALL, (5,)], "", put(0 * x, seven, rows[:5])),
    on_tensors(
        "index_add_ub",
        [x[:6], spread[:, :70], columns[0]],
        "{axis = 1, alpha = 2.0}",
        added(x[:6], spread[:, :70], columns[0], 1, 2),
    ),
    on_tensors("index_add_ub", [x, seven, rows], "{axis = 0}", added(x, seven, rows, 0)),
    on_tensors("index_add", [deep, deeper, rows], "{axis = 3, alpha = 2}", deep_sum),
    in_place("index_add", [deep, deeper, rows], "{axis = 3, alpha = 2}", deep_sum),
    on_tensors("index_add", [sums, ones, at_zero], "", total),
    in_place(
        "index_add", [table, updates, many], "{alpha = -2}", added(table, updates, many, 0, -2), {}
    ),
    among_loads(
        "index_add", [x, seven, rows], ["gm", (4, 50), ALL], "", added(x, seven, rows[:4], 0)
    ),
    on_tensors("index_put", [cube, twenty, *pair], "", put(cube, twenty, *pair)),
    in_place(
        "index_put",
        [cube, twenty, *pair],
        "{accumulate}",
        put(cube, twenty, *pair, accumulate=True),
    ),
    among_loads(
        "index_put", [x, seven, rows], ["gm", ALL, (5,)], "", put(x, seven, rows[:5]), False
    ),
    on_tensors("index_put", [cube, slices, rows], f"{{{WINDOW}}}", in_window),
    in_place("index_put", [cube, slices, rows], f"{{{WINDOW}}}", in_window),
    among_loads("index_put", [cube, slices, rows], ["gm", ALL, ALL], WINDOW, in_window),
    outcast(on_tensors, new_rows, turns, cache, "pa_bsnd"),
    outcast(in_place, flat_rows, turns.astype(np.int16), flat_cache, "pa_nz"),
    outcast(in_place, own_rows, turns, own_caches, "pa_bnsd"),
    outcast(among_loads, new_rows, turns, flat_cache, "pa_bsnd", ALL, ALL, "gm"),
    outcast(in_place, flat_rows, turns, cache, "pa_bsnd"),
    outcast(among_loads, flat_rows, turns, cache, "pa_nz", ALL, ALL, "gm"),
    outcast(among_loads, own_rows, turns, own_caches, "any", "gm", "gm", "gm"),
]


def misuse_on_tensors(opcode, inputs, attributes, result, message):
    return on_tensors(opcode, inputs, attributes, result).text, message


MISUSES = [
    misuse_on_tensors("gather", [x, x[0]], "", x, "indices must be i32, i64, not f32"),
    misuse_on_tensors("gather_from_ub", [x, rows], "{axis = 2}", x, "has no axis 2"),
    misuse_on_tensors(
        "gather_element", [x, down], "{axis = 1}", data(12, 30), "larger than x 9x50xf32 on axis 0"
    ),
    misuse_on_tensors(
        "gather_mask", [x], "{pattern = 3}", x, "the stride 4 does not divide rows of 50"
    ),
    misuse_on_tensors("gather_mask_buildin", [x], "{pattern = 0}", x, "'pattern' must be 1 to 7"),
    misuse_on_tensors(
        "gather_in_ub", [x, slots, pages], "{block_size = 0}", paged, "at least 1, not 0"
    ),
    misuse_on_tensors(
        "gather_in_l1", [x[:, :40], slots, pages], f"{{{PAGED}}}", paged, "columns 8 to 48"
    ),
    misuse_on_tensors("scatter", [x, columns, few], "{axis = 1}", x, "larger than the source"),
    misuse_on_tensors(
        "scatter_element", [x, down], '{scalar = 1, reduce = "max"}', x, "'reduce' must be one"
    ),
    misuse_on_tensors("scatter_scalar", [x, rows], "{scalar = 1}", x, "differ in rank"),
    misuse_on_tensors("scatter_update", [x, rows], "", x, "the indices must have shape 9, not 7"),
    misuse_on_tensors(
        "index_add_ub", [x, x, rows], "", x, "the source must have shape 7x50, not 9x50"
    ),
    misuse_on_tensors(
        "index_add", [x, seven, grid], "", x, "the indices must have shape ?, not 2x3"
    ),
    *(
        misuse_on_tensors("index_put", [cube, slices, rows], attributes, cube, message)
        for attributes, message in {
            "{axes = [3]}": "must name another axis",
            "{origin = [0, 0, 0]}": "'origin' needs 'axes'",
            "{axes = [1], origin = [0, 1, 0]}": "with 0 on the indexed axes",
            "{axes = [1], origin = [2, 0, 0]}": "reach past the end",
        }.items()
    ),
    misuse_on_tensors(
        "index_put", [x[0], seven[:, 0], rows, rows], "", x[0], "too few axes for 2 index"
    ),
    misuse_on_tensors(
        "index_outcast",
        [flat_rows, turns, flat_cache],
        '{cache_mode = "pa_nz"}',
        flat_cache,
        "'block_size' is missing",
    ),
]
