"""The speed of the simulator beside plain NumPy.

Each simulation has a process of its own, for its peak memory. BLAS has one thread on both sides.
Exits with 1 if a target is missed.
"""

import json
import subprocess
import sys

import numpy as np
from harness import example, fastest, heading, peak_bytes, program_of, row

from tilec.frontend.program.inputs import bind_inputs
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.host.blas import single_threaded

MB = 1e6


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def matmul(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


CASES = {
    "4096x4096 f32 softmax": (softmax, 4096, True, 10),
    "2048³ f16 matmul": (matmul, 2048, True, 10),
    "8192³ f16 matmul, timing only, beside NumPy's 2048³": (matmul, 8192, False, 200),
}


def sized(function, side):
    return program_of(example(function.__name__).replace("1024", str(side)))


def measure_here(name):
    function, side, values, _ = CASES[name]
    program = sized(function, side).compiled(TileCompile())
    inputs = bind_inputs(program.function, [], values=values)

    def simulate():
        simulation = program.simulate(inputs)[0] if values else program.time(inputs)
        assert not simulation.hazards

    ours = fastest(simulate)
    peak = peak_bytes()
    if not values:
        inputs = bind_inputs(sized(function, 2048).function, [])
    with single_threaded():
        theirs = fastest(lambda: function(*inputs))
        tensors = values * sum(x.nbytes for x in (*inputs, function(*inputs)))
    print(json.dumps([ours, theirs, peak, tensors]))


def simulating():
    heading("Simulating", "Seconds", "NumPy's", "Ratio", "Peak MB")
    met = True
    for name, (_, _, values, most) in CASES.items():
        done = subprocess.run([sys.executable, __file__, name], stdout=subprocess.PIPE, check=True)
        ours, theirs, peak, tensors = json.loads(done.stdout)
        room = 3 * tensors + 200 * MB
        memory = f"{peak / MB:.0f}" + f" (at most {room / MB:.0f})" * values
        row(name, f"{ours:.2f}", f"{theirs:.3f}", f"{ours / theirs:.1f} (at most {most})", memory)
        met &= ours <= most * theirs and (peak <= room or not values)
    return met


if __name__ == "__main__":
    if sys.argv[1:]:
        measure_here(sys.argv[1])
    else:
        sys.exit(not simulating())
