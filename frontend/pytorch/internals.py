"""All that we use of PyTorch's private API. Check this file when PyTorch is upgraded."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from itertools import dropwhile, takewhile
from traceback import FrameSummary, extract_stack
from typing import Any, Protocol, cast

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch._subclasses.functional_tensor import (
    FunctionalTensor,
    FunctionalTensorMode,
    disable_functional_mode,
    dispatch_functionalize,
)
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_flatten, tree_unflatten

__all__ = [
    "BreakRecord",
    "Trace",
    "compiled_through_aten",
    "decompositions_of",
    "ending_of",
    "frames_inside_compile",
    "free_unbacked_symbols",
    "is_reshaped",
    "is_traceable_wrapper_subclass",
    "is_wrapped_number",
    "lazy_copy",
    "recorded_breaks",
    "schema_of",
    "traced_functionally",
    "tree_flatten",
    "tree_unflatten",
    "version_of",
]

Decompositions = Mapping[Any, Callable[..., Any]]

_DYNAMO = os.path.join("torch", "_dynamo", "")


def schema_of(op: object) -> Any:
    """None for a Python function."""
    return getattr(op, "_schema", None)


def version_of(x: torch.Tensor) -> int:
    """It changes with each write. PyTorch keeps none for a tensor made in inference mode."""
    return 0 if x.is_inference() else cast(Any, x)._version


def lazy_copy(x: torch.Tensor) -> torch.Tensor:
    """It takes no memory until one of the two is written to, unless NumPy or a file shares `x`."""
    x = x.detach()
    return cast(Any, x)._lazy_clone() if x.untyped_storage().resizable() else x.clone()


def decompositions_of(ops: Sequence[Any]) -> Decompositions:
    return import_module("torch._decomp").get_decompositions(ops)


def compiled_through_aten(
    source: GraphModule,
    inputs: Sequence[torch.Tensor],
    decompositions: Decompositions,
    compiler: Callable[[GraphModule], Callable[..., Any]],
) -> Callable[..., Any]:
    """`compiler` gets a graph of ATen ops that is functional, but for a `copy_` at its end for
    each input that it must write. PyTorch adds the views, and the writes that change a shape.
    """

    def compile_(graph: GraphModule, _: object) -> Any:
        with unset_fake_temporarily():
            return make_boxed_func(compiler(graph))

    table = dict(decompositions)
    return aot_module_simplified(
        source,
        _fakes_of(inputs),
        cast(Any, compile_),
        decompositions=table,
        keep_inference_input_mutations=True,
    )


def _fakes_of(tensors: Sequence[torch.Tensor]) -> list[Any]:
    # A real tensor appears in the trace where the model calls `torch.tensor`. Symbols let it go on
    # past `nonzero` or `item`, so that the importer can name them with the other faults.
    mode = FakeTensorMode(allow_non_fake_inputs=True, static_shapes=True, shape_env=ShapeEnv())
    # A fake gets only the storage that it spans, unless there is one of all that storage already.
    wholes = [x.new_empty(0).set_(x.untyped_storage()) for x in tensors]
    return list(map(mode.from_tensor, (*wholes, *tensors)))[len(wholes) :]


class Trace:
    """The graph that `traced_functionally` is making."""

    def __init__(self) -> None:
        self._tracer: Any = cast(Any, proxy_tensor.get_proxy_mode()).tracer
        self.graph: Graph = self._tracer.graph

    @property
    def last(self) -> Node | None:
        return next(iter(reversed(self.graph.nodes)), None)

    def since(self, last: Node | None) -> list[Node]:
        return list(takewhile(lambda node: node is not last, reversed(self.graph.nodes)))[::-1]

    def node_of(self, x: torch.Tensor) -> Node:
        """That of its value after all the writes so far."""
        value = cast(FunctionalTensor, x).from_functional()
        return cast(Any, proxy_tensor).get_proxy_slot(value, self._tracer).proxy.node

    def new_tensor(self, node: Node) -> torch.Tensor:
        """The value of a node that was put into the graph by hand, in memory of its own."""
        like = node.meta["val"]
        with proxy_tensor.disable_proxy_modes_tracing(), disable_functional_mode():
            x = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
        node.meta["val"] = x
        tracking = {"constant": None, "tracer": self._tracer}
        cast(Any, proxy_tensor).track_tensor(x, Proxy(node, self._tracer), **tracking)
        return FunctionalTensor.to_functional(x)


def traced_functionally(
    function: Callable[..., Sequence[Any]], fakes: Sequence[Any], decompositions: Decompositions
) -> GraphModule:
    """`function(trace, *inputs)` as ATen ops that write to nothing, with a placeholder for each."""
    functional = dispatch_functionalize(
        lambda *inputs: function(Trace(), *inputs), FunctionalTensorMode()
    )
    mode = detect_fake_mode(fakes) or FakeTensorMode(shape_env=ShapeEnv())
    # Else an LSTM, for one, would become a call of the library that the CPU uses for it.
    portable = import_module("torch.export._trace")._ignore_backend_decomps()
    with torch.inference_mode(False), torch.no_grad(), mode, enable_python_dispatcher(), portable:
        inputs = [_twin(x) if isinstance(x, torch.Tensor) else x for x in fakes]
        return proxy_tensor.make_fx(functional, dict(decompositions))(*inputs)


def _twin(x: torch.Tensor) -> torch.Tensor:
    """The tracer knows a tensor by its identity, and one may be passed twice."""
    return x.detach().requires_grad_(x.requires_grad and not x.is_inference())


def is_reshaped(x: torch.Tensor) -> bool:
    """Whether the traced function has changed the shape or the storage of this input."""
    private, inner = cast(Any, torch), cast(FunctionalTensor, x).elem
    tests = private._functionalize_has_metadata_mutation, private._functionalize_was_storage_changed
    return any(test(inner) for test in tests)


def is_wrapped_number(node: Node) -> bool:
    """Dynamo passes a Python float that has changed between calls as a tensor."""
    is_wrapped = getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)
    return is_wrapped and all(user.target == "item" for user in node.users)


class BreakRecord(Protocol):
    """Why Dynamo has ended a graph."""

    reason: str
    user_stack: list[FrameSummary]
    graph_break: bool
    """False at the end of the function."""


def ending_of(source: GraphModule) -> BreakRecord | None:
    """None for a graph that Dynamo has not captured."""
    return getattr(source, "compile_subgraph_reason", None)


def recorded_breaks() -> Sequence[BreakRecord]:
    return import_module("torch._dynamo.utils").graph_break_reasons


def frames_inside_compile() -> list[FrameSummary]:
    """During a capture, the frames from it out to the call of the compiled function."""
    capturing = dropwhile(lambda frame: _DYNAMO not in frame.filename, reversed(extract_stack()))
    return list(takewhile(lambda frame: frame.name != "compile_wrapper", capturing))
