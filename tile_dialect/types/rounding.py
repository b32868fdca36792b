"""Conversions between element types, bit for bit in every rounding mode."""

from __future__ import annotations

from ..dtypes import DType
from ..host.lazy import Array, np
from .floats import to_integral

MODES = ("none", "rint", "round", "floor", "ceil", "trunc", "odd")
"""`rint` sends ties to even and `round` away from zero. `odd` truncates, then marks inexactness."""


def convert(x: Array, source: DType, target: DType, mode: str, saturate: bool) -> Array:
    if source is target:
        return to_integral(x, mode) if source is DType.F32 and mode != "none" else x
    if mode == "none":
        mode = "round" if target is DType.HIF8 else "rint" if target.is_float else "trunc"
    if target.format is not None:
        if mode == "rint" and source.is_float and target.bits > 8:
            return target.nearest(x)
        return target.format.round(_widened(x, source), mode, saturate).astype(target.numpy)
    if source.is_float:
        return _to_integer(to_integral(x.astype(np.float64), mode), target, saturate)
    if saturate:
        (low, high), (least, most) = _limits(target), _limits(source)
        x = np.clip(
            x.astype(np.int8) if source is DType.I4 else x, max(low, least), min(high, most)
        )
    return x.astype(target.numpy)


def _limits(dtype: DType) -> tuple[int, int]:
    least = 0 if dtype.numpy.kind == "u" else -(2 ** (dtype.bits - 1))
    return least, least + 2**dtype.bits - 1


def _widened(x: Array, source: DType) -> Array:
    """`x` as float64, which then rounds to any narrower float as `x` itself would."""
    if source.bits < 64:
        return x.astype(np.float64)
    # The 11 bits that may not fit leave a mark in the next, so that nothing is rounded twice.
    magnitude = np.abs(x).astype(np.uint64)
    marked = (magnitude >> 11 | (magnitude & 0x7FF != 0)) << 11
    return np.copysign(np.where(magnitude < 2**53, magnitude, marked), x)


def _to_integer(whole: Array, target: DType, saturate: bool) -> Array:
    """NaN gives 0 and an infinity clamps. Other overflow clamps, or keeps the low bits."""
    low_bits = np.fmod(np.where(np.isfinite(whole), whole, 0), 2.0**64)
    magnitude = np.abs(low_bits).astype(np.uint64)
    result = np.where(low_bits < 0, -magnitude, magnitude).astype(target.numpy)
    least, most = _limits(target)
    clamps = np.isinf(whole) | saturate
    result[clamps & (whole >= float(most))] = most
    result[clamps & (whole <= float(least))] = least
    return result
