"""Finds what a Python function can read and write besides its locals.

That is its closure, defaults and globals, and onward from them: items, attributes, and the same for
the functions among them. Of a module or a class, only the attributes that this code names count.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import filterfalse
from types import (
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeGuard, cast
from warnings import catch_warnings

PACKAGE = __name__.partition(".")[0]
_LIBRARIES = {"numpy", "scipy", "xdsl", "torch", "jax", PACKAGE, *sys.stdlib_module_names}
"""Their functions capture nothing of the user's, and may keep state in their globals."""

_WRAPPED: dict[object, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    partial: ("func", "args", "keywords"),
}

_IMMUTABLE_TYPE = 1 << 8
"""The flag of classes that are written in C."""

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})


@dataclass(frozen=True)
class Place:
    """Where a value is held."""

    holder: Any
    key: Any
    is_item: bool
    name: str
    """The variable through which the user's code gets there."""

    def set(self, value: object) -> None:
        """Goes past the methods of a subclass, which may be frozen or count its writes."""
        if self.is_item:
            base: Any = next(filter(partial(isinstance, self.holder), (dict, list, deque)))
            base.__setitem__(self.holder, self.key, value)
        else:
            base = type if isinstance(self.holder, type) else object
            base.__setattr__(self.holder, self.key, value)


Held = tuple[Place | None, object]
"""A value, and its place unless that cannot be written."""


class Reach:
    """Visits each object once. More objects can be added while it runs."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._pending = deque[tuple[str, object]](("an argument", root) for root in roots)
        self._seen: dict[int, object] = {}
        self._names = {"__call__", "__wrapped__"}
        self._namespaces: list[tuple[str, Any, set[str]]] = []
        """Modules and classes, each with the names that have been looked up in it."""

    def add(self, name: str, value: object) -> None:
        self._pending.append((name, value))

    def __iter__(self) -> Iterator[tuple[str, Place | None, object]]:
        """Each value that something holds, with the name of the variable that leads to it."""
        while self._pending:
            while self._pending:
                name, x = self._pending.popleft()
                if id(x) not in self._seen:
                    self._seen[id(x)] = x
                    yield from self._followed(name, list(self._held_by(name, x)))
            for name, namespace, known in self._namespaces:
                yield from self._followed(name, list(self._named_in(name, namespace, known)))

    def _followed(self, name: str, held: list[Held]) -> Iterator[tuple[str, Place | None, object]]:
        for place, value in held:
            own = name if place is None else place.name
            if type(value) not in ATOMS:
                self.add(own, value)
            yield own, place, value

    def _held_by(self, name: str, x: Any) -> Iterator[Held]:
        kind = cast(Any, type(x))
        if issubclass(kind, ModuleType | type):
            owners = [x] if issubclass(kind, ModuleType) else filterfalse(is_library, x.__mro__)
            self._namespaces += [(name, owner, set[str]()) for owner in owners]
            return
        yield from self._captured_by(x) if is_users(x) else _items(name, x)
        yield from ((None, getattr(x, key)) for key in _WRAPPED.get(kind, ()))
        attributes: dict[str, object] = vars(x) if kind.__dictoffset__ else {}
        if not is_library(kind) or kind in (FunctionType, SimpleNamespace):
            for key, value in attributes.copy().items():
                yield Place(attributes, key, True, name), value
            yield from _slots(name, x)
            yield None, kind
        elif "__wrapped__" in attributes:
            yield None, attributes["__wrapped__"]

    def _captured_by(self, function: FunctionType) -> Iterator[Held]:
        code, scope = function.__code__, function.__globals__
        self._names.update(names := names_in(code))
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # the variable has no value yet
                yield Place(cell, "cell_contents", False, f"'{name}'"), cell.cell_contents
        for name in names:
            if name in scope:
                yield Place(scope, name, True, f"'{name}'"), scope[name]
        for key in ("__defaults__", "__kwdefaults__"):
            yield Place(function, key, False, "a default argument"), getattr(function, key)

    def _named_in(self, name: str, namespace: Any, known: set[str]) -> Iterator[Held]:
        own = cast(Mapping[str, object], vars(namespace))
        wanted = set(self._names)
        if isinstance(namespace, type):  # operators call methods without naming them
            wanted |= {key for key in own if key.startswith("__") and callable(own[key])}
        for key in sorted(wanted - known):
            known.add(key)
            if key not in own and "__getattr__" in own and isinstance(namespace, ModuleType):
                with suppress(AttributeError, ImportError), catch_warnings(action="ignore"):
                    getattr(namespace, key)  # imports a submodule, as np.random
            if key in own:
                yield Place(namespace, key, False, name), own[key]


def is_flat(x: Any) -> bool:
    """Whether it is a container of atoms alone. A vocabulary is too large to visit one by one."""
    kind = cast(Any, type(x))
    return kind in (tuple, list, dict) and ATOMS.issuperset(
        map(type, x.values() if kind is dict else x)
    )


def _items(name: str, x: Any) -> Iterator[Held]:
    kind = cast(Any, type(x))
    if is_flat(x):
        return
    if issubclass(kind, tuple):
        yield from ((None, value) for value in x)
    elif issubclass(kind, dict | list | deque):
        # It is copied, since another thread may add to it.
        items = dict[object, object].copy(x).items() if issubclass(kind, dict) else enumerate([*x])
        yield from ((Place(x, key, True, name), value) for key, value in items)


def _slots(name: str, x: object) -> Iterator[Held]:
    for owner in filterfalse(is_library, type(x).__mro__):
        for key, member in vars(owner).items():
            if isinstance(member, MemberDescriptorType) and hasattr(x, key):
                yield Place(x, key, False, name), getattr(x, key)


def is_users(x: object) -> TypeGuard[FunctionType]:
    """Whether it is a function of the user's."""
    return type(x) is FunctionType and not _is_library(x.__globals__.get("__name__"))


def is_library(kind: Any) -> bool:
    """A class that `exec` or `make_dataclass` has made names a library that does not have it."""
    is_there = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return _is_library(kind.__module__) and (is_there or bool(kind.__flags__ & _IMMUTABLE_TYPE))


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """Those of globals and attributes, in nested functions too."""
    nested = (name for x in code.co_consts if isinstance(x, CodeType) for name in names_in(x))
    return tuple(dict.fromkeys((*code.co_names, *nested)))
