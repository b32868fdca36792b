"""Online softmax: a maximum, and the sums that depend on it, in one pass over the data.

With `top` any function of the maximum of `x` along k, and `f` linear in its first argument,

    sum(f(exp(x - top)))  =  sum(f(exp(x - shift))) * exp(shift - top)

So each tile is shifted by the maximum so far, and the sums are rescaled whenever that rises. The
sums may be reductions or matmuls. The shift is never below the least finite float, so tiles that
are all masked add nothing; the last factor then gives the NaN that the program asks for.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf
from typing import Any

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.binary import AddOp, ExpandExpDifOp, MaximumOp, MulOp, SubOp
from ....tile_dialect.ops.binary_scalar import DivScalarOp, MaximumScalarOp, MulScalarOp
from ....tile_dialect.ops.broadcast import ExpandOp, MulBrcOp, SubBrcOp
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.compare_select import WhereStOp, WhereTsOp
from ....tile_dialect.ops.copy_fixpipe import SCALE
from ....tile_dialect.ops.generate import TriulOp, VecDupOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.reduce import MAX, SUM, ReduceOp
from ....tile_dialect.ops.transfer import RELU
from ....tile_dialect.ops.unary import Exp2Op, ExpOp
from ..indexing.maps import Iterator
from .reductions import Reduction
from .steps import Body, Multiply, Receive, Send, Step, Tile

_LEAST_FINITE = -(2 - 2**-23) * 2.0**127


@dataclass(frozen=True, eq=False)
class Online:
    reduction: Reduction
    replaced: frozenset[Step]
    """The steps of the body whose results it gives instead."""
    uncut: frozenset[Iterator]
    """Those along which some of its results move and others do not. They can have no loop."""


@lru_cache(maxsize=1024)
def online_reductions(body: Body) -> Sequence[Online]:
    found: list[Online] = []
    for step in (x for x in body.steps if _reduces_by(x, MAX) and x.inputs[0].dtype is DType.F32):
        online = _Finder(body, step).online()
        if online and all(online.replaced.isdisjoint(x.replaced) for x in found):
            found.append(online)
    return found


def _reduces_by(step: Step, kind: object) -> bool:
    return issubclass(step.opcode, ReduceOp) and step.opcode.reduction is kind


class _Finder:
    def __init__(self, body: Body, maximum: Step) -> None:
        self._body, self._maximum, (self._k,) = body, maximum, maximum.reduces
        self._producers = {tile: step for step in body.steps for tile in step.results}
        self._late = set(maximum.results)
        """The tiles that depend on the maximum, or on any other reduction along k."""
        for step in body.steps:
            if self._k in step.reduces or not self._late.isdisjoint(step.inputs):
                self._late.update(step.results)
        self._reduction = Reduction(maximum.reduces, step=maximum)

    def online(self) -> Online | None:
        for step in self._body.steps:
            if (head := self._exponential(step)) and (chains := self._sums(step.results[0])):
                return self._rewritten(head, chains)
        return None

    def _scalar(self, step: Step) -> float | None:
        options = self._body.computation.ops[step.op].sig.options
        return None if step.has_scalar or options.get("reverse") else options.get("scalar")

    def _exponential(self, step: Step) -> list[Step]:
        """The steps from `x - top` to this one, if it is an exponential of that."""
        head = [step]
        while head[0].opcode in (ExpOp, Exp2Op) if len(head) == 1 else self._scales(head[0]):
            head.insert(0, self._producers[head[0].inputs[0]])
        kinds = (SubOp, SubBrcOp) if len(head) > 1 else (ExpandExpDifOp,)
        if head[0].opcode not in kinds or head[0].inputs[0] is not self._maximum.inputs[0]:
            return []
        return head if self._follows_maximum(self._top(head)) else []

    def _scales(self, step: Step) -> bool:
        return step.opcode in (MulScalarOp, DivScalarOp) and 0 < (self._scalar(step) or 0) < inf

    def _top(self, head: Sequence[Step]) -> Tile:
        top = head[0].inputs[1]
        return self._producers[top].inputs[0] if self._producers[top].opcode is ExpandOp else top

    def _follows_maximum(self, top: Tile) -> bool:
        """Whether it is one number for each maximum, and depends on no other reduction along k."""
        (maximum,), pending, seen = self._maximum.results, [top], {top}
        for tile in pending:
            if tile is not maximum and self._k in self._producers[tile].reduces:
                return False
            inputs = () if tile is maximum else self._producers[tile].inputs
            pending += (x for x in inputs if x in self._late and x not in seen)
            seen.update(inputs)
        return maximum in seen and top.axes == maximum.axes and top.loops <= maximum.loops

    def _sums(self, terms: Tile) -> list[list[Step]]:
        """For each sum along k that is linear in the terms, the steps from them to its result."""
        chains: dict[Tile, list[Step]] = {terms: []}
        found: list[list[Step]] = []
        for step in self._body.steps:
            late = [x for x in step.inputs if x in self._late]
            if len(late) != 1 or late[0] not in chains:
                continue
            chain = [*chains[late[0]], step]
            if isinstance(step, Receive):
                found += [chain] if self._is_sum(chain) else []
            elif _reduces_by(step, SUM):
                is_rounded = any(x.opcode is CastOp for x in chain)
                found += [chain] if self._is_sum(chain) and not is_rounded else []
            elif self._is_linear(step, late[0], chain):
                chains[step.results[0]] = chain
        return found

    def _is_linear(self, step: Step, x: Tile, chain: Sequence[Step]) -> bool:
        """A factor may move across the rounding of a matmul's operand, and across no other."""
        options = self._body.computation.ops[step.op].sig.options
        if isinstance(step, Multiply):
            is_plain = not (step.bias or options[RELU.name] or options.get(SCALE.name))
            return is_plain and step.inputs[0] is x and not step.transposes[0]
        if isinstance(step, Send) or step.opcode is CastOp:
            dtype = step.results[0].dtype
            makes_whole = step.opcode is CastOp and dtype is x.dtype and options["mode"] != "none"
            return dtype.is_float and dtype.size > 1 and not makes_whole
        if any(other.opcode is CastOp for other in chain):
            return False
        if step.opcode in (WhereTsOp, WhereStOp):
            return self._scalar(step) == 0 and x is step.inputs[1]
        return step.opcode in (MulOp, MulBrcOp, TriulOp) or self._scales(step)

    def _is_sum(self, chain: Sequence[Step]) -> bool:
        reducing, (result,) = chain[-1 - isinstance(chain[-1], Receive)], chain[-1].results
        users = sum(reducing.results[0] in step.inputs for step in self._body.steps)
        is_private = reducing is chain[-1] or users == 1
        has_rows = all(x in (None, y) for x, y in zip(self._maximum.results[0].axes, result.axes))
        return reducing.reduces == (self._k,) and is_private and has_rows

    # The rewrite

    def _add(
        self, steps: list[Step], opcode: type[Opcode], like: Tile, *inputs: Tile, **rest: Any
    ) -> Tile:
        loops = like.loops.union(*(tile.loops for tile in inputs))
        moves = steps is self._reduction.combine
        result = replace(like, loops=loops | {self._k} if moves else loops, dtype=DType.F32)
        steps.append(Step(self._maximum.op, opcode, inputs, (result,), rest))
        return result

    def _state(self, like: Tile, value: float, loops: frozenset[Iterator]) -> Tile:
        return self._add(self._reduction.init, VecDupOp, replace(like, loops=loops), scalar=value)

    def _copied(
        self, steps: list[Step], originals: Sequence[Step], tiles: dict[Tile, Tile]
    ) -> Tile:
        """Adds those of the steps whose results `tiles` lacks, on the tiles that stand in."""
        for step in (x for x in originals if x.results[0] not in tiles):
            (old,), inputs = step.results, tuple(tiles.get(x, x) for x in step.inputs)
            loops = old.loops | {self._k}
            tiles[old] = old if isinstance(step, Send) else replace(old, loops=loops)
            if isinstance(step, Receive):
                tiles[old] = replace(tiles[old], dtype=DType.F32)
            is_product = isinstance(step, Multiply)
            reduces = step.reduces if is_product else ()
            steps.append(replace(step, inputs=inputs, results=(tiles[old],), reduces=reduces))
        return tiles[originals[-1].results[0]]

    def _factor(self, steps: list[Step], head: Sequence[Step], old: Tile, new: Tile) -> Tile:
        """What takes a sum from one shift to another."""
        tile = self._add(steps, SubOp, old, old, new)
        for step in head[1:] or [replace(head[0], opcode=ExpOp)]:
            tile = self._add(steps, step.opcode, tile, tile, **step.attributes)
        return tile

    def _rewritten(self, head: Sequence[Step], chains: Sequence[Sequence[Step]]) -> Online:
        reduction, (maximum,) = self._reduction, self._maximum.results
        combine, finalize = reduction.combine, reduction.finalize
        reduction.init.append(Step(self._maximum.op, VecDupOp, (), (maximum,), {"scalar": -inf}))
        shift = self._state(maximum, _LEAST_FINITE, maximum.loops)
        part = self._copied(combine, [self._maximum], {})
        risen = self._add(combine, MaximumOp, maximum, maximum, part)
        moved = self._add(combine, MaximumScalarOp, risen, risen, scalar=_LEAST_FINITE)
        reduction.next.extend([risen, moved])
        first = replace(head[0], inputs=(head[0].inputs[0], moved))
        tiles: dict[Tile, Tile] = {}
        self._copied(combine, [first, *head[1:]], tiles)
        decay = self._factor(combine, head, shift, moved)
        last = self._factor(finalize, head, shift, self._top(head))
        replaced = {self._maximum}
        for chain in chains:
            (result,), added = chain[-1].results, self._copied(combine, chain, tiles)
            total = self._state(result, 0, result.loops)
            decayed = self._add(combine, MulOp, total, total, decay)
            reduction.next.append(self._add(combine, AddOp, total, decayed, added))
            wide = result if result.dtype is DType.F32 else replace(result, dtype=DType.F32)
            finalize.append(Step(chain[-1].op, MulOp, (total, last), (wide,)))
            finalize += [Step(chain[-1].op, CastOp, (wide,), (result,))] * (wide is not result)
            replaced.update(chain[-3 if isinstance(chain[-1], Receive) else -1 :])
        uncut = frozenset[Iterator]().union(*(x.loops for x in reduction.state)) - maximum.loops
        return Online(reduction, frozenset(replaced), uncut)
