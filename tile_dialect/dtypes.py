"""Element types: their width, their MLIR spelling and their NumPy counterpart."""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from .lazy import Array, np

BLOCK_BYTES = 32
"""On-chip memories are addressed in blocks of this size."""

POISON_BYTE = 0xFF
"""What unwritten memory holds: NaN in every float type, and -1 in every signed one."""


def _unsigned(bits: int) -> Attribute:
    return builtin.IntegerType(bits, builtin.Signedness.UNSIGNED)


class DType(Enum):
    """An element type that tensors may have."""

    BOOL = ("bool", 1, builtin.i1)
    I8 = ("int8", 1, builtin.i8)
    I16 = ("int16", 2, builtin.i16)
    I32 = ("int32", 4, builtin.i32)
    I64 = ("int64", 8, builtin.i64)
    U8 = ("uint8", 1, _unsigned(8))
    U16 = ("uint16", 2, _unsigned(16))
    U32 = ("uint32", 4, _unsigned(32))
    U64 = ("uint64", 8, _unsigned(64))
    F16 = ("float16", 2, builtin.f16)
    BF16 = ("bfloat16", 2, builtin.bf16)
    F32 = ("float32", 4, builtin.f32)

    def __init__(self, numpy_name: str, size: int, mlir: Attribute) -> None:
        self._numpy_name = numpy_name
        self.size = size
        """Bytes per element."""
        self.mlir = mlir
        self.is_float = "float" in numpy_name
        self.c0 = BLOCK_BYTES // size
        """Elements in one block."""

    @staticmethod
    def of(element_type: Attribute) -> DType | None:
        return _BY_MLIR_TYPE.get(element_type)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BF16:
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self._numpy_name)

    @property
    def working(self) -> DType:
        """The type that arithmetic is carried out in, before it is rounded once to this one."""
        return DType.F32 if self.is_float else self

    def scalar(self, value: float) -> Array:
        """`value` as an element of this type. Integers wrap, and floats overflow to infinity."""
        if self.is_float:
            with np.errstate(over="ignore"):
                return np.array(float(value)).astype(self.numpy)
        return np.array(int(value) % 2**64, np.uint64).astype(self.numpy)

    def poisoned(self, shape: tuple[int, ...]) -> Array:
        """An array that stands for unwritten memory."""
        if self is DType.BOOL:
            return np.ones(shape, self.numpy)
        array = np.empty(shape, self.numpy)
        array.reshape(-1).view(np.uint8).fill(POISON_BYTE)
        return array

    def __str__(self) -> str:
        return str(self.mlir)


_BY_MLIR_TYPE = {dtype.mlir: dtype for dtype in DType}

ANY_TYPE = frozenset(DType)
FLOATS = frozenset({DType.F16, DType.BF16, DType.F32})
INTS = frozenset({DType.I16, DType.I32})
UINTS = frozenset({DType.U16, DType.U32})
BYTES = frozenset({DType.I8, DType.U8})
ALL_INTEGERS = ANY_TYPE - FLOATS - {DType.BOOL}


def list_types(dtypes: Iterable[DType]) -> str:
    chosen = set(dtypes)
    return ", ".join(str(dtype) for dtype in DType if dtype in chosen)
