"""The example programs at other sizes, and inputs for them."""

import re

import numpy as np

from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.shaped import Shaped

from . import EXAMPLES


def resized(name, sizes):
    """The text of an example, with each extent that is a key of `sizes` replaced."""
    text = (EXAMPLES / f"{name}.mlir").read_text()
    return re.sub(r"(?<=[<x])\d+(?=x)", lambda n: str(sizes.get(int(n[0]), n[0])), text)


def normal_inputs(module):
    rng, shapes = np.random.default_rng(0), map(Shaped.of, entry_function(module).args)
    return [rng.standard_normal(x.shape).astype(x.dtype.numpy) for x in shapes]
