"""Compiles a module and runs it on the simulator."""

from tilec.lowering import npu
from tilec.lowering.context import new_context
from tilec.lowering.sync.npu_insert_sync import NpuInsertSync
from tilec.lowering.tile_compile import TileCompile
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import chip_of
from tilec.tile_dialect.program import entry_function, written_arguments
from tilec.tile_dialect.verifier import verify

from . import parse


def compiled(text, **tiles):
    module = parse(text)
    TileCompile(**tiles).apply(new_context(), module)
    verify(module)
    return module


def compiled_with_few_ids(text, event_ids):
    """With only that many event ids for each pair of pipes."""
    module = parse(text)
    pipeline = TileCompile().pipeline.replace("npu-insert-sync", NpuInsertSync(event_ids))
    pipeline.apply(new_context(), module)
    verify(module)
    assert all(op.flag.event < event_ids for op in module.walk() if isinstance(op, npu.FlagOp))
    return module


def simulation(module, *inputs):
    """The outputs in the order of `reference`, and the simulation that they came from."""
    function = entry_function(module)
    arguments = [x.copy() if hasattr(x, "copy") else x for x in inputs]
    run = simulate(module, function, arguments, chip_of(module))
    return run.results + [arguments[n] for n in written_arguments(module, function)], run


def profiled(module, *inputs):
    """The outputs and the report of a run that must have no hazard."""
    outputs, run = simulation(module, *inputs)
    hazards = [hazard.diagnostic.render() for hazard in run.hazards]
    assert not hazards, hazards
    assert run.report.bound_cycles <= run.report.cycles
    return outputs, run.report


def simulated(module, *inputs):
    """The outputs of a run that must have no hazard."""
    return profiled(module, *inputs)[0]
