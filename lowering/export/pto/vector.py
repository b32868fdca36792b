"""The instructions of the vector unit."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from ....tile_dialect.dtypes import INTS, DType
from ....tile_dialect.hardware.units import FRACTAL_ROWS, REPEAT_BYTES, Pipe
from ....tile_dialect.ops.reduce import AxisOp
from ....tile_dialect.types.shaped import round_up
from ..casts import rounding
from ..composed import scale_counts
from ..refusals import UnsupportedError
from ..uses import Subview, Use
from .expressions import Term, element_type, product, total
from .kernel import KernelWriter
from .tiles import Plane, bands, counting, declared, least, planes, reserved, scratch, spare_block

Write = Callable[[KernelWriter, Use], None]

_COMBINED_TYPES = INTS | {DType.F16, DType.F32}
"""What the calls that broadcast and combine take."""


def apply(writer: KernelWriter, function: str, *arguments: Plane | Term) -> None:
    texts = [declared(writer, x) if isinstance(x, Plane) else x for x in arguments]
    writer.call(function, *texts)


@contextmanager
def elementwise(writer: KernelWriter, use: Use) -> Generator[Sequence[Plane]]:
    """The result and then the inputs. One that is broadcast has a single row or column."""
    windows = (use.out, *use.ins)
    axes = [
        [None if window.sizes[axis] == 1 else axis for window in windows]
        for axis, size in enumerate(use.out.sizes[:-1])
        if size != 1
    ]
    with planes(writer, windows, axes) as found, _in_repeats(writer, found) as operands:
        yield operands


def _in_repeats(
    writer: KernelWriter, given: Sequence[Plane]
) -> AbstractContextManager[Sequence[Plane]]:
    """The library takes a row for a repeat, and not all its routines mind the limits on those."""
    rules = writer.leaf.chip.rules
    blocks = max((int(x.pitch) // x.dtype.c0 for x in given if x.room > 1), default=0)
    return bands(writer, given, 1 if blocks > rules.repeat_stride else rules.repeats)


def scalar_of(writer: KernelWriter, use: Use, like: Subview | None = None) -> str:
    assert use.scalar is not None
    return writer.scalar(use.scalar, like or use.out)


def unary(function: str) -> Write:
    def write(writer: KernelWriter, use: Use) -> None:
        with elementwise(writer, use) as operands:
            apply(writer, function, *operands)

    return write


def reciprocal_root(writer: KernelWriter, use: Use) -> None:
    """Without scratch, 2201's `TRSQRT` is an estimate. With it, it divides 1 by the root."""
    if writer.leaf.chip.arch != 2201:
        return unary("TRSQRT")(writer, use)
    with elementwise(writer, use) as operands:
        writer.write_barrier(Pipe.V)  # no flag of ours guards the reserved bytes
        apply(writer, "TRSQRT", *operands, spare_block(writer, use, use.dtype))
        return writer.write_barrier(Pipe.V)


def fill(writer: KernelWriter, use: Use) -> None:
    with elementwise(writer, use) as (out,):
        fill_with(writer, out, scalar_of(writer, use))


def fill_with(writer: KernelWriter, out: Plane, scalar: str) -> None:
    """Given the valid columns in its type, 2201's `TEXPANDS` takes the rows to have no gaps."""
    if out.room > 1 and out.columns != out.pitch:
        out = replace(out, columns=str(out.columns))
    apply(writer, "TEXPANDS", out, scalar)


def cast(writer: KernelWriter, use: Use) -> None:
    mode = rounding(use)
    if mode is None and use.dtype is use.out.dtype:
        return writer.carry_out("copy_ub_to_ub", use)
    pair = use.dtype, use.out.dtype
    if (mode == "odd" and pair != (DType.F32, DType.F16)) or (
        mode != "rint" and pair == (DType.I32, DType.F16) and writer.leaf.chip.arch == 2201
    ):
        raise UnsupportedError(f"it cannot round from {pair[0]} to {pair[1]} by '{mode}'")
    saturation = "ON" if use.option("saturate") and not use.out.dtype.is_float else "OFF"
    modes = f"RoundMode::CAST_{(mode or 'none').upper()}", f"SaturationMode::{saturation}"
    with elementwise(writer, use) as operands:
        return apply(writer, "TCVT", *operands, *modes)


def _stretch(writer: KernelWriter, out: Plane, source: Plane) -> None:
    if source.columns == 1 != out.columns:
        first = out.row_range(0, 1, 1) if source.rows == 1 else out
        apply(writer, "TROWEXPAND", first, source)
        if first.rows == out.rows:
            return
        writer.write_barrier(Pipe.V)
        source = first
    apply(writer, "TCOLEXPAND", out, source)


def expand(writer: KernelWriter, use: Use) -> None:
    if not use.stretched_axes(use.ins[0]):
        return writer.carry_out("copy_ub_to_ub", use)
    with elementwise(writer, use) as (out, source):
        if source.rows == 1 or source.columns == 1 != out.columns:
            return _stretch(writer, out, source)
        return move_in_ub(writer, out, source)


def move_in_ub(writer: KernelWriter, out: Plane, source: Plane) -> None:
    """`TMOV` moves whole blocks between tiles of one shape. `x | x` moves any other window."""
    whole_blocks = isinstance(out.columns, int) and out.columns % out.dtype.c0 == 0
    if whole_blocks and (out.pitch, out.room) == (source.pitch, source.room):
        return apply(writer, "TMOV", out, source)
    bits = {1: DType.U8, 2: DType.U16}.get(out.dtype.size, DType.U32)
    scale = out.dtype.size // bits.size
    out, source = (
        replace(x, dtype=bits, pitch=product(x.pitch, scale), columns=product(x.columns, scale))
        for x in (out, source)
    )
    with _in_repeats(writer, (out, source)) as (out, source):
        return apply(writer, "TOR", out, source, source)


@dataclass(frozen=True)
class Binary:
    """`a, b -> r`, where either may be broadcast."""

    stem: str
    combines: bool = False
    """Whether there are `TROWEXPAND` and `TCOLEXPAND` forms of it."""
    commutes: bool = False
    takes_scratch: bool = False
    """Whether it has an operand that 3510 ignores, for which the result stands in."""
    algorithm: str = ""
    """The library's enum for it, if its default algorithm is only an estimate."""

    def __call__(self, writer: KernelWriter, use: Use) -> None:
        combines = self.combines and use.dtype in _COMBINED_TYPES
        last = use.out.shaped.rank - 1
        stretched = [use.stretched_axes(x) for x in use.ins]
        for n in (n for n in (0, 1) if last in stretched[n]):
            if not combines or stretched[1 - n]:
                return self(writer, _stretched_into_result(writer, use, n))
        with elementwise(writer, use) as (out, a, b):
            if self.commutes and a.rows == 1 != out.rows:
                a, b = b, a
            if last in stretched[0] or last in stretched[1]:
                column = use.ins[last in stretched[1]]
                return self._with_column(writer, out, a, b, column.shaped.shape[-1] == 1)
            if combines and b.rows == 1 != out.rows and a.rows != 1:
                return apply(writer, f"TCOLEXPAND{self.stem}", out, a, b)
            by_rows = out.rows != 1 and 1 in (a.rows, b.rows)
            with bands(writer, (out, a, b), 1 if by_rows else out.room) as operands:
                spare = operands[: self.takes_scratch]
                return apply(writer, _precise(f"T{self.stem}", self.algorithm), *operands, *spare)

    def _with_column(
        self, writer: KernelWriter, out: Plane, a: Plane, b: Plane, is_padded: bool
    ) -> None:
        """The library takes a column as one block for each row, filled with that row's value.

        A tile of one column has just that room, as its padding.
        """
        function, c0 = f"TROWEXPAND{self.stem}", out.dtype.c0
        order = slice(None, None, 1 if b.columns == 1 else -1)
        full, column = (a, b)[order]
        if is_padded and column.pitch == c0 and column.rows == out.rows:
            blocks = replace(column, columns=c0)
            _stretch(writer, blocks, column)
            writer.write_barrier(Pipe.V)
            return apply(writer, function, out, *(full, blocks)[order])
        with _in_reserved_blocks(writer, (out, full, column)) as (blocks, (out, full, column)):
            _stretch(writer, blocks, column)
            writer.write_barrier(Pipe.V)
            return apply(writer, function, out, *(full, blocks)[order])


def _precise(function: str, algorithm: str) -> str:
    return f"{function}<{algorithm}Algorithm::HIGH_PRECISION>" if algorithm else function


def _stretched_into_result(writer: KernelWriter, use: Use, number: int) -> Use:
    if any(x.overlaps(use.out) for x in use.ins):
        raise UnsupportedError("it cannot broadcast along a row in place")
    writer.carry_out("expand", replace(use, ins=(use.ins[number],)))
    writer.write_barrier(Pipe.V)
    return replace(use, ins=(use.ins[0], use.out) if number else (use.out, use.ins[1]))


@contextmanager
def _in_reserved_blocks(
    writer: KernelWriter, given: Sequence[Plane]
) -> Generator[tuple[Plane, Sequence[Plane]]]:
    """Bands of the planes, each with one block of the reserved bytes for each row."""
    spare = reserved(writer, given[0].dtype, given[0].dtype.c0)
    with bands(writer, given, spare.room) as band:
        writer.write_barrier(Pipe.V)  # no flag of ours guards these bytes
        yield replace(spare, rows=band[0].rows, room=band[0].room), band
        writer.write_barrier(Pipe.V)


@dataclass(frozen=True)
class WithScalar:
    function: str
    commutes: bool = True
    takes_scratch: bool = False
    """Whether it has an operand that 3510 ignores, for which the result stands in."""
    algorithm: str = ""
    """The library's enum for it, if its default algorithm is only an estimate."""
    spoils_result: bool = False
    """Whether 2201 spreads the scalar over the result first, and so cannot work in place."""

    def __call__(self, writer: KernelWriter, use: Use) -> None:
        if use.option("reverse") and not self.commutes:
            raise UnsupportedError("the scalar cannot come first")
        if self.spoils_result and _is_in_place_on_2201(writer, use):
            raise UnsupportedError("on 2201 it cannot work in place")
        with elementwise(writer, use) as (out, x):
            spare = [out] * self.takes_scratch
            function = _precise(self.function, self.algorithm)
            apply(writer, function, out, x, scalar_of(writer, use), *spare)


def _is_in_place_on_2201(writer: KernelWriter, use: Use) -> bool:
    return writer.leaf.chip.arch == 2201 and use.ins[0].overlaps(use.out)


def subtract_scalar(writer: KernelWriter, use: Use) -> None:
    if not use.option("reverse"):
        if use.dtype.is_float or writer.leaf.chip.arch != 2201:
            return WithScalar("TSUBS")(writer, use)
        # There `TSUBS` would negate the scalar in f32, which rounds it.
        with elementwise(writer, use) as operands:
            negated = f"{element_type(use.dtype)}(-int64_t({scalar_of(writer, use)}))"
            return apply(writer, "TADDS", *operands, negated)
    writer.carry_out("muls", replace(use, scalar=-1))
    writer.write_barrier(Pipe.V)
    return writer.carry_out("adds", replace(use, ins=use.outs))


def divide_scalar(writer: KernelWriter, use: Use) -> None:
    order, scalar = slice(None, None, -1 if use.option("reverse") else 1), scalar_of(writer, use)
    with elementwise(writer, use) as (out, x):
        if not _is_in_place_on_2201(writer, use):
            return apply(writer, "TDIVS", out, *(x, scalar)[order])
        # There `TDIVS` would multiply by the reciprocal, or spread the scalar over the divisors.
        with _in_reserved_blocks(writer, (out, x)) as (blocks, (out, x)):
            fill_with(writer, blocks, scalar)
            writer.write_barrier(Pipe.V)
            return apply(writer, "TROWEXPANDDIV", out, *(x, blocks)[order])


def reciprocal(writer: KernelWriter, use: Use) -> None:
    divide_scalar(writer, replace(use.with_options(reverse=True), scalar=1))


def add_scaled(writer: KernelWriter, use: Use) -> None:
    a, b = use.ins
    if use.stretched_axes(b) or a.dtype is not b.dtype or not a.is_in_place_of(use.out):
        raise UnsupportedError("it needs operands of one shape and type")
    with elementwise(writer, use) as (out, _, x):
        apply(writer, "TAXPY", out, x, scalar_of(writer, use))


def reduce_with(stem: str) -> Write:
    def write(writer: KernelWriter, use: Use) -> None:
        assert issubclass(use.opcode, AxisOp)
        x, axis = use.ins[0], use.opcode.axis(use.sig)
        others = [[n, n] for n, size in enumerate(x.sizes[:-1]) if size != 1 and n != axis]
        if axis < x.shaped.rank - 1:
            with planes(writer, (use.out, x), others, (None, axis)) as (out, rows):
                # One row has no pitch, and the CPU backend wants the two alike.
                return apply(writer, f"TCOL{stem}", replace(out, pitch=rows.pitch), rows)
        with planes(writer, (use.out, x), others) as whole:
            # Each row is first folded onto one repeat of scratch, and for a sum onto several.
            columns = writer.bounds.at_most(x.sizes[-1], x.shaped.shape[-1])
            pairs = writer.leaf.chip.rules.row_sum_scratch(x.dtype, columns) * (stem == "SUM")
            pitch = max(pairs, REPEAT_BYTES) // x.dtype.size
            spare = scratch(writer, use, x.dtype, pitch, whole[1].room)
            with bands(writer, whole, spare.room) as (out, rows):
                apply(writer, f"TROW{stem}", out, rows, spare.row_range(0, rows.room, rows.room))
                if len(others) > 1 or spare.room < whole[1].room or _is_reserved(spare, use):
                    writer.write_barrier(Pipe.V)
        return None

    return write


def _is_reserved(spare: Plane, use: Use) -> bool:
    return all(spare.start != x.address for x in use.scratch)


def find_with(stem: str) -> Write:
    def write(writer: KernelWriter, use: Use) -> None:
        assert issubclass(use.opcode, AxisOp)
        if not use.opcode.along_rows(use.sig):
            raise UnsupportedError("it searches along the last axis only")
        windows = (*use.outs, *use.ins)
        axes = [[n] * len(windows) for n, size in enumerate(use.out.sizes[:-1]) if size != 1]
        with planes(writer, windows, axes) as operands:
            apply(writer, f"TROWARG{stem}", *operands, operands[-1])  # 3510 ignores the scratch

    return write


def transpose(writer: KernelWriter, use: Use) -> None:
    x, c0 = use.ins[0], use.dtype.c0
    rank = x.shaped.rank
    others = [[n, n] for n, size in enumerate(x.sizes[:-2]) if size != 1]
    # The scratch holds the result, with its rows padded to what one instruction transposes.
    pitch = round_up(x.shaped.shape[-2], max(c0, FRACTAL_ROWS))
    spare = scratch(writer, use, x.dtype, pitch, x.shaped.padded_shape[-1])
    step = spare.room // c0 * c0
    if step == 0:
        raise UnsupportedError("its scratch is too small for so many rows")
    spare = spare.row_range(0, step, step)
    with planes(writer, (use.out, x), others, (rank - 2, rank - 2)) as (out, source):
        if x.shaped.shape[-1] <= step:
            apply(writer, "TTRANS", out, source, spare)
            return writer.write_barrier(Pipe.V)
        with counting(writer, source.columns, step) as first:
            count = least(writer, f"{source.columns} - {first}", step)
            start = total(source.start, product(first, use.dtype.size))
            part = replace(source, start=start, columns=count)
            apply(writer, "TTRANS", out.row_range(first, count, step), part, spare)
            return writer.write_barrier(Pipe.V)


def count_up(writer: KernelWriter, use: Use) -> None:
    """Counts in i32, and scales that in the type of the result."""
    with elementwise(writer, use) as (out,):
        counts = replace(out, dtype=DType.I32)
        function = f"TCI<decltype({declared(writer, counts)}), {element_type(DType.I32)}, 0>"
        writer.write_barrier(None)  # on 2201 the scalar unit does the counting
        apply(writer, function, counts, writer.term(use.position))
        writer.write_barrier(None)
        if out.dtype is not DType.I32:
            apply(writer, "TCVT", out, counts, "RoundMode::CAST_RINT")
    scale_counts(writer, use)
