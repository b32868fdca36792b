"""Closes a loop: what its body assigned becomes the carried values of an `scf` op.

A counted loop is an `scf.for`. One that may stop early is an `scf.while` that carries its index and
a flag.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import LocationAttr, i1
from xdsl.ir import Block, Operation, Region, SSAValue

from .arithmetic import binary, compare
from .cursor import FALSE, TRUE, Cursor, Datum, Scope, Slot, is_same


@dataclass(frozen=True)
class Count:
    start: Datum
    stop: Datum
    step: Datum


@dataclass(frozen=True)
class Test:
    scope: Scope
    condition: Datum


@dataclass(eq=False)
class Repetition:
    """A loop that is not in the IR yet."""

    body: Scope
    running: Slot
    """Turns false at a break or a return."""
    location: LocationAttr
    subgraph: int | None
    has_break: bool = False

    @property
    def may_stop(self) -> bool:
        return not is_same(self.body.assigned[self.running], TRUE)

    def close(self, cursor: Cursor, control: Count | Test) -> None:
        stops = self.may_stop
        slots = [
            slot
            for slot, value in self.body.assigned.items()
            if not slot.has_ended and value is not self.body.entries.get(slot)
            if stops or slot is not self.running
        ]
        with cursor.locator.at(self.location):
            initial = [cursor.ssa(cursor.read_or_fill(slot)) for slot in slots]
            if isinstance(control, Test):
                op = self._tested(cursor, control, slots, initial)
            elif stops:
                op = self._stopping(cursor, control, slots, initial)
            else:
                self._end_body(cursor, slots)
                start, stop, step = map(cursor.ssa, (control.start, control.stop, control.step))
                op = scf.ForOp(start, stop, step, initial, self.body.block)
            results = cursor.insert(op, None, self.subgraph).results
        for slot, result in zip(slots, results[len(results) - len(slots) :]):
            result.name_hint = slot.name
            cursor.assign(slot, result)
        self.running.has_ended = True

    def _end_body(self, cursor: Cursor, slots: Sequence[Slot], *first: SSAValue) -> None:
        with cursor.inside(self.body):
            values = [cursor.ssa(cursor.read_or_fill(slot)) for slot in slots]
            cursor.insert(scf.YieldOp(*first, *values))
        _replace_stand_ins(cursor, self.body, _add_arguments(self.body.block, slots))

    def _stopping(
        self, cursor: Cursor, count: Count, slots: Sequence[Slot], initial: Sequence[SSAValue]
    ) -> Operation:
        if not is_same(is_positive := compare(cursor, "gt", count.step, 0), TRUE):
            cursor.check(is_positive, "the step must be positive")  # as an `scf.for` demands
        index = self.body.block.args[0]
        with cursor.inside(self.body):
            following = cursor.ssa(binary(cursor, "+", index, count.step))
        self._end_body(cursor, slots, following)
        head = Scope(subgraph=self.body.subgraph)
        current = head.block.insert_arg(index.type, 0)
        running = _add_arguments(head.block, slots)[self.running]
        with cursor.inside(head):
            goes_on = binary(cursor, "&", running, compare(cursor, "lt", current, count.stop))
            cursor.insert(scf.ConditionOp(cursor.ssa(goes_on), *head.block.args))
        return self._while(head.block, [cursor.ssa(count.start), *initial])

    def _tested(
        self, cursor: Cursor, test: Test, slots: Sequence[Slot], initial: Sequence[SSAValue]
    ) -> Operation:
        self._end_body(cursor, slots)
        is_harmless = all(isinstance(op, _HARMLESS) for op in test.scope.block.ops)
        # After a break the condition may be undefined, such as a read past the end of a tensor.
        is_guarded = self.running in slots and not is_harmless
        head = Scope(subgraph=self.body.subgraph) if is_guarded else test.scope
        arguments, goes_on = _add_arguments(head.block, slots), test.condition
        with cursor.inside(head):
            if is_guarded:
                arms = test.scope, Scope()
                for arm, value in zip(arms, (goes_on, FALSE)):
                    with cursor.inside(arm):
                        cursor.insert(scf.YieldOp(cursor.ssa(value)))
                regions = [Region(arm.block) for arm in arms]
                guard = scf.IfOp(arguments[self.running], [i1], regions[0], regions[1])
                goes_on = cursor.insert(guard).results[0]
            elif self.running in slots:
                goes_on = binary(cursor, "&", arguments[self.running], goes_on)
            cursor.insert(scf.ConditionOp(cursor.ssa(goes_on), *head.block.args))
        _replace_stand_ins(cursor, test.scope, arguments)
        return self._while(head.block, initial)

    def _while(self, head: Block, initial: Sequence[SSAValue]) -> Operation:
        types = [value.type for value in initial]
        return scf.WhileOp(initial, types, Region(head), Region(self.body.block))


_HARMLESS = (arith.ConstantOp, arith.CmpiOp, arith.CmpfOp, arith.AndIOp, arith.OrIOp)


def _add_arguments(block: Block, slots: Sequence[Slot]) -> dict[Slot, SSAValue]:
    arguments: dict[Slot, SSAValue] = {}
    for slot in slots:
        assert slot.type is not None
        arguments[slot] = block.insert_arg(slot.type, len(block.args))
        arguments[slot].name_hint = slot.name
    return arguments


def _replace_stand_ins(cursor: Cursor, scope: Scope, carried: dict[Slot, SSAValue]) -> None:
    """A variable that is not carried holds on every iteration what it held before the loop."""
    for slot, stand_in in scope.entries.items():
        if stand_in.first_use is not None:
            value = carried[slot] if slot in carried else cursor.ssa(cursor.read_or_fill(slot))
            name = value.name_hint
            stand_in.replace_all_uses_with(value)
            value.name_hint = name
