"""Remembers what was worked out from an attribute, which never changes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

from xdsl.ir import Attribute

_Result = TypeVar("_Result")


def cached_on_attribute(read: Callable[[Attribute], _Result]) -> Callable[[Attribute], _Result]:
    """Keeps the result in the attribute, as `cached_property` would.

    Hashing an attribute costs as much as reading it, and a table of fixed size would make a long
    leaf slower per op than a short one.
    """
    key = f"{read.__module__}.{read.__name__}"

    @wraps(read)
    def cached(attribute: Attribute) -> _Result:
        known = cast("dict[str, _Result]", attribute.__dict__)
        if key not in known:
            known[key] = read(attribute)
        return known[key]

    return cached
