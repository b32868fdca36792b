"""The run-time sizes of whole tensors that have a `?` in their shape."""

from __future__ import annotations

from xdsl.dialects import cf
from xdsl.ir import SSAValue

from ....tile_dialect.diagnostics import CompileError, OpError
from ....tile_dialect.ops.opcode import Placement
from ....tile_dialect.ops.view import ViewOp
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices, fold
from ....tile_dialect.types.shaped import Shaped, is_memref
from ..graph.nodes import Node, TensorGraph

_AT_AN_EDGE = "; to stop at an edge, give it a '?' there and state its size in 'valid'"


class Sizes:
    """Emits the arithmetic for each where its op stands, and the checks that the op would make."""

    def __init__(self, builder: TileBuilder, graph: TensorGraph) -> None:
        self._builder, self._graph = builder, graph
        self._known: dict[SSAValue, Indices] = {}

    def of(self, value: SSAValue) -> Indices:
        if is_memref(value):
            return self._builder.extents(value)
        return self._known.get(value) or Shaped.of(value).shape

    def set(self, value: SSAValue, sizes: Indices) -> None:
        shape = Shaped.of(value).shape
        self._known[value] = tuple(size if n < 0 else n for size, n in zip(sizes, shape))

    def follow(self, node: Node) -> None:
        """Finds the sizes of a node's results."""
        op, moves = node.op, any(not isinstance(n, int) for given in node.offsets for n in given)
        if not (node.is_dynamic or (moves and (node.is_store or isinstance(op, ViewOp)))):
            return
        sig, parts = op.signature, op.parts
        at = Placement(tuple(map(self.of, node.inputs)), parts.offsets, parts.valid)
        for a, b in op.equal_sizes(sig, at):
            self.require("eq", a, b, f"{op.name}: the sizes of its operands' '?' axes differ")
            valid = tuple(tuple(a if n is b else n for n in sizes) for sizes in at.valid)
            at = at._replace(valid=valid)
        try:
            footprint = op.footprint(sig, at, self._builder)
        except OpError as error:
            raise CompileError.at(op, f"{op.name}: {error}") from None
        for number, result in enumerate(op.outputs):
            self.set(result, at.valid[1] if node.is_store else footprint.valid_of(number))
            if any(isinstance(size, int) and size < 0 for size in self.of(result)):
                raise CompileError.at(op, f"{op.name}: cannot be compiled with a '?' on this axis")
        if isinstance(op, ViewOp):
            self._require_inside(node, 0, self.of(op.result), _AT_AN_EDGE)
        elif node.is_store and self._graph.is_whole_source(node):
            # How much of a tile is valid is not known here. Its store is checked as it runs.
            self._require_inside(node, 1, footprint.write.sizes)

    def require(self, predicate: str, a: Index, b: Index, message: str) -> None:
        a, b = fold(a), fold(b)
        holds = predicate == "sle" and isinstance(a, int) and isinstance(b, int) and a <= b
        if a != b and not holds:
            self._builder.insert(cf.AssertOp(self._builder.compare(predicate, a, b), message))

    def _require_inside(self, node: Node, number: int, sizes: Indices, advice: str = "") -> None:
        """A tensor may lie inside a larger one, where the simulator would see no overrun."""
        message = f"{node.op.name}: the window is out of bounds{advice}"
        ends = zip(node.offsets[number][::-1], sizes[::-1], self.of(node.inputs[number])[::-1])
        for offset, size, extent in ends:
            if fold(size) != fold(extent) or fold(offset) != 0:
                self.require("sle", 0, self._builder.min(offset, size), message)
                self.require("sle", self._builder.add(offset, size), extent, message)
