"""Reductions and scans along an axis that is longer than a tile, as a loop with carried tiles."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Any

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.binary import AddOp, MulOp
from ....tile_dialect.ops.binary_scalar import AddScalarOp
from ....tile_dialect.ops.cast import CastOp
from ....tile_dialect.ops.generate import VecDupOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.options import OptionValue
from ....tile_dialect.ops.pair import PairArgMaxOp, PairArgMinOp
from ....tile_dialect.ops.reduce import SUM, ArgReduceOp, AxisOp, ReduceOp, ScanOp
from ....tile_dialect.ops.view import ViewOp
from ..graph import Node
from .steps import FIRST, Step, Tile


@dataclass
class Fold:
    """The steps that take the place of one op along a long axis."""

    start: list[Step] = field(default_factory=list[Step])
    """Their results are what the loop carries."""
    body: list[Step] = field(default_factory=list[Step])
    carried_on: list[Tile] = field(default_factory=list[Tile])
    finish: list[Step] = field(default_factory=list[Step])
    results: list[Tile] = field(default_factory=list[Tile])
    results_in_loop: bool = False

    @property
    def carried(self) -> list[Tile]:
        """Inside the loop these name the running values, and after it the final ones."""
        return [step.results[0] for step in self.start]


class _FoldBuilder:
    def __init__(self, node: Node, op: AxisOp, x: Tile) -> None:
        self.fold = Fold()
        self.op, self.sig, self.x = op, node.sig, x
        self.axis = op.axis(node.sig)

    def slice(self, dtype: DType) -> Tile:
        region = (*self.x.region[: self.axis], FIRST, *self.x.region[self.axis + 1 :])
        return Tile(region, dtype, self.op.result.name_hint)

    def carry(self, dtype: DType, value: float) -> Tile:
        tile = self.slice(dtype)
        self.fold.start.append(Step(self.op, VecDupOp, (), (tile,), {"scalar": value}))
        return tile

    def step(
        self,
        opcode: type[Opcode],
        inputs: tuple[Tile, ...],
        *results: Tile,
        attributes: Mapping[str, OptionValue] | None = None,
        **extras: Any,
    ) -> Tile:
        self.fold.body.append(Step(self.op, opcode, inputs, results, attributes or {}, **extras))
        return results[0]

    def cast(self, steps: list[Step], tile: Tile, dtype: DType) -> Tile:
        if tile.dtype is dtype:
            return tile
        result = Tile(tile.region, dtype, tile.name)
        steps.append(Step(self.op, CastOp, (tile,), (result,)))
        return result

    def reduce(self, op: ReduceOp) -> None:
        dtype = self.x.dtype if op.reduction.exact else self.x.dtype.working
        total = self.carry(dtype, op.reduction.identity(dtype))
        x = self.cast(self.fold.body, self.x, dtype)
        part = self.step(op.on_tiles(self.sig), (x,), self.slice(dtype), attributes=self._axis())
        self.fold.carried_on = [self.step(op.reduction.pair, (total, part), self.slice(dtype))]
        self.fold.results = [self.cast(self.fold.finish, total, self.x.dtype)]

    def find(self, op: ArgReduceOp) -> None:
        greatest = op.find == "argmax"
        best = self.carry(self.x.dtype, -inf if greatest else inf), self.carry(DType.I32, 0)
        value, index = self.slice(self.x.dtype), self.slice(DType.I32)
        self.step(op.with_values(self.sig), (self.x,), value, index, attributes=self._axis())
        index = self.step(AddScalarOp, (index,), self.slice(DType.I32), adds_offset=self.axis)
        self.fold.carried_on = [self.slice(self.x.dtype), self.slice(DType.I32)]
        pair = PairArgMaxOp if greatest else PairArgMinOp
        self.step(pair, (*best, value, index), *self.fold.carried_on)
        self.fold.results = list(best if op.with_value else best[1:])

    def scan(self, op: ScanOp) -> None:
        dtype = self.x.dtype.working
        total = self.carry(dtype, op.reduction.identity(dtype))
        x = self.cast(self.fold.body, self.x, dtype)
        local = self.step(type(op), (x,), Tile(x.region, dtype), attributes=self._axis())
        running = Tile(x.region, dtype, op.result.name_hint)
        self.step(AddOp if op.reduction is SUM else MulOp, (local, total), running)
        last = self.step(ViewOp, (running,), self.slice(dtype), takes_last=self.axis)
        self.fold.carried_on = [last]
        self.fold.results = [self.cast(self.fold.body, running, self.x.dtype)]
        self.fold.results_in_loop = True

    def _axis(self) -> dict[str, OptionValue]:
        return {"axis": self.axis}


def can_fold(node: Node) -> bool:
    if isinstance(node.op, ScanOp):
        return node.sig.inputs[0].dtype.working in AddOp.types
    return isinstance(node.op, ReduceOp | ArgReduceOp)


def fold_of(node: Node, x: Tile) -> Fold:
    """How to apply the op of `node` to the tiles `x` of its operand, one after another."""
    op = node.op
    assert isinstance(op, ReduceOp | ArgReduceOp | ScanOp)
    builder = _FoldBuilder(node, op, x)
    match op:
        case ReduceOp():
            builder.reduce(op)
        case ArgReduceOp():
            builder.find(op)
        case ScanOp():
            builder.scan(op)
    return builder.fold
