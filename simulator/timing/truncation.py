"""Shortens the tasks of long kernels, so that only the start of each is timed.

Once it no longer matters that L2 was cold, such a kernel goes on at one pace. It is timed at two
lengths, and the difference gives that pace. Each task is cut to the same fraction of itself, so
tasks with different trip counts keep their proportions.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core, Pipe
from ..state.memory import Storage
from ..state.regions import Frame, Region, hull_of
from ..state.steps import SetCrossFlag, Trace, WaitCrossFlag, Work
from ..state.task_graph import Node, Part, host_steps

_LEAST_TURNOVERS = 2
"""Of L2, in the shorter length."""
_LEAST_COPIES = 150
"""Of the mean task, in the shorter length. Its pipes have filled by then."""
_LEAST_COPIES_PER_CORE = 200
"""Likewise of all its tasks. It then matters little that they end inside an iteration."""
_STAGGER, _PLACES = 0.5, 7
"""Waves of tasks end at so many places within this part of a length, so that such errors cancel."""
_LEAST_GAIN = 6
"""The whole is this many times the shorter length, and so twice both lengths together."""
_UNIFORM = 0.02
_MANY_WAVES = 4

_Load = Counter[tuple[int, Pipe]]
"""The cycles of each pipe of each of a task's cores."""


class Truncation:
    def __init__(self, nodes: Sequence[Node], chip: Chip, affordable: float, scale: float) -> None:
        """The shorter length is `scale` times the least that will do.

        Longer ones are more exact, so together they take at least `affordable` of a kernel.
        """
        tasks = (node for node in nodes if node.core is not None)
        kernels = [list(own) for _, own in groupby(tasks, lambda node: node.op)]
        long = [(scale * max(_least_fraction(x, chip), affordable / 3), x) for x in kernels]
        long = [pair for pair in long if pair[0] * _LEAST_GAIN <= 1]

        def saving(fraction: float) -> float:
            steps = sum(host_steps(kernel) for least, kernel in long if least <= fraction)
            return steps * (2 - 3 * fraction)  # what stays whole is timed twice

        self.fraction = max((least for least, _ in long), key=saving, default=1.0)
        """The shorter length. The longer one is twice that."""
        self._starts: dict[tuple[int, float], list[tuple[Trace, int]]] = {}
        self._errors: dict[tuple[int, float], tuple[_Load, _Load]] = {}
        cut = [kernel for least, kernel in long if least <= self.fraction]
        self._stagger = {x: by for own in cut for x, by in zip(own, _staggered(own, chip))}
        self.tasks = {node for x in cut if self._is_uniform(x, chip) for node in x}
        """Those that are cut."""

    def cut(self, nodes: Sequence[Node], lengths: int) -> list[Node]:
        """A copy of a graph in which the long tasks end after so many of the shorter length."""
        copies: list[Node] = []
        for node in nodes:
            copies.append(copy := replace(node, after=[copies[x.number] for x in node.after]))
            if node in self.tasks:
                pairs = zip(self._start(node, lengths), node.parts)
                parts = (Part(trace, whole.accesses[:count]) for (trace, count), whole in pairs)
                (copy.trace, copy.accesses), *copy.partners = parts
        return copies

    def _start(self, node: Node, lengths: int) -> list[tuple[Trace, int]]:
        """For each core, its first steps and the number of their accesses."""
        share = self.fraction * (lengths + self._stagger[node])
        if (key := (id(node.trace), share)) not in self._starts:
            starts = _runnable([trace[: round(len(trace) * share)] for trace, _ in node.parts])
            self._starts[key] = [
                (steps, sum(type(x) is Work and x.global_mode is not None for x in steps))
                for steps in starts
            ]
        return self._starts[key]

    def _is_uniform(self, kernel: Sequence[Node], chip: Chip) -> bool:
        """Whether the two lengths foretell what each pipe of each core has to do.

        Many waves of tasks even out among the cores, which then count as one.
        """
        cores = _cores(kernel, chip) if len(kernel) < _MANY_WAVES * _cores(kernel, chip) else 1
        misses, loads = list[float](), list[float]()
        for first in range(min(cores, len(kernel))):
            error, load = _Load(), _Load()
            for own_error, own_load in map(self._error, kernel[first::cores]):
                error.update(own_error)
                load.update(own_load)
            misses += map(abs, error.values())
            loads += load.values()
        return max(misses, default=0) <= _UNIFORM * max(loads, default=0)

    def _error(self, node: Node) -> tuple[_Load, _Load]:
        """What extrapolation would add to a task's load, and that load."""
        if (key := (id(node.trace), self._stagger[node])) not in self._errors:
            short, long = (_load(x for x, _ in self._start(node, lengths)) for lengths in (1, 2))
            whole, more = _load(trace for trace, _ in node.parts), 1 / self.fraction - 2
            error = _Load({x: long[x] + more * (long[x] - short[x]) - whole[x] for x in whole})
            self._errors[key] = error, whole
        return self._errors[key]


def _runnable(traces: list[Trace]) -> list[Trace]:
    """Each ends before its first wait for a set that the others no longer reach.

    Within one core every wait follows its set, so any start of a trace can run.
    """
    while len(traces) > 1:
        raised = Counter(x.flag for trace in traces for x in trace if type(x) is SetCrossFlag)
        shorter = list(traces)
        for core, trace in enumerate(traces):
            for position, step in enumerate(trace):
                if type(step) is WaitCrossFlag:
                    raised[step.flag] -= 1
                    if raised[step.flag] < 0:
                        shorter[core] = trace[:position]
                        break
        if sum(map(len, shorter)) == sum(map(len, traces)):
            break
        traces = shorter
    return traces


def _staggered(kernel: Sequence[Node], chip: Chip) -> list[float]:
    """How many lengths later each task ends. On average that is none."""
    places = [number // _cores(kernel, chip) % _PLACES for number in range(len(kernel))]
    middle = sum(places) / len(places)
    return [(place - middle) * _STAGGER / _PLACES for place in places]


def _cores(kernel: Sequence[Node], chip: Chip) -> int:
    return chip.cores[kernel[0].core or Core.AIV]


def _least_fraction(kernel: Sequence[Node], chip: Chip) -> float:
    """L2 must turn over in it, or its arithmetic must hide all of the kernel's misses."""
    copies = sum(len(accesses) for node in kernel for _, accesses in node.parts) / len(kernel)
    if copies < _LEAST_COPIES * _LEAST_GAIN:
        return 1.0
    touched, cores = _footprint(kernel), _cores(kernel, chip)
    fraction = _LEAST_TURNOVERS * chip.l2_size / touched
    waves = [_footprint(kernel[n : n + cores]) for n in range(0, len(kernel), cores)]
    if max(waves) <= chip.l2_size:
        missed = touched if touched <= chip.l2_size else sum(waves)
        arithmetic = max(
            sum(x.work.get(kind, 0) for x in kernel) / chip.cores[kind] for kind in Core
        )
        fraction = min(fraction, missed / chip.hbm_rate / max(arithmetic, 1))
    per_core = copies * len(waves) / len(kernel[0].parts)
    return max(fraction, _LEAST_COPIES / copies, _LEAST_COPIES_PER_CORE / per_core)


def _footprint(tasks: Sequence[Node]) -> int:
    """Roughly the distinct bytes that they touch. Rings are small, and reused."""
    tensors: dict[tuple[Storage, Frame], set[Region]] = defaultdict(set)
    for storage, region, _, _ in (access for node in tasks for access in node.outline):
        if storage.ring is None:
            tensors[storage, region.frame].add(region)
    sizes = (min(hull_of(own).size, sum(x.size for x in own)) for own in tensors.values())
    return max(sum(sizes), 1)


def _load(traces: Iterable[Trace]) -> _Load:
    load = _Load()
    for core, trace in enumerate(traces):
        for step, times in Counter(trace).items():
            if type(step) is Work:
                load[core, step.pipe] += round(step.cycles * times)
    return load
