"""The cast family."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..chips import CHIPS, Chip
from ..diagnostics import OpError
from ..dtypes import ANY_TYPE, FP4, FP8, DType, list_types
from ..hardware.units import REPEAT_BYTES, VectorClass
from ..host.lazy import Array
from ..types.rounding import MODES, convert
from ..types.shaped import Shape
from .facts import Calc, Fact
from .opcode import Signature
from .options import Kind, NumberedChoice, Option
from .vector import ElementwiseOp

_Pairs = frozenset[tuple[DType, DType]]


def _one_way(source: DType, *targets: DType) -> _Pairs:
    return frozenset((source, target) for target in targets)


def _both_ways(wide: DType, *narrow: DType) -> _Pairs:
    return _one_way(wide, *narrow) | {(source, wide) for source in narrow}


_ON_EVERY_CHIP = (
    _both_ways(DType.F32, DType.F16, DType.BF16, DType.I16, DType.I32, DType.I64)
    | _both_ways(DType.F16, DType.I8, DType.U8, DType.I16, DType.I32)
    | _both_ways(DType.I32, DType.I64)
    | _one_way(DType.BF16, DType.I32)
    | _one_way(DType.I32, DType.I16)
)
# The vendor lists none of these, and without them nothing could convert fp4 or e8m0.
_OURS = _both_ways(DType.F32, *FP4, DType.E8M0) | _both_ways(DType.BF16, *FP4, DType.E8M0)

CAST_PAIRS: dict[int, _Pairs] = {
    2201: _ON_EVERY_CHIP | _both_ways(DType.F16, DType.I4),
    3510: _ON_EVERY_CHIP
    | _both_ways(DType.F32, *FP8, DType.HIF8)
    | _one_way(DType.F16, DType.HIF8)
    | _one_way(DType.BF16, DType.F16)
    | _one_way(DType.U8, DType.U16)
    | _one_way(DType.I8, DType.I16, DType.I32)
    | _one_way(DType.I16, DType.U8, DType.I32, DType.U32)
    | _one_way(DType.I32, DType.U8, DType.U16)
    | _one_way(DType.U32, DType.U8, DType.I16, DType.U16)
    | _OURS,
}
"""The (source, result) types of each chip. Every type also casts to itself."""


def _require_pair(sig: Signature, archs: Collection[int], lack: str) -> None:
    source, target = sig.inputs[0].dtype, sig.results[0].dtype
    if target is source or any((source, target) in CAST_PAIRS[arch] for arch in archs):
        return
    targets = {to for arch in archs for start, to in CAST_PAIRS[arch] if start is source}
    others = f"; {source} goes to {list_types(targets)}" if targets else ""
    raise OpError(f"{lack} from {source} to {target}{others}")


class CastOp(ElementwiseOp):
    """`x -> r` in the type of r, rounded by `mode`. `saturate` clamps where r has no infinity."""

    name = "tile.cast"
    calc = Calc.CAST
    facts = Fact.CAST | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE
    types = ANY_TYPE
    options = (
        NumberedChoice("mode", Kind.TEXT, default=MODES[0], choices=MODES),
        Option.flag("saturate"),
    )
    scratch = 1
    cost = (VectorClass.CAST,)

    @classmethod
    def infer_type(cls, sig: Signature, number: int) -> DType:
        raise OpError("needs a dtype")

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        _require_pair(sig, CHIPS, "no chip casts")
        pair = sig.inputs[0].dtype, sig.results[0].dtype
        if sig.options["mode"] == "odd" and pair != (DType.F32, DType.F16):
            raise OpError('mode "odd" is for f32 to f16 only')
        if pair[1] is DType.HIF8 and sig.options["mode"] not in ("none", "round"):
            raise OpError(f'the only mode for a {DType.HIF8} result is "round"')

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        _require_pair(sig, [chip.arch], f"{chip} has no cast")

    @classmethod
    def scratch_bytes(cls, sig: Signature) -> int:
        return REPEAT_BYTES

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        source, target = sig.inputs[0].dtype, sig.results[0].dtype
        return (convert(inputs[0], source, target, sig.options["mode"], sig.options["saturate"]),)
