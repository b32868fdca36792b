"""A function that is ready to be interpreted, compiled and simulated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter
from xdsl.passes import ModulePass

from ...lowering.context import new_context
from ...lowering.npu.interpreter import NpuFunctions
from ...simulator.simulate import Simulation, simulate_ranks
from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.collector import collecting_rarely
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.host.limits import Limit
from ...tile_dialect.interpreter.reference import interpret
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.distributed import uses_ranks
from ...tile_dialect.program import (
    callee_of,
    entry_function,
    overwritten_arguments,
    roots,
    written_arguments,
)
from ...tile_dialect.ranks.interpreter import interpret_ranks
from ...tile_dialect.verifier import verify, verify_runnable
from ...transforms.authoring.pipeline import CompositePass
from .inputs import Input, of_rank
from .parameters import Parameter, describe_shape, parameters_of, results_of
from .progress import progress
from .target import Arch, select_chip


@dataclass(frozen=True)
class Runnable:
    module: ModuleOp
    function: func.FuncOp
    chip: Chip
    written: tuple[int, ...]
    """The arguments that are outputs too."""
    ranks: int | None = None
    """With a number, each input and output has a leading axis of that size."""

    @staticmethod
    def of(
        module: ModuleOp,
        entry: str | None = None,
        arch: Arch | None = None,
        ranks: int | None = None,
    ) -> Runnable:
        """Takes the module over, and drops the functions that the entry does not call."""
        if ranks is not None and not (isinstance(ranks, Integral) and ranks >= 1):
            raise CompileError.at(None, f"ranks must be a positive integer, not {ranks!r}")
        if ranks is not None and ranks > Limit.RANKS.current:
            raise Limit.RANKS.error(None, f"{ranks:,} ranks are asked for")
        chip = select_chip(module, arch)
        verify(module)
        function = entry_function(module, entry)
        _drop_uncalled(module, function)
        verify_runnable(module, chip)
        return Runnable(module, function, chip, tuple(written_arguments(module, function)), ranks)

    @staticmethod
    def of_copy(
        module: object, entry: str | None, arch: Arch | None, ranks: int | None
    ) -> Runnable:
        """For the public functions, which leave the user's module as it is."""
        if not isinstance(module, ModuleOp):
            advice = "tl.load(path) reads one, and a jitted function's lower() makes one"
            raise TypeError(f"expected a module, not a {type(module).__name__}; {advice}")
        return Runnable.of(module.clone(), entry, arch, ranks)

    @property
    def name(self) -> str:
        return self.function.sym_name.data

    @property
    def parameters(self) -> list[Parameter]:
        return parameters_of(self.function)

    @property
    def outputs(self) -> list[Parameter]:
        """The results, then the arguments that are written."""
        parameters = self.parameters
        return [*results_of(self.function), *(parameters[number] for number in self.written)]

    def copy(self) -> Runnable:
        return self._in(self.module.clone())

    def compiled(self, pipeline: ModulePass) -> Runnable:
        """A copy that has been through `pipeline`."""
        module = self.module.clone()
        steps = pipeline.passes(module) if isinstance(pipeline, CompositePass) else [pipeline]
        context = new_context()
        with collecting_rarely(), progress("compiling", len(steps)) as advance:
            for step in steps:
                step.apply(context, module)
                advance()
        return self._in(module)

    def interpret(
        self, inputs: Sequence[Input], listeners: Sequence[Interpreter.Listener] = ()
    ) -> list[Array]:
        """The outputs, by the reference interpreter. `inputs` are left as they are."""
        arguments, context = self._arguments(inputs), ([NpuFunctions()], listeners)
        if self.ranks is None and not uses_ranks(self.module):
            results = [interpret(self.module, self.function, arguments[0], *context)]
        else:
            _require_instructions_in_leaves(self.module)
            results = interpret_ranks(self.module, self.function, arguments, *context)
        return self._outputs(results, arguments)

    def simulate(
        self, inputs: Sequence[Input], *, record: bool = False, shuffle: int | None = None
    ) -> tuple[Simulation, list[Array]]:
        """Runs compiled code, and gives its outputs too, or none after a deadlock between ranks.

        `inputs` are left as they are.
        """
        arguments = self._arguments(inputs)
        run = self._simulate(arguments, True, record, shuffle)
        return run, self._outputs(run.results, arguments) if run.is_complete else []

    def time(self, shapes: Sequence[Input], *, record: bool = False) -> Simulation:
        """Runs compiled code for its time and hazards, with a shape in place of each tensor."""
        return self._simulate(self._by_rank(shapes), False, record, None)

    def _in(self, module: ModuleOp) -> Runnable:
        return replace(self, module=module, function=entry_function(module, self.name))

    def _simulate(
        self, arguments: Sequence[Sequence[Any]], values: bool, record: bool, shuffle: int | None
    ) -> Simulation:
        subject = self.module, self.function, arguments, self.chip
        with progress("simulating tasks") as advance:
            return simulate_ranks(
                *subject, values=values, record=record, on_task=advance, shuffle=shuffle
            )

    def _by_rank(self, inputs: Sequence[Input]) -> list[Sequence[Input]]:
        if self.ranks is None:
            return [inputs]
        pairs = list(zip(self.parameters, inputs, strict=True))
        return [[of_rank(*pair, rank) for pair in pairs] for rank in range(self.ranks)]

    def _arguments(self, inputs: Sequence[Input]) -> list[list[Any]]:
        changed = {*self.written, *overwritten_arguments(self.function).values()}
        return [
            [np.array(x) if n in changed else x for n, x in enumerate(own)]
            for own in self._by_rank(inputs)
        ]

    def _outputs(
        self, results: Sequence[Sequence[Any]], arguments: Sequence[Sequence[Any]]
    ) -> list[Array]:
        rows = ([*own, *(given[n] for n in self.written)] for own, given in zip(results, arguments))
        return [
            self._joined(output, list(map(output.as_array, values)))
            for output, *values in zip(self.outputs, *rows, strict=True)
        ]

    def _joined(self, output: Parameter, values: Sequence[Array]) -> Array:
        if self.ranks is None:
            return values[0]
        if len(shapes := dict.fromkeys(describe_shape(value.shape) for value in values)) > 1:
            message = f"{output.label} must have one shape on all ranks, not {' and '.join(shapes)}"
            raise CompileError.at(self.function, message)
        return np.stack(values)


def _require_instructions_in_leaves(module: ModuleOp) -> None:
    """A rank's root only hands work out, and an instruction is no work by itself."""
    for op in (op for root in roots(module) for op in root.walk() if op.dialect_name() == "npu"):
        raise CompileError.at(op, f"{op.name}: runs only in a leaf, which a tile.call starts")


def _drop_uncalled(module: ModuleOp, entry: func.FuncOp) -> None:
    uncalled = {op.sym_name.data: op for op in module.ops if isinstance(op, func.FuncOp)}
    pending = [uncalled.pop(entry.sym_name.data)]
    while pending:
        for op in pending.pop().walk():
            if isinstance(op, CallOp | func.CallOp):
                name = callee_of(op)
                if name in uncalled:
                    pending.append(uncalled.pop(name))
    for function in uncalled.values():
        module.body.block.erase_op(function)
