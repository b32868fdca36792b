"""Runs programs on several ranks. Inputs and outputs have a leading axis of ranks."""

from dataclasses import replace

from tilec.frontend.program.runnable import Runnable
from tilec.lowering.tile_compile import TileCompile

from . import parse


def compiled_for_ranks(text, arch=None):
    return Runnable.of(parse(text), arch=arch).compiled(TileCompile())


def simulation_on(ranks, program, *inputs, **options):
    """The simulation and its outputs."""
    return replace(program, ranks=ranks).simulate(inputs, **options)


def simulated_on(ranks, program, *inputs, **options):
    """The outputs of a run that must have no hazard."""
    run, outputs = simulation_on(ranks, program, *inputs, **options)
    assert [hazard.diagnostic.render() for hazard in run.hazards] == []
    assert run.report.bound_cycles <= run.report.cycles
    return outputs


def reference_on(ranks, module, *inputs):
    return Runnable.of(module.clone(), ranks=ranks).interpret(inputs)
