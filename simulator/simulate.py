"""Runs a compiled module: its values, its hazards and its time. docs/simulator.md has the rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil, floor
from typing import Any, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import FloatAttr, ModuleOp
from xdsl.ir import BlockArgument
from xdsl.utils.hints import isa

from ..tile_dialect.chips import Chip
from ..tile_dialect.diagnostics import CompileError, OpError, format_shape
from ..tile_dialect.hardware.parts import BASE, part_name
from ..tile_dialect.hardware.units import CORE_PIPES, Core, Space
from ..tile_dialect.host.blas import single_threaded
from ..tile_dialect.host.collector import collecting_rarely
from ..tile_dialect.host.lazy import Array, np
from ..tile_dialect.ops.distributed import uses_ranks
from ..tile_dialect.program import CUBE_WORK, VECTOR_WORK, functions
from ..tile_dialect.ranks.windows import shared_arguments
from ..tile_dialect.types.shaped import Shape, Shaped, is_memref
from .analysis.bound import lower_bound
from .analysis.op_rows import OpGroup, op_groups, op_rows
from .execution.leaf import Leaf
from .execution.machine import Machine
from .execution.root import Program
from .hazards.task_races import check_tasks, stray_accesses
from .ranks.running import Execution, run_ranks
from .report import PipeUse, Report
from .state.hazard import Hazard
from .state.memory import READ, Storage, View, ring_sizes
from .state.task_graph import TaskLog, with_edges
from .timing.run_timing import Timing, time_all, time_periods, time_truncated
from .timing.timeline import Timeline


@dataclass(frozen=True)
class Simulation:
    results: list[Any]
    """Arrays and numbers. Without values, a memref is given by its shape."""
    hazards: list[Hazard]
    report: Report
    timeline: Timeline = field(repr=False)
    op_groups: list[OpGroup] = field(repr=False)
    """For each of the report's ops."""
    is_complete: bool
    """False if a hazard, such as a deadlock between ranks, stopped it before any result."""
    unwritten: list[int]
    """For each result and then each argument, the elements that nothing wrote on all ranks."""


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
    `values` only what steers the run is computed, no argument is written, and a shape will do for
    an array. With `record` the timeline has every step. Raises `CompileError` if the program is not
    fully lowered, or does something undefined.
    """
    run = simulate_ranks(
        module, function, [arguments], chip, values=values, record=record, on_task=on_task
    )
    return replace(run, results=run.results[0] if run.results else [])


def simulate_ranks(
    module: ModuleOp,
    function: func.FuncOp,
    arguments: Sequence[Sequence[Any]],
    chip: Chip,
    *,
    values: bool = True,
    record: bool = False,
    on_task: Callable[[], object] = lambda: None,
    shuffle: int | None = None,
) -> Simulation:
    """As `simulate`, with arguments and results for each rank.

    A seed in `shuffle` steps the ranks in other orders, which must change nothing.
    """
    machine = Machine(module, chip, values, arguments, record=record)
    bound = [_bind_all(function, own, machine) for own in arguments]
    with single_threaded(), collecting_rarely():
        if values:
            machine.budget.when_long = partial(_forecast, module, function, arguments, machine)
        try:
            run = _execute(module, function, bound, machine, on_task, shuffle)
        except CompileError as error:
            error.diagnostics = tuple(map(machine.stand_ins.noted_in, error.diagnostics))
            raise
        if not machine.reuses:
            timed = time_all(run.nodes, chip, record=record)
        else:
            # Ranks take turns, so their kernels come in no order that could repeat.
            time = time_periods if isinstance(run.programs[0].graph, TaskLog) else time_truncated
            timed = time(
                run.nodes, chip, partial(machine.budget.spend, function, "timing its tasks")
            )
        groups = op_groups(run.nodes, timed.shares)
        report = _report(run, function, timed, groups)

    def result(x: Any) -> Any:
        return (np.asarray(x.array) if values else x.shape) if isinstance(x, View) else x

    return Simulation(
        [list(map(result, own)) for own in run.results],
        [Hazard(x.kind, machine.stand_ins.noted_in(x.diagnostic)) for x in machine.log.hazards],
        report,
        timed.timeline,
        groups,
        run.is_complete,
        _unwritten(run, bound, shared_arguments(function, functions(module))) if values else [],
    )


def _execute(
    module: ModuleOp,
    function: func.FuncOp,
    arguments: Sequence[Sequence[Any]],
    machine: Machine,
    on_task: Callable[[], object] = lambda: None,
    shuffle: int | None = None,
) -> Execution:
    if len(arguments) > 1 or uses_ranks(module):
        return run_ranks(module, function, arguments, machine, on_task, shuffle)
    program = Program(module, machine, on_task, TaskLog() if machine.reuses else None)
    results, nodes = program.call(function, arguments[0]), program.graph.nodes
    if stray_accesses(nodes):
        check_tasks(with_edges(nodes)[0] if machine.reuses else nodes, machine.log)
    return Execution([program], [results], nodes)


def _forecast(
    module: ModuleOp, function: func.FuncOp, arguments: Sequence[Sequence[Any]], machine: Machine
) -> None:
    """Makes the tasks without values, which is quick, to refuse a run that will pass a limit."""
    dry = Machine(module, machine.chip, False, arguments)
    is_all = False
    with suppress(CompileError):  # the run itself will get there, and say so
        bound = [_bind_all(function, own, dry) for own in arguments]
        is_all = _execute(module, function, bound, dry).is_complete
    if not dry.stand_ins.subjects:
        machine.budget.require(function, dry.budget.spent.plus(dry.saved), is_all=is_all)


def _unwritten(
    run: Execution, arguments: Sequence[Sequence[Any]], shared: Collection[int]
) -> list[int]:
    """Other ranks write shared tensors, and a returned argument has the caller's values."""
    by_rank: list[list[int]] = []
    for program, results, own in zip(run.programs, run.results, arguments):
        new = [
            x if isinstance(x, View) and _is_own_allocation(x.storage) else None for x in results
        ]
        private = [
            x if isinstance(x, View) and n not in shared else None for n, x in enumerate(own)
        ]
        by_rank.append([program.traffic.unwritten_elements(x) if x else 0 for x in new + private])
    return list(map(sum, zip(*by_rank)))


def _is_own_allocation(storage: Storage) -> bool:
    return not storage.is_argument and storage.copies is None


def _bind_all(function: func.FuncOp, arguments: Sequence[Any], machine: Machine) -> list[Any]:
    if len(arguments) != len(function.args):
        message = f"takes {len(function.args)} argument(s), not {len(arguments)}"
        raise CompileError.at(function, f"@{function.sym_name.data} {message}")
    return [_bind(function, *pair, machine) for pair in zip(function.args, arguments)]


def _bind(function: func.FuncOp, parameter: BlockArgument, given: Any, machine: Machine) -> Any:
    if not is_memref(parameter):
        return given
    shaped = Shaped.of(parameter)
    name = f"%{parameter.name_hint}" if parameter.name_hint else f"argument {parameter.index}"
    array = cast(Array, given) if isinstance(given, np.ndarray) else None
    if array is None and machine.values:
        raise CompileError.at(function, f"{name} needs an array")
    is_scattered = array is not None and machine.values and not array.flags.c_contiguous
    if is_scattered or (array is not None and array.dtype != shaped.dtype.numpy):
        raise CompileError.at(function, f"{name} needs a C-contiguous array of {shaped.dtype}")
    shape: Shape = tuple(cast(Shape, given)) if array is None else array.shape
    if not shaped._replace(shape=shape).refines(shaped):
        raise CompileError.at(function, f"{name} is {shaped}, not {format_shape(shape)}")
    shaped = shaped._replace(shape=shape)
    try:
        machine.require_room(shaped)
    except OpError as error:
        raise CompileError.at(function, f"{name}: {error}") from None
    if (steering := machine.slice(function)) is not None:
        if parameter not in steering.storages:
            array = None
        elif array is None or shaped.dtype.is_float:
            draw = partial(machine.stand_ins.draw, name, shaped.dtype)
            array = machine.budget.allocate(function, shape, shaped.dtype.numpy.itemsize, draw)
        else:
            array = machine.budget.copy(function, array)
    return View.of_tensor(name, shaped, array, is_argument=True)


def _report(
    run: Execution, function: func.FuncOp, timed: Timing, groups: Sequence[OpGroup]
) -> Report:
    machine = run.programs[0].machine
    chip, busy = machine.chip, Counter(core.rank for core in timed.busy)
    is_spread = max(busy.values(), default=0) > 1
    launch = chip.cycles(chip.launch_us if is_spread else chip.single_core_launch_us)
    # Rounding first keeps the last bit of a float sum from adding a cycle.
    cycles = ceil(round(launch + timed.cycles, 6))
    returned = {x.storage for own in run.results for x in own if isinstance(x, View)}
    tasks = sum((program.tasks for program in run.programs), Counter[Leaf]())
    peaks: Counter[Space] = Counter()
    for leaf in tasks:
        peaks |= leaf.peak_bytes
    shared = run.shared_accesses()
    remote = [x.region.size for node, x in shared if x.storage.rank != node.rank]
    copied = [x for _, x in shared if x.work.path]
    kinds = Counter((core.kind, core.rank) for core in timed.busy)
    return Report(
        arch=chip.arch,
        chip={BASE: part_name(chip.arch), **chip.description},
        cycles=cycles,
        time_us=cycles / chip.mhz,
        bound_cycles=floor(max(_bound(program, function, returned) for program in run.programs)),
        launch_cycles=round(launch),
        tasks=tasks.total(),
        leaves=len({leaf.function for leaf in tasks}),
        gm_read_bytes=sum(program.traffic.read_bytes for program in run.programs)
        + sum(x.region.size for x in copied if x.mode == READ),
        gm_write_bytes=sum(program.traffic.written_bytes for program in run.programs)
        + sum(x.region.size for x in copied if x.mode != READ),
        workspace_bytes=sum(
            x.size for x in machine.allocations if x not in returned and x.ring is None
        )
        + len(run.programs) * chip.cores[Core.AIC] * sum(ring_sizes(machine.allocations).values()),
        peak_bytes={str(space): peaks[space] for space in Space if space in peaks},
        cores_used={str(x): max((kinds[x, rank] for rank in busy), default=0) for x in Core},
        pipes={str(core): use for core in Core if (use := _pipe_use(timed, core))},
        ranks=len(run.programs),
        messages=len(remote),
        link_bytes=sum(remote),
        stand_ins=tuple(machine.stand_ins.subjects),
        ops=op_rows(groups, timed.shares, cycles - round(launch), chip),
    )


def _bound(program: Program, function: func.FuncOp, returned: Collection[Storage]) -> float:
    arithmetic, traffic = dict(program.arithmetic), program.traffic
    for core, name in ((Core.AIC, CUBE_WORK), (Core.AIV, VECTOR_WORK)):
        if isa(needed := function.attributes.get(name), FloatAttr):
            arithmetic[core] = min(arithmetic[core], needed.value.data)
    moved = traffic.input_bytes(), traffic.output_bytes(returned)
    return lower_bound(program.machine.chip, arithmetic, *moved)


def _pipe_use(timed: Timing, core: Core) -> dict[str, PipeUse]:
    used = [busy for x, busy in timed.busy.items() if x.kind is core]
    columns = {str(pipe): [busy[pipe] for busy in used] for pipe in CORE_PIPES[core] if used}
    return {pipe: PipeUse(sum(cycles) / len(used), max(cycles)) for pipe, cycles in columns.items()}
