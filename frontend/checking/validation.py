"""Runs a module after each pass, and blames the first pass after which it does something else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.ir import Operation

from ...lowering.stages import Stage, stages_of
from ...tile_dialect.diagnostics import CompileError, Diagnostic
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.ops.distributed import uses_ranks
from ...tile_dialect.ops.printing import muted
from ...tile_dialect.program import called_names, is_public, overwritten_arguments, roots
from ...tile_dialect.verifier import verify
from ...transforms.authoring.checking import WrongPassError
from ..program.inputs import Input, bind_inputs, seeded_arguments
from ..program.runnable import Runnable
from .census import require_evidence
from .comparison import compare_with_reference
from .trials import find_trials

_GROUP_SIZES = (2, 4, 8, 1)


@dataclass
class _Iterations(Interpreter.Listener):
    """Counts the iterations of all loops, and stops the `scf.while`s after `limit` of theirs."""

    limit: float = inf
    total: int = 0
    of_whiles: int = 0

    def will_interpret_op(self, op: Operation, args: PythonValues) -> None:
        self.total += isinstance(op, scf.YieldOp)
        self.of_whiles += isinstance(op, scf.ConditionOp)
        if self.of_whiles > self.limit:
            message = f"this loop has not ended after {self.limit} iterations"
            raise CompileError.at(op.parent_op(), message)


@dataclass
class _Trial:
    """One entry function on one set of inputs."""

    original: Runnable
    inputs: Sequence[Input]
    latest: Runnable
    outputs: Sequence[Array]
    """Those of `latest`, which have been accepted."""
    iterations: int
    """Of all loops of `latest`."""

    def mismatches(self, outputs: Sequence[Array]) -> Sequence[Diagnostic]:
        if all(map(_is_identical, outputs, self.outputs)):
            return ()
        found = compare_with_reference(self.original, self.inputs, outputs).mismatches
        # Rounding that adds up over several passes is not the fault of the last of them.
        if found and self.latest is not self.original:
            return compare_with_reference(self.latest, self.inputs, outputs).mismatches
        return found


class Validator:
    """Remembers what the entry functions of a module compute."""

    @muted()
    def __init__(
        self, module: ModuleOp, given: Sequence[Array] = (), seed: int = 0, ranks: int | None = None
    ) -> None:
        """Raises `CompileError` if `module` cannot run, and `WrongPassError` if it has a hazard."""
        verify(module)
        self._was_simulated = _is_synchronised(module)
        self._text: str = str(module)
        self._trials: dict[str, list[_Trial]] = {}
        for name in _entries(module):
            try:
                self._trials[name] = _first_trials(_runnable(module, name, ranks), given, seed)
            except CompileError as error:
                cause = f"@{name} must run before any pass, for the passes to be validated"
                raise CompileError(*error.diagnostics, Diagnostic(cause, severity="note")) from None
        if not self._trials:
            raise CompileError.at(module, "there is no function to validate the passes on")
        if self._was_simulated:
            for trials in self._trials.values():
                for trial in trials:
                    _simulate(trial, trial.original, "before any pass")

    @muted()
    def check(self, module: ModuleOp, after: str) -> None:
        """Raises `WrongPassError` unless `module` is valid and still computes the same."""
        try:
            verify(module)
        except CompileError as error:
            raise _blame(f"pass '{after}' left an invalid module", error.diagnostics) from None
        text = str(module)
        if text == self._text:
            return  # most passes find nothing to do in most programs
        remaining = {function.sym_name.data for function in roots(module)}
        for name, trials in self._trials.items():
            if name not in remaining and not is_public(trials[0].original.function):
                continue
            try:
                self._check_entry(_runnable(module, name, trials[0].original.ranks), trials, after)
            except WrongPassError:
                raise
            except CompileError as error:
                raise _blame(f"after pass '{after}', @{name} fails", error.diagnostics) from None
        self._was_simulated, self._text = _is_synchronised(module), text

    def _check_entry(self, program: Runnable, trials: Sequence[_Trial], after: str) -> None:
        if _interface(program) != _interface(trials[0].original):
            message = f"pass '{after}' changed the arguments or results of @{program.name}"
            raise WrongPassError.at(program.function, message)
        for trial in trials:
            iterations = _Iterations(limit=10 * trial.iterations + 1000)
            outputs = program.interpret(trial.inputs, [iterations])
            if mismatches := trial.mismatches(outputs):
                raise _blame(f"pass '{after}' changed what @{program.name} computes", mismatches)
            trial.latest, trial.outputs, trial.iterations = program, outputs, iterations.total
            if _is_synchronised(program.module):
                doubt = "no earlier module could be simulated, so its addresses may be at fault too"
                notes = () if self._was_simulated else (Diagnostic(doubt, severity="note"),)
                _simulate(trial, program, f"after pass '{after}'", *notes)


def _simulate(trial: _Trial, program: Runnable, when: str, *notes: Diagnostic) -> None:
    """Interpreting ignores addresses and flags, so only this can find a fault in them."""
    simulation, outputs = program.simulate(trial.inputs)
    faults = [hazard.diagnostic for hazard in simulation.hazards] or trial.mismatches(outputs)
    if faults:
        raise _blame(f"{when}, @{program.name} fails on the simulator", [*faults, *notes])


def _blame(verdict: str, faults: Sequence[Diagnostic]) -> WrongPassError:
    """The first line holds both the verdict and the first fault."""
    first, *others = faults
    return WrongPassError(replace(first, message=f"{verdict}: {first.message}"), *others)


def _entries(module: ModuleOp) -> list[str]:
    """A private function that others call runs as part of them, and may be inlined."""
    called = called_names(module)
    return [f.sym_name.data for f in roots(module) if is_public(f) or f.sym_name.data not in called]


def _is_synchronised(module: ModuleOp) -> bool:
    return Stage.SYNCHRONISED in stages_of(module)


def _runnable(module: ModuleOp, name: str, ranks: int | None) -> Runnable:
    """Every tensor argument counts as an output, since a wrong pass may write to any.

    One that a result overwrites is compared as that result.
    """
    program = Runnable.of(module.clone(), name, ranks=ranks)
    tensors = (n for n, parameter in enumerate(program.parameters) if not parameter.is_scalar)
    given_up = overwritten_arguments(program.function).values()
    return replace(program, written=tuple(n for n in tensors if n not in given_up))


def _interface(program: Runnable) -> list[list[tuple[DType, int]]]:
    return [[(x.dtype, len(x.shape)) for x in xs] for xs in (program.parameters, program.outputs)]


def _first_trials(program: Runnable, given: Sequence[Array], seed: int) -> list[_Trial]:
    """A program that uses ranks, if their number is not given, gets the first on which it runs."""
    if program.ranks is not None or not uses_ranks(program.module):
        return _trials(program, given, seed)
    failures: list[CompileError] = []
    for size in given[0].shape[:1] or (1,) if given else _GROUP_SIZES:
        try:
            return _trials(replace(program, ranks=size), given, seed)
        except CompileError as error:
            failures.append(error)
    note = Diagnostic("--ranks gives the number of ranks to validate on", severity="note")
    raise CompileError(*failures[0].diagnostics, note)


def _trials(program: Runnable, given: Sequence[Array], seed: int) -> list[_Trial]:
    inputs = bind_inputs(program.function, given, seed, ranks=program.ranks)
    seeded = seeded_arguments(program.function, len(given))
    try:
        found = find_trials(program, inputs, seeded, seed)
    except CompileError as error:
        note = Diagnostic(
            "inputs that are not given are made up, with their sizes", severity="note"
        )
        raise CompileError(*error.diagnostics, note) from None
    # Arguments that no set changes are only watched.
    outputs = zip(*(trial.census for trial in found))
    computed = [x for x in outputs if any(run.kept < run.elements for run in x)]
    require_evidence(program, list(zip(*computed)), bool(seeded))
    trials: list[_Trial] = []
    for trial in found:
        program.interpret(trial.inputs, [iterations := _Iterations()])
        trials.append(_Trial(program, trial.inputs, program, trial.outputs, iterations.total))
    return trials


def _is_identical(a: Array, b: Array) -> bool:
    return a.shape == b.shape and a.tobytes() == b.tobytes()
