"""Keeps the work before a wait and the work after it in different tasks.

No edge leads from a rank's signals to its waits: that path runs through the other ranks. So one
task for both would seem harmless, and would hold back the signal that the wait depends on.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from xdsl.ir import Operation

from ...tile_dialect.ops.shmem import ShmemWaitUntilOp


class Phases:
    """Nodes of a graph in topological order are in one phase if they follow the same waits."""

    def __init__(
        self, ops: Iterable[Iterable[Operation]], successors: Sequence[Iterable[int]]
    ) -> None:
        self._waits = [0] * len(successors)
        for node, own in enumerate(ops):
            if any(isinstance(inner, ShmemWaitUntilOp) for op in own for inner in op.walk()):
                self._waits[node] |= 1 << node
            for later in successors[node] if self._waits[node] else ():
                self._waits[later] |= self._waits[node]

    def split(self, nodes: Sequence[int]) -> list[list[int]]:
        """By phase, in an order that the edges allow."""
        phases: dict[int, list[int]] = {}
        for node in nodes:
            phases.setdefault(self._waits[node], []).append(node)
        return [phases[waits] for waits in sorted(phases)]
