"""The eight workloads at full size, through `tile-run` and .npy files, against plain NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from support import EXAMPLES, parse, reference, show
from support.running import compiled
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.shaped import Shaped


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def rmsnorm(x, gamma):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gamma


def half(x):
    return x.astype(np.float32).astype(np.float16).astype(np.float64)


def attention(q, k, v):
    return half(softmax(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))) @ v


def swiglu(x, w_gate, w_up, w_down):
    gate = x @ w_gate
    return half(gate / (1 + np.exp(-gate)) * (x @ w_up)) @ w_down


# The function on f64, and the error allowed as (relative, absolute). Where an intermediate is
# rounded to 16 bits, the last bit of some may differ from that of the f64 computation.
WORKLOADS = {
    "add": (np.add, 1e-7, 0),
    "softmax": (softmax, 2e-6, 0),
    "rmsnorm": (rmsnorm, 1e-6, 0),
    "rmsnorm_bf16": (rmsnorm, 2.0**-8 + 1e-6, 0),
    "matmul": (np.matmul, 0, 1e-5),
    "linear_relu": (lambda x, w, bias: np.maximum(x @ w + bias, 0), 0, 1e-5),
    "attention": (attention, 0, 1e-4),
    "swiglu": (swiglu, 0, 5e-4),
}


def inputs_for(name, module):
    rng = np.random.default_rng(1)
    inputs = []
    for argument in entry_function(module).args:
        shape, dtype, _ = Shaped.of(argument)
        weights = name != "attention" and argument.index > 0 and dtype.numpy == np.float16
        inputs.append((rng.standard_normal(shape) / (32 if weights else 1)).astype(dtype.numpy))
    return inputs


def expectation(name, inputs):
    function, rtol, atol = WORKLOADS[name]
    due = function(*(x.astype(np.float64) for x in inputs))
    return lambda output: np.testing.assert_allclose(output.astype(np.float64), due, rtol, atol)


def test_every_example_is_tested():
    others = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    for name in {path.stem for path in EXAMPLES.glob("*.mlir")} - set(WORKLOADS):
        assert f'run_example("{name}"' in others or f'"{name}.mlir"' in others


@pytest.mark.parametrize("name", WORKLOADS)
def test_runs_without_hazard_and_matches_numpy(name, run_example):
    inputs = inputs_for(name, parse((EXAMPLES / f"{name}.mlir").read_text()))
    as_saved = (x.astype(np.float32) if x.dtype == bfloat16 else x for x in inputs)
    (y,), report = run_example(name, *as_saved)
    expectation(name, inputs)(y)
    assert report["hazards"] == []
    assert report["bound_cycles"] <= report["cycles"]
    if name in ("add", "softmax", "rmsnorm", "rmsnorm_bf16"):
        assert (report["leaves"], report["workspace_bytes"]) == (1, 0), "the chain is fused"


def smaller(name):
    """The interpreter is slow on tiles. A norm keeps its row length, which is in a constant."""
    sizes = r"(?<=<)1024(?=x)" if "norm" in name else r"(?<=[<x])(256|512|1024|2048)(?=x)"
    text = (EXAMPLES / f"{name}.mlir").read_text()
    return re.sub(sizes, lambda size: str(int(size[0]) // 4), text)


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_dump_parses_verifies_and_gives_the_same_values(name):
    module = parse(smaller(name))
    inputs = inputs_for(name, module)
    check = expectation(name, inputs)
    check(*reference(module, *inputs))
    text = show(module)
    for stage in TileCompile().passes(module):
        stage.apply(new_context(), module)
        if (dump := show(module)) != text:
            module = parse(dump)
            text = show(module)
            check(*reference(module, *inputs))


def test_code_size_does_not_follow_tensor_size():
    text = (EXAMPLES / "softmax.mlir").read_text()
    small, large = (
        len(list(compiled(text.replace("<1024x", f"<{rows}x")).walk())) for rows in (1024, 1048576)
    )
    assert abs(large - small) <= small // 10
