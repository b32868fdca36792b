"""Finds the line of the user's Python program that an op comes from."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Generator, Iterator
from functools import lru_cache
from types import CodeType, FrameType

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, ModuleOp, StringAttr

from ..diagnostics import CompileError, Position

Location = LocationAttr | Position

_PLUMBING = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


class Locator:
    """Gives the location that was asked for, else that of the innermost caller outside here."""

    def __init__(self, given: Location | None = None) -> None:
        self._given = given

    def here(self) -> LocationAttr:
        location = self._given or position_outside(_PLUMBING)
        if not isinstance(location, Position):
            return location
        line, column = IntAttr(location.line), IntAttr(location.column)
        return FileLineColLoc(StringAttr(location.file), line, column)

    @contextlib.contextmanager
    def at(self, location: Location | None) -> Generator[None]:
        outer = self._given
        self._given = location or outer
        try:
            yield
        finally:
            self._given = outer

    def error(self, message: str) -> CompileError:
        marker = ModuleOp([])
        marker.location = self.here()
        return CompileError.at(marker, message)


def with_statement_frames() -> Iterator[FrameType]:
    """The caller, and while that is a `contextmanager` of the user's, the one that enters it."""
    yield (frame := _caller(_PLUMBING))
    while (outer := frame.f_back) and outer.f_code.co_filename == contextlib.__file__:
        yield (frame := _caller(_PLUMBING, outer))


def _caller(plumbing: tuple[str, ...], frame: FrameType | None = None) -> FrameType:
    """The innermost one whose file starts with none of these, else the outermost."""
    frame = frame or inspect.currentframe()
    assert frame is not None
    while frame.f_back is not None and frame.f_code.co_filename.startswith((__file__, *plumbing)):
        frame = frame.f_back
    return frame


def position_outside(plumbing: tuple[str, ...]) -> Position:
    frame = _caller(plumbing)
    # There is one position for each two bytes of code.
    column = _columns(frame.f_code)[frame.f_lasti // 2]
    return Position(frame.f_code.co_filename, frame.f_lineno, column)


@lru_cache(maxsize=256)
def _columns(code: CodeType) -> list[int]:
    return [(column or 0) + 1 for _, _, column, _ in code.co_positions()]
