"""Where in the user's program a node of an FX graph comes from, and what it is called there."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from traceback import extract_stack

import torch
from torch.fx import Node
from torch.fx.traceback import get_current_meta

from ...tile_dialect.diagnostics import Position
from ...tile_dialect.origins import Origin

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in ', re.MULTILINE)
_VARIABLE = re.compile(r"^[LG]\['(\w+)'\]")
_OPERATORS = {
    "truediv": "div",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "iadd": "add_",
    "isub": "sub_",
    "imul": "mul_",
    "itruediv": "div_",
}
"""Python's operators that ATen has by another name."""
_KEY = "tilec.origin"
_DYNAMO = os.path.join("torch", "_dynamo", "")
"""Its frames are all that a strict export keeps for a module of PyTorch's own."""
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


def traced_position() -> Position:
    """That of the node which PyTorch is tracing."""
    return _position_in(get_current_meta().get("stack_trace")) or caller_position()


@lru_cache(maxsize=1024)
def _position_in(stack_trace: str | None) -> Position | None:
    frames = _FRAME.findall(stack_trace or "")
    return position_among((file, int(line)) for file, line in frames if _DYNAMO not in file)


def exported_origin(node: Node) -> Origin:
    """Of a node that `torch.export` has made."""
    return Origin(_path_of(node), _op_of(node), _position_in(node.meta.get("stack_trace")))


def captured_origins(nodes: Iterable[Node]) -> dict[Node, Origin]:
    """Of those that Dynamo has made. An `op` is empty where ATen has none by the call's name.

    Dynamo's paths start with a variable. That is left out if it is the only one, as `self` is.
    """
    paths = {node: _VARIABLE.sub(r"\1", _path_of(node)) for node in nodes}
    has_one_root = len({path.partition(".")[0] for path in paths.values() if path}) == 1
    origins: dict[Node, Origin] = {}
    for node, path in paths.items():
        name = getattr(node.target, "__name__", str(node.target)).partition(".")[0]
        name = _OPERATORS.get(name, name)
        is_aten = hasattr(getattr(torch.ops.aten, name, None), "overloads")
        scope = path.partition(".")[2] if has_one_root else path
        position = _position_in(node.meta.get("stack_trace"))
        origins[node] = Origin(scope, f"aten.{name}" if is_aten else "", position)
    return origins


def _path_of(node: Node) -> str:
    modules = node.meta.get("nn_module_stack")
    return next(reversed(modules.values()))[0] if modules else ""


def _op_of(node: Node) -> str:
    packet = getattr(node.target, "overloadpacket", None)
    return str(packet) if packet else getattr(node.target, "__name__", str(node.target))


def record_origin(node: Node, origin: Origin) -> None:
    """PyTorch passes this entry of a node's `meta` on to all that it decomposes the node into."""
    node.meta["custom"] = {_KEY: origin}


def origin_of(node: Node) -> Origin:
    """Of a node of the decomposed graph."""
    origin: Origin = node.meta.get("custom", {}).get(_KEY, Origin("", "", None))
    return origin if origin.op else origin._replace(op=_op_of(node))


def name_of(node: Node) -> str:
    """That of its op, and of the call that the user wrote if that is another."""
    own, written = _op_of(node), origin_of(node).op.rpartition(".")[2]
    if written in own and (calls := node.meta.get("source_fn_stack")):
        written = getattr(calls[-1][1], "__name__", str(calls[-1][1]))
    return own if written.rstrip("_") in own else f"{own} (from {written})"
