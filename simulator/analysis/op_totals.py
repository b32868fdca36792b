"""Sums the rows of `Report.ops` that are the same operation in different layers of a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..report import OpRow


class OpTotal(NamedTuple):
    row: OpRow
    """The sum. Its scope has a `*` where those of the members differ: `layers.*.mlp`."""
    members: list[int]


def op_totals(rows: Sequence[OpRow]) -> list[OpTotal]:
    """In the order of their first members."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for number, row in enumerate(rows):
        groups[_kind(row)].append(number)
    return [OpTotal(_sum([rows[n] for n in members]), members) for members in groups.values()]


def _kind(row: OpRow) -> Hashable:
    path = tuple("*" if name.isdecimal() else name for name in row.scope.split("."))
    # A last index may as well tell apart the unlike parts of a sequence, as in `mlp.0` and `mlp.2`.
    size = row.gm_bytes if path[-1] == "*" else None
    return path, row.op, row.fused, row.position, size


def _sum(rows: Sequence[OpRow]) -> OpRow:
    levels = zip(*(row.scope.split(".") for row in rows))
    return replace(
        rows[0],
        scope=".".join(names[0] if len(set(names)) == 1 else "*" for names in levels),
        cycles=sum(row.cycles for row in rows),
        bound_cycles=sum(row.bound_cycles for row in rows),
        gm_bytes=sum(row.gm_bytes for row in rows),
    )
