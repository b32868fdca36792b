"""The time of a run, and each task's share of it.

A run without values times only a few periods of what repeats. It relies on them if they prove to be
in a steady state, and otherwise times twice as many, up to the whole program.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from ..tile_dialect.chips import Chip
from ..tile_dialect.hardware import Pipe
from .periods import Kernel, Stretch, kernels_of, stretches_of
from .schedule import schedule
from .task_graph import Node
from .timeline import CoreId, TaskSpan, Timeline

_STEADY = 0.01
"""The share of a window's time by which its several measurements may differ."""
_WORTH_SKIPPING = 10**6
"""In steps of the host, of which this many take about a second."""
_STEP, _COPY = 2, 30
"""The host's steps for timing one step of a task, and one copy in gm."""


@dataclass(frozen=True)
class Timing:
    cycles: float
    """From the end of the launch to the end of the last task."""
    shares: Sequence[float]
    """For each node, its part of those cycles."""
    busy: dict[CoreId, dict[Pipe, float]]
    """For each core that ran a task."""
    timeline: Timeline
    """Empty if some tasks took the time of their twins."""


def time_all(nodes: Sequence[Node], chip: Chip, *, record: bool = False) -> Timing:
    """With `record`, the timeline has each task's steps too."""
    timeline = schedule(nodes, chip, record=record)
    cycles = max((span.end for span in timeline), default=0)
    return Timing(cycles, _shares(timeline, chip), _busy(timeline), timeline)


def time_periods(nodes: Sequence[Node], chip: Chip, pay: Callable[[int], None]) -> Timing:
    """`pay` gets the host's steps for each attempt beforehand, and may refuse them."""
    # The ranks of a group take turns, so their kernels are in no order that could repeat.
    is_long = host_steps(nodes) > _WORTH_SKIPPING and not any(node.rank for node in nodes)
    kernels = kernels_of(nodes) if is_long else []
    stretches = list(stretches_of(kernels, chip.l2_size))

    def is_worth_it(stretch: Stretch) -> bool:
        return host_steps(_nodes(kernels, stretch.dropped)) > _WORTH_SKIPPING

    while stretches := list(filter(is_worth_it, stretches)):
        kept = _kept(kernels, stretches)
        pay(host_steps(kept.values()))
        sample = time_all(list(kept.values()), chip)
        spans = {node: sample.timeline[copy.number] for node, copy in kept.items()}
        shares = {node: sample.shares[copy.number] for node, copy in kept.items()}
        steady = [_is_steady(stretch, kernels, spans, shares) for stretch in stretches]
        if all(steady):
            return _extended(nodes, kernels, stretches, spans, shares)
        stretches = [x if is_steady else x.doubled() for x, is_steady in zip(stretches, steady)]
    pay(host_steps(nodes))
    return time_all(nodes, chip)


def host_steps(nodes: Iterable[Node]) -> int:
    parts = (part for node in nodes for part in node.parts)
    return sum(_STEP * len(trace) + _COPY * len(accesses) for trace, accesses in parts)


def _nodes(kernels: Sequence[Kernel], numbers: Iterable[int]) -> list[Node]:
    return [node for number in numbers for node in kernels[number].nodes]


def _kept(kernels: Sequence[Kernel], stretches: Sequence[Stretch]) -> dict[Node, Node]:
    """A copy of each node that is timed. What comes after a gap waits for all before it."""
    kept: dict[Node, Node] = {}
    start, barrier = 0, list[Node]()
    for gap in (*(stretch.dropped for stretch in stretches), range(len(kernels), len(kernels))):
        nodes = _nodes(kernels, range(start, gap.start))
        for node in nodes:
            after = [*barrier, *(kept[earlier] for earlier in node.after if earlier in kept)]
            kept[node] = replace(node, number=len(kept), after=after)
        start, barrier = gap.stop, [Node(len(kept), [kept[node] for node in nodes])]
        kept[barrier[0]] = barrier[0]
    return kept


def _is_steady(
    stretch: Stretch,
    kernels: Sequence[Kernel],
    spans: dict[Node, TaskSpan],
    shares: dict[Node, float],
) -> bool:
    """Whether the window's tasks account for the time from a kernel to its twin, early and late.

    They do not if some run far ahead of their turn, or if the pace is still changing.
    """
    window, reach = stretch.window, stretch.context // 2
    timed = range(stretch.kernels.start, stretch.dropped.start)
    ends = (max(spans[node].end for node in kernels[number].nodes) for number in timed)
    done = dict(zip(timed, accumulate(ends, max)))
    firsts = (window.start - 1 + shift for shift in (-reach, 0, reach))
    times = [done[first + len(window)] - done[first] for first in firsts]
    times.append(sum(shares[node] for node in _nodes(kernels, window)))
    return max(times) - min(times) <= _STEADY * min(times)


def _extended(
    nodes: Sequence[Node],
    kernels: Sequence[Kernel],
    stretches: Sequence[Stretch],
    spans: dict[Node, TaskSpan],
    shares: dict[Node, float],
) -> Timing:
    twins = {node: node for node in nodes if node.op is not None}
    for stretch in stretches:
        for number in range(stretch.window.stop, stretch.kernels.stop):
            pair = kernels[number], kernels[stretch.twin(number)]
            twins.update(zip(*([x for x in kernel.nodes if x in twins] for kernel in pair)))
    own = [shares[twins[node]] if node in twins else 0.0 for node in nodes]
    return Timing(sum(own), own, _busy(spans[twin] for twin in twins.values()), [])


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
