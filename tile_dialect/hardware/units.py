"""The parts that every chip is made of: cores, pipes and memory spaces."""

from __future__ import annotations

from enum import Enum, StrEnum, auto


class Core(StrEnum):
    """A kind of core."""

    AIC = "AIC"
    """A cube core: matmuls."""
    AIV = "AIV"
    """A vector core."""


class Pipe(StrEnum):
    """An in-order instruction queue of a core. The pipes of one core run side by side."""

    S = "S"
    V = "V"
    M = "M"
    MTE1 = "MTE1"
    MTE2 = "MTE2"
    MTE3 = "MTE3"
    FIX = "FIX"


CORE_PIPES = {
    Core.AIC: (Pipe.S, Pipe.MTE2, Pipe.MTE1, Pipe.M, Pipe.FIX, Pipe.MTE3),
    Core.AIV: (Pipe.S, Pipe.MTE2, Pipe.V, Pipe.MTE3),
}


class Space(StrEnum):
    """A memory."""

    GM = "gm"
    UB = "ub"
    L1 = "l1"
    L0A = "l0a"
    L0B = "l0b"
    L0C = "l0c"
    L0SCALEA = "l0scalea"
    L0SCALEB = "l0scaleb"
    BIAS = "bias"
    FIXBUF = "fixbuf"
    SSBUF = "ssbuf"
    REG = "reg"

    @property
    def core(self) -> Core | None:
        """The kind of core that owns this memory, or None where cores share it."""
        if self in (Space.GM, Space.SSBUF):
            return None
        return Core.AIV if self in (Space.UB, Space.REG) else Core.AIC


PATH_PIPES = {
    (Space.GM, Space.UB): Pipe.MTE2,
    (Space.GM, Space.L1): Pipe.MTE2,
    (Space.GM, Space.L0A): Pipe.MTE2,
    (Space.GM, Space.L0B): Pipe.MTE2,
    (Space.UB, Space.GM): Pipe.MTE3,
    (Space.UB, Space.UB): Pipe.V,
    (Space.UB, Space.L1): Pipe.MTE3,
    (Space.UB, Space.REG): Pipe.V,
    (Space.REG, Space.UB): Pipe.V,
    (Space.L1, Space.GM): Pipe.MTE3,
    (Space.L1, Space.UB): Pipe.MTE1,
    (Space.L1, Space.L1): Pipe.MTE1,
    (Space.L1, Space.L0A): Pipe.MTE1,
    (Space.L1, Space.L0B): Pipe.MTE1,
    (Space.L1, Space.L0SCALEA): Pipe.MTE1,
    (Space.L1, Space.L0SCALEB): Pipe.MTE1,
    (Space.L1, Space.BIAS): Pipe.MTE1,
    (Space.L1, Space.FIXBUF): Pipe.FIX,
    (Space.L0C, Space.GM): Pipe.FIX,
    (Space.L0C, Space.L1): Pipe.FIX,
    (Space.L0C, Space.UB): Pipe.FIX,
}
"""The pipe that carries each (source, target) path. A chip has some of these paths."""

FRACTAL_ROWS = 16
"""The cube works on matrices padded to fractals: this many rows of one block each."""

REPEAT_BYTES = 256
"""What the vector unit takes in one step."""

EVENT_IDS = 8
"""Flags for each ordered pair of pipes."""


class VectorClass(Enum):
    """Vector instructions that cost the same."""

    BINARY = auto()
    SIMPLE = auto()
    EXP = auto()
    LN = auto()
    SQRT = auto()
    DIV = auto()
    RSQRT = auto()
    CAST = auto()
    REDUCE = auto()
    BLOCK_REDUCE = auto()
    """Its repeat gives one value for each of its eight blocks."""
    GROUP_SORT = auto()
    """Its repeat sorts 32 keys into pairs with their indices."""
    MERGE_SORT = auto()
    """Its repeat is one 4-way merge of blocks of 32 pairs."""
