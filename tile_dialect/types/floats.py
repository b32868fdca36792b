"""Binary float formats as plain data, and rounding to them in every mode."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, nan

from ..host.lazy import Array, np


@dataclass(frozen=True)
class FloatFormat:
    """Which numbers a float type has."""

    mantissa_bits: int
    min_exponent: int
    """Below `2**min_exponent` the numbers get no denser."""
    largest: float
    beyond: float = inf
    """What stands for a magnitude that is too large: infinity, NaN, or `largest`."""

    def mantissa_bits_at(self, exponent: Array) -> Array | int:
        return self.mantissa_bits

    def round(self, x: Array, mode: str, saturate: bool = False) -> Array:
        """The numbers of this format that `mode` picks for `x`. Both are float64."""
        magnitude = np.abs(x)
        exponent = np.maximum(np.frexp(magnitude)[1] - 1, self.min_exponent)
        step = exponent - self.mantissa_bits_at(exponent)
        rounded = np.abs(np.ldexp(to_integral(np.ldexp(x, -step), mode), step))

        inward = {"trunc": True, "odd": True, "floor": x > 0, "ceil": x < 0}.get(mode, False)
        clamps = (inward & np.isfinite(x)) | (saturate and self.beyond != inf)
        overflow = np.where(clamps, self.largest, self.beyond)
        return self.signed(np.where(rounded > self.largest, overflow, rounded), x)

    def signed(self, magnitude: Array, x: Array) -> Array:
        """The result for `x`, given its rounded magnitude."""
        if self.beyond == self.largest:
            # A format without a code for overflow has none for NaN either.
            return np.where(np.isnan(x), 0.0, np.copysign(magnitude, x))
        return np.copysign(magnitude, x)


class _Tapered(FloatFormat):
    """hifloat8, which trades mantissa bits for exponent bits away from 1. It has one zero."""

    def mantissa_bits_at(self, exponent: Array) -> Array:
        return 3 - np.digitize(np.abs(exponent), (4, 8, 16))

    def signed(self, magnitude: Array, x: Array) -> Array:
        return np.where(magnitude == 0, 0.0, np.copysign(magnitude, x))


class _PowersOfTwo(FloatFormat):
    """e8m0, which has neither a sign nor a zero."""

    def signed(self, magnitude: Array, x: Array) -> Array:
        return np.where(x > 0, np.maximum(magnitude, 2.0**self.min_exponent), nan)


HALF = FloatFormat(10, -14, 65504.0)
BFLOAT = FloatFormat(7, -126, (2 - 2**-7) * 2.0**127)
SINGLE = FloatFormat(23, -126, (2 - 2**-23) * 2.0**127)
E4M3 = FloatFormat(3, -6, 448.0, beyond=nan)
E5M2 = FloatFormat(2, -14, 57344.0)
E8M0 = _PowersOfTwo(0, -127, 2.0**127, beyond=nan)
HIFLOAT = _Tapered(3, -22, 32768.0)
E2M1 = FloatFormat(1, 0, 6.0, beyond=6.0)
E1M2 = FloatFormat(2, 0, 1.75, beyond=1.75)


def to_integral(x: Array, mode: str) -> Array:
    """The whole numbers that `mode` picks for the floats `x`."""
    if mode not in ("round", "odd"):
        return getattr(np, mode)(x)
    fraction, whole = np.modf(x)
    if mode == "round":
        away = np.abs(fraction) >= 0.5
    else:
        away = (fraction != 0) & (np.modf(whole / 2)[0] == 0)
    return np.where(away, whole + np.sign(x), whole)


def hifloat_value(code: int) -> float:
    """A sign, a prefix that gives the width of the exponent, the exponent, and the mantissa."""
    bits = f"{code:08b}"
    sign = -1 if bits[0] == "1" else 1
    for width, prefix in enumerate(("0001", "001", "01", "10", "11")):
        if bits.startswith(prefix, 1):
            rest = bits[1 + len(prefix) :]
            field, mantissa = rest[:width], rest[width:]
            # The exponent has a sign of its own, and its leading one is not stored.
            exponent = int(f"{'-' if field[0] == '1' else ''}1{field[1:]}", 2) if field else 0
            value = 2.0**exponent * (1 + int(mantissa, 2) / 2 ** len(mantissa))
            return sign * (inf if value > HIFLOAT.largest else value)
    if code & 7:
        return sign * 2.0 ** ((code & 7) - 23)
    return nan if code else 0.0


def e1m2_value(code: int) -> float:
    return (code & 7) / (-4 if code & 8 else 4)
