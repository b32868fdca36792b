"""Checks random programs, and shrinks one of each kind that fails. `make fuzz` runs this."""

import argparse
import gc
import sys
from collections import Counter, defaultdict
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np

from tilec.tile_dialect.registry import opcodes

from .checking import check
from .choices import Choices
from .program import generate
from .shrinking import shrink


def outcome_of(seed, steps):
    return seed, check(generate(Choices(seed)), steps)


def save(seed, folder):
    """Writes the shrunk program, headed by its problem and its command, beside its inputs."""
    program, outcome = shrink(seed)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{seed}.mlir"
    command = ["tile-run", str(path), "--check"]
    for number, given in enumerate(map(np.asarray, program.inputs)):
        command += ["--input", str(folder / f"{seed}-{number}.npy")]
        np.save(command[-1], given.astype(np.float32) if given.dtype.kind == "V" else given)
    for name in ("vec_tile", "cube_tile"):
        if tile := program.options[name]:
            command += [f"--{name.replace('_', '-')}", ",".join(map(str, tile))]
    tiles = (f'"{name}" = array<i64: {str(list(x))[1:-1]}>' for name, x in outcome.tuned.items())
    tuned = f"{{tile.tuned = {{{', '.join(tiles)}}}, " if outcome.tuned else "{"
    notes = [
        f"{outcome.stage}: {outcome.problem}",
        f"Options: {program.options}",
        " ".join(command),
    ]
    header = "".join(f"// {line}\n" for note in notes for line in note.splitlines())
    path.write_text(header + program.text.replace("{", tuned, 1))
    return path


def main():
    parser = argparse.ArgumentParser("fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="how many programs")
    parser.add_argument("--seed", type=int, default=0, help="that of the first")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for what fails")
    parser.add_argument(
        "--steps", type=float, default=2000, help="longer runs are interpreted after fewer passes"
    )
    options = parser.parse_args()
    gc.set_threshold(200_000)
    faults, refusals, ops = defaultdict(list), defaultdict(list), Counter()
    long, seeds = 0, range(options.seed, options.seed + options.count)
    with Pool(options.jobs) as pool:
        outcomes = pool.imap(partial(outcome_of, steps=options.steps), seeds)
        for done, (seed, outcome) in enumerate(outcomes, 1):
            ops.update(outcome.ops)
            long += outcome.is_long
            if outcome.problem:
                (refusals if outcome.is_refusal else faults)[outcome.kind].append(seed)
                print(f"seed {seed}: {outcome.kind}", file=sys.stderr)
            if done % 100 == 0:
                print(f"{done} programs", file=sys.stderr)
    written = [info for info in opcodes() if info.op.name in ops]
    refused, failed = (sum(map(len, found.values())) for found in (refusals, faults))
    print(f"{len(seeds)} programs: {refused} refused, {failed} failed")
    print(f"{len(written)} opcodes of {len({info.family for info in written})} families")
    print(f"{ops['npu.core']} programs with a mixed leaf")
    print(f"{len(seeds) - long} programs were interpreted after every pass")
    for kind, found in refusals.items():
        print(f"refused {len(found)}, such as seed {found[0]}: {kind}")
    for kind, found in faults.items():
        print(f"failed {len(found)}, such as {save(found[0], options.out)}: {kind}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
