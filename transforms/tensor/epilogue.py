"""Patterns that fold the ops behind a product into it, to the same values.

The fixpipe applies `relu`, then a scale, then one conversion, which rounds to nearest even and for
i8 saturates. A chain of ops is followed one at a time. Some states on the way are no work for the
fixpipe, such as an i32 product that was cast to f32, and count only if a later op completes them.
"""

from __future__ import annotations

from math import frexp, inf, prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import FLOATS, DType
from ...tile_dialect.ops.binary import AddOp
from ...tile_dialect.ops.binary_scalar import (
    DivScalarOp,
    MaximumScalarOp,
    MinimumScalarOp,
    MulScalarOp,
)
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.conv import ConvOp
from ...tile_dialect.ops.copy_fixpipe import SCALE, is_exact_scale
from ...tile_dialect.ops.layout import swapping
from ...tile_dialect.ops.matmul import MatmulOp, accumulator_type
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import SCALAR, OptionValue
from ...tile_dialect.ops.transfer import RELU
from ...tile_dialect.ops.unary import ReluOp, RoundOp
from ...tile_dialect.ops.view import ReshapeOp
from ...tile_dialect.types.shaped import Shaped
from .layouts import TRANSPOSES
from .operands import is_free_product, rebuilt
from .producers import (
    dtype_of,
    is_expand,
    is_only_for,
    is_private,
    is_reshape,
    is_widening,
    order_of,
    producer,
    shape_of,
    traced,
)
from .rewriting import Emitter, pattern

_I8_LOW, _I8_HIGH = -128, 127
_HOLD_I8 = FLOATS | {DType.I8, DType.I16, DType.I32, DType.I64}
_STEPS = (CastOp, RoundOp, ReluOp, MaximumScalarOp, MinimumScalarOp, MulScalarOp, DivScalarOp)


class Epilogue(NamedTuple):
    """What has been done to a product so far."""

    wide: DType
    """That of the accumulator."""
    dtype: DType
    relu: bool = False
    scale: float = 0.0
    """0 for none."""
    low: float = -inf
    high: float = inf
    rounded: bool = False
    """To whole numbers."""

    @staticmethod
    def of(product: Opcode) -> Epilogue:
        (a, *_), (c,), options = product.signature
        scale = options.get(SCALE.name) or 0.0
        return Epilogue(
            accumulator_type(a.dtype), c.dtype, options[RELU.name], 0.0 if scale == 1 else scale
        )

    @property
    def is_plain(self) -> bool:
        return self == Epilogue(self.wide, self.wide)

    def attributes(self) -> dict[str, OptionValue] | None:
        """Those that make a matmul with a result of `dtype` do this. None if there are none."""
        relu: dict[str, OptionValue] = {RELU.name: True} if self.relu else {}
        if self.dtype is DType.I8:
            return {**relu, SCALE.name: self.scale or 1.0}
        if self.rounded or (self.low, self.high) != (-inf, inf):
            return None
        if self.wide is DType.I32 and self.dtype is DType.F16:
            return {**relu, SCALE.name: self.scale or 1.0}
        converts = self.dtype is self.wide or (self.wide.is_float and self.dtype in FLOATS)
        return relu if converts and not self.scale else None

    def then(self, op: Opcode) -> Epilogue | None:
        """The state after one more op, whose only tensor operand has this state."""
        options = op.signature.options
        if isinstance(op, CastOp):
            return self._cast(dtype_of(op.result), options["mode"], options["saturate"])
        if isinstance(op, RoundOp) and options["decimals"] == 0:
            return self._cast(self.dtype, "rint", saturate=False)
        scalar = options.get(SCALAR.name)
        if isinstance(op, ReluOp) or (isinstance(op, MaximumScalarOp) and scalar == 0):
            return self._replace(relu=True)  # it commutes with every step here
        if scalar is None or self._is_narrowed:
            return None
        if isinstance(op, MaximumScalarOp) and scalar == _I8_LOW:
            return self._replace(low=scalar)
        if isinstance(op, MinimumScalarOp) and scalar == _I8_HIGH:
            return self._replace(high=scalar)
        if isinstance(op, DivScalarOp) and not options["reverse"] and frexp(scalar)[0] == 0.5:
            return self._scaled(1 / scalar)
        return self._scaled(float(scalar)) if isinstance(op, MulScalarOp) else None

    @property
    def _is_clamped(self) -> bool:
        return (self.relu or self.low == _I8_LOW) and self.high == _I8_HIGH

    @property
    def _is_whole(self) -> bool:
        return self.rounded or (not self.wide.is_float and not self.scale)

    @property
    def _is_narrowed(self) -> bool:
        """Whether the one conversion has been spent."""
        return self.dtype is DType.I8 or (self.dtype.bits == 16 and not self._is_whole)

    def _scaled(self, factor: float) -> Epilogue | None:
        untouched = self == Epilogue(self.wide, DType.F32, self.relu)
        return self._replace(scale=factor) if untouched and is_exact_scale(factor) else None

    def _cast(self, target: DType, mode: str, saturate: bool) -> Epilogue | None:
        after = self._replace(dtype=target)
        if self._is_narrowed or target not in _HOLD_I8:
            return None
        if self._is_whole and (self._is_clamped or (target is DType.I8 and saturate)):
            return after
        if self.dtype.bits != 32:
            return None
        if target.is_float and target is not self.dtype:
            return after if mode in ("none", "rint") else None
        if mode == "rint" and self.dtype is DType.F32 and (target.is_float or self._is_clamped):
            return after._replace(rounded=True)
        return None


def _product(value: SSAValue) -> MatmulOp | ConvOp | None:
    op = producer(value)
    if not isinstance(op, MatmulOp | ConvOp):
        return None
    return op if op.reuses_input is None and not op.parts.valid else None


@pattern(*_STEPS)
def fold_fixpipe_work(op: Opcode, emit: Emitter) -> SSAValue | None:
    value, chain = traced(op.result, lambda step: isinstance(step, (*_STEPS, ReshapeOp)))
    if (product := _product(value)) is None or not is_private([product, *chain[:-1]], op):
        return None
    state: Epilogue | None = Epilogue.of(product)
    for step in chain:
        state = state if state is None or isinstance(step, ReshapeOp) else state.then(step)
    if state is None or (attributes := state.attributes()) is None:
        return None
    if isinstance(product, ConvOp) and SCALE.name in attributes:
        return None
    result = Shaped(shape_of(value), state.dtype)
    folded = emit.op(
        type(product), product.inputs, result, product.attributes | attributes, product
    )
    reshapes = [step for step in chain if isinstance(step, ReshapeOp)]
    folded.name_hint = value.name_hint if reshapes else None
    return emit.replay(reshapes, folded)


@pattern(AddOp)
def fold_bias(op: AddOp, emit: Emitter) -> SSAValue | None:
    """A row that is added to the plain product becomes the first term of its sum."""
    for term, row in (op.inputs, op.inputs[::-1]):
        value, reshapes = traced(term, lambda step: isinstance(step, ReshapeOp))
        if (product := _product(value)) is None or len(product.inputs) % 2 or term is row:
            continue
        if not Epilogue.of(product).is_plain or not is_private([product, *reshapes], op):
            continue
        row = traced(row, is_expand)[0]
        if term.type != op.result.type or not _is_bias(product, term, row):
            continue
        if (count := prod(shape_of(row))) > 0:
            # The load into the bias table widens it.
            row = emit.reshape(traced(row, is_reshape, is_widening)[0], (1, count))
        elif Shaped.of(row).rank != 2:
            continue
        inputs = [*product.inputs, row]
        folded = emit.insert(product.with_inputs(inputs, product.result_types), product)
        folded.name_hint = value.name_hint if reshapes else None
        return emit.replay(reshapes, folded)
    return None


def _is_bias(product: MatmulOp | ConvOp, term: SSAValue, row: SSAValue) -> bool:
    """Whether `row` has one element for each column or filter. `term` is the reshaped product."""
    shape, is_reshaped = shape_of(term), term is not product.result
    if isinstance(product, ConvOp):
        if is_reshaped or product.convolution(product.signature).packed_maps:
            return False
        axis = 1
    elif shape[-1] == shape_of(product.result)[-1] and (shape[-1] > 0 or not is_reshaped):
        axis = len(shape) - 1
    else:
        return False
    return shape_of(row) == tuple(size if n == axis else 1 for n, size in enumerate(shape))


@pattern(*TRANSPOSES)
def fold_transposed_result(op: Opcode, emit: Emitter) -> SSAValue | None:
    """`(a @ b).T` is `b.T @ a.T`."""
    product, result = _product(op.operands[0]), Shaped.of(op.result)
    if not isinstance(product, MatmulOp) or not is_free_product(product):
        return None
    if len(product.inputs) > 2 or not is_only_for(product, op):
        return None
    if result.rank < 2 or order_of(op) != swapping(result.rank, -2, -1):
        return None
    swaps = [not swap for swap in reversed(product.transposes(product.signature))]
    return rebuilt(emit, product, product.inputs[::-1], swaps, result)


PATTERNS = (fold_fixpipe_work, fold_bias, fold_transposed_result)
