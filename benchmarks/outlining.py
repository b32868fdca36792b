"""How the time and memory of outlining grow with the size of a flat tile graph.

    python benchmarks/outlining.py [--ops 1000 10000 50000] [--repeats 3]

Each size runs in a process of its own, so that its peak memory is its own; `harness` would add
NumPy and the simulator to that. Exits with 1 if the time per op at the largest size is over 1.5
times that at the smallest, or memory reaches 1 GB.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from io import StringIO
from itertools import pairwise

from xdsl.printer import Printer

from tilec.lowering.context import new_context
from tilec.tile_dialect.host.collector import collecting_rarely
from tilec.tile_dialect.program import calls_by_leaf
from tilec.tile_dialect.xdsl_compat.parser import parse_module
from tilec.transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc

MAX_GROWTH = 1.5
MAX_BYTES = 10**9
OPS_PER_BLOCK = 10


def flat_graph(ops):
    """Softmax in two subgraphs for each 16 rows. The second reads what the first wrote.

    Every other block lists its independent loads the other way round, so that sharing a leaf
    takes the isomorphism search.
    """
    blocks = ops // OPS_PER_BLOCK
    lines = [
        f"!gm = memref<{16 * blocks}x64xf32>",
        f"!sums = memref<{16 * blocks}x1xf32>",
        "!ub = tensor<16x64xf32, #tile.space<ub>>",
        "!col = tensor<16x1xf32, #tile.space<ub>>",
        "func.func @softmax(%x: !gm, %y: !gm) {",
        "%exps = memref.alloc() : !gm",
        "%sums = memref.alloc() : !sums",
    ]
    for n in range(blocks):
        at, first, second = f"[{16 * n}, 0]", f"subgraph = {2 * n}", f"subgraph = {2 * n + 1}"
        loads = [
            f"%a{n} = tile.copy_in %exps{at} {{{second}}} : (!gm) -> !ub",
            f"%b{n} = tile.copy_in %sums{at} {{{second}}} : (!sums) -> !col",
        ]
        lines += [
            f"%t{n} = tile.copy_in %x{at} {{{first}}} : (!gm) -> !ub",
            f"%h{n} = tile.muls %t{n} {{{first}, scalar = 0.5}} : (!ub) -> !ub",
            f"%e{n} = tile.exp %h{n} {{{first}}} : (!ub) -> !ub",
            f"%s{n} = tile.rowsum_single %e{n} {{{first}, axis = -1}} : (!ub) -> !col",
            f"tile.copy_out %e{n}, %exps{at} {{{first}}} : (!ub, !gm) -> ()",
            f"tile.copy_out %s{n}, %sums{at} {{{first}}} : (!col, !sums) -> ()",
            *(loads[::-1] if n % 2 else loads),
            f"%q{n} = tile.div %a{n}, %b{n} {{{second}}} : (!ub, !col) -> !ub",
            f"tile.copy_out %q{n}, %y{at} {{{second}}} : (!ub, !gm) -> ()",
        ]
    return "\n".join([*lines, "func.return", "}"])


@collecting_rarely()
def measure(ops):
    """Parses, outlines and prints one graph in this process."""
    text, context = flat_graph(ops), new_context()
    times = [time.process_time()]
    module = parse_module(context, text, "flat.mlir")
    times.append(time.process_time())
    OutlineSubgraphsToFunc().apply(context, module)
    times.append(time.process_time())
    Printer(StringIO()).print_op(module)
    times.append(time.process_time())
    parse, outline, print_ = (end - start for start, end in pairwise(times))
    unit = 1 if sys.platform == "darwin" else 1024
    return {
        "leaves": len(calls_by_leaf(module)),
        "parse_s": parse,
        "outline_s": outline,
        "print_s": print_,
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit,
    }


def measure_apart(ops, repeats):
    """The run that outlined fastest, with the highest peak memory of any."""
    command = [sys.executable, __file__, "--one", str(ops)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(repeats)]
    best = min(runs, key=lambda run: run["outline_s"])
    return {**best, "peak_bytes": max(run["peak_bytes"] for run in runs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", type=int, nargs="+", default=[1_000, 10_000, 50_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        print(json.dumps(measure(args.one)))
        return 0

    print(
        "| Ops | Leaves | Parse (s) | Outline (s) | Print (s) | Outline per op (µs) | Peak (MB) |"
    )
    print("|---:|---:|---:|---:|---:|---:|---:|")
    per_op, peak = [], 0
    for ops in sorted(args.ops):
        run = measure_apart(ops, args.repeats)
        per_op.append(run["outline_s"] / ops)
        peak = max(peak, run["peak_bytes"])
        print(
            f"| {ops:,} | {run['leaves']} | {run['parse_s']:.2f} | {run['outline_s']:.2f} "
            f"| {run['print_s']:.2f} | {per_op[-1] * 1e6:.0f} | {run['peak_bytes'] / 1e6:.0f} |",
            flush=True,
        )
    growth = per_op[-1] / per_op[0]
    print(f"\nTime per op, largest over smallest: {growth:.2f} (at most {MAX_GROWTH})")
    return int(growth > MAX_GROWTH or peak >= MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
