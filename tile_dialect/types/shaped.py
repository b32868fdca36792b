"""Tensor and memref types as plain data, and the room that they take on chip."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple, TypeVar, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, NoneAttr, TensorType
from xdsl.ir import Attribute, SSAValue

from ..diagnostics import OpError, format_shape
from ..dtypes import ANY_TYPE, DType, list_types
from ..hardware.units import FRACTAL_ROWS, Space
from ..xdsl_compat.attribute_cache import cached_on_attribute
from .attributes import SpaceAttr

_T = TypeVar("_T")

Shape = tuple[int, ...]
"""Sizes by axis. A `?` is negative."""

_FRACTAL_SPACES = (Space.L1, Space.L0A, Space.L0B, Space.L0C)
_FEATURE_MAP_RANK = 5
"""That of NC1HWC0, which is made of blocks and not of fractals."""


class Shaped(NamedTuple):
    """What a tensor or memref type says."""

    shape: Shape
    dtype: DType
    space: Space | None = None
    """`GM` for a memref in global memory. None for a tensor that has no place yet."""

    @staticmethod
    def of(subject: Attribute | SSAValue) -> Shaped:
        """Reads a type, or the type of a value. Raises `OpError` for one that we cannot hold."""
        return _read(subject.type if isinstance(subject, SSAValue) else subject)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def on_chip(self) -> bool:
        return self.space is not None and self.space is not Space.GM

    @property
    def is_static(self) -> bool:
        return all(size >= 0 for size in self.shape)

    @property
    def padded_shape(self) -> Shape:
        """The row-major shape in memory: on chip, whole blocks, and for the cube whole fractals."""
        # The cube keeps MX scales, in pairs along k, back to back.
        are_scales = self.dtype is DType.E8M0 and self.rank == 3 and self.space is not Space.UB
        if not self.on_chip or not self.shape or are_scales:
            return self.shape
        *outer, columns = self.shape
        # An l0b fractal lies on its side: one block of rows by 16 columns.
        rows_unit, columns_unit = {
            Space.L0B: (self.dtype.c0, FRACTAL_ROWS),
            Space.L0C: (FRACTAL_ROWS, FRACTAL_ROWS),
        }.get(cast(Space, self.space), (FRACTAL_ROWS, self.dtype.c0))
        if outer and self.space in _FRACTAL_SPACES and self.rank < _FEATURE_MAP_RANK:
            outer[-1] = round_up(outer[-1], rows_unit)
        return (*outer, round_up(columns, columns_unit))

    @property
    def storage_bytes(self) -> int:
        """Each row starts on a byte of its own, whatever the type."""
        return _storage_bytes(self)

    def refines(self, other: Shaped) -> bool:
        """Whether it is `other`, but that a `?` there may have any size here."""
        sizes = all(size == due or due < 0 for size, due in zip(self.shape, other.shape))
        return sizes and self.rank == other.rank and self._replace(shape=other.shape) == other

    def tensor(self) -> TensorType:
        return _tensor_type(self)

    def memref(self) -> MemRefType:
        return _memref_type(self)

    def __str__(self) -> str:
        return f"{format_shape(self.shape)}x{self.dtype}"


@cached_on_attribute
def _read(given: Attribute) -> Shaped:
    if not is_shaped(given):
        raise OpError(f"expected a tensor or a memref, not {given}")
    type_ = cast("TensorType[Attribute] | MemRefType[Attribute]", given)
    dtype = DType.of(type_.element_type)
    if dtype is None:
        raise OpError(
            f"element type {type_.element_type} is not supported; "
            f"the types are {list_types(ANY_TYPE)}"
        )
    marker = type_.encoding if isinstance(type_, TensorType) else type_.memory_space
    if not isinstance(marker, SpaceAttr | NoneAttr):
        raise OpError(f"expected a #tile.space, not {marker}")
    space = marker.data if isinstance(marker, SpaceAttr) else Space.GM
    if space is Space.GM and isinstance(type_, TensorType):
        space = None
    return Shaped(type_.get_shape(), dtype, space)


@lru_cache(maxsize=4096)
def _storage_bytes(shaped: Shaped) -> int:
    *outer, columns = shaped.padded_shape or (1,)
    return int(prod(outer) * shaped.dtype.bytes_of(columns))


def _space_marker(shaped: Shaped) -> Attribute:
    return SpaceAttr(shaped.space) if shaped.space and shaped.on_chip else NoneAttr()


def _mlir_shape(shaped: Shaped) -> Shape:
    """We take any negative size for a `?`, but xDSL prints only its own as one."""
    return tuple(size if size >= 0 else DYNAMIC_INDEX for size in shaped.shape)


@cache
def _tensor_type(shaped: Shaped) -> TensorType:
    return TensorType(shaped.dtype.mlir, _mlir_shape(shaped), _space_marker(shaped))


@cache
def _memref_type(shaped: Shaped) -> MemRefType:
    return MemRefType(shaped.dtype.mlir, _mlir_shape(shaped), NoneAttr(), _space_marker(shaped))


def is_shaped(type_: Attribute) -> bool:
    return type(type_) in (TensorType, MemRefType)


def is_tensor(value: SSAValue) -> bool:
    return type(value.type) is TensorType


def is_memref(value: SSAValue) -> bool:
    return type(value.type) is MemRefType


def is_passable(given: SSAValue, parameter: SSAValue) -> bool:
    """Whether a value may be an argument: a `?` of a memref parameter takes any size."""
    if given.type == parameter.type:
        return True
    are_memrefs = is_memref(given) and is_memref(parameter)
    return are_memrefs and Shaped.of(given).refines(Shaped.of(parameter))


def ceil_div(count: int, unit: int) -> int:
    return -(-count // unit)


def round_up(count: int, unit: int) -> int:
    return ceil_div(count, unit) * unit


def spliced(sizes: Sequence[_T], axis: int, *others: _T) -> tuple[_T, ...]:
    """`sizes` with `others` in place of one axis."""
    return (*sizes[:axis], *others, *sizes[axis + 1 :])
