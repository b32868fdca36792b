"""Shortens the kernels that stream many times what L2 holds, so that only their start is timed.

Once L2 has turned over, such a kernel goes on at one pace. It is timed at two lengths, and the
difference gives that pace.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from ...tile_dialect.hardware.units import Pipe
from ..state.steps import Trace, Work
from ..state.task_graph import Node, host_steps

_LEAST_TURNOVERS = 2
"""Of L2, in the shorter length."""
_LEAST_COPIES = 200
"""Of each task, in the shorter length. It can then end inside an iteration."""
_LEAST_GAIN = 6
"""The whole is this many times the shorter length, and so twice both lengths together."""
_UNIFORM = 0.02


class Truncation:
    def __init__(self, nodes: Sequence[Node], l2_size: int, scale: int) -> None:
        """The shorter length is `scale` times the least that will do."""
        tasks = (node for node in nodes if node.core is not None)
        kernels = [list(own) for _, own in groupby(tasks, lambda node: node.op)]
        long = [(scale * _least_fraction(kernel, l2_size), kernel) for kernel in kernels]
        long = [pair for pair in long if pair[0] * _LEAST_GAIN <= 1]

        def saving(fraction: float) -> float:
            steps = sum(host_steps(kernel) for least, kernel in long if least <= fraction)
            return steps * (2 - 3 * fraction)  # what stays whole is timed twice

        self.fraction = max((least for least, _ in long), key=saving, default=1.0)
        """The shorter length. The longer one is twice that."""
        cut = [kernel for least, kernel in long if least <= self.fraction]
        traces = {id(node.trace): node.trace for kernel in cut for node in kernel}
        uniform = {key for key, trace in traces.items() if _is_uniform(trace, self.fraction)}
        even = (kernel for kernel in cut if all(id(node.trace) in uniform for node in kernel))
        self.tasks = {node for kernel in even for node in kernel}
        """Those that are cut."""
        self._starts: dict[tuple[int, int], tuple[Trace, int]] = {}

    def cut(self, nodes: Sequence[Node], lengths: int) -> list[Node]:
        """A copy of a graph in which the long tasks end after so many of the shorter length."""
        copies: list[Node] = []
        for node in nodes:
            copies.append(copy := replace(node, after=[copies[x.number] for x in node.after]))
            if node in self.tasks:
                copy.trace, accesses = self._start(node.trace, lengths)
                copy.accesses = node.accesses[:accesses]
        return copies

    def _start(self, trace: Trace, lengths: int) -> tuple[Trace, int]:
        """Every wait follows its set, so any start of a trace can run. Also counts its accesses."""
        if (id(trace), lengths) not in self._starts:
            steps = trace[: round(len(trace) * self.fraction * lengths)]
            accesses = sum(type(step) is Work and step.global_mode is not None for step in steps)
            self._starts[id(trace), lengths] = steps, accesses
        return self._starts[id(trace), lengths]


def _least_fraction(kernel: Sequence[Node], l2_size: int) -> float:
    """The cores of a mixed task would have to stop at the same place, so it stays whole."""
    if any(node.partners or len(node.accesses) < _LEAST_COPIES for node in kernel):
        return 1.0
    touched = sum(region.size for _, region in {x[:2] for node in kernel for x in node.outline})
    copies = min(len(node.accesses) for node in kernel)
    return max(_LEAST_TURNOVERS * l2_size / touched, _LEAST_COPIES / copies)


def _is_uniform(trace: Trace, fraction: float) -> bool:
    """Whether the second length asks as much of each pipe as the rest does, on average."""
    first, second = (round(len(trace) * fraction * lengths) for lengths in (1, 2))
    sample, rest = _load(trace[first:second]), _load(trace[second:])
    busiest = max(rest.values())
    return all(abs(sample[pipe] - rest[pipe]) <= _UNIFORM * busiest for pipe in Pipe)


def _load(steps: Trace) -> dict[Pipe, float]:
    """The cycles of each pipe, divided by the number of steps."""
    load = dict.fromkeys(Pipe, 0.0)
    for step, times in Counter(steps).items():
        if type(step) is Work:
            load[step.pipe] += step.cycles * times / len(steps)
    return load
