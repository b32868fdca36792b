"""Views, reshapes and stores of whole tensors. Only a store moves data."""

from __future__ import annotations

from itertools import dropwhile

from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.ops.copy import CopyOutOp, L0cCopyOutOp, WholeCopyOp
from ....tile_dialect.ops.view import AtomicRmwOp, ReinterpretOp, ViewOp
from ....tile_dialect.program import own_subgraph
from ....tile_dialect.types.shaped import Shaped, is_memref
from ...analysis.buffers import GmBuffer
from ..bufferize.buffers import Emission, Tilers, in_gm, is_dense
from ..emit.emitter import Target
from ..graph.nodes import STORES, Node


def name_window(emission: Emission, node: Node) -> None:
    source, result = node.inputs[0], node.op.result
    buffer = emission.buffer(source)
    emission.buffers[result] = GmBuffer(buffer.memref, buffer.at(node.offsets[0], emission.builder))
    if is_memref(source) and emission.graph.is_written(source):
        emission.buffers[result] = emission.copy(result, node.op)  # a tensor keeps its values


def _reinterpret(emission: Emission, node: Node) -> None:
    op, (value,) = node.op, node.inputs
    source = (
        emission.window(value) if _is_one_run(emission, node) else emission.contiguous(value, op)
    )
    alias = op.get([source], [in_gm(op.result).memref()], valid=op.parts.valid * node.is_dynamic)
    emission.adopt(
        op.result, GmBuffer.of(emission.builder.insert(alias, op.result.name_hint).result)
    )


def target_of(emission: Emission, store: Node) -> Target:
    """Where a store puts its source, and how. Its result, if it has one, gets a buffer."""
    op, (_, *scales, destination), builder = store.op, store.inputs, emission.builder
    buffer = emission.updatable(destination, op)
    window = GmBuffer(buffer.memref, buffer.at(store.offsets[-1], builder))
    if not isinstance(op, L0cCopyOutOp):
        return Target(
            window, AtomicRmwOp if isinstance(op, AtomicRmwOp) else CopyOutOp, store.attributes
        )
    table = emission.buffer(scales[0]) if scales else None
    table = table and GmBuffer(table.memref, table.at(store.offsets[1], builder))
    # A product's own scale is positive, so it does not matter which of the two asks for `relu`.
    asked = {name: x for name, x in store.attributes.items() if store.sig.options[name]}
    return Target(window, L0cCopyOutOp, asked, table, op.swapped_axes(store.sig) is not None)


def _is_one_run(emission: Emission, node: Node) -> bool:
    """Whether the operand is a window without gaps, as one layer of a cache is."""
    (part,), memref = node.sig.inputs, emission.buffer(node.inputs[0]).memref
    whole = Shaped.of(memref)
    if node.is_dynamic or not whole.is_static or whole.dtype.packing > 1:
        return False
    inner = tuple(dropwhile(lambda size: size == 1, part.shape))[1:]
    return is_dense(memref) and inner == whole.shape[whole.rank - len(inner) :]


def _store(emission: Emission, node: Node) -> None:
    op, source, builder = node.op, node.inputs[0], emission.builder
    if isinstance(op, L0cCopyOutOp):
        fault = "only the product of a matmul can be scaled or transposed as it is stored"
        fault = (
            "stores all of a whole tensor, so it takes no offsets" if op.parts.offsets[0] else fault
        )
        raise CompileError.at(op, f"{op.name}: {fault}")
    if emission.graph.is_whole_source(node):
        target = target_of(emission, node)
        is_overwritten = is_memref(source) and emission.graph.is_written(source)
        buffer = emission.copy(source, op) if is_overwritten else emission.buffer(source)
        emission.transfer(source, op, buffer, target)
    else:
        _, offsets, valid, _ = op.parts
        destination = emission.updatable(node.inputs[1], op).memref
        inputs = [emission.tile(source, op), destination]
        builder.subgraph = own_subgraph(op)
        store = AtomicRmwOp if isinstance(op, AtomicRmwOp) else CopyOutOp
        builder.op(store, inputs, attributes=node.attributes, offsets=offsets, valid=valid)


TILERS: Tilers = {
    ViewOp: name_window,
    WholeCopyOp: name_window,
    ReinterpretOp: _reinterpret,
    **dict.fromkeys(STORES, _store),
}
