"""Remembers what was worked out from an attribute, which never changes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from xdsl.ir import Attribute

_Result = TypeVar("_Result")
_MOST_ENTRIES = 4096


def cached_by_identity(read: Callable[[Attribute], _Result]) -> Callable[[Attribute], _Result]:
    """Hashing an attribute costs as much as reading it, and most ops share a few objects."""
    known: dict[int, tuple[Attribute, _Result]] = {}

    @wraps(read)
    def cached(attribute: Attribute) -> _Result:
        entry = known.get(id(attribute))
        if entry is None:
            if len(known) >= _MOST_ENTRIES:
                known.clear()
            # The entry holds the attribute, so that no other object can get its id.
            entry = known[id(attribute)] = attribute, read(attribute)
        return entry[1]

    return cached
