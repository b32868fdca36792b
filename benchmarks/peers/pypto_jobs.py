"""Has PyPTO compile the workloads, if it is installed. `make peers` installs it."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
PYTHON = Path(os.environ.get("PYPTO_PYTHON") or HERE.parents[1] / ".venv-pypto/bin/python")
MISSING = "PyPTO is not installed, so its columns are left out. `make peers` installs it."


def _tensors(dtype, *shapes):
    return [[*shape, dtype] for shape in shapes]


_SQUARE, _ROW = (1024, 1024), (1, 1024)
_NARROW_CUBE = [[128, 128], [128, 256], [128, 128]]
_WIDE_CUBE = [[128, 128], [64, 256], [256, 256]]

_PAIRS = {"vec": [11, 1024], "merge": {"vec_nbuffer_setting": 2}}

JOBS = {
    "add": {"tensors": _tensors("float32", *[_SQUARE] * 3), "vec": [22, 1024]},
    "softmax": {"tensors": _tensors("float32", _SQUARE, _SQUARE), "vec": [16, 1024]},
    "rmsnorm": {"tensors": _tensors("float32", _SQUARE, _ROW, _SQUARE), "vec": [16, 1024]},
    "rmsnorm_bf16": {"tensors": _tensors("bfloat16", _SQUARE, _ROW, _SQUARE), "vec": [8, 1024]},
    "matmul": {
        "tensors": _tensors("float16", _SQUARE, _SQUARE) + _tensors("float32", _SQUARE),
        "cube": _NARROW_CUBE,
        "merge": {"cube_l1_reuse_setting": 3},
    },
    "linear_relu": {
        "tensors": _tensors("float16", (512, 1024), _SQUARE)
        + _tensors("float32", _ROW, (512, 1024)),
        "vec": [128, 128],
        "cube": _WIDE_CUBE,
    },
    "attention": {
        "tensors": _tensors("float16", *[(2048, 128)] * 3) + _tensors("float32", (2048, 128)),
        "vec": [16, 512],
        "cube": [[128, 128]] * 3,
    },
    "swiglu": {
        "tensors": _tensors("float16", (256, 1024), (1024, 2048), (1024, 2048), (2048, 1024))
        + _tensors("float32", (256, 1024)),
        "vec": [64, 128],
        "cube": _WIDE_CUBE,
    },
}
"""The eight workloads, each with good tile and merge settings."""

OTHER_SETTINGS = {
    "softmax": [{"vec": [22, 1024]}],
    "rmsnorm": [{"vec": [22, 1024]}],
    "rmsnorm_bf16": [_PAIRS],
    "linear_relu": [{"cube": _NARROW_CUBE, "merge": {"cube_l1_reuse_setting": 2}}],
    "attention": [{"merge": {"cube_l1_reuse_setting": 4}}],
}
"""Changes to those that gave fewer cycles or less traffic, of the dozen that we tried."""


class Compiled(NamedTuple):
    program: str
    """The text of program.json."""
    seconds: float
    megabytes: float


def is_installed():
    return PYTHON.exists()


def compile_job(kernel, job):
    """Each job has a fresh process, so that no cache serves two."""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [PYTHON.absolute(), HERE / "pypto_compile.py", json.dumps({"kernel": kernel, **job})],
            cwd=folder,
            env={**os.environ, "ASCEND_PROCESS_LOG_PATH": folder},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(f"PyPTO failed on {kernel}:\n{done.stdout}{done.stderr}")
        cost = next(line for line in done.stdout.splitlines() if line.startswith('{"seconds"'))
        program = next(Path(folder).glob("output/*/program.json")).read_text()
    return Compiled(program, **json.loads(cost))
