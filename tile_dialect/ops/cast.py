"""The cast family."""

from __future__ import annotations

from collections.abc import Sequence

from ..chips import Chip
from ..diagnostics import OpError
from ..dtypes import ANY_TYPE, DType, list_types
from ..hardware import REPEAT_BYTES, VectorClass
from ..lazy import Array
from ..rounding import MODES, convert
from ..shaped import Shape
from .facts import Calc, Fact
from .opcode import Signature
from .options import Option
from .vector import ElementwiseOp

_TARGETS: dict[DType, set[DType]] = {
    DType.F32: {DType.F16, DType.BF16, DType.I16, DType.I32, DType.I64},
    DType.F16: {DType.F32, DType.I8, DType.U8, DType.I16, DType.I32},
    DType.BF16: {DType.F32, DType.I32},
    DType.I8: {DType.F16},
    DType.U8: {DType.F16},
    DType.I16: {DType.F16, DType.F32},
    DType.I32: {DType.F16, DType.F32, DType.I16, DType.I64},
    DType.I64: {DType.F32, DType.I32},
}
_TARGETS_3510: dict[DType, set[DType]] = {
    DType.BF16: {DType.F16},
    DType.U8: {DType.U16},
    DType.I8: {DType.I16, DType.I32},
    DType.I16: {DType.U8, DType.I32, DType.U32},
    DType.I32: {DType.U8, DType.U16},
    DType.U32: {DType.U8, DType.I16, DType.U16},
}


def _require_pair(sig: Signature, arch: int, lack: str) -> None:
    source, target = sig.inputs[0].dtype, sig.results[0].dtype
    targets = _TARGETS.get(source, set())
    if arch == 3510:
        targets = targets | _TARGETS_3510.get(source, set())
    if target is not source and target not in targets:
        others = f"; {source} goes to {list_types(targets)}" if targets else ""
        raise OpError(f"{lack} from {source} to {target}{others}")


class CastOp(ElementwiseOp):
    """Converts to the result's type, rounding by `mode`. `saturate` clamps an integer result."""

    name = "tile.cast"
    calc = Calc.CAST
    facts = Fact.CAST | Fact.DYNAMIC_UNALIGNED | Fact.LASTUSE
    types = ANY_TYPE
    options = (Option.choice("mode", *MODES), Option.flag("saturate"))
    scratch = 1
    cost = (VectorClass.CAST,)

    @classmethod
    def check_types(cls, sig: Signature) -> None:
        _require_pair(sig, 3510, "no chip casts")
        pair = sig.inputs[0].dtype, sig.results[0].dtype
        if sig.options["mode"] == "odd" and pair != (DType.F32, DType.F16):
            raise OpError('mode "odd" is for f32 to f16 only')

    @classmethod
    def check_chip(cls, sig: Signature, chip: Chip) -> None:
        _require_pair(sig, chip.arch, f"{chip} has no cast")

    @classmethod
    def scratch_bytes(cls, sig: Signature) -> int:
        return REPEAT_BYTES

    @classmethod
    def compute(cls, sig: Signature, inputs: Sequence[Array], shape: Shape) -> Sequence[Array]:
        source, target = sig.inputs[0].dtype, sig.results[0].dtype
        return (convert(inputs[0], source, target, sig.options["mode"], sig.options["saturate"]),)
