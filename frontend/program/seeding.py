"""The distributions that seeded inputs are drawn from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array


class Floats(Enum):
    """They reach the domains of `ln`, `asin` and `acosh`, tame products, and cross thresholds."""

    NORMAL = "standard normal"
    UNIT = "in (0, 1)"
    SMALL = "near 0"
    SMALL_POSITIVE = "just above 0"
    ABOVE_ONE = "above 1"
    NEAR_ONE = "near 1"
    NEGATIVE = "in (-1, 0)"
    LARGE = "large"
    LARGE_POSITIVE = "far above 1"

    def draw(self, random: np.random.Generator, count: int) -> Array:
        match self:
            case Floats.NORMAL:
                return random.standard_normal(count, np.float32)
            case Floats.UNIT:
                return random.uniform(1 / 16, 15 / 16, count)
            case Floats.SMALL:
                return Floats.NORMAL.draw(random, count) / 64
            case Floats.SMALL_POSITIVE:
                return Floats.UNIT.draw(random, count) / 64
            case Floats.ABOVE_ONE:
                return 1 + 2 * Floats.UNIT.draw(random, count)
            case Floats.NEAR_ONE:
                return 1 + Floats.SMALL.draw(random, count)
            case Floats.NEGATIVE:
                return -Floats.UNIT.draw(random, count)
            case Floats.LARGE:
                return Floats.NORMAL.draw(random, count) * 64
            case Floats.LARGE_POSITIVE:
                return Floats.UNIT.draw(random, count) * 256

    def __str__(self) -> str:
        return self.value


class Bits(Enum):
    """0 or 1. From one seed the two are opposites, so that a single flag takes both values."""

    PLAIN = "0 or 1"
    FLIPPED = "1 or 0"

    def draw(self, random: np.random.Generator, count: int) -> Array:
        return random.integers(0, 2, count, np.int8) ^ (self is Bits.FLIPPED)

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class Integers:
    """A range, with both its ends. `high` is not negative."""

    low: int
    high: int
    skips_zero: bool = False
    """For a divisor that may be negative."""
    ascends: bool = False
    """For offsets at which consecutive pieces start."""

    @staticmethod
    def of(dtype: DType) -> Integers:
        is_unsigned = dtype.numpy.kind == "u"
        low = 0 if is_unsigned else -(2 ** (dtype.bits - 1))
        return Integers(low, low + 2**dtype.bits - 1)

    def within(self, size: int) -> Integers:
        return replace(self, low=max(self.low, -size), high=min(self.high, size))

    def draw(self, random: np.random.Generator, count: int) -> Array:
        """`high`, `low` and 0 are among them, so a program that runs on them takes the range."""
        wide = np.int64 if self.low < 0 else np.uint64
        values: Array = random.integers(self.low, self.high, count, wide, endpoint=True)
        # Uniform values are nearly all large, so a quarter are spread over the smaller magnitudes.
        shifts = random.integers(0, max(self.high.bit_length(), 1), count, wide)
        values = np.maximum(values >> shifts * (random.random(count) < 1 / 4), self.low)
        first = [self.high, self.low, max(self.low, 0)][:count]
        values[: len(first)] = np.array(first, wide)
        values = np.where(values == 0, 1, values) if self.skips_zero else values
        return np.sort(values) if self.ascends else values

    def __str__(self) -> str:
        notes = " without 0" * self.skips_zero + " in order" * self.ascends
        return f"{self.low:,} to {self.high:,}{notes}"


Distribution = Floats | Bits | Integers


def default_distribution(dtype: DType) -> Distribution:
    return Floats.NORMAL if dtype.is_float else Bits.PLAIN
