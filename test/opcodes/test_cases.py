"""Runs the cases of every module in cases/: in both print forms, interpreted, and simulated.

A module gives `CASES` and `MISUSES`: programs with the message that refuses each.
"""

import runpy
from pathlib import Path

import numpy as np
import pytest

from support import parse, reference, show
from support.ranks import reference_on, simulated_on
from support.running import simulated
from tilec.frontend.program.runnable import Runnable
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.chips import CHIPS, record_chip
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.registry import opcodes
from tilec.tile_dialect.verifier import verify

MODULES = {
    path.stem: runpy.run_path(str(path))
    for path in sorted((Path(__file__).parent / "cases").glob("*.py"))
}


def collected(name, label):
    return [
        pytest.param(entry, id=f"{stem}-{label(entry)}")
        for stem, module in MODULES.items()
        for entry in module.get(name, ())
    ]


def check(case, outputs):
    for output, due in zip(outputs, case.expected, strict=True):
        assert (output.dtype, output.shape) == (due.dtype, due.shape)
        if due.dtype.kind in "iub":
            np.testing.assert_array_equal(output, due)
        else:
            wide = (x.astype(np.float64) for x in (output, due))
            np.testing.assert_allclose(*wide, rtol=case.rtol, atol=case.atol)


def interpreted(case, module):
    if case.ranks is None:
        return reference(module, *case.inputs)
    return reference_on(case.ranks, module, *case.inputs)


def run(case, module):
    if case.ranks is None:
        return simulated(module, *case.inputs)
    return simulated_on(case.ranks, Runnable.of(module), *case.inputs)


@pytest.mark.parametrize("case", collected("CASES", lambda case: case.opcode))
def test_case(case):
    module = parse(case.text)
    assert any(op.name == f"tile.{case.opcode}" for op in module.walk())
    for generic in (False, True):
        assert show(parse(show(module, print_generic_format=generic))) == show(module)
    check(case, interpreted(case, module))
    for arch, chip in CHIPS.items():
        lowered = module.clone()
        record_chip(lowered, chip)
        if arch in case.archs:
            TileCompile(**case.tiles).apply(new_context(), lowered)
            verify(lowered)
            check(case, run(case, lowered))
        else:
            with pytest.raises(CompileError, match=str(arch)):
                TileCompile(**case.tiles).apply(new_context(), lowered)


@pytest.mark.parametrize("misuse", collected("MISUSES", lambda misuse: misuse[1][:30]))
def test_misuse(misuse):
    text, message = misuse
    with pytest.raises(CompileError) as caught:
        parse(text)
    assert message in str(caught.value)


def refused_opcode(text):
    with pytest.raises(CompileError) as caught:
        parse(text)
    return caught.value.diagnostics[0].message.partition(":")[0]


def test_every_opcode_has_a_case_on_each_of_its_chips_and_a_misuse():
    cases = [case for module in MODULES.values() for case in module["CASES"]]
    covered = {(f"tile.{case.opcode}", arch) for case in cases for arch in case.archs}
    misuses = (misuse for module in MODULES.values() for misuse in module["MISUSES"])
    refused = {refused_opcode(text) for text, _ in misuses}
    due = opcodes()
    assert len(due) == 300
    assert {(info.op.name, arch) for info in due for arch in info.archs} == covered
    assert {info.op.name for info in due} - refused == set()
