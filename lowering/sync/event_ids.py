"""Gives each flag one of the few event ids of its pair of pipes."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ...tile_dialect.hardware.units import Pipe
from .schedule import EventIds, Handoff, Lock, Schedule


@dataclass
class _Id:
    event: int
    free_from: int = -1
    """The site before which its latest wait stands."""
    guarded: Hashable = None


def assign_event_ids(schedule: Schedule, locks: Sequence[Lock], events: EventIds) -> None:
    """Locks get ids of their own. Handoffs share the rest, and are shortened where they must."""
    pools: dict[tuple[Pipe, Pipe], list[_Id]] = {}

    def pool(flag: Lock | Handoff) -> list[_Id]:
        pair = flag.source, flag.target
        if pair not in pools:
            pools[pair] = [_Id(event) for event in events(*pair)]
        return pools[pair]

    for lock in locks:
        lock.event = pool(lock).pop(0).event
    for node in schedule.nodes():
        for handoff in node.waits.values():
            chosen = _choose(pool(handoff), handoff)
            if not _is_free(chosen, handoff):
                nodes = node.body.nodes
                holder = nodes[bisect(nodes, chosen.free_from, key=lambda n: n.first) - 1]
                handoff.after = holder if holder.end <= node.first else None
            handoff.event = chosen.event
            chosen.free_from, chosen.guarded = node.first, handoff.guards


def _is_free(candidate: _Id, handoff: Handoff) -> bool:
    return handoff.after is None or candidate.free_from < handoff.after.end


def _choose(pool: Sequence[_Id], handoff: Handoff) -> _Id:
    """The id that last guarded the same memory, else the one that has been free the longest.

    Memory is written again only after its reader has passed the earlier wait, so in the first case
    the new set cannot arrive while the flag is still up, however far one pipe runs ahead.
    """
    same = (c for c in pool if c.free_from >= 0 and c.guarded == handoff.guards)
    fitting = next((candidate for candidate in same if _is_free(candidate, handoff)), None)
    return fitting or min(pool, key=lambda candidate: candidate.free_from)
