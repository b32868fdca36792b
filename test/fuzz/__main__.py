"""Checks random programs, and shrinks one of each kind that fails. `make fuzz` runs this."""

import argparse
import gc
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from tilec.tile_dialect.registry import opcodes

from .checking import check
from .choices import Choices
from .elements import F32, I8, is_float
from .program import generate
from .shrinking import shrink

_MOVE_FILES = sorted(path.stem for path in Path(__file__).parent.glob("moves/[a-z]*.py"))


def outcome_of(seed, only=(), is_quick=False, by_hand=()):
    program = generate(Choices(seed), only)
    return seed, program.features, _check(program, by_hand, is_quick)


def _check(program, by_hand, is_quick=False):
    return check(replace(program, by_hand=by_hand), is_quick)


def _storable(array):
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(F32 if is_float(array.dtype) else I8)


def save(seed, folder, only, by_hand):
    """Writes the shrunk program, headed by its problem and its command, beside its inputs."""
    program, outcome = shrink(seed, partial(_check, by_hand=by_hand), only=only)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{seed}.mlir"
    command = ["tile-run", str(path), "--check"]
    for number, given in enumerate(map(np.asarray, program.inputs)):
        command += ["--input", str(folder / f"{seed}-{number}.npy")]
        np.save(command[-1], _storable(given))
    for name in ("vec_tile", "cube_tile"):
        if tile := program.options[name]:
            command += [f"--{name.replace('_', '-')}", ",".join(map(str, tile))]
    notes = [
        f"{outcome.stage}: {outcome.problem}",
        f"Options: {program.options}",
        " ".join(command),
    ]
    header = "".join(f"// {line}\n" for note in notes for line in note.splitlines())
    path.write_text(header + (outcome.edited or program.text))
    return path


def main():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="that of the first")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for what fails")
    parser.add_argument("--only", nargs="+", default=(), choices=_MOVE_FILES, help="these moves")
    parser.add_argument("--quick", action="store_true", help="interpret after one pass, not all")
    parser.add_argument("--no-shrink", action="store_true", help="only list the seeds that fail")
    parser.add_argument(
        "--by-hand", nargs="+", default=(), choices=["kernels", "schedules"], help="random ones"
    )
    options = parser.parse_args()
    judge = partial(outcome_of, only=options.only, is_quick=options.quick, by_hand=options.by_hand)
    gc.set_threshold(200_000)
    faults, refusals, ops = defaultdict(list), defaultdict(list), Counter()
    features, seeds = Counter(), range(options.seed, options.seed + options.count)
    with Pool(options.jobs) as pool:
        for done, (seed, has, outcome) in enumerate(pool.imap(judge, seeds), 1):
            ops.update(outcome.ops)
            features.update([*has, *["a mixed leaf"] * ("npu.core" in outcome.ops)])
            if outcome.problem:
                (refusals if outcome.is_refusal else faults)[outcome.kind].append(seed)
                print(f"seed {seed}: {outcome.kind}", file=sys.stderr)
            if done % 100 == 0:
                print(f"{done} programs", file=sys.stderr)
    written = [info for info in opcodes() if info.op.name in ops]
    refused, failed = (sum(map(len, found.values())) for found in (refusals, faults))
    print(f"{len(seeds)} programs: {refused} refused, {failed} failed")
    print(f"{len(written)} opcodes of {len({info.family for info in written})} families")
    for feature, count in sorted(features.items()):
        print(f"{count} with {feature}")
    for kind, found in refusals.items():
        print(f"refused {len(found)}, such as seed {found[0]}: {kind}")
    for kind, found in faults.items():
        first = (
            f"seed {found[0]}"
            if options.no_shrink
            else save(found[0], options.out, options.only, options.by_hand)
        )
        print(f"failed {len(found)}, such as {first}: {kind}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
