"""`scf.for` and a rotated `scf.while`, seen as one kind of loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

Loop = scf.ForOp | scf.WhileOp


def body_of(loop: Loop) -> Block:
    return loop.regions[-1].block


def initial_values(loop: Loop) -> Sequence[SSAValue]:
    return loop.operands[len(loop.operands) - len(loop.results) :]


def carried_values(loop: Loop) -> Sequence[SSAValue]:
    """The body's argument for each result."""
    arguments = body_of(loop).args
    return arguments[len(arguments) - len(loop.results) :]


def ancestors(op: Operation | None) -> Iterator[Operation]:
    """`op` and the ops around it, innermost first."""
    while op is not None:
        yield op
        op = op.parent_op()


def loops_around(op: Operation) -> list[Loop]:
    """Outermost first."""
    return [outer for outer in ancestors(op.parent_op()) if isinstance(outer, Loop)][::-1]
