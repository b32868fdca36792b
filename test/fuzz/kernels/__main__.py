"""Checks random Python kernels and builder programs against NumPy. `make fuzz` runs this."""

import argparse
import gc
import sys
from multiprocessing import Pool

from .checking import outcome_of


def main():
    parser = argparse.ArgumentParser("fuzz.kernels", description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="that of the first")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    options = parser.parse_args()
    gc.set_threshold(200_000)
    seeds, refused, failed = range(options.seed, options.seed + options.count), 0, 0
    with Pool(options.jobs) as pool:
        for seed, outcome in zip(seeds, pool.imap(outcome_of, seeds)):
            if outcome.problem:
                failed += 1
                print(f"seed {seed}:\n{outcome.source}\n{outcome.problem}\n", file=sys.stderr)
            else:
                refused += outcome.is_refused
    print(f"{len(seeds)} programs: {refused} rightly refused, {failed} failed")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
