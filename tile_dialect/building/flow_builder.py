"""The part of the builder that makes branches, loops and jumps."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Literal, TypeVarTuple, cast

from ..diagnostics import OpError
from ..ops.index_lists import INDEX
from .arithmetic import Term, truth, typed
from .data_builder import DataBuilder
from .loops import Count
from .rebinding import refusing_rebinding
from .regions import Branch, CountedLoop, Loop
from .sources import Fixed
from .spelling import identifier
from .values import (
    NO_VALUE,
    NoValue,
    Number,
    Operand,
    Scalar,
    Size,
    index_of,
    passed,
    scalar_of,
    term_of,
)

Ts = TypeVarTuple("Ts")


class FlowBuilder(DataBuilder):
    @contextmanager
    def if_(self, condition: Number) -> Generator[Branch]:
        """Runs the block if `condition` is not zero. `else_` may follow."""
        site, flow = self._site, self._site.body.flow
        with (
            site.statement(),
            flow.if_(scalar_of(site, condition), site.marks.subgraph) as exit,
            refusing_rebinding(site, repeats=False),
        ):
            yield Branch(site, exit)

    @contextmanager
    def else_(self) -> Generator[None]:
        site = self._site
        with site.refusals(), site.body.flow.else_(), refusing_rebinding(site, repeats=False):
            yield

    @contextmanager
    def for_(
        self,
        start: Size,
        stop: Size | None = None,
        step: Size = 1,
        *,
        carried: tuple[*Ts] = (),
        name: str = "i",
    ) -> Generator[CountedLoop[*Ts]]:
        """Runs the block for each index of `range(start, stop, step)`. The step is positive."""
        site = self._site
        with site.statement():
            bounds = (0, start, step) if stop is None else (start, stop, step)
            first, end, stride = (index_of(site, bound) for bound in bounds)
            if isinstance(stride, int) and stride <= 0:
                raise OpError(f"the step must be positive, not {stride}")
            flow, count = site.body.flow, Count(typed(first), typed(end), typed(stride))
            exit = flow.carry(passed(site, _sequence(carried)))
            with (
                flow.loop(count, exit, site.marks.subgraph) as body,
                refusing_rebinding(site, repeats=True),
            ):
                index = body.block.insert_arg(INDEX, 0)
                index.name_hint = identifier(name)
                yield CountedLoop(site, exit, Scalar(site, Fixed(index)))

    @contextmanager
    def while_(
        self, condition: Callable[[*Ts], Number] | Literal[True], *, carried: tuple[*Ts] = ()
    ) -> Generator[Loop[*Ts]]:
        """Runs the block while `condition` holds. That is a function of the carried values."""
        site = self._site
        with site.statement():
            if not (condition is True or callable(condition)):
                raise OpError(
                    "the condition is tested before each iteration, so it must be a function"
                )
            exit = site.body.flow.carry(passed(site, _sequence(carried)))
            loop = Loop[*Ts](site, exit)

            def test() -> Term:
                return True if condition is True else scalar_of(site, condition(*loop.carried))

            with (
                site.body.flow.loop(test, exit, site.marks.subgraph),
                refusing_rebinding(site, repeats=True, test=condition),
            ):
                yield loop

    def assert_(self, condition: Number, message: str) -> None:
        """Stops the run with `message`, as an error at this line, if `condition` is zero."""
        with self._site.statement() as cursor:
            cursor.check(truth(cursor, scalar_of(self._site, condition)), message)

    def yield_(self, *values: Operand | NoValue) -> None:
        """Ends an arm with the branch's results, or a loop's body with the next carried values."""
        with self._site.statement():
            self._site.body.flow.yield_(passed(self._site, values))

    def break_(self, *values: Operand | NoValue) -> None:
        """Leaves the innermost loop, with these results or else with the values that it carries."""
        with self._site.statement():
            self._site.body.flow.leave_iteration(passed(self._site, values), stops=True)

    def continue_(self, *values: Operand | NoValue) -> None:
        """Starts the next iteration of the innermost loop, with these values or else the same."""
        with self._site.statement():
            self._site.body.flow.leave_iteration(passed(self._site, values), stops=False)

    def return_(self, *values: Operand | NoValue) -> None:
        """Leaves the function, from any depth. The first return settles the result types."""
        site = self._site
        with site.statement():
            site.body.flow.return_([None if x is NO_VALUE else term_of(site, x) for x in values])


def _sequence(carried: object) -> Sequence[object]:
    if not isinstance(carried, list | tuple):
        raise OpError("'carried' must be a tuple of values")
    return cast(Sequence[object], carried)
