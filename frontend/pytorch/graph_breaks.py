"""Finds the places where `torch.compile` leaves part of a function to Python, and so to PyTorch."""

from __future__ import annotations

import os
import re
import warnings
from dataclasses import dataclass
from importlib import import_module
from itertools import dropwhile, takewhile
from traceback import FrameSummary, extract_stack
from typing import Any

from torch.fx import GraphModule

from ...tile_dialect.diagnostics import Diagnostic, Note, Position
from .origins import caller_position, is_users, position_among

_ATEN_OP = re.compile(r"\baten\.\w+")
_DYNAMO = os.path.join("torch", "_dynamo", "")
_WARNED: dict[Any, Any] = {}


@dataclass(frozen=True)
class GraphBreak:
    reason: str
    position: Position

    @staticmethod
    def of(reason: Any) -> GraphBreak:
        """From Dynamo's record of one."""
        return GraphBreak(reason.reason, _position(reason.user_stack))

    def report(self) -> list[Diagnostic]:
        """Gives an error if it is for an op, which PyTorch would then run. Otherwise it warns."""
        at, summary = self.position, self.reason.partition("\n")[0]
        if op := _ATEN_OP.search(self.reason):
            note = Note(f"torch.compile cannot capture it: {summary}")
            return [Diagnostic(f"{op[0]}: this op is not supported", at, (note,))]
        warn_of_host("breaks the graph here", summary, at)
        return []


def warn_of_host(event: str, reason: str, at: Position) -> None:
    message = (
        f"torch.compile {event}{f' ({reason})' * bool(reason)}, and what it leaves out runs on the "
        "host, not on the simulator; fullgraph=True forbids that"
    )
    warnings.warn_explicit(message, RuntimeWarning, at.file, at.line, registry=_WARNED)


def breaks_around(source: GraphModule) -> list[GraphBreak]:
    """The one before a graph that has just been captured, and the one that ends it."""
    ending: Any = getattr(source, "compile_subgraph_reason", None)
    if ending is None:
        return []
    found = [GraphBreak.of(ending)] if ending.graph_break else []
    # A backend never hears of a part that has no ops, or of a function that Dynamo gives up on. But
    # if all is well, none of the user's code is running between `torch.compile` and the capture.
    # A backend of the user's that wraps ours runs after the capture.
    capturing = dropwhile(lambda frame: _DYNAMO not in frame.filename, reversed(extract_stack()))
    inside = takewhile(lambda frame: frame.name != "compile_wrapper", capturing)
    caller = next((frame for frame in inside if is_users(frame.filename)), None)
    return found if caller is None else [_break_in(caller, ending), *found]


def _break_in(caller: FrameSummary, ending: object) -> GraphBreak:
    for known in reversed(import_module("torch._dynamo.utils").graph_break_reasons):
        lines = {(frame.filename, frame.lineno) for frame in known.user_stack}
        if known is not ending and (caller.filename, caller.lineno) in lines:
            return GraphBreak.of(known)
    return GraphBreak(f"it cannot capture all of {caller.name}", _position([caller]))


def _position(stack: list[FrameSummary]) -> Position:
    frames = ((frame.filename, frame.lineno or 1) for frame in stack if is_users(frame.filename))
    return position_among(frames) or caller_position()
