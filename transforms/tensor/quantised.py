"""Patterns that unpack and convert quantised weights in few ops on narrow types.

They go by what a chain of ops computes for each byte, so any spelling of it matches.
"""

from __future__ import annotations

from math import prod

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import BYTES, FLOATS, DType
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.ops.binary import BitwiseOrOp
from ...tile_dialect.ops.binary_scalar import (
    AddScalarOp,
    BinaryScalarOp,
    BitwiseAndScalarOp,
    BitwiseLeftShiftScalarOp,
    BitwiseRightShiftScalarOp,
    BitwiseXorScalarOp,
    SubScalarOp,
)
from ...tile_dialect.ops.cast import CAST_PAIRS, CastOp
from ...tile_dialect.ops.layout import ConcatOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.view import ViewTypeOp
from ...tile_dialect.types.shaped import Shaped
from .producers import dtype_of, is_private, is_reshape, is_static, shape_of, traced
from .rewriting import Emitter, pattern
from .tables import evaluated, is_pointwise

_LARGEST_OFFSET = 1024
"""A byte plus this is still exact in f16."""
_FROM_F16 = FLOATS | BYTES | {DType.I16, DType.I32}


def _every_value(dtype: DType) -> Array:
    """In the order of their bits."""
    return dtype.decode(np.arange(2**dtype.bits, dtype=np.uint8))


def _offset(table: Array, integers: Array) -> int | None:
    """The number by which each entry exceeds its integer, if there is one."""
    wide = table.astype(np.float64)
    offset = wide[0] - int(integers[0])
    if not abs(offset) <= _LARGEST_OFFSET or not offset.is_integer():
        return None
    # Comparing bytes tells the two zeros apart.
    is_same = (integers.astype(np.int64) + int(offset)).astype(
        np.float64
    ).tobytes() == wide.tobytes()
    return int(offset) if is_same else None


def _converted(emit: Emitter, integers: SSAValue, offset: int, dtype: DType) -> SSAValue:
    """`integers + offset`, by way of f16."""
    value = emit.cast(integers, DType.F16)
    value = emit.elementwise(AddScalarOp, value, scalar=float(offset)) if offset else value
    return emit.cast(emit.cast(value, DType.F32) if dtype is DType.BF16 else value, dtype)


@pattern(CastOp, AddScalarOp, SubScalarOp)
def shorten_conversion(op: Opcode, emit: Emitter) -> SSAValue | None:
    """Casts of narrow integers, with zero points among them, become the fewest that do the same."""
    dtype = dtype_of(op.result)
    if dtype not in FLOATS:
        return None
    _, chain = traced(op.result, is_pointwise, is_reshape)
    narrow = [n for n, step in enumerate(chain) if dtype_of(step.operands[0]) in BYTES | {DType.I4}]
    for start in narrow:
        steps, source = chain[start:], chain[start].operands[0]
        count = sum(not is_reshape(step) for step in steps)
        # Arithmetic on bf16 takes casts besides.
        count += any(
            isinstance(x, BinaryScalarOp) and dtype_of(x.result) is DType.BF16 for x in steps
        )
        if count < 2 or (dtype_of(source), DType.F16) not in CAST_PAIRS[emit.chip.arch]:
            continue
        integers = _every_value(dtype_of(source))
        offset = _offset(evaluated(steps, integers), integers)
        least = 1 + bool(offset) + {DType.F16: 0, DType.F32: 1, DType.BF16: 2}[dtype]
        if offset is not None and least < count and is_private(steps[:-1], op):
            return emit.reshape(_converted(emit, source, offset, dtype), shape_of(op.result))
    return None


@pattern(ConcatOp)
def unpack_nibbles(op: ConcatOp, emit: Emitter) -> SSAValue | None:
    """The two halves of each byte, stacked on a last axis, come apart with no interleaving."""
    result = Shaped.of(op.result)
    if len(op.inputs) != 2 or result.shape[-1] != 2 or result.dtype not in _FROM_F16:
        return None
    if not is_static(op) or op.axis(op.signature) != result.rank - 1 or 0 in result.shape:
        return None
    chains = [traced(value, is_pointwise, is_reshape)[1] for value in op.inputs]
    sources = [[step.operands[0] for step in chain] for chain in chains]
    shared = [x for x in sources[0] if x in sources[1] and dtype_of(x) in BYTES]
    if not shared or 2 * prod(shape_of(packed := shared[-1])) != prod(result.shape):
        return None
    tables = [
        evaluated(chain[own.index(packed) :], _every_value(dtype_of(packed)))
        for chain, own in zip(chains, sources)
    ]
    bits = np.arange(256)
    for is_signed, is_swapped in ((False, False), (True, False), (False, True), (True, True)):
        flipped = bits ^ 0x88 if is_signed else bits
        halves = (flipped & 15, flipped >> 4)[:: -1 if is_swapped else 1]
        first, second = map(_offset, tables, halves)
        if first is not None and first == second:
            nibbles, bias = _nibbles(emit, packed, is_signed=is_signed, is_swapped=is_swapped)
            return emit.reshape(_converted(emit, nibbles, first + bias, result.dtype), result.shape)
    return None


def _nibbles(
    emit: Emitter, packed: SSAValue, *, is_signed: bool, is_swapped: bool
) -> tuple[SSAValue, int]:
    """One integer for each half byte, and what must be added to each to make it start at 0."""
    *outer, length = shape_of(packed)

    def doubled(value: SSAValue, dtype: DType) -> SSAValue:
        return emit.op(ViewTypeOp, [value], Shaped((*outer, 2 * length), dtype))

    def flipped(value: SSAValue) -> SSAValue:
        signs = int(dtype_of(value).scalar(0x88))
        return emit.elementwise(BitwiseXorScalarOp, value, scalar=signs)

    casts = CAST_PAIRS[emit.chip.arch]
    if (DType.I4, DType.F16) in casts and not is_swapped:
        return doubled(packed if is_signed else flipped(packed), DType.I4), 8
    # Each byte is widened to two, and one of its halves is moved into the other byte.
    packed = flipped(packed) if is_signed else packed
    if dtype_of(packed) is DType.I8:
        packed = emit.op(ViewTypeOp, [packed], Shaped(shape_of(packed), DType.U8))
    if (DType.U8, DType.U16) in casts:
        wide = emit.cast(packed, DType.U16)
    else:
        wide = emit.cast(emit.cast(packed, DType.F16), DType.I16)
    low = emit.elementwise(BitwiseRightShiftScalarOp, wide, scalar=4) if is_swapped else wide
    high = emit.elementwise(BitwiseLeftShiftScalarOp, wide, scalar=8 if is_swapped else 4)
    both = emit.elementwise(BitwiseOrOp, low, high)
    return doubled(emit.elementwise(BitwiseAndScalarOp, both, scalar=0x0F0F), DType.U8), 0


PATTERNS = (unpack_nibbles, shorten_conversion)
