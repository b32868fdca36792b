"""What masks spare a tiled reduction: the terms that change nothing, and masking where all is kept.

A term changes nothing if a mask has made it the identity: -inf for a maximum, and so for an online
softmax, or 0 for a sum or a matmul. What else lies in such a block is not read, and so cannot make
a NaN of it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from math import inf, isfinite, isinf
from typing import NamedTuple

from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.binary import AddOp, DivOp, MulOp, SubOp
from ....tile_dialect.ops.binary_scalar import AddScalarOp, DivScalarOp, MulScalarOp, SubScalarOp
from ....tile_dialect.ops.broadcast import ExpandOp
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.compare_select import WhereOp, WhereSsOp, WhereStOp, WhereTsOp
from ....tile_dialect.ops.generate import TriulOp, VecDupOp
from ....tile_dialect.ops.reduce import ReduceOp
from ....tile_dialect.ops.unary import Exp2Op, ExpOp
from ..body.steps import Body, Load, Multiply, Send, Step, Tile
from ..indexing.conditions import ALWAYS, NEVER, UNKNOWN, Expr, both, either, iterators_of, negated
from .nest import For, Item

_DEEPEST = 12


@lru_cache(maxsize=4096)
def live_terms(body: Body, step: Step | None) -> Expr:
    """Holds wherever a term of this reduction may change its result."""
    if step is None or body.sizes or all(x.condition == UNKNOWN for x in body.steps):
        return ALWAYS
    terms = _Terms(body, step)
    if isinstance(step, Multiply):
        return both(*(terms.differs(x, 0) for x in step.inputs[:2]))
    if issubclass(step.opcode, ReduceOp):
        return terms.differs(step.inputs[0], step.opcode.reduction.identity(step.inputs[0].dtype))
    return ALWAYS


class _Terms:
    def __init__(self, body: Body, reduction: Step) -> None:
        self._ops, self._along = body.computation.ops, reduction.reduces
        self._producers = {tile: step for step in body.steps for tile in step.results}

    def differs(self, tile: Tile | float | None, value: float, depth: int = 0) -> Expr:
        """Holds wherever an element may be anything but `value`."""
        if not isinstance(tile, Tile) or depth > _DEEPEST:
            return NEVER if tile == value else ALWAYS
        step, depth = self._producers[tile], depth + 1
        opcode = step.opcode
        if issubclass(opcode, WhereOp | TriulOp):
            kept, other = (self.differs(x, value, depth) for x in self._arms(step))
            if NEVER not in (kept, other):
                return either(kept, other)
            return either(both(step.condition, kept), both(negated(step.condition), other))
        if opcode is VecDupOp:
            return self.differs(self._option(step, "scalar"), value)
        if opcode in (ExpOp, Exp2Op) and value == 0:
            return self.differs(step.inputs[0], -inf, depth)
        return both(*(self.differs(x, value, depth) for x in self._deciding(step, value)))

    def _deciding(self, step: Step, value: float) -> Sequence[Tile]:
        """The inputs that, where they have this value, pass it on to the result."""
        opcode, inputs, options = step.opcode, step.inputs, self._ops[step.op].sig.options
        if isinstance(step, Send) or opcode is ExpandOp:
            return inputs
        if not (value == 0 or isinf(value)):
            return ()
        if opcode is CastOp:
            is_plain = all(x.dtype.size > 1 and x.dtype.is_float for x in (*inputs, *step.results))
            return inputs if is_plain and not options.get("saturate") else ()
        if opcode in (AddScalarOp, SubScalarOp, MulScalarOp, DivScalarOp):
            scalar = self._option(step, "scalar")
            if scalar is None or not isfinite(scalar) or options.get("reverse"):
                return ()
            is_kept = scalar > 0 if opcode in (MulScalarOp, DivScalarOp) else isinf(value)
            return inputs if is_kept else ()
        if opcode not in ((MulOp, DivOp) if value == 0 else (AddOp, SubOp)):
            return ()
        # The other operand could make a NaN, unless it too lies in the block that is not read.
        orders = (inputs, inputs[::-1])[: 1 + (opcode in (MulOp, AddOp))]
        return [x for x, other in orders if not other.loops.isdisjoint(self._along)]

    def _option(self, step: Step, name: str) -> float | None:
        value = self._ops[step.op].sig.options.get(name)
        return None if value is None else float(step.results[0].dtype.scalar(value))

    def _arms(self, step: Step) -> Sequence[Tile | float | None]:
        """For where its condition holds, and for where not. None is a run-time scalar."""
        if step.opcode is TriulOp:
            return step.inputs[0], 0
        if step.opcode is WhereSsOp:
            return [self._option(step, f"{arm}_value") for arm in ("true", "false")]
        if issubclass(step.opcode, WhereTsOp):
            arms = step.inputs[1], self._option(step, "scalar")
            return arms[::-1] if step.opcode is WhereStOp else arms
        return step.inputs[1:]


class Masking(NamedTuple):
    """A mask's steps. A tile has no need of them if the condition holds in all of it."""

    condition: Expr
    kept: Tile
    """What the last step then gives."""
    steps: Sequence[Step]


@lru_cache(maxsize=4096)
def maskings(loop: For) -> Mapping[Item, Masking]:
    """Those directly in a reduction's loop that move with it, by each of their steps."""
    if loop.reduces is None:
        return {}
    found = maskings_among(loop.items, loop.next)
    own = (x for x in found if loop.iterator in iterators_of(x.condition))
    return {step: masking for masking in own for step in masking.steps}


def maskings_among(items: Sequence[Item], needed: Sequence[Tile] = ()) -> list[Masking]:
    """`needed` are the tiles that have uses beyond these items."""
    masks = [x for x in items if isinstance(x, Step) and iterators_of(x.condition)]
    users: dict[Tile, set[Item | None]] = {tile: {None} for tile in needed}
    for item in items if masks else ():
        for tile in item.inputs:
            users.setdefault(tile, set()).add(item)
    fills = {x.results[0] for x in items if isinstance(x, Step) and x.opcode is VecDupOp}
    found: list[Masking] = []
    for last in (x for x in masks if x.opcode is not WhereSsOp):
        arms = last.inputs[last.opcode is not TriulOp :]
        is_inverse = last.opcode is WhereStOp or (len(arms) > 1 and arms[0] in fills)
        kept, steps = arms[-is_inverse], [last]
        for item in reversed(items[: items.index(last)]):
            if type(item) not in (Step, Load) or not isinstance(item, Step) or item in masks:
                continue
            if all(
                x is not kept and x.space is Space.UB and users.get(x, {None}).issubset(steps)
                for x in item.results
            ):
                steps.append(item)
        condition = negated(last.condition) if is_inverse else last.condition
        found.append(Masking(condition, kept, steps[::-1]))
    return found


@lru_cache(maxsize=1024)
def gathered(items: tuple[Item, ...]) -> Sequence[Item]:
    """The same nest with the steps of each masking side by side, as they are emitted."""
    return [_gathered(x) if isinstance(x, For) else x for x in items]


def _gathered(loop: For) -> For:
    own, items = maskings(loop), list[Item]()
    for item in gathered(tuple(loop.items)):
        if (masking := own.get(item)) is None:
            items.append(item)
        elif item is masking.steps[-1]:
            items += masking.steps
    return replace(loop, items=items)
