"""A random program, with its inputs, its options and the outputs that NumPy gives for it."""

from dataclasses import dataclass
from importlib import import_module
from math import prod

import numpy as np

from .draft import Draft, mentions, names, text_of, types
from .elements import BF16, F16, F32, I4, I8, I32, NARROW_FLOATS, SPELLING, as_tilec_holds, is_float
from .moves import (
    addressing,
    axis_ops,
    casts,
    chains,
    control,
    cube,
    elementwise,
    indexing,
    layout,
    memory,
    updates,
)
from .oracle import Known

_SMALL, _LARGE = 12_000, 400_000
_LARGE_MOVES = [
    *(cube.matmul, cube.linear, cube.sandwich) * 4,
    *(axis_ops.reduction, axis_ops.centred, axis_ops.softmax, elementwise.binary) * 2,
    *(elementwise.unary, elementwise.transcendental, elementwise.discontinuous, casts.cast),
    *(
        axis_ops.scan,
        axis_ops.position,
        axis_ops.pair,
        axis_ops.sort,
        cube.scaled_matmul,
        casts.by_mode,
    ),
    *(casts.moved_narrow, layout.transpose, layout.view, layout.reshape, layout.assemble),
    *(layout.concat, indexing.gather, memory.update, control.loop, *[chains.chain] * 3),
    *(*addressing.MOVES[::2], *updates.MOVES[::3]),
]
_UNKNOWN_MOVES = [
    *(*elementwise.MOVES, casts.cast, casts.cast, casts.by_mode, casts.through_narrow),
    *(
        axis_ops.reduction,
        axis_ops.reduction,
        axis_ops.centred,
        axis_ops.softmax,
        cube.matmul,
        cube.linear,
    ),
    *(layout.transpose, layout.concat, indexing.gather, control.loop, control.branch, control.call),
    *[chains.chain] * 4,
]
_FOR_MIXING = 0.2
"""The share of 3510's programs that have nothing to keep them from being one mixed kernel."""
_MOST_TILES = 12
"""For one tensor, if tiles are forced. Each tile is interpreted again after every pass."""


@dataclass(frozen=True)
class Program:
    text: str
    inputs: list
    expected: list[Known]
    """The results, then the memref arguments that are written."""
    options: dict
    """For `TileCompile`."""
    tuning: int
    """A seed for tuned tiles, or 0 for none."""
    by_hand: tuple = ()
    """Which of "kernels" and "schedules" to make at random, in the compiler's place."""

    @property
    def features(self):
        """Those that a run counts."""
        arrays = [*map(np.asarray, self.inputs), *(known.data for known in self.expected)]
        has = {
            "a NaN or an infinity in or out": not all(np.isfinite(x).all() for x in arrays),
            "a float of 8 bits or fewer": any(SPELLING[x] in self.text for x in NARROW_FLOATS),
            "a loop or a branch": "scf." in self.text,
            "several outputs": len(self.expected) > 1,
            "a result that overwrites an argument": "tile.overwrites" in self.text,
            "a run-time size": "?" in self.text,
            "an output that is compared bit for bit": any(
                is_float(known.data.dtype) and known.is_bitwise for known in self.expected
            ),
            "only exact outputs": all(known.error is None for known in self.expected),
        }
        return [feature for feature, holds in has.items() if holds]

    def mismatch(self, outputs):
        for number, (known, output) in enumerate(zip(self.expected, outputs, strict=True)):
            if wrong := known.mismatch(output):
                return f"output {number} {wrong}"
        return None


def _small_shape(d):
    rank = d.pick([2, 2, 2, 1, 3, 3, 4])
    return [d.size({1: 2000, 2: 90, 3: 18, 4: 9}[rank]) for _ in range(rank)]


def _large_shape(d):
    """Of the kinds that are compiled differently: square, tall, a few long rows, batched."""
    most = d.pick([(640, 600), (3000, 130), (40, 9000), (3, 130_000), (8, 380, 130)])
    return [d.pick([size, size, 2 ** (size.bit_length() - 1)]) for size in map(d.size, most)]


def _grown(d, tile, most):
    """The tile, enlarged until no tensor takes too many. Empty if it has over `most` elements."""
    shapes = [(1, *shape) for shape in d.shapes]

    def count(tile):
        return max(prod(x[:-2]) * prod(-(-a // b) for a, b in zip(x[-2:], tile)) for x in shapes)

    for _ in range(6 if tile else 0):
        if count(tile) <= _MOST_TILES:
            return tuple(tile) if prod(tile[:2]) <= most else ()
        tile = [2 * size - 1 for size in tile]
    return ()


def generate(choices, only=()):
    """With `only`, the program has just the moves of those files of `moves/`."""
    arch, is_large = choices.pick([2201, 3510]), choices.chance(0.06)
    d = Draft(choices, arch, _LARGE if is_large else _SMALL)
    shape = _large_shape(d) if is_large else _small_shape(d)
    if d.chance(0.1) and (size := d.pick(shape)) > 1 and prod(shape) < 150 * size:
        d.unknown = size
    d.moves = _UNKNOWN_MOVES if d.unknown else _LARGE_MOVES if is_large else control.MOVES
    is_for_mixing = arch == 3510 and not d.unknown and d.chance(_FOR_MIXING)
    d.moves = [cube.beside_matmuls] if is_for_mixing else d.moves
    if only:
        d.unknown, is_for_mixing = None, False
        d.moves = [move for name in only for move in import_module(f"fuzz.moves.{name}").MOVES]
    d.has_non_finite = d.chance(0.4)
    dtypes = [F32, F32, F32, F16, F16, BF16, I32]
    if d.chance(0.2):
        dtypes = NARROW_FLOATS if arch == 3510 else [*dtypes, I8, I4]
    d.values.append(d.argument(shape, d.pick(dtypes)))
    steps = d.pick([1, 1, 2] if is_large else [1, 1, 1, 1, 1, 2, 2, 2, 3, 5])
    vec_tile = [d.integer(1, 24), d.integer(8, 90)] if d.chance(0.4) else []
    cube_tile = [d.integer(5, 70) for _ in "mnk"] if d.chance(0.35) else []
    tuning, mix_cores = d.chance(0.3) * d.integer(1, 99), not d.chance(0.1)
    if is_for_mixing:
        vec_tile, cube_tile, mix_cores, steps = [], [], True, 1
    while choices.next_step(steps):
        x = d.pick(d.values) if d.chance(0.25) else d.values[-1]
        control.extended(d, x)
        d.results += [x] * d.chance(0.1)
    results = [*d.results, d.values[-1], *(x for x in d.values[:-1] if _is_unused(d, x))]
    options = {
        "vec_tile": _grown(d, vec_tile, 5000),
        "cube_tile": _grown(d, cube_tile, 128 * 128),
        "mix_cores": mix_cores,
    }
    return finished(d, results, options, tuning, _overwritten(d, results))


def _overwritten(d, results):
    """For each result, the number of an argument of its type that it overwrites, or -1."""
    free, numbers = [x for x in d.arguments if "?" not in x.type], []
    for y in results:
        alike = [x for x in free if x.type == y.type]
        if alike and d.chance(0.8 if y in d.updated else 0.25):
            x = d.updated[y] if d.updated.get(y) in alike and d.chance(0.9) else d.pick(alike)
            free.remove(x)
            numbers.append(d.arguments.index(x))
        else:
            numbers.append(-1)
    return numbers


def finished(d, results, options, tuning=0, overwritten=()):
    stated = f"attributes {{tile.overwrites = array<i64: {str(overwritten)[1:-1]}>}} "
    stated *= max(overwritten, default=-1) >= 0
    parameters = ", ".join(f"{x.name}: {x.type}" for x in d.arguments)
    text = f"""module attributes {{tile.arch = {d.arch}}} {{
{"".join(d.functions)}func.func @f({parameters}) -> ({types(results)}) {stated}{{
{text_of(d.block)}
  func.return {names(results)} : {types(results)}
}}
}}
"""
    given = (d.inputs[x.name] for x in d.arguments)
    inputs = [as_tilec_holds(x.data) if isinstance(x, Known) else x for x in given]
    outputs = [*results, *(x for x in d.arguments if x in d.written)]
    return Program(text, inputs, [d.table[x.name] for x in outputs], options, tuning)


def _is_unused(d, x):
    return mentions(text_of(d.block)).count(x.name) == 1 and x not in d.arguments
