"""Replaces the whole tensors of a function by memrefs, and their ops by kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import Rewriter

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.copy import CopyOutOp, LoadOp, WholeCopyOp
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import to_attribute
from ...tile_dialect.ops.printing import PrintOp
from ...tile_dialect.ops.view import ViewOp
from ...tile_dialect.program import CUBE_WORK, VECTOR_WORK, subgraph_of
from ...tile_dialect.types.indices import fold
from ...tile_dialect.types.shaped import Shaped, is_tensor
from ..analysis.buffers import Home
from ..analysis.subgraphs import SUBGRAPH_COUNT
from .carried import CarriedTensors
from .cube.sizes import depth_axis
from .destinations import Destinations
from .emission import Emission, in_gm
from .graph import Node
from .grid import UNBOUNDED
from .library.view import name_window
from .mixed.choice import choose_mixed_kernels
from .mixed.loops import emit_mixed
from .tilers import TILED_WITH_ANY_SIZE, tiler_of
from .vector.loops import Target


def tile_function(function: func.FuncOp, emission: Emission, *, mix_cores: bool) -> None:
    block, graph = function.body.block, emission.graph
    ops = list(function.body.walk())
    destinations = Destinations(emission, function, ops)
    arguments = [argument for argument in block.args if is_tensor(argument)]
    for argument in arguments:
        memref = block.insert_arg(in_gm(argument).memref(), argument.index, argument.location)
        memref.name_hint = argument.name_hint
        emission.adopt(argument, Home.of(memref))
        emission.sizes.set(argument, emission.sizes.of(memref))
    live, carried = set(emission.fusion.live), CarriedTensors(emission)
    mixed = choose_mixed_kernels(emission) if mix_cores else {}
    for op in ops:
        node = graph.nodes.get(op)
        if node is None and not isinstance(op, tensor.DimOp):
            carried.send(op)
            _rewrite_user(emission, op, carried)
        elif node is not None and node in mixed:
            if node is mixed[node].group.end:
                emission.builder.move_before(op)
                emit_mixed(emission, mixed[node])
        elif node is not None and node in live:
            _emit(emission, node)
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
    if emission.vector_work:
        _record_work(function, VECTOR_WORK, emission.vector_work.values())
    if any(len(plan.sweeps) > 1 for plan in mixed.values()):
        _record_work(function, CUBE_WORK, _cube_work(emission))


def _record_work(function: func.FuncOp, name: str, cycles: Iterable[float]) -> None:
    function.attributes[name] = FloatAttr(float(int(sum(cycles))), f64)


def _cube_work(emission: Emission) -> Iterator[float]:
    """The least cycles of each matmul of known size."""
    for node in emission.fusion.live:
        op, sig = node.op, node.sig
        if isinstance(op, MatmulOp) and all(UNBOUNDED not in x.shape for x in sig.inputs):
            depth = sig.inputs[0].shape[depth_axis(op, sig)]
            yield op.work(sig, emission.chip, [(depth,)], sig.results[0].shape)


def _emit(emission: Emission, node: Node) -> None:
    op = node.op
    emission.builder.move_before(op)
    if node.is_dynamic and node.needs is None and not isinstance(op, TILED_WITH_ANY_SIZE):
        raise CompileError.at(op, f"{op.name} cannot be compiled with a '?' in its shapes")
    emission.sizes.follow(node)
    if node.needs is None:
        tiler = tiler_of(op)
        assert tiler is not None
        tiler(emission, node)
    elif isinstance(op, ViewOp | WholeCopyOp) and node.inputs[0] in emission.homes:
        name_window(emission, node)
    elif node in emission.fusion.stored:
        targets = [Target(emission.new_home(value)) for value in op.outputs]
        emission.compute(op, op.outputs, targets, anew=True)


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
    builder.op(CopyOutOp, [value, result], offsets=[(), Home.of(result).origin])
    return result
