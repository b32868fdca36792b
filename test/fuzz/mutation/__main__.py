"""Mutates random programs, and prints a table. `make mutants` runs this."""

import argparse
import gc
import sys
from collections import Counter, defaultdict
from multiprocessing import Pool
from pathlib import Path

from .judging import verdicts
from .mutators import MUTATORS
from .subjects import subject


def verdicts_of(seed):
    found = subject(seed)
    return seed, list(verdicts(*found, seed, each=2)) if found else []


def main():
    parser = argparse.ArgumentParser("fuzz.mutation", description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="that of the first")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--out", type=Path, default=Path("build/mutants"), help="for disputed ones")
    options = parser.parse_args()
    gc.set_threshold(200_000)
    counts = defaultdict(Counter)
    with Pool(options.jobs) as pool:
        for seed, found in pool.imap(
            verdicts_of, range(options.seed, options.seed + options.count)
        ):
            for number, (name, fault, report, text) in enumerate(found):
                for row in (name, "all"):
                    counts[row][bool(fault), bool(report)] += 1
                if text:
                    options.out.mkdir(parents=True, exist_ok=True)
                    (path := options.out / f"{seed}-{number}.mlir").write_text(text)
                    print(f"{path}: {name}; fault: {fault}; report: {report}", file=sys.stderr)
    print("| Mutation | Mutants | Faulty, reported | Faulty, missed | Harmless | Only reported |")
    print("|---|---|---|---|---|---|")
    for name in (*MUTATORS, "all"):
        row = counts[name]
        cells = row.total(), row[True, True], row[True, False], row[False, False], row[False, True]
        print(f"| {name.capitalize()} | {' | '.join(map(str, cells))} |")
    return counts["all"][True, False] > 0


if __name__ == "__main__":
    sys.exit(main())
