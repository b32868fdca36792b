"""Holds the compiler's cost model to the simulator, and its choice of schedules to `tl.tune`.

    python benchmarks/cost_model.py [--seed N] [FAMILY ...]

The launch is left out of both, since it would hide their errors. A program of several kernels is
estimated as their sum. Lists the programs whose schedules miss, and exits with 1 if a target does.
"""

import argparse
import sys
from itertools import product
from statistics import median, quantiles
from typing import NamedTuple

from harness import heading, row
from harness.random_kernels import FAMILIES, Dice

import tilec.frontend as tl
from tilec.frontend.program.inputs import bind_inputs
from tilec.frontend.program.runnable import Runnable
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.chips import CHIPS
from tilec.tile_dialect.host.collector import collecting_rarely
from tilec.tile_dialect.ops.kernel import KernelOp
from tilec.transforms.authoring.pipeline import steps
from tilec.transforms.schedule_kernels import ScheduleKernels
from tilec.transforms.tiling.cost.estimate import estimate
from tilec.transforms.tiling.fusion.kernels import checked_plan, group_of
from tilec.transforms.tiling.graph.nodes import whole_node

MOST_MEDIAN_ERROR, MOST_LOSS, LEAST_SHARE = 0.10, 0.05, 0.9
DRAWS = {"vector": 8, "cube": 9, "mixed": 6}
"""Of each of a family's generators, for each chip."""


class Result(NamedTuple):
    error: float
    loss: float
    """How much longer the compiler's schedules take than the best that tuning finds."""
    trials: int


def estimated(program):
    """Leaves the program scheduled."""
    for step in steps(TileCompile(), program.module):
        step.apply(new_context(), program.module)
        if isinstance(step, ScheduleKernels):
            break
    kernels = [op for op in program.function.walk() if isinstance(op, KernelOp)]
    groups = (group_of(x.ops, x.yielded, whole_node) for x in kernels)
    plans = (checked_plan(y, x.schedule, program.chip, x) for x, y in zip(kernels, groups))
    return sum(estimate(plan, program.chip) for plan in plans)


def measure(module, arch):
    program = Runnable.of(module.clone(), arch=arch)
    inputs = bind_inputs(program.function, [], values=False)
    report = program.compiled(TileCompile()).time(inputs).report
    cycles, tuning = report.cycles - report.launch_cycles, tl.tune(module, arch=arch)
    saved = tuning.default_cycles - tuning.cycles
    loss = saved / max(cycles - saved, 1)
    return Result(abs(estimated(program) / cycles - 1), loss, tuning.trials)


def summarize(name, results):
    """Prints a row, and says whether it meets the targets."""
    errors, losses, trials = zip(*results)
    share = sum(loss <= MOST_LOSS for loss in losses) / len(results)
    figures = median(errors), quantiles(errors, n=10)[-1], share, median(losses), max(losses)
    row(name, len(results), sum(trials), *(f"{figure:.1%}" for figure in figures))
    return median(errors) <= MOST_MEDIAN_ERROR and share >= LEAST_SHARE


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="draws other programs")
    parser.add_argument("families", nargs="*", help=f"some of {', '.join(FAMILIES)}")
    options, results = parser.parse_args(), {}
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"there is no family {unknown.pop()}")
    within, misses = f"Within {MOST_LOSS:.0%} of tuned", []
    heading("Kernels", "Count", "Trials", "Median error", "9th decile", within, "Median", "Worst")
    for family, arch in product(options.families or FAMILIES, CHIPS):
        dice, own = Dice(f"{options.seed} {family} {arch}"), results.setdefault((family, arch), [])
        for program in [generate(dice) for generate in FAMILIES[family] * DRAWS[family]]:
            with collecting_rarely():
                own.append(result := measure(program.module(), arch))
            if result.loss > MOST_LOSS:
                misses.append((arch, program, f"{result.error:.1%}", f"{result.loss:.1%}"))
        summarize(f"{family}, {arch}", own)
    met = summarize("All", [result for own in results.values() for result in own])
    heading("Chip", "Program", "Error", "Slower than tuned")
    for miss in misses:
        row(*miss)
    print(f"\nTargets: a median error of {MOST_MEDIAN_ERROR:.0%}, and {LEAST_SHARE:.0%} within.")
    return met


if __name__ == "__main__":
    sys.exit(not main())
