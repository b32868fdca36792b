"""Shakes the reference interpreter's arithmetic by as much as a correct compiler may change it.

The order of a sum is unspecified, so two correct runs differ in the last bits of it. What becomes
of those bits depends on the program: a later subtraction, `exp` or cast to f16 can make them large.
Running the program with random errors of that size shows how far each output element can move.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt
from typing import cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.ir import Operation

from ..tile_dialect.dtypes import DType
from ..tile_dialect.interpreter import Tile
from ..tile_dialect.lazy import Array
from ..tile_dialect.ops.cast import CastOp
from ..tile_dialect.ops.conv import ConvOp
from ..tile_dialect.ops.matmul import MatmulOp
from ..tile_dialect.ops.opcode import Opcode, Signature
from ..tile_dialect.ops.reduce import ReduceOp, ScanOp
from ..tile_dialect.ops.vector import VectorOp
from ..tile_dialect.ops.view import ReshapeOp, ViewOp
from ..tile_dialect.shaped import Shaped

LAST_PLACE = {DType.F32: 2.0**-23, DType.F16: 2.0**-10, DType.BF16: 2.0**-7}
"""The most that one unit in the last place can be, relative to the value."""

_EPSILON = LAST_PLACE[DType.F32]
"""Arithmetic is carried out in f32, whatever the operands are."""

_NARROW_SHARE = 1 / 4
"""Of the last place of f16 and bf16. It moves about one result in six to a neighbour.

The few results that cross a boundary by themselves can cancel in every run; so many cannot.
"""

_NEIGHBOUR_SHARE = 0.6
"""Of the last place. Once rounded, that moves any value by one step."""

_RUNS = 16


def shakers(module: ModuleOp) -> Iterator[Jitter | Unrounding]:
    """One for each run to try. An output may move `margin` times as far as it does in that run."""
    if any(map(_may_stay_wide, module.walk())):
        yield from map(Unrounding, range(_RUNS))
    yield from map(Jitter, range(_RUNS))


class Unrounding(Interpreter.Listener):
    """Moves to a neighbour each f16 or bf16 value that the compiler may leave in f32.

    Over the runs, the ops take the signs of a Hadamard matrix, so no two cancel in all of them.
    """

    margin = 1
    """A step is twice what a rounding can be."""

    def __init__(self, run: int) -> None:
        self._run, self._ops, self._random = run, 0, np.random.default_rng(0)

    def did_interpret_op(self, op: Operation, results: PythonValues) -> None:
        if _may_stay_wide(op):
            self._ops += 1
            result, dtype = cast(Tile, results[0]).data, Shaped.of(op.results[0]).dtype
            assert dtype.format is not None
            sign = (-1) ** (self._ops & self._run).bit_count()
            signs = self._random.choice(np.array([-sign, sign], np.float32), result.shape)
            with np.errstate(all="ignore"):
                exact = result.astype(np.float32)
                size = np.maximum(np.abs(exact), 2.0**dtype.format.min_exponent)
                moved = exact + signs * _NEIGHBOUR_SHARE * LAST_PLACE[dtype] * size
                np.copyto(result, moved, "unsafe", where=np.isfinite(exact))


def _may_stay_wide(op: Operation) -> bool:
    """Whether it hands a narrow float to another vector op, on whole tensors."""
    if not isinstance(op, VectorOp) or isinstance(op, CastOp) or len(op.outputs) != 1:
        return False
    shaped, users = Shaped.of(op.result), (use.operation for use in op.result.uses)
    is_narrow = shaped.dtype in (DType.F16, DType.BF16) and shaped.space is None
    return is_narrow and any(isinstance(x, VectorOp | ViewOp | ReshapeOp) for x in users)


class Jitter(Interpreter.Listener):
    """Adds errors to results as they are computed.

    Runs `2n` and `2n + 1` get opposite errors, so that a value next to a rounding boundary crosses
    it in one of them.
    """

    margin = 3

    def __init__(self, run: int) -> None:
        self._random = np.random.default_rng(run // 2)
        self._sign = -1 if run % 2 else 1
        self._operands: PythonValues = ()

    def will_interpret_op(self, op: Operation, args: PythonValues) -> None:
        self._operands = args

    def did_interpret_op(self, op: Operation, results: PythonValues) -> None:
        if not isinstance(op, VectorOp | MatmulOp | ConvOp):
            return
        sig = op.signature
        # Narrower floats move only where an error in their operands crosses a rounding boundary.
        if not sig.results or sig.results[0].dtype not in LAST_PLACE:
            return
        result = cast(Tile, results[0]).data
        with np.errstate(all="ignore"):
            exact = result.astype(np.float32)
            error: Array = self._random.standard_normal(result.shape, np.float32)
            error *= self._sign * self._usual_error(op, sig, np.abs(exact))
            np.copyto(result, exact + error, "unsafe", where=np.isfinite(error) & (error != 0))

    def _usual_error(self, op: Opcode, sig: Signature, size: Array) -> Array:
        """A few times what f32 typically loses on the way to a result of this size."""
        terms, last_place = _terms_in_any_order(op, sig), LAST_PLACE[sig.results[0].dtype]
        if terms == 0:
            return max(_EPSILON, _NARROW_SHARE * last_place) * size
        # A sum errs in proportion to its terms, however much of them cancels.
        magnitudes = [_magnitude(operand) for operand in self._operands[: len(sig.inputs)]]
        (uncancelled,) = op.compute(sig, magnitudes, size.shape)
        return 2 * _EPSILON * uncancelled + (_EPSILON * sqrt(terms) + last_place) * size


def _terms_in_any_order(op: Opcode, sig: Signature) -> int:
    """How many terms each result combines, if the order matters to its value. Otherwise 0."""
    if isinstance(op, MatmulOp):
        return max(1, sig.inputs[0].shape[-2 if op.transposes(sig)[0] else -1])
    if isinstance(op, ConvOp):
        return max(1, op.terms(sig))
    if isinstance(op, ReduceOp | ScanOp) and not op.reduction.exact:
        return max(1, sig.inputs[0].shape[op.axis(sig)])
    return 0


def _magnitude(operand: Tile) -> Array:
    """The padding beyond a valid shape is NaN, and counts as nothing."""
    return np.nan_to_num(np.abs(operand.data.astype(np.float32)), posinf=0)
