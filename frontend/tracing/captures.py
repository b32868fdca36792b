"""Copies a function so that traced arrays can index the arrays that it captures.

NumPy does not hand over `table[ids]`, `np.take(table, ids)` or `table.dot(x)` for a plain `table`.
The copy captures arrays of a subclass that does. Their values stay known, so they still serve as
shapes, masks and conditions.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, cast

import numpy as np

from .control_flow import asarray
from .tracer import Traced
from .trees import flatten

_LIBRARIES = {"numpy", "scipy", __name__.partition(".")[0], *sys.stdlib_module_names}
"""Their functions capture nothing of the user's, and may keep state in their globals."""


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


def with_traceable_captures(function: Callable[..., Any]) -> Callable[..., Any]:
    """Covers closures, globals and defaults, and those of the helper functions among them."""
    if isinstance(function, MethodType):
        return MethodType(with_traceable_captures(function.__func__), function.__self__)
    return _Copier().copy(function)


class _Copier:
    def __init__(self) -> None:
        self._copies: dict[int, Any] = {}
        """By the identity of the original, so that what was shared stays shared."""

    def copy(self, x: Any) -> Any:
        if id(x) not in self._copies:
            self._copies[id(x)] = x  # for a container that holds itself
            self._copies[id(x)] = self._new(x)
        return self._copies[id(x)]

    def _new(self, x: Any) -> Any:
        kind = cast(type[object], type(x))
        if kind is np.ndarray:
            return x.copy().view(_Captured)
        if kind is FunctionType:
            return self._function(x)
        if kind is dict:
            return {key: self.copy(item) for key, item in x.items()}
        if kind in (tuple, list) or hasattr(kind, "_make"):
            make: Any = getattr(x, "_make", x.__class__)
            return make(map(self.copy, x))
        return x

    def _function(self, old: FunctionType) -> FunctionType:
        if old.__globals__.get("__name__", "").partition(".")[0] in _LIBRARIES:
            return old
        cells = old.__closure__ or ()
        unfilled = [cell for cell in cells if id(cell) not in self._copies]
        self._copies.update((id(cell), CellType()) for cell in unfilled)
        if id(old.__globals__) not in self._copies:
            self._copies[id(old.__globals__)] = dict(old.__globals__)
        scope = self._copies[id(old.__globals__)]
        closure = tuple(self._copies[id(cell)] for cell in cells)
        new = self._copies[id(old)] = FunctionType(old.__code__, scope, old.__name__, None, closure)
        vars(new).update(vars(old))
        new.__defaults__ = self.copy(old.__defaults__)
        new.__kwdefaults__ = self.copy(old.__kwdefaults__)
        for cell in unfilled:
            with suppress(ValueError):  # the variable has no value yet
                self._copies[id(cell)].cell_contents = self.copy(cell.cell_contents)
        for name in _names(old.__code__):
            if name in old.__globals__:
                scope[name] = self.copy(old.__globals__[name])
        return new


def _names(code: CodeType) -> list[str]:
    """Those that may be globals, in nested functions too."""
    nested = (x for x in code.co_consts if isinstance(x, CodeType))
    return [*code.co_names, *(name for x in nested for name in _names(x))]
