"""Our schedules beside PyPTO's best, both on our simulator; and the two compilers' speed.

PyPTO's best is the least over its settings, for cycles and for traffic apart. Launch is left out.
Exits with 1 if a target is missed.
"""

import json
import subprocess
import sys
import time
from itertools import cycle, islice
from statistics import geometric_mean
from typing import NamedTuple

from harness import example, heading, peak_bytes, program_of, row, simulated
from peers import pypto_jobs

from tilec.lowering.tile_compile import TileCompile

SCALING = {"10,000-op softmax": (9216, 20), "50,000-op softmax": (45056, 100)}
"""Rows of 128 columns, in tiles of 8; and how many times as fast as PyPTO we must compile them."""
MOST_MEGABYTES = 200
COMPILES = 4
"""Of each workload by each compiler, in turns. The fastest counts."""


class Cost(NamedTuple):
    cycles: int
    mebibytes: float


def cost_of(text, **options):
    report = simulated(text, **options)
    traffic = report.gm_read_bytes + report.gm_write_bytes
    return Cost(report.cycles - report.launch_cycles, traffic / 2**20)


def our_compile(text, *tile):
    """Seconds and peak megabytes, in a fresh process as PyPTO has."""
    command = [sys.executable, __file__, "--compile", *map(str, tile)]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


def compile_here(tile):
    text, start = sys.stdin.read(), time.perf_counter()
    program_of(text).compiled(TileCompile(vec_tile=tile))
    seconds = time.perf_counter() - start
    print(json.dumps([seconds, peak_bytes() / 2**20]))


def ours_alone():
    print(pypto_jobs.MISSING)
    heading("Workload", "Simulated cycles", "Traffic MiB", "Compile ms")
    for name in pypto_jobs.JOBS:
        cost, (seconds, _) = (
            cost_of(example(name), check=True),
            our_compile(example(name)),
        )
        row(name, f"{cost.cycles:,}", f"{cost.mebibytes:.1f}", f"{seconds * 1000:.0f}")


def workloads():
    heading(
        "Workload", "Simulated cycles", "PyPTO's", "Traffic MiB", "PyPTO's", "Compile ms", "PyPTO's"
    )
    speedups, traffics, compiles = [], [], []
    for name, job in pypto_jobs.JOBS.items():
        changes = [{}, *pypto_jobs.OTHER_SETTINGS.get(name, [])]
        compiled, our_times = [], []
        for change in islice(cycle(changes), max(COMPILES, len(changes))):
            compiled.append(pypto_jobs.compile_job(name, job | change))
            our_times.append(our_compile(example(name))[0])
        costs = [cost_of(each.program, form="pypto") for each in compiled[: len(changes)]]
        theirs, their_s = Cost(*map(min, zip(*costs))), min(each.seconds for each in compiled)
        ours, our_s = cost_of(example(name), check=True), min(our_times)
        speedups.append(theirs.cycles / ours.cycles)
        traffics.append(ours.mebibytes / theirs.mebibytes)
        compiles.append(their_s / our_s)
        row(
            name,
            *(f"{cost.cycles:,}" for cost in (ours, theirs)),
            *(f"{cost.mebibytes:.1f}" for cost in (ours, theirs)),
            *(f"{seconds * 1000:.0f}" for seconds in (our_s, their_s)),
        )
    speedup, traffic, compiling = map(geometric_mean, (speedups, traffics, compiles))
    print(f"\nCycles: {speedup:.2f} times fewer by geometric mean (at least 1.3),", end=" ")
    print(f"and at worst {1 / min(speedups):.2f} times as many (at most 1.02).")
    print(f"Traffic: {traffic:.2f} times PyPTO's by geometric mean (at most 1),", end=" ")
    print(f"and at worst {max(traffics):.2f} times (at most 1.25).")
    print(f"Compiling: {compiling:.1f} times as fast by geometric mean (at least 3).")
    fast = speedup >= 1.3 and 1 / min(speedups) <= 1.02
    return fast and traffic <= 1 and max(traffics) <= 1.25 and compiling >= 3


def scaling():
    heading("Program", "Compile s", "PyPTO's", "Times as fast", "Peak MB", "PyPTO's")
    met = True
    for name, (rows, due) in SCALING.items():
        text = example("softmax").replace("1024x1024", "1024x128").replace("<1024x", f"<{rows}x")
        seconds, megabytes = our_compile(text, 8, 128)
        job = {"tensors": [[rows, 128, "float32"]] * 2, "vec": [8, 128]}
        theirs = pypto_jobs.compile_job("softmax", job)
        ratio = theirs.seconds / seconds
        times = f"{seconds:.3f}", f"{theirs.seconds:.1f}", f"{ratio:.0f} (at least {due})"
        row(name, *times, f"{megabytes:.0f} (under {MOST_MEGABYTES})", f"{theirs.megabytes:.0f}")
        met &= ratio >= due and megabytes < MOST_MEGABYTES
    return met


if __name__ == "__main__":
    if sys.argv[1:2] == ["--compile"]:
        compile_here(tuple(map(int, sys.argv[2:])))
    elif pypto_jobs.is_installed():
        # A child starts with its parent's peak memory, so the parent must still be small.
        sys.exit(not all([scaling(), workloads()]))
    else:
        ours_alone()
