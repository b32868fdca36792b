"""`fold-into-matmuls`: gives the cube the work around a product that it can do for nothing.

    %t = tile.transpose_vnchwconv %w : (!w) -> !wt
    %p = tile.a_mul_b %x, %t : (!x, !wt) -> !f32
    %s = tile.add %p, %bias : (!f32, !row) -> !f32
    %r = tile.relu %s : (!f32) -> !f32
    %y = tile.cast %r : (!f32) -> !f16

becomes

    %y = tile.a_mul_bt %x, %w, %bias {relu} : (!x, !w, !row) -> !f16

It works on matmuls and convolutions of whole tensors, and before `auto-cast`, whose casts would
hide the chains. Every rounding that the program asks for stays. A bias becomes the first term of
the sum and not the last, and the order of a sum is unspecified.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass

from ..tile_dialect.dtypes import FLOATS, DType
from ..tile_dialect.ops.binary import AddOp
from ..tile_dialect.ops.broadcast import ExpandOp
from ..tile_dialect.ops.cast import CastOp
from ..tile_dialect.ops.conv import ConvOp
from ..tile_dialect.ops.copy_fixpipe import SCALE
from ..tile_dialect.ops.layout import PermutingLoadOp, TransposeVnchwconvOp, swapping
from ..tile_dialect.ops.matmul import TF32_MODE, TRANSPOSES, MatmulOp, accumulator_type, matmul_for
from ..tile_dialect.ops.opcode import Opcode
from ..tile_dialect.ops.options import OptionValue
from ..tile_dialect.ops.transfer import RELU
from ..tile_dialect.ops.view import ReshapeOp
from ..tile_dialect.origins import fused
from ..tile_dialect.program import functions, roots
from ..tile_dialect.tile_builder import TileBuilder
from ..tile_dialect.types.shaped import Shaped, is_tensor
from .partitioning.editing import erase_unused, replace
from .tensor.epilogue import Epilogue
from .tiling.graph import Node, TensorGraph
from .tiling.tilers import has_tiler

_LONGEST_CHAIN = 16


@dataclass(frozen=True)
class FoldIntoMatmuls(ModulePass):
    """Folds transposes, biases, ReLUs, scales and casts into matmuls and convolutions."""

    name = "fold-into-matmuls"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in roots(op):
            products = [nested for nested in function.walk() if _is_product(nested)]
            if not products:
                continue
            graph = TensorGraph(function, functions(op), has_tiler, decompose=False)
            for node in filter(None, map(graph.nodes.get, products)):
                if node.op.parent is not None and _is_free(node.op):
                    folding = _Folding(graph, node.op)
                    folding.take_operands()
                    folding.take_users()
                    folding.commit()


def _is_product(op: object) -> bool:
    return isinstance(op, MatmulOp | ConvOp) and op.reuses_input is None


def _is_free(op: Opcode) -> bool:
    """Whether it takes only tensors, and neither waits for a token nor gives one."""
    return len(op.results) == 1 and all(map(is_tensor, op.operands))


class _Folding:
    """The op that is to replace a product and some ops around it."""

    def __init__(self, graph: TensorGraph, op: Opcode) -> None:
        self._graph, self._op, self._sig = graph, op, op.signature
        self._inputs, self._result = list(op.inputs), self._sig.results[0]
        self._swaps = list(op.transposes(self._sig)) if isinstance(op, MatmulOp) else []
        self._attributes: dict[str, OptionValue | Attribute] = dict(op.attributes)
        self._bias: SSAValue | None = None
        self._reshapes: list[Opcode] = []
        self._last = op

    # Before the product

    def take_operands(self) -> None:
        op = self._op
        if not isinstance(op, MatmulOp) or op.factors(self._inputs).scales:
            return
        self._take_transposes()
        # Products of 16-bit floats are exact in f32, and the cube is far faster at them.
        narrow = [self._before_widening(value) for value in self._inputs[:2]]
        a, b = (Shaped.of(value).dtype for value in narrow)
        if a is b and self._sig.options[TF32_MODE.name] == "none":
            self._inputs[:2] = narrow
            self._take_transposes()

    def _take_transposes(self) -> None:
        for side in (0, 1):
            while (node := self._producer(self._inputs[side])) and _swaps_last_axes(node):
                self._inputs[side], self._swaps[side] = node.inputs[0], not self._swaps[side]

    def _before_widening(self, value: SSAValue) -> SSAValue:
        node = self._producer(value)
        if node and isinstance(node.op, CastOp) and node.sig.results[0].dtype is DType.F32:
            return node.inputs[0] if node.sig.inputs[0].dtype in FLOATS - {DType.F32} else value
        return value

    def _producer(self, value: SSAValue) -> Node | None:
        """Decoded anew, since an earlier fold may have replaced its inputs."""
        node = self._graph.producer(value)
        return Node.of(node.op) if node and _is_free(node.op) else None

    # Behind it

    def take_users(self) -> None:
        options, wide = self._sig.options, accumulator_type(self._sig.inputs[0].dtype)
        state = Epilogue(wide, self._result.dtype, options[RELU.name], options.get(SCALE.name, 0))
        reshapes: list[Opcode] = []
        for value, node in self._chain():
            if isinstance(node.op, ReshapeOp):
                reshapes.append(node.op)
                continue
            if _swaps_last_axes(node) and not reshapes and self._may_transpose(state):
                self._transpose()
            elif isinstance(node.op, AddOp) and state.is_plain and not self._has_bias():
                if (bias := self._row_added(node, value, reshapes)) is None:
                    return
                self._bias = bias
            elif len(node.inputs) > 1 or (state := state.then(node)) is None:
                return
            attributes = state.attributes()
            if attributes is not None and (self._swaps or SCALE.name not in attributes):
                self._attributes |= attributes
                self._result = self._result._replace(dtype=state.dtype)
                self._reshapes, self._last = reshapes.copy(), node.op

    def _chain(self) -> Iterator[tuple[SSAValue, Node]]:
        """Each value from the product on with its user, as long as it has only one."""
        value = self._op.result
        for _ in range(_LONGEST_CHAIN):
            user = value.get_user_of_unique_use()
            node = self._graph.nodes.get(user) if user and user.parent is self._op.parent else None
            if node is None or node.op.parts.after or len(node.op.results) != 1:
                return
            if not node.op.outputs or node.op.scalar is not None:
                return
            yield value, node
            value = node.op.result

    def _has_bias(self) -> bool:
        return self._bias is not None or len(self._inputs) % 2 == 1

    def _may_transpose(self, state: Epilogue) -> bool:
        is_bare = len(self._inputs) == 2 and self._bias is None
        return bool(self._swaps) and is_bare and state.attributes() is not None

    def _transpose(self) -> None:
        """`(a @ b).T` is `b.T @ a.T`."""
        *batch, m, n = self._result.shape
        self._result = self._result._replace(shape=(*batch, n, m))
        self._inputs.reverse()
        self._swaps = [not swap for swap in reversed(self._swaps)]

    def _row_added(self, add: Node, value: SSAValue, reshapes: Sequence[Opcode]) -> SSAValue | None:
        """The other operand of an add, if it has one element for each column or filter."""
        shape, row = Shaped.of(value).shape, next(x for x in add.op.inputs if x is not value)
        if isinstance(self._op, ConvOp):
            if reshapes or self._op.convolution(self._sig).packed_maps:
                return None
            axis = 1
        elif shape[-1] == self._result.shape[-1] and (shape[-1] > 0 or not reshapes):
            axis = len(shape) - 1
        else:
            return None
        if (node := self._producer(row)) and isinstance(node.op, ExpandOp):
            row = node.inputs[0]
        due = tuple(size if n == axis else 1 for n, size in enumerate(shape))
        if Shaped.of(row).shape != due or Shaped.of(add.op.result).shape != shape:
            return None
        return self._as_given(row) if min(due) > 0 else self._before_widening(row)

    def _as_given(self, row: SSAValue) -> SSAValue:
        """A bias before its reshapes and its widening, which the load into the table does."""
        while node := self._producer(row):
            is_reshape = isinstance(node.op, ReshapeOp) and not node.is_dynamic
            if not is_reshape and self._before_widening(row) is row:
                break
            row = node.inputs[0]
        return row

    def _folded(self) -> list[Operation]:
        """The ops from the new operands to the new result."""
        ops: list[Operation] = [self._last]
        for op in ops:
            inner = (x for x in op.operands if x not in self._inputs and x is not self._bias)
            ops += (value.owner for value in inner if isinstance(value.owner, Operation))
        return ops[::-1]

    def commit(self) -> None:
        op, last = self._op, self._last
        if last is op and self._inputs == list(op.inputs):
            return
        location = fused(folded.location for folded in (op, *self._folded()))
        builder, opcode, inputs = TileBuilder.before(last), type(op), self._inputs
        if self._bias is not None:
            inputs.append(_as_row(builder, self._bias))
        if self._swaps:
            opcode = matmul_for(*self._swaps)
            for option in TRANSPOSES:
                self._attributes.pop(option.name, None)
        builder.location = location
        value = builder.op(opcode, inputs, self._result, attributes=self._attributes).result
        for reshape in self._reshapes:
            value.name_hint = op.result.name_hint
            shaped = Shaped.of(reshape.result)._replace(dtype=self._result.dtype)
            made = reshape.with_inputs([value], [shaped.tensor()])
            value = TileBuilder.before(last).insert(made).result
            made.location = reshape.location
        operands = list(last.operands)
        replace(last, [value])
        erase_unused(operands)


def _swaps_last_axes(node: Node) -> bool:
    op, sig = node.op, node.sig
    if not isinstance(op, TransposeVnchwconvOp | PermutingLoadOp) or any(op.parts.offsets):
        return False
    *batch, rows, columns = (1, *sig.inputs[0].shape)
    is_all = (1, *sig.results[0].shape) == (*batch, columns, rows) and bool(batch)
    return is_all and op.order(sig) == swapping(sig.inputs[0].rank, -2, -1)


def _as_row(builder: TileBuilder, bias: SSAValue) -> SSAValue:
    shaped = Shaped.of(bias)
    row = shaped._replace(shape=(1, prod(shaped.shape)))
    return bias if shaped == row else builder.op(ReshapeOp, [bias], row, name=bias.name_hint).result
