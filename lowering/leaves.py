"""The frame that the passes on leaves share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects import func, memref
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ..tile_dialect.chips import Chip, chip_of, record_chip
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.ops.call import CallOp
from ..tile_dialect.ops.shmem import has_counter_ops
from ..tile_dialect.program import calls_by_leaf, functions, ring_number
from ..tile_dialect.types.scalars import SCALAR_OPS
from ..tile_dialect.xdsl_compat.walking import nested_ops
from ..transforms.authoring.pipeline import StagePass
from . import npu
from .core_programs import SharedBuffers, as_function
from .stages import Stage, is_past, record_stage, stages_of

_SCALAR_OPS = frozenset([*SCALAR_OPS, memref.DimOp])


@dataclass(frozen=True)
class Leaf:
    function: func.FuncOp
    calls: list[CallOp]
    chip: Chip

    @property
    def rings(self) -> set[SSAValue]:
        """The parameters through which its cores pass tiles."""
        passed = zip(self.function.args, self.calls[0].arguments)
        return {parameter for parameter, value in passed if ring_number(value) is not None}


@dataclass(frozen=True)
class LeafPass(StagePass):
    """One stage of lowering. It works on each distinct leaf once, and never runs twice."""

    stage: ClassVar[Stage]
    requires: ClassVar[tuple[Stage, str] | None] = None
    """The stage that must have run, and the name of its pass."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.has_run(op):
            return
        if self.requires is not None and self.requires[0] not in stages_of(op):
            raise CompileError.at(op, f"{self.name} needs {self.requires[1]} to have run")
        chip, table = chip_of(op), functions(op)
        self.check(op, chip)
        for name, calls in calls_by_leaf(op).items():
            # Signals and waits use no buffer and no pipe but S, so they run as they are.
            if not has_counter_ops(table[name]):
                self.lower_programs(Leaf(table[name], calls, chip))
        self.record(op)

    def has_run(self, module: ModuleOp) -> bool:
        return is_past(module, self.stage)

    def record(self, module: ModuleOp) -> None:
        if not self.has_run(module):
            record_chip(module, chip_of(module))
            record_stage(module, self.stage)

    def lower_programs(self, leaf: Leaf) -> None:
        """Lowers a leaf, or each program of a mixed one."""
        if not (programs := npu.programs_of(leaf.function)):
            self.lower(leaf)
            return
        shared = SharedBuffers(leaf.function, leaf.chip)
        for program in programs:
            with as_function(program, leaf.function) as function:
                self.lower(Leaf(function, leaf.calls, shared.rest_of_chip()))
        if self.stage is Stage.PLANNED:
            shared.place()

    def check(self, module: ModuleOp, chip: Chip) -> None:
        """Raises `CompileError` if the module is not ready for this stage."""

    @abstractmethod
    def lower(self, leaf: Leaf) -> None: ...


def erase_unused_scalars(function: func.FuncOp) -> None:
    for op in reversed(nested_ops(function)):
        if type(op) in _SCALAR_OPS and not op.results[0].uses:
            Rewriter.erase_op(op)
