"""What it takes to time Llama-3-8B without its weights, beside `torch.export.export` alone.

It needs the extra `torch` and transformers. Seconds are of CPU.
Exits with 1 if a target is missed.
"""

import runpy
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from harness import EXAMPLES, heading, peak_bytes, row

import tilec.frontend as tl

MOST_EXPORTS = 12
MOST_BYTES = 2e9


def measured(step):
    """Prints its row, and says whether it meets the targets."""
    llama = runpy.run_path(str(EXAMPLES / "time_llama.py"))
    model, arguments = llama[step]()
    start = time.process_time()
    program = llama["exported"](model, arguments)
    exported = time.process_time()
    ported = tl.from_torch(program, arch=llama["PART"])
    imported = time.process_time()
    profile = ported.time(**arguments)
    export, parts = exported - start, (imported - exported, time.process_time() - imported)
    ours, peak = sum(parts), peak_bytes()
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
    heading("Step", "Simulated ms", "Export s", "Import + the rest, s", "Ratio", "Peak GB")
    # Each step has a fresh process, so that it finds no cache filled and has its own peak.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        verdicts = list(pool.map(measured, ("prefill", "decode")))
    sys.exit(not all(verdicts))
