"""How the vendor's toolchain classes an opcode. Each op declares its own, and a set is a query."""

from __future__ import annotations

from enum import Flag, StrEnum, auto


class Calc(StrEnum):
    """The calculation class."""

    ELMWISE = "ELMWISE"
    CAST = "CAST"
    BROADCAST = "BROADCAST"
    REDUCE = "REDUCE"
    MATMUL = "MATMUL"
    CONV = "CONV"
    MOVE_IN = "MOVE_IN"
    MOVE_OUT = "MOVE_OUT"
    MOVE_LOCAL = "MOVE_LOCAL"
    SYNC = "SYNC"
    DISTRIBUTED = "DISTRIBUTED"
    SYS = "SYS"
    OTHER = "OTHER"


class Fact(Flag):
    """What does not follow from the rest of a declaration. In lower case, each names a set."""

    NO_FP16_2201 = auto()
    """On that chip, `auto-cast` runs it in f32. Likewise the next three."""
    NO_FP16_3510 = auto()
    NO_BF16_2201 = auto()
    NO_BF16_3510 = auto()
    NO_FP16 = NO_FP16_2201 | NO_FP16_3510
    NO_BF16 = NO_BF16_2201 | NO_BF16_3510

    DYNAMIC_UNALIGNED = auto()
    """The device routine takes run-time valid shapes."""
    LASTUSE = auto()
    """It can be told that it is the last to read a buffer."""
    COPY_IN = auto()
    COPY_OUT = auto()
    MULTI_PRODUCER = auto()
    """Several may write parts of one tensor. Every `COPY_OUT` may, without saying so."""
    FIX_COPY_IN = auto()
    CROSS_L1_UB = auto()
    DISTRIBUTED = auto()

    # Which of the vendor's code generators prints it. These say nothing about its operands.
    UNARY = auto()
    UNARY_WITH_TMP = auto()
    BINARY = auto()
    BINARY_WITH_BRC = auto()
    VECTOR_SCALAR = auto()
    SCALAR_VECTOR_SCALAR = auto()
    ALLOC = auto()
    CAST = auto()
    CUM_SUM = auto()
    GATHER = auto()
    GATHER_ELEMENT = auto()
    GATHER_MASK = auto()
    INDEX_ADD = auto()
    INDEX_PUT = auto()
    LOGICALAND = auto()
    LOGICALNOT = auto()
    SCATTER = auto()
    SCATTER_ELEMENT = auto()
    SYNC = auto()
    WHERE = auto()
