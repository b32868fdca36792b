"""Makes an exported program functional, and brings it down to the ops that have a rule.

PyTorch does both as it traces the program once more, which takes milliseconds for each op. Most ops
only make a new tensor, so each such op is traced once for each signature, and then copied.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, cast
from warnings import catch_warnings

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note
from ...tile_dialect.origins import Origin
from .cpu_kernels import CpuKernels
from .importer import example, outputs_of
from .internals import (
    Trace,
    is_reshaped,
    is_traceable_wrapper_subclass,
    schema_of,
    traced_functionally,
)
from .operators import decomposition_table
from .origins import caller_position, exported_origin, record_origin

_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")
"""They stand for a `with` block, and call its body."""
_MUTATIONS = ("BUFFER_MUTATION", "PARAMETER_MUTATION", "USER_INPUT_MUTATION")


@dataclass(frozen=True)
class Functional:
    source: GraphModule
    inputs: dict[str, Node]
    """By the name of the program's placeholder."""
    outputs: Sequence[Any]
    """The user's: nodes, and Python values that never change."""
    written: dict[str, Node]
    """The new value of each input that is written to."""


def with_plain_weights(program: ExportedProgram) -> ExportedProgram:
    """A weight of a class that wraps other tensors, as quantised ones do, becomes those tensors."""
    if not any(map(is_traceable_wrapper_subclass, program.state_dict.values())):
        return program
    # PyTorch warns of its own deprecations as it copies a program.
    with catch_warnings(action="ignore", category=FutureWarning):
        return cast(Any, program).run_decompositions({})


def functional(program: ExportedProgram) -> Functional:
    """Raises `CompileError`."""
    nodes, signature = program.graph.find_nodes(op="placeholder"), program.graph_signature
    names = {spec.target or spec.arg.name: spec.arg.name for spec in signature.input_specs}
    written: list[str] = []

    def run(trace: Trace, *inputs: Any) -> list[Any]:
        tensors = {node.name: x for node, x in zip(nodes, inputs) if isinstance(x, Tensor)}
        first = {name: trace.node_of(x) for name, x in tensors.items()}
        results = _Interpreter(program.graph_module, trace).run(*inputs)
        for name in (name for name, x in tensors.items() if is_reshaped(x)):
            raise _not_functional(f"it reshapes '{name}' in place")
        changes = {name: x for name, x in tensors.items() if trace.node_of(x) is not first[name]}
        outputs: list[Any] = []
        for spec, y in zip(signature.output_specs, results, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                outputs.append(y)
            elif spec.kind.name in _MUTATIONS:  # the program was functional already
                changes[names[str(spec.target)]] = y
        written.extend(changes)
        return [*outputs, *changes.values()]

    with CpuKernels():
        source = traced_functionally(run, list(map(example, nodes)), decomposition_table())
    # Of a buffer and the constant that is the same tensor, the export uses only one.
    used = {x.name: example(x) for x in nodes if x.users or x.name in signature.user_inputs}
    _require_own_memory(written, used)
    # The examples of a program that was loaded share no memory, but its weights do.
    state = {names[key]: x for key, x in state_of(program).items() if names.get(key) in used}
    _require_own_memory(written, state)
    inputs = zip(nodes, source.graph.find_nodes(op="placeholder"), strict=True)
    results = outputs_of(source)
    count = len(results) - len(written)
    changes = dict(zip(written, results[count:]))
    return Functional(source, {old.name: new for old, new in inputs}, results[:count], changes)


def state_of(program: ExportedProgram) -> dict[str, Any]:
    """Its parameters, buffers and constants."""
    return {**program.state_dict, **program.constants}


def _require_own_memory(written: Sequence[str], inputs: Mapping[str, Any]) -> None:
    memories = {
        name: x.untyped_storage()
        for name, x in inputs.items()
        if isinstance(x, Tensor) and x.layout == torch.strided
    }
    owners = Counter(memories.values())
    for name in written:
        if name in memories and owners[memories[name]] > 1:
            raise _not_functional(f"it writes to '{name}', which shares its memory")


def _not_functional(reason: str) -> CompileError:
    advice = "it may not reshape an input in place, or write to one that shares its memory"
    message = f"cannot make this program functional: {reason}"
    return CompileError(Diagnostic(message, caller_position(), (Note(advice),)))


@dataclass(frozen=True)
class _Expansion:
    """What one op was traced to."""

    operands: Sequence[Node]
    steps: Sequence[Node]
    result: Node

    def repeated(self, trace: Trace, operands: Sequence[Node]) -> Tensor:
        copies = dict(zip(self.operands, operands))
        for step in self.steps:
            copies[step] = trace.graph.node_copy(step, copies.__getitem__)
        return trace.new_tensor(copies[self.result])


class _Interpreter:
    """Runs a graph while it is traced, and gives the new nodes the origins of the old."""

    def __init__(self, source: GraphModule, trace: Trace) -> None:
        self._source, self._trace = source, trace
        self._expansions: dict[Hashable, _Expansion] = {}
        """They hold for one graph only, since another may be under `torch.autocast`."""

    def run(self, *inputs: Any) -> Any:
        values = dict(zip(self._source.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in self._source.graph.nodes:
            if node.op == "get_attr":
                values[node] = self._attribute(node)
            elif node.op == "call_function":
                args, kwargs = cast(Any, map_arg((node.args, node.kwargs), values.__getitem__))
                values[node] = self._located(node, args, kwargs)
        return map_arg(self._source.graph.output_node().args[0], values.__getitem__)

    def _attribute(self, node: Node) -> Any:
        held = attrgetter(str(node.target))(self._source)
        is_block = any(str(user.target) in _WRAPPERS for user in node.users)
        return _Interpreter(held, self._trace).run if is_block else held

    def _located(self, node: Node, args: Any, kwargs: Any) -> Any:
        op = cast(Callable[..., Any], node.target)
        if str(op) in _WRAPPERS:
            return op(*args, **kwargs)
        origin, start = exported_origin(node), self._trace.last
        try:
            result = self._called(op, args, kwargs)
        except Exception as error:  # PyTorch raises a dozen kinds
            raise _failure_of(origin, error) from error
        for step in self._trace.since(start):
            record_origin(step, origin)
        return result

    def _called(self, op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        trace, leaves = self._trace, _leaves((args, kwargs))
        tensors = [x for x in leaves if isinstance(x, Tensor)]
        operands = list(map(trace.node_of, tensors))
        key = None
        if schema_of(op) is not None and all(map(_is_static, leaves)):
            repeats = map(operands.index, operands)
            key = op, repr(map_aggregate((args, kwargs), _signature)), *repeats
        if key in self._expansions:
            return self._expansions[key].repeated(trace, operands)
        start = trace.last
        result = op(*args, **kwargs)
        # This brings a write through a view to its base now, where it gets the op's origin.
        is_pure = list(map(trace.node_of, tensors)) == operands
        if key and is_pure and isinstance(result, Tensor) and _is_static(result):
            made, steps = trace.node_of(result), trace.since(start)
            known = {*operands, *steps}
            if _is_new(made, operands) and all(known.issuperset(x.all_input_nodes) for x in steps):
                self._expansions[key] = _Expansion(operands, steps, made)
        return result


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(tree, found.append)
    return found


def _is_static(x: object) -> bool:
    if isinstance(x, Tensor):
        return x.layout == torch.strided and all(type(size) is int for size in x.shape)
    return not isinstance(x, torch.SymInt | torch.SymFloat | torch.SymBool)


def _signature(x: Any) -> Any:
    """All that a decomposition may look at."""
    if isinstance(x, Tensor):
        return x.shape, x.stride(), x.storage_offset(), x.dtype, x.device, x.requires_grad
    return x


def _is_new(result: Node, operands: Sequence[Node]) -> bool:
    """Whether it is no view of an operand. A later write to either would reach the other."""
    x = example(result)
    memories = (example(node).untyped_storage() for node in operands)
    return x.storage_offset() == 0 and x.untyped_storage() not in memories


def _failure_of(origin: Origin, error: Exception) -> CompileError:
    position = origin.position or caller_position()
    if isinstance(error, CompileError):
        return CompileError(*(replace(x, position=position) for x in error.diagnostics))
    reason = str(error).strip().partition("\n")[0] or type(error).__name__
    message = f"{origin.op}: PyTorch cannot decompose this op: {reason}"
    return CompileError(Diagnostic(message, position))
