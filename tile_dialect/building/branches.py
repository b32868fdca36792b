"""Closes a branch: what its arms assigned becomes the results of an `scf.if`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Region, SSAValue

from ..types.shaped import is_shaped
from .arithmetic import select
from .cursor import Cursor, Datum, Ending, Scope, Slot, is_same


@dataclass(frozen=True, eq=False)
class Fork:
    """A branch that is not in the IR yet."""

    condition: Datum
    arms: tuple[Scope, Scope]
    location: LocationAttr
    subgraph: int | None = None

    @staticmethod
    def at(cursor: Cursor, condition: Datum, subgraph: int | None = None) -> Fork:
        own = cursor.own_id(subgraph)
        inner = cursor.scope.subgraph if own is None else own
        arms = Scope(subgraph=inner), Scope(subgraph=inner)
        return Fork(condition, arms, cursor.locator.here(), own)

    def join(self, cursor: Cursor) -> None:
        with cursor.locator.at(self.location):
            assigned = {**self.arms[0].assigned, **self.arms[1].assigned}
            slots = [slot for slot in assigned if not slot.has_ended]
            yielded = [slot for slot in slots if not self._join_outside(cursor, slot)]
            if yielded or any(arm.block.ops for arm in self.arms):
                for slot, result in zip(yielded, self._emit(cursor, yielded)):
                    result.name_hint = slot.name
                    cursor.assign(slot, result)
        if all(arm.ending is Ending.LEFT for arm in self.arms):
            cursor.scope.ending = Ending.LEFT

    def _join_outside(self, cursor: Cursor, slot: Slot) -> bool:
        """Gives a variable its value without a result, if neither arm computes it."""
        ends = [
            arm.assigned[slot] if slot in arm.assigned else cursor.read(slot) for arm in self.arms
        ]
        values = [value for value in ends if value is not None]
        if not all(map(cursor.sees, values)):
            return False
        if values and is_same(values[0], values[-1]):
            cursor.assign(slot, values[0])
        elif values:
            if is_shaped(values[0].type):
                return False
            cursor.assign(slot, select(cursor, self.condition, *values))
        return True

    def _emit(self, cursor: Cursor, slots: list[Slot]) -> tuple[SSAValue, ...]:
        values: list[SSAValue] = []
        has_else = bool(slots or self.arms[1].block.ops)
        for arm in self.arms[: 1 + has_else]:
            with cursor.inside(arm):
                values = [cursor.ssa(cursor.read_or_fill(slot)) for slot in slots]
                cursor.insert(scf.YieldOp(*values))
        then, otherwise = (Region(arm.block) for arm in self.arms)
        types = [value.type for value in values]
        op = scf.IfOp(cursor.ssa(self.condition), types, then, otherwise if has_else else None)
        return tuple(cursor.insert(op, None, self.subgraph).results)
