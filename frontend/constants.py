"""`tile.constants`: the values of a function's last arguments, for a caller that gives none.

It is an array of dense attributes, each in the shape of its argument. An entry has the argument's
element type, or holds the bits of the elements as integers. Floats are written as bits, because
xDSL's text for dense floats does not keep every NaN and sign of zero.

An entry may also be a string, which names an array in the .npz file that `tile.weights` names. That
file lies beside the one that the function's location names, and so beside the one it was read from.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, cast
from zipfile import ZipFile

import numpy as np
from xdsl.dialects import func
from xdsl.dialects.builtin import (
    ArrayAttr,
    BytesAttr,
    DenseIntOrFPElementsAttr,
    IntegerType,
    StringAttr,
    TensorType,
)
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ..tile_dialect.diagnostics import CompileError, Position
from ..tile_dialect.dtypes import DType
from ..tile_dialect.lazy import Array
from .npy import save_array
from .parameters import Parameter, describe_shape, parameters_of

CONSTANTS = "tile.constants"
WEIGHTS = "tile.weights"


def record_constants(function: func.FuncOp, arrays: Sequence[Array]) -> None:
    """`arrays` have the shapes and types of the last arguments."""
    if arrays:
        parameters = parameters_of(function)[-len(arrays) :]
        function.attributes[CONSTANTS] = ArrayAttr(map(_entry, parameters, arrays))


def record_weights(function: func.FuncOp, file: str, names: Sequence[str]) -> None:
    """`names` are those of the arguments just before the ones that have values already."""
    if names:
        function.attributes[CONSTANTS] = ArrayAttr([*map(StringAttr, names), *_entries(function)])
        function.attributes[WEIGHTS] = StringAttr(file)


def write_weights(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    with ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                save_array(cast(BinaryIO, member), array)


def constant_count(function: func.FuncOp) -> int:
    """How many of the last arguments have values. Raises `CompileError`."""
    return len(_entries(function))


def constants_of(function: func.FuncOp) -> dict[int, Array]:
    """A new array for each argument that has a value, by its number. Raises `CompileError`."""
    entries, parameters = _entries(function), parameters_of(function)
    numbered = dict(enumerate(entries, len(parameters) - len(entries)))
    names = {n: entry.data for n, entry in numbered.items() if isinstance(entry, StringAttr)}
    weights = _weights(function, names.values()) if names else {}
    return {
        n: weights[names[n]] if n in names else _array(function, parameters[n], entry)
        for n, entry in numbered.items()
    }


def _entries(function: func.FuncOp) -> Sequence[Attribute]:
    entries = function.attributes.get(CONSTANTS, ArrayAttr[Attribute]([]))
    if not isa(entries, ArrayAttr[Attribute]):
        raise CompileError.at(function, f"{CONSTANTS} must be an array of dense attributes")
    if len(entries) > (count := len(function.args)):
        message = f"has {len(entries)} entries, but there are {count} argument(s)"
        raise CompileError.at(function, f"{CONSTANTS} {message}")
    return entries.data


def _weights(function: func.FuncOp, names: Collection[str]) -> dict[str, Array]:
    file, position = function.attributes.get(WEIGHTS), Position.of(function)
    if not isinstance(file, StringAttr) or Path(file.data).name != file.data:
        message = f"{CONSTANTS} names weights, so {WEIGHTS} must name a file, without a folder"
        raise CompileError.at(function, message)
    path, arrays = Path(position.file if position else "").parent / file.data, dict[str, Array]()
    try:
        with ZipFile(path) as archive:
            for name in names:
                with archive.open(f"{name}.npy") as member:
                    arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
    except Exception as error:  # the readers of zip and .npy raise a dozen kinds
        reason = error.args[0] if isinstance(error, KeyError) else getattr(error, "strerror", None)
        message = f"cannot read the weights in '{path}': {reason or error}"
        raise CompileError.at(function, message, "they belong beside this program") from None
    return arrays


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
