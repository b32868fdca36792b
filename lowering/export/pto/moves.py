"""Loads, stores, moves between memories, and matmuls."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import replace

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware import Space
from ....tile_dialect.indices import Index, Indices
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.transfer import TransferOp
from ....tile_dialect.shaped import round_up, spliced
from ... import npu
from ..refusals import UnsupportedError
from ..tables import TABLE_SPACES, feeds_table
from ..uses import Use, Window
from .expressions import product, total
from .kernel import KernelWriter
from .tiles import (
    Plane,
    counting,
    declared,
    l0_tile,
    l1_column,
    l1_matrix,
    l1_part,
    plane,
    planes,
    require_multiple,
    tile,
)
from .vector import move_in_ub

_TILE_TYPES = {Space.L1: "Mat", Space.BIAS: "Bias", Space.FIXBUF: "Scaling"}
_BURST_BYTES = {Space.BIAS: 64, Space.FIXBUF: 128}
"""A move into one of these tables takes whole bursts."""
_SCALE_BITS = 0xFFFFE000
_SIGNED_RESULT = 1 << 46


def move(writer: KernelWriter, use: Use) -> None:
    path = use.ins[0].space, use.out.space
    if path not in _PATHS:
        raise UnsupportedError(f"it has no move from {path[0]} to {path[1]}")
    _PATHS[path](writer, use)


def _is_atomic(use: Use) -> bool:
    if (merge := use.opcode.merge(use.sig)) not in (None, "add"):
        raise UnsupportedError(f"it has no atomic {merge}")
    return merge is not None


def _with_ub(writer: KernelWriter, use: Use) -> None:
    axes = [(target, source) for source, target in use.copied_axes()[:-1]]
    with planes(writer, (use.out, use.ins[0]), axes) as (out, source):
        if source.space is out.space:
            move_in_ub(writer, out, source)
        elif out.space is Space.UB:
            _load(writer, use, declared(writer, out), declared(writer, source))
        else:
            names = declared(writer, out), declared(writer, source)
            modes = ["AtomicType::AtomicAdd"] if _is_atomic(use) else []
            writer.call(_specialised("TSTORE", names[::-1], modes), *names)


def _specialised(function: str, tiles: tuple[str, ...], modes: list[str]) -> str:
    """The library takes its modes as template arguments, after the types of the operands."""
    types = [f"decltype({name})" for name in tiles]
    return f"{function}<{', '.join([*types, *modes])}>" if modes else function


def _matrix(writer: KernelWriter, use: Use, end: int) -> Plane:
    """The source (0) or the target (1) of a copy whose other end is one matrix of fractals."""
    *rows, _ = use.copied_axes()
    if len(rows) > 1:
        raise UnsupportedError("it moves one matrix at a time")
    return plane(writer, (use.ins[0], use.out)[end], rows[0][end] if rows else None)


def _row(writer: KernelWriter, window: Window, room: int) -> str:
    """A row of biases or scales, which lies in its memory as it does in global memory."""
    if any(size != 1 for size in window.shaped.shape[:-1]):
        raise UnsupportedError("biases and scales need a buffer of one row")
    require_multiple(writer, window.offsets[-1], window.dtype.c0, window.space)
    address = total(window.address, product(writer.term(window.offsets[-1]), window.dtype.size))
    opening, valid = f"PlainTile<TileType::{_TILE_TYPES[window.space]}, ", window.sizes[-1]
    hint, sizes = window.memref.name_hint, (1, writer.term(valid))
    return tile(writer, hint, window.space, opening, window.dtype, (1, room), sizes, address)


def _columns(window: Window) -> int:
    size = window.sizes[-1]
    return round_up(size if isinstance(size, int) else window.shaped.shape[-1], window.dtype.c0)


def _load_l1(writer: KernelWriter, use: Use) -> None:
    source, out = declared(writer, _matrix(writer, use, 0)), use.out
    if feeds_table(out):
        _load(writer, use, _row(writer, out, _columns(out)), source)
    else:
        _load(writer, use, l1_part(writer, out), source, out.offsets[-2])


def _load(writer: KernelWriter, use: Use, target: str, source: str, row: Index = 0) -> None:
    if _is_filled_in_parts(use.out):
        writer.call("LoadPart", target, source, writer.term(row))
    else:
        writer.call("TLOAD", target, source)


def _is_filled_in_parts(window: Window) -> bool:
    """Whether a buffer is written at an offset, or is filled with a value before it is loaded."""
    users = (use.operation for use in window.memref.uses)
    for ins, outs, _, _ in (op.parts for op in users if isinstance(op, npu.Instruction)):
        if any(x.memref is window.memref and (any(x.offsets) or not ins) for x in outs):
            return True
    return False


def _to_table(writer: KernelWriter, use: Use) -> None:
    source, out = use.ins[0], use.out
    if (
        source.dtype is not out.dtype
        and source.dtype is not DType.F16
        and writer.leaf.chip.arch == 2201
    ):
        raise UnsupportedError(f"on 2201 it cannot widen {source.dtype}")
    room = round_up(_columns(out), _BURST_BYTES[out.space] // source.dtype.size)
    _require_free(writer, out, out.address + room * out.dtype.size)
    writer.call("TMOV", _row(writer, out, room), _row(writer, source, room))


def _require_free(writer: KernelWriter, table: Window, end: int) -> None:
    """A last burst may run past a buffer, but not into the next."""
    start = table.address + table.shaped.storage_bytes
    if end <= start:
        return
    for op in writer.leaf.function.walk():
        if isinstance(op, npu.BufferOp):
            other = Window.of(npu.Operand.whole(op.result))
            if other.space is table.space and start <= other.address < end:
                raise UnsupportedError(
                    f"its last burst would reach the next buffer in {table.space}"
                )


def _to_l0(writer: KernelWriter, use: Use) -> None:
    assert issubclass(use.opcode, TransferOp)
    source, transposed = use.ins[0], use.opcode.swaps_axes
    offsets = map(writer.term, use.opcode.crossed(use.sig, source.offsets[-2:]))
    matrix = l1_matrix(writer, source, transposed=transposed)
    writer.call("TEXTRACT", l0_tile(writer, use.out), matrix, *offsets)


def _relu(use: Use) -> list[str]:
    return ["ReluPreMode::NormalRelu"] if use.option("relu") else []


def _scale(use: Use) -> list[str]:
    """The fixpipe's word for one scale, if there is one."""
    if not (scale := use.option("scale")):
        return []
    (bits,) = struct.unpack("I", struct.pack("f", scale)) if isinstance(scale, float) else (scale,)
    return [f"uint64_t({bits & _SCALE_BITS | _SIGNED_RESULT * (use.out.dtype is DType.I8):#x})"]


def _store_l0c(writer: KernelWriter, use: Use) -> None:
    target, source = declared(writer, _matrix(writer, use, 1)), l0_tile(writer, use.ins[0])
    atomic = "AtomicType::Atomic" + ("Add" if _is_atomic(use) else "None")
    modes = [atomic, *_relu(use)] if _is_atomic(use) or _relu(use) else []
    if len(use.ins) == 1:
        writer.call(_specialised("TSTORE", (source, target), modes), target, source, *_scale(use))
    elif use.out.dtype is DType.I8:
        raise UnsupportedError("scales by column cannot say that the result is signed")
    else:
        scales = _row(writer, use.ins[1], _columns(use.ins[1]))
        writer.call(
            _specialised("TSTORE_FP", (source, target, scales), modes), target, source, scales
        )


def _l0c_to_l1(writer: KernelWriter, use: Use) -> None:
    source, *scales = use.ins
    if scales or (use.out.dtype.size > 2 and writer.leaf.chip.arch == 2201):
        raise UnsupportedError(f"it has no such conversion to {use.out.dtype}")
    tiles = l1_matrix(writer, use.out), l0_tile(writer, source)
    offsets = map(writer.term, use.out.offsets[-2:])
    writer.call(_specialised("TINSERT", tiles, _relu(use)), *tiles, *_scale(use), *offsets)


def _l0c_to_ub(writer: KernelWriter, use: Use) -> None:
    _extract_to_ub(writer, use, use.out, use.option("sub_block"), use.ins[0].offsets)


def halve(writer: KernelWriter, use: Use) -> None:
    """One move for each half, since the dual mode cannot split an edge tile unevenly."""
    axis, offsets = use.halved_axis(), use.ins[0].offsets
    _extract_to_ub(writer, use, use.out, 0, offsets)
    second, start = use.outs[1], spliced(offsets, axis, use.out.shaped.shape[axis])
    writer.unless_empty(second.sizes, lambda: _extract_to_ub(writer, use, second, 1, start))


def _extract_to_ub(
    writer: KernelWriter, use: Use, out: Window, sub_block: int, offsets: Indices
) -> None:
    source, *scales = use.ins
    if scales:
        raise UnsupportedError("it takes no scales by column")
    tiles = declared(writer, plane(writer, out, 0)), l0_tile(writer, source)
    function = _specialised(
        "TEXTRACT", tiles, [f"AccToVecMode::SingleModeVec{sub_block}", *_relu(use)]
    )
    writer.call(function, *tiles, *_scale(use), *map(writer.term, offsets))


def _ub_to_l1(writer: KernelWriter, use: Use) -> None:
    """A matrix lies in l1 as columns of blocks, and one call copies one such column."""
    out, c0 = use.out, use.dtype.c0
    source, room = _matrix(writer, use, 0), out.shaped.padded_shape[-2]
    with counting(writer, source.columns, c0) as column:
        start = total(source.start, product(column, use.dtype.size))
        blocks = declared(writer, replace(source, start=start, columns=c0))
        address = l1_column(writer, out, column)
        opening, shape = "PlainTile<TileType::Mat, ", (room, c0)
        target = tile(writer, out.memref.name_hint, "l1", opening, use.dtype, shape, shape, address)
        writer.call("TINSERT", target, blocks, writer.term(out.offsets[-2]), 0)


_PATHS: dict[tuple[Space, Space], Callable[[KernelWriter, Use], None]] = {
    (Space.GM, Space.UB): _with_ub,
    (Space.UB, Space.GM): _with_ub,
    (Space.UB, Space.UB): _with_ub,
    (Space.GM, Space.L1): _load_l1,
    (Space.L1, Space.L0A): _to_l0,
    (Space.L1, Space.L0B): _to_l0,
    **{(Space.L1, table): _to_table for table in TABLE_SPACES},
    (Space.L0C, Space.GM): _store_l0c,
    (Space.L0C, Space.L1): _l0c_to_l1,
    (Space.L0C, Space.UB): _l0c_to_ub,
    (Space.UB, Space.L1): _ub_to_l1,
}


def multiply(writer: KernelWriter, use: Use) -> None:
    assert issubclass(use.opcode, MatmulOp)
    a, b, scales, addend = use.opcode.factors(use.ins)
    if scales or use.option("tf32_mode") != "none":
        raise UnsupportedError("MX scales and tf32 are not exported")
    out, *factors = (l0_tile(writer, x) for x in (use.out, a, b))
    if addend is None:
        writer.call("TMATMUL", out, *factors)
    elif addend.space is Space.BIAS:
        writer.call("TMATMUL_BIAS", out, *factors, _row(writer, addend, _columns(addend)))
    else:
        summed = l0_tile(writer, addend)
        writer.unless_empty(a.sizes[-1:], lambda: writer.call("TMATMUL_ACC", out, summed, *factors))
