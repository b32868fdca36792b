"""Shakes the reference interpreter's arithmetic by as much as a correct compiler may change it.

The order of a sum is unspecified, so two correct runs differ in the last bits of it. What becomes
of those bits depends on the program: a later subtraction, `exp` or cast to f16 can make them large.
Running the program with random errors of that size shows how far each output element can move.
"""

from __future__ import annotations

from math import sqrt
from typing import cast

import numpy as np
from xdsl.interpreter import Interpreter, PythonValues
from xdsl.ir import Operation

from ..tile_dialect.dtypes import DType
from ..tile_dialect.interpreter import Tile
from ..tile_dialect.lazy import Array
from ..tile_dialect.ops.conv import ConvOp
from ..tile_dialect.ops.matmul import MatmulOp
from ..tile_dialect.ops.opcode import Opcode, Signature
from ..tile_dialect.ops.reduce import ReduceOp, ScanOp
from ..tile_dialect.ops.vector import VectorOp

LAST_PLACE = {DType.F32: 2.0**-23, DType.F16: 2.0**-10, DType.BF16: 2.0**-7}
"""The most that one unit in the last place can be, relative to the value."""

_EPSILON = LAST_PLACE[DType.F32]
"""Arithmetic is carried out in f32, whatever the operands are."""

_NARROW_SHARE = 1 / 4
"""Of the last place of f16 and bf16. It moves about one result in six to a neighbour.

The few results that cross a boundary by themselves can cancel in every run; so many cannot.
"""


class Jitter(Interpreter.Listener):
    """Adds errors to results as they are computed.

    Runs `2n` and `2n + 1` get opposite errors, so that a value next to a rounding boundary crosses
    it in one of them.
    """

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
