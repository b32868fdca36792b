"""Compiles a function, simulates it and, if asked to, checks it against the reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import Enum, auto
from time import perf_counter

from ..lowering.tile_compile import TileCompile
from ..simulator.hazard import Hazard
from ..simulator.report import Report
from ..simulator.timeline import Timeline
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.lazy import Array
from .comparison import Comparison, compare_with_reference
from .inputs import Input
from .runnable import Runnable


class Mode(Enum):
    VALUES = auto()
    CHECK = auto()
    TIMING_ONLY = auto()


@dataclass(frozen=True)
class Run:
    report: Report
    hazards: Sequence[Hazard]
    outputs: Sequence[Array]
    """Empty if values were skipped, or a deadlock between ranks stopped the run."""
    comparison: Comparison | None
    compile_s: float
    simulate_s: float
    compiled: Runnable
    timeline: Timeline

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
            "matches": self.comparison and not self.comparison.mismatches,
        }


def compile_and_run(
    program: Runnable,
    inputs: Sequence[Input],
    pipeline: TileCompile,
    mode: Mode = Mode.VALUES,
    *,
    record: bool = False,
) -> Run:
    """Raises `CompileError`. Hazards and mismatches are no errors: they are part of the `Run`."""
    start = perf_counter()
    compiled = program.compiled(pipeline)
    middle = perf_counter()
    if mode is Mode.TIMING_ONLY:
        simulation, outputs = compiled.time(inputs, record=record), []
    else:
        simulation, outputs = compiled.simulate(inputs, record=record)
    end = perf_counter()
    comparison = None
    if mode is Mode.CHECK and simulation.is_complete:
        try:
            comparison = compare_with_reference(program, inputs, outputs)
        except CompileError:
            # The reference stops at an access out of bounds, which the simulator has reported.
            if not simulation.hazards:
                raise
    report, hazards = simulation.report, simulation.hazards
    times = middle - start, end - middle
    return Run(report, hazards, outputs, comparison, *times, compiled, simulation.timeline)
