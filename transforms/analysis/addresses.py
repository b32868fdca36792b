"""Packs buffers with known lifetimes into one memory, and explains it when they do not fit."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import accumulate
from typing import NamedTuple

from xdsl.ir import Operation

from ...tile_dialect.chips import KIB, Chip
from ...tile_dialect.diagnostics import CompileError, format_bytes
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.types.shaped import round_up

SCRATCH = "scratch"
"""The name of scratch buffers."""

_LISTED_BUFFERS = 12
_MANY_BUFFERS = 256


class Lifetime(NamedTuple):
    """A buffer of `size` bytes that is needed from step `first` through step `last`."""

    first: int
    last: int
    size: int


_ORDERS: tuple[Callable[[Lifetime], tuple[int, int]], ...] = (
    lambda buffer: (-buffer.size, buffer.first),
    lambda buffer: (buffer.first - buffer.last, -buffer.size),
)


def assign_addresses(lifetimes: Sequence[Lifetime], alignment: int) -> list[int]:
    """Aligned addresses such that buffers that are live together do not overlap.

    Each buffer takes the lowest gap that holds it. No one order of placing is always tight, so a
    few are tried until one wastes nothing.
    """
    buffers = _aligned(lifetimes, alignment)
    least = fullest_step(buffers)[1]
    attempts: list[list[int]] = []
    for addresses in _attempts(buffers):
        if extent(buffers, addresses) == least:
            return addresses
        attempts.append(addresses)
    return min(attempts, key=lambda addresses: extent(buffers, addresses))


def addresses_within(buffers: Sequence[Lifetime], free: int) -> list[int] | None:
    """The first assignment that fits, for sizes that are aligned already."""
    return next((found for found in _attempts(buffers) if extent(buffers, found) <= free), None)


def fits(lifetimes: Sequence[Lifetime], free: int, alignment: int = 1) -> bool:
    """Whether the buffers can be given addresses in `free` bytes."""
    buffers = _aligned(lifetimes, alignment)
    if sum(buffer.size for buffer in buffers) <= free:
        return True
    return fullest_step(buffers)[1] <= free and addresses_within(buffers, free) is not None


def live_bytes(lifetimes: Iterable[Lifetime], steps: int) -> list[int]:
    """The bytes that are live at each of that many steps."""
    changes = [0] * (steps + 1)
    for first, last, size in lifetimes:
        changes[first] += size
        changes[last + 1] -= size
    return list(accumulate(changes[:steps]))


def extent(lifetimes: Sequence[Lifetime], addresses: Sequence[int]) -> int:
    """The bytes of memory that an assignment needs."""
    return max((at + buffer.size for buffer, at in zip(lifetimes, addresses)), default=0)


def packed_size(lifetimes: Sequence[Lifetime], alignment: int) -> int:
    return extent(lifetimes, assign_addresses(lifetimes, alignment))


def fullest_step(lifetimes: Sequence[Lifetime]) -> tuple[int, int]:
    """The first step at which the most bytes are live, and how many those are."""
    changes = [(buffer.first, buffer.size) for buffer in lifetimes]
    changes += [(buffer.last + 1, -buffer.size) for buffer in lifetimes]
    best = 0, 0
    live = 0
    for step, change in sorted(changes):
        live += change
        if live > best[1]:
            best = step, live
    return best


def _aligned(lifetimes: Sequence[Lifetime], alignment: int) -> list[Lifetime]:
    return [Lifetime(first, last, round_up(size, alignment)) for first, last, size in lifetimes]


def _attempts(buffers: Sequence[Lifetime]) -> Iterator[list[int]]:
    """The linear scan packs worst, but is no slower when many buffers are live at once."""
    if many := len(buffers) > _MANY_BUFFERS:
        yield _linear_scan(buffers)
    neighbours = _neighbours(buffers)
    for key in _ORDERS:
        order = sorted(range(len(buffers)), key=lambda n, key=key: key(buffers[n]))
        yield _first_fit(buffers, neighbours, order)
    if not many:
        yield _linear_scan(buffers)


def _linear_scan(buffers: Sequence[Lifetime]) -> list[int]:
    """Places the buffers in the order in which they become live."""
    addresses = [0] * len(buffers)
    gaps = [(0, sum(buffer.size for buffer in buffers))]
    live: list[tuple[int, int, int]] = []
    for n in sorted(range(len(buffers)), key=lambda n: (buffers[n].first, -buffers[n].size)):
        first, last, size = buffers[n]
        while live and live[0][0] < first:
            _, start, end = heappop(live)
            at = bisect(gaps, (start, end))
            if at < len(gaps) and gaps[at][0] == end:
                end = gaps.pop(at)[1]
            if at and gaps[at - 1][1] == start:
                gaps[at - 1] = gaps[at - 1][0], end
            else:
                gaps.insert(at, (start, end))
        if size:
            at, (start, end) = next(x for x in enumerate(gaps) if x[1][1] - x[1][0] >= size)
            gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
            addresses[n] = start
            heappush(live, (last, start, start + size))
    return addresses


def _neighbours(buffers: Sequence[Lifetime]) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in buffers]
    live: list[tuple[int, int]] = []
    for n in sorted(range(len(buffers)), key=lambda n: buffers[n].first):
        while live and live[0][0] < buffers[n].first:
            heappop(live)
        for _, other in live:
            neighbours[n].append(other)
            neighbours[other].append(n)
        heappush(live, (buffers[n].last, n))
    return neighbours


def _first_fit(
    buffers: Sequence[Lifetime], neighbours: Sequence[Sequence[int]], order: Sequence[int]
) -> list[int]:
    placed: dict[int, int] = {}
    for n in order:
        address = 0
        for start, size in sorted(
            (placed[m], buffers[m].size) for m in neighbours[n] if m in placed
        ):
            if address + buffers[n].size <= start:
                break
            address = max(address, start + size)
        placed[n] = address
    return [placed[n] for n in range(len(buffers))]


def overflow_error(
    op: Operation,
    chip: Chip,
    space: Space,
    needed: int,
    live: Sequence[tuple[str | None, int]],
    advice: str,
) -> CompileError:
    """`live` has the name and size of each buffer that is live at `op`."""
    memory = chip.memories[space]
    message = (
        f"these tiles need {format_bytes(needed)} of {space}, "
        f"and {chip} has {format_bytes(memory.free)}"
    )
    if memory.reserved:
        message += f" free ({memory.reserved // KIB} of its {memory.size // KIB} are reserved)"
    listed = [f"{_shown(name)} ({format_bytes(size)})" for name, size in live[:_LISTED_BUFFERS]]
    if len(live) > len(listed):
        listed.append(f"and {len(live) - len(listed)} more")
    return CompileError.at(op, message, f"live here: {', '.join(listed)}", advice)


def _shown(name: str | None) -> str:
    return "a temporary" if name is None else name if name == SCRATCH else f"%{name}"
