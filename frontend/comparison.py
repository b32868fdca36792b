"""Decides whether outputs agree with the reference, by the rule in docs/commands.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..tile_dialect.diagnostics import CompileError, Diagnostic
from ..tile_dialect.dtypes import DType
from ..tile_dialect.lazy import Array
from ..tile_dialect.ops.printing import muted
from .inputs import Input
from .jitter import LAST_PLACE, Jitter
from .parameters import Parameter, describe_shape
from .runnable import Runnable

RELATIVE_TOLERANCE = LAST_PLACE | {DType.F32: 1e-5}
"""Values of other types must be equal: in 8 bits or fewer, a neighbour is no small error."""

_JITTERED_RUNS = 16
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
    reference: Runnable, inputs: Sequence[Input], outputs: Sequence[Array]
) -> Comparison:
    """Interprets `reference` on `inputs`, and holds `outputs` against what it gives."""
    best = _Match(reference, inputs, outputs)
    best.holds()
    faults = filter(None, (pair.describe_mismatch() for pair in best.pairs))
    return Comparison(
        sum(output.size for output in outputs),
        max((pair.largest_error for pair in best.pairs), default=0.0),
        tuple(Diagnostic.at(reference.function, fault) for fault in faults),
    )


class _Match:
    """Outputs beside those of one program."""

    def __init__(
        self, program: Runnable, inputs: Sequence[Input], outputs: Sequence[Array]
    ) -> None:
        self._program, self._inputs = program, inputs
        self.pairs = list(map(_Pair, program.outputs, outputs, program.interpret(inputs)))

    @property
    def wrong(self) -> int:
        """The elements that are not accepted so far."""
        return sum(pair.wrong for pair in self.pairs)

    def holds(self) -> bool:
        # Each run can only widen the tolerance, so a result that already passes needs no more.
        for run in range(_JITTERED_RUNS):
            if not any(pair.needs_leeway() for pair in self.pairs):
                break
            try:
                jittered = self._program.interpret(self._inputs, [Jitter(run)])
            except CompileError:
                continue  # the errors moved an index that the program computes out of bounds
            for pair, values in zip(self.pairs, jittered):
                pair.allow_as_far_as(values)
        return not self.wrong


class _Pair:
    """An output and its reference. It keeps only the elements that are not yet accepted."""

    def __init__(self, output: Parameter, actual: Array, expected: Array) -> None:
        self._output, self._actual, self._expected = output, actual, expected
        self.largest_error = 0.0
        self._suspects: Array = np.empty(0, np.intp)
        if actual.shape != expected.shape:
            return
        self._actual, self._expected = (np.asarray(x, order="C") for x in (actual, expected))
        found = [self._compare_block(start) for start in range(0, actual.size, _BLOCK)]
        self._suspects = np.concatenate(found) if found else self._suspects

    def _compare_block(self, start: int) -> Array:
        a, b = (x.reshape(-1)[start : start + _BLOCK] for x in (self._actual, self._expected))
        with np.errstate(invalid="ignore"):
            self._suspects = start + np.flatnonzero((a != b) & ((a == a) | (b == b)))
        if self._output.dtype.is_float:
            errors = self._distance(self._actual)
            finite = np.isfinite(errors)
            self.largest_error = float(errors.max(initial=self.largest_error, where=finite))
            self._keep(errors, self._tolerance())
        return self._suspects

    @property
    def wrong(self) -> int:
        fits = self._actual.shape == self._expected.shape
        return self._suspects.size if fits else max(self._actual.size, 1)

    def needs_leeway(self) -> bool:
        return self._output.dtype.is_float and bool(np.isfinite(self._distance(self._actual)).any())

    def allow_as_far_as(self, jittered: Array) -> None:
        if self.needs_leeway() and jittered.shape == self._expected.shape:
            leeway = np.nan_to_num(self._distance(jittered), posinf=0) * _JITTER_MARGIN
            self._keep(self._distance(self._actual), self._tolerance() + leeway)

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
        with np.errstate(invalid="ignore"):
            return array.reshape(-1)[self._suspects].astype(np.float64)

    def _distance(self, array: Array) -> Array:
        with np.errstate(invalid="ignore"):
            return np.abs(self._at_suspects(array) - self._at_suspects(self._expected))

    def _tolerance(self) -> Array:
        dtype = self._output.dtype
        assert dtype.format is not None
        smallest_normal = 2.0**dtype.format.min_exponent
        size = np.maximum(np.abs(self._at_suspects(self._expected)), smallest_normal)
        return RELATIVE_TOLERANCE.get(dtype, 0.0) * size

    def _keep(self, errors: Array, allowed: Array) -> None:
        self._suspects = self._suspects[~(np.isfinite(errors) & (errors <= allowed))]
