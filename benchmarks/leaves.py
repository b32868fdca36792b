"""What lowering one long straight-line leaf costs.

If ascendnpu-ir is installed, its `bishengir-opt` plans and synchronises the same leaf with its
older pass. That takes minutes at 10,000 ops, so without --long-peer it is stopped once it has taken
15 times as long as we do. Parsing and start-up are left out on both sides. Exits with 1 if a target
is missed.
"""

import argparse
import gc
import random
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from harness import heading, row

from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.xdsl_compat.parser import parse_module
from tilec.transforms.outline_subgraphs_to_func import OutlineSubgraphsToFunc

ROWS, COLUMNS = 8, 256
SHORT, LONG = 1_000, 10_000
MOST_GROWTH, LEAST_SPEEDUP = 12, 10
PATIENCE = 15


def straight_line(count):
    """(opcode, operands) for each op: two loads, two vector ops on recent tiles, and a store."""
    rng, ops, tiles = random.Random(0), [], []
    while len(ops) < count:
        n = len(ops)
        earlier = rng.choice(tiles[-8:] or [n])
        ops += [("load", ()), ("load", ()), ("add", (n, n + 1)), ("mul", (n + 2, earlier))]
        ops.append(("store", (n + 3,)))
        tiles += [n + 1, n + 2]
    return ops


def our_text(ops):
    lines = [
        f"!gm = memref<{len(ops) * ROWS}x{COLUMNS}xf32>",
        f"!ub = tensor<{ROWS}x{COLUMNS}xf32, #tile.space<ub>>",
        "func.func @f(%x: !gm, %y: !gm) {",
    ]
    for n, (opcode, operands) in enumerate(ops):
        given, at = ", ".join(f"%t{m}" for m in operands), f"[{n * ROWS}, 0] {{subgraph = 0}}"
        if opcode == "load":
            lines.append(f"%t{n} = tile.copy_in %x{at} : (!gm) -> !ub")
        elif opcode == "store":
            lines.append(f"tile.copy_out {given}, %y{at} : (!ub, !gm) -> ()")
        else:
            lines.append(f"%t{n} = tile.{opcode} {given} {{subgraph = 0}} : (!ub, !ub) -> !ub")
    return "\n".join([*lines, "func.return", "}"])


def peer_text(ops):
    gm = "#hivm.address_space<gm>"
    lines = [
        f"!gm = memref<{len(ops) * ROWS}x{COLUMNS}xf32, {gm}>",
        f"!ub = memref<{ROWS}x{COLUMNS}xf32, #hivm.address_space<ub>>",
        "func.func @f(%x: !gm, %y: !gm) attributes {hacc.entry,",
        "hacc.function_kind = #hacc.function_kind<DEVICE>,",
        "hivm.func_core_type = #hivm.func_core_type<AIV>} {",
    ]
    for n, (opcode, operands) in enumerate(ops):
        given = ", ".join(f"%t{m}" for m in operands)
        layout = f"strided<[{COLUMNS}, 1], offset: {n * ROWS * COLUMNS}>"
        part = f"memref<{ROWS}x{COLUMNS}xf32, {layout}, {gm}>"
        view = f"[{n * ROWS}, 0] [{ROWS}, {COLUMNS}] [1, 1] : !gm to {part}"
        if opcode == "store":
            lines.append(f"%w{n} = memref.subview %y{view}")
            lines.append(f"hivm.hir.store ins({given} : !ub) outs(%w{n} : {part})")
            continue
        lines.append(f"%t{n} = memref.alloc() : !ub")
        if opcode == "load":
            lines.append(f"%w{n} = memref.subview %x{view}")
            lines.append(f"hivm.hir.load ins(%w{n} : {part}) outs(%t{n} : !ub)")
        else:
            lines.append(f"hivm.hir.v{opcode} ins({given} : !ub, !ub) outs(%t{n} : !ub)")
    return "\n".join([*lines, "return", "}"])


def our_seconds(ops, repeats):
    """The median time of each of the four passes on leaves."""
    outlined = parse_module(new_context(), our_text(ops))
    OutlineSubgraphsToFunc().apply(new_context(), outlined)
    times = {}
    for _ in range(repeats):
        module = outlined.clone()
        gc.collect()
        for stage in TileCompile().passes(module)[-4:]:
            start = time.process_time()
            stage.apply(new_context(), module)
            times.setdefault(stage.name, []).append(time.process_time() - start)
    return [median(seconds) for seconds in times.values()]


def peer_seconds(ops, limit=None):
    """None if it is not installed, and `limit` if it is stopped there."""
    if (package := find_spec("ascendnpuir")) is None:
        return None
    tool, text = Path(package.submodule_search_locations[0]) / "bin/bishengir-opt", peer_text(ops)

    def seconds(*passes, timeout=None):
        start = time.perf_counter()
        command = [tool, *passes]
        subprocess.run(
            command, input=text, text=True, stdout=subprocess.DEVNULL, check=True, timeout=timeout
        )
        return time.perf_counter() - start

    reading = min(seconds(), seconds())
    try:
        passes = "--hivm-plan-memory", "--hivm-inject-sync"
        return seconds(*passes, timeout=limit and reading + limit) - reading
    except subprocess.TimeoutExpired:
        return limit


def lowering(long_peer):
    heading("Ops", "Convert s", "Schedule s", "Plan s", "Sync s", "bishengir-opt, plan and sync s")
    ours, theirs = {}, {}
    for count, repeats in ((SHORT, 5), (LONG, 3)):
        ops = straight_line(count)
        ours[count] = our_seconds(ops, repeats)
        limit = None if count == SHORT or long_peer else PATIENCE * sum(ours[count][2:])
        theirs[count] = peer_seconds(ops, limit)
        over = "over " * (theirs[count] == limit)
        peer = "not installed" if theirs[count] is None else f"{over}{theirs[count]:.2f}"
        row(f"{count:,}", *(f"{seconds:.2f}" for seconds in ours[count]), peer)
    growth = sum(ours[LONG][2:]) / sum(ours[SHORT][2:])
    print(f"\nPlan and sync take {growth:.1f} times as long for ten times the ops", end=" ")
    print(f"(at most {MOST_GROWTH}), all four passes {sum(ours[LONG]) / sum(ours[SHORT]):.1f}.")
    if theirs[LONG] is None:
        return growth <= MOST_GROWTH
    speedup = theirs[LONG] / sum(ours[LONG][2:])
    print(f"At {LONG:,} ops that is {over}{speedup:.0f} times as fast (at least {LEAST_SPEEDUP}).")
    return growth <= MOST_GROWTH and speedup >= LEAST_SPEEDUP


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long-peer", action="store_true", help="let the peer finish 10,000 ops")
    long_peer = parser.parse_args().long_peer
    gc.disable()
    sys.exit(not lowering(long_peer))
