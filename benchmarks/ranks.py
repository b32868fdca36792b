"""Simulation time against the messages sent, from 2 to 32 ranks.

Each rank keeps the same data as the group grows. The target: from 2 to 32 ranks the time grows no
faster than the messages, and no single doubling exceeds their growth by more than the noise.
"""

import gc
import sys
from itertools import pairwise
from time import process_time

import numpy as np
from harness import heading, row

import tilec.frontend as tl
from tilec.tile_dialect.building import Builder

SIZES = (2, 4, 8, 16, 32)
NOISE = 1.25
REPEATS = 3


def all_reduce(b, f, ranks):
    b.return_(b.all_reduce(f.tensor("x", (32, 64), "f32"), ranks=ranks))
    return [np.ones((ranks, 32, 64), np.float32)]


def ring(b, f, ranks):
    """Each rank's tile goes all the way round, and every step waits for the last."""
    passed = b.variable(f.tensor("x", (8, 64), "f32"))
    with b.for_(ranks):
        box = b.bind_tensor(shape=(8, 64), dtype="f32")
        flag = b.bind_tensor(shape=(8,), dtype="i32")
        peer = (b.rank() + 1) % b.group_size()
        b.shmem_signal(flag, rank=peer, after=[b.shmem_put(passed, box, rank=peer, token=True)])
        b.assign(passed, b.view(box, after=[b.shmem_wait_until(flag, expected=1, token=True)]))
    b.return_(passed)
    return [np.ones((ranks, 8, 64), np.float32)]


def moe(b, f, ranks):
    x, ids = f.tensor("x", (16, 64), "bf16"), f.tensor("ids", (16, 2), "i32")
    got = b.moe_dispatch(x, ids, ranks=ranks, experts_per_rank=2)
    b.return_(b.moe_combine(got.tokens, got, b.full((16, 2), 0.5)))
    routing = np.random.default_rng(0).integers(0, 2 * ranks, (ranks, 16, 2))
    return [np.ones((ranks, 16, 64), np.float32), routing]


def measure(program, ranks):
    """The messages, the simulated microseconds, and the least CPU seconds of the simulator."""
    b = Builder()
    with b.function(program.__name__) as f:
        inputs = program(b, f, ranks)
    compiled, seconds = tl.compile(b.module(), ranks=ranks), []
    for _ in range(REPEATS):
        gc.collect()
        start = process_time()
        report = compiled.profile(*inputs)
        seconds.append(process_time() - start)
    return report.messages, report.time_us, min(seconds)


def main():
    gc.disable()
    heading("Program", "Ranks", "Messages", "Simulated µs", "Host s", "Host µs per message")
    misses = []
    for program in (all_reduce, ring, moe):
        name, costs = program.__name__, []
        for ranks in SIZES:
            messages, simulated, seconds = measure(program, ranks)
            costs.append(seconds / messages * 1e6)
            figures = f"{messages:,}", f"{simulated:.1f}", f"{seconds:.3f}", f"{costs[-1]:,.0f}"
            row(name, ranks, *figures)
        if costs[-1] > costs[0] or any(later > NOISE * cost for cost, later in pairwise(costs)):
            misses.append(name)
    if misses:
        print(f"\nTime grows faster than the messages for: {', '.join(misses)}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
