"""The values and the memref types of HIVM text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

from ....tile_dialect.dtypes import FP8, DType
from ....tile_dialect.hardware.units import Space
from ..refusals import UnsupportedError

Term = int | str
"""A constant, or the name of an index."""

ADDRESS_SPACES = {Space.GM: "gm", Space.UB: "ub", Space.L1: "cbuf", Space.L0C: "cc"}
ELEMENT_TYPES = frozenset(dtype for dtype in DType if dtype.bits > 8 or not dtype.is_float) | FP8


class Value(NamedTuple):
    name: str
    type: str


def element_type(dtype: DType) -> str:
    """A bool takes a byte here. HIVM's `i1` would take a bit."""
    if dtype not in ELEMENT_TYPES:
        raise UnsupportedError(f"it has no {dtype}")
    return str(DType.I8 if dtype is DType.BOOL else dtype)


def typed_list(values: Sequence[Value]) -> str:
    return f"{', '.join(x.name for x in values)} : {', '.join(x.type for x in values)}"


@dataclass(frozen=True)
class Memref:
    """None stands for what only the run knows."""

    name: str
    space: Space
    dtype: DType
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]
    offset: int | None

    @staticmethod
    def dense(name: str, space: Space, dtype: DType, shape: Sequence[int | None]) -> Memref:
        inner = (shape[axis + 1 :] for axis in range(len(shape)))
        strides = tuple(None if None in sizes else prod(filter(None, sizes)) for sizes in inner)
        return Memref(name, space, dtype, tuple(shape), strides, 0)

    @property
    def type(self) -> str:
        def show(sizes: Sequence[int | None]) -> list[str]:
            return ["?" if size is None else str(size) for size in sizes]

        is_dense = self == Memref.dense(self.name, self.space, self.dtype, self.shape)
        layout = f"strided<[{', '.join(show(self.strides))}], offset: {show([self.offset])[0]}>, "
        shape = "x".join([*show(self.shape), element_type(self.dtype)])
        return f"memref<{shape}, {'' if is_dense else layout}#{ADDRESS_SPACES[self.space]}>"

    @property
    def value(self) -> Value:
        return Value(self.name, self.type)

    def part(self, offsets: Sequence[Term], sizes: Sequence[Term]) -> Memref:
        """What `memref.subview` gives."""
        start = self.offset
        for offset, stride in zip(offsets, self.strides):
            if start is None or isinstance(offset, str) or (offset and stride is None):
                start = None
            else:
                start += offset * (stride or 0)
        shape = tuple(size if isinstance(size, int) else None for size in sizes)
        return replace(self, shape=shape, offset=start)

    def with_axes(self, axes: Sequence[int]) -> Memref:
        shape, strides = (tuple(given[n] for n in axes) for given in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)
