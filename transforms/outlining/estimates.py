"""What one task is likely to cost, from its leaf and the arguments of its call alone."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import isfinite

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.index_global import GlobalIndexOp
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.program import Effects
from ..analysis.affine import AffineExpr
from ..analysis.bounds import Bounds
from ..analysis.capacity import Capacity
from ..analysis.footprints import Footprints
from ..analysis.subgraphs import CoreKind, blocks_of

_WORK = (VectorOp, MatmulOp, TransferOp, GlobalIndexOp)


@dataclass(frozen=True)
class Estimate:
    core: CoreKind
    cycles: float
    """Of its copies and arithmetic, in turn. A loop of unknown length counts once."""
    peak_bytes: Mapping[Space, int]
    """The most that its live tiles and scratch take of each space, in program order."""


class Estimator:
    def __init__(self, leaves: Mapping[str, func.FuncOp], effects: Effects, chip: Chip) -> None:
        self._leaves, self._effects, self._chip = leaves, effects, chip
        self._bounds = Bounds()
        self._known: dict[tuple[object, ...], Estimate] = {}

    def of(self, call: CallOp) -> Estimate:
        leaf = self._leaves[call.callee]
        indices: dict[SSAValue, AffineExpr] = {
            parameter: self._bounds.expr(argument)
            for parameter, argument in zip(leaf.args, call.arguments)
            if isinstance(argument.type, IndexType)
        }
        key = (leaf, *indices.values())
        if key not in self._known:
            self._known[key] = self._estimate(leaf, self._bounds.given(indices))
        return self._known[key]

    def _estimate(self, leaf: func.FuncOp, bounds: Bounds) -> Estimate:
        footprints = Footprints(leaf, self._effects, bounds)
        uses = [(op, sig) for op, sig in footprints.signatures.items() if isinstance(op, Opcode)]
        body = leaf.body.block
        peaks = Capacity(self._chip, mixed=True).peak_bytes(body.ops)
        return Estimate(CoreKind.of(uses), self._cycles(body, footprints), peaks)

    def _cycles(self, block: Block, footprints: Footprints) -> float:
        total = 0.0
        for op in block.ops:
            if op.regions:
                inner = [self._cycles(body, footprints) for body in blocks_of(op)]
                is_branch = isinstance(op, scf.IfOp)
                total += (
                    max(inner) if is_branch else sum(inner) * _trip_count(op, footprints.bounds)
                )
            elif isinstance(op, _WORK) and not op.is_alias:
                sig = footprints.signatures[op]
                if not isinstance(op, TransferOp) or op.path(sig) in self._chip.paths:
                    total += op.cycles(sig, self._chip, *footprints.window_sizes(op))
        return total


def _trip_count(loop: Operation, bounds: Bounds) -> int:
    if not isinstance(loop, scf.ForOp):
        return 1
    most = bounds.trip_count(loop).high
    return int(most) if isfinite(most) and bounds.is_positive(loop.step) else 1
