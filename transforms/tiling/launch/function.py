"""Replaces the whole tensors of a function by memrefs, and their ops by kernels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xdsl.dialects import func, tensor
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ....tile_dialect.diagnostics import CompileError
from ....tile_dialect.hardware.units import Space
from ....tile_dialect.ops.base import TOKEN
from ....tile_dialect.ops.control import GetDataOp, NopOp
from ....tile_dialect.ops.copy import CopyOutOp, LoadOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.options import to_attribute
from ....tile_dialect.ops.printing import PrintOp
from ....tile_dialect.ops.view import ViewOp
from ....tile_dialect.program import subgraph_of
from ....tile_dialect.types.indices import fold
from ....tile_dialect.types.schedule import Schedule
from ....tile_dialect.types.shaped import Shaped, is_tensor
from ...analysis.buffers import GmBuffer
from ...analysis.subgraphs import SUBGRAPH_COUNT
from ..bufferize.buffers import Emission, in_gm
from ..bufferize.carried import CarriedTensors
from ..cost.work import Work
from ..emit.pages import gathers_pages
from ..graph.computation import Group
from ..graph.nodes import Node, TensorGraph
from .destinations import Destinations
from .kernel import launch
from .tilers import TILED_WITH_ANY_SIZE, tiler_of


class Scheduled(NamedTuple):
    group: Group
    schedule: Schedule | None
    kernel: Operation
    """The op that held them, for errors."""


def tile_function(function: func.FuncOp, emission: Emission, kernels: Sequence[Scheduled]) -> None:
    block, graph = function.body.block, emission.graph
    ops = list(function.body.walk())
    destinations = Destinations(emission, function, ops)
    arguments = [argument for argument in block.args if is_tensor(argument)]
    for argument in arguments:
        memref = block.insert_arg(in_gm(argument).memref(), argument.index, argument.location)
        memref.name_hint = argument.name_hint
        emission.adopt(argument, GmBuffer.of(memref))
        emission.sizes.set(argument, emission.sizes.of(memref))
    live, carried, work = (
        _live(graph, kernels),
        CarriedTensors(emission),
        Work(graph, emission.chip),
    )
    ends = {kernel.group.end: kernel for kernel in kernels}
    emission.fused.update(node for kernel in kernels for node in kernel.group.nodes)
    owners: dict[Operation, Group] = {y.op: x.group for x in kernels for y in x.group.nodes}
    needed = _needed(emission, live)
    for op in ops:
        node = graph.nodes.get(op)
        if node is None and not isinstance(op, tensor.DimOp):
            carried.send(op)
            _rewrite_user(emission, op, carried)
        elif node is not None and node in live:
            emission.builder.move_before(op)
            if not _takes_its_sizes(node):
                _refuse_sizes(node)
            emission.sizes.follow(node)
            if node in ends:
                work.count(*launch(emission, *ends[node]))
            elif gathers_pages(node) and _feeds_one_matmul_kernel(node, owners):
                emission.deferred[node.op.result] = node
            elif node in needed and node not in emission.fused:
                _emit(emission, node, work)
    destinations.settle()
    # Nodes that were decoded already name the results of these, so they go only now.
    for dim in reversed([op for op in ops if isinstance(op, tensor.DimOp)]):
        Rewriter.replace_op(dim, [], [_size(emission, dim)])
    carried.drop()
    for op in reversed(graph.nodes):
        _erase(emission, op)
    for argument in arguments:
        block.erase_arg(argument)
    function.update_function_type()
    if SUBGRAPH_COUNT in function.attributes and graph.nodes:
        function.attributes[SUBGRAPH_COUNT] = to_attribute(emission.subgraph_count)
    work.record(function)


def _feeds_one_matmul_kernel(node: Node, owners: Mapping[Operation, Group]) -> bool:
    group, *others = {owners.get(user) for user in node.users}
    if group is None or others or group.is_empty or group.end.op.parent is not node.op.parent:
        return False
    return any(other.is_matmul for other in group.nodes)


def _live(graph: TensorGraph, kernels: Sequence[Scheduled]) -> set[Node]:
    """A kernel runs whole or not at all, since its schedule is for all of it."""
    live, members = set(graph.live_nodes()), [{*x.group.nodes, x.group.end} for x in kernels]
    while partly := [own for own in members if not (own <= live or own.isdisjoint(live))]:
        live = set(graph.live_nodes(live.union(*partly)))
    return live


def _needed(emission: Emission, live: set[Node]) -> set[Node]:
    """The live nodes, less those of which only the sizes are asked."""
    needed: set[Node] = set()
    for node in (x for x in reversed(emission.graph.nodes.values()) if x in live):
        users = [emission.graph.nodes.get(x) for x in node.users if not isinstance(x, tensor.DimOp)]
        is_used = any(user is None or user in needed for user in users)
        if is_used or node.indexing is None or node in emission.fused:
            needed.add(node)
    return needed


def _takes_its_sizes(node: Node) -> bool:
    return (
        not node.is_dynamic or node.indexing is not None or isinstance(node.op, TILED_WITH_ANY_SIZE)
    )


def _refuse_sizes(node: Node) -> None:
    raise CompileError.at(node.op, f"{node.op.name} cannot be compiled with a '?' in its shapes")


def _emit(emission: Emission, node: Node, work: Work) -> None:
    """An op that is in no kernel."""
    if (tiler := tiler_of(node.op)) is None:
        work.count(*launch(emission, Group([node], node.results), None, node.op))
    elif node.is_dynamic and not isinstance(node.op, TILED_WITH_ANY_SIZE):
        _refuse_sizes(node)
    else:
        tiler(emission, node)


def _erase(emission: Emission, op: Operation) -> None:
    if op.results and op.results[-1].type == TOKEN:
        # Declared windows order all that the kernels do, so the token has nothing to add.
        emission.builder.move_before(op)
        token = emission.builder.insert(NopOp.get([], [TOKEN])).result
        op.results[-1].replace_all_uses_with(token)
    Rewriter.erase_op(op)


def _rewrite_user(emission: Emission, op: Operation, carried: CarriedTensors) -> None:
    """Gives an op that stays a memref or a tile in place of each whole tensor."""
    for number, value in enumerate(op.operands):
        returned = isinstance(op, func.ReturnOp) and is_tensor(value)
        if returned or (value in emission.graph.whole and not carried.is_sender(op, number)):
            emission.builder.move_before(op)
            if returned:
                op.operands[number] = _returned(emission, value, op)
            elif _reads_global(op, number):
                op.operands[number] = emission.window(value)
            else:
                op.operands[number] = emission.tile(value, op)


def _size(emission: Emission, op: tensor.DimOp) -> SSAValue:
    sizes, axis = emission.sizes.of(op.source), fold(op.index)
    if not isinstance(axis, int) or axis not in range(len(sizes)):
        raise CompileError.at(op, f"tensor.dim needs a constant axis from 0 to {len(sizes) - 1}")
    return emission.builder.value(sizes[axis])


def _reads_global(op: Operation, number: int) -> bool:
    if Shaped.of(op.operands[number]).on_chip or "inplace" in op.attributes:
        return False
    if isinstance(op, NopOp | PrintOp) or (
        number == 0 and isinstance(op, LoadOp | ViewOp | GetDataOp)
    ):
        return True
    return isinstance(op, Opcode) and op.input_space(number) is Space.GM


def _returned(emission: Emission, value: SSAValue, user: Operation) -> SSAValue:
    if value in emission.graph.whole:
        return emission.contiguous(value, user)
    builder, owner = emission.builder, value.owner
    result = builder.alloc(in_gm(value), value.name_hint)
    builder.subgraph = subgraph_of(owner) if isinstance(owner, Operation) else None
    builder.op(CopyOutOp, [value, result], offsets=[(), GmBuffer.of(result).origin])
    return result
