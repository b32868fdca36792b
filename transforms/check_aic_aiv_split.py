"""`check-aic-aiv-split`: reports every op without a proper subgraph id, and on 2201 every
subgraph that needs both a cube core and a vector core. It changes nothing.

    %c = tile.a_mul_b %a, %b {subgraph = 0} : (!l0a, !l0b) -> !l0c
    %r = tile.relu %t {subgraph = 0} : (!ub) -> !ub

    error: subgraph 0 reads 1 ub tensor and 2 cube tensors (in l1, l0a, l0b or l0c), but ...
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..tile_dialect.chips import Chip, chip_of
from ..tile_dialect.diagnostics import CompileError, Diagnostic, Note, value_name
from ..tile_dialect.hardware.units import Space
from ..tile_dialect.program import roots
from ..tile_dialect.types.shaped import Shaped, is_tensor
from .analysis.subgraphs import Subgraph, subgraphs_of
from .outlining.preconditions import id_faults

_CUBE_SPACES = (Space.L1, Space.L0A, Space.L0B, Space.L0C)


@dataclass(frozen=True)
class CheckAicAivSplit(ModulePass):
    """Checks subgraph ids, and that no subgraph mixes cube and vector work on 2201."""

    name = "check-aic-aiv-split"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        chip = chip_of(op)
        joins_cores = chip.has_path(Space.L0C, Space.UB)
        faults: list[Diagnostic] = []
        for function in roots(op):
            faults += id_faults(function)
            for subgraph in () if joins_cores else subgraphs_of(function):
                faults += _mix_faults(subgraph, chip)
        if faults:
            raise CompileError(*faults)


def _mix_faults(subgraph: Subgraph, chip: Chip) -> Iterator[Diagnostic]:
    vector: dict[SSAValue, Operation] = {}
    cube: dict[SSAValue, Operation] = {}
    for op in subgraph.walk():
        for value in filter(is_tensor, op.operands):
            space = Shaped.of(value).space
            if space is Space.UB or space in _CUBE_SPACES:
                (vector if space is Space.UB else cube).setdefault(value, op)
    if vector and cube:
        examples = (next(iter(readers.items())) for readers in (vector, cube))
        yield Diagnostic.at(
            subgraph.ops[0],
            f"subgraph {subgraph.id} reads {_counted(len(vector), 'ub')} and "
            f"{_counted(len(cube), 'cube')} (in l1, l0a, l0b or l0c), "
            f"but on {chip} a task runs on either an AIV or an AIC core",
            *(
                Note.at(op, f"{op.name} reads {value_name(value)} in {Shaped.of(value).space}")
                for value, op in examples
            ),
            "give the two kinds of work different ids, and pass data through global memory",
        )


def _counted(count: int, kind: str) -> str:
    return f"{count} {kind} tensor{'s' * (count != 1)}"
