"""Says of each mutant whether it is faulty, and whether it is reported."""

import random
from typing import NamedTuple

from support import show
from support.running import simulation
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.verifier import verify

from .mutators import MUTATORS, mutant
from .rules import broken_rule
from .tracing import Tracer


class Verdict(NamedTuple):
    mutation: str
    fault: str | None
    """What is wrong with the mutant by the rules or by its values."""
    report: str | None
    """The first hazard or error, with no comparison of values."""
    text: str
    """Of the mutant, if just one of the two is given."""


def _same(outputs, due):
    return all(a.tobytes() == b.tobytes() for a, b in zip(outputs, due, strict=True))


def _fault(module, inputs, due):
    try:
        traced = Tracer(module, inputs)
    except CompileError:
        return "an op is undefined"
    broken = broken_rule(traced.tasks, chip_of(module).arch)
    return broken or (None if _same(traced.outputs, due) else "a value changes")


def _judge(name, module, inputs, due):
    fault = _fault(module, inputs, due)
    try:
        outputs, run = simulation(module, *inputs)
        report = next((str(hazard.kind) for hazard in run.hazards), None)
        fault = fault or (None if _same(outputs, due) else "a simulated value changes")
        if report is None:
            verify(module)
    except CompileError as error:
        report = f"error: {error.diagnostics[0].message}"
    return Verdict(name, fault, report, show(module) if bool(fault) != bool(report) else "")


def verdicts(module, inputs, seed, each=1, names=MUTATORS):
    """On so many mutants of each kind that the module allows."""
    rng, due = random.Random(seed), Tracer(module, inputs).outputs
    unchanged = _judge("nothing", module, inputs, due)
    assert (unchanged.fault, unchanged.report) == (None, None), (seed, unchanged[:3])
    for name in [*names] * each:
        if (changed := mutant(module, name, rng)) is not None:
            yield _judge(name, changed, inputs, due)
