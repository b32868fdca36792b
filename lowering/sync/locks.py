"""Proposes the flags that say "this buffer is free", and joins them when ids are short.

Any lock is safe, since placement checks what each one orders. A good one guards one buffer from the
first instruction of a use to the last, so that nothing waits for longer than it must.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from .schedule import Lock, Node, Span, siblings


class LockUse(NamedTuple):
    site: Node
    writes: bool


def offer_locks(buffers: Iterable[tuple[Hashable, Sequence[LockUse]]]) -> dict[Node, list[Lock]]:
    """One lock for the buffers that lie on the same bytes and pass between the same pipes.

    Gives, for each site, the locks of the buffers that it touches.
    """
    locks: dict[Hashable, tuple[Lock, list[Node]]] = {}
    for memory, touches in buffers:
        target, source = touches[0].site.pipe, touches[-1].site.pipe
        if source and target and source is not target:
            lock, sites = locks.setdefault((memory, source, target), (Lock(source, target, []), []))
            lock.spans += _uses(touches)
            sites += dict.fromkeys(touch.site for touch in touches)
    offers: dict[Node, list[Lock]] = {}
    for lock, sites in locks.values():
        lock.spans.sort(key=_start)
        if _are_apart(lock.spans) and any(first.is_nested for first, _ in lock.spans):
            for site in sites:
                offers.setdefault(site, []).append(lock)
    return offers


def cheapest_join(locks: Sequence[Lock]) -> tuple[Lock, Lock, list[Span]] | None:
    """The two that lose the least overlap by being one, and the spans that it would have."""
    joins = [(join, a, b) for a, b in combinations(locks, 2) if (join := _join(a, b)) is not None]
    if not joins:
        return None
    (_, spans), a, b = min(joins, key=lambda entry: entry[0][0])
    return a, b, spans


def _uses(touches: Sequence[LockUse]) -> list[Span]:
    """A buffer that an unrolled loop fills several times is free between those uses."""
    first, last = touches[0].site, touches[-1].site
    gaps = [
        (a.site, b.site)
        for a, b in pairwise(touches)
        if a.site.pipe is last.pipe and b.site.pipe is first.pipe and b.writes
    ]
    ends = [first, *(site for gap in gaps for site in gap), last]
    spans = list(map(siblings, ends[::2], ends[1::2]))
    return spans if _are_apart(spans) else [siblings(first, last)]


def _join(a: Lock, b: Lock) -> tuple[int, list[Span]] | None:
    """By how many sites the spans grow, and what they become."""
    ours, theirs = ([_loop_of(span) for span in lock.spans] for lock in (a, b))
    if set(ours).isdisjoint(theirs):
        spans, growth = sorted([*a.spans, *b.spans], key=_start), 0
    elif ours == theirs:
        spans = [
            siblings(min(x, y, key=_start)[0], max(x, y, key=lambda span: span[1].end)[1])
            for x, y in zip(a.spans, b.spans)
        ]
        growth = 2 * _length(spans) - _length(a.spans) - _length(b.spans)
    else:
        return None
    return (growth, spans) if _are_apart(spans) else None


def _loop_of(span: Span) -> Node | None:
    return next((node for node in span[0].path() if node.repeats and node is not span[0]), None)


def _start(span: Span) -> int:
    return span[0].first


def _length(spans: Sequence[Span]) -> int:
    return sum(last.end - first.first for first, last in spans)


def _are_apart(spans: Sequence[Span]) -> bool:
    return all(a[1].end <= b[0].first for a, b in pairwise(spans))
