"""Where in the user's program a node of an FX graph comes from, and what it is called there."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterable, Mapping
from traceback import extract_stack
from typing import Any

import torch
from torch.fx import Node
from torch.fx.traceback import get_current_meta

from ...tile_dialect.diagnostics import Position

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
_PLUMBING = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(__file__) + os.sep,
    "<eval_with_key>",
)


def is_users(file: str) -> bool:
    return not file.startswith(_PLUMBING)


def position_among(frames: Iterable[tuple[str, int]]) -> Position | None:
    """The innermost file and line that is not PyTorch's, else the innermost."""
    ordered = sorted(frames, key=lambda frame: is_users(frame[0]))
    if not ordered:
        return None
    file, line = ordered[-1]
    text = linecache.getline(file, line)
    return Position(file, line, len(text) - len(text.lstrip()) + 1)


def caller_position() -> Position:
    position = position_among((frame.filename, frame.lineno or 1) for frame in extract_stack())
    assert position is not None
    return position


def position_of(node: Node) -> Position | None:
    return _position_in(node.meta)


def traced_position() -> Position:
    """That of the node which PyTorch is tracing."""
    return _position_in(get_current_meta()) or caller_position()


def _position_in(meta: Mapping[str, Any]) -> Position | None:
    frames = _FRAME.findall(meta.get("stack_trace") or "")
    return position_among((file, int(line)) for file, line in frames)


def name_of(node: Node) -> str:
    """That of its op, and of the call that the user wrote if that is another."""
    packet = getattr(node.target, "overloadpacket", None)
    own = str(packet) if packet else getattr(node.target, "__name__", str(node.target))
    sources = node.meta.get("source_fn_stack")
    written = node.meta.get("torch_fn", ("", ""))[1].rpartition(".")[2]
    if sources and not written:
        written = getattr(sources[-1][1], "__name__", str(sources[-1][1]))
    written = written.removesuffix(".default")
    return own if not written or written in own else f"{own} (from {written})"
