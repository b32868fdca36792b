"""Loads, stores, moves between memories, and matmuls."""

from __future__ import annotations

from dataclasses import replace

from xdsl.dialects.builtin import i1, i64

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Space
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.transfer import TransferOp
from ....tile_dialect.types.indices import Index
from ..refusals import UnsupportedError
from ..tables import feeds_table
from ..uses import Subview, Use
from .function import FunctionWriter
from .memrefs import Term, Value
from .mixed import whole_halves

_PLAIN_MOVES = {
    (Space.GM, Space.UB): "load",
    (Space.UB, Space.GM): "store",
    (Space.UB, Space.UB): "copy",
}
_ATOMICS = {"add": "add", "maximum": "max", "minimum": "min"}
_NARROWINGS = {DType.F16: "F322F16", DType.BF16: "F322BF16"}


def move(writer: FunctionWriter, use: Use) -> None:
    source, out = use.ins[0], use.out
    path = source.space, out.space
    if path in _PLAIN_MOVES:
        _move_plainly(writer, use, _PLAIN_MOVES[path])
    elif path == (Space.GM, Space.L1) and feeds_table(out):
        _move_plainly(writer, use, "load")
    elif path == (Space.GM, Space.L1):
        writer.emit("nd2nz {dst_continuous}", [_matrix(writer, use, 0)], [_fractals(writer, out)])
    elif path == (Space.UB, Space.L1):
        writer.emit("copy", [_block_columns(writer, source)], [_block_columns(writer, out)])
    elif path == (Space.L0C, Space.GM):
        _fixpipe(writer, use, source, _matrix(writer, use, 1))
    elif path == (Space.L0C, Space.L1):
        _fixpipe(writer, use, source, _fractals(writer, out))
    else:
        raise UnsupportedError(f"it has no move from {path[0]} to {path[1]}")


def _move_plainly(writer: FunctionWriter, use: Use, op: str) -> None:
    source_axes, target_axes = zip(*use.copied_axes())
    source, target = writer.window(use.ins[0], source_axes), writer.window(use.out, target_axes)
    merge = use.opcode.merge(use.sig)
    writer.emit(op, [source], [target], f"atomic = <{_ATOMICS[merge]}>" if merge else "")


def _matrix(writer: FunctionWriter, use: Use, end: int) -> Value:
    """The source (0) or the target (1) of a copy whose other end is one matrix of fractals."""
    *rows, last = (pair[end] for pair in use.copied_axes())
    if len(rows) > 1 or last == 0:
        raise UnsupportedError("it moves one matrix at a time")
    return writer.window((use.ins[0], use.out)[end], [*(rows or [last - 1]), last])


def _units(writer: FunctionWriter, size: Index, unit: int) -> Term:
    return writer.quotient_up(writer.term(size), unit)


def _start(writer: FunctionWriter, offset: Index, unit: int) -> Term:
    if not writer.bounds.is_multiple(offset, unit):
        raise UnsupportedError("a window may start inside a fractal")
    return _units(writer, offset, unit)


def _fractals(writer: FunctionWriter, window: Subview) -> Value:
    """The fractals that a window of l1 touches: by columns, then by rows."""
    if window.shaped.rank < 2 or any(size != 1 for size in window.sizes[:-2]):
        raise UnsupportedError("it moves one matrix at a time")
    (*outer, row, column), (rows, columns), c0 = window.offsets, window.sizes[-2:], window.dtype.c0
    start = _start(writer, column, c0), _start(writer, row, FRACTAL_ROWS)
    counts = _units(writer, columns, c0), _units(writer, rows, FRACTAL_ROWS)
    offsets = [*map(writer.term, outer), *start, 0, 0]
    sizes = [*[1] * len(outer), *counts, FRACTAL_ROWS, c0]
    whole = writer.whole(window.memref)
    return writer.subview(whole, offsets, sizes, range(len(outer), len(sizes))).value


def _block_columns(writer: FunctionWriter, window: Subview) -> Value:
    """A window of ub or l1 by columns of blocks, then rows. A copy of that changes the format."""
    if window.shaped.rank != 2:
        raise UnsupportedError("it moves one matrix at a time")
    whole, (rows, columns), c0 = (
        writer.whole(window.memref),
        window.shaped.padded_shape,
        window.dtype.c0,
    )
    strides = (c0, columns, 1) if window.space is Space.UB else (rows * c0, c0, 1)
    seen = replace(whole, shape=(columns // c0, rows, c0), strides=strides)
    layout = f"offset: [0], sizes: {list(seen.shape)}, strides: {list(strides)}"
    text = f"memref.reinterpret_cast {whole.name} to {layout} : {whole.type} to {seen.type}"
    seen = replace(seen, name=writer.define(window.memref.name_hint, text, "blocks"))
    offsets = [_start(writer, window.offsets[1], c0), writer.term(window.offsets[0]), 0]
    sizes = [_units(writer, window.sizes[1], c0), writer.term(window.sizes[0]), c0]
    return writer.subview(seen, offsets, sizes).value


def _product(writer: FunctionWriter, window: Subview) -> Value:
    """A product in l0c. The cube packs its fractals, so its valid shape decides its layout."""
    if any(window.offsets) or window.shaped.rank != 2:
        raise UnsupportedError("it takes only the corner of a matrix in l0c")
    counts = [_units(writer, size, FRACTAL_ROWS) for size in window.sizes[::-1]]
    address, shape = writer.constant(window.address, i64), [*counts, FRACTAL_ROWS, FRACTAL_ROWS]
    return writer.placed(window.memref.name_hint, address, Space.L0C, window.dtype, shape).value


def _fixpipe(writer: FunctionWriter, use: Use, source: Subview, target: Value, *more: str) -> None:
    if len(use.ins) > 1 or use.option("scale"):
        raise UnsupportedError("its fixpipe takes no scale")
    dtype = use.out.dtype
    modes = {} if use.out.space is Space.L1 else {"dma_mode": "dma_mode<nz2nd>"}
    if dtype is not source.dtype:
        modes["pre_quant"] = f"fixpipe_pre_quant_mode<{_NARROWINGS[dtype]}>"
    if use.option("relu"):
        modes["pre_relu"] = "fixpipe_pre_relu_mode<NORMAL_RELU>"
    stated = ", ".join(f"{name} = #hivm.{mode}" for name, mode in modes.items())
    product = _product(writer, source)
    if merge := use.opcode.merge(use.sig):
        writer.line(f"hivm.hir.set_atomic kind = <{_ATOMICS[merge]}>[type = {dtype}]")
    writer.emit("fixpipe" + f" {{{stated}}}" * bool(stated), [product], [target], *more)
    if merge:
        writer.line(f"hivm.hir.set_atomic kind = <none>[type = {dtype}]")


def halve(writer: FunctionWriter, use: Use) -> None:
    first, second = use.outs
    if (first.address, first.offsets) != (second.address, second.offsets):
        raise UnsupportedError("both halves must go to one address")
    axis = use.halved_axis()
    half = first.shaped.shape[axis]
    target = writer.window(first.resized(axis, half))
    mode = f"dual_dst_mode = <{('ROW', 'COLUMN')[axis]}_SPLIT>"
    _fixpipe(writer, use, use.ins[0].resized(axis, 2 * half), target, mode)


def within_matmul(writer: FunctionWriter, use: Use) -> None:
    """The moves that `mmadL1` makes never come here."""
    raise UnsupportedError(f"it fills only the corner of {use.out.space}")


def multiply(writer: FunctionWriter, use: Use) -> None:
    assert issubclass(use.opcode, MatmulOp)
    a, _, scales, addend = use.opcode.factors(use.ins)
    if scales or use.option("tf32_mode") != "none":
        raise UnsupportedError("MX scales and tf32 are not exported")
    has_bias = addend is not None and addend.space is Space.BIAS
    wanted = writer.factor_moves[: 2 + has_bias]
    moves = [move.when_not_empty() for move in wanted if move is not None]
    if len(moves) < len(wanted) or any(any(x.offsets) for x in use.ins):
        raise UnsupportedError("each factor must come whole from one window that l1 still holds")
    if addend is not None and not has_bias and not addend.is_in_place_of(use.out):
        raise UnsupportedError("it accumulates in place only")
    swaps = [issubclass(x.opcode, TransferOp) and x.opcode.swaps_axes for x in moves[:2]]
    sources, out = [move.ins[0] for move in moves], use.out
    if halves := whole_halves(out):
        axis, size = halves
        out = out.resized(axis, size)
        sources[axis] = sources[axis].resized((axis ^ swaps[axis]) - 2, size)
    factors = [_fractals(writer, source) for source in sources[:2]]
    clears = writer.constant(addend is None or has_bias, i1)
    sizes = [writer.index(writer.term(size)) for size in (out.sizes[0], a.sizes[1], out.sizes[1])]
    turned = ", ".join(f"{name}_transpose" for name, swap in zip("ab", swaps) if swap)
    ins = [*factors, clears, *sizes, *map(writer.window, sources[2:])]
    writer.emit("mmadL1" + f" {{{turned}}}" * bool(turned), ins, [_product(writer, out)])
