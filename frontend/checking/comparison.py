"""Decides whether outputs agree with the reference, by the rule in docs/commands.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...tile_dialect.diagnostics import CompileError, Diagnostic
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.ops.printing import muted
from ..program.inputs import Input
from ..program.parameters import Parameter, describe_shape
from ..program.runnable import Runnable
from .jitter import LAST_PLACE, Jitter

RELATIVE_TOLERANCE = LAST_PLACE | {DType.F32: 1e-5}
"""Values of other types must be equal: in 8 bits or fewer, a neighbour is no small error."""

_JITTERED_RUNS = 16
_MOST_RUNS = 64
"""While all the elements in doubt have been seen to move."""
_FEW_VALUES = 4
"""An integer that jitter gives no more other values than these is a choice, not a measurement."""
_JITTER_MARGIN = 3
_BLOCK = 2**20
"""Elements to compare at once. Each takes several numbers in f64."""


@dataclass(frozen=True)
class Comparison:
    elements: int
    largest_error: float
    """Among the finite elements."""
    mismatches: tuple[Diagnostic, ...]
    """One for each output that differs."""


@muted()
def compare_with_reference(
    reference: Runnable,
    inputs: Sequence[Input],
    outputs: Sequence[Array],
    *,
    expected: Sequence[Array] | None = None,
    any_order: bool = True,
) -> Comparison:
    """Holds `outputs` against what `reference` gives on `inputs`, which may be known as `expected`.

    `any_order` says whether the two may have taken their sums in different orders.
    """
    expected = reference.interpret(inputs) if expected is None else expected
    pairs = list(map(_Pair, reference.outputs, outputs, expected))
    # Each run can only widen the tolerance, so a result that already passes needs no more.
    for run in range(_MOST_RUNS if any_order else 0):
        doubted = [pair for pair in pairs if pair.is_in_doubt]
        if not doubted or (run >= _JITTERED_RUNS and not all(x.has_moved for x in doubted)):
            break
        try:
            jittered = reference.interpret(inputs, [Jitter(run)])
        except CompileError:
            continue  # the errors moved an index that the program computes out of bounds
        for pair, values in zip(pairs, jittered):
            pair.allow_for(values)
    faults = filter(None, (pair.describe_mismatch() for pair in pairs))
    return Comparison(
        sum(output.size for output in outputs),
        max((pair.largest_error for pair in pairs), default=0.0),
        tuple(Diagnostic.at(reference.function, fault) for fault in faults),
    )


class _Pair:
    """An output and its reference. It keeps only the elements that are not yet accepted."""

    def __init__(self, output: Parameter, actual: Array, expected: Array) -> None:
        self._output, self._actual, self._expected = output, actual, expected
        self.largest_error = 0.0
        found: list[Array] = [np.empty(0, np.intp)]
        if actual.shape == expected.shape:
            self._actual, self._expected = (np.asarray(x, order="C") for x in (actual, expected))
            found += map(self._compare_block, range(0, actual.size, _BLOCK))
        self._suspects: Array = np.concatenate(found)
        self._reach: Array = np.zeros(self._suspects.size)
        """The furthest that jitter has moved each suspect."""
        self._seen: Array = np.tile(self._at_suspects(self._expected), (self._room, 1))
        """The last different values that it has given each."""

    @property
    def _room(self) -> int:
        return 0 if self._output.dtype in RELATIVE_TOLERANCE else _FEW_VALUES + 1

    def _compare_block(self, start: int) -> Array:
        a, b = (x.reshape(-1)[start : start + _BLOCK] for x in (self._actual, self._expected))
        self._suspects = start + np.flatnonzero(~_same(a, b))
        errors = self._distance(self._actual)
        self.largest_error = float(
            errors.max(initial=self.largest_error, where=np.isfinite(errors))
        )
        return self._suspects[~self._is_within(0.0)]

    @property
    def is_in_doubt(self) -> bool:
        return bool(self._suspects.size)

    @property
    def has_moved(self) -> bool:
        return bool(self._reach.all())

    def allow_for(self, jittered: Array) -> None:
        """Accepts what the reference itself gives under jitter, and measurements near to that."""
        if not self.is_in_doubt or jittered.shape != self._expected.shape:
            return
        values, expected = self._at_suspects(jittered), self._at_suspects(self._expected)
        self._reach = np.maximum(self._reach, np.nan_to_num(self._distance(jittered), posinf=0))
        is_measurement: Array = np.ones(values.size, bool)
        if self._room:
            is_new = ~(_same(self._seen, values).any(0) | _same(values, expected))
            self._seen = np.where(is_new, np.vstack([values, self._seen[:-1]]), self._seen)
            is_measurement = ~_same(self._seen[-1], expected)
        is_near = is_measurement & self._is_within(_JITTER_MARGIN * self._reach)
        left = ~(is_near | _same(self._at_suspects(self._actual), values))
        self._suspects, self._reach = self._suspects[left], self._reach[left]
        self._seen = self._seen[:, left]

    def describe_mismatch(self) -> str | None:
        label, actual, expected = self._output.label, self._actual, self._expected
        if actual.shape != expected.shape:
            found, due = describe_shape(actual.shape), describe_shape(expected.shape)
            return f"{label} is {found}, but the reference gives {due}"
        if not self._suspects.size:
            return None
        first = tuple(map(int, np.unravel_index(int(self._suspects[0]), actual.shape)))
        return (
            f"{label} differs from the reference in {self._suspects.size:,} of {actual.size:,} "
            f"elements, first at {list(first)}: it is {actual[first]!s}, not {expected[first]!s}"
        )

    def _at_suspects(self, array: Array) -> Array:
        return array.reshape(-1)[self._suspects]

    def _distance(self, array: Array) -> Array:
        with np.errstate(invalid="ignore"):
            a, b = (self._at_suspects(x).astype(np.float64) for x in (array, self._expected))
            return np.abs(a - b)

    def _is_within(self, leeway: Array | float) -> Array:
        """Two large integers may be one f64, so having no distance does not make them equal."""
        dtype, errors = self._output.dtype, self._distance(self._actual)
        if dtype.format is not None and dtype in RELATIVE_TOLERANCE:
            with np.errstate(invalid="ignore"):
                size = np.abs(self._at_suspects(self._expected).astype(np.float64))
            smallest_normal = 2.0**dtype.format.min_exponent
            leeway = leeway + RELATIVE_TOLERANCE[dtype] * np.maximum(size, smallest_normal)
        return np.isfinite(errors) & (errors <= leeway) & (np.asarray(leeway) > 0)


def _same(a: Array, b: Array) -> Array:
    """NaN is the same as NaN."""
    with np.errstate(invalid="ignore"):
        return (a == b) | ((a != a) & (b != b))
