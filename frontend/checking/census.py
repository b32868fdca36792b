"""Counts the elements of an output that hold no finite, computed value."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.host.lazy import Array
from ..program.parameters import Parameter
from ..program.runnable import Runnable

_BLOCK = 2**20


@dataclass(frozen=True)
class Census:
    """No element is counted under two headings."""

    output: str
    elements: int
    nans: int = 0
    infinities: int = 0
    unwritten: int = 0
    """Of a result: those that nothing wrote."""
    kept: int = 0
    """Of an argument: those that still hold their input."""

    @staticmethod
    def of_result(output: Parameter, array: Array, unwritten: int = 0) -> Census:
        nans, infinities = _not_finite(array) if output.dtype.is_float else (0, 0)
        if unwritten and np.isnan(output.dtype.poisoned(())):
            nans = max(nans - unwritten, 0)
        return Census(output.label, array.size, nans, infinities, unwritten)

    @staticmethod
    def of_argument(output: Parameter, array: Array, given: Array, kept: int | None) -> Census:
        """Without a number for `kept`, an element is taken to be kept if it has not changed."""
        changed = array[output.dtype.encode(array) != output.dtype.encode(given)]
        nans, infinities = _not_finite(changed) if output.dtype.is_float else (0, 0)
        kept = array.size - changed.size if kept is None else kept
        return Census(output.label, array.size, nans, infinities, kept=kept)

    @property
    def undefined(self) -> int:
        return self.nans + self.unwritten

    @property
    def finite(self) -> int:
        return self.elements - self.undefined - self.infinities - self.kept

    def __str__(self) -> str:
        """Empty if all is well."""
        counts = {
            "NaN": self.nans,
            "infinite": self.infinities,
            "unwritten": self.unwritten + self.kept,
        }
        found = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        return found and f"{found} of {self.elements:,}"


def take_census(
    program: Runnable,
    inputs: Sequence[object],
    outputs: Sequence[Array],
    unwritten: Sequence[int] | None = None,
) -> list[Census]:
    """`unwritten` is the simulator's count, for each result and then for each argument."""
    described, results = program.outputs, len(outputs) - len(program.written)
    found = [
        Census.of_result(described[n], outputs[n], unwritten[n] if unwritten else 0)
        for n in range(results)
    ]
    for output, array, n in zip(described[results:], outputs[results:], program.written):
        kept = unwritten[results + n] if unwritten else None
        found.append(Census.of_argument(output, array, np.asarray(inputs[n]), kept))
    return found


def require_evidence(program: Runnable, runs: Sequence[Sequence[Census]], seeded: bool) -> None:
    """Raises `CompileError` if a wrong program could as well have given these outputs.

    An output of nothing but infinities may be a mask, and so is accepted beside a finite one. Where
    the user chose all the inputs, one output with any number in it will do.
    """
    outputs = [x for x in zip(*runs) if any(run.elements for run in x)]
    blank = [x for x in outputs if not any(run.finite or run.infinities for run in x)]
    if not seeded:
        useless = blank if blank == outputs else []
    elif any(run.finite for x in outputs for run in x):
        useless = [x for x in blank if any(run.undefined for run in x)]
    else:
        useless = outputs
    if useless:
        census, where = useless[0][0], "any seeded inputs" if seeded else "these inputs"
        raise CompileError.at(
            program.function,
            f"the check would prove nothing: {census.output} has no finite value on {where} "
            f"({census})",
            "give inputs on which it has, with tile-run --input or as arguments of check_pass",
        )


def _not_finite(array: Array) -> tuple[int, int]:
    """The numbers of NaNs and of infinities."""
    flat, nans, infinities = array.reshape(-1), 0, 0
    for start in range(0, flat.size, _BLOCK):
        block = flat[start : start + _BLOCK]
        with np.errstate(invalid="ignore"):
            others = block[~np.isfinite(block)]
            count = int(np.count_nonzero(np.isnan(others)))
        nans, infinities = nans + count, infinities + others.size - count
    return nans, infinities
