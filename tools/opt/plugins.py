"""Loads the passes of a user's Python file, and reports its errors at its own lines."""

from __future__ import annotations

import inspect
import os
import sys
import traceback
from collections.abc import Container, Generator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from xdsl.passes import ModulePass
from xdsl.utils.exceptions import ShrinkException

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note, Position
from ...transforms.authoring.pipeline import StandIn
from ..command import TRACEBACK_VARIABLE, Sources

_LIBRARIES = ("tilec", "xdsl")


class Plugins:
    """The plug-ins of one command."""

    def __init__(self, sources: Sources, reserved: Container[str]) -> None:
        self.passes: dict[str, ModulePass | type[ModulePass]] = {}
        """An object is a pass that is ready made, and so takes no options."""
        self._sources, self._reserved = sources, reserved
        self._files: dict[Path, str] = {}
        self._paths: dict[str, str] = {}

    def load(self, path: str) -> None:
        """Runs the file, and registers the passes that it names. Raises `CompileError`."""
        file = Path(os.path.realpath(path))
        if file in self._files:
            return
        self._files[file] = path
        module = ModuleType(f"tilec_plugin_{len(self._files)}")
        module.__file__ = str(file)
        # Dataclasses and xDSL's options look the module up by name, and it may import a sibling.
        sys.modules[module.__name__] = module
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
        text = self._sources.read(path).text
        with self.reporting(Position(path, 1, 1)):
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))
        found = [offered for value in vars(module).values() if (offered := _as_pass(value))]
        if not found:
            advice = "use @rewrite, or give a subclass of xDSL's ModulePass a `name` and an `apply`"
            message = "this plug-in defines no pass"
            raise CompileError(Diagnostic(message, Position(path, 1, 1), (Note(advice),)))
        for offered in found:
            self._register(offered, path)

    def _register(self, offered: ModulePass | type[ModulePass], path: str) -> None:
        name = offered.name
        known = self.passes.setdefault(name, offered)
        self._paths[name] = path
        if name in self._reserved or _class_of(known) is not _class_of(offered):
            message = f"there is a pass named '{name}' already"
            raise CompileError(Diagnostic(message, self.position_of(offered)))

    def position_of(self, step: ModulePass | type[ModulePass]) -> Position | None:
        """Where a pass is written, if it comes from a plug-in."""
        if isinstance(step, StandIn):
            step = step.replacement
        for method in ("rewrite", "apply"):
            code = getattr(getattr(step, method, None), "__code__", None)
            if code is not None and code.co_filename in self._files.values():
                return Position(code.co_filename, code.co_firstlineno, 1)
        return Position(self._paths[step.name], 1, 1) if step.name in self._paths else None

    @contextmanager
    def reporting(self, fallback: Position | None) -> Generator[None]:
        """Turns an exception into a `CompileError` at the last plug-in line that it went through.

        One that went through none is put at `fallback`, or left alone if that is None.
        """
        try:
            yield
        except (ShrinkException, BrokenPipeError):
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename in self._files.values()]
            # A pass that raises this itself is refusing the program, and knows the line at fault.
            is_refusal = isinstance(error, CompileError) and (not own or own[-1] is frames[-1])
            if is_refusal or not (own or fallback) or os.environ.get(TRACEBACK_VARIABLE):
                raise
            position = _position_of(own[-1]) if own else fallback
            raise CompileError(*_explain(error, position)) from None


def _position_of(frame: traceback.FrameSummary) -> Position:
    return Position(frame.filename, frame.lineno or 1, (frame.colno or 0) + 1)


def _explain(error: BaseException, position: Position | None) -> list[Diagnostic]:
    notes = tuple(map(Note, getattr(error, "__notes__", ())))
    if isinstance(error, CompileError):
        first, *others = error.diagnostics
        origin = [Note("in the program, that is here", first.position)] if first.position else notes
        return [replace(first, position=position, notes=(*origin, *first.notes)), *others]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        position, message = Position(error.filename, error.lineno, error.offset or 1), error.msg
    return [Diagnostic(type(error).__name__ + f": {message}" * bool(message), position, notes)]


def _class_of(value: ModulePass | type[ModulePass]) -> type[ModulePass]:
    return value if isinstance(value, type) else type(value)


def _as_pass(value: object) -> ModulePass | type[ModulePass] | None:
    """`value` if it is a pass with a name of its own, and not one that a library brings."""
    if isinstance(value, ModulePass) or (isinstance(value, type) and issubclass(value, ModulePass)):
        kind = _class_of(value)
        is_imported = kind.__module__.partition(".")[0] in _LIBRARIES
        if "name" in vars(kind) and not is_imported and not inspect.isabstract(kind):
            return value
    return None
