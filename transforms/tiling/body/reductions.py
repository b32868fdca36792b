"""Reductions along an iterator that is longer than a tile: init, combine and finalize."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import inf
from typing import Any

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.alloc import L0cAllocOp
from ....tile_dialect.ops.binary import AddOp, MulOp
from ....tile_dialect.ops.binary_scalar import AddScalarOp, MaximumScalarOp
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.copy_fixpipe import SCALE
from ....tile_dialect.ops.generate import VecDupOp
from ....tile_dialect.ops.opcode import Opcode, Signature
from ....tile_dialect.ops.options import OptionValue
from ....tile_dialect.ops.pair import PairArgMaxOp, PairArgMinOp
from ....tile_dialect.ops.reduce import SUM, ArgReduceOp, ReduceOp, RowSumLineOp, ScanOp
from ....tile_dialect.ops.transfer import RELU
from ....tile_dialect.ops.view import ViewOp
from ....tile_dialect.types.shaped import Shaped, spliced
from ..graph.computation import Computation, chain
from ..indexing.maps import Iterator
from .steps import Body, Multiply, Step, Tile


@dataclass(frozen=True, eq=False)
class Reduction:
    """The steps that take the place of one, when loops run along the `iterators` it reduces."""

    iterators: Sequence[Iterator]
    init: list[Step] = field(default_factory=list[Step])
    """Their results are the state, which the loops carry."""
    combine: list[Step] = field(default_factory=list[Step])
    next: list[Tile] = field(default_factory=list[Tile])
    """The state for the next iteration."""
    finalize: list[Step] = field(default_factory=list[Step])
    is_scan: bool = False
    """Whether `combine` gives the results, tile by tile."""
    step: Step | None = None
    """Of the body. Where its terms are its identity, an iteration changes no state."""

    @property
    def state(self) -> list[Tile]:
        """Inside the loops these name the running values, and after them the final ones."""
        return [step.results[0] for step in self.init]


def can_be_tiled(step: Step) -> bool:
    return not issubclass(step.opcode, ScanOp) or step.inputs[0].dtype.working in AddOp.types


@lru_cache(maxsize=4096)
def reduction_of(step: Step) -> Reduction:
    if isinstance(step, Multiply):
        (total,), reduction = step.results, Reduction(step.reduces, step=step)
        grown = replace(total, loops=total.loops.union(step.reduces))
        reduction.init.append(Step(step.op, L0cAllocOp, (), (total,)))
        inputs = (*step.inputs, total)
        reduction.combine.append(replace(step, inputs=inputs, results=(grown,), accumulates=True))
        reduction.next.append(grown)
        return reduction
    builder = _Builder(step)
    if issubclass(step.opcode, ReduceOp):
        builder.reduce(step.opcode)
    elif issubclass(step.opcode, ArgReduceOp):
        builder.find(step.opcode)
    else:
        assert issubclass(step.opcode, ScanOp)
        builder.scan(step.opcode)
    return builder.reduction


class _Builder:
    def __init__(self, step: Step) -> None:
        self._step, (self._x,), (self._along,) = step, step.inputs, step.reduces
        self._axis = self._x.axes.index(self._along)
        self.reduction = Reduction(step.reduces, is_scan=issubclass(step.opcode, ScanOp), step=step)

    def _slice(self, dtype: DType) -> Tile:
        result = self._step.results[0]
        axes = spliced(result.axes, self._axis, None) if self.reduction.is_scan else result.axes
        return replace(result, axes=axes, loops=self._x.loops, dtype=dtype)

    def _state(self, dtype: DType, value: float, result: Tile | None = None) -> Tile:
        if result is None or result.dtype is not dtype:
            result = replace(self._slice(dtype), loops=self._x.loops - {self._along})
        self.reduction.init.append(Step(self._step.op, VecDupOp, (), (result,), {"scalar": value}))
        return result

    def _add(
        self, opcode: type[Opcode], inputs: Sequence[Tile], *results: Tile, **rest: Any
    ) -> Tile:
        self.reduction.combine.append(Step(self._step.op, opcode, tuple(inputs), results, **rest))
        return results[0]

    def _widened(self, dtype: DType) -> Tile:
        x = self._x
        return x if x.dtype is dtype else self._add(CastOp, [x], replace(x, dtype=dtype))

    def reduce(self, op: type[ReduceOp]) -> None:
        (result,), attributes = self._step.results, self._step.attributes
        dtype = result.dtype if op.reduction.exact else result.dtype.working
        total = self._state(dtype, op.reduction.identity(dtype), result)
        part = self._add(op, [self._widened(dtype)], self._slice(dtype), attributes=attributes)
        self.reduction.next.append(self._add(op.reduction.pair, [total, part], self._slice(dtype)))
        if total is not result:
            self.reduction.finalize.append(Step(self._step.op, CastOp, (total,), (result,)))

    def find(self, op: type[ArgReduceOp]) -> None:
        greatest, dtype, (*kept, found) = op.find == "argmax", self._x.dtype, self._step.results
        best = (
            self._state(dtype, -inf if greatest else inf, *kept),
            self._state(DType.I32, 0, found),
        )
        value, index = self._slice(dtype), self._slice(DType.I32)
        sig = Signature((Shaped((1,) * len(value.axes), dtype),), (), {"axis": self._axis})
        self._add(op.with_values(sig), [self._x], value, index, attributes=self._step.attributes)
        index = self._add(AddScalarOp, [index], self._slice(DType.I32), adds_offset=self._along)
        self.reduction.next.extend([self._slice(dtype), self._slice(DType.I32)])
        pair = PairArgMaxOp if greatest else PairArgMinOp
        self._add(pair, [*best, value, index], *self.reduction.next)

    def scan(self, op: type[ScanOp]) -> None:
        (result,), dtype = self._step.results, self._x.dtype.working
        total, x = self._state(dtype, op.reduction.identity(dtype)), self._widened(dtype)
        local = self._add(op, [x], replace(x), attributes=self._step.attributes)
        running = result if result.dtype is dtype else replace(result, dtype=dtype)
        self._add(AddOp if op.reduction is SUM else MulOp, [local, total], running)
        last = self._add(ViewOp, [running], self._slice(dtype), takes_last=self._along)
        self.reduction.next.append(last)
        if running is not result:
            self._add(CastOp, [running], result)


def may_split(body: Body) -> bool:
    """Whether tasks can each take a part of the final reduction, for a second kernel to combine."""
    step, computation = body.final, body.computation
    if step is None or computation.stores_window or body.sizes:
        return False
    others = (x for other in body.steps if other is not step for x in other.reduces)
    if not set(step.reduces).isdisjoint(others):
        return False
    if isinstance(step, Multiply):
        return not computation.ops[step.op].sig.options.get(SCALE.name)
    return issubclass(step.opcode, ReduceOp)


def combining(body: Body, parts: int) -> Computation:
    """That second kernel. It adds in one instruction, so the order of the tasks has no bearing."""
    step, result = body.final, body.computation.values[body.computation.outputs[-1]]
    assert step is not None
    size, wide = result.storage_bytes // result.dtype.size, reduction_of(step).state[0].dtype
    partial, total = Shaped((parts, size), wide), Shaped((1, size), wide)
    along = Signature((partial,), (), {"axis": 0})
    opcode = RowSumLineOp if isinstance(step, Multiply) else step.opcode.on_tiles(along)
    steps: list[tuple[type[Opcode], Shaped, dict[str, OptionValue]]] = [
        (opcode, total, {"axis": 0})
    ]
    if body.computation.ops[step.op].sig.options.get(RELU.name):
        steps.append((MaximumScalarOp, total, {"scalar": 0}))
    if result.dtype is not wide:
        steps.append((CastOp, total._replace(dtype=result.dtype), {}))
    return chain(partial, steps)
