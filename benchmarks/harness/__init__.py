"""Runs and measures a program for a benchmark, and prints Markdown tables."""

import resource
import sys
import time
from pathlib import Path

from tilec.frontend.driver.compile_and_run import Mode, compile_and_run
from tilec.frontend.driver.formats import FORMATS
from tilec.frontend.io.source import Source
from tilec.frontend.program.inputs import bind_inputs
from tilec.frontend.program.runnable import Runnable
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile

EXAMPLES = Path(__file__).parents[2] / "examples"
WORKLOADS = [
    "add",
    "softmax",
    "rmsnorm",
    "rmsnorm_bf16",
    "matmul",
    "linear_relu",
    "attention",
    "swiglu",
]


def example(name):
    return (EXAMPLES / f"{name}.mlir").read_text()


def program_of(text, arch=None, form="mlir"):
    return Runnable.of(FORMATS[form](new_context(), Source(form, text)), arch=arch)


def simulated(text, arch=None, *, form="mlir", check=False, **options):
    """The report. Exits on a hazard and, with `check`, on values that are not the reference's."""
    program = program_of(text, arch, form)
    inputs = bind_inputs(program.function, [], values=check)
    mode = Mode.CHECK if check else Mode.TIMING_ONLY
    run = compile_and_run(program, inputs, TileCompile(**options), mode)
    if not run.is_clean:
        sys.exit(f"@{program.name} has a hazard or a wrong value")
    return run.report


def fastest(work, repeats=3):
    """The least seconds that a call of `work` takes."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_bytes():
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
