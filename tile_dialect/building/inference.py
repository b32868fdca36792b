"""Works out the result types of an opcode from its operands and attributes.

No shape rule is repeated here. A first guess goes to the opcode's own `check`, which names the
shape that is due, and settles the element type where the guess is wrong and only one will do.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from ..diagnostics import OpError
from ..dtypes import DType, list_types
from ..hardware import Space
from ..ops.broadcast import ExpandOp
from ..ops.cast import CastOp
from ..ops.compare_select import WhereOp
from ..ops.matmul import MatmulOp, accumulator_type
from ..ops.opcode import Opcode, Signature, WrongShapeError
from ..ops.transfer import TransferOp
from ..ops.vector import VectorOp
from ..ops.view import ReshapeOp, ViewTypeOp
from ..shaped import Shape, Shaped

_FREE_SHAPE = (ReshapeOp, ExpandOp)
_FREE_TYPE = (CastOp, ViewTypeOp)
_COMPANION_TYPES = (DType.I32, DType.F32, DType.E8M0)
"""What comes with a first result, if not the type of an operand: indices, and scales."""


@dataclass(frozen=True)
class Wanted:
    """What the caller says of the first result."""

    shape: Shape | None = None
    dtype: DType | None = None
    space: Space | None = None


def infer(
    opcode: type[Opcode], inputs: Sequence[Shaped], options: Mapping[str, Any], wanted: Wanted
) -> tuple[Shaped, ...]:
    """The results. Raises `OpError` if the operands allow none, or leave a choice."""
    count = opcode.result_count(inputs)
    if not count:
        if wanted != Wanted():
            raise OpError("gives no result, so it takes no shape, dtype or space")
        return ()
    first = _guess(opcode, Signature(tuple(inputs), (), options), wanted)
    sig = Signature(tuple(inputs), (first,) * count, options)
    try:
        return _with_due_shapes(opcode, sig, wanted)
    except OpError:
        fitting: list[tuple[Shaped, ...]] = []
        for other in _with_other_types(sig, wanted):
            with suppress(OpError):
                fitting.append(_with_due_shapes(opcode, other, wanted))
        if not fitting:
            raise
    if len(choices := {results[0].dtype for results in fitting}) > 1:
        if first.dtype not in choices:
            raise OpError(f"needs a dtype: one of {list_types(choices)}")
        return next(results for results in fitting if results[0].dtype is first.dtype)
    return fitting[0]


def _guess(opcode: type[Opcode], sig: Signature, wanted: Wanted) -> Shaped:
    inputs, written = sig.inputs, opcode.destination(len(sig.inputs))
    if not inputs:
        if wanted.shape is None:
            raise OpError("needs a shape")
        return Shaped(wanted.shape, wanted.dtype or DType.F32, wanted.space or _own_space(opcode))
    if wanted.shape is None and opcode in _FREE_SHAPE:
        raise OpError("needs a shape")
    if wanted.dtype is None and opcode in _FREE_TYPE:
        raise OpError("needs a dtype")
    shape, dtype, _ = like = inputs[0]
    space = _space(opcode, sig)
    if written is not None and (inputs[written].rank == like.rank or not inputs[written].on_chip):
        shape, dtype, space = inputs[written]
    elif issubclass(opcode, TransferOp):
        shape = opcode.crossed(sig, shape)
    elif issubclass(opcode, MatmulOp):
        dtype = accumulator_type(dtype)
    elif issubclass(opcode, WhereOp):
        dtype = inputs[-1].dtype if len(inputs) > 1 else DType.F32
    elif issubclass(opcode, VectorOp):
        dtype = opcode.result_type(dtype)
    shape = shape if wanted.shape is None else wanted.shape
    return Shaped(shape, wanted.dtype or dtype, wanted.space or space)


def _own_space(opcode: type[Opcode]) -> Space | None:
    """A vector op also works on whole tensors, which have no space."""
    return None if issubclass(opcode, VectorOp) else opcode.result_space()


def _space(opcode: type[Opcode], sig: Signature) -> Space | None:
    """The declared space for a tile, and none for a whole tensor. A view stays where it is."""
    source = sig.inputs[0].space
    if issubclass(opcode, TransferOp):
        if source is Space.GM and opcode.aliases(sig):
            return source
        if source in (None, Space.GM) and None in opcode.targets:
            return None
        return opcode.result_space() or source
    is_placed = any(shaped.on_chip for shaped in sig.inputs)
    return (opcode.result_space() or source) if is_placed else None


def _with_due_shapes(opcode: type[Opcode], sig: Signature, wanted: Wanted) -> tuple[Shaped, ...]:
    # Each is a copy of its own, so that the error says which of several equal results it means.
    results = [result._replace() for result in sig.results]
    free = list(range(wanted.shape is not None, len(results)))
    while True:
        try:
            opcode.check(sig._replace(results=tuple(results)))
        except WrongShapeError as error:
            number = next((n for n in free if results[n] is error.result), None)
            if number is None:
                raise
            free.remove(number)
            results[number] = results[number]._replace(shape=error.shape)
        else:
            return tuple(results)


def _with_other_types(sig: Signature, wanted: Wanted) -> Iterator[Signature]:
    firsts = DType if wanted.dtype is None else (wanted.dtype,)
    others = dict.fromkeys((*(shaped.dtype for shaped in sig.inputs), *_COMPANION_TYPES))
    for dtypes in product(firsts, *[others] * (len(sig.results) - 1)):
        results = (result._replace(dtype=dtype) for result, dtype in zip(sig.results, dtypes))
        yield sig._replace(results=tuple(results))
