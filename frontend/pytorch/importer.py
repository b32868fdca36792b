"""Lowers a functional FX graph of ATen ops to a tensor graph, or says all that it cannot lower."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, cast

import torch
from torch.fx import GraphModule, Node
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note, Position
from ...tile_dialect.origins import Origin
from ...tile_dialect.program import entry_function, record_overwritten
from ..arrays.conversion import constant, full, plain
from ..arrays.graph import Graph
from ..arrays.tensor import FLOAT64, GraphArray, Refusal, stored_type
from .assertions import asserting_step, is_assertion
from .call import Call
from .internals import free_unbacked_symbols, schema_of
from .operators import rule_for
from .origins import caller_position, name_of, origin_of
from .tensors import has_values, numpy_type, to_array

_PLACEMENT = frozenset({"layout", "device", "pin_memory", "memory_format", "non_blocking"})
"""Arguments that change no value, and that rules do not get."""
_NO_STEP = ("placeholder", "output")


@dataclass(frozen=True)
class Signature:
    """What the function is to take and give, among the nodes of the graph."""

    name: str
    parameters: Mapping[Node, str]
    results: Sequence[Node]
    written: Sequence[Node] = ()
    """The parameters whose new values are the last results."""


def needed_nodes(source: GraphModule, results: Sequence[Node]) -> set[Node]:
    """The results, the assertions, and all that they are computed from."""
    pending = [*results, *filter(is_assertion, source.graph.nodes)]
    needed = set(pending)
    while pending:
        for node in pending.pop().all_input_nodes:
            if node not in needed:
                needed.add(node)
                pending.append(node)
    return needed


def example(node: Node) -> Any:
    """What PyTorch inferred for its value: for a tensor, a fake one."""
    return node.meta.get("val")


def outputs_of(source: GraphModule) -> Sequence[Any]:
    """Nodes, and Python values that never change."""
    return cast(Sequence[Any], source.graph.output_node().args[0])


def import_graph(source: GraphModule, signature: Signature, chip: Chip) -> ModuleOp:
    """Raises a `CompileError` that has one diagnostic for each kind of fault."""
    needed = needed_nodes(source, signature.results)
    steps = [node for node in source.graph.nodes if node in needed and node.op not in _NO_STEP]
    caller = caller_position()
    start = next(filter(None, (origin_of(x).position for x in steps)), caller)
    # Only tensors without axes may be float64, as NumPy's scalars are.
    graph = Graph(chip, on_float64=lambda: None)
    importer = _Importer(graph, source, caller)
    with graph.function(signature.name, start):
        for node, name in signature.parameters.items():
            importer.add_parameter(node, name, start)
        for node in steps:
            importer.add_step(node)
        if importer.faults:
            raise CompileError(*importer.faults.values())
        graph.return_(list(map(importer.result, signature.results)))
    module = graph.finished()
    _record_writes(entry_function(module), signature)
    return module


def _record_writes(function: func.FuncOp, signature: Signature) -> None:
    numbers = {node: number for number, node in enumerate(signature.parameters)}
    pairs = enumerate(signature.written, len(signature.results) - len(signature.written))
    takes, gives = function.function_type.inputs.data, function.function_type.outputs.data
    # A buffer may also be replaced, by a tensor of another shape or type.
    alike = {n: numbers[node] for n, node in pairs if gives[n] == takes[numbers[node]]}
    record_overwritten(function, alike)


class _Importer:
    def __init__(self, graph: Graph, source: GraphModule, caller: Position) -> None:
        self._graph, self._source, self._caller = graph, source, caller
        self.values: dict[Node, Any] = {}
        """It lacks the nodes that have a fault, and those that follow from them."""
        self.faults: dict[str, Diagnostic] = {}

    def add_parameter(self, node: Node, name: str, position: Position) -> None:
        try:
            call = self._call(node, example(node))
        except Refusal as refusal:
            self._report(f"'{name}'", refusal, position, key=str(refusal))
            return
        layout = call.shape or (1,)
        value = self._graph.parameter(name, layout, stored_type(call.dtype))
        self.values[node] = GraphArray.of(value, layout, call.shape).typed(call.dtype)

    def add_step(self, node: Node) -> None:
        is_op = node.op == "call_function" and node.target is not operator.getitem
        step, origin = asserting_step(node), self._origin(node)
        try:
            if is_op and step is None and rule_for(node.target) is None:
                raise _unsupported(node)
            if not all(given in self.values for given in node.all_input_nodes):
                return
            with self._graph.made_for(origin):
                if step is not None:
                    self.values[node] = step(self._graph, *self._value(node.args))
                else:
                    self.values[node] = self._computed(node) if is_op else self._picked(node)
        except Refusal as refusal:
            culprit = node.all_input_nodes[0] if node.target is operator.getitem else node
            self._report(name_of(culprit), refusal, origin.position)

    def result(self, node: Node) -> SSAValue:
        with self._graph.made_for(self._origin(node)):
            return plain(self._graph, self.values[node]).value

    def _origin(self, node: Node) -> Origin:
        origin = origin_of(node)
        return origin if origin.position else origin._replace(position=self._caller)

    def _report(
        self, name: str, refusal: Refusal, position: Position | None, key: str = ""
    ) -> None:
        message, notes = f"{name}: {refusal}", tuple(map(Note, refusal.advice))
        self.faults.setdefault(key or message, Diagnostic(message, position, notes))

    def _picked(self, node: Node) -> Any:
        if node.op == "get_attr":
            held: Any = operator.attrgetter(str(node.target))(self._source)
            if not isinstance(held, torch.Tensor):
                return None  # a region of an op that has no rule
            if not has_values(held):
                raise Refusal("a constant on the meta device has no values", "make it a buffer")
            call = self._call(node, held)
            return constant(self._graph, to_array(held)).shaped(call.shape).typed(call.dtype)
        results, number = cast(tuple[Node, int], node.args)
        if self.values[results][number] is None:
            raise Refusal(f"its result {number} is not supported")
        return self._finished(node, self.values[results][number])

    def _computed(self, node: Node) -> Any:
        rule, due = rule_for(node.target), example(node)
        assert rule is not None
        is_single = isinstance(due, torch.Tensor)
        call = self._call(node, due if is_single else due[0])
        if is_single and 0 in call.shape:
            return full(self._graph, call.shape, call.dtype, 0)
        results = rule(call, *self._arguments(node))
        return self._finished(node, results) if isinstance(results, GraphArray) else results

    def _arguments(self, node: Node) -> list[Any]:
        schema = schema_of(node.target)
        given = dict(zip((formal.name for formal in schema.arguments), node.args)) | node.kwargs
        return [
            self._value(given.get(formal.name, formal.default_value))
            for formal in schema.arguments
            if formal.name not in _PLACEMENT
        ]

    def _value(self, given: Any) -> Any:
        if isinstance(given, complex):
            raise Refusal("complex numbers are not supported")
        if isinstance(given, list | tuple):
            return list(map(self._value, cast(Sequence[Any], given)))
        return self.values[given] if isinstance(given, Node) else given

    def _finished(self, node: Node, x: GraphArray) -> GraphArray:
        call = self._call(node, example(node))
        assert x.size == prod(call.shape), f"the rule for {node.target} gives {x.shape}"
        return call.converted(x).shaped(call.shape)

    def _call(self, node: Node, due: torch.Tensor) -> Call:
        if not all(type(size) is int for size in due.shape):
            if free_unbacked_symbols(due):
                raise Refusal("shapes that depend on data are not supported", "use torch.where")
            raise Refusal("dynamic shapes are not supported", "export it for each shape")
        if due.layout != torch.strided:
            raise Refusal(f"{due.layout} is not supported")
        dtype = numpy_type(due.dtype)
        if dtype == FLOAT64 and due.dim():
            raise Refusal("the chip has no float64", "use .float()")
        return Call(self._graph, node, dtype, tuple(due.shape))


def _unsupported(node: Node) -> Refusal:
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        advice = "if it is dropout, call model.eval(); else pass the random numbers in"
        return Refusal("random ops are not supported", advice)
    return Refusal("this op is not supported")
