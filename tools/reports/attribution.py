"""Which op of the user's program, and which place in its source, the work of a task belongs to."""

from __future__ import annotations

from functools import cache

from xdsl.ir import Operation

from ...frontend.driver.compile_and_run import Run
from ...simulator.state.task_graph import Node
from ...tile_dialect.diagnostics import Position
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.origins import origins_of, position_in_task
from ...tile_dialect.program import functions


class Attribution:
    def __init__(self, run: Run) -> None:
        self._functions = functions(run.compiled.module)
        self._rows = {node: n for n, group in enumerate(run.op_groups) for node in group.nodes}
        self._cached_position = cache(self._position)

    def row(self, task: Node) -> int:
        """Its number in `Report.ops`. The task must have had a core."""
        return self._rows[task]

    def position(self, call: Operation | None, op: Operation | None = None) -> Position | None:
        """Of a call, or of an op of its leaf as this call runs it: others may share the leaf."""
        return self._cached_position(call, op)

    def _position(self, call: Operation | None, op: Operation | None) -> Position | None:
        if op is None:
            return call and origins_of(call)[0].position
        if not isinstance(call, CallOp):
            return Position.of(op)
        return position_in_task(Position.of(op), self._functions[call.callee], call)
