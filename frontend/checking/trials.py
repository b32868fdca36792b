"""Finds the seeded inputs on which a comparison with a program means something.

It only runs the program: whether it fails, and which outputs are finite. Those are the same at
every level, whereas the op that bounds an index is not.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from random import Random

import numpy as np
from xdsl.dialects import scf
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.ir import Operation

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.host.limits import Limit, LimitError, limits
from ...tile_dialect.interpreter.op_steps import ELEMENTS_PER_STEP, steps_of
from ...tile_dialect.ops.printing import muted
from ...tile_dialect.ranks.lockstep import DeadlockError
from ..program.inputs import Input, check_memory, seeded
from ..program.parameters import Parameter
from ..program.runnable import Runnable
from ..program.seeding import Bits, Distribution, Floats, Integers, default_distribution
from .census import Census, take_census

_SMALL = 7
"""Among integers up to this size, equal ones are common and products do not wrap."""
_FIRST_INTEGERS = (
    Integers(1, 1),
    Integers(2, _SMALL),
    Integers(0, _SMALL, ascends=True),
    Integers(0, 0),
)
"""For a divisor, a length, the bounds of ragged rows, and an index into a table of one."""
_LARGEST_SCALAR = 2**31 - 1
"""A compiler may assume that arithmetic on offsets does not overflow."""
_LARGER_EXTENT = 1024
"""For each `?`, where the program reaches beyond the usual made-up size."""
_MIXTURES = 32
_PROBES = 24
_SPARE_STEPS, _SPARE_BYTES = 10_000, 2**27
"""What a seeded trip count or size may add to a few times the cost of the first run."""

_Choice = Mapping[int, Distribution]
"""By the number of the argument."""


@dataclass(frozen=True)
class Trial:
    """A set of inputs, and what the program gives on it."""

    program: Runnable
    choice: _Choice
    inputs: Sequence[Input]
    outputs: Sequence[Array]
    steps: int

    @cached_property
    def census(self) -> list[Census]:
        return take_census(self.program, self.inputs, self.outputs)

    @property
    def not_finite(self) -> int:
        return sum(x.nans + x.infinities for x in self.census)

    @cached_property
    def weakness(self) -> tuple[int, int, int]:
        """Outputs with no finite element, elements that are not finite, and uniform outputs."""
        lost = sum(not x.finite and x.kept < x.elements for x in self.census)
        lost += bool(self.census) and not any(x.finite for x in self.census)
        computed = (array for array, x in zip(self.outputs, self.census) if x.finite > 1)
        return lost, self.not_finite, sum(bool((x == x.flat[0]).all()) for x in computed)

    def describe(self) -> str:
        """Its inputs, for the verdict."""
        kinds: list[str] = []
        for n, distribution in self.choice.items():
            if isinstance(distribution, Floats):
                kinds.append(f"floats {distribution}")
            elif np.size(value := self.inputs[n]) == 1:
                kinds.append(f"the integer {int(np.ravel(value)[0]):,}")
            else:
                kinds.append(f"integers {distribution}")
        return ", ".join(dict.fromkeys(kinds)) or "given"


@muted()
def find_trials(
    program: Runnable, inputs: Sequence[Input], free: Iterable[int], seed: int
) -> list[Trial]:
    """`inputs`, if the program runs on them, and other values for the arguments in `free`.

    The first has the fewest NaNs and infinities. Raises `CompileError` if no set runs.
    """
    declared = [x.with_ranks(program.ranks) if program.ranks else x for x in program.parameters]
    usual = {n: replace(declared[n], shape=np.shape(inputs[n])) for n in free}
    try:
        return _Search(program, inputs, usual, seed).trials()
    except (LimitError, DeadlockError):
        raise
    except CompileError:
        if (larger := {n: _enlarged(declared[n]) for n in usual}) != usual:
            with suppress(CompileError):
                check_memory(program.function, larger.values())
                inputs = list(inputs)
                for n, parameter in larger.items():
                    inputs[n] = seeded(parameter, (seed, n))
                return _Search(program, inputs, larger, seed).trials()
        raise


def _enlarged(parameter: Parameter) -> Parameter:
    shape = tuple(_LARGER_EXTENT if size < 0 else size for size in parameter.shape)
    return replace(parameter, shape=shape)


@dataclass
class _Steps(Interpreter.Listener):
    ops: Counter[Operation] = field(default_factory=Counter[Operation])

    def will_interpret_op(self, op: Operation, args: PythonValues) -> None:
        self.ops[op] += 1

    def total(self) -> int:
        return sum(steps_of(op) * times for op, times in self.ops.items())


class _Search:
    def __init__(
        self, program: Runnable, inputs: Sequence[Input], free: Mapping[int, Parameter], seed: int
    ) -> None:
        self._program, self._inputs, self._free, self._seed = program, inputs, free, seed
        self._default = {n: default_distribution(x.dtype) for n, x in free.items()}
        self._floats = [n for n, x in free.items() if x.dtype.is_float]
        self._flags = [n for n, x in free.items() if x.dtype is DType.BOOL]
        self._integers = [n for n in free if n not in (*self._floats, *self._flags)]

    def trials(self) -> list[Trial]:
        try:
            found = [self._run(self._default)]
        except CompileError as error:
            if not self._may_depend_on_values(error) or (best := self._most_finite(None)) is None:
                raise
            found = [best]
        else:
            best = self._most_finite(found[0]) or found[0]
            found += [best] * (best is not found[0])
        found.sort(key=lambda trial: trial.not_finite)
        for trial in self._variations(best):
            if trial is not None and all(trial.choice != x.choice for x in found):
                found.append(trial)
        return found

    def _may_depend_on_values(self, error: CompileError) -> bool:
        """A deadlock is for the user to see, and a run that is too large would be so again."""
        if isinstance(error, LimitError):
            return any(isinstance(op, scf.WhileOp) for op in self._program.module.walk())
        return not isinstance(error, DeadlockError)

    def _run(self, choice: _Choice, like: Trial | None = None) -> Trial:
        inputs, known = (like.inputs, like.choice) if like else (self._inputs, self._default)
        inputs = list(inputs)
        for n, distribution in choice.items():
            if distribution != known[n]:
                inputs[n] = seeded(self._free[n], (self._seed, n), distribution)
        outputs = self._program.interpret(inputs, [steps := _Steps()])
        return Trial(self._program, choice, inputs, outputs, steps.total())

    def _vary(self, like: Trial | None, changes: _Choice) -> Trial | None:
        """None if the program fails, or takes far longer than on `like`."""
        while_steps = min(Limit.WHILE_STEPS.current, _SPARE_STEPS)
        with suppress(CompileError), limits(while_steps=while_steps):
            if like is None:
                choice = {**self._default, **changes}
                return None if choice == self._default else self._run(choice)
            if (choice := {**like.choice, **changes}) == like.choice:
                return like
            held = sum(np.asarray(x).nbytes for x in (*like.inputs, *like.outputs))
            steps = 4 * (like.steps + held // ELEMENTS_PER_STEP)
            memory = 16 * (held + ELEMENTS_PER_STEP * like.steps)
            with limits(
                steps=min(Limit.STEPS.current, steps + _SPARE_STEPS),
                memory=min(Limit.MEMORY.current, memory + _SPARE_BYTES),
            ):
                return self._run(choice, like)
        return None

    def _most_finite(self, best: Trial | None) -> Trial | None:
        for changes, is_mixture in self._candidates():
            if best and not (best.weakness[0] if is_mixture else any(best.weakness)):
                break
            trial = self._vary(best, changes)
            if trial and (best is None or trial.weakness < best.weakness):
                best = trial
        return best

    def _candidates(self) -> Iterator[tuple[_Choice, bool]]:
        """First all floats or all integers alike, then mixtures, as `ln(a - b)` needs."""
        for integers in _FIRST_INTEGERS:
            yield dict.fromkeys(self._integers, integers), False
        for floats in Floats:
            yield dict.fromkeys(self._floats, floats), False
        random = Random(0)
        for _ in range(_MIXTURES if len(self._floats) + len(self._integers) > 1 else 0):
            mixture: dict[int, Distribution] = {n: random.choice([*Floats]) for n in self._floats}
            yield mixture | {n: random.choice(_FIRST_INTEGERS) for n in self._integers}, True

    def _variations(self, best: Trial) -> Iterator[Trial | None]:
        widest = self._widest(best)
        yield widest
        ranges = {n: x for n, x in widest.choice.items() if isinstance(x, Integers)}
        small: dict[int, Distribution] = {n: x.within(_SMALL) for n, x in ranges.items()}
        yield self._vary(widest, small | dict.fromkeys(self._flags, Bits.FLIPPED))
        # A length that makes a mask, or a clipped index, takes any value, but few of them matter.
        longest = max((n for x in (*best.inputs, *best.outputs) for n in np.shape(x)), default=0)
        if longest - 1 > _SMALL:
            inner = {
                n: replace(x.within(longest - 1), low=0)
                for n, x in ranges.items()
                if x.high > longest
            }
            yield self._vary(widest, inner)
        # An index or a mask that is computed from NaNs looks as good as any.
        hides_nans = any(
            not x.dtype.is_float and y.finite for x, y in zip(self._program.outputs, best.census)
        )
        if hides_nans and all(best.choice[n] is Floats.NORMAL for n in self._floats):
            yield self._vary(best, dict.fromkeys(self._floats, Floats.UNIT))

    def _widest(self, first: Trial) -> Trial:
        """Gives each integer argument in turn the widest range that the program takes."""
        whole = {n: Integers.of(self._free[n].dtype) for n in self._integers}
        whole |= {
            n: x.within(_LARGEST_SCALAR)
            for n, x in whole.items()
            if self._program.parameters[n].is_scalar
        }
        had_nans = any(x.nans for x in first.census)
        widest = first

        def takes(ranges: _Choice) -> bool:
            nonlocal widest
            # The allowance for time is that of the first run, or it would grow with each probe.
            trial = self._vary(replace(widest, steps=first.steps, outputs=first.outputs), ranges)
            if trial is None or (not had_nans and any(x.nans for x in trial.census)):
                return False
            widest = widest if trial.choice == widest.choice else trial
            return True

        if takes(whole):
            return widest
        arrays = (*first.inputs, *first.outputs)
        extents = {size for x in arrays for size in (*np.shape(x), np.size(x))}
        for n, most in whole.items():
            if len(whole) == 1 or not takes({n: most}):
                _widen(lambda x, n=n: takes({n: x}), first.choice[n], most, extents)
        return widest


def _widen(
    takes: Callable[[Integers], bool], start: Distribution, most: Integers, extents: set[int]
) -> None:
    """Offers `takes` ranges, each wider than the last that it took, up to `most`."""
    taken = start if isinstance(start, Integers) else Integers(0, 1)
    if taken.low > 0 and takes(replace(taken, low=0)):
        taken = replace(taken, low=0)
    if taken.high == 1:
        # Zeros and ones may have been in order by chance.
        small = (replace(taken, high=_SMALL, ascends=ascends) for ascends in (False, True))
        taken = next(filter(takes, small), taken)
    high, refused = taken.high, most.high + 1
    # An index or a length most often ends at the extent of an input or an output.
    likely = sorted({most.high, *extents, *(size - 1 for size in extents)})
    for _ in range(_PROBES):
        if between := [size for size in likely if high < size < refused]:
            guess = between[len(between) // 2]
        elif (guess := min(4 * high + 3, (high + refused) // 2)) == high:
            break
        if takes(replace(taken, high=guess)):
            high = guess
        else:
            refused = guess
    if most.low < 0 < high:
        takes(Integers(max(-high - 1, most.low), high, taken.low > 0, taken.ascends))
