"""`tune`: the search from Python."""

from __future__ import annotations

from concurrent.futures import Executor

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from ...lowering.tile_compile import TileCompile
from ...tile_dialect.diagnostics import collecting_remarks
from ..program.constants import constant_count
from ..program.inputs import bind_inputs
from ..program.runnable import Runnable
from ..program.target import Arch
from .result import Tuning
from .search import TRIALS, Search


def tune(
    module: ModuleOp,
    *inputs: ArrayLike,
    entry: str | None = None,
    arch: Arch | None = None,
    ranks: int | None = None,
    executor: Executor | None = None,
    trials: int = TRIALS,
) -> Tuning:
    """Simulates up to `trials` other schedules for a tensor graph's kernels, and gives the best.

    Inputs are needed only for the sizes of `?` axes, or where their values steer the program.
    Trials run on `executor` if there is one; the result does not depend on it.
    """
    if trials < 0:
        raise ValueError(f"trials must be 0 or more, not {trials}")
    program = Runnable.of_copy(module, entry, arch, ranks)
    arrays = [np.asarray(x) for x in inputs]
    complete = len(arrays) + constant_count(program.function) >= len(program.parameters)
    bound = bind_inputs(program.function, arrays, values=complete, ranks=ranks)
    with collecting_remarks(wanted=False):
        return Search(program, bound, TileCompile()).run(executor, trials)
