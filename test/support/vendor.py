"""The vendor's `bishengir-opt`, which is `mlir-opt` with its dialects added."""

import subprocess
from pathlib import Path

import ascendnpuir

BISHENGIR_OPT = str(Path(ascendnpuir.__path__[0]) / "bin" / "bishengir-opt")


def run_opt(program, text, *flags):
    return subprocess.run(
        [program, *flags], input=text, text=True, capture_output=True, check=False
    )
