"""A dump from before SubgraphToFunction, as a flat tile graph with PyPTO's subgraph ids."""

from __future__ import annotations

from xdsl.dialects import func
from xdsl.ir import SSAValue

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops import view
from ...tile_dialect.ops.alloc import UbAllocOp
from ...tile_dialect.ops.broadcast import ExpandOp
from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.types.indices import Index, Indices
from .entry import Entry, GlobalTensors
from .expressions import Argument, Expressions, Variable, evaluate
from .graph import WHICH_DUMP, Function, LogicalTensor, name_hint, writers_first
from .steps import Step, step_of


def import_tile_graph(graph: Function) -> func.FuncOp:
    """The indices of the loops around the graph are arguments too, after its inputs."""
    return _Importer(graph).function()


class _Importer:
    def __init__(self, graph: Function) -> None:
        self._graph = graph
        self._entry = Entry(graph, graph.incasts, graph.outcasts)
        self._builder = self._entry.builder
        self._globals = GlobalTensors(self._entry)
        self._tiles: dict[LogicalTensor, SSAValue] = {}
        self._indices: dict[str, SSAValue] = {}

    def function(self) -> func.FuncOp:
        for cast, argument in self._entry.arguments.items():
            self._globals.bind(cast.raw, argument)
        results = [self._globals.memref(cast.raw) for cast in self._entry.outputs]
        for op in writers_first(self._graph.ops):
            with op.blamed():
                step, subgraph = step_of(op), op.record.get("subgraphid", int)
                self._builder.location = op.record.location
                self._builder.subgraph = subgraph if subgraph >= 0 else None
                if not step.renames_global_tensor:
                    self._emit(step)
        return self._entry.finish(results)

    def _emit(self, step: Step) -> None:
        inputs, offsets = list(map(self._value, step.inputs)), self._evaluate(step.offsets)
        result = step.results[0]
        if step.opcode is view.AssembleOp:
            self._tiles[result] = self._assemble(inputs[0], result, offsets)
        elif step.is_store:
            valid = self._valid(step.valid, step.inputs[0])
            operands = [*inputs, self._value(result)]
            self._builder.op(step.opcode, operands, offsets=[(), offsets], valid=valid)
        else:
            if result in self._tiles:
                raise OpError(f"tensor {result.magic} has several writers")
            # Other ops get their valid shape from their operands.
            states_valid = step.opcode is ExpandOp or not inputs
            made = self._builder.op(
                step.opcode,
                inputs,
                *(tensor.shaped for tensor in step.results),
                attributes=step.attributes,
                offsets=[offsets],
                valid=self._valid(result.valid if states_valid else step.valid, result),
            )
            self._tiles.update(zip(step.results, made.results))

    def _assemble(self, part: SSAValue, whole: LogicalTensor, offsets: Indices) -> SSAValue:
        shaped = whole.shaped
        if shaped.space is not Space.UB:
            raise OpError(f"assembling in {shaped.space} is not supported")
        if whole not in self._tiles:
            empty = self._builder.op(UbAllocOp, [], shaped, valid=(0,) * shaped.rank)
            self._tiles[whole] = empty.result
        operands = [part, self._tiles[whole]]
        return self._builder.op(view.AssembleSsaOp, operands, shaped, offsets=[(), offsets]).result

    def _value(self, tensor: LogicalTensor) -> SSAValue:
        if not tensor.shaped.on_chip:
            return self._globals.memref(tensor.raw)
        if tensor not in self._tiles:
            raise OpError(f"no op writes tensor {tensor.magic}")
        return self._tiles[tensor]

    def _valid(self, sizes: Expressions, tile: LogicalTensor) -> Indices:
        valid = self._evaluate(sizes)
        return () if valid == tile.shaped.shape else valid

    def _evaluate(self, expressions: Expressions) -> Indices:
        return tuple(evaluate(x, self._builder, self._loop_index) for x in expressions)

    def _loop_index(self, name: Variable) -> Index:
        if isinstance(name, Argument):
            raise OpError(f"its offsets have become parameters of a leaf; {WHICH_DUMP}")
        if name.startswith(("sym_", "RUNTIME_", "ARG_")):
            raise OpError(f"'{name}' is not supported in an expression")
        if name not in self._indices:
            block = self._entry.block
            # By name, since the order in which they are met changes with the graph.
            later = sum(other > name for other in self._indices)
            self._indices[name] = block.insert_arg(INDEX, len(block.args) - later)
            self._indices[name].name_hint = name_hint(name)
        return self._indices[name]
