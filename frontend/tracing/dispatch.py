"""Takes a NumPy call or a Python operator on descriptors to the operation that carries it out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..arrays import products, ufuncs
from ..arrays.conversion import as_tensor
from ..arrays.graph import Graph
from ..arrays.sizes import Dynamic, Size, product
from ..arrays.tensor import BOOL, FLOAT32, GraphArray, Number, Operand, Refusal
from . import math_functions, shape_functions
from .arguments import operand, optional_type, tensor

FUNCTIONS = {**shape_functions.VIEWS, **shape_functions.COPIES, **math_functions.FUNCTIONS}

_NOT_TRACED = "this function cannot be traced"
_COVERAGE = "docs/tutorial-jit.md lists what can"


def call_function(
    graph: Graph, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> object:
    if name not in FUNCTIONS:
        raise Refusal(_NOT_TRACED, _COVERAGE)
    given = {k: v for k, v in kwargs.items() if k not in ("out", "device") or v is not None}
    if name == "take" and given.get("mode") == "raise":  # np.take spells the default out
        del given["mode"]
    try:
        bound = inspect.signature(FUNCTIONS[name]).bind(graph, *args, **given)
    except TypeError as error:
        raise Refusal(f"these arguments are not supported: {error}") from None
    for key, value in bound.arguments.items():
        # A parameter that is declared a `GraphArray` may be given any array or number.
        if bound.signature.parameters[key].annotation == GraphArray.__name__:
            bound.arguments[key] = tensor(graph, value)
    return FUNCTIONS[name](*bound.args, **bound.kwargs)


def call_ufunc(
    graph: Graph, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Mapping[str, Any]
) -> GraphArray:
    name = ufunc.__name__
    if (function := math_functions.UFUNC_METHODS.get(f"{name}.{method}")) is not None:
        return tensor(graph, call_function(graph, function, inputs, {"axis": 0, **kwargs}))
    if method not in ("__call__", "outer") or name not in (*ufuncs.SUPPORTED, "matmul"):
        raise Refusal(_NOT_TRACED, _COVERAGE)
    if unknown := sorted(kwargs.keys() - {"dtype"}):
        raise Refusal(f"the argument '{unknown[0]}' is not supported")
    operands, dtype = [operand(graph, x) for x in inputs], optional_type(kwargs.get("dtype"))
    if method == "outer":
        a, b = (as_tensor(graph, x) for x in operands)
        operands = [a.shaped((*a.shape, *[1] * b.rank)), b]
    if name == "matmul":
        a, b = (as_tensor(graph, x) for x in operands)
        dtype = ufunc.resolve_dtypes((a.dtype, b.dtype, None))[-1] if dtype is None else dtype
        return products.matmul(graph, as_tensor(graph, a, dtype), as_tensor(graph, b, dtype))
    return ufuncs.apply(graph, ufunc, *operands, dtype=dtype)


def call_operator(graph: Graph, ufunc: np.ufunc, inputs: Sequence[Any]) -> GraphArray | Size:
    """Between stand-ins for Python's numbers an operator gives another, and no NumPy scalar."""
    base, *others = inputs
    if ufunc is np.power and getattr(base, "rank", 0) and type(others[0]) is int and others[0] == 2:
        return call_ufunc(graph, np.square, "__call__", [base], {})  # as an array's `**` does
    if not all(isinstance(x, Dynamic | Number) or getattr(x, "weak", False) for x in inputs):
        return call_ufunc(graph, ufunc, "__call__", inputs, {})
    if all(isinstance(x, Dynamic | int) for x in inputs):
        result = _on_integers(graph, ufunc.__name__, *inputs)
        if result is not None:
            return result
        if ufunc not in (np.divide, np.power):
            raise Refusal("this operator is not supported between run-time Python integers")
    floats: list[Operand] = [as_tensor(graph, x, FLOAT32) for x in inputs]
    y = call_ufunc(graph, ufunc, "__call__", floats, {})
    return y if y.dtype == BOOL else replace(y, weak=True)


def _on_integers(graph: Graph, name: str, a: Size, b: Size = 0) -> Size | None:
    if name in ufuncs.PREDICATES:
        return graph.compare(ufuncs.PREDICATES[name], a, b)
    if name == "power":
        return product([a] * b) if isinstance(b, int) and b >= 0 else None
    rules: dict[str, Callable[[], Size]] = {
        "add": lambda: a + b,
        "subtract": lambda: a - b,
        "multiply": lambda: a * b,
        "floor_divide": lambda: graph.floor_divide(a, b),
        "remainder": lambda: graph.modulo(a, b),
        "positive": lambda: a,
        "negative": lambda: 0 - a,
        "absolute": lambda: graph.maximum(a, 0 - a),
        "bitwise_and": lambda: graph.bitwise("and", a, b),
        "bitwise_or": lambda: graph.bitwise("or", a, b),
        "bitwise_xor": lambda: graph.bitwise("xor", a, b),
    }
    return rules[name]() if name in rules else None
