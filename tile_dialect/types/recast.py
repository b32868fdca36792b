"""Memory that is read and written as another type.

NumPy's `view` does this only where arrays have the chip's own bytes. For the packed types and
hif8 a `Recast` stands in for the view, and converts the window that is touched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from operator import mul
from types import EllipsisType
from typing import Any, TypeAlias

from ..diagnostics import OpError
from ..dtypes import DType
from ..host.lazy import Array, np
from .shaped import Shape

NOT_CONTIGUOUS = "the elements of this memref are not contiguous"
INSIDE_A_BYTE = "this memref starts in the middle of a byte"


def same_bits(x: Array, source: DType, target: DType) -> Array:
    """The whole elements of `target` that each row of `x` has the bits of."""
    count = x.shape[-1] * source.bits // target.bits
    return target.from_bytes(source.to_bytes(x)[..., : target.bytes_of(count)])[..., :count]


@dataclass(frozen=True, eq=False)
class Recast:
    """A strided window of `element`s, on a flat array of another type."""

    base: Array
    base_element: DType
    element: DType
    start: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __getitem__(self, key: tuple[int | slice | EllipsisType, ...]) -> Recast:
        """Takes steps of 1, and integers on leading axes."""
        start, shape = self.start, list(self.shape)
        for axis, entry in enumerate(key):
            if isinstance(entry, slice):
                taken = range(shape[axis])[entry]
                start, shape[axis] = start + taken.start * self.strides[axis], len(taken)
            elif isinstance(entry, int):
                start += entry * self.strides[axis]
        kept = slice(sum(isinstance(entry, int) for entry in key), None)
        return replace(self, start=start, shape=tuple(shape[kept]), strides=self.strides[kept])

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        if not self.size:
            return np.empty(self.shape, self.dtype)
        rows, columns = self._rows()
        return same_bits(rows, self.base_element, self.element)[..., columns].copy()

    def __setitem__(self, _: EllipsisType, values: Array) -> None:
        if self.size:
            rows, columns = self._rows()
            merged = same_bits(rows, self.base_element, self.element).copy()
            merged[..., columns] = values
            rows[...] = same_bits(merged, self.element, self.base_element)

    def _rows(self) -> tuple[Array, slice]:
        """The rows of the base that hold the window, and its columns once they are converted."""
        bits, unit = self.element.bits, self.base_element.bits
        first, skipped = divmod(self.start * bits, unit)
        count = -(-(skipped + self.shape[-1] * bits) // unit)
        pitches = [stride * bits // unit for stride in self.strides[:-1]]
        strides = [pitch * self.base.itemsize for pitch in (*pitches, 1)]
        rows = np.lib.stride_tricks.as_strided(
            self.base[first:], (*self.shape[:-1], count), strides
        )
        return rows, slice(skipped // bits, skipped // bits + self.shape[-1])

    def contiguous_base(self) -> Array:
        """The part of the base that the window is."""
        last = sum(map(mul, (size - 1 for size in self.shape), self.strides))
        if self.size and last + 1 != self.size:
            raise OpError(NOT_CONTIGUOUS)
        first, skipped = divmod(self.start * self.element.bits, self.base_element.bits)
        if skipped:
            raise OpError(INSIDE_A_BYTE)
        return self.base[first : first - (-self.size * self.element.bits // self.base_element.bits)]


Memory: TypeAlias = Array | Recast
"""What a memref or a buffer is at run time. `np.asarray` reads either."""


def reinterpreted(memory: Memory, source: DType, target: DType, shape: Shape) -> Memory:
    """The same storage under another shape or type. Raises `OpError` unless it is contiguous."""
    if isinstance(memory, Recast):
        base, source = memory.contiguous_base(), memory.base_element
    elif memory.flags.c_contiguous:
        base = memory.reshape(-1)
    else:
        raise OpError(NOT_CONTIGUOUS)
    if source is target or (source.is_plain and target.is_plain):
        return base.view(target.numpy).reshape(shape)
    if source.is_plain:
        base, source = base.view(np.uint8), DType.U8
    strides = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Recast(base, source, target, 0, shape, strides)


def on_arrays(
    execute: Callable[[Any, Sequence[Array], Sequence[Array]], None],
    sig: object,
    inputs: Sequence[Memory],
    outputs: Sequence[Memory],
) -> None:
    """Calls an opcode's `execute` on arrays, and stores back those that were copies."""
    written = [np.asarray(output) for output in outputs]
    execute(sig, [np.asarray(x) for x in inputs], written)
    for output, values in zip(outputs, written):
        if isinstance(output, Recast):
            output[...] = values
