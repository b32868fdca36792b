import json

import numpy as np
import pytest

from support import EXAMPLES
from tilec.tools.run.tile_run import main


@pytest.fixture
def run_example(tmp_path):
    """Runs `tile-run --check` on .npy files. Gives the outputs and the report."""

    def run(name, *inputs, outputs=1, flags=()):
        report, files = tmp_path / "report.json", [tmp_path / f"y{n}.npy" for n in range(outputs)]
        command = [str(EXAMPLES / f"{name}.mlir"), "--check", f"--json={report}", *flags]
        for number, x in enumerate(inputs):
            np.save(tmp_path / f"x{number}.npy", x)
            command.append(f"--input={tmp_path / f'x{number}.npy'}")
        assert main([*command, *(f"--output={file}" for file in files)]) == 0
        return list(map(np.load, files)), json.loads(report.read_text())

    return run
