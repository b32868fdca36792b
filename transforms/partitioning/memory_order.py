"""Which ops of a block must keep their order because they touch one window of global memory."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ...tile_dialect.program import Effects, functions
from ..analysis.bounds import Bounds
from ..analysis.dependences import memory_edges
from ..analysis.footprints import Footprints


def effects_around(function: func.FuncOp) -> Effects:
    module = function.parent_op()
    return Effects(functions(module) if isinstance(module, ModuleOp) else {})


class MemoryOrder:
    """By the same windows as outlining, for the ops that the function has now."""

    def __init__(self, function: func.FuncOp) -> None:
        self._footprints = Footprints(function, effects_around(function), Bounds())

    def successors(self, ops: Sequence[Operation]) -> list[list[int]]:
        """For each of these ops, the positions of the later ones that depend on it directly."""
        successors: list[list[int]] = [[] for _ in ops]
        for earlier, later in sorted(memory_edges(ops, self._footprints)):
            successors[earlier].append(later)
        return successors
