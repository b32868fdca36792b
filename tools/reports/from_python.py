"""`tile-run --trace` and `--html` for a module that Python code has made."""

from __future__ import annotations

import os
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from ...frontend.driver.compile_and_run import Record, compile_and_run
from ...frontend.program.inputs import bind_inputs
from ...frontend.program.runnable import Runnable
from ...frontend.program.target import Arch
from ...lowering.tile_compile import TileCompile
from ...tile_dialect.diagnostics import CompileError, Position
from ...tile_dialect.host.output_files import write_files
from ..command import Sources
from .files import report_files

_SOURCE_SUFFIXES = (".py", ".mlir")


def write_reports(
    module: ModuleOp,
    *inputs: ArrayLike,
    trace: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    entry: str | None = None,
    arch: Arch | None = None,
    ranks: int | None = None,
) -> None:
    """Compiles a copy of a module of any level, simulates it, and writes the files asked for.

    Missing inputs are seeded. Hazards are not raised: the page lists them. The page quotes the
    `.py` and `.mlir` files that the module's locations name.
    """
    program = Runnable.of_copy(module, entry, arch, ranks)
    bound = bind_inputs(program.function, [np.asarray(x) for x in inputs], ranks=ranks)
    run = compile_and_run(program, bound, TileCompile(), record=Record.ALWAYS)
    paths = (None if path is None else os.fspath(path) for path in (trace, html))
    write_files(report_files(run, _sources(program.module), *paths))


def _sources(module: ModuleOp) -> Sources:
    sources = Sources()
    for file in dict.fromkeys(x.file for x in map(Position.of, module.walk()) if x is not None):
        if file.endswith(_SOURCE_SUFFIXES) and os.path.isfile(file):
            with suppress(CompileError):
                sources.read(file)
    return sources
