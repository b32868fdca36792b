"""Lists ops more quickly than `walk`, which passes each through three generators a level."""

from __future__ import annotations

from typing import TypeVar, cast

from xdsl.ir import Operation

_Op = TypeVar("_Op", bound=Operation)


def nested_ops(parent: Operation) -> list[Operation]:
    """All that are inside `parent`, in program order."""
    found: list[Operation] = []
    _collect(parent, found)
    return found


def ops_of_kind(parent: Operation, kind: type[_Op]) -> list[_Op]:
    ops = nested_ops(parent)
    kinds = {own for own in set(map(type, ops)) if issubclass(own, kind)}
    return cast("list[_Op]", [op for op in ops if type(op) in kinds] if kinds else [])


def _collect(parent: Operation, found: list[Operation]) -> None:
    for region in parent.regions:
        for block in region.blocks:
            op = block.first_op
            while op is not None:
                found.append(op)
                if op.regions:
                    _collect(op, found)
                op = op.next_op
