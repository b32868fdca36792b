"""The arguments and results of an entry function, as the outside sees them at any level."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Attribute

from ...tile_dialect.diagnostics import CompileError, OpError, format_shape
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.types.shaped import Shape, Shaped, is_shaped


@dataclass(frozen=True)
class Parameter:
    label: str
    """What messages call it, such as `argument 0 (%x)`."""
    dtype: DType
    shape: Shape
    is_scalar: bool

    def as_array(self, value: Any) -> Array:
        """A value as the interpreter and the simulator give it, where scalars are numbers."""
        return self.dtype.scalar(value) if self.is_scalar else value

    def with_ranks(self, ranks: int) -> Parameter:
        """The tensor that holds one such value for each rank."""
        label = f"{self.label}, with its leading axis of ranks,"
        return replace(self, label=label, shape=(ranks, *self.shape), is_scalar=False)


def parameters_of(function: func.FuncOp) -> list[Parameter]:
    return [
        _parameter(function, f"argument {n}" + f" (%{x.name_hint})" * bool(x.name_hint), x.type)
        for n, x in enumerate(function.args)
    ]


def results_of(function: func.FuncOp) -> list[Parameter]:
    types = function.function_type.outputs.data
    return [_parameter(function, f"result {n}", type_) for n, type_ in enumerate(types)]


def _parameter(function: func.FuncOp, label: str, type_: Attribute) -> Parameter:
    if is_shaped(type_):
        try:
            shaped = Shaped.of(type_)
        except OpError as error:
            raise CompileError.at(function, f"{label}: {error}") from None
        return Parameter(label, shaped.dtype, shaped.shape, is_scalar=False)
    dtype = DType.I64 if isinstance(type_, IndexType) else DType.of(type_)
    if dtype is None:
        raise CompileError.at(function, f"{label} is {type_}, which cannot be an input or output")
    return Parameter(label, dtype, (), is_scalar=True)


def describe_shape(shape: Shape) -> str:
    return format_shape(shape) or "a scalar"
