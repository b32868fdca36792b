"""What it takes to time Llama-3-8B without its weights, beside `torch.export.export` alone.

It needs the extra `torch` and transformers. Exits with 1 if a target is missed.
"""

import runpy
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from harness import EXAMPLES, heading, peak_bytes, row

MOST_EXPORTS = 12
MOST_BYTES = 2e9


def measured(step):
    """Prints its row, and says whether it meets the targets."""
    llama = runpy.run_path(str(EXAMPLES / "time_llama.py"))
    model, arguments = llama[step]()
    start = time.perf_counter()
    program = llama["exported"](model, arguments)
    middle = time.perf_counter()
    profile = llama["timed"](program, arguments)
    export, ours, peak = middle - start, time.perf_counter() - middle, peak_bytes()
    parts = ours - profile.compile_s - profile.simulate_s, profile.compile_s, profile.simulate_s
    row(
        step,
        f"{profile.time_us / 1000:.1f}",
        f"{export:.1f}",
        " + ".join(f"{seconds:.1f}" for seconds in parts) + f" = {ours:.1f}",
        f"{ours / export:.1f} (at most {MOST_EXPORTS})",
        f"{peak / 1e9:.2f} (under {MOST_BYTES / 1e9:.0f})",
    )
    return ours <= MOST_EXPORTS * export and peak < MOST_BYTES


if __name__ == "__main__":
    heading("Step", "Simulated ms", "Export s", "Import + compile + time s", "Ratio", "Peak GB")
    # Each step has a fresh process, so that it finds no cache filled and has its own peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        verdicts = list(pool.map(measured, ("prefill", "decode")))
    sys.exit(not all(verdicts))
