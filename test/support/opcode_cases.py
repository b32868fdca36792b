"""A program that shows what an opcode does, with the outputs that NumPy says it must give."""

from dataclasses import dataclass, field

import numpy as np

from . import tensor_type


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
