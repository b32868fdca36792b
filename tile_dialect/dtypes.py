"""Element types: their width, their MLIR spelling, their NumPy counterpart and their bytes.

An array holds one value per element, whatever the type, so `astype(np.float32)` always reads it.
Write one with `DType.nearest`, and go to and from memory with `to_bytes` and `from_bytes`.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from typing import Any

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from .host.lazy import Array, np
from .types import floats
from .types.attributes import Float4E1M2Type, HiFloat8Type

__all__ = ["DType"]

BLOCK_BYTES = 32
"""On-chip memories are addressed in blocks of this size."""

POISON_BYTE = 0xFF
"""What unwritten memory holds: -1 in every signed type, and NaN in most float types."""


def _unsigned(bits: int) -> Attribute:
    return builtin.IntegerType(bits, builtin.Signedness.UNSIGNED)


class DType(Enum):
    """An element type that tensors may have."""

    BOOL = ("bool", 8, builtin.i1)
    I4 = ("int4", 4, builtin.IntegerType(4))
    I8 = ("int8", 8, builtin.i8)
    I16 = ("int16", 16, builtin.i16)
    I32 = ("int32", 32, builtin.i32)
    I64 = ("int64", 64, builtin.i64)
    U8 = ("uint8", 8, _unsigned(8))
    U16 = ("uint16", 16, _unsigned(16))
    U32 = ("uint32", 32, _unsigned(32))
    U64 = ("uint64", 64, _unsigned(64))
    F16 = ("float16", 16, builtin.f16, floats.HALF)
    BF16 = ("bfloat16", 16, builtin.bf16, floats.BFLOAT)
    F32 = ("float32", 32, builtin.f32, floats.SINGLE)
    F8E4M3 = ("float8_e4m3fn", 8, builtin.f8E4M3FN, floats.E4M3)
    F8E5M2 = ("float8_e5m2", 8, builtin.f8E5M2, floats.E5M2)
    E8M0 = ("float8_e8m0fnu", 8, builtin.f8E8M0FNU, floats.E8M0)
    HIF8 = ("float32", 8, HiFloat8Type(), floats.HIFLOAT)
    F4E2M1 = ("float4_e2m1fn", 4, builtin.f4E2M1FN, floats.E2M1)
    F4E1M2 = ("float32", 4, Float4E1M2Type(), floats.E1M2)

    def __init__(
        self, numpy_name: str, bits: int, mlir: Attribute, format: floats.FloatFormat | None = None
    ) -> None:
        self._numpy_name = numpy_name
        self.bits = bits
        """The width in memory. A bool takes a byte."""
        self.size = self.bytes_of(1)
        """Bytes of one element on its own. Several 4-bit elements take less: use `bytes_of`."""
        self.packing = max(1, 8 // bits)
        """Elements that share a byte."""
        self.c0 = BLOCK_BYTES * 8 // bits
        """Elements in one block."""
        self.mlir = mlir
        self.format = format
        self.is_float = format is not None

    __hash__ = object.__hash__  # Enum's own is written in Python, and types are in many keys

    @staticmethod
    def of(element_type: Attribute) -> DType | None:
        return _BY_MLIR_TYPE.get(element_type)

    @property
    def archs(self) -> tuple[int, ...]:
        """The chips that have this type."""
        return (3510,) if self.is_float and self.bits <= 8 else (2201, 3510)

    def bytes_of(self, count: int) -> int:
        """The room that `count` adjacent elements take."""
        return -(-count * self.bits // 8)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """What arrays hold this type as: f32 for hif8 and f4e1m2, which ml_dtypes lacks."""
        if hasattr(np, self._numpy_name):
            return np.dtype(self._numpy_name)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self._numpy_name))

    @property
    def is_plain(self) -> bool:
        """Whether an array of this type has the same bytes as the chip's memory."""
        return self.numpy.itemsize * 8 == self.bits

    @property
    def working(self) -> DType:
        """The type that arithmetic is carried out in, before it is rounded once to this one."""
        return DType.F32 if self.is_float else self

    def nearest(self, x: Array) -> Array:
        """`x` as an array of this type. Floats round to nearest even, and integers wrap."""
        if x.dtype == self.numpy and self._values is None:
            return x
        with np.errstate(all="ignore"):
            # ml_dtypes goes through f32, which would round a wider number twice.
            fits_f32 = x.dtype.itemsize <= 2 or x.dtype == np.float32
            if self.format and (self.bits <= 8 or (self is DType.BF16 and not fits_f32)):
                x = self.format.round(x.astype(np.float64), "rint")
            return x.astype(self.numpy, copy=False)

    def scalar(self, value: float) -> Array:
        """`value` as an element of this type."""
        if self.is_float:
            return self.nearest(np.array(float(value)))
        return np.array(int(value) % 2**64, np.uint64).astype(self.numpy)

    def to_bytes(self, x: Array) -> Array:
        """The bytes of each row. Of two 4-bit elements, the first takes the low half."""
        codes = self.encode(x)
        if self.packing == 1:
            return np.ascontiguousarray(codes).view(np.uint8)
        packed = codes[..., ::2].copy()
        packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
        return packed

    def from_bytes(self, rows: Array) -> Array:
        """The elements that rows of bytes hold."""
        if self.packing == 1:
            return self.decode(np.ascontiguousarray(rows).view(f"u{self.size}"))
        halves = np.stack((rows & 0xF, rows >> 4), axis=-1)
        return self.decode(halves.reshape(*rows.shape[:-1], 2 * rows.shape[-1]))

    def encode(self, x: Array) -> Array:
        """The bits of each element, as an unsigned integer."""
        if self._values is None:
            codes = x.view(f"u{self.size}")
            return codes if self.packing == 1 else codes & 0xF
        # Comparing bits tells the two zeros apart, and finds NaN once all are made alike.
        known = self._values.view(np.uint32)
        wanted = np.where(np.isnan(x), np.float32("nan"), x).view(np.uint32)
        order = np.argsort(known).astype(np.uint8)
        return order[np.searchsorted(known[order], wanted)]

    def decode(self, codes: Array) -> Array:
        """The elements that have these bits."""
        return codes.view(self.numpy) if self._values is None else np.asarray(self._values[codes])

    @cached_property
    def _values(self) -> Array | None:
        """The value of each code, for the types that ml_dtypes lacks."""
        value = {DType.HIF8: floats.hifloat_value, DType.F4E1M2: floats.e1m2_value}.get(self)
        return value and np.array([value(code) for code in range(2**self.bits)], np.float32)

    def poisoned(self, shape: tuple[int, ...]) -> Array:
        """An array that stands for unwritten memory."""
        if self is DType.BOOL:
            return np.ones(shape, self.numpy)
        return self.decode(np.full(shape, 2**self.bits - 1, f"u{self.size}"))

    def __str__(self) -> str:
        return str(self.mlir)


_BY_MLIR_TYPE = {dtype.mlir: dtype for dtype in DType}

ANY_TYPE = frozenset(DType)
ADDRESSABLE = frozenset(dtype for dtype in DType if dtype.packing == 1)
"""The types of which a single element has an address."""
FLOATS = frozenset({DType.F16, DType.BF16, DType.F32})
FP8 = frozenset({DType.F8E4M3, DType.F8E5M2})
FP4 = frozenset({DType.F4E2M1, DType.F4E1M2})
INTS = frozenset({DType.I16, DType.I32})
UINTS = frozenset({DType.U16, DType.U32})
BYTES = frozenset({DType.I8, DType.U8})
ALL_INTEGERS = BYTES | INTS | UINTS | {DType.I64, DType.U64}
"""The integers that there is arithmetic on."""


def list_types(dtypes: Iterable[DType]) -> str:
    chosen = set(dtypes)
    return ", ".join(str(dtype) for dtype in DType if dtype in chosen)
