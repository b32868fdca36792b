"""Compiles one workload with PyPTO 0.2.0. Runs in PyPTO's own environment, without tilec.

    python pypto_compile.py '{"kernel": "add", "tensors": [[8, 64, "float32"], ...], "vec": ...}'

It leaves output/*/program.json in the current folder, and prints what compiling cost as JSON.
"""

import json
import resource
import sys
import time

import pypto
import torch

F32 = pypto.DT_FP32
HEAD_ROWS = 512


def add(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
    set_tiles()
    out.move(a + b)


def softmax(x: pypto.Tensor(), out: pypto.Tensor()):
    set_tiles()
    out.move(pypto.softmax(x, -1))


def normalised(x, gamma):
    mean = pypto.sum(x * x, -1, keepdim=True) * (1 / x.shape[1])
    return x / pypto.sqrt(mean + 1e-6) * gamma


def rmsnorm(x: pypto.Tensor(), gamma: pypto.Tensor(), out: pypto.Tensor()):
    set_tiles()
    out.move(normalised(x, gamma))


def rmsnorm_bf16(x: pypto.Tensor(), gamma: pypto.Tensor(), out: pypto.Tensor()):
    set_tiles()
    out.move(pypto.cast(normalised(pypto.cast(x, F32), pypto.cast(gamma, F32)), pypto.DT_BF16))


def matmul(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
    set_tiles()
    out.move(pypto.matmul(a, b, F32))


def linear_relu(x: pypto.Tensor(), w: pypto.Tensor(), bias: pypto.Tensor(), out: pypto.Tensor()):
    set_tiles()
    out.move(pypto.relu(pypto.matmul(x, w, F32) + bias))


def each_head(q, k, v, out):
    rows, width = q.shape
    for first in range(0, rows, HEAD_ROWS):
        query, key, value = (pypto.view(x, [HEAD_ROWS, width], [first, 0]) for x in (q, k, v))
        scaled = pypto.matmul(query, key, F32, b_trans=True) * width**-0.5
        narrow = pypto.cast(pypto.softmax(scaled, -1), pypto.DT_FP16)
        pypto.assemble(pypto.matmul(narrow, value, F32), [first, 0], out)


def attention(q: pypto.Tensor(), k: pypto.Tensor(), v: pypto.Tensor(), out: pypto.Tensor()):
    set_tiles()
    each_head(q, k, v, out)


def swiglu(
    x: pypto.Tensor(),
    w_gate: pypto.Tensor(),
    w_up: pypto.Tensor(),
    w_down: pypto.Tensor(),
    out: pypto.Tensor(),
):
    set_tiles()
    gate, up = pypto.matmul(x, w_gate, F32), pypto.matmul(x, w_up, F32)
    silu = gate / (pypto.exp(gate * -1.0) + 1.0)
    out.move(pypto.matmul(pypto.cast(silu * up, pypto.DT_FP16), w_down, F32))


def set_tiles():
    if "vec" in JOB:
        pypto.set_vec_tile_shapes(*JOB["vec"])
    if "cube" in JOB:
        pypto.set_cube_tile_shapes(*JOB["cube"])


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


JOB = json.loads(sys.argv[1])
compiled = pypto.frontend.jit(
    runtime_options={"run_mode": pypto.RunMode.SIM},
    host_options={"compile_stage": pypto.CompStage.EXECUTE_GRAPH},
    pass_options={name: {-1: count} for name, count in JOB.get("merge", {}).items()},
)(globals()[JOB["kernel"]])
tensors = [torch.empty(*shape, dtype=getattr(torch, dtype)) for *shape, dtype in JOB["tensors"]]
start = time.perf_counter()
compiled(*tensors)
print(json.dumps({"seconds": time.perf_counter() - start, "megabytes": peak_megabytes()}))
