"""Gives each whole tensor of a function a home in global memory, and a kernel to fill it."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import FloatAttr, f64
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.builder import TileBuilder
from ...tile_dialect.chips import Chip
from ...tile_dialect.hardware import Space
from ...tile_dialect.ops.base import TOKEN
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp, LoadOp
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import to_attribute
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.ops.view import AtomicRmwOp, ReinterpretOp, ViewOp
from ...tile_dialect.program import VECTOR_WORK, own_subgraph, subgraph_of
from ...tile_dialect.shaped import Shape, Shaped, is_memref, is_tensor
from ..subgraphs import SUBGRAPH_COUNT
from .cube_kernel import CubeKernelEmitter
from .cube_sizes import plan_matmul
from .fusion import Fusion, Plan
from .graph import Home, Node, TensorGraph
from .vector_kernel import Target, VectorKernelEmitter


class FunctionTiler:
    def __init__(
        self,
        function: func.FuncOp,
        graph: TensorGraph,
        chip: Chip,
        vec_tile: Shape,
        cube_tile: Shape,
    ) -> None:
        self._function, self._chip, self._cube_tile = function, chip, cube_tile
        self._graph = graph
        self._fusion = Fusion(self._graph, chip, vec_tile)
        self._homes: dict[SSAValue, Home] = {}
        self._owned: set[SSAValue] = set()
        """The tensors that fill a memref which nothing else names."""
        self._work: dict[Operation, float] = {}
        self._builder = TileBuilder(InsertPoint.at_start(function.body.block), function.location)
        ids = [own_subgraph(op) for op in function.walk()]
        self._next_subgraph = max((n for n in ids if n is not None), default=-1) + 1

    def run(self) -> None:
        block = self._function.body.block
        arguments = [argument for argument in block.args if is_tensor(argument)]
        for argument in arguments:
            memref = block.insert_arg(_global(argument).memref(), argument.index, argument.location)
            memref.name_hint = argument.name_hint
            self._homes[argument] = Home.of(memref)
        live = set(self._fusion.live)
        for op in list(self._function.body.walk()):
            node = self._graph.nodes.get(op)
            if node in live or (node is None and self._touches_whole(op)):
                self._builder.move_before(op)
                if node is None:
                    self._rewrite_user(op)
                else:
                    self._emit(node)
        for op in reversed(self._graph.nodes):
            if op.results and op.results[-1].type == TOKEN:
                # Declared windows order all that the kernels do, so the token has nothing to add.
                self._builder.move_before(op)
                op.results[-1].replace_all_uses_with(
                    self._builder.insert(NopOp.get([], [TOKEN])).result
                )
            Rewriter.erase_op(op)
        for argument in arguments:
            block.erase_arg(argument)
        self._function.update_function_type()
        self._record()

    def _record(self) -> None:
        attributes = self._function.attributes
        if SUBGRAPH_COUNT in attributes and self._graph.nodes:
            attributes[SUBGRAPH_COUNT] = to_attribute(self._next_subgraph)
        if self._work:
            attributes[VECTOR_WORK] = FloatAttr(float(int(sum(self._work.values()))), f64)

    def _touches_whole(self, op: Operation) -> bool:
        returns = isinstance(op, func.ReturnOp)
        return any(is_tensor(v) if returns else v in self._graph.whole for v in op.operands)

    def _new_subgraph(self) -> int:
        self._next_subgraph += 1
        return self._next_subgraph - 1

    def _new_home(self, value: SSAValue) -> Home:
        self._owned.add(value)
        self._homes[value] = Home.of(self._builder.alloc(_global(value), value.name_hint))
        return self._homes[value]

    # Ops on whole tensors

    def _emit(self, node: Node) -> None:
        op, homes = node.op, self._homes
        if op.destination(len(node.inputs)) is not None:
            self._emit_store(node)
        elif isinstance(op, MatmulOp):
            result = self._new_home(op.result)
            if 0 not in node.sig.results[0].shape:
                plan = plan_matmul(node, self._chip, self._cube_tile)
                operands = [homes[value] for value in node.inputs]
                CubeKernelEmitter(self._builder, node, plan, operands, result).emit(
                    self._new_subgraph()
                )
        elif isinstance(op, ReinterpretOp):
            alias = op.get([self._memref(node.inputs[0], op)], [_global(op.result).memref()])
            homes[op.result] = Home.of(self._builder.insert(alias, op.result.name_hint).result)
        elif isinstance(op, TransferOp) and (is_memref(node.inputs[0]) or node.inputs[0] in homes):
            source = homes.get(node.inputs[0]) or Home.of(node.inputs[0])
            homes[op.result] = Home(source.memref, source.at(node.offsets[0], self._builder))
            if is_memref(node.inputs[0]) and self._graph.is_written(node.inputs[0]):
                homes[op.result] = self._copy(op.result, op)  # a tensor keeps the values it had
        elif node in self._fusion.stored:
            targets = [Target(self._new_home(value)) for value in op.outputs]
            self._emit_kernel(op, op.outputs, targets, anew=True)

    def _emit_store(self, node: Node) -> None:
        op, (source, destination) = node.op, node.inputs
        if is_memref(destination):
            home = Home.of(destination)
        elif destination in self._owned and _is_last_use(destination, op):
            home = self._homes[op.result] = self._homes[destination]
            self._owned.add(op.result)
        else:
            home = self._new_home(op.result)
            self._emit_kernel(op, [destination], [Target(home)])
        store = AtomicRmwOp if isinstance(op, AtomicRmwOp) else CopyOutOp
        if not self._graph.is_whole_source(node):
            self._builder.subgraph = own_subgraph(op)
            self._builder.op(
                store,
                [self._tile(source, op), home.memref],
                attributes=op.option_attributes(),
                offsets=op.parts.offsets,
                valid=op.parts.valid,
            )
            return
        if is_memref(source):
            self._homes[source] = Home.of(source)
            if self._graph.is_written(source):
                self._homes[source] = self._copy(source, op)
        window = Home(home.memref, home.at(node.offsets[1], self._builder))
        self._emit_kernel(op, [source], [Target(window, store, op.option_attributes())])

    def _emit_kernel(
        self,
        op: Operation,
        values: Sequence[SSAValue],
        targets: Sequence[Target],
        anew: bool = False,
    ) -> None:
        if 0 in Shaped.of(values[0]).shape:
            return
        plan = self._fusion.plan(op, values, anew=anew)
        VectorKernelEmitter(self._builder, plan, self._homes, targets).emit(self._new_subgraph())
        self._count_work(plan)

    def _count_work(self, plan: Plan) -> None:
        """Notes the least work of each of the user's ops, however often kernels repeat it."""
        for step in plan.kernel.body(plan.kernel.extents).steps:
            if issubclass(step.opcode, VectorOp):
                sig = self._graph.nodes[step.source].sig
                reads = [tile.covered for tile in step.inputs]
                work = step.opcode.work(sig, self._chip, reads, step.results[0].covered)
                self._work[step.source] = max(work, self._work.get(step.source, 0))

    def _copy(self, value: SSAValue, user: Operation) -> Home:
        """A memref of its own with the values that lie at the home of `value`."""
        home = Home.of(self._builder.alloc(_global(value), value.name_hint))
        if 0 not in Shaped.of(value).shape:
            plan = self._fusion.copy_plan(user, value)
            emitter = VectorKernelEmitter(self._builder, plan, self._homes, [Target(home)])
            emitter.emit(self._new_subgraph())
        return home

    def _memref(self, value: SSAValue, user: Operation) -> SSAValue:
        """A contiguous memref that holds exactly `value`."""
        home = self._homes[value]
        exact = home.memref.type == _global(value).memref() and not _is_window(home.memref)
        return home.memref if exact else self._copy(value, user).memref

    # Other ops that use whole tensors

    def _rewrite_user(self, op: Operation) -> None:
        for number, value in enumerate(op.operands):
            if isinstance(op, func.ReturnOp) and is_tensor(value):
                op.operands[number] = self._returned(value, op)
            elif value not in self._graph.whole:
                continue
            elif isinstance(op, LoadOp | ViewOp | GetDataOp | NopOp) and not _is_placed(op, value):
                op.operands[number] = self._window(value)
            else:
                op.operands[number] = self._tile(value, op)

    def _returned(self, value: SSAValue, user: Operation) -> SSAValue:
        if value in self._graph.whole:
            return self._memref(value, user)
        result = self._builder.alloc(_global(value), value.name_hint)
        owner = value.owner
        self._builder.subgraph = subgraph_of(owner) if isinstance(owner, Operation) else None
        self._builder.op(CopyOutOp, [value, result], offsets=[(), Home.of(result).origin])
        self._builder.subgraph = None
        return result

    def _window(self, value: SSAValue) -> SSAValue:
        """A memref for `value` that moves no data, also inside a subgraph."""
        home = self._homes[value]
        if Shaped.of(home.memref) == _global(value):
            return home.memref
        view = ViewOp.get(
            [home.memref], [_global(value).memref()], {"inplace": True}, offsets=[home.origin]
        )
        return self._builder.insert(view, value.name_hint).result

    def _tile(self, value: SSAValue, user: Operation) -> SSAValue:
        """All of `value` as one tile."""
        if value not in self._graph.whole:
            return value
        home, self._builder.subgraph = self._homes[value], own_subgraph(user)
        load = self._builder.op(
            CopyInOp, [home.memref], Shaped.of(value), offsets=[home.origin], name=value.name_hint
        )
        return load.result


def _global(value: SSAValue) -> Shaped:
    return Shaped.of(value)._replace(space=Space.GM)


def _is_window(memref: SSAValue) -> bool:
    return isinstance(memref.owner, Opcode) and not isinstance(memref.owner, ReinterpretOp)


def _is_last_use(value: SSAValue, op: Operation) -> bool:
    owner = value.owner
    return value.has_one_use() and isinstance(owner, Operation) and owner.parent is op.parent


def _is_placed(op: Operation, value: SSAValue) -> bool:
    """Whether the op needs a tile and not a memref: its operand is on chip, or it is in place."""
    return Shaped.of(value).on_chip or (isinstance(op, Opcode) and "inplace" in op.attributes)
