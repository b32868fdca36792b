"""Sorts of whole tensors: each becomes kernels on the rows of a matrix.

Rows along another axis than the last are transposed first, and the results back afterwards.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from xdsl.dialects import arith
from xdsl.dialects.builtin import IntegerType
from xdsl.ir import SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.ops.sort import DESCENDING, OrderOp, RowOp
from ....tile_dialect.ops.sort_pairs import (
    MERGE_SIZE,
    BitsortOp,
    PairMergeOp,
    TopkSortOp,
    UnpairingOp,
)
from ....tile_dialect.types.indices import Index
from ....tile_dialect.types.shaped import Shaped
from ..bufferize.buffers import Emission, Tilers
from ..graph.nodes import Node
from .copies import new_box, reshaped_box, transpose
from .sort_rows import Holds, Matrix, RowKernels

_ROWS_LAST = (0, 2, 1)


def _tile_rows(emission: Emission, node: Node) -> None:
    op, sig = node.op, node.sig
    assert isinstance(op, RowOp)
    shape, axis = sig.inputs[0].shape, op.axis(sig)
    results = [emission.new_buffer(result).memref for result in op.outputs]
    outer, inner, k = prod(shape[:axis]), prod(shape[axis + 1 :]), sig.results[0].shape[axis]
    if outer * inner == 0:
        return
    source, targets = emission.contiguous(node.inputs[0], op), results
    if inner > 1:
        lines = new_box(emission, (outer, inner, shape[axis]), sig.inputs[0].dtype, "rows")
        columns = reshaped_box(emission, source, (outer, shape[axis], inner))
        transpose(emission, columns, _ROWS_LAST, lines.buffer)
        source = lines.buffer.memref
        targets = [
            emission.builder.alloc(Shaped((outer, inner, k), x.dtype), "rows") for x in sig.results
        ]
    _emit_kernels(emission, node, outer * inner, [source, *targets])
    for target, result in zip(targets, results) if inner > 1 else ():
        columns = reshaped_box(emission, result, (outer, k, inner))
        transpose(
            emission, reshaped_box(emission, target, (outer, inner, k)), _ROWS_LAST, columns.buffer
        )


def _emit_kernels(emission: Emission, node: Node, rows: int, memrefs: Sequence[SSAValue]) -> None:
    """`memrefs` are the operand and the results."""
    op, sig = node.op, node.sig
    assert isinstance(op, RowOp)

    def matrix(memref: SSAValue, is_pairs: bool) -> Matrix:
        shape, dtype, _ = Shaped.of(memref)
        holds = Holds.PAIRS if is_pairs else Holds.INDICES if dtype is DType.I32 else Holds.VALUES
        return Matrix(emission.reshaped(memref, (rows, prod(shape) // rows)), holds)

    source = matrix(memrefs[0], op.slots == 2)
    targets = [matrix(x, not isinstance(op, OrderOp | UnpairingOp)) for x in memrefs[1:]]
    first = _first_index(emission, node)
    if not isinstance(op, BitsortOp):  # the others count whole rows
        first = emission.builder.mul(first, source.length)
    kernels = RowKernels(emission, rows, sig.options.get(DESCENDING.name, True), first)
    if isinstance(op, BitsortOp | UnpairingOp):
        kernels.convert(source, targets[0])
    else:
        kernels.sort(source, targets, sig.options.get(MERGE_SIZE.name, MERGE_SIZE.default))


def _first_index(emission: Emission, node: Node) -> Index:
    op = node.op
    assert isinstance(op, RowOp)
    if (scalar := op.scalar) is None:
        return op.first_index(node.sig)
    if isinstance(scalar.type, IntegerType):
        return emission.builder.insert(arith.IndexCastOp(scalar, INDEX)).result
    return scalar


TILERS: Tilers = dict.fromkeys(
    (OrderOp, BitsortOp, TopkSortOp, PairMergeOp, UnpairingOp), _tile_rows
)
