"""A function that is ready to be interpreted, compiled and simulated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter
from xdsl.passes import ModulePass

from ..lowering.context import new_context
from ..lowering.npu_interpreter import NpuFunctions
from ..simulator.simulate import Simulation, simulate
from ..tile_dialect.chips import Chip
from ..tile_dialect.interpreter import interpret
from ..tile_dialect.lazy import Array
from ..tile_dialect.ops.call import CallOp
from ..tile_dialect.program import callee_of, entry_function, written_arguments
from ..tile_dialect.verifier import verify, verify_runnable
from ..transforms.authoring.pipeline import CompositePass
from .inputs import Input
from .parameters import Parameter, parameters_of, results_of
from .progress import progress
from .target import select_chip


@dataclass(frozen=True)
class Runnable:
    module: ModuleOp
    function: func.FuncOp
    chip: Chip
    written: tuple[int, ...]
    """The arguments that are outputs too."""

    @staticmethod
    def of(module: ModuleOp, entry: str | None = None, arch: int | None = None) -> Runnable:
        """Takes the module over, and drops the functions that the entry does not call."""
        chip = select_chip(module, arch)
        verify(module)
        function = entry_function(module, entry)
        _drop_uncalled(module, function)
        verify_runnable(module, chip)
        return Runnable(module, function, chip, tuple(written_arguments(module, function)))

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

    def compiled(self, pipeline: ModulePass) -> Runnable:
        """A copy that has been through `pipeline`."""
        module = self.module.clone()
        steps = pipeline.passes(module) if isinstance(pipeline, CompositePass) else [pipeline]
        context = new_context()
        with progress("compiling", len(steps)) as advance:
            for step in steps:
                step.apply(context, module)
                advance()
        return replace(self, module=module, function=entry_function(module, self.name))

    def interpret(
        self, inputs: Sequence[Input], listeners: Sequence[Interpreter.Listener] = ()
    ) -> list[Array]:
        """The outputs, by the reference interpreter. `inputs` are left as they are."""
        arguments = self._arguments(inputs)
        results = interpret(self.module, self.function, arguments, [NpuFunctions()], listeners)
        return self._outputs(results, arguments)

    def simulate(
        self, inputs: Sequence[Input], *, record: bool = False
    ) -> tuple[Simulation, list[Array]]:
        """Runs compiled code, and gives its outputs too. `inputs` are left as they are."""
        arguments = self._arguments(inputs)
        simulation = simulate(self.module, self.function, arguments, self.chip, record=record)
        return simulation, self._outputs(simulation.results, arguments)

    def time(self, shapes: Sequence[Input], *, record: bool = False) -> Simulation:
        """Runs compiled code for its time and hazards, with a shape in place of each tensor."""
        return simulate(self.module, self.function, shapes, self.chip, values=False, record=record)

    def _arguments(self, inputs: Sequence[Input]) -> list[Any]:
        return [np.array(x) if n in self.written else x for n, x in enumerate(inputs)]

    def _outputs(self, results: Sequence[Any], arguments: Sequence[Any]) -> list[Array]:
        values = [*results, *(arguments[number] for number in self.written)]
        return [output.as_array(value) for output, value in zip(self.outputs, values, strict=True)]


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
