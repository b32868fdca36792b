"""Loads, stores, moves between memories, and matmuls."""

from __future__ import annotations

from xdsl.dialects.builtin import i1

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware import FRACTAL_ROWS, Space
from ....tile_dialect.ops.matmul import MatmulOp
from ....tile_dialect.ops.transfer import TransferOp
from ..refusals import UnsupportedError
from ..tables import feeds_table
from ..uses import Use, Window
from .function import FunctionWriter
from .memrefs import Value

_PLAIN_MOVES = {
    (Space.GM, Space.UB): "load",
    (Space.UB, Space.GM): "store",
    (Space.UB, Space.UB): "copy",
}
_ATOMICS = {"add": "add", "maximum": "max", "minimum": "min"}
_NARROWINGS = {DType.F16: "F322F16", DType.BF16: "F322BF16"}


def move(writer: FunctionWriter, use: Use) -> None:
    path = use.ins[0].space, use.out.space
    if path in _PLAIN_MOVES:
        _move_plainly(writer, use, _PLAIN_MOVES[path])
    elif use.option("mode") not in (None, "nd2nz", "nz2nd"):
        raise UnsupportedError(f"it has no mode {use.option('mode')}")
    elif path == (Space.GM, Space.L1) and feeds_table(use.out):
        _move_plainly(writer, use, "load")
    elif path == (Space.GM, Space.L1):
        source = _global_matrix(writer, use.ins[0], use.out)
        writer.emit("nd2nz {dst_continuous}", [source], [_fractals(writer, use.out)])
    elif path[0] is Space.L0C and path[1] in (Space.GM, Space.L1):
        _fixpipe(writer, use)
    else:
        raise UnsupportedError(f"it has no move from {path[0]} to {path[1]}")


def _move_plainly(writer: FunctionWriter, use: Use, op: str) -> None:
    source_axes, target_axes = zip(*use.copied_axes())
    source, target = writer.window(use.ins[0], source_axes), writer.window(use.out, target_axes)
    merge = use.opcode.merge(use.sig)
    writer.emit(op, [source], [target], f"atomic = <{_ATOMICS[merge]}>" if merge else "")


def _global_matrix(writer: FunctionWriter, window: Window, on_chip: Window) -> Value:
    """The rows and the columns of the window that a matrix comes from or goes to."""
    last = window.shaped.rank - 1
    rows = [axis for axis, size in enumerate(window.sizes[:-1]) if size != 1] or [last - 1]
    if len(rows) > 1 or rows[0] < 0 or on_chip.shaped.rank < 2:
        raise UnsupportedError("it moves one matrix at a time")
    return writer.window(window, [*rows, last])


def _fractals(writer: FunctionWriter, window: Window) -> Value:
    """The fractals that a window of l1 or l0c touches: by columns, then by rows."""
    *outer, row, column = window.offsets
    *counts, rows, columns = window.sizes
    width = FRACTAL_ROWS if window.space is Space.L0C else window.dtype.c0
    if any(count != 1 for count in counts):
        raise UnsupportedError("it moves one matrix at a time")
    if not (
        writer.facts.is_multiple(row, FRACTAL_ROWS) and writer.facts.is_multiple(column, width)
    ):
        raise UnsupportedError(f"a window of {window.space} may start inside a fractal")
    (across, down), (wide, high) = (
        (
            writer.quotient_up(writer.term(c), width),
            writer.quotient_up(writer.term(r), FRACTAL_ROWS),
        )
        for r, c in ((row, column), (rows, columns))
    )
    offsets = [*map(writer.term, outer), across, down, 0, 0]
    sizes = [*[1] * len(outer), wide, high, FRACTAL_ROWS, width]
    return writer.subview(window.memref, offsets, sizes, range(len(outer), len(sizes))).value


def _fixpipe(writer: FunctionWriter, use: Use) -> None:
    source, out = use.ins[0], use.out
    if len(use.ins) > 1 or use.option("scale"):
        raise UnsupportedError("its fixpipe takes no scale")
    modes = {"dma_mode": "dma_mode<nz2nd>"} if out.space is Space.GM else {}
    if out.dtype is not source.dtype:
        modes["pre_quant"] = f"fixpipe_pre_quant_mode<{_NARROWINGS[out.dtype]}>"
    if use.option("relu"):
        modes["pre_relu"] = "fixpipe_pre_relu_mode<NORMAL_RELU>"
    stated = ", ".join(f"{name} = #hivm.{mode}" for name, mode in modes.items())
    target = (
        _global_matrix(writer, out, source) if out.space is Space.GM else _fractals(writer, out)
    )
    operands = [_fractals(writer, source)], [target]
    if merge := use.opcode.merge(use.sig):
        writer.line(f"hivm.hir.set_atomic kind = <{_ATOMICS[merge]}>[type = {out.dtype}]")
    writer.emit("fixpipe" + f" {{{stated}}}" * bool(stated), *operands)
    if merge:
        writer.line(f"hivm.hir.set_atomic kind = <none>[type = {out.dtype}]")


def within_matmul(writer: FunctionWriter, use: Use) -> None:
    """The moves that `mmadL1` makes never come here."""
    raise UnsupportedError(f"it fills only the corner of {use.out.space}")


def multiply(writer: FunctionWriter, use: Use) -> None:
    assert issubclass(use.opcode, MatmulOp)
    a, b, scales, addend = use.opcode.factors(use.ins)
    if scales or use.option("tf32_mode") != "none":
        raise UnsupportedError("MX scales and tf32 are not exported")
    has_bias = addend is not None and addend.space is Space.BIAS
    wanted = writer.factor_moves[: 2 + has_bias]
    moves = [move.when_not_empty() for move in wanted if move is not None]
    if len(moves) < len(wanted) or any(any(x.offsets) for x in use.ins[: len(wanted)]):
        raise UnsupportedError("each factor must come whole from one window that l1 still holds")
    if addend is not None and not has_bias and not addend.is_in_place_of(use.out):
        raise UnsupportedError("it accumulates in place only")
    factors = [_fractals(writer, move.ins[0]) for move in moves[:2]]
    clears = writer.constant(addend is None or has_bias, i1)
    sizes = [writer.index(writer.term(size)) for size in (*a.sizes, b.sizes[1])]
    bias = [writer.window(move.ins[0]) for move in moves[2:]]
    turned = ", ".join(
        f"{name}_transpose"
        for name, move in zip("ab", moves)
        if issubclass(move.opcode, TransferOp) and move.opcode.swaps_axes
    )
    op = "mmadL1" + f" {{{turned}}}" * bool(turned)
    writer.emit(op, [*factors, clears, *sizes, *bias], [_fractals(writer, use.out)])
