"""How good the generated code is, in simulated time, and what compiling it costs.

Exits with 1 if a simulated figure misses its target. Those do not depend on the host.
"""

import gc
import sys
import time
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile
from tilec.simulator.report import Report
from tilec.simulator.simulate import simulate
from tilec.tile_dialect.chips import CHIP_2201 as CHIP
from tilec.tile_dialect.hardware import Core
from tilec.tile_dialect.parser import parse_module
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.shaped import Shaped

EXAMPLES = Path(__file__).parents[1] / "examples"

ONE_CORE_ADD = """
!gm = memref<4096x1024xf32>
!ub = tensor<4x1024xf32, #tile.space<ub>>
func.func @add(%a: !gm, %b: !gm, %sum: !gm) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %rows = arith.constant 4096 : index
  scf.for %row = %c0 to %rows step %c4 {
    %x = tile.copy_in %a[%row, 0] : (!gm) -> !ub
    %y = tile.copy_in %b[%row, 0] : (!gm) -> !ub
    %z = tile.add %x, %y : (!ub, !ub) -> !ub
    tile.copy_out %z, %sum[%row, 0] : (!ub, !gm) -> ()
  } {subgraph = 0}
  func.return
}
"""


def example(name: str) -> str:
    return (EXAMPLES / f"{name}.mlir").read_text()


def compile_text(text: str) -> tuple[ModuleOp, float]:
    """The compiled module, and the least of five compile times in seconds."""
    times = []
    for _ in range(5):
        module = parse_module(new_context(), text)
        gc.collect()
        start = time.perf_counter()
        TileCompile().apply(new_context(), module)
        times.append(time.perf_counter() - start)
    return module, min(times)


def timed(module: ModuleOp) -> Report:
    function = entry_function(module)
    shapes = [Shaped.of(argument).shape for argument in function.args]
    run = simulate(module, function, shapes, CHIP, values=False)
    if run.hazards:
        sys.exit(run.hazards[0].diagnostic.render())
    return run.report


WORKLOADS = [
    "add",
    "softmax",
    "rmsnorm",
    "rmsnorm_bf16",
    "matmul",
    "linear_relu",
    "attention",
    "swiglu",
]


def workloads() -> None:
    print("| Example | Simulated µs | Lower bound µs | Tasks | Leaves | Compile ms |")
    print("|---|---|---|---|---|---|")
    for path in (EXAMPLES / f"{name}.mlir" for name in WORKLOADS):
        module, seconds = compile_text(path.read_text())
        report = timed(module)
        print(
            f"| {path.stem} | {report.time_us:.1f} | {report.bound_cycles / CHIP.mhz:.1f} "
            f"| {report.tasks} | {report.leaves} | {seconds * 1000:.0f} |"
        )


def scaling() -> None:
    for rows in (1024, 1048576):
        module, seconds = compile_text(example("softmax").replace("<1024x", f"<{rows}x"))
        print(f"softmax on {rows:,} rows: {len(list(module.walk()))} ops, {seconds * 1000:.0f} ms")


def targets() -> bool:
    matmul = timed(compile_text(example("matmul").replace("1024", "3072"))[0])
    busy = matmul.pipes["AIC"]["M"].mean_cycles * matmul.cores_used["AIC"]
    cube = busy / CHIP.cores[Core.AIC] / matmul.cycles
    print(f"f16 3072³ matmul: {matmul.time_us:.1f} µs, cube busy {cube:.0%} (at least 65%)")

    add = timed(compile_text(example("add").replace("1024", "8192"))[0])
    rate = (add.gm_read_bytes + add.gm_write_bytes) / add.cycles / CHIP.hbm_rate
    reads = add.gm_read_bytes / add.cycles / CHIP.hbm_rate
    print(
        f"f32 8192x8192 add: {add.time_us:.1f} µs, {rate:.0%} of the HBM rate (at least 70%); "
        f"its reads alone make {reads:.0%}"
    )

    one = timed(compile_text(ONE_CORE_ADD)[0])
    ratio = one.cycles / max(use.max_cycles for use in one.pipes["AIV"].values())
    print(f"one-core add, 1,024 tiles of 16 KiB: {ratio:.2f} times its busiest pipe (at most 1.2)")
    return cube >= 0.65 and rate >= 0.7 and ratio <= 1.2


if __name__ == "__main__":
    workloads()
    print()
    scaling()
    print()
    sys.exit(not targets())
