"""Programs that show what an opcode does, with NumPy's outputs, and what it refuses."""

from dataclasses import dataclass, field

import numpy as np

from . import memref_type, tensor_type
from .leaves import in_full, leaf


@dataclass(frozen=True)
class Case:
    opcode: str
    text: str
    inputs: list
    expected: list
    """The results, then the memref arguments that are written."""
    archs: tuple = (2201, 3510)
    """On any other chip, compiling must fail with that chip's name."""
    rtol: float = 0
    atol: float = 0
    tiles: dict = field(default_factory=dict)
    """Options for `TileCompile`."""
    ranks: int | None = None
    """With a number, the inputs and the outputs have a leading axis of that size."""


# These divide no axis of most cases, and make a reduction or a K take several tiles.
SMALL_TILES = {"vec_tile": (4, 24), "cube_tile": (8, 16, 32)}


def on_tensors(opcode, inputs, attributes, expected, tiles=SMALL_TILES, **options):
    """The case of one op on whole tensors. `expected` is an array, or a tuple of them."""
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    inputs = [np.ascontiguousarray(x) for x in inputs]
    names = [f"%in{n}" for n in range(len(inputs))]
    results = ", ".join(f"%out{n}" for n in range(len(expected)))
    given, due = (", ".join(map(tensor_type, arrays)) for arrays in (inputs, expected))
    parameters = ", ".join(f"{name}: {tensor_type(x)}" for name, x in zip(names, inputs))
    text = f"""
        func.func @f({parameters}) -> ({due}) {{
          {results} = tile.{opcode} {", ".join(names)} {attributes} : ({given}) -> ({due})
          func.return {results} : {due}
        }}"""
    return Case(opcode, text, inputs, expected, tiles=tiles, **options)


def ub(x):
    return tensor_type(x)[:-1] + ", #tile.space<ub>>"


def at(target, offsets, part):
    """`target` with `part` written at the offsets."""
    target = target.copy()
    target[tuple(slice(n, n + size) for n, size in zip(offsets, part.shape, strict=True))] = part
    return target


def placed(x, shape, *offsets):
    """An output of `in_leaf` after `x` has been stored at the offsets."""
    return at(np.full(shape, -7).astype(x.dtype), offsets, x)


def on_tiles(opcode, xs, valids, attributes, shape, expected, tile=ub):
    """The op on the valid corners of tiles. The valid part of each result is stored over -1.

    `expected` is an array, or a tuple of them. `attributes` may start with `, %two`, an index.
    """
    expected = expected if isinstance(expected, tuple) else (expected,)
    xs = [np.ascontiguousarray(x) for x in xs]
    ys = [np.full(shape, -1, due.dtype) for due in expected]
    origin = [0] * len(shape)
    parameters = [f"%x{n}: {memref_type(x)}" for n, x in enumerate(xs)]
    parameters += [f"%y{n}: {memref_type(y)}" for n, y in enumerate(ys)]
    operands, results = (
        ", ".join(f"%{c}{n}" for n in range(len(v))) for c, v in zip("tr", (xs, ys))
    )
    given = ", ".join([*map(tile, xs), *["index"] * ("%two" in attributes)])
    lines = [
        "%two = arith.constant 2 : index",
        *(
            f"%t{n} = tile.copy_in %x{n}{[0] * x.ndim} valid {valid} "
            f": ({memref_type(x)}) -> {tile(x)}"
            for n, (x, valid) in enumerate(zip(xs, valids))
        ),
        f"{results} = tile.{opcode} {operands} {attributes} : ({given}) -> "
        f"({', '.join(map(tile, ys))})",
        *(
            f"tile.copy_out %r{n}, %y{n}{origin} : ({tile(y)}, {memref_type(y)}) -> ()"
            for n, y in enumerate(ys)
        ),
    ]
    text = "\n".join([f"func.func @f({', '.join(parameters)}) {{", *lines, "func.return", "}"])
    return Case(opcode, text, [*xs, *ys], [at(y, origin, due) for y, due in zip(ys, expected)])


def in_leaf(opcode, body, inputs, expected, subgraph=0, **options):
    """The case of a program that writes its last arguments, which `expected` gives in full.

    They start as -7 throughout.
    """
    expected = list(expected) if isinstance(expected, tuple) else [expected]
    arrays = [
        *map(np.ascontiguousarray, inputs),
        *(np.full(x.shape, -7).astype(x.dtype) for x in expected),
    ]
    return Case(opcode, leaf(body, arrays, subgraph), arrays, expected, **options)


def misuse(opcode, operands, results, message, attributes="", offsets=()):
    """One op on function arguments, and the message that refuses it.

    Types are the short ones of `leaves`, or `gm<..>` for a memref, with spaces between them.
    """
    given, due = (
        [in_full(type_).replace("gm<", "memref<") for type_ in types.split()]
        for types in (operands, results)
    )
    names = [f"%a{n}" for n in range(len(given))]
    used = ", ".join(name + place for name, place in zip(names, [*offsets, *[""] * len(names)]))
    start = f"%r:{len(due)} = " if due else ""
    text = f"""
        func.func @f({", ".join(f"{name}: {type_}" for name, type_ in zip(names, given))}) {{
          {start}tile.{opcode} {used} {attributes} : ({", ".join(given)}) -> ({", ".join(due)})
          func.return
        }}"""
    return text, message
