"""Finds the places where `torch.compile` leaves part of a function to Python, and so to PyTorch."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from traceback import FrameSummary
from typing import Any

from torch.fx import GraphModule

from ...tile_dialect.diagnostics import Diagnostic, Note, Position
from .internals import BreakRecord, ending_of, frames_inside_compile, recorded_breaks
from .origins import caller_position, is_users, position_among

_ATEN_OP = re.compile(r"\baten\.\w+")
_WARNED: dict[Any, Any] = {}


@dataclass(frozen=True)
class GraphBreak:
    reason: str
    position: Position

    @staticmethod
    def of(record: BreakRecord) -> GraphBreak:
        return GraphBreak(record.reason, _position(record.user_stack))

    def report(self) -> list[Diagnostic]:
        """Gives an error if it is for an op, which PyTorch would then run. Otherwise it warns."""
        at, summary = self.position, self.reason.partition("\n")[0]
        if op := _ATEN_OP.search(self.reason):
            note = Note(f"torch.compile cannot capture it: {summary}")
            return [Diagnostic(f"{op[0]}: this op is not supported", at, (note,))]
        message = (
            f"torch.compile breaks the graph here ({summary}), and what it leaves out runs on the "
            "host, not on the simulator; fullgraph=True forbids that"
        )
        warnings.warn_explicit(message, RuntimeWarning, at.file, at.line, registry=_WARNED)
        return []


def breaks_around(source: GraphModule) -> list[GraphBreak]:
    """The one before a graph that has just been captured, and the one that ends it."""
    if (ending := ending_of(source)) is None:
        return []
    found = [GraphBreak.of(ending)] if ending.graph_break else []
    # A backend never hears of a part that has no ops, or of a function that Dynamo gives up on. But
    # if all is well, none of the model's code is running between `torch.compile` and the capture.
    callers = (x for x in frames_inside_compile() if is_users(x.filename) or x.name == "forward")
    caller = next(callers, None)
    return found if caller is None else [_break_in(caller, ending), *found]


def _break_in(caller: FrameSummary, ending: BreakRecord) -> GraphBreak:
    for known in reversed(recorded_breaks()):
        lines = {(frame.filename, frame.lineno) for frame in known.user_stack}
        if known is not ending and (caller.filename, caller.lineno) in lines:
            return GraphBreak.of(known)
    return GraphBreak(f"it cannot capture all of {caller.name}", _position([caller]))


def _position(stack: list[FrameSummary]) -> Position:
    frames = ((frame.filename, frame.lineno or 1) for frame in stack if is_users(frame.filename))
    return position_among(frames) or caller_position()
