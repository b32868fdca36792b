"""Which elementwise ops behind a product the fixpipe can do, to the same values.

It applies `relu`, then a scale, then one conversion, which rounds to nearest even and for i8
saturates. A chain of ops is followed one at a time. Some states on the way are no work for the
fixpipe, such as an i32 product that was cast to f32, and count only if a later op completes them.
"""

from __future__ import annotations

from math import frexp, inf
from typing import NamedTuple

from ...tile_dialect.dtypes import FLOATS, DType
from ...tile_dialect.ops.binary_scalar import (
    DivScalarOp,
    MaximumScalarOp,
    MinimumScalarOp,
    MulScalarOp,
)
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.copy_fixpipe import SCALE, is_exact_scale
from ...tile_dialect.ops.options import SCALAR, OptionValue
from ...tile_dialect.ops.transfer import RELU
from ...tile_dialect.ops.unary import ReluOp, RoundOp
from ..tiling.graph import Node

_I8_LOW, _I8_HIGH = -128, 127
_HOLD_I8 = FLOATS | {DType.I8, DType.I16, DType.I32, DType.I64}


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

    def then(self, node: Node) -> Epilogue | None:
        """The state after one more op, whose only tensor operand has this state."""
        op, options = node.op, node.sig.options
        if isinstance(op, CastOp):
            return self._cast(node.sig.results[0].dtype, options["mode"], options["saturate"])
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
