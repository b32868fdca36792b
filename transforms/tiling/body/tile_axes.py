"""Chooses which iterators of a kernel are axes of its tiles. Loops take the others one by one."""

from __future__ import annotations

from ....tile_dialect.ops.vector import VectorOp
from ..graph.computation import Computation
from ..indexing.maps import Iterator
from .regions import Regions
from .steps import Unfusable


def untiled_iterators(computation: Computation, regions: Regions) -> frozenset[Iterator]:
    if any(op.is_matmul for op in computation.ops):
        return _outside_matrices(computation, regions)
    untiled: set[Iterator] = set()
    kept = {*regions.whole, *(x for need in regions.needs.values() for x in need.reduces)}
    for value, requests in regions.requests.items():
        for region, blame in requests.items() if value not in regions.producers else ():
            # The vector unit swaps only the last two axes of a tile.
            strides = [span.stride for span in region.spans]
            if strides[-1] > 1 and 1 in strides:
                between = {x.iterator.loop for x in region.spans[strides.index(1) + 1 : -1]}
                if between & kept or not between <= set(dict(regions.root.spans)):
                    culprit = len(computation.ops) - 1 if blame.strided is None else blame.strided
                    raise Unfusable(culprit, "it transposes across an axis that must stay whole")
                untiled |= between
    # An axis whose place a reduction takes has to stay.
    for region in (region for requests in regions.requests.values() for region in requests):
        if len(region.spans) == len(regions.root.spans):
            pairs = zip(region.spans, regions.root.spans)
            kept.update(
                root.iterator for own, root in pairs if own.iterator.loop is not root.iterator
            )
    slots = [x.iterator for x in regions.root.spans if x.iterator not in untiled]
    spare = [x for x in slots[:-2] if x not in kept]
    if not computation.stores_window:  # a tile goes into the last axes of a window
        spare.sort(key=lambda x: x.extent > 1)
    if untiled & kept or len(spare) < (excess := max(len(slots) - VectorOp.max_rank, 0)):
        raise Unfusable(len(computation.ops) - 1, f"a tile has at most {VectorOp.max_rank} axes")
    return frozenset((*untiled, *spare[:excess]))


def _outside_matrices(computation: Computation, regions: Regions) -> frozenset[Iterator]:
    """The rows are the longest iterator along which no matmul's right operand moves."""
    rows = [span.iterator for span in regions.root.spans[:-1]]
    rows = rows if regions.may_merge_rows else rows[-1:]
    kept = {span.iterator for span in regions.root.spans[-1:]}
    for (number, region), need in regions.needs.items():
        kept.add(region.spans[-1].iterator.loop)
        if computation.ops[number].is_matmul:
            a, b, *_ = (use.region for use in need.uses)
            is_transposed = a.spans[-1].stride > 1
            able = {x for x, stride in a.moving if stride == 1 or not is_transposed} - b.loops
            rows = [x for x in rows if x.extent == 1 or x in able & region.loops]
    kept.update(x for need in regions.needs.values() for x in need.reduces[-1:])
    if not rows:
        raise Unfusable(len(computation.ops) - 1, "its matmuls have no rows in common")
    kept.add(max(reversed(rows), key=lambda x: x.extent))
    factors = (x for own in regions.factors.values() for x in own)
    return frozenset({*factors, *(span.iterator for span in regions.root.spans)} - kept)
