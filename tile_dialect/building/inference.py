"""Works out the result types of an opcode from its operands and attributes.

A guess by family goes to the opcode's own `check`. That names the shape that is due, and settles
the element type where the guess is wrong and only one will do. So most opcodes need no rule here.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

from ..diagnostics import OpError
from ..dtypes import DType, list_types
from ..hardware.units import Space
from ..ops.broadcast import ExpandOp
from ..ops.cast import CastOp
from ..ops.compare_select import CompareOp, WhereOp
from ..ops.conv import ConvOp
from ..ops.generate import OnehotOp
from ..ops.index import axis_of
from ..ops.index_global import GatherOp, PagedGatherOp
from ..ops.layout import PermutingLoadOp
from ..ops.matmul import MatmulOp, accumulator_type
from ..ops.moe import FfnBatchingOp
from ..ops.opcode import Opcode, Signature, WrongShapeError
from ..ops.quantize import QuantMxOp, exponents_shape
from ..ops.transfer import TransferOp
from ..ops.vector import VectorOp
from ..ops.view import ReshapeOp, ViewTypeOp
from ..types.shaped import Shape, Shaped, spliced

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
    if issubclass(opcode, QuantMxOp):
        *outer, groups = exponents_shape(first.shape)
        shape = (*outer[:-1], outer[-1] * groups) if opcode.merges_rows(sig) else (*outer, groups)
        sig = sig._replace(results=(first, first._replace(shape=shape)))
    if issubclass(opcode, FfnBatchingOp):
        sig = sig._replace(results=(first, Shaped(inputs[1].shape[:1], DType.I32, first.space)))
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
        raise OpError(f"needs a dtype: one of {list_types(choices)}")
    return fitting[0]


def _guess(opcode: type[Opcode], sig: Signature, wanted: Wanted) -> Shaped:
    inputs = sig.inputs
    if wanted.shape is None and (not inputs or opcode in _FREE_SHAPE):
        raise OpError("needs a shape")
    if wanted.dtype is None and opcode in _FREE_TYPE:
        raise OpError("needs a dtype")
    written = opcode.destination(len(inputs))
    if not inputs:
        guess = Shaped((), DType.F32, _own_space(opcode))
    elif written is not None and (
        inputs[written].rank == inputs[0].rank or inputs[written].space is None
    ):
        guess = inputs[written]
    else:
        guess = Shaped(inputs[0].shape, _dtype(opcode, inputs), _space(opcode, sig))
        if wanted.shape is None:
            guess = guess._replace(shape=_shape(opcode, sig._replace(results=(guess,))))
    shape = guess.shape if wanted.shape is None else wanted.shape
    return Shaped(shape, wanted.dtype or guess.dtype, wanted.space or guess.space)


def _shape(opcode: type[Opcode], sig: Signature) -> Shape:
    """That of the first operand, but for the families whose check accepts or needs more."""
    x, last = sig.inputs[0].shape, sig.inputs[-1].shape
    if issubclass(opcode, PermutingLoadOp):
        return tuple(x[axis] for axis in opcode.order(sig))
    if issubclass(opcode, TransferOp):
        return opcode.crossed(sig, x)
    if issubclass(opcode, GatherOp):
        return spliced(x, axis_of(sig), *last)
    if issubclass(opcode, PagedGatherOp):
        return sig.inputs[1].shape[-1], x[-1] - sig.options["column_offset"]
    if issubclass(opcode, ConvOp):
        return x[0], sig.inputs[1].shape[0], *x[2:]
    if issubclass(opcode, OnehotOp) and sig.options["num_classes"] is None:
        raise OpError("needs 'num_classes' or a shape")
    return x


def _dtype(opcode: type[Opcode], inputs: Sequence[Shaped]) -> DType:
    first = inputs[0].dtype
    if issubclass(opcode, MatmulOp | ConvOp):
        return accumulator_type(first)
    if issubclass(opcode, CompareOp):
        return DType.BOOL
    if issubclass(opcode, WhereOp):
        return inputs[-1].dtype if len(inputs) > 1 else DType.F32
    return opcode.result_type(first) if issubclass(opcode, VectorOp) else first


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
