"""Copies that no instruction makes, because a window of ub starts or ends inside a block.

The scalar unit moves their elements. It does not see gm as the copy pipes do, so a row to or from
there passes through the reserved bytes of ub.
"""

from __future__ import annotations

from dataclasses import replace

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.types.shaped import spliced
from ..uses import Subview, Use
from .expressions import Term, total
from .kernel import KernelWriter
from .tiles import Plane, counting, declared, least, planes, reserved, store, writes_to


def needs_elements(writer: KernelWriter, use: Use) -> bool:
    source, out, bounds = use.ins[0], use.out, writer.bounds
    in_ub = [x for x in (source, out) if x.space is Space.UB]
    if not all(bounds.is_multiple(x.offsets[-1], x.dtype.c0) for x in in_ub):
        return use.is_piecewise
    # A load fills its last block with junk, and bytes move inside ub in pairs.
    unit = out.dtype.c0 if source.space is Space.GM else 2 if out.dtype.size == 1 else 1
    if out.space is not Space.UB or bounds.is_multiple(out.sizes[-1], unit):
        return False
    columns = out.offsets[-1], out.sizes[-1]
    ends_row = total(*map(writer.term, columns)) == out.shaped.shape[-1]
    return not ends_row and any((x.offsets[-1], x.sizes[-1]) != columns for x, _ in writes_to(out))


def move_elements(writer: KernelWriter, use: Use) -> None:
    windows = use.out, use.ins[0]
    to, start = (writer.term(x.offsets[-1]) for x in windows)
    axes = [(target, source) for source, target in use.copied_axes()[:-1]]
    writer.write_barrier(None)
    with planes(writer, [*map(_from_row_start, windows)], axes, (None, None)) as (out, source):
        if out.space is source.space:
            _move(writer, (out, to), (source, start), out.columns)
        else:
            room = reserved(writer, out.dtype)
            with counting(writer, out.columns, int(room.pitch)) as first:
                count = least(writer, f"{out.columns} - {first}", int(room.pitch))
                staged = replace(room, columns=count)
                if out.space is Space.UB:
                    part = replace(source, start=total(source.start, first), columns=count)
                    writer.call("TLOAD", declared(writer, staged), declared(writer, part))
                    writer.write_barrier(None)
                    _move(writer, (out, total(to, first)), (staged, 0), count)
                else:
                    _move(writer, (staged, 0), (source, total(start, first)), count)
                    writer.write_barrier(None)
                    part = replace(out, start=total(out.start, first), columns=count)
                    store(writer, use, part, staged)
                writer.write_barrier(None)
    writer.write_barrier(None)


def _from_row_start(window: Subview) -> Subview:
    if window.space is not Space.UB:
        return window
    return window._replace(offsets=spliced(window.offsets, window.shaped.rank - 1, 0))


def _move(
    writer: KernelWriter, to: tuple[Plane, Term], start: tuple[Plane, Term], count: Term
) -> None:
    """Each end is a row of ub and a column of it."""
    target, source = (declared(writer, replace(x, columns=x.pitch)) for x, _ in (to, start))
    with counting(writer, count) as i:
        value = f"{source}.GetValue({total(start[1], i)})"
        writer.call(f"{target}.SetValue", total(to[1], i), value)
