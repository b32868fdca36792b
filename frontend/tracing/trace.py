"""The trace that is under way, and the line of the user's function that it has reached."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from contextvars import ContextVar
from dataclasses import dataclass, field

import numpy as np

from ...tile_dialect.building.locations import position_outside
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note, Position
from ...tile_dialect.origins import Origin
from ..arrays.graph import Graph
from ..arrays.tensor import Refusal
from .tape import Tape

_PLUMBING = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.__file__,
)


@dataclass
class _Trace:
    graph: Graph
    tape: Tape
    errors: list[CompileError] = field(default_factory=list[CompileError])


_trace = ContextVar[_Trace | None]("trace", default=None)


def is_tracing() -> bool:
    return _trace.get() is not None


@contextlib.contextmanager
def tracing(graph: Graph, tape: Tape) -> Generator[None]:
    token = _trace.set(trace := _Trace(graph, tape))
    try:
        yield
    finally:
        _trace.reset(token)
    # Where the function has caught one, it has taken a path that it would not on plain arrays.
    for caught in trace.errors:
        raise caught


def tape() -> Tape:
    trace = _trace.get()
    assert trace is not None
    return trace.tape


def noted(failure: CompileError) -> CompileError:
    """Makes the trace fail, even if the user's function catches the error."""
    if (trace := _trace.get()) is not None:
        trace.errors.append(failure)
    return failure


@contextlib.contextmanager
def call(name: str, position: Position | None = None) -> Generator[Graph]:
    """One call by the user. Its ops and its errors get the user's line and `name`."""
    trace, position = _trace.get(), position or user_position()
    try:
        if trace is None:
            raise Refusal("a traced array was kept after its function returned")
        with trace.graph.made_for(Origin("", name, position)):
            yield trace.graph
    except Refusal as refusal:
        raise noted(error(name, str(refusal), *refusal.advice, position=position)) from None


def error(name: str, message: str, *advice: str, position: Position | None = None) -> CompileError:
    notes = tuple(map(Note, advice))
    return CompileError(Diagnostic(f"{name}: {message}", position or user_position(), notes))


def user_position() -> Position:
    return position_outside(_PLUMBING)
