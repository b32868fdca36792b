"""Reads a row of measurements as a kernel. docs/calibration.md lists the rules."""

import re
from math import isqrt

from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.hardware.units import Core, Space
from tilec.tile_dialect.ops.matmul import MX_DEPTH, MX_GROUP
from tilec.tile_dialect.types.shaped import ceil_div, round_up

from .attention import SIDE, Attention
from .conv import Conv
from .gemm import Gemm
from .grouped import BLOCK_COLUMNS, PANEL, ROWS, GroupedMatmul
from .kernel import CannotRebuildError
from .streams import Elementwise, Load, add, gelu
from .topk import Topk

_DTYPES = {
    **{str(dtype): dtype for dtype in DType},
    "int8": DType.I8,
    "int32": DType.I32,
    "e4m3": DType.F8E4M3,
    "e4m3fn": DType.F8E4M3,
    "e5m2": DType.F8E5M2,
    "fp4": DType.F4E2M1,
    "e2m1": DType.F4E2M1,
    "e1m2": DType.F4E1M2,
}
_LOADS = {"copy_gm_to_ub": Space.UB, "copy_gm_to_l1": Space.L1}
_TILE_BYTES = 32 * 1024


def kernel_of(row, chip):
    """Gives one of the kernels of this package. Raises `CannotRebuildError`.

    Each can `build` its program, and says how many global `copies` that makes. Where its time is
    linear in the `laps` of its outer loop, it can be `cut` to fewer. Otherwise `laps` is None.
    """
    kind, note = row.get("kernel"), row.get("note") or ""
    if "scalar loop" in note:
        raise CannotRebuildError("it computes on the scalar unit")
    if "fused" in note:
        raise CannotRebuildError("it computes in vector registers")
    if kind in ("gemm", "mx_gemm"):
        return _gemm(row, note, chip)
    if kind == "conv2d":
        return _conv(row, chip)
    if kind == "flash_attention":
        return _attention(row, chip)
    if kind == "quant_group_matmul_gelu":
        return _grouped_matmul(row, note, chip)
    if kind == "topk":
        sizes = _sizes(row, "shape", "rows", "cols", "row_pitch", "k")
        return Topk(_dtype(row, "x"), *sizes, _cores(row, chip, Core.AIV))
    if kind in ("add", "gelu"):
        return _elementwise(row, note, chip)
    if isinstance(kind, str) and kind in _LOADS:
        return _load(row, note, chip, _LOADS[kind])
    raise CannotRebuildError(f"there is no program for {kind}")


def _elementwise(row, note, chip):
    (rows, columns), dtype = _sizes(row, "shape", "rows", "cols"), _dtype(row, "x")
    compute, inputs, slots = (add, 2, 1) if row["kernel"] == "add" else (gelu, 1, 2)
    (tile,) = _sizes(row, "tiling", "elements", default=[_TILE_BYTES // dtype.size])
    cores, slots = _cores(row, chip, Core.AIV), _slots(row, "ub") or slots
    return Elementwise(compute, inputs, dtype, rows * columns, cores, tile, slots, "bypass" in note)


def _attention(row, chip):
    queries, keys, width = _sizes(row, "shape", "sq", "skv", "head")
    if "python" in str(row.get("source")):
        raise CannotRebuildError("it is another kernel, which splits the keys")
    if chip.joins_cores or width != SIDE or queries % SIDE or keys % (2 * SIDE):
        raise CannotRebuildError(f"there is a program only for whole tiles of {SIDE}, on 2201")
    return Attention(queries, keys)


def _grouped_matmul(row, note, chip):
    m, k, n, groups = _sizes(row, "shape", "m", "k", "n", "groups")
    if not (steps := re.search(r"1(?: AIC )?: ?([12])(?: AIV)?, depth ([1-8])\b", note)):
        raise CannotRebuildError("its note needs the vector cores and the depth")
    if chip.joins_cores or m % (groups * ROWS) or k % PANEL or n % BLOCK_COLUMNS:
        raise CannotRebuildError("there is a program only for whole blocks, on 2201")
    return GroupedMatmul(m, k, n, groups, _cores(row, chip, Core.AIC), *map(int, steps.groups()))


def _conv(row, chip):
    *maps, _ = _sizes(row, "shape", "x_nc1hwc0")
    _, fractals, each, _ = _sizes(row, "shape", "w_fractal_z")
    height, width, stride, pad = _sizes(row, "shape", "window", "stride", "pad")
    if _dtype(row, "a") is not DType.F16 or (width, stride, 2 * pad + 1) != (height, 1, height):
        raise CannotRebuildError("there is a program only for f16 maps that keep their size")
    tile, (steps, _) = _sizes(row, "tiling", "base_mnk"), _sizes(row, "tiling", "step_k_ab")
    return Conv(tuple(maps), fractals * each, height, _cores(row, chip, Core.AIC), tile, steps)


def _load(row, note, chip, space):
    rows, columns = _sizes(row, "shape", "rows", "cols")
    (passes,) = _sizes(row, "shape", "passes", default=[1])
    height, width = _sizes(row, "tiling", "tile")
    cores = _cores(row, chip, space.core)
    order = {"whole": "every core reads the whole" in note, "staggered": "staggered" in note}
    parts = 4 if "each quarter of the columns" in note else 1
    return Load(
        _dtype(row, "x"), space, rows, columns, cores, (height, width), passes, parts, **order
    )


def _gemm(row, note, chip):
    m, k, n = _sizes(row, "shape", "m", "k", "n")
    m, n = _sizes(row, "shape", "padded_mn", default=(m, n))
    if row["shape"].get("b_stored", "n x k") != "n x k":
        raise CannotRebuildError("b is not stored as n x k")
    if _slots(row, "l0c") == 2:
        raise CannotRebuildError("there is no program with two slots in l0c")
    dtypes = tuple(_dtype(row, name) for name in ("a", "b", "out"))
    tile_m, tile_n, tile_k = tile = _sizes(row, "tiling", "base_mnk")
    cores, scaled = _cores(row, chip, Core.AIC), row["kernel"] == "mx_gemm"
    if scaled and (k % MX_DEPTH or tile_k % MX_DEPTH):
        raise CannotRebuildError(f"with MX scales k must be a multiple of {MX_DEPTH}")
    (factor,) = _sizes(row, "tiling", "scale_factor", default=[1])

    l1_slots, step = _slots(row, "l1"), 1
    if l1_slots == 2:
        step_bytes = dtypes[0].bytes_of(tile_k) + scaled * factor * tile_k // MX_GROUP
        step = max(chip.memories[Space.L1].free // (2 * (tile_m + tile_n) * step_bytes), 1)
    steps = _sizes(row, "tiling", "step_k_ab", default=(step, step))
    if len(steps) != 2:
        raise CannotRebuildError("step_k_ab is not a pair")

    in_runs = row["tiling"].get("tiles") is not None
    (rounds,) = _sizes(row, "tiling", "rounds", default=[2 if "two rounds" in note else 1])
    down = max(size for size in range(1, isqrt(cores) + 1) if cores % size == 0)
    block = (
        round_up(ceil_div(m, down * rounds), tile_m),
        round_up(ceil_div(n, cores // down), tile_n),
    )
    block_m, block_n = _sizes(row, "tiling", "core_mn", default=tile[:2] if in_runs else block)
    return Gemm(
        dtypes,
        m,
        k,
        n,
        cores,
        (block_m, block_n),
        tile,
        steps + tuple(factor * step for step in steps if scaled),
        l1_slots=l1_slots or (2 if max(steps) > 1 else 1),
        l0_slots=_slots(row, "l0a") or 2,
        in_runs=in_runs,
        unit_flag="unit flag" in note,
    )


def _sizes(row, group, *names, default=None):
    """The whole numbers that these fields of a group hold, alone or in lists."""
    found = [(row.get(group) or {}).get(name) for name in names]
    if None in found and default is not None:
        return tuple(default)
    sizes = tuple(size for x in found for size in (x if isinstance(x, list) else [x]))
    if not all(type(size) is int and size > 0 for size in sizes):
        raise CannotRebuildError(f"its {group} needs {', '.join(names)}, whole and above 0")
    return sizes


def _dtype(row, operand):
    name = (row.get("dtypes") or {}).get(operand)
    if name not in _DTYPES:
        raise CannotRebuildError(f"the type of {operand} is unknown: {name}")
    return _DTYPES[name]


def _cores(row, chip, kind):
    cores = chip.cores[kind] if row.get("cores") is None else row["cores"]
    if type(cores) is not int or not 0 < cores <= chip.cores[kind]:
        raise CannotRebuildError(f"{chip} has 1 to {chip.cores[kind]} {kind} cores, not {cores}")
    return cores


def _slots(row, space):
    """From a text such as "l1, l0a double; l0c single". None if it does not say."""
    for clause in (row.get("buffering") or "").split(";"):
        *spaces, depth = re.findall(r"\w+", clause) or [None]
        if space in spaces or not spaces:
            return {"single": 1, "double": 2}.get(depth)
    return None
