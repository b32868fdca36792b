"""The quantize family."""

from __future__ import annotations

from collections.abc import Sequence
from math import frexp, prod
from typing import ClassVar

from ..diagnostics import OpError, format_shape
from ..dtypes import BYTES, FLOATS, DType, list_types
from ..hardware.units import REPEAT_BYTES, VectorClass
from ..host.lazy import Array, np
from ..types.indices import IndexMath, Window
from ..types.rounding import convert
from ..types.shaped import Shape, Shaped, ceil_div
from .facts import Calc, Fact
from .matmul import MX_GROUP
from .opcode import Footprint, Need, Needs, Placement, Signature, require_result, sole_type
from .options import Option
from .vector import VectorOp

MX_ROW_BYTES = REPEAT_BYTES
"""The rows that `quant_mx` takes are multiples of this."""

PERFORMANCE_MODE = Option.flag("performance_mode")

_E8M0_BIAS, _E8M0_NAN = 127, 255


class RowScaledOp(VectorOp):
    """Converts `x`, with an f32 scale and perhaps a zero point for each row."""

    types = frozenset({DType.F32})
    gives: ClassVar[DType]

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return cls.gives

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        for name, operand in zip(("scale", "zero point"), sig.inputs[1:]):
            if operand.dtype is not DType.F32:
                raise OpError(f"the {name} must be f32, not {operand.dtype}")
        if sig.results[0].dtype is not cls.gives:
            raise OpError(f"the result must be {cls.gives}, not {sig.results[0].dtype}")

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        x, *per_row = sig.inputs
        rows = x.shape[:-1] or (1,)
        for name, operand in zip(("scale", "zero point"), per_row):
            if operand.shape != rows:
                due, found = format_shape(rows), format_shape(operand.shape)
                raise OpError(f"the {name} has one element per row: shape {due}, not {found}")
        return x.shape

    @classmethod
    def needs(cls, sig: Signature) -> Needs:
        axes = tuple(range(sig.inputs[0].rank))
        return (axes, *[axes[:-1] or (Need.FIRST,)] * (len(sig.inputs) - 1))

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        *rows, columns = at.requested or at.valid[0]
        for given in () if at.requested else at.valid[1:]:
            rows = list(map(math.min, rows, given))
        whole, per_row = Window.corner((*rows, columns)), Window.corner(rows or (1,))
        return Footprint((whole, *[per_row] * (len(sig.inputs) - 1)), whole, whole.sizes)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x, *per_row = inputs
        scaled = cls.scaled(x.astype(np.float32), *(y.reshape(*shape[:-1], 1) for y in per_row))
        if cls.gives in BYTES:
            return (convert(scaled, DType.F32, cls.gives, "rint", saturate=True),)
        return (scaled,)

    @staticmethod
    def scaled(x: Array, *per_row: Array) -> Array:
        """The result in f32."""
        raise NotImplementedError


class QuantizeSymOp(RowScaledOp):
    """`x, scale -> r`, f32 to i8: `clip(rint(x * scale[..., None]), -128, 127)`."""

    name = "tile.quantize_sym"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (2,)
    gives = DType.I8
    scratch = 1
    cost = (VectorClass.BINARY, VectorClass.CAST, VectorClass.CAST)

    @staticmethod
    def scaled(x: Array, *per_row: Array) -> Array:
        (scale,) = per_row
        return x * scale


class QuantizeAsymOp(RowScaledOp):
    """`x, scale, zero -> r`, f32 to ui8: `clip(rint(x * scale + zero), 0, 255)`, row by row."""

    name = "tile.quantize_asym"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (3,)
    gives = DType.U8
    scratch = 1
    cost = (VectorClass.BINARY, *QuantizeSymOp.cost)

    @staticmethod
    def scaled(x: Array, *per_row: Array) -> Array:
        scale, zero = per_row
        return x * scale + zero


class DequantizeOp(RowScaledOp):
    """`x, scale, zero -> r`, i8 or i16 to f32: `(x - zero[..., None]) * scale[..., None]`."""

    name = "tile.dequantize"
    calc = Calc.OTHER
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (3,)
    types = frozenset({DType.I8, DType.I16})
    gives = DType.F32
    cost = (VectorClass.CAST, VectorClass.BINARY, VectorClass.BINARY)

    @staticmethod
    def scaled(x: Array, *per_row: Array) -> Array:
        scale, zero = per_row
        return (x - zero) * scale


class QuantMxOp(VectorOp):
    """`x -> q, e`: each 32 elements of a row become fp8 or fp4 times one e8m0 power of two."""

    name = "tile.quant_mx"
    calc = Calc.OTHER
    archs = (3510,)
    types = FLOATS
    options = (Option.choice("mode", "round_down", "round_up"), PERFORMANCE_MODE)
    scratch = 2
    cost = (VectorClass.SIMPLE, VectorClass.BINARY, VectorClass.BINARY, VectorClass.CAST)

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 2

    @staticmethod
    def _element_types(x: DType) -> set[DType]:
        return {DType.F8E4M3, DType.F4E2M1} if x.bits == 16 else {DType.F8E4M3}

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return DType.E8M0 if number else sole_type(cls._element_types(sig.inputs[0].dtype))

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        x, q, e = (shaped.dtype for shaped in (*sig.inputs, *sig.results))
        if q not in (targets := cls._element_types(x)):
            raise OpError(f"{x} is quantized to {list_types(targets)}, not {q}")
        if e is not DType.E8M0:
            raise OpError(f"the exponents must be {DType.E8M0}, not {e}")

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        (x,) = sig.inputs
        if (row := x.dtype.bytes_of(x.shape[-1])) % MX_ROW_BYTES:
            raise OpError(f"a row must be a multiple of {MX_ROW_BYTES} bytes, not {row}")
        if not number:
            return x.shape
        due = exponents_shape(x.shape)
        return (*due[:-2], prod(due[-2:])) if cls.merges_rows(sig) else due

    @classmethod
    def check_shapes(cls, sig: Signature) -> None:
        require_result(sig.results[0], cls.infer_shape(sig, 0))
        require_result(sig.results[1], cls.infer_shape(sig, 1), "the exponents")

    @classmethod
    def merges_rows(cls, sig: Signature) -> bool:
        return sig.options[PERFORMANCE_MODE.name] and sig.inputs[0].rank > 1

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        valid = at.requested or at.valid[0]
        if cls.merges_rows(sig):
            groups = (*valid[:-2], math.mul(valid[-2], sig.inputs[0].shape[-1] // MX_GROUP))
        else:
            groups = (*valid[:-1], math.ceil_div(valid[-1], MX_GROUP))
        return Footprint((Window.corner(valid),), Window.corner(valid), valid, (groups,))

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        target, (*rows, columns) = sig.results[0].dtype, shape
        assert target.format is not None
        # Merged rows keep their pitch. Zeros fill the rest, since they change no maximum.
        count = ceil_div(sig.inputs[0].shape[-1] if cls.merges_rows(sig) else columns, MX_GROUP)
        x = np.zeros((*rows, count * MX_GROUP))
        x[..., :columns] = inputs[0]
        groups = x.reshape(*rows, count, MX_GROUP)
        e = _shared_exponents(np.abs(groups).max(-1), target.format.largest, sig.options["mode"])
        q = target.format.round(np.ldexp(groups, _E8M0_BIAS - e[..., None]), "rint", saturate=True)
        if cls.merges_rows(sig):
            e = e.reshape(*rows[:-1], -1)
        q = q.reshape(x.shape)[..., :columns]
        return q.astype(target.numpy), DType.E8M0.decode(e.astype(np.uint8))


def exponents_shape(shape: Shape) -> Shape:
    """One element for each group of an operand of this shape."""
    return (*shape[:-1], shape[-1] // MX_GROUP)


def _shared_exponents(maxima: Array, top: float, mode: str) -> Array:
    """The e8m0 code of each group. `frexp` gives exact logarithms, with fractions from 0.5 to 1."""
    headroom = frexp(top)[1]
    if mode == "round_down":
        exponent, of_infinity = np.frexp(maxima)[1] - headroom, _E8M0_NAN + 1 - headroom
    else:
        fraction, exponent = np.frexp(maxima / top)
        exponent, of_infinity = exponent - (fraction == 0.5), _E8M0_NAN - 1
    codes = np.clip(exponent + _E8M0_BIAS, 0, _E8M0_NAN - 1)
    special = [maxima == 0, np.isnan(maxima), np.isinf(maxima)]
    return np.select(special, [0, _E8M0_NAN, of_infinity], codes)
