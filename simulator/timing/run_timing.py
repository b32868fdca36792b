"""The time of a run, and each task's share of it.

A long run without values times only part of its work: a few periods of the kernels that repeat,
and the start of those that stream. It relies on a window of periods if that proves to be in a
steady state, and otherwise times twice as many, up to the whole program.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Pipe
from ..state.task_graph import Node, host_steps, with_edges
from .periods import Kernel, Stretch, kernels_of, stretches_of, twins_of, warm_l2
from .schedule import schedule
from .timeline import CoreId, TaskSpan, Timeline
from .truncation import Truncation

_STEADY = 0.01
"""The share of a window's time by which its several measurements may differ."""
_MOST_DOUBT = 0.05
"""The share of an extrapolated time that may come from tasks that were not truncated."""
_WORTH_SKIPPING = 10**6
"""In steps of the host, of which this many take about half a second."""
_WORTH_TRUNCATING = 25 * 10**6

Pay = Callable[[int], None]
"""Gets the host's steps before they are taken, and may refuse them."""


@dataclass(frozen=True)
class Timing:
    cycles: float
    """From the end of the launch to the end of the last task."""
    shares: Sequence[float]
    """For each node, its part of those cycles."""
    busy: dict[CoreId, dict[Pipe, float]]
    """For each core that ran a task."""
    timeline: Timeline
    """Of the work that was timed."""


def time_all(nodes: Sequence[Node], chip: Chip, *, record: bool = False) -> Timing:
    """With `record`, the timeline has each task's steps too."""
    timeline = schedule(nodes, chip, record=record)
    cycles = max((span.end for span in timeline), default=0)
    return Timing(cycles, _shares(timeline, chip), _busy(timeline), timeline)


def time_truncated(nodes: Sequence[Node], chip: Chip, pay: Pay) -> Timing:
    whole, scale, spent = host_steps(nodes), 1.0, 0
    while whole > _WORTH_TRUNCATING:
        truncation = Truncation(nodes, chip, _WORTH_TRUNCATING / 2 / whole, scale)
        if truncation.fraction == 1:
            break
        scale *= 2 if truncation.tasks else 1.25  # a closer look costs little if nothing is timed
        if not truncation.tasks:
            continue
        graphs = [truncation.cut(nodes, lengths) for lengths in (1, 2)]
        spent += (steps := sum(map(host_steps, graphs)))
        if spent > whole / 2:  # an attempt may fail, so all of them must cost well under the whole
            break
        pay(steps)
        short, long = (time_all(graph, chip) for graph in graphs)
        if _has_own_pace(short, long, truncation):
            return _extrapolated(short, long, nodes, truncation)
    pay(whole)
    return time_all(nodes, chip)


def time_periods(log: Sequence[Node], chip: Chip, pay: Pay) -> Timing:
    """For the nodes of a `TaskLog`."""
    kernels = kernels_of(log) if host_steps(log) > _WORTH_SKIPPING else []
    stretches = list(stretches_of(kernels, chip.l2_size))

    def is_worth_it(stretch: Stretch) -> bool:
        return sum(kernels[number].host_steps for number in stretch.dropped) > _WORTH_SKIPPING

    while True:
        stretches = list(filter(is_worth_it, stretches))
        twins, dropped = twins_of(kernels, stretches)
        nodes, copies = with_edges(log, without=set(_tasks(kernels, dropped)))
        ahead = _tasks(kernels, (number for x in stretches for number in x.ahead))
        warm_l2(nodes, {copies[node] for node in ahead}, chip.l2_size)
        sample = time_truncated(nodes, chip, pay)
        better = [_steadier(x, kernels, copies, sample.timeline, chip) for x in stretches]
        if better == stretches:
            break
        stretches = better
    for number, twin in twins.items():
        copies.update(zip(kernels[number].tasks, [copies[node] for node in kernels[twin].tasks]))
    shares = [sample.shares[copies[node].number] if node in copies else 0.0 for node in log]
    busy = _busy(sample.timeline[copy.number] for copy in copies.values())
    return Timing(sum(shares) if twins else sample.cycles, shares, busy, sample.timeline)


def _tasks(kernels: Sequence[Kernel], numbers: Iterable[int]) -> list[Node]:
    return [node for number in numbers for node in kernels[number].tasks]


def _steadier(
    stretch: Stretch,
    kernels: Sequence[Kernel],
    copies: Mapping[Node, Node],
    timeline: Timeline,
    chip: Chip,
) -> Stretch:
    """The same, if its window's tasks account for the time from a kernel to its twin.

    They do not if work runs ahead into it or out of it, or if the pace is still changing.
    """

    def end_of(number: int) -> float:
        return max(timeline[copies[node].number].end for node in kernels[number].tasks)

    window, timed, reach = stretch.window, stretch.timed, stretch.place.reach
    done = dict(zip(timed, accumulate(map(end_of, timed), max)))
    firsts = window.start - 1, window.start - 1 + reach
    if any(end_of(number) > done[firsts[0]] for number in stretch.ahead):
        return stretch.with_longer_lead()
    times = [done[first + len(window)] - done[first] for first in firsts]
    shares, in_turn = _shares(timeline, chip), (n for n in window if n not in stretch.ahead)
    times.append(sum(shares[copies[node].number] for node in _tasks(kernels, in_turn)))
    is_steady = max(times) - min(times) <= _STEADY * min(times)
    return stretch if is_steady else stretch.with_longer_window()


def _has_own_pace(short: Timing, long: Timing, truncation: Truncation) -> bool:
    """Whether the second length adds time to the truncated tasks alone.

    It does not if other work runs beside it, which would slow it down or hide it only for a while.
    """
    own = sum(long.shares[x.number] - short.shares[x.number] for x in truncation.tasks)
    added, more = long.cycles - short.cycles, 1 / truncation.fraction - 2
    return more * abs(added - own) <= _MOST_DOUBT * (long.cycles + more * added)


def _extrapolated(
    short: Timing, long: Timing, nodes: Sequence[Node], truncation: Truncation
) -> Timing:
    """Each truncated task goes on to its end at the pace of its second length."""
    more, shares, timeline = 1 / truncation.fraction - 2, list(long.shares), list(long.timeline)
    cut = [node.number for node in nodes if node in truncation.tasks]
    # The lengths also shift what runs beside these tasks, so only the whole difference is sound.
    growth = more * (long.cycles - short.cycles) / sum(shares[number] for number in cut)
    for number in cut:
        shares[number] *= 1 + growth
        parts = [
            replace(
                part, busy={x: y + more * (y - first.busy.get(x, 0)) for x, y in part.busy.items()}
            )
            for first, part in zip(short.timeline[number].cores, timeline[number].cores)
        ]
        timeline[number] = replace(timeline[number], cores=parts)
    return Timing(sum(shares), shares, _busy(timeline), timeline)


def _busy(spans: Iterable[TaskSpan]) -> dict[CoreId, dict[Pipe, float]]:
    busy: dict[CoreId, dict[Pipe, float]] = defaultdict(lambda: dict.fromkeys(Pipe, 0.0))
    for span, times in Counter(spans).items():
        for part in span.cores:
            total = busy[part.core]
            for pipe, cycles in part.busy.items():
                total[pipe] += times * cycles
    return dict(busy)


def _shares(timeline: Timeline, chip: Chip) -> list[float]:
    """Tasks that run at the same time share it, by the part of the chip that each holds.

    A time in which none runs goes to the next that starts, or else to the last that ended.
    """
    tasks = [span for span in timeline if span.cores]
    cores = chip.cores
    whole = max(cores.values())
    weights = [sum(whole // cores[part.core.kind] for part in span.cores) for span in tasks]
    events = [(span.picked, weight, span.node.number) for span, weight in zip(tasks, weights)]
    events += [(span.end, -weight, span.node.number) for span, weight in zip(tasks, weights)]
    shares = [0.0] * len(timeline)
    now = per_weight = 0.0
    running = number = 0
    for time, change, number in sorted(events):
        if running:
            per_weight += (time - now) / running
        else:
            shares[number] += time - now
        shares[number] -= change * per_weight
        now, running = time, running + change
    if timeline:
        shares[number] += max(span.end for span in timeline) - now
    return shares
