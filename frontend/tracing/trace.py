"""The trace that is under way, and the line of the user's function that it has reached."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Generator
from contextvars import ContextVar

import numpy as np

from ...tile_dialect.building.locations import position_outside
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note, Position
from ..arrays.graph import Graph
from ..arrays.tensor import Refusal

_PLUMBING = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    contextlib.__file__,
)

_graph = ContextVar[Graph | None]("graph", default=None)


def is_tracing() -> bool:
    return _graph.get() is not None


@contextlib.contextmanager
def tracing(graph: Graph) -> Generator[None]:
    token = _graph.set(graph)
    try:
        yield
    finally:
        _graph.reset(token)


@contextlib.contextmanager
def call(name: str, position: Position | None = None) -> Generator[Graph]:
    """One call by the user. Its ops get the user's line, and its errors that line and `name`."""
    graph, position = _graph.get(), position or user_position()
    try:
        if graph is None:
            raise Refusal("a traced array was kept after its function returned")
        with graph.located(position):
            yield graph
    except Refusal as refusal:
        raise error(name, str(refusal), *refusal.advice, position=position) from None


def error(name: str, message: str, *advice: str, position: Position | None = None) -> CompileError:
    notes = tuple(map(Note, advice))
    return CompileError(Diagnostic(f"{name}: {message}", position or user_position(), notes))


def user_position() -> Position:
    return position_outside(_PLUMBING)
