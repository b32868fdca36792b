"""Live-range padding: chooses addresses with their cost in flags in mind.

Memory that passes from one pipe to another costs a flag, and makes the two take turns. So where
there is room a buffer is given its memory some steps before a load fills it, and keeps it for some
steps after a store has read it. By then the other pipe is done with it, and the flag that says so
is often one that is there anyway. Buffers that one pipe has to itself are packed tightly.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from ...transforms.analysis.addresses import Lifetime, addresses_within
from ..analysis.lifetimes import Buffer

_PADDINGS = (2, 4, 6, 12, 24, 48)
"""In steps. Every buffer gets one stretch before any gets the next."""
_SHARES = (1, 0.85, 0.7)
"""Of the memory. Padding stops there, since buffers of mixed sizes leave gaps between them."""


def padded_addresses(buffers: Sequence[Buffer], live: Sequence[int], free: int) -> list[int] | None:
    """`live` has the bytes that are needed at each step. None if the buffers do not fit."""
    if max(live) > free:
        return None
    tried: list[Lifetime] = []
    for share in (*_SHARES, 0):
        lifetimes = _padded(buffers, list(live), int(free * share))
        if lifetimes != tried and (addresses := addresses_within(lifetimes, free)) is not None:
            return addresses
        tried = lifetimes
    return None


def _padded(buffers: Sequence[Buffer], live: list[int], limit: int) -> list[Lifetime]:
    def take(steps: range, size: int) -> int:
        """As many of them as have room, from the first on."""
        for taken, step in enumerate(steps):
            if live[step] + size > limit:
                return taken
            live[step] += size
        return len(steps)

    movable = {
        n: b.uses for n, b in enumerate(buffers) if b.uses and not (b.spans_loop or b.op.is_slot)
    }
    pipes = Counter(use.pipe for uses in movable.values() for use in uses)
    main_pipe = max(pipes, key=pipes.__getitem__, default=None)
    early = [n for n, uses in movable.items() if uses[0].pipe is not main_pipe]
    late = [n for n, uses in movable.items() if uses[-1].pipe is not main_pipe]
    firsts, lasts = [buffer.first for buffer in buffers], [buffer.last for buffer in buffers]
    # Slots whose own loop is unrolled away take turns through the loop around that. Padding only
    # some would shuffle the addresses from one unrolled iteration to the next.
    ends = {loop: x.last for x in sorted(buffers, key=lambda x: x.last) for loop in x.loops}
    slots = [(n, x) for n, x in enumerate(buffers) if x.op.is_slot and x.loops and not x.spans_loop]
    if max(live) + sum(x.size for _, x in slots) <= limit:
        for n, slot in slots:
            lasts[n] += take(range(slot.last + 1, ends[slot.loops[-1]] + 1), slot.size)
    for padding in _PADDINGS:
        for n in late:
            lasts[n] += take(range(len(live))[lasts[n] + 1 :][:padding], buffers[n].size)
        for n in early:
            firsts[n] -= take(range(firsts[n])[::-1][:padding], buffers[n].size)
    return list(map(Lifetime, firsts, lasts, (buffer.size for buffer in buffers)))
