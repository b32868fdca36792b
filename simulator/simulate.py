"""Runs a compiled module: its values, its hazards and its time. docs/simulator.md has the rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from math import ceil, floor
from typing import Any, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import FloatAttr, ModuleOp
from xdsl.ir import BlockArgument
from xdsl.utils.hints import isa

from ..tile_dialect.blas import single_threaded
from ..tile_dialect.chips import Chip
from ..tile_dialect.diagnostics import CompileError, format_shape
from ..tile_dialect.hardware import CORE_PIPES, Core, Space
from ..tile_dialect.lazy import Array, np
from ..tile_dialect.program import VECTOR_WORK
from ..tile_dialect.shaped import Shape, Shaped, is_memref
from .bound import lower_bound
from .hazard import Hazard
from .machine import Machine
from .memory import Storage, View
from .report import PipeUse, Report
from .root import Program
from .schedule import Schedule, schedule
from .task_races import check_tasks
from .timeline import Timeline


@dataclass(frozen=True)
class Simulation:
    results: list[Any]
    """Arrays and numbers. Without values, a memref is given by its shape."""
    hazards: list[Hazard]
    report: Report
    timeline: Timeline


def simulate(
    module: ModuleOp,
    function: func.FuncOp,
    arguments: Sequence[Any],
    chip: Chip,
    *,
    values: bool = True,
    record: bool = False,
    on_task: Callable[[], object] = lambda: None,
) -> Simulation:
    """Runs a function of a verified module. Hazards are returned, not raised.

    A memref argument is a C-contiguous array of its exact type, and is written in place. Without
    `values` nothing is computed or written, and a shape will do for an array. With `record` the
    timeline has every step. Raises `CompileError` if the program is not fully lowered, or does
    something undefined.
    """
    if len(arguments) != len(function.args):
        message = f"takes {len(function.args)} argument(s), not {len(arguments)}"
        raise CompileError.at(function, f"@{function.sym_name.data} {message}")
    machine = Machine(chip, values)
    program = Program(module, machine, on_task)
    bound = [_bind(function, *pair, values) for pair in zip(function.args, arguments)]
    with single_threaded():
        results = program.call(function, bound)
    check_tasks(program.graph.nodes, machine.log)
    returned = {result.storage for result in results if isinstance(result, View)}
    timed = schedule(program.graph.nodes, chip, record=record)
    return Simulation(
        [
            (np.asarray(x.array) if values else x.shape) if isinstance(x, View) else x
            for x in results
        ],
        machine.log.hazards,
        _report(program, function, timed, returned),
        timed.timeline,
    )


def _bind(function: func.FuncOp, parameter: BlockArgument, given: Any, values: bool) -> Any:
    if not is_memref(parameter):
        return given
    shaped = Shaped.of(parameter)
    name = f"%{parameter.name_hint}" if parameter.name_hint else f"argument {parameter.index}"
    array = cast(Array, given) if isinstance(given, np.ndarray) else None
    if array is None and values:
        raise CompileError.at(function, f"{name} needs an array")
    if array is not None and (array.dtype != shaped.dtype.numpy or not array.flags.c_contiguous):
        raise CompileError.at(function, f"{name} needs a C-contiguous array of {shaped.dtype}")
    shape: Shape = tuple(cast(Shape, given)) if array is None else array.shape
    if len(shape) != shaped.rank or any(0 <= due != n for due, n in zip(shaped.shape, shape)):
        raise CompileError.at(function, f"{name} is {shaped}, not {format_shape(shape)}")
    return View.of_tensor(name, shaped._replace(shape=shape), array, is_argument=True)


def _report(
    program: Program, function: func.FuncOp, timed: Schedule, returned: Collection[Storage]
) -> Report:
    chip, traffic = program.machine.chip, program.traffic
    launch = chip.cycles(chip.launch_us if len(timed.busy) > 1 else chip.single_core_launch_us)
    # Rounding first keeps the last bit of a float sum from adding a cycle.
    cycles = ceil(round(launch + timed.cycles, 6))
    arithmetic = dict(program.arithmetic)
    if isa(needed := function.attributes.get(VECTOR_WORK), FloatAttr):
        arithmetic[Core.AIV] = min(arithmetic[Core.AIV], needed.value.data)
    bound = lower_bound(chip, arithmetic, traffic.input_bytes(), traffic.output_bytes(returned))
    peaks: Counter[Space] = Counter()
    for leaf in program.tasks:
        peaks |= leaf.peak_bytes
    return Report(
        arch=chip.arch,
        cycles=cycles,
        time_us=cycles / chip.mhz,
        bound_cycles=floor(bound),
        launch_cycles=round(launch),
        tasks=program.tasks.total(),
        leaves=len(program.tasks),
        gm_read_bytes=traffic.read_bytes,
        gm_write_bytes=traffic.written_bytes,
        workspace_bytes=sum(x.size for x in program.machine.allocations if x not in returned),
        peak_bytes={str(space): peaks[space] for space in Space if space in peaks},
        cores_used={str(core): sum(x.kind is core for x in timed.busy) for core in Core},
        pipes={str(core): use for core in Core if (use := _pipe_use(timed, core))},
    )


def _pipe_use(timed: Schedule, core: Core) -> dict[str, PipeUse]:
    used = [busy for x, busy in timed.busy.items() if x.kind is core]
    columns = {str(pipe): [busy[pipe] for busy in used] for pipe in CORE_PIPES[core] if used}
    return {pipe: PipeUse(sum(cycles) / len(used), max(cycles)) for pipe, cycles in columns.items()}
