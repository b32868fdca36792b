"""Builds `tile` programs from Python. docs/tutorial-builder.md shows how.

>>> b = Builder()
>>> with b.function("softmax") as f:
...     x = f.tensor("x", ("rows", 128), "f32")
...     e = b.exp(x - b.rowmax_single(x))
...     b.return_(e / b.rowsum_single(e))
>>> module = b.module()
"""

from ..diagnostics import CompileError, Position
from .builder import Builder
from .collective_builder import Dispatched
from .op_builder import Built
from .regions import Branch, CountedLoop, Function, Loop
from .values import NO_VALUE, NoValue, RawTensor, Scalar, Tensor, Token, Value

__all__ = [
    "NO_VALUE",
    "Branch",
    "Builder",
    "Built",
    "CompileError",
    "CountedLoop",
    "Dispatched",
    "Function",
    "Loop",
    "NoValue",
    "Position",
    "RawTensor",
    "Scalar",
    "Tensor",
    "Token",
    "Value",
]
