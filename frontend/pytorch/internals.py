"""All that we use of PyTorch's private API. Check this file when PyTorch is upgraded."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from itertools import dropwhile, takewhile
from traceback import FrameSummary, extract_stack
from typing import Any, Protocol, cast

import torch
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.aot_autograd import aot_module_simplified
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils._pytree import tree_flatten, tree_unflatten

__all__ = [
    "BreakRecord",
    "compiled_through_aten",
    "decompositions_of",
    "ending_of",
    "frames_inside_compile",
    "free_unbacked_symbols",
    "is_wrapped_number",
    "recorded_breaks",
    "schema_of",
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


def decompositions_of(ops: Sequence[Any]) -> Decompositions:
    return import_module("torch._decomp").get_decompositions(ops)


def compiled_through_aten(
    source: GraphModule,
    inputs: Sequence[torch.Tensor],
    decompositions: Decompositions,
    compiler: Callable[[GraphModule], Callable[..., Any]],
) -> Callable[..., Any]:
    """`compiler` gets a functional graph of ATen ops. PyTorch adds the writes and the views."""

    def compile_(graph: GraphModule, _: object) -> Any:
        with unset_fake_temporarily():
            return make_boxed_func(compiler(graph))

    table = dict(decompositions)
    return aot_module_simplified(
        source, _fakes_of(inputs), cast(Any, compile_), decompositions=table
    )


def _fakes_of(tensors: Sequence[torch.Tensor]) -> list[Any]:
    # A real tensor appears in the trace where the model calls `torch.tensor`. Symbols let it go on
    # past `nonzero` or `item`, so that the importer can name them with the other faults.
    mode = FakeTensorMode(allow_non_fake_inputs=True, static_shapes=True, shape_env=ShapeEnv())
    # A fake gets only the storage that it spans, unless there is one of all that storage already.
    wholes = [x.new_empty(0).set_(x.untyped_storage()) for x in tensors]
    return list(map(mode.from_tensor, (*wholes, *tensors)))[len(wholes) :]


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
