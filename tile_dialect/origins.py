"""Which operations of the user's program an op stands for. Its MLIR location says so:

    "m.py":7:9                                                   a position alone
    "aten.linear"("m.py":7:9)                                    with the user's op
    callsite("aten.linear"("m.py":7:9) at "model.layers.3.mlp")  with the module that called it
    fused[..., ...]                                              several, the principal one first

A pass keeps origins by giving each op that it makes the location of the op that it replaces.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import (
    ArrayAttr,
    CallSiteLoc,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
    UnknownLoc,
)
from xdsl.ir import Attribute, Operation
from xdsl.utils.hints import isa

from .diagnostics import Position, position_in


class Origin(NamedTuple):
    """One operation of the user's program."""

    scope: str
    """The path of its module, such as `model.layers.3.mlp`, or empty."""
    op: str
    """Its name there, such as `aten.linear` or `tile.a_mul_b`."""
    position: Position | None

    @property
    def location(self) -> LocationAttr:
        """For a front end to give to each op that it makes for this operation."""
        place: Attribute = NoneAttr()
        if (at := self.position) is not None:
            place = FileLineColLoc(StringAttr(at.file), IntAttr(at.line), IntAttr(at.column))
        named = NameLoc(StringAttr(self.op), place)
        if not self.scope:
            return named
        return CallSiteLoc(named, NameLoc(StringAttr(self.scope), NoneAttr()))


def origins_of(op: Operation) -> list[Origin]:
    """At least one, the principal one first. Those of a `tile.call` are all that its task does.

    Where the location names no op, `op` is the user's own.
    """
    found = _origins_in(op.location, Origin("", op.name, None))
    placed = (x if x.position else x._replace(position=Position.of(op)) for x in found)
    return list(dict.fromkeys(placed))


def _origins_in(location: Attribute, outer: Origin) -> Iterator[Origin]:
    match location:
        case FusedLoc() if isa(location.locations, ArrayAttr) and location.locations.data:
            for part in location.locations.data:
                yield from _origins_in(part, outer)
        case CallSiteLoc(caller=NameLoc(location=NoneAttr(), desc=scope)):
            yield from _origins_in(location.callee, outer._replace(scope=scope.data))
        case CallSiteLoc():
            yield from _origins_in(location.callee, outer)
        case NameLoc():
            yield Origin(outer.scope, location.desc.data, position_in(location))
        case _:
            yield outer._replace(position=position_in(location))


def fused(locations: Iterable[Attribute]) -> LocationAttr:
    """One location for all the origins in these, in order and without repeats."""
    parts = list(dict.fromkeys(part for location in locations for part in _parts(location)))
    if len(parts) > 1:
        return FusedLoc(tuple(parts), NoneAttr())
    return parts[0] if parts else UnknownLoc()


def _parts(location: Attribute) -> Iterator[LocationAttr]:
    if isinstance(location, FusedLoc) and isa(location.locations, ArrayAttr):
        for part in location.locations.data:
            yield from _parts(part)
    elif isinstance(location, FileLineColLoc | NameLoc | CallSiteLoc):
        yield location
