"""Programs with both cube and vector work, for 3510."""

import numpy as np

from tilec.lowering import npu
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.program import entry_function

from . import tensor


def on_3510(text):
    aliases, start, rest = text.partition("func.func")
    return f"{aliases}builtin.module attributes {{tile.arch = 3510}} {{\n{start}{rest}\n}}"


def hazards_without(module, ops, *inputs):
    """The kinds of hazard that a compiled module has while some of its ops are taken out."""
    places = [(op.parent, op.next_op, op) for op in ops]
    for op in ops:
        op.detach()
    run = simulate(module, entry_function(module), inputs, chip_of(module), values=False)
    for block, following, op in reversed(places):
        block.insert_op_before(op, following)
    return {hazard.kind for hazard in run.hazards}


def is_mixed(module):
    return any(isinstance(op, npu.CoreOp) for op in module.walk())


def normal(*shapes, dtype=np.float16):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def attention(batch, rows, keys, width):
    """Its text, its inputs and its result."""
    q, k = (tensor((*batch, n, width), "f16") for n in (rows, keys))
    s, r, out = (tensor((*batch, rows, n), "f32") for n in (keys, 1, width))
    p = tensor((*batch, rows, keys), "f16")
    text = f"""func.func @attention(%q: {q}, %k: {k}, %v: {k}) -> {out} {{
      %scores = tile.a_mul_bt %q, %k : ({q}, {k}) -> {s}
      %scaled = tile.muls %scores {{scalar = 0.25}} : ({s}) -> {s}
      %max = tile.rowmax_single %scaled {{axis = {len(batch) + 1}}} : ({s}) -> {r}
      %shifted = tile.sub %scaled, %max : ({s}, {r}) -> {s}
      %exp = tile.exp %shifted : ({s}) -> {s}
      %sum = tile.rowsum_single %exp {{axis = -1}} : ({s}) -> {r}
      %weights = tile.div %exp, %sum : ({s}, {r}) -> {s}
      %narrow = tile.cast %weights : ({s}) -> {p}
      %out = tile.a_mul_b %narrow, %v : ({p}, {k}) -> {out}
      func.return %out : {out}
    }}"""
    inputs = normal(*((*batch, n, width) for n in (rows, keys, keys)))
    q, k, v = (x.astype(np.float32) for x in inputs)
    scores = q @ k.swapaxes(-1, -2) * 0.25
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return on_3510(text), inputs, weights.astype(np.float16).astype(np.float32) @ v
