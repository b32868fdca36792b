"""Valid inputs to damage."""

import gzip
import runpy
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from support import ROOT, parse, show
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.chips import CHIPS, record_chip
from tilec.tile_dialect.diagnostics import CompileError

TEST = ROOT / "test"
DATA = TEST / "frontend" / "data"


class Program(NamedTuple):
    text: str
    arch: int = 2201
    ranks: int | None = None


@cache
def programs():
    """The case of each opcode, and each part of the files that lit runs."""
    modules = (runpy.run_path(str(path)) for path in sorted(TEST.glob("opcodes/cases/*.py")))
    cases = [case for module in modules for case in module.get("CASES", ())]
    found = [Program(case.text, case.archs[-1], case.ranks) for case in cases]
    for path in sorted(TEST.rglob("*.mlir")):
        for part in path.read_text().split("// -----"):
            lines = [line for line in part.splitlines() if not line.lstrip().startswith("//")]
            found += [Program("\n".join(lines), arch) for arch in CHIPS if "func.func" in part]
    return found


def at_some_level(program, chance):
    """As it is written, or as some pass leaves it, in either print form."""
    if chance.random() < 0.4:
        return program.text
    return chance.choice(_levels(program) or [program.text])


@cache
def _levels(program):
    texts = []
    with suppress(CompileError):
        module = parse(program.text)
        record_chip(module, CHIPS[program.arch])
        texts.append(show(module, print_generic_format=True))
        for step in TileCompile().passes(module):
            step.apply(new_context(), module)
            texts.append(show(module))
        texts.append(show(module, print_generic_format=True))
    return list(dict.fromkeys(texts))


@cache
def dumps():
    """The smaller of PyPTO's."""
    paths = (path for path in sorted(DATA.glob("*.json.gz")) if path.stat().st_size < 4000)
    return [gzip.decompress(path.read_bytes()).decode() for path in paths]
