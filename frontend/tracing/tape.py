"""Repeats a trace on NumPy, to learn what the function gives without running it again.

A kernel computes in f32 what NumPy and Python compute in float64. Mostly that only rounds, but it
can also overflow, cancel, or fall on the other side of a comparison or a `floor`. Which it does
depends on the inputs, so `jit` checks each call of such a kernel against its tape.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, TypeVar

import numpy as np

from .trees import flatten, map_leaves

_T = TypeVar("_T")

_numbers = count()


class Recorded:
    """A value that a tape can stand in for."""

    def __init__(self) -> None:
        self.number = next(_numbers)


@dataclass(frozen=True)
class _Step:
    function: Callable[..., object]
    args: Sequence[object]
    kwargs: Mapping[str, object]
    result: object


@dataclass
class Routine:
    """What one Python function did when it was last traced."""

    parameters: Sequence[object] = ()
    steps: list[_Step] = field(default_factory=list[_Step])
    result: object = None

    def replayed(self, values: dict[int, object], *args: object, in_f32: bool = False) -> Any:
        """`values` has those of the recorded values so far, by number."""

        def value_of(x: Any) -> object:
            if isinstance(x, Routine):
                return partial(x.replayed, values, in_f32=in_f32)
            if type(x) is slice:
                return slice(*map(value_of, (x.start, x.stop, x.step)))
            value: Any = values[x.number] if isinstance(x, Recorded) else x
            is_wide = in_f32 and type(value) in (np.ndarray, np.float64) and value.dtype == float
            return value.astype(np.float32) if is_wide else value

        def bind(recorded: object, found: object) -> None:
            pairs = zip(flatten(recorded)[1], flatten(found)[1])
            values.update((x.number, value) for x, value in pairs if isinstance(x, Recorded))

        bind(self.parameters, args)
        for step in self.steps:
            given, named = map_leaves(value_of, (step.args, step.kwargs))
            bind(step.result, step.function(*given, **named))
        return map_leaves(value_of, self.result)


class Tape:
    def __init__(self, *, is_replayed: bool) -> None:
        self._is_replayed = is_replayed
        """If not, it keeps no copies of arrays."""
        self._open: list[Routine] = []
        self.values: list[Recorded] = []
        """The results of all steps."""

    def record(
        self, result: _T, function: Callable[..., object], /, *args: object, **kwargs: object
    ) -> _T:
        """Notes that `function(*args, **kwargs)` gives `result` on plain values."""
        if not self._is_replayed:
            return result
        args, kwargs, kept = _frozen((args, kwargs, result))
        self._open[-1].steps.append(_Step(function, args, kwargs, kept))
        self.values += [x for x in flatten(kept)[1] if isinstance(x, Recorded)]
        return result

    def run(self, routine: Routine, function: Callable[..., _T], *args: object) -> _T:
        """`function(*args)`, recorded in `routine`."""
        routine.parameters, routine.steps = map_leaves(lambda x: x, args), []
        self._open.append(routine)
        try:
            result = function(*args)
        finally:
            self._open.pop()
        routine.result = _frozen(result)
        return result


def _frozen(tree: object) -> Any:
    """The function may change its plain arrays and containers later."""
    return map_leaves(lambda x: np.array(x) if issubclass(type(x), np.ndarray) else x, tree)
