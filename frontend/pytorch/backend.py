"""What `torch.compile` calls in place of a graph that it has captured."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, cast

import torch
from torch.fx import Graph, GraphModule, Node

from ...tile_dialect.diagnostics import CompileError, Diagnostic, Note, suggestion
from ..driver.executable import Profile, compile
from ..program.target import Arch, resolve_chip
from .cpu_kernels import CpuKernels
from .graph_breaks import breaks_around
from .importer import Signature, example, import_graph, outputs_of
from .internals import compiled_through_aten, is_wrapped_number, version_of
from .operators import decomposition_table
from .origins import captured_origins, origin_of, record_origin
from .tensors import Results, for_timing, has_values, to_array

_aten: Any = torch.ops.aten


@dataclass(frozen=True)
class Options:
    arch: Arch = 2201
    excess_precision: bool = False
    on_profile: Callable[[Profile], object] | None = None

    @staticmethod
    def of(given: Mapping[str, Any], mode: str | None) -> Options:
        """From the `options` and the `mode` of `torch.compile`. Raises `CompileError`."""
        known = [field.name for field in fields(Options)]
        if mode is not None:
            advice = f"leave `mode` out; this backend takes the `options` {', '.join(known)}"
            raise CompileError.at(None, f"tl.torch_backend has no mode '{mode}'", advice)
        for name in given:
            if name not in known:
                message = f"tl.torch_backend has no option '{name}'{suggestion(name, known)}"
                raise CompileError.at(None, message)
        options = Options(**given)
        return replace(options, arch=resolve_chip(options.arch))


class CompiledGraph:
    """Compiles at the first call with each signature.

    So sizes that Dynamo has made symbolic are static again, and our errors reach the caller as they
    are. At capture Dynamo would wrap them, or be told to suppress them and use PyTorch instead.
    """

    def __init__(self, source: GraphModule, options: Mapping[str, Any], mode: str | None) -> None:
        self._source, self._request = source, (options, mode)
        self._breaks = breaks_around(source)
        self._functions: dict[Hashable, Callable[..., Any]] = {}
        self._nodes = list(source.graph.find_nodes(op="placeholder"))
        self._wrapped = set(filter(is_wrapped_number, self._nodes))

    def run(self, *inputs: Any) -> Sequence[Any]:
        given = {
            node: x.item() if node in self._wrapped else x
            for node, x in zip(self._nodes, inputs, strict=True)
        }
        numbers = {node: x for node, x in given.items() if not isinstance(x, torch.Tensor)}
        tensors = {node: x for node, x in given.items() if isinstance(x, torch.Tensor)}
        detached = [x.detach() for x in tensors.values()]
        key = repr(list(numbers.values())), *_layouts(detached)
        if key not in self._functions:
            self._functions[key] = self._traced(numbers, detached)
        versions = list(map(version_of, detached))
        outputs = self._functions[key](*detached)
        needs = [x for x in tensors.values() if x.requires_grad]
        for (node, x), version in zip(tensors.items(), versions):
            if version_of(x) != version and torch.is_grad_enabled() and _has_history(node):
                x.copy_(_without_gradient(x.detach().clone(), needs))
        # An input that is returned is the caller's own tensor, and not the one that stood for it.
        results = dict(zip(map(id, detached), tensors.values()))
        for node, y in zip(outputs_of(self._source), outputs, strict=True):
            results.setdefault(id(y), _without_gradient(y, needs) if _has_history(node) else y)
        return [results[id(y)] for y in outputs]

    @cached_property
    def _options(self) -> Options:
        return Options.of(*self._request)

    def _traced(self, numbers: dict[Node, Any], tensors: Sequence[torch.Tensor]) -> Any:
        faults = [fault for place in self._breaks for fault in place.report()]
        try:
            source, table = _specialised(self._source, numbers), decomposition_table()
            with CpuKernels():
                function = compiled_through_aten(source, tensors, table, self._lowered)
        except CompileError as error:
            faults += error.diagnostics
        else:
            if not faults:
                return function
        raise CompileError(*faults) from None

    def _lowered(self, source: GraphModule) -> Callable[..., list[Any]]:
        nodes = source.graph.find_nodes(op="placeholder")
        written, outputs = _without_writes(source), outputs_of(source)
        results = [*(y for y in outputs if isinstance(y, Node)), *written.values()]
        signature = Signature("forward", {x: x.name for x in nodes}, results, list(written))
        module = import_graph(source, signature, resolve_chip(self._options.arch))
        executable = compile(module, excess_precision=self._options.excess_precision)

        def run(*inputs: torch.Tensor) -> list[Any]:
            if all(map(has_values, inputs)) and not any(example(y).is_meta for y in results):
                arrays, profile = executable.simulate(*map(to_array, inputs))
                tensors = map(Results().tensor, arrays, map(example, results))
            else:
                tensors = iter(list(map(_without_values, results)))
                profile = executable.time(*map(for_timing, inputs))
            if self._options.on_profile is not None:
                self._options.on_profile(profile)
            returned = [next(tensors) if isinstance(y, Node) else y for y in outputs]
            for node, new in zip(written, tensors):
                inputs[nodes.index(node)].copy_(new)
            return returned

        return run


def _without_writes(source: GraphModule) -> dict[Node, Node]:
    """Takes the writes to inputs out of the graph, and gives the new value of each such input."""
    written: dict[Node, Node] = {}
    for write in source.graph.find_nodes(op="call_function", target=_aten.copy_.default):
        # As a functional copy it still gives the input's type and shape.
        write.target = _aten.copy.default
        written[cast(Node, write.args[0])] = write
    return written


def _without_values(result: Node) -> torch.Tensor:
    like = example(result)
    if not like.is_meta:
        message = "this result needs values, but the graph has tensors on the meta device"
        advice = Note("tl.from_torch(...).time(...) needs none")
        raise CompileError(Diagnostic(message, origin_of(result).position, (advice,)))
    return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")


def _layouts(tensors: Sequence[torch.Tensor]) -> list[Hashable]:
    """All that a trace depends on, down to which tensors share their memory."""
    first: dict[Hashable, int] = {}
    layouts: list[Hashable] = []
    for number, x in enumerate(tensors):
        memory = x.untyped_storage()
        owner = first.setdefault(memory.data_ptr() or memory, number)
        shared = None if owner == number else (owner, memory.nbytes())
        layouts.append((x.shape, x.dtype, x.device, x.stride(), x.storage_offset(), shared))
    return layouts


def _specialised(source: GraphModule, numbers: dict[Node, Any]) -> GraphModule:
    """A copy in which those parameters are constants."""
    graph, copies, origins = Graph(), dict(numbers), captured_origins(source.graph.nodes)
    for node in source.graph.nodes:
        if node.target == "item" and node.args[0] in numbers:
            copies[node] = numbers[node.args[0]]
        elif node not in numbers:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta.pop("unbacked_bindings", None)  # they are Dynamo's symbols
            record_origin(copies[node], origins[node])
    return GraphModule(source, graph)


def _has_history(node: object) -> bool:
    """Whether autograd would have recorded how its value came about."""
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    return isinstance(value, torch.Tensor) and value.grad_fn is not None


def _without_gradient(x: torch.Tensor, needs: Sequence[torch.Tensor]) -> torch.Tensor:
    return cast(Any, _WithoutGradient).apply(x, *needs)


class _WithoutGradient(torch.autograd.Function):
    """Makes a backward pass fail here. A detached result would silently add nothing to it."""

    @staticmethod
    def forward(ctx: Any, *tensors: torch.Tensor) -> torch.Tensor:
        return tensors[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> Any:
        raise CompileError(Diagnostic("tl.torch_backend is for inference, and has no gradients"))
