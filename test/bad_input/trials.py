"""One damaged input, the command that reads it, and how that ends."""

import json
import os
import re
import signal
import traceback
import warnings
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import fields
from io import StringIO
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest import mock

from support import show
from tilec.lowering.context import new_context
from tilec.lowering.passes import PASSES
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.host.limits import Limit
from tilec.tile_dialect.xdsl_compat.parser import parse_module
from tilec.tools.opt import tile_opt
from tilec.tools.run import tile_run

from . import corpus
from .arrays import damaged_npy, damaged_npz
from .mutations import NUMBERS, damage_json, damaged_text
from .structure import damage_module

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

_IDENTITY = """
func.func @f(%x: TYPE) -> TYPE attributes {tile.constants = ["w"], tile.weights = "w.npz"} {
  func.return %x : TYPE
}"""

_TARGETS = ["dot", "pto-cpp", "pto-manifest", "hivm"]
_REPORTS = ["--html=page.html", "--trace=trace.json", "--json=report.json"]
_OF_XDSL = ["canonicalize", "cse", "dce", "licm", "control-flow-hoist", "convert-scf-to-cf"]
_SETTINGS = {
    "vec-tile": ["1", "8", "1,1", "3,5", "8,64", "2,2,16", "1000,1000", f"{2**40},{2**40}"],
    "cube-tile": ["1,1,1", "16,16,16", "17,33,5", "64,32,128", "4096,4096,4096"],
    "mix-cores": ["true", "false"],
    "excess-precision": ["true", "false"],
    "event-ids": ["1", "2", "8"],
    "report": ['"health.json"', '"missing/health.json"', '""'],
    "use-max-freq-label": ["true"],
}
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
    """What should never be: an exception, a warning, a hang, or invalid code from a pass."""
    details: str = ""


def program_trial(chance, lasting):
    program = corpus.any_program(lasting)
    return _any_use(program, damaged_text(corpus.at_some_level(program, chance), chance), chance)


def module_trial(chance, lasting):
    program = corpus.any_program(lasting)
    text = corpus.at_some_level(program, chance)
    with suppress(CompileError):  # some of lit's files are there for their errors
        module = parse_module(new_context(), text)
        damage_module(module, chance)
        text = show(module, print_generic_format=True)
    return _any_use(program, text, chance)


def _any_use(program, text, chance):
    common = ["in.mlir", *[f"--arch={program.arch}"] * (chance.random() < 0.8)]
    if chance.random() < 0.35:
        ways = [[], ["--print-op-generic"], ["--tile-compile"], ["--canonicalize", "--cse"]]
        ways += [[f"-t={target}"] for target in _TARGETS]
        ways += [[f"--{chance.choice(list(PASSES))}"]] * 3
        return Trial(["tile-opt", *common, *chance.choice(ways)], {"in.mlir": text})
    ways = [["--check"], ["--check"], ["--reference"], ["--timing-only", *_REPORTS]]
    command = ["tile-run", *common, *_ranks(program, chance), *chance.choice(ways)]
    return Trial(command, {"in.mlir": text})


def _ranks(program, chance):
    ranks = program.ranks if chance.random() < 0.85 else chance.choice([None, 1, 2, 3, 9])
    return [f"--ranks={ranks}"] * bool(ranks)


def pipeline_trial(chance, lasting):
    """The program is sound. The passes come in any order, with any sizes."""
    program = corpus.any_program(lasting)

    def spec(name):
        options = [x for x in _options_of(name) if chance.random() < 0.4] if name in PASSES else []
        return f"{name}{{{' '.join(f'{x}={chance.choice(_SETTINGS[x])}' for x in options)}}}"

    names = chance.choices([*PASSES, *_OF_XDSL], k=chance.randint(1, 4))
    names += ["tile-compile"] * (chance.random() < 0.4)
    ways = [[], ["--validate-passes", *_ranks(program, chance)], ["--dump-dir=dumps"]]
    ways += [[f"-t={chance.choice(_TARGETS)}"]] * 2
    command = ["tile-opt", "in.mlir", f"--arch={program.arch}", "-p", ",".join(map(spec, names))]
    return Trial(command + chance.choice(ways), {"in.mlir": corpus.at_some_level(program, chance)})


def _options_of(name):
    return [field.name.replace("_", "-") for field in fields(PASSES[name]())]


def array_trial(chance, lasting):
    """It goes to the argument as an input, or as a weight."""
    element = chance.choice(["f32", "bf16", "f8E4M3FN", "i1", "i4", "ui8", "i64"])
    type_, shape = chance.choice(
        [(f"tensor<2x8x{element}>", (2, 8)), (f"memref<?x8x{element}>", (2, 8)), ("index", ())]
    )
    ranks = chance.choice([(), (), (), (2,)])
    flags = [chance.choice(["--check", "--reference", "--timing-only"])]
    flags += ["--ranks=2"] * len(ranks) + ["--output=y.npy"] * ("--timing-only" not in flags)
    text = _IDENTITY.replace("TYPE", type_)
    if chance.random() < 0.6:
        text = text.replace('tile.constants = ["w"], ', "")
        files = {"in.mlir": text, "x.npy": damaged_npy((*ranks, *shape), chance)}
        return Trial(["tile-run", "in.mlir", "--input=x.npy", *flags], files)
    members = {chance.choice(["w.npy"] * 9 + ["w", "v.npy"]): damaged_npy(shape, chance)}
    files = {"in.mlir": text, "w.npz": damaged_npz(members, chance)}
    return Trial(["tile-run", "in.mlir", *flags], files)


def dump_trial(chance, lasting):
    text = _damaged_json(lasting.choice(corpus.dumps()), chance)
    ways = [["tile-run", "--check"], ["tile-run", "--timing-only", *_REPORTS]] * 2
    ways += [["tile-opt", f"-t={chance.choice(['mlir', *_TARGETS])}"]]
    return Trial([*chance.choice(ways), "in.json", "-f=pypto"], {"in.json": text})


def tuning_trial(chance, lasting):
    document = json.loads((corpus.TEST / "frontend/tuning/data/tuning-1.json").read_text())
    document["tiles"] = {"cube 48x32x64": [16, 16, 32], "vector 48x32": [8, 32]}
    files = {"in.mlir": SMALL, "tiles.json": _damaged_json(json.dumps(document), chance)}
    return Trial(["tile-run", "in.mlir", "--tuning=tiles.json", "--check"], files)


def option_trial(chance, lasting):
    word, name = chance.choice(_WORDS), chance.choice(list(PASSES))
    options = _options_of(name) or ["x"]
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
    "modules": module_trial,
    "pipelines": pipeline_trial,
    "dumps": dump_trial,
    "arrays": array_trial,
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


def write_all(files, folder):
    for name, contents in files.items():
        is_text = isinstance(contents, str)
        (folder / name).write_bytes(
            contents.encode(errors="backslashreplace") if is_text else contents
        )


def attempt(trial):
    """Runs it in the current folder."""
    write_all(trial.files, Path())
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
        message = error.render({name: x for name, x in trial.files.items() if isinstance(x, str)})
        blamed = re.search(r"note: (\S+) left the module in this state", message)
        if blamed and blamed[1] in PASSES:
            return Ending(None, f"{blamed[1]} makes an invalid module", message)
        return Ending(1)
    except (Exception, _Hang) as error:
        own = [x for x in traceback.extract_tb(error.__traceback__) if x.filename != __file__]
        last = next(x for x in reversed(own) if "site-packages" not in x.filename)
        fault = f"{type(error).__name__} in {Path(last.filename).name}, {last.name}"
        return Ending(None, fault, traceback.format_exc())
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
