"""The kinds of file that a program can come from."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp

from ...lowering.context import new_context
from ...tile_dialect.diagnostics import CompileError, Diagnostic, Position
from ...tile_dialect.host.file_claims import claim_input
from ...tile_dialect.program import weights_path
from ...tile_dialect.verifier import verify
from ...tile_dialect.xdsl_compat.parser import parse_module
from ..io.source import Source

_JSON = re.compile(r'\s*+\{\s*+"')
_BLANK = re.compile(r"(?:\s++|//.*+)*+")


def _read_mlir(ctx: Context, source: Source) -> ModuleOp:
    if _JSON.match(source.text):
        message = "this is JSON, not MLIR; for a PyPTO dump, add -f pypto"
        raise CompileError(Diagnostic(message, Position(source.name, 1, 1)))
    # xDSL refuses a file with no op, such as the header before a first `// -----`.
    is_blank = _BLANK.fullmatch(source.text)
    module = parse_module(ctx, "builtin.module {}" if is_blank else source.text, source.name)
    for op in (op for region in module.regions for block in region.blocks for op in block.ops):
        if isinstance(op, func.FuncOp) and (path := weights_path(op)):
            claim_input(str(path), "the weights")
    return module


def _read_pypto(ctx: Context, source: Source) -> ModuleOp:
    from ..pypto.reader import read_dump

    return read_dump(source)


FORMATS: dict[str, Callable[[Context, Source], ModuleOp]] = {
    "mlir": _read_mlir,
    "pypto": _read_pypto,
}
"""Readers by the name that `-f` takes. Each gives a module that is not yet verified."""


def format_of(path: str) -> str:
    """For a file whose format no flag states."""
    return "pypto" if path.lower().endswith(".json") else "mlir"


def load(path: str | os.PathLike[str], *, format: str = "mlir") -> ModuleOp:
    """The verified module in a file, read as the commands do. `format` is their `-f`."""
    if format not in FORMATS:
        raise ValueError(f"format must be {' or '.join(map(repr, FORMATS))}, not {format!r}")
    module = FORMATS[format](new_context(), Source.read(os.fspath(path)))
    verify(module)
    return module
