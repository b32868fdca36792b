"""How near the generated code comes to what the chip allows, in simulated time.

Exits with 1 if a figure misses its target. None depends on the host.
"""

import sys

import numpy as np
from harness import WORKLOADS, example, heading, row, simulated

from tilec.tile_dialect.chips import CHIPS

SIDE = 8192
STREAMED = {"add": 3 * SIDE, "softmax": 2 * SIDE, "rmsnorm": 2 * SIDE + 1}
"""The rows of f32 that each reads and writes."""


def workloads():
    heading("Example", *(f"{arch} {what}" for arch in CHIPS for what in ("µs", "bound", "tasks")))
    for name in WORKLOADS:
        cells = []
        for arch, chip in CHIPS.items():
            report = simulated(example(name), arch, check=True)
            cells += f"{report.time_us:.1f}", f"{report.bound_cycles / chip.mhz:.1f}", report.tasks
        row(name, *cells)


def streaming():
    heading(f"f32, {SIDE}x{SIDE}", "Chip", "Simulated µs", "Launch and HBM µs", "Ratio")
    ratios = []
    for name, rows in STREAMED.items():
        text = example(name).replace("1024", str(SIDE)).replace("0.0009765625", f"{1 / SIDE:.13f}")
        for arch, chip in CHIPS.items():
            time_us = simulated(text, arch, check=True).time_us
            size = rows * SIDE * np.float32().nbytes
            ideal = chip.launch_us + size / chip.hbm_rate / chip.mhz
            ratios.append(time_us / ideal)
            row(name, arch, f"{time_us:.1f}", f"{ideal:.1f}", f"{ratios[-1]:.2f} (at most 1.1)")
    return max(ratios) <= 1.1


if __name__ == "__main__":
    workloads()
    sys.exit(not streaming())
