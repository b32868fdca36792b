"""Races between tasks: real accesses that conflict, with no path of edges between their tasks.

Edges order all conflicts between declared windows, so only an access outside them can race.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

from ...tile_dialect.diagnostics import Note
from ..state.hazard import HazardKind, HazardLog
from ..state.memory import WRITE, Mode, Storage, conflict, describe_bytes, verb
from ..state.region_index import RegionIndex
from ..state.steps import GlobalAccess
from ..state.task_graph import Node

_Use = tuple[Node, GlobalAccess]


def check_tasks(nodes: Sequence[Node], log: HazardLog) -> None:
    if not (strays := stray_accesses(nodes)):
        return
    suspects = {access.storage for _, access in strays}
    uses: dict[Storage, dict[Mode, RegionIndex[list[_Use]]]]
    uses = defaultdict(lambda: defaultdict(RegionIndex))
    for node in nodes:
        for access in node.all_accesses:
            if access.storage in suspects:
                index = uses[access.storage][access.mode]
                index.setdefault(access.region, []).append((node, access))

    @lru_cache(maxsize=1)
    def relatives(node: Node) -> set[Node]:
        return _ordered_with(node, nodes)

    for node, stray in strays:
        for mode, index in uses[stray.storage].items():
            for region in index.overlapping(stray.region) if conflict(mode, stray.mode) else ():
                for other, access in index.values[region]:
                    wanted = log.wants(HazardKind.TASK_RACE, [stray.work.op, access.work.op])
                    if wanted and other is not node and other not in relatives(node):
                        _report((node, stray), (other, access), log)


def stray_accesses(nodes: Sequence[Node]) -> list[_Use]:
    """Those outside the windows that their tasks declare."""
    doubtful = (node for node in nodes if not all(_is_declared(node, x) for x in node.outline))
    return [(node, x) for node in doubtful for x in node.all_accesses if not _is_declared(node, x)]


def _is_declared(node: Node, access: GlobalAccess) -> bool:
    if access.storage.copies is not None:
        return True  # signals may order it too, so it is checked along with them
    for storage, region, mode in node.declared:
        allows = storage is access.storage and mode in (WRITE, access.mode)
        if allows and region.contains(access.region):
            return True
    return False


def _ordered_with(node: Node, nodes: Sequence[Node]) -> set[Node]:
    """The nodes that come before or after this one by some path."""
    before, later = {node}, {node}
    for other in reversed(nodes[: node.number + 1]):
        if other in before:
            before.update(other.after)
    for other in nodes[node.number :]:
        if not later.isdisjoint(other.after):
            later.add(other)
    return before | later


def _report(first: _Use, second: _Use, log: HazardLog) -> None:
    (node, stray), (other, access) = first, second
    calls = [
        (node.op, "no window of this call declares that access"),
        (other.op, "the other task comes from here"),
    ]
    log.add(
        HazardKind.TASK_RACE,
        [stray.work.op, access.work.op],
        f"race on {describe_bytes(stray.storage, stray.region, access.region)}: "
        f"{stray.work.name} on {stray.work.pipe} {verb(stray.mode)} them, "
        "and no edge orders its task with another that uses them",
        Note.at(
            access.work.op,
            f"in the other task, {access.work.name} on {access.work.pipe} "
            f"{verb(access.mode)} them here",
        ),
        *(Note.at(op, message) for op, message in calls if op is not None),
    )
