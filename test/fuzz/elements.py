"""The element types and the casts between them, as docs/types.md gives them.

tilec rounds by arithmetic on exponents. Here a cast looks its result up among all the numbers of
the type, so that the two share no mistake.
"""

from functools import cache

import ml_dtypes
import numpy as np

F32, F16, BF16 = FLOATS = tuple(map(np.dtype, (np.float32, np.float16, ml_dtypes.bfloat16)))
I64, I32, I16, I8 = map(np.dtype, (np.int64, np.int32, np.int16, np.int8))
U32, U16, U8, BOOL = map(np.dtype, (np.uint32, np.uint16, np.uint8, bool))
I4 = np.dtype(ml_dtypes.int4)
E4M3, E5M2 = FP8 = tuple(map(np.dtype, (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)))
E8M0, E2M1 = map(np.dtype, (ml_dtypes.float8_e8m0fnu, ml_dtypes.float4_e2m1fn))
# ml_dtypes lacks these two. Each is held in a type that has all its numbers and no other use here.
HIF8, E1M2 = np.dtype(np.float64), np.dtype(ml_dtypes.float6_e2m3fn)
FP4 = E2M1, E1M2
NARROW_FLOATS = (*FP8, E8M0, HIF8, *FP4)

SPELLING = {
    F32: "f32",
    F16: "f16",
    BF16: "bf16",
    E4M3: "f8E4M3FN",
    E5M2: "f8E5M2",
    E8M0: "f8E8M0FNU",
    HIF8: "!tile.hif8",
    E2M1: "f4E2M1FN",
    E1M2: "!tile.f4e1m2",
    BOOL: "i1",
    I4: "i4",
    I64: "i64",
    I32: "i32",
    I16: "i16",
    I8: "i8",
    U32: "ui32",
    U16: "ui16",
    U8: "ui8",
}

_COMMON = {
    F32: [F16, BF16, I16, I32, I64],
    F16: [F32, I8, U8, I16, I32],
    BF16: [F32, I32],
    I8: [F16],
    U8: [F16],
    I16: [F32, F16],
    I32: [F32, F16, I64, I16],
    I64: [F32, I32],
}
_OWN = {
    2201: {F16: [I4], I4: [F16]},
    3510: {
        **{dtype: [F32] for dtype in (*FP8, HIF8)},
        **{dtype: [F32, BF16] for dtype in (*FP4, E8M0)},
        F32: NARROW_FLOATS,
        F16: [HIF8],
        BF16: [F16, *FP4, E8M0],
        U8: [U16],
        I8: [I16, I32],
        I16: [U8, I32, U32],
        I32: [U8, U16],
        U32: [U8, I16, U16],
    },
}


def is_float(dtype):
    return dtype in (*FLOATS, *NARROW_FLOATS)


def as_tilec_holds(array):
    return array.astype(F32) if array.dtype in (HIF8, E1M2) else array


def cast_targets(arch, source):
    return [*_COMMON.get(source, ()), *_OWN[arch].get(source, ())]


def cast_route(arch, source, target):
    """The types that the fewest casts pass through, ending with the target. Empty if none do."""
    routes = [[source]]
    for route in routes:
        if route[-1] == target:
            return route[1:]
        routes += [[*route, to] for to in cast_targets(arch, route[-1]) if to not in route]
    return []


def cast_modes(source, target):
    if target == HIF8:
        return ["none", "round"]
    modes = ["none", "rint", "round", "floor", "ceil", "trunc"]
    return modes + ["odd"] * (source == F32 and target == F16)


@cache
def magnitudes(dtype):
    """All the finite ones of a float of at most 16 bits, rising."""
    if dtype == E1M2:
        return np.arange(8) / 4
    if dtype == HIF8:
        steps = {power: 8 >> sum(abs(power) >= n for n in (4, 8, 16)) for power in range(-22, 15)}
        between = (2.0**power * (1 + k / n) for power, n in steps.items() for k in range(n))
        return np.array([0, *between, 32768])
    codes = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        values = np.abs(codes.view(dtype).astype(np.float64))
    return np.unique(values[np.isfinite(values)])


def _rounds_away(x, low, high, low_is_odd, mode):
    """Whether x goes to the larger of the two magnitudes that it lies between."""
    nearer, tie = high - abs(x) < abs(x) - low, high - abs(x) == abs(x) - low
    by_mode = {
        "rint": nearer | (tie & low_is_odd),
        "round": nearer | tie,
        "floor": x < 0,
        "ceil": x > 0,
        "trunc": False,
        "odd": ~low_is_odd,
    }
    return by_mode[mode] & (abs(x) > low)


def _whole(x, mode):
    low = np.floor(abs(x))
    return np.copysign(low + _rounds_away(x, low, low + 1, low % 2 == 1, mode), x)


def _to_integer(whole, dtype, saturate):
    limits = ml_dtypes.iinfo(dtype)
    least, most = int(limits.min), int(limits.max)

    def element(number):
        if np.isnan(number):
            return 0
        if saturate or np.isinf(number):
            return int(max(least, min(most, number)))
        return (int(number) - least) % (most - least + 1) + least

    numbers, places = np.unique(whole, return_inverse=True)
    return np.array([*map(element, numbers.tolist())], I64)[places].astype(dtype)


def _to_short_float(x, dtype, mode, saturate):
    known = magnitudes(dtype)
    largest = known[-1]
    # The number that would come next stands for all that are too large.
    beyond = {E8M0: 2 * largest, HIF8: 1.5 * largest}.get(dtype, 2 * largest - known[-2])
    known = np.append(known, beyond)
    low = np.clip(np.searchsorted(known, abs(x), "right") - 1, 0, len(known) - 2)
    # A power of two has only its leading one, which counts as odd.
    is_odd = (low % 2 == 1) | (dtype == E8M0)
    result = known[low + (_rounds_away(x, known[low], known[low + 1], is_odd, mode) | np.isinf(x))]
    if dtype in FP4 or (saturate and dtype in (E4M3, E8M0)):
        result[result > largest] = largest
    result[result > largest] = np.nan if dtype in (E4M3, E8M0) else np.inf
    result = np.copysign(result, x)
    result[np.isnan(x) | (dtype == E8M0) & (x <= 0)] = 0 if dtype in FP4 else np.nan
    return (result + 0.0 if dtype == HIF8 else result).astype(dtype)


def converted(array, dtype, mode="none", saturate=False):
    """What `tile.cast` gives. Integers must be below 2**53."""
    x = array.astype(np.float64)
    if mode == "none":
        mode = "round" if dtype == HIF8 else "rint" if is_float(dtype) else "trunc"
    if not is_float(dtype):
        return _to_integer(_whole(x, mode), dtype, saturate)
    if dtype != F32:
        return _to_short_float(x, dtype, mode, saturate)
    step = 2.0 ** (np.frexp(x)[1] - 24)
    return (_whole(x / step, mode) * step).astype(F32)
