"""The least cycles that a function's tensor graph needs, however often kernels repeat an op.

What a mask rules out is not counted, nor is the masking itself, which only edges need.
"""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.dialects import func
from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.ir import SSAValue

from ....tile_dialect.chips import Chip
from ....tile_dialect.hardware.units import Core
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.vector import VectorOp
from ....tile_dialect.program import CUBE_WORK, VECTOR_WORK
from ..body.steps import Body, Multiply, Step, Tile
from ..graph.computation import Group
from ..graph.nodes import TensorGraph
from ..indexing.maps import covered
from ..schedule.sparsity import least_shares


class Work:
    def __init__(self, graph: TensorGraph, chip: Chip) -> None:
        self._chip, self._is_mixed = chip, False
        self._cycles: dict[Core, dict[Hashable, float]] = {Core.AIV: {}, Core.AIC: {}}
        self._numbers: dict[SSAValue, Hashable] = {}
        """Equal for the copies that fusion has made of one op."""
        known: dict[Hashable, int] = {}
        for node in graph.nodes.values():
            inputs = tuple(self._numbers.get(value, value) for value in node.op.operands)
            key = type(node.op), inputs, *node.op.attributes.items(), *node.op.result_types
            number = known.setdefault(key, len(known))
            self._numbers.update((value, (number, n)) for n, value in enumerate(node.results))

    def count(self, group: Group, body: Body | None) -> None:
        if body is None or body.sizes:
            return
        self._is_mixed |= body.is_mixed
        # What combines the parts of a split sum bounds nothing, since another schedule needs none.
        self._cycles[Core.AIV].setdefault(None, 0)
        shares = least_shares(body)
        for step in body.steps:
            node = group.nodes[step.op]
            if isinstance(step, Multiply) and isinstance(node.op, MatmulOp):
                depth, size = covered(step.reduces), covered(step.loops)
                core, cycles = Core.AIC, node.op.work(node.sig, self._chip, [(depth,)], (size,))
            elif type(step) is Step and node.indexing and not node.indexing.is_piecewise:
                if step.opcode is not node.op.on_tiles(node.sig) or not issubclass(
                    step.opcode, VectorOp
                ):
                    continue
                *reads, write = ((_elements(tile),) for tile in (*step.inputs, step.results[0]))
                core, cycles = Core.AIV, step.opcode.work(node.sig, self._chip, reads, write)
            else:
                continue
            key, known = self._numbers[node.results[0]], self._cycles[core]
            known[key] = max(cycles * shares.get(step, 1), known.get(key, 0))

    def record(self, function: func.FuncOp) -> None:
        """Without these, the simulator's lower bound counts the instructions that run."""
        for core, name in ((Core.AIV, VECTOR_WORK), (Core.AIC, CUBE_WORK)):
            if self._cycles[core] and (core is Core.AIV or self._is_mixed):
                function.attributes[name] = FloatAttr(
                    float(int(sum(self._cycles[core].values()))), f64
                )


def _elements(tile: Tile) -> int:
    """In all the tiles of a kernel together."""
    axes = [x for x in tile.axes if x is not None]
    return covered(axes) * covered(tile.loops - {x.loop for x in axes})
