"""Keeps BLAS on one thread while a program runs.

A tile's matmul is too small to share out. On a busy machine the threads spend far longer waiting
for one another than multiplying, and a run can take thirty times as long.
"""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any


@cache
def _controller() -> Any:
    import_module("numpy")  # the controller sees only the libraries that are loaded
    return import_module("threadpoolctl").ThreadpoolController()


def single_threaded() -> AbstractContextManager[object]:
    return _controller().limit(limits=1, user_api="blas")
