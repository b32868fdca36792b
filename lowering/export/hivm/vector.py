"""The instructions of the vector unit."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.reduce import AxisOp
from ..casts import rounding
from ..composed import scale_counts
from ..refusals import UnsupportedError
from ..uses import Use
from .function import FunctionWriter
from .memrefs import Value, typed_list

Write = Callable[[FunctionWriter, Use], None]

_CASTS = {
    DType.F32: (DType.F32, DType.F16, DType.BF16, DType.I16, DType.I32, DType.I64),
    DType.F16: (DType.F32, DType.I8, DType.U8, DType.I16, DType.I32),
    DType.BF16: (DType.F32, DType.I32),
    DType.I8: (DType.F16, DType.I16, DType.I32),
    DType.U8: (DType.F16,),
    DType.I16: (DType.F16, DType.F32, DType.I32),
    DType.I32: (DType.F32, DType.I16, DType.I64),
    DType.I64: (DType.F32, DType.I32),
}
CAST_SOURCES = frozenset(_CASTS)


def _axes(keyword: str, axes: Iterable[int]) -> str:
    listed = sorted(set(axes))
    return f"{keyword} = {listed}" if listed else ""


def _emit(writer: FunctionWriter, op: str, use: Use, *clauses: str) -> None:
    writer.emit(op, [*map(writer.window, use.ins)], [*map(writer.window, use.outs)], *clauses)


def _stretched(use: Use) -> list[int]:
    return [axis for x in use.ins for axis in use.stretched_axes(x)]


def _require_one_shape(use: Use) -> None:
    if _stretched(use):
        raise UnsupportedError("it does not broadcast")


def _scalar(writer: FunctionWriter, use: Use) -> Value:
    assert use.scalar is not None
    return writer.scalar(use.scalar, use.dtype)


def elementwise(op: str, *, broadcasts: bool = True) -> Write:
    def write(writer: FunctionWriter, use: Use) -> None:
        if not broadcasts:
            _require_one_shape(use)
        _emit(writer, op, use, _axes("broadcast", _stretched(use)))

    return write


def with_scalar(op: str, *, is_ordered: bool = False, clause: str = "") -> Write:
    def write(writer: FunctionWriter, use: Use) -> None:
        operands = [writer.window(use.ins[0]), _scalar(writer, use)]
        reverse = is_ordered and use.option("reverse")
        writer.emit(op, operands[:: -1 if reverse else 1], [writer.window(use.out)], clause)

    return write


def negate(writer: FunctionWriter, use: Use) -> None:
    writer.carry_out("muls", replace(use, scalar=-1))


def fill(writer: FunctionWriter, use: Use) -> None:
    writer.emit("vbrc", [_scalar(writer, use)], [writer.window(use.out)])


def expand(writer: FunctionWriter, use: Use) -> None:
    if axes := _stretched(use):
        return _emit(writer, "vbrc", use, _axes("broadcast_dims", axes))
    return writer.carry_out("copy_ub_to_ub", use)


def cast(writer: FunctionWriter, use: Use) -> None:
    source, target, mode = use.dtype, use.out.dtype, rounding(use)
    if mode is None and source is target:
        return writer.carry_out("copy_ub_to_ub", use)
    if target not in _CASTS[source]:
        raise UnsupportedError(f"it has no cast from {source} to {target}")
    wraps = mode is None and target.bits < source.bits and not use.option("saturate")
    return _emit(
        writer, "vcast", use, f"round_mode = <{mode or ('truncwithoverflow' if wraps else 'rint')}>"
    )


def compare(writer: FunctionWriter, use: Use) -> None:
    _require_bool(use.out.dtype)
    _require_one_shape(use)
    operands = [*map(writer.window, use.ins), *([] if use.ins[1:] else [_scalar(writer, use)])]
    mode = f"compare_mode = <{use.option('predicate')}>"
    writer.emit("vcmp", operands, [writer.window(use.out)], mode)


def _require_bool(mask: DType) -> None:
    if mask is not DType.BOOL:
        raise UnsupportedError("it needs a mask of bool")


def select(*arms: str | None) -> Write:
    """Each arm is the name of a scalar option, or None for the next tile."""

    def write(writer: FunctionWriter, use: Use) -> None:
        _require_bool(use.ins[0].dtype)
        _require_one_shape(use)
        tiles = map(writer.window, use.ins)
        operands = [next(tiles)]
        for arm in arms:
            if arm is None:
                operands.append(next(tiles))
            else:
                given = use if arm == "scalar" else replace(use, scalar=use.option(arm))
                operands.append(_scalar(writer, given))
        writer.emit("vsel", operands, [writer.window(use.out)])

    return write


def _axis(use: Use) -> int:
    assert issubclass(use.opcode, AxisOp)
    return use.opcode.axis(use.sig)


def reduce_with(kind: str) -> Write:
    def write(writer: FunctionWriter, use: Use) -> None:
        axis = _axis(use)
        outs = (x.resized(axis, 1) for x in use.outs)
        _emit(writer, f"vreduce <{kind}>", replace(use, outs=(*outs,)), f"reduce_dims = [{axis}]")

    return write


def scan(op: str) -> Write:
    def write(writer: FunctionWriter, use: Use) -> None:
        _emit(writer, op, use, f"cum_dims = [{_axis(use)}] reverse = false")

    return write


def transpose(writer: FunctionWriter, use: Use) -> None:
    *outer, rows, columns = range(use.out.shaped.rank)
    _emit(writer, "vtranspose", use, f"permutation = {[*outer, columns, rows]}")


def gather(writer: FunctionWriter, use: Use) -> None:
    x, indices = use.ins
    if use.option("axis") % x.shaped.rank != x.shaped.rank - 1 or indices.dtype is not DType.I32:
        raise UnsupportedError("it gathers along the last axis only, by i32")
    source, positions, out = (typed_list([writer.window(y)]) for y in (x, indices, use.out))
    writer.line(f"hivm.hir.vgather ins({source}) indices({positions}) outs({out})")


def count_up(writer: FunctionWriter, use: Use) -> None:
    first, one, out = (
        writer.index(writer.term(use.position)),
        writer.index(1),
        writer.window(use.out),
    )
    writer.write_barrier(None)  # our flags give it to the scalar unit
    writer.line(
        f"hivm.hir.varange offset[{first.name}] strides[{one.name}] outs({out.name} : {out.type})"
    )
    scale_counts(writer, use)
