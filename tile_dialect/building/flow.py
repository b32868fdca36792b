"""Structured control flow with jumps, built as `scf`, which has none.

A jump assigns its values and clears flags, which are variables like any other. What follows it
must then be skipped. Where one arm of a branch always jumps, the rest of the block goes into the
other arm:

    if c: continue(a)           %r = scf.if %c { yield %a }
    yield f(a)                       else { yield f(%a) }

Otherwise the rest goes into a new branch on the flag. Either stays open until the block ends.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..diagnostics import OpError
from ..host.limits import Limit
from .arithmetic import Term, truth, typed
from .branches import Fork
from .cursor import FALSE, TRUE, Cursor, Datum, Ending, Scope, Slot, is_same
from .loops import Count, Repetition, Test

_SPARE_LEVELS = 8
"""Every dump must parse, and the compiler adds loops of its own."""

Passed = Sequence[Term | None]
"""The operands of a yield, break, continue or return. None is no value."""


@dataclass(eq=False)
class Exit:
    """Where the values of a yield or a jump go."""

    scope: Scope
    slots: list[Slot] | None = None
    """None until the first yield or return says how many there are."""
    results: list[Datum | None] | None = None
    """Their values once the construct has closed."""


@dataclass(eq=False)
class _Region:
    """A function body, a loop body, an arm, or the condition of a `while`."""

    scope: Scope
    exit: Exit | None = None
    loop: Repetition | None = None
    active: Slot | None = None
    """Of a body: turns false at a jump that skips the rest of it."""
    has_id: bool = False
    rests: list[Fork] = field(default_factory=list[Fork])
    """The branches that hold the rest of the block, outermost first."""


class Flow:
    """The constructs that are open at a cursor. Refuses with `OpError`."""

    def __init__(self, cursor: Cursor, is_function: bool) -> None:
        self._cursor = cursor
        self._regions = [_Region(cursor.scope)]
        self._last_if: tuple[Fork, Exit] | None = None
        if is_function:
            self._regions[0].exit = Exit(cursor.scope)
            self._regions[0].active = self._flag()

    def ready(self) -> None:
        """Comes before each statement."""
        self._cursor.settle()
        if self._cursor.scope.ending is not Ending.OPEN:
            raise OpError("this is never reached: a yield, break, continue or return comes first")

    def finish(self) -> list[Datum]:
        """Ends the outermost block, and gives what it returns."""
        region = self._regions[0]
        self._end(region)
        slots = region.exit.slots if region.exit else None
        if slots and region.scope.ending is not Ending.LEFT:
            raise OpError("the function returns values, but a path through it has no return")
        if any(slot.type is None for slot in slots or ()):
            raise OpError("a result of the function has no value on any path")
        return [self._cursor.read_or_fill(slot) for slot in slots or ()]

    # Branches

    @contextmanager
    def if_(self, condition: Term, subgraph: int | None) -> Generator[Exit]:
        cursor = self._cursor
        fork, exit = Fork.at(cursor, truth(cursor, condition), subgraph), Exit(cursor.scope)
        with self._region(_Region(fork.arms[0], exit, has_id=fork.subgraph is not None)):
            yield exit
        self._last_if = fork, exit
        cursor.pending = lambda: self._close_if(fork, exit)

    @contextmanager
    def else_(self) -> Generator[None]:
        if self._cursor.pending is None or self._last_if is None:
            raise OpError("an else must come right after its if")
        (fork, exit), self._cursor.pending = self._last_if, None
        with self._region(_Region(fork.arms[1], exit, has_id=fork.subgraph is not None)):
            yield
        self._close_if(fork, exit)

    def _close_if(self, fork: Fork, exit: Exit) -> None:
        staying = [arm for arm in fork.arms if arm.ending is not Ending.LEFT]
        if exit.slots and any(arm.ending is Ending.OPEN for arm in staying):
            with self._cursor.locator.at(fork.location):
                raise self._cursor.locator.error("one arm yields values, so the other must too")
        if len(staying) == 1:
            self._go_on_in(fork, staying[0])
        else:
            fork.join(self._cursor)
        self._collect(exit)

    def _go_on_in(self, fork: Fork, arm: Scope) -> None:
        self._push(arm)
        arm.ending = Ending.OPEN
        self._regions[-1].rests.append(fork)

    def _collect(self, exit: Exit) -> None:
        """Takes the results of a construct that has closed, and guards what follows it."""
        cursor = self._cursor
        exit.results = [cursor.read(slot) for slot in exit.slots or ()]
        for slot in exit.slots or ():
            slot.has_ended = True
        body = next((r for r in reversed(self._regions) if r.active is not None), None)
        if body is None or body.active is None or cursor.scope.ending is Ending.LEFT:
            return
        active = cursor.read(body.active)
        if active is not None and not is_same(active, TRUE):
            guard = Fork.at(cursor, active)
            guard.arms[1].ending = Ending.LEFT
            self._go_on_in(guard, guard.arms[0])
            cursor.assign(body.active, TRUE)

    # Loops

    def carry(self, initial: Passed) -> Exit:
        exit = Exit(self._cursor.scope)
        self._assign_exit(exit, initial)
        return exit

    @contextmanager
    def loop(
        self, control: Count | Callable[[], Term], exit: Exit, subgraph: int | None
    ) -> Generator[Scope]:
        cursor = self._cursor
        own = cursor.own_id(subgraph)
        inner = cursor.scope.subgraph if own is None else own
        body = Scope(repeats=True, subgraph=inner)
        loop = Repetition(body, self._flag(), cursor.locator.here(), own)
        count = control if isinstance(control, Count) else self._test(control, inner)
        region = _Region(body, exit, loop, has_id=own is not None)
        with self._region(region):
            cursor.assign(loop.running, TRUE)
            region.active = self._flag()
            yield body
        is_endless = isinstance(count, Test) and is_same(count.condition, TRUE)
        if is_endless and not loop.may_stop:
            raise OpError("this loop never ends: it needs a break or a return")
        loop.close(cursor, count)
        if is_endless and not loop.has_break:
            cursor.scope.ending = Ending.LEFT
        self._collect(exit)

    def _test(self, condition: Callable[[], Term], subgraph: int | None) -> Test:
        scope = Scope(repeats=True, subgraph=subgraph)
        with self._region(_Region(scope)):
            term = condition()
            self.ready()
            holds = truth(self._cursor, term)
        if not all(slot.has_ended for slot in scope.assigned):
            raise OpError("the condition of a while cannot assign to a variable from outside it")
        return Test(scope, holds)

    # Yields and jumps

    def yield_(self, values: Passed) -> None:
        region = self._regions[-1]
        if region.exit is None or region is self._regions[0]:
            raise OpError("a yield must be in a loop or a branch")
        self._assign_exit(region.exit, values)
        self._cursor.scope.ending = Ending.YIELDED

    def leave_iteration(self, values: Passed, stops: bool) -> None:
        """A break if it `stops`, else a continue. Without values it keeps the carried ones."""
        target = next((r for r in reversed(self._regions) if r.loop is not None), None)
        if target is None or target.loop is None or target.exit is None:
            raise OpError(f"a {'break' if stops else 'continue'} must be in a loop")
        self._jump(target, target.exit if values else None, values, stops)
        target.loop.has_break |= stops

    def return_(self, values: Passed) -> None:
        target = self._regions[0]
        if target.exit is None:
            raise OpError("a builder cannot return from a function that it did not start")
        self._jump(target, target.exit, values, stops=True)

    def _jump(self, target: _Region, exit: Exit | None, values: Passed, stops: bool) -> None:
        left = self._regions[self._regions.index(target) :]
        if any(region.exit is None or region.has_id for region in left[1:]):
            raise OpError("a jump cannot leave a subgraph or the condition of a while")
        if exit is not None:
            self._assign_exit(exit, values)
        for region in left:
            if region.active is not None:
                self._cursor.assign(region.active, FALSE)
            if region.loop is not None and stops:
                self._cursor.assign(region.loop.running, FALSE)
        self._cursor.scope.ending = Ending.LEFT

    def _assign_exit(self, exit: Exit, values: Passed) -> None:
        if exit.slots is None:
            exit.slots = [Slot() for _ in values]
            exit.scope.assigned.update(dict.fromkeys(exit.slots))
        if len(values) != len(exit.slots):
            raise OpError(f"expected {len(exit.slots)} value(s), not {len(values)}")
        for slot, value in zip(exit.slots, values):
            if value is not None:
                self._cursor.assign(slot, typed(value, slot.type))

    # Blocks

    def _flag(self) -> Slot:
        slot = self._cursor.declare(Slot())
        self._cursor.assign(slot, TRUE)
        return slot

    def _push(self, scope: Scope) -> None:
        if len(self._cursor.scopes) > (most := Limit.NESTING.current - _SPARE_LEVELS):
            fault = f"loops, branches and the code after jumps nest over {most} deep"
            raise OpError(f"{fault}; tl.limits(nesting=...) allows more")
        self._cursor.scopes.append(scope)

    @contextmanager
    def _region(self, region: _Region) -> Generator[None]:
        """A region that an exception leaves is dropped."""
        cursor, depth = self._cursor, len(self._cursor.scopes)
        self._push(region.scope)
        self._regions.append(region)
        try:
            yield
            self._end(region)
        finally:
            cursor.pending = None
            del cursor.scopes[depth:]
            self._regions.pop()

    def _end(self, region: _Region) -> None:
        cursor = self._cursor
        cursor.settle()
        for scope in cursor.scopes[cursor.scopes.index(region.scope) :]:
            for slot in scope.declared:
                slot.has_ended = True
        ending = cursor.scope.ending
        while region.rests:
            cursor.scopes.pop()
            region.rests.pop().join(cursor)
            cursor.scope.ending = ending
