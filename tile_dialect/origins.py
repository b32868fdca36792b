"""Which operations of the user's program an op stands for. Its MLIR location says so:

    "m.py":7:9                                                   a position alone
    "aten.linear"("m.py":7:9)                                    with the user's op
    callsite("aten.linear"("m.py":7:9) at "model.layers.3.mlp")  with the module that called it
    fused[..., ...]                                              several, the principal one first

A pass keeps origins by giving each op that it makes the location of the op that it replaces.
Outlining gives a `tile.call` those of all the ops in its task.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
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

from .diagnostics import Diagnostic, Position, position_in
from .ops.opcode import Opcode
from .xdsl_compat.walking import ops_of_kind

ORIGINS = "origins"
"""On a call: its location, where that has a front end's names. Any dump then keeps them."""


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
    found = _origins_in(op.attributes.get(ORIGINS, op.location), Origin("", op.name, None))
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
    # Hashing a location walks all of it, and most that are equal are one object.
    objects = {id(part): part for location in locations for part in _parts(location)}
    parts = list(dict.fromkeys(objects.values()))
    if len(parts) > 1:
        return FusedLoc(tuple(parts), NoneAttr())
    return parts[0] if parts else UnknownLoc()


def _parts(location: Attribute) -> Iterator[LocationAttr]:
    if isinstance(location, FusedLoc) and isa(location.locations, ArrayAttr):
        for part in location.locations.data:
            yield from _parts(part)
    elif isinstance(location, FileLineColLoc | NameLoc | CallSiteLoc):
        yield location


def joint_location(ops: Iterable[Operation]) -> LocationAttr:
    """That of an op which stands for all of these."""
    return fused(map(_named_location, ops))


def _named_location(op: Operation) -> LocationAttr:
    """That of `op`, with the op's name if it has none yet."""
    if _has_name(op.location):
        return op.location
    return NameLoc(StringAttr(op.name), op.location)


def _has_name(location: Attribute) -> bool:
    if isinstance(location, FusedLoc):
        return any(map(_has_name, _parts(location)))
    if isinstance(location, CallSiteLoc):
        return _has_name(location.callee)
    return isinstance(location, NameLoc)


def name_origins(parent: Operation) -> None:
    """Puts the names of the user's ops into their locations, before passes replace the ops."""
    for op in ops_of_kind(parent, Opcode):
        op.location = _named_location(op)


def pin_origins(call: Operation) -> None:
    """Repeats the location as an attribute, if it says more than the call's place in a dump."""
    origins = _origins_in(call.location, Origin("", call.name, None))
    if any(origin.scope or not origin.op.startswith("tile.") for origin in origins):
        call.attributes[ORIGINS] = call.location
    else:
        call.attributes.pop(ORIGINS, None)


def position_in_task(
    position: Position | None, leaf: Operation, call: Operation
) -> Position | None:
    """The position of an op in a leaf, moved to the source of one of the calls that share it.

    An outlined leaf has the locations of its first call. Ops of one name pair up in order, and one
    that is left over goes to the principal origin. Any other leaf is its own source.
    """
    first = origins_of(leaf) if _has_name(leaf.location) else []
    origin = next((x for x in first if x.position == position), None)
    if origin is None:
        return position
    own = origins_of(call)
    namesakes = [x for x in own if x.op == origin.op] or own[:1]
    number = [x for x in first if x.op == origin.op].index(origin)
    return namesakes[min(number, len(namesakes) - 1)].position


def in_task(diagnostic: Diagnostic, leaf: Operation, call: Operation) -> Diagnostic:
    """A message about the ops of a leaf, with each position moved by `position_in_task`."""
    notes = (
        replace(x, position=position_in_task(x.position, leaf, call)) for x in diagnostic.notes
    )
    position = position_in_task(diagnostic.position, leaf, call)
    return replace(diagnostic, position=position, notes=tuple(notes))
