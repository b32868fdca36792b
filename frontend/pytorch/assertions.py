"""PyTorch's assertions on values, and the Python arithmetic on `.item()` that leads to some."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from torch.fx import Node

from ..arrays.conversion import as_size, as_tensor, astype
from ..arrays.graph import Graph
from ..arrays.tensor import BOOL, FLOAT32, INT64, GraphArray, Operand, is_float
from ..arrays.ufuncs import PREDICATES, apply, where

Step = Callable[..., GraphArray | None]
"""Takes the graph, then the node's arguments. A Python number is an array without axes here."""


def _require(graph: Graph, condition: Operand, message: str) -> None:
    graph.require(as_size(graph, as_tensor(graph, condition, BOOL)), message)


def _item(graph: Graph, x: GraphArray) -> GraphArray:
    dtype = BOOL if x.dtype == BOOL else FLOAT32 if is_float(x.dtype) else INT64
    return astype(graph, x, dtype).shaped(())


def _applied(name: str, graph: Graph, *operands: Operand) -> GraphArray:
    return apply(graph, getattr(np, name), *operands)


_ASSERTIONS = ("_assert_async.msg", "_assert_scalar.default")
_OPERATORS = {
    **PREDICATES,
    "add": "add",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
    "negative": "neg",
    "absolute": "abs",
    "bitwise_and": "and_",
    "bitwise_or": "or_",
    "logical_not": "sym_not",
}
"""For each ufunc, the Python function that stands in a graph."""
_STEPS: dict[str, Step] = {
    **dict.fromkeys(_ASSERTIONS, _require),
    **{function: partial(_applied, ufunc) for ufunc, function in _OPERATORS.items()},
    "_local_scalar_dense.default": _item,
    "sym_ite": where,
}


def _name(node: Node) -> str:
    return getattr(node.target, "__name__", "")


def is_assertion(node: Node) -> bool:
    return _name(node) in _ASSERTIONS


def asserting_step(node: Node) -> Step | None:
    """How to lower an assertion, or a Python number that only assertions use. Else None."""
    step = _STEPS.get(_name(node))
    return step if step and all(map(asserting_step, node.users)) else None
