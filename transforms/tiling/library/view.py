"""Views, reshapes and stores of whole tensors. Only a store moves data."""

from __future__ import annotations

from itertools import dropwhile

from ....tile_dialect.ops.copy import CopyOutOp, WholeCopyOp
from ....tile_dialect.ops.view import AtomicRmwOp, ReinterpretOp, ViewOp
from ....tile_dialect.program import own_subgraph
from ....tile_dialect.types.shaped import Shaped, is_memref
from ...analysis.buffers import Home
from ..emission import Emission, Tilers, in_gm, is_dense
from ..graph import STORES, Node
from ..vector.loops import Target


def name_window(emission: Emission, node: Node) -> None:
    source, result = node.inputs[0], node.op.result
    home = emission.home(source)
    emission.homes[result] = Home(home.memref, home.at(node.offsets[0], emission.builder))
    if is_memref(source) and emission.graph.is_written(source):
        emission.homes[result] = emission.copy(result, node.op)  # a tensor keeps its values


def _reinterpret(emission: Emission, node: Node) -> None:
    op, (value,) = node.op, node.inputs
    source = (
        emission.window(value) if _is_one_run(emission, node) else emission.contiguous(value, op)
    )
    alias = op.get([source], [in_gm(op.result).memref()], valid=op.parts.valid * node.is_dynamic)
    emission.adopt(op.result, Home.of(emission.builder.insert(alias, op.result.name_hint).result))


def _is_one_run(emission: Emission, node: Node) -> bool:
    """Whether the operand is a window without gaps, as one layer of a cache is."""
    (part,), memref = node.sig.inputs, emission.home(node.inputs[0]).memref
    whole = Shaped.of(memref)
    if node.is_dynamic or not whole.is_static or whole.dtype.packing > 1:
        return False
    inner = tuple(dropwhile(lambda size: size == 1, part.shape))[1:]
    return is_dense(memref) and inner == whole.shape[whole.rank - len(inner) :]


def _store(emission: Emission, node: Node) -> None:
    op, (source, destination), builder = node.op, node.inputs, emission.builder
    home = emission.updatable(destination, op)
    store = AtomicRmwOp if isinstance(op, AtomicRmwOp) else CopyOutOp
    if emission.graph.is_whole_source(node):
        if is_memref(source):
            overwritten = emission.graph.is_written(source)
            emission.homes[source] = emission.copy(source, op) if overwritten else Home.of(source)
        window = Home(home.memref, home.at(node.offsets[1], builder))
        emission.compute(op, [source], [Target(window, store, op.option_attributes())])
    else:
        _, offsets, valid, _ = op.parts
        inputs = [emission.tile(source, op), home.memref]
        builder.subgraph = own_subgraph(op)
        builder.op(store, inputs, attributes=op.option_attributes(), offsets=offsets, valid=valid)


TILERS: Tilers = {
    ViewOp: name_window,
    WholeCopyOp: name_window,
    ReinterpretOp: _reinterpret,
    **dict.fromkeys(STORES, _store),
}
