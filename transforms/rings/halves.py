"""Finds the products whose two halves one store can send: it takes l0c only as it was written."""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from ...tile_dialect.ops.copy_special import L0cCopyUbDualDstOp
from ...tile_dialect.ops.sync import SUB_BLOCK
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.types.indices import Indices, fold
from ...tile_dialect.types.shaped import Shaped
from .messages import Messages, Ring, are_halves


class Halves(NamedTuple):
    """Two rings that lie side by side in each slot of one memory."""

    first: Ring
    second: Ring
    axis: int


def find_halves(found: Messages) -> dict[TransferOp, tuple[Halves, TransferOp]]:
    """For each copy that sends a first half: its rings, and the copy of the second, or itself."""
    halves: dict[TransferOp, tuple[Halves, TransferOp]] = {}
    rings = {x: [found.rings[found.tile(tile)] for tile in x.outputs] for x in found.sends}
    for copy in found.sends:
        if isinstance(copy, L0cCopyUbDualDstOp):
            first, second = rings[copy]
            halves[copy] = Halves(first, second, copy.halved_axis(copy.signature)), copy
    for a, b in pairwise(found.sends):
        if are_halves(a, b) and _lie_in_a_row(a, b):
            halves[a] = Halves(rings[a][0], rings[b][0], 0), b
    memories = Counter(ring for x in {x for x, _ in halves.values()} for ring in x[:2])
    return {copy: x for copy, x in halves.items() if max(map(memories.__getitem__, x[0][:2])) == 1}


def _lie_in_a_row(upper: TransferOp, lower: TransferOp) -> bool:
    """Whether they do the same to the upper and the lower rows of the same columns."""
    ours, theirs = upper.signature, lower.signature
    if (ours.options.get(SUB_BLOCK.name), theirs.options.get(SUB_BLOCK.name)) != (0, 1):
        return False
    tile = Shaped.of(upper.result)
    if tile.rank != 2 or ours != theirs._replace(options={**theirs.options, SUB_BLOCK.name: 0}):
        return False
    (start, *places), (next_start, *next_places) = map(_offsets, (upper, lower))
    columns = [tuple(map(fold, x.parts.valid[1:])) for x in (upper, lower)]
    is_whole = ours.inputs[0].shape[0] <= 2 * tile.shape[0] and all(x[0] == 0 for x in places)
    tables = [x.inputs[1 : x.written_input] for x in (upper, lower)]
    return (
        is_whole
        and (start[0], next_start) == (0, (tile.shape[0], start[1]))
        and places == next_places
        and columns[0] == columns[1]
        and list(tables[0]) == list(tables[1])
    )


def _offsets(copy: TransferOp) -> list[Indices]:
    given = copy.parts.offsets
    return [tuple(map(fold, x)) or (0, 0) for x in given]
