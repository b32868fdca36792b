"""Seeded values for the steering data that a run without values does not have."""

from __future__ import annotations

from dataclasses import replace

from ...tile_dialect.diagnostics import Diagnostic, Note
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.types.shaped import Shape

MOST_ITERATIONS = 100
"""Of a loop that ends when its data say so, which stand-ins may never do."""


class StandIns:
    def __init__(self) -> None:
        self.subjects: dict[str, None] = {}
        """What they have stood in for, in words."""
        self._random: np.random.Generator | None = None

    def draw(self, subject: str, dtype: DType, shape: Shape) -> Array:
        """Floats lie between 0 and 1, and integers are 0 or 1: nearly any program takes those."""
        self.subjects[subject] = None
        random = self._random = self._random or np.random.default_rng(0)
        if dtype.is_float:
            return dtype.nearest(random.uniform(2**-4, 1, shape))
        return dtype.nearest(random.integers(0, 2, shape, np.int8))

    def noted_in(self, fault: Diagnostic) -> Diagnostic:
        """A run that stand-ins steer may have a fault that no real data would cause."""
        if not self.subjects:
            return fault
        subjects = next(iter(self.subjects)) + " and more" * (len(self.subjects) > 1)
        note = Note(f"stand-ins for {subjects} steered this run, and may be the cause")
        return replace(fault, notes=(*fault.notes, note))
