"""Lists ops more quickly than `walk`, which passes each through three generators a level."""

from __future__ import annotations

from typing import TypeVar

from xdsl.ir import Operation

_Op = TypeVar("_Op", bound=Operation)


def nested_ops(parent: Operation) -> list[Operation]:
    """All that are inside `parent`, in program order."""
    found: list[Operation] = []
    _collect(parent, found)
    return found


def ops_of_kind(parent: Operation, kind: type[_Op]) -> list[_Op]:
    return [op for op in nested_ops(parent) if isinstance(op, kind)]


def _collect(parent: Operation, found: list[Operation]) -> None:
    for region in parent.regions:
        for block in region.blocks:
            op = block.first_op
            while op is not None:
                found.append(op)
                if op.regions:
                    _collect(op, found)
                op = op.next_op
