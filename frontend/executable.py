"""Runs a module from Python: compiled and simulated, or on the reference interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from operator import index
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from ..lowering.tile_compile import TileCompile
from ..simulator.report import Report
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.lazy import Array
from ..tile_dialect.ranks.lockstep import DeadlockError
from .constants import constant_count
from .inputs import Input, bind_inputs, count_error
from .runnable import Runnable
from .target import Arch


class HazardError(CompileError):
    """The simulator found races, deadlocks or bad accesses. There is a diagnostic for each."""


@dataclass(frozen=True)
class Profile(Report):
    """The figures that `tile-run --json` writes."""

    compile_s: float
    simulate_s: float
    hazards: tuple[()] = ()
    """A run that has any raises `HazardError`, and gives no profile."""
    matches: None = None
    """Only `tile-run --check` compares."""


class Executable:
    """A compiled function. Calling it simulates it, at any size of its `?` axes.

    It gives the results, then the memref arguments that the function writes: one array by itself,
    and several as a tuple. The inputs are left as they are. Those that `tile.constants` has a value
    for may be left out. With `ranks`, each input and output has a leading axis of that size.
    """

    def __init__(self, program: Runnable, pipeline: TileCompile) -> None:
        start = perf_counter()
        self._program = program.compiled(pipeline)
        self._compile_s = perf_counter() - start

    @property
    def module(self) -> ModuleOp:
        """The function as hardware instructions."""
        return self._program.module

    def __call__(self, *inputs: ArrayLike) -> Any:
        return _packed(self.simulate(*inputs)[0], inputs)

    def profile(self, *inputs: ArrayLike) -> Profile:
        return self.simulate(*inputs)[1]

    def simulate(self, *inputs: ArrayLike) -> tuple[list[Array], Profile]:
        """The outputs and the figures of one run. An output may share memory with an input."""
        bound, start = _bound(self._program, inputs), perf_counter()
        simulation, outputs = self._program.simulate(bound)
        if simulation.hazards:
            raise HazardError(*(hazard.diagnostic for hazard in simulation.hazards))
        figures, seconds = vars(simulation.report), perf_counter() - start
        return outputs, Profile(**figures, compile_s=self._compile_s, simulate_s=seconds)


def compile(
    module: ModuleOp,
    *,
    entry: str | None = None,
    arch: Arch | None = None,
    vec_tile: Sequence[int] = (),
    cube_tile: Sequence[int] = (),
    excess_precision: bool = False,
    ranks: int | None = None,
) -> Executable:
    """Compiles a copy of a module of any level. The options are those of `tile-run`."""
    pipeline = TileCompile(
        vec_tile=_sizes("vec_tile", vec_tile),
        cube_tile=_sizes("cube_tile", cube_tile),
        excess_precision=excess_precision,
    )
    return Executable(Runnable.of_copy(module, entry, arch, ranks), pipeline)


def run(
    module: ModuleOp,
    *inputs: ArrayLike,
    entry: str | None = None,
    arch: Arch | None = None,
    ranks: int | None = None,
) -> Any:
    """Compiles a module and simulates it once."""
    return compile(module, entry=entry, arch=arch, ranks=ranks)(*inputs)


def interpret(
    module: ModuleOp,
    *inputs: ArrayLike,
    entry: str | None = None,
    arch: Arch | None = None,
    ranks: int | None = None,
) -> Any:
    """As `run`, but the reference interpreter runs the module as it stands."""
    program = Runnable.of_copy(module, entry, arch, ranks)
    try:
        return _packed(program.interpret(_bound(program, inputs)), inputs)
    except DeadlockError as error:
        raise HazardError(*error.diagnostics) from None


def _sizes(keyword: str, tile: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(map(index, tile))
    except TypeError:
        raise TypeError(f"{keyword} must be a sequence of integers, not {tile!r}") from None


def _bound(program: Runnable, inputs: Sequence[ArrayLike]) -> list[Input]:
    if len(inputs) < len(program.function.args) - constant_count(program.function):
        raise count_error(program.function, len(inputs))
    return bind_inputs(program.function, [np.asarray(x) for x in inputs], ranks=program.ranks)


def _packed(outputs: Sequence[Array], inputs: Sequence[ArrayLike]) -> Any:
    """No output shares memory with an input or with another, as a returned argument would."""
    arrays: list[Array] = [np.asarray(x) for x in inputs]
    for x in outputs:
        arrays.append(x.copy() if any(np.may_share_memory(x, y) for y in arrays) else x)
    own = tuple(arrays[len(arrays) - len(outputs) :])
    return own[0] if len(own) == 1 else own
