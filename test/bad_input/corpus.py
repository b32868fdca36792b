"""Valid inputs to damage."""

import gzip
import re
import runpy
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from support import EXAMPLES, ROOT, parse, show
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.chips import CHIPS, record_chip
from tilec.tile_dialect.diagnostics import CompileError
from tilec.transforms.authoring.pipeline import steps

TEST = ROOT / "test"
DATA = TEST / "frontend" / "pypto" / "data"


class Program(NamedTuple):
    text: str
    arch: int = 2201
    ranks: int | None = None


_WITH_XDSL_OPS = [
    Program("""
func.func @f(%a: i32, %x: f32) -> (f32, i32) {
  %less = arith.cmpi ult, %a, %a : i32
  %more = arith.cmpf ogt, %x, %x : f32
  cf.assert %less, "never"
  %wide = arith.extui %more : i1 to i32
  %real = arith.sitofp %wide : i32 to f32
  %half = arith.truncf %real : f32 to f16
  %full = arith.extf %half : f16 to f32
  %either = arith.select %less, %x, %full : f32
  %shifted = arith.shli %a, %wide : i32
  func.return %either, %shifted : f32, i32
}"""),
    Program("""
func.func @f(%x: memref<?x8xf32>, %t: tensor<?xf32>) -> index {
  %c0 = arith.constant 0 : index
  %rows = memref.dim %x, %c0 : memref<?x8xf32>
  %size = tensor.dim %t, %c0 : tensor<?xf32>
  %y = memref.alloc(%rows) : memref<?x8xf32>
  %z = "memref.cast"(%y) : (memref<?x8xf32>) -> memref<?x?xf32>
  memref.dealloc %y : memref<?x8xf32>
  %sum = func.call @g(%size) : (index) -> index
  func.return %sum : index
}
func.func private @g(%n: index) -> index {
  func.return %n : index
}"""),
    Program("""
func.func @f(%n: index, %c: i1) -> index {
  %c1 = arith.constant 1 : index
  %last = scf.while (%i = %c1) : (index) -> index {
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %i : index
  } do {
  ^bb0(%j: index):
    %next = arith.addi %j, %c1 : index
    scf.yield %next : index
  }
  %sum = scf.for %k = %n to %last step %c1 iter_args(%s = %n) -> (index) {
    %r = scf.if %c -> (index) { scf.yield %k : index } else { scf.yield %s : index }
    scf.yield %r : index
  }
  func.return %sum : index
}"""),
]
"""xDSL checks much of these only as it parses their own syntax, and not in the generic form."""


def any_program(chance):
    """A short one costs less, and is as likely to have its damage where it matters."""
    if chance.random() < 0.1:
        return chance.choice(_WITH_XDSL_OPS)
    return min(chance.choices(programs(), k=2), key=lambda program: len(program.text))


@cache
def programs():
    """The case of each opcode, each part of the files that lit runs, and the small examples."""
    modules = (runpy.run_path(str(path)) for path in sorted(TEST.glob("opcodes/cases/*.py")))
    cases = [case for module in modules for case in module.get("CASES", ())]
    found = [Program(case.text, case.archs[-1], case.ranks) for case in cases]
    for path in sorted(EXAMPLES.glob("*.mlir")):
        # At a size that runs in no time. Some of them are then mixed kernels still.
        text = re.sub(r"(?<=[<x])\d{3,}(?=x)", "96", path.read_text())
        found += [Program(text, arch, 2 if "all_reduce" in text else None) for arch in CHIPS]
    for path in sorted(TEST.rglob("*.mlir")):
        for part in path.read_text().split("// -----"):
            lines = [line for line in part.splitlines() if not line.lstrip().startswith("//")]
            found += [Program("\n".join(lines), arch) for arch in CHIPS if "func.func" in part]
    return found


def at_some_level(program, chance):
    """As it is written, as some pass leaves it, or finished."""
    levels = _levels(program)
    return chance.choice([program.text, chance.choice(levels), chance.choice(levels[-2:])])


@cache
def _levels(program):
    texts = [program.text]
    with suppress(CompileError):
        module = parse(program.text)
        record_chip(module, CHIPS[program.arch])
        texts.append(show(module, print_generic_format=True, print_debuginfo=True))
        for step in steps(TileCompile(), module):
            step.apply(new_context(), module)
            texts.append(show(module))
        texts.append(show(module, print_generic_format=True))
    return list(dict.fromkeys(texts))


@cache
def dumps():
    """The smaller of PyPTO's."""
    paths = (path for path in sorted(DATA.glob("*.json.gz")) if path.stat().st_size < 4300)
    return [gzip.decompress(path.read_bytes()).decode() for path in paths]
