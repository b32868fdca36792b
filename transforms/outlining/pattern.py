"""A subgraph as a labelled graph, with everything left out that belongs to its call.

Each op and each tensor parameter is a node. A scalar from the root, an index constant, an offset
and a valid shape are not: each use of one is a slot that the call fills. Names, locations, labels
and merge orders are not there either.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import cast

from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    FloatAttr,
    IndexType,
    MemRefType,
    StridedLayoutAttr,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.hints import isa

from ...tile_dialect.ops.base import Operands, TileOp
from ...tile_dialect.ops.control import NopOp
from ...tile_dialect.ops.index_lists import STATIC_INDICES
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import ANNOTATIONS
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.attributes import TokenType
from ...tile_dialect.types.indices import Index
from ...tile_dialect.types.shaped import Shaped, is_memref
from ..analysis.subgraphs import blocks_of
from .boundary import Boundary, needs_static_type
from .isomorphism import Graph

_SLOT = "slot"


def is_index_constant(op: Operation) -> bool:
    return isinstance(op, arith.ConstantOp) and isinstance(op.result.type, IndexType)


def attribute_key(attribute: Attribute) -> Hashable:
    """Equal for equal attributes, with floats compared by their bits."""
    if isa(attribute, FloatAttr):
        return attribute.type, _option_key(attribute.value.data)
    return str(attribute)


def _option_key(value: Hashable) -> Hashable:
    return struct.pack("d", value) if isinstance(value, float) else value


class Vocabulary:
    """Gives each distinct label a number, so that the patterns of a module can be compared."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._attributes: dict[int, tuple[Attribute, int]] = {}
        self._strided: dict[Shaped, Attribute] = {}

    def number(self, label: Hashable) -> int:
        return self._numbers.setdefault(label, len(self._numbers))

    def number_of(self, attribute: Attribute) -> int:
        # Hashing a type or an attribute walks all of it, and most ops share a few objects.
        if (known := self._attributes.get(id(attribute))) is None:
            label = attribute_key(attribute) if type(attribute) is FloatAttr else attribute
            known = self._attributes[id(attribute)] = attribute, self.number(label)
        return known[1]

    def strided(self, shaped: Shaped) -> Attribute:
        """A memref type that takes any strides and any offset."""
        if shaped not in self._strided:
            layout = StridedLayoutAttr([None] * shaped.rank, None)
            self._strided[shaped] = MemRefType(shaped.dtype.mlir, shaped.shape, layout)
        return self._strided[shaped]


@dataclass(frozen=True, eq=False)
class Pattern:
    boundary: Boundary
    graph: Graph
    items: list[Operation | SSAValue]
    """What each node stands for."""
    leaf_types: dict[SSAValue, Attribute]
    """The type that each memref has in the leaf."""

    @staticmethod
    def of(boundary: Boundary, vocabulary: Vocabulary) -> Pattern:
        reader = _Reader(boundary, vocabulary)
        for op in boundary.subgraph.walk():
            if not is_index_constant(op):
                reader.add_op(op)
        graph = Graph(tuple(reader.labels), tuple(reader.operands))
        return Pattern(boundary, graph, reader.items, reader.leaf_types)


def kept_results(op: Operation, inner: Mapping[Operation, object]) -> tuple[SSAValue, ...]:
    """The results of `op`, less a token that none of the `inner` ops waits for."""
    results = tuple(op.results)
    has_token = isinstance(op, TileOp) and results and isinstance(results[-1].type, TokenType)
    if has_token and not any(use.operation in inner for use in results[-1].uses):
        return results[:-1]
    return results


class _Reader:
    def __init__(self, boundary: Boundary, vocabulary: Vocabulary) -> None:
        self.labels: list[int] = []
        self.operands: list[tuple[int, ...]] = []
        self.items: list[Operation | SSAValue] = []
        self.leaf_types: dict[SSAValue, Attribute] = {}
        self._boundary, self._vocabulary = boundary, vocabulary
        self._nodes = dict.fromkeys(boundary.subgraph.walk(), 0)
        self._ports: dict[SSAValue, tuple[int, int]] = {}
        self._wires: list[int] = []
        self._storages: dict[SSAValue, int] = {}
        self._names = Counter(map(storage_of, boundary.tensors))

    def add_op(self, op: Operation) -> None:
        self._wires = []
        parts = self._boundary.footprints.parts.get(op)
        wiring = tuple(map(self._wire, op.operands)) if parts is None else self._wiring(op, parts)
        parent, place = op.parent_op(), None
        if parent is not None and parent in self._nodes:
            self._wires.append(self._nodes[parent])
            place = blocks_of(parent).index(op.parent) if op.parent else None
        results = kept_results(op, self._nodes)
        blocks = blocks_of(op) if op.regions else ()
        values = (*results, *(value for block in blocks for value in block.args))
        types = tuple(map(self._type, values))
        label = (op.name, self._attributes(op), wiring, place, types, len(results), len(blocks))
        self._nodes[op] = node = self._add(op, label, self._wires)
        for port, value in enumerate(values):
            self._ports[value] = node, port

    def _add(self, item: Operation | SSAValue, label: Hashable, operands: list[int]) -> int:
        self.items.append(item)
        self.labels.append(self._vocabulary.number(label))
        self.operands.append(tuple(operands))
        return len(self.items) - 1

    def _add_tensor(self, value: SSAValue) -> None:
        storage, shared = storage_of(value), list[int]()
        if self._names[storage] > 1:
            if storage not in self._storages:
                self._storages[storage] = self._add(storage, "storage", [])
            shared.append(self._storages[storage])
        self._ports[value] = self._add(value, self._type(value), shared), 0

    def _type(self, value: SSAValue) -> int:
        if not is_memref(value):
            return self._vocabulary.number_of(value.type)
        shaped, parameter = Shaped.of(value), self._boundary.tensors.get(value)
        if parameter is None:
            users = [use.operation for use in value.uses]
        else:
            users = [served.op for served in parameter.served]
            shaped = shaped._replace(shape=(DYNAMIC_INDEX,) * shaped.rank)
        owner = value.owner
        is_view = isinstance(owner, Opcode) and owner.takes_offsets
        keeps = needs_static_type(value, users) or (parameter is None and not is_view)
        self.leaf_types[value] = value.type if keeps else self._vocabulary.strided(shaped)
        return self._vocabulary.number_of(self.leaf_types[value])

    def _wire(self, value: Index) -> Hashable:
        """Adds the edge for an operand, and gives what the label must say of it."""
        if isinstance(value, int):
            return _SLOT
        if value not in self._ports:
            if not is_memref(value):
                is_index = isinstance(value.type, IndexType)
                return _SLOT if is_index else (_SLOT, self._type(value))
            self._add_tensor(value)
        node, port = self._ports[value]
        self._wires.append(node)
        return port

    def _wiring(self, op: Operation, parts: Operands) -> Hashable:
        inputs, offsets, valid, after = parts
        if isinstance(op, NopOp):
            inputs = [value for value in inputs if value in self._ports or is_memref(value)]
            offsets = ()
        # Offsets on the source of a move into a destination change how much is moved.
        marked = len(inputs) > 1 and bool(offsets and offsets[0])
        return (
            tuple(map(self._wire, inputs)),
            tuple(map(self._index_list, (*offsets, valid))),
            tuple(self._wire(token) for token in after if token in self._ports),
            marked,
        )

    def _index_list(self, indices: tuple[Index, ...]) -> Hashable:
        """A list of nothing but slots counts as none, for the call can supply the default."""
        if any(not isinstance(index, int) and index in self._ports for index in indices):
            return tuple(map(self._wire, indices))
        return ()

    def _attributes(self, op: Operation) -> Hashable:
        sig = self._boundary.footprints.signatures.get(op)
        options = cast("Mapping[str, Hashable]", sig.options if sig else {})
        others = sorted(
            (name, attribute_key(attribute))
            for name, attribute in (*op.attributes.items(), *op.properties.items())
            if name not in ANNOTATIONS and name != STATIC_INDICES and name not in options
        )
        return *map(_option_key, options.values()), *others
