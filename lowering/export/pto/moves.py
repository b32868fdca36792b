"""Loads, stores, moves between memories, and matmuls."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import replace
from operator import gt

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.device_rules import in_whole_squares, square, transposes_fractals
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.transfer import TransferOp
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import round_up, spliced
from ... import npu
from ...conversion.legalization import longest_pitch
from ..refusals import UnsupportedError
from ..tables import TABLE_SPACES, feeds_table
from ..uses import Subview, Use
from .elements import move_elements, needs_elements
from .expressions import product, total
from .kernel import KernelWriter
from .tiles import (
    Plane,
    bands,
    counting,
    declared,
    is_atomic,
    l0_room,
    l0_tile,
    l1_column,
    l1_matrix,
    l1_part,
    plane,
    planes,
    require_multiple,
    specialised,
    store,
    tile,
    writes_to,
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


def _with_ub(writer: KernelWriter, use: Use) -> None:
    if needs_elements(writer, use):
        return move_elements(writer, use)
    axes = [(target, source) for source, target in use.copied_axes()[:-1]]
    with planes(writer, (use.out, use.ins[0]), axes) as whole:
        if use.ins[0].space is use.out.space:
            return move_in_ub(writer, *whole)
        with bands(writer, whole, writer.leaf.chip.rules.copy_rows) as (out, source):
            if out.space is Space.UB:
                return _load(writer, use, declared(writer, out), declared(writer, source))
            return store(writer, use, out, source)


def _matrix(writer: KernelWriter, use: Use, end: int) -> Plane:
    """The source (0) or the target (1) of a copy whose other end is one matrix of fractals."""
    *rows, _ = use.copied_axes()
    if len(rows) > 1:
        raise UnsupportedError("it moves one matrix at a time")
    return plane(writer, (use.ins[0], use.out)[end], rows[0][end] if rows else None)


def _row(writer: KernelWriter, window: Subview, room: int) -> str:
    """A row of biases or scales, which lies in its memory as it does in global memory."""
    if any(size != 1 for size in window.shaped.shape[:-1]):
        raise UnsupportedError("biases and scales need a buffer of one row")
    require_multiple(writer, window.offsets[-1], window.dtype.c0, window.space)
    address = total(window.address, product(writer.term(window.offsets[-1]), window.dtype.size))
    opening, valid = f"PlainTile<TileType::{_TILE_TYPES[window.space]}, ", window.sizes[-1]
    hint, sizes = window.memref.name_hint, (1, writer.term(valid))
    return tile(writer, hint, window.space, opening, window.dtype, (1, room), sizes, address)


def _columns(window: Subview) -> int:
    size = window.sizes[-1]
    return round_up(size if isinstance(size, int) else window.shaped.shape[-1], window.dtype.c0)


def _load_l1(writer: KernelWriter, use: Use) -> None:
    source, out = _matrix(writer, use, 0), use.out
    if feeds_table(out):
        name = declared(writer, source)
        return _load(writer, use, _row(writer, out, _columns(out)), name)

    def load_whole() -> None:
        name = declared(writer, source)
        _load(writer, use, l1_part(writer, out), name, out.offsets[-2])

    window, most = use.ins[0], writer.leaf.chip.rules.l1_load_pitch
    if longest_pitch(writer.leaf, npu.Operand(window.memref, window.offsets, window.sizes)) <= most:
        return load_whole()
    with writer.braces(f"if ({source.pitch} <= {most})"):
        load_whole()
    with writer.braces("else"), counting(writer, source.rows) as i:
        row = declared(writer, replace(source.row_range(i, 1, 1), pitch=source.columns))
        place = total(writer.term(out.offsets[-2]), i)
        return writer.call("LoadPart", l1_part(writer, out.resized(-2, 1)), row, place)


def _load(writer: KernelWriter, use: Use, target: str, source: str, row: Index = 0) -> None:
    if _is_filled_in_parts(use.out):
        writer.call("LoadPart", target, source, writer.term(row))
    else:
        writer.call("TLOAD", target, source)


def _is_filled_in_parts(window: Subview) -> bool:
    """Whether a buffer is written at an offset, or is filled with a value before it is loaded."""
    return any(any(x.offsets) or not op.parts.ins for x, op in writes_to(window))


def _to_table(writer: KernelWriter, use: Use) -> None:
    source, out = use.ins[0], use.out
    if (
        source.dtype is not out.dtype
        and source.dtype is not DType.F16
        and writer.leaf.chip.arch == 2201
    ):
        raise UnsupportedError(f"on 2201 it cannot widen {source.dtype}")
    room = round_up(_columns(out), _BURST_BYTES[out.space] // source.dtype.size)
    overrun = range(out.address + out.shaped.storage_bytes, out.address + room * out.dtype.size)
    if any(x.address in overrun for x in writer.buffers if x.space is out.space):
        raise UnsupportedError(f"its last burst would reach the next buffer in {out.space}")
    writer.call("TMOV", _row(writer, out, room), _row(writer, source, room))


def _to_l0(writer: KernelWriter, use: Use) -> None:
    assert issubclass(use.opcode, TransferOp)
    source, out, transposed = use.ins[0], use.out, use.opcode.swaps_axes
    if transposes_fractals(out.space, transposed):
        _require_whole_squares(writer, source, out)
    offsets = use.opcode.crossed(use.sig, source.offsets[-2:])
    extents = use.opcode.crossed(use.sig, source.shaped.padded_shape[-2:])
    # The library asserts that all the room of the target, valid or not, lies inside the source.
    room = l0_room(out)
    ends = (writer.bounds.at_most(at, extent) + n for at, extent, n in zip(offsets, extents, room))
    overhangs = any(map(gt, ends, extents))
    matrix = l1_matrix(writer, source, transposed=transposed, from_window=overhangs)
    place = (0, 0) if overhangs else map(writer.term, offsets)
    writer.call("TEXTRACT", l0_tile(writer, out), matrix, *place)


def _require_whole_squares(writer: KernelWriter, source: Subview, out: Subview) -> None:
    side = square(source.dtype)
    if any(in_whole_squares(x.shaped) != x.shaped for x in (source, out)):
        raise UnsupportedError(f"both buffers must be whole squares of {side}x{side}")
    for offset in source.offsets[-2:]:
        require_multiple(writer, offset, side, Space.L1)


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
    atomic = "AtomicType::Atomic" + ("Add" if is_atomic(use) else "None")
    modes = [atomic, *_relu(use)] if is_atomic(use) or _relu(use) else []
    if len(use.ins) == 1:
        writer.call(specialised("TSTORE", (source, target), modes), target, source, *_scale(use))
    elif use.out.dtype is DType.I8:
        raise UnsupportedError("scales by column cannot say that the result is signed")
    else:
        scales = _row(writer, use.ins[1], _columns(use.ins[1]))
        writer.call(
            specialised("TSTORE_FP", (source, target, scales), modes), target, source, scales
        )


def _l0c_to_l1(writer: KernelWriter, use: Use) -> None:
    source, *scales = use.ins
    if scales or (use.out.dtype.size > 2 and writer.leaf.chip.arch == 2201):
        raise UnsupportedError(f"it has no such conversion to {use.out.dtype}")
    # `TINSERT` moves all the rows of a tile's room, and takes them for its pitch.
    rows, height = source.sizes[0], source.shaped.padded_shape[0]
    if height > FRACTAL_ROWS and not (isinstance(rows, int) and rows > height - FRACTAL_ROWS):
        raise UnsupportedError("the valid rows must reach the last fractal of l0c")
    if rows != height and any(x.sizes[-2] != rows for x, _ in writes_to(use.out)):
        raise UnsupportedError("it cannot leave the rest of a fractal as it is")
    tiles = l1_matrix(writer, use.out), l0_tile(writer, source)
    offsets = map(writer.term, use.out.offsets[-2:])
    writer.call(specialised("TINSERT", tiles, _relu(use)), *tiles, *_scale(use), *offsets)


def _l0c_to_ub(writer: KernelWriter, use: Use) -> None:
    _extract_to_ub(writer, use, use.out, use.option("sub_block"), use.ins[0].offsets)


def halve(writer: KernelWriter, use: Use) -> None:
    """One move for each half, since the dual mode cannot split an edge tile unevenly."""
    axis, offsets = use.halved_axis(), use.ins[0].offsets
    _extract_to_ub(writer, use, use.out, 0, offsets)
    second, start = use.outs[1], spliced(offsets, axis, use.out.shaped.shape[axis])
    writer.unless_empty(second.sizes, lambda: _extract_to_ub(writer, use, second, 1, start))


def _extract_to_ub(
    writer: KernelWriter, use: Use, out: Subview, sub_block: int, offsets: Indices
) -> None:
    source, *scales = use.ins
    if scales:
        raise UnsupportedError("it takes no scales by column")
    tiles = declared(writer, plane(writer, out, 0)), l0_tile(writer, source)
    function = specialised(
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
    if addend is not None and addend.space is Space.L0C:
        if addend.address != use.out.address:
            raise UnsupportedError("it accumulates in place only")
        summed = l0_tile(writer, addend)
        writer.unless_empty(a.sizes[-1:], lambda: writer.call("TMATMUL_ACC", out, summed, *factors))
        return
    if not writer.bounds.is_positive(a.sizes[-1]):
        writer.call("RequireDepth", writer.term(a.sizes[-1]))
    if addend is None:
        writer.call("TMATMUL", out, *factors)
    else:
        writer.call("TMATMUL_BIAS", out, *factors, _row(writer, addend, _columns(addend)))
