"""Lets traced arrays index the arrays that a function captures.

NumPy does not hand over `table[ids]`, `np.take(table, ids)` or `table.dot(x)` for a plain `table`.
So while the function runs, each array that it can reach is replaced by a view of a subclass that
does. The view shares the array's memory, so it is read and written as the array would be.

Python's `type` asks no object for its class, and is replaced likewise where the function calls it.
"""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from threading import RLock
from types import CodeType
from typing import Any, cast

import numpy as np

from .control_flow import asarray
from .reach import Place, Reach, is_users
from .tracer import Traced
from .trees import flatten

_LOCK = RLock()
"""Two threads may trace functions that capture the same array."""


def _has_traced(x: Any) -> bool:
    def ends(leaf: Any) -> tuple[object, ...]:
        given: Any = leaf
        return (given.start, given.stop, given.step) if isinstance(leaf, slice) else (leaf,)

    return any(isinstance(end, Traced) for leaf in flatten(x)[1] for end in ends(leaf))


def _handing_over(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: object, **kwargs: object) -> Any:
        if _has_traced((args, kwargs)):
            return getattr(asarray(self), name)(*args, **kwargs)
        return getattr(np.ndarray, name)(self, *args, **kwargs)

    return method


class _Captured(np.ndarray[Any, Any]):
    """Becomes a traced constant in a method that is given a traced value."""

    __getitem__ = _handing_over("__getitem__")
    take, dot, clip = _handing_over("take"), _handing_over("dot"), _handing_over("clip")

    def __array_wrap__(self, array: Any, context: Any = None, is_scalar: bool = False, /) -> Any:
        """NumPy would keep the sum of a subclass an array."""
        return array[()] if is_scalar else super().__array_wrap__(array, context, is_scalar)


class _ActingAsType(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        kind = cast(Any, type)(*args, **kwargs)
        if len(args) == 1 and issubclass(kind, Traced):
            return args[0].__class__
        return np.ndarray if kind is _Captured else kind

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, type)


class _Type(type, metaclass=_ActingAsType):
    """`type`, but for a stand-in it gives the class that it stands for."""


@contextmanager
def traceable_captures(
    roots: Sequence[object], stand_in: Callable[[object], object | None]
) -> Generator[None]:
    """Covers all that can be reached from `roots`, a function and its arguments.

    What has a `stand_in` is replaced by that.
    """
    views: dict[int, tuple[object, object]] = {}
    """By the identity of each original: itself, and what replaces it."""

    def lent(x: Any) -> object:
        if id(x) not in views:
            if (new := stand_in(x)) is None:
                new = x.view(_Captured) if type(x) is np.ndarray else _in_tuple(lent, x)
            if new is x:
                return x
            views[id(x)] = x, new
        return views[id(x)][1]

    def restored(x: Any) -> object:
        if id(x) in originals:
            return originals[id(x)]
        return x.view(np.ndarray) if type(x) is _Captured else _in_tuple(restored, x)

    with _LOCK:
        held = [(place, x) for _, place, x in Reach(roots)]
        functions = (x for x in (*roots, *(x for _, x in held)) if is_users(x))
        scopes = [x.__globals__ for x in functions if _calls_type(x.__code__)]
        try:
            _replace(held, lent)
            for scope in scopes:
                scope.setdefault("type", _Type)
            yield
        finally:
            for scope in scopes:
                if scope.get("type") is _Type:
                    del scope["type"]
            # The function may have moved the views, or stored arrays that it has made from them.
            originals = {id(new): old for old, new in views.values()}
            if views:
                holders = [x for _, x in held if not issubclass(type(x), np.ndarray)]
                _replace([(place, x) for _, place, x in Reach([*roots, *holders])], restored)


def _replace(held: Sequence[tuple[Place | None, object]], change: Callable[[Any], object]) -> None:
    for place, old in held:
        if place is not None and (new := change(old)) is not old:
            place.set(new)


def _in_tuple(change: Callable[[Any], object], x: Any) -> object:
    """A tuple cannot be written, so it is replaced if one of its items is."""
    kind = cast(Any, type(x))
    if kind is not tuple and not (tuple in kind.__mro__ and hasattr(kind, "_make")):
        return x
    items = list(map(change, x))
    return x if all(map(operator.is_, items, x)) else getattr(kind, "_make", tuple)(items)


@lru_cache(maxsize=1024)
def _calls_type(code: CodeType) -> bool:
    loads = (x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL")
    return "type" in loads or any(_calls_type(x) for x in code.co_consts if type(x) is CodeType)
