"""The compare_select family: ops that make a mask, and ops that choose by one.

A mask is bool, or a bit mask: ui8 with eight flags in each byte of its last axis, lowest bit first.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from ..diagnostics import OpError
from ..dtypes import BYTES, FLOATS, INTS, DType
from ..hardware.units import VectorClass
from ..host.lazy import Array, np
from ..types.indices import Index, IndexMath, Indices, Window
from ..types.shaped import Shape, Shaped
from .facts import Calc, Fact
from .opcode import Footprint, Needs, Placement, Signature, require_same_type
from .options import SCALAR, Kind, NumberedChoice, Option
from .vector import ElementwiseOp, VectorOp, broadcast_shape, scalar_operand, widened

FLAGS_PER_BYTE = 8

_UFUNCS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_COMPARE_OPTIONS = (
    NumberedChoice("predicate", Kind.TEXT, required=True, choices=tuple(_UFUNCS)),
    NumberedChoice("mode", Kind.TEXT, choices=("bool", "bit")),
)
_MASK_TYPES = {"bool": DType.BOOL, "bit": DType.U8}
_VALUES = tuple(Option(f"{arm}_value", Kind.NUMBER, required=True) for arm in ("true", "false"))


class MaskOp(VectorOp):
    """An elementwise op with one mask. The rules for a bit mask follow from those for bool."""

    elementwise = True
    scratch = 1
    cost = (VectorClass.BINARY,)
    mask: ClassVar[int]
    """The place of the mask among the inputs and the result."""

    @classmethod
    def has_bit_mask(cls, sig: Signature) -> bool:
        return (*sig.inputs, *sig.results)[cls.mask].dtype is DType.U8

    @classmethod
    def unpacked(cls, sig: Signature) -> Signature:
        """The same use with a mask of bool."""
        if not cls.has_bit_mask(sig):
            return sig
        operands = [*sig.inputs, *sig.results]
        (*outer, length), _, space = operands[cls.mask]
        operands[cls.mask] = Shaped((*outer, length * FLAGS_PER_BYTE), DType.BOOL, space)
        return sig._replace(inputs=tuple(operands[:-1]), results=(operands[-1],))

    @classmethod
    def needs(cls, sig: Signature) -> Needs | None:
        return None if cls.has_bit_mask(sig) else ElementwiseOp.needs(sig)


def _in_flags(sizes: Indices, math: IndexMath) -> Indices:
    return (*sizes[:-1], math.mul(sizes[-1], FLAGS_PER_BYTE))


def _in_bytes(sizes: Sequence[Index], math: IndexMath) -> Indices:
    return (*sizes[:-1], math.ceil_div(sizes[-1], FLAGS_PER_BYTE))


class CompareOp(MaskOp):
    """`mode`, if it is given, must agree with the type of the result."""

    mask = -1
    types = FLOATS - {DType.BF16}
    types_3510 = frozenset({DType.I16})

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        if (mode := sig.options["mode"]) is not None:
            return _MASK_TYPES[mode]
        lengths = [x.shape[-1] for x in sig.inputs]
        is_packed = any(x.shape[-1] * FLAGS_PER_BYTE == max(lengths) for x in sig.results)
        return DType.U8 if is_packed else DType.BOOL

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        require_same_type("the operands", *sig.inputs)
        mode, found = sig.options["mode"], sig.results[0].dtype
        if mode is not None and found is not _MASK_TYPES[mode]:
            raise OpError(f'mode "{mode}" gives {_MASK_TYPES[mode]}, not {found}')
        if found not in _MASK_TYPES.values():
            raise OpError(f"the result must be i1, or ui8 for a bit mask, not {found}")

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        *outer, length = broadcast_shape(sig.inputs)
        if cls.has_bit_mask(sig):
            if length % FLAGS_PER_BYTE:
                raise OpError(f"a bit mask needs rows of a multiple of 8 elements, not {length}")
            length //= FLAGS_PER_BYTE
        return (*outer, length)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        if not cls.has_bit_mask(sig):
            return ElementwiseOp.footprint(sig, at, math)
        at = at._replace(requested=at.requested and _in_flags(at.requested, math))
        flags = ElementwiseOp.footprint(cls.unpacked(sig), at, math)
        valid = _in_bytes(flags.valid, math)
        return Footprint(flags.reads, Window.corner(valid), valid)

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        pair = list(map(widened, sig.inputs, inputs))
        if len(pair) == 1:
            pair.append(scalar_operand(sig, sig.inputs[0].dtype))
        flags = getattr(np, _UFUNCS[sig.options["predicate"]])(*pair)
        return (np.packbits(flags, -1, bitorder="little") if cls.has_bit_mask(sig) else flags,)


class CmpOp(CompareOp):
    """`a, b -> mask`, by `predicate`: eq, ne, lt, le, gt or ge. A ui8 result is a bit mask."""

    name = "tile.cmp"
    calc = Calc.BROADCAST
    facts = Fact.DYNAMIC_UNALIGNED
    input_counts = (2,)
    options = _COMPARE_OPTIONS


class CmpScalarOp(CompareOp):
    """`x -> mask`, as `cmp` with s on the right."""

    name = "tile.cmps"
    calc = Calc.BROADCAST
    facts = Fact.DYNAMIC_UNALIGNED
    options = (*_COMPARE_OPTIONS, SCALAR)


class WhereOp(MaskOp):
    """The condition comes first. All operands broadcast."""

    mask = 0
    is_exact = True
    types = FLOATS | INTS
    types_3510 = BYTES

    @classmethod
    def data_type(cls, sig: Signature) -> DType:
        return sig.results[0].dtype

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        return sig.inputs[-1].dtype if len(sig.inputs) > 1 else DType.F32

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        if (found := sig.inputs[0].dtype) not in _MASK_TYPES.values():
            raise OpError(f"the condition must be i1, or ui8 for a bit mask, not {found}")
        require_same_type("the values and the result", *sig.inputs[1:], *sig.results)

    @classmethod
    def infer_shape(cls, sig: Signature, number: int) -> Shape:
        return broadcast_shape(cls.unpacked(sig).inputs)

    @classmethod
    def footprint(cls, sig: Signature, at: Placement, math: IndexMath) -> Footprint:
        if not cls.has_bit_mask(sig):
            return ElementwiseOp.footprint(sig, at, math)
        at = at._replace(valid=(_in_flags(at.valid[0], math), *at.valid[1:]))
        flags = ElementwiseOp.footprint(cls.unpacked(sig), at, math)
        mask = Window.corner(_in_bytes(flags.reads[0].sizes, math))
        return flags._replace(reads=(mask, *flags.reads[1:]))

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        flags = inputs[0]
        if cls.has_bit_mask(sig):
            flags = np.unpackbits(flags, -1, bitorder="little")[..., : shape[-1]]
        return (np.where(flags, *cls.arms(sig, inputs[1:])),)

    @classmethod
    def arms(cls, sig: Signature, tensors: Sequence[Array]) -> Sequence[Array]:
        """The values for true and for false."""
        return tensors


class WhereTtOp(WhereOp):
    """`c, a, b -> where(c, a, b)`"""

    name = "tile.where_tt"
    facts = Fact.WHERE | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    input_counts = (3,)


class WhereTsOp(WhereOp):
    """`c, a -> where(c, a, s)`"""

    name = "tile.where_ts"
    facts = Fact.WHERE | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    input_counts = (2,)
    options = (SCALAR,)

    @classmethod
    def arms(cls, sig: Signature, tensors: Sequence[Array]) -> Sequence[Array]:
        result = sig.results[0]
        return widened(result, tensors[0]), scalar_operand(sig, result.dtype)


class WhereStOp(WhereTsOp):
    """`c, b -> where(c, s, b)`"""

    name = "tile.where_st"

    @classmethod
    def arms(cls, sig: Signature, tensors: Sequence[Array]) -> Sequence[Array]:
        return super().arms(sig, tensors)[::-1]


class WhereSsOp(WhereOp):
    """`c -> where(c, true_value, false_value)`"""

    name = "tile.where_ss"
    facts = Fact.WHERE | Fact.DYNAMIC_UNALIGNED | Fact.NO_BF16_2201
    options = _VALUES

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        super().check_types(sig)
        for option in _VALUES:
            require_number(sig, option, sig.results[0].dtype)

    @classmethod
    def arms(cls, sig: Signature, tensors: Sequence[Array]) -> Sequence[Array]:
        return [sig.results[0].dtype.scalar(sig.options[option.name]) for option in _VALUES]


def require_number(sig: Signature, option: Option, dtype: DType) -> None:
    """Refuses a fraction for an integer type."""
    value = sig.options[option.name]
    if not dtype.is_float and not float(value).is_integer():
        raise OpError(f"'{option.name}' is {value}, which is no {dtype}")
