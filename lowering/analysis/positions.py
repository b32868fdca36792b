"""Numbers the ops of a leaf once, so that questions about order cost no walk."""

from __future__ import annotations

from xdsl.ir import Block, Operation

from ...transforms.analysis.loops import ancestors


class Positions:
    """Program order. An op with regions spans the numbers of the ops inside it."""

    def __init__(self, root: Operation) -> None:
        self.ops = list(root.walk())
        self.first = {op: n for n, op in enumerate(self.ops)}
        self.last = dict(self.first)
        for op in reversed(self.ops[1:]):
            parent = op.parent_op()
            assert parent is not None
            self.last[parent] = max(self.last[parent], self.last[op])

    def contains(self, outer: Operation, position: float) -> bool:
        return self.first[outer] < position <= self.last[outer]


def ancestor_in(block: Block, op: Operation) -> Operation | None:
    return next((outer for outer in ancestors(op) if outer.parent is block), None)
