"""Simulated against measured times, for published kernels rebuilt as `npu` programs.

Exits with 1 if the median error is above 4%, or if fewer than nine rows in ten are within 15%.
"""

import argparse
import gc
import json
import sys
from functools import cache
from math import inf
from pathlib import Path
from statistics import median

import harness
from measured.kernel import CannotRebuildError
from measured.rows import kernel_of

from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIPS
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.types.shaped import Shaped
from tilec.tile_dialect.verifier import verify, verify_runnable

FILES = sorted((Path(__file__).parent / "measured").glob("*.json"))
MEDIAN_ERROR, CLOSE, CLOSE_SHARE = 0.04, 0.15, 0.9
MOST_COPIES = 200_000
"""A kernel with more is extended from two shorter runs, if its time is linear in its length."""
SHORT_COPIES = 30_000


class HazardError(Exception):
    """A rebuilt program is wrong, so its time means nothing."""


@cache
def simulated_us(kernel, chip):
    module = kernel.build(chip)
    verify(module)
    verify_runnable(module, chip)
    function = entry_function(module)
    shapes = [Shaped.of(argument).shape for argument in function.args]
    run = simulate(module, function, shapes, chip, values=False)
    if run.hazards:
        raise HazardError(f"its program has a hazard: {run.hazards[0].kind}")
    return run.report.time_us


def predict(row, most_copies):
    """The simulated time in µs, and whether it was extended from shorter runs."""
    chip = next((chip for arch, chip in CHIPS.items() if arch == row.get("arch")), None)
    if chip is None:
        raise CannotRebuildError(f"there is no chip {row.get('arch')}")
    try:
        kernel = kernel_of(row, chip)
    except (AttributeError, TypeError, ValueError) as error:
        raise CannotRebuildError(f"a field has the wrong form: {error}") from None
    if type(row.get("time_us")) not in (int, float) or not 0 < row["time_us"] < inf:
        raise CannotRebuildError("it has no time_us")
    if kernel.copies <= most_copies or kernel.laps is None:
        return simulated_us(kernel, chip), False
    laps = max(int(kernel.laps * SHORT_COPIES / kernel.copies), 1)
    once, twice = (simulated_us(kernel.cut(n * laps), chip) for n in (1, 2))
    return once + (twice - once) * (kernel.laps / laps - 1), True


def table(rows, most_copies):
    """Prints each row as it is done. Says whether the targets are met."""
    harness.heading("Row", "Measured µs", "Simulated µs", "Error", "Source")
    errors, skipped, sources, sound = [], [], {}, True
    for number, row in enumerate(rows, 1):
        name = row.get("id", f"row {number}")
        try:
            time, extended = predict(row, most_copies)
        except (CannotRebuildError, CompileError, HazardError) as error:
            skipped.append(f"Skipped {name}: {str(error).splitlines()[0]}.")
            sound &= not isinstance(error, HazardError)
            continue
        error = time / row["time_us"] - 1
        if not row.get("suspect"):
            errors.append(abs(error))
        marks = " (extended)" * extended + " (suspect, not counted)" * bool(row.get("suspect"))
        source = sources.setdefault(_source(row), len(sources) + 1)
        times = (f"{x:,.1f}" for x in (row["time_us"], time))
        harness.row(f"{name}{marks}", *times, f"{error:+.1%}", source)
        gc.collect()
    print("", *(f"{number}. {source}" for source, number in sources.items()), "", sep="\n")
    for line in skipped:
        print(line)
    if not errors:
        print("No row was counted.")
        return False
    close = sum(error <= CLOSE for error in errors)
    print(
        f"Median error {median(errors):.1%} (at most {MEDIAN_ERROR:.0%}); "
        f"{close} of {len(errors)} rows within {CLOSE:.0%} (at least {CLOSE_SHARE:.0%} of them)."
    )
    return sound and median(errors) <= MEDIAN_ERROR and close / len(errors) >= CLOSE_SHARE


def _source(row):
    source = row.get("source") or "not stated"
    return " ".join(map(str, source.values())) if isinstance(source, dict) else str(source)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=FILES, help="JSON lists of rows")
    parser.add_argument("--only", nargs="+", metavar="ID", help="run just these rows")
    parser.add_argument("--whole", action="store_true", help="extend no row from shorter runs")
    options = parser.parse_args(arguments)
    rows = []
    for file in options.files:
        try:
            listed = json.loads(file.read_bytes())
        except (OSError, ValueError) as error:
            parser.exit(1, f"{file}: error: {error}\n")
        if not isinstance(listed, list) or not all(isinstance(row, dict) for row in listed):
            parser.exit(1, f"{file}: error: expected a list of rows\n")
        rows += listed
    if options.only:
        rows = [row for row in rows if row.get("id") in options.only]
        if missing := set(options.only) - {row["id"] for row in rows}:
            parser.error(f"there is no row {', '.join(sorted(missing))}")
    return int(not table(rows, inf if options.whole else MOST_COPIES))


if __name__ == "__main__":
    # A run makes millions of objects that all live to its end, so `table` collects between runs.
    gc.disable()
    sys.exit(main())
