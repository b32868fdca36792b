"""What the families that run on the vector unit have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import ClassVar

from ..chips import Chip
from ..diagnostics import OpError, format_shape
from ..dtypes import BLOCK_BYTES, FLOATS, DType, list_types
from ..hardware.units import REPEAT_BYTES, Core, Pipe, Space, VectorClass
from ..host.lazy import Array
from ..types.indices import Index, IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped, ceil_div, round_up
from .facts import Calc
from .opcode import (
    Footprint,
    Need,
    Needs,
    Opcode,
    Placement,
    Signature,
    require_same_type,
    require_spaces,
)
from .options import SCALAR

COMPOSITE = (VectorClass.EXP, VectorClass.DIV, *[VectorClass.BINARY] * 4)
"""The assumed cost of a function that the device builds from several instructions."""

_HALF_RATE_IN_16_BITS = (VectorClass.EXP, VectorClass.LN, VectorClass.SQRT, VectorClass.DIV)


class VectorOp(Opcode):
    """Runs on pipe V, from ub to ub."""

    calc = Calc.ELMWISE
    pipes = (Pipe.V,)
    types: ClassVar[frozenset[DType]] = FLOATS
    types_3510: ClassVar[frozenset[DType]] = frozenset()
    """What 3510 adds to `types`."""
    max_rank: ClassVar[int] = 4
    scratch: ClassVar[int] = 0
    """How many scratch tiles the device routine takes."""
    cost: ClassVar[tuple[VectorClass, ...]] = (VectorClass.SIMPLE,)
    """The instructions that it is made of."""

    @classmethod
    def check(cls, sig: Signature) -> None:
        cls.check_types_and_spaces(sig)
        cls.check_shapes(sig)

    @classmethod
    def check_types_and_spaces(cls, sig: Signature) -> None:
        require_spaces(sig, map(cls.input_space, range(len(sig.inputs))), cls.result_space())
        operands = (*sig.inputs, *sig.results)
        if (rank := max(shaped.rank for shaped in operands)) > cls.max_rank:
            raise OpError(f"takes tensors of rank 1 to {cls.max_rank}, not {rank}")
        dtype = cls.data_type(sig)
        if dtype not in cls.types and dtype not in cls.types_3510:
            raise OpError(f"takes {list_types(cls.types | cls.types_3510)}, not {dtype}")
        scalar = sig.options.get(SCALAR.name)
        if isinstance(scalar, float) and not dtype.is_float and not scalar.is_integer():
            raise OpError(f"the scalar {scalar} is no {dtype}")
        cls.check_types(sig)

    @classmethod
    def data_type(cls, sig: Signature) -> DType:
        """The type that `types` speaks of: the first operand's, or with none the result's."""
        return (*sig.inputs, *sig.results)[0].dtype

    @classmethod
    def result_type(cls, operand: DType) -> DType:
        return operand

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return cls.result_type(sig.inputs[0].dtype) if sig.inputs else DType.F32

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        require_same_type("the operands", *sig.inputs)
        if sig.inputs and sig.results[0].dtype is not (due := cls.infer_type(sig, 0)):
            raise OpError(f"the result must be {due}, not {sig.results[0].dtype}")

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        cls.compare_shapes(sig)

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        dtype = cls.data_type(sig)
        if dtype not in cls.types and chip.arch != 3510:
            raise OpError(f"{chip} has no {dtype} form; it takes {list_types(cls.types)}")

    @classmethod
    def infer_space(cls, sig: Signature) -> Space | None:
        """Without operands it makes a whole tensor."""
        return super().infer_space(sig) if sig.inputs else None

    @classmethod
    def input_space(cls, number: int) -> Space:
        return Space.UB

    @classmethod
    def result_space(cls) -> Space:
        return Space.UB

    @classmethod
    def core(cls, sig: Signature) -> Core:
        return Core.AIV

    @classmethod
    def scratch_bytes(cls, sig: Signature) -> int:
        # The device routines' needs are not published. We assume half the largest tile for each.
        if not cls.scratch:
            return 0
        largest = max(shaped.storage_bytes for shaped in (*sig.inputs, *sig.results))
        return cls.scratch * round_up(largest // 2, BLOCK_BYTES)

    @classmethod
    def cycles(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        windows = [*zip(sig.inputs, reads), (sig.results[0], write)]
        steps = max(repeats(shaped, sizes) for shaped, sizes in windows)
        fixed = sum(chip.vector[kind].fixed for kind in cls.cost)
        return fixed + steps * cls.slope(sig, chip)

    @classmethod
    def slope(cls, sig: Signature, chip: Chip) -> float:
        """Cycles for each repeat."""
        narrow = sig.results[0].dtype.size == 2
        return sum(
            chip.vector[kind].slope * (2 if narrow and kind in _HALF_RATE_IN_16_BITS else 1)
            for kind in cls.cost
        )

    @classmethod
    def work(cls, sig: Signature, chip: Chip, reads: Sequence[Shape], write: Shape) -> float:
        """The cycles that no choice of tiles can avoid: full repeats, and no fixed cost."""
        windows = [*zip(sig.inputs, reads), (sig.results[0], write)]
        widest = max(shaped.dtype.bytes_of(prod(sizes)) for shaped, sizes in windows)
        return widest / REPEAT_BYTES * cls.slope(sig, chip)


def repeats(tile: Shaped, sizes: Shape) -> int:
    """The vector unit's steps over a window: row by row unless the rows lie back to back."""
    rows, row_bytes = prod(sizes[:-1]), tile.dtype.bytes_of(sizes[-1])
    if sizes[-1] == tile.padded_shape[-1]:
        return ceil_div(rows * row_bytes, REPEAT_BYTES)
    return rows * ceil_div(row_bytes, REPEAT_BYTES)


def widened(shaped: Shaped, values: Array) -> Array:
    return values.astype(shaped.dtype.working.numpy, copy=False)


def scalar_operand(sig: Signature, dtype: DType) -> Array:
    """The op's scalar, converted to `dtype` and then widened like any operand."""
    value = sig.options[SCALAR.name]
    if not dtype.is_float and not float(value).is_integer():
        raise OpError(f"the scalar {value} is no {dtype}")
    return dtype.scalar(value).astype(dtype.working.numpy)


class ElementwiseOp(VectorOp):
    """Each result element comes from the same place in each operand; axes of size 1 broadcast."""

    elementwise = True
    formula: ClassVar[Callable[..., Array]]
    """The semantics, on operands widened to their working type."""

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        return broadcast_shape(sig.inputs) if sig.inputs else super().infer_shape(sig, number)

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        super().check_indices(sig, offsets, valid)
        for axis, size in enumerate(sig.results[0].shape):
            if size < 0 and not valid and not any(axis in axes for axes in self.needs(sig) or ()):
                raise OpError(f"no operand gives the size of axis {axis}; state it in 'valid'")

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        return tuple(follow(operand, sig.results[0]) for operand in sig.inputs)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        needs = cls.needs(sig)
        valid = at.requested or _common_valid(needs, sig.results[0].shape, at, math)
        reads = tuple(
            Window.corner([valid[need] if isinstance(need, int) else 1 for need in axes])
            for axes in needs
        )
        return Footprint(reads, Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        return (cls.formula(*cls.arguments(sig, list(map(widened, sig.inputs, inputs)))),)

    @classmethod
    def arguments(cls, sig: Signature, inputs: list[Array]) -> Sequence[object]:
        """What `formula` is called with."""
        return inputs


def follow(operand: Shaped, result: Shaped) -> tuple[int | Need, ...]:
    """Each axis moves with the same axis of the result, unless it is broadcast."""
    return tuple(
        axis if size == full else Need.FIRST
        for axis, (size, full) in enumerate(zip(operand.shape, result.shape))
    )


def _common_valid(needs: Needs, shape: Shape, at: Placement, math: IndexMath) -> tuple[Index, ...]:
    """The part of the result for which every operand is valid."""
    moving: dict[int, Index] = {}
    for axes, sizes in zip(needs, at.valid):
        for need, size in zip(axes, sizes):
            if isinstance(need, int):
                moving[need] = math.min(moving.get(need, size), size)
    valid = [moving.get(axis, size) for axis, size in enumerate(shape)]
    for axes, sizes in zip(needs, at.valid):
        for axis, (need, size) in enumerate(zip(axes, sizes)):
            if need is Need.FIRST:  # with nothing to broadcast, nothing is valid
                valid[axis] = math.mul(valid[axis], math.min(size, 1))
    return tuple(valid)


def broadcast_shape(operands: Sequence[Shaped]) -> Shape:
    shapes = [operand.shape for operand in operands]
    listed = " and ".join(map(format_shape, shapes))
    if len({len(shape) for shape in shapes}) > 1:
        raise OpError(f"the operands must have equal ranks, not shapes {listed}")
    grown = [set(sizes) - {1} for sizes in zip(*shapes)]
    if any(len(sizes) > 1 for sizes in grown):
        raise OpError(f"shapes {listed} do not broadcast")
    return tuple(sizes.pop() if sizes else 1 for sizes in grown)
