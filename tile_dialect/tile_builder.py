"""Emits ops that carry a location and a subgraph id, and index arithmetic that folds."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import TypeVar

from xdsl.dialects import arith, func, memref, scf
from xdsl.dialects.builtin import IntegerAttr, LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from .ops.index_lists import INDEX
from .ops.opcode import Opcode
from .ops.options import SUBGRAPH, OptionValue, to_attribute
from .program import own_subgraph
from .types.indices import Index, IndexMath, Indices, fold
from .types.scalars import IntegerOp
from .types.shaped import Shaped

OpT = TypeVar("OpT", bound=Operation)


class TileBuilder(IndexMath):
    """Inserts at one point, which only moves forward or into a region that is being built.

    Index arithmetic is emitted once and reused while it dominates that point. It gets no subgraph
    id of its own: outside a loop with one, it belongs to the root.
    """

    def __init__(self, point: InsertPoint, location: LocationAttr) -> None:
        self.point = point
        self.location = location
        self.subgraph: int | None = None
        self._known: ChainMap[tuple[object, ...], SSAValue] = ChainMap()
        self._constants: dict[int, OpResult] = {}
        self._entry = _entry_block(point.block)

    @staticmethod
    def before(op: Operation) -> TileBuilder:
        """A builder for ops that stand in for `op`: they get its location and its id."""
        builder = TileBuilder(InsertPoint.before(op), op.location)
        builder.subgraph = own_subgraph(op)
        return builder

    def move_before(self, op: Operation) -> None:
        """Goes on building before `op`, anywhere in the same function, with its location."""
        self.point, self.location, self.subgraph = InsertPoint.before(op), op.location, None
        self._known = ChainMap()

    def insert(self, op: OpT, name: str | None = None) -> OpT:
        """Inserts any op, with the location and no id."""
        op.location = self.location
        Rewriter.insert_op(op, self.point)
        if name is not None and op.results:
            op.results[0].name_hint = name
        return op

    def insert_in_subgraph(self, op: OpT, name: str | None = None) -> OpT:
        if self.subgraph is not None:
            op.attributes[SUBGRAPH.name] = to_attribute(self.subgraph)
        return self.insert(op, name)

    def op(
        self,
        opcode: type[Opcode],
        inputs: Sequence[SSAValue],
        *results: Shaped,
        attributes: Mapping[str, OptionValue | Attribute] | None = None,
        offsets: Sequence[Sequence[Index]] = (),
        valid: Sequence[Index] = (),
        name: str | None = None,
    ) -> Opcode:
        """Inserts an opcode with tensor results."""
        types = [result.tensor() for result in results]
        made = opcode.get(inputs, types, attributes, offsets=offsets, valid=valid)
        return self.insert_in_subgraph(made, name)

    def alloc(self, shaped: Shaped, name: str | None = None, sizes: Indices = ()) -> SSAValue:
        """A new tensor in global memory. If it has a `?`, `sizes` gives those of all its axes."""
        type_ = Shaped(shaped.shape, shaped.dtype).memref()
        dynamic = [self.value(size) for size, n in zip(sizes, shaped.shape) if n < 0]
        return self.insert(memref.AllocOp(dynamic, (), type_), name).memref

    def value(self, index: Index) -> SSAValue:
        """`index` as an SSA value. Constants go to the top of the function."""
        if not isinstance(index, int):
            return index
        if index not in self._constants:
            constant = arith.ConstantOp.create(result_types=[INDEX], properties=_constant(index))
            constant.location = self.location
            constant.result.name_hint = f"c{index}"
            last = next(reversed(self._constants.values()), None)
            if last is not None:
                self._entry.insert_op_after(constant, last.op)
            else:
                Rewriter.insert_op(constant, InsertPoint.at_start(self._entry))
            self._constants[index] = constant.result
        return self._constants[index]

    def extents(self, tensor: SSAValue) -> Indices:
        """The shape of a memref, asking at run time for each `?`."""
        sizes: list[Index] = list(Shaped.of(tensor).shape)
        for axis, size in enumerate(sizes):
            if isinstance(size, int) and size < 0:
                key = (memref.DimOp, tensor, axis)
                if key not in self._known:
                    self._known[key] = self.insert(memref.DimOp(tensor, self.value(axis))).result
                sizes[axis] = self._known[key]
        return tuple(sizes)

    def scalar(self, op: Operation, operands: Sequence[Index]) -> Sequence[Index]:
        """The results of a copy of a scalar op on other operands. Index arithmetic folds."""
        if isinstance(op, arith.ConstantOp) and op.result.type == INDEX:
            return [fold(op.result)]
        folding: dict[type[Operation], Callable[[Index, Index], Index]] = {
            arith.AddiOp: self.add,
            arith.SubiOp: self.sub,
            arith.MinSIOp: self.min,
        }
        if type(op) in folding and op.results[0].type == INDEX:
            results = [folding[type(op)](*operands)]
        else:
            results = self.insert(
                op.clone(dict(zip(op.operands, map(self.value, operands))))
            ).results
        for old, new in zip(op.results, results):
            if not isinstance(new, int) and new.name_hint is None:
                new.name_hint = old.name_hint
        return results

    def compare(self, predicate: str, a: Index, b: Index) -> SSAValue:
        return self.insert(arith.CmpiOp(self.value(a), self.value(b), predicate)).result

    def _emit(self, kind: type[IntegerOp], a: Index, b: Index) -> Index:
        key = (kind, a, b)
        if key not in self._known:
            op = kind.create(
                operands=(self.value(a), self.value(b)),
                result_types=[INDEX],
                properties=_defaults(kind),
            )
            self._known[key] = self.insert(op).result
        return self._known[key]

    @contextmanager
    def inside(self, block: Block) -> Generator[None]:
        """Appends to a block nested at the current point. Its ops need no id of their own."""
        outer = self.point, self._known, self.subgraph
        self.point, self._known = InsertPoint.at_end(block), self._known.new_child()
        self.subgraph = None
        try:
            yield
        finally:
            self.point, self._known, self.subgraph = outer

    def loop(
        self, start: Index, end: Index, step: Index, carried: Sequence[SSAValue] = ()
    ) -> scf.ForOp:
        """An `scf.for` with an empty body, to be filled `inside` and closed by `yield_`."""
        body = Block(arg_types=[INDEX, *(value.type for value in carried)])
        for argument, value in zip(body.args[1:], carried):
            argument.name_hint = value.name_hint
        start, end, step = (self.value(fold(bound)) for bound in (start, end, step))
        types = [value.type for value in carried]
        loop = scf.ForOp.create(
            operands=(start, end, step, *carried), result_types=types, regions=[Region(body)]
        )
        return self.insert_in_subgraph(loop)

    def branch(self, condition: SSAValue, types: Sequence[Attribute] = ()) -> scf.IfOp:
        """An `scf.if` with empty arms. It has an `else` only if it has results."""
        otherwise = Region(Block()) if types else None
        return self.insert_in_subgraph(scf.IfOp(condition, types, Region(Block()), otherwise))

    def yield_(self, *values: SSAValue) -> None:
        self.insert(scf.YieldOp.create(operands=values))


@lru_cache(maxsize=4096)
def _constant(index: int) -> Mapping[str, Attribute]:
    return {"value": IntegerAttr(index, INDEX)}


@cache
def _defaults(kind: type[IntegerOp]) -> Mapping[str, Attribute]:
    """The properties that its constructor gives it. `create` is several times quicker than that."""
    operand = Block(arg_types=[INDEX]).args[0]
    return kind(operand, operand).properties


def _entry_block(block: Block) -> Block:
    """The body of the function around `block`, or the outermost block while there is none."""
    while True:
        parent = block.parent_op()
        if parent is None or isinstance(parent, func.FuncOp) or parent.parent is None:
            return block
        block = parent.parent
