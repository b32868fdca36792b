"""Cases of one op in a leaf that is written by hand."""

import numpy as np

from . import tensor_type
from .opcode_cases import Case


def memref(x):
    return tensor_type(x).replace("tensor", "memref")


def ub(x):
    return tensor_type(x)[:-1] + ", #tile.space<ub>>"


def at(target, offsets, part):
    """`target` with `part` written at the offsets."""
    target = target.copy()
    target[tuple(slice(n, n + size) for n, size in zip(offsets, part.shape))] = part
    return target


def on_tiles(opcode, xs, valids, attributes, shape, expected, tile=ub):
    """The op on the valid corners of tiles. The valid part of each result is stored over -1.

    `expected` is an array, or a tuple of them. `attributes` may start with `, %two`, an index.
    """
    expected = expected if isinstance(expected, tuple) else (expected,)
    xs = [np.ascontiguousarray(x) for x in xs]
    ys = [np.full(shape, -1, due.dtype) for due in expected]
    origin = [0] * len(shape)
    parameters = [f"%x{n}: {memref(x)}" for n, x in enumerate(xs)]
    parameters += [f"%y{n}: {memref(y)}" for n, y in enumerate(ys)]
    operands, results = (
        ", ".join(f"%{c}{n}" for n in range(len(v))) for c, v in zip("tr", (xs, ys))
    )
    given = ", ".join([*map(tile, xs), *["index"] * ("%two" in attributes)])
    lines = [
        "%two = arith.constant 2 : index",
        *(
            f"%t{n} = tile.copy_in %x{n}{[0] * x.ndim} valid {valid} : ({memref(x)}) -> {tile(x)}"
            for n, (x, valid) in enumerate(zip(xs, valids))
        ),
        f"{results} = tile.{opcode} {operands} {attributes} : ({given}) -> "
        f"({', '.join(map(tile, ys))})",
        *(
            f"tile.copy_out %r{n}, %y{n}{origin} : ({tile(y)}, {memref(y)}) -> ()"
            for n, y in enumerate(ys)
        ),
    ]
    text = "\n".join([f"func.func @f({', '.join(parameters)}) {{", *lines, "func.return", "}"])
    return Case(opcode, text, [*xs, *ys], [at(y, origin, due) for y, due in zip(ys, expected)])


def misuse(use, operands, results, message):
    """One op on the arguments %x, %y, %z and %w, and the message that refuses it."""
    results = [results] if isinstance(results, str) else results
    parameters = ", ".join(f"%{name}: {type_}" for name, type_ in zip("xyzw", operands))
    names = f"%r:{len(results)} = " if results else ""
    op = f"{names}tile.{use} : ({', '.join(operands)}) -> ({', '.join(results)})"
    return f"func.func @f({parameters}) {{\n{op}\nfunc.return\n}}", message


def t(shape, space=None):
    return f"tensor<{shape}, #tile.space<{space}>>" if space else f"tensor<{shape}>"
