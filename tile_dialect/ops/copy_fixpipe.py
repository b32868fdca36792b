"""The fixpipe, which every way out of l0c goes through: `relu`, then a scale, then conversion.

    tile.l0c_copy_out %c, %gm[0, 0] {relu, scale = 0x3F000000}      one scale for all, here 0.5
    tile.l0c_copy_out %c, %scales, %gm[0, 0]                        one for each column

A scale is a 64-bit word whose low half is an f32, of which 10 mantissa bits count. The attribute
may also be written as a float. Scales by column are `[1, N]` in fixbuf.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import frexp
from typing import Self

from xdsl.ir import Attribute, SSAValue

from ..diagnostics import OpError
from ..dtypes import FLOATS, DType
from ..hardware.units import Space
from ..host.lazy import Array, np
from ..types.indices import Index, IndexMath, Indices, Window
from ..types.rounding import convert
from ..types.shaped import Shape, Shaped, is_memref, is_tensor
from .opcode import Footprint, Opcode, Placement, Signature, sole_type
from .options import Kind, Option, OptionValue
from .transfer import RELU, TransferOp, require_inside

SCALE = Option("scale", Kind.NUMBER, default=0)
"""0 stands for no scale, or for the operand."""

SCALE_TYPES = (DType.U64, DType.I64)

_SCALE_BITS = 0xFFFFE000
_SCALE_PRECISION = 11

SCALED_CONVERSIONS = ((DType.I32, DType.F16), (DType.I32, DType.I8), (DType.F32, DType.I8))


class FixpipeOp(TransferOp):
    """`source, scales?, destination?`"""

    @classmethod
    def get(
        cls,
        inputs: Sequence[SSAValue],
        result_types: Sequence[Attribute] = (),
        attributes: Mapping[str, OptionValue | Attribute] | None = None,
        *,
        offsets: Sequence[Sequence[Index]] = (),
        valid: Sequence[Index] = (),
        after: Sequence[SSAValue] = (),
    ) -> Self:
        """Scales that are given after a memref are moved before it."""
        if len(inputs) == 3 and is_memref(inputs[1]) and is_tensor(inputs[2]):
            given = (*offsets, (), (), ())
            inputs, offsets = [inputs[n] for n in (0, 2, 1)], [given[n] for n in (0, 2, 1)]
        return super().get(
            inputs, result_types, attributes, offsets=offsets, valid=valid, after=after
        )

    @classmethod
    def has_scales(cls, inputs: Sequence[Shaped]) -> bool:
        """Whether the second operand holds a scale for each column."""
        return len(inputs) == 3 or (len(inputs) == 2 and inputs[1].space is Space.FIXBUF)

    @classmethod
    def is_scaled(cls, sig: Signature) -> bool:
        return cls.has_scales(sig.inputs) or bool(sig.options.get(SCALE.name))

    @classmethod
    def uses_fixpipe(cls, sig: Signature) -> bool:
        """A tensor without a space may turn out to be a product, and so to lie in l0c."""
        return sig.inputs[0].space in (Space.L0C, None)

    @classmethod
    def _less_scales(cls, sig: Signature) -> Signature:
        if not cls.has_scales(sig.inputs):
            return sig
        return sig._replace(inputs=(sig.inputs[0], *sig.inputs[2:]))

    @classmethod
    def destination(cls, input_count: int) -> int | None:
        return input_count - 1 if input_count > 1 else None

    @property
    def written_input(self) -> int | None:
        inputs = self.signature.inputs
        return self.destination(len(inputs)) if len(inputs) - self.has_scales(inputs) > 1 else None

    @property
    def is_verbatim(self) -> bool:
        return super().is_verbatim and not self.is_scaled(self.signature)

    @classmethod
    def written_operand(cls, sig: Signature) -> Shaped | None:
        return super().written_operand(cls._less_scales(sig))

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        if cls.is_scaled(sig) and cls.written_operand(sig) is None:
            return scaled_type(sig.inputs[0].dtype)
        return super().infer_type(sig, number)

    @classmethod
    def result_count(cls, inputs: Sequence[Shaped]) -> int:
        return 0 if len(inputs) > 1 and inputs[-1].space is Space.GM else 1

    @classmethod
    def ends(cls, sig: Signature) -> tuple[Shaped, Shaped]:
        if len((bare := cls._less_scales(sig)).inputs) + len(bare.results) < 2:
            raise OpError("needs a destination")
        return super().ends(bare)

    @classmethod
    def check(cls, sig: Signature) -> None:
        source, target = cls.ends(sig)
        if not cls.uses_fixpipe(sig):
            if cls.is_scaled(sig):
                raise OpError("only data that leaves l0c can be scaled")
            super().check(sig)
            return
        bare = cls._less_scales(sig)
        same_type = source._replace(dtype=target.dtype)
        super().check(bare._replace(inputs=(same_type, *bare.inputs[1:])))
        _check_conversion(source.dtype, target.dtype, cls.is_scaled(sig))
        if cls.has_scales(sig.inputs):
            _check_scales(sig, source, target)

    def check_indices(self, sig: Signature, offsets: Sequence[Indices], valid: Indices) -> None:
        if self.has_scales(sig.inputs):
            Opcode.check_indices(self, sig, offsets, ())
            require_inside(sig.inputs[1], offsets[1], (1, 1))
            offsets = (offsets[0], *offsets[2:])
        super().check_indices(self._less_scales(sig), offsets, valid)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        if not cls.has_scales(sig.inputs):
            return super().footprint(sig, at, math)
        valid, offsets = ((given[0], *given[2:]) for given in (at.valid, at.offsets))
        moved = super().footprint(
            cls._less_scales(sig), Placement(valid, offsets, at.requested), math
        )
        (read,) = moved.reads
        # Scales as wide as the source go with its columns, and narrower ones with the window's.
        follows = sig.inputs[1].shape[-1] == sig.inputs[0].shape[-1]
        start = at.offsets[1] or (0, read.offsets[-1] if follows else 0)
        return moved._replace(reads=(read, Window(start, (1, read.sizes[-1]))))

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        x = inputs[0]
        if cls.is_scaled(sig):
            scale = inputs[1] if len(inputs) > 1 else sig.options[SCALE.name]
            x = np.maximum(x, 0) if sig.options[RELU.name] else x
            x = scaled(x, scale, cls.ends(sig)[1].dtype)
            sig = sig._replace(options={**sig.options, RELU.name: False})
        return super().compute(sig, [x], shape)


def is_exact_scale(factor: float) -> bool:
    """Whether it is positive, and loses no bit on its way into the fixpipe."""
    fraction, exponent = frexp(factor)
    return factor > 0 and (fraction * 2**_SCALE_PRECISION).is_integer() and -126 < exponent <= 128


def scaled(x: Array, scale: Array | float, target: DType) -> Array:
    """What the fixpipe makes of `x` with a scale."""
    product = x.astype(np.float32) * _scale_of(scale)
    return convert(product, DType.F32, target, "rint", saturate=target is DType.I8)


def _scale_of(given: Array | float) -> Array:
    if isinstance(given, float):
        words = np.array(given, np.float32).view(np.uint32)
    else:
        words = np.array(given % 2**32 if isinstance(given, int) else given).astype(np.uint32)
    return np.array(words & np.uint32(_SCALE_BITS)).view(np.float32)


def _check_conversion(source: DType, target: DType, has_scale: bool) -> None:
    if (source, target) in SCALED_CONVERSIONS:
        if not has_scale:
            raise OpError(f"cannot turn {source} into {target} without a scale")
    elif source is not target and not (source is DType.F32 and target in FLOATS):
        raise OpError(f"cannot turn {source} into {target}; use tile.cast")
    elif has_scale:
        raise OpError(f"only i32 to f16 and results in i8 take a scale, not {source} to {target}")


def _check_scales(sig: Signature, source: Shaped, target: Shaped) -> None:
    scales = sig.inputs[1]
    if sig.options[SCALE.name]:
        raise OpError("takes either the attribute 'scale' or an operand of scales")
    if scales.space not in (Space.FIXBUF, None):
        raise OpError(f"the scales must be in fixbuf, but are in {scales.space}")
    columns = source.shape[-1] if not target.on_chip else min(source.shape[-1], target.shape[-1])
    fits = scales.rank == 2 and scales.shape[0] == 1 and scales.shape[1] >= columns
    if not fits or scales.dtype not in SCALE_TYPES:
        raise OpError(f"the scales must be 1x{columns} of ui64 or i64, not {scales}")


def scaled_type(source: DType) -> DType:
    """What a scale turns a product of that type into."""
    targets = [target for wide, target in SCALED_CONVERSIONS if wide is source]
    return sole_type(targets) if targets else source
