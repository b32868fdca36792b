"""Decides which tiles of a leaf share one buffer.

A result that takes over its operand's buffer, a loop-carried tile and a branch's result need no
copy if all the values involved can live in one place. They can unless one of them is still needed
when another is written.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.types.shaped import is_tensor
from ...transforms.analysis.loops import Loop, ancestors, carried_values, initial_values
from .positions import Positions, ancestor_in


def reused_input(op: Opcode) -> int | None:
    """The number of the tile operand that the result is built in."""
    inputs = op.inputs
    number = op.written_input if op.reuses_input is None else op.reuses_input
    return number if number is not None and is_tensor(inputs[number]) else None


class Coalescing:
    def __init__(self, leaf: func.FuncOp) -> None:
        self._positions = Positions(leaf)
        self._groups: dict[SSAValue, list[SSAValue]] = {}
        ops = self._positions.ops
        for op in ops:
            if isinstance(op, Opcode) and (number := reused_input(op)) is not None:
                # The others in the operand's group were dead when it took their place.
                if not self._interfere(op.inputs[number], op.result):
                    self._join(op.inputs[number], op.result)
            elif isinstance(op, Loop):
                for argument, result in zip(carried_values(op), op.results):
                    self._join(argument, result)
        for a, b in [pair for op in ops for pair in _copies(op)]:
            ours, theirs = self.group(a), self.group(b)
            if ours is not theirs and not any(self._interfere(x, y) for x in ours for y in theirs):
                self._join(a, b)

    def group(self, value: SSAValue) -> list[SSAValue]:
        """The values that share a buffer with `value`. The list is the same object for all."""
        return self._groups.setdefault(value, [value])

    def anchor(self, value: SSAValue) -> Operation:
        """The op before which the buffer of `value` must exist."""
        ops = [_defining_op(member) for member in self.group(value)]
        first, last = (pick(ops, key=self._positions.first.__getitem__) for pick in (min, max))
        return next(op for op in ancestors(first) if op.parent and ancestor_in(op.parent, last))

    def _join(self, a: SSAValue, b: SSAValue) -> None:
        small, large = sorted((self.group(a), self.group(b)), key=len)
        large += small
        self._groups.update(dict.fromkeys(small, large))

    def _interfere(self, a: SSAValue, b: SSAValue) -> bool:
        return self._clobbers(a, b) or self._clobbers(b, a) or a.owner is b.owner

    def _clobbers(self, new: SSAValue, old: SSAValue) -> bool:
        """Whether `old` is still needed where `new` is written."""
        op = new.owner
        if isinstance(op, Opcode):
            reused = reused_input(op)
            in_place = op.elementwise and reused is None
            if any(x is old and n != reused and not in_place for n, x in enumerate(op.inputs)):
                return True
        point, born = self._point(new), self._point(old)
        if born >= point:
            return False
        first, last = self._positions.first, self._positions.last
        users = [first[use.operation] for use in old.uses]
        inner = _defining_op(new)
        for outer in ancestors(inner):
            if isinstance(outer, Loop) and first[outer] < point <= last[outer]:
                if born < first[outer] and any(self._positions.contains(outer, n) for n in users):
                    return True  # the next iteration needs it again
            elif isinstance(outer, scf.IfOp) and inner.parent is outer.true_region.block:
                arm_end = max(last[op] for op in outer.true_region.block.ops)
                users = [n for n in users if not arm_end < n <= last[outer]]
            inner = outer
        return any(n > point for n in users)

    def _point(self, value: SSAValue) -> float:
        """Where it is written: after its op, or for a carried tile at the start of the body."""
        op = _defining_op(value)
        if isinstance(value.owner, Block):
            return self._positions.first[op] + 0.5
        return self._positions.last[op] + 0.5


def _defining_op(value: SSAValue) -> Operation:
    owner = value.owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    assert op is not None
    return op


def _copies(op: Operation) -> Iterator[tuple[SSAValue, SSAValue]]:
    """The pairs that cost a copy at a yield unless they share; then those before the loop."""
    parent = op.parent_op()
    if isinstance(op, scf.YieldOp) and parent is not None:
        pairs = list(zip(op.operands, parent.results))
        if isinstance(parent, Loop):
            pairs += zip(initial_values(parent), parent.results)
        yield from (pair for pair in pairs if is_tensor(pair[0]))
