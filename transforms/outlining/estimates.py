"""What one task is likely to cost, from its leaf and the arguments of its call alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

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
from ...tile_dialect.types.shaped import Shaped, ceil_div, is_tensor
from ..analysis.bounds import AffineExpr, Bounds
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
        return Estimate(CoreKind.of(uses), self._cycles(body, footprints), +_peak(body, footprints))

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
    start, end, step = map(bounds.expr, (loop.lb, loop.ub, loop.step))
    length, stride = bounds.most(end - start), bounds.least(step)
    return 1 if length is None or (stride or 0) < 1 else max(ceil_div(length, stride or 1), 0)


def _peak(block: Block, footprints: Footprints) -> Counter[Space]:
    """Of the values that the block defines. Those from around it are counted there."""
    last_users: dict[SSAValue, Operation] = {}
    for op in block.ops:
        last_users.update(dict.fromkeys(op.results, op))
        last_users.update({value: op for nested in op.walk() for value in nested.operands})
    live: dict[SSAValue, Counter[Space]] = {v: _room(v) for v in block.args if v in last_users}
    dying: dict[Operation, list[SSAValue]] = {}
    for value, op in last_users.items():
        dying.setdefault(op, []).append(value)
    total = sum(live.values(), Counter[Space]())
    peak = total.copy()

    def release(values: list[SSAValue]) -> None:
        for value in values:
            total.subtract(live.pop(value, Counter[Space]()))

    for op in block.ops:
        ending, passing = dying.get(op, []), Counter[Space]()
        if op.regions:
            # What a loop carries lives on as the arguments of its body.
            release([value for value in ending if value in op.operands])
            for body in blocks_of(op):
                passing |= _peak(body, footprints)
            peak |= total + passing
            passing.clear()
        elif isinstance(op, Opcode):
            passing[Space.UB] = op.scratch_bytes(footprints.signatures[op])
            if op.reuses_input is not None:
                release([value for value in ending if value is op.operands[op.reuses_input]])
        for result in op.results:
            live[result] = _room(result)
            total.update(live[result])
        peak |= total + passing
        release(ending)
    return peak


def _room(value: SSAValue) -> Counter[Space]:
    shaped = Shaped.of(value) if is_tensor(value) else None
    if shaped is None or shaped.space is None:
        return Counter()
    return Counter({shaped.space: shaped.storage_bytes})
