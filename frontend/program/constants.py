"""`tile.constants`: the values of a function's last arguments, for a caller that gives none.

It is an array of dense attributes, each in the shape of its argument. An entry has the argument's
element type, or holds the bits of the elements as integers. Floats are written as bits, because
xDSL's text for dense floats does not keep every NaN and sign of zero.

An entry may also be a string, which names an array in the .npz file that `tile.weights` names. That
file lies beside the one that the function's location names, and so beside the one it was read from.

An entry `unit` stands for a weight that was saved without its values. Such a function can be timed.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from math import prod
from typing import IO, Any, BinaryIO, NamedTuple, cast
from warnings import catch_warnings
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
    UnitAttr,
)
from xdsl.ir import Attribute
from xdsl.utils.hints import isa

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.host.limits import Limit
from ...tile_dialect.program import CONSTANTS, WEIGHTS, weights_path
from ...tile_dialect.types.shaped import Shape
from ..io.npy import read_header, reason_for, save_array
from .parameters import Parameter, describe_shape, parameters_of


def record_constants(function: func.FuncOp, arrays: Sequence[Array]) -> None:
    """`arrays` have the shapes and types of the last arguments."""
    if arrays:
        parameters = parameters_of(function)[-len(arrays) :]
        function.attributes[CONSTANTS] = ArrayAttr(map(_entry, parameters, arrays))


def record_weights(function: func.FuncOp, file: str, names: Sequence[str | None]) -> None:
    """`names` are those of the arguments just before the ones that have values already.

    One that the file does not hold has none.
    """
    entries = [UnitAttr() if name is None else StringAttr(name) for name in names]
    if entries:
        function.attributes[CONSTANTS] = ArrayAttr([*entries, *_entries(function)])
    if any(names):
        function.attributes[WEIGHTS] = StringAttr(file)


def write_weights(stream: BinaryIO, arrays: Mapping[str, Array]) -> None:
    with ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                save_array(cast(BinaryIO, member), array)


def constant_count(function: func.FuncOp) -> int:
    """How many of the last arguments have values. Raises `CompileError`."""
    return len(_entries(function))


class Constant(NamedTuple):
    shape: Shape
    read: Callable[[], Array]
    """Gives a new array. Raises `CompileError`."""


@contextmanager
def constants_of(
    function: func.FuncOp, first: int, *, values: bool = True
) -> Generator[dict[int, Constant]]:
    """By argument, from number `first` on. Of a weight, only the header is read so far.

    Without `values`, the weights that timing does not read, or that have none, are left out.
    """
    entries, parameters = _entries(function), parameters_of(function)
    constants: dict[int, Constant] = {}
    with closing(_Weights(function)) as weights:
        for number, entry in enumerate(entries, len(parameters) - len(entries)):
            if number < first:
                continue
            if isinstance(entry, UnitAttr):
                if values:
                    raise _without_values(function, parameters[number], entries.count(entry))
            elif isinstance(entry, StringAttr):
                if values or not parameters[number].dtype.is_float:
                    constants[number] = weights.named(entry.data)
            else:
                constants[number] = _dense(function, parameters[number], entry)
        yield constants


def _without_values(function: func.FuncOp, parameter: Parameter, count: int) -> CompileError:
    others = f" and {count - 1} more were" if count > 1 else " was"
    message = f"{parameter.label}{others} saved without values"
    return CompileError.at(function, message, "--timing-only and .time() need none")


def _entries(function: func.FuncOp) -> Sequence[Attribute]:
    entries = function.attributes.get(CONSTANTS, ArrayAttr[Attribute]([]))
    if not isa(entries, ArrayAttr[Attribute]):
        raise CompileError.at(function, f"{CONSTANTS} must be an array of dense attributes")
    if len(entries) > (count := len(function.args)):
        message = f"has {len(entries)} entries, but there are {count} argument(s)"
        raise CompileError.at(function, f"{CONSTANTS} {message}")
    return entries.data


class _Weights:
    """The .npz of a function, which is opened only if a weight is asked for."""

    def __init__(self, function: func.FuncOp) -> None:
        self._function = function
        self._archive: ZipFile | None = None

    def named(self, name: str) -> Constant:
        with self._member(name) as member:
            shape, itemsize = read_header(member)
        if (size := prod(shape) * itemsize) > Limit.MEMORY.current:
            raise Limit.MEMORY.error(
                self._function, f"the weight '{name}' has {Limit.MEMORY.spelled(size)}"
            )
        return Constant(shape, partial(self._read, name))

    def close(self) -> None:
        if self._archive is not None:
            self._archive.close()

    def _read(self, name: str) -> Array:
        with self._member(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    @contextmanager
    def _member(self, name: str) -> Generator[IO[bytes]]:
        function = self._function
        if (path := weights_path(function)) is None:
            message = f"{CONSTANTS} names weights, so {WEIGHTS} must name a file, without a folder"
            raise CompileError.at(function, message)
        try:
            self._archive = self._archive or ZipFile(path)
            with self._archive.open(f"{name}.npy") as member, catch_warnings(action="ignore"):
                yield member
        except Exception as error:  # the readers of zip and .npy raise a dozen kinds
            message = f"cannot read the weights in '{path}': {reason_for(error)}"
            notes = ["they belong beside this program"] * isinstance(error, FileNotFoundError)
            raise CompileError.at(function, message, *notes) from None


def _bits_type(dtype: DType) -> IntegerType:
    return IntegerType(8 * dtype.size)


def _entry(parameter: Parameter, array: Array) -> Attribute:
    dtype = parameter.dtype
    element = _bits_type(dtype) if dtype.is_float or not dtype.is_plain else dtype.mlir
    data = BytesAttr(dtype.encode(array).tobytes())
    return DenseIntOrFPElementsAttr(TensorType(cast(Any, element), array.shape), data)


def _dense(function: func.FuncOp, parameter: Parameter, entry: Attribute) -> Constant:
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
    return Constant(shape, partial(_decoded, dtype, codes))


def _decoded(dtype: DType, codes: Array) -> Array:
    if dtype is DType.BOOL:
        return np.asarray(codes != 0)
    return dtype.decode(np.asarray(codes & (2**dtype.bits - 1)))
