"""How the time of the passes on tile graphs grows with the size of a graph without ids.

    python benchmarks/partitioning.py [--repeats 3]

Each graph runs through all five passes, at four sizes that double. Exits with 1 if a doubling
takes more than 2.5 times as long.
"""

import argparse
import gc
import sys
import time
from itertools import pairwise

from harness import heading, row

from tilec.lowering.context import new_context
from tilec.lowering.passes import PASSES
from tilec.tile_dialect.host.collector import collecting_rarely
from tilec.tile_dialect.xdsl_compat.parser import parse_module

MAX_GROWTH = 2.5
PIPELINE = (
    "assign-memory-spaces",
    "partition-subgraphs",
    "adapt-subgraph-boundaries",
    "generate-moves",
    "simplify-tiles",
)


def blocks(count):
    """Independent matmuls with a shared operand, each followed by vector work, in place."""
    yield "%w = tile.copy_in %y[0, 0] : (!gm) -> !t"
    for n in range(count):
        yield f"%t{n} = tile.copy_in %x[{16 * n}, 0] : (!gm) -> !t"
        yield f"%p{n} = tile.a_mul_b %t{n}, %w : (!t, !t) -> !t"
        yield f"%r{n} = tile.relu %p{n} : (!t) -> !t"
        yield f"tile.copy_out %r{n}, %x[{16 * n}, 0] : (!t, !gm) -> ()"


def adds(count):
    yield "%v0 = tile.copy_in %x[0, 0] : (!gm) -> !t"
    for n in range(count):
        yield f"%v{n + 1} = tile.add %v{n}, %v0 : (!t, !t) -> !t"
    yield f"tile.copy_out %v{count}, %y[0, 0] : (!t, !gm) -> ()"


def branches(count):
    yield "%v0 = tile.copy_in %x[0, 0] : (!gm) -> !t"
    for n in range(count):
        yield f"%v{n + 1} = scf.if %p -> (!t) {{"
        yield f"%a{n} = tile.add %v{n}, %v0 : (!t, !t) -> !t"
        yield f"scf.yield %a{n} : !t }} else {{ scf.yield %v{n} : !t }}"
    yield f"tile.copy_out %v{count}, %y[0, 0] : (!t, !gm) -> ()"


@collecting_rarely()
def seconds(graph, size):
    lines = [
        f"!gm = memref<{16 * size}x16xf32>",
        "!t = tensor<16x16xf32>",
        "func.func @graph(%x: !gm, %y: !gm, %p: i1) {",
        *graph(size),
        "func.return }",
    ]
    context = new_context()
    module = parse_module(context, "\n".join(lines), "graph.mlir")
    passes = [PASSES[name]()() for name in PIPELINE]
    gc.collect()
    start = time.process_time()
    for stage in passes:
        stage.apply(context, module)
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    repeats = parser.parse_args().repeats
    heading("Graph", "Smallest size", "1x s", "2x s", "4x s", "8x s", "Worst doubling")
    worst = 0.0
    # A chain of up to 256 is one subgraph and has no boundary to adapt, so these start above that.
    for graph, smallest in ((blocks, 250), (adds, 625), (branches, 300)):
        sizes = [smallest << doublings for doublings in range(4)]
        rounds = [[seconds(graph, size) for size in sizes] for _ in range(repeats)]
        times = list(map(min, zip(*rounds)))
        growth = max(later / earlier for earlier, later in pairwise(times))
        row(graph.__name__, smallest, *(f"{taken:.2f}" for taken in times), f"{growth:.2f}")
        worst = max(worst, growth)
    return int(worst > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
