"""Applies rewrite patterns to the ops on whole tensors, until none matches.

A pattern looks back from one op, builds what is to replace it, and gives the new value. Ops are
offered in program order, and new ops at once. So a pattern finds its operands already rewritten.
Tiles, and ops inside a region of another `tile` op, are left as they are.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...tile_dialect.chips import Chip, chip_of
from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.conv import ConvOp
from ...tile_dialect.ops.layout import permute_for
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import OptionValue
from ...tile_dialect.ops.vector import broadcast_shape
from ...tile_dialect.ops.view import ReshapeOp
from ...tile_dialect.origins import fused
from ...tile_dialect.program import functions, roots
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.shaped import Shape, Shaped
from ..partitioning.editing import erase_unused, replace
from ..tiling.graph.nodes import TensorGraph
from ..tiling.launch.tilers import has_tiler
from .producers import dtype_of, is_plain, shape_of


class Emitter:
    """Builds ops before the one that is being replaced, with its location."""

    def __init__(self, root: Opcode, chip: Chip) -> None:
        self._root, self.block, self.chip = root, root.parent, chip
        self.made: list[Opcode] = []

    def insert(self, op: Opcode, like: Operation | None = None) -> SSAValue:
        TileBuilder.before(self._root).insert(op)
        op.location = (like or self._root).location
        self.made.append(op)
        return op.result

    def op(
        self,
        opcode: type[Opcode],
        inputs: Sequence[SSAValue],
        result: Shaped,
        attributes: Mapping[str, OptionValue | Attribute] | None = None,
        like: Operation | None = None,
    ) -> SSAValue:
        return self.insert(opcode.get(inputs, [result.tensor()], attributes), like)

    def elementwise(
        self, opcode: type[Opcode], *inputs: SSAValue, **attributes: OptionValue
    ) -> SSAValue:
        """Its result has the type of its last operand."""
        shape = broadcast_shape(list(map(Shaped.of, inputs)))
        return self.op(opcode, inputs, Shaped(shape, dtype_of(inputs[-1])), attributes)

    def cast(self, value: SSAValue, dtype: DType) -> SSAValue:
        if dtype_of(value) is dtype:
            return value
        return self.op(CastOp, [value], Shaped(shape_of(value), dtype))

    def reshape(self, value: SSAValue, shape: Shape) -> SSAValue:
        if shape_of(value) == shape:
            return value
        return self.op(ReshapeOp, [value], Shaped(shape, dtype_of(value)))

    def transpose(self, value: SSAValue, order: Shape) -> SSAValue:
        if list(order) == sorted(order):
            return value
        result = Shaped(tuple(shape_of(value)[axis] for axis in order), dtype_of(value))
        return self.op(permute_for(order), [value], result, {"perm": order})

    def replay(self, chain: Sequence[Opcode], value: SSAValue) -> SSAValue:
        """Copies of casts and layout ops, on a value that has the shape of their first operand."""
        for op in chain:
            dtype = dtype_of(op.result if isinstance(op, CastOp) else value)
            result = Shaped(shape_of(op.result), dtype).tensor()
            value = self.insert(op.with_inputs([value], [result]), op)
            value.name_hint = op.result.name_hint
        return value


Rewrite = Callable[[Any, Emitter], SSAValue | None]
"""Gives the value that replaces the op's result. With None, what it has built is taken back."""


@dataclass(frozen=True)
class Pattern:
    roots: tuple[type[Opcode], ...]
    rewrite: Rewrite


def pattern(*roots: type[Opcode]) -> Callable[[Rewrite], Pattern]:
    return lambda rewrite: Pattern(roots, rewrite)


def apply_patterns(module: ModuleOp, patterns: Sequence[Pattern]) -> None:
    """Of the patterns that match an op, the first is applied."""

    @cache
    def rewrites_for(kind: type[Operation]) -> list[Rewrite]:
        return [x.rewrite for x in patterns if issubclass(kind, x.roots)]

    for function in roots(module):
        _Driver(module, function, rewrites_for).run()


class _Driver:
    def __init__(
        self,
        module: ModuleOp,
        function: func.FuncOp,
        rewrites_for: Callable[[type[Operation]], list[Rewrite]],
    ) -> None:
        self._module, self._function, self._rewrites_for = module, function, rewrites_for
        self._chip = chip_of(module)
        self._whole: set[Operation] | None = None
        """Found at the first match, since that takes longer than all matching."""
        self._passed: set[Operation] = set()

    def run(self) -> None:
        """An op may match only once a later rewrite has taken away the other users of its input."""
        changed = True
        while changed:
            changed, self._passed = False, set()
            for op in list(_opcodes(self._function)):
                changed |= self._offer(op)

    def _offer(self, op: Opcode) -> bool:
        self._passed.add(op)
        rewrites = self._rewrites_for(type(op))
        if not rewrites or op.parent is None or not is_plain(op):
            return False
        if self._whole is not None and op not in self._whole:
            return False
        emitter = Emitter(op, self._chip)
        for rewrite in rewrites:
            try:
                value = rewrite(op, emitter)
            except OpError:  # it tried an op on values for which that is undefined
                value = None
            if value is not None and self._whole is not None:
                self._whole.update(emitter.made)
                self._commit(op, value, emitter.made)
                return True
            while emitter.made:
                Rewriter.erase_op(emitter.made.pop())
            if value is not None:
                table = functions(self._module)
                graph = TensorGraph(self._function, table, has_tiler, decompose=False)
                self._whole = set(graph.nodes)
                return self._offer(op)
        return False

    def _commit(self, op: Opcode, value: SSAValue, made: Sequence[Opcode]) -> None:
        assert value.type == op.result.type
        operands = list(op.operands)
        if value.owner in made:
            value.name_hint = op.result.name_hint or value.name_hint
        replace(op, [value])
        erased = [op, *erase_unused([*operands, *(new.result for new in made)])]
        if product := next((new for new in made if isinstance(new, MatmulOp | ConvOp)), None):
            # It stands for the ops that are gone, but for those of which a copy is left.
            kept = {id(new.location) for new in made}
            gone = (old.location for old in reversed(erased) if id(old.location) not in kept)
            product.location = fused([product.location, *gone])
        for new in made:
            if new.parent is not None and (twin := self._earlier_twin(new)):
                replace(new, twin.results)
            else:
                self._offer(new)

    def _earlier_twin(self, op: Opcode) -> Opcode | None:
        """Matmuls that share an operand must go on sharing it."""
        for use in op.operands[0].uses if len(op.operands) == 1 else ():
            other = use.operation
            if type(other) is type(op) and other in self._passed and other.parent is op.parent:
                same = other.result_types == op.result_types and len(other.operands) == 1
                if same and other.attributes == op.attributes:
                    return other
        return None


def _opcodes(parent: Operation) -> Iterator[Opcode]:
    for op in (op for region in parent.regions for block in region.blocks for op in block.ops):
        if isinstance(op, Opcode):
            yield op
        elif op.regions and op.dialect_name() != "tile":
            yield from _opcodes(op)
