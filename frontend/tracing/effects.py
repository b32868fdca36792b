"""Refuses a side effect in the body of a loop or the arm of a branch.

Python runs such a function when it is traced, however often the kernel will. That is the same thing
exactly if it leaves all that it can reach as it found it.
"""

from __future__ import annotations

import gc
import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from io import IOBase
from itertools import chain, zip_longest
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar, cast
from warnings import catch_warnings

import numpy as np

from ..arrays.tensor import Refusal
from .reach import ATOMS, PACKAGE, Reach, is_flat, is_library
from .tracer import Traced
from .trees import flatten

_T = TypeVar("_T")

_WITHOUT_HIDDEN_STATE = (dict, list, tuple, deque, type, FunctionType, CodeType, ModuleType, IOBase)
"""A file has some, but what is printed changes no result."""


def without_effects(function: Callable[..., _T], *args: object) -> _T:
    """`function(*args)`. It may change the arrays and containers among them, which are copies."""
    roots = [function, *(x for x in flatten(args)[1] if not isinstance(x, np.ndarray))]
    before = list(_state(roots))
    result = function(*args)
    for old, new in zip_longest(before, _state(roots)):
        if old != new:
            raise Refusal(
                f"its function changes {(new or old)[0]}, which Python would do once, "
                "however often the kernel runs that function",
                "carry the value through the loop or return it from the branch, "
                "or use Python's own `for` or `if`",
            )
    return result


def _state(roots: Sequence[object]) -> Iterator[tuple[str, object]]:
    """A summary of each value that can be reached, with the variable that leads there."""
    reach, opened = Reach(roots), dict[int, object]()
    for name, place, value in chain((("an argument", None, x) for x in roots), reach):
        yield name, (place and place.key, _summary(value))
        if id(value) not in opened and (hidden := _hidden_state(value)):
            opened[id(value)] = value
            reach.add(name, hidden)


def _summary(x: Any) -> object:
    kind = cast(Any, type(x))
    if kind in ATOMS:
        return repr(x) if kind in (float, complex) else (kind, x)  # a NaN equals nothing
    if issubclass(kind, np.ndarray | np.generic):
        return x.shape, x.dtype, hashlib.sha256(x.tobytes()).digest()
    if is_flat(x):
        return repr(x)
    if issubclass(kind, dict | list | deque):
        return len(x)
    if issubclass(kind, Traced):
        return x.number
    return x.__code__ if kind is FunctionType else x if issubclass(kind, type) else kind


def _hidden_state(x: Any) -> Sequence[object]:
    """What a library's object keeps to itself, such as the position of an iterator."""
    kind = cast(Any, type(x))
    if kind in ATOMS or issubclass(kind, (*_WITHOUT_HIDDEN_STATE, np.ndarray, np.generic)):
        return ()
    if not is_library(kind) or kind.__module__.partition(".")[0] == PACKAGE:
        return ()
    try:
        with catch_warnings(action="ignore"):
            return [x.__reduce_ex__(2)[:3]]  # the rest are new iterators over its items
    except Exception:  # each class has its own way to say that it cannot be pickled
        position = getattr(getattr(x, "gi_frame", None), "f_lasti", None)
        return [repr(x), position, *gc.get_referents(x)]
