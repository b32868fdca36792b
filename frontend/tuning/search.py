"""Tries other schedules for one kernel at a time, and then all the winners together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import islice, zip_longest
from math import prod

import numpy as np

from ...lowering.context import new_context
from ...lowering.tile_compile import TileCompile
from ...tile_dialect.types.shaped import Shape
from ...transforms.authoring.pipeline import steps
from ...transforms.schedule_kernels import ScheduleKernels
from ...transforms.tiling.search.tuned_tiles import Advice, Tunable
from ..driver.compile_and_run import Mode
from ..program.inputs import Input
from ..program.progress import progress
from ..program.runnable import Runnable
from .result import Tuning, program_digest
from .trial import Problem, measure, with_advice

TRIALS = 32
_Point = Mapping[str, Advice]


class Search:
    def __init__(self, program: Runnable, inputs: Sequence[Input], pipeline: TileCompile) -> None:
        self._program, self._inputs = with_advice(program, {}), inputs
        # Offsets and trip counts may be read from integers. Other tensors need only their shapes.
        light = [
            given if parameter.is_scalar or not parameter.dtype.is_float else _shape(given)
            for parameter, given in zip(program.parameters, inputs)
        ]
        self._problem = Problem.of(program, pipeline, light, Mode.TIMING_ONLY)
        self.fingerprint = self._problem.fingerprint

    def run(self, executor: Executor | None = None, trials: int = TRIALS) -> Tuning:
        """Raises `CompileError` if the program does not run with the compiler's schedules."""
        singles = list(islice(self._candidates(), trials))
        with progress("tuning", len(singles) + 2, after_s=0) as advance:
            default = self._default_cycles()
            advance()
            timed = self._measure(singles, executor, advance)
            gains = sorted((x for x in timed if x[0] < default), key=lambda x: x[0])
            together = {name: x for _, point in gains[::-1] for name, x in point.items()}
            last = [together] * (len(together) > 1)
            results = [
                (default, dict[str, Advice]()),
                *gains,
                *self._measure(last, executor, advance),
            ]
        cycles, best = min(results, key=lambda result: result[0])
        return Tuning(
            arch=self._program.chip.arch,
            chip=self._program.chip.description,
            tiles={name: best[name].tile for name in sorted(best)},
            schedules={name: x for name in sorted(best) if (x := best[name].schedule)},
            cycles=cycles,
            default_cycles=default,
            trials=len(singles) + len(last),
            fingerprint=self.fingerprint,
            program=program_digest(self._program.module),
        )

    def _default_cycles(self) -> int:
        report = self._problem.run(self._program).report
        if not report.stand_ins or any(isinstance(given, tuple) for given in self._inputs):
            return report.cycles
        # Its course depends on values that it computes.
        pipeline = self._problem.pipeline
        self._problem = Problem.of(self._program, pipeline, self._inputs, Mode.VALUES)
        return self._problem.run(self._program).report.cycles

    def _candidates(self) -> Iterator[_Point]:
        """Every kernel's first, the largest kernel leading, then every kernel's second."""
        sites = sorted(self._sites().items(), key=lambda named: -prod(named[1].extents))
        columns = [[{name: x} for x in site.candidates()] for name, site in sites]
        return (point for row in zip_longest(*columns) for point in row if point)

    def _sites(self) -> Mapping[str, Tunable]:
        module = self._program.module.clone()
        for step in steps(self._problem.pipeline, module):
            if isinstance(step, ScheduleKernels):
                return step.schedule(module).sites
            step.apply(new_context(), module)
        return {}

    def _measure(
        self, points: Sequence[_Point], executor: Executor | None, advance: Callable[[], None]
    ) -> list[tuple[int, _Point]]:
        run, timed = partial(measure, self._problem), list[tuple[int, _Point]]()
        futures = [executor.submit(run, point) for point in points] if executor else []
        try:
            for number, point in enumerate(points):
                if (cycles := futures[number].result() if futures else run(point)) is not None:
                    timed.append((cycles, point))
                advance()
        finally:
            for future in futures:
                future.cancel()
        return timed


def _shape(given: Input) -> Shape:
    return given if isinstance(given, tuple) else np.shape(given)
