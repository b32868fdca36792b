"""What a compiled program is compared with: the file that it came from, or another program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...lowering.stages import stages_of
from ...tile_dialect.chips import ARCH
from ...tile_dialect.diagnostics import CompileError, Diagnostic
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.program import own_subgraph, roots
from ..program.constants import constant_count
from ..program.inputs import Input, bind_inputs, seeded_arguments
from ..program.parameters import Parameter, describe_shape, results_of
from ..program.runnable import Runnable
from .comparison import Comparison, compare_with_reference
from .trials import Trial, find_trials

_ADVICE = "use --check-against SOURCE to compare with the program that it was made from"


class Basis(StrEnum):
    SOURCE = "source"
    """The file as it stood before compiling."""
    SAME_INSTRUCTIONS = "same instructions"
    """A file that was compiled already. Only its addresses and flags are put to the test."""
    OTHER_PROGRAM = "other program"


@dataclass(frozen=True)
class Reference:
    program: Runnable
    inputs: Sequence[Input]
    """Its own. The first `shared` of them are those of the tested program too."""
    shared: int
    seeded: Sequence[int] = ()
    """The arguments for which a check may choose other values."""
    seed: int = 0
    file: str | None = None
    """Of another program."""

    @staticmethod
    def itself(program: Runnable, inputs: Sequence[Input], given: int, seed: int = 0) -> Reference:
        seeded = seeded_arguments(program.function, given)
        return Reference(program, inputs, len(inputs), seeded, seed)

    @property
    def basis(self) -> Basis:
        if self.file is not None:
            return Basis.OTHER_PROGRAM
        return Basis.SAME_INSTRUCTIONS if stages_of(self.program.module) else Basis.SOURCE

    def describe(self) -> str:
        match self.basis:
            case Basis.OTHER_PROGRAM:
                return f"@{self.program.name} of {self.file}, on the reference interpreter"
            case Basis.SOURCE:
                text = "this file before compiling, on the reference interpreter"
                return f"{text}\n{_ADVICE}" if _is_tiled(self.program.module) else text
            case Basis.SAME_INSTRUCTIONS:
                return f"only itself: the same instructions in program order\n{_ADVICE}"

    def trials(self) -> list[Trial]:
        return find_trials(self.program, self.inputs, self.seeded, self.seed)

    def inputs_of(self, trial: Trial, own: Sequence[Input]) -> list[Input]:
        """Those of the tested program, which keeps its own weights."""
        return [*trial.inputs[: self.shared], *own[self.shared :]]

    def compare(self, trial: Trial, tested: Runnable, outputs: Sequence[Array]) -> Comparison:
        """An argument that only the reference writes is compared too, as the input that it was."""
        results = len(outputs) - len(tested.written)
        written = dict(zip(tested.written, outputs[results:]))
        arguments = (written.get(n, np.asarray(trial.inputs[n])) for n in self.program.written)
        return compare_with_reference(
            self.program,
            trial.inputs,
            [*outputs[:results], *arguments],
            expected=trial.outputs,
            any_order=self.basis is not Basis.SAME_INSTRUCTIONS,
        )


def pair_with(
    tested: Runnable, module: ModuleOp, file: str, given: Sequence[Array], seed: int
) -> tuple[Reference, list[Input]]:
    """The program in `module` as the reference, and the inputs of `tested`.

    The two take the same arguments, but for last ones to which each gives values of its own. Where
    one has a value or a static shape and the other has none, that serves both.
    """
    has_namesake = any(function.sym_name.data == tested.name for function in roots(module))
    arch = None if stages_of(module) or ARCH in module.attributes else tested.chip
    other = Runnable.of(module, tested.name if has_namesake else None, arch, tested.ranks)
    both = (tested, other)
    open_counts = [len(x.parameters) - constant_count(x.function) for x in both]
    shared = max(*open_counts, len(given), *(n + 1 for x in both for n in x.written))
    _require_alike(tested, other, file, shared)

    def bound(program: Runnable, arrays: Sequence[Array]) -> list[Input]:
        return bind_inputs(program.function, arrays, seed, ranks=program.ranks)

    alone = [bound(program, given) for program in both]
    pairs = zip(tested.parameters, other.parameters)
    static = [[min(x.shape, default=0) >= 0 for x in pair] for pair in pairs]
    common: list[Array] = []
    for n in range(shared):
        lacks = [(n < count, not is_static) for count, is_static in zip(open_counts, static[n])]
        side = lacks.index(min(lacks))
        common.append(np.asarray(alone[side][n]))
    other = replace(other, written=tuple(sorted({*tested.written, *other.written})))
    seeded = range(len(given), min(open_counts))
    return Reference(other, bound(other, common), shared, seeded, seed, file), bound(tested, common)


def _is_tiled(module: ModuleOp) -> bool:
    return any(isinstance(op, CallOp) or own_subgraph(op) is not None for op in module.walk())


def _require_alike(tested: Runnable, other: Runnable, file: str, shared: int) -> None:
    def differs(what: str, here: object, there: object) -> CompileError:
        message = f"cannot compare with '{file}': {what} {here} here, and {there} there"
        note = Diagnostic.at(other.function, "this is the other function")
        first = Diagnostic.at(tested.function, message)
        return CompileError(first, replace(note, severity="note"))

    arguments = tested.parameters, other.parameters
    results = results_of(tested.function), results_of(other.function)
    if shared > min(map(len, arguments)):
        raise differs("the number of arguments is", *map(len, arguments))
    if len(results[0]) != len(results[1]):
        raise differs("the number of results is", *map(len, results))
    for a, b in (*zip(arguments[0][:shared], arguments[1]), *zip(*results)):
        fits = all(m == n or min(m, n) < 0 for m, n in zip(a.shape, b.shape))
        if a.dtype is not b.dtype or len(a.shape) != len(b.shape) or not fits:
            raise differs(f"{a.label} is", _describe(a), _describe(b))


def _describe(parameter: Parameter) -> str:
    return f"{describe_shape(parameter.shape)} of {parameter.dtype}"
