"""The dialects that our programs are written in."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects import get_all_dialects

from ..tile_dialect.ops import Tile
from .npu import Npu


def new_context() -> Context:
    """A context with our dialects, which loads any of xDSL's when it is first used."""
    ctx = Context()
    for name, load in get_all_dialects().items():
        ctx.register_dialect(name, load)
    ctx.load_dialect(Tile)
    ctx.load_dialect(Npu)
    return ctx
