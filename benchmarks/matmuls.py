"""Our f16 GEMMs in simulated time, against the best hand-tuned times measured on a chip.

Exits with 1 if one takes over 1.1 times as long, has a hazard, or if its tiles give wrong values on
a smaller, ragged problem. With --all it also runs every layout of b with every result type, and
shapes for which no time is published.
"""

import argparse
import gc
import sys
from typing import NamedTuple

from harness import heading, program_of, row, simulated

from tilec.lowering.context import new_context
from tilec.tile_dialect.chips import CHIPS
from tilec.tile_dialect.ops.kernel import KernelOp
from tilec.transforms.fuse_kernels import FuseKernels
from tilec.transforms.schedule_kernels import ScheduleKernels

LIMIT = 1.1
SMALL = {"m": 1100, "k": 1600, "n": 1400}
"""Each core still has several tiles, and K is too long to stay in l1."""


class Gemm(NamedTuple):
    arch: int
    m: int
    k: int
    n: int
    result: str = "f16"
    b_stored: str = "n x k"
    measured_us: float | None = None

    def text(self) -> str:
        transposed = self.b_stored == "n x k"
        a = f"tensor<{self.m}x{self.k}xf16>"
        b = f"tensor<{self.n}x{self.k}xf16>" if transposed else f"tensor<{self.k}x{self.n}xf16>"
        c = f"tensor<{self.m}x{self.n}x{self.result}>"
        return f"""
            func.func @gemm(%a: {a}, %b: {b}) -> {c} {{
              %c = tile.a_mul_b{"t" * transposed} %a, %b : ({a}, {b}) -> {c}
              func.return %c : {c}
            }}"""


# The first three are from hw-native-sys/pto-isa (kernels/manual/a2a3/gemm_performance and gemm_ar),
# and the last from hicann/asc-devkit (matmul_basic_api_high_performance).
MEASURED = [
    Gemm(2201, 3072, 3072, 3072, "f32", measured_us=206.7),
    Gemm(2201, 6144, 6144, 6144, "f32", measured_us=1506.0),
    Gemm(2201, 5416, 6144, 1408, measured_us=368.1),
    Gemm(3510, 8192, 8192, 8192, measured_us=2572.0),
]

OTHERS = [
    Gemm(2201, 4096, 4096, 4096),
    Gemm(2201, 8192, 1024, 4096),
    Gemm(2201, 3000, 3000, 3000),
    Gemm(2201, 16, 4096, 11008),
    Gemm(2201, 128, 32768, 128),
    Gemm(3510, 3072, 3072, 3072),
    Gemm(3510, 5416, 6144, 1408),
]


def check_values(gemm: Gemm) -> None:
    """Exits if the tile that was chosen for it gives wrong values on a small problem."""
    module = program_of(gemm.text(), gemm.arch).module
    for step in (FuseKernels(), ScheduleKernels()):
        step.apply(new_context(), module)
    (schedule,) = (op.schedule for op in module.walk() if isinstance(op, KernelOp) and op.schedule)
    tiles = {loop.name: loop.tile for loop in schedule.loops}
    tile = tiles["m"], tiles["n"], tiles["k"]
    simulated(gemm._replace(**SMALL).text(), gemm.arch, check=True, cube_tile=tile)


def meets_target(gemm: Gemm) -> bool:
    """Prints its row."""
    report, measured = simulated(gemm.text(), gemm.arch), gemm.measured_us
    time, bound = report.time_us, report.bound_cycles / CHIPS[gemm.arch].mhz
    against = (f"{measured:,.1f}", f"{time / measured:.3f}") if measured else ("", "")
    shape = f"{gemm.m}, {gemm.k}, {gemm.n}"
    row(gemm.arch, shape, gemm.b_stored, gemm.result, f"{time:,.1f}", f"{bound:,.1f}", *against)
    return measured is None or time <= LIMIT * measured


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="more layouts, types and shapes")
    gemms = MEASURED
    if parser.parse_args().all:
        forms = [(result, stored) for stored in ("n x k", "k x n") for result in ("f32", "f16")]
        gemms = [x._replace(result=c, b_stored=b) for x in MEASURED for c, b in forms] + OTHERS
    gc.disable()
    for gemm in MEASURED:
        check_values(gemm)
    heading("Chip", "m, k, n", "b", "Result", "Simulated µs", "Bound µs", "Hand-tuned µs", "Ratio")
    met = []
    for gemm in gemms:
        met.append(meets_target(gemm))
        gc.collect()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
