"""What stands behind a value in Python: a fixed value, a variable, or a window of memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue

from ..diagnostics import OpError
from ..ops.copy import CopyInOp, CopyOutOp
from ..types.indices import Index
from ..types.shaped import Shaped
from .arithmetic import Term, typed
from .cursor import Datum, Slot
from .inference import Wanted
from .site import BuildSite, Request


@dataclass(frozen=True, eq=False)
class Fixed:
    datum: Datum

    @property
    def type(self) -> Attribute:
        return self.datum.type

    def read(self, site: BuildSite) -> Datum:
        return site.cursor.require_visible(self.datum)

    def write(self, site: BuildSite, term: Term) -> None:
        raise OpError("only a variable or a window can be assigned; make one with `variable`")


@dataclass(frozen=True, eq=False)
class Variable:
    slot: Slot
    type: Attribute

    def read(self, site: BuildSite) -> Datum:
        self._require_visible(site)
        datum = site.cursor.read(self.slot) if self.slot.is_assigned else None
        if datum is None:
            raise OpError("this variable has no value yet")
        return datum

    def write(self, site: BuildSite, term: Term) -> None:
        self._require_visible(site)
        site.cursor.assign(self.slot, typed(term, self.type))

    def _require_visible(self, site: BuildSite) -> None:
        if self.slot.has_ended or all(self.slot not in s.assigned for s in site.cursor.scopes):
            raise OpError(
                "this variable belongs to another function, or to a region that has ended"
            )


@dataclass(frozen=True, eq=False)
class Stored:
    """A window of a raw tensor. Each read loads it, and each write stores it."""

    raw: SSAValue
    offsets: Sequence[Index]
    shaped: Shaped
    valid: Sequence[Index]
    name: str | None

    @property
    def type(self) -> Attribute:
        return self.shaped.tensor()

    def check(self) -> None:
        load = CopyInOp.get([self.raw], [self.type], offsets=[self.offsets], valid=self.valid)
        try:
            load.verify_()
        finally:
            load.erase()

    def read(self, site: BuildSite) -> Datum:
        self._require_visible(site)
        request = Request({}, Wanted(*self.shaped), [self.offsets], self.valid, name=self.name)
        return site.opcode(CopyInOp, [self.raw], request).result

    def write(self, site: BuildSite, term: Term) -> None:
        self._require_visible(site)
        datum = typed(term)
        if isinstance(datum, SSAValue) and Shaped.of(datum)[:2] == self.shaped[:2]:
            request = Request(offsets=[(), self.offsets], valid=self.valid)
            site.opcode(CopyOutOp, [datum, self.raw], request)
        else:
            raise OpError(f"expected a value of type {self.type}, not {datum.type}")

    def _require_visible(self, site: BuildSite) -> None:
        for index in (self.raw, *self.offsets, *self.valid):
            if not isinstance(index, int):
                site.cursor.require_visible(index)


Source = Fixed | Variable | Stored
