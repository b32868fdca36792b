"""Shakes the reference interpreter's arithmetic by as much as a correct compiler may change it.

The order of a sum is unspecified, so two correct runs differ in the last bits of it. What becomes
of those bits depends on the program: a later subtraction, `exp` or cast to f16 can make them large,
and a comparison or a sort can turn them into another answer. Running the program with random errors
of that size shows how far each output element can move.

What is exact gets no error. Otherwise `x == max(x)` would be in doubt, and so would every element
of `trunc(floor(x))`. But a factor may move behind a matmul, so the rounding of an operand that has
been scaled along its rows or columns is always in doubt.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import sqrt

import numpy as np
from xdsl.interpreter import PythonValues
from xdsl.ir import Operation

from ...tile_dialect.dtypes import DType
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.interpreter.reference import Executor
from ...tile_dialect.ops.binary import AddOp, DivOp, MulOp, SubOp
from ...tile_dialect.ops.broadcast import ExpandOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.conv import ConvOp
from ...tile_dialect.ops.copy_fixpipe import SCALE, scaled
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import Opcode, Signature
from ...tile_dialect.ops.pair import PairProdOp, PairSumOp
from ...tile_dialect.ops.reduce import ReduceOp, ScanOp
from ...tile_dialect.ops.transfer import RELU
from ...tile_dialect.ops.vector import ElementwiseOp, widened
from ...tile_dialect.types.shaped import Shape
from ...transforms.tensor.factors import rerounded_by

LAST_PLACE = {DType.F32: 2.0**-23, DType.F16: 2.0**-10, DType.BF16: 2.0**-7}
"""The most that one unit in the last place can be, relative to the value."""

_EPSILON = LAST_PLACE[DType.F32]
"""Arithmetic is carried out in f32, whatever the operands are."""

_NARROW_SHARE = 1 / 4
"""Of the last place of f16 and bf16. It moves about one result in six to a neighbour.

The few results that cross a boundary by themselves can cancel in every run; so many cannot.
"""

_CORRECTLY_ROUNDED = (AddOp.formula, SubOp.formula, MulOp.formula, DivOp.formula)


class Jitter(Executor):
    """Adds errors to results before they are rounded.

    Runs `2n` and `2n + 1` get opposite errors, so that a value next to a rounding boundary crosses
    it in one of them.
    """

    def __init__(self, run: int) -> None:
        self._random = np.random.default_rng(run // 2)
        self._sign = -1 if run % 2 else 1
        self._has_summed = False
        """Until then, the roundings of `+ - * /` and casts to f16 and bf16 are beyond doubt."""
        self._rerounded: set[Operation] | None = None
        self._is_rerounded = False

    def will_interpret_op(self, op: Operation, args: PythonValues) -> None:
        if self._rerounded is None:
            users = op.get_toplevel_object().walk()
            self._rerounded = {step for user in users for step in rerounded_by(user)}
        self._is_rerounded = op in self._rerounded

    def execute(
        self,
        opcode: type[Opcode],
        sig: Signature,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
    ) -> None:
        with np.errstate(all="ignore"):
            if not outputs or not outputs[0].size:
                opcode.execute(sig, inputs, outputs)
            elif terms := _terms_in_any_order(opcode, sig, inputs):
                value = self._sum(opcode, sig, inputs, outputs[0].shape, terms)
                np.copyto(outputs[0], value, "unsafe")
            elif self._is_rerounded and _rounds_to_16_bits(opcode, sig):
                value = self._scaled_operand(opcode, sig, inputs, outputs[0].shape)
                np.copyto(outputs[0], value, "unsafe")
            elif issubclass(opcode, ElementwiseOp) and (share := self._share(opcode, sig)):
                value = self._elementwise(opcode, sig, inputs, outputs[0].shape, share)
                np.copyto(outputs[0], value, "unsafe")
            else:
                opcode.execute(sig, inputs, outputs)

    def _sum(
        self,
        opcode: type[Opcode],
        sig: Signature,
        inputs: Sequence[Array],
        shape: Shape,
        terms: int,
    ) -> Array:
        """The error comes before the ReLU and the quantisation that a matmul may end in."""
        dtype = sig.results[0].dtype
        plain = sig._replace(options={**sig.options, RELU.name: False, SCALE.name: None})
        (value,) = opcode.compute(plain, inputs, shape)
        # A sum errs in proportion to its terms, however much of them cancels.
        magnitudes = [np.nan_to_num(np.abs(x.astype(np.float32)), posinf=0) for x in inputs]
        (uncancelled,) = opcode.compute(plain, magnitudes, shape)
        share = _EPSILON * sqrt(terms) + _usual_share(dtype)
        error = 2 * _EPSILON * uncancelled + share * np.abs(value)
        if all(map(_is_all_whole, magnitudes)):
            error = np.where(uncancelled * _EPSILON < 2, 0, error)
        self._has_summed = True
        value = self._shaken(value, error, shape)
        if sig.options.get(RELU.name):
            value = np.maximum(value, 0)
        scale = sig.options.get(SCALE.name)
        return scaled(value, scale, dtype) if scale else value

    def _scaled_operand(
        self, opcode: type[Opcode], sig: Signature, inputs: Sequence[Array], shape: Shape
    ) -> Array:
        """Without its factor it might have kept the bits that it loses as a subnormal."""
        dtype = sig.results[0].dtype
        assert dtype.format is not None
        value = (inputs[0] if opcode is CastOp else opcode.compute(sig, inputs, shape)[0]).astype(
            np.float32
        )
        is_exact = value == (0 if opcode is CastOp else dtype.nearest(value))
        size = np.maximum(np.abs(value), 2.0**dtype.format.min_exponent)
        return self._shaken(value, np.where(is_exact, 0, _usual_share(dtype) * size), shape)

    def _share(self, opcode: type[ElementwiseOp], sig: Signature) -> float:
        """The usual error of an elementwise op, relative to its result."""
        dtype = sig.results[0].dtype
        # Narrower floats move only where an error in their operands crosses a rounding boundary.
        if dtype not in LAST_PLACE or issubclass(opcode, ExpandOp):
            return 0
        is_basic = opcode is CastOp or getattr(opcode, "formula", None) in _CORRECTLY_ROUNDED
        if is_basic and dtype is not DType.F32 and not self._has_summed:
            return 0
        return _usual_share(dtype)

    def _elementwise(
        self,
        opcode: type[ElementwiseOp],
        sig: Signature,
        inputs: Sequence[Array],
        shape: Shape,
        share: float,
    ) -> Array:
        value = opcode.compute(sig, inputs, shape)[0].astype(np.float32)
        operands = [
            np.asarray(x) for x in opcode.arguments(sig, [*map(widened, sig.inputs, inputs)])
        ]
        size = np.abs(value)
        unrounded = operands[0] if opcode is CastOp else value
        is_exact = _is_whole(unrounded) & (size * _EPSILON < 1)
        for operand in operands:
            is_exact = is_exact | (size == np.abs(operand))
        return self._shaken(value, np.where(is_exact, 0, share * size), shape)

    def _shaken(self, value: Array, usual_error: Array, shape: Shape) -> Array:
        error = self._random.standard_normal(shape, np.float32) * self._sign * usual_error
        return np.where(np.isfinite(error) & (error != 0), value + error, value)


def _rounds_to_16_bits(opcode: type[Opcode], sig: Signature) -> bool:
    computes = issubclass(opcode, ElementwiseOp) and not issubclass(opcode, ExpandOp)
    return computes and sig.results[0].dtype.bits == 16


def _usual_share(dtype: DType) -> float:
    return max(_EPSILON, _NARROW_SHARE * LAST_PLACE.get(dtype, 0))


def _terms_in_any_order(opcode: type[Opcode], sig: Signature, inputs: Sequence[Array]) -> int:
    """How many terms each result combines, if the order matters to its value. Otherwise 0."""
    if not inputs or not sig.inputs[0].dtype.is_float:
        return 0
    if issubclass(opcode, MatmulOp):
        return inputs[0].shape[-2 if opcode.transposes(sig)[0] else -1]
    if issubclass(opcode, ConvOp):
        return opcode.terms(sig)
    if issubclass(opcode, ReduceOp | ScanOp) and not opcode.reduction.exact:
        return inputs[0].shape[opcode.axis(sig)]
    return 2 if issubclass(opcode, PairSumOp | PairProdOp) else 0


def _is_whole(x: Array) -> Array:
    return x == np.rint(x)


def _is_all_whole(x: Array) -> bool:
    return bool(_is_whole(x).all())
