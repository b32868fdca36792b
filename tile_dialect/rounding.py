"""Conversions between element types, bit for bit in every rounding mode."""

from __future__ import annotations

from .dtypes import DType
from .lazy import Array, np

MODES = ("none", "rint", "round", "floor", "ceil", "trunc", "odd")
"""`rint` sends ties to even and `round` away from zero. `odd` truncates, then marks inexactness."""


def convert(x: Array, source: DType, target: DType, mode: str, saturate: bool) -> Array:
    if source is target:
        return _integral(x, mode) if source is DType.F32 and mode != "none" else x
    if target.is_float:
        return _to_float(x, target, mode)
    if source.is_float:
        whole = _integral(x.astype(np.float64), "trunc" if mode == "none" else mode)
        return _to_integer(whole, target, saturate)
    if saturate:
        limits, own = np.iinfo(target.numpy), np.iinfo(source.numpy)
        x = np.clip(x, max(limits.min, own.min), min(limits.max, own.max))
    return x.astype(target.numpy)


def _integral(x: Array, mode: str) -> Array:
    if mode != "round":
        return getattr(np, mode)(x)
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_integer(whole: Array, target: DType, saturate: bool) -> Array:
    """NaN gives 0 and an infinity clamps. Other overflow clamps, or keeps the low bits."""
    low_bits = np.fmod(np.where(np.isfinite(whole), whole, 0), 2.0**64)
    magnitude = np.abs(low_bits).astype(np.uint64)
    result = np.where(low_bits < 0, -magnitude, magnitude).astype(target.numpy)
    limits = np.iinfo(target.numpy)
    clamps = np.isinf(whole) | saturate
    result[clamps & (whole >= float(limits.max))] = limits.max
    result[clamps & (whole <= float(limits.min))] = limits.min
    return result


def _to_float(x: Array, target: DType, mode: str) -> Array:
    nearest = x.astype(target.numpy)
    if mode in ("none", "rint"):
        return nearest
    # Floats of one sign are ordered like their codes, so a neighbour is one code away.
    codes = nearest.view(f"u{target.size}")
    exact = x.astype(np.longdouble if x.dtype.itemsize == 8 else np.float64)

    def magnitude(of: Array) -> Array:
        return np.abs(of.view(target.numpy).astype(np.float64))

    toward_zero = codes - (magnitude(codes) > np.abs(exact)).astype(codes.dtype)
    inexact = magnitude(toward_zero) < np.abs(exact)
    match mode:
        case "floor":
            away = exact < 0
        case "ceil":
            away = exact > 0
        case "odd":
            away = toward_zero & 1 == 0
        case "round":
            middle = (magnitude(toward_zero) + magnitude(toward_zero + 1)) / 2
            away = (np.abs(exact) >= middle) | (codes != toward_zero)
        case _:
            away = np.zeros_like(inexact)
    return (toward_zero + (inexact & away).astype(codes.dtype)).view(target.numpy)
