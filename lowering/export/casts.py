"""The rounding that a cast asks of a target."""

from __future__ import annotations

from .uses import Use


def rounding(use: Use) -> str | None:
    """One of `rounding.MODES` but "none". None if there is nothing to round."""
    source, target, mode = use.dtype, use.out.dtype, use.option("mode")
    if source is target:
        return mode if mode != "none" and source.is_float and source.bits == 32 else None
    if not source.is_float and not target.is_float:
        return None
    if target.is_float and target.bits > source.bits:
        return None
    return mode if mode != "none" else "rint" if target.is_float else "trunc"
