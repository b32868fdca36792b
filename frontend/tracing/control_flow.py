"""Loops and branches that stay loops and branches in the kernel.

On plain arrays each is the Python statement that its docstring shows, so an undecorated function
stays its own reference. What is yielded may be nested in tuples, lists and dicts. Each function
gets copies of it, which it may change in place. What has no axes is yielded as a scalar.
Under `jit` it may change nothing else.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..arrays import control
from ..arrays.conversion import as_size, as_tensor
from ..arrays.graph import Graph
from ..arrays.sizes import Size
from ..arrays.tensor import BOOL, GraphArray, Operand, Refusal
from .arguments import operand, optional_type
from .effects import without_effects
from .tape import Routine
from .trace import call, is_tracing, tape
from .tracer import TracedArray, TracedInteger, described, traced
from .trees import Structure, flatten, map_leaves

_T = TypeVar("_T")


def asarray(a: ArrayLike, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """`np.asarray`, but under `jit` the result is traced, so that a traced array can index it."""
    if not is_tracing():
        return np.asarray(a, dtype)
    with call("tl.asarray") as graph:
        if isinstance(a, TracedArray):
            return np.asarray(a, dtype, like=cast(Any, a))
        x = as_tensor(graph, operand(graph, described(graph, a)), optional_type(dtype))
        source = cast(Any, a) if isinstance(a, np.ndarray) else None
        y: Any = TracedArray(graph, x, is_array=True, source=source)
        return tape().record(y, np.asarray, cast(Any, a), dtype)


def fori_loop(start: Any, stop: Any, body: Callable[[int, _T], _T], initial: _T) -> _T:
    """`for i in range(start, stop): value = body(i, value)`, from `initial` on."""
    if not is_tracing():
        for index in range(start, stop):
            initial = body(index, _copied(initial))
        return _copied(initial)
    with call("tl.fori_loop") as graph:
        state, routine = _State(graph), Routine()
        first, end = (as_size(graph, described(graph, bound)) for bound in (start, stop))

        def iteration(index: Size, values: list[control.Carried]) -> list[Operand]:
            return state.leaves(_run(routine, body, traced(graph, index), state.tree(values)))

        results = control.for_loop(graph, first, end, state.leaves(initial), iteration)
        return tape().record(state.tree(results), fori_loop, start, stop, routine, initial)


def while_loop(condition: Callable[[_T], Any], body: Callable[[_T], _T], initial: _T) -> _T:
    """`while condition(value): value = body(value)`, from `initial` on."""
    if not is_tracing():
        while condition(_copied(initial)):
            initial = body(_copied(initial))
        return _copied(initial)
    with call("tl.while_loop") as graph:
        state, test, step = _State(graph), Routine(), Routine()
        results = control.while_loop(
            graph,
            state.leaves(initial),
            lambda values: _truth(graph, _run(test, condition, state.tree(values))),
            lambda values: state.leaves(_run(step, body, state.tree(values))),
        )
        return tape().record(state.tree(results), while_loop, test, step, initial)


def cond(
    condition: Any, then: Callable[..., _T], otherwise: Callable[..., _T], *operands: Any
) -> _T:
    """`then(*operands) if condition else otherwise(*operands)`"""
    if not is_tracing():
        return _copied((then if condition else otherwise)(*_copied(operands)))
    with call("tl.cond") as graph:
        state, truth = _State(graph), _truth(graph, condition)
        if isinstance(truth, int):
            return _copied((then if truth else otherwise)(*_copied(operands)))

        def arm(routine: Routine, function: Callable[..., _T]) -> list[Operand]:
            own = tape().run(routine, lambda: without_effects(function, *_copied(operands)))
            return state.leaves(own)

        yes, no = Routine(), Routine()
        results = control.branch(graph, truth, partial(arm, yes, then), partial(arm, no, otherwise))
        return tape().record(state.tree(results), cond, condition, yes, no)


def _run(routine: Routine, function: Callable[..., _T], *args: object) -> _T:
    return tape().run(routine, partial(without_effects, function), *args)


def _copied(tree: _T) -> _T:
    def copy(x: Any) -> object:
        if not isinstance(x, np.ndarray | TracedArray):
            return x
        array = cast(Any, x)
        return array.copy() if array.ndim else array[()]

    return map_leaves(copy, tree)


def _truth(graph: Graph, condition: object) -> Size:
    if isinstance(condition, TracedInteger):
        return condition.size_in(graph)
    x = operand(graph, described(graph, condition))
    flag = as_tensor(graph, x, BOOL) if isinstance(x, GraphArray) else np.asarray(x, bool)
    return as_size(graph, flag)


class _State:
    """What a loop or a branch yields. Every path must nest it as the first does."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nesting: tuple[Structure, list[bool]] | None = None

    def leaves(self, tree: object) -> list[Operand]:
        structure, leaves = flatten(described(self._graph, tree))
        nesting = structure, [leaf is None for leaf in leaves]
        if self._nesting not in (None, nesting):
            raise Refusal("every path must yield the same tuples, lists and dicts of values")
        self._nesting = nesting
        return [operand(self._graph, leaf) for leaf in leaves if leaf is not None]

    def tree(self, values: Sequence[control.Carried]) -> Any:
        assert self._nesting is not None
        (structure, gaps), rest = self._nesting, iter(values)
        return traced(self._graph, structure.filled(None if gap else next(rest) for gap in gaps))
