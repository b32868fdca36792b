"""Finds the line of the user's Python program that an op comes from."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Generator
from types import CodeType

from xdsl.dialects.builtin import (
    FileLineColLoc,
    IntAttr,
    LocationAttr,
    ModuleOp,
    StringAttr,
    UnknownLoc,
)

from ..diagnostics import CompileError, Position

Location = LocationAttr | Position

_PLUMBING = (os.path.dirname(__file__) + os.sep, contextlib.__file__)


class Locator:
    """Gives the location that was asked for, else that of the innermost caller outside here."""

    def __init__(self, given: Location | None = None) -> None:
        self._given = given
        self._columns: dict[CodeType, list[int]] = {}

    def here(self) -> LocationAttr:
        location = self._given or self._caller()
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

    def _caller(self) -> Location:
        frame = inspect.currentframe()
        while frame is not None and frame.f_code.co_filename.startswith(_PLUMBING):
            frame = frame.f_back
        if frame is None:
            return UnknownLoc()
        code = frame.f_code
        if code not in self._columns:
            self._columns[code] = [(column or 0) + 1 for _, _, column, _ in code.co_positions()]
        # There is one position for each two bytes of code.
        return Position(code.co_filename, frame.f_lineno, self._columns[code][frame.f_lasti // 2])
