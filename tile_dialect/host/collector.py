"""Keeps Python's garbage collector out of the way of a long job."""

from __future__ import annotations

import gc
from collections.abc import Generator
from contextlib import contextmanager

_ALLOCATIONS_PER_COLLECTION = 200_000


@contextmanager
def collecting_rarely() -> Generator[None]:
    """IR and traces are many small objects that live long, so the usual rate finds nothing."""
    usual, *older = gc.get_threshold()
    if not 0 < usual < _ALLOCATIONS_PER_COLLECTION:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, *older)
    try:
        yield
    finally:
        gc.set_threshold(usual, *older)
