"""One damaged input, the command that reads it, and how that ends."""

import json
import os
import signal
import traceback
import warnings
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import fields
from io import StringIO
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest import mock

from tilec.lowering.passes import PASSES
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.limits import Limit
from tilec.tools import tile_opt, tile_run

from . import corpus
from .mutations import NUMBERS, damage_json, damaged_text

COMMANDS = {"tile-run": tile_run.main, "tile-opt": tile_opt.main}
LIMITS = ["--max-steps=500000", "--max-while-steps=50000", "--max-memory=64MiB"]
"""With these, whatever is still running after `HANG_SECONDS` is out of their reach."""
HANG_SECONDS = 30

SMALL = """
func.func @f(%a: tensor<48x64xf16>, %b: tensor<64x32xf16>) -> tensor<48x32xf32> {
  %c = tile.a_mul_b %a, %b : (tensor<48x64xf16>, tensor<64x32xf16>) -> tensor<48x32xf32>
  %e = tile.exp %c : (tensor<48x32xf32>) -> tensor<48x32xf32>
  func.return %e : tensor<48x32xf32>
}"""

_WORDS = [
    *("", " ", ",", "{", "}", "=", '"', '"a', '"\\q"', "-", "--", "²", "٣", "中", "\udcff", "x"),
    *("true", "1.5", "1e99", "1,", "1,1", "0,0", "-1,8", "16,16,16", "1,2,3,4,5,6", "9" * 5000),
    *(f"{n},{n},{n}" for n in NUMBERS[3:]),
    *map(str, NUMBERS),
]


class Trial(NamedTuple):
    command: list
    files: dict


class Ending(NamedTuple):
    code: int | None
    fault: str | None = None
    """What should never be: an exception and where it came from, a warning, or a hang."""
    details: str = ""


def program_trial(chance, lasting):
    program = lasting.choice(corpus.programs())
    files = {"in.mlir": damaged_text(corpus.at_some_level(program, chance), chance)}
    common = ["in.mlir", f"--arch={program.arch}"]
    if chance.random() < 0.25:
        ways = [[], ["--print-op-generic"], ["--tile-compile"], ["--canonicalize", "--cse"]]
        ways += [[f"-t={target}"] for target in ("dot", "pto-cpp", "pto-manifest", "hivm")]
        ways += [[f"--{chance.choice(list(PASSES))}"]] * 3
        return Trial(["tile-opt", *common, *chance.choice(ways)], files)
    common += [f"--ranks={program.ranks}"] * bool(program.ranks)
    ways = [["--check"], ["--check"], ["--reference"], ["--timing-only", "--html=page.html"]]
    return Trial(["tile-run", *common, *chance.choice(ways)], files)


def dump_trial(chance, lasting):
    text = _damaged_json(lasting.choice(corpus.dumps()), chance)
    mode = chance.choice(["--check", "--timing-only"])
    return Trial(["tile-run", "in.json", "-f=pypto", mode], {"in.json": text})


def tuning_trial(chance, lasting):
    document = json.loads((corpus.DATA / "tuning-1.json").read_text())
    document["tiles"] = {"cube 48x32x64": [16, 16, 32], "vector 48x32": [8, 32]}
    files = {"in.mlir": SMALL, "tiles.json": _damaged_json(json.dumps(document), chance)}
    return Trial(["tile-run", "in.mlir", "--tuning=tiles.json", "--check"], files)


def option_trial(chance, lasting):
    word, name = chance.choice(_WORDS), chance.choice(list(PASSES))
    options = [field.name.replace("_", "-") for field in fields(PASSES[name]())] or ["x"]
    spec = f"{name}{{{chance.choice(options)}={word}}}"
    shared = ["--arch", "-f", "--ranks", "--tuning", *(limit.flag for limit in Limit)]
    of_run = ["--entry", "--seed", "--input", *["--vec-tile", "--cube-tile"] * 3, *shared]
    of_opt = ["-p", "-t", "--describe", "--load-pass-plugin", *shared]
    tiles = f"--tile-compile={chance.choice(['vec-tile', 'cube-tile'])}={word}"
    commands = [
        ["tile-run", "in.mlir", f"{chance.choice(of_run)}={word}"],
        ["tile-opt", "in.mlir", "--validate-passes", f"{chance.choice(of_opt)}={word}"],
        ["tile-opt", "in.mlir", f"-p={spec}"],
        ["tile-opt", "in.mlir", tiles],
        ["tile-opt", "in.mlir", f"-p={damaged_text(spec, chance)}"],
        ["tile-opt", "in.mlir", f"-t={chance.choice(['mlir', 'dot', 'hivm'])}{{{word}}}"],
    ]
    return Trial(chance.choice(commands), {"in.mlir": SMALL})


KINDS = {
    "programs": program_trial,
    "dumps": dump_trial,
    "tuning": tuning_trial,
    "options": option_trial,
}


def _damaged_json(text, chance):
    if chance.random() < 0.1:
        cut = chance.randrange(len(text))
        return text[:cut] + chance.choice(["", "[" * 5000, "9" * 5000 + text[cut:]])
    document = json.loads(text)
    for _ in range(chance.choice([1, 1, 2])):
        damage_json(document, chance)
    return json.dumps(document)


def trial_of(kind, seed):
    """Ten seeds in a row damage the same input, since compiling it costs more than a trial."""
    return KINDS[kind](Random(f"{kind} {seed}"), Random(f"{kind} group {seed // 10}"))


class _Hang(BaseException):
    pass


def _give_up(number, frame):
    raise _Hang


def attempt(trial):
    """Runs it in the current folder."""
    for name, text in trial.files.items():
        Path(name).write_text(text)
    name, *arguments = trial.command
    handler = signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_SECONDS)
    try:
        with (
            redirect_stdout(StringIO()),
            redirect_stderr(StringIO()),
            warnings.catch_warnings(action="error"),
            mock.patch.dict(os.environ, TILEC_TRACEBACK="1"),
        ):
            return Ending(COMMANDS[name]([*LIMITS, *arguments]))
    except CompileError as error:
        error.render(trial.files)
        return Ending(1)
    except (Exception, _Hang) as error:
        own = [x for x in traceback.extract_tb(error.__traceback__) if x.filename != __file__]
        last = next(x for x in reversed(own) if "site-packages" not in x.filename)
        fault = f"{type(error).__name__} in {Path(last.filename).name}, {last.name}"
        return Ending(None, fault, traceback.format_exc())
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
