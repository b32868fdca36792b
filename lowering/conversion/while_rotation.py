"""Moves the work of each `scf.while`'s test out of it, so that it has one body like an `scf.for`.

    while { B; condition(c) v } do { A }     becomes     B; while(c) { A; B }

The new loop carries `c` and then `v`, and its first region only forwards them.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter


def rotate_while_loops(leaf: func.FuncOp) -> None:
    for op in list(leaf.walk(region_first=True)):
        if isinstance(op, scf.WhileOp):
            _rotate(op)


def forwarding_loop(start: Sequence[SSAValue], body: Block) -> scf.WhileOp:
    """A loop that goes on while the first value that it carries is true."""
    types = [value.type for value in start]
    test = Block(arg_types=types)
    test.add_op(scf.ConditionOp(test.args[0], *test.args))
    return scf.WhileOp(start, types, Region(test), Region(body))


def _rotate(loop: scf.WhileOp) -> None:
    def test_before(op: Operation) -> list[SSAValue]:
        """Repeats the test on the operands of `op`, and gives what its condition is given."""
        *ops, condition = loop.before_region.block.ops
        values: dict[SSAValue, SSAValue] = dict(zip(loop.before_region.block.args, op.operands))
        Rewriter.insert_op([inner.clone(values) for inner in ops], InsertPoint.before(op))
        return [values.get(value, value) for value in condition.operands]

    start, body = test_before(loop), loop.after_region.detach_block(0)
    assert body.last_op is not None
    body.last_op.operands = test_before(body.last_op)
    body.insert_arg(start[0].type, 0)
    rotated = forwarding_loop(start, body)
    rotated.location = loop.location
    Rewriter.replace_op(loop, rotated, rotated.results[1:])
