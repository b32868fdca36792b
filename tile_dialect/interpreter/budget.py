"""Holds one run, of the interpreter or the simulator, to the limits on steps and memory.

Nothing is counted op by op. A loop or a function pays for its whole body as it is entered, and is
refused then if the loops and calls that it is sure to run cannot be paid for. It pays in steps, and
in the bytes of the record that the simulator keeps of it.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import count
from math import inf, prod
from typing import Any, NamedTuple, cast

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..diagnostics import CompileError, format_shape
from ..dtypes import DType
from ..host.lazy import Array, np
from ..host.limits import Limit
from ..ops.call import CallOp
from ..program import callee_of, functions
from ..types.indices import fold
from ..types.shaped import Shape, ceil_div
from .op_steps import ELEMENTS_PER_STEP, has_run_time_size, steps_of

_FREE_ITERATIONS = 1000
"""An `scf.while` with a large body is no more likely to be endless than one with a small body."""
_FORECAST_MARGIN = 4
"""Later iterations may be cheaper than the first, as in a triangular nest."""
_LONG_SHARE = 0.02
_FORECAST_SHARE = 0.04
"""Of the limit on steps. By then, a forecast of the whole run adds little to its time."""
_SMALLEST_COUNTED = 2**12
"""In bytes. Watching for the death of a smaller array would cost more than making it."""


class _Cost(NamedTuple):
    """Of one iteration of a loop, or one call of a function."""

    own: int
    """Less the loops and calls inside, which pay for themselves."""
    least: int
    """With those of them that are sure to run."""
    is_flat: bool
    """Whether there are none inside, and no size that is known only at run time."""
    own_record: int
    least_record: int


class Spending(NamedTuple):
    steps: int = 0
    record_bytes: int = 0

    def plus(self, other: Spending, times: int = 1) -> Spending:
        return Spending(*(own + times * more for own, more in zip(self, other)))


class _Around(threading.local):
    """The root of each rank has a thread, and loops of its own."""

    iterations = 1
    """The product of the iterations that the open loops have left."""


class Budget:
    """One serves all the ranks of a run."""

    def __init__(
        self,
        arguments: Sequence[Sequence[Any]] = (),
        record_of: Callable[[Operation], int] = lambda op: 0,
        *,
        runs_every_task: bool = True,
    ) -> None:
        """`record_of` gives the bytes that the run keeps, each time that an op runs."""
        self._runs_every_task = runs_every_task
        self._steps, self._most_steps = 0, Limit.STEPS.current
        self._record_of, self._most_bytes = record_of, Limit.MEMORY.current
        arrays = (cast(Array, x) for own in arguments for x in own if isinstance(x, np.ndarray))
        self._bytes = sum(array.nbytes for array in arrays)
        self._record_bytes = 0
        self.when_long: Callable[[], None] | None = None
        """Called once, if the run proves long."""
        self._around, self._ranks = _Around(), max(len(arguments), 1)
        self._functions: dict[str, func.FuncOp] = {}
        self._costs: dict[Operation, _Cost] = {}
        self._sized_at_run_time: set[Operation] = set()

    @property
    def spent(self) -> Spending:
        return Spending(self._steps, self._record_bytes)

    def enter(self, function: func.FuncOp) -> None:
        if function not in self._costs:
            self._functions = functions(cast(ModuleOp, function.parent_op()))
            for each in self._callees_first():
                self._costs[each] = self._measure(each)
        self._pay(function, 1)
        if self.when_long is not None and self._steps > self._most_steps * _FORECAST_SHARE:
            notify, self.when_long = self.when_long, None
            notify()

    def require(self, entry: func.FuncOp, whole: Spending, *, is_all: bool) -> None:
        """Refuses a run now, if all that it will have spent at its end is too much."""
        more, advice = "" if is_all else " or more", "--timing-only and .time() need far less"
        if whole.steps > self._most_steps:
            raise Limit.STEPS.error(
                entry, f"the whole run takes {whole.steps:,} steps{more}", advice
            )
        if (size := self._bytes - self._record_bytes + whole.record_bytes) > self._most_bytes:
            fault = "with the simulator's record of the whole run, it would take"
            raise Limit.MEMORY.error(entry, f"{fault} {Limit.MEMORY.spelled(size)}{more}", advice)

    def iterations(self, loop: scf.ForOp, start: int, end: int, step: int) -> Iterable[int]:
        """The values of the loop's index. `step` is positive."""
        if end <= start:
            return ()
        iterations, indices = ceil_div(end - start, step), range(start, end, step)
        cost = self._pay(loop, iterations)
        self._forecast(loop, iterations * cost.least, self._around.iterations)
        return (
            indices if cost.is_flat or iterations < 3 else self._watched(loop, indices, iterations)
        )

    def open_iterations(self, loop: scf.WhileOp) -> Iterator[int]:
        """Counts up, and never ends but with a refusal."""
        first_step, most = self._steps, Limit.WHILE_STEPS.current
        for iteration in count():
            if (steps := self._steps - first_step) > most and iteration > _FREE_ITERATIONS:
                fault = (
                    f"this loop has not ended after {iteration:,} iterations and {steps:,} steps"
                )
                raise Limit.WHILE_STEPS.error(loop, fault)
            self._pay(loop, 1)
            yield iteration
            if not iteration and _has_fixed_condition(loop):
                message = "this loop is endless: its condition is true, and never changes"
                raise CompileError.at(loop, message, f"no {Limit.WHILE_STEPS.flag} is enough")

    def spend(self, op: Operation, what: str, steps: int) -> None:
        if (total := self._steps + steps) > self._most_steps:
            raise Limit.STEPS.error(op, f"{what} takes the run to {total:,} steps")
        self._steps = total

    def unwritten(self, op: Operation, dtype: DType, shape: Shape) -> Array:
        return self.allocate(op, shape, dtype.numpy.itemsize, dtype.poisoned)

    def copy(self, op: Operation, array: Array) -> Array:
        return self.allocate(op, array.shape, array.dtype.itemsize, lambda _: array.copy())

    def allocate(
        self, op: Operation, shape: Shape, itemsize: int, make: Callable[[Shape], Array]
    ) -> Array:
        """An array for `op`, which counts for as long as it lives."""
        # NumPy refuses a vast shape even if it is empty.
        if (size := prod(filter(None, shape)) * itemsize) < _SMALLEST_COUNTED:
            return make(shape)
        what = f"these {format_shape(shape)} elements"
        self.require_room(op, size, what)
        if op in self._sized_at_run_time:
            self._steps += prod(shape) // ELEMENTS_PER_STEP
            if self._steps > self._most_steps:
                raise Limit.STEPS.error(op, f"{what} take the run to {self._steps:,} steps")
        try:
            array = make(shape)
        except MemoryError:
            raise CompileError.at(op, f"this computer has no room for {what}") from None
        self._bytes += size
        weakref.finalize(array if array.base is None else array.base, self._release, size)
        return array

    def require_room(self, op: Operation, size: int, what: str) -> None:
        if (total := self._bytes + size) > self._most_bytes:
            fault = f"with {what}, the run would take {Limit.MEMORY.spelled(total)}"
            raise Limit.MEMORY.error(op, fault)

    def _release(self, size: int) -> None:
        self._bytes -= size

    def _pay(self, op: Operation, times: int) -> _Cost:
        cost = self._costs[op]
        if self._steps + times * cost.least > self._most_steps or (
            cost.least_record and self._bytes + times * cost.least_record > self._most_bytes
        ):
            raise self._refusal(op, times)
        self._steps += times * cost.own
        self._bytes += times * cost.own_record
        self._record_bytes += times * cost.own_record
        return cost

    def _refusal(self, op: Operation, times: int) -> CompileError:
        if isinstance(op, func.FuncOp):
            # A loop that is too much by itself says more than the function around it.
            for loop in (x for x in op.body.block.ops if isinstance(x, scf.ForOp)):
                iterations, cost = _known_trip_count(loop), self._costs[loop]
                if (
                    iterations * cost.least > self._most_steps
                    or iterations * cost.least_record > self._most_bytes
                ):
                    return self._refusal(loop, iterations)
        subject = "this function" if isinstance(op, func.FuncOp) else "this loop"
        subject += f" of {times:,} iterations" * (times > 1)
        if (total := self._steps + times * self._costs[op].least) > self._most_steps:
            return Limit.STEPS.error(op, f"{subject} takes the run to {total:,} steps or more")
        size = Limit.MEMORY.spelled(self._bytes + times * self._costs[op].least_record)
        fault = f"with the simulator's record of {subject}, the run would take {size}"
        return Limit.MEMORY.error(op, fault, "larger tiles make fewer tasks and copies to record")

    def _watched(self, loop: scf.ForOp, indices: range, iterations: int) -> Iterator[int]:
        """Inner trip counts that are known only at run time show in the first iterations."""
        cheapest = inf
        around = self._around.iterations
        for done, index in enumerate(indices):
            if done >= 2:
                self._forecast(loop, cheapest * (iterations - done), around)
            before, self._around.iterations = self._steps, around * (iterations - done)
            yield index
            cheapest = min(cheapest, self._steps - before)
        self._around.iterations = around

    def _forecast(self, loop: scf.ForOp, steps: float, times: int) -> None:
        """A loop is taken as equally long on each rank, a long one in each outer iteration too."""
        most, steps = self._most_steps, steps * self._ranks
        if steps > most * _LONG_SHARE and steps * times > most * _FORECAST_MARGIN:
            fault = f"at the pace of this loop, the run would take {steps * times:,} steps"
            raise Limit.STEPS.error(loop, fault)

    def _callees_first(self) -> list[func.FuncOp]:
        graph = {
            function: [callee for op in function.walk() if (callee := self._callee(op))]
            for function in self._functions.values()
        }
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError:
            return list(graph)  # a callee that is not measured yet counts as free

    def _callee(self, op: Operation) -> func.FuncOp | None:
        return self._functions.get(callee_of(op)) if isinstance(op, CallOp | func.CallOp) else None

    def _measure(self, parent: Operation) -> _Cost:
        own, own_record, is_flat = 0, 0, True
        inner: list[tuple[int, _Cost]] = []
        for op in (op for region in parent.regions for block in region.blocks for op in block.ops):
            own += steps_of(op)
            own_record += self._record_of(op)
            if (callee := self._callee(op)) is not None:
                is_sure = self._runs_every_task or not isinstance(op, CallOp)
                inner += [(1, self._costs[callee])] if is_sure and callee in self._costs else []
                is_flat = False
            elif isinstance(op, scf.ForOp | scf.WhileOp):
                self._costs[op] = self._measure(op)
                inner.append((_known_trip_count(op), self._costs[op]))
                is_flat = False
            elif op.regions:
                nested = self._measure(op)
                own += nested.own
                own_record += nested.own_record
                is_flat &= nested.is_flat
            elif has_run_time_size(op):
                self._sized_at_run_time.add(op)
                is_flat = False
        least = own + sum(times * cost.least for times, cost in inner)
        least_record = own_record + sum(times * cost.least_record for times, cost in inner)
        return _Cost(own, least, is_flat, own_record, least_record)


def _has_fixed_condition(loop: scf.WhileOp) -> bool:
    condition = cast(Operation, loop.before_region.block.last_op).operands[0]
    return _constant(condition) is not None or not loop.is_ancestor(condition.owner)


def _known_trip_count(loop: scf.ForOp | scf.WhileOp) -> int:
    if isinstance(loop, scf.WhileOp):
        return 1
    start, end, step = map(_constant, (loop.lb, loop.ub, loop.step))
    if start is None or end is None or step is None or step <= 0:
        return 0
    return max(ceil_div(end - start, step), 0)


def _constant(value: SSAValue) -> int | None:
    return known if isinstance(known := fold(value), int) else None
