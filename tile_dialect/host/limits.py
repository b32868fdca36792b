"""How much one program may ask of this computer. docs/limits.md explains each limit."""

from __future__ import annotations

import sys
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from numbers import Integral

from xdsl.ir import Operation

from ..diagnostics import CompileError, Diagnostic, Note, Position, format_bytes, suggestion

_FRAMES_PER_LEVEL = 20
"""Of Python's stack, for each level of nesting: parsing and most walks recurse."""


class Limit(Enum):
    FILE_SIZE = 2 * 2**30, "bytes in a file"
    NESTING = 48, "regions inside one another"
    OPS = 1_000_000, "ops in a program"
    MEMORY = 8 * 2**30, "bytes that a run holds at once"
    STEPS = 500_000_000, "steps in a run"
    WHILE_STEPS = 3_000_000, "steps in an scf.while of over 1,000 iterations"
    RANKS = 1024, "ranks"

    def __init__(self, default: int, subject: str) -> None:
        self.default, self.subject = default, subject

    @property
    def keyword(self) -> str:
        return self.name.lower()

    @property
    def flag(self) -> str:
        return "--max-" + self.keyword.replace("_", "-")

    @property
    def current(self) -> int:
        return dict(_settings.get()).get(self, self.default)

    @property
    def ceiling(self) -> int:
        """Nested any deeper, a program may overflow the stack of Python itself."""
        return 500 if self is Limit.NESTING else sys.maxsize

    def spelled(self, amount: int) -> str:
        if self not in (Limit.FILE_SIZE, Limit.MEMORY):
            return f"{amount:,}"
        rounded, excess = format_bytes(amount), amount - self.current
        if excess > 0 and rounded == format_bytes(self.current):
            return f"{rounded} and {format_bytes(excess)}"
        return rounded

    def error(self, where: Operation | Position | None, fault: str, *notes: str) -> LimitError:
        position = Position.of(where) if isinstance(where, Operation) else where
        message = f"{fault}, and the limit is {self.spelled(self.current)}"
        advice = f"raise it with {self.flag}, or in Python with tl.limits({self.keyword}=...)"
        return LimitError(Diagnostic(message, position, tuple(map(Note, (*notes, advice)))))


class LimitError(CompileError):
    """The program may be right, but asks for more than a limit allows."""


def too_deep(function: Operation) -> LimitError:
    """For a run that has used up Python's stack, whose size follows the limit on nesting."""
    return Limit.NESTING.error(function, "calls nest too deeply")


_settings: ContextVar[tuple[tuple[Limit, int], ...]] = ContextVar("limits", default=())


@contextmanager
def limits(**amounts: float) -> Generator[None]:
    """Sets limits for a block of code, as in `with limits(steps=10**10):`.

    They are `file_size`, `nesting`, `ops`, `memory`, `steps`, `while_steps` and `ranks`.
    """
    token = _settings.set((*_settings.get(), *map(_setting, amounts, amounts.values())))
    depth = sys.getrecursionlimit()
    sys.setrecursionlimit(max(depth, _FRAMES_PER_LEVEL * Limit.NESTING.current))
    try:
        yield
    finally:
        sys.setrecursionlimit(depth)
        _settings.reset(token)


def _setting(keyword: str, amount: object) -> tuple[Limit, int]:
    known = {limit.keyword: limit for limit in Limit}
    if (limit := known.get(keyword)) is None:
        raise TypeError(f"there is no limit '{keyword}'{suggestion(keyword, known)}")
    if isinstance(amount, float) and amount.is_integer():  # as in 1e12
        amount = int(amount)
    if not isinstance(amount, Integral) or not 1 <= int(amount) <= limit.ceiling:
        raise ValueError(f"{keyword} must be an integer from 1 to {limit.ceiling}, not {amount!r}")
    return limit, int(amount)
