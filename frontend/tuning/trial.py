"""One point of a search. It is plain data, so that it can go to another process or machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from io import StringIO

import numpy as np
from xdsl.printer import Printer

from ...lowering.context import new_context
from ...lowering.tile_compile import TileCompile
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.program import CONSTANTS
from ...tile_dialect.xdsl_compat.parser import parse_module
from ...transforms.tiling.search.tuned_tiles import Advice, record_advice
from ..driver.compile_and_run import Mode, Run, compile_and_run
from ..program.inputs import Input
from ..program.runnable import Runnable


@dataclass(frozen=True)
class Problem:
    text: str
    """The module, which records its chip."""
    entry: str
    pipeline: TileCompile
    inputs: Sequence[Input]
    mode: Mode
    ranks: int | None

    @staticmethod
    def of(
        program: Runnable, pipeline: TileCompile, inputs: Sequence[Input], mode: Mode
    ) -> Problem:
        text = StringIO()
        bare = with_advice(program, {})
        bare.function.attributes.pop(CONSTANTS, None)
        Printer(text).print_op(bare.module)
        return Problem(text.getvalue(), program.name, pipeline, inputs, mode, program.ranks)

    @property
    def fingerprint(self) -> str:
        options = version("tilec"), self.entry, self.pipeline.vec_tile, self.pipeline.cube_tile
        options += (self.ranks,) * (self.ranks is not None)
        options += ("excess_precision",) * self.pipeline.excess_precision
        digest = sha256(repr((self.text, options)).encode())
        for given in self.inputs:
            is_array = isinstance(given, np.ndarray)
            digest.update(repr(np.shape(given) if is_array else given).encode())
        return digest.hexdigest()

    def run(self, program: Runnable) -> Run:
        return compile_and_run(program, self.inputs, self.pipeline, self.mode)


def with_advice(program: Runnable, advice: Mapping[str, Advice]) -> Runnable:
    copy = program.copy()
    record_advice(copy.module, advice)
    return copy


def measure(problem: Problem, advice: Mapping[str, Advice]) -> int | None:
    """The simulated cycles. None if it does not compile so, or has a hazard."""
    module = parse_module(new_context(), problem.text)
    record_advice(module, advice)
    try:
        run = problem.run(Runnable.of(module, problem.entry, ranks=problem.ranks))
    except CompileError:
        return None
    return None if run.hazards else run.report.cycles
