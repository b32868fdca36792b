"""Compiles a function, simulates it and, if asked to, checks it against the reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from time import perf_counter

from ...lowering.tile_compile import TileCompile
from ...simulator.analysis.op_rows import OpGroup
from ...simulator.analysis.run_size import record_bytes, step_count
from ...simulator.report import Report
from ...simulator.simulate import Simulation
from ...simulator.state.hazard import Hazard
from ...simulator.timing.timeline import Timeline
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.host.limits import LimitError
from ...tile_dialect.interpreter.budget import Budget
from ...tile_dialect.ops.printing import muted
from ..checking.census import Census, require_evidence, take_census
from ..checking.comparison import Comparison
from ..checking.reference import Reference
from ..program.inputs import Input
from ..program.runnable import Runnable

MAX_RECORDED_STEPS = 2_000_000
"""Their record takes a gigabyte or more. Each layer of an 8B model's prefill has 4 million."""


class Mode(Enum):
    VALUES = auto()
    CHECK = auto()
    TIMING_ONLY = auto()


class Record(Enum):
    """Whether a run keeps the time of every step."""

    NEVER = auto()
    IF_SHORT = auto()
    """A run with values goes through every step anyway, and is always recorded."""
    ALWAYS = auto()


@dataclass(frozen=True)
class Run:
    report: Report
    hazards: Sequence[Hazard]
    outputs: Sequence[Array]
    """Empty if values were skipped, or a deadlock between ranks stopped the run."""
    census: Sequence[Census]
    """Of each output."""
    compile_s: float
    simulate_s: float
    compiled: Runnable
    timeline: Timeline | None
    """With every step. None if the run was not recorded."""
    op_groups: Sequence[OpGroup]
    """For each of the report's ops."""
    reference: Reference | None = None
    comparison: Comparison | None = None
    input_sets: Sequence[str] = ()
    """Those that were compared, in words. If the run is not clean, only its own."""

    @property
    def is_clean(self) -> bool:
        return not self.hazards and not (self.comparison and self.comparison.mismatches)

    def fields(self) -> dict[str, object]:
        """Everything but the values, as plain data."""
        return {
            **asdict(self.report),
            "compile_s": self.compile_s,
            "simulate_s": self.simulate_s,
            "hazards": [
                {"kind": hazard.kind.value, "message": hazard.diagnostic.render()}
                for hazard in self.hazards
            ],
            "outputs": list(map(asdict, self.census)),
            "matches": self.comparison and not self.comparison.mismatches,
            "compared": self._compared(),
        }

    def _compared(self) -> dict[str, object] | None:
        if self.reference is None or self.comparison is None:
            return None
        return {
            "with": self.reference.basis.value,
            "file": self.reference.file,
            "description": self.reference.describe(),
            "inputs": list(self.input_sets),
        }


def compile_and_run(
    program: Runnable,
    inputs: Sequence[Input],
    pipeline: TileCompile,
    mode: Mode = Mode.VALUES,
    *,
    record: Record = Record.NEVER,
    reference: Reference | None = None,
) -> Run:
    """Raises `CompileError`. Hazards and mismatches are no errors: they are part of the `Run`.

    A check without a `reference` compares with `program`, on `inputs` alone.
    """
    start = perf_counter()
    compiled = program.compiled(pipeline)
    compile_s = perf_counter() - start

    def run_on(inputs: Sequence[Input]) -> Run:
        start = perf_counter()
        if mode is Mode.TIMING_ONLY:
            (simulation, is_recorded), outputs = _timed(compiled, inputs, record), []
        else:
            is_recorded = record is not Record.NEVER
            simulation, outputs = compiled.simulate(inputs, record=is_recorded)
        times = compile_s, perf_counter() - start
        census = take_census(program, inputs, outputs, simulation.unwritten) if outputs else []
        report, hazards = simulation.report, simulation.hazards
        timeline, groups = simulation.timeline if is_recorded else None, simulation.op_groups
        return Run(report, hazards, outputs, census, *times, compiled, timeline, groups)

    if mode is not Mode.CHECK:
        return run_on(inputs)
    return _checked(run_on, inputs, reference or Reference.itself(program, inputs, len(inputs)))


def _timed(compiled: Runnable, inputs: Sequence[Input], record: Record) -> tuple[Simulation, bool]:
    """Also says whether it is recorded. A run without a record is quick, and gives its size."""
    simulation = compiled.time(inputs)
    steps = step_count(groups := simulation.op_groups)
    if record is Record.NEVER or (record is Record.IF_SHORT and steps > MAX_RECORDED_STEPS):
        return simulation, False
    what = f"a record of its {steps:,} steps"
    Budget().require_room(compiled.function, record_bytes(groups), what)
    return compiled.time(inputs, record=True), True


def _checked(
    run_on: Callable[[Sequence[Input]], Run], inputs: Sequence[Input], reference: Reference
) -> Run:
    """The first run that is not clean, else the first."""
    try:
        trials = reference.trials()
    except LimitError:
        raise
    except CompileError:
        # The reference stops at an access out of bounds or a deadlock, which the simulator reports.
        if (run := run_on(inputs)).hazards:
            return run
        raise
    first: Run | None = None
    censuses: list[Sequence[Census]] = []
    for trial in trials:
        with muted() if first else nullcontext():
            run = run_on(reference.inputs_of(trial, inputs))
        if run.outputs:
            comparison = reference.compare(trial, run.compiled, run.outputs)
            run = replace(run, reference=reference, comparison=comparison)
        if not run.is_clean:
            return replace(run, input_sets=[trial.describe()])
        first = first or run
        censuses.append(run.census)
    assert first is not None
    require_evidence(reference.program, censuses, bool(reference.seeded))
    return replace(first, input_sets=[trial.describe() for trial in trials])
