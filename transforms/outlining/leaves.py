"""Builds the one leaf for a class of equivalent subgraphs, and the arguments of each call.

Each slot of the pattern has a column of values, one for each subgraph. A column of one constant is
folded into the leaf. Any other becomes a parameter, and equal columns share it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from xdsl.dialects import arith, func
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.ops.base import Operands, TileOp
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.ops.options import ANNOTATIONS, to_attribute
from ...tile_dialect.origins import joint_location
from ...tile_dialect.program import storage_of
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.attributes import TokenType
from ...tile_dialect.types.indices import Index
from ...tile_dialect.types.shaped import is_tensor
from ..analysis.affine import ZERO, AffineExpr
from ..analysis.footprints import Footprints
from .equivalence import Equivalent
from .pattern import attribute_key, kept_results
from .sources import task_sources

PROGRAM_ID = "tile.program_id"

Scalar = AffineExpr | SSAValue
"""An index is an expression; a scalar of any other type is the root's value."""


class Arguments(NamedTuple):
    tensors: list[SSAValue]
    scalars: list[Scalar]


@dataclass(frozen=True)
class Leaf:
    function: func.FuncOp
    arguments: list[Arguments]
    """For each member of the class."""
    sources: list[list[Operation]]
    """For each member, the ops that its call stands for. The leaf's locations are the first's."""


def build_leaf(name: str, program_id: int, equivalent: Equivalent) -> Leaf:
    builder = _LeafBuilder(equivalent)
    types = [value.type for value in builder.body.args]
    function = func.FuncOp(name, (types, ()), Region(builder.body), visibility="private")
    function.attributes[PROGRAM_ID] = to_attribute(program_id)
    sources = task_sources(equivalent)
    function.location = joint_location(sources[0])
    return Leaf(function, builder.arguments, sources)


def tensor_name(value: SSAValue) -> str | None:
    """The user's name for a memref: that of its storage, else of the alias."""
    return storage_of(value).name_hint or value.name_hint


class _Twin(NamedTuple):
    """What one member has in the place of an op of the model."""

    op: Operation
    footprints: Footprints

    @property
    def parts(self) -> Operands:
        return self.footprints.parts[self.op]

    def scalar(self, value: Index) -> Scalar:
        is_index = isinstance(value, int) or isinstance(value.type, IndexType)
        return self.footprints.bounds.expr(value) if is_index else cast(SSAValue, value)


class _LeafBuilder:
    def __init__(self, equivalent: Equivalent) -> None:
        model, self._members = equivalent.model, equivalent.members
        self.body = Block()
        location = self._members[0].pattern.boundary.subgraph.ops[0].location
        self.arguments = [Arguments([], []) for _ in self._members]
        self._model = model
        self._builder = TileBuilder(InsertPoint.at_end(self.body), location)
        self._nodes = {item: n for n, item in enumerate(model.items) if isinstance(item, Operation)}
        self._values: dict[SSAValue, SSAValue] = {}
        self._columns: dict[tuple[Scalar, ...], SSAValue] = {}
        self._add_tensors()
        self._copy_ops(model.boundary.subgraph.ops)
        self._builder.location = location
        self._builder.insert(func.ReturnOp())

    def _add_tensors(self) -> None:
        # A storage with several names has a node of its own, before that of any of them.
        nodes = {item: node for node, item in enumerate(self._model.items)}
        for tensor in self._model.boundary.tensors:
            column = [cast(SSAValue, member.items[nodes[tensor]]) for member in self._members]
            name = tensor_name(column[0]) or f"arg{len(self.body.args)}"
            self._values[tensor] = self._add_parameter(self._model.leaf_types[tensor], name)
            for arguments, value in zip(self.arguments, column):
                arguments.tensors.append(value)

    def _add_parameter(self, type_: Attribute, name: str | None) -> SSAValue:
        parameter = self.body.insert_arg(type_, len(self.body.args))
        parameter.name_hint = name
        return parameter

    def _copy_ops(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if op not in self._nodes:
                continue
            twins = [
                _Twin(cast(Operation, items[self._nodes[op]]), pattern.boundary.footprints)
                for pattern, items in self._members
            ]
            self._builder.location = twins[0].op.location
            copy = (
                self._copy_tile_op(op, twins) if isinstance(op, TileOp) else self._copy(op, twins)
            )
            for name in ANNOTATIONS:
                copy.attributes.pop(name, None)
            self._builder.insert(copy)
            self._map(op.results, copy.results, twins[0].op.results)
            for region, new, named in zip(op.regions, copy.regions, twins[0].op.regions):
                for block, named_block in zip(region.blocks, named.blocks):
                    new.add_block(body := Block(arg_types=block.arg_types))
                    self._map(block.args, body.args, named_block.args)
                    with self._builder.inside(body):
                        self._copy_ops(list(block.ops))

    def _map(
        self, old: Sequence[SSAValue], new: Sequence[SSAValue], named: Sequence[SSAValue]
    ) -> None:
        for value, copy, source in zip(old, new, named):
            self._values[value] = copy
            copy.name_hint = source.name_hint

    def _copy(self, op: Operation, twins: Sequence[_Twin]) -> Operation:
        copy = op.clone_without_regions(clone_operands=False)
        copy.operands = [self._operand(op, number, twins) for number in range(len(op.operands))]
        return copy

    def _operand(self, op: Operation, number: int, twins: Sequence[_Twin]) -> SSAValue:
        value = op.operands[number]
        if value in self._values:
            return self._values[value]
        if isinstance(value.type, TokenType):
            # The call has waited for it already.
            return self._builder.insert(NopOp.get([], [value.type])).result
        column = tuple(twin.scalar(twin.op.operands[number]) for twin in twins)
        return self._builder.value(self._slot(column, value))

    def _copy_tile_op(self, op: TileOp, twins: Sequence[_Twin]) -> Operation:
        parts = self._model.boundary.footprints.parts[op]
        inputs = [
            self._operand(op, number, twins)
            for number, value in enumerate(parts.inputs)
            if value in self._values or not is_tensor(value)
        ]
        offsets = [
            self._index_list(own, [_offsets(twin, number) for twin in twins])
            for number, own in enumerate(() if isinstance(op, NopOp) else parts.offsets)
        ]
        valid: Sequence[Index] = ()
        if any(twin.parts.valid for twin in twins):
            valid = self._index_list(parts.valid, [_valid(twin) for twin in twins])
        results = kept_results(op, self._nodes)
        types = [self._model.leaf_types.get(result, result.type) for result in results]
        after = [self._values[token] for token in parts.after if token in self._values]
        return op.get(inputs, types, op.attributes, offsets=offsets, valid=valid, after=after)

    def _index_list(self, own: Sequence[Index], rows: Sequence[Sequence[Scalar]]) -> list[Index]:
        """`own` is the model's list. A member's row is empty where it stands for zeros."""
        entries: list[Index] = []
        for axis in range(max(map(len, rows))):
            value = own[axis] if own else 0
            if isinstance(value, int) or value not in self._values:
                column = tuple(row[axis] if row else ZERO for row in rows)
                entries.append(self._slot(column, value))
            else:
                entries.append(self._values[value])
        return entries

    def _slot(self, column: tuple[Scalar, ...], example: Index) -> Index:
        first = column[0]
        if isinstance(first, AffineExpr) and not first.terms and all(x == first for x in column):
            return first.constant
        if column not in self._columns:
            if isinstance(first, SSAValue) and _is_one_constant(column):
                constant = cast(Operation, first.owner).clone()
                constant.attributes.clear()
                Rewriter.insert_op(constant, InsertPoint.at_start(self.body))
                self._columns[column] = constant.results[0]
            else:
                is_named = isinstance(example, SSAValue) and not _is_constant(example)
                name = cast(SSAValue, example).name_hint if is_named else None
                type_ = INDEX if isinstance(first, AffineExpr) else first.type
                name = name or f"arg{len(self.body.args)}"
                self._columns[column] = self._add_parameter(type_, name)
                for arguments, value in zip(self.arguments, column):
                    arguments.scalars.append(value)
        return self._columns[column]


def _offsets(twin: _Twin, number: int) -> list[Scalar]:
    return list(map(twin.scalar, twin.parts.offsets[number]))


def _valid(twin: _Twin) -> Sequence[Scalar]:
    valid = list(map(twin.scalar, twin.parts.valid)) or twin.footprints.default_valid(twin.op)
    assert valid is not None
    return valid


def _is_constant(value: Scalar) -> bool:
    return isinstance(value, SSAValue) and isinstance(value.owner, arith.ConstantOp)


def _is_one_constant(column: Sequence[Scalar]) -> bool:
    if not all(map(_is_constant, column)):
        return False
    constants = (cast(arith.ConstantOp, cast(SSAValue, value).owner) for value in set(column))
    return len({attribute_key(constant.value) for constant in constants}) == 1
