"""`tile.constants`: the values of a function's last arguments, for a caller that gives none.

It is an array of dense attributes, each in the shape of its argument. An entry has the argument's
element type, or holds the bits of the elements as integers. Floats are written as bits, because
xDSL's text for dense floats does not keep every NaN and sign of zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, cast

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import (
    ArrayAttr,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    IntegerType,
    TensorType,
)
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.dtypes import DType
from ..tile_dialect.lazy import Array
from .parameters import Parameter, describe_shape, parameters_of

CONSTANTS = "tile.constants"


def record_constants(function: func.FuncOp, arrays: Sequence[Array]) -> None:
    """`arrays` have the shapes and types of the last arguments."""
    if arrays:
        parameters = parameters_of(function)[-len(arrays) :]
        function.attributes[CONSTANTS] = ArrayAttr(map(_entry, parameters, arrays))


def constants_of(function: func.FuncOp) -> dict[int, Array]:
    """A new array for each argument that has a value, by its number. Raises `CompileError`."""
    entries = function.attributes.get(CONSTANTS, ArrayAttr[Attribute]([]))
    parameters = parameters_of(function)
    if not isa(entries, ArrayAttr[Attribute]):
        raise CompileError.at(function, f"{CONSTANTS} must be an array of dense attributes")
    if len(entries) > len(parameters):
        message = f"has {len(entries)} entries, but there are {len(parameters)} argument(s)"
        raise CompileError.at(function, f"{CONSTANTS} {message}")
    numbered = enumerate(entries, len(parameters) - len(entries))
    return {number: _array(function, parameters[number], entry) for number, entry in numbered}


def _bits_type(dtype: DType) -> IntegerType:
    return IntegerType(8 * dtype.size)


def _entry(parameter: Parameter, array: Array) -> Attribute:
    dtype = parameter.dtype
    element = _bits_type(dtype) if dtype.is_float or not dtype.is_plain else dtype.mlir
    data = BytesAttr(dtype.encode(array).tobytes())
    return DenseIntOrFPElementsAttr(TensorType(cast(Any, element), array.shape), data)


def _array(function: func.FuncOp, parameter: Parameter, entry: Attribute) -> Array:
    dtype, shape = parameter.dtype, parameter.shape
    if not (
        isa(entry, DenseIntOrFPElementsAttr)
        and entry.get_shape() == shape
        and entry.get_element_type() in (dtype.mlir, _bits_type(dtype))
        and len(entry.data.data) == prod(shape) * dtype.size
    ):
        message = f"must be a dense attribute for {describe_shape(shape)} of {dtype}"
        raise CompileError.at(function, f"{CONSTANTS}: the value of {parameter.label} {message}")
    codes = np.frombuffer(entry.data.data, f"u{dtype.size}").reshape(shape)
    if dtype is DType.BOOL:
        return np.asarray(codes != 0)
    return dtype.decode(np.asarray(codes & (2**dtype.bits - 1)))
