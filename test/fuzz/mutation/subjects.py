"""The compiled programs that are mutated."""

import random

import numpy as np

from support.rings import lagging
from support.running import compiled
from tilec.lowering import npu
from tilec.tile_dialect.diagnostics import CompileError

from ..choices import Choices
from ..elements import FP4, HIF8, I4, SPELLING
from ..program import generate

_ATTENTION = """
    module attributes {{tile.arch = 3510}} {{
    func.func @f(%q: tensor<{m}x{d}xf16>, %k: tensor<{n}x{d}xf16>) -> tensor<{m}x{d}xf32> {{
      %s = tile.a_mul_bt %q, %k : (tensor<{m}x{d}xf16>, tensor<{n}x{d}xf16>) -> tensor<{m}x{n}xf32>
      %t = tile.tanh %s : (tensor<{m}x{n}xf32>) -> tensor<{m}x{n}xf32>
      %p = tile.cast %t : (tensor<{m}x{n}xf32>) -> tensor<{m}x{n}xf16>
      %o = tile.a_mul_b %p, %k : (tensor<{m}x{n}xf16>, tensor<{n}x{d}xf16>) -> tensor<{m}x{d}xf32>
      func.return %o : tensor<{m}x{d}xf32>
    }}
    }}"""
_MOST_OPS = 250
_UNPLACEABLE = I4, *FP4, HIF8
"""The judge lays NumPy arrays over the chip's bytes, which no array of these types has."""


def mixed_subject(seed):
    """Few random programs get a mixed leaf, and each mutated one should iterate often."""
    rng = random.Random(seed)
    m, n, d = rng.randint(16, 40), rng.randint(100, 1200), rng.choice([32, 48, 64])
    module = compiled(_ATTENTION.format(m=m, n=n, d=d))
    numbers = np.random.default_rng(seed)
    inputs = [(numbers.standard_normal((rows, d)) / 4).astype(np.float16) for rows in (m, n)]
    return (module, inputs) if any(isinstance(op, npu.CoreOp) for op in module.walk()) else None


def ring_subject(seed):
    """A pipeline on 2201, with more iterations than its rings have slots."""
    rng = random.Random(seed)
    options = {"lag": rng.randint(0, 2), "skip": rng.choice([None, 1]), "strip": 16}
    text, inputs, _ = lagging(rng.randint(17, 32), rng.randint(90, 280), columns=16, **options)
    return compiled(text), inputs


def subject(seed):
    """A module and its inputs. None if the program is refused, or does not suit the judge."""
    if seed % 8 == 7:
        return (mixed_subject if seed % 16 == 7 else ring_subject)(seed)
    program = generate(Choices(seed))
    if sum(np.size(x) for x in program.inputs) > 8_000:
        return None
    if any(f"x{SPELLING[dtype]}>" in program.text for dtype in _UNPLACEABLE):
        return None
    try:
        module = compiled(program.text, **program.options)
    except CompileError:
        return None
    return (module, program.inputs) if sum(1 for _ in module.walk()) <= _MOST_OPS else None
