"""The window that a store in loops fills, so that nothing written there earlier is left."""

from __future__ import annotations

from xdsl.dialects import func, scf
from xdsl.ir import Operation

from ...tile_dialect.types.shaped import spliced
from .bounds import Bounds
from .footprints import Access


def filled(store: Operation, access: Access, bounds: Bounds) -> Access | None:
    """What its iterations write together, if each loop around it leaves no gap along one axis."""
    loop = store.parent_op()
    while not isinstance(loop, func.FuncOp):
        if not isinstance(loop, scf.ForOp) or (swept := _swept(loop, access, bounds)) is None:
            return None
        access, loop = swept, loop.parent_op()
    return access


def _swept(loop: scf.ForOp, access: Access, bounds: Bounds) -> Access | None:
    index, spans = loop.body.block.args[0], list(zip(access.starts, access.ends))
    moving = [n for n, span in enumerate(spans) if any(x.depends_on([index]) for x in span)]
    if len(moving) != 1:
        return None
    (start, end), origin = spans[moving[0]], spans[moving[0]][0] - bounds.expr(index)
    first, last = origin + bounds.expr(loop.lb), origin + bounds.expr(loop.ub)
    reach = bounds.min(start + bounds.expr(loop.step), last)
    if origin.depends_on([index]) or not bounds.never_exceeds(reach, end):
        return None
    starts, ends = spliced(access.starts, moving[0], first), spliced(access.ends, moving[0], last)
    return access._replace(starts=starts, ends=ends)
