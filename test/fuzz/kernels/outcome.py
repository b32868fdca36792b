"""What checking one program has shown."""

from typing import NamedTuple

import numpy as np


class Outcome(NamedTuple):
    source: str
    problem: str | None
    is_refused: bool = False


def difference(found, due):
    """The first one between two lists of values, in words. NaNs are equal."""
    for number, (x, y) in enumerate(zip(found, due, strict=True)):
        if not np.array_equal(x, y, equal_nan=True):
            return f"value {number} is\n{x}\nand in NumPy\n{y}"
    return None
