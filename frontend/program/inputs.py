"""Binds arrays to a function's arguments, and makes up the ones that are missing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple, cast

import numpy as np
from xdsl.dialects import func

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.host.limits import Limit
from ...tile_dialect.types.shaped import Shape, is_shaped
from ..io.npy import is_extension, portable
from .constants import constant_count, constants_of
from .parameters import Parameter, describe_shape, parameters_of
from .seeding import Distribution, default_distribution

Input = Array | Shape | float
"""An array or just its shape for a tensor, and a Python number for a scalar."""

DEFAULT_EXTENT = 100
"""For a `?` that no input settles. No usual tile size divides it, so edge tiles run too."""

_BLOCK = 2**18


class Absent(NamedTuple):
    """In place of a tensor whose values are not to be had, for a run that computes none."""

    shape: Shape


def bind_inputs(
    function: func.FuncOp,
    given: Sequence[Array | Absent],
    seed: int = 0,
    *,
    values: bool = True,
    ranks: int | None = None,
) -> list[Input]:
    """An input for each argument: those given, in order, then its constant or a seeded one.

    Without `values` a tensor is bound to its shape, unless it is known and holds integers: offsets
    and trip counts may be read from those. With `ranks` each input, a scalar too, has a leading
    axis of that size. Raises `CompileError`.
    """
    parameters = parameters_of(function)
    if len(given) > len(parameters):
        raise count_error(function, len(given))
    with constants_of(function, len(given), values=values) as constants:
        leading = () if ranks is None else (ranks,)
        shapes = {number: (*leading, *x.shape) for number, x in constants.items()}
        shapes |= {number: x.shape for number, x in enumerate(given)}
        absent = {number for number, x in enumerate(given) if isinstance(x, Absent)}
        if ranks is not None:
            parameters = [parameter.with_ranks(ranks) for parameter in parameters]
        inputs: list[Input] = []
        needed: dict[int, Parameter] = {}
        for number, parameter in enumerate(parameters):
            if (shape := shapes.get(number)) is not None:
                _check_shape(function, parameter, shape)
            else:
                shape = _settled_shape(parameter, parameters, given)
            is_scalar = not is_shaped(function.args[number].type)
            is_known = number in shapes and number not in absent
            may_steer = is_scalar or (is_known and not parameter.dtype.is_float)
            inputs.append(shape)
            own = given[number] if is_known and number < len(given) else None
            if not (values or is_scalar) and may_steer and _is_ready(own, parameter):
                inputs[number] = cast(Array, own)  # the simulator copies it only if it steers
            elif values or may_steer:
                needed[number] = replace(parameter, shape=shape)
        check_memory(function, needed.values())
        for number, parameter in needed.items():
            if number < len(given) and not isinstance(own := given[number], Absent):
                array = _converted(function, parameter, own)
            elif number in constants:
                array = _converted(function, parameter, constants[number].read())
                array = np.repeat(array[None], ranks, 0) if ranks else array
            else:
                # Each has a stream of its own, so giving one input leaves the others the same.
                inputs[number] = seeded(parameter, (seed, number))
                continue
            inputs[number] = _as_input(parameter, array)
    return inputs


def seeded_arguments(function: func.FuncOp, given: int) -> range:
    """The numbers of those that have neither an input nor a constant."""
    return range(given, len(function.args) - constant_count(function))


def count_error(function: func.FuncOp, given: int) -> CompileError:
    message = f"has {len(function.args)} argument(s), but {given} inputs are given"
    return CompileError.at(function, f"@{function.sym_name.data} {message}")


def of_rank(parameter: Parameter, given: Input, rank: int) -> Input:
    """One rank's part of an input that has a leading axis of ranks."""
    if isinstance(given, tuple):
        return given[1:]
    return _as_input(parameter, np.asarray(given)[rank, ...])


def _is_ready(given: Array | Absent | None, parameter: Parameter) -> bool:
    dtype = parameter.dtype
    return isinstance(given, np.ndarray) and given.dtype == dtype.numpy and dtype.is_plain


def _as_input(parameter: Parameter, array: Array) -> Input:
    number_type = float if parameter.dtype.is_float else int
    return number_type(array) if parameter.is_scalar else array


def _check_shape(function: func.FuncOp, parameter: Parameter, shape: Shape) -> None:
    due = parameter.shape
    if len(shape) != len(due) or any(0 <= wanted != size for wanted, size in zip(due, shape)):
        message = f"is {describe_shape(due)}, but its input is {describe_shape(shape)}"
        raise CompileError.at(function, f"{parameter.label} {message}")


def _settled_shape(
    parameter: Parameter, parameters: Sequence[Parameter], given: Sequence[Array | Absent]
) -> Shape:
    alike = [pair for pair in zip(parameters, given) if pair[0].shape == parameter.shape]
    if alike:
        return min(alike, key=lambda pair: pair[0].dtype is not parameter.dtype)[1].shape
    return tuple(size if size >= 0 else DEFAULT_EXTENT for size in parameter.shape)


def check_memory(function: func.FuncOp, parameters: Collection[Parameter]) -> None:
    def size(parameter: Parameter) -> int:
        return prod(filter(None, parameter.shape)) * parameter.dtype.numpy.itemsize

    if (total := sum(map(size, parameters))) > Limit.MEMORY.current:
        largest = max(parameters, key=size)
        raise Limit.MEMORY.error(
            function,
            f"the inputs would take {Limit.MEMORY.spelled(total)}",
            f"{largest.label} is {describe_shape(largest.shape)}",
            "--timing-only allocates no tensor",
        )


def seeded(
    parameter: Parameter, seed: tuple[int, int], distribution: Distribution | None = None
) -> Input:
    random, dtype = np.random.default_rng(seed), parameter.dtype
    source = distribution or default_distribution(dtype)

    def draw(start: int, end: int) -> Array:
        values = source.draw(random, end - start)
        return dtype.nearest(np.abs(values) if dtype is DType.E8M0 else values)

    return _as_input(parameter, _in_blocks(parameter.shape, dtype, draw))


def _converted(function: func.FuncOp, parameter: Parameter, array: Array) -> Array:
    """The array in C order and in the argument's own type. Floats round to nearest even."""
    dtype = parameter.dtype
    # NumPy saves an array of ml_dtypes as raw bytes, without the name of its type.
    if is_extension(dtype.numpy) and array.dtype == np.dtype(f"V{dtype.size}"):
        array = array.view(dtype.numpy)
    if array.dtype == dtype.numpy and dtype.is_plain:
        return np.asarray(array, order="C")
    held = portable(np.empty(0, array.dtype)).dtype
    if held.kind not in ("biuf" if dtype.is_float else "biu"):
        message = f"{parameter.label} holds {dtype}, but its input holds {held.name}"
        raise CompileError.at(function, message)
    elements = array.reshape(-1) if array.flags.c_contiguous else array.flat

    def convert(start: int, end: int) -> Array:
        block = portable(elements[start:end])
        converted = dtype.nearest(block)
        if not dtype.is_float and (lost := block[portable(converted) != block]).size:
            message = f"{parameter.label} holds {dtype}, and {lost[0]} in its input does not fit"
            raise CompileError.at(function, message)
        return converted

    return _in_blocks(array.shape, dtype, convert)


def _in_blocks(shape: Shape, dtype: DType, make: Callable[[int, int], Array]) -> Array:
    """Rounding to a narrow type takes many times the memory of its result."""
    flat = np.empty(prod(shape), dtype.numpy)
    for start in range(0, flat.size, _BLOCK):
        flat[start : start + _BLOCK] = make(start, min(start + _BLOCK, flat.size))
    return flat.reshape(shape)
