"""The plug-in for xDSL's own commands."""

import subprocess
import sys
from pathlib import Path

from support import EXAMPLES


def test_plain_xdsl_opt_knows_our_dialects_and_passes():
    command = [
        Path(sys.executable).with_name("xdsl-opt"),
        EXAMPLES / "add.mlir",
        "-p",
        "tile-compile",
    ]
    assert "npu.vector add" in subprocess.run(command, capture_output=True, text=True).stdout
