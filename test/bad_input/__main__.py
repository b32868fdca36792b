"""Feeds damaged inputs to the commands, and saves one for each kind of fault that it finds."""

import argparse
import resource
import shlex
import sys
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from .trials import KINDS, attempt, trial_of, write_all

SHARES = {
    "programs": 0.3,
    "modules": 0.3,
    "pipelines": 0.1,
    "dumps": 0.1,
    "arrays": 0.1,
    "tuning": 0.03,
    "options": 0.07,
}
MEMORY_BYTES = 4 * 2**30


def save(trial, ending, folder):
    folder.mkdir(parents=True, exist_ok=True)
    report = f"{shlex.join(trial.command)}\n\n{ending.details}"
    write_all({**trial.files, "fault.txt": report}, folder)


def main():
    parser = argparse.ArgumentParser("bad_input", description=__doc__)
    parser.add_argument("--count", type=int, default=5000, help="how many inputs of all kinds")
    parser.add_argument("--seed", type=int, default=0, help="that of the first of each kind")
    parser.add_argument("--kind", choices=list(KINDS), help="only these")
    parser.add_argument("--out", type=Path, default=Path("build/bad-input"), help="for what fails")
    options = parser.parse_args()
    out, faults = options.out.resolve(), Counter()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    print(
        "| Input | Tried | Accepted | Refused | Hazard or mismatch | Faults |"
        + "\n"
        + "|---" * 6
        + "|"
    )
    with TemporaryDirectory() as scratch, chdir(scratch):
        for kind, share in ({options.kind: 1} if options.kind else SHARES).items():
            codes = Counter()
            for seed in range(options.seed, options.seed + round(options.count * share)):
                ending = attempt(trial := trial_of(kind, seed))
                codes[ending.code] += 1
                if ending.fault and not faults[ending.fault]:
                    save(trial, ending, folder := out / f"{kind}-{seed}")
                    print(f"{folder}: {ending.fault}", file=sys.stderr)
                faults[ending.fault] += bool(ending.fault)
            row = codes.total(), codes[0], codes[1] + codes[2], codes[3], codes[None]
            print(f"| {kind} | {' | '.join(f'{n:,}' for n in row)} |", flush=True)
    return bool(faults.total())


if __name__ == "__main__":
    sys.exit(main())
