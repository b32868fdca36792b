"""The way from one memory of a chip to another."""

from __future__ import annotations

from functools import cache

from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware.units import Core, Space
from ...tile_dialect.ops.copy import move_between

WORKING_SPACES = (Space.UB, Space.L1)
"""Where a tile can be cut, reshaped and assembled, and from where it can go to gm and back."""


@cache
def route(chip: Chip, source: Space, target: Space) -> tuple[Space, ...] | None:
    """The spaces after `source` on a shortest way to `target`. It never passes through gm."""
    ways: list[tuple[Space, ...]] = [(source,)]
    for way in ways:
        for start, end in chip.paths:
            if start is way[-1] and _has_copy(start, end):
                if end is target:
                    return (*way[1:], end)
                if end is not Space.GM and end not in way:
                    ways.append((*way, end))
    return None


def landing(space: Space) -> Space:
    """Where a load arrives that is meant for `space`. Only l1 puts a matrix into fractals."""
    return Space.L1 if space.core is Core.AIC else space


def can_store(chip: Chip, space: Space | None) -> bool:
    return (space, Space.GM) in chip.paths


def _has_copy(source: Space, target: Space) -> bool:
    if source is Space.GM:
        return landing(target) is target
    return target is Space.GM or move_between(source, target) is not None
