"""Runs a module from Python: compiled and simulated, or on the reference interpreter."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import index
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from ...lowering.tile_compile import TileCompile
from ...simulator.report import Report
from ...simulator.simulate import Simulation
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.ranks.lockstep import DeadlockError
from ..checking.census import Census, take_census
from ..program.constants import constant_count
from ..program.inputs import Absent, Input, bind_inputs, count_error
from ..program.parameters import Parameter
from ..program.runnable import Runnable
from ..program.target import Arch


class HazardError(CompileError):
    """The simulator found races, deadlocks or bad accesses. There is a diagnostic for each."""


@dataclass(frozen=True)
class Profile(Report):
    """The figures that `tile-run --json` writes."""

    compile_s: float
    simulate_s: float
    hazards: tuple[()] = ()
    """A run that has any raises `HazardError`, and gives no profile."""
    outputs: tuple[Census, ...] = ()
    """The NaNs, infinities and unwritten elements of each. Empty for a run without values."""
    matches: None = None
    compared: None = None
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
        bound = _bound(self._program, list(map(_values_of, inputs)))
        start = perf_counter()
        simulation, outputs = self._program.simulate(bound)
        profile = self._profile_of(simulation, perf_counter() - start)
        census = take_census(self._program, bound, outputs, simulation.unwritten)
        return outputs, replace(profile, outputs=tuple(census))

    def time(self, *inputs: object) -> Profile:
        """The figures of a run that computes no values, and reads no tensor of floats.

        Anything with a `shape`, such as a meta tensor, will do for a tensor. Real integers steer
        the run's addresses and loops. `Profile.stand_ins` lists what had to be made up for that.
        """
        parameters = self._program.parameters
        if len(inputs) > len(parameters):
            raise count_error(self._program.function, len(inputs))
        bound = _bound(self._program, list(map(_steering, parameters, inputs)), values=False)
        start = perf_counter()
        simulation = self._program.time(bound)
        return self._profile_of(simulation, perf_counter() - start)

    def _profile_of(self, simulation: Simulation, seconds: float) -> Profile:
        if simulation.hazards:
            raise HazardError(*(hazard.diagnostic for hazard in simulation.hazards))
        return Profile(**vars(simulation.report), compile_s=self._compile_s, simulate_s=seconds)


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
        return _packed(program.interpret(_bound(program, list(map(_values_of, inputs)))), inputs)
    except DeadlockError as error:
        raise HazardError(*error.diagnostics) from None


def _sizes(keyword: str, tile: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(map(index, tile))
    except TypeError:
        raise TypeError(f"{keyword} must be a sequence of integers, not {tile!r}") from None


def _bound(
    program: Runnable, given: Sequence[Array | Absent], *, values: bool = True
) -> list[Input]:
    if len(given) < len(program.function.args) - constant_count(program.function):
        raise count_error(program.function, len(given))
    return bind_inputs(program.function, given, values=values, ranks=program.ranks)


def has_values(given: object) -> bool:
    is_only_a_shape = hasattr(given, "shape") and not hasattr(given, "__array__")
    return not (is_only_a_shape or getattr(given, "is_meta", False))


def _values_of(given: ArrayLike) -> Array:
    if not has_values(given):
        raise CompileError.at(None, "an input has a shape but no values", ".time() needs none")
    return np.asarray(given)


def _steering(parameter: Parameter, given: Any) -> Array | Absent:
    is_read = parameter.is_scalar or not parameter.dtype.is_float
    if hasattr(given, "shape") and not (is_read and has_values(given)):
        return Absent(tuple(given.shape))
    return np.asarray(given)


def _packed(outputs: Sequence[Array], inputs: Sequence[ArrayLike]) -> Any:
    """No output shares memory with an input or with another, as a returned argument would."""
    arrays: list[Array] = [np.asarray(x) for x in inputs]
    for x in outputs:
        arrays.append(x.copy() if any(np.may_share_memory(x, y) for y in arrays) else x)
    own = tuple(arrays[len(arrays) - len(outputs) :])
    return own[0] if len(own) == 1 else own
